"""Neighbour lists and environment matrices, for any cell, in time linear in the atoms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, TenonError
from tenon.core.tensor import Tensor
from tenon.md.ops import plugin


class NeighbourList(NamedTuple):
    """Each atom's neighbours. Type `n` has a section of `sel[n]` slots, filled from its start."""

    # Shape (frames, atoms, slots, 3): the vector from the atom to each neighbour.
    vectors: Tensor
    # Shape (frames, atoms, slots): each neighbour's atom index, or -1 for an empty slot.
    atoms: Tensor
    # Shape (frames, atoms, types): the neighbours within the cutoff, even those that got no slot.
    counts: Tensor


def neighbour_list(
    coord: Tensor, box: Tensor | None, types: Tensor, cutoff: float, sel: Sequence[int]
) -> NeighbourList:
    # Without periodic boundaries the op takes a box of shape (frames, 0).
    cell = coord[:, :0, 0] if box is None else box
    periodic = int(box is not None)
    return NeighbourList(
        *plugin.neighbour_list(coord, cell, types, cutoff=cutoff, sel=sel, periodic=periodic)
    )


def find_neighbours(
    coord: Array,
    box: Array | None,
    types: Array,
    cutoff: float,
    sel: Sequence[int],
    first_frame: int = 0,
) -> NeighbourList:
    """Calls `neighbour_list` on NumPy arrays. Errors number the frames from `first_frame`."""
    cell = None if box is None else tn.tensor(box, tn.float64)
    try:
        return neighbour_list(
            tn.tensor(coord, tn.float64), cell, tn.tensor(types, tn.int32), cutoff, sel
        )
    except TenonError as error:
        if type(error) is not TenonError:
            raise
        if len(coord) == 1:
            raise ArgumentError(f"in frame {first_frame}, {error.args[0]}") from None
        batch_error = error
    # The op does not say which frame failed, so each is tried alone.
    for frame in range(len(coord)):
        frame_box = None if box is None else box[frame : frame + 1]
        find_neighbours(
            coord[frame : frame + 1], frame_box, types, cutoff, sel, first_frame + frame
        )
    raise batch_error


def count_neighbours(
    coord: Array, box: Array | None, types: Array, cutoff: float, type_count: int
) -> Array:
    """Returns the (frames, atoms, types) numbers of neighbours within the cutoff."""
    return find_neighbours(coord, box, types, cutoff, [1] * type_count).counts.numpy()


def environment_matrix(
    coord: Array,
    box: Array | None,
    types: Array,
    cutoff: float,
    smooth_start: float,
    sel: Sequence[int],
) -> Array:
    """Returns the environment matrix before normalisation, of shape (frames, atoms, slots, 4)."""
    vectors, _, counts = find_neighbours(coord, box, types, cutoff, sel)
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
