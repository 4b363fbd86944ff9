"""Reads and writes ONNX models. `tenon.inference.Predictor` takes their files as they are."""

import importlib as _importlib
import typing as _typing

from tenon.core.extras import require as _require
from tenon.core.tracing import current as _current

__all__ = ["Backend", "InferenceSession", "SessionOptions", "export", "is_in_onnx_export", "load"]

# A script can import this package without the extra, because these are imported on first use.
_LAZY_NAMES = {
    "Backend": "backend",
    "InferenceSession": "session",
    "SessionOptions": "session_options",
    "load": "model",
    "export": "exporter.pytorch_interface",
    "_WRITER": "exporter.model",
}


def is_in_onnx_export() -> bool:
    """Whether the calling code is being traced for an ONNX file."""
    # Only such a trace has a hook for composite ops.
    return bool(_current.tracer and _current.tracer.on_composite)


if _typing.TYPE_CHECKING:
    from tenon.onnx.backend import Backend
    from tenon.onnx.exporter.pytorch_interface import export
    from tenon.onnx.model import load
    from tenon.onnx.session import InferenceSession
    from tenon.onnx.session_options import SessionOptions
else:

    def __getattr__(name):
        if name not in _LAZY_NAMES:
            raise AttributeError(f"module 'tenon.onnx' has no attribute {name!r}")
        # These three import `onnx` only for a model that needs it.
        if name not in ("InferenceSession", "SessionOptions", "load"):
            _require("onnx", "onnx", "Reading or writing an ONNX model")
        return getattr(_importlib.import_module(f"tenon.onnx.{_LAZY_NAMES[name]}"), name)

    def __dir__():
        return __all__
