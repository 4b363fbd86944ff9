"""Tells the user's code from Tenon's and from libraries', to decide whose reads are guarded."""

import enum
import functools
import os
import sys
import types
from typing import Any

import numpy as np

from tenon.core.tracing import PACKAGE_DIRECTORY

_STDLIB_DIRECTORY = os.path.dirname(os.__file__) + os.sep
_NUMPY_DIRECTORY = os.path.dirname(np.__file__) + os.sep
# These parts of the standard library keep private state that no result of the function depends on.
_IGNORED_STDLIB = ("logging", "warnings", "_py_warnings", "threading", "importlib", "typing", "re")


class CodeOrigin(enum.Enum):
    # Third-party packages other than NumPy count as the user's code.
    USER = enum.auto()
    # It is analysed only when the user's code calls it, and its globals are left alone.
    STDLIB = enum.auto()
    # Tenon, NumPy, functions written in C, and some parts of the standard library.
    IGNORED = enum.auto()


@functools.cache
def classify_file(filename: str) -> CodeOrigin:
    if filename.startswith((PACKAGE_DIRECTORY, _NUMPY_DIRECTORY)):
        return CodeOrigin.IGNORED
    for prefix in (_STDLIB_DIRECTORY, "<frozen "):
        if filename.startswith(prefix) and "-packages" not in filename:
            package = filename.removeprefix(prefix).split(os.sep)[0].split(".")[0].rstrip(">")
            return CodeOrigin.IGNORED if package in _IGNORED_STDLIB else CodeOrigin.STDLIB
    return CodeOrigin.USER


def classify_function(function: Any) -> CodeOrigin:
    if type(function) is not types.FunctionType:
        return CodeOrigin.IGNORED
    return classify_file(function.__code__.co_filename)


def is_analysed(function: Any) -> bool:
    return classify_function(function) is not CodeOrigin.IGNORED


def runs_for_user(frame: types.FrameType | None) -> bool:
    """Whether a frame is the user's code, or library code that the user's code called."""
    while frame:
        filename = frame.f_code.co_filename
        origin = classify_file(filename)
        # The methods that `dataclass` and `namedtuple` generate have this filename.
        module = frame.f_globals.get("__name__", "") if filename == "<string>" else ""
        if origin is not CodeOrigin.STDLIB and not module.startswith(("tenon.", "namedtuple_")):
            return origin is CodeOrigin.USER
        frame = frame.f_back
    return False


def is_user_module(module: types.ModuleType) -> bool:
    if module.__name__ in sys.builtin_module_names:
        return False
    return classify_file(vars(module).get("__file__") or "") is CodeOrigin.USER
