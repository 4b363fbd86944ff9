"""Runs graphs: compiled functions, and saved or imported models."""

from tenon.inference.predictor import Predictor
from tenon.inference.quantization.model import quantize
from tenon.passes import PASSES as _PASSES

# The names of the passes, in the order in which they run.
PASSES = tuple(_PASSES)

__all__ = ["PASSES", "Predictor", "quantize"]
