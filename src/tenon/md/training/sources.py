"""Finds systems and reads their files: in folders, in HDF5 or xyz files, or through dpdata."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.extras import require
from tenon.importers.formats import FAILED_DOWNLOADS, FileFormat, detect_format
from tenon.md.training.errors import InputError
from tenon.md.training.xyz import read_xyz

# Deflate cannot compress by more than this, so an array that claims more is not really in its file.
_MAX_COMPRESSION = 1100
_DUMP_HEADER_BYTES = 4096
# DeePMD-kit's layout with a text file for each array, and no sets.
_RAW_FORMAT = "deepmd/raw"
_XYZ_SUFFIXES = (".xyz", ".extxyz", ".exyz")
# The names that dpdata has for extended xyz.
_XYZ_FORMATS = ("extxyz", "xyz", "quip/gap/xyz", "gpumd/xyz", "nequip/xyz", "mace/xyz")
# The arrays that dpdata supplies, with its names for them.
_DPDATA_NAMES = {"coord": "coords", "energy": "energies", "force": "forces", "virial": "virials"}
_XYZ_LOCATIONS = {
    "energy": "the key `energy`",
    "force": "the property `force` or `forces`",
    "virial": "the keys `virial` and `stress`",
}


def where_expected(name: str, data_format: str | None) -> str:
    """Says where the array `name` was looked for, in data of that format or of none."""
    if data_format is None:
        return f"looked for set.*/{name}.npy"
    if data_format == _RAW_FORMAT:
        return f"looked for {name}.raw"
    if name not in _DPDATA_NAMES:
        return f"Tenon reads {name} only from the deepmd/npy, deepmd/hdf5 and deepmd/raw formats"
    if data_format == "extxyz" and name in _XYZ_LOCATIONS:
        return f"looked for {_XYZ_LOCATIONS[name]}"
    return f"dpdata found none in the format {data_format}"


@dataclass(frozen=True)
class SystemSource:
    """A system's files under their names in DeePMD-kit's layout, wherever they are stored."""

    name: str
    # Maps a path such as `set.000/coord.npy` to a function that reads it. A text file is read as an
    # array of its words.
    files: dict[str, Callable[[], Array]]
    # The format of the file that held the system, or None for DeePMD-kit's own layouts.
    data_format: str | None = None

    def error(self, file: str, problem: str) -> InputError:
        if self.data_format == _RAW_FORMAT:
            file = f"{Path(file).stem}.raw"
        elif self.data_format:
            # A system in another format has no such file, so the message names the quantity.
            file = f"its {Path(file).stem} data"
        return InputError(f"system {self.name}: {file} {problem}")

    def read(self, file: str) -> Array:
        if file not in self.files:
            if self.data_format not in (None, _RAW_FORMAT):
                where = where_expected(Path(file).stem, self.data_format)
                raise self.error(file, f"is missing ({where}). Convert the system, and add it.")
            raise self.error(file, "is missing. Add it.")
        try:
            return self.files[file]()
        except InputError:
            raise
        except UnicodeDecodeError:
            raise self.error(file, "is not UTF-8 text. Save it in that encoding.") from None
        except Exception as error:
            # NumPy and h5py raise many types of error for a damaged file.
            raise self.error(file, f"cannot be read ({error}). Write it again.") from None


def _resolve_path(path: str, base_folder: Path) -> tuple[Path, str]:
    """Splits `FILE#GROUP` into an existing path and an HDF5 group, which may be empty.

    A relative path is looked up in the working folder, and then in `base_folder`.
    """
    # A file's name may itself contain a `#`, so every split is tried.
    cuts = [len(path), *(index for index, letter in enumerate(path) if letter == "#")]
    for start in (Path(), base_folder):
        for cut in cuts:
            file = start / path[:cut]
            group = path[cut + 1 :]
            if file.is_file() or (not group and file.exists()):
                return file, group
    raise InputError(f"system {path}: there is no such folder or file. Check the path.")


def find_sources(
    path: str, base_folder: Path, data_format: str | None = None, labels: Collection[str] = ()
) -> Iterator[SystemSource]:
    """Yields the systems at or below `path`, sorted by name.

    Read each system before taking the next, since an HDF5 file is open only meanwhile. `labels`
    are those that the caller will read.
    """
    file, group = _resolve_path(path, base_folder)
    if file.is_dir() and (not data_format or any(file.rglob("set.*/coord.npy"))):
        sources = _find_in_folder(file)
    elif file.is_dir() and data_format == _RAW_FORMAT:
        sources = map(_with_raw_arrays, _find_in_folder(file))
    elif file.is_file() and _detect_data_format(file) is FileFormat.HDF5:
        sources = _find_in_hdf5(file, group)
    elif data_format in _XYZ_FORMATS or (not data_format and file.suffix.lower() in _XYZ_SUFFIXES):
        sources = _find_in_xyz(file, labels)
    else:
        sources = _read_with_dpdata(file, data_format or "auto")
    source = None
    for source in sources:
        yield source
    if source is None:
        raise InputError(
            f"system {path}: there is no type.raw in it or below it. "
            "Check the path, or name dpdata's format with --format."
        )


def _detect_data_format(file: Path) -> FileFormat:
    """Returns the file's format, and refuses a file left by a failed download."""
    file_format = detect_format(file)
    if file_format in FAILED_DOWNLOADS:
        raise InputError(f"{file} is {file_format.description}. {file_format.remedy}")
    return file_format


def _read_file(file: Path) -> Array:
    file_format = _detect_data_format(file)
    if file.suffix.lower() != ".npy":
        lines = file.read_text("utf-8-sig").splitlines()
        return np.array([word for line in lines for word in line.partition("#")[0].split()], str)
    if file_format is not FileFormat.NUMPY_ARRAY:
        raise ValueError("it is not a NumPy file")
    # Memory-mapping checks the header's shape against the file's length before allocating anything.
    return np.array(np.load(file, mmap_mode="r"), order="C")


def _find_in_folder(top: Path) -> Iterator[SystemSource]:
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
            yield SystemSource(str(folder), readers)


def _with_raw_arrays(source: SystemSource) -> SystemSource:
    """Returns a folder's system with its text files, such as `coord.raw`, as one set of arrays."""
    files = dict(source.files)
    for path in Path(source.name).iterdir():
        if path.suffix.lower() == ".raw":
            files[f"set.000/{path.stem.lower()}.npy"] = functools.partial(_read_raw_array, path)
    return SystemSource(source.name, files, _RAW_FORMAT)


def _read_raw_array(file: Path) -> Array:
    _detect_data_format(file)
    # NumPy only warns of a file without numbers.
    with warnings.catch_warnings(action="error", category=UserWarning):
        return np.loadtxt(file, ndmin=1, encoding="utf-8-sig")


def _find_in_hdf5(file: Path, top: str) -> Iterator[SystemSource]:
    h5py = require("h5py", "md", "Reading HDF5")

    def read(item: Any) -> Array:
        if item.nbytes > _MAX_COMPRESSION * file.stat().st_size:
            raise ValueError("it is larger than its file can hold")
        return np.asarray(item[()], order="C")

    def read_words(item: Any) -> Array:
        words = read(item).ravel().tolist()
        return np.array([x.decode() if isinstance(x, bytes) else str(x) for x in words], str)

    def source(group: Any) -> SystemSource:
        items = dict(group.items())
        for name in [name for name in items if name.startswith("set.")]:
            items |= {f"{name}/{inner}": item for inner, item in items[name].items()}
        readers: dict[str, Callable[[], Array]] = {
            name: functools.partial(read if name.endswith(".npy") else read_words, item)
            for name, item in items.items()
        }
        return SystemSource(f"{file}#{group.name}", readers)

    try:
        with h5py.File(file, "r") as opened:
            names: list[str] = []
            opened[top or "/"].visit(names.append)
            for path in sorted(map(Path, names)):
                if path.name == "type.raw":
                    yield source(opened[top or "/"][str(path.parent)])
    except Exception as error:
        raise InputError(f"{file}: cannot be read ({error}). Check it, and its group.") from None


def _source_of_arrays(
    name: str, types: Array, type_map: Sequence[str], arrays: Mapping[str, Array], data_format: str
) -> SystemSource:
    files: dict[str, Any] = {"type.raw": types.astype(str)}
    if type_map:
        files["type_map.raw"] = type_map
    files |= {f"set.000/{stem}.npy": array for stem, array in arrays.items()}
    if "box" not in arrays:
        files["nopbc"] = ()
    readers = {path: functools.partial(np.asarray, array) for path, array in files.items()}
    return SystemSource(name, dict(readers), data_format)


def _find_in_xyz(file: Path, labels: Collection[str]) -> Iterator[SystemSource]:
    systems = read_xyz(file, labels)
    if not systems:
        raise InputError(f"system {file}: it has no frames. Leave it out.")
    for formula, type_map, types, arrays in systems:
        name = f"{file}#{formula}" if len(systems) > 1 else str(file)
        yield _source_of_arrays(name, types, type_map, arrays, "extxyz")


def _check_lammps_dump(file: Path) -> None:
    """Refuses a LAMMPS dump that dpdata would misread. Any other file passes."""
    with file.open("rb") as stream:
        head = stream.read(_DUMP_HEADER_BYTES)
    if found := re.search(rb"ITEM: (BOX BOUNDS.* [fsm]{2}|ATOMS.* element)\b[ -~]*", head):
        raise InputError(
            f"system {file}: it has {found[0].decode(errors='replace')!r:.80}, and dpdata ignores "
            "a dump's element column and its non-periodic boundaries. Convert the file to "
            "extended xyz, as `ase convert` does."
        )


def _read_with_dpdata(file: Path, data_format: str) -> Iterator[SystemSource]:
    dpdata = require("dpdata", "md", f"Reading {file}")
    if file.is_file():
        _check_lammps_dump(file)
    try:
        try:
            system = dpdata.LabeledSystem(str(file), fmt=data_format)
        except NotImplementedError:
            # This format has no labels, like a POSCAR file or a LAMMPS dump.
            system = dpdata.System(str(file), fmt=data_format)
    except Exception as error:
        raise InputError(
            f"system {file}: dpdata cannot read it as {data_format} ({error!r:.200}). "
            "Check the file, or name its format with --format."
        ) from None
    arrays = {name: system[key] for name, key in _DPDATA_NAMES.items() if key in system.data}
    if not system.nopbc:
        arrays["box"] = system["cells"]
    types, type_map = system["atom_types"], system["atom_names"]
    # dpdata makes up these names for a file that only numbers its types.
    if all(name.lower() == f"type_{index}" for index, name in enumerate(type_map)):
        type_map = []
    yield _source_of_arrays(str(file), types, type_map, arrays, data_format)
