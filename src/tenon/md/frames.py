"""Validates the atomic configurations that users pass, and converts them to one layout."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, ShapeError
from tenon.md.config import PotentialConfig


class Frames(NamedTuple):
    """Configurations of the same atoms."""

    # Shape (frames, atoms, 3).
    coord: Array
    # Shape (frames, 9): the three lattice vectors, as rows. None if the system is not periodic.
    box: Array | None
    # Shape (atoms,). A virtual atom has the type -1.
    types: Array
    # Shape (frames, atoms, numb_fparam + numb_aparam).
    parameters: Array


def _as_float64(name: str, value: Any, shapes: Sequence[tuple[int, ...]] = ()) -> Array:
    """Converts `value` to float64. If `shapes` are given, it must have one of them."""
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise ArgumentError(
            f"expected an array of real numbers for {name}, got {reprlib.repr(value)}. Pass a "
            "NumPy array, or nested lists of equal lengths."
        ) from None
    if shapes and array.shape not in shapes:
        raise ShapeError(f"{name} has the shape {array.shape}, expected {shapes[0]}. Reshape it.")
    return array


def _type_indices(given: Any, type_map: Sequence[str]) -> Array:
    """Converts the atoms' types, given as names or as numbers, to indices into `type_map`."""
    types = np.asarray(given)
    if types.ndim != 1:
        raise ShapeError(
            f"types has the shape {types.shape}, expected (atoms,). Give one type for each atom; "
            "all frames share them."
        )
    known: list[Any] = [*type_map] if types.dtype.kind in "UO" else [*range(len(type_map)), -1]
    distinct, inverse = np.unique(types, return_inverse=True)
    indices = []
    for atom_type in distinct.tolist():
        if atom_type not in known:
            raise ArgumentError(
                f"the potential has no type {atom_type!r}. Use the names {list(type_map)}, their "
                f"indices 0 to {len(type_map) - 1}, or -1 for a virtual atom."
            )
        indices.append(known.index(atom_type) if isinstance(atom_type, str) else atom_type)
    return np.array(indices, np.int32)[inverse]


def _expand_parameters(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    """Expands `fparam` or `aparam` to `shape`.

    The caller may omit leading dimensions, or flatten the last two.
    """
    count = shape[-1]
    if given is None:
        if count:
            raise ArgumentError(
                f"the potential takes {count} values of {name}, got none. Pass {name} with the "
                f"shape {shape}."
            )
        return np.zeros(shape)
    if not count:
        raise ArgumentError(
            f"the potential takes 0 values of {name}, got {reprlib.repr(given)}. Leave it out."
        )
    broadcastable = [shape[dim:] for dim in range(len(shape))]
    if count == 1:
        broadcastable.append(())
    flattened = (shape[0], int(np.prod(shape[1:])))
    array = _as_float64(name, given, [*broadcastable, flattened])
    if not np.isfinite(array).all():
        raise ArgumentError(f"{name} holds a NaN or an infinity. Give finite values.")
    return np.broadcast_to(array, shape) if array.shape in broadcastable else array.reshape(shape)


def periodic_box(cell: Array, pbc: Array, positions: Array, vacuum: float) -> Array | None:
    """Returns a fully periodic (3, 3) box that stands for a cell with the boundaries `pbc`.

    Along a non-periodic axis, a gap of `vacuum` separates the atoms from their images. Returns None
    if no axis is periodic.
    """
    if not pbc.any():
        return None
    box: Array = cell * pbc[:, None]
    if pbc.all():
        return box
    # The last right singular vectors are perpendicular to all periodic lattice vectors.
    normals = np.linalg.svd(box[pbc])[2][pbc.sum() :]
    extents = np.ptp(positions @ normals.T, 0) if len(positions) else np.zeros(len(normals))
    box[~pbc] = normals * (np.nan_to_num(extents)[:, None] + vacuum)
    return box


def make_frames(
    config: PotentialConfig, coord: Any, box: Any, types: Any, fparam: Any, aparam: Any
) -> Frames:
    """Validates the arguments of `Potential.evaluate`."""
    atom_types = _type_indices(types, config.type_map)
    positions = _as_float64("coord", coord)
    atoms = len(atom_types)
    frames = 1 if positions.shape == (atoms, 3) or positions.ndim < 2 else len(positions)
    positions = _as_float64(
        "coord", positions, [(frames, atoms, 3), (frames, 3 * atoms), (atoms, 3)]
    )
    if box is not None:
        box = _as_float64("box", box, [(frames, 9), (frames, 3, 3), (1, 9), (9,), (3, 3)])
        box = np.broadcast_to(box.reshape(-1, 9), (frames, 9))
    per_atom = _expand_parameters("aparam", aparam, (frames, atoms, config.fitting.numb_aparam))
    if fparam is None and config.fitting.default_fparam:
        fparam = config.fitting.default_fparam
    per_frame = _expand_parameters("fparam", fparam, (frames, config.fitting.numb_fparam))
    parameters = np.concatenate([per_frame[:, None].repeat(atoms, 1), per_atom], 2)
    return Frames(positions.reshape(frames, atoms, 3), box, atom_types, parameters)
