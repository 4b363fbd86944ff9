"""What the networks have in common."""

from tenon import nn
from tenon.core.errors import ArgumentError
from tenon.vision.preprocessing import Preprocessing


class Classifier(nn.Module):
    """Maps images (batch, channels, height, width) to logits (batch, classes)."""

    # Only a network from `pretrained` has these.
    architecture: str
    preprocess: Preprocessing
    labels: list[str]
    # Whether each class has its own probability, which is the sigmoid of its logit.
    is_multi_label: bool


def check_options(num_classes: int, in_channels: int, stem_stride: int) -> None:
    for name, count in (("num_classes", num_classes), ("in_channels", in_channels)):
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < 1:
            raise ArgumentError(f"{name} is {count!r}. Use an integer of 1 or more.")
    if stem_stride not in (1, 2, 4):
        raise ArgumentError(f"stem_stride is {stem_stride!r}. Use 4, or 2 or 1 for small images.")


def convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Conv2d:
    """A padded convolution for a batch norm to follow, with He's initialisation."""
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer
