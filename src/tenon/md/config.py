"""The complete definition of a potential, as plain arrays.

Every file format is read into a `PotentialConfig` and written from one. A potential is a
descriptor, which turns an atom's neighbours into a vector; a fitting net, which turns that vector
into the atom's energy; and optional pair terms, which adjust that energy.

Arrays of real numbers are float64, whatever the precision in which the nets run.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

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


def check(condition: object, expected: str, actual: object) -> None:
    if not condition:
        raise ArgumentError(
            f"the potential is not valid: expected {expected}, got {actual}. Convert or train it "
            "again."
        )


def check_array(name: str, array: Array, *shape: int) -> None:
    check(np.shape(array) == shape, f"the shape {shape} for {name}", np.shape(array))
    check(np.isfinite(array).all(), f"finite values in {name}", "a NaN or an infinity")


def check_coefficients(coefficients: Array) -> None:
    """Checks the polynomial coefficients of a compressed model's table."""
    shape = np.shape(coefficients)
    check(len(shape) == 3 and 0 not in shape, "a table of shape (intervals, 6, width)", shape)
    intervals, _, width = shape
    check_array("a table", coefficients, intervals, 6, width)


def check_cutoffs(rcut: float, rcut_smth: float) -> None:
    check(
        math.isfinite(rcut_smth) and max(rcut_smth, 0) < rcut <= MAX_RCUT,
        f"a positive cutoff with rcut_smth < rcut <= {MAX_RCUT:g} Å",
        f"rcut_smth = {rcut_smth} and rcut = {rcut}",
    )


def check_sel(sel: Sequence[int]) -> None:
    check(0 < len(sel) <= MAX_TYPES, f"1 to {MAX_TYPES} atom types", len(sel))
    check(
        min(sel) >= 0 and 0 < sum(sel) <= MAX_NEIGHBOURS,
        f"a sel with no negative entry and a sum of 1 to {MAX_NEIGHBOURS}",
        list(sel),
    )


def check_environment(mean: Array, std: Array, excluded: Array, *shape: int) -> None:
    """Checks the statistics of the environment matrix, whose first axis is the atom type."""
    check_array("the environment's mean", mean, *shape)
    check_array("the environment's standard deviation", std, *shape)
    check(np.all(std), "nonzero standard deviations of the environment", "a zero")
    check_array("the excluded pairs", excluded, shape[0], shape[0])


def check_protection(env_protection: float) -> None:
    check(0 <= env_protection < math.inf, "a finite env_protection of 0 or more", env_protection)


def exclusion_matrix(pairs: Iterable[Sequence[int]], num_types: int) -> Array:
    """Converts a list such as `exclude_types` to a symmetric (types, types) array of bool."""
    excluded = np.zeros((num_types, num_types), bool)
    for first, second in pairs:
        is_known = 0 <= first < num_types and 0 <= second < num_types
        check(is_known, f"excluded types of 0 to {num_types - 1}", [int(first), int(second)])
        excluded[int(first), int(second)] = excluded[int(second), int(first)] = True
    return excluded


class Record:
    """The base of the frozen dataclasses that `.tenon` files and training checkpoints store.

    A field holds an array, a number, a string, a bool, None, a record, or a tuple of those. Files
    name the class and its fields, so neither can be renamed, and a later field needs a default.
    """

    classes: ClassVar[dict[str, type[Record]]] = {}

    def __init_subclass__(cls) -> None:
        Record.classes[cls.__name__] = cls


@dataclass(frozen=True)
class DenseLayer(Record):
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
        check(is_matrix, f"a weight matrix with sizes of 1 to {MAX_WIDTH}", f"the shape {shape}")
        inputs, outputs = shape
        check_array("a layer's weight", self.weight, inputs, outputs)
        check_array("a layer's bias", self.bias, outputs)
        if self.timestep is not None:
            check_array("a layer's timestep", self.timestep, outputs)
        if self.skip:
            expected = f"{inputs} or {2 * inputs} outputs from a layer with a skip connection"
            check(outputs in (inputs, 2 * inputs), expected, outputs)


@dataclass(frozen=True)
class MLP(Record):
    """An embedding or fitting net. A fitting net's last layer has one output and no activation."""

    layers: tuple[DenseLayer, ...]
    activation: str = "tanh"

    def __post_init__(self) -> None:
        known = f"an activation among {', '.join(ACTIVATIONS)}"
        check(self.activation in ACTIVATIONS, known, repr(self.activation))
        depth = len(self.layers)
        check(0 < depth <= MAX_LAYERS, f"1 to {MAX_LAYERS} layers in a net", depth)
        for previous, layer in itertools.pairwise(self.layers):
            expected = f"a layer to take the {len(previous.bias)} outputs of the layer before it"
            check(len(previous.bias) == len(layer.weight), expected, f"{len(layer.weight)} inputs")


@dataclass(frozen=True)
class EmbeddingTable(Record):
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
        check_array("a table's range", (self.lower, self.limit, self.fine, self.coarse), 4)
        check(
            self.lower < self.upper <= self.limit and min(self.fine, self.coarse) > 0,
            "a table with increasing bounds and positive steps",
            f"the bounds {self.lower, self.upper, self.limit} and steps {self.fine, self.coarse}",
        )
        check_coefficients(self.coefficients)
        intervals = len(self.coefficients)
        needed = (self.upper - self.lower) / self.fine + (self.limit - self.upper) / self.coarse
        check(needed < intervals + 2, f"{needed:.0f} intervals for a table's range", intervals)

    @property
    def bounds(self) -> tuple[float, ...]:
        """The table's row of the `bounds` input of `embed_table`."""
        return self.lower, self.upper, self.limit, self.fine, self.coarse, len(self.coefficients)


class NeighbourLayout(NamedTuple):
    """The neighbour list that a descriptor needs. `blocks.py` describes the two layouts."""

    rcut: float
    # The number of slots for each neighbour type, or with `mixed_types` one number for all types.
    sel: tuple[int, ...]
    mixed_types: bool = False
    # Whether the filled slots of a section must be in the order of distance, nearest first.
    is_sorted: bool = False


class DescriptorConfig(Record, ABC):
    """The hyperparameters, statistics and weights of one kind of descriptor."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The descriptor's `type`, as a user writes it in a training input."""

    @property
    @abstractmethod
    def num_types(self) -> int: ...

    @property
    @abstractmethod
    def layout(self) -> NeighbourLayout: ...

    @property
    @abstractmethod
    def output_size(self) -> int:
        """The length of an atom's descriptor, with its type embedding if that is appended."""

    @abstractmethod
    def reorder_types(self, order: Sequence[int]) -> Self:
        """Returns the descriptor whose type `i` is this one's type `order[i]`, a permutation."""

    @property
    def has_nets(self) -> bool:
        """False for a compressed model that kept only its tables."""
        return True

    @property
    def has_tables(self) -> bool:
        """Whether the descriptor has tables from `dp compress`."""
        return False

    def without_tables(self) -> Self:
        return self


@dataclass(frozen=True)
class TypedDescriptorConfig(DescriptorConfig):
    """A descriptor with a section of `sel[n]` slots for the neighbours of each type `n`."""

    # The switch function falls from 1 at `rcut_smth` to 0 at `rcut`.
    rcut: float
    rcut_smth: float
    sel: tuple[int, ...]

    def __post_init__(self) -> None:
        check_sel(self.sel)
        check_cutoffs(self.rcut, self.rcut_smth)

    @property
    def num_types(self) -> int:
        return len(self.sel)

    @property
    def layout(self) -> NeighbourLayout:
        return NeighbourLayout(self.rcut, self.sel)


class PairTermConfig(Record, ABC):
    """A term, such as a ZBL table, that adjusts atoms' energies from the distances to neighbours.

    It sees the neighbour list of the potential's descriptor.
    """

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def num_types(self) -> int: ...

    @property
    def min_distance(self) -> float:
        """The distance below which the term is not defined."""
        return 0.0

    @abstractmethod
    def reorder_types(self, order: Sequence[int]) -> Self:
        """Like `DescriptorConfig.reorder_types`."""


def _no_values() -> Array:
    return np.zeros(0)


@dataclass(frozen=True)
class FittingConfig(Record):
    """The nets that give the energy of an atom of type `c` from its descriptor `D`.

    P = (parameters - parameter_mean) * parameter_scale
    energy = nets[c](D, P, case_embedding) + energy_bias[c]
    """

    # There is one net for each atom type, or one for all types (`mixed_types`).
    nets: tuple[MLP, ...]
    # Shape (types,): the constant energy of an atom of each type.
    energy_bias: Array
    # For each type, whether the net's output at D = 0 is subtracted (`atom_ener`).
    subtracts_vacuum: tuple[bool, ...]
    # After D, a net takes the frame's parameters and then the atom's parameters.
    numb_fparam: int = 0
    numb_aparam: int = 0
    parameter_mean: Array = field(default_factory=_no_values)
    parameter_scale: Array = field(default_factory=_no_values)
    # The frame parameters to use when the caller gives none. If it is empty, they are required.
    default_fparam: tuple[float, ...] = ()
    # The constant last inputs that select one task of a model trained on several.
    case_embedding: Array = field(default_factory=_no_values)
    # The types whose energy is only their `energy_bias` (the fitting net's `exclude_types`).
    excluded_types: tuple[int, ...] = ()
    # The number of last elements of D that keep their values in a vacuum. TensorFlow's backend
    # keeps the type embedding there.
    num_kept_in_vacuum: int = 0

    def __post_init__(self) -> None:
        num_types = len(self.subtracts_vacuum)
        check_array("the energy bias", self.energy_bias, num_types)
        check(len(self.nets) in (1, num_types), f"1 or {num_types} fitting nets", len(self.nets))
        counts = self.numb_fparam, self.numb_aparam
        check(min(counts) >= 0, "numb_fparam and numb_aparam of 0 or more", counts)
        check_array("the parameters' mean", self.parameter_mean, sum(counts))
        check_array("the parameters' scale", self.parameter_scale, sum(counts))
        if self.default_fparam:
            check_array("default_fparam", self.default_fparam, self.numb_fparam)
        check_array("the case embedding", self.case_embedding, np.size(self.case_embedding))
        _check_types("the fitting net's exclude_types", self.excluded_types, num_types)

    @property
    def num_parameters(self) -> int:
        return self.numb_fparam + self.numb_aparam

    def reorder_types(self, order: Sequence[int]) -> FittingConfig:
        return dataclasses.replace(
            self,
            nets=tuple(self.nets[index] for index in order) if len(self.nets) > 1 else self.nets,
            energy_bias=self.energy_bias[list(order)],
            subtracts_vacuum=tuple(self.subtracts_vacuum[index] for index in order),
            excluded_types=tuple(map(order.index, self.excluded_types)),
        )


def _check_types(name: str, types: Sequence[int], num_types: int) -> None:
    is_known = all(0 <= atom_type < num_types for atom_type in types)
    check(is_known, f"types of 0 to {num_types - 1} in {name}", list(types[:MAX_TYPES]))


@dataclass(frozen=True)
class PotentialConfig(Record):
    """The hyperparameters, statistics and weights of a potential."""

    type_map: tuple[str, ...]
    descriptor: DescriptorConfig
    fitting: FittingConfig
    precision: str = "float64"
    pair_terms: tuple[PairTermConfig, ...] = ()
    # Atoms of these pairs of types do not see each other: their slots count as empty.
    pair_exclude_types: tuple[tuple[int, ...], ...] = ()
    # Atoms of these types have no energy of their own, but other atoms see them.
    atom_exclude_types: tuple[int, ...] = ()
    # Which neighbours keep their slots when there are too many. TensorFlow's backend keeps the
    # nearest `sel[n]` of each type. PyTorch's first keeps the nearest `sum(sel)` of any type.
    nearest_overall: bool = False

    def __post_init__(self) -> None:
        num_types = self.descriptor.num_types
        check(0 < num_types <= MAX_TYPES, f"1 to {MAX_TYPES} atom types", num_types)
        check(
            all(isinstance(name, str) and name for name in self.type_map)
            and len(set(self.type_map)) == len(self.type_map) == num_types,
            f"{num_types} different names in type_map, one for each of the descriptor's types",
            list(self.type_map[:MAX_TYPES]),
        )
        check(self.precision in PRECISIONS, "float64 or float32 precision", repr(self.precision))
        check_sel(self.layout.sel)
        check_cutoffs(self.layout.rcut, 0.0)
        for term in self.pair_terms:
            check(term.num_types == num_types, f"a pair term for {num_types} types", term.num_types)
        exclusion_matrix(self.pair_exclude_types, num_types)
        _check_types("atom_exclude_types", self.atom_exclude_types, num_types)
        fitting = self.fitting
        check_array("the energy bias", fitting.energy_bias, num_types)
        kept = fitting.num_kept_in_vacuum
        check(
            0 <= kept < self.descriptor.output_size, "a type embedding within the descriptor", kept
        )
        size = self.descriptor.output_size + fitting.num_parameters + len(fitting.case_embedding)
        for net in fitting.nets:
            inputs = len(net.layers[0].weight)
            outputs = len(net.layers[-1].bias)
            check(
                inputs == size and outputs == 1,
                f"a fitting net with {size} inputs and 1 output",
                f"{inputs} and {outputs}",
            )

    @property
    def num_types(self) -> int:
        return len(self.type_map)

    @property
    def layout(self) -> NeighbourLayout:
        return self.descriptor.layout

    def replace_fitting(self, **changes: Any) -> PotentialConfig:
        """Returns the potential with some fields of its fitting net changed."""
        return dataclasses.replace(self, fitting=dataclasses.replace(self.fitting, **changes))

    def without_tables(self) -> PotentialConfig:
        return dataclasses.replace(self, descriptor=self.descriptor.without_tables())

    def reorder_types(self, order: Sequence[int]) -> PotentialConfig:
        """Returns the potential whose type `i` is this one's type `order[i]`, a permutation."""
        return dataclasses.replace(
            self,
            type_map=tuple(self.type_map[index] for index in order),
            descriptor=self.descriptor.reorder_types(order),
            fitting=self.fitting.reorder_types(order),
            pair_terms=tuple(term.reorder_types(order) for term in self.pair_terms),
            pair_exclude_types=tuple(
                tuple(map(order.index, pair)) for pair in self.pair_exclude_types
            ),
            atom_exclude_types=tuple(map(order.index, self.atom_exclude_types)),
        )
