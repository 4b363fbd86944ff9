"""Reads the weights of a program. A file holds tensors one after another, without their names."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tenon.core.arrays import copy_to_tensor
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.importers.formats import FileFormat, detect_format
from tenon.importers.model import DataSpan
from tenon.paddle.program import DTYPES, TensorType, Weight
from tenon.paddle.protobuf import Message, read_tensor_type

_MAX_LOD_LEVELS = 16
_REMEDY = "Get it again, together with its program."


class _WeightStream:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.remaining = os.fstat(file.fileno()).st_size

    def _read(self, size: int) -> bytes:
        if not 0 <= size <= self.remaining:
            raise ValueError("the file is cut short")
        self.remaining -= size
        return self._file.read(size)

    def _read_integer(self, size: int) -> int:
        return int.from_bytes(self._read(size), "little")

    def read_tensor(self, expected: TensorType) -> Tensor:
        """A tensor has a version, offsets of sequences, another version, a description and data."""
        version, lod_levels = self._read_integer(4), self._read_integer(8)
        if version or lod_levels > _MAX_LOD_LEVELS:
            raise ValueError("its header is damaged")
        for _ in range(lod_levels):
            self._read(self._read_integer(8))
        self._read(4)
        found = read_tensor_type(Message(self._read(self._read_integer(4))))
        count = math.prod(found.shape)
        # Old programs declare a scalar with the shape [1], and a few declare no sizes.
        has_other_shape = count != math.prod(expected.shape) and min(expected.shape, default=0) >= 0
        if found.element_type != expected.element_type or has_other_shape:
            raise ValueError(
                f"the file has {found.element_type}{found.shape}, but the program expects "
                f"{expected.element_type}{expected.shape}"
            )
        dtype = DTYPES[found.element_type]
        array = np.frombuffer(self._read(count * dtype.itemsize), dtype.numpy)
        return copy_to_tensor(array.reshape(found.shape), dtype)


def read_weights(
    path: Path, weights: Mapping[str, Weight]
) -> tuple[dict[str, Tensor], list[DataSpan]]:
    """Read a file that holds exactly these weights, in the order of their names."""
    if not path.exists():
        raise ModelFileError(
            f"its weights, {str(path)!r}, are missing. Put that file beside the program."
        )
    subject = f"its weights, {path.name!r},"
    file_format = detect_format(path)
    if file_format not in (FileFormat.PADDLE_WEIGHTS, FileFormat.UNKNOWN):
        raise ModelFileError(
            f"{subject} are {file_format.description}, not a .pdiparams file. {file_format.remedy}"
        )
    tensors, spans = {}, []
    with path.open("rb") as file:
        stream = _WeightStream(file)
        for name in sorted(weights):
            try:
                tensors[name] = stream.read_tensor(weights[name].type)
            except (TypeError, ValueError) as error:
                raise ModelFileError(
                    f"{subject} cannot be read at {name!r}: {error}. {_REMEDY}"
                ) from None
            length = tensors[name].nbytes
            spans.append(DataSpan(path, file.tell() - length, length))
    if stream.remaining:
        raise ModelFileError(f"{subject} hold more tensors than the program has. {_REMEDY}")
    return tensors, spans
