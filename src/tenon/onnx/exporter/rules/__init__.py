"""The rule that exports each primitive op. Importing a module registers its rules."""

from tenon.onnx.exporter.rules import (  # noqa: F401
    control_flow,
    convolution,
    elementwise,
    indexing,
    layers,
    pooling,
    quantization,
    recurrent,
    reductions,
    shapes,
)
