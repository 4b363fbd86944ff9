"""ONNX's protobuf messages, without the rest of the `onnx` package.

Importing that package can take a second, most of it in `ml_dtypes`. Most models need only its
messages, so the module that defines those is run alone. Protobuf gives `onnx` the same classes.
"""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
from typing import TYPE_CHECKING, Any

from tenon.core.extras import require

__all__ = [
    "AttributeProto",
    "DecodeError",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "OperatorSetIdProto",
    "SparseTensorProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
    "attribute_value",
    "import_onnx",
]

# The field that holds an attribute's value, by the attribute's type.
_SINGLE_FIELDS = {1: "f", 2: "i", 3: "s", 4: "t", 5: "g", 11: "sparse_tensor", 13: "tp"}
_LIST_FIELDS = {6: "floats", 7: "ints", 8: "strings", 9: "tensors", 10: "graphs"}


def import_onnx() -> Any:
    """The whole package, for its schemas, its type inference and its rare element types."""
    return require("onnx", "onnx", "Reading or writing an ONNX model")


def _load_messages() -> Any:
    with contextlib.suppress(ImportError, ValueError):
        package = importlib.util.find_spec("onnx")
        folders = package.submodule_search_locations if package else None
        spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", folders or [])
        if spec and spec.loader:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return import_onnx()


if TYPE_CHECKING:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    _messages = _load_messages()
    DecodeError = importlib.import_module("google.protobuf.message").DecodeError
    globals().update({name: getattr(_messages, name) for name in __all__ if name.endswith("Proto")})


def attribute_value(attribute: AttributeProto) -> Any:
    if not attribute.ref_attr_name:
        if field := _SINGLE_FIELDS.get(attribute.type):
            return getattr(attribute, field)
        if field := _LIST_FIELDS.get(attribute.type):
            return list(getattr(attribute, field))
    return import_onnx().helper.get_attribute_value(attribute)
