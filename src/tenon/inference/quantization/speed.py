"""Times a model on this CPU, to find the layers that are no faster in int8.

Only whole models are timed. A layer's own time would leave out the conversions that it causes in
its neighbours, and the float fusions that it prevents.
"""

import math
import time
from collections.abc import Callable, Sequence

from tenon.graph.ir import Graph
from tenon.inference.engine import Engine, PredictorOptions
from tenon.inference.progress import with_progress
from tenon.inference.quantization.layers import Kind, Layer
from tenon.inference.quantization.running import fixed_seed
from tenon.inference.quantization.samples import Batch

# A smaller difference between two models may be noise.
_MIN_SPEED_UP = 1.03
_SECTIONS = 4
# Two models take turns for this long, within these numbers of turns.
_MIN_TURNS = 3
_MAX_TURNS = 50
_TIMED_SECONDS = 0.5
_MIN_CPU_SHARE = 0.75

# The seconds that the model takes with each of two sets of layers in int8.
Timer = Callable[[frozenset[Layer], frozenset[Layer]], tuple[float, float]]


class LoadMeter:
    """Notices if other programs take the CPU from this process, which spoils its timings."""

    def __init__(self) -> None:
        self._wall_start = time.perf_counter()
        self._cpu_start = time.process_time()

    def was_busy(self) -> bool:
        elapsed = time.perf_counter() - self._wall_start
        return time.process_time() - self._cpu_start < _MIN_CPU_SHARE * elapsed


def time_graphs(first: Graph, second: Graph, batch: Batch) -> tuple[float, float]:
    """The best time of each graph. They take turns, so that other load affects both."""
    options = PredictorOptions.from_flags(None)
    engines = [Engine.from_graph(graph, options) for graph in (first, second)]
    for engine in engines:
        _time_run(engine, batch)
    best = [math.inf, math.inf]
    deadline = time.perf_counter() + _TIMED_SECONDS
    for turn in range(_MAX_TURNS):
        if turn >= _MIN_TURNS and time.perf_counter() > deadline:
            break
        for index, engine in enumerate(engines):
            # The first run of a turn refills the caches.
            best[index] = min(best[index], _time_run(engine, batch), _time_run(engine, batch))
    return best[0], best[1]


def _time_run(engine: Engine, batch: Batch) -> float:
    with fixed_seed():
        start = time.perf_counter()
        engine.run(batch)
        return time.perf_counter() - start


def is_faster(layers: frozenset[Layer], other: frozenset[Layer], timer: Timer) -> bool:
    """Whether the model is clearly faster with `layers` in int8 than with `other`."""
    seconds, other_seconds = timer(layers, other)
    return seconds * _MIN_SPEED_UP <= other_seconds


def choose_int8_layers(layers: Sequence[Layer], timer: Timer) -> frozenset[Layer]:
    """Return the layers that should compute in int8.

    The search starts with all layers in int8, and returns a group to float if that makes the model
    clearly faster. The result is empty unless the final model is clearly faster than float.
    """
    chosen = frozenset(layers)
    tried = {chosen, frozenset()}
    for group in with_progress("timing group", _groups(layers)):
        if (rest := chosen - group) not in tried:
            tried.add(rest)
            chosen = rest if is_faster(rest, chosen, timer) else chosen
    return chosen if chosen and is_faster(chosen, frozenset(), timer) else frozenset()


def _groups(layers: Sequence[Layer]) -> list[frozenset[Layer]]:
    """The layers of each type, which share a kernel, and then each section of the model."""
    types = dict.fromkeys(map(_layer_type, layers))
    groups = [frozenset(x for x in layers if _layer_type(x) == name) for name in types]
    length = max(math.ceil(len(layers) / _SECTIONS), 1)
    return groups + [frozenset(layers[at : at + length]) for at in range(0, len(layers), length)]


def _layer_type(layer: Layer) -> str:
    if layer.kind is Kind.LINEAR:
        return "linear"
    if layer.node.attributes["groups"] > 1:
        return "grouped"
    return "pointwise" if math.prod(layer.weight_shape[2:]) == 1 else "spatial"
