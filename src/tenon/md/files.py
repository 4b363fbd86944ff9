"""Recognises the formats of model files.

Every `tenon` command imports this file, so it must import neither the readers nor the plug-in.
"""

import os
from pathlib import Path

from tenon.importers.formats import SAFETENSORS_FORMATS, FileFormat, detect_format

_DEEPMD_FORMATS = (
    FileFormat.HDF5,
    FileFormat.DEEPMD_YAML,
    FileFormat.GRAPHDEF,
    FileFormat.GRAPHDEF_TEXT,
    FileFormat.TORCHSCRIPT,
    FileFormat.TORCH_ZIP,
    # Tenon cannot run this one, but `formats.read` explains how to convert it.
    FileFormat.TORCH_EXPORT,
)


def is_deepmd(path: str | os.PathLike[str]) -> bool:
    """Returns whether the file starts like one of DeePMD-kit's model formats."""
    return os.path.isfile(path) and detect_format(path) in _DEEPMD_FORMATS


def is_tenon(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(path) and detect_format(path) in SAFETENSORS_FORMATS


def is_potential(path: str | os.PathLike[str]) -> bool:
    """Returns whether the file's content is a potential, in Tenon's format or in DeePMD-kit's."""
    if not os.path.isfile(path):
        return False
    return detect_format(path) is FileFormat.TENON_POTENTIAL or is_deepmd(path)


def has_deepmd_suffix(path: str | os.PathLike[str]) -> bool:
    """Returns whether the path has the suffix of one of DeePMD-kit's formats."""
    return Path(path).suffix.lower() in (".dp", ".yaml", ".yml", ".pb", ".pth")
