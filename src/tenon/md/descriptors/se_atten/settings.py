"""The input file's keys for DPA-1, and the descriptor that training starts from.

A new descriptor computes the function of DeePMD-kit's PyTorch backend, since a `.dp` file cannot
hold that of its TensorFlow backend.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tenon.md.config import MAX_LAYERS, MAX_NEIGHBOURS, MAX_WIDTH, DenseLayer
from tenon.md.descriptors.se_atten.config import (
    DEFAULT_LN_EPS,
    MAX_ATTENDED_NEIGHBOURS,
    MAX_DEGREE,
    AttentionLayer,
    SeAttenConfig,
)
from tenon.md.training.descriptor_settings import (
    LocalSettings,
    SettingsContext,
    describe_environment,
    read_axis_neuron,
)
from tenon.md.training.input_parser import InputSection, boolean, integer, number, one_of, positive
from tenon.md.training.nets import describe_net, new_linear
from tenon.md.training.statistics import DataStatistics
from tenon.md.training.tf_random import random_normal
from tenon.md.training.type_embedding import DEFAULT_WIDTH, TypeEmbeddingSettings

_DEGREE_GAIN_STD = 0.1
_SEEDS_PER_ATTENTION_LAYER = 5
# The seeds of the default type embedding start this far after those of the descriptor's nets.
_TYPE_EMBEDDING_SEED_OFFSET = 1000


@dataclass(frozen=True)
class SeAttenSettings(LocalSettings):
    axis_neuron: int
    lmax: int
    type_one_side: bool
    tebd_input_mode: str
    smooth_type_embedding: bool
    concat_output_tebd: bool
    type_embedding: TypeEmbeddingSettings
    attn: int
    attn_layer: int
    attn_dotr: bool
    attn_mask: bool
    normalize: bool
    trainable_ln: bool
    # DeePMD-kit's backends differ in the defaults of these two. None accepts any starting model's.
    temperature: float | None
    ln_eps: float | None

    mixed_types: ClassVar[bool] = True

    @classmethod
    def read(cls, section: InputSection, context: SettingsContext) -> SeAttenSettings:
        is_v2 = context.type == "se_atten_v2"
        mode, is_smooth = _read_variant(section, is_v2)
        name = "se_atten_v2" if mode == "strip" and is_smooth else "se_atten"
        shared = cls.read_shared_keys(section, name, context.precision, set_davg_zero=not is_v2)
        attn = section.take("attn", integer(1, MAX_WIDTH // 3), 128)
        scaling_factor = section.take("scaling_factor", positive, 1.0)
        temperature = None if scaling_factor == 1 else (attn * scaling_factor) ** -0.5
        return cls(
            **shared,
            axis_neuron=read_axis_neuron(section, shared["neuron"]),
            lmax=section.take("lmax", integer(1, MAX_DEGREE), 1),
            type_one_side=section.take("type_one_side", boolean, False),
            tebd_input_mode=mode,
            smooth_type_embedding=is_smooth,
            concat_output_tebd=section.take("concat_output_tebd", boolean, True),
            type_embedding=_read_type_embedding(section, shared, context.type_embedding),
            attn=attn,
            attn_layer=section.take("attn_layer", integer(0, MAX_LAYERS), 2),
            attn_dotr=section.take("attn_dotr", boolean, True),
            attn_mask=section.take("attn_mask", boolean, False),
            normalize=section.take("normalize", boolean, True),
            trainable_ln=section.take("trainable_ln", boolean, True),
            temperature=section.take("temperature", number, temperature),
            ln_eps=section.optional("ln_eps", positive),
        )

    @staticmethod
    def describe(config: SeAttenConfig) -> dict[str, Any]:
        assert config.embedding is not None
        keys = {
            "type": config.name,
            **describe_environment(config),
            **describe_net(config.embedding),
            "axis_neuron": config.axis_neuron,
            "lmax": config.lmax,
            "type_one_side": config.type_one_side,
            "concat_output_tebd": config.concat_output_tebd,
            "tebd_dim": config.tebd_dim,
            "attn_layer": len(config.attention),
        }
        if config.name == "se_atten":
            keys["tebd_input_mode"] = "strip" if config.has_gate else "concat"
            if config.has_gate or config.attention:
                keys["smooth_type_embedding"] = config.smooth
        if config.attention:
            attn = len(config.attention[0].out_proj.weight)
            keys |= {
                "attn": attn,
                "attn_dotr": config.attn_dotr,
                "attn_mask": config.attn_mask,
                "normalize": config.normalize,
                # A frozen TensorFlow graph may store this as float32.
                "ln_eps": float(f"{config.ln_eps:.6g}"),
            }
            if not math.isclose(config.attn_scale, attn**-0.5):
                keys["temperature"] = config.attn_scale
        return keys

    @property
    def has_type_embedding(self) -> bool:
        return True

    @property
    def tebd_size(self) -> int:
        return self.type_embedding.width * self.concat_output_tebd

    @property
    def is_trainable(self) -> bool:
        return bool(self.trainable or self.type_embedding.trainable)

    @property
    def max_slots(self) -> int:
        return MAX_ATTENDED_NEIGHBOURS if self.attn_layer else MAX_NEIGHBOURS

    def architecture(self, num_types: int) -> dict[str, Any]:
        keys = super().architecture(num_types) | {"tebd_dim": self.type_embedding.width}
        del keys["type_embedding"]
        return keys

    def initialise(self, data: DataStatistics) -> SeAttenConfig:
        type_features, type_embedding = self.type_embedding.initialise(data.type_map)
        pair_size = self.type_embedding.width * (1 if self.type_one_side else 2)
        has_gate = self.tebd_input_mode == "strip"
        self.check_size(4 * self.attn * self.neuron[-1] * self.attn_layer, "attn")
        first_seed = self.seed_after(1 + has_gate)
        gain_seed = first_seed + _SEEDS_PER_ATTENTION_LAYER * self.attn_layer
        degree_gains = _DEGREE_GAIN_STD * random_normal(gain_seed, self.lmax - 1)
        config = SeAttenConfig(
            **self.environment_fields(data),
            axis_neuron=self.axis_neuron,
            type_features=type_features,
            type_embedding=type_embedding,
            embedding=self.new_embeddings(1, 1 if has_gate else 1 + pair_size)[0],
            gate=self.new_embeddings(1, pair_size, first=1)[0] if has_gate else None,
            attention=tuple(
                self._new_attention(first_seed + _SEEDS_PER_ATTENTION_LAYER * index)
                for index in range(self.attn_layer)
            ),
            type_one_side=self.type_one_side,
            concat_output_tebd=self.concat_output_tebd,
            smooth=self.smooth_type_embedding,
            normalize=self.normalize,
            attn_dotr=self.attn_dotr,
            attn_mask=self.attn_mask,
            attn_scale=self.attn**-0.5 if self.temperature is None else self.temperature,
            ln_eps=self.ln_eps or DEFAULT_LN_EPS,
            use_tebd_bias=self.type_embedding.use_tebd_bias,
            trainable_ln=self.trainable_ln,
            degree_gains=degree_gains if self.lmax > 1 else None,
        )
        if not config.depends_on_empty_slot_type:
            return config
        # DeePMD-kit gives an empty slot the type of the frame's first atom, which is usually 0.
        return dataclasses.replace(config, empty_slot_type=0)

    def _new_attention(self, seed: int) -> AttentionLayer:
        width = self.neuron[-1]
        # These give the query, the key and the value.
        projections = [new_linear(seed + index, width, self.attn) for index in range(3)]
        in_proj = DenseLayer(
            np.hstack([layer.weight for layer in projections]),
            np.hstack([layer.bias for layer in projections]),
        )
        out_proj = new_linear(seed + 3, self.attn, width)
        return AttentionLayer(in_proj, out_proj, np.ones(width), np.zeros(width))

    def freeze(self, module: Any) -> None:
        self.freeze_layers(net for net in (module.embedding, module.gate) if net is not None)
        self.type_embedding.freeze_layers([module.type_embedding])
        module.attention.requires_grad_(bool(self.trainable))
        if module.degree_gains is not None:
            module.degree_gains.requires_grad_(bool(self.trainable))
        if not self.trainable_ln:
            for layer in module.attention:
                layer.norm_weight.requires_grad_(False)
                layer.norm_bias.requires_grad_(False)


def _read_variant(section: InputSection, is_v2: bool) -> tuple[str, bool]:
    """Returns `tebd_input_mode` and `smooth_type_embedding`."""
    mode = section.take(
        "tebd_input_mode", one_of("concat", "strip"), "strip" if is_v2 else "concat"
    )
    is_smooth = section.take("smooth_type_embedding smooth_type_embdding", boolean, is_v2)
    # This older key takes precedence over `tebd_input_mode`.
    is_stripped = section.optional("stripped_type_embedding", boolean)
    if section.inherited:
        return ("strip", True) if is_v2 else (mode, is_smooth)
    if is_stripped is not None:
        mode = "strip" if is_stripped else "concat"
    if is_v2 and (mode != "strip" or not is_smooth):
        raise section.error(
            "type is se_atten_v2, which always has a stripped and smooth type embedding. Remove "
            "the keys that say otherwise, or use se_atten."
        )
    return mode, is_smooth


def _read_type_embedding(
    section: InputSection, shared: dict[str, Any], given: TypeEmbeddingSettings | None
) -> TypeEmbeddingSettings:
    """Returns `model.type_embedding` if it is `given`, or else the descriptor's linear layer."""
    width = section.take("tebd_dim", integer(1, MAX_WIDTH), DEFAULT_WIDTH)
    flags = {key: section.take(key, boolean, False) for key in ("use_econf_tebd", "use_tebd_bias")}
    if given is None:
        seed = shared["seed"]
        return TypeEmbeddingSettings(
            neuron=(width,),
            activation_function="none",
            resnet_dt=False,
            precision=shared["precision"],
            trainable=bool(shared["trainable"]),
            seed=None if seed is None else seed + _TYPE_EMBEDDING_SEED_OFFSET,
            location=section.location,
            **flags,
        )
    conflicts = [key for key, is_set in flags.items() if is_set and not getattr(given, key)]
    if width not in (DEFAULT_WIDTH, given.width):
        conflicts.append("tebd_dim")
    for key in conflicts:
        raise section.error(f"{key} disagrees with model.type_embedding. Remove one of the two.")
    return given


SETTINGS = SeAttenSettings
