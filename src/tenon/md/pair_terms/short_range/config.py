"""The definition of the short-range pair term (`use_srtab`), as plain arrays.

For an atom of type `c`, with neighbours of the types `n` at the distances `r`:

    softmin = sum(r * exp(-r / smin_alpha)) / sum(exp(-r / smin_alpha))
    u = clip((softmin - sw_rmin) / (sw_rmax - sw_rmin), 0, 1)
    w = 1 - u**3 * (6 u**2 - 15 u + 10)                       0 for an atom without neighbours
    pair_energy = sum(spline[c, n](r)) / 2 + energy_bias[c]
    energy = w * pair_energy + (1 - w) * the energy from the fitting net

The sums run over the descriptor's neighbour list. A spline is zero beyond its last interval, and a
distance below its first is an error.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MAX_TYPES, PairTermConfig, check, check_array, check_cutoffs, check_sel

# The number of intervals times the number of ordered pairs of types. Each takes 32 bytes.
MAX_SPLINE_PIECES = 1 << 25


@dataclass(frozen=True)
class ShortRangeConfig(PairTermConfig):
    # Interval `i` of a spline runs from the distance `start + i * step`, in Å.
    start: float
    step: float
    # Shape (types, types, intervals, 4): the coefficients of t**0 to t**3, in eV, where t runs from
    # 0 to 1 across the interval. DeePMD-kit's `tab_data` has the powers in the opposite order.
    coefficients: Array
    # Shape (types,). It is zero without `srtab_add_bias`.
    energy_bias: Array
    smin_alpha: float
    sw_rmin: float
    sw_rmax: float
    # DeePMD-kit's TensorFlow backend uses the neighbours of a hybrid descriptor's first part. If
    # that part has a smaller cutoff or fewer slots than the others, these are its own.
    rcut: float | None = None
    sel: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        numbers = self.start, self.step, self.smin_alpha, self.sw_rmin, self.sw_rmax
        check_array("the settings of the short-range table", numbers, len(numbers))
        check(
            self.step > 0, "a short-range table with increasing distances", f"a step of {self.step}"
        )
        check(self.smin_alpha > 0, "a positive smin_alpha", self.smin_alpha)
        check(
            max(self.sw_rmin, 0) < self.sw_rmax,
            "a positive sw_rmax above sw_rmin",
            f"sw_rmin = {self.sw_rmin} and sw_rmax = {self.sw_rmax}",
        )
        if self.rcut is not None:
            check_cutoffs(self.rcut, 0.0)
        if self.sel:
            check_sel(self.sel)
        shape = np.shape(self.coefficients)
        check(
            len(shape) == 4
            and shape[0] <= MAX_TYPES
            and 0 < np.prod(shape[:3]) <= MAX_SPLINE_PIECES,
            f"a short-range table of shape (types, types, intervals, 4), with 1 to "
            f"{MAX_SPLINE_PIECES} pieces in all",
            shape,
        )
        check_array("the short-range table", self.coefficients, shape[0], shape[0], shape[2], 4)
        check_array("the short-range table's energy bias", self.energy_bias, shape[0])

    @property
    def name(self) -> str:
        return "a short-range table"

    @property
    def end(self) -> float:
        """The distance at which the last interval ends."""
        return self.start + self.step * int(self.coefficients.shape[2])

    @property
    def num_types(self) -> int:
        return len(self.energy_bias)

    @property
    def min_distance(self) -> float:
        return self.start

    def reorder_types(self, order: Sequence[int]) -> Self:
        return dataclasses.replace(
            self,
            coefficients=self.coefficients[np.ix_(order, order)],
            energy_bias=self.energy_bias[list(order)],
            sel=tuple(self.sel[index] for index in order) if len(self.sel) > 1 else self.sel,
        )
