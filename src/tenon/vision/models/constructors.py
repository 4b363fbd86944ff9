"""Adds torchvision's `weights`, `pretrained` and `progress` arguments to each classifier."""

from collections.abc import Callable
from typing import Any

from tenon.core.errors import ArgumentError
from tenon.io import load
from tenon.vision import mobilenet, resnet
from tenon.vision.classifier import Classifier
from tenon.vision.models import published
from tenon.vision.models.published import Weights, find_weights


def _with_weights(
    build: Callable[..., Classifier], choices: type[Weights]
) -> Callable[..., Classifier]:
    def construct(
        pretrained: bool = False,
        progress: bool = True,
        *,
        weights: Weights | str | None = None,
        **kwargs: Any,
    ) -> Classifier:
        if weights is None and not pretrained:
            return build(**kwargs)
        name = str(weights or "IMAGENET1K_V1").removeprefix(f"{choices.__name__}.")
        if name not in choices.__members__ or not isinstance(pretrained, int | None):
            raise ArgumentError(
                f"{build.__name__}: got {weights or pretrained} for the weights. Pass weights= "
                f"one of {', '.join(choices.__members__)} of {choices.__name__}, or None."
            )
        if kwargs.get("num_classes", 1000) != 1000:
            raise ArgumentError(
                f"{build.__name__}: num_classes is {kwargs['num_classes']}, and the weights are "
                "for 1000 classes. Load them without num_classes, and then replace the last layer."
            )
        state = load(find_weights(choices[name], progress))
        model = build(**kwargs)
        model.load_state_dict(state)
        return model

    construct.__name__ = construct.__qualname__ = build.__name__
    construct.__doc__ = (
        f"Build `vision.{build.__name__}` with random weights, or with `weights` from "
        f"`{choices.__name__}`.\n\n`pretrained=True` means IMAGENET1K_V1, and `progress` shows a "
        "download's progress bar."
    )
    return construct


resnet18 = _with_weights(resnet.resnet18, published.ResNet18_Weights)
resnet34 = _with_weights(resnet.resnet34, published.ResNet34_Weights)
resnet50 = _with_weights(resnet.resnet50, published.ResNet50_Weights)
resnet101 = _with_weights(resnet.resnet101, published.ResNet101_Weights)
resnext50_32x4d = _with_weights(resnet.resnext50_32x4d, published.ResNeXt50_32X4D_Weights)
mobilenet_v2 = _with_weights(mobilenet.mobilenet_v2, published.MobileNet_V2_Weights)
