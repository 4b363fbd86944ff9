"""Reads the archive that `dp --pt freeze` writes: its modules' attributes, and none of its code."""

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
from tenon.md.description import MOST_LAYERS, Description
from tenon.md.formats import parts
from tenon.md.formats.serialized import Tree, read_tree
from tenon.md.formats.unpickle import Call, unpickle

_DTYPES = {"DoubleStorage": "<f8", "FloatStorage": "<f4", "IntStorage": "<i4", "LongStorage": "<i8"}


def read_archive(data: bytes) -> Description:
    archive = _Archive(data)
    model = unpickle(archive.entry("data.pkl"))
    script = model.state.get("model_def_script")
    if script is None:
        raise ModelFileError("this TorchScript archive is no DeePMD-kit potential.")
    settings = json.loads(script or "{}")
    parts.check_settings(settings)
    _attributes(model, "EnergyModel")
    atomic = _attributes(model.state["atomic_model"], "DPEnergyAtomicModel", "DPAtomicModel")
    descriptor = archive.descriptor(_attributes(atomic["descriptor"], "DescrptSeA")["sea"])
    # The settings go along so that one that is not known is refused.
    tree = {
        "type_map": atomic["type_map"],
        "atom_exclude_types": atomic["atom_excl"] is not None,
        "pair_exclude_types": atomic["pair_excl"] is not None,
        "descriptor": {**settings.get("descriptor", {}), **descriptor},
        "fitting": {**settings.get("fitting_net", {}), **archive.fitting(atomic["fitting_net"])},
        "out_bias": archive.tensor(atomic.get("out_bias")),
    }
    return read_tree({"model": tree})


def _attributes(module: Call, *classes: str) -> Tree:
    name = module.name.rpartition(".")[2]
    if name not in classes:
        raise parts.unsupported(f"the module {name}")
    return module.state


def _members(container: Call) -> list[Any]:
    return [value for key, value in container.state.items() if key.isdigit()]


class _Archive:
    def __init__(self, data: bytes) -> None:
        self.zip, self.allowance = zipfile.ZipFile(io.BytesIO(data)), parts.Allowance(8 * len(data))
        self.folder = self.zip.namelist()[0].partition("/")[0]
        names = {name.partition("/")[2] for name in self.zip.namelist()}
        if "data.pkl" not in names:
            raise ModelFileError(
                "this zip archive is no frozen PyTorch model. If it is a .pte or a .pt2 file, "
                "run `dp convert-backend` to make a .dp file of it."
            )
        if "constants.pkl" not in names:
            raise ModelFileError(
                "this is a PyTorch training checkpoint, not a frozen model. Run `dp --pt freeze`."
            )
        if "byteorder" in names and self.entry("byteorder") != b"little":
            raise parts.unsupported("big-endian weights")

    def entry(self, name: str) -> bytes:
        info = self.zip.getinfo(f"{self.folder}/{name}")
        self.allowance.spend(info.file_size)
        if (
            info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            or info.flag_bits & 1
        ):
            raise ValueError(f"{name} is not packed as PyTorch packs it")
        with self.zip.open(info) as file:
            return file.read(info.file_size)

    def tensor(self, call: Call | None) -> Array:
        if call is None:
            return None
        (_, storage, key, *_), offset, sizes, steps = call.arguments[:4]
        kind = storage.name.rpartition(".")[2]
        if kind not in _DTYPES:
            raise parts.refuse_option("the", "precision", kind.removesuffix("Storage"))
        dtype, shape = np.dtype(_DTYPES[kind]), list(map(operator.index, sizes[:8]))
        self.allowance.spend(dtype.itemsize * math.prod(shape) + 256)
        if 0 in shape:
            return np.zeros(shape, dtype)
        data = self.entry("data/" + key)
        offset, *strides = (operator.index(step) * dtype.itemsize for step in (offset, *steps[:8]))
        last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        if min(offset, *shape, *strides, 0) < 0 or last >= len(data):
            raise ValueError("a tensor reaches outside its storage")
        return np.ndarray(shape, dtype, data, offset, strides)

    def descriptor(self, module: Call) -> Tree:
        block = _attributes(module, "DescrptBlockSeA")
        types = len(block["sel"])
        kept = self.tensor(block["emask"].state["type_mask"]).reshape(types + 1, types + 1)
        tree = {
            **{key: block[key] for key in ("rcut", "rcut_smth", "sel", "axis_neuron")},
            "env_protection": block.get("env_protection"),
            "exclude_types": np.argwhere(kept[:types, :types] == 0).tolist(),
            "davg": self.tensor(block["mean"]),
            "dstd": self.tensor(block["stddev"]),
            "embeddings": self.nets(block["filter_layers"]),
        }
        if block.get("compress"):
            keys = ("compress_info", "compress_data")
            arrays = {key: list(map(self.tensor, _members(block[key]))) for key in keys}
            tree["compress"] = {"@variables": arrays}
        return tree

    def fitting(self, module: Call) -> Tree:
        fitting = _attributes(module, "EnergyFittingNet")
        arrays = ("bias_atom_e", "fparam_avg", "fparam_inv_std", "aparam_avg", "aparam_inv_std")
        options = (
            "numb_fparam numb_aparam exclude_types mixed_types dim_case_embd use_aparam_as_mask"
        )
        subtracts = fitting["remove_vaccum_contribution"] or ()
        return {
            **{key: self.tensor(fitting[key]) for key in arrays},
            **{key: fitting.get(key) for key in options.split()},
            "atom_ener": [0.0 if each else None for each in subtracts],
            "nets": self.nets(fitting["filter_layers"]),
        }

    def nets(self, collection: Call) -> Tree:
        nets = _members(collection.state["networks"])
        layers = (_members(net.state["layers"])[: MOST_LAYERS + 1] for net in nets)
        return {"networks": [{"layers": list(map(self.layer, each))} for each in layers]}

    def layer(self, module: Call) -> Tree:
        layer = _attributes(module, "MLPLayer")
        return {
            "w": self.tensor(layer["matrix"]),
            "b": self.tensor(layer["bias"]),
            "idt": self.tensor(layer["idt"]),
            "resnet": layer["resnet"],
            "activation_function": layer["activate_name"],
        }
