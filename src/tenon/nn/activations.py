"""Activation modules. Each applies the function of the same name in `tenon.nn.functional`."""

from collections.abc import Callable
from typing import ClassVar

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import accepts_numpy_keywords
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike
from tenon.nn.parameter import Parameter


class _Activation(BuiltinModule):
    """An activation with no settings. A subclass names its op in `_op`."""

    _op: ClassVar[Callable[..., Tensor]]

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input)


class _InPlaceActivation(BuiltinModule):
    """An activation that overwrites its input if `inplace` is set."""

    _op: ClassVar[Callable[..., Tensor]]

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input, inplace=self.inplace)


class Sigmoid(_Activation):
    """Applies `1 / (1 + exp(-x))` elementwise."""

    _op = ops.sigmoid


class LogSigmoid(_Activation):
    """Applies `log(sigmoid(x))` elementwise."""

    _op = ops.logsigmoid


class Tanh(_Activation):
    """Applies the hyperbolic tangent elementwise."""

    _op = ops.tanh


class Softsign(_Activation):
    """Applies `x / (1 + abs(x))` elementwise."""

    _op = ops.softsign


class ReLU(_InPlaceActivation):
    """Applies the rectified linear unit, `max(x, 0)`, elementwise."""

    _op = ops.relu


class ReLU6(_InPlaceActivation):
    """Applies `min(max(x, 0), 6)` elementwise."""

    _op = ops.relu6


class SiLU(_InPlaceActivation):
    """Applies `x * sigmoid(x)`, also called swish, elementwise."""

    _op = ops.silu


class SELU(_InPlaceActivation):
    """Applies the scaled ELU elementwise: about `1.0507 * elu(x, alpha=1.6733)`."""

    _op = ops.selu


class Mish(_InPlaceActivation):
    """Applies `x * tanh(softplus(x))` elementwise."""

    _op = ops.mish


class Hardsigmoid(_InPlaceActivation):
    """Applies `clamp(x / 6 + 0.5, 0, 1)` elementwise."""

    _op = ops.hardsigmoid


class Hardswish(_InPlaceActivation):
    """Applies `x * hardsigmoid(x)` elementwise."""

    _op = ops.hardswish


class LeakyReLU(BuiltinModule):
    """Multiplies the negative elements by `negative_slope`, and leaves the others unchanged."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope = negative_slope
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.leaky_relu(input, self.negative_slope, inplace=self.inplace)


class ELU(BuiltinModule):
    """Applies `alpha * (exp(x) - 1)` to the negative elements, and leaves the others unchanged."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.elu(input, self.alpha, inplace=self.inplace)


class CELU(BuiltinModule):
    """Applies `alpha * (exp(x / alpha) - 1)` to the negative elements, and keeps the others."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.celu(input, self.alpha, inplace=self.inplace)


class Threshold(BuiltinModule):
    """Replaces the elements that do not exceed `threshold` with `value`."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__()
        self.threshold = threshold
        self.value = value
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.threshold(input, self.threshold, self.value, inplace=self.inplace)


class Hardtanh(BuiltinModule):
    """Clamps each element to the range from `min_val` to `max_val`."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        if min_val >= max_val:
            raise self._argument_error(
                f"min_val is {min_val}. Use a value below max_val, which is {max_val}."
            )
        self.min_val = min_val
        self.max_val = max_val
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.hardtanh(input, self.min_val, self.max_val, inplace=self.inplace)


class GELU(BuiltinModule):
    """Applies `x * cdf(x)` elementwise, where `cdf` is the standard normal distribution's CDF.

    With `approximate="tanh"`, it uses the common tanh approximation of the CDF.
    """

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = self._check_choice("approximate", approximate, ("none", "tanh"))

    def forward(self, input: Tensor) -> Tensor:
        return ops.gelu(input, approximate=self.approximate)


class Softplus(BuiltinModule):
    """Applies `log(1 + exp(beta * x)) / beta` elementwise.

    Where `beta * x` exceeds `threshold`, it returns `x`.
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        return ops.softplus(input, self.beta, self.threshold)


class PReLU(BuiltinModule):
    """Applies a leaky ReLU whose negative slope is learned, starting from `init`.

    `num_parameters` is 1 for a shared slope, or the number of channels for a slope per channel.
    """

    weight: Parameter

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters = self._check_count("num_parameters", num_parameters, minimum=1)
        self.init = init
        self._add_parameter("weight", (num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return ops.prelu(input, self.weight)


class GLU(BuiltinModule):
    """Splits the input along `dim` into halves `a` and `b`, and returns `a * sigmoid(b)`."""

    @accepts_numpy_keywords
    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return ops.glu(input, self.dim)


class _Softmax(BuiltinModule):
    _op: ClassVar[Callable[..., Tensor]]

    @accepts_numpy_keywords
    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input, self.dim)


class Softmax(_Softmax):
    """Computes `exp(x) / sum(exp(x))` along `dim`, so that each slice sums to 1."""

    _op = ops.softmax


class LogSoftmax(_Softmax):
    """Computes the logarithm of the softmax along `dim`, in a numerically stable way."""

    _op = ops.log_softmax
