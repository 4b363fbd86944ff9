"""Saving and loading weights, and whole training states."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from io import TextIOBase
from typing import Any, BinaryIO, TypeAlias

from tenon.core.device import Device, as_device
from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.files import replace_atomically
from tenon.core.tensor import Tensor
from tenon.dispatch.placement import move_to_device
from tenon.io.safetensors import METADATA_KEY, read_tensors, write_tensors
from tenon.io.structure import flatten, unflatten

File: TypeAlias = str | os.PathLike[str] | BinaryIO

# The key of the metadata that describes how a checkpoint's tensors are nested.
_STRUCTURE_KEY = "tenon.checkpoint"


def save(obj: Any, f: File) -> None:
    """Write tensors, or dicts, lists and tuples of tensors and plain values, as safetensors.

    `f` is a path or a binary file. A path is replaced atomically: a failure leaves the old file.
    """
    # Hugging Face's loaders require this entry, which declares PyTorch's names and axis orders.
    metadata = {"format": "pt"}
    if _is_state_dict(obj):
        tensors = obj
    else:
        tensors, metadata[_STRUCTURE_KEY] = flatten(obj)
    with _open_file(f, "save") as file:
        write_tensors(file, tensors, metadata)


def load(f: File, map_location: Device | str | None = None, *, weights_only: bool = True) -> Any:
    """Read a file that `save` wrote, or any safetensors file as a dict of tensors.

    It never runs code from the file, whatever `weights_only` is. The tensors are on the CPU, or on
    `map_location`.
    """
    device = as_device(map_location)
    with _open_file(f, "load") as file:
        tensors, metadata = read_tensors(file)
        tensors = {name: move_to_device(x, device) for name, x in tensors.items()}
        return (
            unflatten(tensors, metadata[_STRUCTURE_KEY]) if _STRUCTURE_KEY in metadata else tensors
        )


def _is_state_dict(obj: Any) -> bool:
    return isinstance(obj, Mapping) and all(
        isinstance(name, str) and name != METADATA_KEY and isinstance(x, Tensor)
        for name, x in obj.items()
    )


@contextlib.contextmanager
def _open_file(f: File, action: str) -> Iterator[BinaryIO]:
    """Open `f` for the action "save" or "load", and add its name to any `ModelFileError`."""
    try:
        if isinstance(f, str | os.PathLike):
            name = os.fspath(f)
            with replace_atomically(f) if action == "save" else open(f, "rb") as file:
                yield file
        elif hasattr(f, "write") and not isinstance(f, TextIOBase):
            name = str(getattr(f, "name", type(f).__name__))
            yield f
        else:
            raise ArgumentError(
                f"{action}: the file is a {type(f).__name__}. Give a path or a binary file."
            )
    except ModelFileError as error:
        raise ModelFileError(f"{name}: {error}") from None
