"""MobileNetV2 (Sandler et al., 2018)."""

from tenon import nn
from tenon.core.tensor import Tensor
from tenon.vision.classifier import Classifier, check_options, make_conv

_LAST_CHANNELS = 1280


def _conv_bn_relu6(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    layer = make_conv(in_channels, out_channels, kernel_size, stride, groups)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU6(inplace=True))


class InvertedResidual(nn.Module):
    """A 1x1 expansion, a 3x3 depthwise convolution and a linear 1x1 projection.

    The input is added to the result if the two have the same shape.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden_channels = in_channels * expansion
        self.has_shortcut = in_channels == out_channels and stride == 1
        expand = [_conv_bn_relu6(in_channels, hidden_channels, 1)] if expansion > 1 else []
        self.conv = nn.Sequential(
            *expand,
            _conv_bn_relu6(hidden_channels, hidden_channels, 3, stride, groups=hidden_channels),
            make_conv(hidden_channels, out_channels, 1),
            nn.BatchNorm2d(out_channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        if self.has_shortcut:
            y += x
        return y


class MobileNetV2(Classifier):
    """The MobileNetV2 classifier: a stem, 17 inverted residual blocks and a linear head."""

    def __init__(
        self, num_classes: int, in_channels: int, stem_stride: int, dropout: float
    ) -> None:
        super().__init__()
        check_options(num_classes, in_channels, stem_stride)
        layers = [_conv_bn_relu6(in_channels, 32, 3, min(stem_stride, 2))]
        layers.append(InvertedResidual(32, 16, 1, expansion=1))
        channels = 16
        for out_channels, depth, stride in (
            (24, 2, 2 if stem_stride == 4 else 1),
            (32, 3, 2),
            (64, 4, 2),
            (96, 3, 1),
            (160, 3, 2),
            (320, 1, 1),
        ):
            for index in range(depth):
                block_stride = stride if index == 0 else 1
                layers.append(InvertedResidual(channels, out_channels, block_stride, expansion=6))
                channels = out_channels
        self.features = nn.Sequential(*layers, _conv_bn_relu6(channels, _LAST_CHANNELS, 1))
        head = nn.Linear(_LAST_CHANNELS, num_classes)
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
    """Build MobileNetV2 with random weights. A `stem_stride` of 2 or 1 suits small images.

    `stem_stride` is the product of the first two strides. It does not affect the `state_dict`.
    """
    return MobileNetV2(num_classes, in_channels, stem_stride, dropout)
