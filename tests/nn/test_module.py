import copy
import pickle

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn


def model_with_sharing(library):
    """A model with a shared module, tied weights, None members, and a non-persistent buffer."""
    nn = library.nn
    model = nn.Module()
    model.body = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
    model.register_buffer("steps", library.zeros(2).long())
    model.register_buffer("scratch", library.ones(2), persistent=False)
    model.register_buffer("absent", None)
    model.scale = nn.Parameter(library.ones(3))
    model.first, model.second = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
    model.second.weight = model.first.weight
    model.again = model.body
    model.plain = library.ones(1)
    return model


def state_values(module):
    return {key: x.tolist() for key, x in module.state_dict().items()}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("named_children", {}),
        ("named_modules", {}),
        ("named_modules", {"prefix": "net", "remove_duplicate": False}),
        ("named_parameters", {}),
        ("named_parameters", {"remove_duplicate": False}),
        ("named_parameters", {"prefix": "net", "recurse": False}),
        ("named_buffers", {}),
    ],
)
def test_traversals_give_pytorchs_names_and_order(method, options):
    ours, theirs = (
        dict(getattr(model_with_sharing(library), method)(**options)) for library in (tn, torch)
    )
    assert list(ours) == list(theirs)


def test_the_state_has_pytorchs_keys_and_the_modules_memory():
    model = model_with_sharing(tn)
    state = model.state_dict()
    assert list(state) == list(model_with_sharing(torch).state_dict())
    assert state["scale"].data_ptr() == model.scale.data_ptr()
    assert not state["scale"].requires_grad
    assert model.state_dict(keep_vars=True)["scale"] is model.scale


def test_apply_visits_in_pytorchs_order():
    def order(library):
        visited = []
        model_with_sharing(library).apply(lambda module: visited.append(type(module).__name__))
        return visited

    assert order(tn) == order(torch)


def test_members_are_plain_attributes():
    model = model_with_sharing(tn)
    assert not hasattr(nn.Module, "__getattr__")
    assert vars(model)["scale"] is model.scale
    assert model.get_submodule("body.1") is model.body[1]


def test_members_can_be_replaced_emptied_and_deleted():
    def apply_edits(library):
        model = model_with_sharing(library)
        model.steps, model.absent = library.ones(1), library.ones(4)
        model.first.bias, model.again = None, None
        model.plain = library.nn.Parameter(library.ones(5))
        del model.scale, model.body
        model.scale = 2
        return [(key, tuple(x.shape)) for key, x in model.state_dict().items()]

    assert apply_edits(tn) == apply_edits(torch)


def test_a_parameter_is_a_new_leaf_on_the_same_memory():
    source = tn.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(source)
    assert (parameter.is_leaf, parameter.requires_grad) == (True, True)
    assert parameter.data_ptr() == source.data_ptr()
    assert type(parameter + 1) is tn.Tensor


# Loading.


def test_loading_keeps_the_parameters_and_their_dtype():
    source, model = model_with_sharing(tn).double(), model_with_sharing(tn)
    weight = model.first.weight
    assert model.load_state_dict(source.state_dict()) == ([], [])
    assert state_values(model) == state_values(source)
    assert model.first.weight is weight
    assert (weight.dtype, weight.is_leaf) == (tn.float32, True)


def test_a_failed_load_lists_every_problem_and_changes_nothing():
    model, state = model_with_sharing(tn), model_with_sharing(tn).state_dict()
    before = state_values(model)
    del state["scale"], state["first.bias"]
    state.update(extra=tn.ones(1), steps=tn.ones(3), **{"second.weight": "text"})
    with pytest.raises(tn.TenonError) as caught:
        model.load_state_dict(state)
    for problem in (
        "missing: scale, first.bias",
        "unexpected: extra",
        "steps has shape (3,), but the module expects (2,)",
        "second.weight is a str",
    ):
        assert problem in str(caught.value)
    assert state_values(model) == before


def test_a_non_strict_load_skips_keys_but_checks_shapes():
    layer = nn.Linear(1, 1)
    keys = layer.load_state_dict({"bias": np.array([7.0]), "extra": tn.ones(1)}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["weight"], ["extra"])
    assert layer.bias.item() == 7
    with pytest.raises(tn.TenonError, match="bias has shape"):
        layer.load_state_dict({"bias": tn.ones(2)}, strict=False)


def test_a_state_may_lack_num_batches_tracked():
    state = {key: tn.full((2,), 3.0) for key in ("weight", "bias", "running_mean", "running_var")}
    assert nn.BatchNorm1d(2).load_state_dict(state) == ([], [])


def test_a_module_can_load_its_own_tensors_swapped():
    layer = nn.LayerNorm(1)
    layer.load_state_dict({"weight": layer.bias, "bias": layer.weight})
    assert state_values(layer) == {"weight": [0], "bias": [1]}


def test_loading_invalidates_packed_weights():
    layer, x = nn.Conv2d(16, 16, 3, bias=False).to_onednn(), tn.ones(1, 16, 8, 8)
    with tn.no_grad():
        for value in 1.0, 1.0, 2.0:
            layer.load_state_dict({"weight": tn.full(layer.weight.shape, value)})
            assert (layer(x) == 144 * value).all()


# Modes and conversions.


def test_modes_reach_every_module():
    model = model_with_sharing(tn)
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())
    assert not any(x.requires_grad for x in model.requires_grad_(False).parameters())


def test_zero_grad_drops_or_zeroes():
    layer = nn.Linear(2, 1)
    layer(tn.ones(2)).backward()
    layer.zero_grad(set_to_none=False)
    assert layer.weight.grad.tolist() == [[0, 0]]
    layer.zero_grad()
    assert layer.weight.grad is None


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (lambda model: model.double(), tn.float64),
        (lambda model: model.half().float().cpu(), tn.float32),
        (lambda model: model.bfloat16(), tn.bfloat16),
        (lambda model: model.to("cpu", tn.float16), tn.float16),
        (lambda model: model.to(tn.ones(1).double()), tn.float64),
        (lambda model: model.to(device="cpu", dtype=tn.float64), tn.float64),
    ],
)
def test_a_conversion_keeps_parameter_identity_and_integer_dtypes(convert, dtype):
    model = model_with_sharing(tn)
    weight = model.first.weight
    weight.grad = tn.ones(3, 3)
    assert convert(model) is model
    assert model.second.weight is weight
    assert weight.dtype is weight.grad.dtype is model.scratch.dtype is dtype
    assert model.steps.dtype is tn.int64
    model.first(tn.ones(3, dtype=dtype)).sum().backward()
    assert (weight.grad == 2).all()


def test_a_memory_format_applies_to_tensors_of_its_rank():
    ours, theirs = (
        model_with_sharing(lib).to(memory_format=lib.channels_last) for lib in (tn, torch)
    )
    assert [x.stride() for x in ours.parameters()] == [x.stride() for x in theirs.parameters()]


def test_to_onednn_moves_filters_to_their_own_channels_last_memory():
    model, array = model_with_sharing(tn), np.ones((3, 3), np.float32)
    model.first.weight.data = tn.from_numpy(array)
    filters, before = model.body[0].weight, state_values(model)
    assert model.to_mkldnn() is model
    array[:] = 5
    assert state_values(model) == before
    assert model.body[0].weight is filters
    assert filters.is_contiguous(tn.channels_last)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_keeps_tied_weights(clone):
    model = model_with_sharing(tn).eval()
    model.encoder = nn.TransformerEncoderLayer(2, 1, 2)
    before, copied = state_values(model), clone(model)
    assert state_values(copied) == before
    assert (
        copied.second.weight
        is copied.first.weight
        is dict(copied.named_parameters())["first.weight"]
    )
    assert copied.again is copied.body
    assert isinstance(copied.scale, nn.Parameter)
    assert not copied.training
    nn.init.zeros_(copied.scale)
    assert state_values(model) == before


def test_a_shallow_copy_has_its_own_list_of_members():
    layer = nn.Linear(1, 1)
    del copy.copy(layer).bias
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_repr_shows_the_tree_and_the_settings_that_are_not_defaults():
    inner = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm2d(8, momentum=None), nn.Tanh())
    assert repr(nn.Sequential(nn.Conv2d(3, 8, 3, 2, bias=False), inner)).splitlines() == [
        "Sequential(",
        "  (0): Conv2d(in_channels=3, out_channels=8, kernel_size=(3, 3), stride=(2, 2), "
        "bias=False)",
        "  (1): Sequential(",
        "    (0): ReLU(inplace=True)",
        "    (1): BatchNorm2d(num_features=8, momentum=None)",
        "    (2): Tanh()",
        "  )",
        ")",
    ]


# Hooks.


def test_hooks_change_inputs_and_outputs_in_pytorchs_order():
    def results(library):
        layer, x = library.nn.Identity(), library.ones(())
        layer.register_forward_pre_hook(lambda _, args: args[0] + 1)
        layer.register_forward_pre_hook(lambda _, args: (args[0] * 3,), prepend=True)
        layer.register_forward_hook(lambda *_: None)
        handle = layer.register_forward_hook(lambda _, args, output: output * args[0])
        yield layer(x).item()
        handle.remove()
        handle.remove()
        with layer.register_forward_hook(lambda _, args, output: -output):
            yield layer(x).item()
        yield layer(x).item()

    assert list(results(tn)) == list(results(torch))


def test_hooks_can_receive_keyword_arguments():
    layer = nn.Identity()
    layer.register_forward_pre_hook(
        lambda _, a, k: (a, {"input": k["input"] + 1}), with_kwargs=True
    )
    layer.register_forward_hook(lambda _, a, k, output: (k, output), with_kwargs=True)
    assert layer(input=1) == ({"input": 2}, 2)


def test_a_hook_can_remove_itself():
    layer = nn.Identity()
    handle = layer.register_forward_hook(lambda *_: handle.remove())
    layer.register_forward_hook(lambda _, args, output: output + 1)
    assert [layer(1), layer(1)] == [2, 2]


class MissingSuperInit(nn.Module):
    def __init__(self):
        self.layer = nn.ReLU()


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda layer: MissingSuperInit(), r"Call super\(\).__init__\(\) first"),
        (lambda layer: setattr(layer, "weight", tn.ones(1)), "Assign a Parameter or None"),
        (lambda layer: layer.register_buffer("a.b", None), "no dot"),
        (lambda layer: layer.register_buffer("weight", None), "attribute already"),
        (lambda layer: layer.register_buffer("size", 3), "Assign a Tensor or None"),
        (lambda layer: layer.register_forward_hook(3), "Pass a function"),
        (lambda layer: layer.load_state_dict("w.safetensors"), r"tenon.load\(\)"),
        (lambda layer: layer.to("cuda"), "no device 'cuda'"),
        (lambda layer: layer.to(tn.int32), "floating dtype"),
        (lambda layer: layer.train("yes"), "True or False"),
        (lambda layer: nn.Parameter([1.0]), r"tenon.tensor\(\)"),
    ],
)
def test_invalid_use_raises_a_clear_error(call, text):
    with pytest.raises(tn.TenonError, match=text):
        call(nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("wrap", "remedy"),
    [
        (lambda state: {"epoch": 3, "model": state}, "Pass its entry 'model'"),
        (lambda state: {f"module.{k}": x for k, x in state.items()}, "prefix 'module.'"),
        (lambda state: {"other.weight": state["weight"]}, "strict=False"),
    ],
)
def test_a_state_under_other_keys_gets_a_remedy_that_loads_it(wrap, remedy):
    layer = nn.Linear(2, 1)
    with pytest.raises(tn.ArgumentError, match=remedy):
        layer.load_state_dict(wrap(layer.state_dict()))
