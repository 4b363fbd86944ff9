"""Configurations as users give them, checked and brought to one form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError, ShapeError
from tenon.md.config import PotentialConfig


class Frames(NamedTuple):
    # (frames, atoms, 3) and (frames, 9)
    coord: Array
    box: Array | None
    # (atoms,)
    types: Array
    # (frames, atoms, parameters): those of the frame, then those of the atom.
    parameters: Array


def _numbers(name: str, value: Any, shapes: Sequence[tuple[int, ...]] = ()) -> Array:
    try:
        array = np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} is no array of real numbers. Give one.") from None
    if shapes and array.shape not in shapes:
        raise ShapeError(f"{name} has the shape {array.shape}. Give {shapes[0]}.")
    return array


def _types(given: Any, type_map: Sequence[str]) -> Array:
    types = np.asarray(given)
    if types.ndim != 1:
        raise ShapeError(f"types has the shape {types.shape}. Give one type for each atom.")
    known: list[Any] = [*type_map] if types.dtype.kind in "UO" else [*range(len(type_map)), -1]
    kinds, places = np.unique(types, return_inverse=True)
    if unknown := [kind for kind in kinds.tolist() if kind not in known]:
        raise ArgumentError(
            f"the potential has no type {unknown[0]!r}. Use the names {list(type_map)} or their "
            "places from 0, or -1 for a virtual atom."
        )
    numbers = [known.index(kind) if isinstance(kind, str) else kind for kind in kinds.tolist()]
    return np.array(numbers, np.int32)[places]


def _parameters(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    """Leading axes may be left out, or the last two joined."""
    if (given is None) != (shape[-1] == 0):
        remedy = f"Give {name} of the shape {shape}." if shape[-1] else "Leave it out."
        raise ArgumentError(f"the potential takes {shape[-1]} values of {name}. {remedy}")
    if given is None:
        return np.zeros(shape)
    shorter = [shape[axis:] for axis in range(len(shape) + (shape[-1] == 1))]
    array = _numbers(name, given, [*shorter, (shape[0], int(np.prod(shape[1:])))])
    if not np.isfinite(array).all():
        raise ArgumentError(f"{name} holds a NaN or an infinity. Give finite values.")
    return np.broadcast_to(array, shape) if array.shape in shorter else array.reshape(shape)


def checked_frames(
    config: PotentialConfig, coord: Any, box: Any, types: Any, fparam: Any, aparam: Any
) -> Frames:
    kinds, points = _types(types, config.type_map), _numbers("coord", coord)
    atoms = len(kinds)
    count = 1 if points.shape == (atoms, 3) or points.ndim < 2 else len(points)
    points = _numbers("coord", points, [(count, atoms, 3), (count, 3 * atoms), (atoms, 3)])
    if box is not None:
        box = _numbers("box", box, [(count, 9), (count, 3, 3), (1, 9), (9,), (3, 3)])
        box = np.broadcast_to(box.reshape(-1, 9), (count, 9))
    own = _parameters("aparam", aparam, (count, atoms, config.numb_aparam))
    shared = _parameters("fparam", fparam, (count, config.numb_fparam))
    parameters = np.concatenate([shared[:, None].repeat(atoms, 1), own], 2)
    return Frames(points.reshape(count, atoms, 3), box, kinds, parameters)
