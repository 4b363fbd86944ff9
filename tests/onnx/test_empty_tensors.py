"""Tensors that turn out to be empty at run time, against ONNX Runtime."""

import re

import numpy as np
import pytest

import tenon as tn
from tenon import _runtime
from tenon.ops.views import _slice, _slice_scatter
from tests.onnx.peer import all_runners, assert_agree, normal, onnx_runtime, parsed

CONSTANTS = {
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "two": np.int64([2]),
    "minus_one": np.int64([-1]),
    "minus_two": np.int64([-2]),
    "lowest": np.int64([-(2**63) + 1]),
    "highest": np.int64([2**63 - 1]),
    "both_axes": np.int64([0, 1]),
    "first": np.int64(0),
    "threshold": np.float32(0),
    "overlap": np.float32(0.5),
}
# The ways to define `kept`: the rows of `x` that start with a positive number, or all of `x`.
FILTERED = """column = Gather<axis = 1>(x, first) mask = Greater(column, threshold)
    kept = Compress<axis = 0>(x, mask)"""
GIVEN = "kept = Identity(x)"


def branches(if_true, if_false):
    return f"""y = If(condition) <then_branch = t () => (p) {{ p = {if_true} }},
                                  else_branch = e () => (q) {{ q = {if_false} }}>"""


# These run whether the size comes from data or from an input. `n` is the number of kept rows.
ANY_SIZE = {
    "flip": "y = Slice(kept, minus_one, lowest, zero, minus_one)",
    "every other row backwards": "y = Slice(kept, highest, lowest, zero, minus_two)",
    **{
        op: f"y = {op}(kept, zero)"
        for op in ("ReduceMax", "ReduceMin", "ReduceLogSumExp", "ReduceMean", "ReduceProd")
    },
    "maximum of all integers": "whole = Cast<to = 6>(kept) y = ReduceMax<keepdims = 0>(whole)",
    "two empty axes": "t = Transpose(kept) square = MatMul(kept, t) y = ReduceMin(square)",
    "LogSoftmax": "y = LogSoftmax<axis = 0>(kept)",
    "Hardmax": "y = Hardmax<axis = 0>(kept)",
    "DynamicQuantizeLinear": "q, y, z = DynamicQuantizeLinear(kept)",
    "NonMaxSuppression": """boxes = Unsqueeze(kept, zero) score = Gather<axis = 1>(kept, first)
        scores = Unsqueeze(score, both_axes) y = NonMaxSuppression(boxes, scores, two, overlap)""",
    "Min of a size": "y = Min(n, one)",
    "Max of a size": "y = Max(n, one)",
    "Where on a size": "condition = Equal(n, zero) y = Where(condition, two, n)",
    "If empty": "condition = Equal(n, zero) "
    + branches("ReduceSum<keepdims = 0>(x, zero)", "Gather(kept, first)"),
    "If not empty": "condition = Cast<to = 9>(n) " + branches("Neg(kept)", "Identity(x)"),
}
SIZE_FROM_DATA = {
    "backwards from the first row": "y = Slice(kept, zero, lowest, zero, minus_one)",
    "a bound that may be negative": "end = Sub(n, two) y = Slice(kept, zero, end, zero)",
    "a quotient that may be negative": "less = Sub(n, one) y = Div(less, two)",
    "If more than two": "condition = Greater(n, two) "
    + branches("Slice(kept, zero, two, zero)", "Neg(kept)"),
    "If exactly one": "condition = Equal(n, one) "
    + branches("Squeeze(kept, zero)", "ReduceSum<keepdims = 0>(kept, zero)"),
}


def check(source, body, folder):
    text = f"m (float[rows, 4] x) => (y) {{ {source} n = Shape<end = 1>(kept) {body} }}"
    used = {name: np.asarray(x) for name, x in CONSTANTS.items() if re.search(rf"\b{name}\b", text)}
    model = parsed(text, 20, **used)
    peer, runners = onnx_runtime(model), all_runners(model, folder)
    for count in (0, 1, 2, 5):
        x = abs(normal(6, 4)) + 0.1
        x[count:, 0] *= -1
        inputs = {"x": x if source == FILTERED else x[:count]}
        for run in runners:
            assert_agree(run(inputs), peer(inputs))


@pytest.mark.parametrize("name", ANY_SIZE | SIZE_FROM_DATA)
def test_a_filter_may_keep_no_row(name, tmp_path):
    check(FILTERED, (ANY_SIZE | SIZE_FROM_DATA)[name], tmp_path)


@pytest.mark.parametrize("name", ANY_SIZE)
def test_an_input_may_have_no_row(name, tmp_path):
    check(GIVEN, ANY_SIZE[name], tmp_path)


@pytest.mark.parametrize(
    ("shape", "start", "size", "step"),
    [((0, 2), 0, 1, 1), ((3, 2), 2, 2, 1), ((3, 2), 1, 3, -1), ((3, 2), -1, 1, 1)],
)
def test_a_slice_cannot_leave_its_axis(shape, start, size, step):
    with pytest.raises(IndexError, match="out of range for dimension 0"):
        _slice(tn.zeros(shape), 0, start, size, step)
    with pytest.raises(IndexError, match="out of range for dimension 0"):
        _slice_scatter(tn.zeros(shape), tn.ones(size, 2), 0, start, step)


@pytest.mark.parametrize(("parent_size", "offset"), [(0, 0), (1, 0), (2, 4), (2, -4)])
def test_the_runtime_refuses_a_view_outside_its_tensor(parent_size, offset):
    with pytest.raises(IndexError, match="leaves its tensor"):
        _runtime.view(tn.zeros(parent_size), tn.zeros(2)._layout, offset, None)
