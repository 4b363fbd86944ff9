"""Comparing a result with what was expected."""

from typing import Any

import numpy as np

from tenon.core import dtypes
from tenon.core.conversion import asarray
from tenon.core.errors import MismatchError
from tenon.core.tensor import Tensor
from tenon.dispatch.primitive import exact_values

# PyTorch's defaults, as (rtol, atol).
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
    a, b = asarray(actual), asarray(expected)
    if a.shape != b.shape or (check_dtype and a.dtype is not b.dtype):
        raise MismatchError(f"got {a._layout}, where {b._layout} was expected.")
    usual = _TOLERANCES.get(a.dtype, (0, 0))
    rtol, atol = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
    x, y = exact_values(a), exact_values(b)
    close = np.isclose(x, y, rtol, atol, equal_nan) if rtol or atol or equal_nan else x == y
    if not np.all(close):
        first = tuple(map(int, np.unravel_index(np.argmin(close), a.shape)))
        raise MismatchError(
            f"{np.count_nonzero(~close)} of {a.numel()} elements differ. The first is at {first}: "
            f"{x[first]}, where {y[first]} was expected (rtol={rtol}, atol={atol})."
        )
