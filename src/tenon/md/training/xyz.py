"""Reads extended xyz files, as ASE, GPUMD, MACE and QUIP write them.

ASE parses each frame. This module decides which keys are the labels, since the programs spell them
differently. `docs/extended-xyz.md` gives the rules.
"""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import Array
from tenon.core.extras import require
from tenon.md.config import MAX_RCUT
from tenon.md.frames import periodic_box
from tenon.md.training.errors import InputError

# A label's key is one of its names, alone or with a tag before or after it, as in `REF_energy`.
_LABEL_NAMES = {
    "energy": "energy",
    "force": "forces?",
    "virial": "virials?",
    "stress": "stress(?:es)?",
}
# These tags mark reference data. Any other tag counts only in a frame that has none of these.
_REFERENCE_TAGS = {"", "ref", "dft"}
# In this order, these keys give the energy of a frame that has no other.
_OTHER_ENERGY_KEYS = ("free_energy", "totenergy", "total_energy", "energies")
# The indices into a Voigt vector (xx, yy, zz, yz, xz, xy) of a flattened 3 x 3 matrix's elements.
_FROM_VOIGT = [0, 5, 4, 5, 1, 3, 4, 3, 2]
# ASE insists on nine numbers for these keys, and in this spelling only. `_MARK` hides them from it.
_ASE_MATRIX_KEYS = re.compile(r"(?<!\S)(Lattice|virial|stress)(?=\s*=)")
_MARK = "\0"
_DEFAULT_COLUMNS = "species:S:1:pos:R:3"
# Maps the name of a unit, in lower case, to its name in `ase.units`.
_UNITS = {
    **dict.fromkeys(("hartree", "ha", "au", "a.u."), "Hartree"),
    **dict.fromkeys(("angstrom", "ang", "ang.", "a", "å"), "Ang"),
    **dict.fromkeys(("rydberg", "ry"), "Ry"),
    **{name.lower(): name for name in ("eV", "kcal", "kJ", "mol", "Bohr", "nm", "GPa", "bar")},
    "pa": "Pascal",
}


class XyzSystem(NamedTuple):
    """The frames of a file that have the same formula, periodicity and labels."""

    formula: str
    type_map: list[str]
    types: Array
    # The arrays by their names in DeePMD-kit's layout, with the frame as the first dimension.
    arrays: dict[str, Array]


class _Frame(NamedTuple):
    species: list[str]
    arrays: dict[str, Array]


class _FrameError(ValueError):
    """A problem with one frame, with its remedy."""


def read_xyz(file: Path, labels: Collection[str]) -> list[XyzSystem]:
    """Returns the file's systems. A label that is unclear is an error only if it is in `labels`."""
    groups: dict[Any, dict[Any, list[_Frame]]] = {}
    type_map: dict[str, None] = {}
    for line_number, lines in _split_frames(file):
        try:
            frame = _read_frame(lines, labels)
        except _FrameError as error:
            raise InputError(f"system {file}: the frame at line {line_number} {error}") from None
        formula = tuple(sorted(frame.species))
        type_map |= dict.fromkeys(formula)
        groups.setdefault(frozenset(frame.arrays), {}).setdefault(formula, []).append(frame)
    return [
        _join_frames(frames, list(type_map))
        for by_formula in groups.values()
        for frames in by_formula.values()
    ]


def _split_frames(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yields each frame's line number and lines. ASE alone would stop at a blank line, silently."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        numbered = enumerate(stream, 1)
        for line_number, line in numbered:
            if not line.strip():
                continue
            if not re.fullmatch("0*[1-9][0-9]{0,9}", line.strip()):
                raise InputError(
                    f"system {file}: line {line_number} should give a frame's number of atoms, and "
                    f"is {line.strip()!r:.60}. Check that line, and the previous frame's number. "
                    "The file must be UTF-8 text."
                )
            atoms = int(line)
            lines = [text for _, text in itertools.islice(numbered, atoms + 1)]
            if len(lines) <= atoms:
                raise InputError(
                    f"system {file}: the frame at line {line_number} has {atoms} atoms, and the "
                    f"file ends after {len(lines[1:])}. Remove that frame, or copy the file again."
                )
            yield line_number, lines


def _parse_frame(lines: list[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Returns the values of a frame's comment line and its columns, under the file's own keys."""
    extxyz = require("ase.io.extxyz", "md", "Reading an xyz file")
    try:
        parsed = extxyz.key_val_str_to_dict(_ASE_MATRIX_KEYS.sub(rf"\1{_MARK}", lines[0]))
    except (ValueError, LookupError, RecursionError) as error:
        raise _FrameError(
            f"has a comment line that cannot be read ({error}). Correct it."
        ) from None
    keys = {key.removesuffix(_MARK): value for key, value in parsed.items()}
    properties_key = _find_key(keys, "properties")
    layout = str(keys[properties_key]) if properties_key else _DEFAULT_COLUMNS
    if not re.fullmatch(r"([^:]+:[RISL]:[1-9][0-9]{0,8}(:|$))+", layout, re.IGNORECASE):
        raise _FrameError(
            f"has {properties_key}={layout:.80}, expected NAME:TYPE:COUNT for each property, as in "
            f"{_DEFAULT_COLUMNS}. Correct it."
        )
    fields = layout.rstrip(":").split(":")
    names = fields[::3]
    width = sum(map(int, fields[2::3]))
    for line in lines[1:]:
        if len(line.split()) != width:
            raise _FrameError(
                f"has the atom {line.strip()!r:.80}, expected {width} columns for Properties="
                f"{layout:.120}. Correct the line, the key Properties or the number of atoms."
            )
    # ASE gets numbered columns and a dummy element, so that it interprets none of the names.
    fields[::3] = [f"column{index}_" for index in range(len(names))]
    fields[1::3] = map(str.upper, fields[1::3])
    text = f"{len(lines) - 1}\nProperties=Z:I:1:{':'.join(fields)}\n"
    text += "".join(f"0 {line}" for line in lines[1:])
    try:
        atoms = next(extxyz.read_xyz(io.StringIO(text), 0))
    except (ValueError, OverflowError, OSError) as error:
        raise _FrameError(
            f"has an atom that does not fit Properties={layout:.120} ({error}). Correct it."
        ) from None
    return keys, {name: atoms.arrays[key] for name, key in zip(names, fields[::3], strict=True)}


def _find_key(values: Mapping[str, Any], *patterns: str) -> str | None:
    """Returns the key that matches the first pattern that any does, in any case."""
    for pattern in patterns:
        found = [key for key in values if re.fullmatch(pattern, key, re.IGNORECASE)]
        for other in found[1:]:
            if not np.array_equal(values[found[0]], values[other]):
                raise _FrameError(
                    f"has both `{found[0]}` and `{other}`, and they differ. Remove the one that "
                    "Tenon should not read, or give it a name such as `unused`."
                )
        if found:
            return found[0]
    return None


def _numbers(values: Mapping[str, Any], key: str, *sizes: int) -> Array:
    """Returns the value of `key` as a float64 vector, which must have one of the `sizes`."""
    array = np.ravel(values[key])
    if array.dtype.kind not in "fi" or array.size not in sizes:
        raise _FrameError(
            f"has `{key}` = {' '.join(map(str, array[:9])):.80}, expected "
            f"{' or '.join(map(str, sizes))} number(s). Correct it; several values in the comment "
            "line need straight quotes around them."
        )
    return array.astype(np.float64)


def _read_frame(lines: list[str], labels: Collection[str]) -> _Frame:
    keys, columns = _parse_frame(lines)
    atoms = len(lines) - 1
    position_key = _find_key(columns, "pos|positions?")
    if position_key is None:
        raise _FrameError("has no `pos` among its Properties. Give the positions that name.")
    arrays = {"coord": _numbers(columns, position_key, 3 * atoms).reshape(atoms, 3)}
    cell, pbc = _read_cell(keys)
    box = periodic_box(cell, pbc, np.nan_to_num(arrays["coord"]), MAX_RCUT)
    if box is not None:
        arrays["box"] = box
    reader = _LabelReader(keys, columns, atoms, abs(np.linalg.det(cell)))
    for label, read in (
        ("energy", reader.energy),
        ("force", reader.force),
        ("virial", reader.virial),
    ):
        try:
            value = read()
        except _FrameError:
            if label in labels:
                raise
            continue
        if value is not None:
            arrays[label] = value
    return _Frame(_read_species(columns), arrays)


def _read_species(columns: Mapping[str, Array]) -> list[str]:
    symbols = require("ase.data", "md", "Reading an xyz file").chemical_symbols
    key = _find_key(columns, "species|symbols?|elements?", "z|numbers")
    if key is None or columns[key].ndim > 1:
        raise _FrameError("has no `species` among its Properties. Give the elements that name.")
    # Files also give elements in capitals, or as atomic numbers. Any other name stays as it is.
    words = list(map(str, columns[key].tolist()))
    names = {word: word.capitalize() for word in set(words) if word.capitalize() in symbols}
    if columns[key].dtype.kind == "i":
        names = {str(number): symbol for number, symbol in enumerate(symbols)}
    return [names.get(word, word) for word in words]


def _read_cell(keys: Mapping[str, Any]) -> tuple[Array, Array]:
    """Returns the lattice vectors as rows, and whether the frame is periodic along each."""
    lattice_key = _find_key(keys, "lattice")
    cell = np.zeros((3, 3))
    if lattice_key:
        cell = _numbers(keys, lattice_key, 9).reshape(3, 3)
        if not np.isfinite(cell).all():
            raise _FrameError(f"has a NaN or an infinity in `{lattice_key}`. Correct it.")
    elif (other := _find_key(keys, "(.*[^a-z])?(lattice|cell|box)")) and np.size(keys[other]) > 1:
        raise _FrameError(
            f"has `{other}` and no `Lattice`, so Tenon cannot tell whether it is periodic. Give "
            "the three lattice vectors as `Lattice`, or remove the key."
        )
    pbc_key = _find_key(keys, "pbc")
    if pbc_key is None:
        return cell, np.full(3, cell.any())
    flags = " ".join(map(str, np.ravel(keys[pbc_key]))).lower().split()
    if len(flags) not in (1, 3) or not set(flags) <= {"t", "true", "1", "f", "false", "0"}:
        raise _FrameError(f'has `{pbc_key}` = {" ".join(flags):.60}. Write it as in pbc="T T F".')
    pbc = np.broadcast_to(np.isin(flags, ["t", "true", "1"]), 3)
    if not cell[pbc].any(1).all():
        raise _FrameError(
            f"is periodic by its `{pbc_key}` along an axis for which `Lattice` gives no vector. "
            "Correct one of the two keys."
        )
    return cell, pbc


class _LabelReader:
    """Finds one frame's labels, in eV and Å. Each method returns None if there is no such label."""

    def __init__(
        self, keys: Mapping[str, Any], columns: Mapping[str, Array], atoms: int, volume: float
    ) -> None:
        self._columns = columns
        self._atoms = atoms
        self._volume = volume
        force_tags = _tags(columns, "force")
        is_reference = _REFERENCE_TAGS & (force_tags | _tags(keys, "energy"))
        self._tags = _REFERENCE_TAGS if is_reference or not force_tags else force_tags
        # Beside the labels there may be a model's predictions, such as `MACE_stress`.
        other_tags = force_tags - self._tags
        predictions = _tagged_pattern("virial", other_tags), _tagged_pattern("stress", other_tags)
        self._keys = {
            key: value
            for key, value in keys.items()
            if not re.fullmatch("|".join(predictions), key, re.IGNORECASE)
        }

    def _pattern(self, label: str) -> str:
        return _tagged_pattern(label, self._tags)

    def energy(self) -> Array | None:
        key = _find_key(self._keys, self._pattern("energy"), "energy", *_OTHER_ENERGY_KEYS)
        if key is None:
            _refuse_lookalike(self._keys, "energ", "energy", 1)
            return None
        return np.asarray(_numbers(self._keys, key, 1)[0] * self._unit("energy"))

    def force(self) -> Array | None:
        key = _find_key(self._columns, self._pattern("force"))
        if key is None:
            _refuse_lookalike(self._columns, "force|frc|grad", "forces", 3 * self._atoms)
            return None
        return _numbers(self._columns, key, 3 * self._atoms).reshape(-1, 3) * self._unit("force")

    def virial(self) -> Array | None:
        if key := _find_key(self._keys, self._pattern("virial")):
            # Six numbers are refused, because programs disagree about their order.
            return _numbers(self._keys, key, 9) * self._unit("energy")
        key = _find_key(self._keys, self._pattern("stress"))
        if key is None:
            _refuse_lookalike(self._keys, "virial", "virial", 6, 9)
            _refuse_lookalike(self._keys, "stress", "stress", 6, 9)
            return None
        if not self._volume:
            return None
        stress = _numbers(self._keys, key, 9, 6) * self._unit("stress")
        return -self._volume * (stress[_FROM_VOIGT] if len(stress) == 6 else stress)

    def _unit(self, quantity: str) -> float:
        """Returns the size of the unit that a key such as `force_unit=hartree/bohr` names."""
        key = _find_key(self._keys, f"{quantity}s?[-_]units?")
        if key is None:
            return 1.0
        units = require("ase.units", "md", "Reading an xyz file")
        text = str(self._keys[key]).lower().replace("_mol", "/mol")
        if quantity == "force" and text in ("au", "a.u."):
            text += "/bohr"
        size = 1.0
        for index, term in enumerate(text.split("/")[:4]):
            name = term.removesuffix("^3")
            prefix = 1000 if name in ("kbar", "kpa") else 1
            name = name.removeprefix("k") if prefix > 1 else name
            if name not in _UNITS:
                raise _FrameError(
                    f"has `{key}` = {text:.40}, a unit that Tenon does not know. Convert the data "
                    "to eV and Å, and remove the key."
                )
            power = (3 if term.endswith("^3") else 1) * (-1 if index else 1)
            size *= (prefix * getattr(units, _UNITS[name])) ** power
        return size


def _tags(values: Mapping[str, Any], label: str) -> set[str]:
    """Returns the tags of the keys that may be `label`. A key without a tag has the empty one."""
    name = _LABEL_NAMES[label]
    matches = (re.fullmatch(f"{name}|(.+)_{name}|{name}_(.+)", key.lower()) for key in values)
    return {match[1] or match[2] or "" for match in matches if match}


def _tagged_pattern(label: str, tags: Collection[str]) -> str:
    """Returns a pattern for the keys of `label` that have one of the `tags`."""
    name = _LABEL_NAMES[label]
    return "|".join(f"{tag}_{name}|{name}_{tag}" if tag else name for tag in map(re.escape, tags))


def _refuse_lookalike(values: Mapping[str, Any], pattern: str, name: str, *sizes: int) -> None:
    """Refuses a frame without the label `name` if another key may hold it."""
    for key, value in values.items():
        is_numeric = np.asarray(value).dtype.kind in "fi" and np.size(value) in sizes
        if is_numeric and re.search(pattern, key.lower()) and "weight" not in key.lower():
            raise _FrameError(
                f"has `{key}` and no `{name}`. If that key holds the {name}, in eV and Å, rename "
                f"it to `{name}`. If not, give it a name such as `unused`."
            )


def _join_frames(frames: list[_Frame], type_map: list[str]) -> XyzSystem:
    """Stacks frames of one formula. Their atoms are sorted by type unless all have one order."""
    indices = {name: index for index, name in enumerate(type_map)}
    types = np.array([[indices[name] for name in frame.species] for frame in frames])
    arrays = {name: np.stack([frame.arrays[name] for frame in frames]) for name in frames[0].arrays}
    if (types != types[0]).any():
        order = np.argsort(types, 1, stable=True)
        types = np.take_along_axis(types, order, 1)
        for name in arrays.keys() & {"coord", "force"}:
            arrays[name] = np.take_along_axis(arrays[name], order[..., None], 1)
    counts = zip(type_map, np.bincount(types[0]), strict=False)
    formula = "".join(f"{name}{count}" for name, count in counts if count)
    return XyzSystem(formula, type_map, types[0], arrays)
