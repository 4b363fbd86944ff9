"""The classifiers with torchvision's `weights` argument.

Scripts list the architectures by looking for the functions of this module, so it has no others.
"""

from tenon.vision.models.constructors import (
    mobilenet_v2,
    resnet18,
    resnet34,
    resnet50,
    resnet101,
    resnext50_32x4d,
)
from tenon.vision.models.published import (
    MobileNet_V2_Weights,
    ResNet18_Weights,
    ResNet34_Weights,
    ResNet50_Weights,
    ResNet101_Weights,
    ResNeXt50_32X4D_Weights,
)

__all__ = [
    "MobileNet_V2_Weights",
    "ResNeXt50_32X4D_Weights",
    "ResNet18_Weights",
    "ResNet34_Weights",
    "ResNet50_Weights",
    "ResNet101_Weights",
    "mobilenet_v2",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnext50_32x4d",
]
