"""Each layer here applies the function of its name in `tenon.nn.functional`."""

from collections.abc import Callable
from typing import ClassVar

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import takes_axis
from tenon.nn import init
from tenon.nn.layer import AnyDevice, Layer
from tenon.nn.parameter import Parameter


class _Plain(Layer):
    _op: ClassVar[Callable[..., Tensor]]

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input)


class _InPlace(Layer):
    _op: ClassVar[Callable[..., Tensor]]

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return self._op(input, inplace=self.inplace)


class Sigmoid(_Plain):
    _op = ops.sigmoid


class LogSigmoid(_Plain):
    _op = ops.logsigmoid


class Tanh(_Plain):
    _op = ops.tanh


class ReLU(_InPlace):
    _op = ops.relu


class ReLU6(_InPlace):
    _op = ops.relu6


class SiLU(_InPlace):
    _op = ops.silu


class SELU(_InPlace):
    _op = ops.selu


class Mish(_InPlace):
    _op = ops.mish


class Hardsigmoid(_InPlace):
    _op = ops.hardsigmoid


class Hardswish(_InPlace):
    _op = ops.hardswish


class LeakyReLU(Layer):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.leaky_relu(input, self.negative_slope, inplace=self.inplace)


class ELU(Layer):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.elu(input, self.alpha, inplace=self.inplace)


class Hardtanh(Layer):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        if min_val >= max_val:
            raise self._error(f"min_val is {min_val}. Use less than max_val, which is {max_val}.")
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.hardtanh(input, self.min_val, self.max_val, inplace=self.inplace)


class GELU(Layer):
    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = self._choice("approximate", approximate, ("none", "tanh"))

    def forward(self, input: Tensor) -> Tensor:
        return ops.gelu(input, approximate=self.approximate)


class Softplus(Layer):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return ops.softplus(input, self.beta, self.threshold)


class PReLU(Layer):
    """A leaky ReLU that learns its slope: one in all, or one for each channel."""

    weight: Parameter

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters = self._count("num_parameters", num_parameters, least=1)
        self.init = init
        self._add_parameter("weight", (num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return ops.prelu(input, self.weight)


class GLU(Layer):
    @takes_axis
    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return ops.glu(input, self.dim)


class _Softmax(Layer):
    _op: ClassVar[Callable[..., Tensor]]

    @takes_axis
    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        # Given no axis, PyTorch takes the channels, and reads 1 or 3 axes as having no batch.
        return self._op(input, int(input.ndim not in (0, 1, 3)) if self.dim is None else self.dim)


class Softmax(_Softmax):
    _op = ops.softmax


class LogSoftmax(_Softmax):
    _op = ops.log_softmax
