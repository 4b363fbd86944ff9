"""The tensors that a module trains."""

from typing import Self

from tenon import _runtime, ops
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor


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
