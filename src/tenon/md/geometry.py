"""Atoms' neighbours, for any cell and at a cost in proportion to their number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, TenonError
from tenon.core.tensor import Tensor
from tenon.md.ops import plugin


class Neighbours(NamedTuple):
    """By frame and atom. Each neighbour type has a section of `sel` slots, filled in order."""

    # (frames, atoms, slots, 3), from the atom to each neighbour.
    vectors: Tensor
    # (frames, atoms, slots), and -1 for an empty slot.
    atoms: Tensor
    # (frames, atoms, types), counting those too for which there is no slot.
    counts: Tensor


def neighbour_list(
    coord: Tensor, box: Tensor | None, types: Tensor, cutoff: float, sel: Sequence[int]
) -> Neighbours:
    cell = coord[:, :0, 0] if box is None else box
    periodic = int(box is not None)
    return Neighbours(
        *plugin.neighbour_list(coord, cell, types, cutoff=cutoff, sel=sel, periodic=periodic)
    )


def neighbours_of(
    coord: Array, box: Array | None, types: Array, cutoff: float, sel: Sequence[int], first: int = 0
) -> Neighbours:
    """The same for arrays. An error names the frame, counting from `first`."""
    cell = None if box is None else tn.tensor(box, tn.float64)
    try:
        return neighbour_list(
            tn.tensor(coord, tn.float64), cell, tn.tensor(types, tn.int32), cutoff, sel
        )
    except TenonError as error:
        if type(error) is not TenonError:
            raise
        if len(coord) == 1:
            raise ArgumentError(f"in frame {first}, {error.args[0]}") from None
        fault = error
    for frame in range(len(coord)):
        own = None if box is None else box[frame : frame + 1]
        neighbours_of(coord[frame : frame + 1], own, types, cutoff, sel, first + frame)
    raise fault


def neighbour_counts(
    coord: Array, box: Array | None, types: Array, cutoff: float, type_count: int
) -> Array:
    """(frames, atoms, types)"""
    return neighbours_of(coord, box, types, cutoff, [1] * type_count).counts.numpy()


def environment(
    coord: Array,
    box: Array | None,
    types: Array,
    cutoff: float,
    smooth_start: float,
    sel: Sequence[int],
) -> Array:
    """The environment matrix before normalisation: (frames, atoms, slots, 4)."""
    vectors, _, counts = neighbours_of(coord, box, types, cutoff, sel)
    env = plugin.prod_env_mat(
        vectors.flatten(0, 1),
        counts.flatten(0, 1),
        np.zeros((len(sel), 4)),
        np.ones((len(sel), 4)),
        cutoff=cutoff,
        smooth_start=smooth_start,
        sel=sel,
        excluded=[0] * len(sel),
    )
    return np.asarray(env).reshape(*vectors.shape[:3], 4)
