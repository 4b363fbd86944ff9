"""The sentences of a report: what it was measured on, and what the user should know."""

from collections.abc import Iterator, Sequence

from tenon.graph.ir import Graph
from tenon.inference.quantization.layers import Precision
from tenon.inference.quantization.planner import Planner
from tenon.inference.quantization.samples import Batch
from tenon.inference.quantization.source import FloatModel

_NOTABLE_SPEED_UP = 1.1
_LISTED_ITEMS = 4
BUSY_CPU_NOTE = (
    "The CPU was busy, so the timings that chose the int8 layers are unreliable. Run this again on "
    "an idle machine, or use --no-autotune."
)


def _first_few(items: Sequence[str]) -> str:
    rest = f" and {len(items) - _LISTED_ITEMS} more" if len(items) > _LISTED_ITEMS else ""
    return ", ".join(items[:_LISTED_ITEMS]) + rest


def describe_inputs(graph: Graph, measured: Sequence[Batch], available: int) -> str:
    if not measured:
        return "nothing"
    shapes = [f"{v.name}{list(x.shape)}" for v, x in zip(graph.inputs, measured[0], strict=True)]
    listed = _first_few(shapes)
    if not available:
        return f"random values, {listed}"
    return f"{len(measured)} of the data's {available} batches, the first of them {listed}"


def make_notes(
    source: FloatModel,
    planner: Planner,
    lacks_calibration: bool,
    seconds: tuple[float, float] | None,
) -> Iterator[str]:
    if source.requirements:
        yield f"The inputs must satisfy {_first_few(source.requirements)}."
    if planner.slow_layers:
        yield (
            f"int8 gains no time on this CPU in {len(planner.slow_layers)} of the layers, so they "
            "compute in float. If the file is for another CPU, use --no-autotune."
        )
    if all(precision is Precision.FLOAT for precision in planner.plan.values()):
        yield "No layer was quantised: each gains too little, or loses too much accuracy."
    elif lacks_calibration:
        yield "The convolutions still compute in float. Give sample data to run them in 8 bits."
    elif seconds and seconds[0] < _NOTABLE_SPEED_UP * seconds[1]:
        yield "The model gains little or no time here. Integer layers gain most on a CPU with VNNI."
    if not seconds:
        yield (
            "Random inputs do not suit this model, so it was not timed and its error is unchecked. "
            "Give sample data."
        )
