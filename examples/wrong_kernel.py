"""Replaces a kernel with a wrong one on purpose, to show how `tenon verify` finds it."""

import contextlib
import sys
import tempfile
from collections import OrderedDict

import numpy as np

import tenon as tn
from tenon import cli, nn


def wrong_relu6(x: np.ndarray, threshold: float) -> np.ndarray:
    """This kernel forgets the upper bound, so a test on small values would pass."""
    return np.maximum(x, 0)


def main() -> int:
    model = nn.Sequential(OrderedDict(conv=nn.Conv2d(1, 4, 3, bias=False), activation=nn.ReLU6()))
    nn.init.constant_(model.conv.weight, 0.5)
    image = np.ones((1, 1, 8, 8), np.float32)
    image[0, 0, 2, 5] = 9  # One bright pixel takes some outputs above 6.

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        tn.export(model, "model.tenon", {"image": tn.Spec(image.shape)})
        np.savez("image.npz", image=image)
        with tn.testing.override_kernel("relu6", wrong_relu6):
            return cli.main(["verify", "model.tenon", "image.npz", "--no-onednn"])


if __name__ == "__main__":
    sys.exit(main())
