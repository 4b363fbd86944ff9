"""Utilities for training: datasets and data loading."""

from tenon.utils import data

__all__ = ["data"]
