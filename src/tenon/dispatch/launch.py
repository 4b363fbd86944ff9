"""Runs one resolved call, past whatever watches this thread."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tenon import _runtime
from tenon.core.arrays import fill
from tenon.core.device import CPU, gpu
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import Call

if TYPE_CHECKING:
    from tenon.dispatch.routes import Recording


class Outcome(NamedTuple):
    backend: str
    reason: str


class Interceptor(Protocol):
    """Wraps the running of kernels. One of greater `depth` is nearer to the kernel."""

    depth: int

    def __call__(
        self,
        call: Call,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], Outcome],
    ) -> Outcome: ...


class _ThreadState(threading.local):
    interceptors: tuple[Interceptor, ...] = ()
    recording: Recording | None = None


state = _ThreadState()


@contextlib.contextmanager
def _intercepted_by(interceptors: tuple[Interceptor, ...]) -> Iterator[None]:
    previous, state.interceptors = state.interceptors, interceptors
    _runtime.intercept(len(interceptors) - len(previous))
    try:
        yield
    finally:
        state.interceptors = previous
        _runtime.intercept(len(previous) - len(interceptors))


def intercepting(interceptor: Interceptor) -> contextlib.AbstractContextManager[None]:
    return _intercepted_by(
        tuple(sorted((*state.interceptors, interceptor), key=lambda i: -i.depth))
    )


def unobserved() -> contextlib.AbstractContextManager[None]:
    return _intercepted_by(())


def _run(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Outcome:
    if call.device is not CPU:
        return gpu.backend.run(call, inputs, outputs)
    if kernel := call.kernel:
        if refusal := kernel.run(inputs, outputs):
            return Outcome("native", refusal)
    elif any(layout.numel for layout in call.outputs):
        for output, array in zip(outputs, call.op.reference(call, inputs), strict=True):
            fill(output, array)
    return Outcome(call.backend, call.reason)


def execute(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Fill `outputs`, by the call's kernel or else by the op's reference, unless it is traced."""
    if current.tracer and current.tracer.record(call, inputs, outputs):
        return
    proceed: Callable[[], Outcome] = functools.partial(_run, call, inputs, outputs)
    for interceptor in state.interceptors:
        proceed = functools.partial(interceptor, call, inputs, outputs, proceed)
    proceed()
