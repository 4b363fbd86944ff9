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
    is_safetensors = os.path.isfile(path) and detect_format(path) in SAFETENSORS_FORMATS
    return is_safetensors and not is_training_checkpoint(path)


def is_training_checkpoint(path: str | os.PathLike[str]) -> bool:
    """Returns whether `tenon md train` or `tenon dp train` wrote the file as a checkpoint."""
    if not os.path.isfile(path) or detect_format(path) is not FileFormat.SAFETENSORS:
        return False
    # The name of the format is the first entry in the header's metadata.
    with open(path, "rb") as file:
        return b'"tenon md train ' in file.read(256)


def is_potential(path: str | os.PathLike[str]) -> bool:
    """Returns whether the file's content is a potential, in Tenon's format or in DeePMD-kit's."""
    if not os.path.isfile(path):
        return False
    is_saved_model = detect_format(path) is FileFormat.TENON_POTENTIAL
    return is_saved_model or is_training_checkpoint(path) or is_deepmd(path)


def has_deepmd_suffix(path: str | os.PathLike[str]) -> bool:
    """Returns whether the path has the suffix of one of DeePMD-kit's formats."""
    return Path(path).suffix.lower() in (".dp", ".yaml", ".yml", ".pb", ".pth")
