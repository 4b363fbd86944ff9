import pytest
import torch

import tenon as tn

no_gpu = pytest.mark.skipif(tn.cuda.is_available(), reason="there is a GPU")


def matmul_dtype():
    return (tn.ones(2, 2) @ tn.ones(2, 2)).dtype


def test_one_autocast_object_can_be_entered_again_and_can_decorate():
    context = tn.amp.autocast(device_type="cpu", dtype=tn.bfloat16)
    for _ in range(2):
        with context, context:
            assert (matmul_dtype(), tn.is_autocast_enabled()) == (tn.bfloat16, True)
        assert matmul_dtype() is tn.float32
    assert context(matmul_dtype)() is tn.bfloat16


@no_gpu
def test_mixed_precision_for_an_absent_gpu_is_disabled_with_a_warning():
    with pytest.warns(UserWarning, match="no GPU"), tn.cuda.amp.autocast():
        assert matmul_dtype() is tn.float32
    with pytest.warns(UserWarning, match="no GPU"):
        scaler = tn.cuda.amp.GradScaler()
    x = tn.ones(1, requires_grad=True)
    optimizer = tn.optim.SGD([x], lr=0.25)
    scaler.scale(x.sum()).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    assert (x.item(), x.grad.item(), scaler.state_dict()) == (0.75, 1, {})


def train_with_scaler(library):
    """The weights and the scaler's state after each step. The gradient passes through float16."""
    x = library.tensor([1.0, -2.0], requires_grad=True)
    optimizer = library.optim.SGD([x], lr=0.01)
    scaler = library.amp.GradScaler("cpu", init_scale=2.0**17, growth_interval=2)
    history = []
    for step in range(12):
        optimizer.zero_grad()
        scaler.scale((x * x).half().float().sum()).backward()
        if step % 2:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        history.append((x.tolist(), scaler.state_dict()))
        scaler.load_state_dict(scaler.state_dict())
    return history


def test_the_scaler_skips_backs_off_and_grows_as_pytorchs_does():
    history = train_with_scaler(tn)
    for (x, state), (expected_x, expected) in zip(history, train_with_scaler(torch), strict=True):
        assert (x, state) == (pytest.approx(expected_x), expected)
    assert history[0][0] == [1, -2] != history[-1][0]


def test_the_scaler_refuses_calls_out_of_order():
    scaler, optimizer = tn.amp.GradScaler("cpu"), tn.optim.SGD([tn.ones(1, requires_grad=True)])
    with pytest.raises(tn.AutogradError, match="step"):
        scaler.update()
    scaler.step(optimizer)
    for call in (scaler.unscale_, scaler.step):
        with pytest.raises(tn.AutogradError, match="update"):
            call(optimizer)


@pytest.mark.parametrize(("cast_inputs", "dtype"), [(None, tn.bfloat16), (tn.float32, tn.float32)])
def test_a_custom_function_keeps_its_autocast_mode_in_backward(cast_inputs, dtype):
    seen = []

    class Identity(tn.autograd.Function):
        @staticmethod
        @tn.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x):
            seen.extend([x.dtype, matmul_dtype()])
            return x.clone()

        @staticmethod
        @tn.amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            seen.append(matmul_dtype())
            return grad

    with tn.autocast("cpu"):
        y = Identity.apply(tn.ones((), dtype=tn.bfloat16, requires_grad=True))
    y.backward()
    assert seen == [dtype] * 3
