"""Quantised ONNX files, which every engine runs as they are, and the result of `tenon quantize`."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks import decoders
from benchmarks.harness import TENON, Entrant, Row
from benchmarks.quantized_models import MINILM, download, model_file, photo
from benchmarks.transformers import PEERS, Inputs, first_output, runner, tokens
from benchmarks.workloads import Timed

MEAN = ("quantised files", 1.2)
FLOAT32 = "Tenon, float32"
_FILES = {
    "int8 MiniLM, length 128": "minilm-int8",
    "4-bit MiniLM, length 128": "minilm-4bit",
    "QDQ ResNet-50": "resnet50-qdq",
    "QDQ MobileNetV2": "mobilenet_v2-qdq",
    "4-bit SmolLM2, a prompt of 32 and 16 tokens": "smollm2-4bit",
}
# ONNX Runtime's own format. Tenon runs it with the same kernels, so it is not in the mean.
_OPERATOR_FILES = {
    "QOperator ResNet-50": "resnet50-qoperator",
    "QOperator MobileNetV2": "mobilenet_v2-qoperator",
}
# The largest 1 - cosine between an embedding of `tenon quantize` and that of float32.
_MAX_EMBEDDING_DISTANCE = 0.005
_SENTENCES = [
    "The train to the airport leaves every ten minutes.",
    "Knead the dough until it is smooth, and let it rise in a warm place for about an hour.",
    "A kitten is asleep on the sofa.",
    "The central bank raised interest rates again, and warned that prices may keep rising.",
]


def rows() -> Iterator[Row]:
    def row(title: str, name: str, peers: dict[str, str], mean: tuple[str, float] | None) -> Row:
        workload = generate if name.startswith("smollm2") else infer
        libraries = {TENON: "tenon", **peers}
        entrants = [
            Entrant(peer, module, workload, {"name": name}) for peer, module in libraries.items()
        ]
        return Row(f"quantised, {title}", entrants, dict.fromkeys(peers, 1.0), mean=mean)

    for title, name in _FILES.items():
        yield row(title, name, PEERS, MEAN)
    for title, name in _OPERATOR_FILES.items():
        yield row(title, name, {"ONNX Runtime": PEERS["ONNX Runtime"]}, None)
    entrants = [
        Entrant(peer, "tenon", embed, {"is_quantized": peer == TENON}) for peer in (TENON, FLOAT32)
    ]
    yield Row("quantised by Tenon, MiniLM, length 128", entrants, {FLOAT32: 2.0})


def cosine_distance(a: np.ndarray, b: np.ndarray) -> float:
    return float(1 - np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b)))


def exact_output(path: str, inputs: Inputs) -> np.ndarray:
    """ONNX Runtime's output, in the slower mode whose sums cannot saturate."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return first_output(session.run(None, inputs))


def compare_outputs(library: ModuleType, output: np.ndarray, name: str, inputs: Inputs) -> None:
    """Tenon's output must be nearer to the file's exact output than the float32 model's is.

    Rounding flips keep any two engines from agreeing closely. A peer may also saturate, so its
    distance is only printed.
    """
    exact = exact_output(model_file(name), inputs)
    distance = cosine_distance(output, exact)
    print(f"{name}, {library.__name__}: 1 - cosine is {distance:.1e}", file=sys.stderr)
    if library.__name__ == "tenon":
        floats = exact_output(model_file(f"{name.partition('-')[0]}-float32"), inputs)
        np.testing.assert_array_less(distance, cosine_distance(floats, exact))


def infer(library: ModuleType, name: str) -> Timed:
    inputs = tokens([128]) if name.startswith("minilm") else photo("chelsea.png")
    run = runner(library, model_file(name))
    compare_outputs(library, first_output(run(inputs)), name, inputs)
    return lambda: run(inputs)


def generate(library: ModuleType, name: str) -> Timed:
    """The logits of a prompt are compared, since one rounding flip may change a token."""
    inputs = decoders.step_inputs(*decoders.random_prompt(32))
    compare_outputs(library, first_output(runner(library, model_file(name))(inputs)), name, inputs)
    return decoders.generate(library, 32, 16, path=model_file(name), compares_tokens=False)


def _sentence_inputs(text: str) -> Inputs:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(download(MINILM, "tokenizer.json"))
    tokenizer.padding = None
    ids = np.array([tokenizer.compile().encode(text).ids], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def embed(tenon: ModuleType, is_quantized: bool) -> Timed:
    path = model_file("minilm-float32")
    run = runner(tenon, path)
    if is_quantized:
        with tempfile.TemporaryDirectory() as folder:
            tenon.inference.quantize(path, Path(folder, "minilm.tenon"))
            run_float, run = run, runner(tenon, str(Path(folder, "minilm.tenon")))
        for sentence in map(_sentence_inputs, _SENTENCES):
            embeddings = (first_output(each(sentence)).mean(1) for each in (run, run_float))
            np.testing.assert_array_less(cosine_distance(*embeddings), _MAX_EMBEDDING_DISTANCE)
    inputs = tokens([128])
    return lambda: run(inputs)
