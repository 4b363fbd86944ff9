"""Reads the frozen models and the training checkpoints of DeePMD-kit's PyTorch backend.

Both hold the same tree of modules, which is converted to the serialised model of a `.dp` file. An
option is taken from a frozen module's attributes, or else from the training input in the file. All
of the input's options are passed on, so that an unknown one is refused.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from tenon.core.errors import ModelFileError
from tenon.importers.unpickle import PickledObject
from tenon.md import descriptors
from tenon.md.config import PotentialConfig
from tenon.md.descriptors.base import ReadContext
from tenon.md.formats import common
from tenon.md.formats.deserialize import deserialize
from tenon.md.formats.nets import ModelDict
from tenon.md.formats.torch_archive import TorchArchive, checkpoint_settings, state_dict

_MAX_LISTED_HEADS = 40
_DESCRIPTOR_TYPES = {
    "DescrptSeA": "se_e2_a",
    "DescrptSeR": "se_e2_r",
    "DescrptSeT": "se_e3",
    "DescrptDPA1": "se_atten",
    "DescrptSeAttenV2": "se_atten_v2",
    "DescrptHybrid": "hybrid",
}
# The submodule that holds a descriptor's nets and statistics, unless it holds them itself.
_BLOCKS = {"se_e2_a": "sea", "se_e3": "seat", "se_atten": "se_atten"}
# The options that frozen modules have as attributes, with the defaults of a training input.
_DESCRIPTOR_OPTIONS = {
    "rcut": 6.0,
    "rcut_smth": 0.5,
    "sel": None,
    "activation_function": "tanh",
    "env_protection": 0.0,
}
_KIND_OPTIONS: dict[str, dict[str, Any]] = {
    "se_e2_a": {"axis_neuron": 4},
    "se_atten": {
        "axis_neuron": 4,
        "type_one_side": False,
        "concat_output_tebd": True,
        "use_econf_tebd": False,
        "use_tebd_bias": False,
        "smooth_type_embedding": False,
        "attn_dotr": True,
        "attn_mask": False,
        "normalize": True,
        "scaling_factor": 1.0,
        "temperature": None,
        "ln_eps": None,
        "trainable_ln": True,
        "lmax": 1,
    },
}
_FITTING_OPTIONS = {
    "activation_function": "tanh",
    "numb_fparam": 0,
    "numb_aparam": 0,
    "default_fparam": None,
    "dim_case_embd": 0,
    "use_aparam_as_mask": False,
    "exclude_types": None,
}
_ZBL_OPTIONS = {"smin_alpha": 0.1, "sw_rmin": None, "sw_rmax": None}
_ATTRIBUTE_NAMES = {"smooth_type_embedding": "smooth"}
_FITTING_ARRAYS = "bias_atom_e fparam_avg fparam_inv_std aparam_avg aparam_inv_std case_embd"


def read_torchscript(data: bytes) -> PotentialConfig:
    """Reads the archive that `dp --pt freeze` or `dp --pt compress` writes."""
    archive = TorchArchive(data)
    model = archive.root
    script = model.state.get("model_def_script")
    if script is None and "backbone_model" in model.state:
        common.check_kind({"spin": True})
    if script is None:
        raise ModelFileError(
            "this TorchScript archive is not a DeePMD-kit potential: it has no model_def_script. "
            "To run another PyTorch model in Tenon, export it to ONNX."
        )
    settings = json.loads(script or "{}")
    common.check_settings(settings)
    _check_class(model, "EnergyModel", "DPZBLModel")
    return _read(archive, model, settings)


def read_checkpoint(data: bytes) -> PotentialConfig:
    """Reads a checkpoint of `dp --pt train`, such as `model.ckpt.pt`."""
    archive = TorchArchive(data)
    settings = checkpoint_settings(archive.root)
    if settings is None:
        raise ModelFileError(
            "expected a DeePMD-kit potential, got a PyTorch checkpoint of something else. To use "
            "its weights in Tenon, read it with tn.load."
        )
    if settings.get("model_dict"):
        raise _several_heads_error(settings)
    common.check_settings(settings)
    if any("._module_networks." in name for name in state_dict(archive.root)):
        raise ModelFileError(
            "expected a checkpoint of `dp --pt train`, got one of `dp --pt-expt train`. Freeze it "
            "in DeePMD-kit, and convert the result to a .dp file with `dp convert-backend`."
        )
    model = archive.checkpoint_modules().state["model"].state["Default"]
    return _read(archive, model, settings)


def _several_heads_error(settings: ModelDict) -> ModelFileError:
    heads = settings["model_dict"]
    names = ", ".join(name[:60] for name in list(heads)[:_MAX_LISTED_HEADS])
    names += ", ..." * (len(heads) > _MAX_LISTED_HEADS)
    subject = f"this multi-task checkpoint has the heads {names}"
    try:
        common.check_kind({**settings, "model_dict": None, "models": list(heads.values())})
    except ModelFileError as error:
        return ModelFileError(f"{subject}, and {error}")
    return ModelFileError(
        f"{subject}, and Tenon runs one at a time. Choose one with DeePMD-kit's "
        "`dp --pt freeze --head NAME`."
    )


def _read(archive: TorchArchive, model: PickledObject, settings: ModelDict) -> PotentialConfig:
    if "atomic_model" not in model.state:
        raise _prerelease_error()
    tree = _Converter(archive).model(model.state["atomic_model"], settings)
    return deserialize({"model": tree, "backend": "PyTorch"})


def _prerelease_error() -> ModelFileError:
    return ModelFileError(
        "a development version before DeePMD-kit 3.0 wrote this model, and Tenon reads those of "
        "3.0 and later. Run it in the version that wrote it, or train it again."
    )


def _class_name(module: PickledObject) -> str:
    return module.name.rpartition(".")[2]


def _check_class(module: PickledObject, *classes: str) -> None:
    """Refuses a frozen module of any other class."""
    if module.name and _class_name(module) not in classes:
        raise common.unsupported(f"the module {_class_name(module)}")


def _options(defaults: ModelDict, settings: ModelDict, *modules: PickledObject) -> dict[str, Any]:
    options = {**defaults, **settings}
    for module in modules:
        for key in defaults:
            options[key] = module.state.get(_ATTRIBUTE_NAMES.get(key, key), options[key])
    return options


class _Converter:
    """Converts each module to its part of the serialised model."""

    def __init__(self, archive: TorchArchive) -> None:
        self.tensor = archive.tensor
        self.members = archive.members

    def model(self, module: PickledObject, settings: ModelDict) -> ModelDict:
        state = module.state
        tree = {
            "type_map": state.get("type_map", settings.get("type_map")),
            "atom_exclude_types": self.excluded_atoms(module, settings),
            "pair_exclude_types": self.excluded_pairs(module, "pair_excl", settings),
            "out_bias": self.tensor(state.get("out_bias")),
        }
        if "models" not in state:
            _check_class(module, "DPEnergyAtomicModel", "DPAtomicModel")
            descriptor = self.descriptor(state["descriptor"], settings.get("descriptor", {}))
            fitting = self.fitting(state["fitting_net"], settings.get("fitting_net", {}))
            return {**tree, "type": "standard", "descriptor": descriptor, "fitting": fitting}
        _check_class(module, "DPZBLLinearEnergyAtomicModel")
        net, table = self.members(state["models"])
        # The exclusion lists of a training input belong to the outer model.
        sections = ("type_map", "descriptor", "fitting_net")
        standard = self.model(net, {key: settings[key] for key in sections if key in settings})
        zbl_settings = {key: settings[key] for key in _ZBL_OPTIONS if settings.get(key) is not None}
        return {
            **tree,
            **_options(_ZBL_OPTIONS, zbl_settings, module),
            "@class": "Model",
            "type": "zbl",
            "models": [standard, self.pair_table(table, standard)],
        }

    def excluded_atoms(self, module: PickledObject, settings: ModelDict) -> Any:
        if not module.name:
            return settings.get("atom_exclude_types") or []
        if module.state["atom_excl"] is None:
            return []
        mask = self.tensor(module.state["atom_excl"].state["type_mask"])
        return np.flatnonzero(mask == 0).tolist()

    def excluded_pairs(self, module: PickledObject, name: str, settings: ModelDict) -> Any:
        """Reads the mask `name` of a model or a descriptor. A checkpoint has only the settings."""
        if not module.name:
            return settings.get("exclude_types" if name == "emask" else "pair_exclude_types") or []
        if module.state.get(name) is None:
            return []
        mask = module.state[name].state
        # The mask has a last row and column for empty slots.
        is_kept = self.tensor(mask["type_mask"]).reshape(mask["ntypes"] + 1, mask["ntypes"] + 1)
        return np.argwhere(np.triu(is_kept[:-1, :-1] == 0)).tolist()

    def pair_table(self, module: PickledObject, standard: ModelDict) -> ModelDict:
        _check_class(module, "PairTabAtomicModel")
        arrays = {key: self.tensor(module.state[key]).ravel() for key in ("tab_info", "tab_data")}
        rcut, sel = module.state.get("rcut"), module.state.get("sel")
        if not module.name:
            # A checkpoint's table has the descriptor's neighbour list.
            context = ReadContext(standard["type_map"], set())
            rcut, sel, *_ = descriptors.read(standard["descriptor"], context).layout
        return {
            "type": "pairtab",
            "type_map": standard["type_map"],
            "rcut": rcut,
            "sel": sel,
            "out_bias": self.tensor(module.state.get("out_bias")),
            "tab": {"@variables": arrays},
        }

    def descriptor(self, module: PickledObject, settings: ModelDict) -> ModelDict:
        _check_class(module, *_DESCRIPTOR_TYPES)
        name = _DESCRIPTOR_TYPES.get(_class_name(module)) or settings.get("type", "se_e2_a")
        common.check_kind({"descriptor": {"type": name}})
        kind = descriptors.TYPE_NAMES[name.lower()]
        if kind == "hybrid":
            parts = self.members(module.state["descrpt_list"])
            sections = settings.get("list") or [{}] * len(parts)
            trees = [self.descriptor(*pair) for pair in zip(parts, sections, strict=True)]
            return {**settings, "type": name, "list": trees}
        block = module.state[_BLOCKS[kind]] if kind in _BLOCKS else module
        if "networks" not in block.state["filter_layers"].state:
            raise _prerelease_error()
        tree = _options(_DESCRIPTOR_OPTIONS | _KIND_OPTIONS.get(kind, {}), settings, module, block)
        tree |= {
            "type": name,
            "exclude_types": self.excluded_pairs(block, "emask", settings),
            "davg": self.tensor(block.state["mean"]),
            "dstd": self.tensor(block.state["stddev"]),
            "embeddings": self.nets(block.state["filter_layers"], tree["activation_function"]),
            "compress": self.tables(block),
        }
        return tree | self.se_atten(module, block, tree) if kind == "se_atten" else tree

    def tables(self, block: PickledObject) -> ModelDict | None:
        arrays = {
            key: list(map(self.tensor, self.members(block.state.get(key))))
            for key in ("compress_info", "compress_data")
        }
        is_compressed = any(array.size for array in arrays["compress_data"])
        return {"@variables": arrays} if is_compressed else None

    def se_atten(self, module: PickledObject, block: PickledObject, options: ModelDict) -> Any:
        """Returns the parts that only DPA-1 has."""
        gate = block.state.get("filter_layers_strip")
        embedding = module.state["type_embedding"].state["embedding"].state
        attention = block.state.get("dpa1_attention", PickledObject(""))
        layers = self.members(attention.state.get("attention_layers"))
        return {
            "sel": self.tensor(block.state["mean"]).shape[1],
            "degree_gain_raw": self.tensor(block.state.get("adam_degree_gain_raw")),
            "tebd_input_mode": "concat" if gate is None else "strip",
            "embeddings_strip": gate and self.nets(gate, options["activation_function"]),
            "type_embedding": {
                "use_econf_tebd": options["use_econf_tebd"],
                "econf_tebd": self.tensor(embedding.get("econf_tebd")),
                "embedding": self.net(embedding["embedding_net"], "none"),
            },
            "attention_layers": {"attention_layers": list(map(self.attention_layer, layers))},
        }

    def attention_layer(self, module: PickledObject) -> ModelDict:
        attention = module.state["attention_layer"].state
        norm = module.state["attn_layer_norm"].state
        projections = {
            key: self.layer(attention[key], "none", resnet=False) for key in ("in_proj", "out_proj")
        }
        arrays = {"w": self.tensor(norm["matrix"]), "b": self.tensor(norm["bias"])}
        return {
            "attention_layer": {"num_heads": attention.get("num_heads", 1), **projections},
            "attn_layer_norm": {"@variables": arrays},
        }

    def fitting(self, module: PickledObject, settings: ModelDict) -> ModelDict:
        _check_class(module, "EnergyFittingNet")
        state = module.state
        tree = _options(_FITTING_OPTIONS, settings, module)
        tree |= {key: self.tensor(state.get(key)) for key in _FITTING_ARRAYS.split()}
        tree["nets"] = self.nets(state["filter_layers"], tree["activation_function"], True)
        tree["mixed_types"] = len(tree["nets"]["networks"]) == 1
        if module.name:
            subtracts = state["remove_vaccum_contribution"] or ()
            tree["atom_ener"] = [0.0 if each else None for each in subtracts]
        return tree

    def nets(self, collection: PickledObject, activation: str, is_fitting: bool = False) -> Any:
        members = self.members(collection.state["networks"])
        return {"networks": [self.net(net, activation, is_fitting) for net in members]}

    def net(self, module: PickledObject, activation: str, is_fitting: bool = False) -> ModelDict:
        *hidden, last = self.members(module.state["layers"])
        layers = [self.layer(layer, activation, resnet=True) for layer in hidden]
        layers.append(self.layer(last, "none" if is_fitting else activation, not is_fitting))
        return {"layers": layers}

    def layer(self, module: PickledObject, activation: str, resnet: bool) -> ModelDict:
        """`activation` and `resnet` apply to a checkpoint's layer, which has only tensors."""
        _check_class(module, "MLPLayer")
        state = module.state
        return {
            "w": self.tensor(state["matrix"]),
            "b": self.tensor(state.get("bias")),
            "idt": self.tensor(state.get("idt")),
            "resnet": state.get("resnet", resnet),
            "activation_function": state.get("activate_name", activation),
        }
