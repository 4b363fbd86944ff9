"""Draws the parity plot: predictions against labels."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tenon.core.extras import require
from tenon.core.files import replace_atomically
from tenon.md.training.evaluation import UNITS, Comparisons, mae_and_rmse

SUFFIXES = (".png", ".pdf", ".svg")
_MAX_POINTS = 200_000


def draw_parity(comparisons: Comparisons, title: str, path: Path) -> None:
    names = [name for name in ("energy/atom", "force", "virial/atom") if name in comparisons]
    figure = require("matplotlib.figure", "md", "The parity plot").Figure(
        (4.4 * len(names), 4.6), layout="constrained"
    )
    figure.suptitle(title, parse_math=False)
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        pair = comparisons[name]
        unit = UNITS[name]
        points = np.arange(pair.shape[1])
        if len(points) > _MAX_POINTS:
            # Readers look for the largest errors, so those points are never subsampled.
            order = np.argsort(abs(pair[1] - pair[0]))
            half = _MAX_POINTS // 2
            points = np.append(order[: -half : len(order) // half], order[-half:])
        size, alpha = (14, 0.7) if len(points) < 2000 else (3, 0.3)
        axes.scatter(*pair[:, points], s=size, alpha=alpha, linewidths=0, rasterized=True)
        ends = (*axes.get_xlim(), *axes.get_ylim())
        limits = min(ends), max(ends)
        axes.plot(limits, limits, color="black", linewidth=0.7)
        axes.set(xlim=limits, ylim=limits, aspect="equal")
        axes.set(xlabel=f"label ({unit})", ylabel=f"prediction ({unit})")
        axes.set_title(f"{name}: RMSE {mae_and_rmse(pair)[1]:.3g} {unit}")
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(nbins=4)
    with replace_atomically(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
