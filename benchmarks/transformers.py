"""Transformers from ONNX files. Every engine runs the same float32 file on NumPy arrays."""

import functools
import itertools
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.engines import FOLDER
from benchmarks.harness import TENON, Entrant, Row, Work
from benchmarks.workloads import Timed

Inputs = dict[str, np.ndarray]
PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
# The geometric mean over networks of many families, and its target.
FAMILIES_MEAN = ("many families", 1.3)
VISION_TRANSFORMER = FOLDER / "vit_b_16.onnx"
VISION_ROW, NEW_LENGTHS_ROW = "ViT-B/16, batch 1", "MiniLM, two new lengths"
SENTENCES = {f"MiniLM, length {length}": [length] for length in (16, 128, 512)} | {
    "MiniLM, padded batch of 32": [128, *np.random.default_rng(0).integers(16, 128, 31).tolist()]
}
# The width and the depth of each encoder.
MINILM, VIT = (384, 6), (768, 12)
# Pairs of sequence lengths. No length repeats, and each pair sums to 400, for equal work per call.
LENGTH_PAIRS = [(n, 400 - n) for n in np.random.default_rng(0).permutation(range(4, 200)).tolist()]


def rows() -> Iterator[Row]:
    def entrants(workload: Callable[..., Timed], **options: Any) -> list[Entrant]:
        libraries = {TENON: "tenon", **PEERS}
        return [Entrant(peer, module, workload, options) for peer, module in libraries.items()]

    def row(name: str, own: list[Entrant], targets: dict[str, float], **more: Any) -> Row:
        return Row(name, own, targets, work=functools.partial(work, name), **more)

    targets = dict.fromkeys(PEERS, 1.1)
    for name, lengths in SENTENCES.items():
        mean = FAMILIES_MEAN if lengths == [128] else None
        yield row(name, entrants(sentences, lengths=lengths), targets, mean=mean)
    yield row(NEW_LENGTHS_ROW, entrants(new_lengths), {"ONNX Runtime": 1}, weigh_memory=True)
    yield row(VISION_ROW, entrants(image), targets)


def work(row: str) -> Work:
    width, depth = VIT if row == VISION_ROW else MINILM
    weight_bytes = 4 * 12 * depth * width**2
    runs = 2 if row == NEW_LENGTHS_ROW else 1
    return Work(flops(row), runs * weight_bytes)


def flops(row: str) -> int:
    """The FLOPs of the matmuls in the ONNX file, for one call of a row.

    Tenon skips some: attention to padding, and most of the vision transformer's last layer.
    """

    width, depth = VIT if row == VISION_ROW else MINILM

    def encoder(length: int) -> int:
        return 2 * depth * length * width * (12 * width + 2 * length)

    if row == VISION_ROW:
        return encoder(197) + 2 * width * (3 * 224 * 224 + 1000)
    if row == NEW_LENGTHS_ROW:
        return sum(encoder(length) for pair in LENGTH_PAIRS for length in pair) // len(LENGTH_PAIRS)
    return len(SENTENCES[row]) * encoder(max(SENTENCES[row]))


def runner(library: ModuleType, path: str) -> Callable[[Inputs], object]:
    threads = int(os.environ["OMP_NUM_THREADS"])
    if library.__name__ == "tenon":
        return library.inference.Predictor(path).run
    if library.__name__ == "onnxruntime":
        library.disable_telemetry_events()
        options = library.SessionOptions()
        options.intra_op_num_threads = threads
        session = library.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = library.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True)


def first_output(outputs: Any) -> np.ndarray:
    return outputs[0] if isinstance(outputs, list) else next(iter(outputs.values()))


def _minilm(library: ModuleType) -> Callable[[Inputs], object]:
    from huggingface_hub import hf_hub_download

    return runner(library, hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def tokens(lengths: list[int]) -> Inputs:
    """Random token ids for sentences of these lengths, padded to the longest."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    words = np.random.default_rng(0).integers(1000, 30000, mask.shape)
    return {"input_ids": words * mask, "attention_mask": mask, "token_type_ids": 0 * mask}


def sentences(library: ModuleType, lengths: list[int]) -> Timed:
    run, inputs = _minilm(library), tokens(lengths)
    return lambda: run(inputs)


def new_lengths(library: ModuleType) -> Timed:
    """Each call runs the next of `LENGTH_PAIRS`."""
    run = _minilm(library)
    pairs = itertools.cycle([[tokens([length]) for length in pair] for pair in LENGTH_PAIRS])
    return lambda: list(map(run, next(pairs)))


def image(library: ModuleType) -> Timed:
    if not VISION_TRANSFORMER.exists():
        # A child process exports the model, so that PyTorch is not loaded into the timed one.
        subprocess.run([sys.executable, "-m", __name__], check=True)
    run = runner(library, str(VISION_TRANSFORMER))
    inputs = {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    return lambda: run(inputs)


def _export(path: Path, width: int = VIT[0], heads: int = 12, depth: int = VIT[1]) -> None:
    """Write ViT-B/16 with random weights and a static shape as an ONNX file."""
    import torch
    from torch import nn

    class Attention(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            q, k, v = self.qkv(x).reshape(1, -1, 3, heads, width // heads).permute(2, 0, 3, 1, 4)
            mixed = nn.functional.scaled_dot_product_attention(q, k, v)
            return self.projection(mixed.transpose(1, 2).flatten(2))

    class VisionTransformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.patches = nn.Conv2d(3, width, 16, stride=16)
            self.token = nn.Parameter(torch.randn(1, 1, width) / 50)
            self.position_embedding = nn.Parameter(torch.randn(1, 197, width) / 50)
            self.branches = nn.ModuleList()
            for _ in range(depth):
                mlp = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
                for layers in ([Attention()], mlp):
                    self.branches.append(nn.Sequential(nn.LayerNorm(width, 1e-6), *layers))
            self.norm, self.head = nn.LayerNorm(width, 1e-6), nn.Linear(width, 1000)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            x = (
                torch.cat([self.token, self.patches(x).flatten(2).transpose(1, 2)], 1)
                + self.position_embedding
            )
            for branch in self.branches:
                x = x + branch(x)
            return self.head(self.norm(x)[:, 0])

    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    path.parent.mkdir(parents=True, exist_ok=True)
    model, temporary = VisionTransformer().eval(), path.with_suffix(f".{os.getpid()}")
    torch.onnx.export(
        model, (torch.zeros(1, 3, 224, 224),), temporary, input_names=["x"], dynamo=False
    )
    temporary.replace(path)


if __name__ == "__main__":
    _export(VISION_TRANSFORMER)
