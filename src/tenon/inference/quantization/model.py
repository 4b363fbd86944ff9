"""`quantize`, which takes a model through the steps of this package."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence

from tenon.autograd.grad_mode import no_grad
from tenon.core.errors import ArgumentError
from tenon.dispatch.flags import override_flags
from tenon.graph.ir import Graph
from tenon.importers.formats import FileFormat, detect_format
from tenon.importers.registry import find_writer
from tenon.inference.engine import Engine, PredictorOptions
from tenon.inference.quantization.accuracy import (
    ErrorSearch,
    with_scores,
    without_decisions,
)
from tenon.inference.quantization.calibration import calibrate
from tenon.inference.quantization.layers import (
    Form,
    Layer,
    candidate_forms,
    find_layers,
    gains_from_calibration,
)
from tenon.inference.quantization.random_inputs import random_batches
from tenon.inference.quantization.report import LayerReport, QuantizationReport
from tenon.inference.quantization.rewriting import GraphQuantizer, Plan
from tenon.inference.quantization.running import same_draws
from tenon.inference.quantization.samples import (
    Batch,
    Data,
    read_samples,
    split_into_batches,
)
from tenon.inference.quantization.source import FloatModel, read_float_model
from tenon.inference.source import ModelSource
from tenon.io.model_file import write_model
from tenon.passes import optimize, passes_after

# For each width, the relative error that an output may have by default.
DEFAULT_MAX_ERRORS = {8: 0.08, 4: 0.25}
# Calibration sees every batch. The error is measured on this many, evenly spaced.
_MAX_MEASURED_BATCHES = 8
_TIMED_RUNS = 5
_MIN_SPEED_UP = 1.1
_LISTED_ITEMS = 4


def quantize(
    model: str | os.PathLike[str] | bytes,
    output: str | os.PathLike[str],
    *,
    data: Data | None = None,
    bits: int = 8,
    max_error: float | None = None,
) -> QuantizationReport:
    """Write a `.tenon` file with 8-bit or 4-bit weights, and return a report of what changed.

    `model` is anything that `Predictor` reads. `data` holds sample inputs: a dict of arrays by
    input name, the path of an `.npz` file, or a list of either. Convolutions need it to run in 8
    bits. Layers move to a higher precision until no output's relative error exceeds `max_error`.
    """
    target = os.fsdecode(output)
    _check_options(target, bits, max_error)
    samples = [] if data is None else read_samples(data)
    with no_grad(), override_flags(autocast=None):
        source = read_float_model(ModelSource(model).model, samples[0] if samples else None)
        _check_target(target, [*source.paths, *(each.source for each in samples)])
        batches = [b for each in samples for b in split_into_batches(source.graph, each)]
        max_error = DEFAULT_MAX_ERRORS[bits] if max_error is None else max_error
        return _quantize(source, target, batches, bits, max_error)


def _check_options(target: str, bits: int, max_error: float | None) -> None:
    if bits not in list(DEFAULT_MAX_ERRORS):
        raise ArgumentError(f"quantize: expected bits to be 8 or 4, got {bits!r}.")
    if max_error is not None and not (isinstance(max_error, int | float) and max_error > 0):
        raise ArgumentError(
            f"quantize: expected the largest error to be a positive fraction, such as 0.05, got "
            f"{max_error!r}."
        )
    if find_writer(target):
        raise ArgumentError(f"{target}: a quantised model is a .tenon file. Give it that suffix.")
    if os.path.isdir(target) or not os.path.isdir(os.path.dirname(target) or "."):
        raise ArgumentError(f"{target}: expected the path of a file in a folder that exists.")


def _check_target(target: str, inputs: Sequence[str]) -> None:
    if os.path.realpath(target) in map(os.path.realpath, inputs):
        raise ArgumentError(
            f"{target}: the output would replace the model or its data. Choose another name."
        )
    is_other_file = (
        os.path.isfile(target) and os.path.getsize(target) and not target.endswith(".tenon")
    )
    if is_other_file and detect_format(target) is not FileFormat.TENON_MODEL:
        raise ArgumentError(
            f"{target}: the output would replace a file that is not a .tenon model. Choose another "
            "name, or delete that file."
        )


def _quantize(
    source: FloatModel, target: str, batches: list[Batch], bits: int, max_error: float
) -> QuantizationReport:
    # Batch norm must be folded into the weights, and the epilogues fused, before any rounding.
    graph, layers = find_layers(optimize(with_scores(source.graph), passes_after("fuse_epilogues")))
    convolutions = list(filter(gains_from_calibration, layers))
    scales = calibrate(graph, convolutions, batches)
    forms = {}
    for layer in layers:
        is_calibrated = layer in convolutions and layer.node.inputs[0] in scales
        forms[layer] = list(candidate_forms(layer, bits, is_calibrated))
    quantizer = GraphQuantizer(scales)

    step = math.ceil(len(batches) / _MAX_MEASURED_BATCHES)
    measured = batches[::step] if batches else random_batches(graph)
    watched = graph if batches else without_decisions(graph)
    search = ErrorSearch(watched, quantizer, measured) if measured else None
    coarsest = {layer: candidates[0] for layer, candidates in forms.items()}
    plan, errors = search.choose(forms, max_error) if search else (coarsest, {})
    layer_reports = [_report_layer(layer, plan, coarsest, search) for layer in layers]
    outputs = {name: graph.outputs[name] for name in source.graph.outputs}
    quantized = quantizer.apply(graph.replace(outputs=outputs), plan)

    seconds = _time(source.graph, quantized, measured[0]) if measured else None
    write_model(target, quantized, source.metadata)
    notes = list(_notes(source, plan, bool(convolutions) and not batches, seconds))
    sizes = source.size, os.path.getsize(target)
    description = _describe_inputs(graph, measured, len(batches))
    return QuantizationReport(sizes, seconds, errors, layer_reports, description, notes)


def _report_layer(
    layer: Layer, plan: Plan, coarsest: Plan, search: ErrorSearch | None
) -> LayerReport:
    form = plan[layer]
    error = search.layer_error(layer, form) if search else None
    was_moved = form is not coarsest[layer]
    avoided = search.layer_error(layer, coarsest[layer]) if search and was_moved else None
    return LayerReport(layer.name, layer.kind.value, form.value, error, avoided)


def _time(original: Graph, quantized: Graph, batch: Batch) -> tuple[float, float]:
    """The best time of each graph. They take turns, so that other load affects both."""
    options = PredictorOptions.from_flags(None)
    before, after = (Engine.from_graph(graph, options) for graph in (original, quantized))

    def time_run(engine: Engine) -> float:
        with same_draws():
            start = time.perf_counter()
            engine.run(batch)
            return time.perf_counter() - start

    old, new = zip(*((time_run(before), time_run(after)) for _ in range(_TIMED_RUNS)), strict=True)
    return min(old), min(new)


def _first_few(items: Sequence[str]) -> str:
    rest = f" and {len(items) - _LISTED_ITEMS} more" if len(items) > _LISTED_ITEMS else ""
    return ", ".join(items[:_LISTED_ITEMS]) + rest


def _describe_inputs(graph: Graph, measured: Sequence[Batch], available: int) -> str:
    if not measured:
        return "nothing"
    shapes = [f"{v.name}{list(x.shape)}" for v, x in zip(graph.inputs, measured[0], strict=True)]
    listed = _first_few(shapes)
    if not available:
        return f"random values, {listed}"
    return f"{len(measured)} of the data's {available} batches, the first of them {listed}"


def _notes(
    source: FloatModel,
    plan: Mapping[Layer, Form],
    lacks_calibration: bool,
    seconds: tuple[float, float] | None,
) -> Iterator[str]:
    if source.requirements:
        yield f"The inputs must satisfy {_first_few(source.requirements)}."
    if all(form is Form.FLOAT for form in plan.values()):
        yield "No layer was quantised: each is too small to gain, or loses too much accuracy."
    elif lacks_calibration:
        yield "The convolutions still compute in float. Give sample data to run them in 8 bits."
    elif seconds and seconds[0] < _MIN_SPEED_UP * seconds[1]:
        yield "The model gains little or no time here. Integer layers gain most on a CPU with VNNI."
    if not seconds:
        yield "Random inputs do not suit this model, so its error is unchecked. Give sample data."
