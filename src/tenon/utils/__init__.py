"""Tools around training."""

from tenon.utils import data

__all__ = ["data"]
