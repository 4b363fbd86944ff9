"""Opens the zip archives of PyTorch: frozen TorchScript models and training checkpoints.

Both become a tree of `PickledObject`s, whose `state` holds a module's submodules and tensors. A
frozen module also has its class's name and its other attributes. No code is loaded from the file.
"""

from __future__ import annotations

import io
import math
import operator
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.importers.unpickle import PickledObject, unpickle
from tenon.md.formats import common

_DTYPES = {"DoubleStorage": "<f8", "FloatStorage": "<f4", "IntStorage": "<i4", "LongStorage": "<i8"}
_MAX_MODULE_DEPTH = 32


def entries(value: Any) -> Mapping[Any, Any]:
    """Returns the entries of a pickled `dict` or `OrderedDict`. Any other value has none."""
    if isinstance(value, PickledObject):
        return value.entries
    return value if isinstance(value, dict) else {}


def state_dict(checkpoint: Any) -> Mapping[Any, Any]:
    """Returns the model's state. Some checkpoints are that alone, without the optimiser's."""
    return entries(entries(checkpoint).get("model", checkpoint))


def checkpoint_settings(checkpoint: Any) -> Any:
    """Returns the `model` section of the training input, or None if DeePMD-kit did not write it."""
    return entries(state_dict(checkpoint).get("_extra_state")).get("model_params")


class TorchArchive:
    def __init__(self, data: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._budget = common.ReadBudget(8 * len(data))
        self._folder = self._zip.namelist()[0].partition("/")[0]
        names = {name.partition("/")[2] for name in self._zip.namelist()}
        if "byteorder" in names and self._read_entry("byteorder") != b"little":
            raise common.unsupported("big-endian weights")
        self.root = unpickle(self._read_entry("data.pkl"))

    def _read_entry(self, name: str) -> bytes:
        info = self._zip.getinfo(f"{self._folder}/{name}")
        self._budget.spend(info.file_size)
        if (
            info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            or info.flag_bits & 1
        ):
            raise ValueError(f"{name} is encrypted, or compressed in a way that PyTorch never uses")
        with self._zip.open(info) as file:
            return file.read(info.file_size)

    def checkpoint_modules(self) -> PickledObject:
        """Nests a checkpoint's tensors by their dotted names, in modules that have no class."""
        root = PickledObject("")
        for name, tensor in state_dict(self.root).items():
            *path, last = name.split(".", _MAX_MODULE_DEPTH)
            self._budget.spend(len(name) + 256 * len(path))
            module = root
            for part in path:
                module = module.state.setdefault(part, PickledObject(""))
            module.state[last] = tensor
        return root

    def members(self, container: PickledObject | None) -> list[Any]:
        """Returns the items of a `ModuleList` or a `ParameterList`, which may be missing."""
        if container is None:
            return []
        self._budget.spend(256 * len(container.state))
        count = sum(key.isdigit() for key in container.state)
        return [container.state[str(index)] for index in range(count)]

    def tensor(self, call: PickledObject | None) -> Array:
        """Returns the array that a pickled call of PyTorch's tensor constructor describes."""
        if call is None:
            return None
        (_, storage, key, *_), offset, sizes, steps = call.arguments[:4]
        storage_type = storage.name.rpartition(".")[2]
        if storage_type not in _DTYPES:
            raise common.unsupported_option(
                "a tensor with", "precision", storage_type.removesuffix("Storage")
            )
        dtype = np.dtype(_DTYPES[storage_type])
        shape = list(map(operator.index, sizes[:8]))
        self._budget.spend(dtype.itemsize * math.prod(shape) + 256)
        if 0 in shape:
            return np.zeros(shape, dtype)
        data = self._read_entry("data/" + key)
        offset = operator.index(offset) * dtype.itemsize
        strides = [operator.index(step) * dtype.itemsize for step in steps[:8]]
        last_offset = offset + sum(
            (size - 1) * step for size, step in zip(shape, strides, strict=True)
        )
        if min(offset, *shape, *strides, 0) < 0 or last_offset >= len(data):
            raise ValueError("a tensor reaches outside its storage")
        return np.ndarray(shape, dtype, data, offset, strides)
