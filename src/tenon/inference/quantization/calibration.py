"""Chooses the scale and the zero point of an activation from its values on sample inputs."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenon.core.arrays import Array, as_numpy
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Node, Value
from tenon.inference.progress import with_progress
from tenon.inference.quantization.layers import Layer
from tenon.inference.quantization.running import run_outputs
from tenon.inference.quantization.samples import Batch
from tenon.passes.rewriter import Rewriter, rewrite
from tenon.passes.subgraphs import apply_recursively

_RESIDUAL_POSITION = 3
_BINS = 1 << 16
# The fractions of the observed range that are tried as the quantised range.
_FRACTIONS = np.linspace(1, 0.25, 16)


class ActivationScale(NamedTuple):
    scale: float
    zero_point: int


class Histogram:
    """Counts float32 values by their upper 16 bits.

    Those bins need no range in advance, and are too coarse for the rounding differences between
    CPUs or thread counts to matter.
    """

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, values: Array) -> None:
        self._counts += np.bincount(values.ravel("K").view(np.uint32) >> 16, minlength=_BINS)

    def best_scale(self) -> ActivationScale | None:
        """The uint8 scale with the least squared error, or None if no scale can hold the values.

        Clipping a few outliers gives all other values a finer step.
        """
        bins = np.flatnonzero(self._counts).astype(np.uint32)
        # The lower edge of a bin is exact for a value such as ReLU6's bound.
        values = (bins << 16).view(np.float32)
        if not np.isfinite(values).all() or not values.any():
            return None
        # Zero has no error at any scale.
        counts = self._counts[bins][values != 0]
        values = values[values != 0].astype(np.float64)
        lows = np.unique(min(values.min(), 0) * _FRACTIONS)
        highs = np.unique(max(values.max(), 0) * _FRACTIONS)
        below = np.square(np.maximum(lows[:, None] - values, 0)) @ counts
        above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
        steps = (highs - lows[:, None]) / 255
        errors = below[:, None] + above + counts.sum() * steps**2 / 12
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        scale = max(float(steps[low, high]), float(np.finfo(np.float32).tiny))
        return ActivationScale(scale, round(-float(lows[low]) / scale))


def calibrate(
    graph: Graph, convolutions: Sequence[Layer], batches: Sequence[Batch]
) -> dict[Value, ActivationScale]:
    """The scales of the convolutions' inputs and residuals, for those that the data reaches."""
    outputs = {layer.node.output for layer in convolutions}
    # The interpreter shows only the outputs of nodes, so each operand is read through a new view.
    views: dict[Value, Value] = {}
    histograms: dict[str, Histogram] = {}

    def add_views(rewriter: Rewriter, node: Node) -> object:
        if node.output not in outputs:
            return False
        inputs = list(node.inputs)
        for position in (0, _RESIDUAL_POSITION) if len(inputs) > _RESIDUAL_POSITION else (0,):
            if (x := inputs[position]) not in views and not rewriter.is_constant(x):
                views[x] = dataclasses.replace(x, name=f"calibration view {len(views)}")
                histograms[views[x].name] = Histogram()
                dims = tuple(range(len(x.shape)))
                inputs[position] = rewriter.emit("permute", [x], views[x], dims=dims)
        return rewriter.add(dataclasses.replace(node, inputs=tuple(inputs)))

    def observe(value: Value, x: Tensor) -> None:
        # Inside a loop, the name ends with the iteration in brackets.
        if histogram := histograms.get(value.name.partition("[")[0]):
            histogram.add(as_numpy(x))

    observed = apply_recursively(lambda part: rewrite(part, add_views), graph)
    for batch in with_progress("calibrating on batch", batches if views else ()):
        run_outputs(observed, batch, observe)
    scales = {x: histograms[view.name].best_scale() for x, view in views.items()}
    return {x: scale for x, scale in scales.items() if scale}
