"""The packages of the `vision` extra, which are imported only when they are needed."""

import importlib

from tenon.core.errors import TenonError


class MissingExtraError(TenonError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, purpose: str) -> None:
    """Import `module`, or say how to install it."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the vision extra ({error}). "
            'Run `pip install ".[vision]"` in Tenon\'s checkout, or '
            '`pip install "tenon-dl[vision] @ git+URL"` with the URL of its repository.'
        ) from None
