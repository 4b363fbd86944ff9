"""Rewrite the tables of docs/benchmarks.md from the results that `--json` wrote.

A comment such as `<!-- times: compiled, (.*) -->` selects the rows of the table below it, and the
pattern's groups name them. `memory` in place of `times` adds each side's peak memory.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import report, results
from benchmarks.harness import ROOT, TENON
from benchmarks.results import Results, Timings

_TABLE = re.compile(r"^(<!-- (times|memory): (.*) -->\n)(?:\n(?:\|.*\n)+)?", re.MULTILINE)


def _cells(timings: Timings, peers: list[str], has_memory: bool) -> list[str]:
    cells = [report.format_time(timings[TENON])]
    for peer in peers:
        if peer in timings:
            ratio = results.speedup(timings, peer)
            text = report.format_ratio(ratio)
            cells += [report.format_time(timings[peer]), f"**{text}**" if ratio < 1 else text]
        else:
            cells += ["", ""]
    if has_memory:
        cells += [f"{timings[side].peak_bytes / 1e6:,.0f} MB" for side in (TENON, peers[0])]
    return cells


def table(rows: Results, has_memory: bool) -> str:
    peers = list(dict.fromkeys(peer for row in rows.values() for peer in row if peer != TENON))
    titles = ["", TENON, *(title for peer in peers for title in (peer, "Ratio"))]
    if has_memory:
        titles += [f"{TENON}'s memory", f"{peers[0]}'s"]
    lines = [report.line(name, *_cells(row, peers, has_memory)) for name, row in rows.items()]
    return "\n".join([report.header(*titles), *lines, ""])


def rewrite(text: str, run: Results) -> str:
    def replace(match: re.Match[str]) -> str:
        comment, kind, pattern = match.groups()
        rows = results.select(run, pattern)
        if not rows:
            sys.exit(f"The results have no row that matches {pattern}. Run all of `make bench`.")
        return comment + "\n" + table(rows, has_memory=kind == "memory")

    return _TABLE.sub(replace, text)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    page = ROOT / "docs" / "benchmarks.md"
    page.write_text(rewrite(page.read_text(), results.load(parser.parse_args(argv).results)))


if __name__ == "__main__":
    main()
