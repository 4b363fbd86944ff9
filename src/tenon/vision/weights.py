"""Networks with trained weights."""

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
_IMAGENET_NAMES = "microsoft/resnet-50"


def pretrained(name: str | os.PathLike[str]) -> Classifier:
    """The network in a folder, or of that name on the Hugging Face hub, in eval mode.

    It reads config.json and model.safetensors. `model.preprocess(photo)` gives the input for one
    photo, and `model.labels` names the classes.
    """
    config = read_config(_locate(name, "config.json"), _ARCHITECTURES)
    path = _locate(name, "model.safetensors")
    channels = config.preprocessing.input_size[0]
    model = _ARCHITECTURES[config.architecture](
        num_classes=config.num_classes, in_channels=channels
    )
    _load_weights(model, path, config.architecture)
    model.architecture = config.architecture
    model.preprocess = config.preprocessing
    model.is_multi_label = config.is_multi_label
    model.labels = config.labels or _default_labels(config.num_classes)
    model.eval()
    return model


def _locate(name: str | os.PathLike[str], file: str) -> Path:
    text = os.fspath(name)
    folder = os.path.expanduser(text)
    if os.path.isdir(folder):
        if os.path.isfile(path := Path(folder, file)):
            return path
        problem = f"the folder has no {file}"
    elif os.path.isfile(folder):
        problem = "this is a file"
    elif not isinstance(name, str) or text.startswith((".", "/", "~")):
        problem = "there is no such folder"
    else:
        return hub.fetch(text, file)
    raise ModelFileError(
        f"{text}: {problem}. Give a folder with config.json and model.safetensors."
    )


def _load_weights(model: Classifier, path: Path, architecture: str) -> None:
    saved, own = load(path), model.state_dict()
    # Many published files leave out batch norm's counters, which no result depends on.
    counters = {key: value for key, value in own.items() if key.endswith("num_batches_tracked")}
    weights = counters | (saved if isinstance(saved, dict) else {})
    problems = [f"{key} is not part of it" for key in weights if key not in own]
    for key, wanted in own.items():
        if not isinstance(found := weights.get(key), Tensor):
            problems.append(f"{key} is missing")
        elif found.shape != wanted.shape:
            problems.append(f"{key} has shape {tuple(found.shape)}, not {tuple(wanted.shape)}")
    if problems:
        raise ModelFileError(
            f"{path}: the weights do not fit the {architecture} in config.json: {problems[0]}. "
            "Use the config that came with them."
        )
    model.load_state_dict(weights)


def _default_labels(classes: int) -> list[str]:
    if classes == _IMAGENET_CLASSES:
        with contextlib.suppress(ModelFileError, MissingExtraError):
            if names := read_labels(hub.fetch(_IMAGENET_NAMES, "config.json"), classes):
                return names
    return [f"class {index}" for index in range(classes)]
