"""The backward pass: accumulation, higher derivatives, hooks, grad modes and memory."""

import gc
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenon as tn
from tenon import _runtime


def leaf(*values):
    return tn.tensor(values, tn.float64, requires_grad=True)


def test_gradients_accumulate_over_uses_and_over_calls():
    x = leaf(1, 2)
    for times in (1, 2):
        (x * x + x).sum().backward()
        assert x.grad.tolist() == [3 * times, 5 * times]


def test_derivatives_to_the_fifth_order():
    x = leaf(0.3)
    y = (2 * x).sin()
    for order in range(1, 6):
        (y,) = tn.grad(y, [x], create_graph=True)
        assert y.item() == pytest.approx(2**order * math.sin(0.6 + order * math.pi / 2))
    assert x.grad is None


def test_backward_with_create_graph_leaves_a_differentiable_grad():
    x = leaf(3)
    (x**3).backward(create_graph=True)
    assert tn.grad(x.grad, x)[0].item() == 18


def test_grad_with_respect_to_an_intermediate_does_not_run_earlier_nodes():
    x = leaf(1, 2)
    hidden = x.exp()
    (hidden_grad,) = tn.grad((hidden * hidden).sum(), [hidden])
    assert hidden_grad.equal(2 * hidden)
    hidden.sum().backward()
    assert x.grad.equal(hidden)


def test_backward_with_inputs_fills_only_their_gradients():
    a, b = leaf(2), leaf(3)
    (a * b).backward(inputs=[a])
    assert (a.grad.item(), b.grad) == (3, None)


def test_an_unused_input_is_an_error_unless_allowed():
    a, b = leaf(2), leaf(3)
    with pytest.raises(tn.AutogradError, match="do not depend on input 1"):
        tn.grad(a * 2, [a, b])
    assert tn.grad(a * 2, [a, b], allow_unused=True)[1] is None


def test_a_second_pass_needs_retain_graph():
    x = leaf(1)
    y = x.exp()
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == pytest.approx(2 * math.e)
    with pytest.raises(tn.AutogradError, match=r"exp: .* retain_graph=True"):
        y.backward()


def test_mistakes_get_clear_errors():
    with pytest.raises(tn.AutogradError, match="is not one number"):
        (leaf(1, 2) * 2).backward()
    with pytest.raises(tn.AutogradError, match="does not require a gradient"):
        tn.ones(1).backward()
    with pytest.raises(tn.ShapeError, match=r"its shape, \(2,\)"):
        (leaf(1, 2) * 2).backward(tn.ones(3))
    with pytest.raises(tn.DTypeError, match="int64 has no gradient"):
        tn.tensor([1], requires_grad=True)


def test_a_grad_has_memory_of_its_own_and_its_leafs_dtype_and_strides():
    a, b = tn.ones(2, 3, requires_grad=True), tn.ones(3, 2).T.requires_grad_()
    c, seed = tn.ones(2, 3, requires_grad=True), tn.ones(2, 3).double()
    for _ in range(2):
        (a + b + c).double().backward(seed)
    assert [x.grad.tolist() for x in (a, b, c)] == [[[2] * 3] * 2] * 3
    assert [(x.grad.dtype, x.grad.stride()) for x in (a, b)] == [
        (x.dtype, x.stride()) for x in (a, b)
    ]
    assert seed.equal(tn.ones(2, 3).double())


def test_a_gradient_that_the_user_holds_is_never_overwritten():
    x = leaf(1, 2)
    seen = []
    hidden = x * 1
    left, right = hidden + 0, hidden + 0
    left.register_hook(seen.append)
    right.register_hook(lambda grad: seen.append(grad.numpy()))
    (left * 3 + right * 5).sum().backward()
    assert sorted(grad.tolist() for grad in seen) == [[3, 3], [5, 5]]
    assert x.grad.tolist() == [8, 8]


def test_a_cached_call_respects_which_inputs_require_gradients():
    def attend(*needed):
        tn.manual_seed(1)
        inputs = [tn.randn(2, 3, 4, requires_grad=i in needed) for i in range(3)]
        tn.nn.functional.scaled_dot_product_attention(*inputs).square().sum().backward()
        return [x.grad for x in inputs]

    together = attend(0, 1, 2)
    for index in range(3):
        tn.testing.assert_close(attend(index)[index], together[index])


def test_hooks_see_the_whole_gradient_and_may_replace_it():
    x = leaf(1)
    seen = []
    hidden = x * 2
    hidden.retain_grad()
    handle = hidden.register_hook(lambda grad: grad * 10)
    x.register_hook(lambda grad: seen.append(grad.item()))
    y = hidden + hidden * 2 + x
    y.backward(retain_graph=True)
    assert (hidden.grad.item(), x.grad.item()) == (30, 61)
    handle.remove()
    y.backward()
    assert seen == [61, 7]


def test_a_hook_that_returns_another_shape_is_an_error():
    x = leaf(1, 2)
    x.register_hook(lambda grad: grad.sum())
    with pytest.raises(tn.AutogradError, match="a hook returned"):
        x.sum().backward()


def test_grad_modes_nest_decorate_and_are_thread_local():
    x = leaf(1)
    seen = []

    @tn.no_grad()
    def steps():
        yield (x * 2).requires_grad

    with tn.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        with tn.enable_grad():
            seen.append((x * 2).requires_grad)
        seen.append((x * 2).requires_grad)
    for inside in steps():
        seen += [inside, tn.is_grad_enabled()]
    with tn.set_grad_enabled(False):
        seen.append(tn.is_grad_enabled())
    assert seen == [True, True, False, False, True, False]
    assert tn.is_grad_enabled()


@pytest.mark.parametrize("step", [lambda x: x.sin(), lambda x: x[:], lambda x: x.add_(0)])
@pytest.mark.parametrize("run_backward", [False, True])
def test_a_deep_graph_neither_overflows_nor_leaks(step, run_backward):
    def run_chain():
        x = leaf(0)
        y = step(x * 1)
        del y
        gc.collect()
        memory, objects = _runtime.pooled_bytes_in_use(), len(gc.get_objects())
        y = x * 1
        for _ in range(10_000):
            y = step(y)
        if run_backward:
            assert tn.grad(y, x)[0].item() == 1
        del y
        assert len(gc.get_objects()) < objects + 1000
        assert _runtime.pooled_bytes_in_use() <= memory + 4096

    # This stack has 26 bytes for each op, so any recursion over the graph overflows it.
    usual_size = threading.stack_size(256 << 10)
    gc.disable()
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run_chain).result()
    finally:
        gc.enable()
        threading.stack_size(usual_size)


def test_saved_tensors_are_freed_during_the_backward_pass():
    x = tn.ones(1 << 18, requires_grad=True)
    size = x.nbytes
    start = _runtime.pooled_bytes_in_use()
    # The memory in use at each hook, in multiples of the size of `x`.
    held = []
    y = x
    for _ in range(20):
        y = y.tanh()
        y.register_hook(lambda _: held.append((_runtime.pooled_bytes_in_use() - start) / size))
    loss = y.sum()
    del y
    loss.backward()
    assert held[0] >= 20
    assert held[1:] == sorted(held[1:], reverse=True)
    assert held[-1] < 4


def test_gradcheck_finds_a_wrong_gradient():
    def wrong(x):
        return x * x.detach()

    assert not tn.autograd.gradcheck(wrong, leaf(0, 2), raise_exception=False)
    with pytest.raises(tn.MismatchError, match=r"input 0, at \(1,\)"):
        tn.autograd.gradcheck(wrong, leaf(0, 2))
    with pytest.raises(tn.TenonError, match="float64"):
        tn.autograd.gradcheck(tn.exp, tn.ones(1, requires_grad=True))


def test_the_gradient_of_unbind_takes_less_than_quadratic_work():
    x = tn.zeros(256, requires_grad=True)
    loss = tn.stack([row * index for index, row in enumerate(x.unbind())]).sum()
    with tn.profile() as profile:
        loss.backward()
    assert x.grad.tolist() == list(range(256))
    sizes = [event.shapes[0][0] for event in profile.events if event.op == "slice_scatter"]
    assert 256 <= sum(sizes) < 256 * 20


def test_anomaly_detection_names_the_op_of_the_first_nan_gradient():
    x = tn.zeros(2, requires_grad=True)
    with tn.autograd.detect_anomaly(), pytest.raises(tn.AutogradError, match=r"^sqrt: .* NaN"):
        ((x * 2).sqrt() * 0).sum().backward()
    (x.sqrt() * 0).sum().backward()
    assert x.grad.isnan().all()
