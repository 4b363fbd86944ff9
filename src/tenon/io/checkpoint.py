"""Saving and loading weights, and whole training states."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from io import BytesIO, TextIOBase
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from tenon.core.errors import ArgumentError, ModelFileError
from tenon.core.files import replace_atomically
from tenon.core.tensor import Tensor
from tenon.importers.formats import SAFETENSORS_FORMATS, FileFormat, detect_format
from tenon.io.map_location import MapLocation, Placement, as_placement
from tenon.io.safetensors import METADATA_KEY, read_tensors, write_tensors
from tenon.io.shards import read_shards
from tenon.io.structure import flatten, module_versions, unflatten
from tenon.io.tensor_reader import TensorReader

File: TypeAlias = str | os.PathLike[str] | BinaryIO

# The key of the metadata that describes how a checkpoint's tensors are nested.
_STRUCTURE_KEY = "tenon.checkpoint"
_REMEDIES = {
    FileFormat.TORCHSCRIPT: (
        "For its weights, run torch.save(torch.jit.load(path).state_dict(), new_path) in PyTorch. "
        "If it is a DeePMD-kit potential, open it with tenon.md.Potential.load()."
    ),
    FileFormat.TAR: (
        "Unpack it with tar, and give the file that it holds. If PyTorch 0.1 wrote it, load it in "
        "PyTorch and save it again."
    ),
}


def save(obj: Any, f: File) -> None:
    """Write tensors, or dicts, lists and tuples of tensors, arrays and numbers, as safetensors.

    `f` is a path or a binary file. A path is replaced atomically: a failure leaves the old file.
    """
    # Hugging Face's loaders require this entry, which declares PyTorch's names and axis orders.
    metadata = {"format": "pt"}
    if _is_state_dict(obj) and not module_versions(obj):
        tensors = obj
    else:
        tensors, metadata[_STRUCTURE_KEY] = flatten(obj)
    with _open_file(f, "save") as file:
        write_tensors(file, tensors, metadata)
        if hasattr(file, "flush"):
            file.flush()


def load(
    f: File,
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = True,
    mmap: bool | None = None,
    encoding: str = "utf-8",
) -> Any:
    """Read a file from `save`, `torch.save` or `paddle.save`, safetensors, or an index of shards.

    It never runs code from the file, whatever `weights_only` is. The tensors are on the CPU, unless
    `map_location` gives a device, a dict from saved devices to devices, or a function of a storage
    and its saved device. With `mmap`, values are read from the file when they are first used.
    `encoding` is that of the strings in a file from Python 2.
    """
    place = as_placement(map_location)
    if mmap and not isinstance(f, str | os.PathLike):
        raise ArgumentError(f"load: mmap needs a path, got a {type(f).__name__}. Pass the path.")
    return _Loader(place, bool(mmap), encoding).load(f, may_be_index=True)


class _Loader(NamedTuple):
    place: Placement
    use_mmap: bool
    encoding: str

    def load(self, f: File, may_be_index: bool = False) -> Any:
        with _open_file(f, "load") as opened:
            file = _seekable(opened)
            file_format = detect_format(file)
            if file_format is FileFormat.JSON and may_be_index:
                return read_shards(TensorReader(file), getattr(opened, "name", None), self.load)
            return self._read(file, file_format)

    def _read(self, file: BinaryIO, file_format: FileFormat) -> Any:
        # The readers of pickles are imported on first use, since `import tenon` must stay quick.
        if file_format in (FileFormat.TORCH_ZIP, FileFormat.TORCH_LEGACY):
            from tenon.io.torch_checkpoint import read_torch_checkpoint

            reader = TensorReader(file, self.use_mmap)
            return read_torch_checkpoint(reader, file_format, self.place, self.encoding)
        if file_format in (FileFormat.PADDLE_CHECKPOINT, FileFormat.PICKLE):
            from tenon.io.paddle_checkpoint import read_paddle_checkpoint

            if self.use_mmap:
                raise ModelFileError("the arrays of a plain pickle cannot be mapped. Drop mmap.")
            return read_paddle_checkpoint(TensorReader(file), self.place)
        if file_format not in (*SAFETENSORS_FORMATS, FileFormat.UNKNOWN, FileFormat.EMPTY):
            raise ModelFileError(file_format.mismatch("a checkpoint", _REMEDIES.get(file_format)))
        tensors, metadata = read_tensors(file, self.use_mmap)
        tensors = {name: self.place(x, "cpu") for name, x in tensors.items()}
        structure = metadata.get(_STRUCTURE_KEY)
        return tensors if structure is None else unflatten(tensors, structure)


def _seekable(file: BinaryIO) -> BinaryIO:
    is_seekable = hasattr(file, "readinto") and hasattr(file, "seekable") and file.seekable()
    return file if is_seekable else BytesIO(file.read())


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
        elif hasattr(f, "write" if action == "save" else "read") and not isinstance(f, TextIOBase):
            name = str(getattr(f, "name", type(f).__name__))
            yield f
        else:
            raise ArgumentError(
                f"{action}: the file is a {type(f).__name__}. Give a path or a binary file."
            )
    except ModelFileError as error:
        raise ModelFileError(f"{name}: {error}") from None
