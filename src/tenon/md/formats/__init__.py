"""Reads and writes DeePMD-kit's model files.

Reading needs neither TensorFlow nor PyTorch, and runs no code from the file.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.files import replace_atomically
from tenon.importers.formats import FileFormat, detect_format
from tenon.md.config import PotentialConfig
from tenon.md.files import is_deepmd
from tenon.md.formats import common, containers, unfrozen
from tenon.md.formats.deserialize import deserialize
from tenon.md.formats.frozen_graph import read_frozen_graph
from tenon.md.formats.serialize import serialize
from tenon.md.formats.torch_models import read_checkpoint, read_torchscript

__all__ = ["is_deepmd", "read", "write"]

_READERS: dict[FileFormat, Callable[[bytes], PotentialConfig]] = {
    FileFormat.HDF5: lambda data: deserialize(containers.load_hdf5(data)),
    FileFormat.DEEPMD_YAML: lambda data: deserialize(containers.load_yaml(data)),
    FileFormat.GRAPHDEF: read_frozen_graph,
    FileFormat.GRAPHDEF_TEXT: lambda data: read_frozen_graph(data.decode("utf-8-sig")),
    FileFormat.TORCHSCRIPT: read_torchscript,
    FileFormat.TORCH_ZIP: read_checkpoint,
}


def read(path: str | os.PathLike[str]) -> PotentialConfig:
    """Reads a `.pb`, `.pth`, `.ckpt.pt`, `.dp` or `.yaml` file, recognised by its content."""
    try:
        file_format = detect_format(path)
        reader = _READERS.get(file_format)
        if reader is None:
            raise unfrozen.refusal(Path(path), file_format)
        with np.errstate(all="ignore"):
            return reader(Path(path).read_bytes())
    except (ModelFileError, ArgumentError) as error:
        message = str(error)
    except common.PARSE_ERRORS as error:
        cause = f"the entry {error} is missing" if isinstance(error, KeyError) else str(error)
        message = f"the file is damaged: {cause[:300]}. Download, copy or export it again."
    raise ModelFileError(f"{os.fspath(path)}: {message}")


def write(config: PotentialConfig, path: str | os.PathLike[str]) -> None:
    """Writes a `.dp` or a `.yaml` file that DeePMD-kit loads. The suffix selects the format."""
    suffix = Path(path).suffix.lower()
    try:
        if suffix not in (".dp", ".yaml", ".yml"):
            raise ModelFileError(
                f"expected the suffix .dp or .yaml for a DeePMD-kit model, got {suffix!r}. Write "
                "a .dp file, and convert that with `dp convert-backend`."
            )
        dump = containers.dump_hdf5 if suffix == ".dp" else containers.dump_yaml
        data = dump(serialize(config))
    except ModelFileError as error:
        raise ModelFileError(f"{os.fspath(path)}: {error}") from None
    with replace_atomically(path) as file:
        file.write(data)
