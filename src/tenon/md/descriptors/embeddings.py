"""Embedding nets with one scalar input, applied to each slot of a neighbour list by type.

The nets have three faster forms: the tables of a compressed DeePMD-kit model; Tenon's own tables,
which are piecewise series that match the nets to rounding error; and, in training, such series
refitted for each batch. A batch has tens of thousands of neighbours, and with a series a net runs
only at the series' nodes. Autograd differentiates through the coefficients to the weights.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import tenon as tn
from tenon import nn
from tenon.core.arrays import Array
from tenon.core.dtypes import as_dtype
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.md import series
from tenon.md.config import MLP, EmbeddingTable, padded_width
from tenon.md.descriptors import low_rank
from tenon.md.descriptors.base import Acceleration
from tenon.md.descriptors.packed_tables import pack_tables
from tenon.md.layers import MLPModule
from tenon.md.ops import NET_OPS, SERIES_OPS, Embed, plugin
from tenon.nn import functional as F

# A table covers neighbours down to this distance, in Å. The shortest bond, that of H2, is 0.74 Å.
MIN_DISTANCE = 0.65
# A table that stops short of this fraction of the cutoff would leave most atoms to the nets.
MAX_UNCOVERED_SHARE = 0.5
# Steep trained nets need under 100 pieces. With 100 outputs, a piece takes 13 kB.
MAX_PIECES = 512
# The error that the low-rank basis may add to a value or a derivative, relative to the outputs.
_RANK_TOLERANCES = {"float64": 1e-12, "float32": 1e-5}

# The cost model of training. These count the passes, forward and backward, that one step makes
# through a net at each neighbour, through a net at each node, and through the coefficients for each
# atom.
_PASSES_PER_NEIGHBOUR = 11
_PASSES_PER_NODE = 8
_MATMUL_PASSES = 6
# The cost of the many small ops in one net's series, counted in multiplications.
_OVERHEAD_PER_NET = 3e6

# One tensor for each net, with a row for each piece: section, lower bound, upper bound.
Pieces = Sequence[Tensor]


class EmbeddingSeries(NamedTuple):
    """The series of one group of nets, as `embed_series` takes them."""

    coefficients: Tensor
    pieces: Tensor
    width: int


def _net_attributes(nets: Sequence[MLP]) -> dict[str, Any]:
    """Returns the attributes of the `embed` op that describe the nets, which must all be alike."""
    structures = set()
    for net in nets:
        widths = tuple(len(layer.bias) for layer in net.layers)
        skips = tuple(int(layer.skip) for layer in net.layers)
        structures.add((widths, skips, net.activation))
    if len(structures) > 1:
        raise ModelFileError(
            "expected embedding nets with the same widths, skip connections and activation, got "
            f"{sorted(structures)}. Train the model with one `neuron` setting for all types."
        )
    widths, skips, activation = structures.pop() if structures else ((), (), "none")
    return {"widths": widths, "skips": skips, "activation": activation}


class Embeddings(nn.Module):
    """Computes the mean over slots of `outer(env, net(env[0]))`.

    The slots are in sections of the sizes `sel`, and a group has one net for each section. There is
    one group for all centre types, or one for each. `tables` are in either arrangement too, and
    this module runs on them if there are no nets.
    """

    def __init__(
        self,
        nets: Sequence[MLP],
        tables: Sequence[EmbeddingTable],
        sel: Sequence[int],
        precision: str,
    ) -> None:
        super().__init__()
        self.sel = tuple(sel)
        self.precision = precision
        self.dtype = as_dtype(precision)
        self.width = len(nets[0].layers[-1].bias) if nets else tables[0].coefficients.shape[2]
        self.nets: Any = nn.ModuleList(MLPModule(net, self.dtype) for net in nets)
        self.net_attributes = _net_attributes(nets)
        self._stored_tables = tuple(tables)
        # The `table` and `bounds` of `embed_table`, for each group.
        self.tables = [
            (tn.tensor(table, self.dtype), tn.tensor(bounds))
            for table, bounds in pack_tables(() if nets else tables, len(sel), precision)
        ]
        # If there are series, for each group, they replace the nets.
        self.series: list[EmbeddingSeries] = []
        # If there are bases, for each group, the series give `net(x) @ basis`.
        self.bases: list[Array] = []
        # For each group of an accelerated module: the lower and upper limit of each slot's table.
        self._limits: list[list[Tensor]] = []

    @property
    def is_tabulated(self) -> bool:
        return bool(self.tables or self.series)

    @property
    def is_smooth(self) -> bool:
        return bool(self.nets[0].is_smooth)

    def to_config(self) -> tuple[MLP, ...]:
        return tuple(net.to_config() for net in self.nets)

    def forward(self, atom_type: int, env: Tensor, counts: Tensor) -> Tensor:
        """Maps the (rows, slots, 4) environment of atoms of one type to (rows, 4, width)."""
        sel = self.sel
        if self.series:
            *inputs, width = self.series[atom_type % len(self.series)]
            return Embed.apply(SERIES_OPS, {"sel": sel, "width": width}, env, counts, *inputs)  # type: ignore[no-any-return]
        if self.tables:
            table = self.tables[atom_type % len(self.tables)]
            return plugin.embed_table(env, counts, *table, sel=sel, width=self.width)  # type: ignore[no-any-return]
        groups = self._groups()
        weights = tn.stack(
            [self.nets[net].flat_weights() for net in groups[atom_type % len(groups)]]
        )
        kept_width = padded_width(self.width, self.precision)
        attributes = {"sel": sel, "kept_width": kept_width, **self.net_attributes}
        return Embed.apply(NET_OPS, attributes, env, counts, weights)  # type: ignore[no-any-return]

    def _groups(self) -> list[range]:
        size = len(self.sel)
        return [range(first, first + size) for first in range(0, len(self.nets), size)]

    def _find_pieces(self, net: int, lower: float, upper: float, max_pieces: int) -> Array:
        function = self.nets[net].embed_in_float64
        tolerance = series.TOLERANCES[self.precision]
        bounds = series.find_pieces(function, lower, upper, tolerance, max_pieces)
        return np.insert(bounds, 0, net % len(self.sel), 1)

    def _interpolate(self, method: Any, group: range, pieces: Pieces) -> tuple[Tensor, Tensor]:
        """Returns a group's pieces, and their Chebyshev coefficients."""
        coefficients = [
            method(self.nets[net].embed_in_float64, pieces[net][:, 1:]) for net in group
        ]
        return tn.cat([pieces[net] for net in group]), tn.cat(coefficients)

    def _make_series(self, pieces: Tensor, chebyshev: Tensor) -> EmbeddingSeries:
        width = chebyshev.shape[2]
        padding = padded_width(width, self.precision) - width
        coefficients = F.pad(series.to_powers(chebyshev).to(self.dtype), (0, padding))
        return EmbeddingSeries(coefficients.contiguous(), pieces, width)

    @tn.no_grad()
    def accelerate(
        self, options: Acceleration, wanted: Array, needed: Array, axis_neuron: int
    ) -> Embeddings | None:
        """Returns these embeddings on tables, or None, as `Descriptor.accelerate` does.

        `wanted` and `needed` have the shape (nets, 2). They are the range of each net's input that
        a new table should cover, and the part of it without which tables would not pay. A low-rank
        basis keeps the first `axis_neuron` outputs within as many columns.
        """
        if not len(self.nets):
            return None
        if self._stored_tables:
            tabulated = Embeddings((), self._stored_tables, self.sel, self.precision)
            tabulated._set_limits([(table.lower, table.limit) for table in self._stored_tables])
            return tabulated
        if not options.builds_tables:
            return None
        pieces = self._table_pieces(wanted, needed)
        if pieces is None:
            if options.requests_tables or self.is_smooth:
                warnings.warn(
                    f"the {self.nets[0].activation} embedding nets of this potential are not "
                    "smooth enough for tables, so it runs on the nets, which is slower.",
                    RuntimeWarning,
                    stacklevel=1,
                )
            return None
        tabulated = Embeddings(self.to_config(), (), self.sel, self.precision)
        for group in self._groups():
            bounds, coefficients = self._interpolate(series.interpolate_slopes, group, pieces)
            if options.may_narrow:
                # The tables of a group are summed, so they must share a basis.
                basis = self._find_basis(bounds.numpy(), coefficients.numpy(), axis_neuron)
                tabulated.bases.append(basis)
                coefficients = coefficients @ tn.tensor(basis)
            tabulated.series.append(self._make_series(bounds, coefficients))
        tabulated._set_limits([(x[0, 1].item(), x[-1, 2].item()) for x in pieces])
        return tabulated

    def _table_pieces(self, wanted: Array, needed: Array) -> Pieces | None:
        """Returns each net's pieces, or None if some net's pieces cover too little."""
        if not self.is_smooth:
            return None
        pieces = []
        for net, (lower, upper) in enumerate(wanted):
            found = self._find_pieces(net, lower, upper, MAX_PIECES)
            if not len(found) or found[-1, 2] < needed[net, 1]:
                return None
            pieces.append(tn.tensor(found))
        return pieces

    def _find_basis(self, pieces: Array, coefficients: Array, axis_neuron: int) -> Array:
        """Returns a basis for Chebyshev series that keeps their values and their derivatives."""
        half_widths = (pieces[:, 2:] - pieces[:, 1:2]) / 2
        # Each term counts by the larger of its effects on the value and on the derivative.
        weights = np.maximum(np.arange(series.NUM_TERMS) / half_widths, 1)
        scales = np.abs(coefficients).max((1, 2))[:, None]
        weights /= np.maximum(scales, min(scales.max(), 1.0) or 1.0)
        rows = (coefficients * weights[..., None]).reshape(-1, self.width)
        return low_rank.find_basis(rows, axis_neuron, _RANK_TOLERANCES[self.precision])

    def _set_limits(self, ranges: Sequence[tuple[Any, Any]]) -> None:
        by_slot = np.reshape(ranges, (-1, len(self.sel), 2)).repeat(self.sel, 1).transpose(0, 2, 1)
        self._limits = [[tn.tensor(x, self.dtype).contiguous() for x in row] for row in by_slot]

    def uncovered_rows(self, atom_type: int, inputs: Tensor) -> Tensor:
        """Returns which rows of the nets' (rows, slots) `inputs` leave an accelerated table."""
        lower, limit = self._limits[atom_type % len(self._limits)]
        return ((inputs < lower) | (inputs > limit)).any(1)

    def choose_pieces(self, ranges: Array, num_atoms: int, num_neighbours: int) -> Pieces | None:
        """Chooses pieces on which series match the nets over the (nets, 2) `ranges` of a batch.

        Returns None if the nets are not smooth, or if running them directly is cheaper. A net gets
        at least two pieces, since a dimension of size 1 would cause another trace.
        """
        if not self.is_smooth:
            return None
        num_nets = len(self.nets)
        weights = sum(layer.weight.numel() for layer in self.nets[0].layers)
        rows = num_atoms * len(self.sel) / num_nets
        piece_cost = series.NUM_TERMS * (
            _PASSES_PER_NODE * weights + _MATMUL_PASSES * 4 * rows * self.width
        )
        direct_cost = _PASSES_PER_NEIGHBOUR * weights * num_neighbours
        remaining = int((direct_cost - num_nets * _OVERHEAD_PER_NET) / piece_cost)
        pieces: list[Tensor] = []
        for net, (lower, upper) in enumerate(ranges):
            # Each later net needs at least two pieces.
            max_pieces = remaining - 2 * (num_nets - net - 1)
            if max_pieces < 2:
                return None
            found = self._find_pieces(net, lower, upper, max_pieces)
            if not len(found) or found[-1, 2] < upper:
                return None
            pieces.append(tn.tensor(found))
            remaining -= len(found)
        return pieces

    @contextlib.contextmanager
    def on_series(self, pieces: Pieces | None) -> Iterator[None]:
        """Within this context, series of the current weights on `pieces` replace the nets."""
        try:
            for group in self._groups() if pieces else ():
                interpolated = self._interpolate(series.interpolate, group, pieces or ())
                self.series.append(self._make_series(*interpolated))
            yield
        finally:
            self.series.clear()
