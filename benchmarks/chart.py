"""Chart Tenon's speedup over the faster peer, from the results that `--json` wrote."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks.harness import TENON

_AHEAD, _BEHIND = "#2b6cb0", "#c05621"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args(argv)
    bars = {}
    for record in (json.loads(path.read_text()) for path in options.results):
        for name in record["work"]:
            times = {peer: timing["median"] for peer, timing in record["rows"][name].items()}
            ours = times.pop(TENON)
            peer = min(times, key=times.__getitem__)
            bars[name.removesuffix(", per atom")] = times[peer] / ours, peer

    figure = Figure((8, 0.8 + 0.21 * len(bars)), dpi=110, layout="constrained")
    axes = figure.subplots()
    ratios = [ratio for ratio, _ in bars.values()]
    colours = [_AHEAD if ratio >= 1 else _BEHIND for ratio in ratios]
    axes.barh(list(bars), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for position, (ratio, peer) in enumerate(bars.values()):
        label = f" {ratio:.3g}\N{MULTIPLICATION SIGN} {peer}"
        axes.text(max(ratio, 1), position, label, va="center", fontsize=8)
    axes.set(xscale="log", xlim=(min(0.8, *ratios), 3.5 * max(ratios)), ylim=(len(bars), -1))
    ticks = [tick for tick in (1, 2, 5, 10, 20) if tick < 3.5 * max(ratios)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Tenon's speed, as a multiple of the faster peer's")
    axes.tick_params(labelsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.output, metadata={"Software": None})


if __name__ == "__main__":
    main()
