"""The `runner` fixture, which repeats a test for each execution mode and backend."""

import contextlib

import pytest

import tenon as tn
from tenon import _runtime

MODES_AND_BACKENDS = [
    ("eager", "onednn"),
    ("eager", "native"),
    ("eager", "reference"),
    ("graph", "onednn"),
    ("graph", "native"),
    ("graph", "reference"),
    ("plan", "onednn"),
    ("plan", "native"),
]


class ModeRunner:
    """Runs functions in one execution mode on one backend.

    In `eager` mode a function runs as it is. In `graph` mode it is compiled, and the optimised
    graph runs op by op on the requested backend. `plan` mode is what users get from `tn.compile`:
    the graph runs in C++ without a profiler, and uses oneDNN only where that is faster.
    """

    def __init__(self, mode, backend):
        self.mode = mode
        self.backend = backend
        self.events = []

    def __call__(self, function):
        """Return `function`, compiled unless the mode is eager."""
        return function if self.mode == "eager" else tn.compile(function)

    def backend_flags(self):
        """A context manager that selects the backend for the calling thread."""
        if self.mode == "plan":
            return tn.flags(use_onednn=self.backend == "onednn")
        return tn.testing.backend(self.backend)

    def assert_ran(self, *ops, unless=None):
        """Assert that the backend ran these ops, with their own kernels or with fused ones.

        Another backend may run an op if the reason for the fallback contains `unless`.
        """
        if self.mode == "plan":
            return
        for op in ops:
            events = [event for event in self.events if event.op == op]
            assert events, f"{op} is not among {[event.op for event in self.events]}"
            for event in events:
                assert event.backend == self.backend or (unless and unless in event.reason), event


@pytest.fixture(params=MODES_AND_BACKENDS, ids="-".join)
def runner(request):
    """A `ModeRunner` whose backend is selected for the whole test."""
    mode, backend = request.param
    if backend == "onednn" and not _runtime.kernel_names(_runtime.Backend.onednn):
        pytest.skip("this build has no oneDNN")
    runner = ModeRunner(mode, backend)
    with runner.backend_flags(), contextlib.ExitStack() as stack:
        if mode != "plan":
            runner.events = stack.enter_context(tn.profile()).events
        yield runner
