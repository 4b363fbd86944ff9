"""Recognises the formats of model files, without importing any optional package."""

import os
from pathlib import Path

from tenon.md.formats import is_deepmd


def _header(path: str | os.PathLike[str]) -> bytes:
    """Returns the JSON header of a `.tenon` file, which follows its length, or else b""."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        start = file.read(9)
        if start[4:] != b"\0\0\0\0{":
            return b""
        return b"{" + file.read(min(int.from_bytes(start[:4], "little"), os.path.getsize(path)))


def is_tenon(path: str | os.PathLike[str]) -> bool:
    return bool(_header(path))


def is_potential(path: str | os.PathLike[str]) -> bool:
    """Returns whether the file's content is a potential, in Tenon's format or in DeePMD-kit's."""
    header = _header(path)
    return b'"md.interface"' in header if header else is_deepmd(path)


def is_for_deepmd(path: str | os.PathLike[str]) -> bool:
    """Returns whether the path has the suffix of one of DeePMD-kit's formats."""
    return Path(path).suffix.lower() in (".dp", ".yaml", ".yml", ".pb", ".pth")
