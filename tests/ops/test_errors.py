"""A mistake gets one error, which names the op that was called, the cause and the remedy."""

import re

import pytest

import tenon as tn

F = tn.nn.functional
x, images = tn.ones(2, 3), tn.ones(1, 3, 4, 4)

MISTAKES = [
    (lambda: x + tn.ones(2), ValueError, r"add: shapes \(2, 3\) and \(2,\) do not broadcast"),
    (lambda: x @ x, tn.ShapeError, r"matmul: shapes \(2, 3\) and \(2, 3\)"),
    (lambda: x @ x.T.double(), TypeError, "matmul: the operands are float32 and float64"),
    (lambda: x.sum(2), IndexError, "sum: axis 2 is out of range"),
    (lambda: x.sum((1, -1)), tn.ShapeError, "sum: .* twice"),
    (lambda: x.sum(axes=1), TypeError, "sum: has no argument 'axes'"),
    (lambda: x.sum(0.5), TypeError, "sum: argument 'dim'"),
    (lambda: x.long().mean(), tn.DTypeError, "mean: does not take int64"),
    (lambda: x & x, tn.DTypeError, "bitwise_and: does not take float32"),
    (lambda: x.long() // 0, ZeroDivisionError, "floor_divide: an integer was divided by zero"),
    (
        lambda: x.reshape(4, -1),
        tn.ShapeError,
        r"reshape: 6 elements cannot take the shape \(4, -1\)",
    ),
    (lambda: x.expand(4, 3), tn.ShapeError, "expand: .* does not broadcast"),
    (lambda: x.permute(0), tn.ShapeError, "permute: "),
    (lambda: x[:0].max(), tn.ShapeError, "max: an empty dimension"),
    (lambda: x.topk(4), tn.ShapeError, "topk: k is 4"),
    (lambda: x.gather(1, tn.tensor([[3]])), IndexError, "gather: index 3 is out of range"),
    (lambda: x.gather(1, tn.tensor([[0.0]])), tn.DTypeError, "gather: the indices are float32"),
    (lambda: x.gather(1, tn.zeros(3, 1).long()), tn.ShapeError, "gather: an index of shape"),
    (lambda: tn.cat([x, x.T]), tn.ShapeError, "cat: .* cannot be joined"),
    (lambda: tn.cat([]), TypeError, "cat: argument 'tensors'"),
    (lambda: tn.exp([1.0]), TypeError, "exp: .* got a list"),
    (lambda: tn.zeros(-1), tn.ShapeError, "zeros: .* negative"),
    (lambda: tn.zeros(2, device="cuda"), ValueError, "zeros: Tenon has no device 'cuda'"),
    (lambda: tn.arange(0, 5, -1), ValueError, "arange: "),
    (lambda: tn.einsum("ij->k", x), ValueError, "einsum: 'ij->k' does not describe"),
    (lambda: tn.add(x, x, out=tn.ones(3)), tn.ShapeError, "add: .* does not fit"),
    (lambda: tn.where(x, x, x), tn.DTypeError, "where: the condition is float32"),
    (lambda: F.linear(x, x.T), tn.ShapeError, "linear: an input of shape"),
    (lambda: F.conv2d(images, tn.ones(2, 4, 1, 1)), tn.ShapeError, "conv2d: .* has 3 channels"),
    (lambda: F.conv2d(images, tn.ones(2, 3, 5, 5)), tn.ShapeError, "conv2d: .* leave no output"),
    (lambda: F.conv2d(images, images, stride=0), ValueError, "conv2d: stride is"),
    (lambda: F.conv2d(images.byte(), images), tn.DTypeError, "conv2d: the operands are uint8 and"),
    (lambda: F.max_pool2d(images, 2, padding=2), ValueError, "max_pool2d: padding is"),
    (lambda: F.batch_norm(images, x[0, :2], x[0]), tn.ShapeError, "batch_norm: running_mean has"),
    (lambda: F.batch_norm(x[:1], None, None, training=True), tn.ShapeError, "batch_norm: .* one"),
    (lambda: F.pad(x, (3, 0), "reflect"), tn.ShapeError, "pad: dimension 1 of size 3 is too short"),
    (lambda: F.interpolate(images, 2, mode="linear"), tn.ShapeError, "interpolate: mode 'linear'"),
    (lambda: F.embedding(tn.tensor([2]), x), IndexError, "embedding: index 2 is out of range"),
    (lambda: F.one_hot(tn.tensor([-1]), 3), IndexError, "one_hot: index -1 is out of range"),
    (lambda: F.dropout(x, 2), ValueError, "dropout: a probability"),
    (lambda: F.relu6(x, True), ValueError, "relu6: threshold is True"),
]


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(("mistake", "error_type", "message"), MISTAKES)
def test_a_mistake_gets_a_clear_error(mistake, error_type, message, reference):
    for _ in range(2):
        with (
            tn.flags(reference=reference),
            pytest.raises(error_type, match=f"^{message}") as caught,
        ):
            mistake()
        assert isinstance(caught.value, tn.TenonError)
        assert re.search(r"\. [A-Z].*\.$", str(caught.value)), "there is no remedy"


def test_an_error_in_a_replayed_kernel_names_the_op():
    x.index_select(0, tn.tensor([0]))
    with pytest.raises(IndexError, match=r"^index_select: index 5"):
        x.index_select(0, tn.tensor([5]))


def test_numpys_spellings_of_axis_and_keepdims_are_accepted():
    assert x.sum(axis=1, keepdims=True).shape == (2, 1)
    assert tn.cat([x, x], axis=1).shape == (2, 6)
    assert x.cumsum(dim=1).tolist() == [[1, 2, 3]] * 2
