"""The process of one entrant. Each line of input is a duration, for which it times its call."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path


def resident_bytes(field: str, process: int | str = "self") -> int:
    """A memory figure from /proc. The peak from `getrusage` would include the parent's."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


def seconds_per_call(call: Callable[[], object], duration: float) -> float:
    """The mean time of a call. The clock is read once per batch, to add nothing to short calls."""
    calls, start = 0, time.perf_counter()
    while True:
        batch = 1 + calls // 4
        for _ in range(batch):
            call()
        calls += batch
        if (elapsed := time.perf_counter() - start) >= duration:
            return elapsed / calls


def main() -> None:
    # Whatever a library prints goes to standard error, so that it cannot corrupt the replies.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    name, module, workload, options = json.loads(sys.argv[1])
    # OpenVINO sends no telemetry if it cannot import this.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    library = importlib.import_module(name)
    ready = {"version": library.__version__, "imported_bytes": resident_bytes("VmRSS")}
    call = getattr(importlib.import_module(module), workload)(library, **options)

    def measure(seconds: float) -> tuple[float, int]:
        return seconds_per_call(call, seconds), resident_bytes("VmHWM")

    # A workload that runs in other processes has its own `measure`, and no import to subtract.
    if not callable(call):
        measure, ready["imported_bytes"] = call.measure, 0
    print(json.dumps(ready), file=replies)
    for line in sys.stdin:
        print(json.dumps(measure(float(line))), file=replies)


if __name__ == "__main__":
    main()
