"""Runs DPA-1 on the plug-in's fused ops, over real neighbours only. Training uses this form too."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.md.blocks import MixedBlock
from tenon.md.config import padded_width
from tenon.md.descriptors.se_atten.config import LOGIT_SHIFT, AttentionLayer, SeAttenConfig
from tenon.md.ops import ATTENTION_OPS, Embed, plugin

if TYPE_CHECKING:
    from tenon.md.descriptors.se_atten.module import SeAttenModule

# It must equal `kMaxLayers` in plugins/deepmd/embedding.h.
_MAX_LAYERS = 16
# The forward op keeps at most this much of each atom for the gradient ops, which otherwise compute
# it again. Two layers of the usual sizes need 1.3 MB in float64.
_MAX_KEPT_BYTES = 2 << 20


class AttentionWeights(NamedTuple):
    """The attention layers, as `embed_attention` takes them."""

    # Flattened and joined, these are the end of the op's input `weights`.
    parts: list[Tensor]
    projections: tuple[int, ...]


def can_fuse(config: SeAttenConfig) -> bool:
    """Returns whether `embed_attention` covers the config, and warns if it does not."""
    net = config.embedding
    if config.lmax > 1:
        option = f"lmax = {config.lmax}"
    elif net is None or (config.attention and config.table is not None):
        option = "attention after a compressed table"
    elif max(len(net.layers), len(config.attention)) > _MAX_LAYERS:
        option = f"more than {_MAX_LAYERS} layers"
    elif net.layers[0].skip and not config.has_gate:
        option = "a skip connection around the first embedding layer"
    else:
        return True
    warnings.warn(
        f"DPA-1 has no fused kernel for {option}, so it runs on plain ops, which is slower.",
        RuntimeWarning,
        stacklevel=1,
    )
    return False


def environment(config: SeAttenConfig, dtype: DType, block: MixedBlock) -> Tensor:
    """Returns R and w side by side, in the shape (rows, slots, 5)."""
    weight = "one" if not config.smooth else "cubic" if config.tensorflow_form else "switch"
    exclusion = "row" if config.excludes_rows_only else "mean" if weight == "cubic" else "zero"
    return plugin.prod_env_mat_mixed(  # type: ignore[no-any-return]
        block.vectors,
        block.neighbour_types,
        block.atom_types,
        tn.tensor(config.env_mean, dtype),
        tn.tensor(config.env_std, dtype),
        tn.tensor(config.excluded, tn.int32),
        cutoff=config.rcut,
        smooth_start=config.rcut_smth,
        protection=config.env_protection,
        weight=weight,
        weight_radius=config.weight_radius or config.rcut_smth,
        exclusion=exclusion,
    )


def pair_attributes(config: SeAttenConfig) -> dict[str, Any]:
    """Returns the attributes that all the embedding ops of the mixed layout have."""
    return {
        "sel": config.sel,
        "types": config.num_types,
        "one_side": int(config.type_one_side),
        "gated": int(config.has_gate),
        "smooth": int(config.smooth),
    }


def trainable_attention(module: SeAttenModule) -> AttentionWeights:
    """Folds each value projection into its output projection, differentiably."""
    parts = []
    attn = 0
    for layer in module.attention:
        in_proj = tn.cat([layer.in_proj.weight, layer.in_proj.bias.unsqueeze(0)])
        query, key, value = in_proj.chunk(3, 1)
        attn = query.shape[1]
        parts += [key, query, value] if module.config.normalize else [key, query]
        parts += [value @ layer.out_proj.weight, layer.out_proj.bias]
        parts += [layer.norm_weight, layer.norm_bias]
    return AttentionWeights(parts, (attn, attn, attn * module.config.normalize))


def _same_lengths(matrix: Array) -> Array:
    """Returns a triangular matrix L, such that `x @ L` is as long as `x @ matrix` for every x."""
    return np.asarray(np.linalg.qr(matrix.T, mode="r")).T


def _rotate(layer: AttentionLayer, normalize: bool) -> tuple[list[Array], Array]:
    """Returns smaller and triangular matrices K, Q and L that give the same layer, and then V.

    A rotation of the queries and the keys keeps their lengths and dot products. The one from a QR
    decomposition makes K triangular, with no more columns than rows. L needs only the right length.
    """
    query, key, value = np.split(np.vstack([layer.in_proj.weight, layer.in_proj.bias]), 3, 1)
    rank = min(key.shape)
    rotation, triangle = np.linalg.qr(key.T, mode="complete")
    query, key = query @ rotation, triangle[:rank].T
    folded = value @ layer.out_proj.weight
    if not normalize:
        return [key, query[:, :rank], value[:, :0]], folded
    # The columns that only the query has count only towards its length.
    query = np.hstack([query[:, :rank], _same_lengths(query[:, rank:])])
    return [key, query, _same_lengths(value)], folded


def rotated_attention(config: SeAttenConfig, dtype: DType) -> AttentionWeights:
    """Returns constant attention layers that need a third less arithmetic in their projections."""
    arrays: list[Array] = []
    projections: tuple[int, ...] = (0, 0, 0)
    for layer in config.attention:
        matrices, value = _rotate(layer, config.normalize)
        projections = tuple(matrix.shape[1] for matrix in matrices)
        arrays += [*matrices, value, layer.out_proj.bias, layer.norm_weight, layer.norm_bias]
    return AttentionWeights([tn.tensor(x.ravel(), dtype) for x in arrays if x.size], projections)


def _kept_width(config: SeAttenConfig, attention: AttentionWeights, dtype: DType) -> int:
    (slots,) = config.sel
    width = padded_width(slots, dtype.name)
    rows = len(config.attention) * (sum(attention.projections) + slots + 2 * config.width)
    return width if rows * width * dtype.itemsize <= _MAX_KEPT_BYTES else 0


def embed_with_net(
    module: SeAttenModule, block: MixedBlock, type_vectors: Tensor, attention: AttentionWeights
) -> Tensor:
    """Returns T, of shape (rows, 4, width), from the embedding net and the attention layers."""
    config = module.config
    net: Any = module.embedding
    net_weights = net.flat_weights()
    if config.has_gate:
        parts = [module.gates(type_vectors), net_weights]
    else:
        # The types only shift the first layer's bias, so their rows of its matrix are taken out.
        first = net.layers[0].weight
        shifts = module.pair_features(type_vectors) @ first[1:]
        parts = [shifts, first[0], net_weights[first.numel() :]]
    weights = tn.cat([x.flatten() for x in (*parts, *attention.parts)])
    attributes = pair_attributes(config) | {
        "widths": tuple(len(layer.bias) for layer in net.layers),
        "skips": tuple(int(layer.skip) for layer in net.layers),
        "activation": net.activation,
        "layers": len(config.attention),
        "projections": attention.projections,
        "normalize": int(config.normalize),
        "angular": int(config.attn_dotr),
        "hollow": int(config.attn_mask),
        "scale": config.attn_scale,
        "shift": LOGIT_SHIFT if config.smooth else 0.0,
        "min_length": config.min_length,
        "epsilon": config.ln_eps,
        "kept_width": _kept_width(config, attention, module.dtype),
    }
    env = environment(config, module.dtype, block)
    inputs = env, block.neighbour_types, weights, block.atom_types
    return Embed.apply(ATTENTION_OPS, attributes, *inputs)  # type: ignore[no-any-return]
