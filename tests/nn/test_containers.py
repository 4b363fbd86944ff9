from collections import OrderedDict

import pytest
import torch

import tenon as tn
from tenon import nn


def outline(module):
    return [(key, tuple(x.shape)) for key, x in module.state_dict().items()]


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
def test_list_edits_match_pytorch(kind):
    def edited(nn):
        layers = (nn.Linear(n, 1, bias=False) for n in range(1, 20))
        held = getattr(nn, kind)()
        held.extend([next(layers) for _ in range(5)]).append(next(layers))
        yield held
        held.insert(1, next(layers))
        held[-2] = next(layers)
        yield held
        del held[0]
        yield held.pop(2)
        yield from (held, held[1:3], held[-1], *held)
        del held[::2]
        yield held

    assert list(map(outline, edited(nn))) == list(map(outline, edited(torch.nn)))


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


def test_lists_add_up():
    layers = nn.ModuleList([nn.ReLU()])
    layers += [nn.Tanh()]
    assert list(map(type, layers + layers)) == [nn.ReLU, nn.Tanh] * 2


def test_dict_edits_match_pytorch():
    def edited(nn):
        held = nn.ModuleDict({"b": nn.Linear(1, 1), "a": nn.Linear(2, 1)})
        held.update([("c", nn.Linear(3, 1)), ("b", nn.Linear(4, 1))])
        held["d"] = held.pop("a")
        del held["c"]
        facts = [outline(held), list(held.keys()), "a" in held, "d" in held, outline(held["d"])]
        held.clear()
        return [*facts, len(held)]

    assert edited(nn) == edited(torch.nn)


def test_a_parameter_list_makes_parameters_of_tensors():
    first = nn.Parameter(tn.ones(2))
    held = nn.ParameterList([first]).append(tn.ones(3))
    assert held[0] is first
    assert isinstance(held[1], nn.Parameter)
    assert outline(held) == [("0", (2,)), ("1", (3,))]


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
def test_a_mistake_gets_a_clear_error(call, error, text):
    with pytest.raises(error, match=text):
        call()
