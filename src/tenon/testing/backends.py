"""Forcing a backend, and replacing a kernel, within a test."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tenon.core.arrays import as_numpy, fill_from_array
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.flags import override_flags
from tenon.dispatch.launch import KernelOutcome, with_interceptor


def backend(
    name: Literal["onednn", "native", "reference"],
) -> contextlib.AbstractContextManager[None]:
    """Within a `with` block, use this backend for every op it supports, even if it is slower."""
    if name not in ("onednn", "native", "reference"):
        raise ArgumentError(f"there is no backend {name!r}. Use 'onednn', 'native' or 'reference'.")
    onednn = name == "onednn"
    return override_flags(use_onednn=onednn, ignore_cost=onednn, reference=name == "reference")


class _KernelOverride:
    """An interceptor that runs a NumPy function instead of one op's kernel."""

    depth = 2

    def __init__(self, op: str, kernel: Callable[..., Any]) -> None:
        self.op = op
        self.kernel = kernel

    def __call__(
        self,
        call: ResolvedCall,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], KernelOutcome],
    ) -> KernelOutcome:
        if call.name != self.op or not call.kernel:
            return proceed()
        results = self.kernel(*(as_numpy(x).copy() for x in inputs), **call.attributes)
        for x, array in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            fill_from_array(x, array)
        return KernelOutcome(call.backend, call.reason)


def override_kernel(op: str, kernel: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Within a `with` block, run `kernel` instead of the backend's kernel for `op`.

    `op` is the name that a profile shows. `kernel` takes the inputs as NumPy arrays and the
    attributes by keyword, and returns the output.
    """
    return with_interceptor(_KernelOverride(op, kernel))
