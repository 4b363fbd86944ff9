from collections import OrderedDict

import pytest
import torch

import tenon as tn
from tenon import nn


def state_shapes(module):
    return [(key, tuple(x.shape)) for key, x in module.state_dict().items()]


@pytest.mark.parametrize("class_name", ["Sequential", "ModuleList"])
def test_list_edits_match_pytorch(class_name):
    def apply_edits(nn):
        layers = (nn.Linear(n, 1, bias=False) for n in range(1, 20))
        container = getattr(nn, class_name)()
        container.extend([next(layers) for _ in range(5)]).append(next(layers))
        yield container
        container.insert(1, next(layers))
        container[-2] = next(layers)
        yield container
        del container[0]
        yield container.pop(2)
        yield from (container, container[1:3], container[-1], *container)
        del container[::2]
        yield container

    assert list(map(state_shapes, apply_edits(nn))) == list(
        map(state_shapes, apply_edits(torch.nn))
    )


def test_a_named_sequence_runs_in_order_and_slices_keep_the_names():
    model = nn.Sequential(OrderedDict(clip=nn.ReLU6(), flat=nn.Flatten(0), pad=nn.ZeroPad1d(1)))
    model.register_buffer("extra", tn.ones(1))
    assert model(tn.tensor([[9.0], [-1.0]])).tolist() == [0, 6, 0, 0]
    assert [name for name, _ in model[1:].named_children()] == ["flat", "pad"]
    assert model[0] is model.clip
    assert len(model) == 3


def test_a_repeated_module_runs_each_time():
    pad = nn.ZeroPad1d(1)
    assert nn.Sequential(pad, pad)(tn.ones(1)).shape == (5,)


def test_appending_to_a_slice_overwrites_nothing():
    tail = nn.Sequential(nn.ReLU(), nn.Tanh())[1:].append(nn.Sigmoid())
    assert list(map(type, tail)) == [nn.Tanh, nn.Sigmoid]


def test_lists_can_be_concatenated():
    layers = nn.ModuleList([nn.ReLU()])
    layers += [nn.Tanh()]
    assert list(map(type, layers + layers)) == [nn.ReLU, nn.Tanh] * 2


def test_dict_edits_match_pytorch():
    def apply_edits(nn):
        container = nn.ModuleDict({"b": nn.Linear(1, 1), "a": nn.Linear(2, 1)})
        container.update([("c", nn.Linear(3, 1)), ("b", nn.Linear(4, 1))])
        container["d"] = container.pop("a")
        del container["c"]
        observations = [
            state_shapes(container),
            list(container.keys()),
            "a" in container,
            "d" in container,
            state_shapes(container["d"]),
        ]
        container.clear()
        return [*observations, len(container)]

    assert apply_edits(nn) == apply_edits(torch.nn)


def test_a_parameter_list_makes_parameters_of_tensors():
    first = nn.Parameter(tn.ones(2))
    container = nn.ParameterList([first]).append(tn.ones(3))
    assert container[0] is first
    assert isinstance(container[1], nn.Parameter)
    assert state_shapes(container) == [("0", (2,)), ("1", (3,))]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, r"unpack a list of them with \*"),
        (lambda: nn.ModuleList([nn.ReLU]), TypeError, "not a module"),
        (lambda: nn.Sequential(nn.ReLU())[1], IndexError, "index 1 is out of range"),
        (lambda: nn.ModuleList()(1), NotImplementedError, "ModuleList has no forward"),
        (lambda: nn.ModuleDict()["training"], KeyError, "training"),
        (lambda: nn.ModuleDict({"keys": nn.ReLU()}), ValueError, "attribute already"),
    ],
)
def test_invalid_use_raises_a_clear_error(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_none_keeps_its_index_in_a_module_list():
    def describe(library):
        layers = library.ModuleList([None, library.Linear(1, 1), library.ReLU()])
        layers[2] = None
        layers.insert(0, library.Tanh())
        names = [type(layer).__name__ for layer in layers]
        return names, len(layers), layers[1], len(layers[1:]), list(layers.state_dict())

    assert describe(nn) == describe(torch.nn)
