"""Finding systems and reading their files: in folders, in HDF5, and through dpdata."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.extras import require
from tenon.md.training.errors import InputError

_LFS_POINTER = b"version https://git-lfs"
# Deflate packs no tighter, so a larger array is not really in its file.
_MAX_COMPRESSION = 1100
_FORMATS = {".xyz": "extxyz", ".extxyz": "extxyz"}


@dataclass(frozen=True)
class Source:
    """A system in DeePMD-kit's layout, wherever it is kept."""

    name: str
    # For each path in it, as `set.000/coord.npy`, what reads it. Text is read as its words.
    files: dict[str, Callable[[], Array]]

    def error(self, file: str, fault: str) -> InputError:
        return InputError(f"system {self.name}: {file} {fault}")

    def read(self, file: str) -> Array:
        if file not in self.files:
            raise self.error(file, "is missing. Add it.")
        try:
            return self.files[file]()
        except (OSError, ValueError, EOFError, KeyError, TypeError, OverflowError) as error:
            raise self.error(file, f"cannot be read ({error}). Write it again.") from None


def find_sources(path: str, beside: Path, data_format: str | None = None) -> Iterator[Source]:
    """The systems at or below `path`, by name. Read each before asking for the next.

    A relative path starts at the working folder, or else at `beside`.
    """
    cuts = [len(path), *(place for place, letter in enumerate(path) if letter == "#")]
    places = [(start / path[:cut], path[cut + 1 :]) for start in (Path(), beside) for cut in cuts]
    places = [
        (file, group) for file, group in places if file.is_file() or (not group and file.exists())
    ]
    if not places:
        raise InputError(f"system {path}: there is no such folder or file. Check the path.")
    file, group = places[0]
    if file.is_dir() and (not data_format or any(file.rglob("set.*/coord.npy"))):
        sources = _in_folder(file)
    elif file.is_file() and _start(file).startswith(b"\x89HDF"):
        sources = _in_hdf5(file, group)
    else:
        sources = _through_dpdata(file, data_format or _FORMATS.get(file.suffix.lower(), "auto"))
    source = None
    for source in sources:
        yield source
    if source is None:
        raise InputError(
            f"system {path}: there is no type.raw in it or below it. "
            "Check the path, or name dpdata's format with --format."
        )


def _start(file: Path) -> bytes:
    with file.open("rb") as stream:
        start = stream.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise InputError(f"{file} is a Git LFS pointer. Run `git lfs pull`.")
    return start


def _read_file(file: Path) -> Array:
    start = _start(file)
    if file.suffix.lower() != ".npy":
        lines = file.read_text("utf-8-sig").splitlines()
        return np.array([word for line in lines for word in line.partition("#")[0].split()], str)
    if not start.startswith(b"\x93NUMPY"):
        raise ValueError("it is not a NumPy file")
    # Mapping it compares its header with its length before anything is allocated.
    return np.array(np.load(file, mmap_mode="r"), order="C")


def _in_folder(top: Path) -> Iterator[Source]:
    seen = set()
    for name, folders, files in os.walk(top, followlinks=True):
        folder = Path(name)
        sets = [inner for inner in folders if inner.startswith("set.")]
        is_new = folder.resolve() not in seen
        seen.add(folder.resolve())
        folders[:] = sorted(set(folders) - set(sets)) if is_new else []
        if is_new and ("type.raw" in map(str.lower, files) or sets):
            paths = [folder / file for file in files]
            paths += [path for inner in sets for path in (folder / inner).iterdir()]
            readers: dict[str, Callable[[], Array]] = {
                path.relative_to(folder).as_posix().lower(): functools.partial(_read_file, path)
                for path in paths
            }
            yield Source(str(folder), readers)


def _in_hdf5(file: Path, top: str) -> Iterator[Source]:
    h5py = require("h5py", "md", "Reading HDF5")

    def read(item: Any) -> Array:
        if item.nbytes > _MAX_COMPRESSION * file.stat().st_size:
            raise ValueError("it is larger than its file can hold")
        return np.asarray(item[()], order="C")

    def read_words(item: Any) -> Array:
        words = read(item).ravel().tolist()
        return np.array([x.decode() if isinstance(x, bytes) else str(x) for x in words], str)

    def source(group: Any) -> Source:
        items = dict(group.items())
        for name in [name for name in items if name.startswith("set.")]:
            items |= {f"{name}/{inner}": item for inner, item in items[name].items()}
        readers: dict[str, Callable[[], Array]] = {
            name: functools.partial(read if name.endswith(".npy") else read_words, item)
            for name, item in items.items()
        }
        return Source(f"{file}#{group.name}", readers)

    try:
        with h5py.File(file, "r") as opened:
            names: list[str] = []
            opened[top or "/"].visit(names.append)
            for path in sorted(map(Path, names)):
                if path.name == "type.raw":
                    yield source(opened[top or "/"][str(path.parent)])
    except (OSError, KeyError, AttributeError) as error:
        raise InputError(f"{file}: cannot be read ({error}). Check it, and its group.") from None


def _in_xyz(dpdata: Any, file: Path) -> list[Any]:
    """By itself dpdata joins all frames of a formula, though some be open or have no virial."""
    reader, kinds = dpdata.system.load_format("extxyz"), defaultdict[Any, Any](dpdata.MultiSystems)
    for part in reader.from_multi_systems(str(file)):
        frame = dpdata.LabeledSystem().from_fmt_obj(reader, part)
        frame.sort_atom_names()
        kinds[frame.nopbc, "virials" in frame.data].append(frame)
    return [system for kind in kinds.values() for system in kind]


def _through_dpdata(file: Path, data_format: str) -> Iterator[Source]:
    dpdata = require("dpdata", "md", f"Reading {file}")
    try:
        if data_format == "extxyz":
            systems = _in_xyz(dpdata, file)
        else:
            systems = [dpdata.LabeledSystem(str(file), fmt=data_format)]
    except Exception as error:
        raise InputError(
            f"system {file}: dpdata cannot read it as {data_format} ({error!r:.200}). "
            "Check the file, or name its format with --format."
        ) from None
    if not systems:
        raise InputError(f"system {file}: it has no frames. Leave it out.")
    for system in systems:
        arrays = {
            "type.raw": system["atom_types"].astype(str),
            "type_map.raw": system["atom_names"],
        }
        arrays |= {"nopbc": ()} if system.nopbc else {"set.000/box.npy": system["cells"]}
        names = {"coord": "coords", "energy": "energies", "force": "forces", "virial": "virials"}
        for ours, theirs in names.items():
            if theirs in system.data:
                arrays[f"set.000/{ours}.npy"] = system[theirs]
        yield Source(
            f"{file}#{system.formula}" if len(systems) > 1 else str(file),
            {name: functools.partial(np.asarray, array) for name, array in arrays.items()},
        )
