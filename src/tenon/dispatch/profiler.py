"""The profiler. It records which backend ran each kernel, why, and how long the kernel took."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tenon.core.device import CUDA, gpu
from tenon.core.files import replace_atomically
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.launch import KernelOutcome, with_interceptor


@dataclass(frozen=True)
class Event:
    """One kernel launch. `reason` says why no backend of higher priority ran it."""

    op: str
    backend: str
    reason: str
    seconds: float
    # Seconds from the start of the profile.
    start: float
    # The shapes of the inputs.
    shapes: tuple[Shape, ...]
    # The backend's name for its implementation, if it has one.
    kernel: str


class Profile:
    """The events of one `tenon.profile()` block. Printing it gives a table."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def __str__(self) -> str:
        groups: dict[tuple[str, str, str], list[float]] = {}
        for event in self.events:
            groups.setdefault((event.op, event.backend, event.reason), []).append(event.seconds)
        total = sum(event.seconds for event in self.events)
        width = max([len("total"), *(len(event.op) for event in self.events)])

        def format_row(op: str, backend: str, reason: str, times: list[float]) -> str:
            share = sum(times) / (total or 1)
            figures = f"{len(times):5} {sum(times) * 1e3:9.3f} {share:6.1%}"
            return f"{op:{width}}  {backend:9} {figures}  {reason}".rstrip()

        slowest_first = sorted(groups, key=lambda key: -sum(groups[key]))
        rows = [format_row(*key, groups[key]) for key in slowest_first]
        header = f"{'op':{width}}  backend   calls        ms  share  why not oneDNN"
        footer = format_row("total", "", "", [event.seconds for event in self.events])
        return "\n".join([header, *rows, footer])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which Perfetto and chrome://tracing open."""
        events = [
            {
                "name": event.op,
                "cat": event.backend,
                "ph": "X",
                "ts": event.start * 1e6,
                "dur": event.seconds * 1e6,
                "pid": os.getpid(),
                "tid": 0,
                "args": {
                    "backend": event.backend,
                    "reason": event.reason,
                    "shapes": event.shapes,
                    "kernel": event.kernel,
                },
            }
            for event in self.events
        ]
        with replace_atomically(path) as file:
            file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


class _KernelTimer:
    """An interceptor that adds an `Event` to `events` for each kernel launch."""

    depth = 1

    def __init__(self, events: list[Event]) -> None:
        self.events = events
        self.start_time = time.perf_counter()

    def __call__(
        self,
        call: ResolvedCall,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], KernelOutcome],
    ) -> KernelOutcome:
        # The first access to `call.kernel` prepares the kernel, which must not be timed.
        kernel_name = call.kernel.note if call.kernel else ""
        synchronize = gpu.backend.synchronize if call.device is CUDA else lambda: None
        synchronize()
        start = time.perf_counter()
        outcome = proceed()
        synchronize()
        seconds = time.perf_counter() - start
        shapes = tuple(tuple(layout.shape) for layout in call.inputs)
        if outcome.backend != call.backend:
            kernel_name = ""
        event = Event(call.name, *outcome, seconds, start - self.start_time, shapes, kernel_name)
        self.events.append(event)
        return outcome


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that this thread runs within a `with` block. Views run no kernel."""
    result = Profile()
    with with_interceptor(_KernelTimer(result.events)):
        yield result
