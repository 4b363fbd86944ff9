"""Launches the kernel of a resolved call, through this thread's interceptors.

The profiler, `verify` and `override_kernel` are interceptors.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tenon import _runtime
from tenon.core.arrays import fill_from_array
from tenon.core.device import CPU, gpu
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import ResolvedCall

if TYPE_CHECKING:
    from tenon.dispatch.dispatch_cache import DispatchRecording


class KernelOutcome(NamedTuple):
    """Which backend ran a call, and why no backend of higher priority did."""

    backend: str
    reason: str


class Interceptor(Protocol):
    """Wraps every kernel launch. It calls `proceed` to run the kernel.

    Interceptors nest, and one with a greater `depth` is nearer to the kernel.
    """

    depth: int

    def __call__(
        self,
        call: ResolvedCall,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], KernelOutcome],
    ) -> KernelOutcome: ...


class _DispatchThreadState(threading.local):
    interceptors: tuple[Interceptor, ...] = ()
    recording: DispatchRecording | None = None


dispatch_state = _DispatchThreadState()


@contextlib.contextmanager
def _set_interceptors(interceptors: tuple[Interceptor, ...]) -> Iterator[None]:
    previous = dispatch_state.interceptors
    dispatch_state.interceptors = interceptors
    # While there is an interceptor, the runtime must bypass the dispatch cache.
    _runtime.adjust_interceptor_count(len(interceptors) - len(previous))
    try:
        yield
    finally:
        dispatch_state.interceptors = previous
        _runtime.adjust_interceptor_count(len(previous) - len(interceptors))


def with_interceptor(interceptor: Interceptor) -> contextlib.AbstractContextManager[None]:
    """Within this context, add `interceptor` to this thread's interceptors."""
    innermost_first = sorted(
        (*dispatch_state.interceptors, interceptor), key=lambda item: -item.depth
    )
    return _set_interceptors(tuple(innermost_first))


def without_interceptors() -> contextlib.AbstractContextManager[None]:
    """Within this context, run kernels without any interceptor."""
    return _set_interceptors(())


def _run_kernel(
    call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> KernelOutcome:
    if call.device is not CPU:
        return gpu.backend.run(call, inputs, outputs)
    if kernel := call.kernel:
        # A oneDNN kernel may fall back to the native one at run time, and then says why.
        if fallback_reason := kernel.run(inputs, outputs):
            return KernelOutcome("native", fallback_reason)
    elif any(layout.numel for layout in call.outputs):
        for output, array in zip(outputs, call.op.reference(call, inputs), strict=True):
            fill_from_array(output, array)
    return KernelOutcome(call.backend, call.reason)


def execute(call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Compute `outputs` with the call's kernel, or with the op's reference if there is no kernel.

    During tracing the call is recorded instead, unless all of its inputs are literals.
    """
    if current.tracer and current.tracer.record(call, inputs, outputs):
        return
    proceed: Callable[[], KernelOutcome] = functools.partial(_run_kernel, call, inputs, outputs)
    for interceptor in dispatch_state.interceptors:
        proceed = functools.partial(interceptor, call, inputs, outputs, proceed)
    proceed()
