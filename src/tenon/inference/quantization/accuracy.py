"""Measures what quantisation changes in a model's outputs, and keeps that within a budget."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from tenon.core.arrays import as_numpy
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.graph.ir import ControlFlowOp, Graph, Node, Value
from tenon.inference.progress import with_progress
from tenon.inference.quantization.layers import Layer, Precision
from tenon.inference.quantization.rewriting import GraphQuantizer, Plan
from tenon.inference.quantization.running import run_outputs
from tenon.inference.quantization.samples import Batch

# Each layer's own error is measured on a few batches, whose activations are kept in memory.
_MAX_CACHED_RUNS = 4
_MAX_CACHED_BYTES = 256 << 20
_MIN_CENTRED_ELEMENTS = 8
_DECISION_OPS = ("softmax", "sigmoid", "argmax")
_SKIPPED_OPS = ("copy", *_DECISION_OPS)
_SCORES_SUFFIX = " (scores)"


def with_scores(graph: Graph) -> Graph:
    """The graph with a further output for the scores behind each probability or label.

    A saturated softmax or sigmoid hides the error of its scores until an input lies near a
    decision, so their error is measured too.
    """
    producers = {node.output: node for node in graph.nodes}
    outputs = dict(graph.outputs)
    for name, value in graph.outputs.items():
        while (node := producers.get(value)) and (node.op.is_view or node.op.name in _SKIPPED_OPS):
            value = node.inputs[0]
            if node.op.name in _DECISION_OPS:
                outputs[name + _SCORES_SUFFIX] = value
    return graph.replace(outputs=outputs)


def without_decisions(graph: Graph) -> Graph:
    """Drop the outputs that have scores. On random inputs, their own error means nothing."""
    outputs = graph.outputs
    return graph.replace(
        outputs={k: v for k, v in outputs.items() if k + _SCORES_SUFFIX not in outputs}
    )


def _output_errors(
    actual: Sequence[Sequence[Tensor]], expected: Sequence[Sequence[Tensor]]
) -> list[float]:
    """For each output, the norm of its change over all runs, relative to its spread.

    An integer output gives the fraction of its elements that changed.
    """
    errors = []
    for index, first in enumerate(expected[0]):
        sums = [_error_sums(a[index], e[index]) for a, e in zip(actual, expected, strict=True)]
        change, total = map(math.fsum, zip(*sums, strict=True))
        ratio = change / total if total else float(change > 0)
        errors.append(math.sqrt(ratio) if first.is_floating_point() else ratio)
    return errors


def _error_sums(actual: Tensor, expected: Tensor) -> tuple[float, float]:
    """The squared change and the squared spread. Another shape or a new NaN changes everything."""
    if not expected.is_floating_point():
        count = max(actual.numel(), expected.numel())
        is_comparable = actual.shape == expected.shape
        return int((actual != expected).sum()) if is_comparable else count, count
    reference = as_numpy(expected.double())
    is_finite = np.isfinite(reference)
    finite = reference[is_finite]
    # An offset that all elements share, as a classifier's logits often do, tells nothing apart.
    offset = finite.mean() if finite.size >= _MIN_CENTRED_ELEMENTS else 0
    total = float(np.square(finite - offset).sum())
    if actual.shape == expected.shape:
        change = np.square(as_numpy(actual.double())[is_finite] - finite).sum()
        if np.isfinite(change):
            return float(change), total
    return total or 1.0, total


class _CachedRun:
    """A float run, from which a run with one changed layer takes all unaffected values."""

    def __init__(self, graph: Graph, batch: Batch) -> None:
        self._batch = batch
        computed: list[Tensor] = []
        self.outputs = run_outputs(graph, batch, lambda _, x: computed.append(x))
        self.nbytes = sum({x._storage_id: x.nbytes for x in computed}.values())
        self._results: dict[Node, list[Tensor]] = {}
        # Control flow defines sizes, and a random op advances the generator, so these must run.
        if not any(isinstance(op, ControlFlowOp) or op.is_random for op in graph.ops):
            in_order = iter(computed)
            self._results = {node: [next(in_order) for _ in node.outputs] for node in graph.nodes}

    def run(self, graph: Graph) -> list[Tensor]:
        changed: set[Value] = set()
        known = dict(graph.constants)
        nodes = []
        for node in graph.nodes:
            if node in self._results and changed.isdisjoint(node.inputs):
                known.update(zip(node.outputs, self._results[node], strict=True))
            else:
                changed.update(node.outputs)
                nodes.append(node)
        return run_outputs(graph.replace(constants=known, nodes=nodes), self._batch)


class ErrorSearch:
    """Raises the precision of the layers with the largest errors, until a budget is met."""

    def __init__(self, graph: Graph, quantizer: GraphQuantizer, batches: Sequence[Batch]) -> None:
        self._graph = graph
        self._quantizer = quantizer
        self._batches = batches
        self._runs = [_CachedRun(graph, batches[0])]
        count = min(_MAX_CACHED_BYTES // max(self._runs[0].nbytes, 1), _MAX_CACHED_RUNS)
        self._runs += [_CachedRun(graph, batch) for batch in batches[1:count]]
        self._expected = [run.outputs for run in self._runs]
        self._expected += [run_outputs(graph, batch) for batch in batches[len(self._runs) :]]
        self._layer_errors: dict[tuple[Layer, Precision], float] = {}

    def _compare(self, runs: Iterator[list[Tensor]]) -> list[float]:
        try:
            actual = list(runs)
        except ShapeError:
            # A changed value may become an index or a size that the model refuses.
            return [1.0] * len(self._graph.outputs)
        return _output_errors(actual, self._expected[: len(actual)])

    def layer_error(self, layer: Layer, precision: Precision) -> float:
        """The error of the worst output when only this layer is quantised."""
        if precision is Precision.FLOAT:
            return 0.0
        if (layer, precision) not in self._layer_errors:
            graph = self._quantizer.apply(self._graph, {layer: precision})
            errors = self._compare(cached.run(graph) for cached in self._runs)
            self._layer_errors[layer, precision] = max(errors)
        return self._layer_errors[layer, precision]

    def _measure_layers(self, plan: Plan) -> None:
        """Measure each layer's own error, which takes a run of the model for each."""
        for layer in with_progress("measuring the error of layer", list(plan)):
            self.layer_error(layer, plan[layer])

    def _plan_errors(self, plan: Plan) -> dict[str, float]:
        graph = self._quantizer.apply(self._graph, plan)
        errors = self._compare(run_outputs(graph, batch) for batch in self._batches)
        return dict(zip(graph.outputs, errors, strict=True))

    def choose(
        self, candidates: Mapping[Layer, Sequence[Precision]], max_error: float
    ) -> tuple[Plan, dict[str, float]]:
        """A precision for each layer, and the error that each output then has.

        A layer's `candidates` run from the lowest precision to float.
        """
        plan = {layer: each[0] for layer, each in candidates.items()}
        while True:
            errors = self._plan_errors(plan)
            error = max(errors.values())
            self._measure_layers(plan)
            if error <= max_error or not _quantized(plan):
                return plan, errors
            # The layers' errors are nearly independent, so their squares add up. That predicts how
            # many layers must move, and the next measurement checks the prediction.
            target = self._squared_sum(plan) * (max_error / error) ** 2
            while True:
                worst = max(_quantized(plan), key=lambda x: self.layer_error(x, plan[x]))
                plan[worst] = candidates[worst][candidates[worst].index(plan[worst]) + 1]
                if self._squared_sum(plan) <= target:
                    break

    def _squared_sum(self, plan: Plan) -> float:
        return math.fsum(
            self.layer_error(layer, precision) ** 2 for layer, precision in plan.items()
        )


def _quantized(plan: Plan) -> Collection[Layer]:
    return [layer for layer, precision in plan.items() if precision is not Precision.FLOAT]
