"""The dtype in which mixed operands meet. The rules are PyTorch's."""

import functools

from tenon.core.dtypes import DType, dtype_of_number, promote_types
from tenon.core.tensor import Tensor


def result_type(*operands: Tensor | float) -> DType:
    """The dtype of arithmetic on `operands`.

    Tensors with axes decide. A tensor with none, and then a Python number, counts only if it is of
    a higher category: an integer beside booleans, or a float beside integers.
    """
    tensors = [x for x in operands if isinstance(x, Tensor)]
    tiers = (
        [x.dtype for x in tensors if x.ndim],
        [x.dtype for x in tensors if not x.ndim],
        [dtype_of_number(x) for x in operands if not isinstance(x, Tensor)],
    )
    candidates = [functools.reduce(promote_types, tier) for tier in tiers if tier]
    return max(candidates, key=lambda dtype: dtype.category)
