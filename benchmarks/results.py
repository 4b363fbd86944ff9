"""Saves the timings of a run as JSON, and reads them back for the chart and the manual."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import TENON, Timing

# The timings of one row, by peer.
Timings = dict[str, Timing]
# The timings of a run, by the name of each row.
Results = dict[str, Timings]


def save(path: Path, results: Results, threads: int, rounds: int) -> None:
    rows = {
        name: {peer: asdict(timing) for peer, timing in timings.items()}
        for name, timings in results.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.partial")
    temporary.write_text(json.dumps({"threads": threads, "rounds": rounds, "rows": rows}, indent=2))
    temporary.replace(path)


def load(paths: Iterable[Path]) -> Results:
    """If several files have a row, the last one counts."""
    return {
        name: {peer: Timing(**fields) for peer, fields in timings.items()}
        for path in paths
        for name, timings in json.loads(path.read_text())["rows"].items()
    }


def select(results: Results, pattern: str) -> Results:
    """The rows whose whole names match `pattern`, each renamed to the text of its groups."""
    selected = {}
    for name, timings in results.items():
        if match := re.fullmatch(pattern, name):
            selected["".join(match.groups("")) or name] = timings
    return selected


def faster_peer(timings: Timings) -> str:
    return min((peer for peer in timings if peer != TENON), key=lambda peer: timings[peer].median)


def speedup(timings: Timings, peer: str) -> float:
    return timings[peer].median / timings[TENON].median
