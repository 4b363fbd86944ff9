"""`quantize`, which takes a model through the steps of this package."""

import math
import os
from collections.abc import Sequence

from tenon.autograd.grad_mode import no_grad
from tenon.core.errors import ArgumentError
from tenon.dispatch.flags import override_flags
from tenon.importers.formats import FileFormat, detect_format
from tenon.importers.registry import find_writer
from tenon.inference.quantization import speed
from tenon.inference.quantization.accuracy import (
    ErrorSearch,
    with_scores,
    without_decisions,
)
from tenon.inference.quantization.calibration import calibrate
from tenon.inference.quantization.layers import (
    Layer,
    candidate_precisions,
    find_layers,
    gains_from_calibration,
)
from tenon.inference.quantization.notes import BUSY_CPU_NOTE, describe_inputs, make_notes
from tenon.inference.quantization.planner import Planner
from tenon.inference.quantization.random_inputs import random_batches
from tenon.inference.quantization.report import LayerReport, QuantizationReport
from tenon.inference.quantization.rewriting import GraphQuantizer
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


def quantize(
    model: str | os.PathLike[str] | bytes,
    output: str | os.PathLike[str],
    *,
    data: Data | None = None,
    bits: int = 8,
    max_error: float | None = None,
    autotune: bool = True,
) -> QuantizationReport:
    """Write a `.tenon` file with 8-bit or 4-bit weights, and return a report of what changed.

    `model` is anything that `Predictor` reads. `data` holds sample inputs: a dict of arrays by
    input name, the path of an `.npz` file, or a list of either. Convolutions need it to run in 8
    bits. Layers move to a higher precision until no output's relative error exceeds `max_error`.
    With `autotune`, layers that gain no time from int8 on this CPU compute in float. Without it no
    timing affects the file, which is then repeatable.
    """
    target = os.fsdecode(output)
    _check_options(target, bits, max_error)
    samples = [] if data is None else read_samples(data)
    with no_grad(), override_flags(autocast=None):
        source = read_float_model(ModelSource(model).model, samples[0] if samples else None)
        _check_target(target, [*source.paths, *(each.source for each in samples)])
        batches = [b for each in samples for b in split_into_batches(source.graph, each)]
        max_error = DEFAULT_MAX_ERRORS[bits] if max_error is None else max_error
        return _quantize(source, target, batches, bits, max_error, autotune)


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
    source: FloatModel,
    target: str,
    batches: list[Batch],
    bits: int,
    max_error: float,
    autotune: bool,
) -> QuantizationReport:
    # Batch norm must be folded into the weights, and the epilogues fused, before any rounding.
    scored, layers = find_layers(
        optimize(with_scores(source.graph), passes_after("fuse_epilogues"))
    )
    graph = scored.replace(outputs={name: scored.outputs[name] for name in source.graph.outputs})
    convolutions = list(filter(gains_from_calibration, layers))
    scales = calibrate(scored, convolutions, batches)
    candidates = {}
    for layer in layers:
        is_calibrated = layer in convolutions and layer.node.inputs[0] in scales
        candidates[layer] = list(candidate_precisions(layer, bits, is_calibrated))
    quantizer = GraphQuantizer(scales)
    planner = Planner(graph, quantizer, candidates)

    step = math.ceil(len(batches) / _MAX_MEASURED_BATCHES)
    measured = batches[::step] if batches else random_batches(scored)
    seconds = search = None
    load = speed.LoadMeter()
    if measured:
        search = ErrorSearch(scored if batches else without_decisions(scored), quantizer, measured)
        planner.choose(search, max_error, measured[0] if autotune else None)
    layer_reports = [_report_layer(x, planner, search) for x in layers]
    quantized = quantizer.apply(graph, planner.plan)
    if measured:
        seconds = speed.time_graphs(source.graph, quantized, measured[0])
    notes = list(make_notes(source, planner, bool(convolutions) and not batches, seconds))
    if measured and autotune and load.was_busy():
        notes.append(BUSY_CPU_NOTE)

    write_model(target, quantized, source.metadata)
    sizes = source.size, os.path.getsize(target)
    description = describe_inputs(graph, measured, len(batches))
    return QuantizationReport(sizes, seconds, planner.errors, layer_reports, description, notes)


def _report_layer(layer: Layer, planner: Planner, search: ErrorSearch | None) -> LayerReport:
    precision, lowest = planner.plan[layer], planner.candidates[layer][0]
    error = search.layer_error(layer, precision) if search else None
    avoided = search.layer_error(layer, lowest) if search and precision is not lowest else None
    return LayerReport(layer.name, layer.kind.value, precision.value, error, avoided)
