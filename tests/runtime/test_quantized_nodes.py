"""The nodes of 8-bit convolutional networks in a plan. A file cannot misuse their kernels."""

import random

import numpy as np
import pytest

import tenon as tn
from tests.conformance.cases import OPS, arrays_to_tensors, largest_numel, sample_arrays
from tests.ops.quantized_conv_cases import LAYERS, VARIANTS, draw_operands, exact_sums
from tests.runtime.graphs import Graph, mutate, window
from tests.runtime.test_concatenation import CHANNELS_LAST, concat
from tests.runtime.test_schemas import encode_attribute

NAMES = [
    *("_quantize", "_dequantize", "_quantized_add", "_quantized_avg_pool", "_table_lookup"),
    *("_integer_conv", "_quantized_conv", "_requantized_conv"),
]


def sample_graphs(name):
    """A graph for each small sample of an op, whose operands are all constants."""
    op = OPS[name]
    defaults = op.function.__kwdefaults__ or {}
    for sample in op.options["samples"]:
        if not 1 < largest_numel(sample) < 10_000:
            continue
        arrays, attributes = sample_arrays(op, sample, op.dtypes[0])
        y = op(*arrays_to_tensors(arrays), **attributes)
        g = Graph()
        attributes = {key: encode_attribute(x) for key, x in (defaults | attributes).items()}
        attributes |= {key: int(x) for key, x in attributes.items() if type(x) is bool}
        attributes |= {key: list(x) for key, x in attributes.items() if type(x) is tuple}
        inputs = [g.constant(array) for array in arrays]
        g.returns(g.op(op.name, inputs, list(y.shape), y.dtype.name, **attributes))
        np.testing.assert_array_equal(g.run()[0], y.numpy())
        yield g


def retype(g, index, shape=None, dtype=None):
    """A copy of a graph in which one value, and its tensor if any, has another shape or dtype."""
    value = g.json["values"][index]
    value = value | {"dtype": dtype or value["dtype"], "shape": shape or value["shape"]}
    value["order"] = list(range(len(value["shape"])))
    result = Graph()
    result.json = g.json | {"values": list(g.json["values"])}
    result.json["values"][index] = value
    result.tensors = dict(g.tensors)
    if f"c{index}" in g.tensors:
        result.tensors[f"c{index}"] = tn.zeros(value["shape"], dtype=getattr(tn, value["dtype"]))
    return result


@pytest.mark.parametrize("name", NAMES)
def test_an_operand_with_a_wrong_dtype_or_shape_is_refused(name):
    for g in sample_graphs(name):
        for index, value in enumerate(g.json["values"]):
            first, *others = value["shape"] or [1]
            changes = [{"dtype": "int16"}, {"shape": [first + 100, *others]}]
            for change in [*changes, {"shape": [*value["shape"], 2]}]:
                with pytest.raises(tn.ModelFileError, match=f"{name[1:]}: expected"):
                    retype(g, index, **change).run()


@pytest.mark.parametrize("name", NAMES)
def test_a_mutated_node_runs_or_is_refused(name):
    rng = random.Random(0)
    refusals = 0
    for g in sample_graphs(name):
        original = g.json
        for _ in range(15):
            g.json = mutate(original, rng)
            try:
                g.run()
            except tn.TenonError:
                refusals += 1
    assert refusals > 5


@pytest.mark.parametrize("name", ["pointwise", "dense", "depthwise"])
def test_a_convolution_writes_straight_into_a_concatenation(name):
    layer = LAYERS[name]
    g = Graph()
    attributes = window(2, padding=layer.padding) | {"groups": layer.groups}
    parts, expected = [], []
    for variant in VARIANTS[:2]:
        operands = draw_operands(layer, *variant)
        expected.append(sums := exact_sums(layer, *operands))
        inputs = list(map(g.constant, operands))
        parts.append(
            g.op("integer_conv", inputs, [*sums.shape], "int32", CHANNELS_LAST, **attributes)
        )
    g.returns(g.op("neg", [concat(g, parts)]))
    assert g.steps() == ["integer_conv", "integer_conv", "neg"]
    np.testing.assert_array_equal(g.run()[0], -np.concatenate(expected, 1))
