"""The linear and bilinear layers."""

import math

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike
from tenon.nn.parameter import Parameter


class WeightedModule(BuiltinModule):
    """A module whose weight and bias are initialised uniformly within `±1 / sqrt(fan_in)`."""

    weight: Parameter
    bias: Parameter | None

    def reset_parameters(self) -> None:
        fan_in = math.prod(self.weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0.0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(WeightedModule):
    """Computes `input @ weight.T + bias` over the last dimension of the input.

    The weight has the shape (out_features, in_features).
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features = self._check_count("in_features", in_features)
        self.out_features = self._check_count("out_features", out_features)
        self._add_parameter("weight", (out_features, in_features), device, dtype)
        self._add_parameter("bias", (out_features,) if bias else None, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)


class Bilinear(BuiltinModule):
    """Computes `input1 @ weight[i] @ input2 + bias[i]` for each output feature `i`."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in1_features = self._check_count("in1_features", in1_features, minimum=1)
        self.in2_features = self._check_count("in2_features", in2_features)
        self.out_features = self._check_count("out_features", out_features)
        self._add_parameter("weight", (out_features, in1_features, in2_features), device, dtype)
        self._add_parameter("bias", (out_features,) if bias else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.in1_features**-0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return ops.bilinear(input1, input2, self.weight, self.bias)
