"""Nested dictionaries of arrays, as DeePMD-kit keeps them in HDF5 and in YAML."""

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
from tenon.md.formats import parts

_MOST_DEPTH, _MOST_SCALAR = 64, 1 << 12


def _with_arrays(tree: Any, convert: Callable[[Any], Any], is_variable: bool = False) -> Any:
    """A copy of `tree`, with `convert` of each array, or of what stands for one."""
    if isinstance(tree, dict) and tree.get("@class") != "np.ndarray":
        return {
            key: _with_arrays(value, convert, is_variable or key == "@variables")
            for key, value in tree.items()
        }
    if isinstance(tree, list):
        return [_with_arrays(value, convert, is_variable) for value in tree]
    is_array = isinstance(tree, np.ndarray | dict) or (is_variable and isinstance(tree, str))
    return convert(tree) if is_array else tree


def load_hdf5(data: bytes) -> Any:
    require("h5py", "md", "Reading a .dp file")
    settings = {
        "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path))),
        "HDF5_PLUGIN_PRELOAD": "::",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-P", str(Path(__file__).with_name("hdf5_worker.py"))]
    done = subprocess.run(command, input=data, capture_output=True, env=os.environ | settings)
    if done.returncode:
        complaints = done.stderr.decode(errors="replace").splitlines()
        raise ValueError(complaints[-1] if complaints else "the HDF5 library fails on it")
    arrays, allowance = dict(np.load(io.BytesIO(done.stdout))), parts.Allowance(len(data))

    def fetch(name: str) -> Array:
        allowance.spend(arrays[name].size)
        return arrays[name]

    return _with_arrays(json.loads(arrays["json"].tobytes()), fetch)


def dump_hdf5(tree: Any) -> bytes:
    data = io.BytesIO()
    with require("h5py", "md", "Writing a .dp file").File(data, "w") as file:

        def store(array: Array) -> Any:
            return file.create_dataset(f"variable_{len(file):04d}", data=array).name

        file.attrs["json"] = json.dumps(_with_arrays(tree, store), separators=(",", ":"))
    return data.getvalue()


def load_yaml(data: bytes) -> Any:
    yaml = require("yaml", "md", "Reading a .yaml model")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        _check_extent(yaml, yaml.parse(data, loader), len(data))
        tree = yaml.load(data, loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    return _with_arrays(tree, _array_from)


def _check_extent(yaml: Any, events: Any, most: int) -> None:
    """Refuse deep nesting, and aliases that stand for more than the file could spell out."""
    count, sizes, unclosed = 0, {}, []
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            count += 1
            sizes[event.anchor] = 1
            if not event.style and len(event.value) > _MOST_SCALAR:
                raise ValueError("a value is far too long")
        elif isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, most)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = count - start
        if len(unclosed) > _MOST_DEPTH or count > most:
            raise ValueError("it nests too deeply, or its aliases stand for too much")


def _array_from(entry: Any) -> Array:
    if entry["dtype"] not in ("float64", "float32", "int64", "int32", "bool"):
        raise parts.refuse_option("the", "precision", entry["dtype"])
    return np.array(entry["value"], entry["dtype"])


def dump_yaml(tree: Any) -> bytes:
    def spell(array: Array) -> Any:
        marks = {"@class": "np.ndarray", "@is_variable": True, "@version": 1}
        return {**marks, "dtype": array.dtype.name, "value": array.tolist()}

    yaml = require("yaml", "md", "Writing a .yaml model")
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return str(yaml.dump(_with_arrays(tree, spell), Dumper=dumper)).encode()
