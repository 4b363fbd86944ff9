"""Files of weights and checkpoints."""

from tenon.io.checkpoint import load, save

__all__ = ["load", "save"]
