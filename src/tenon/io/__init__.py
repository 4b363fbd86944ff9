"""Reading and writing weights, checkpoints and `.tenon` files."""

from tenon.io.checkpoint import load, save

__all__ = ["load", "save"]
