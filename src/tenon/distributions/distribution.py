"""The base class of distributions, and `Independent`, which regroups another one's dimensions."""

from collections.abc import Callable, Sequence

from tenon import ops
from tenon.autograd.grad_mode import no_grad
from tenon.core.conversion import asarray
from tenon.core.dtypes import get_default_dtype
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import Size
from tenon.core.tensor import Tensor
from tenon.core.tracing import current

Value = Tensor | float
SampleShape = Sequence[int]


def broadcast_all(*values: Value) -> tuple[Tensor, ...]:
    """Broadcast tensors and numbers together. Numbers and integers take the first float dtype."""
    given = [x for x in values if isinstance(x, Tensor)]
    dtype = next((x.dtype for x in given if x.is_floating_point()), get_default_dtype())
    device = given[0].device if given else None
    tensors = [x if isinstance(x, Tensor) else asarray(x, dtype, device=device) for x in values]
    floats = [x if x.is_floating_point() else x.to(dtype) for x in tensors]
    return tuple(ops.broadcast_tensors(*floats))


def sum_last_dims(x: Tensor, count: int) -> Tensor:
    return x.sum(tuple(range(-count, 0))) if count else x


class Distribution:
    """The base class of distributions. A sample has shape `batch_shape + event_shape`.

    Unless `validate_args` is False, parameters and the arguments of `log_prob` are checked against
    their ranges. A compiled function cannot read values, and so does not check them.
    """

    has_rsample = False
    _validate_args = True
    # The names of the attributes that `repr` shows.
    _parameter_names: tuple[str, ...] = ()

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape = Size(batch_shape)
        self.event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their arguments by default."""
        Distribution._validate_args = bool(value)

    def _require(
        self, name: str, x: Tensor, requirement: str, holds: Callable[[Tensor], Tensor]
    ) -> None:
        """Raise unless `holds(x)` is true everywhere, if validation is on."""
        if self._validate_args and not current.tracer and not holds(x.detach()).all():
            raise ArgumentError(
                f"{type(self).__name__}: {name} must be {requirement}, got values from "
                f"{x.min().item()} to {x.max().item()}."
            )

    def _require_positive(self, name: str, x: Tensor) -> None:
        self._require(name, x, "positive", lambda x: x > 0)

    def _require_not_nan(self, name: str, x: Tensor) -> None:
        self._require(name, x, "free of NaN", lambda x: x == x)

    def _require_event_shape(self, value: Tensor) -> None:
        if value.shape[max(0, value.ndim - len(self.event_shape)) :] != self.event_shape:
            raise ShapeError(
                f"{type(self).__name__}: a value's shape must end in {self.event_shape}, got "
                f"{value.shape}."
            )

    def _extended_shape(self, sample_shape: SampleShape = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    @property
    def mean(self) -> Tensor:
        raise self._not_implemented("mean")

    @property
    def mode(self) -> Tensor:
        raise self._not_implemented("mode")

    @property
    def variance(self) -> Tensor:
        raise self._not_implemented("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: SampleShape = ()) -> Tensor:
        """Draw `sample_shape` samples, which have no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: SampleShape = ()) -> Tensor:
        """Draw samples that are differentiable functions of the parameters, if `has_rsample`."""
        raise self._not_implemented("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density, or of the probability, at `value`."""
        raise self._not_implemented("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._not_implemented("cdf")

    def entropy(self) -> Tensor:
        raise self._not_implemented("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def _not_implemented(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}.")

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in self._parameter_names}
        parts = [f"{name}: {x.item() if x.numel() == 1 else x.shape}" for name, x in values.items()]
        return f"{type(self).__name__}({', '.join(parts)})"


class Independent(Distribution):
    """Treats the last `reinterpreted_batch_ndims` batch dimensions of a distribution as one event.

    >>> normal = tn.distributions.Normal(zeros(5, 3), 1.0)
    >>> tn.distributions.Independent(normal, 1).log_prob(zeros(3)).shape
    (5,)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch_rank = len(base_distribution.batch_shape) - reinterpreted_batch_ndims
        if batch_rank < 0 or reinterpreted_batch_ndims < 0:
            raise ArgumentError(
                f"Independent: reinterpreted_batch_ndims is {reinterpreted_batch_ndims}. Use a "
                f"number from 0 to {len(base_distribution.batch_shape)}, the batch shape's length."
            )
        shape = base_distribution._extended_shape()
        super().__init__(shape[:batch_rank], shape[batch_rank:], validate_args)
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: SampleShape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: SampleShape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last_dims(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last_dims(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"
