"""Reads and validates a model's config.json, in the format that timm publishes.

Tenon builds only the standard form of each architecture. Settings such as the activation or the
pooling change the logits without changing any weight's shape, so loading the weights would not
reveal them. They are therefore checked here, and a config that asks for another value is refused.
"""

import json
import math
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tenon.core.errors import ModelFileError
from tenon.importers.formats import describe_failed_download
from tenon.vision.preprocessing import CROP_MODES, PILLOW_FILTERS, Preprocessing

_MAX_CLASSES = 1_000_000
_MAX_IMAGE_SIDE = 8192
_MAX_QUOTED_CHARACTERS = 60

# Each setting's values that describe the networks as Tenon builds them.
_SUPPORTED_VALUES: dict[str, list[Any]] = {
    # Arguments of timm's constructors.
    "act_layer": ["relu"],
    "global_pool": ["avg", "fast", "fast_avg"],
    "norm_layer": ["batchnorm2d", "batchnorm"],
    "aa_layer": [None, ""],
    "output_stride": [32],
    "stem_type": [""],
    "stem_width": [64],
    "replace_stem_pool": [False],
    "avg_down": [False],
    "down_kernel_size": [1],
    "block_reduce_first": [1],
    "block_args": [{}],
    "channels": [[64, 128, 256, 512]],
    "cardinality": [1],
    "base_width": [64],
    "bn_eps": [1e-5],
    "features_only": [False],
    # Settings of timm's weight loader. The second file name is the pickled twin of the first.
    "label_offset": [0],
    "hf_hub_filename": ["model.safetensors", "pytorch_model.bin"],
    # Settings of transformers.
    "hidden_act": ["relu"],
    "downsample_in_first_stage": [False],
    "downsample_in_bottleneck": [False],
    "quantization_config": [None],
}
_ARCHITECTURE_VALUES: dict[str, dict[str, list[Any]]] = {
    "resnet18": {"layers": [[2, 2, 2, 2]]},
    "resnet34": {"layers": [[3, 4, 6, 3]]},
    "resnet50": {"layers": [[3, 4, 6, 3]]},
    "resnet101": {"layers": [[3, 4, 23, 3]]},
    "resnext50_32x4d": {"layers": [[3, 4, 6, 3]], "cardinality": [32], "base_width": [4]},
    "mobilenet_v2": {"act_layer": ["relu6"], "hidden_act": ["relu6"]},
}
# These `model_args` affect initialisation or training, but never the logits in eval mode.
_TRAINING_ARGUMENTS = (
    "drop_rate",
    "drop_path_rate",
    "drop_block_rate",
    "bn_momentum",
    "zero_init_last",
)


@dataclass(frozen=True)
class ClassifierConfig:
    """The validated contents of a config.json. `labels` is None if the file names no classes."""

    architecture: str
    num_classes: int
    preprocessing: Preprocessing
    labels: list[str] | None
    is_multi_label: bool


class _ConfigFile:
    """The fields of a JSON config. A field at the top overrides one under `pretrained_cfg`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            top = json.loads(path.read_bytes(), parse_float=_parse_number)
        except OSError as error:
            raise ModelFileError(f"{path}: {error.strerror}. Check the path.") from None
        except (ValueError, RecursionError) as error:
            problem = describe_failed_download(path, "a model's config")
            problem = problem or f"not valid JSON ({error}). Correct the file."
            raise ModelFileError(f"{path}: {problem}") from None
        if not isinstance(top, dict):
            raise ModelFileError(
                f"{path}: not a model's config. Expected a JSON object in timm's format, got "
                f"{_quote(top)}."
            )
        self.top = _without_nulls(top)
        self.values = self.section("pretrained_cfg") | self.top

    def section(self, name: str) -> dict[str, Any]:
        """The fields of the top-level object `name`, which may be absent."""
        section = self.top.get(name) or {}
        if not isinstance(section, dict):
            raise ModelFileError(
                f"{self.path}: not a model's config. Expected {name} to be a JSON object, as in "
                f"timm's format, got {_quote(section)}."
            )
        return _without_nulls(section)

    def get(self, name: str, default: Any, is_valid: Callable[[Any], bool], expected: str) -> Any:
        """The value of a field. `expected` describes the valid values, for the error message."""
        value = self.values.get(name, default)
        if not is_valid(value):
            actual = _quote(value) if name in self.values else "missing"
            raise ModelFileError(f"{self.path}: {name} is {actual}. Tenon needs {expected}.")
        return value

    def get_choice(self, name: str, default: str | None, choices: Collection[str]) -> str:
        expected = f"one of {', '.join(choices)}"
        return str(self.get(name, default, lambda value: value in tuple(choices), expected))


def _parse_number(text: str) -> float:
    """Parse a whole number as an int, since JSON does not distinguish 224.0 from 224."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _quote(value: Any) -> str:
    return json.dumps(value)[:_MAX_QUOTED_CHARACTERS]


def _is_count(value: Any, maximum: int) -> bool:
    return type(value) is int and 1 <= value <= maximum


def _is_number(value: Any, above: float = -math.inf, maximum: float = 1e30) -> bool:
    return type(value) in (int, float) and above < value <= maximum


def _is_list(value: Any, length: int, is_item: Callable[[Any], bool]) -> bool:
    return isinstance(value, list) and len(value) == length and all(map(is_item, value))


def read_config(path: Path, architectures: Collection[str]) -> ClassifierConfig:
    """Read and validate a config. A missing field takes the value that is usual for ImageNet."""
    file = _ConfigFile(path)
    if "architecture" not in file.values and "model_type" in file.values:
        raise ModelFileError(
            f"{path}: architecture is missing. This is a transformers config, for the model type "
            f"{_quote(file.values['model_type'])}, and Tenon reads timm's format. Use a timm "
            "model, such as timm/resnet50.a1_in1k, or export this model to ONNX."
        )
    architecture = file.get_choice("architecture", None, architectures)
    _check_model_settings(file, architecture)

    # As in timm, the constructor's arguments override the other fields.
    model_args = file.section("model_args")
    file.values |= {
        key: model_args[key] for key in ("num_classes", "in_chans") if key in model_args
    }
    num_classes = file.get(
        "num_classes",
        1000,
        lambda count: _is_count(count, _MAX_CLASSES),
        f"an integer from 1 to {_MAX_CLASSES}",
    )
    preprocessing = _read_preprocessing(file)
    processor_path = path.with_name("preprocessor_config.json")
    if processor_path.is_file():
        _check_processor_config(_ConfigFile(processor_path), preprocessing)
    labels = _read_labels(file, num_classes)
    is_multi_label = file.values.get("problem_type") == "multi_label_classification"
    return ClassifierConfig(architecture, num_classes, preprocessing, labels, is_multi_label)


def read_labels(path: Path, num_classes: int) -> list[str] | None:
    """The class names in a config of any architecture, or None if it has none."""
    return _read_labels(_ConfigFile(path), num_classes)


def _check_model_settings(file: _ConfigFile, architecture: str) -> None:
    """Raise if the config describes another network than the one that Tenon would build."""
    supported = _SUPPORTED_VALUES | _ARCHITECTURE_VALUES[architecture]
    model_args = file.section("model_args")
    remedy = "Use a model with the standard architecture, or export this model to ONNX."
    for name, value in model_args.items():
        if name not in (*supported, *_TRAINING_ARGUMENTS, "num_classes", "in_chans"):
            raise ModelFileError(
                f"{file.path}: model_args.{name} is {_quote(value)}, but Tenon's {architecture} "
                f"has no such setting. {remedy}"
            )
    sections = {"model_args.": model_args, "": file.top}
    sections["pretrained_cfg."] = file.section("pretrained_cfg")
    for prefix, fields in sections.items():
        for name, value in fields.items():
            normalized = value.lower() if isinstance(value, str) else value
            if name in supported and normalized not in supported[name]:
                raise ModelFileError(
                    f"{file.path}: {prefix}{name} is {_quote(value)}, but Tenon's {architecture} "
                    f"supports only {_quote(supported[name][0])}. {remedy}"
                )


def _read_preprocessing(file: _ConfigFile) -> Preprocessing:
    def is_input_size(size: Any) -> bool:
        return _is_list(size, 3, lambda n: _is_count(n, _MAX_IMAGE_SIDE)) and size[0] in (1, 3)

    channels, height, width = file.get(
        "input_size",
        [3, 224, 224],
        is_input_size,
        "[channels, height, width], with 1 or 3 channels",
    )
    channels = file.get("in_chans", channels, lambda n: type(n) is int and n in (1, 3), "1 or 3")

    def per_channel(name: str, default: list[float], above: float, noun: str) -> tuple[float, ...]:
        def is_valid(values: Any) -> bool:
            return _is_list(values, channels, lambda value: _is_number(value, above))

        return tuple(file.get(name, default, is_valid, f"a list of {channels} {noun}"))

    return Preprocessing(
        (channels, height, width),
        file.get("crop_pct", 0.875, lambda v: _is_number(v, 0.01, 1), "a fraction of at most 1"),
        file.get_choice("crop_mode", "center", CROP_MODES),
        file.get_choice("interpolation", "bicubic", PILLOW_FILTERS),
        per_channel("mean", [0.485, 0.456, 0.406], -1e30, "numbers"),
        per_channel("std", [0.229, 0.224, 0.225], 0, "positive numbers"),
    )


def _check_processor_config(file: _ConfigFile, preprocessing: Preprocessing) -> None:
    """Raise if transformers' preprocessor_config.json contradicts the model's config.json."""
    _, height, width = preprocessing.input_size
    crop = {"height": height, "width": width}
    resized = {name: int(side / preprocessing.crop_pct) for name, side in crop.items()}
    # With a `crop_size`, `size` is the size before the crop. Without one it is the final size.
    size = resized if "crop_size" in file.values else crop
    crop_sizes: list[Any] = [crop, height] if height == width else [crop]
    is_squashed = preprocessing.crop_mode == "squash"
    sizes: list[Any] = []
    if is_squashed and size == resized:
        sizes = [size]
    elif not is_squashed and height == width:
        sizes = [{"shortest_edge": size["height"]}, size["height"]]

    matching_values: dict[str, list[Any]] = {
        "image_mean": [list(preprocessing.mean)],
        "image_std": [list(preprocessing.std)],
        "resample": [PILLOW_FILTERS.index(preprocessing.interpolation)],
        "size": sizes,
        "crop_size": crop_sizes,
        "rescale_factor": [1 / 255],
        "do_resize": [True],
        "do_rescale": [True],
        "do_normalize": [True],
        "do_center_crop": [True, False] if is_squashed and resized == crop else [True],
        "do_flip_channel_order": [False],
        "do_pad": [False],
        "rescale_offset": [False],
    }
    # transformers saves a timm model's own fields under `data_config`.
    for name, value in asdict(preprocessing).items():
        matching_values[name] = [list(value) if isinstance(value, tuple) else value]
    for name, value in (file.values | file.section("data_config")).items():
        if name in matching_values and value not in matching_values[name]:
            raise ModelFileError(
                f"{file.path}: {name} is {_quote(value)}, which contradicts config.json: "
                f"{preprocessing}. Tenon follows config.json, so put the right values under its "
                "pretrained_cfg and remove this file."
            )


def _read_labels(file: _ConfigFile, num_classes: int) -> list[str] | None:
    # `labels` is the name that older versions of timm wrote.
    keys = [key for key in ("label_names", "labels", "id2label") if file.values.get(key)]
    if not keys:
        return None

    def as_list(names: Any) -> Any:
        if isinstance(names, dict) and len(names) == num_classes:
            return [names.get(str(index)) for index in range(num_classes)]
        return names

    def is_valid(names: Any) -> bool:
        return _is_list(as_list(names), num_classes, lambda name: type(name) in (str, int))

    names = as_list(file.get(keys[0], None, is_valid, f"a name for each of {num_classes} classes"))
    descriptions = file.get("label_descriptions", {}, lambda v: isinstance(v, dict), "an object")
    return [str(descriptions.get(str(name)) or name) for name in names]
