"""Tensors and what describes them. Nothing here computes."""
