"""The complete definition of an se_e2_a potential, as plain arrays.

Every file format is read into a `PotentialConfig` and written from one.

An atom of type `c` has `sel[n]` slots for neighbours of type `n`, which are filled with the nearest
atoms of that type within `rcut`. With `s = switch(r) / r`, a filled slot's row of the environment
matrix is `(s, s x / r, s y / r, s z / r)`, and an empty slot's row is zero. Then:

    R = (row - env_mean[c, n]) / env_std[c, n]     zero for a filled slot if excluded[c, n]
    T = sum over slots of outer(R, embedding(R[0])) / sum(sel)                    (4, width)
    D = T.T @ T[:, :axis_neuron]                   the descriptor:      (width, axis_neuron)
    P = (parameters - parameter_mean) * parameter_scale
    energy = fittings[c](D.ravel(), P) + energy_bias[c]

Training checkpoints store the fields of these classes: see `training/checkpoint.py`.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError

# `gelu` is the tanh approximation.
ACTIVATIONS = ("none", "tanh", "relu", "relu6", "softplus", "sigmoid", "gelu", "silu")
PRECISIONS = ("float64", "float32")

# These limits are far above the sizes of real models. They bound what a damaged file can ask for.
MAX_TYPES = 256
MAX_NEIGHBOURS = 32_768
MAX_LAYERS = 64
MAX_WIDTH = 65_536
MAX_RCUT = 100.0

_SIMD_BYTES = 64


def padded_width(width: int, precision: str) -> int:
    """Rounds a width up to whole SIMD vectors, which is how the kernels store embeddings."""
    lanes = _SIMD_BYTES // np.dtype(precision).itemsize
    return width + -width % lanes


def _check(condition: object, expected: str, actual: object) -> None:
    if not condition:
        raise ArgumentError(
            f"the potential is not valid: expected {expected}, got {actual}. Convert or train it "
            "again."
        )


def _check_array(name: str, array: Array, *shape: int) -> None:
    _check(np.shape(array) == shape, f"the shape {shape} for {name}", np.shape(array))
    _check(np.isfinite(array).all(), f"finite values in {name}", "a NaN or an infinity")


@dataclass(frozen=True)
class DenseLayer:
    """Computes `activation(x @ weight + bias) * timestep`, plus `x` if `skip` is set.

    A layer with a skip connection keeps its width, or doubles it and adds `x` to both halves.
    `timestep` is the trained scale that DeePMD-kit's `resnet_dt` turns on.
    """

    weight: Array
    bias: Array
    timestep: Array | None = None
    skip: bool = False

    def __post_init__(self) -> None:
        shape = np.shape(self.weight)
        is_matrix = len(shape) == 2 and 0 < min(shape) <= max(shape) <= MAX_WIDTH
        _check(is_matrix, f"a weight matrix with sizes of 1 to {MAX_WIDTH}", f"the shape {shape}")
        inputs, outputs = shape
        _check_array("a layer's weight", self.weight, inputs, outputs)
        _check_array("a layer's bias", self.bias, outputs)
        if self.timestep is not None:
            _check_array("a layer's timestep", self.timestep, outputs)
        if self.skip:
            expected = f"{inputs} or {2 * inputs} outputs from a layer with a skip connection"
            _check(outputs in (inputs, 2 * inputs), expected, outputs)


@dataclass(frozen=True)
class MLP:
    """An embedding or fitting net. A fitting net's last layer has one output and no activation."""

    layers: tuple[DenseLayer, ...]
    activation: str = "tanh"

    def __post_init__(self) -> None:
        known = f"an activation among {', '.join(ACTIVATIONS)}"
        _check(self.activation in ACTIVATIONS, known, repr(self.activation))
        depth = len(self.layers)
        _check(0 < depth <= MAX_LAYERS, f"1 to {MAX_LAYERS} layers in a net", depth)
        for previous, layer in itertools.pairwise(self.layers):
            expected = f"a layer to take the {len(previous.bias)} outputs of the layer before it"
            _check(len(previous.bias) == len(layer.weight), expected, f"{len(layer.weight)} inputs")


@dataclass(frozen=True)
class EmbeddingTable:
    """An embedding net as piecewise polynomials of degree 5, as in a compressed DeePMD-kit model.

    Intervals are `fine` wide from `lower` to `upper`, and `coarse` wide from there to `limit`.
    Let `c = clip(x, lower, limit)`. If `c < upper`, let `start, step, first = lower, fine, 0`;
    otherwise they are `upper, coarse, int((upper - lower) / fine)`. Then:

        i = min(first + int((c - start) / step), len(coefficients) - 1)
        d = c - start - (i - first) * step
        embedding(x) = p(d) + p'(d) * (x - c)         where p is the polynomial coefficients[i]

    Below `lower` and above `limit` the table therefore extrapolates linearly, as DeePMD-kit 3.2
    does.
    """

    lower: float
    upper: float
    limit: float
    fine: float
    coarse: float
    # Shape (intervals, 6, width): the coefficients of d**0 to d**5 in each interval.
    coefficients: Array

    def __post_init__(self) -> None:
        _check_array("a table's range", (self.lower, self.limit, self.fine, self.coarse), 4)
        _check(
            self.lower < self.upper <= self.limit and min(self.fine, self.coarse) > 0,
            "a table with increasing bounds and positive steps",
            f"the bounds {self.lower, self.upper, self.limit} and steps {self.fine, self.coarse}",
        )
        shape = np.shape(self.coefficients)
        _check(len(shape) == 3 and 0 not in shape, "a table of shape (intervals, 6, width)", shape)
        intervals, _, width = shape
        _check_array("a table", self.coefficients, intervals, 6, width)
        needed = (self.upper - self.lower) / self.fine + (self.limit - self.upper) / self.coarse
        _check(needed < intervals + 2, f"{needed:.0f} intervals for a table's range", intervals)


@dataclass(frozen=True)
class PotentialConfig:
    """The hyperparameters, statistics and weights of a potential.

    Arrays are float64, whatever the `precision` in which the nets run.
    """

    type_map: tuple[str, ...]
    # The switch function falls from 1 at `rcut_smth` to 0 at `rcut`.
    rcut: float
    rcut_smth: float
    sel: tuple[int, ...]
    axis_neuron: int
    # These normalise the environment matrix (DeePMD-kit's `davg` and `dstd`). Their shape is
    # (types, types, 4), indexed by the centre atom's type and then the neighbour's.
    env_mean: Array
    env_std: Array
    # Shape (types, types), of bool: the pairs in `exclude_types`.
    excluded: Array
    # There is one embedding net for each neighbour type (`type_one_side`), or one for each pair of
    # types, at index `centre * types + neighbour`. A compressed model has `tables` instead of the
    # nets or beside them, in either of these two arrangements.
    embeddings: tuple[MLP, ...]
    # There is one fitting net for each atom type.
    fittings: tuple[MLP, ...]
    # Shape (types,): the constant energy of an atom of each type.
    energy_bias: Array
    # For each type, whether the fitting net's output at D = 0 is subtracted (`atom_ener`).
    subtracts_vacuum: tuple[bool, ...]
    # After D, a fitting net takes the frame's parameters and then the atom's parameters.
    numb_fparam: int
    numb_aparam: int
    parameter_mean: Array
    parameter_scale: Array
    precision: str = "float64"
    tables: tuple[EmbeddingTable, ...] = ()
    # The frame parameters to use when the caller gives none. If it is empty, they are required.
    default_fparam: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        num_types = len(self.sel)
        _check(0 < num_types <= MAX_TYPES, f"1 to {MAX_TYPES} atom types", num_types)
        _check(
            all(isinstance(name, str) and name for name in self.type_map)
            and len(set(self.type_map)) == len(self.type_map) == num_types,
            f"{num_types} different names in type_map, one for each entry of sel",
            list(self.type_map[:MAX_TYPES]),
        )
        _check(
            min(self.sel) >= 0 and 0 < sum(self.sel) <= MAX_NEIGHBOURS,
            f"a sel with no negative entry and a sum of 1 to {MAX_NEIGHBOURS}",
            list(self.sel),
        )
        _check(
            math.isfinite(self.rcut_smth) and max(self.rcut_smth, 0) < self.rcut <= MAX_RCUT,
            f"a positive cutoff with rcut_smth < rcut <= {MAX_RCUT:g} Å",
            f"rcut_smth = {self.rcut_smth} and rcut = {self.rcut}",
        )
        _check(self.precision in PRECISIONS, "float64 or float32 precision", repr(self.precision))
        _check_array("the environment's mean", self.env_mean, num_types, num_types, 4)
        _check_array("the environment's standard deviation", self.env_std, num_types, num_types, 4)
        _check(np.all(self.env_std), "nonzero standard deviations of the environment", "a zero")
        _check_array("the excluded pairs", self.excluded, num_types, num_types)
        _check_array("the energy bias", self.energy_bias, num_types)
        _check_array("subtracts_vacuum", self.subtracts_vacuum, num_types)
        counts = self.numb_fparam, self.numb_aparam
        _check(min(counts) >= 0, "numb_fparam and numb_aparam of 0 or more", counts)
        _check_array("the parameters' mean", self.parameter_mean, sum(counts))
        _check_array("the parameters' scale", self.parameter_scale, sum(counts))
        if self.default_fparam:
            _check_array("default_fparam", self.default_fparam, self.numb_fparam)
        self._check_nets(num_types, sum(counts))

    @property
    def width(self) -> int:
        """The output width of an embedding net."""
        descriptor_size = len(self.fittings[0].layers[0].weight) - len(self.parameter_mean)
        return descriptor_size // self.axis_neuron

    @property
    def padded_width(self) -> int:
        return padded_width(self.width, self.precision)

    def _check_nets(self, num_types: int, num_parameters: int) -> None:
        counts = {len(self.embeddings), len(self.tables)} - {0}
        _check(
            counts and counts <= {num_types, num_types**2},
            f"an embedding for each type ({num_types}) or for each pair of types ({num_types**2})",
            f"{len(self.embeddings)} nets and {len(self.tables)} tables",
        )
        _check(len(self.fittings) == num_types, f"{num_types} fitting nets", len(self.fittings))
        widths = {len(net.layers[-1].bias) for net in self.embeddings}
        widths |= {table.coefficients.shape[2] for table in self.tables}
        _check(len(widths) == 1, "embeddings of one width", f"the widths {sorted(widths)}")
        (width,) = widths
        _check(0 < self.axis_neuron <= width, f"an axis_neuron of 1 to {width}", self.axis_neuron)
        for net in self.embeddings:
            inputs = len(net.layers[0].weight)
            _check(inputs == 1, "1 input to an embedding net", inputs)
        expected_inputs = width * self.axis_neuron + num_parameters
        for net in self.fittings:
            inputs = len(net.layers[0].weight)
            outputs = len(net.layers[-1].bias)
            _check(
                inputs == expected_inputs and outputs == 1,
                f"a fitting net with {expected_inputs} inputs and 1 output",
                f"{inputs} and {outputs}",
            )
