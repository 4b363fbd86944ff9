"""DeePMD-kit's input file, with its names, aliases and defaults."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenon.md.config import (
    ACTIVATIONS,
    MAX_NEIGHBOURS,
    MAX_RCUT,
    MAX_WIDTH,
    PRECISIONS,
)
from tenon.md.training.input_parser import (
    Section,
    list_of,
    not_negative,
    number,
    one_of,
    positive,
    read_keys,
    switch,
    text,
    whole,
)
from tenon.md.training.schedule import Schedule

_MAX_BATCHES = 100_000
_DECIMAL = r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"


@dataclass(frozen=True)
class NetSettings:
    neuron: tuple[int, ...]
    activation_function: str
    resnet_dt: bool
    precision: str
    trainable: bool
    seed: int | None


@dataclass(frozen=True)
class ModelSettings:
    type_map: tuple[str, ...] | None
    # The slots of each type, or the ratio of `auto`.
    sel: tuple[int, ...] | float
    rcut: float
    rcut_smth: float
    axis_neuron: int
    type_one_side: bool
    exclude_types: tuple[tuple[int, ...], ...]
    set_davg_zero: bool
    descriptor: NetSettings
    fitting_net: NetSettings
    numb_fparam: int
    numb_aparam: int
    atom_ener: tuple[float | None, ...]
    rcond: float | None
    data_stat_nbatch: int
    data_stat_protect: float


@dataclass(frozen=True)
class LossSettings:
    # For each term that is on, of e, f, v and pf: its prefactor at the start and in the limit.
    prefactors: dict[str, tuple[float, float]]
    relative_f: float | None


@dataclass(frozen=True)
class DataSettings:
    systems: tuple[str, ...]
    batch_size: int | str | tuple[int, ...]
    auto_prob: str
    sys_probs: tuple[float, ...] | None
    numb_btch: int


@dataclass(frozen=True)
class Settings:
    file: Path
    model: ModelSettings
    learning_rate: Schedule
    adam_betas: tuple[float, float]
    loss: LossSettings
    training_data: DataSettings
    validation_data: DataSettings | None
    numb_steps: int | None
    numb_epoch: float | None
    seed: int | None
    disp_file: str
    disp_freq: int
    save_freq: int


def read_settings(file: Path) -> Settings:
    top = read_keys(file)
    top.refuse("nvnmd loss_dict")
    model, training = _model(top.section("model")), top.section("training")
    validating = top.section("validating", required=False)
    validating.refuse("full_validation ema_full_validation", [False])
    validating.ignore(
        "validation_freq save_best save_best_dir max_best_ckpt validation_metric full_val_file "
        "full_val_start compiled_infer tf32_infer amp_infer"
    )
    training.refuse("mixed_precision model_prob data_dict num_epoch_dict")
    training.refuse("enable_ema change_bias_after_training gradient_max_norm", [0])
    training.refuse("acc_freq", [1])
    training.ignore(
        "save_ckpt load_ckpt save_dir max_ckpt_keep ckpt_keep_ratio ema_decay ema_ckpt_keep "
        "stat_file stat_file_mode disp_training time_training disp_avg numb_test profiling "
        "profiling_file enable_profiler tensorboard tensorboard_log_dir tensorboard_freq "
        "zero_stage neighbor_graph_method enable_compile enable_tf32"
    )
    steps = training.optional("numb_steps stop_batch num_steps num_step numb_step", whole(0))
    epochs = training.optional("numb_epoch num_epochs num_epoch numb_epochs", positive)
    # Version 1 has the keys of the data in `training` itself.
    is_version_1 = training.sets("systems") and not training.sets("training_data")
    validates = training.sets("validation_data")
    validation = training.section("validation_data", required=False)
    settings = Settings(
        file=file,
        model=model,
        learning_rate=_schedule(top.section("learning_rate", required=False)),
        adam_betas=_adam_betas(top.section("optimizer", required=False)),
        loss=_loss(top.section("loss", required=False)),
        training_data=_data(training if is_version_1 else training.section("training_data")),
        validation_data=_data(validation) if validates else None,
        numb_steps=steps,
        numb_epoch=epochs,
        seed=training.optional("seed", _seed),
        disp_file=training.take("disp_file", text, "lcurve.out"),
        disp_freq=training.take("disp_freq", whole(1), 1000),
        save_freq=training.take("save_freq", whole(1), 1000),
    )
    top.close()
    if (steps is None) == (epochs is None):
        raise training.error("numb_steps or numb_epoch sets the length. Give exactly one of them.")
    return settings


def _seed(value: Any) -> int:
    return whole(0, 2**64)(value)


def _sel(value: Any) -> tuple[int, ...] | float:
    if isinstance(value, list):
        return list_of(whole(0, MAX_NEIGHBOURS))(value)
    if not re.fullmatch(f"auto(:{_DECIMAL})?", str(value)):
        raise ValueError('a list with a number for each type, "auto" or "auto:1.2"')
    return positive(value.partition(":")[2] or 1.1)


def _type_map(value: Any) -> tuple[str, ...]:
    names = list_of(text)(value)
    if not names or len(set(names)) < len(names):
        raise ValueError("a list of different names")
    return names


def _pair(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError("a pair of types")
    return list_of(whole(0))(value)


def _trainable(value: Any) -> bool:
    layers = set(list_of(switch)(value)) if isinstance(value, list) else {switch(value)}
    if len(layers) != 1:
        raise ValueError("true or false: Tenon does not implement freezing single layers")
    return layers.pop()


def _net(keys: Section, neuron: tuple[int, ...], resnet_dt: bool) -> NetSettings:
    activation = one_of(*ACTIVATIONS, linear="none", gelu_tf="gelu")
    return NetSettings(
        neuron=keys.take("neuron n_neuron", list_of(whole(1, MAX_WIDTH)), neuron),
        activation_function=keys.take("activation_function", activation, "tanh"),
        resnet_dt=keys.take("resnet_dt", switch, resnet_dt),
        precision=keys.take("precision", one_of(*PRECISIONS, default="float64"), "float64"),
        trainable=keys.take("trainable", _trainable, True),
        seed=keys.optional("seed", _seed),
    )


def _model(keys: Section) -> ModelSettings:
    keys.take("type", one_of("standard"), "")
    keys.refuse("type_embedding use_srtab modifier compress spin preset_out_bias model_dict")
    keys.refuse("pair_exclude_types atom_exclude_types", [[]])
    keys.refuse("bridging_method", ["None", "none"])
    keys.ignore(
        "data_bias_nsample smin_alpha sw_rmin sw_rmax srtab_add_bias finetune_head "
        "model_branch_alias info bridging_r_inner bridging_r_outer"
    )
    descriptor, fitting = keys.section("descriptor"), keys.section("fitting_net")
    descriptor.take("type", one_of("se_e2_a", se_a="se_e2_a"))
    descriptor.refuse("env_protection", [0])
    fitting.take("type", one_of("ener"), "")
    fitting.refuse("default_fparam layer_name")
    fitting.refuse("dim_case_embd use_aparam_as_mask", [0])
    energies = list_of(lambda value: None if value is None else number(value))
    model = ModelSettings(
        type_map=keys.optional("type_map", _type_map),
        sel=descriptor.take("sel", _sel, 1.1),
        rcut=descriptor.take("rcut", positive, 6.0),
        rcut_smth=descriptor.take("rcut_smth", number, 0.5),
        axis_neuron=descriptor.take("axis_neuron n_axis_neuron", whole(1), 4),
        type_one_side=descriptor.take("type_one_side", switch, False),
        exclude_types=descriptor.take("exclude_types", list_of(_pair), ()),
        set_davg_zero=descriptor.take("set_davg_zero", switch, False),
        descriptor=_net(descriptor, (10, 20, 40), resnet_dt=False),
        fitting_net=_net(fitting, (120, 120, 120), resnet_dt=True),
        numb_fparam=fitting.take("numb_fparam", whole(0, MAX_WIDTH), 0),
        numb_aparam=fitting.take("numb_aparam", whole(0, MAX_WIDTH), 0),
        atom_ener=fitting.take("atom_ener", energies, ()),
        rcond=fitting.optional("rcond", number),
        data_stat_nbatch=keys.take("data_stat_nbatch", whole(1, _MAX_BATCHES), 10),
        data_stat_protect=keys.take("data_stat_protect", positive, 0.01),
    )
    keys.close()
    if not model.rcut_smth < model.rcut <= MAX_RCUT:
        raise descriptor.error(
            f"rcut is {model.rcut}. Use a length above rcut_smth, and within {MAX_RCUT:g} Å."
        )
    if model.axis_neuron > (0, *model.descriptor.neuron)[-1]:
        raise descriptor.error("axis_neuron is above the last width in neuron. Lower it.")
    if not model.descriptor.trainable and not model.fitting_net.trainable:
        raise fitting.error("trainable is false, as is the descriptor's. Make one of them true.")
    return model


def _fraction(value: Any) -> float:
    if not 0 <= number(value) < 1:
        raise ValueError("a number from 0 to below 1")
    return float(value)


def _decay(value: Any) -> float:
    if positive(value) > 1:
        raise ValueError("a number of at most 1")
    return float(value)


def _schedule(keys: Section) -> Schedule:
    for first, second in (("stop_lr", "stop_lr_ratio"), ("warmup_steps", "warmup_ratio")):
        if keys.sets(first) and keys.sets(second):
            raise keys.error(f"{first} and {second} exclude each other. Keep one.")
    kind, start = (
        keys.take("type", one_of("exp", "cosine"), "exp"),
        keys.take("start_lr", positive, 1e-3),
    )
    ratio, rate = keys.optional("stop_lr_ratio", positive), keys.optional("decay_rate", _decay)
    # Older files leave out the last rate, or give a `decay_rate` in its place.
    stop = start * ratio if ratio else 0.0 if rate else min(1e-8, start)
    stop = keys.take("stop_lr", positive if kind == "exp" else not_negative, stop)
    if stop > start:
        raise keys.error(f"stop_lr is {stop:g}, above start_lr. Lower it.")
    return Schedule(
        type=kind,
        start_lr=start,
        stop_lr=stop,
        decay_steps=keys.take("decay_steps", whole(1), 5000),
        decay_rate=rate,
        smooth=keys.take("smooth", switch, False),
        warmup_steps=keys.take("warmup_steps", whole(0), 0),
        warmup_ratio=keys.take("warmup_ratio", _fraction, 0.0),
        warmup_start_factor=keys.take("warmup_start_factor", not_negative, 0.0),
        scale_by_worker=keys.take("scale_by_worker", one_of("linear", "sqrt", "none"), "linear"),
    )


def _adam_betas(keys: Section) -> tuple[float, float]:
    keys.take("type", one_of("adam"), "")
    keys.refuse("weight_decay", [0])
    return keys.take("adam_beta1", _fraction, 0.9), keys.take("adam_beta2", _fraction, 0.999)


def _loss(keys: Section) -> LossSettings:
    keys.take("type", one_of("ener"), "")
    for term in ("ae", "gf", "h"):
        keys.refuse(f"start_pref_{term} limit_pref_{term}", [0])
    keys.refuse("use_huber enable_atom_ener_coeff use_default_pf intensive_ener_virial", [False])
    keys.refuse("loss_func", ["mse"])
    keys.ignore("huber_delta f_use_norm numb_generalized_coord")
    defaults = {"e": (0.02, 1.0), "f": (1000.0, 1.0), "v": (0.0, 0.0), "pf": (0.0, 0.0)}
    prefactors = {
        term: (
            keys.take(f"start_pref_{term}", not_negative, start),
            keys.take(f"limit_pref_{term}", not_negative, limit),
        )
        for term, (start, limit) in defaults.items()
    }
    prefactors = {term: pair for term, pair in prefactors.items() if any(pair)}
    if not prefactors:
        raise keys.error("start_pref_e and all the other prefactors are 0. Raise one.")
    return LossSettings(prefactors, keys.optional("relative_f", positive))


def _batch_size(value: Any) -> int | str | tuple[int, ...]:
    if isinstance(value, list):
        return list_of(whole(1))(value)
    if not isinstance(value, str) or value.isdecimal():
        return whole(1)(value)
    if not re.fullmatch(r"auto|(auto|max|filter):[1-9]\d{0,17}", value):
        raise ValueError('what Tenon implements: a number, a list, "auto[:N]", "max:N", "filter:N"')
    return value


def _auto_prob(value: Any) -> str:
    block = rf";\d{{1,9}}:\d{{1,9}}:{_DECIMAL}"
    if not re.fullmatch(
        f"prob_uniform|prob_sys_size({block})*", style := "".join(text(value).split())
    ):
        raise ValueError('"prob_uniform", "prob_sys_size" or "prob_sys_size;START:END:WEIGHT;..."')
    return style


def _paths(value: Any) -> tuple[str, ...]:
    if value == []:
        raise ValueError("a folder, or a list of them")
    return list_of(text)(value) if isinstance(value, list) else (text(value),)


def _data(keys: Section) -> DataSettings:
    keys.refuse("rglob_patterns")
    keys.refuse("min_pair_dist", [0])
    keys.refuse("set_prefix", ["set"])
    return DataSettings(
        systems=keys.take("systems", _paths),
        batch_size=keys.take("batch_size", _batch_size, "auto"),
        auto_prob=keys.take("auto_prob auto_prob_style", _auto_prob, "prob_sys_size"),
        sys_probs=keys.optional("sys_probs sys_weights", list_of(number)),
        numb_btch=keys.take("numb_btch numb_batch", whole(1, _MAX_BATCHES), 1),
    )
