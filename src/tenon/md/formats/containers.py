"""Loads and dumps nested dictionaries of arrays in DeePMD-kit's HDF5 and YAML layouts."""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.extras import require
from tenon.md.formats import common

_MAX_DEPTH = 64
_MAX_SCALAR_LENGTH = 4096


def _map_arrays(tree: Any, convert: Callable[[Any], Any], is_variable: bool = False) -> Any:
    """Returns a copy of `tree` with `convert` applied to each array or array placeholder.

    In YAML a placeholder is a dictionary of the class `np.ndarray`. In HDF5 it is the name of a
    dataset, under the key `@variables`.
    """
    if isinstance(tree, dict) and tree.get("@class") != "np.ndarray":
        return {
            key: _map_arrays(value, convert, is_variable or key == "@variables")
            for key, value in tree.items()
        }
    if isinstance(tree, list):
        return [_map_arrays(value, convert, is_variable) for value in tree]
    is_array = isinstance(tree, np.ndarray | dict) or (is_variable and isinstance(tree, str))
    return convert(tree) if is_array else tree


def load_hdf5(data: bytes) -> Any:
    """Parses a `.dp` file. The HDF5 library runs in a child process: see `hdf5_worker.py`."""
    require("h5py", "md", "Reading a .dp file")
    environment = {
        "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path))),
        # The value "::" stops HDF5 from loading any filter plug-in that a file asks for.
        "HDF5_PLUGIN_PRELOAD": "::",
        # The worker does no linear algebra, so NumPy need not start a thread pool.
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-P", str(Path(__file__).with_name("hdf5_worker.py"))]
    worker = subprocess.run(command, input=data, capture_output=True, env=os.environ | environment)
    if worker.returncode:
        error_lines = worker.stderr.decode(errors="replace").splitlines()
        raise ValueError(error_lines[-1] if error_lines else "the HDF5 library cannot read it")
    arrays = dict(np.load(io.BytesIO(worker.stdout)))
    budget = common.ReadBudget(len(data))

    def fetch(name: str) -> Array:
        budget.spend(arrays[name].size)
        return arrays[name]

    return _map_arrays(json.loads(arrays["json"].tobytes()), fetch)


def dump_hdf5(tree: Any) -> bytes:
    data = io.BytesIO()
    with require("h5py", "md", "Writing a .dp file").File(data, "w") as file:

        def store(array: Array) -> Any:
            return file.create_dataset(f"variable_{len(file):04d}", data=array).name

        file.attrs["json"] = json.dumps(_map_arrays(tree, store), separators=(",", ":"))
    return data.getvalue()


def load_yaml(data: bytes) -> Any:
    yaml = require("yaml", "md", "Reading a .yaml model")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_yaml_size(yaml, yaml.parse(data, loader), len(data))
        tree = yaml.load(data, loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    return _map_arrays(tree, _decode_array)


def _check_yaml_size(yaml: Any, events: Any, max_nodes: int) -> None:
    """Refuses deep nesting, and aliases that expand to more than `max_nodes` nodes."""
    num_nodes = 0
    anchor_sizes = {}
    open_collections = []
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            num_nodes += 1
            anchor_sizes[event.anchor] = 1
            if not event.style and len(event.value) > _MAX_SCALAR_LENGTH:
                raise ValueError(
                    f"an unquoted value has {len(event.value)} characters, and the limit is "
                    f"{_MAX_SCALAR_LENGTH}"
                )
        elif isinstance(event, yaml.AliasEvent):
            # An anchor without a size is undefined or recursive, so its alias exceeds the limit.
            num_nodes += anchor_sizes.get(event.anchor, max_nodes)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, num_nodes))
            num_nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchor_sizes[anchor] = num_nodes - start
        if len(open_collections) > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        if num_nodes > max_nodes:
            raise ValueError("its aliases expand to more values than the file has bytes")


def _decode_array(entry: Any) -> Array:
    if entry["dtype"] not in ("float64", "float32", "int64", "int32", "bool"):
        raise common.unsupported_option("an array with", "precision", entry["dtype"])
    return np.array(entry["value"], entry["dtype"])


def dump_yaml(tree: Any) -> bytes:
    def encode_array(array: Array) -> Any:
        header = {"@class": "np.ndarray", "@is_variable": True, "@version": 1}
        return {**header, "dtype": array.dtype.name, "value": array.tolist()}

    yaml = require("yaml", "md", "Writing a .yaml model")
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.dump(_map_arrays(tree, encode_array), Dumper=dumper)).encode()
