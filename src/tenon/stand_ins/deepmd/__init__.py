"""Stands in for DeePMD-kit's Python package under `tenon exec`, for inference."""

from tenon.stand_ins.deepmd.infer import DeepEval, DeepPotential

__all__ = ["DeepEval", "DeepPotential"]

# The release of DeePMD-kit whose interface this package has.
__version__ = "3.2.0"
