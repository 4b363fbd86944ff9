"""Loads a `.tenon` file as an `Engine`."""

import functools
import os

from tenon import _runtime
from tenon.core.errors import ModelFileError
from tenon.graph.ir import Graph
from tenon.importers.model import check_value_names
from tenon.inference.engine import Engine, PredictorOptions
from tenon.io.model_file import OPTIMIZED, ORIGINAL, read_graphs, translate_graph_errors


def load_engine(path: str, options: PredictorOptions) -> Engine:
    """Load a file in the C++ runtime, or in Python if the options need the passes to run again."""
    if not options.disabled_passes and options.outputs is None and not options.precision:
        model = _load_runtime_model(path, options)
        read_both = functools.partial(_GraphReader(path, options).read, ORIGINAL, OPTIMIZED)
        return Engine(model, read_both, options)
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
    with translate_graph_errors(path):
        return Engine.from_graph(original.replace(outputs=outputs), options)


def _load_runtime_model(path: str, options: PredictorOptions) -> _runtime.Model:
    return _runtime.Model.load(os.fsencode(path), options.threads, options.use_onednn)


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
        threads, use_onednn = self._options.threads, self._options.use_onednn
        return read_graphs(self._absolute_path, keys, threads, use_onednn, self._name)
