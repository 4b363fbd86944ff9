"""Builds a classifier from a model folder or a hub name, and loads its trained weights."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from tenon.core.errors import ModelFileError
from tenon.core.extras import MissingExtraError
from tenon.core.tensor import Tensor
from tenon.io import load
from tenon.vision import hub
from tenon.vision.classifier import Classifier
from tenon.vision.config import read_config, read_labels
from tenon.vision.mobilenet import mobilenet_v2
from tenon.vision.resnet import resnet18, resnet34, resnet50, resnet101, resnext50_32x4d

_ARCHITECTURES: dict[str, Callable[..., Classifier]] = {
    build.__name__: build
    for build in (resnet18, resnet34, resnet50, resnet101, resnext50_32x4d, mobilenet_v2)
}
_IMAGENET_CLASSES = 1000
# timm's configs leave out the names of ImageNet's classes. This model's config has them.
_IMAGENET_LABEL_SOURCE = "microsoft/resnet-50"


def pretrained(name: str | os.PathLike[str]) -> Classifier:
    """Load a classifier from a folder or from the Hugging Face hub, and return it in eval mode.

    The model consists of config.json, in timm's format, and model.safetensors.
    `model.preprocess(photo)` converts one photo to an input tensor, and `model.labels` lists the
    class names. A config that describes a variant of the architecture raises `ModelFileError`.
    """
    config = read_config(_find_file(name, "config.json"), _ARCHITECTURES)
    path = _find_file(name, "model.safetensors")
    channels = config.preprocessing.input_size[0]
    model = _ARCHITECTURES[config.architecture](
        num_classes=config.num_classes, in_channels=channels
    )
    _load_weights(model, path, config.architecture)
    model.architecture = config.architecture
    model.preprocess = config.preprocessing
    model.is_multi_label = config.is_multi_label
    model.labels = config.labels or default_labels(config.num_classes)
    model.eval()
    return model


def _find_file(name: str | os.PathLike[str], file: str) -> Path:
    """The path of `file` in the folder `name`, or in the hub's cache if `name` is a hub name."""
    text = os.fspath(name)
    folder = os.path.expanduser(text)
    if os.path.isdir(folder):
        path = Path(folder, file)
        if os.path.isfile(path):
            return path
        problem = f"the folder has no {file}"
    elif os.path.isfile(folder):
        problem = "this is a file"
    elif not isinstance(name, str) or text.startswith((".", "/", "~")):
        problem = "there is no such folder"
    else:
        return hub.fetch(text, file)
    raise ModelFileError(
        f"{text}: {problem}. Pass a folder with config.json and model.safetensors."
    )


def _load_weights(model: Classifier, path: Path, architecture: str) -> None:
    saved = load(path)
    expected_state = model.state_dict()
    # Many published files leave out batch norm's counters, which no result depends on.
    counters = {
        key: value for key, value in expected_state.items() if key.endswith("num_batches_tracked")
    }
    weights = counters | (saved if isinstance(saved, dict) else {})
    problems = [f"{key} is unexpected" for key in weights if key not in expected_state]
    for key, expected in expected_state.items():
        actual = weights.get(key)
        if not isinstance(actual, Tensor):
            problems.append(f"{key} is missing")
        elif actual.shape != expected.shape:
            problems.append(f"{key} has shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    if problems:
        raise ModelFileError(
            f"{path}: the weights do not fit the {architecture} in config.json: {problems[0]}. "
            "Use the config that came with these weights."
        )
    model.load_state_dict(weights)


def default_labels(num_classes: int) -> list[str]:
    """ImageNet's class names for 1000 classes, if they can be fetched, else "class 0" and so on."""
    if num_classes == _IMAGENET_CLASSES:
        with contextlib.suppress(ModelFileError, MissingExtraError):
            if names := read_labels(hub.fetch(_IMAGENET_LABEL_SOURCE, "config.json"), num_classes):
                return names
    return [f"class {index}" for index in range(num_classes)]
