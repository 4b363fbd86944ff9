import contextlib

import pytest

import tenon as tn
from tenon import _runtime

WAYS = [
    *[(mode, name) for mode in ("eager", "graph") for name in ("onednn", "native", "reference")],
    ("plan", "onednn"),
    ("plan", "native"),
]


class Way:
    """How a function runs: eagerly, or compiled.

    A `graph` has been through the passes, and runs op by op on the backend that is asked for. A
    `plan` is what users get: it runs in C++, unwatched, and takes oneDNN only where that is faster.
    """

    def __init__(self, mode, backend):
        self.mode, self.backend, self.events = mode, backend, []

    def __call__(self, function):
        return function if self.mode == "eager" else tn.compile(function)

    def steered(self):
        """The flags that choose the backend, which hold for one thread."""
        if self.mode == "plan":
            return tn.flags(use_onednn=self.backend == "onednn")
        return tn.testing.backend(self.backend)

    def ran(self, *ops, unless=None):
        """Assert that the backend ran these ops, by their own kernels or by fused ones."""
        for op in ops if self.mode != "plan" else ():
            events = [event for event in self.events if event.op == op]
            assert events, f"{op} is not among {[event.op for event in self.events]}"
            for event in events:
                assert event.backend == self.backend or (unless and unless in event.reason), event


@pytest.fixture(params=WAYS, ids="-".join)
def way(request):
    """Runs a test on each backend, with the functions that it passes to `way` eager or compiled."""
    mode, backend = request.param
    if backend == "onednn" and not _runtime.kernel_names(_runtime.Backend.onednn):
        pytest.skip("this build has no oneDNN")
    way = Way(mode, backend)
    with way.steered(), contextlib.ExitStack() as stack:
        if mode != "plan":
            way.events = stack.enter_context(tn.profile()).events
        yield way
