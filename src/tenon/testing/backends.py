"""Forcing a backend, and replacing a kernel, within a test."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tenon.core.arrays import array_of, fill
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.flags import changed_flags
from tenon.dispatch.launch import Outcome, intercepting


def backend(
    name: Literal["onednn", "native", "reference"],
) -> contextlib.AbstractContextManager[None]:
    """Within a `with` block, use this backend for every op it supports, even if it is slower."""
    if name not in ("onednn", "native", "reference"):
        raise ArgumentError(f"there is no backend {name!r}. Use 'onednn', 'native' or 'reference'.")
    onednn = name == "onednn"
    return changed_flags(use_onednn=onednn, ignore_cost=onednn, reference=name == "reference")


class _KernelOverride:
    """An interceptor that runs a NumPy function instead of one op's kernel."""

    depth = 2

    def __init__(self, op: str, kernel: Callable[..., Any]) -> None:
        self.op = op
        self.kernel = kernel

    def __call__(
        self,
        call: Call,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], Outcome],
    ) -> Outcome:
        if call.name != self.op or not call.kernel:
            return proceed()
        results = self.kernel(*(array_of(x).copy() for x in inputs), **call.attributes)
        for x, array in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            fill(x, array)
        return Outcome(call.backend, call.reason)


def override_kernel(op: str, kernel: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Within a `with` block, run `kernel` instead of the backend's kernel for `op`.

    `op` is the name that a profile shows. `kernel` takes the inputs as NumPy arrays and the
    attributes by keyword, and returns the output.
    """
    return intercepting(_KernelOverride(op, kernel))
