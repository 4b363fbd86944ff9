"""The private names of PyTorch that torchvision's and timm's model files call."""

from typing import Any


def _log_api_usage_once(event: str) -> None:
    """Do nothing, since Tenon keeps no usage log."""


def _get_tracing_state() -> None:
    """Return None, since TorchScript's tracer is never running."""


def _assert(condition: Any, message: str = "") -> None:
    """Raise an `AssertionError` with `message` unless `condition` is true."""
    if not condition:
        raise AssertionError(message)
