"""Reads the TorchScript archive that `dp --pt freeze` writes.

Only the modules' attributes are read. The archive's code is never loaded.
"""

from __future__ import annotations

import io
import json
import math
import operator
import zipfile
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError
from tenon.importers.unpickle import PickledObject, unpickle
from tenon.md.config import MAX_LAYERS, PotentialConfig
from tenon.md.formats import common
from tenon.md.formats.deserialize import deserialize
from tenon.md.formats.nets import ModelDict

_DTYPES = {"DoubleStorage": "<f8", "FloatStorage": "<f4", "IntStorage": "<i4", "LongStorage": "<i8"}


def read_torchscript(data: bytes) -> PotentialConfig:
    archive = _TorchScriptArchive(data)
    model = unpickle(archive.read_entry("data.pkl"))
    script = model.state.get("model_def_script")
    if script is None:
        raise ModelFileError(
            "this TorchScript archive is not a DeePMD-kit potential: it has no model_def_script. "
            "To run another PyTorch model in Tenon, export it to ONNX."
        )
    settings = json.loads(script or "{}")
    common.check_settings(settings)
    _attributes(model, "EnergyModel")
    atomic = _attributes(model.state["atomic_model"], "DPEnergyAtomicModel", "DPAtomicModel")
    descriptor = archive.descriptor(_attributes(atomic["descriptor"], "DescrptSeA")["sea"])
    # The training settings are merged in, so that an unknown setting is refused.
    tree = {
        "type_map": atomic["type_map"],
        "atom_exclude_types": archive.masked(atomic["atom_excl"]).ravel().tolist(),
        "pair_exclude_types": archive.masked(atomic["pair_excl"], len(atomic["type_map"])).tolist(),
        "descriptor": {**settings.get("descriptor", {}), **descriptor},
        "fitting": {**settings.get("fitting_net", {}), **archive.fitting(atomic["fitting_net"])},
        "out_bias": archive.read_tensor(atomic.get("out_bias")),
    }
    return deserialize({"model": tree, "backend": "PyTorch"})


def _attributes(module: PickledObject, *classes: str) -> ModelDict:
    """Returns the attributes of a module, which must be of one of the `classes`."""
    name = module.name.rpartition(".")[2]
    if name not in classes:
        raise common.unsupported(f"the module {name}")
    attributes: ModelDict = module.state
    return attributes


def _members(container: PickledObject) -> list[Any]:
    """Returns the items of a `ModuleList` or a `ParameterList`."""
    return [value for key, value in container.state.items() if key.isdigit()]


class _TorchScriptArchive:
    """Converts the modules in the archive to the dictionaries that `deserialize` takes."""

    def __init__(self, data: bytes) -> None:
        self.zip = zipfile.ZipFile(io.BytesIO(data))
        self.budget = common.ReadBudget(8 * len(data))
        self.folder = self.zip.namelist()[0].partition("/")[0]
        names = {name.partition("/")[2] for name in self.zip.namelist()}
        if "byteorder" in names and self.read_entry("byteorder") != b"little":
            raise common.unsupported("big-endian weights")

    def read_entry(self, name: str) -> bytes:
        info = self.zip.getinfo(f"{self.folder}/{name}")
        self.budget.spend(info.file_size)
        if (
            info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            or info.flag_bits & 1
        ):
            raise ValueError(f"{name} is encrypted, or compressed in a way that PyTorch never uses")
        with self.zip.open(info) as file:
            return file.read(info.file_size)

    def read_tensor(self, call: PickledObject | None) -> Array:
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
        self.budget.spend(dtype.itemsize * math.prod(shape) + 256)
        if 0 in shape:
            return np.zeros(shape, dtype)
        data = self.read_entry("data/" + key)
        offset = operator.index(offset) * dtype.itemsize
        strides = [operator.index(step) * dtype.itemsize for step in steps[:8]]
        last_offset = offset + sum(
            (size - 1) * step for size, step in zip(shape, strides, strict=True)
        )
        if min(offset, *shape, *strides, 0) < 0 or last_offset >= len(data):
            raise ValueError("a tensor reaches outside its storage")
        return np.ndarray(shape, dtype, data, offset, strides)

    def masked(self, mask: PickledObject | None, num_types: int = 0) -> Array:
        """Returns the types that a mask excludes, or the pairs of types if `num_types` is given."""
        if mask is None:
            return np.zeros(0, int)
        is_kept = self.read_tensor(mask.state["type_mask"])
        if num_types:
            is_kept = is_kept.reshape(num_types + 1, -1)[:num_types, :num_types]
        return np.argwhere(is_kept == 0)

    def descriptor(self, module: PickledObject) -> ModelDict:
        block = _attributes(module, "DescrptBlockSeA")
        num_types = len(block["sel"])
        type_mask = self.read_tensor(block["emask"].state["type_mask"]).reshape(
            num_types + 1, num_types + 1
        )
        tree = {
            **{key: block[key] for key in ("rcut", "rcut_smth", "sel", "axis_neuron")},
            "env_protection": block.get("env_protection"),
            "exclude_types": np.argwhere(type_mask[:num_types, :num_types] == 0).tolist(),
            "davg": self.read_tensor(block["mean"]),
            "dstd": self.read_tensor(block["stddev"]),
            "embeddings": self.nets(block["filter_layers"]),
        }
        if block.get("compress"):
            keys = ("compress_info", "compress_data")
            arrays = {key: list(map(self.read_tensor, _members(block[key]))) for key in keys}
            tree["compress"] = {"@variables": arrays}
        return tree

    def fitting(self, module: PickledObject) -> ModelDict:
        fitting = _attributes(module, "EnergyFittingNet")
        arrays = ("bias_atom_e", "fparam_avg", "fparam_inv_std", "aparam_avg", "aparam_inv_std")
        options = (
            "numb_fparam numb_aparam exclude_types mixed_types dim_case_embd use_aparam_as_mask"
        )
        subtracts = fitting["remove_vaccum_contribution"] or ()
        return {
            **{key: self.read_tensor(fitting[key]) for key in arrays},
            **{key: fitting.get(key) for key in options.split()},
            "case_embd": self.read_tensor(fitting.get("case_embd")),
            "default_fparam": fitting.get("default_fparam"),
            "atom_ener": [0.0 if each else None for each in subtracts],
            "nets": self.nets(fitting["filter_layers"]),
        }

    def nets(self, collection: PickledObject) -> ModelDict:
        nets = _members(collection.state["networks"])
        layers = (_members(net.state["layers"])[: MAX_LAYERS + 1] for net in nets)
        return {"networks": [{"layers": list(map(self.layer, each))} for each in layers]}

    def layer(self, module: PickledObject) -> ModelDict:
        layer = _attributes(module, "MLPLayer")
        return {
            "w": self.read_tensor(layer["matrix"]),
            "b": self.read_tensor(layer["bias"]),
            "idt": self.read_tensor(layer["idt"]),
            "resnet": layer["resnet"],
            "activation_function": layer["activate_name"],
        }
