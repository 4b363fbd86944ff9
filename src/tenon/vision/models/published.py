"""The ImageNet weights that torchvision publishes, and where Tenon finds them."""

import enum
import os
from pathlib import Path
from typing import Any

from tenon.core.errors import ModelFileError
from tenon.vision import hub, transforms
from tenon.vision.transforms.images import is_pillow_image
from tenon.vision.weights import default_labels

_DOWNLOAD_URL = "https://download.pytorch.org/models/"
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


class Weights(enum.Enum):
    """A member's value is torchvision's file name, and the hub model with the same weights."""

    def transforms(self) -> transforms.Compose:
        """The evaluation transform of these weights, for a Pillow image or a tensor."""
        return transforms.Compose(
            [
                transforms.Resize(256 if self.name == "IMAGENET1K_V1" else 232),
                transforms.CenterCrop(224),
                _to_float_tensor,
                transforms.Normalize(_MEAN, _STD),
            ]
        )

    @property
    def meta(self) -> dict[str, Any]:
        """Holds the names of the classes, under "categories"."""
        return {"categories": [label.partition(",")[0] for label in default_labels(1000)]}


def _to_float_tensor(img: Any) -> Any:
    if is_pillow_image(img):
        img = transforms.functional.pil_to_tensor(img)
    return transforms.functional.convert_image_dtype(img)


def find_weights(weights: Weights, progress: bool) -> Path:
    """The file in PyTorch's download cache if it is there, and otherwise the hub's copy."""
    file_name, hub_name = weights.value
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    folder = Path(os.environ.get("TORCH_HOME", cache), "hub", "checkpoints").expanduser()
    if (path := Path(folder, file_name)).is_file():
        return path
    cause = "the model hub has no copy."
    if hub_name:
        try:
            return hub.fetch(hub_name, "model.safetensors", progress)
        except ModelFileError as error:
            cause = str(error).partition(". ")[0] + "."
    raise ModelFileError(
        f"{weights} is not on this machine, and cannot be downloaded: {cause} "
        f"Put {_DOWNLOAD_URL}{file_name} in {folder}."
    )


class ResNet18_Weights(Weights):
    """The published weights of `resnet18`."""

    IMAGENET1K_V1 = "resnet18-f37072fd.pth", "timm/resnet18.tv_in1k"
    DEFAULT = IMAGENET1K_V1


class ResNet34_Weights(Weights):
    """The published weights of `resnet34`."""

    IMAGENET1K_V1 = "resnet34-b627a593.pth", "timm/resnet34.tv_in1k"
    DEFAULT = IMAGENET1K_V1


class ResNet50_Weights(Weights):
    """The published weights of `resnet50`."""

    IMAGENET1K_V1 = "resnet50-0676ba61.pth", "timm/resnet50.tv_in1k"
    IMAGENET1K_V2 = "resnet50-11ad3fa6.pth", "timm/resnet50.tv2_in1k"
    DEFAULT = IMAGENET1K_V2


class ResNet101_Weights(Weights):
    """The published weights of `resnet101`."""

    IMAGENET1K_V1 = "resnet101-63fe2227.pth", "timm/resnet101.tv_in1k"
    IMAGENET1K_V2 = "resnet101-cd907fc2.pth", "timm/resnet101.tv2_in1k"
    DEFAULT = IMAGENET1K_V2


class ResNeXt50_32X4D_Weights(Weights):
    """The published weights of `resnext50_32x4d`."""

    IMAGENET1K_V1 = "resnext50_32x4d-7cdf4587.pth", "timm/resnext50_32x4d.tv_in1k"
    IMAGENET1K_V2 = "resnext50_32x4d-1a0047aa.pth", "timm/resnext50_32x4d.tv2_in1k"
    DEFAULT = IMAGENET1K_V2


class MobileNet_V2_Weights(Weights):
    """The published weights of `mobilenet_v2`."""

    IMAGENET1K_V1 = "mobilenet_v2-b0353104.pth", None
    IMAGENET1K_V2 = "mobilenet_v2-7ebf99e0.pth", None
    DEFAULT = IMAGENET1K_V2
