"""The model files that run on Arm, each with its inputs and its expected outputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tenon as tn
from tenon import nn
from tools.side_build import ROOT

Arrays = dict[str, np.ndarray]


class Case(NamedTuple):
    path: Path
    inputs: Arrays
    expected: Arrays


def kept_cases() -> Iterator[Case]:
    """Yield the files that the tests keep, with the answers that are stored beside them."""
    for path in sorted((ROOT / "tests" / "inference").glob("*/*.tenon")):
        data, model = np.load(path.with_suffix(".npz")), tn.inference.Predictor(path)
        inputs, outputs = (
            {name: data[name].astype(spec.dtype.numpy) for name, spec in specs.items()}
            for specs in (model.inputs, model.outputs)
        )
        yield Case(path, inputs, outputs)


def wide_cases(folder: Path) -> Iterator[Case]:
    """Yield networks that fill the kernels' register tiles, with this machine's answers."""
    tn.manual_seed(0)
    convolutions = nn.Sequential(
        *(nn.Conv2d(3, 40, 3, stride=2), nn.ReLU(), nn.Conv2d(40, 72, 3, padding=1), nn.SiLU()),
        *(nn.Conv2d(72, 72, 5, groups=72), nn.ReLU6(), nn.Conv2d(72, 50, 1), nn.MaxPool2d(2)),
        nn.ConvTranspose2d(50, 20, 2, stride=2),
    )
    transformer = nn.TransformerEncoderLayer(256, 4, 520, batch_first=True)
    for name, network, shape in [
        ("wide_convolutions", convolutions, (2, 3, 45, 41)),
        ("wide_transformer", transformer, (2, 37, 256)),
    ]:
        path, x = folder / f"{name}.tenon", tn.randn(shape)
        tn.export(network.eval(), path, {"x": tn.Spec(shape)}, ["y"])
        with tn.no_grad(), tn.testing.backend("reference"):
            expected = network(x).numpy()
        yield Case(path, {"x": x.numpy()}, {"y": expected})


def quantized_cases(folder: Path) -> Iterator[Case]:
    """Yield networks that `tenon quantize` has converted, with this machine's answers."""
    tn.manual_seed(0)
    layers = nn.Sequential(nn.Linear(256, 520), nn.ReLU(), nn.Linear(520, 130))
    convolutions = nn.Sequential(
        *(nn.Conv2d(64, 96, 3, padding=1), nn.ReLU(), nn.Conv2d(96, 96, 3, groups=96), nn.ReLU()),
        nn.Conv2d(96, 130, 1),
    )
    for name, network, shape, bits in [
        ("int8_linear", layers, (37, 256), 8),
        ("4_bit_linear", layers, (3, 256), 4),
        ("int8_convolutions", convolutions, (1, 64, 15, 13), 8),
    ]:
        path, inputs = folder / f"{name}.tenon", {"x": tn.randn(shape).numpy()}
        tn.export(network.eval(), folder / "float.tenon", {"x": tn.Spec(shape)}, ["y"])
        tn.inference.quantize(
            folder / "float.tenon", path, data=inputs, bits=bits, max_error=1.0, autotune=False
        )
        yield Case(path, inputs, tn.inference.Predictor(path).run(inputs))
