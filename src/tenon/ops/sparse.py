"""`to_sparse`, for models that keep a small table in PyTorch's sparse format.

Tenon has no sparse storage. The result stores every element, and every op takes it as the dense
tensor of the same values.
"""

from __future__ import annotations

from tenon import _runtime
from tenon.core.tensor import Tensor
from tenon.dispatch.op import add_method, method


class _SparseTensor(Tensor):
    """A dense tensor that also has the accessors of a coalesced tensor in coordinate format."""

    def indices(self) -> Tensor:
        """Return the indices of the nonzero elements, with the shape (ndim, count)."""
        indices: Tensor = self.nonzero().T
        return indices

    def values(self) -> Tensor:
        """Return the nonzero elements, in the order of `indices`."""
        return self.masked_select(self != 0)

    def coalesce(self) -> Tensor:
        """Return this tensor, in which no index repeats."""
        return self

    def to_dense(self) -> Tensor:
        """Return an ordinary tensor of the same values."""
        return self.clone()


@method
def to_sparse(x: Tensor) -> Tensor:
    """Return a copy that has `indices()` and `values()`. It still stores every element."""
    result: Tensor = _runtime.alias(x.detach().new_zeros(x.shape), _SparseTensor)
    return result.copy_(x)


def is_sparse(x: Tensor) -> bool:
    """Whether this tensor came from `to_sparse`."""
    return isinstance(x, _SparseTensor)


add_method("is_sparse", property(is_sparse))
