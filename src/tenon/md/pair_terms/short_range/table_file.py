"""Builds the short-range pair term from the text file that `use_srtab` names.

Each line has a distance, in equal steps, and then the energy of each pair of types at that
distance, in the order 0-0, 0-1, ..., 1-1, ....
"""

from __future__ import annotations

import math
import os

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.md.pair_terms.short_range.config import MAX_SPLINE_PIECES, ShortRangeConfig

_MAX_FILE_BYTES = 1 << 29
# The file's distances are rounded decimals, so each may miss the even grid by this fraction of a
# step.
_STEP_TOLERANCE = 0.01


def _read_rows(path: str | os.PathLike[str], num_types: int) -> Array:
    """Returns the file's numbers. It raises ValueError with the cause and the remedy."""
    num_columns = 1 + num_types * (num_types + 1) // 2
    if not os.path.isfile(path):
        raise ValueError("there is no such file. Give its path from the working directory.")
    if os.path.getsize(path) > _MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {_MAX_FILE_BYTES >> 20} MiB. Use a longer step.")
    rows = []
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            words = line.partition("#")[0].split()
            if not words:
                continue
            try:
                row = np.array(words, np.float64)
            except ValueError:
                raise ValueError(
                    f"expected numbers on line {number}, got {line.strip()[:40]!r}. Start a "
                    "comment with #."
                ) from None
            if len(row) != num_columns:
                raise ValueError(
                    f"expected {num_columns} columns for {num_types} atom types, got {len(row)} on "
                    f"line {number}. Give the distance, then an energy for each pair of types."
                )
            if not np.isfinite(row).all():
                raise ValueError(
                    f"line {number} has a NaN or an infinity. Start the table above 0 Å."
                )
            rows.append(row)
    if len(rows) < 2:
        raise ValueError(f"expected at least 2 rows, got {len(rows)}. Give one for each distance.")
    return np.array(rows)


def _check_distances(distances: Array, sw_rmin: float) -> None:
    steps = np.diff(distances)
    is_uneven = np.abs(steps - steps[0]) > _STEP_TOLERANCE * steps[0]
    if steps[0] <= 0 or is_uneven.any():
        row = int(is_uneven.argmax())
        raise ValueError(
            f"expected distances that increase in equal steps, got {distances[row + 1]:g} after "
            f"{distances[row]:g}, and a first step of {steps[0]:g}. Tabulate on a uniform grid."
        )
    if distances[0] > sw_rmin:
        raise ValueError(
            f"expected a first distance of at most sw_rmin = {sw_rmin:g} Å, got {distances[0]:g}. "
            "Start the table closer."
        )


def _extend_to_cutoff(energies: Array, start: float, step: float, end: float, rcut: float) -> Array:
    """Continues a table that ends before the cutoff down to zero, with DeePMD-kit's values."""
    if end >= rcut:
        return energies
    missing = math.ceil(rcut / step - start / step) - len(energies)
    if not energies[-1].any():
        return np.pad(energies, [(0, missing + 1), (0, 0)])
    # The tail is a cubic that ends flat. Its first slope, in eV/Å, is the last row's change in eV.
    missing = max(missing, 1)
    t = np.arange(1, missing + 1)[:, None] / missing
    slope = (energies[-1] - energies[-2]) * step * missing
    return np.concatenate([energies, (1 - t) ** 2 * (energies[-1] * (1 + 2 * t) + slope * t)])


def fit_spline(energies: Array) -> Array:
    """Returns the (intervals, columns, 4) coefficients of cubic splines with flat ends."""
    # The slopes, in energy for each step, solve m[i - 1] + 4 m[i] + m[i + 1] = 3 (y[i + 1] -
    # y[i - 1]). This is the Thomas algorithm.
    slopes = np.zeros_like(energies)
    factors = np.zeros(len(energies))
    inner = range(1, len(energies) - 1)
    for i in inner:
        factors[i] = 1 / (4 - factors[i - 1])
        slopes[i] = (3 * (energies[i + 1] - energies[i - 1]) - slopes[i - 1]) * factors[i]
    for i in reversed(inner):
        slopes[i] -= factors[i] * slopes[i + 1]
    rise, left, right = np.diff(energies, axis=0), slopes[:-1], slopes[1:]
    return np.stack([energies[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise], 2)


def read_table(
    path: str | os.PathLike[str],
    num_types: int,
    rcut: float,
    energy_bias: Array,
    smin_alpha: float,
    sw_rmin: float,
    sw_rmax: float,
) -> ShortRangeConfig:
    """Returns the pair term for a potential with the cutoff `rcut`."""
    if not (smin_alpha > 0 and 0 <= sw_rmin < sw_rmax <= rcut):
        raise ArgumentError(
            f"use_srtab: expected smin_alpha > 0 and 0 <= sw_rmin < sw_rmax <= rcut = {rcut:g}, "
            f"got smin_alpha = {smin_alpha}, sw_rmin = {sw_rmin} and sw_rmax = {sw_rmax}. Change "
            "them in the input's model section."
        )
    try:
        rows = _read_rows(path, num_types)
        _check_distances(rows[:, 0], sw_rmin)
        start, step, end = float(rows[0, 0]), float(rows[1, 0] - rows[0, 0]), float(rows[-1, 0])
        if num_types**2 * (max(end, rcut) - start) / step >= MAX_SPLINE_PIECES:
            raise ValueError(
                f"a step of {step:g} Å gives more than {MAX_SPLINE_PIECES} intervals over all "
                "pairs of types. Use a longer step."
            )
    except (OSError, ValueError) as error:
        raise ArgumentError(f"use_srtab: cannot use the table {os.fspath(path)}: {error}") from None
    splines = fit_spline(_extend_to_cutoff(rows[:, 1:], start, step, end, rcut)).transpose(1, 0, 2)
    coefficients = np.zeros((num_types, num_types, *splines.shape[1:]))
    first, second = np.triu_indices(num_types)
    coefficients[first, second] = coefficients[second, first] = splines
    bias = np.array(energy_bias, np.float64)
    return ShortRangeConfig(start, step, coefficients, bias, smin_alpha, sw_rmin, sw_rmax)
