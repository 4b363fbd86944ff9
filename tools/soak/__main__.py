import argparse
import math
import os
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tenon as tn
from benchmarks.worker import resident_bytes
from tools import soak
from tools.soak.workloads import workloads

THREADS = 8
ROUNDS = 10
# The caches fill during the first half of the run. In the second, memory may grow by this much.
MAX_GROWTH_BYTES = 16 << 20


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.soak", description=soak.__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="Make this many calls in all.")
    calls_per_thread = math.ceil(parser.parse_args().calls / (THREADS * ROUNDS))
    sizes = []
    tn.set_flags(cache_bytes=64 << 20)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        weights = workloads(Path(folder))

        def serve(seed):
            rng = random.Random(seed)
            for call in rng.choices(list(weights), list(weights.values()), k=calls_per_thread):
                call(rng)

        for turn in range(ROUNDS):
            # Each round has new threads, so that leaks of thread-local memory show too.
            with ThreadPoolExecutor(THREADS) as pool:
                list(pool.map(serve, range(turn * THREADS, (turn + 1) * THREADS)))
            sizes.append(resident_bytes("VmRSS"))
            calls = len(sizes) * THREADS * calls_per_thread
            print(f"{calls:9} calls {sizes[-1] / 2**20:7.1f} MiB", flush=True)
    growth = sizes[-1] - max(sizes[: ROUNDS // 2])
    print(f"Every result was right. The second half added {growth / 2**20:.1f} MiB.")
    return int(growth > MAX_GROWTH_BYTES)


if __name__ == "__main__":
    sys.exit(main())
