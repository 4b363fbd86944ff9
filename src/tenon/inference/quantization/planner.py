"""Chooses each layer's precision: first for speed, and then for accuracy."""

import functools
from collections.abc import Collection, Mapping, Sequence

from tenon.graph.ir import Graph
from tenon.inference.quantization import speed
from tenon.inference.quantization.accuracy import ErrorSearch
from tenon.inference.quantization.layers import Kind, Layer, Precision
from tenon.inference.quantization.rewriting import GraphQuantizer, Plan
from tenon.inference.quantization.samples import Batch


def _int8_layers(plan: Plan) -> list[Layer]:
    """The layers that compute in int8. An embedding is only stored in it."""
    return [
        x
        for x, precision in plan.items()
        if precision is Precision.INT8 and x.kind is not Kind.EMBEDDING
    ]


class Planner:
    """Holds a plan, which starts with each layer at the first and lowest of its `candidates`."""

    def __init__(
        self,
        graph: Graph,
        quantizer: GraphQuantizer,
        candidates: Mapping[Layer, Sequence[Precision]],
    ) -> None:
        self._graph = graph
        self._quantizer = quantizer
        self.candidates = dict(candidates)
        self.plan: Plan = {layer: each[0] for layer, each in candidates.items()}
        # The error of each output, once it is measured.
        self.errors: dict[str, float] = {}
        # The layers that gain no time from int8.
        self.slow_layers: set[Layer] = set()

    def choose(self, search: ErrorSearch, max_error: float, timed_batch: Batch | None) -> None:
        """Meet `max_error`, with only those int8 layers that are faster on `timed_batch`."""
        timer = None if timed_batch is None else functools.partial(self._time, timed_batch)
        fast = frozenset[Layer]()
        if timer:
            layers = _int8_layers(self.plan)
            fast = speed.choose_int8_layers(layers, timer)
            self._rule_out_int8(set(layers) - fast)
        self.plan, self.errors = search.choose(self.candidates, max_error)
        # The search changes the int8 layers, and with them the conversions, so time them again.
        while timer and (chosen := frozenset(_int8_layers(self.plan))) and chosen != fast:
            if speed.is_faster(chosen, frozenset(), timer):
                break
            self._rule_out_int8(chosen | fast)
            self.plan, self.errors = search.choose(self.candidates, max_error)

    def _rule_out_int8(self, layers: Collection[Layer]) -> None:
        self.slow_layers.update(layers)
        for layer in layers:
            self.candidates[layer] = [x for x in self.candidates[layer] if x is not Precision.INT8]

    def _time(
        self, batch: Batch, first: frozenset[Layer], second: frozenset[Layer]
    ) -> tuple[float, float]:
        """The times of two variants of the plan, each with only the given layers in int8."""
        without_int8 = {**self.plan, **dict.fromkeys(_int8_layers(self.plan), Precision.FLOAT)}
        plans = (without_int8 | dict.fromkeys(layers, Precision.INT8) for layers in (first, second))
        first_graph, second_graph = (self._quantizer.apply(self._graph, plan) for plan in plans)
        return speed.time_graphs(first_graph, second_graph, batch)
