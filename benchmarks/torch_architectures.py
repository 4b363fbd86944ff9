"""The PyTorch networks of `architectures.py`. Four are built by `transformers`."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def build(network: str, x: Tensor) -> nn.Module:
    """A network in eval mode, with random weights that keep its activations near 1 on `x`."""
    torch.manual_seed(0)
    model: nn.Module = globals()[network]()
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.reset_parameters()
            norm.momentum = 1.0
        # A trained network has no biases of zero, which an exporter could merge or drop.
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += torch.randn_like(parameter) / 10
        model.eval()
        if norms:
            # One step in training mode records each batch norm's statistics.
            nn.ModuleList(norms).train()
            model(x)
    return model.eval()


class _FirstOutput(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Any:
        return self.model(x)[0]


def efficientnet_b0() -> nn.Module:
    from transformers import EfficientNetConfig, EfficientNetForImageClassification

    config = EfficientNetConfig(
        image_size=224, width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
    )
    config.num_labels = 1000
    model = EfficientNetForImageClassification(config)
    # The library pools with a window larger than the image, which OpenVINO refuses.
    model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)
    return _FirstOutput(model)


def whisper_tiny_encoder() -> nn.Module:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    return _FirstOutput(WhisperEncoder(WhisperConfig()))


def convnext_tiny() -> nn.Module:
    from transformers import ConvNextConfig, ConvNextForImageClassification

    config = ConvNextConfig(layer_scale_init_value=0.5, num_labels=1000)
    return _FirstOutput(ConvNextForImageClassification(config))


def swin_tiny() -> nn.Module:
    from transformers import SwinConfig, SwinForImageClassification

    return _FirstOutput(SwinForImageClassification(SwinConfig(num_labels=1000)))


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class _CrossStage(nn.Module):
    """Half of the channels go through a chain of blocks, and every block's output is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int, has_residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = _conv(inputs, outputs), _conv((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(depth)
        )
        self.has_residual = has_residual

    def forward(self, x: Tensor) -> Any:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            y = block(parts[-1])
            parts.append(parts[-1] + y if self.has_residual else y)
        return self.last(torch.cat(parts, 1))


class _PoolingPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.last = _conv(width, width // 2), _conv(2 * width, width)

    def forward(self, x: Tensor) -> Any:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


class _Detector(nn.Module):
    """A backbone, a feature pyramid in both directions, and box and class heads at three scales."""

    BINS, CLASSES = 16, 80

    def __init__(self) -> None:
        super().__init__()
        self.stem = _conv(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_conv(width // 2, width, 3, 2), _CrossStage(width, width, depth, True))
            for width, depth in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.pyramid = _PoolingPyramid(256)
        self.top_down = nn.ModuleList(_CrossStage(3 * n, n, 1, False) for n in (128, 64))
        self.shrink = nn.ModuleList(_conv(n, n, 3, 2) for n in (64, 128))
        self.bottom_up = nn.ModuleList(_CrossStage(3 * n, 2 * n, 1, False) for n in (64, 128))

        def heads(outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(
                    _conv(n, outputs, 3), _conv(outputs, outputs, 3), nn.Conv2d(outputs, outputs, 1)
                )
                for n in (64, 128, 256)
            )

        self.boxes, self.classes = heads(4 * self.BINS), heads(self.CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x, levels = self.stem(x), []
        for stage in self.stages:
            x = stage(x)
            levels.append(x)
        levels = [*levels[1:3], self.pyramid(x)]
        for i, block in zip((1, 0), self.top_down, strict=True):
            larger = functional.interpolate(levels[i + 1], scale_factor=2)
            levels[i] = block(torch.cat([larger, levels[i]], 1))
        for i, block in enumerate(self.bottom_up):
            levels[i + 1] = block(torch.cat([self.shrink[i](levels[i]), levels[i + 1]], 1))

        def predict(heads: nn.ModuleList) -> Tensor:
            return torch.cat([head(x).flatten(2) for head, x in zip(heads, levels, strict=True)], 2)

        # Each side of a box is the mean of a distribution over distances.
        bins = predict(self.boxes).reshape(1, 4, self.BINS, -1).softmax(2)
        sides = (bins * torch.linspace(0, 1, self.BINS)[:, None]).sum(2)
        return torch.cat([sides, predict(self.classes).sigmoid()], 1)


def detector() -> nn.Module:
    return _Detector()


def _double_conv(inputs: int, outputs: int, dilation: int = 1) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        conv = nn.Conv2d(width, outputs, 3, padding=dilation, dilation=dilation, bias=False)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class _UNet(nn.Module):
    """Its middle is dilated. It enlarges by transposed convolutions, and then bilinearly."""

    def __init__(self) -> None:
        super().__init__()
        widths = 3, 16, 32, 64, 128
        self.down = nn.ModuleList(_double_conv(*pair) for pair in itertools.pairwise(widths))
        self.middle = _double_conv(128, 256, dilation=2)
        self.enlarge = nn.ModuleList(
            [nn.Sequential(nn.ConvTranspose2d(2 * n, n, 2, 2), nn.ReLU()) for n in (128, 64)]
            + [nn.Upsample(scale_factor=2, mode="bilinear") for _ in range(2)]
        )
        self.up = nn.ModuleList(
            _double_conv(*pair) for pair in ((256, 128), (128, 64), (96, 32), (48, 16))
        )
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Any:
        skipped = []
        for block in self.down:
            skipped.append(block(x))
            x = functional.max_pool2d(skipped[-1], 2)
        x = self.middle(x)
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([skipped.pop(), enlarge(x)], 1))
        return self.head(x)


def unet() -> nn.Module:
    return _UNet()
