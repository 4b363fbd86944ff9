"""A compiled function behaves as it does in eager mode."""

import concurrent.futures
import copy
import pickle
import re
from math import nan

import pytest

import tenon as tn
from tenon import _runtime, nn
from tenon.testing import assert_close
from tests.needs import needs_onednn

F = nn.functional


def make_network(dropout=0.0):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout), nn.Linear(8, 4)),
    )
    model(tn.randn(4, 3, 6, 6))
    return model


def compile_and_count_traces(function):
    calls = []
    return calls, tn.compile(lambda *args: calls.append(None) or function(*args))


def test_one_trace_serves_every_batch_and_image_size():
    model = tn.vision.resnet18(num_classes=5).eval()
    calls, compiled = compile_and_count_traces(model)
    with tn.no_grad():
        for shape in [(2, 3, 64, 64), (1, 3, 33, 70), (3, 3, 96, 40)]:
            x = tn.randn(shape)
            assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
    assert len(calls) == 1


@needs_onednn
def test_a_compiled_resnet_is_fused_convolutions_on_packed_weights():
    compiled, x = tn.compile(tn.vision.resnet18()).eval(), tn.randn(1, 3, 224, 224)
    tn.empty_cache()
    for _ in range(2):
        compiled(x)
    assert _runtime.weight_cache_bytes() > 44e6
    with tn.profile() as profile:
        compiled(x)
    assert [e.op for e in profile.events if e.op != "conv2d"] == [
        "max_pool2d",
        "avg_pool2d",
        "linear",
    ]
    layers = [e for e in profile.events if e.op == "conv2d"]
    assert len(layers) == 20
    assert all(e.backend == "onednn" or e.kernel.startswith(("panels", "winograd")) for e in layers)


def test_a_branch_on_a_size_is_traced_again():
    calls, compiled = compile_and_count_traces(
        lambda x: x * 2 if x.shape[0] > 3 else x.squeeze() / x.shape[0]
    )
    assert [compiled(tn.ones(n)).tolist() for n in (4, 5, 2, 1, 4)] == [
        [2] * 4,
        [2] * 5,
        [0.5] * 2,
        1,
        [2] * 4,
    ]
    assert len(calls) == 3


def test_a_number_written_through_a_mask_and_attention_at_any_length():
    attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def function(x):
        y = attention(x, x, x, is_causal=True)[0]
        y[y[..., 0] < 0] = 7
        return y

    calls, compiled = compile_and_count_traces(function)
    for x in (tn.randn(2, 5, 4), tn.randn(1, 1, 4), tn.randn(4, 4, 4)):
        assert_close(compiled(x), function(x))
    assert len(calls) == 1


def test_an_empty_batch():
    compiled = tn.compile(make_network().eval())
    assert [compiled(tn.ones(n, 3, 4, 4)).shape for n in (2, 0)] == [(2, 4), (0, 4)]


def test_nested_arguments_results_and_plain_values():
    compiled = tn.compile(
        lambda d, k=1: {"y": [d["a"] * k, d["b"].max(0)], "n": d["a"].shape[0], "s": "x"}
    )
    for k, n in [(2, 3), (2, 4), (2.5, 4)]:
        result = compiled({"a": tn.ones(n).long(), "b": tn.arange(n).numpy()}, k=k)
        assert (result["y"][0].tolist(), result["n"], result["s"]) == ([k] * n, n, "x")
        assert result["y"][1].indices.item() == n - 1


def scale_through_numpy(model):
    model[0].weight.detach().numpy()[...] *= 2


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].weight.detach().mul_(2),
        lambda model: model[1].running_mean.add_(1),
        lambda model: model.load_state_dict(make_network().state_dict()),
        lambda model: setattr(model[0].weight, "data", tn.randn(8, 3, 3, 3)),
        lambda model: setattr(model[7], "bias", nn.Parameter(tn.ones(4))),
        lambda model: model.__setitem__(2, nn.Tanh()),
        lambda model: setattr(model[1], "eps", 0.5),
        lambda model: model[7].register_forward_hook(lambda *args: -args[2]),
        lambda model: model.train(),
        scale_through_numpy,
    ],
)
def test_later_changes_to_the_model_are_seen(change):
    model, x = make_network().eval(), tn.randn(2, 3, 8, 8)
    compiled = tn.compile(model)
    before = [compiled(x) for _ in range(3)][-1]
    change(model)
    assert not compiled(x).allclose(before)
    assert_close(compiled(x), model(x))


def test_writes_to_arguments_and_to_other_tensors_happen():
    total = tn.zeros(2)

    def function(x):
        x[1:] += x[:-1]
        total.add_(x[-2:])
        return x, x[0], x * 1

    compiled = tn.compile(function)
    for calls, x in enumerate([tn.ones(3), tn.ones(8)[::2]], 1):
        same, first, other = compiled(x)
        assert same is x
        first.fill_(7)
        assert (x[:3].tolist(), other[:3].tolist(), total.tolist()) == (
            [7, 2, 2],
            [1, 2, 2],
            [2 * calls] * 2,
        )


@pytest.mark.parametrize("tracked", [False, True])
def test_gradients_follow_a_write_to_an_argument(tracked):
    weight = nn.Parameter(tn.tensor([2.0, -3.0]))
    compiled = tn.compile(lambda x: x.mul_(weight).relu_().sum())
    for _ in range(2):
        start, weight.grad = tn.ones(2, requires_grad=tracked), None
        x = start * 5
        (compiled(x) + x.sum()).backward()
        assert (x.tolist(), weight.grad.tolist()) == ([10, 0], [10, 0])
        assert not tracked or start.grad.tolist() == [20, 0]


def test_a_weight_that_is_an_argument_is_updated_under_no_grad():
    @tn.compile
    def step(weight):
        (slope,) = tn.grad(weight.square().sum(), weight)
        with tn.no_grad():
            weight -= slope / 4

    weight = tn.full((2,), 4.0, requires_grad=True)
    step(weight), step(weight)
    assert weight.tolist() == [1, 1]


def test_a_tensor_from_outside_cannot_join_the_traced_graph():
    total = tn.zeros(())
    with pytest.raises(tn.TraceError, match=r"Write its detach\(\)"):
        tn.compile(lambda x: total.add_(x.sum()))(tn.ones(2, requires_grad=True))
    assert (total.item(), total.requires_grad) == (0, False)


def test_a_compiled_module_is_a_module_with_the_same_state():
    inner, x = make_network(), tn.randn(2, 3, 8, 8)
    outer = nn.Sequential(tn.compile(inner), nn.Tanh()).eval()
    assert not inner.training
    assert list(outer.state_dict()) == [f"0.{key}" for key in inner.state_dict()]
    for model in (
        outer,
        tn.compile(outer),
        copy.deepcopy(outer),
        pickle.loads(pickle.dumps(outer)),
    ):
        assert_close(model(x), inner(x).tanh())
    assert "conv2d(input, 1.weight/" in str(outer[0].graph)


def test_arguments_that_share_memory():
    compiled = tn.compile(lambda a, b: a.add_(1) + b)
    assert compiled(tn.zeros(2), tn.zeros(2)).tolist() == [1, 1]
    x = tn.zeros(2)
    assert compiled(x, x).tolist() == [2, 2]


def test_results_that_share_memory_still_do_and_later_calls_leave_them_alone():
    compiled = tn.compile(lambda x: ((y := x + 1), y[1:], tn.zeros(1)))
    whole, part, zero = compiled(tn.zeros(3))
    part += 1
    zero += 1
    assert compiled(tn.ones(3))[2].item() == 0
    assert whole.tolist() == [1, 2, 2]


def test_tensors_that_the_function_keeps_get_their_values():
    kept = []
    compiled = tn.compile(lambda x: kept.append(x * 2))
    for value in range(3):
        compiled(tn.full((2,), value))
    assert [x.tolist() for x in kept] == [[0, 0], [2, 2], [4, 4]]
    with pytest.raises(tn.TraceError, match="keeps a tensor that has a gradient"):
        compiled(tn.ones(2, requires_grad=True))


def test_tracing_again_and_again_warns():
    compiled = tn.compile(lambda x, k: x * k)
    with pytest.warns(UserWarning, match="Pass numbers that change as tensors"):
        assert [compiled(tn.ones(()), k).item() for k in range(20)] == list(range(20))


OPTIMIZERS = [
    lambda p: tn.optim.SGD(p, 0.1),
    lambda p: tn.optim.SGD(p, 0.1, momentum=0.9, dampening=0.5, weight_decay=0.01),
    lambda p: tn.optim.AdamW(p, 0.01),
]


@pytest.mark.parametrize("scheduled_inside", [False, True])
@pytest.mark.parametrize("make_optimizer", OPTIMIZERS)
def test_a_training_step_equals_eager(make_optimizer, scheduled_inside):
    start, runs = make_network(dropout=0.3).double(), []
    for compiles in (False, True):
        tn.manual_seed(1)
        model, calls, losses = copy.deepcopy(start), [], []
        optimizer = make_optimizer(model.parameters())
        scheduler = tn.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)

        def step(x, labels, model=model, optimizer=optimizer, scheduler=scheduler, calls=calls):
            calls.append(None)
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            if scheduled_inside:
                scheduler.step()
            return loss

        run = tn.compile(step) if compiles else step
        for batch, size in [(4, 8), (4, 8), (4, 8), (5, 6), (1, 10), (7, 8)]:
            losses.append(
                run(tn.randn(batch, 3, size, size + 1).double(), tn.randint(4, (batch,))).detach()
            )
            if not scheduled_inside:
                scheduler.step()
        state = [t for s in optimizer.state_dict()["state"].values() for t in s.values()]
        runs.append(
            [*losses, *model.state_dict().values(), *(p.grad for p in model.parameters()), *state]
        )
    assert len(calls) <= 3
    for a, b in zip(*runs, strict=True):
        assert_close(a, b, rtol=1e-7, atol=1e-8)


def test_a_compiled_step_follows_a_loaded_optimizer_state():
    weight = nn.Parameter(tn.zeros(1))
    optimizer = tn.optim.SGD([weight], 1.0, momentum=0.5)

    @tn.compile
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    step()
    saved = copy.deepcopy(optimizer.state_dict())
    step(), step()
    optimizer.load_state_dict(saved)
    step()
    assert weight.item() == -(1 + 1.5 + 1.75 + 1.5)


def test_gradients_add_up_across_calls_unless_they_are_cleared():
    weight = nn.Parameter(tn.ones(2))
    compiled = tn.compile(lambda x: (weight * x).sum().backward())
    x = tn.full((2,), 3.0, requires_grad=True)
    for expected in (3, 6, 9, 3, 6):
        compiled(x)
        assert weight.grad.tolist() == [expected] * 2
        weight.grad = None if expected == 9 else weight.grad
    assert x.grad.tolist() == [5, 5]


def test_an_optimizer_in_python_is_refused():
    class Plain(tn.optim.Optimizer):
        def step(self):
            return "ran"

    optimizer = Plain([nn.Parameter(tn.ones(1))], {})
    assert optimizer.step() == "ran"
    with pytest.raises(tn.TraceError, match=r"Plain: .* outside the compiled function"):
        tn.compile(optimizer.step)()


class Reversed(tn.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: -grad)


@pytest.mark.parametrize("training", [False, True])
def test_backward_through_a_compiled_module(training):
    start, runs = make_network(dropout=0.3).double().train(training), []
    for wrap in (lambda f: f, tn.compile):
        tn.manual_seed(1)
        model, results = copy.deepcopy(start), []
        model[0].weight.register_hook(lambda grad: grad * 2)
        run = wrap(lambda x, model=model: model(Reversed.apply(x) + x.detach()))
        for batch in (4, 2, 4):
            x = tn.randn(batch, 3, 6, 6).double().requires_grad_()
            run(x * 2).square().sum().backward()
            results.append(x.grad)
        runs.append([*results, *(p.grad for p in model.parameters()), *model.buffers()])
    for a, b in zip(*runs, strict=True):
        assert_close(a, b)


def test_backward_through_a_compiled_function_notices_a_changed_input():
    x = tn.ones(2, requires_grad=True) * 1
    y = tn.compile(tn.sin)(x)
    with pytest.raises(tn.AutogradError, match="create_graph"):
        tn.grad(y.sum(), x, create_graph=True)
    x += 1
    with pytest.raises(tn.AutogradError, match="changed in place"):
        y.sum().backward()


@pytest.mark.parametrize("use_onednn", [False, True])
def test_a_nan_in_a_pixel_or_a_weight_reaches_the_output(use_onednn):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 32, 3),
        nn.ReLU6(),
        nn.MaxPool2d(2),
    )
    compiled, x = tn.compile(model), tn.randn(1, 3, 64, 64)
    with tn.no_grad(), tn.flags(use_onednn=use_onednn):
        for poisoned in (x, model[3].weight):
            assert not compiled(x).isnan().any()
            poisoned[0, 1, 1, 1] = nan
            assert compiled(x).isnan().any()
            assert compiled(x).isnan().equal(model(x).isnan())
            poisoned[0, 1, 1, 1] = 0


def test_autocast_methods_nesting_and_threads():
    class Model(nn.Linear):
        @tn.compile
        def forward(self, x):
            return tn.compile(tn.tanh)(super().forward(x))

    a, b, inputs = Model(3, 2), Model(3, 2), [tn.randn(n, 3) for n in range(1, 33)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for model in (a, b):
            for x, y in zip(inputs, pool.map(model, inputs), strict=True):
                assert_close(y, F.linear(x, model.weight, model.bias).tanh())
    with tn.autocast(tn.bfloat16):
        assert a(inputs[3]).dtype is tn.bfloat16


def write_then_look_up(x, first, second, third):
    y = x.clone()
    y[first] = 1.0
    rows = F.embedding(second, y[:, None])
    return rows + y[third]


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize(
    ("faulty", "op", "line"),
    [
        (0, "setitem", "y[first] = 1.0"),
        (1, "embedding", "rows = F."),
        (2, "getitem", "return rows"),
    ],
)
def test_an_error_names_the_users_op_and_line(faulty, op, line, reference):
    indices = [tn.tensor([7 if index == faulty else 0]) for index in range(3)]
    location = rf"\S+test_compile\.py:\d+ \(`{re.escape(line)}[^`]*`\)"
    message = rf"^{op}: index 7 is out of range.* at {location}\.$"
    with tn.flags(reference=reference), pytest.raises(IndexError, match=message):
        tn.compile(write_then_look_up)(tn.ones(3), *indices)


def test_pytorchs_arguments_are_honoured_or_refused():
    def is_compiled(x):
        return x + tn.compiler.is_compiling()

    decorator = tn.compile(mode="max-autotune", fullgraph=True, dynamic=True)
    assert decorator(is_compiled)(tn.zeros(())).item() == 1
    assert tn.compile(is_compiled, disable=True) is is_compiled
    assert tn.compile(backend="eager")(is_compiled) is is_compiled
    with pytest.raises(tn.ArgumentError, match="backend is 'tensorrt'"):
        tn.compile(is_compiled, backend="tensorrt")
