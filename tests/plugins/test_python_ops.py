"""Custom ops that are written in Python with `tn.op`."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon as tn

DECLARATION = """
import numpy as np
import numpy.typing as npt
import tenon as tn

@tn.op(dtypes=[tn.float32, tn.float64])
def soft_shrink(x: np.ndarray, gain: npt.NDArray[np.float32] | None = None, by: float = 1.0):
    "Move towards zero."
    return (x - np.clip(x, -by, by)) * (1 if gain is None else gain)

soft_shrink.gradient(lambda grad, output: tn.where(output != 0, grad, 0), None)
"""


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_a_notebook_cell_may_declare_its_op_again(header):
    declared = []
    for text in (DECLARATION, DECLARATION.replace("by: float = 1.0", "by: float = 2.0")):
        exec(header + text, names := {})
        declared.append(names["soft_shrink"])
    first, second = declared
    x = tn.tensor([-3.0, 0.5, 1.5], requires_grad=True)
    assert (first(x).tolist(), second(x).tolist()) == ([-2, 0, 0.5], [-1, 0, 0])
    assert first(x, tn.tensor([2.0]), by=0).tolist() == [-6, 1, 3]
    assert tn.grad(first(x).sum(), [x])[0].tolist() == [1, 0, 1]
    assert first.__doc__ == "Move towards zero."
    assert list(inspect.signature(first).parameters) == ["x", "gain", "by", "out"]
    with pytest.raises(tn.ArgumentError, match="soft_shrink: argument 'by'"):
        first(x, by="far")
    with pytest.raises(tn.DTypeError, match="soft_shrink: does not take int64"):
        first(tn.arange(3))


def test_operands_broadcast_and_gradients_have_any_order():
    @tn.op
    def hypotenuse(a, b):
        return np.hypot(a, b)

    a = tn.randn(3, 1, dtype=tn.float64, requires_grad=True)
    b = tn.randn(4, dtype=tn.float64, requires_grad=True)
    with pytest.raises(tn.AutogradError, match=r"no gradient\. Give one with hypotenuse\.gradient"):
        hypotenuse(a, b).sum().backward()
    hypotenuse.joint_gradient(lambda grad, a, b, output: (grad * a / output, grad * b / output))
    assert tn.autograd.gradcheck(hypotenuse, (a, b))
    assert tn.autograd.gradgradcheck(hypotenuse, (a, b))
    assert hypotenuse(tn.tensor([3.0]), 4).tolist() == [5]
    assert hypotenuse(tn.ones(1), tn.ones(1).double()).dtype is tn.float64
    assert hypotenuse(tn.ones(0, 2), tn.ones(2)).shape == (0, 2)
    assert hypotenuse(x := tn.tensor([3.0]), 4, out=x).tolist() == x.tolist() == [5]


def test_the_function_reads_row_major_values_and_cannot_change_them():
    @tn.op(shape=lambda x: (x.shape.numel(),))
    def in_memory(x):
        return x.ravel(order="K")

    y = tn.nn.functional.conv2d(tn.randn(2, 3, 5, 5), tn.randn(4, 3, 3, 3))
    with tn.verify(), tn.profile() as profile:
        assert_allclose(in_memory(y).numpy(), y.numpy().flatten())
    assert (profile.events[0].op, profile.events[0].backend) == ("in_memory", "reference")
    assert in_memory(y.to(tn.bfloat16)).dtype is tn.bfloat16

    @tn.op
    def mutating(x):
        x += 1
        return x

    with pytest.raises(ValueError, match="read-only"):
        mutating(tn.zeros(2))


def test_indices_and_several_results():
    @tn.op(shape=lambda x, rows: [rows.shape, rows.shape], dtype=[None, tn.int64])
    def row_best(x, rows, scale=1.0):
        return x[rows].max(axis=1) * scale, x[rows].argmax(axis=1)

    x = tn.tensor([[1.0, 5.0], [7.0, 2.0]], requires_grad=True)
    values, indices = row_best(x, tn.tensor([1, 1, 0]), scale=2)
    assert (values.tolist(), values.requires_grad) == ([14, 14, 10], True)
    assert (indices.tolist(), indices.requires_grad) == ([0, 0, 1], False)
    with pytest.raises(tn.ArgumentError, match="'scale' is a tensor"):
        row_best(x, indices, scale=x)


@pytest.mark.parametrize(
    ("options", "function", "error", "message"),
    [
        ({}, np.sum, tn.ShapeError, r"returned shape \(\), where the op declares \(2, 3\)"),
        ({}, lambda x: (x, x), tn.ShapeError, r"returned shape \(2, 3\) and \(2, 3\)"),
        ({}, lambda x: None, tn.DTypeError, "returned no array"),
        ({"dtype": tn.int32}, np.sqrt, tn.DTypeError, "returned float32, where the op declares"),
        ({"shape": lambda x: 6}, np.ravel, tn.ArgumentError, "the shape rule gave 6"),
        ({"dtype": [None, None]}, np.abs, tn.ArgumentError, "2 dtypes for 1 shapes"),
    ],
)
def test_a_wrong_result_is_an_error(options, function, error, message):
    @tn.op(**options)
    def faulty(x):
        return function(x)

    with pytest.raises(error, match=f"faulty: .*{message}"):
        faulty(tn.ones(2, 3))


def starred(*xs): ...
def writes(x, out): ...
def constant(n: int): ...


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (starred, "plain parameters"),
        (writes, "'out' is reserved"),
        (constant, "no operand"),
        (lambda x: x, "has no name"),
    ],
)
def test_a_wrong_declaration_is_an_error(function, message):
    with pytest.raises(tn.ArgumentError, match=message):
        tn.op(function)


def test_a_wrong_gradient_rule_is_an_error():
    @tn.op
    def product_of(a, b):
        return a * b

    with pytest.raises(tn.ArgumentError, match="Give a rule or None for each"):
        product_of.gradient(lambda grad, b: grad * b)
    with pytest.raises(tn.ArgumentError, match="parameter 'g'"):
        product_of.gradient(lambda g, b: g * b, None)
    product_of.joint_gradient(lambda grad, b: grad * b)
    with pytest.raises(tn.AutogradError, match="gave 1 of 2 gradients"):
        product_of(tn.ones(2, requires_grad=True), tn.ones(2)).sum().backward()


def test_an_op_may_have_the_name_of_a_composite():
    @tn.op
    def softplus(x):
        return x + 1

    assert softplus(tn.zeros(1)).item() == 1
    assert tn.nn.functional.softplus(tn.zeros(1)).item() == pytest.approx(np.log(2))
