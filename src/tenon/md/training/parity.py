"""The parity plot: predictions against labels."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tenon.core.extras import require
from tenon.core.files import replace_atomically
from tenon.md.training.evaluation import UNITS, Pairs, errors

SUFFIXES = (".png", ".pdf", ".svg")
_MAX_POINTS = 200_000


def draw_parity(pairs: Pairs, title: str, path: Path) -> None:
    names = [name for name in ("energy/atom", "force", "virial/atom") if name in pairs]
    figure = require("matplotlib.figure", "md", "The parity plot").Figure(
        (4.4 * len(names), 4.6), layout="constrained"
    )
    figure.suptitle(title, parse_math=False)
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        pair, unit = pairs[name], UNITS[name]
        shown = np.arange(pair.shape[1])
        if len(shown) > _MAX_POINTS:
            # The worst are what a reader looks for, so they are never thinned out.
            order, half = np.argsort(abs(pair[1] - pair[0])), _MAX_POINTS // 2
            shown = np.append(order[: -half : len(order) // half], order[-half:])
        size, alpha = (14, 0.7) if len(shown) < 2000 else (3, 0.3)
        axes.scatter(*pair[:, shown], s=size, alpha=alpha, linewidths=0, rasterized=True)
        ends = (*axes.get_xlim(), *axes.get_ylim())
        limits = min(ends), max(ends)
        axes.plot(limits, limits, color="black", linewidth=0.7)
        axes.set(xlim=limits, ylim=limits, aspect="equal")
        axes.set(xlabel=f"label ({unit})", ylabel=f"prediction ({unit})")
        axes.set_title(f"{name}: RMSE {errors(pair)[1]:.3g} {unit}")
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(nbins=4)
    with replace_atomically(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
