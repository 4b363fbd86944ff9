"""Reads and writes DPA-1 as a part of DeePMD-kit's serialised model."""

from __future__ import annotations

import dataclasses
import operator
import warnings
from typing import Any

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.md.config import MLP, DenseLayer, EmbeddingTable, exclusion_matrix
from tenon.md.descriptors.base import DescriptorKind, ReadContext, WriteContext
from tenon.md.descriptors.se_atten.config import DEFAULT_LN_EPS, AttentionLayer, SeAttenConfig
from tenon.md.descriptors.se_atten.module import SeAttenModule
from tenon.md.electron_configurations import are_elements, electron_configurations
from tenon.md.formats import common, nets
from tenon.md.formats.nets import ModelDict
from tenon.md.layers import MLPModule, to_numpy

_KEYS = (
    "type rcut rcut_smth sel ntypes neuron axis_neuron tebd_dim tebd_input_mode set_davg_zero attn "
    "attn_layer attn_dotr attn_mask activation_function resnet_dt scaling_factor normalize "
    "temperature trainable_ln ln_eps smooth_type_embedding stripped_type_embedding type_one_side "
    "concat_output_tebd use_econf_tebd use_tebd_bias type_map precision embeddings "
    "embeddings_strip attention_layers env_mat type_embedding exclude_types env_protection "
    "trainable seed compress lmax degree_gain_raw davg dstd smooth_type_embdding"
)
_TYPE_EMBEDDING_KEYS = (
    "ntypes neuron resnet_dt precision activation_function trainable padding use_econf_tebd "
    "use_tebd_bias type_map embedding econf_tebd"
)
_DEFAULT_ATTN = 128


def read(tree: ModelDict, context: ReadContext) -> SeAttenConfig:
    options = nets.open_section("descriptor", tree, 4, _KEYS)
    nets.open_section("env_mat", options.get("env_mat", {}), 1, "rcut rcut_smth protection")
    is_v2 = options["type"].lower() == "se_atten_v2"
    has_gate = is_v2 or options["tebd_input_mode"] == "strip"
    sel = options["sel"]
    sel = (operator.index(sum(sel) if isinstance(sel, list) else sel),)
    env_mean = _read_statistic("mean", options["davg"], sel[0])
    num_types = len(env_mean)
    precisions = context.precisions
    type_embedding = nets.open_section(
        "type_embedding", options["type_embedding"], 2, _TYPE_EMBEDDING_KEYS
    )
    type_net = nets.read_net(type_embedding["embedding"], precisions)
    attention = tuple(
        _read_attention(layer, precisions)
        for layer in options["attention_layers"]["attention_layers"]
    )
    if options.get("attn_layer", len(attention)) != len(attention):
        raise ValueError(f"expected {options['attn_layer']} attention layers, got {len(attention)}")
    config = SeAttenConfig(
        rcut=float(options["rcut"]),
        rcut_smth=float(options["rcut_smth"]),
        sel=sel,
        axis_neuron=operator.index(options["axis_neuron"]),
        env_mean=env_mean,
        env_std=_read_statistic("deviation", options["dstd"], sel[0]),
        excluded=exclusion_matrix(options["exclude_types"], num_types),
        type_features=_read_type_features(type_embedding, context.type_map, num_types),
        type_embedding=type_net,
        embedding=_read_only_net(options["embeddings"], precisions),
        gate=_read_only_net(options["embeddings_strip"], precisions) if has_gate else None,
        attention=attention,
        type_one_side=bool(options["type_one_side"]),
        concat_output_tebd=bool(options["concat_output_tebd"]),
        smooth=is_v2 or bool(options["smooth_type_embedding"]),
        normalize=bool(options["normalize"]),
        attn_dotr=bool(options["attn_dotr"]),
        attn_mask=bool(options["attn_mask"]),
        attn_scale=_read_attn_scale(options, attention),
        ln_eps=DEFAULT_LN_EPS if options["ln_eps"] is None else float(options["ln_eps"]),
        env_protection=float(options.get("env_protection") or 0.0),
        table=_read_table(options.get("compress")),
        use_tebd_bias=any(layer.bias.any() for layer in type_net.layers)
        or bool(options.get("use_tebd_bias")),
        trainable_ln=bool(options.get("trainable_ln", True)),
        degree_gains=_read_degree_gains(options),
    )
    if not config.depends_on_empty_slot_type:
        return config
    name = context.type_map[0] if context.type_map else "0"
    warnings.warn(
        "this se_atten model has set_davg_zero = false, so in DeePMD-kit its results depend on the "
        "type of a frame's first atom. Tenon gives DeePMD-kit's results for a first atom of type "
        f"{name}. To remove the dependence, train with set_davg_zero = true or with se_atten_v2.",
        RuntimeWarning,
        stacklevel=2,
    )
    return dataclasses.replace(config, empty_slot_type=0)


def _read_statistic(name: str, by_slot: Array, slots: int) -> Array:
    """Reduces a statistic that is given for each slot to the shape (types, 4)."""
    values = common.to_float64(by_slot).reshape(len(by_slot), slots, 4)
    return common.slots_to_sections(name, values, [slots], 0.0)[:, 0]


def _read_only_net(collection: ModelDict, precisions: set[str]) -> MLP:
    (net,) = collection["networks"]
    return nets.read_net(net, precisions)


def _read_type_features(options: ModelDict, type_map: Any, num_types: int) -> Array:
    if not options.get("use_econf_tebd"):
        return np.eye(num_types)
    # Only a frozen PyTorch model stores the features.
    if options.get("econf_tebd") is not None:
        return common.to_float64(options["econf_tebd"])
    return electron_configurations(type_map[:num_types])


def _read_attention(tree: ModelDict, precisions: set[str]) -> AttentionLayer:
    attention = tree["attention_layer"]
    if attention.get("num_heads", 1) != 1:
        raise common.unsupported_option("attention with", "num_heads", attention["num_heads"])
    projections = [nets.read_layer(attention[key], precisions) for key in ("in_proj", "out_proj")]
    (in_proj, out_proj), activations = zip(*projections, strict=True)
    if set(activations) != {"none"}:
        raise common.unsupported("an activation_function in an attention layer")
    norm = tree["attn_layer_norm"]["@variables"]
    return AttentionLayer(in_proj, out_proj, *(common.to_float64(norm[key]) for key in "wb"))


def _read_attn_scale(options: ModelDict, attention: tuple[AttentionLayer, ...]) -> float:
    if options["temperature"] is not None:
        return float(options["temperature"])
    attn = len(attention[0].out_proj.weight) if attention else _DEFAULT_ATTN
    return float(np.float64(attn * float(options["scaling_factor"])) ** -0.5)


def _read_degree_gains(options: ModelDict) -> Array | None:
    lmax = options.get("lmax", 1)
    return None if lmax == 1 else common.to_float64(options["degree_gain_raw"]).reshape(lmax - 1)


def _read_table(compressed: ModelDict | None) -> EmbeddingTable | None:
    """A model with attention layers may have only its type embedding compressed, and no table."""
    arrays = (compressed or {}).get("@variables", {})
    if not arrays.get("compress_data") or not arrays["compress_data"][0].size:
        return None
    return common.parse_table(arrays["compress_info"][0], arrays["compress_data"][0])


def write(config: SeAttenConfig, context: WriteContext) -> tuple[dict[str, Any], dict[str, Any]]:
    if config.embedding is None or not config.has_nets:
        raise nets.cannot_store("a compressed model that has tables and no embedding nets")
    if config.tensorflow_form and config.smooth:
        raise nets.cannot_store("smooth_type_embedding as the TensorFlow backend computes it")
    if config.excludes_rows_only and config.excluded.any() and config.attention:
        raise nets.cannot_store("attention with exclude_types as DeePMD-kit 2 computes it")
    if config.depends_on_empty_slot_type and config.empty_slot_type != 0:
        raise nets.cannot_store("this se_atten model's empty slots, with set_davg_zero = false")
    if config.attn_mask and config.attention:
        raise nets.cannot_store("attn_mask, which only the TensorFlow backend has")
    if config.tensorflow_form and config.attention and config.attn_dotr:
        warnings.warn(
            "this se_atten model comes from the TensorFlow backend, whose attention treats "
            "neighbours very near rcut differently from the others. The written file therefore "
            "gives other forces where a pair is that close to rcut. A .tenon file keeps them.",
            RuntimeWarning,
            stacklevel=2,
        )
    precision = context.precision
    type_embedding = _write_type_embedding(config, context)
    attn = len(config.attention[0].out_proj.weight) if config.attention else _DEFAULT_ATTN
    has_default_scale = abs(config.attn_scale * attn**0.5 - 1) < 1e-15
    settings = {
        "type": "se_atten",
        "sel": int(config.sel[0]),
        "rcut": float(config.rcut),
        "rcut_smth": float(config.rcut_smth),
        "axis_neuron": int(config.axis_neuron),
        **nets.net_options([config.embedding], precision),
        "tebd_dim": config.tebd_dim,
        "tebd_input_mode": "strip" if config.has_gate else "concat",
        "use_econf_tebd": type_embedding["use_econf_tebd"],
        "use_tebd_bias": type_embedding["use_tebd_bias"],
        "type_one_side": config.type_one_side,
        "concat_output_tebd": config.concat_output_tebd,
        "smooth_type_embedding": config.smooth,
        "attn": attn,
        "attn_layer": len(config.attention),
        "attn_dotr": config.attn_dotr,
        "attn_mask": False,
        "normalize": config.normalize,
        "scaling_factor": 1.0,
        "temperature": None if has_default_scale else float(config.attn_scale),
        "ln_eps": float(config.ln_eps),
        "trainable_ln": config.trainable_ln,
        "exclude_types": nets.write_excluded_pairs(config.excluded),
        "env_protection": float(config.env_protection),
        "set_davg_zero": not np.any(config.env_mean),
        "trainable": True,
    }
    statistics = {"davg": config.env_mean, "dstd": config.env_std}
    tree: dict[str, Any] = {
        **nets.header("Descriptor", 2),
        **settings,
        "type": "dpa1",
        "sel": [settings["sel"]],
        "ntypes": config.num_types,
        "type_map": list(context.type_map),
        "spin": None,
        "env_mat": {"rcut": settings["rcut"], "rcut_smth": settings["rcut_smth"]},
        "type_embedding": type_embedding,
        "embeddings": nets.write_collection([config.embedding], 0, config.num_types, precision),
        "attention_layers": _write_attention(config, settings),
        "@variables": {
            key: np.repeat(values[:, None], config.sel[0], 1) for key, values in statistics.items()
        },
    }
    if config.gate is not None:
        tree["embeddings_strip"] = nets.write_collection(
            [config.gate], 0, config.num_types, precision
        )
    if config.degree_gains is not None:
        settings["lmax"] = config.lmax
        tree |= {"@version": 4, "lmax": config.lmax}
        tree["@variables"]["degree_gain_raw"] = config.degree_gains.astype(precision)
    if has_default_scale:
        del settings["temperature"]
    if config.name == "se_atten_v2":
        for section in (tree, settings):
            section["type"] = "se_atten_v2"
            del section["tebd_input_mode"], section["smooth_type_embedding"]
    return tree, settings


def _write_type_embedding(config: SeAttenConfig, context: WriteContext) -> dict[str, Any]:
    net = config.type_embedding
    features = config.type_features
    configurations = are_elements(context.type_map) and electron_configurations(context.type_map)
    use_econf_tebd = np.shape(configurations) == features.shape and np.allclose(
        features, configurations, rtol=1e-14, atol=0
    )
    if not use_econf_tebd and not np.array_equal(features, np.eye(config.num_types)):
        # The file cannot hold other features, so it gets the embeddings as one linear layer.
        vectors = to_numpy(MLPModule(net, tn.float64)(tn.tensor(features)))
        net = MLP((DenseLayer(vectors, np.zeros(config.tebd_dim)),), "none")
    has_bias = config.use_tebd_bias or any(layer.bias.any() for layer in net.layers)
    options = nets.net_options([net], context.precision)
    layers = [
        nets.write_layer(layer, net.activation, context.precision, has_bias) for layer in net.layers
    ]
    return {
        **nets.header("TypeEmbedNet", 2),
        **options,
        "ntypes": config.num_types,
        "type_map": list(context.type_map),
        "trainable": True,
        "padding": True,
        "use_econf_tebd": bool(use_econf_tebd),
        "use_tebd_bias": has_bias,
        "embedding": {**nets.write_net(net, options), "bias": has_bias, "layers": layers},
    }


def _write_attention(config: SeAttenConfig, settings: ModelDict) -> dict[str, Any]:
    precision = settings["precision"]
    shared = {
        "nnei": settings["sel"],
        "embed_dim": config.width,
        "hidden_dim": settings["attn"],
        "dotr": config.attn_dotr,
        "do_mask": False,
        **{
            key: settings[key]
            for key in ("scaling_factor", "normalize", "temperature", "precision")
        },
    }
    norm_options = {key: settings[key] for key in ("trainable_ln", "ln_eps")}

    def write_layer(layer: AttentionLayer) -> dict[str, Any]:
        attention = {
            **shared,
            "num_heads": 1,
            "bias": True,
            "smooth": config.smooth,
            "in_proj": nets.write_layer(layer.in_proj, "none", precision),
            "out_proj": nets.write_layer(layer.out_proj, "none", precision),
        }
        norm = {
            **nets.header("LayerNorm", 1),
            "eps": settings["ln_eps"],
            "trainable": config.trainable_ln,
            "precision": precision,
            "@variables": {
                "w": layer.norm_weight.astype(precision),
                "b": layer.norm_bias.astype(precision),
            },
        }
        return {**shared, **norm_options, "attention_layer": attention, "attn_layer_norm": norm}

    return {
        **nets.header("NeighborGatedAttention", 1),
        **shared,
        **norm_options,
        "layer_num": len(config.attention),
        "attention_layers": [write_layer(layer) for layer in config.attention],
    }


KIND = DescriptorKind(SeAttenConfig, SeAttenModule, read, write)
