"""Neighbour lists for any cell, in time linear in the atoms."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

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


class MixedNeighbourList(NamedTuple):
    """Each atom's nearest neighbours, whatever their types. The filled slots come first."""

    # Shape (frames, atoms, slots, 3): the vector from the atom to each neighbour.
    vectors: Tensor
    # Shape (frames, atoms, slots): each neighbour's atom index, or -1 for an empty slot.
    atoms: Tensor
    # Shape (frames, atoms, 1): the neighbours within the cutoff, even those that got no slot.
    counts: Tensor
    # Shape (frames, atoms, slots): each neighbour's type, or -1 for an empty slot.
    types: Tensor


_List = TypeVar("_List", NeighbourList, MixedNeighbourList)


def neighbour_list(
    coord: Tensor,
    box: Tensor | None,
    types: Tensor,
    cutoff: float,
    sel: Sequence[int],
    *,
    sort: bool = False,
    nearest_overall: bool = False,
) -> NeighbourList:
    """Finds each atom's nearest `sel[n]` neighbours of each type `n`.

    `types` has the shape (atoms,) or (frames, atoms), and -1 for a virtual atom. With `sort`, each
    section is filled nearest first. With `nearest_overall`, only the nearest `sum(sel)` atoms of
    any type are candidates, as in DeePMD-kit's PyTorch backend.
    """
    # Without periodic boundaries the op takes a box of shape (frames, 0).
    cell = coord[:, :0, 0] if box is None else box
    flags = {
        "periodic": int(box is not None),
        "sort": int(sort),
        "nearest_overall": int(nearest_overall),
    }
    return NeighbourList(
        *plugin.neighbour_list(coord, cell, types, cutoff=cutoff, sel=sel, **flags)
    )


def mixed_neighbour_list(
    coord: Tensor,
    box: Tensor | None,
    types: Tensor,
    cutoff: float,
    slots: int,
    *,
    sort: bool = False,
) -> MixedNeighbourList:
    """Finds each atom's nearest `slots` neighbours of any type. See `neighbour_list`."""
    vectors, atoms, counts = neighbour_list(
        coord, box, types.clamp(max=0), cutoff, [slots], sort=sort
    )
    by_frame = types.expand(coord.shape[0], coord.shape[1])
    gathered = by_frame.gather(1, atoms.flatten(1).clamp(min=0).long()).reshape(atoms.shape)
    return MixedNeighbourList(vectors, atoms, counts, tn.where(atoms < 0, atoms, gathered))


def _search_arrays(
    search: Callable[[Tensor, Tensor | None, Tensor], _List],
    coord: Array,
    box: Array | None,
    types: Array,
    first_frame: int,
) -> _List:
    """Calls `search` on NumPy arrays. Errors number the frames from `first_frame`."""
    cell = None if box is None else tn.tensor(box, tn.float64)
    try:
        return search(tn.tensor(coord, tn.float64), cell, tn.tensor(types, tn.int32))
    except TenonError as error:
        if type(error) is not TenonError:
            raise
        if len(coord) == 1:
            raise ArgumentError(f"in frame {first_frame}, {error.args[0]}") from None
        batch_error = error
    # The op does not say which frame failed, so each is tried alone.
    for frame in range(len(coord)):
        alone = slice(frame, frame + 1)
        frame_box = None if box is None else box[alone]
        frame_types = types[alone] if np.ndim(types) == 2 else types
        _search_arrays(search, coord[alone], frame_box, frame_types, first_frame + frame)
    raise batch_error


def find_neighbours(
    coord: Array,
    box: Array | None,
    types: Array,
    cutoff: float,
    sel: Sequence[int],
    first_frame: int = 0,
    *,
    sort: bool = False,
    nearest_overall: bool = False,
) -> NeighbourList:
    """Calls `neighbour_list` on NumPy arrays. Errors number the frames from `first_frame`."""
    search = functools.partial(
        neighbour_list, cutoff=cutoff, sel=sel, sort=sort, nearest_overall=nearest_overall
    )
    return _search_arrays(search, coord, box, types, first_frame)


def find_mixed_neighbours(
    coord: Array,
    box: Array | None,
    types: Array,
    cutoff: float,
    slots: int,
    first_frame: int = 0,
    *,
    sort: bool = False,
) -> MixedNeighbourList:
    """Calls `mixed_neighbour_list` on NumPy arrays. Errors number the frames from `first_frame`."""
    search = functools.partial(mixed_neighbour_list, cutoff=cutoff, slots=slots, sort=sort)
    return _search_arrays(search, coord, box, types, first_frame)


def reference_neighbours(
    coord: Array, box: Array | None, types: Array, centre: int, cutoff: float
) -> tuple[Array, Array]:
    """Returns the vectors to all neighbours of one atom and their indices, nearest first.

    This is the reference of the neighbour lists: it tries every image of every atom in one frame.
    """
    offsets = (coord - coord[centre])[None]
    if box is not None:
        cell = np.reshape(box, (3, 3))
        inverse = np.linalg.inv(cell)
        reach = np.ceil(cutoff * np.linalg.norm(inverse, axis=0)).astype(int)
        shifts = np.array(list(itertools.product(*(range(-n, n + 1) for n in reach))))
        fractional = offsets @ inverse
        offsets = (fractional - fractional.round() + shifts[:, None]) @ cell
    distances = np.linalg.norm(offsets, axis=2)
    is_neighbour = (distances > 0) & (distances < cutoff) & (types >= 0) & (types[centre] >= 0)
    atoms = np.nonzero(is_neighbour)[1]
    order = np.lexsort((atoms, distances[is_neighbour]))
    return offsets[is_neighbour][order], atoms[order]


def count_neighbours(
    coord: Array, box: Array | None, types: Array, cutoff: float, num_types: int
) -> Array:
    """Returns the (frames, atoms, types) numbers of neighbours within the cutoff."""
    return find_neighbours(coord, box, types, cutoff, [1] * num_types).counts.numpy()
