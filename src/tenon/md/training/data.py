"""Systems: frames of the same atoms, with their labels, checked as they are read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.md.config import MAX_TYPES
from tenon.md.training.errors import InputError
from tenon.md.training.sources import Source, find_sources

T = TypeVar("T")
_ATOMS_AT_ONCE = 4096


@dataclass(frozen=True)
class System:
    name: str
    # Each atom's place in `names`, or in the model's types if the system has no names.
    types: Array
    names: tuple[str, ...] | None
    # By the name of their files. The first axis is the frame. An open system has no `box`.
    arrays: dict[str, Array]

    @property
    def frames(self) -> int:
        return len(self.arrays["coord"])

    @property
    def atoms(self) -> int:
        return len(self.types)

    def part(self, frames: Array | slice) -> System:
        arrays = {name: array[frames] for name, array in self.arrays.items()}
        return System(self.name, self.types, self.names, arrays)

    def take(self, frames: Array | slice) -> dict[str, Array]:
        return {name: array[frames].astype(np.float64) for name, array in self.arrays.items()}

    def map(self, function: Callable[[dict[str, Array]], T]) -> Iterator[T]:
        """`function` of the arrays of a few frames at a time."""
        count = max(_ATOMS_AT_ONCE // self.atoms, 1)
        for first in range(0, self.frames, count):
            try:
                yield function(self.take(slice(first, first + count)))
            except ArgumentError as error:
                counting = f", counting from its frame {first}" * bool(first)
                raise InputError(f"system {self.name}: coord.npy{counting}: {error}") from None

    def under(self, type_map: Sequence[str]) -> System:
        """The same system, with its types numbered as a model numbers them."""
        places = np.zeros(self.types.max() + 1, np.int32)
        for kind in np.unique(self.types):
            if self.names is None and kind >= len(type_map):
                raise InputError(
                    f"system {self.name}: type.raw has the type {kind}, and the model has only "
                    f"{len(type_map)} types, from 0. Correct it, or add a type_map.raw."
                )
            name = type_map[kind] if self.names is None else self.names[kind]
            if name not in type_map:
                raise InputError(
                    f"system {self.name}: type_map.raw has {name}, which is not in the model's "
                    f"type_map ({', '.join(type_map)}). Add it there, or leave the system out."
                )
            places[kind] = type_map.index(name)
        return System(self.name, places[self.types], tuple(type_map), self.arrays)


def label_shapes(atoms: int) -> dict[str, tuple[int, ...]]:
    """For one frame."""
    return {
        "energy": (),
        "force": (atoms, 3),
        "virial": (9,),
        "atom_pref": (atoms,),
        "numb_copy": (),
    }


def read_systems(
    paths: Iterable[str],
    labels: Collection[str] = (),
    parameters: tuple[int, int] = (0, 0),
    beside: Path = Path(),
    data_format: str | None = None,
) -> list[System]:
    """The systems at or below `paths`, with those of `labels` that each has.

    `parameters` is how many the model needs for a frame, and for an atom.
    """
    sources = (source for path in paths for source in find_sources(path, beside, data_format))
    return [_system(source, labels, *parameters) for source in sources]


def common_names(systems: Sequence[System]) -> tuple[str, ...] | None:
    """The names of the types, for a model that is given none and so keeps the systems' numbers."""
    longest = max(systems, key=lambda system: len(system.names or ()))
    for system in systems:
        if system.names and longest.names and system.names != longest.names[: len(system.names)]:
            raise InputError(
                f"system {system.name}: type_map.raw differs from that of {longest.name}. "
                "Give the model a type_map."
            )
    return longest.names


def _system(source: Source, labels: Collection[str], fparam: int, aparam: int) -> System:
    sets = sorted({file.partition("/")[0] for file in source.files if "/" in file})
    if not sets:
        raise source.error(
            "set.000/coord.npy", "is missing. For text files, add --format deepmd/raw."
        )
    if f"{sets[0]}/real_atom_types.npy" in source.files:
        raise source.error(
            f"{sets[0]}/real_atom_types.npy",
            "makes this mixed-type data, which Tenon does not read. Split it by formula: "
            'dpdata.MultiSystems().load_systems_from_file(FOLDER, fmt="deepmd/npy/mixed")'
            ".to_deepmd_npy(OUT).",
        )
    types, names = _types(source)
    atoms = len(types)
    shapes: dict[str, tuple[int, ...]] = {"coord": (atoms, 3)}
    if "nopbc" not in source.files:
        shapes["box"] = (9,)
    if fparam:
        shapes["fparam"] = (fparam,)
    if aparam:
        shapes["aparam"] = (atoms, aparam)
    for label in labels:
        if any(f"{folder}/{label}.npy" in source.files for folder in sets):
            shapes[label] = label_shapes(atoms)[label]
    parts = [_set(source, folder, shapes) for folder in sets]
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in shapes}
    if not len(arrays["coord"]):
        raise source.error(f"{sets[0]}/coord.npy", "has no frames. Leave the system out.")
    return System(source.name, types, names, arrays)


def _types(source: Source) -> tuple[Array, tuple[str, ...] | None]:
    words, names, types = source.read("type.raw"), None, np.zeros(0)
    with contextlib.suppress(ValueError):
        types = words.astype(np.float64)
    if not len(types) or not np.isin(types, range(MAX_TYPES)).all():
        raise source.error(
            "type.raw",
            f"needs a whole number from 0 to {MAX_TYPES - 1} for each atom. Correct it.",
        )
    if "type_map.raw" in source.files:
        names = tuple(source.read("type_map.raw").tolist())
        if types.max() >= len(names):
            raise source.error(
                "type.raw",
                f"has the type {types.max():g}, and type_map.raw names {len(names)} types, "
                "from 0. Correct one of them.",
            )
    return types.astype(np.int32), names


def _set(source: Source, folder: str, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, shape in shapes.items():
        file, size = f"{folder}/{name}.npy", int(np.prod(shape))
        if name == "box" and file not in source.files:
            raise source.error(file, "is missing. Add it, or an empty file nopbc if it is open.")
        array = source.read(file)
        if array.dtype.kind not in "fiu":
            raise source.error(file, f"holds {array.dtype.name}. Save real numbers.")
        frames = len(arrays["coord"]) if arrays else array.size // size
        # Axes may be joined, but not swapped.
        splits = np.cumprod((1, frames, *((3, 3) if name in ("box", "virial") else shape)))
        if array.size != frames * size or not np.isin(np.cumprod(array.shape), splits).all():
            count = f"{frames}" if arrays else "frames"
            raise source.error(
                file,
                f"has the shape {array.shape}, and needs ({count}, {size}) for "
                f"{shapes['coord'][0]} atoms. Check it against type.raw and the other arrays.",
            )
        array = arrays[name] = array.reshape(frames, *shape)
        _refuse_frames(source, file, ~np.isfinite(array), "has a NaN or an infinity")
        if name == "box":
            volumes = np.linalg.det(array.reshape(-1, 3, 3).astype(np.float64))
            _refuse_frames(
                source,
                file,
                abs(volumes) < 1e-6,
                "has a cell of no volume (open systems need a file nopbc)",
            )
        if name in ("atom_pref", "numb_copy"):
            _refuse_frames(source, file, array < 0, "has a negative number")
    return arrays


def _refuse_frames(source: Source, file: str, wrong: Array, fault: str) -> None:
    if wrong.any():
        frame = np.argwhere(wrong)[0, 0]
        raise source.error(file, f"{fault} in frame {frame}, from 0. Correct or remove that frame.")
