"""All that defines an se_e2_a potential, as plain arrays. Files are read into and written from it.

For an atom of type `c`, each neighbour type `n` has `sel[n]` slots, filled with the nearest atoms
of that type within the cutoff. With `s = switch(r) / r`, a filled slot's row is
`(s, s x / r, s y / r, s z / r)`, and an empty one's is zero. Then:

    R = (row - mean[c, n]) / deviation[c, n]       zero for a filled slot if excluded[c, n]
    T = sum over slots of outer(R, embedding(R[0])) / sum(sel)                    (4, width)
    D = T.T @ T[:, :axis]                                                      (width, axis)
    energy = fittings[c](D.ravel(), (parameters - parameter_mean) * parameter_scale) + bias[c]
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError

# `gelu` is the tanh approximation.
ACTIVATIONS = ("none", "tanh", "relu", "relu6", "softplus", "sigmoid", "gelu", "silu")
PRECISIONS = ("float64", "float32")

# Each is far above what real models have.
MOST_TYPES, MOST_SLOTS, MOST_LAYERS, MOST_WIDTH, MOST_CUTOFF = 256, 1 << 15, 64, 1 << 16, 100.0


def _check(holds: object, fault: str) -> None:
    if not holds:
        raise ArgumentError(f"the potential is not valid: {fault}.")


def _check_array(name: str, array: Array, *shape: int) -> None:
    _check(np.shape(array) == shape, f"{name} has the shape {np.shape(array)}, and needs {shape}")
    _check(np.isfinite(array).all(), f"{name} holds a NaN or an infinity")


@dataclass(frozen=True)
class Layer:
    """`activation(x @ weight + bias) * timestep`, plus `x` if it has a `skip`.

    A layer with a skip keeps its width, or doubles it and adds `x` to both halves.
    """

    weight: Array
    bias: Array
    timestep: Array | None = None
    skip: bool = False

    def __post_init__(self) -> None:
        shape = np.shape(self.weight)
        is_matrix = len(shape) == 2 and 0 < min(shape) <= max(shape) <= MOST_WIDTH
        _check(
            is_matrix, f"a weight has the shape {shape}, and needs two sizes of 1 to {MOST_WIDTH}"
        )
        _check_array("a weight", self.weight, *shape)
        _check_array("a layer's bias", self.bias, shape[1])
        if self.timestep is not None:
            _check_array("a timestep", self.timestep, shape[1])
        fits = shape[1] in (shape[0], 2 * shape[0])
        _check(fits or not self.skip, f"a layer of the shape {shape} cannot have a skip")


@dataclass(frozen=True)
class Net:
    """In a fitting net, the last layer has one output and no activation."""

    layers: tuple[Layer, ...]
    activation: str = "tanh"

    def __post_init__(self) -> None:
        _check(self.activation in ACTIVATIONS, f"the activation {self.activation!r} is not known")
        _check(0 < len(self.layers) <= MOST_LAYERS, f"a net needs 1 to {MOST_LAYERS} layers")
        for before, after in zip(self.layers, self.layers[1:], strict=False):
            _check(len(before.bias) == len(after.weight), "a layer does not fit the one before it")


@dataclass(frozen=True)
class Table:
    """An embedding as polynomials of degree 5, as DeePMD-kit compresses one.

    Intervals are `fine` wide from `lower` to `upper`, and `coarse` wide from there to `limit`.
    With `c = clip(x, lower, limit)`, and `start, step, first` being `lower, fine, 0` if `c < upper`
    and else `upper, coarse, int((upper - lower) / fine)`:

        i = min(first + int((c - start) / step), len(coefficients) - 1)
        d = c - start - (i - first) * step
        embedding(x) = p(d) + p'(d) * (x - c)         where p has the factors coefficients[i]

    So below `lower` and above `limit` it goes on along its tangent there, as in DeePMD-kit 3.2.
    """

    lower: float
    upper: float
    limit: float
    fine: float
    coarse: float
    # (intervals, 6, width): the factor of each power of the distance from the interval's start.
    coefficients: Array

    def __post_init__(self) -> None:
        _check_array("a table's range", (self.lower, self.limit, self.fine, self.coarse), 4)
        is_ordered = self.lower < self.upper <= self.limit and min(self.fine, self.coarse) > 0
        _check(is_ordered, "a table's bounds are out of order")
        shape = np.shape(self.coefficients)
        _check(len(shape) == 3 and 0 not in shape, f"a table has the shape {shape}")
        _check_array("a table", self.coefficients, shape[0], 6, shape[2])
        spanned = (self.upper - self.lower) / self.fine + (self.limit - self.upper) / self.coarse
        _check(spanned < shape[0] + 2, "a table has too few intervals for its range")


@dataclass(frozen=True)
class Description:
    """Arrays are float64, whatever the `precision` in which the nets run."""

    type_map: tuple[str, ...]
    cutoff: float
    smooth_start: float
    sel: tuple[int, ...]
    axis: int
    # (types, types, 4), by the centre's type and the neighbour's.
    mean: Array
    deviation: Array
    # (types, types) of bool.
    excluded: Array
    # One for each neighbour type, or else one for each pair, at `centre * types + neighbour`.
    # A compressed file may have `tables` in their place, or as well, in either of those counts.
    embeddings: tuple[Net, ...]
    # One for each type.
    fittings: tuple[Net, ...]
    # (types,)
    bias: Array
    # For each type, whether the fitting net's output at D = 0 is subtracted (`atom_ener`).
    subtracts_vacuum: tuple[bool, ...]
    # The fitting net's inputs after D: those of the frame, then those of the atom.
    frame_parameters: int
    atom_parameters: int
    parameter_mean: Array
    parameter_scale: Array
    precision: str = "float64"
    tables: tuple[Table, ...] = ()

    def __post_init__(self) -> None:
        types, parameters = len(self.sel), self.frame_parameters + self.atom_parameters
        _check(0 < types <= MOST_TYPES, f"it has {types} types, and may have 1 to {MOST_TYPES}")
        is_named = all(isinstance(name, str) and name for name in self.type_map)
        is_named = is_named and len(set(self.type_map)) == len(self.type_map) == types
        _check(is_named, f"type_map needs {types} different names, one for each of sel")
        has_slots = min(self.sel) >= 0 and 0 < sum(self.sel) <= MOST_SLOTS
        _check(has_slots, f"sel is {list(self.sel)}, and may add up to 1 to {MOST_SLOTS}")
        _check(
            math.isfinite(self.smooth_start)
            and max(self.smooth_start, 0) < self.cutoff <= MOST_CUTOFF,
            f"the cutoff {self.cutoff} must lie above 0 and the start of smoothing "
            f"{self.smooth_start}, and within {MOST_CUTOFF:g} Å",
        )
        _check(self.precision in PRECISIONS, f"the precision {self.precision!r} is not known")
        _check_array("the mean", self.mean, types, types, 4)
        _check_array("the deviation", self.deviation, types, types, 4)
        _check(np.all(self.deviation), "the deviation holds a zero")
        _check_array("excluded", self.excluded, types, types)
        _check_array("the bias", self.bias, types)
        _check_array("subtracts_vacuum", self.subtracts_vacuum, types)
        _check(min(self.frame_parameters, self.atom_parameters) >= 0, "a count is negative")
        _check_array("the parameters' mean", self.parameter_mean, parameters)
        _check_array("the parameters' scale", self.parameter_scale, parameters)
        self._check_nets(types, parameters)

    @property
    def width(self) -> int:
        """That of an embedding."""
        return (len(self.fittings[0].layers[0].weight) - len(self.parameter_mean)) // self.axis

    @property
    def padded_width(self) -> int:
        """The kernels keep an embedding in whole vectors of 64 bytes."""
        return self.width + -self.width % (64 // np.dtype(self.precision).itemsize)

    def _check_nets(self, types: int, parameters: int) -> None:
        counts = {len(self.embeddings), len(self.tables)} - {0}
        _check(
            counts and counts <= {types, types**2}, "it needs an embedding for each type or pair"
        )
        _check(len(self.fittings) == types, "it needs a fitting net for each type")
        widths = {len(net.layers[-1].bias) for net in self.embeddings}
        widths |= {table.coefficients.shape[2] for table in self.tables}
        _check(len(widths) == 1, "its embeddings differ in width")
        (width,) = widths
        _check(0 < self.axis <= width, f"axis is {self.axis}, and may be 1 to {width}")
        for net in self.embeddings:
            _check(len(net.layers[0].weight) == 1, "an embedding net needs one input")
        inputs = width * self.axis + parameters
        for net in self.fittings:
            fits = len(net.layers[0].weight) == inputs and len(net.layers[-1].bias) == 1
            _check(fits, f"a fitting net needs {inputs} inputs and one output")
