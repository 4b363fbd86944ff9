"""The base class of the image classifiers, and the helpers that their constructors share."""

from tenon import nn
from tenon.core.errors import ArgumentError
from tenon.vision.preprocessing import Preprocessing


class Classifier(nn.Module):
    """A network that maps images (batch, channels, height, width) to logits (batch, classes)."""

    # These attributes are set only on a network that `pretrained` returns.
    architecture: str
    preprocess: Preprocessing
    labels: list[str]
    # Whether each class has its own probability, which is the sigmoid of its logit.
    is_multi_label: bool


def check_options(num_classes: int, in_channels: int, stem_stride: int) -> None:
    """Validate the keyword arguments that every classifier's constructor takes."""
    for name, count in (("num_classes", num_classes), ("in_channels", in_channels)):
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < 1:
            raise ArgumentError(f"{name} is {count!r}. Use an integer of 1 or more.")
    if stem_stride not in (1, 2, 4):
        raise ArgumentError(f"stem_stride is {stem_stride!r}. Use 4, or for small images 2 or 1.")


def make_conv(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, groups: int = 1
) -> nn.Conv2d:
    """A padded convolution with Kaiming initialisation, and no bias since a batch norm follows."""
    layer = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer
