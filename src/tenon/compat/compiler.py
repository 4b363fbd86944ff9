"""Queries about `tenon.compile` and `tenon.export`."""

from tenon.core.tracing import current

__all__ = ["is_compiling", "is_exporting"]


def is_compiling() -> bool:
    """Return whether the calling code is being traced, to be compiled or exported."""
    return current.tracer is not None


def is_exporting() -> bool:
    """Return whether the calling code is being traced into a graph that will run without it."""
    return current.tracer is not None and not current.tracer.scope.can_retrace
