"""ONNX's ops as functions of Tenon's ops, by family. Importing this package fills the op table."""

from tenon.onnx.operators import (  # noqa: F401
    attention,
    control_flow,
    convolution,
    detection,
    elementwise,
    indexing,
    linear_algebra,
    normalization,
    quantization,
    random,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signals,
)
