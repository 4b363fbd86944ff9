"""Image classifiers, pretrained weights, datasets and transforms, under torchvision's names.

The networks need only Tenon. Reading photos and downloading weights need the `vision` extra.
"""

from tenon.vision import datasets, models, transforms, utils
from tenon.vision.mobilenet import mobilenet_v2
from tenon.vision.photos import PhotoError, read_photo
from tenon.vision.resnet import resnet18, resnet34, resnet50, resnet101, resnext50_32x4d
from tenon.vision.weights import pretrained

__all__ = [
    "PhotoError",
    "datasets",
    "mobilenet_v2",
    "models",
    "pretrained",
    "read_photo",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnext50_32x4d",
    "transforms",
    "utils",
]
