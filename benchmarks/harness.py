"""Times libraries fairly: each has a fresh process and the same threads, and they take turns."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TENON = "Tenon"
ROOT = Path(__file__).resolve().parent.parent
# After two rounds, a variant is dropped if it is this much slower than the same peer's best.
_MAX_VARIANT_SLOWDOWN = 1.25


@dataclass(frozen=True)
class Entrant:
    """One library in one configuration. `workload(library, **options)` returns the call to time.

    A peer may enter several variants, such as two memory layouts, and its fastest one counts.
    """

    peer: str
    library: str
    workload: Callable[..., Any]
    options: dict[str, Any] = field(default_factory=dict)
    variant: str = ""
    # The interpreter, for a peer that needs a virtual environment of its own.
    python: str = sys.executable


@dataclass(frozen=True)
class Work:
    """The work in one call as the model defines it, whichever algorithm Tenon uses."""

    flops: float
    # The size of the weights, which a call must read at least once.
    bytes: float
    is_float64: bool = False


@dataclass(frozen=True)
class Row:
    """One line of the benchmark table: a workload, the libraries that run it, and its targets."""

    name: str
    entrants: list[Entrant]
    # For each peer, the target for its time divided by Tenon's.
    speedups: dict[str, float] = field(default_factory=dict)
    max_seconds: float | None = None
    weigh_memory: bool = False
    # The target for Tenon's peak memory, as a fraction of a peer's.
    memory_share: float = 1
    # If given, the row is compared with the machine's peak rates.
    work: Callable[[], Work] | None = None
    # The name and the target of a geometric mean, which is taken over the rows that share it.
    mean: tuple[str, float] | None = None


@dataclass
class Timing:
    variant: str
    version: str
    # The resident memory after importing the library, and at its peak.
    imported_bytes: int
    peak_bytes: int = 0
    # The time of one call, in each round.
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half the range of the rounds' times, as a fraction of their median."""
        return (max(self.seconds) - min(self.seconds)) / 2 / self.median


class WorkerError(RuntimeError):
    """An entrant's process ended early."""


def environment(threads: int) -> dict[str, str]:
    counts = ("TENON_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    opt_outs = ("DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY")
    return os.environ | dict.fromkeys(counts, str(threads)) | dict.fromkeys(opt_outs, "1")


class _Worker:
    """An entrant's process. It is stopped between its turns, so that its threads cannot spin."""

    def __init__(self, entrant: Entrant, threads: int) -> None:
        self.entrant = entrant
        workload = entrant.workload
        if not os.path.exists(entrant.python):
            raise WorkerError(f"{entrant.peer} needs {entrant.python}, which `make bench` makes")
        job = [entrant.library, workload.__module__, workload.__name__, entrant.options]
        self.process = subprocess.Popen(
            [entrant.python, "-m", "benchmarks.worker", json.dumps(job)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=ROOT,
            env=environment(threads),
            # If the harness is killed, Linux sends SIGHUP to a stopped, orphaned process group.
            process_group=0,
        )

    def reply(self) -> Any:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise WorkerError(f"{self.entrant.peer} ended with status {self.process.wait()}")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def turn(self, seconds: float) -> Any:
        assert self.process.stdin
        self.process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{seconds}\n".encode())
        return self.reply()

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def measure(row: Row, threads: int, rounds: int, turn_seconds: float = 0.15) -> dict[str, Timing]:
    """The timing of Tenon and of each peer. A turn lasts `turn_seconds`, or one call if longer."""
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(_Worker(entrant, threads)))
            for entrant in row.entrants
        ]
        timings = {worker: Timing(worker.entrant.variant, **worker.reply()) for worker in workers}

        def best(peer: str) -> Timing:
            own = (timings[worker] for worker in workers if worker.entrant.peer == peer)
            return min(own, key=lambda timing: timing.median)

        for worker in workers:
            worker.turn(turn_seconds)
        for number in range(1, rounds + 1):
            for worker in workers if number % 2 else reversed(workers):
                seconds, timings[worker].peak_bytes = worker.turn(turn_seconds)
                timings[worker].seconds.append(seconds)
            if number == 2:
                workers = [
                    worker
                    for worker in workers
                    if min(timings[worker].seconds)
                    <= _MAX_VARIANT_SLOWDOWN * best(worker.entrant.peer).median
                ]
        return {entrant.peer: best(entrant.peer) for entrant in row.entrants}
