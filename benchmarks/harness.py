"""Timing entrants fairly: a fresh process each, equal threads, and turns in every round."""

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
# After two rounds, a variant that is this much slower than its peer's best takes no more turns.
_HOPELESS = 1.25


@dataclass(frozen=True)
class Entrant:
    """`workload(library, **options)` gives the call to time. A peer's fastest variant counts."""

    peer: str
    library: str
    workload: Callable[..., Any]
    options: dict[str, Any] = field(default_factory=dict)
    variant: str = ""
    # For a peer that needs an environment of its own.
    python: str = sys.executable


@dataclass(frozen=True)
class Work:
    """What one call needs by the model's definition, however Tenon then computes it."""

    flops: float
    # The weights, read once.
    bytes: float
    is_float64: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    entrants: list[Entrant]
    # For each peer, the least that its time divided by Tenon's should be.
    speedups: dict[str, float] = field(default_factory=dict)
    most_seconds: float | None = None
    weigh_memory: bool = False
    # The most that Tenon's memory should be, as a share of a peer's.
    memory_share: float = 1
    # A row that has this is set against the machine's limits, and drawn in the chart.
    work: Callable[[], Work] | None = None
    # Rows with the same one of these have their geometric mean printed, with its target.
    mean: tuple[str, float] | None = None


@dataclass
class Timing:
    variant: str
    version: str
    # Resident bytes once the library was imported, and at their highest.
    imported_bytes: int
    peak_bytes: int = 0
    # The time of one call, in each round.
    seconds: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half the range of the rounds, as a share of their median."""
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
        self.entrant, workload = entrant, entrant.workload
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
            # If the harness is killed, the system hangs up on a stopped group that it leaves.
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
                    if min(timings[worker].seconds) <= _HOPELESS * best(worker.entrant.peer).median
                ]
        return {entrant.peer: best(entrant.peer) for entrant in row.entrants}
