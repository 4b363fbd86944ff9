"""The part of `onnxruntime.capi` that programs import."""
