"""Networks of many families from ONNX files, with random weights, at batch 1."""

import fcntl
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.engines import FOLDER
from benchmarks.harness import ROOT, TENON, Entrant, Row
from benchmarks.transformers import FAMILIES_MEAN, PEERS, Inputs, first_output, runner
from benchmarks.workloads import Timed

_IMAGE = (1, 3, 224, 224)
# Each row's network in `torch_architectures`, and the shape of its input.
NETWORKS = {
    "EfficientNet-B0": ("efficientnet_b0", _IMAGE),
    "Whisper-tiny's encoder": ("whisper_tiny_encoder", (1, 80, 3000)),
    "ConvNeXt-T": ("convnext_tiny", _IMAGE),
    "Swin-T": ("swin_tiny", _IMAGE),
    "YOLO-style detector": ("detector", (1, 3, 640, 640)),
    "U-Net": ("unet", (1, 3, 256, 256)),
}
_SHAPES = dict(NETWORKS.values())
# These are not in the geometric mean, which covers only networks that others have designed.
_OWN_NETWORKS = ("detector", "unet")
# `make optimum` installs `transformers` here, since it needs older packages than the tests do.
_BUILDER = ROOT / "build/optimum"
# The error that an output may have, as a fraction of PyTorch's largest output.
_TOLERANCE = 1e-3


def rows() -> Iterator[Row]:
    libraries = {TENON: "tenon", **PEERS}
    for title, (network, _) in NETWORKS.items():
        entrants = [
            Entrant(peer, module, infer, {"network": network}) for peer, module in libraries.items()
        ]
        mean = None if network in _OWN_NETWORKS else FAMILIES_MEAN
        yield Row(f"{title}, from ONNX", entrants, dict.fromkeys(PEERS, 1.0), mean=mean)


def _inputs(network: str) -> Inputs:
    return {"x": np.random.default_rng(0).standard_normal(_SHAPES[network], np.float32)}


def _expected_path(network: str) -> Path:
    return FOLDER / f"{network}.npy"


def infer(library: ModuleType, network: str) -> Timed:
    if not _expected_path(network).exists():
        # A child process exports the model, so that PyTorch is not loaded into the timed one.
        if network not in _OWN_NETWORKS and not _BUILDER.exists():
            raise SystemExit(f"{_BUILDER} is missing. Run `make optimum`.")
        environment = os.environ | {"PYTHONPATH": str(_BUILDER)}
        subprocess.run([sys.executable, "-m", __name__, network], check=True, env=environment)
    run, inputs = runner(library, str(FOLDER / f"{network}.onnx")), _inputs(network)
    expected = np.load(_expected_path(network))
    tolerance = _TOLERANCE * np.abs(expected).max()
    np.testing.assert_allclose(first_output(run(inputs)), expected, rtol=0, atol=tolerance)
    return lambda: run(inputs)


def _export(network: str) -> None:
    """Write a network's ONNX file, and then PyTorch's output for it. Each entrant calls this."""
    import torch

    from benchmarks import torch_architectures

    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / f"{network}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _expected_path(network).exists():
            return
        warnings.simplefilter("ignore")
        x = torch.from_numpy(_inputs(network)["x"])
        model = torch_architectures.build(network, x)
        torch.onnx.export(model, (x,), FOLDER / f"{network}.onnx", input_names=["x"], dynamo=False)
        temporary = FOLDER / f"{network}.partial.npy"
        with torch.no_grad():
            np.save(temporary, model(x).numpy())
        temporary.replace(_expected_path(network))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _export(name)
