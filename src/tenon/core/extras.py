"""The packages of Tenon's extras, which are imported only when they are needed."""

import importlib
import re
import shlex
from types import ModuleType

from tenon.core.errors import TenonError


class MissingExtraError(TenonError, ImportError):
    """An optional dependency is not installed."""


def how_to_install(extra: str) -> str:
    """A sentence with the command. Naming the packages needs no checkout, and builds nothing."""
    metadata = importlib.import_module("importlib.metadata")
    try:
        lines = metadata.requires("tenon-dl") or ()
    except metadata.PackageNotFoundError:
        lines = ()
    packages = [x.partition(";")[0].strip() for x in lines if re.search(f"== .{extra}.$", x)]
    directly = f"`pip install {shlex.join(packages)}`, or " if packages else ""
    return f"""Run {directly}`pip install ".[{extra}]"` in Tenon's checkout."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the {extra} extra ({error}). {how_to_install(extra)}"
        ) from None
