"""Convolutional networks, compiled: inference in float32 and bfloat16, and a training step."""

import functools
import math
from collections.abc import Iterator

import tenon as tn
from benchmarks import engines, workloads
from benchmarks.harness import TENON, Entrant, Row, Work
from tenon import _runtime

ONNX_RUNTIME, OPENVINO = "ONNX Runtime", "OpenVINO"
PYTORCH, TORCH_COMPILE = "PyTorch", "torch.compile"
NETWORKS = {
    "ResNet-18": "resnet18",
    "ResNet-50": "resnet50",
    "ResNeXt-50": "resnext50_32x4d",
    "MobileNetV2": "mobilenet_v2",
}
TRAINED = ("ResNet-18", "ResNet-50", "MobileNetV2")


def work(network: str, batch: int, training: bool = False) -> Work:
    """The FLOPs of the convolutions and linear layers, counted as direct convolutions.

    Winograd's method needs fewer, so the resulting rate can exceed the CPU's peak. A training step
    costs three times the forward pass, less the first layer's input gradient, which is not needed.
    """
    model = getattr(tn.vision, network)().eval()
    graph = tn.trace(model, tn.Spec((batch, *engines.SHAPE)))
    counts = [
        2 * math.prod(node.output.shape) * math.prod(node.inputs[1].shape[1:])
        for node in graph.nodes
        if node.op.name in ("conv", "linear")
    ]
    flops = 3 * sum(counts) - counts[0] if training else sum(counts)
    return Work(flops, sum(x.nbytes for x in model.parameters()))


def has_bfloat16() -> bool:
    return _runtime.backend_facts(_runtime.Backend.onednn).get("bfloat16") == "yes"


def rows() -> Iterator[Row]:
    cases = [
        (f"{title}, batch {batch}", {"network": network, "batch": batch})
        for title, network in NETWORKS.items()
        for batch in (1, 16)
    ]
    for name, options in cases:
        entrants = [
            Entrant(TENON, "tenon", engines.compiled, options),
            Entrant(ONNX_RUNTIME, "onnxruntime", engines.onnx_runtime, options),
            Entrant(OPENVINO, "openvino", engines.openvino, options),
        ]
        targets = {ONNX_RUNTIME: 1.0, OPENVINO: 1.0}
        row_work = functools.partial(work, **options)
        yield Row(f"compiled, {name}", entrants, targets, work=row_work, mean=("compiled", 1.25))

    for name, options in cases if has_bfloat16() else ():
        entrants = [
            Entrant(TENON, "tenon", engines.compiled, options | {"bfloat16": True}),
            Entrant(OPENVINO, "openvino", engines.openvino, options | {"bfloat16": True}),
        ]
        yield Row(f"bfloat16, {name}", entrants, {OPENVINO: 1})

    for title in TRAINED:
        options = {"network": NETWORKS[title], "batch": 16}
        channels_last_options = options | {"channels_last": True}
        entrants = [
            Entrant(TENON, "tenon", workloads.compiled_training, options),
            Entrant(PYTORCH, "torch", workloads.training, options),
            Entrant(PYTORCH, "torch", workloads.training, channels_last_options, "channels-last"),
            # torch.compile converts to channels-last itself and takes minutes, so it runs once.
            Entrant(TORCH_COMPILE, "torch", workloads.compiled_training, channels_last_options),
        ]
        targets = {PYTORCH: 1.3, TORCH_COMPILE: 1.3}
        row_work = functools.partial(work, **options, training=True)
        yield Row(f"compiled training step, {title}, batch 16", entrants, targets, work=row_work)
