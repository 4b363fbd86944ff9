"""Loads a `.tenon` file as an `Engine`."""

import contextlib
import functools
import os
from collections.abc import Iterator

from tenon import _runtime
from tenon.core.errors import ModelFileError
from tenon.graph.encoding import decode
from tenon.graph.ir import Graph
from tenon.importers.model import check_value_names
from tenon.inference.engine import Engine, PredictorOptions
from tenon.io.model_file import FORMAT, OPTIMIZED, ORIGINAL, read_parts


def load_engine(path: str, options: PredictorOptions) -> Engine:
    """Load a file in the C++ runtime, or in Python if the options need the passes to run again."""
    if not options.disabled_passes and options.outputs is None:
        model = _load_runtime_model(path, options)
        read_graphs = functools.partial(_GraphReader(path, options).read, ORIGINAL, OPTIMIZED)
        return Engine(model, read_graphs, options)
    try:
        (original,) = _GraphReader(path, options).read(ORIGINAL)
    except OSError:
        # The runtime has the clearest errors for a bad file, so let it raise first.
        _load_runtime_model(path, options)
        raise
    # The outputs come first in the list of names, and win over a value with the same name.
    values_by_name = {value.name: value for value in original.values}
    values = {**original.outputs, **values_by_name, **original.outputs}
    names = list(original.outputs) if options.outputs is None else options.outputs
    outputs = {name: values[name] for name in check_value_names(path, names, list(values))}
    with _reporting_damage(path):
        return Engine.from_graph(original.replace(outputs=outputs), options)


def _load_runtime_model(path: str, options: PredictorOptions) -> _runtime.Model:
    return _runtime.Model.load(os.fsencode(path), options.threads, options.use_onednn)


@contextlib.contextmanager
def _reporting_damage(path: str) -> Iterator[None]:
    """Blame the file for any failure while Python works on its graphs.

    Nodes are not checked against their ops before the first run, so a damaged one can break a pass.
    """
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path}: its graph is damaged ({error}). Export it again.") from None


def _file_version(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


class _GraphReader:
    """Decodes the graphs of a file on demand, provided that the file has not changed meanwhile."""

    def __init__(self, path: str, options: PredictorOptions) -> None:
        self._name = path
        self._absolute_path = os.path.abspath(path)
        self._options = options
        self._version = _file_version(path)

    def read(self, *keys: str) -> list[Graph]:
        if _file_version(self._absolute_path) != self._version:
            raise ModelFileError(f"{self._name}: the file changed after loading. Load it again.")
        tensors, metadata = read_parts(self._absolute_path)
        with _reporting_damage(self._name):
            if metadata["tenon.format"] != str(FORMAT):
                raise ValueError(f"its format is {metadata['tenon.format']!r}, not '{FORMAT}'")
            threads, use_onednn = self._options.threads, self._options.use_onednn
            for key in keys:
                # The runtime validates the graph's structure before Python decodes it.
                _runtime.Model(metadata[key], tensors, threads, use_onednn)
            return [decode(metadata[key], tensors) for key in keys]
