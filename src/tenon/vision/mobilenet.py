"""MobileNetV2 (Sandler et al., 2018)."""

from tenon import nn
from tenon.core.tensor import Tensor
from tenon.vision.classifier import Classifier, check_options, convolution

_FEATURES = 1280


def _activated(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = convolution(inputs, outputs, size, stride, groups)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True))


class InvertedResidual(nn.Module):
    """Widen, filter each channel alone, and narrow again with no activation."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        width = inputs * expansion
        self.has_shortcut = inputs == outputs and stride == 1
        self.conv = nn.Sequential(
            *([_activated(inputs, width, 1)] if expansion > 1 else []),
            _activated(width, width, 3, stride, groups=width),
            convolution(width, outputs, 1),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        if self.has_shortcut:
            y += x
        return y


class MobileNetV2(Classifier):
    def __init__(
        self, num_classes: int, in_channels: int, stem_stride: int, dropout: float
    ) -> None:
        super().__init__()
        check_options(num_classes, in_channels, stem_stride)
        layers = [_activated(in_channels, 32, 3, min(stem_stride, 2))]
        layers.append(InvertedResidual(32, 16, 1, expansion=1))
        inputs = 16
        for outputs, depth, stride in (
            (24, 2, 2 if stem_stride == 4 else 1),
            (32, 3, 2),
            (64, 4, 2),
            (96, 3, 1),
            (160, 3, 2),
            (320, 1, 1),
        ):
            for index in range(depth):
                layers.append(
                    InvertedResidual(inputs, outputs, 1 if index else stride, expansion=6)
                )
                inputs = outputs
        self.features = nn.Sequential(*layers, _activated(inputs, _FEATURES, 1))
        head = nn.Linear(_FEATURES, num_classes)
        nn.init.normal_(head.weight, 0.0, 0.01)
        assert head.bias is not None
        nn.init.zeros_(head.bias)
        self.classifier = nn.Sequential(nn.Dropout(dropout), head)

    def forward(self, x: Tensor) -> Tensor:
        pooled = nn.functional.adaptive_avg_pool2d(self.features(x), 1)
        logits: Tensor = self.classifier(pooled.flatten(1))
        return logits


def mobilenet_v2(
    *, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4, dropout: float = 0.2
) -> MobileNetV2:
    """MobileNetV2 with random weights. A `stem_stride` of 2 or 1 suits small images.

    It is the product of the first two strides, so the `state_dict` does not depend on it.
    """
    return MobileNetV2(num_classes, in_channels, stem_stride, dropout)
