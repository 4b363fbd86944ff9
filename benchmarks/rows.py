"""The rows of the benchmark table. To add a row, write a workload and list it here."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from benchmarks import (
    applications,
    architectures,
    decoders,
    distributed,
    end_to_end,
    engines,
    large_models,
    md,
    md_training,
    paddle_models,
    quantized,
    transformers,
    vision,
    workloads,
)
from benchmarks.harness import TENON, Entrant, Row
from benchmarks.vision import NETWORKS

PYTORCH, COPY = "PyTorch", "memory copy"
CUMSUM_ELEMENTS = 10**7
CUMSUM_SHAPES = {
    "one long axis": ([CUMSUM_ELEMENTS], 0),
    "short rows": ([CUMSUM_ELEMENTS // 10, 10], 1),
    "leading axis": ([1000, CUMSUM_ELEMENTS // 1000], 0),
    "(N, 1)": ([CUMSUM_ELEMENTS, 1], 0),
}


def tenon_and_pytorch(workload: Callable[..., Any], **options: Any) -> list[Entrant]:
    return [
        Entrant(TENON, "tenon", workload, options),
        Entrant(PYTORCH, "torch", workload, options),
    ]


def tenon_and_pytorch_layouts(workload: Callable[..., Any], **options: Any) -> list[Entrant]:
    """Tenon, and PyTorch in both row-major and channels-last. PyTorch's faster layout counts."""
    ours, theirs = tenon_and_pytorch(workload, **options)
    other = replace(theirs, variant="channels-last", options=options | {"channels_last": True})
    return [ours, theirs, other]


def rows() -> Iterator[Row]:
    inference = vision, transformers, applications, architectures, decoders, quantized
    inference += large_models, paddle_models, end_to_end
    for family in (*inference, md, md_training, distributed):
        yield from family.rows()

    for title, network in NETWORKS.items():
        for batch in (1, 16):
            entrants = tenon_and_pytorch_layouts(workloads.inference, network=network, batch=batch)
            yield Row(f"inference, {title}, batch {batch}", entrants, {PYTORCH: 1.3})

    cold = Entrant(TENON, "tenon", engines.first_result, {"network": "resnet50"})
    yield Row("file to first result, ResNet-50", [cold], max_seconds=0.5, weigh_memory=True)

    for title, autograd in (("small op", False), ("small op, autograd", True)):
        yield Row(title, tenon_and_pytorch(workloads.small_op, autograd=autograd), {PYTORCH: 1})

    yield Row("import tenon", [Entrant(TENON, "tenon", workloads.fresh_import)], max_seconds=0.3)

    for title in ("ResNet-18", "ResNet-50", "MobileNetV2"):
        entrants = tenon_and_pytorch_layouts(workloads.training, network=NETWORKS[title], batch=16)
        yield Row(f"training step, {title}, batch 16", entrants, {PYTORCH: 1.2}, weigh_memory=True)

    for layer, sizes in (("LSTM", (32, 128, 256, 512)), ("GRU", (128,))):
        for hidden, batch in itertools.product(sizes, (1, 16)):
            options = {"layer": layer, "hidden": hidden, "batch": batch}
            entrants = tenon_and_pytorch(workloads.recurrent_training, **options)
            yield Row(
                f"training step, {layer} of {hidden}, batch {batch}", entrants, {PYTORCH: 1.2}
            )
    for layer in ("LSTMCell", "GRUCell"):
        entrants = tenon_and_pytorch(workloads.cell_training, layer=layer)
        yield Row(f"training step, loop over {layer}, float64", entrants, {PYTORCH: 1})

    copy = Entrant(COPY, "numpy", workloads.memory_copy, {"count": CUMSUM_ELEMENTS})
    for title, (shape, axis) in CUMSUM_SHAPES.items():
        for direction in ("forward", "reverse", "backward"):
            entrants = tenon_and_pytorch(
                workloads.cumsum, shape=shape, axis=axis, direction=direction
            )
            yield Row(f"cumsum, {title}, {direction}", [*entrants, copy], {PYTORCH: 2, COPY: 0.5})

    yield Row(
        "conv, cumsum, loss and SGD",
        tenon_and_pytorch_layouts(workloads.cumsum_program),
        {PYTORCH: 3},
    )
