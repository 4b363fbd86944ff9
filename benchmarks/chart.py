"""Chart Tenon's speedup over the faster peer, from the results that `--json` wrote."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks import report, results
from benchmarks.harness import TENON
from benchmarks.results import Results, Timings

_AHEAD, _BEHIND = "#4c8ccd", "#dd6b20"
_TICKS = (0.25, 0.5, 1, 2, 5, 10)
_LAMMPS = "water in LAMMPS, "
# The groups of bars in each column, and the rows that they draw. Every row in which Tenon and a
# peer run a whole network in the same precision is drawn, except for eager inference.
_COLUMNS = (
    {
        "Image networks, compiled, float32": r"compiled, (.*)",
        "ONNX files, float32": (
            r"(MiniLM.*|ViT.*|.*new sizes|SmolLM2(?!.*start).*)|(.*), (?:one size|from ONNX)"
        ),
        "Quantised ONNX files": r"quantised, (.*)",
        "Paddle files": r"Paddle file, (.*), .*",
        "Training, batch 16, float32": (
            r"(compiled )?training step, (ResNet-\d+|MobileNetV2), batch 16"
        ),
    },
    {
        "LAMMPS, float64, tables on both sides": (
            rf"{_LAMMPS}(?:(se_e2_a, )against compressed, (.*)|((?:five|DPA-1 comp).*)), per atom"
        ),
        "LAMMPS, float64, nets on both sides": (
            rf"{_LAMMPS}(?:(se_e2_a, )exact, (.*)|(DPA-1 with.*)), per atom"
        ),
        "LAMMPS, float64, tables against nets": rf"{_LAMMPS}(se_e2_a, \d.*), per atom",
        "Training potentials, float64": r"training step, (.*), 192 atoms",
        "Whole programs under tenon exec": r"tenon exec, (.*)",
        "Starting and running once": r"(?!tenon exec)(.* start)",
    },
)


class Bar(NamedTuple):
    """The ratio of the median times, and the lowest and the highest ratio within one round."""

    baseline: str
    ratio: float
    low: float
    high: float


def bar(timings: Timings) -> Bar:
    peer = results.faster_peer(timings)
    rounds = zip(timings[peer].seconds, timings[TENON].seconds, strict=False)
    ratios = [theirs / ours for theirs, ours in rounds]
    baseline = f"{peer}, compressed" if "compressed" in timings[peer].variant else peer
    return Bar(baseline, results.speedup(timings, peer), min(ratios), max(ratios))


def _lines(run: Results, groups: dict[str, str]) -> list[tuple[str, Bar | None]]:
    """The lines of one column, from the top. A heading has no bar."""
    lines: list[tuple[str, Bar | None]] = []
    for heading, pattern in groups.items():
        if rows := results.select(run, pattern):
            lines.append((heading, None))
            lines += [(label, bar(timings)) for label, timings in rows.items()]
    return lines


def _draw(axes: Axes, lines: list[tuple[str, Bar | None]], height: int) -> None:
    for y, (_, drawn) in enumerate(lines):
        if drawn:
            axes.barh(y, drawn.ratio - 1, left=1, color=_AHEAD if drawn.ratio >= 1 else _BEHIND)
            axes.plot([drawn.low, drawn.high], [y, y], "|-", color="black", lw=0.8, ms=3)
            text = f"  {report.format_ratio(drawn.ratio)} {drawn.baseline}"
            axes.text(max(drawn.high, drawn.ratio, 1), y, text, va="center", fontsize=8)
    axes.set_yticks(range(len(lines)), [label for label, _ in lines])
    for label, (_, drawn) in zip(axes.get_yticklabels(), lines, strict=True):
        label.set_fontweight("normal" if drawn else "bold")
    bars = [drawn for _, drawn in lines if drawn]
    left = 0.9 * min([0.8, *(drawn.low for drawn in bars)])
    right = max([2, *(drawn.high for drawn in bars)])
    # The margin on the right holds the bars' labels.
    axes.set(xscale="log", xlim=(left, right * (right / left) ** 0.6), ylim=(height, -1))
    ticks = [tick for tick in _TICKS if left <= tick <= right]
    axes.set_xticks(ticks, [f"{tick}\N{MULTIPLICATION SIGN}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(labelsize=8, left=False)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right", "left"]].set_visible(False)


def draw(run: Results, path: Path) -> None:
    columns = [_lines(run, groups) for groups in _COLUMNS]
    height = max(map(len, columns))
    figure = Figure((12, 1 + 0.175 * height), dpi=110, layout="constrained")
    for axes, lines in zip(figure.subplots(1, len(columns)), columns, strict=True):
        _draw(axes, lines, height)
    figure.supxlabel(
        "Tenon's speed as a multiple of the faster peer's, which each bar names. "
        "A whisker spans the rounds. Orange is a loss.",
        fontsize=9,
    )
    figure.savefig(path, metadata={"Software": None})


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args(argv)
    draw(results.load(options.results), options.output)


if __name__ == "__main__":
    main()
