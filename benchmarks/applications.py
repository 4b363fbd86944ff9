"""The trained ONNX models of RapidOCR and Piper: at one size, at new sizes, and at start-up."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.engines import FOLDER
from benchmarks.harness import ROOT, TENON, Entrant, Row
from benchmarks.transformers import FAMILIES_MEAN, PEERS, Inputs, first_output, runner
from benchmarks.workloads import Timed

DETECTOR, RECOGNISER, PIPER = "OCR detector", "OCR recogniser", "Piper"
_OCR_FOLDER = ROOT / "build/apps/rapidocr_onnxruntime/models"
# The width of the image, or the number of phonemes, in the rows that repeat one size.
_USUAL_SIZES = {DETECTOR: 640, RECOGNISER: 320, PIPER: 60}
# The error that an output may have, as a fraction of ONNX Runtime's largest output.
_TOLERANCE = 1e-3


def rows() -> Iterator[Row]:
    def entrants(workload: Callable[..., Timed], peers: dict[str, str], **options: Any) -> Any:
        libraries = {TENON: "tenon", **peers}
        return [Entrant(peer, module, workload, options) for peer, module in libraries.items()]

    onnx_runtime = {"ONNX Runtime": PEERS["ONNX Runtime"]}
    for model in _USUAL_SIZES:
        own = entrants(one_size, PEERS, model=model)
        targets = dict.fromkeys(PEERS, 1.0)
        name = f"{model}, one size"
        yield Row(name, own, targets, weigh_memory=True, memory_share=1.25, mean=FAMILIES_MEAN)
    for model in (RECOGNISER, PIPER):
        own = entrants(new_sizes, onnx_runtime, model=model)
        yield Row(f"{model}, two new sizes", own, {"ONNX Runtime": 1.2})
    for model, is_first in itertools.product(_USUAL_SIZES, (True, False)):
        own = entrants(start, onnx_runtime, model=model, is_first=is_first)
        name = f"{model}, {'first' if is_first else 'later'} start"
        yield Row(name, own, {} if is_first else {"ONNX Runtime": 1 / 1.5})


def _path(model: str) -> str:
    if model != PIPER:
        return str(_OCR_FOLDER / f"ch_PP-OCRv4_{'det' if model == DETECTOR else 'rec'}_infer.onnx")
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return hf_hub_download("rhasspy/piper-voices", voice)


def _inputs(model: str, size: int) -> Inputs:
    random = np.random.default_rng(size)
    if model != PIPER:
        height = 640 if model == DETECTOR else 48
        return {"x": random.standard_normal((1, 3, height, size), np.float32)}
    # With no noise, every engine speaks the same sound for the same time.
    return {
        "input": random.integers(3, 60, (1, size)),
        "input_lengths": np.array([size]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def _fresh_run(library: str, model: str, path: str, *output: str) -> list[str]:
    """The command for a process that loads a model, runs it once, and may save its output."""
    return [sys.executable, "-m", __name__, library, model, path, *output]


def one_size(library: ModuleType, model: str) -> Timed:
    path, inputs = _path(model), _inputs(model, _USUAL_SIZES[model])
    # A model is converted once and then served many times, so another process converts it.
    subprocess.run(_fresh_run(library.__name__, model, path), check=True)
    run = runner(library, path)
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        subprocess.run(_fresh_run("onnxruntime", model, path, file.name), check=True)
        expected = np.load(file.name)
    tolerance = _TOLERANCE * np.abs(expected).max()
    np.testing.assert_allclose(first_output(run(inputs)), expected, rtol=0, atol=tolerance)
    return lambda: run(inputs)


def new_sizes(library: ModuleType, model: str) -> Timed:
    """Each call runs two sizes that it has not seen, whose mean is the usual size."""
    run, usual = runner(library, _path(model)), _USUAL_SIZES[model]
    offsets = np.random.default_rng(0).permutation(range(1, usual * 3 // 4)).tolist()
    pairs = itertools.cycle(
        [[_inputs(model, usual + sign * n) for sign in (-1, 1)] for n in offsets]
    )
    return lambda: list(map(run, next(pairs)))


def start(library: ModuleType, model: str, is_first: bool) -> Timed:
    """A whole process, from Python's start to its exit. A first start finds no cached model."""
    command = _fresh_run(library.__name__, model, _path(model))
    FOLDER.mkdir(parents=True, exist_ok=True)

    def run() -> None:
        with tempfile.TemporaryDirectory(dir=FOLDER) as empty:
            cache = {"XDG_CACHE_HOME": empty} if is_first else {}
            environment = os.environ | cache | {"PYTHONDONTWRITEBYTECODE": ""}
            subprocess.run(command, check=True, env=environment)

    return run


def _run_once(library: str, model: str, path: str, output: str | None = None) -> None:
    # OpenVINO sends no telemetry if it cannot import this.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    outputs = runner(__import__(library), path)(_inputs(model, _USUAL_SIZES[model]))
    if output:
        np.save(output, first_output(outputs))


if __name__ == "__main__":
    _run_once(*sys.argv[1:])
