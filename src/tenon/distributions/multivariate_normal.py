"""The normal distribution of vectors."""

from tenon import linalg, ops
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.distributions.continuous import LOG_SQRT_TAU
from tenon.distributions.distribution import Distribution, SampleShape


class MultivariateNormal(Distribution):
    """The normal distribution of vectors with mean `loc`.

    Give one of the covariance matrix, its inverse, or its lower Cholesky factor `scale_tril`.
    """

    has_rsample = True
    _parameter_names = ("loc", "scale_tril")

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ArgumentError(
                "MultivariateNormal: pass exactly one of covariance_matrix, precision_matrix and "
                "scale_tril."
            )
        (matrix,) = given
        if loc.ndim == 0 or matrix.shape[-2:] != (loc.shape[-1], loc.shape[-1]):
            raise ShapeError(
                "MultivariateNormal: expected shapes (..., n) for loc and (..., n, n) for the "
                f"matrix, got {loc.shape} and {matrix.shape}."
            )
        batch_shape = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        self._require_not_nan("loc", loc)
        if scale_tril is not None:
            self._require("scale_tril", matrix, "lower triangular", lambda x: x == x.tril())
            self._require_positive("the diagonal of scale_tril", matrix.diagonal(0, -2, -1))
        else:
            self._require("the matrix", matrix, "symmetric", lambda x: x.isclose(x.mT, atol=1e-6))
            matrix = linalg.cholesky(matrix if precision_matrix is None else linalg.inv(matrix))
        self.loc = loc.expand(self._extended_shape())
        # This is `scale_tril` without the broadcast over the batch.
        self._factor = matrix

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, *matrix.shape[-2:])

    @property
    def scale_tril(self) -> Tensor:
        return self._over_batch(self._factor)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._over_batch(self._factor @ self._factor.mT)

    @property
    def precision_matrix(self) -> Tensor:
        inverse = self._inverse_factor()
        return self._over_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def _inverse_factor(self) -> Tensor:
        identity = ops.eye(self.event_shape[0], dtype=self._factor.dtype, device=self.loc.device)
        return linalg.solve_triangular(self._factor, identity, upper=False)

    def _half_log_det(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).log().sum(-1)

    def _squared_distance(self, value: Tensor) -> Tensor:
        """The squared Mahalanobis distance of `value` from the mean."""
        whitened = (value - self.loc).unsqueeze(-2) @ self._inverse_factor().mT
        return whitened.square().sum((-2, -1))

    def rsample(self, sample_shape: SampleShape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        noise = ops.randn(shape, dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + (noise.unsqueeze(-2) @ self._factor.mT).squeeze(-2)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_event_shape(value)
        normalizer = self._half_log_det() + self.event_shape[0] * LOG_SQRT_TAU
        return -0.5 * self._squared_distance(value) - normalizer

    def entropy(self) -> Tensor:
        result = self._half_log_det() + self.event_shape[0] * (0.5 + LOG_SQRT_TAU)
        return result.expand(self.batch_shape)
