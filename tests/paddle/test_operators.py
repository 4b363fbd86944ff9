"""Edge cases of Paddle's ops that no saved model has. The expected values are Paddle 3.2.2's."""

import pytest

import tenon as tn
from tenon.paddle import operators  # noqa: F401
from tenon.paddle.op_table import PIR_OPS


def run(name, *inputs, **attributes):
    return PIR_OPS[name].converter.function(*map(tn.tensor, inputs), **attributes)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [("any", [0.0, 2.0], True), ("all", [0, 2], False), ("any", 2.0, True)],
)
def test_any_and_all_of_numbers_are_booleans(name, x, expected):
    assert run(name, x).item() is expected


def test_put_along_axis_counts_negative_indices_from_the_end():
    assert run("put_along_axis", [[0.0] * 3], [[-1]], [[1.0]], axis=1).tolist() == [[0, 0, 1]]


def test_celu_takes_a_negative_alpha():
    assert run("celu", [-1.0, 1.0], alpha=-1.0).tolist() == pytest.approx([-1.71828175, 1])
