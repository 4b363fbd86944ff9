"""Runs a graph repeatably, so that two runs of a random model can be compared."""

import contextlib
from collections.abc import Iterator

from tenon.core.tensor import Tensor
from tenon.graph.interpreter import ValueObserver, evaluate_graph
from tenon.graph.ir import Graph
from tenon.inference.quantization.samples import Batch
from tenon.ops.generator import Generator, use_generator


@contextlib.contextmanager
def fixed_seed() -> Iterator[None]:
    """Within this context a random model draws fixed numbers, and not from the user's generator."""
    with use_generator(Generator().manual_seed(0)):
        yield


def run_outputs(graph: Graph, batch: Batch, observe: ValueObserver | None = None) -> list[Tensor]:
    with fixed_seed():
        results = evaluate_graph(graph, batch, observe)
    return [results[value] for value in graph.outputs.values()]
