"""Inference workloads. Each engine runs the same network, with float32 NumPy arrays in and out."""

import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.workloads import Timed

FOLDER = Path(__file__).resolve().parent.parent / "build" / "benchmarks"
SHAPE = (3, 224, 224)


def _images(batch: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((batch, *SHAPE), np.float32)


def _threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def _model_file(name: str) -> str:
    """The path of a model file. A child process exports it, to keep PyTorch out of this one."""
    path = FOLDER / name
    if path.suffix == ".tenon" or not path.exists():
        subprocess.run([sys.executable, "-m", __name__, name], check=True)
    return str(path)


def _export(path: Path) -> None:
    if path.suffix == ".tenon":
        import tenon as tn

        tn.export(getattr(tn.vision, path.stem)().eval(), path, {"x": tn.Spec(("batch", *SHAPE))})
        return
    import torch

    from benchmarks import torch_networks

    network, batch = path.stem.split("-")
    model, temporary = (
        getattr(torch_networks, network)().eval(),
        path.with_suffix(f".{os.getpid()}"),
    )
    images = torch.from_numpy(_images(int(batch)))
    torch.onnx.export(model, (images,), temporary, input_names=["x"], dynamo=False)
    temporary.replace(path)


def compiled(tenon: ModuleType, network: str, batch: int, bfloat16: bool = False) -> Timed:
    fast, images = tenon.compile(getattr(tenon.vision, network)().eval()), _images(batch)

    def run() -> np.ndarray:
        with tenon.no_grad(), tenon.autocast(tenon.bfloat16, enabled=bfloat16):
            return fast(images).float().numpy()

    return run


def onnx_runtime(onnxruntime: ModuleType, network: str, batch: int) -> Timed:
    onnxruntime.disable_telemetry_events()
    options, images = onnxruntime.SessionOptions(), _images(batch)
    options.intra_op_num_threads = _threads()
    path = _model_file(f"{network}-{batch}.onnx")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": images})


def openvino(library: ModuleType, network: str, batch: int, bfloat16: bool = False) -> Timed:
    settings = {
        "INFERENCE_NUM_THREADS": _threads(),
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = library.Core().compile_model(_model_file(f"{network}-{batch}.onnx"), "CPU", settings)
    request, images = model.create_infer_request(), _images(batch)
    return lambda: request.infer({"x": images}, share_inputs=True)


def first_result(tenon: ModuleType, network: str) -> Timed:
    """Load a model and run it once, with no cached kernels, packed weights or pooled memory."""
    path, images = _model_file(f"{network}.tenon"), _images(1)

    def run() -> None:
        tenon.empty_cache()
        tenon.inference.Predictor(path).run({"x": images})

    return run


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    _export(FOLDER / sys.argv[1])
