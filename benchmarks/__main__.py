"""Time Tenon beside its peers, and print the medians, their spread, the ratios and the targets."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import machine, report, results
from benchmarks.harness import TENON, Row, WorkerError, measure
from benchmarks.rows import rows
from tenon import get_num_threads


def _without_variants(row: Row, pattern: str) -> Row:
    entrants = [
        entrant
        for entrant in row.entrants
        if entrant.peer == TENON or not re.search(pattern, entrant.variant, re.IGNORECASE)
    ]
    return replace(row, entrants=entrants)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="Run the rows whose names match this regex.")
    add("--skip", metavar="PATTERN", help="Leave out the peers' variants that match this regex.")
    add("--threads", type=int, default=get_num_threads(), help="Give each library N threads.")
    add("--rounds", type=int, default=5, help="Time each library this many times.")
    add("--json", type=Path, metavar="FILE", help="Also write every round's time to this file.")
    options = parser.parse_args(argv)
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be 1 or more")
    try:
        chosen = [row for row in rows() if re.search(options.only, row.name, re.IGNORECASE)]
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    if options.skip:
        try:
            chosen = [_without_variants(row, options.skip) for row in chosen]
        except re.error as error:
            parser.error(f"--skip is not a regular expression: {error}")
    if not chosen:
        parser.error("--only matches none of the rows:\n" + "\n".join(row.name for row in rows()))

    run: results.Results = {}
    memory, rates = [], []
    means, versions = {}, {}
    failed = False
    limits = machine.limits(options.threads) if any(row.work for row in chosen) else None
    print(report.TIME_HEADER, flush=True)
    for row in chosen:
        try:
            timings = measure(row, options.threads, options.rounds)
        except WorkerError as error:
            print(f"{row.name}: {error}", file=sys.stderr)
            failed = True
            continue
        print(*report.time_lines(row, timings), sep="\n", flush=True)
        memory += report.memory_lines(row, timings) if row.weigh_memory else []
        if row.mean:
            means.setdefault(row.mean, []).append(timings)
        if row.work and limits:
            rates.append(report.limit_line(row.name, row.work(), timings[TENON].median, limits))
        versions |= {entrant.library: timings[entrant.peer].version for entrant in row.entrants}
        run[row.name] = timings
        if options.json:
            results.save(options.json, run, options.threads, options.rounds)
    for (name, target), members in means.items():
        print(report.mean_line(name, target, members))
    if rates and limits:
        print("", report.LIMIT_HEADER, *rates, sep="\n")
        flops, bandwidth = (limit / 1e9 for limit in limits)
        print(f"\nPeak: {flops:.0f} GFLOP/s in float32. Bandwidth: {bandwidth:.1f} GB/s.")
    if memory:
        print("", report.MEMORY_HEADER, *memory, sep="\n")
    print(f"\nMedians, ± half the range. Rounds: {options.rounds}. Threads: {options.threads}.")
    print(", ".join(f"{library} {version}" for library, version in versions.items()))
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
