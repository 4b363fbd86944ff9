"""User-defined `Function` subclasses."""

import gc
import weakref

import pytest

import tenon as tn
from tenon.autograd import Function, gradcheck, gradgradcheck


def leaf(*shape):
    return tn.randn(*shape, dtype=tn.float64, requires_grad=True)


class Cube(Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x, None)
        ctx.factor = factor
        return factor * x**3

    @staticmethod
    def backward(ctx, grad):
        x, _ = ctx.saved_tensors
        return grad.mul_(3 * ctx.factor) * x**2, None


class ExpInPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.exp_())
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class Split(Function):
    @staticmethod
    def forward(x):
        return x.exp(), "label", x.sign(), x * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output[0])
        ctx.mark_non_differentiable(output[2])

    @staticmethod
    def backward(ctx, first, label, sign, last):
        return first * ctx.saved_tensors[0] + 2 * last


def exp_in_place_on_a_view(x):
    y = x * 1
    ExpInPlace.apply(y[1:].T)
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Cube.apply(x, 2.0) + x,
        lambda x: Cube.apply(x, 2.0).mul_(x),
        lambda x: ExpInPlace.apply(x * 1),
        exp_in_place_on_a_view,
        Split.apply,
        lambda x: Split.apply(x)[3],
    ],
)
def test_first_and_second_derivatives(function):
    assert gradcheck(function, leaf(3, 2))
    assert gradgradcheck(function, leaf(3, 2))


def test_a_dirty_input_is_returned_itself_and_may_not_be_a_leaf():
    y = leaf(2) * 1
    assert ExpInPlace.apply(y) is y
    with pytest.raises(tn.AutogradError, match="a leaf"):
        ExpInPlace.apply(leaf(2))


def test_a_changed_saved_tensor_names_the_function():
    x = leaf(2) * 1
    y = Cube.apply(x, 1.0)
    x.add_(1)
    with pytest.raises(tn.AutogradError, match=r"^Cube: .* changed in place"):
        y.sum().backward()


def make_function(forward, backward):
    return type("Custom", (Function,), {"forward": forward, "backward": backward})


def test_a_write_that_was_not_declared_is_an_error():
    with pytest.raises(tn.AutogradError, match=r"Custom: .*mark_dirty"):
        make_function(lambda ctx, x: x.mul_(2), None).apply(leaf(2) * 1)


def test_an_input_returned_unchanged_keeps_its_own_history():
    x = leaf(2)
    y = make_function(lambda ctx, x: x, lambda ctx, grad: -grad).apply(x)
    (y + 3 * x).sum().backward()
    assert x.is_leaf
    assert x.grad.tolist() == [2, 2]
    with pytest.raises(tn.AutogradError, match="custom Function"):
        y.add_(1)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: (g, g), "2 values for 1"),
        (lambda ctx, g: g[:1], r"shape \(1,\) for an input"),
    ],
)
def test_a_backward_that_returns_the_wrong_count_or_shape_is_an_error(backward, message):
    with pytest.raises(tn.AutogradError, match=f"Custom: .*{message}"):
        make_function(lambda ctx, x: x * 2, backward).apply(leaf(3)).sum().backward()


def test_a_saved_output_makes_no_reference_cycle():
    gc.disable()
    try:
        outputs = Split.apply(leaf(2))
        assert not outputs[2].requires_grad
        node = weakref.ref(outputs[0].grad_fn)
        del outputs
        assert node() is None
    finally:
        gc.enable()


def test_backward_may_run_another_backward():
    class Recomputed(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin().exp()

        @staticmethod
        def backward(ctx, grad):
            with tn.enable_grad():
                x = ctx.saved_tensors[0].detach().requires_grad_()
                return tn.grad(x.sin().exp(), x, grad)

    assert gradcheck(Recomputed.apply, leaf(3))


def test_a_once_differentiable_backward_refuses_a_second_derivative():
    class Square(tn.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @tn.autograd.function.once_differentiable
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad

    x = tn.tensor(3.0, requires_grad=True)
    (slope,) = tn.grad(Square.apply(x), x, create_graph=True, only_inputs=True)
    assert slope.item() == 6
    with pytest.raises(tn.AutogradError, match="once_differentiable"):
        (slope + x).backward()


@pytest.mark.parametrize("slope", [2, 7])
def test_gradcheck_follows_an_input_that_the_function_closes_over(slope):
    class Double(Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * slope)

    weight = leaf(3)
    values, address = weight.tolist(), weight.data_ptr()
    assert gradcheck(lambda _: Double.apply(weight), [weight], raise_exception=False) == (
        slope == 2
    )
    assert (weight.tolist(), weight.data_ptr(), weight.grad) == (values, address, None)
