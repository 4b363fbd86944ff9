"""Tiny models with random weights and statistics, from DeePMD-kit 3.2.0's PyTorch backend.

Each archive in `torch_models` has a model's checkpoint (`pt`), the frozen model without its `code/`
folder (`pth`), and that backend's answers on an open and a periodic frame (`npz`). The checkpoint
holds the model's settings. The compressed model has no checkpoint.
"""

import functools
import io
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np

from tenon.md import formats

MODELS = Path(__file__).with_name("torch_models")
NAMES = sorted(path.name.removesuffix(".tar.xz") for path in MODELS.glob("*.tar.xz"))


@functools.cache
def files(name):
    with tarfile.open(MODELS / f"{name}.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def answers(name):
    return dict(np.load(io.BytesIO(files(name)["npz"])))


def read_bytes(data):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*first atom")
        Path(folder, "model").write_bytes(data)
        return formats.read(Path(folder, "model"))


@functools.cache
def read_model(name, suffix="pth"):
    return read_bytes(files(name)[suffix])


def assert_matches(potential, expected, tolerance=1e-10):
    """Compares a potential with answers that are stored as `CASE/FIELD`."""
    for case in {key.partition("/")[0] for key in expected}:
        inputs = (expected.get(f"{case}/{key}") for key in ("coord", "box", "types"))
        parameters = {key: expected.get(f"{case}/{key}") for key in ("fparam", "aparam")}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "an atom has|.*no fused kernel")
            result = potential.evaluate(*inputs, **parameters)
        for field in ("atom_energy", "force", "virial"):
            actual = getattr(result, field).ravel()
            np.testing.assert_allclose(actual, expected[f"{case}/{field}"].ravel(), 0, tolerance)
