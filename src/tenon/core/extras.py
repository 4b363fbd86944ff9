"""The packages of Tenon's extras, which are imported only when they are needed."""

import importlib
from types import ModuleType

from tenon.core.errors import TenonError


class MissingExtraError(TenonError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the {extra} extra ({error}). "
            f'Run `pip install ".[{extra}]"` in Tenon\'s checkout, or '
            f'`pip install "tenon-dl[{extra}] @ git+URL"` with the URL of its repository.'
        ) from None
