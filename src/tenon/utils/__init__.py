"""Utilities for training: datasets, data loading and activation checkpointing."""

from tenon.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
