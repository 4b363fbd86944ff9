"""Convolutional networks, compiled: inference in float32 and bfloat16, and a training step."""

import math
from collections.abc import Iterator

import tenon as tn
from benchmarks import engines, workloads
from benchmarks.harness import TENON, Entrant, Row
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


def flops(network: str, batch: int = 1, training: bool = False) -> int:
    """Twice the multiplications of the convolutions and linear layers, as direct sums.

    Winograd's method needs fewer, so a rate from this can pass the CPU's peak. A training step
    does each product three times, except that nothing needs the gradient of the images.
    """
    graph = tn.trace(getattr(tn.vision, network)().eval(), tn.Spec((batch, *engines.SHAPE)))
    counts = [
        2 * math.prod(node.output.shape) * math.prod(node.inputs[1].shape[1:])
        for node in graph.nodes
        if node.op.name in ("conv", "linear")
    ]
    return 3 * sum(counts) - counts[0] if training else sum(counts)


def has_bfloat16() -> bool:
    return _runtime.backend_facts(_runtime.Backend.onednn).get("bfloat16") == "yes"


def rows() -> Iterator[Row]:
    """The float32 rows together have a further target: 1.25 times the faster peer, in the mean."""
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
        yield Row(f"compiled, {name}", entrants, {ONNX_RUNTIME: 1, OPENVINO: 1})

    for name, options in cases if has_bfloat16() else ():
        entrants = [
            Entrant(TENON, "tenon", engines.compiled, options | {"bfloat16": True}),
            Entrant(OPENVINO, "openvino", engines.openvino, options | {"bfloat16": True}),
        ]
        yield Row(f"bfloat16, {name}", entrants, {OPENVINO: 1})

    for title in TRAINED:
        options = {"network": NETWORKS[title], "batch": 16}
        last = options | {"channels_last": True}
        entrants = [
            Entrant(TENON, "tenon", workloads.compiled_training, options),
            Entrant(PYTORCH, "torch", workloads.training, options),
            Entrant(PYTORCH, "torch", workloads.training, last, "channels-last"),
            # Its compiler makes convolutions channels-last itself, and takes minutes each time.
            Entrant(TORCH_COMPILE, "torch", workloads.compiled_training, last),
        ]
        targets = {PYTORCH: 1.3, TORCH_COMPILE: 1.3}
        yield Row(f"compiled training step, {title}, batch 16", entrants, targets)
