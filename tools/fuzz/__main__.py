import argparse
import math
import mmap
import os
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np

import tenon as tn
from tools import fuzz
from tools.fuzz.targets import targets

# The limits for one mutant. An unmodified file takes a few milliseconds and under a megabyte.
MAX_CPU_SECONDS = 20
MAX_WALL_SECONDS = 300
MAX_BYTES = 1 << 30
FAILURES_FOLDER = Path(__file__).parents[2] / "build" / "fuzz"
# Indices into the progress counters, which the child process shares with its parent.
SEED, READ, REFUSED = range(3)


def limit_memory():
    # The address sanitizer reserves terabytes.
    if "asan" not in os.environ.get("LD_PRELOAD", ""):
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (mapped + MAX_BYTES, resource.RLIM_INFINITY))


def read_mutants(target, seeds, path, progress):
    """Read each mutant. Any outcome other than a result or a `TenonError` ends the process."""
    mutate = target.mutation(target.original)
    limit_memory()
    for seed in seeds:
        progress[SEED] = seed
        path.write_bytes(mutate(random.Random(seed)))
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        signal.alarm(MAX_WALL_SECONDS)
        try:
            target.read(path)
            progress[READ] += 1
        except tn.TenonError:
            progress[REFUSED] += 1
        except MemoryError as error:
            # This message comes from Tenon's own size check, before anything is allocated.
            if "this machine has" not in str(error):
                raise
            progress[REFUSED] += 1


def run_in_child(*arguments):
    """Run `read_mutants` in a forked child. Return a description of its failure, or None."""
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            read_mutants(*arguments)
            os._exit(0)
        except BaseException:
            traceback.print_exc(limit=-2, chain=False)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        return (
            "a hang" if -status in (signal.SIGPROF, signal.SIGALRM) else signal.strsignal(-status)
        )
    return "the error above" if status else None


def try_mutants(target, seeds, path):
    """Return the numbers of mutants that were read, that were refused, and that caused a fault."""
    path.write_bytes(target.original)
    target.read(path)
    progress = np.frombuffer(mmap.mmap(-1, 24), np.int64)
    faults = 0
    progress[SEED] = seeds.start
    while seeds and (fault := run_in_child(target, seeds, path, progress)):
        FAILURES_FOLDER.mkdir(parents=True, exist_ok=True)
        kept = FAILURES_FOLDER / f"{target.name}-{progress[SEED]}".replace(":", "-")
        kept.write_bytes(target.mutation(target.original)(random.Random(int(progress[SEED]))))
        print(f"{kept}: {fault}")
        faults += 1
        seeds = range(int(progress[SEED]) + 1, seeds.stop)
    path.write_bytes(target.original)
    return progress[READ], progress[REFUSED], faults


def children_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=fuzz.__doc__)
    parser.add_argument("--mutants", type=int, default=100_000, help="Try this many in all.")
    parser.add_argument("--seed", type=int, default=0, help="Start each target at this seed.")
    parser.add_argument("--only", default="", help="Run the targets that match this regex.")
    arguments = parser.parse_args()
    tn.set_flags(threads=1)
    warnings.simplefilter("ignore")
    totals = np.zeros(3, int)
    row = "{:40}{:>9}{:>9}{:>9}{:>9.1f}".format
    print(f"{'':40}     read  refused   faults  seconds")
    with tempfile.TemporaryDirectory() as name:
        # Mutants stay out of the user's cache of converted models.
        os.environ.update(XDG_CACHE_HOME=name, TENON_MODEL_CACHE_MB="1")
        chosen = [
            target for target in targets(Path(name)) if re.search(arguments.only, target.name)
        ]
        for target in chosen:
            count = math.ceil(arguments.mutants * target.share / sum(t.share for t in chosen))
            start = children_cpu_seconds()
            seeds = range(arguments.seed, arguments.seed + count)
            counts = try_mutants(target, seeds, target.path or Path(name, "mutant"))
            totals += counts
            print(row(target.name, *counts, children_cpu_seconds() - start))
    print(row(f"{totals.sum()} mutants", *totals, children_cpu_seconds()))
    return int(totals[-1] > 0 or not chosen)


if __name__ == "__main__":
    sys.exit(main())
