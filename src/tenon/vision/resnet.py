"""ResNet (He et al., 2015) and ResNeXt (Xie et al., 2016).

Every constructor takes `stem_stride`, the factor by which an image shrinks before the first block.
A value of 4 gives the ImageNet stem: a 7x7 convolution and a max pool. A value of 2 or 1 gives a
single 3x3 convolution, which suits images of about 32 pixels.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tenon import nn
from tenon.core.tensor import Tensor
from tenon.vision.classifier import Classifier, check_options, make_conv


def _make_shortcut(in_channels: int, out_channels: int, stride: int) -> nn.Module | None:
    """A projection of a block's input to its output's shape, or None if the shapes are equal."""
    if in_channels == out_channels and stride == 1:
        return None
    return nn.Sequential(
        make_conv(in_channels, out_channels, 1, stride), nn.BatchNorm2d(out_channels)
    )


class BasicBlock(nn.Module):
    """The residual block of ResNet-18 and ResNet-34: two 3x3 convolutions and a shortcut."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1 = make_conv(in_channels, out_channels, 3, stride)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = make_conv(out_channels, out_channels, 3)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = _make_shortcut(in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        y += x if self.downsample is None else self.downsample(x)
        result: Tensor = self.relu(y)
        return result


class Bottleneck(nn.Module):
    """The residual block of the deeper ResNets: 1x1, 3x3 and 1x1 convolutions and a shortcut.

    The 3x3 convolution has the stride, and `out_channels // reduction` channels.
    """

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, reduction: int = 4, groups: int = 1
    ) -> None:
        super().__init__()
        width = out_channels // reduction
        self.conv1 = make_conv(in_channels, width, 1)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = make_conv(width, width, 3, stride, groups)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = make_conv(width, out_channels, 1)
        self.bn3 = nn.BatchNorm2d(out_channels)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = _make_shortcut(in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        y += x if self.downsample is None else self.downsample(x)
        result: Tensor = self.relu(y)
        return result


class ResNet(Classifier):
    """A ResNet classifier: a stem, four stages of residual blocks and a linear head.

    The first stage outputs `width` channels, and each later stage doubles the number.
    """

    def __init__(
        self,
        block: Callable[[int, int, int], nn.Module],
        depths: Sequence[int],
        width: int,
        num_classes: int,
        in_channels: int,
        stem_stride: int,
    ) -> None:
        super().__init__()
        check_options(num_classes, in_channels, stem_stride)

        def make_stage(
            in_channels: int, out_channels: int, stride: int, depth: int
        ) -> nn.Sequential:
            first = block(in_channels, out_channels, stride)
            rest = [block(out_channels, out_channels, 1) for _ in range(depth - 1)]
            return nn.Sequential(first, *rest)

        has_imagenet_stem = stem_stride == 4
        self.conv1 = make_conv(in_channels, 64, 7 if has_imagenet_stem else 3, min(stem_stride, 2))
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1) if has_imagenet_stem else nn.Identity()
        self.layer1 = make_stage(64, width, 1, depths[0])
        self.layer2 = make_stage(width, 2 * width, 2, depths[1])
        self.layer3 = make_stage(2 * width, 4 * width, 2, depths[2])
        self.layer4 = make_stage(4 * width, 8 * width, 2, depths[3])
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(8 * width, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.fc(self.avgpool(x).flatten(1))
        return logits


def resnet18(*, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4) -> ResNet:
    """Build ResNet-18 with random weights. A `stem_stride` of 2 or 1 suits small images."""
    return ResNet(BasicBlock, (2, 2, 2, 2), 64, num_classes, in_channels, stem_stride)


def resnet34(*, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4) -> ResNet:
    """Build ResNet-34 with random weights. A `stem_stride` of 2 or 1 suits small images."""
    return ResNet(BasicBlock, (3, 4, 6, 3), 64, num_classes, in_channels, stem_stride)


def resnet50(*, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4) -> ResNet:
    """Build ResNet-50 with random weights. A `stem_stride` of 2 or 1 suits small images."""
    return ResNet(Bottleneck, (3, 4, 6, 3), 256, num_classes, in_channels, stem_stride)


def resnet101(*, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4) -> ResNet:
    """Build ResNet-101 with random weights. A `stem_stride` of 2 or 1 suits small images."""
    return ResNet(Bottleneck, (3, 4, 23, 3), 256, num_classes, in_channels, stem_stride)


def resnext50_32x4d(
    *, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4
) -> ResNet:
    """Build ResNeXt-50 32x4d with random weights. A `stem_stride` of 2 or 1 suits small images."""
    block = partial(Bottleneck, reduction=2, groups=32)
    return ResNet(block, (3, 4, 6, 3), 256, num_classes, in_channels, stem_stride)
