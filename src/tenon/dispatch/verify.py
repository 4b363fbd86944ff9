"""`tenon.verify`: checks each kernel against its reference, on the inputs that it really gets."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError, MismatchError
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.launch import KernelOutcome, with_interceptor
from tenon.dispatch.primitive import to_reference_array

TOLERANCES = {
    dtypes.float16: 2e-2,
    dtypes.bfloat16: 2e-2,
    dtypes.float32: 1e-4,
    dtypes.float64: 1e-11,
}
# A float that is within this fraction of a half-integer may be rounded either way.
_TIE_WIDTH = 1e-4


def max_abs_finite(array: Array) -> float:
    """The largest finite absolute value in `array`, or 0 if there is none."""
    array = np.asarray(array, np.float64)
    largest = np.maximum(array.max(initial=0), -array.min(initial=0))
    if np.isfinite(largest):
        return abs(float(largest))
    magnitudes = np.abs(array)
    return float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))


def describe_mismatch(
    actual: Array, expected: Array, dtype: DType, rtol: float | None = None, term: float = 0.0
) -> str | None:
    """Describe how `actual`, a result of `dtype`, differs from `expected`, or return None.

    The tolerance is `rtol` times the largest expected value. For a sum that may cancel, pass its
    largest term as `term`, which is used instead if it is larger.
    """
    with np.errstate(all="ignore"):
        expected = np.broadcast_to(expected, actual.shape)
        if dtype.is_floating_point:
            # A subnormal may be flushed to zero, except in float16.
            limits = dtypes.finfo(dtype)
            tolerance = TOLERANCES[dtype] if rtol is None else rtol
            floor = limits.tiny * (limits.eps if dtype is dtypes.float16 else 1)
            allowed = max(tolerance * max(max_abs_finite(expected), term), floor)
            if np.max(abs(actual - expected), initial=0) <= allowed:
                return None
            # A value beyond the dtype's range is correctly infinite.
            rounded = expected.astype(dtype.numpy).astype(np.float64)
            agree = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
            errors = np.where(agree, 0, np.nan_to_num(abs(actual - expected), nan=np.inf))
        else:
            allowed = 0.0
            errors = actual != expected.astype(dtype.numpy)
    wrong_count = int(np.count_nonzero(errors > allowed))
    if not wrong_count:
        return None
    worst = tuple(map(int, np.unravel_index(np.argmax(errors), actual.shape)))
    return (
        f"{wrong_count} of {actual.size} elements differ by more than {allowed:.3g}. "
        f"The worst is at {worst}: {actual[worst].item()!r}, "
        f"where the reference has {expected[worst].item()!r}."
    )


def undo_rounding_flips(actual: Array, expected: Array) -> Array:
    """Replace the integers that are 1 off with the expected ones, unless they are over 2%."""
    flips = abs(actual.astype(np.int64) - expected) == 1
    are_rare = np.count_nonzero(flips) <= 2 + actual.size // 50
    return np.where(flips & are_rare, expected, actual)


def _undo_ties(
    call: ResolvedCall, arrays: Sequence[Array], actual: Array, expected: Array
) -> Array:
    """Replace the integers that the reference gives too if the output's scale changes slightly.

    Ties can be common, as in the mean of four integers, so any number of them may flip.
    """
    if np.array_equal(undo_rounding_flips(actual, expected), expected):
        return expected
    index = list(call.op.roles).index("y_scale")
    for factor in (1 - _TIE_WIDTH, 1 + _TIE_WIDTH):
        operands = [*arrays[:index], np.asarray(arrays[index] * factor), *arrays[index + 1 :]]
        (nearby,) = call.op.evaluate(operands, call.attributes)
        actual = np.where(actual == nearby, expected, actual)
    return undo_rounding_flips(actual, expected)


class _KernelVerifier:
    """An interceptor that compares each kernel's outputs with the op's reference."""

    depth = 0

    def __init__(self, rtol: float | None) -> None:
        self.rtol = rtol

    def __call__(
        self,
        call: ResolvedCall,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], KernelOutcome],
    ) -> KernelOutcome:
        # Copy the inputs first, since the kernel may overwrite one of them.
        arrays = [to_reference_array(x) for x in inputs]
        outcome = proceed()
        expected = None if outcome.backend == "reference" else call.op.expected(call, arrays)
        if expected is None:
            return outcome
        with np.errstate(all="ignore"):
            terms = call.op.terms(*arrays, **call.attributes) if call.op.terms else 0.0
        for index, x in enumerate(outputs):
            term = terms[index] if isinstance(terms, tuple) else terms
            actual = to_reference_array(x)
            if call.op.options.get("requantizes") and not x.is_floating_point():
                actual = _undo_ties(call, arrays, actual, expected[index])
            mismatch = describe_mismatch(actual, expected[index], x.dtype, self.rtol, term)
            if mismatch:
                operands = ", ".join(f"{y.dtype.name} {y.shape}" for y in call.inputs)
                which = f"output {index}" if len(outputs) > 1 else "the output"
                remedy = "use_onednn=False" if outcome.backend == "onednn" else "reference=True"
                raise MismatchError(
                    f"{call.name}: the {outcome.backend} kernel's result differs from the "
                    f"reference for inputs [{operands}] and attributes {call.attributes}. "
                    f"In {which}, of shape {x.shape}, {mismatch} "
                    f"Run under tenon.flags({remedy}), and report this bug."
                )
        return outcome


def verify(rtol: float | None = None) -> contextlib.AbstractContextManager[None]:
    """Within a `with` block, raise `MismatchError` if a kernel differs from its reference.

    The reference runs in float64 on the kernel's own inputs. NaNs and infinities must agree. The
    tolerance is `rtol` times the largest reference value, or times the largest term of a sum that
    cancels. By default `rtol` is 1e-4 in float32, 1e-11 in float64 and 2e-2 in the half types.
    """
    if rtol is not None and not (isinstance(rtol, int | float) and rtol >= 0):
        raise ArgumentError(f"verify: rtol is {rtol!r}. Use a number of 0 or more.")
    return with_interceptor(_KernelVerifier(rtol))
