"""Identifies a file's format by its content, and says what to do with a file of the wrong one."""

from __future__ import annotations

import codecs
import enum
import os
import re
import stat
from typing import BinaryIO

_HEAD_BYTES = 4096
# A zip archive lists its members at its end, and a pickle of Paddle's names its parameters there.
_TAIL_BYTES = 1 << 16
_MAX_HEADER_BYTES = 100_000_000

_LOAD_WEIGHTS = "Read it with tenon.load(), and pass the result to a module's load_state_dict()."
_LOAD_OR_EXPORT = (
    f"{_LOAD_WEIGHTS} To run the model without its code, export it with torch.onnx.export()."
)
_IF_POTENTIAL = (
    "If it is a DeePMD-kit potential, open it with tenon.md.Potential.load() or `tenon convert`."
)


class FileFormat(enum.Enum):
    """Each format has a description, and a remedy for a user who gave it to the wrong reader."""

    TENON_MODEL = "a Tenon model", "Run it with tenon.inference.Predictor or `tenon run`."
    TENON_POTENTIAL = "a Tenon potential", "Open it with tenon.md.Potential.load()."
    SAFETENSORS = "a safetensors file, which holds weights but no graph", _LOAD_WEIGHTS
    ONNX = (
        "an ONNX model",
        "Open it with tenon.inference.Predictor or tenon.onnx.load(), or run `tenon convert`.",
    )
    TORCH_ZIP = "a zip archive that torch.save() wrote", _LOAD_OR_EXPORT
    TORCH_LEGACY = "a pickle in the old format of torch.save()", _LOAD_OR_EXPORT
    TORCHSCRIPT = (
        "a TorchScript archive",
        f"{_IF_POTENTIAL} Otherwise export the model with torch.onnx.export().",
    )
    TORCH_EXPORT = (
        "an archive that torch.export wrote",
        "Load it with torch.export.load(), and export it with torch.onnx.export().",
    )
    GRAPHDEF = "a TensorFlow GraphDef", f"{_IF_POTENTIAL} Otherwise convert it with tf2onnx."
    GRAPHDEF_TEXT = (
        "a TensorFlow GraphDef in text form",
        f"{_IF_POTENTIAL} Otherwise convert it with tf2onnx.",
    )
    TFLITE = "a TensorFlow Lite model", "Convert it to ONNX with tf2onnx."
    HDF5 = "an HDF5 file", f"{_IF_POTENTIAL} If it is a Keras model, export it to ONNX."
    DEEPMD_YAML = "a YAML document", _IF_POTENTIAL
    PADDLE_PROGRAM = (
        "a Paddle model",
        "Open it with tenon.inference.Predictor or tenon.paddle.load(), or run `tenon convert`.",
    )
    PADDLE_WEIGHTS = "the weights of a Paddle model", "Give the .pdmodel or .json file beside it."
    PADDLE_CHECKPOINT = "a state dict that paddle.save() wrote", _LOAD_WEIGHTS
    GGUF = "a GGUF model", "Download the model's safetensors or ONNX files instead."
    NUMPY_ARRAY = "a NumPy array", "Read it with numpy.load()."
    NUMPY_ARCHIVE = "a NumPy .npz archive", "Read it with numpy.load()."
    PICKLE = (
        "a pickle",
        "If it holds arrays and plain values, read it with tenon.load(). If it holds a model, "
        "export that to ONNX with the program that wrote it.",
    )
    JSON = "a JSON document", "It holds no weights. Give the model file that comes with it."
    GIT_LFS_POINTER = "a Git LFS pointer", "Run `git lfs pull` to fetch the real file."
    HTML = "a web page", "Download the raw file instead."
    GZIP = "a gzip archive", "Unpack it with gunzip, or with tar if it holds several files."
    ZIP = "a zip archive", "Unpack it with unzip, and give the file that it holds."
    TAR = "a tar archive", "Unpack it with tar, and give the file that it holds."
    COMPRESSED = "a bzip2, xz, zstd or 7z archive", "Unpack it, and give the file that it holds."
    EMPTY = "an empty file", "Its download or copy was cut short, so get it again."
    FOLDER = "a folder", "Give the path of the file in it."
    SPECIAL = "a pipe or a device", "Give a regular file."
    UNKNOWN = "a file of unknown format", "Check the path. If it is right, get the file again."

    def __init__(self, description: str, remedy: str) -> None:
        self.description = description
        self.remedy = remedy

    def mismatch(self, expected: str, remedy: str | None = None) -> str:
        """The message for a file of this format, where `expected` describes what was needed."""
        return f"this is {self.description}, not {expected}. {remedy or self.remedy}"


# A `.tenon` file is a safetensors file with a graph in its metadata.
SAFETENSORS_FORMATS = (FileFormat.TENON_MODEL, FileFormat.TENON_POTENTIAL, FileFormat.SAFETENSORS)
# A download that went wrong leaves one of these in place of any file.
FAILED_DOWNLOADS = (FileFormat.GIT_LFS_POINTER, FileFormat.HTML)

_SPACE_OR_COMMENTS = rb"(?:\s|#[^\n]*+|---)*+"
_DEEPMD_KEYS = rb"[\"']?(?:@variables|backend|model|model_def_script|software)[\"']?:\s"
# A protobuf's field 1 with its length.
_FIRST_FIELD = rb"\n[\x80-\xff]{0,4}[\0-\x7f]"
# A pattern for the start of each format. The first that matches decides.
_SIGNATURES = (
    # The length of the header as 8 bytes, and then its JSON.
    (FileFormat.SAFETENSORS, rb".{4}\0{4}\{"),
    (FileFormat.GIT_LFS_POINTER, rb"version https://git-lfs"),
    (FileFormat.ZIP, rb"PK(?:\x03\x04|\x05\x06)"),
    (FileFormat.HDF5, rb"\x89HDF\r\n\x1a\n"),
    (FileFormat.NUMPY_ARRAY, rb"\x93NUMPY"),
    (FileFormat.GGUF, rb"GGUF"),
    (FileFormat.TFLITE, rb".{4}TFL3"),
    (FileFormat.GZIP, rb"\x1f\x8b"),
    (FileFormat.COMPRESSED, rb"BZh[1-9]|\xfd7zXZ\0|\x28\xb5\x2f\xfd|7z\xbc\xaf\x27\x1c"),
    (FileFormat.TAR, rb"[^\0]{1,100}\0.*?(?<=^.{257})ustar"),
    # The first pickle holds PyTorch's magic number. From protocol 4 on, a frame surrounds it.
    (FileFormat.TORCH_LEGACY, rb"\x80.(?:\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"),
    (FileFormat.PICKLE, rb"\x80[\x02-\x05]"),
    # The IR version, and then another field of ModelProto.
    (FileFormat.ONNX, rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]"),
    # A block with the index 0 and its parent's index, or the JSON form of Paddle 3.
    (FileFormat.PADDLE_PROGRAM, _FIRST_FIELD + rb"\x08\0\x10|\s*\{.*\"magic\"\s*:\s*\"pir\""),
    # Two versions and a count of 0, and then the length and the start of a tensor's description.
    (FileFormat.PADDLE_WEIGHTS, rb"\0{16}[^\0]\0{3}\x08"),
    (FileFormat.GRAPHDEF_TEXT, _SPACE_OR_COMMENTS + rb"node:?\s*\{"),
    (FileFormat.DEEPMD_YAML, _SPACE_OR_COMMENTS + _DEEPMD_KEYS),
    # A node, which starts with its name and its op.
    (FileFormat.GRAPHDEF, _FIRST_FIELD + rb"\n[\x01-\x7f][ -~]+\x12"),
    (FileFormat.HTML, rb"(?i)\s*(?:<\?xml[^>]*>\s*)?<(?:!doctype|!--|html|head|body|meta|title)"),
    (FileFormat.JSON, rb"\s*\{\s*[\"}]"),
)


def detect_format(source: str | os.PathLike[str] | BinaryIO) -> FileFormat:
    """The format of the file at a path, or of a seekable stream from its position on.

    It reads little, runs nothing from the file, and leaves a stream where it was. It raises
    `OSError` if the file cannot be read.
    """
    if not isinstance(source, str | os.PathLike):
        start = source.tell()
        try:
            return _detect_content(source, start)
        finally:
            source.seek(start)
    mode = os.stat(source).st_mode
    if stat.S_ISDIR(mode):
        return FileFormat.FOLDER
    if not stat.S_ISREG(mode):
        return FileFormat.SPECIAL
    with open(source, "rb") as file:
        return _detect_content(file, 0)


def describe_failed_download(path: str | os.PathLike[str], expected: str) -> str | None:
    """The message for a file that is a Git LFS pointer or a web page, and None for any other."""
    file_format = detect_format(path)
    return file_format.mismatch(expected) if file_format in FAILED_DOWNLOADS else None


def _detect_content(file: BinaryIO, start: int) -> FileFormat:
    head = file.read(_HEAD_BYTES)
    if not head:
        return FileFormat.EMPTY
    text = head.removeprefix(codecs.BOM_UTF8)
    matches = (found for found, pattern in _SIGNATURES if re.match(pattern, text, re.DOTALL))
    found = next(matches, FileFormat.UNKNOWN)
    end = file.seek(0, os.SEEK_END)
    if found is FileFormat.SAFETENSORS:
        header_bytes = int.from_bytes(head[:8], "little")
        file.seek(start + 8)
        return _classify_safetensors(file.read(min(header_bytes, end - start, _MAX_HEADER_BYTES)))
    if found not in (FileFormat.ZIP, FileFormat.PICKLE):
        return found
    file.seek(max(start, end - _TAIL_BYTES))
    tail = file.read()
    if found is FileFormat.ZIP:
        return _classify_zip(head, tail)
    return FileFormat.PADDLE_CHECKPOINT if b"StructuredToParameterName@@" in tail else found


def _classify_safetensors(header: bytes) -> FileFormat:
    if b'"md.interface"' in header:
        return FileFormat.TENON_POTENTIAL
    return FileFormat.TENON_MODEL if b'"tenon.format"' in header else FileFormat.SAFETENSORS


def _classify_zip(head: bytes, tail: bytes) -> FileFormat:
    """Tell zip archives apart by their members' names. PyTorch puts all members in one folder."""
    name_bytes = int.from_bytes(head[26:28], "little")
    folder, _, first_member = head[30 : 30 + name_bytes].partition(b"/")
    if not first_member:
        return FileFormat.NUMPY_ARCHIVE if folder.endswith(b".npy") else FileFormat.ZIP
    if folder + b"/archive_format" in tail:
        return FileFormat.TORCH_EXPORT
    if folder + b"/constants.pkl" in tail:
        return FileFormat.TORCHSCRIPT
    if first_member == b"data.pkl" or folder + b"/data.pkl" in tail:
        return FileFormat.TORCH_ZIP
    # A TorchScript archive that is cut short has lost its list of members.
    is_torchscript = re.fullmatch(rb"data/\d+|(?:code|extra)/.*", first_member)
    return FileFormat.TORCHSCRIPT if is_torchscript else FileFormat.ZIP
