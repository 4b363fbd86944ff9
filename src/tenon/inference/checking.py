"""Finds the first kernel or pass that changes a model's results, on the user's own data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tenon.core.arrays import array_of
from tenon.core.dtypes import float32, float64
from tenon.core.errors import MismatchError
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import changed_flags
from tenon.dispatch.primitive import exact_values
from tenon.dispatch.profiler import profile
from tenon.dispatch.verify import TOLERANCES, difference, largest, verify
from tenon.graph.interpreter import evaluate_graph
from tenon.graph.ir import Graph, Value
from tenon.inference.predictor import Predictor
from tenon.inference.sessions import Sessions, model_of
from tenon.passes import run_passes


class Finding(NamedTuple):
    subject: str
    passed: bool
    detail: str


def _largest_error(actual: Any, expected: Any) -> float:
    """As a share of the largest expected value."""
    with np.errstate(all="ignore"):
        return largest(np.subtract(actual, expected, dtype=np.float64)) / (largest(expected) or 1)


class _Baseline:
    """Every value of the plain graph. A pass keeps the meaning of each name that it keeps."""

    def __init__(self, plain: Graph, rtol: float | None) -> None:
        self.rtol, self.tensors = rtol, dict[str, Tensor]()
        self.worst = 0.0
        # A float64 value that was computed in float32 is only as exact as that.
        self._in_float32: set[str] = set()
        for node in plain.nodes:
            if any(x.dtype is float32 or x.name in self._in_float32 for x in node.inputs):
                self._in_float32.update(value.name for value in node.outputs)
        self._in_float32 |= {k for k, v in plain.outputs.items() if v.name in self._in_float32}

    def compare(self, name: str, x: Tensor, expected: Tensor) -> None:
        if (x.dtype, x.shape) != (expected.dtype, expected.shape):
            raise MismatchError(f"'{name}' is {x._layout}, and should be {expected._layout}.")
        a, b = exact_values(x), exact_values(expected)
        is_coarse = self.rtol is None and x.dtype is float64 and name in self._in_float32
        if fault := difference(a, b, x.dtype, TOLERANCES[float32] if is_coarse else self.rtol):
            raise MismatchError(f"'{name}', {x._layout}, is the first value to change: {fault}")
        self.worst = max(self.worst, _largest_error(a, b))

    def check(self, value: Value, x: Tensor) -> None:
        if value.name in self.tensors:
            self.compare(value.name, x, self.tensors[value.name])


def findings(
    predictor: Predictor, inputs: Mapping[str, Any], rtol: float | None = None
) -> Iterator[Finding]:
    """One for each check, up to the first that fails."""
    source, tensors = predictor._bind(inputs)
    engine = source.engine_for(tensors)
    (plain, stored), (threads, use_onednn, *_) = engine.graphs(), engine.options
    engine.sessions.check(tensors)
    Sessions(model_of(plain, threads, use_onednn)).check(tensors)
    baseline, expected = _Baseline(plain, rtol), dict[str, Tensor]()

    def outputs(graph: Graph, watch: Any) -> dict[str, Tensor]:
        with changed_flags(threads=threads, use_onednn=use_onednn):
            results = evaluate_graph(graph, tensors, watch)
        return {name: results[value] for name, value in graph.outputs.items()}

    def kernels(graph: Graph, watch: Any) -> str:
        with verify(rtol), profile() as seen:
            results = outputs(graph, watch)
        expected.update({} if expected else results)
        counts = Counter(event.backend for event in seen.events)
        return (
            ", ".join(f"{count} on {backend}" for backend, count in counts.most_common()) or "none"
        )

    def agreement(results: Mapping[str, Tensor]) -> str:
        for name, x in results.items():
            baseline.compare(name, x, expected[name])
        worst, baseline.worst = baseline.worst, 0.0
        return f"largest change {worst:.1e}"

    def keep(value: Value, x: Tensor) -> None:
        baseline.tensors[value.name] = x
        if not special and x.is_floating_point() and np.isnan(array_of(x)).any():
            special.append(f"; '{value.name}' is the first value with a NaN, as in the reference")

    special: list[str] = []
    subject, advice, previous = "kernels of the plain graph", "", plain
    try:
        yield Finding(subject, True, kernels(plain, keep) + "".join(special))
        for name, graph in run_passes(plain):
            subject, advice = (
                f"pass {name}",
                f" Run with disabled_passes=['{name}'], and report this.",
            )
            if repr(graph) == repr(previous):
                yield Finding(subject, True, "changes nothing")
                continue
            try:
                detail = agreement(outputs(graph, baseline.check))
            except MismatchError:
                # The fault may lie with a kernel that only this pass brings in.
                subject, advice, blame = f"kernels after {name}", "", (subject, advice)
                kernels(graph, None)
                subject, advice = blame
                raise
            yield Finding(
                subject, True, f"{len(previous.nodes)} to {len(graph.nodes)} nodes, {detail}"
            )
            previous = graph
        subject, advice = "kernels of the saved graph", ""
        yield Finding(subject, True, kernels(stored, None))
        subject, advice = "the saved graph", " Export the model again."
        yield Finding(subject, True, agreement(outputs(stored, baseline.check)))
        subject, advice = "the runtime's plan", " Report this."
        results = engine.sessions.run(tensors, row_major=True)
        yield Finding(subject, True, agreement(dict(zip(predictor.outputs, results, strict=True))))
    except MismatchError as error:
        yield Finding(subject, False, f"{error}{advice}")
