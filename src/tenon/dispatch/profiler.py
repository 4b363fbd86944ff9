"""Which backend ran each kernel, why, and for how long."""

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
from tenon.dispatch.call import Call
from tenon.dispatch.launch import Outcome, intercepting


@dataclass(frozen=True)
class Event:
    """One run of a kernel. `reason` says why no preferred backend ran it, if none did."""

    op: str
    backend: str
    reason: str
    seconds: float
    # Seconds from the start of the profile.
    start: float
    # The shapes of the operands.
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

        def row(op: str, backend: str, reason: str, times: list[float]) -> str:
            figures = f"{len(times):5} {sum(times) * 1e3:9.3f} {sum(times) / (total or 1):6.1%}"
            return f"{op:{width}}  {backend:9} {figures}  {reason}".rstrip()

        rows = [row(*key, times) for key, times in sorted(groups.items(), key=lambda g: -sum(g[1]))]
        header = f"{'op':{width}}  backend   calls        ms  share  why not oneDNN"
        return "\n".join([header, *rows, row("total", "", "", [e.seconds for e in self.events])])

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


class _Timer:
    depth = 1

    def __init__(self, events: list[Event]) -> None:
        self.events, self.origin = events, time.perf_counter()

    def __call__(
        self,
        call: Call,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], Outcome],
    ) -> Outcome:
        # Asking for the kernel prepares it, which is no part of its time.
        note = call.kernel.note if call.kernel else ""
        wait = gpu.backend.synchronize if call.device is CUDA else lambda: None
        wait()
        start = time.perf_counter()
        outcome = proceed()
        wait()
        seconds = time.perf_counter() - start
        shapes = tuple(tuple(layout.shape) for layout in call.inputs)
        note = note if outcome.backend == call.backend else ""
        self.events.append(Event(call.name, *outcome, seconds, start - self.origin, shapes, note))
        return outcome


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time every kernel that this thread runs within a block. Views run none."""
    result = Profile()
    with intercepting(_Timer(result.events)):
        yield result
