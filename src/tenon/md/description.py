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

from dataclasses import dataclass

from tenon.core.arrays import Array

# `gelu` is the tanh approximation.
ACTIVATIONS = ("none", "tanh", "relu", "relu6", "softplus", "sigmoid", "gelu", "silu")


@dataclass(frozen=True)
class Layer:
    """`activation(x @ weight + bias) * timestep`, plus `x` if it has a `skip`.

    A layer with a skip keeps its width, or doubles it and adds `x` to both halves.
    """

    weight: Array
    bias: Array
    timestep: Array | None = None
    skip: bool = False


@dataclass(frozen=True)
class Net:
    """In a fitting net, the last layer has one output and no activation."""

    layers: tuple[Layer, ...]
    activation: str = "tanh"


@dataclass(frozen=True)
class Table:
    """An embedding as polynomials of degree 5, as DeePMD-kit compresses one.

    Intervals are `fine` wide from `lower` to `upper`, and `coarse` wide from there to `limit`.
    """

    lower: float
    upper: float
    limit: float
    fine: float
    coarse: float
    # (intervals, 6, width): the factor of each power of the distance from the interval's start.
    coefficients: Array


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
