"""Reads and validates systems. A system is a set of frames with labels.

Its frames have the same atoms, or in a mixed-type system only the same number of atoms.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.md.config import MAX_TYPES
from tenon.md.training.errors import InputError
from tenon.md.training.sources import SystemSource, find_sources, where_expected

T = TypeVar("T")
_CHUNK_ATOMS = 4096
# A mixed-type system has this array in each set.
_FRAME_TYPES = "real_atom_types"
_PER_ATOM_ARRAYS = ("coord", "aparam", "force", "atom_pref", "atom_ener")


@dataclass(frozen=True)
class System:
    name: str
    # Each atom's index in `type_map`, or in the model's type map if the system has none. A
    # mixed-type system has a row for each frame, in which a virtual atom has the type -1.
    types: Array
    type_map: tuple[str, ...] | None
    # The arrays by their file's stem, with the frame as the first dimension. A system that is not
    # periodic has no `box`.
    arrays: dict[str, Array]
    # The format of the file that held the system, or None for DeePMD-kit's own layouts.
    data_format: str | None = None
    # The labels that only some of the system's sets have. They are NaN in the other frames.
    partial_labels: dict[str, Array] = field(default_factory=dict)

    @property
    def frames(self) -> int:
        return len(self.arrays["coord"])

    @property
    def atoms(self) -> int:
        """The number of atoms in a frame, with the virtual ones."""
        return int(self.types.shape[-1])

    @property
    def is_mixed(self) -> bool:
        return bool(self.types.ndim == 2)

    @property
    def frame_types(self) -> Array:
        """The types, of shape (frames, atoms)."""
        return np.broadcast_to(self.types, (self.frames, self.atoms))

    @property
    def real_atoms(self) -> Array:
        """The number of atoms in each frame that are not virtual."""
        return np.asarray((self.frame_types >= 0).sum(1))

    def count_types(self, num_types: int) -> Array:
        """Returns the (frames, types) numbers of atoms."""
        rows = np.atleast_2d(self.types)
        counts = [np.bincount(row[row >= 0], minlength=num_types) for row in rows]
        return np.broadcast_to(counts, (self.frames, num_types))

    @property
    def all_arrays(self) -> dict[str, Array]:
        return self.arrays | self.partial_labels

    def labelled_frames(self, name: str) -> System:
        """Returns a system of the frames that have the label `name`, which some must have."""
        first_values = self.all_arrays[name].reshape(self.frames, -1)[:, 0]
        return self.select_frames(np.flatnonzero(~np.isnan(first_values)))

    def describe_missing(self, name: str) -> str:
        """Says that the array `name` is missing, in the terms of the system's file format."""
        return f"{self.name} has no {name} ({where_expected(name, self.data_format)})"

    def select_frames(self, frames: Array | slice) -> System:
        """Returns a system of those frames. A partial label that all have joins `arrays`."""
        arrays = {name: array[frames] for name, array in self.all_arrays.items()}
        partial = {
            name: arrays.pop(name) for name in self.partial_labels if np.isnan(arrays[name]).any()
        }
        partial = {name: array for name, array in partial.items() if not np.isnan(array).all()}
        types = self.types[frames] if self.is_mixed else self.types
        return replace(self, types=types, arrays=arrays, partial_labels=partial)

    def split_by_formula(self) -> list[System]:
        """Returns systems whose frames have the same atoms, sorted by type, and no virtual ones."""
        if not self.is_mixed:
            return [self]
        orders = np.argsort(self.types, axis=1, kind="stable")
        sorted_types = np.take_along_axis(self.types, orders, 1)
        formulas, frame_formulas = np.unique(sorted_types, axis=0, return_inverse=True)
        systems = []
        for number, types in enumerate(formulas):
            frames = np.flatnonzero(frame_formulas.ravel() == number)
            part = self.select_frames(frames)
            atoms = np.arange(len(frames))[:, None], orders[frames][:, types >= 0]
            arrays, partial = (
                {name: x[atoms] if name in _PER_ATOM_ARRAYS else x for name, x in group.items()}
                for group in (part.arrays, part.partial_labels)
            )
            name = f"{self.name}#{number}"
            systems.append(System(name, types[types >= 0], self.type_map, arrays, None, partial))
        return systems

    def float64_arrays(self, frames: Array | slice) -> dict[str, Array]:
        """Returns the arrays that all of `frames` have."""
        arrays = self.select_frames(frames).arrays
        return {name: array.astype(np.float64) for name, array in arrays.items()}

    def group_by_labels(self, frames: Array, batch_size: int) -> Array:
        """Reorders shuffled frame indices so that the frames of a batch have the same labels.

        Only a batch at the boundary between two groups is mixed. The batches stay shuffled.
        """
        if not self.partial_labels:
            return frames
        frames = frames[: len(frames) // batch_size * batch_size]
        first_values = [x.reshape(self.frames, -1)[frames, 0] for x in self.partial_labels.values()]
        batches = np.lexsort(np.isnan(first_values)).reshape(-1, batch_size)
        return frames[batches[np.argsort(batches[:, 0])].ravel()]

    def map_chunks(self, function: Callable[[dict[str, Array]], T]) -> Iterator[T]:
        """Applies `function` to the arrays and the `types` of a few frames at a time."""
        count = max(_CHUNK_ATOMS // self.atoms, 1)
        for first in range(0, self.frames, count):
            frames = slice(first, first + count)
            types = self.types[frames] if self.is_mixed else self.types
            try:
                yield function(self.float64_arrays(frames) | {"types": types})
            except ArgumentError as error:
                where = "its coordinates" if self.data_format else "coord.npy"
                if first:
                    where += f", counting from frame {first}"
                raise InputError(f"system {self.name}: {where}: {error}") from None

    def with_type_map(self, type_map: Sequence[str]) -> System:
        """Returns the system with its types renumbered to follow a model's `type_map`."""
        # The last entry keeps a virtual atom's type of -1.
        mapping = np.full(self.types.max() + 2, -1, np.int32)
        for atom_type in np.unique(self.types[self.types >= 0]):
            if self.type_map is None and atom_type >= len(type_map):
                file = f"{_FRAME_TYPES}.npy" if self.is_mixed else "type.raw"
                raise InputError(
                    f"system {self.name}: {file} has the type {atom_type}, and the model's "
                    f"types are 0 to {len(type_map) - 1}. Correct it, or add a type_map.raw."
                )
            name = type_map[atom_type] if self.type_map is None else self.type_map[atom_type]
            if name not in type_map:
                where = "it" if self.data_format else "type_map.raw"
                raise InputError(
                    f"system {self.name}: {where} has {name}, which is not in the model's "
                    f"type_map ({', '.join(type_map)}). Add it there, or leave the system out."
                )
            mapping[atom_type] = type_map.index(name)
        return replace(self, types=mapping[self.types], type_map=tuple(type_map))


def merge_frames(systems: Sequence[System]) -> System:
    """Returns a mixed-type system of all the frames, with the arrays that all of them have."""
    atoms = max(system.atoms for system in systems)

    def padded(array: Array, value: int = 0) -> Array:
        widths = [(0, 0)] * array.ndim
        widths[1] = 0, atoms - array.shape[1]
        return np.pad(array, widths, constant_values=value)

    arrays = {}
    for name in systems[0].arrays:
        if all(name in system.arrays for system in systems):
            parts = [system.arrays[name] for system in systems]
            arrays[name] = np.concatenate(
                [*map(padded, parts)] if name in _PER_ATOM_ARRAYS else parts
            )
    types = np.concatenate([padded(system.frame_types, -1) for system in systems])
    return System(systems[0].name, types, systems[0].type_map, arrays)


def label_shapes(atoms: int) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each label for one frame."""
    return {
        "energy": (),
        "force": (atoms, 3),
        "virial": (9,),
        "atom_pref": (atoms,),
        "atom_ener": (atoms,),
        "numb_copy": (),
    }


def read_systems(
    paths: Iterable[str],
    labels: Collection[str] = (),
    num_parameters: tuple[int, int] = (0, 0),
    base_folder: Path = Path(),
    data_format: str | None = None,
    default_fparam: Sequence[float] = (),
) -> list[System]:
    """Reads the systems at or below `paths`, each with those of `labels` that it has.

    `num_parameters` is the model's `(numb_fparam, numb_aparam)`. A relative path that does not
    exist in the working folder is looked up in `base_folder`. `default_fparam`, if the model has
    one, stands in for a missing `fparam.npy`.
    """
    return [
        _read_system(source, labels, *num_parameters, default_fparam)
        for path in paths
        for source in find_sources(path, base_folder, data_format, labels)
    ]


def common_type_map(systems: Sequence[System]) -> tuple[str, ...] | None:
    """Returns the systems' type map, for a model that has none and so keeps their numbering."""
    longest = max(systems, key=lambda system: len(system.type_map or ()))
    for system in systems:
        if not system.type_map or not longest.type_map:
            continue
        if system.type_map != longest.type_map[: len(system.type_map)]:
            raise InputError(
                f"system {system.name}: its types ({', '.join(system.type_map)}) differ from "
                f"those of {longest.name} ({', '.join(longest.type_map)}). Set model.type_map in "
                "the input file."
            )
    return longest.type_map


def _read_system(
    source: SystemSource,
    labels: Collection[str],
    numb_fparam: int,
    numb_aparam: int,
    default_fparam: Sequence[float],
) -> System:
    sets = sorted({file.partition("/")[0] for file in source.files if "/" in file})
    if not sets:
        raise source.error(
            "set.000/coord.npy", "is missing. For text files, add --format deepmd/raw."
        )
    types, names = _read_types(source)
    atoms = len(types)
    shapes: dict[str, tuple[int, ...]] = {"coord": (atoms, 3)}
    is_mixed = any(f"{folder}/{_FRAME_TYPES}.npy" in source.files for folder in sets)
    if is_mixed:
        shapes[_FRAME_TYPES] = (atoms,)
    if "nopbc" not in source.files:
        shapes["box"] = (9,)
    if numb_fparam:
        shapes["fparam"] = (numb_fparam,)
    if numb_aparam:
        shapes["aparam"] = (atoms, numb_aparam)
    # The value of an array in the frames of a set that lacks its file.
    fill_values: dict[str, Any] = {"fparam": default_fparam} if default_fparam else {}
    for label in labels:
        if any(f"{folder}/{label}.npy" in source.files for folder in sets):
            shapes[label] = label_shapes(atoms)[label]
            fill_values[label] = 1 if label == "numb_copy" else np.float32("nan")
    parts = [_read_set(source, folder, shapes, fill_values) for folder in sets]
    if is_mixed:
        for folder, part in zip(sets, parts, strict=True):
            _check_frame_types(source, folder, part[_FRAME_TYPES], names)
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in shapes}
    if not len(arrays["coord"]):
        raise source.error(f"{sets[0]}/coord.npy", "has no frames. Leave the system out.")
    if is_mixed:
        types = arrays.pop(_FRAME_TYPES).astype(np.int32)
        # A virtual atom's labels are zeros, like its predictions, but a missing label stays NaN.
        for name in arrays.keys() & {"force", "atom_pref", "atom_ener"}:
            arrays[name][types < 0] *= 0
    partial = {name: arrays.pop(name) for name in list(arrays) if np.isnan(arrays[name]).any()}
    return System(source.name, types, names, arrays, source.data_format, partial)


def _check_frame_types(
    source: SystemSource, folder: str, types: Array, names: Sequence[str] | None
) -> None:
    file = f"{folder}/{_FRAME_TYPES}.npy"
    count = MAX_TYPES if names is None else len(names)
    problem = f"has a type other than 0 to {count - 1}, or -1 for a virtual atom,"
    _refuse_frames(source, file, ~np.isin(types, range(-1, count)), problem)
    _refuse_frames(source, file, (types < 0).all(1), "has only virtual atoms")


def _read_types(source: SystemSource) -> tuple[Array, tuple[str, ...] | None]:
    """Returns each atom's type index, and the types' names if the system has any."""
    words = source.read("type.raw")
    names = None
    types = np.zeros(0)
    with contextlib.suppress(ValueError):
        types = words.astype(np.float64)
    if not len(types) or not np.isin(types, range(MAX_TYPES)).all():
        start = " ".join(words[:12])
        raise source.error(
            "type.raw",
            f"needs a whole number from 0 to {MAX_TYPES - 1} for each atom, and starts with "
            f"{start!r:.80}. Correct it; element names belong in type_map.raw.",
        )
    if "type_map.raw" in source.files:
        names = tuple(source.read("type_map.raw").tolist())
        if types.max() >= len(names):
            raise source.error(
                "type.raw",
                f"has the type {types.max():g}, and type_map.raw names only {len(names)} types, "
                f"numbered from 0: {list(names)!r:.80}. Correct one of the two files. Names are "
                "separated by spaces or lines.",
            )
    return types.astype(np.int32), names


def _read_set(
    source: SystemSource,
    folder: str,
    shapes: dict[str, tuple[int, ...]],
    fill_values: dict[str, Any],
) -> dict[str, Array]:
    """Reads the arrays of one `set.*` folder. `shapes` gives each array's shape for one frame."""
    arrays: dict[str, Array] = {}
    for name, shape in shapes.items():
        file = f"{folder}/{name}.npy"
        size = int(np.prod(shape))
        if name in fill_values and file not in source.files:
            arrays[name] = np.full((len(arrays["coord"]), *shape), fill_values[name])
            continue
        if name == "box" and file not in source.files:
            raise source.error(
                file,
                "is missing. Add it, or add an empty file named nopbc if the system is not "
                "periodic.",
            )
        array = source.read(file)
        if array.dtype.kind not in "fiu":
            raise source.error(
                file, f"holds {array.dtype.name}, expected real numbers. Convert it."
            )
        frames = len(arrays["coord"]) if arrays else array.size // size
        # An array may have adjacent dimensions flattened, but not swapped.
        valid_products = np.cumprod((1, frames, *((3, 3) if name in ("box", "virial") else shape)))
        if (
            array.size != frames * size
            or not np.isin(np.cumprod(array.shape), valid_products).all()
        ):
            count = f"{frames}" if arrays else "frames"
            raise source.error(
                file,
                f"has the shape {array.shape}, and needs ({count}, {size}) for "
                f"{shapes['coord'][0]} atoms. Check it against type.raw and the other arrays.",
            )
        array = array.reshape(frames, *shape)
        arrays[name] = array
        _refuse_frames(source, file, ~np.isfinite(array), "has a NaN or an infinity")
        if name == "box":
            volumes = np.linalg.det(array.reshape(-1, 3, 3).astype(np.float64))
            hint = "" if source.data_format else " (a non-periodic system needs a file nopbc)"
            _refuse_frames(source, file, abs(volumes) < 1e-6, f"has a cell of no volume{hint}")
        if name in ("atom_pref", "numb_copy"):
            _refuse_frames(source, file, array < 0, "has a negative number")
    return arrays


def _refuse_frames(source: SystemSource, file: str, is_invalid: Array, problem: str) -> None:
    if is_invalid.any():
        frame = np.argwhere(is_invalid)[0, 0]
        raise source.error(
            file, f"{problem} in frame {frame}, counting from 0. Correct or remove that frame."
        )
