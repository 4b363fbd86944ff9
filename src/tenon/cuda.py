"""Lets a script that asks for a GPU before it chooses a device run unchanged."""

__all__ = ["is_available"]


def is_available() -> bool:
    """Whether tensors can live on a GPU. This Tenon computes on the CPU alone."""
    return False
