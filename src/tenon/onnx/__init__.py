"""Models in the ONNX format. `tenon.inference.Predictor` takes their files as they are."""

from tenon.core.extras import require as _require

_require("onnx", "onnx", "Reading an ONNX model")

from tenon.onnx.backend import Backend  # noqa: E402
from tenon.onnx.model import load  # noqa: E402

__all__ = ["Backend", "load"]
