"""`Variable`, the wrapper that tensors needed for autograd before PyTorch 0.4."""

import warnings

from tenon.core.errors import ArgumentError, describe_type
from tenon.core.tensor import Tensor


class _VariableType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_VariableType):
    """Returns a new autograd leaf on the memory of `data`. Every tensor is an instance of this."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:  # type: ignore[misc]
        if not isinstance(data, Tensor):
            raise ArgumentError(
                f"Variable: expected a tensor, got {describe_type(data)}. Use tenon.tensor()."
            )
        if volatile:
            warnings.warn("Variable: volatile has no effect. Use no_grad().", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)
