import gc
import os
import signal

import pytest
from hypothesis import settings

import tenon as tn

# No test may read or write the user's cache of converted models. Child processes inherit this.
os.environ["TENON_MODEL_CACHE_MB"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    tn.manual_seed(0)


@pytest.fixture
def press_ctrl_c():
    """A function that schedules a KeyboardInterrupt after 0.1 s of this process's CPU time."""

    def press():
        # Python ignores an exception raised in a gc callback, and Hypothesis installs one.
        gc.disable()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)

    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    yield press
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)
    gc.enable()


@pytest.fixture(params=["onednn", "native", "reference"])
def backend(request):
    """Runs a test on each backend. Calling it asserts that the backend ran the named ops."""
    name = request.param
    if name == "onednn" and not tn._runtime.kernel_names(tn._runtime.Backend.onednn):
        pytest.skip("this build has no oneDNN")
    with tn.testing.backend(name), tn.profile() as profile:

        def ran(*ops, unless=None):
            for op in ops:
                events = [event for event in profile.events if event.op == op]
                assert events, f"{op} did not run"
                for event in events:
                    assert event.backend == name or (unless and unless in event.reason), event

        yield ran
