"""Type promotion of tensors and Python numbers, by PyTorch's rules."""

import functools

from tenon.core.dtypes import DType, dtype_of_number, promote_types
from tenon.core.tensor import Tensor


def result_type(*operands: Tensor | float) -> DType:
    """The dtype that arithmetic on `operands` returns.

    Tensors of rank 1 or more have priority, then rank-0 tensors, then Python numbers. An operand of
    lower priority counts only if its category is higher: integer over bool, or float over integer.
    """
    tensors = [x for x in operands if isinstance(x, Tensor)]
    tiers = (
        [x.dtype for x in tensors if x.ndim],
        [x.dtype for x in tensors if not x.ndim],
        [dtype_of_number(x) for x in operands if not isinstance(x, Tensor)],
    )
    candidates = [functools.reduce(promote_types, tier) for tier in tiers if tier]
    return max(candidates, key=lambda dtype: dtype.category)
