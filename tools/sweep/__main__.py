"""The command line of the sweep. Cases run in a child process, so that a crash ends only one."""

import argparse
import multiprocessing
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

# There are usually more threads than cores. OpenMP reads this when it is loaded.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import torch

from tools import sweep
from tools.sweep.cases import check_case, draw_case, family_of
from tools.sweep.problems import FAMILIES

MAX_SECONDS_PER_CASE = 300
# A fresh process now and then returns the memory of cached kernels.
CASES_PER_PROCESS = 200
# Settings that select kernels, and so belong in the command that reproduces a failure.
KERNEL_SETTINGS = ("TENON_ISA", "TENON_VNNI", "ONEDNN_MAX_CPU_ISA")
# Profiles name many ops that only prepare operands. The summary lists the ops with these words.
SWEPT_OPS = ("conv", "bottleneck", "matmul", "linear", "pool", "norm", "softmax", "attention")


def run_in_child(seeds: Sequence[int], connection) -> None:
    torch.set_num_threads(1)
    for seed in seeds:
        signal.alarm(MAX_SECONDS_PER_CASE)
        try:
            connection.send(check_case(draw_case(seed)))
        except Exception as error:
            connection.send((Counter(), [f"raised {type(error).__name__}: {error}"]))


def run_cases(seeds: Sequence[int]) -> Iterator[tuple[Counter, list[str]]]:
    """Yield the result of `check_case` for each seed. A crash or a hang is a failure."""
    # Forking is safe, since this process runs no op and so has started no OpenMP thread.
    context = multiprocessing.get_context("fork")
    done = 0
    while done < len(seeds):
        batch = seeds[done : done + CASES_PER_PROCESS]
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=run_in_child, args=(batch, sender), daemon=True)
        child.start()
        sender.close()
        for _ in batch:
            done += 1
            try:
                yield receiver.recv()
            except EOFError:
                child.join()
                yield Counter(), [describe_exit(child.exitcode)]
                break
        child.join()


def describe_exit(code: int) -> str:
    if code == -signal.SIGALRM:
        return f"did not finish in {MAX_SECONDS_PER_CASE} s"
    return f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"


def reproducer(seed: int) -> str:
    settings = [f"{name}={os.environ[name]}" for name in KERNEL_SETTINGS if name in os.environ]
    return " ".join([*settings, f"python -m tools.sweep --seed {seed} --cases 1"])


def print_kernel_counts(kernels: Counter) -> None:
    print(f"{'op':28}{'backend':10}{'runs':>6}  kernel")
    for (op, backend, kernel), count in sorted(kernels.items()):
        if any(word in op for word in SWEPT_OPS):
            print(f"{op:28}{backend:10}{count:6}  {kernel}".rstrip())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.sweep", description=sweep.__doc__)
    parser.add_argument(
        "--cases", type=int, default=10_000, help="Run this many cases. The default is %(default)s."
    )
    parser.add_argument("--seed", type=int, default=0, help="Start from the case of this seed.")
    parser.add_argument(
        "--only", nargs="+", choices=FAMILIES, help="Run only the cases of these families."
    )
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    families = arguments.only or FAMILIES
    seeds = []
    seed = arguments.seed
    while len(seeds) < arguments.cases:
        if family_of(seed) in families:
            seeds.append(seed)
        seed += 1

    kernels = Counter()
    failed = Counter()
    for seed, (ran, failures) in zip(seeds, run_cases(seeds), strict=True):
        kernels += ran
        if failures:
            failed[family_of(seed)] += 1
            details = f"{draw_case(seed)}: {'; '.join(failures)}"
            print(f"FAILED {reproducer(seed)}  # {details}", flush=True)

    print_kernel_counts(kernels)
    by_family = "".join(f", {count} of {family}" for family, count in failed.items())
    cpu_seconds = sum(os.times()[:4])
    print(
        f"{len(seeds)} cases in {cpu_seconds:.0f} CPU seconds: {failed.total()} failed{by_family}"
    )
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
