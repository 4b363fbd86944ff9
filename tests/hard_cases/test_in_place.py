"""An in-place op or `out=` acts as if it computed the result and then assigned it.

An op that raises leaves its target unchanged.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenon as tn


def test_an_operand_may_overlap_the_target(runner):
    def add_transpose(x):
        x += x.T

    def add_neighbours(x):
        x[:, 1:] += x[:, :-1]

    x = tn.tensor([[1.0, 2], [3, 4]])
    runner(add_transpose)(x)
    assert x.tolist() == [[2, 5], [5, 8]]
    x = tn.arange(1.0, 9).reshape(2, 4)
    runner(add_neighbours)(x)
    assert x.tolist() == [[1, 3, 5, 7], [5, 11, 13, 15]]


def test_a_cached_dispatch_detects_an_overlap_that_the_first_call_did_not_have():
    tn.zeros(99).add_(tn.ones(99))
    x = tn.ones(100)
    x[1:].add_(x[:-1])
    assert x.tolist() == [1] + [2] * 99


def test_overlap_is_detected_between_two_tensors_that_wrap_one_array(runner):
    array = np.ones(100)
    runner(tn.Tensor.add_)(tn.asarray(array[1:]), tn.asarray(array[:-1]))
    assert array.tolist() == [1] + [2] * 99


@given(
    st.lists(st.tuples(st.integers(0, 40), st.sampled_from([-2, -1, 1, 2])), min_size=3, max_size=3)
)
def test_out_may_overlap_the_operands_in_any_way(windows):
    array = np.arange(200.0)
    x = tn.tensor(array)
    a, b, c = (slice(80 + start, 80 + start + 37 * step, step) for start, step in windows)
    array[c] = array[a] - 2 * array[b]
    tn.sub(x[a], x[b], alpha=2, out=x[c])
    assert x.tolist() == array.tolist()


def test_matmul_into_its_own_operand(runner):
    a = tn.tensor([[1.0, 2], [3, 4]])
    assert runner(lambda a: tn.matmul(a, a, out=a))(a) is a
    assert a.tolist() == [[7, 10], [15, 22]]


@pytest.mark.parametrize(
    ("target", "change", "error_type", "message"),
    [
        (tn.ones(1, 3), lambda x: x.add_(tn.ones(2, 3)), tn.ShapeError, r"add_: .* Use add\(\)"),
        (tn.ones(3).int(), lambda x: x.__iadd__(0.5), tn.DTypeError, "add_: the result is float32"),
        (tn.ones(3).int(), lambda x: x.div_(2), tn.DTypeError, "div_: the result is float32"),
        (tn.ones(3).int(), lambda x: x.exp_(), tn.DTypeError, "exp_: "),
        (tn.ones(3).expand(2, 3), lambda x: x.__iadd__(1), tn.ShapeError, "share one address"),
        (tn.ones(2, 3).T.view(6), lambda x: x.zero_(), tn.ShapeError, "the write would be lost"),
        (
            tn.ones(9999).long(),
            lambda x: x.floor_divide_(tn.arange(9999).flip(0)),
            ZeroDivisionError,
            "",
        ),
        (
            tn.ones(3),
            lambda x: x.scatter_(tn.tensor([0, 3]), tn.zeros(2)),
            IndexError,
            "(scatter_|put): index 3",
        ),
        (tn.ones(3), lambda x: x.reshape_(2, 2), tn.ShapeError, "reshape_: "),
        (tn.ones(3, requires_grad=True), lambda x: x.add_(1), tn.AutogradError, "a leaf"),
        (tn.ones(3, requires_grad=True), lambda x: x[1:].zero_(), tn.AutogradError, "a leaf"),
        (tn.ones(3, requires_grad=True), lambda x: x.unsqueeze_(0), tn.AutogradError, "a leaf"),
    ],
)
def test_an_op_that_raises_leaves_its_target_untouched(runner, target, change, error_type, message):
    before = target.tolist()
    version = target.version
    with pytest.raises(error_type, match=message or "zero"):
        runner(change)(target)
    assert target.tolist() == before
    # A graph that fails on bad data may already have made other writes, so it increments the
    # version of every tensor that it writes.
    assert target.version == version or (
        runner.mode != "eager" and error_type.__module__ == "builtins"
    )


@pytest.mark.parametrize(
    ("change", "shape"),
    [
        (lambda x: x.reshape_((3, 2)), (3, 2)),
        (lambda x: x.squeeze_(axis=1), (2, 3)),
        (lambda x: x.unsqueeze_(axis=0), (1, 2, 1, 3)),
        (lambda x: x.flatten_(start_axis=1, stop_axis=-1), (2, 3)),
    ],
)
def test_a_change_of_shape_keeps_the_storage(change, shape):
    x = tn.arange(6).reshape(2, 1, 3)
    address = x.data_ptr()
    version = x.version
    assert change(x) is x
    assert (x.shape, x.data_ptr(), x.version) == (shape, address, version + 1)
    assert x.flatten().tolist() == list(range(6))


def test_reshape_moves_to_new_storage_where_no_view_is_possible():
    base = tn.arange(6).reshape(2, 3)
    x = base.T
    assert x.reshape_(6).add_(1).tolist() == [1, 4, 2, 5, 3, 6]
    assert base.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_views_share_the_version():
    x = tn.zeros(4)
    view, detached = x[1:], x.detach()
    view += 1
    assert (x.version, view.version, detached.version) == (1, 1, 1)


@pytest.mark.parametrize("change_inside_graph", [False, True])
def test_a_saved_tensor_changed_through_a_view_names_the_op_that_saved_it(
    runner, change_inside_graph
):
    def change(y):
        y[1:].mul_(2)
        return y

    x = tn.ones(3, requires_grad=True)
    run = (
        runner(lambda x: change(x.exp()))
        if change_inside_graph
        else lambda x: runner(change)(x.exp())
    )
    with pytest.raises(tn.AutogradError, match=r"^exp: .* changed in place"):
        run(x).sum().backward()


def test_scale_clip_and_round_in_place():
    assert tn.tensor([1.0, 2]).scale_(2, 1).tolist() == [3, 5]
    assert tn.tensor([1, 2]).scale_(2.0, 1.0, bias_after_scale=False).tolist() == [4, 6]
    assert tn.tensor([-1.0, 0.5, 2]).clip_(min=0, max=1).tolist() == [0, 0.5, 1]
    assert tn.tensor([0.5, 1.5, 2.5, -0.5]).round_().tolist() == [0, 2, 2, 0]
    assert tn.tensor([1.25, 1.375]).round(decimals=1).tolist() == pytest.approx([1.2, 1.4])


@pytest.mark.parametrize(
    ("overwrite", "values", "gradient"),
    [(True, [7, 20, 30], [0, 2, 3]), (False, [7, 30, 30], [2, 2, 3])],
)
def test_scatter_of_rows_with_a_repeated_index(runner, overwrite, values, gradient):
    start = tn.full((3,), 7.0, requires_grad=True)
    x, updates = start.clone(), tn.tensor([10.0, 20, 30], requires_grad=True)
    runner(tn.Tensor.scatter_)(x, tn.tensor([1, 1, 2]), updates, overwrite)
    assert x.tolist() == values
    x.backward(tn.tensor([1.0, 2, 3]))
    assert (updates.grad.tolist(), start.grad.tolist()) == (gradient, [1, 0, 0])


def test_a_write_to_unfolded_windows_raises_instead_of_being_lost():
    for _ in range(3):
        with pytest.raises(tn.TenonError, match="read-only"):
            tn.zeros(4).unfold(0, 2, 2)[0] = 1
