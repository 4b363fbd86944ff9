"""ResNet (He et al., 2015) and ResNeXt (Xie et al., 2016).

Every constructor takes `stem_stride`, the factor by which an image shrinks before the first block.
4 is ImageNet's stem, a 7x7 convolution and a pool. 2 and 1 are one 3x3 convolution, for images of
about 32 pixels.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tenon import nn
from tenon.core.tensor import Tensor
from tenon.vision.classifier import Classifier, check_options, convolution


def _projection(inputs: int, outputs: int, stride: int) -> nn.Module | None:
    """What brings a block's input to the shape of its output, if they differ."""
    if inputs == outputs and stride == 1:
        return None
    return nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = convolution(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = convolution(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        y += x if self.downsample is None else self.downsample(x)
        result: Tensor = self.relu(y)
        return result


class Bottleneck(nn.Module):
    """The 3x3 convolution carries the stride, and has `outputs // narrowing` channels."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, narrowing: int = 4, groups: int = 1
    ) -> None:
        super().__init__()
        width = outputs // narrowing
        self.conv1 = convolution(inputs, width, 1)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = convolution(width, width, 3, stride, groups)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = convolution(width, outputs, 1)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.relu(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        y += x if self.downsample is None else self.downsample(x)
        result: Tensor = self.relu(y)
        return result


class ResNet(Classifier):
    """Four stages of blocks. The first gives `width` channels, and each later one twice as many."""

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

        def stage(inputs: int, outputs: int, stride: int, depth: int) -> nn.Sequential:
            first = block(inputs, outputs, stride)
            return nn.Sequential(first, *(block(outputs, outputs, 1) for _ in range(depth - 1)))

        full = stem_stride == 4
        self.conv1 = convolution(in_channels, 64, 7 if full else 3, min(stem_stride, 2))
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1) if full else nn.Identity()
        self.layer1 = stage(64, width, 1, depths[0])
        self.layer2 = stage(width, 2 * width, 2, depths[1])
        self.layer3 = stage(2 * width, 4 * width, 2, depths[2])
        self.layer4 = stage(4 * width, 8 * width, 2, depths[3])
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(8 * width, num_classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.fc(self.avgpool(x).flatten(1))
        return logits


def resnet18(*, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4) -> ResNet:
    """ResNet-18 with random weights. A `stem_stride` of 2 or 1 suits small images."""
    return ResNet(BasicBlock, (2, 2, 2, 2), 64, num_classes, in_channels, stem_stride)


def resnet34(*, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4) -> ResNet:
    """ResNet-34 with random weights. A `stem_stride` of 2 or 1 suits small images."""
    return ResNet(BasicBlock, (3, 4, 6, 3), 64, num_classes, in_channels, stem_stride)


def resnet50(*, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4) -> ResNet:
    """ResNet-50 with random weights. A `stem_stride` of 2 or 1 suits small images."""
    return ResNet(Bottleneck, (3, 4, 6, 3), 256, num_classes, in_channels, stem_stride)


def resnet101(*, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4) -> ResNet:
    """ResNet-101 with random weights. A `stem_stride` of 2 or 1 suits small images."""
    return ResNet(Bottleneck, (3, 4, 23, 3), 256, num_classes, in_channels, stem_stride)


def resnext50_32x4d(
    *, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4
) -> ResNet:
    """ResNeXt-50 32x4d with random weights. A `stem_stride` of 2 or 1 suits small images."""
    block = partial(Bottleneck, narrowing=2, groups=32)
    return ResNet(block, (3, 4, 6, 3), 256, num_classes, in_channels, stem_stride)
