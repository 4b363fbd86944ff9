"""The networks of `tenon.vision` in PyTorch, sharing no code with it, for tests and benchmarks."""

from collections import OrderedDict
from functools import partial

from torch import Tensor, nn


class ResidualBlock(nn.Module):
    """A residual block. Each of its convolutions is given as (channels, size, stride, groups)."""

    def __init__(self, inputs: int, layers: list[tuple[int, int, int, int]], stride: int) -> None:
        super().__init__()
        self.pairs = []
        channels = inputs
        for number, (outputs, size, step, groups) in enumerate(layers, 1):
            conv = nn.Conv2d(channels, outputs, size, step, size // 2, groups=groups, bias=False)
            norm = nn.BatchNorm2d(outputs)
            self.add_module(f"conv{number}", conv)
            self.add_module(f"bn{number}", norm)
            self.pairs.append((conv, norm))
            channels = outputs
        self.relu, self.downsample = nn.ReLU(inplace=True), None
        if stride != 1 or channels != inputs:
            conv = nn.Conv2d(inputs, channels, 1, stride, bias=False)
            self.downsample = nn.Sequential(conv, nn.BatchNorm2d(channels))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for conv, norm in self.pairs[:-1]:
            y = self.relu(norm(conv(y)))
        conv, norm = self.pairs[-1]
        shortcut = x if self.downsample is None else self.downsample(x)
        return self.relu(norm(conv(y)).add_(shortcut))


def _initialize_convolutions(network: nn.Module) -> nn.Module:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
    return network


def _resnet(
    depths: list[int],
    bottleneck: int | None = None,
    groups: int = 1,
    *,
    num_classes: int = 1000,
    in_channels: int = 3,
    stem_stride: int = 4,
) -> nn.Module:
    """`bottleneck` is the inner width of the first stage's blocks, if they have three layers."""
    size, stride = (7, 2) if stem_stride == 4 else (3, stem_stride)
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(in_channels, 64, size, stride, size // 2, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
    )
    if stem_stride == 4:
        parts["maxpool"] = nn.MaxPool2d(3, 2, 1)
    channels = 64
    for stage, depth in enumerate(depths):
        blocks = []
        for index in range(depth):
            stride = 2 if stage and not index else 1
            if bottleneck is None:
                layers = [(64 << stage, 3, stride, 1), (64 << stage, 3, 1, 1)]
            else:
                inner = bottleneck << stage
                layers = [(inner, 1, 1, 1), (inner, 3, stride, groups), (256 << stage, 1, 1, 1)]
            blocks.append(ResidualBlock(channels, layers, stride))
            channels = layers[-1][0]
        parts[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    parts.update(
        avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, num_classes)
    )
    return _initialize_convolutions(nn.Sequential(parts))


resnet18 = partial(_resnet, [2, 2, 2, 2])
resnet34 = partial(_resnet, [3, 4, 6, 3])
resnet50 = partial(_resnet, [3, 4, 6, 3], 64)
resnet101 = partial(_resnet, [3, 4, 23, 3], 64)
resnext50_32x4d = partial(_resnet, [3, 4, 6, 3], 128, 32)


def _conv_bn_relu6(inputs: int, outputs: int, size: int, stride: int, groups: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Sequential()
        if inner != inputs:
            self.conv.append(_conv_bn_relu6(inputs, inner, 1, 1, 1))
        self.conv.append(_conv_bn_relu6(inner, inner, 3, stride, inner))
        self.conv.extend(_conv_bn_relu6(inner, outputs, 1, 1, 1)[:2])

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv(x)
        return y.add_(x) if y.shape == x.shape else y


def mobilenet_v2(
    *, num_classes: int = 1000, in_channels: int = 3, stem_stride: int = 4, dropout: float = 0.2
) -> nn.Module:
    widths = [32, 16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]
    strided_blocks = {4: (0, 2, 4, 7, 14), 2: (0, 4, 7, 14), 1: (4, 7, 14)}[stem_stride]
    features = nn.Sequential(_conv_bn_relu6(in_channels, 32, 3, 2 if 0 in strided_blocks else 1, 1))
    for index in range(1, len(widths)):
        inputs = widths[index - 1]
        inner = inputs if index == 1 else 6 * inputs
        features.append(
            InvertedResidual(inputs, inner, widths[index], 2 if index in strided_blocks else 1)
        )
    features.append(_conv_bn_relu6(320, 1280, 1, 1, 1))
    head = nn.Linear(1280, num_classes)
    nn.init.normal_(head.weight, std=0.01)
    nn.init.zeros_(head.bias)
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        features=features,
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        classifier=nn.Sequential(nn.Dropout(dropout), head),
    )
    return _initialize_convolutions(nn.Sequential(parts))
