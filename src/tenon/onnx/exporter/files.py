"""Writes an ONNX model, with its weights in a second file if they are too large for one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.core.files import replace_atomically

# A Protocol Buffers message must be smaller than 2 GiB. This leaves room for the weights' framing.
MAX_MODEL_BYTES = (1 << 31) - (1 << 24)
# Runtimes can map a weight into memory if it starts on a page boundary.
_ALIGNMENT = 4096


class OnnxModel(NamedTuple):
    """A model whose large initializers have no data yet, and the arrays that hold their data."""

    proto: onnx.ModelProto
    weights: Mapping[str, Array]


def write_onnx(
    model: OnnxModel, target: str | os.PathLike[str] | BinaryIO, external_data: bool = False
) -> None:
    """Write a model to a path or to an open file. Above 2 GiB the weights go to `PATH.data`."""
    size = model.proto.ByteSize() + sum(array.nbytes for array in model.weights.values())
    is_split = external_data or size > MAX_MODEL_BYTES
    if not isinstance(target, str | bytes | os.PathLike):
        if is_split:
            raise ArgumentError(
                f"export: this model of {size} bytes needs a second file for its weights, which an "
                "open file cannot have. Give a path."
            )
        target.write(_with_weights(model))
        return
    path = os.fsdecode(target)
    with replace_atomically(path) as file:
        if not is_split:
            file.write(_with_weights(model))
            return
        # Both files are complete before either replaces an earlier export.
        with replace_atomically(f"{path}.data") as data_file:
            _write_external_data(model, data_file, f"{os.path.basename(path)}.data")
            file.write(model.proto.SerializeToString())
            file.flush()
            os.fsync(file.fileno())


def _pending_initializers(model: OnnxModel) -> list[onnx.TensorProto]:
    return [tensor for tensor in model.proto.graph.initializer if tensor.name in model.weights]


def _with_weights(model: OnnxModel) -> bytes:
    for tensor in _pending_initializers(model):
        tensor.raw_data = model.weights[tensor.name].tobytes()
        tensor.ClearField("data_location")
    return bytes(model.proto.SerializeToString())


def _write_external_data(model: OnnxModel, file: BinaryIO, location: str) -> None:
    for tensor in _pending_initializers(model):
        array = np.ascontiguousarray(model.weights[tensor.name])
        file.write(bytes(-file.tell() % _ALIGNMENT))
        entries = {"location": location, "offset": file.tell(), "length": array.nbytes}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        file.write(array.reshape(-1).view(np.uint8).data)
