"""Makes up inputs for a model, to measure its error when the user gives no samples."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from tenon.core.arrays import copy_to_tensor
from tenon.core.errors import TenonError
from tenon.core.symbols import evaluate
from tenon.core.tensor import Tensor
from tenon.graph.ir import Graph, Value
from tenon.inference.quantization.running import run_outputs
from tenon.inference.quantization.samples import Batch

# The sizes that are tried for a dynamic dimension.
_BATCH_SIZES = (1, 2, 3)
_LENGTHS = (32, 64, 96, 16, 8, 1, 256, 512)
_IMAGE_SIDES = (224, 256, *_LENGTHS)
_MAX_SIZE_ATTEMPTS = 4096
_MAX_RUNS = 16


def random_batches(graph: Graph) -> list[Batch]:
    """One batch of random inputs on which the graph runs, or none if there is no fair one.

    Floats are normal, the indices of a table are uniform over its rows, and other integers are 1.
    """
    if _takes_past_keys(graph):
        return []
    candidates = itertools.islice(_candidate_sizes(graph), _MAX_SIZE_ATTEMPTS)
    allowed = (sizes for sizes in candidates if _guards_hold(graph, sizes))
    # Guards do not cover every condition, such as that an index is in range.
    for sizes in itertools.islice(allowed, _MAX_RUNS):
        random = np.random.default_rng(0)
        with contextlib.suppress(TenonError, MemoryError):
            batch = [_random_input(graph, value, sizes, random) for value in graph.inputs]
            run_outputs(graph, batch)
            return [batch]
    return []


def _takes_past_keys(graph: Graph) -> bool:
    """Whether the model takes both tokens and activations, as a decoder does.

    Random keys make a decoder chaotic, so that nearly every layer would seem to need float.
    """
    has_activations = any(x.dtype.is_floating_point and len(x.shape) >= 3 for x in graph.inputs)
    integers = [x for x in graph.inputs if not x.dtype.is_floating_point]
    return has_activations and any(_rows_indexed_by(graph, x) for x in integers)


def _guards_hold(graph: Graph, sizes: Mapping[str, int]) -> bool:
    try:
        return all(guard.holds(sizes) for guard in graph.guards)
    except ZeroDivisionError:
        return False


def _candidate_sizes(graph: Graph) -> Iterator[dict[str, int]]:
    choices: dict[str, tuple[int, ...]] = {}
    for shape in (value.shape for value in graph.inputs):
        is_image = len(shape) == 4 and not isinstance(shape[3], int)
        for axis, size in enumerate(shape):
            if not isinstance(size, int):
                sizes = _IMAGE_SIDES if is_image else _LENGTHS
                is_batch = axis == 0 and len(shape) > 1
                choices.setdefault(repr(size), _BATCH_SIZES + sizes if is_batch else sizes)
    # The combinations of the first choices come first.
    seen = set()
    for count in range(1, len(_BATCH_SIZES + _IMAGE_SIDES) + 1):
        for combination in itertools.product(*(each[:count] for each in choices.values())):
            if combination not in seen:
                seen.add(combination)
                yield dict(zip(choices, combination, strict=True))


def _random_input(
    graph: Graph, value: Value, sizes: Mapping[str, int], random: np.random.Generator
) -> Tensor:
    shape = evaluate(value.shape, sizes)
    if value.dtype.is_floating_point:
        array = random.normal(size=shape)
    elif rows := _rows_indexed_by(graph, value):
        array = random.integers(rows, size=shape)
    else:
        array = np.ones(shape)
    return copy_to_tensor(np.asarray(array), value.dtype)


def _rows_indexed_by(graph: Graph, value: Value) -> int:
    """The length of the shortest table that this input indexes, or 0 if there is none."""
    aliases, lengths = {value}, []
    for node in (node for part in graph.walk() for node in part.nodes):
        if (node.op.is_view or node.op.name == "copy") and node.inputs[0] in aliases:
            aliases.add(node.output)
        elif node.op.name == "take" and node.inputs[1] in aliases:
            lengths.append(node.inputs[0].shape[node.attributes["dim"]])
    return min((length for length in lengths if isinstance(length, int)), default=0)
