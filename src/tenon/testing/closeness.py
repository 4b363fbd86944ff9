"""Comparing a tensor with its expected value, within a tolerance."""

from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.conversion import asarray
from tenon.core.errors import MismatchError
from tenon.core.tensor import Tensor
from tenon.dispatch.primitive import to_reference_array

# PyTorch's default tolerances, as (rtol, atol).
_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def assert_close(
    actual: Tensor,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
) -> None:
    """Raise `MismatchError` unless every element is within `atol + rtol * abs(expected)`."""
    actual = asarray(actual)
    expected = asarray(expected)
    if actual.shape != expected.shape or (check_dtype and actual.dtype is not expected.dtype):
        raise MismatchError(f"got {actual._layout}, where {expected._layout} was expected.")

    default_rtol, default_atol = _TOLERANCES.get(actual.dtype, (0, 0))
    rtol = default_rtol if rtol is None else rtol
    atol = default_atol if atol is None else atol
    actual_values = to_reference_array(actual)
    expected_values = to_reference_array(expected)
    if rtol or atol or equal_nan:
        is_close = np.isclose(actual_values, expected_values, rtol, atol, equal_nan)
    else:
        # `isclose` converts to float64, which cannot tell large integers apart.
        is_close = actual_values == expected_values
    if not np.all(is_close):
        first = tuple(map(int, np.unravel_index(np.argmin(is_close), actual.shape)))
        raise MismatchError(
            f"{np.count_nonzero(~is_close)} of {actual.numel()} elements differ. The first is at "
            f"{first}: {actual_values[first]}, where {expected_values[first]} was expected "
            f"(rtol={rtol}, atol={atol})."
        )
