import argparse
import math
import mmap
import os
import random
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

# What one mutant may take. An original takes some milliseconds, and less than a megabyte.
CPU_SECONDS, SECONDS, BYTES = 20, 300, 1 << 30
KEPT = Path(__file__).parents[2] / "build" / "fuzz"
SEED, READ, REFUSED = range(3)


def limit_memory():
    # The address sanitizer reserves terabytes.
    if "asan" not in os.environ.get("LD_PRELOAD", ""):
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (mapped + BYTES, resource.RLIM_INFINITY))


def work(target, seeds, path, progress):
    """Try each mutant. Whatever is neither a result nor an error of Tenon's ends the process."""
    mutate = target.mutation(target.original)
    limit_memory()
    for seed in seeds:
        progress[SEED] = seed
        path.write_bytes(mutate(random.Random(seed)))
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(SECONDS)
        try:
            target.read(path)
            progress[READ] += 1
        except tn.TenonError:
            progress[REFUSED] += 1
        except MemoryError as error:
            # That is said before anything is allocated.
            if "this machine has" not in str(error):
                raise
            progress[REFUSED] += 1


def fault_in(*arguments):
    """Work in a process of its own, and say how that ended unless it ended well."""
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            work(*arguments)
            os._exit(0)
        except BaseException:
            traceback.print_exc(limit=-2)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        return (
            "a hang" if -status in (signal.SIGPROF, signal.SIGALRM) else signal.strsignal(-status)
        )
    return "the error above" if status else None


def try_mutants(target, seeds, path):
    """How many were read, how many were refused, and how many did neither."""
    path.write_bytes(target.original)
    target.read(path)
    progress, faults = np.frombuffer(mmap.mmap(-1, 24), np.int64), 0
    progress[SEED] = seeds.start
    while seeds and (fault := fault_in(target, seeds, path, progress)):
        KEPT.mkdir(parents=True, exist_ok=True)
        kept = KEPT / f"{target.name}-{progress[SEED]}".replace(":", "-")
        kept.write_bytes(path.read_bytes())
        print(f"{kept}: {fault}")
        faults, seeds = faults + 1, range(int(progress[SEED]) + 1, seeds.stop)
    return progress[READ], progress[REFUSED], faults


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=fuzz.__doc__)
    parser.add_argument("--mutants", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="that of each target's first mutant")
    parser.add_argument("--only", default="", help="the targets whose names hold this")
    arguments = parser.parse_args()
    tn.set_flags(threads=1)
    warnings.simplefilter("ignore")
    totals, row = np.zeros(3, int), "{:32}{:>9}{:>9}{:>9}{:>9.1f}".format
    print(f"{'':32}     read  refused   faults  seconds")
    with tempfile.TemporaryDirectory() as name:
        chosen = [target for target in targets(Path(name)) if arguments.only in target.name]
        for target in chosen:
            count = math.ceil(arguments.mutants * target.share / sum(t.share for t in chosen))
            start, seeds = sum(os.times()[2:4]), range(arguments.seed, arguments.seed + count)
            totals += (counts := try_mutants(target, seeds, Path(name, "mutant")))
            print(row(target.name, *counts, sum(os.times()[2:4]) - start))
    print(row(f"{totals.sum()} mutants", *totals, sum(os.times()[2:4])))
    return int(totals[-1] > 0 or not chosen)


if __name__ == "__main__":
    sys.exit(main())
