"""Explains what to do with a file or a folder of DeePMD-kit's that Tenon cannot read.

Advice to freeze, convert or train a model is useless if Tenon would then refuse its kind. So the
model's settings are looked for first, in whatever the user gave.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tenon.core.errors import ModelFileError
from tenon.importers.formats import FileFormat, detect_format
from tenon.importers.unpickle import unpickle
from tenon.md.formats import common
from tenon.md.formats.torch_archive import checkpoint_settings

_MAX_SETTINGS_BYTES = 1 << 26
# The files of a training folder or an exported model that hold its settings, most reliable first.
_FOLDER_PATTERNS = ("*.ckpt*.pt", "*.ckpt*.meta", "saved_model.pb", "out.json", "input.json")
_ARCHIVES = (FileFormat.TORCH_ZIP, FileFormat.TORCH_EXPORT, FileFormat.ZIP)
# TensorFlow's MetaGraphDef has no signature, and its SavedModel starts like an ONNX model.
_PROTOBUFS = (FileFormat.UNKNOWN, FileFormat.ONNX)
# One line of JSON, as the string constants of a protobuf hold it.
_EMBEDDED_JSON = re.compile(rb'\{"[ -~]+')


def refusal(path: Path, file_format: FileFormat) -> ModelFileError:
    """Returns the error for `path`, whose format is none of those of a frozen model."""
    settings = None
    with contextlib.suppress(ModelFileError, OSError, RuntimeError, *common.PARSE_ERRORS):
        settings = next(_find_settings(path, file_format), None)
    if isinstance(settings, dict):
        common.check_kind(settings.get("model", settings))
    return ModelFileError(_message(path, file_format, is_deepmd=settings is not None))


def _message(path: Path, file_format: FileFormat, is_deepmd: bool) -> str:
    if file_format in _PROTOBUFS and is_deepmd:
        return (
            "expected a frozen model, got a part of a TensorFlow checkpoint or SavedModel. Use "
            "DeePMD-kit's `dp freeze` on the first, or its `dp convert-backend` on the second."
        )
    if file_format is FileFormat.UNKNOWN:
        return (
            "the content is in none of DeePMD-kit's model formats. "
            "Give a frozen .pb or .pth file, a .ckpt.pt checkpoint, or a .dp or .yaml file."
        )
    remedy = None
    if file_format is FileFormat.FOLDER:
        remedy = _folder_remedy(path)
    elif file_format is FileFormat.JSON:
        remedy = "It holds no weights. If it is a training input, run `tenon md train` on it."
    elif file_format in _ARCHIVES and is_deepmd:
        remedy = "Convert it to a .dp file with `dp convert-backend`."
    return file_format.mismatch("a DeePMD-kit model that Tenon reads", remedy)


def _folder_remedy(folder: Path) -> str:
    if (folder / "saved_model.pb").exists():
        return "It is a SavedModel: convert it to a .dp file with `dp convert-backend`."
    if any(folder.glob("*.ckpt*.pt")):
        return "It holds training checkpoints: give the path of one, such as model.ckpt.pt."
    if (folder / "checkpoint").exists():
        return "It holds training checkpoints: run `dp freeze` in it."
    return "Give the path of a .pb, .pth, .dp, .yaml or .tenon file."


def _find_settings(path: Path, file_format: FileFormat) -> Iterator[Any]:
    """Yields the training input, or its `model` section, wherever `path` holds one."""
    if file_format is FileFormat.FOLDER:
        for pattern in _FOLDER_PATTERNS:
            for file in sorted(filter(Path.is_file, path.glob(pattern))):
                yield from _find_settings(file, detect_format(file))
    elif file_format in _ARCHIVES:
        yield from _find_in_archive(path)
    elif file_format is FileFormat.JSON and path.stat().st_size <= _MAX_SETTINGS_BYTES:
        yield json.loads(path.read_bytes())
    elif file_format in _PROTOBUFS:
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
            texts = [text for text in _EMBEDDED_JSON.findall(data) if b'"descriptor"' in text]
        yield from (json.JSONDecoder().raw_decode(text.decode())[0] for text in texts)


def _find_in_archive(path: Path) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            if entry.file_size > _MAX_SETTINGS_BYTES:
                continue
            if entry.filename.endswith("model_def_script.json"):
                yield json.loads(archive.read(entry))
            elif entry.filename.endswith("/data.pkl"):
                yield checkpoint_settings(unpickle(archive.read(entry)))
