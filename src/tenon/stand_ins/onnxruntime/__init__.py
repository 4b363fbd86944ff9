"""Stands in for `onnxruntime`. If that is installed, only two of its classes are replaced."""

from __future__ import annotations

import enum
import functools
import os
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tenon.onnx
from tenon.core.errors import ArgumentError, TenonError
from tenon.onnx.session_options import CPU_PROVIDER, SessionOptions
from tenon.stand_ins.notices import notify

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# The release of ONNX Runtime whose interface this module has.
__version__ = "1.32.0"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class RunOptions(types.SimpleNamespace):
    """The options of one run, none of which has an effect."""

    def add_run_config_entry(self, key: str, value: str) -> None:
        pass


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def _ignore(*args: Any) -> None:
    pass


get_all_providers = get_available_providers
disable_telemetry_events = set_default_logger_severity = set_default_logger_verbosity = _ignore


def _original_class() -> Any:
    """ONNX Runtime's own `InferenceSession`, or None if it is not installed."""
    originals = getattr(sys.modules.get("onnxruntime"), "__tenon_originals__", {})
    return originals.get("InferenceSession")


# ONNX Runtime's options that replace some of a model's weights. Tenon cannot read those weights.
_options_with_weights: weakref.WeakSet[Any] = weakref.WeakSet()


def _record_added_weights(options_class: type, name: str) -> None:
    """Make a method of ONNX Runtime's options add its object to `_options_with_weights`."""
    method = getattr(options_class, name)

    def add_weights(options: Any, *args: Any, **kwargs: Any) -> Any:
        _options_with_weights.add(options)
        return method(options, *args, **kwargs)

    setattr(options_class, name, add_weights)


if _original_class():
    _original_options = sys.modules["onnxruntime"].SessionOptions
    for _name in dir(_original_options):
        if _name.startswith(("add_initializer", "add_external_initializers")):
            _record_added_weights(_original_options, _name)


class InferenceSession:
    """A session of Tenon's, or of the installed ONNX Runtime for what Tenon refuses."""

    # This opens ONNX Runtime's session. It is None if there is none to change to.
    _open_original: Callable[[], Any] | None = None
    _session: Any = None

    def __init__(
        self, path_or_bytes: str | os.PathLike[str] | bytes, *args: Any, **kwargs: Any
    ) -> None:
        if isinstance(path_or_bytes, bytes):
            self._name = f"a model of {len(path_or_bytes)} bytes"
        else:
            self._name = repr(os.fsdecode(path_or_bytes))
        if original := _original_class():
            opener = functools.partial(original, path_or_bytes, *args, **kwargs)
            self._open_original = functools.cache(opener)
        try:
            options = args[0] if args else kwargs.get("sess_options")
            if any(options is other for other in _options_with_weights):
                raise ArgumentError("the session options add initializers.")
            self._session = tenon.onnx.InferenceSession(path_or_bytes, *args, **kwargs)
        except (TenonError, ImportError) as error:
            if self._open_original is None:
                raise
            self._change_engine(self._open_original(), error)
        else:
            notify(f"Tenon runs {self._name}.")

    def _change_engine(self, session: Any, reason: Exception | str) -> None:
        notify(f"ONNX Runtime runs {self._name}, which Tenon refuses: {reason}")
        self._session = session
        self._open_original = None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> Any:
        session, open_original = self._session, self._open_original
        try:
            return session.run(output_names, input_feed, run_options)
        except TenonError as error:
            if open_original is None:
                raise
            # For bad inputs this raises the error that the program expects, and Tenon stays.
            outputs = open_original().run(output_names, input_feed, run_options)
            self._change_engine(open_original(), error)
            return outputs

    def __getattr__(self, name: str) -> Any:
        is_missing = not name.startswith("_") and not hasattr(self._session, name)
        if is_missing and self._open_original and hasattr(_original_class(), name):
            self._change_engine(self._open_original(), f"its session has no {name}().")
        return getattr(self._session, name)

    def __getstate__(self) -> dict[str, Any]:
        # ONNX Runtime's options cannot be pickled.
        return {**vars(self), "_open_original": None}


class IOBinding:
    """ONNX Runtime's binding, which is made on first use. The session changes engine only then.

    Optimum makes a binding for every session, and by default does not use it on a CPU.
    """

    _owner: Any = None
    _binding: Any = None

    def __init__(self, session: InferenceSession) -> None:
        self._owner = session

    def __getattr__(self, name: str) -> Any:
        # Copying and inspecting an object look for special methods, which is no use of it.
        if name.startswith("__"):
            raise AttributeError(name)
        if self._binding is None:
            self._binding = self._owner.io_binding()
        return getattr(self._binding, name)
