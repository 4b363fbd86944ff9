"""The tensors that a module registers when they are assigned to its attributes."""

from typing import Self

from tenon import _runtime, ops
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import as_tensor


class Parameter(Tensor):
    """A trainable tensor, which a module registers when it is assigned to an attribute.

    It is a new autograd leaf that shares the memory of `data`.
    """

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        data = ops.empty(0) if data is None else data
        if not isinstance(data, Tensor):
            raise ArgumentError(
                f"Parameter: expected a tensor, got {type(data).__name__}. "
                "Convert it with tenon.tensor()."
            )
        return _runtime.alias(data, cls).requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that is not trained, which a module registers when it is assigned to an attribute.

    It shares the memory of `data`. `state_dict` includes it if it is `persistent`.
    """

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = ops.empty(0) if data is None else as_tensor(data)
        result = _runtime.alias(data, cls).requires_grad_(data.requires_grad)
        result.persistent = persistent
        return result
