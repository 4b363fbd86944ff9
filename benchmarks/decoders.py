"""SmolLM2-135M as Optimum exports it to ONNX: generating with past keys, and start-up."""

import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.engines import FOLDER
from benchmarks.harness import ROOT, TENON, Entrant, Row
from benchmarks.transformers import PEERS, Inputs, runner
from benchmarks.workloads import Timed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# `make optimum` installs the exporter here, since it needs older packages than the tests do.
_EXPORTER = ROOT / "build/optimum"
_LAYERS, _KEY_HEADS, _HEAD_SIZE = 30, 3, 64
_PAST_NAMES = [f"past_key_values.{i}.{part}" for i in range(_LAYERS) for part in ("key", "value")]
_ONNX_RUNTIME = "ONNX Runtime"


def rows() -> Iterator[Row]:
    def entrants(workload: Callable[..., Timed], peers: dict[str, str], **options: Any) -> Any:
        libraries = {TENON: "tenon", **peers}
        return [Entrant(peer, module, workload, options) for peer, module in libraries.items()]

    targets = {_ONNX_RUNTIME: 1.2}
    own = entrants(generate, PEERS, prompt=32, tokens=16)
    name = "SmolLM2, a prompt of 32 and 16 tokens"
    yield Row(name, own, targets, weigh_memory=True, memory_share=1.25)
    own = entrants(generate, PEERS, prompt=1024, tokens=16, times_prompt=False)
    yield Row("SmolLM2, 16 tokens after 1,024", own, targets)
    yield Row("SmolLM2, a prompt of 256", entrants(generate, PEERS, prompt=256, tokens=0))
    for is_first in (True, False):
        own = entrants(start, {_ONNX_RUNTIME: PEERS[_ONNX_RUNTIME]}, is_first=is_first)
        name = f"SmolLM2, {'first' if is_first else 'later'} start"
        yield Row(name, own, {_ONNX_RUNTIME: 1 / (3 if is_first else 1.5)})


def model_path() -> str:
    """The float32 export. A child process writes it once, to keep PyTorch out of this one."""
    folder = FOLDER / "smollm2"
    FOLDER.mkdir(parents=True, exist_ok=True)
    # The entrants start at the same time, and only one of them exports.
    with open(FOLDER / "smollm2.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            if not _EXPORTER.exists():
                raise SystemExit(f"{_EXPORTER} is missing. Run `make optimum`.")
            environment = os.environ | {"PYTHONPATH": str(_EXPORTER)}
            command = [sys.executable, "-m", __name__, "export", str(folder)]
            subprocess.run(command, check=True, env=environment)
    return str(folder / "model.onnx")


def _export(folder: str) -> None:
    from huggingface_hub import snapshot_download
    from optimum.exporters.onnx import main_export

    source = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors", "merges.txt"])
    with tempfile.TemporaryDirectory(dir=FOLDER) as temporary:
        output = Path(temporary, "export")
        task = "text-generation-with-past"
        main_export(source, output, task=task, dtype="fp32", do_validation=False)
        output.rename(folder)


def random_prompt(length: int) -> tuple[np.ndarray, Inputs]:
    """The token ids of a prompt, and an empty past."""
    empty = np.zeros((1, _KEY_HEADS, 0, _HEAD_SIZE), np.float32)
    ids = np.random.default_rng(length).integers(100, 9000, (1, length))
    return ids, dict.fromkeys(_PAST_NAMES, empty)


def step_inputs(ids: np.ndarray, past: Inputs) -> Inputs:
    start = past[_PAST_NAMES[0]].shape[2]
    positions = np.arange(start + ids.shape[1])[None]
    mask = np.ones_like(positions)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions[:, start:], **past}


class _Decoder:
    """Greedy decoding. Each run gets the keys and values that the previous one returned."""

    def __init__(self, library: ModuleType, path: str) -> None:
        self._run = runner(library, path)

    def step(self, ids: np.ndarray, past: Inputs) -> tuple[np.ndarray, Inputs]:
        """The token that follows `ids`, and the new past."""
        outputs: Any = self._run(step_inputs(ids, past))
        logits, *presents = outputs if isinstance(outputs, list) else outputs.values()
        return logits[:, -1:].argmax(-1), dict(zip(_PAST_NAMES, presents, strict=True))

    def read_prompt(self, length: int) -> tuple[np.ndarray, Inputs]:
        return self.step(*random_prompt(length))

    def generate(self, token: np.ndarray, past: Inputs, count: int) -> list[int]:
        tokens = [token.item()]
        for _ in range(count):
            token, past = self.step(token, past)
            tokens.append(token.item())
        return tokens


def _fresh_run(library: str, path: str, prompt: int, tokens: int, **options: Any) -> list[int]:
    """The tokens from a new process that loads the model."""
    command = [sys.executable, "-m", __name__, "run", library, path, str(prompt), str(tokens)]
    result = subprocess.run(command, check=True, stdout=subprocess.PIPE, **options)
    return list(map(int, result.stdout.split()))


def _print_tokens(library: str, path: str, prompt: str, tokens: str) -> None:
    # OpenVINO sends no telemetry if it cannot import this.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    decoder = _Decoder(__import__(library), path)
    print(*decoder.generate(*decoder.read_prompt(int(prompt)), int(tokens)))


def generate(
    library: ModuleType,
    prompt: int,
    tokens: int,
    times_prompt: bool = True,
    path: str | None = None,
    compares_tokens: bool = True,
) -> Timed:
    """Read a prompt and generate tokens, which must be ONNX Runtime's if `compares_tokens`.

    `path` is another file with the interface of `model_path()`, such as a quantised one.
    """
    path = path or model_path()
    if library.__name__ == "tenon":
        # A model is converted once and then served many times, so another process converts it.
        _fresh_run("tenon", path, 2, 0)
    decoder = _Decoder(library, path)
    state = None if times_prompt else decoder.read_prompt(prompt)

    def run() -> list[int]:
        return decoder.generate(*(state or decoder.read_prompt(prompt)), tokens)

    if compares_tokens and library.__name__ != "onnxruntime":
        np.testing.assert_array_equal(run(), _fresh_run("onnxruntime", path, prompt, tokens))
    return run


def start(library: ModuleType, is_first: bool) -> Timed:
    """A whole process that reads a prompt of 32 tokens. A first start finds no cached model."""
    path = model_path()

    def run() -> None:
        with tempfile.TemporaryDirectory(dir=FOLDER) as empty:
            cache = {"XDG_CACHE_HOME": empty} if is_first else {}
            environment = os.environ | cache | {"PYTHONDONTWRITEBYTECODE": ""}
            _fresh_run(library.__name__, path, 32, 0, env=environment)

    return run


if __name__ == "__main__":
    (_export if sys.argv[1] == "export" else _print_tokens)(*sys.argv[2:])
