"""Importing optional dependencies on first use, with an install command if they are missing."""

import importlib
import re
import shlex
from types import ModuleType

from tenon.core.errors import TenonError


class MissingExtraError(TenonError, ImportError):
    """An optional dependency is not installed."""


def how_to_install(extra: str) -> str:
    """Return a sentence that gives the commands which install `extra`.

    The first command names the packages themselves, so it needs no checkout and builds nothing.
    """
    metadata = importlib.import_module("importlib.metadata")
    try:
        requirements = metadata.requires("tenon-dl") or ()
    except metadata.PackageNotFoundError:
        requirements = ()
    packages = [
        requirement.partition(";")[0].strip()
        for requirement in requirements
        if re.search(f"== .{extra}.$", requirement)
    ]
    direct_command = f"`pip install {shlex.join(packages)}`, or " if packages else ""
    return f"""Run {direct_command}`pip install ".[{extra}]"` in Tenon's checkout."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or raise an error which says that `purpose` needs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the {extra} extra ({error}). {how_to_install(extra)}"
        ) from None
