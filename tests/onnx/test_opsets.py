"""Each version of each op means what ONNX Runtime takes it to mean.

ONNX's tests cover only the newest versions, so each is written again for the older ones.
"""

import functools
import re

import numpy as np
import onnx
import pytest
from onnx import helper

import tenon as tn
from tenon.onnx.op_table import MIN_OPSET, TABLE
from tests.onnx import node_cases
from tests.onnx.peer import assert_agree, normal, one_node, onnx_runtime

# Maps an input's name to the name that it had as an attribute.
_FORMER_ATTRIBUTES = {"constant_value": "value", "K": "k"}
# In these cases ONNX Runtime departs from the spec, or ignores a reduction that it does not know.
_ONNX_RUNTIME_BUGS = re.compile(
    "averagepool_1d_dilations_same|mvn_zero_variance|sce_small_loss|scatter.*_mean"
    "|onehot_(negative_indices|out_of_range)"
)


@functools.cache
def versions():
    """For each op, its schemas by the first opset that Tenon reads in which they hold."""
    found = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain and not schema.deprecated:
            found.setdefault(schema.name, {})[max(schema.since_version, MIN_OPSET)] = schema
    return found


def downgrade_case(case, opset, schema):
    """The case's model and inputs for an older schema. The model need not be valid there."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.opset_import[0].version, (node,) = opset, model.graph.node
    given = node_cases.samples(case)[0][0]
    newest = onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version)
    for formal, name in list(zip(newest.inputs, node.input, strict=False))[len(schema.inputs) :]:
        attribute = schema.attributes.get(_FORMER_ATTRIBUTES.get(formal.name, formal.name))
        if attribute and name and np.size(given[name]):
            values = np.ravel(given.pop(name)).tolist()
            value = values if attribute.type.name.endswith("S") else values[0]
            node.attribute.append(helper.make_attribute(attribute.name, value))
        if attribute and name not in given:
            node.input.remove(name)
    infos = [info for info in model.graph.input if info.name in given]
    model.graph.ClearField("input")
    model.graph.input.extend(infos)
    for info in model.graph.output:
        info.type.tensor_type.ClearField("shape")
    return model, given


def test_the_node_cases_agree_with_onnx_runtime_at_older_opsets():
    compared, failures = set(), []
    for case in node_cases.cases():
        op, newest = case.model.graph.node[0].op_type, case.model.opset_import[0].version
        is_single = len(case.model.graph.node) == 1 and node_cases.has_common_types(case)
        if (
            not is_single
            or node_cases.indeterminate_reason(case)
            or _ONNX_RUNTIME_BUGS.search(case.name)
        ):
            continue
        older = {opset: s for opset, s in versions().get(op, {}).items() if opset < newest}
        for opset, schema in older.items() if tn.onnx.Backend.is_compatible(case.model) else ():
            model, inputs = downgrade_case(case, opset, schema)
            try:
                expected = onnx_runtime(model)(inputs)
            except Exception:  # The model is invalid there. These errors share no base class.
                continue
            try:
                tolerance = 2e-3 if expected[0].dtype == np.float16 else 1e-5
                assert_agree(tn.onnx.Backend.run_model(model, inputs), expected, tolerance)
                compared.add((op, opset))
            except (AssertionError, tn.TenonError) as error:
                failures.append(f"{case.name} at {opset}: {error}")
    assert not failures, "\n".join(failures)
    assert len(compared) > 300


def test_every_versions_attributes_are_taken_with_the_specs_defaults():
    failures = []
    for op, opset, schema in (
        (n, *x) for n in TABLE.converters for x in versions().get(n, {}).items()
    ):
        converter = TABLE.find(op, opset)
        for name, attribute in schema.attributes.items() if converter else ():
            parameter = converter.signature.parameters.get(name)
            if name not in converter.annotations:
                failures.append((op, opset, name))
            elif attribute.default_value.name and parameter:
                default = helper.get_attribute_value(attribute.default_value)
                default = default.decode() if isinstance(default, bytes) else default
                default = "linear" if default == "bilinear" else default
                # With None, the function decides.
                if parameter.default not in (None, pytest.approx(default)):
                    failures.append((op, opset, name, parameter.default, default))
    assert not failures


@pytest.mark.parametrize(
    ("op", "opset", "constants", "attributes"),
    [
        ("DepthToSpace", 7, {}, {"blocksize": 2}),
        ("Clip", 7, {}, {"min": -0.5}),
        ("TopK", 7, {}, {"k": 2, "axis": 1, "outputs": 2}),
        ("Scatter", 9, {"i": [[[[1, 0]]]], "new": normal(1, 1, 1, 2)}, {"axis": 2}),
        (
            "BatchNormalization",
            7,
            {n: abs(normal(4, 5, 6, seed=ord(n))) for n in "sbmv"},
            {"spatial": 0},
        ),
        ("GroupNormalization", 18, {"s": normal(2), "b": normal(2, seed=1)}, {"num_groups": 2}),
        *(
            (
                "RoiAlign",
                opset,
                {"rois": np.float32([[0, 1, 4, 3.5]]), "images": [1]},
                {"output_width": 2},
            )
            for opset in (10, 16)
        ),
        ("GlobalLpPool", 7, {}, {"p": 3}),
        ("SimplifiedLayerNormalization", 17, {"s": normal(6)}, {}),
    ],
)
def test_forms_that_the_node_cases_lack_agree_with_onnx_runtime(op, opset, constants, attributes):
    inputs = {"x": normal(2, 4, 5, 6)}
    model = one_node(op, opset, inputs | constants, {"x": inputs["x"].shape}, **attributes)
    assert_agree(tn.onnx.Backend.run_model(model, inputs), onnx_runtime(model)(inputs), 1e-5)


@pytest.mark.parametrize(("opset", "row"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_counts_from_the_end_since_opset_11(opset, row):
    inputs = {"x": np.int64([-1, 1]), "depth": 3, "values": [0, 1]}
    (found,) = tn.onnx.Backend.run_model(one_node("OneHot", opset, inputs, {"x": [2]}), inputs["x"])
    assert found.tolist() == [row, [0, 1, 0]]


@pytest.mark.parametrize(("opset", "dtype"), [(7, np.float32), (10, np.bool_)])
def test_dropouts_mask_is_boolean_since_opset_10(opset, dtype):
    model = one_node("Dropout", opset, {"x": normal(3)}, {"x": [3]}, outputs=2, ratio=0.3)
    assert_agree(tn.onnx.Backend.run_model(model, normal(3)), [normal(3), np.ones(3, dtype)])
