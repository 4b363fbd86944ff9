import copy
import inspect
import pickle

import numpy as np
import pytest
import torch

import tenon as tn
from tenon.dispatch.call import call_cache

SHAPES = [(), (1,), (7,), (0, 3), (5, 3, 3, 3), (300, 257)]
CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "maximize": True}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.7, 0.5), "eps": 1e-3, "amsgrad": True, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "amsgrad": True, "maximize": True}),
]
each_case = pytest.mark.parametrize(("name", "options"), CASES, ids=str)
each_kernel = pytest.mark.parametrize(
    ("name", "options"), [CASES[1], CASES[5]], ids=["SGD", "Adam"]
)


def arrays(seed, dtype="float64"):
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape).astype(dtype) for shape in SHAPES]


def build(library, name, options, dtype="float64"):
    params = [library.tensor(a, requires_grad=True) for a in arrays(0, dtype)]
    groups = [{"params": params[:2], "lr": 0.2}, {"params": params[2:]}]
    return params, getattr(library.optim, name)(groups, lr=0.05, **options)


def train(library, params, optimizer, steps):
    """Run these steps. Each parameter lacks a gradient in some, so the step counts differ."""
    for step in steps:
        optimizer.zero_grad()
        for index, (x, grad) in enumerate(zip(params, arrays(step + 1), strict=True)):
            if (step + index) % 4:
                x.grad = library.tensor(grad).to(x.dtype)
        optimizer.step()
    return [x.detach().double().numpy().copy() for x in params]


def run(library, name, options, dtype="float64"):
    return train(library, *build(library, name, options, dtype), range(6))


def assert_close(actual, expected, tolerance=1e-12):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def convert_state_dict(library, state_dict):
    state = {
        index: {name: library.tensor(x.numpy()) for name, x in items.items()}
        for index, items in state_dict["state"].items()
    }
    return state_dict | {"state": state}


@each_case
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-5)])
def test_steps_match_pytorch(name, options, dtype, tolerance):
    assert_close(run(tn, name, options, dtype), run(torch, name, options, dtype), tolerance)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RMSprop", {}),
        ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
        ("RAdam", {"betas": (0.8, 0.9), "weight_decay": 0.1, "foreach": True}),
        ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
        ("Adadelta", {"rho": 0.7, "weight_decay": 0.1}),
    ],
    ids=str,
)
def test_unfused_optimizers_match_pytorch_across_a_resume(name, options):
    params, optimizer = build(tn, name, options)
    train(tn, params, optimizer, range(3))
    groups = [{"params": group["params"]} for group in optimizer.param_groups]
    resumed = getattr(tn.optim, name)(groups)
    resumed.load_state_dict(optimizer.state_dict())
    assert_close(train(tn, params, resumed, range(3, 6)), run(torch, name, options), 1e-10)
    with pytest.raises(tn.ArgumentError, match="eps is -1"):
        getattr(tn.optim, name)(params, eps=-1)
    with pytest.raises(tn.TraceError, match=f"{name}: .* outside the compiled"):
        tn.compile(resumed.step)()


def test_radam_matches_pytorch_once_it_rectifies():
    results = [train(lib, *build(lib, "RAdam", {}), range(14)) for lib in (tn, torch)]
    assert_close(*results, 1e-10)


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSprop", "RAdam"]
)
def test_pytorchs_defaults_are_accepted_and_a_differentiable_step_is_refused(name):
    parameters = inspect.signature(getattr(torch.optim, name)).parameters
    defaults = {key: parameter.default for key, parameter in list(parameters.items())[1:]}
    params = [tn.ones(1, requires_grad=True)]
    assert getattr(tn.optim, name)(params, **defaults).defaults.items() <= defaults.items() | {
        ("decoupled_weight_decay", True)
    }
    with pytest.raises(tn.ArgumentError, match="differentiable must be False"):
        getattr(tn.optim, name)(params, differentiable=True)


@each_case
def test_the_reference_matches_pytorch(name, options):
    with tn.flags(reference=True), tn.profile() as profile:
        actual = run(tn, name, options)
    assert {event.backend for event in profile.events} == {"reference"}
    assert_close(actual, run(torch, name, options))


@each_kernel
@pytest.mark.parametrize("dtype", [tn.float16, tn.bfloat16, tn.float32, tn.float64])
def test_kernel_agrees_with_reference(name, options, dtype):
    params = [tn.tensor(a, dtype, requires_grad=True) for a in arrays(0)]
    with tn.verify(), tn.profile() as profile:
        train(tn, params, getattr(tn.optim, name)(params, lr=0.5, **options), range(3))
    assert [e.backend for e in profile.events if e.op.endswith("_update")] == ["native"] * 3


@each_kernel
def test_a_step_is_one_kernel_for_mixed_dtypes(name, options):
    params = [tn.ones(9, dtype=dtype, requires_grad=True) for dtype in (tn.float32, tn.float64)]
    optimizer = getattr(tn.optim, name)(params, **options)
    sum(x.sum() for x in params).backward()
    optimizer.step()
    with tn.verify(), tn.profile() as profile:
        optimizer.step()
    assert [event.op for event in profile.events] == [f"{name.lower()}_update"]


@each_kernel
def test_a_new_learning_rate_needs_no_new_kernel(name, options):
    x = tn.ones(3, requires_grad=True)
    x.grad = tn.ones(3)
    optimizer = getattr(tn.optim, name)([x], **options)
    optimizer.step()
    calls = len(call_cache)
    optimizer.param_groups[0]["lr"] = 0.123
    optimizer.step()
    assert len(call_cache) == calls


@each_kernel
def test_results_are_bitwise_equal_for_any_thread_count(name, options):
    results = []
    for threads in (1, 2):
        with tn.flags(threads=threads):
            results.append(run(tn, name, options, "float32"))
    assert_close(*results, tolerance=0)


LAYOUTS = {
    "dense": lambda a: a.copy(),
    "transposed": np.asfortranarray,
    "every second": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
}


@each_kernel
@pytest.mark.parametrize("value_layout", LAYOUTS)
@pytest.mark.parametrize("grad_layout", [*LAYOUTS, "broadcast"])
def test_strides_do_not_matter(name, options, value_layout, grad_layout):
    value, row = np.random.default_rng(0).standard_normal((2, 4, 5, 3))
    grad = (
        np.broadcast_to(row[0], row.shape)
        if grad_layout == "broadcast"
        else LAYOUTS[grad_layout](row)
    )

    def after_two_steps(value, grad):
        x = tn.from_numpy(value).requires_grad_()
        x.grad = tn.from_numpy(grad)
        optimizer = getattr(tn.optim, name)([x], lr=0.1, **options)
        optimizer.step()
        optimizer.step()
        return value

    expected = after_two_steps(value.copy(), grad.copy())
    np.testing.assert_array_equal(after_two_steps(LAYOUTS[value_layout](value), grad), expected)


@each_case
def test_nan_and_infinity_spread_as_in_the_reference(name, options):
    x = tn.tensor([1, np.inf, np.nan, 1, 1, 1], requires_grad=True)
    optimizer = getattr(tn.optim, name)([x], **options)
    with tn.verify():
        for grad in ([1, 1, 1, np.nan, np.inf, 1], [1.0] * 6):
            x.grad = tn.tensor(grad)
            optimizer.step()
    assert np.isfinite(x.numpy()).tolist() == [True, False, False, False, False, True]


def test_half_parameters_keep_averages_that_float16_could_not_hold():
    x = tn.ones(4, dtype=tn.float16, requires_grad=True)
    x.grad = tn.full((4,), 1e-4, dtype=tn.float16)
    tn.optim.Adam([x], lr=0.25).step()
    assert x.tolist() == [0.75] * 4


def test_an_idle_velocity_ends_at_zero_and_not_at_a_subnormal():
    x = tn.ones(1, requires_grad=True)
    optimizer = tn.optim.SGD([x], momentum=0.9)
    x.grad = tn.tensor([1e-37])
    for _ in range(30):
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
    assert optimizer.state[x]["momentum_buffer"].item() == 0


def test_parameters_on_the_same_memory_each_take_their_step():
    x = tn.zeros(1 << 17, requires_grad=True)
    y = x.detach().requires_grad_()
    x.grad, y.grad = tn.ones_like(x), tn.ones_like(x)
    tn.optim.SGD([x, y], lr=1).step()
    assert (x.numpy() == -2).all()


def test_a_step_invalidates_what_backward_saved():
    x = tn.ones(3, requires_grad=True)
    x.grad, loss = tn.ones(3), (x * x).sum()
    tn.optim.SGD([x]).step()
    with pytest.raises(tn.AutogradError, match="changed in place"):
        loss.backward()


def test_a_convolution_sees_its_updated_weights():
    x, weight = tn.ones(1, 32, 8, 8), tn.ones(32, 32, 3, 3, requires_grad=True)
    weight.grad = tn.ones_like(weight)
    optimizer = tn.optim.SGD([weight], lr=0.25)
    for expected in (288, 216, 144, 72):
        with tn.no_grad():
            assert (tn.nn.functional.conv2d(x, weight).numpy() == expected).all()
        optimizer.step()


def test_the_closure_runs_first_with_gradients_on():
    x = tn.tensor([3.0], requires_grad=True)

    def closure():
        loss = (x * x).sum()
        loss.backward()
        return loss

    with tn.no_grad():
        assert tn.optim.SGD([x], lr=0.5).step(closure).item() == 9
    assert x.tolist() == [0]


@each_case
@pytest.mark.parametrize(("first", "second"), [(tn, torch), (torch, tn)], ids=["to", "from"])
def test_state_moves_between_tenon_and_pytorch(name, options, first, second):
    params, optimizer = build(first, name, options)
    halfway = train(first, params, optimizer, range(3))
    others, resumed = build(second, name, options)
    for x, values in zip(others, halfway, strict=True):
        x.data = second.tensor(values)
    resumed.load_state_dict(convert_state_dict(second, optimizer.state_dict()))
    assert_close(train(second, others, resumed, range(3, 6)), run(torch, name, options))


def test_loading_copies_the_state():
    params, optimizer = build(tn, "Adam", {})
    train(tn, params, optimizer, range(2))
    before = optimizer.state[params[2]]["exp_avg"].tolist()
    others, resumed = build(tn, "Adam", {})
    resumed.load_state_dict(optimizer.state_dict())
    train(tn, others, resumed, range(2))
    assert optimizer.state[params[2]]["exp_avg"].tolist() == before
    assert optimizer.state[params[2]]["step"].item() == 2
    assert resumed.state[others[2]]["step"].item() == 4


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_like_the_original(duplicate):
    original = build(tn, "Adam", {})
    train(tn, *original, range(2))
    copied = duplicate(original)
    assert_close(train(tn, *copied, range(2, 4)), train(tn, *original, range(2, 4)), tolerance=0)


def test_names_of_parameters_are_kept():
    optimizer = tn.optim.SGD(tn.nn.Linear(2, 2).named_parameters())
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]


def test_a_repeated_parameter_takes_one_step():
    x = tn.zeros(1, requires_grad=True)
    x.grad = tn.ones(1)
    with pytest.warns(UserWarning, match="twice"):
        optimizer = tn.optim.SGD([x, x], lr=1)
    optimizer.step()
    assert x.tolist() == [-1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: tn.optim.SGD([]), "SGD: there are no parameters"),
        (lambda x: tn.optim.SGD(x), "are a Tensor"),
        (lambda x: tn.optim.SGD({x}), "are a set"),
        (lambda x: tn.optim.SGD(tn.nn.Linear(1, 1)), r"are a Linear.*model.parameters\(\)"),
        (lambda x: tn.optim.SGD([1.0]), "is a float"),
        (lambda x: tn.optim.SGD([x * 2]), "not a leaf"),
        (lambda x: tn.optim.SGD([{"params": x}, {"params": x}]), "in two groups"),
        (lambda x: tn.optim.SGD([{"params": x, "lr": -1}]), "lr is -1"),
        (lambda x: tn.optim.SGD([x], lr="1e-3"), "lr is '1e-3'"),
        (lambda x: tn.optim.SGD([x], nesterov=True), "nesterov needs momentum"),
        (lambda x: tn.optim.AdamW([x], betas=(0.9, 1.0)), r"AdamW: betas is \(0.9, 1.0\)"),
        (lambda x: tn.optim.Adam([x], eps=float("nan")), "eps is nan"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make(tn.ones(2, requires_grad=True))


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("Adam", [(2,), (2,)], r"have \[2\] parameters, and this optimizer's have \[1\]"),
        ("Adam", [(3,)], r"exp_avg of parameter 0 has shape \(3,\), not \(2,\)"),
        ("SGD", [(2,)], "no 'betas'"),
    ],
)
def test_a_mismatched_state_is_refused_and_changes_nothing(name, shapes, message):
    params = [tn.ones(shape, requires_grad=True) for shape in shapes]
    sum(x.sum() for x in params).backward()
    source = getattr(tn.optim, name)(params, lr=0.5)
    source.step()
    optimizer = tn.optim.Adam([tn.ones(2, requires_grad=True)])
    before = optimizer.state_dict()
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(source.state_dict())
    assert optimizer.state_dict() == before


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: tn.ones(3), r"SGD: a parameter of shape \(3,\) has a gradient of shape \(2,\)"),
        (lambda: tn.ones(1).expand(2), "share one address"),
        (lambda: tn.from_numpy(np.frombuffer(bytes(8), np.float32)), "read-only"),
    ],
)
def test_a_refused_step_writes_nothing(data, message):
    good, bad = params = [tn.ones(2, requires_grad=True) for _ in range(2)]
    good.grad, bad.grad = tn.ones(2), tn.ones(2)
    bad.data = data()
    with pytest.raises(tn.TenonError, match=message):
        tn.optim.SGD(params).step()
    assert good.tolist() == [1, 1]


def test_optimizers_that_are_given_the_same_group_keep_their_own_options():
    groups = [{"params": [tn.ones(1, requires_grad=True)]}]
    assert [tn.optim.SGD(groups, lr=lr).param_groups[0]["lr"] for lr in (0.1, 0.5)] == [0.1, 0.5]


@pytest.mark.parametrize(("name", "convert_step"), [("AdamW", copy.copy), ("Adam", int)])
def test_resuming_from_a_state_of_adam_matches_pytorch(name, convert_step):
    def train(library):
        x = library.ones(1, requires_grad=True)
        x.sum().backward()
        adam = library.optim.Adam([x], lr=0.1, weight_decay=0.5)
        adam.step()
        saved = adam.state_dict()
        saved["state"][0]["step"] = convert_step(saved["state"][0]["step"])
        resumed = getattr(library.optim, name)([x])
        resumed.load_state_dict(saved)
        resumed.step()
        return x.item()

    assert train(tn) == pytest.approx(train(torch))
