"""Checks kernels against their references, on the data that they are really given."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError, MismatchError
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.launch import Outcome, intercepting
from tenon.dispatch.primitive import exact_values

TOLERANCES = {
    dtypes.float16: 2e-2,
    dtypes.bfloat16: 2e-2,
    dtypes.float32: 1e-4,
    dtypes.float64: 1e-11,
}


def largest(array: Array) -> float:
    """The greatest finite magnitude in an array."""
    magnitudes = np.abs(np.asarray(array, np.float64))
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


def difference(
    actual: Array, expected: Array, dtype: DType, rtol: float | None = None, term: float = 0.0
) -> str | None:
    """Describe the worst element of `actual`, a result of `dtype`, unless all are acceptable.

    The error may be `rtol` times the largest expected value, or times `term` if that is larger.
    """
    with np.errstate(all="ignore"):
        expected = np.broadcast_to(expected, actual.shape)
        rounded = expected.astype(dtype.numpy)
        if dtype.is_floating_point:
            # What the dtype cannot hold is rightly infinite, and what is subnormal may be zero.
            rounded = rounded.astype(np.float64)
            limits = dtypes.finfo(dtype)
            tolerance = TOLERANCES[dtype] if rtol is None else rtol
            floor = limits.tiny * (limits.eps if dtype is dtypes.float16 else 1)
            allowed = max(tolerance * max(largest(expected), term), floor)
            agree = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
            errors = np.where(agree, 0, np.nan_to_num(abs(actual - expected), nan=np.inf))
        else:
            allowed, errors = 0.0, actual != rounded
    if not (wrong := int(np.count_nonzero(errors > allowed))):
        return None
    worst = tuple(map(int, np.unravel_index(np.argmax(errors), actual.shape)))
    return (
        f"{wrong} of {actual.size} elements differ by more than {allowed:.3g}. The worst is at "
        f"{worst}: {actual[worst].item()!r}, where the reference has {expected[worst].item()!r}."
    )


class _Verifier:
    depth = 0

    def __init__(self, rtol: float | None) -> None:
        self.rtol = rtol

    def __call__(
        self,
        call: Call,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], Outcome],
    ) -> Outcome:
        # These are copies, since the kernel may overwrite an operand.
        arrays = [exact_values(x) for x in inputs]
        outcome = proceed()
        if outcome.backend == "reference" or (expected := call.op.expected(call, arrays)) is None:
            return outcome
        with np.errstate(all="ignore"):
            terms = call.op.terms(*arrays, **call.attributes) if call.op.terms else 0.0
        for index, x in enumerate(outputs):
            term = terms[index] if isinstance(terms, tuple) else terms
            if fault := difference(exact_values(x), expected[index], x.dtype, self.rtol, term):
                operands = ", ".join(f"{y.dtype.name} {y.shape}" for y in call.inputs)
                which = f"output {index}" if len(outputs) > 1 else "the output"
                remedy = "use_onednn=False" if outcome.backend == "onednn" else "reference=True"
                raise MismatchError(
                    f"{call.name}: the {outcome.backend} kernel leaves its reference on operands "
                    f"[{operands}] with attributes {call.attributes}. In {which}, of shape "
                    f"{x.shape}, {fault} Run under tenon.flags({remedy}), and report this."
                )
        return outcome


def verify(rtol: float | None = None) -> contextlib.AbstractContextManager[None]:
    """Within a block, raise `MismatchError` at the first kernel that leaves its reference.

    The reference runs in float64 on the kernel's own inputs. NaNs and infinities must agree, and
    the error may be `rtol` times the largest reference value, or the largest term of a sum that
    cancels: by default 1e-4 in float32, 1e-11 in float64 and 2e-2 in the half types.
    """
    if rtol is not None and not (isinstance(rtol, int | float) and rtol >= 0):
        raise ArgumentError(f"verify: rtol is {rtol!r}. Use a number of 0 or more.")
    return intercepting(_Verifier(rtol))
