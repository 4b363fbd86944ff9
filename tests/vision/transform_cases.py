"""Calls of transforms, which run on Tenon's library and on torchvision's.

`transform_results.npz` holds torchvision 0.29.1's results. To record them again, run
`python -m tests.vision.transform_cases` where torchvision is installed.
"""

import itertools
import random
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

RESULTS = Path(__file__).with_name("transform_results.npz")
# `T` is the module of transforms, `F` its functions, `M` the interpolation modes, `U` the module
# of utilities, `lib` the tensor library, and `x` the image.
FOR_ALL = [
    "T.Resize(5)(x)",
    "T.Resize((13, 4), Image.BICUBIC)(x)",
    "T.Resize([6], M.NEAREST, max_size=7)(x)",
    "T.CenterCrop((4, 15))(x)",
    "T.Pad((1, 2), fill=1)(x)",
    "T.Pad([2, -1, 0, 3], padding_mode='reflect')(x)",
    "T.Pad(2, padding_mode='symmetric')(x)",
    "T.Grayscale(3)(x)",
    "F.crop(x, -1, 8, 4, 6)",
    "F.rotate(F.crop(x, 0, 0, 8, 12), 90, expand=True)",
    "F.rotate(x, 33, M.BILINEAR, True, [2, 3], fill=1)",
    "F.rotate(x, 50, M.BILINEAR, True, [5, 1])",
    "F.affine(x, 21, [1, -2], 1.3, [11, -6], M.BILINEAR)",
    "F.adjust_brightness(x, 1.3)",
    "F.adjust_contrast(x, 0.6)",
    "F.adjust_saturation(x, 1.7)",
    "F.adjust_hue(x, -0.2)",
    "F.gaussian_blur(x, [3, 5])",
    "T.RandomCrop((10, 6), 1, padding_mode='edge')(x)",
    "T.RandomCrop(11, pad_if_needed=True)(x)",
    "T.RandomResizedCrop((4, 6))(x)",
    "T.RandomResizedCrop(5, scale=(2, 3), ratio=(0.4, 0.5))(x)",
    "T.Compose([T.RandomHorizontalFlip(0.9), T.RandomVerticalFlip(), T.RandomGrayscale(1)])(x)",
    "T.RandomRotation(40)(x)",
    "T.RandomAffine(30, (0.2, 0.3), (0.8, 1.2), (1, 9, -5, 5), fill=1)(x)",
    "T.RandomApply([T.GaussianBlur(3)], 0.99)(x)",
    "T.ColorJitter(contrast=0.9)(x)",
]
FOR_PILLOW = [
    "T.ToTensor()(x)",
    "T.ToTensor()(x.convert('1'))",
    "T.ToTensor()(x.convert('F'))",
    "T.ToTensor()(np.asarray(x))",
    "T.PILToTensor()(x)",
    "T.Resize(4, M.LANCZOS)(x)",
    "T.Pad(1, 3)(x.convert('P')).convert('RGB')",
    "T.Pad(1, padding_mode='edge')(x.convert('P')).convert('RGB')",
]
FOR_TENSORS = [
    "T.ToPILImage()(x)",
    "T.Resize((5, 20), antialias=False)(x)",
    "T.ConvertImageDtype(lib.int16)(x)",
    "T.ConvertImageDtype(lib.uint8)(x)",
    "T.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])(T.ConvertImageDtype(lib.float32)(x))",
    "T.RandomErasing(1, value=(1, 0, 1))(x)",
    "T.Resize(4)(lib.stack([x, x.flip(-1)]))",
    "U.make_grid([x[:1], x[1:2], x[2:]], nrow=2, pad_value=1)",
    "U.make_grid(lib.stack([x * 1.0, x - 3.0]), padding=1, normalize=True, scale_each=True)",
    "U.make_grid(x[0] * 1.0, normalize=True, value_range=(0.2, 0.7))",
]
CASES = [
    *itertools.product(["rgb", "gray"], FOR_ALL + FOR_PILLOW),
    *itertools.product(["uint8", "float32"], FOR_ALL + FOR_TENSORS),
]


def draws():
    """The uniform numbers that stand in for each library's generator."""
    return random.Random(1).random


def run(kind, call, lib, vision, pixels=None):
    if pixels is None:
        pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
    planes = pixels.transpose(2, 0, 1).copy()
    images = {
        "rgb": Image.fromarray(pixels),
        "gray": Image.fromarray(pixels).convert("L"),
        "uint8": lib.from_numpy(planes),
        "float32": lib.from_numpy(planes / np.float32(255)),
    }
    transforms = vision.transforms
    names = {"T": transforms, "F": transforms.functional, "M": transforms.InterpolationMode}
    names |= {"U": vision.utils, "lib": lib, "np": np, "Image": Image, "x": images[kind]}
    result = eval(call, names)
    return np.asarray(result) if isinstance(result, Image.Image) else result.numpy()


def run_torchvision(kind, call, pixels=None):
    import torch
    import torchvision

    draw = draws()
    with (
        mock.patch("torch.rand", side_effect=lambda _: draw()),
        mock.patch("torch.randint", lambda _, high, size: torch.tensor(int(draw() * high))),
        mock.patch("torch.Tensor.uniform_", lambda x, a, b: x.fill_(a + (b - a) * draw())),
    ):
        return run(kind, call, torch, torchvision, pixels)


if __name__ == "__main__":
    results = [run_torchvision(*case) for case in CASES]
    np.savez_compressed(RESULTS, *results)
