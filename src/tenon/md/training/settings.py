"""The settings in DeePMD-kit's input file, with its key names, aliases and defaults.

Checkpoints store the names of these classes' fields: see `checkpoint.py`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenon.md.config import MAX_WIDTH, PotentialConfig
from tenon.md.formats.kinds import unsupported_kind
from tenon.md.training.architecture import architecture_keys, with_types_first
from tenon.md.training.descriptor_settings import (
    DescriptorSettings,
    parse_type_pairs,
    read_descriptor,
)
from tenon.md.training.errors import InputError
from tenon.md.training.input_parser import (
    DECIMAL,
    InputSection,
    boolean,
    integer,
    list_of,
    non_negative,
    number,
    one_of,
    parse_input_file,
    positive,
    text,
)
from tenon.md.training.nets import NetSettings, parse_seed, read_net
from tenon.md.training.schedule import LearningRateSchedule
from tenon.md.training.type_embedding import read_type_embedding

_MAX_BATCHES = 100_000
_WARMUP_KEYS = ("warmup_steps", "warmup_ratio", "warmup_start_factor")
_ADAM_KEYS = ("adam_beta1", "adam_beta2", "weight_decay")


@dataclass(frozen=True)
class ShortRangeSettings:
    use_srtab: Path
    smin_alpha: float
    sw_rmin: float
    sw_rmax: float
    srtab_add_bias: bool


@dataclass(frozen=True)
class ModelSettings:
    type_map: tuple[str, ...] | None
    descriptor: DescriptorSettings
    fitting_net: NetSettings
    numb_fparam: int
    numb_aparam: int
    default_fparam: tuple[float, ...]
    atom_ener: tuple[float | None, ...]
    rcond: float | None
    data_stat_nbatch: int
    data_stat_protect: float
    pair_exclude_types: tuple[tuple[int, ...], ...]
    atom_exclude_types: tuple[int, ...]
    short_range: ShortRangeSettings | None


@dataclass(frozen=True)
class LossSettings:
    # The `(start_pref, limit_pref)` of each active term, among e, f, v and pf.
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
class TrainingSettings:
    file: Path
    model: ModelSettings
    learning_rate: LearningRateSchedule
    adam_betas: tuple[float, float]
    weight_decay: float
    # Whether there is a weight decay, and it is AdamW's.
    decoupled_weight_decay: bool
    # The gradient is scaled down to at most this norm, unless it is 0.
    gradient_max_norm: float
    change_bias_after_training: bool
    loss: LossSettings
    training_data: DataSettings
    validation_data: DataSettings | None
    numb_steps: int | None
    numb_epoch: float | None
    seed: int | None
    disp_file: str
    disp_freq: int
    save_freq: int
    save_ckpt: str
    max_ckpt_keep: int
    # The keys whose values in the file were replaced by those of a pretrained model.
    overridden: tuple[str, ...]


def read_settings(file: Path, pretrained: PotentialConfig | None = None) -> TrainingSettings:
    """Reads an input file. A `pretrained` model's architecture replaces the file's."""
    keys = parse_input_file(file)
    if kind := unsupported_kind(keys.get("model")):
        raise InputError(
            f"{file}: this input describes {kind}, which Tenon does not implement. Train this "
            "model with DeePMD-kit."
        )
    top = InputSection(file, keys)
    top.refuse("nvnmd loss_dict")
    model = _read_model(top.section("model"), file.parent, pretrained)
    training = top.section("training")
    validating = top.section("validating", required=False)
    validating.refuse("full_validation ema_full_validation", [False])
    validating.ignore(
        "validation_freq save_best save_best_dir max_best_ckpt validation_metric full_val_file "
        "full_val_start compiled_infer tf32_infer amp_infer"
    )
    training.refuse("mixed_precision model_prob data_dict num_epoch_dict")
    training.refuse("enable_ema", [0])
    training.refuse("acc_freq", [1])
    training.ignore(
        "load_ckpt save_dir ckpt_keep_ratio ema_decay ema_ckpt_keep "
        "stat_file stat_file_mode disp_training time_training disp_avg numb_test profiling "
        "profiling_file enable_profiler tensorboard tensorboard_log_dir tensorboard_freq "
        "zero_stage neighbor_graph_method enable_compile enable_tf32"
    )
    steps = training.optional("numb_steps stop_batch num_steps num_step numb_step", integer(0))
    epochs = training.optional("numb_epoch num_epochs num_epoch numb_epochs", positive)
    # The input files of DeePMD-kit 1 have the data's keys directly in `training`.
    is_version_1 = training.is_set("systems") and not training.is_set("training_data")
    has_validation = training.is_set("validation_data")
    validation = training.section("validation_data", required=False)
    learning_rate = top.section("learning_rate", required=False)
    optimizer = top.section("optimizer", required=False)
    # DeePMD-kit 3.0 and 3.1 have these keys in `training`.
    training.move_to(learning_rate, **{name: name for name in _WARMUP_KEYS})
    training.move_to(optimizer, opt_type="type", **{name: name for name in _ADAM_KEYS})
    is_adamw = optimizer.take("type", one_of("adam", "adamw"), "adam") == "adamw"
    weight_decay = optimizer.take("weight_decay", non_negative, 0.0)
    settings = TrainingSettings(
        file=file,
        model=model,
        learning_rate=_read_schedule(learning_rate),
        adam_betas=(
            optimizer.take("adam_beta1", _parse_fraction, 0.9),
            optimizer.take("adam_beta2", _parse_fraction, 0.999),
        ),
        weight_decay=weight_decay,
        decoupled_weight_decay=is_adamw and weight_decay > 0,
        gradient_max_norm=training.take("gradient_max_norm", non_negative, 0.0),
        change_bias_after_training=training.take("change_bias_after_training", boolean, False),
        loss=_read_loss(top.section("loss", required=False)),
        training_data=_read_data(training if is_version_1 else training.section("training_data")),
        validation_data=_read_data(validation) if has_validation else None,
        numb_steps=steps,
        numb_epoch=epochs,
        seed=training.optional("seed", parse_seed),
        disp_file=training.take("disp_file", text, "lcurve.out"),
        disp_freq=training.take("disp_freq", integer(1), 1000),
        save_freq=training.take("save_freq", integer(1), 1000),
        save_ckpt=training.take("save_ckpt", _parse_prefix, "model.ckpt"),
        max_ckpt_keep=training.take("max_ckpt_keep", integer(0), 5),
        overridden=tuple(top.overridden()),
    )
    top.close()
    for name in ("training_data", "validation_data"):
        size = str(getattr(getattr(settings, name), "batch_size", ""))
        if size.startswith("mixed") and not any(x.mixed_types for x in model.descriptor.parts):
            raise training.error(
                f'{name}.batch_size is "{size}", which needs a DPA-1 descriptor. Use a number.'
            )
    if (steps is None) == (epochs is None):
        given = "neither" if steps is None else "both"
        raise training.error(
            f"numb_steps or numb_epoch must set the run's length, and the file has {given}. Give "
            "exactly one of them."
        )
    return settings


def read_system_paths(file: Path, section: str) -> tuple[str, ...]:
    """Returns the systems of `training_data` or `validation_data`, whatever the model is."""
    training = InputSection(file, parse_input_file(file)).section("training")
    return training.section(section).take("systems", _parse_paths)


def _parse_prefix(value: Any) -> str:
    if Path(text(value)).name in ("", ".."):
        raise ValueError('the start of a file\'s name, such as "model.ckpt"')
    return str(value)


def _parse_type_map(value: Any) -> tuple[str, ...]:
    names = list_of(text)(value)
    if not names or len(set(names)) < len(names):
        raise ValueError("a list of different names")
    return names


def _read_short_range(section: InputSection, folder: Path) -> ShortRangeSettings | None:
    if not section.is_set("use_srtab"):
        section.ignore("use_srtab smin_alpha sw_rmin sw_rmax srtab_add_bias")
        return None
    name = section.take("use_srtab", text)
    path = next((path for path in (Path(name), folder / name) if path.is_file()), None)
    if path is None:
        raise section.error(f"use_srtab is {name}, and there is no such file. Check the path.")
    table = ShortRangeSettings(
        use_srtab=path,
        smin_alpha=section.take("smin_alpha", positive),
        sw_rmin=section.take("sw_rmin", non_negative),
        sw_rmax=section.take("sw_rmax", positive),
        srtab_add_bias=section.take("srtab_add_bias", boolean, True),
    )
    if table.sw_rmax <= table.sw_rmin:
        raise section.error(
            f"sw_rmax is {table.sw_rmax}. Raise it above sw_rmin ({table.sw_rmin})."
        )
    return table


def _read_model(
    section: InputSection, folder: Path, pretrained: PotentialConfig | None
) -> ModelSettings:
    section.take("type", one_of("standard"), "")
    section.refuse("modifier spin preset_out_bias model_dict")
    section.refuse("bridging_method", ["None", "none"])
    section.ignore(
        "data_bias_nsample finetune_head compress model_branch_alias info bridging_r_inner "
        "bridging_r_outer"
    )
    type_map = section.optional("type_map", _parse_type_map)
    precision = pretrained.precision if pretrained else "float64"
    if pretrained:
        for name in set(type_map or ()) - set(pretrained.type_map):
            raise section.error(
                f"type_map has {name}, and the pretrained model has only "
                f"{', '.join(pretrained.type_map)}. Use some or all of those, or train a new model."
            )
        reordered = with_types_first(pretrained, type_map or ())
        type_map = reordered.type_map
        section.inherited = architecture_keys(reordered)
    has_type_embedding = section.peek("type_embedding") is not None
    embedding_section = section.section("type_embedding", required=False)
    descriptor = section.section("descriptor")
    fitting = section.section("fitting_net")
    embedding = read_type_embedding(embedding_section, precision) if has_type_embedding else None
    fitting.take("type", one_of("ener"), "")
    fitting.refuse("layer_name")
    fitting.refuse("dim_case_embd use_aparam_as_mask", [0])
    energies = list_of(lambda value: None if value is None else number(value))
    model = ModelSettings(
        type_map=type_map,
        descriptor=read_descriptor(descriptor, precision, embedding),
        fitting_net=read_net(fitting, (120, 120, 120), precision, is_fitting=True),
        numb_fparam=fitting.take("numb_fparam", integer(0, MAX_WIDTH), 0),
        numb_aparam=fitting.take("numb_aparam", integer(0, MAX_WIDTH), 0),
        default_fparam=fitting.take("default_fparam", list_of(number), ()),
        atom_ener=fitting.take("atom_ener", energies, ()),
        rcond=fitting.optional("rcond", number),
        data_stat_nbatch=section.take("data_stat_nbatch", integer(1, _MAX_BATCHES), 10),
        data_stat_protect=section.take("data_stat_protect", positive, 0.01),
        pair_exclude_types=section.take("pair_exclude_types", parse_type_pairs, ()),
        atom_exclude_types=section.take("atom_exclude_types", list_of(integer(0)), ()),
        short_range=_read_short_range(section, folder),
    )
    section.close()
    if len(model.default_fparam) not in (0, model.numb_fparam):
        raise fitting.error(
            f"default_fparam has {len(model.default_fparam)} values, and numb_fparam is "
            f"{model.numb_fparam}. Make them agree."
        )
    if not model.fitting_net.trainable and not any(x.is_trainable for x in model.descriptor.parts):
        raise fitting.error("trainable is false, as is the descriptor's. Make one of them true.")
    return model


def _parse_fraction(value: Any) -> float:
    if not 0 <= number(value) < 1:
        raise ValueError("a number from 0 to below 1")
    return float(value)


def _parse_decay_rate(value: Any) -> float:
    if positive(value) > 1:
        raise ValueError("a number of at most 1")
    return float(value)


def _read_schedule(section: InputSection) -> LearningRateSchedule:
    for first, second in (("stop_lr", "stop_lr_ratio"), ("warmup_steps", "warmup_ratio")):
        if section.is_set(first) and section.is_set(second):
            raise section.error(f"{first} and {second} exclude each other. Keep one.")
    schedule_type = section.take("type", one_of("exp", "cosine"), "exp")
    start = section.take("start_lr", positive, 1e-3)
    ratio = section.optional("stop_lr_ratio", positive)
    rate = section.optional("decay_rate", _parse_decay_rate)
    # Older input files have no `stop_lr`, or give a `decay_rate` instead.
    if ratio:
        stop = start * ratio
    elif rate:
        stop = 0.0
    else:
        stop = min(1e-8, start)
    stop = section.take("stop_lr", positive if schedule_type == "exp" else non_negative, stop)
    if stop > start:
        raise section.error(f"stop_lr is {stop:g}, above start_lr ({start:g}). Lower it.")
    return LearningRateSchedule(
        type=schedule_type,
        start_lr=start,
        stop_lr=stop,
        decay_steps=section.take("decay_steps", integer(1), 5000),
        decay_rate=rate,
        smooth=section.take("smooth", boolean, False),
        warmup_steps=section.take("warmup_steps", integer(0), 0),
        warmup_ratio=section.take("warmup_ratio", _parse_fraction, 0.0),
        warmup_start_factor=section.take("warmup_start_factor", non_negative, 0.0),
        scale_by_worker=section.take("scale_by_worker", one_of("linear", "sqrt", "none"), "linear"),
    )


def _read_loss(section: InputSection) -> LossSettings:
    section.take("type", one_of("ener"), "")
    for term in ("ae", "gf", "h"):
        section.refuse(f"start_pref_{term} limit_pref_{term}", [0])
    section.refuse("use_huber enable_atom_ener_coeff use_default_pf intensive_ener_virial", [False])
    section.refuse("loss_func", ["mse"])
    section.ignore("huber_delta f_use_norm numb_generalized_coord")
    defaults = {"e": (0.02, 1.0), "f": (1000.0, 1.0), "v": (0.0, 0.0), "pf": (0.0, 0.0)}
    prefactors = {
        term: (
            section.take(f"start_pref_{term}", non_negative, start),
            section.take(f"limit_pref_{term}", non_negative, limit),
        )
        for term, (start, limit) in defaults.items()
    }
    prefactors = {term: pair for term, pair in prefactors.items() if any(pair)}
    if not prefactors:
        raise section.error("start_pref_e and all the other prefactors are 0. Make one positive.")
    return LossSettings(prefactors, section.optional("relative_f", positive))


def _parse_batch_size(value: Any) -> int | str | tuple[int, ...]:
    if isinstance(value, list):
        return list_of(integer(1))(value)
    if not isinstance(value, str) or value.isdecimal():
        return integer(1)(value)
    if not re.fullmatch(r"auto|(auto|max|filter|mixed):[1-9]\d{0,17}", value):
        raise ValueError(
            'a number, a list of numbers, "auto", "auto:N", "max:N", "filter:N" or "mixed:N"'
        )
    return value


def _parse_auto_prob(value: Any) -> str:
    block = rf";\d{{1,9}}:\d{{1,9}}:{DECIMAL}"
    style = "".join(text(value).split())
    if not re.fullmatch(f"prob_uniform|prob_sys_size({block})*", style):
        raise ValueError('"prob_uniform", "prob_sys_size" or "prob_sys_size;START:END:WEIGHT;..."')
    return style


def _parse_paths(value: Any) -> tuple[str, ...]:
    if value == []:
        raise ValueError("a folder, or a list of them")
    return list_of(text)(value) if isinstance(value, list) else (text(value),)


def _read_data(section: InputSection) -> DataSettings:
    section.refuse("rglob_patterns")
    section.refuse("min_pair_dist", [0])
    section.refuse("set_prefix", ["set"])
    return DataSettings(
        systems=section.take("systems", _parse_paths),
        batch_size=section.take("batch_size", _parse_batch_size, "auto"),
        auto_prob=section.take("auto_prob auto_prob_style", _parse_auto_prob, "prob_sys_size"),
        sys_probs=section.optional("sys_probs sys_weights", list_of(number)),
        numb_btch=section.take("numb_btch numb_batch", integer(1, _MAX_BATCHES), 1),
    )
