import copy
import operator
import pickle

import pytest
import torch

import tenon as tn
from tenon import nn
from tenon.nn.utils import parametrizations, parametrize
from tests.nn.peer import assert_agree, assert_close, build_pair, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")

WEIGHT_NORMS = ["weight_norm", "parametrizations.weight_norm"]
NORMS = [*WEIGHT_NORMS, "spectral_norm", "parametrizations.spectral_norm"]


def normalised(nn, norm, layer="Conv1d", **options):
    return operator.attrgetter(norm)(nn.utils)(getattr(nn, layer)(3, 4, 2), **options)


@pytest.mark.parametrize("layer", ["Conv1d", "ConvTranspose1d"])
@pytest.mark.parametrize("norm", NORMS)
def test_a_normalised_layer_has_pytorchs_keys_values_and_gradients(norm, layer):
    ours, theirs = build_pair(lambda nn: normalised(nn, norm, layer))
    for training in (True, True, False):
        assert_agree(ours.train(training), theirs.train(training), normal(2, 3, 5))


@pytest.mark.parametrize("dim", [None, 1, -1])
@pytest.mark.parametrize("norm", WEIGHT_NORMS)
def test_weight_norm_along_other_dimensions(norm, dim):
    assert_agree(*build_pair(lambda nn: normalised(nn, norm, dim=dim)), normal(2, 3, 5))


@pytest.mark.parametrize("norm", NORMS)
def test_a_normalised_layer_can_be_copied_compiled_and_made_plain(norm):
    layer, x = normalised(nn, norm).eval(), tn.randn(2, 3, 5)
    expected = layer(x)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), tn.compile(layer)):
        tn.testing.assert_close(other(x), expected)
    if "." in norm:
        parametrize.remove_parametrizations(layer, "weight")
    else:
        getattr(nn.utils, f"remove_{norm}")(layer)
    assert type(layer) is nn.Conv1d
    assert (
        sorted(dict(layer.named_parameters())) == sorted(layer.state_dict()) == ["bias", "weight"]
    )
    tn.testing.assert_close(layer(x), expected)


def test_the_new_weight_norm_loads_the_old_keys():
    old, new = (nn.Sequential(normalised(nn, norm)) for norm in WEIGHT_NORMS)
    assert new.load_state_dict(old.state_dict()) == ([], [])
    assert tn.equal(new[0].weight, old[0].weight)


def test_a_custom_parametrization_keeps_the_trained_parameter():
    def build(nn):
        class Symmetric(nn.Module):
            def forward(self, x):
                return x.triu() + x.triu(1).T

        layer = nn.Linear(3, 3)
        weight = layer.weight
        for step in (Symmetric(), nn.Tanh()):
            nn.utils.parametrize.register_parametrization(layer, "weight", step)
        assert layer.parametrizations.weight.original is weight
        return layer

    assert_agree(*build_pair(build), normal(2, 3))


def test_assigning_a_computed_weight_inverts_it_or_fails():
    layer = parametrizations.weight_norm(nn.Linear(2, 1))
    layer.weight = tn.tensor([[3.0, 4.0]])
    assert_close(layer.parametrizations.weight.original0, torch.tensor([[5.0]]))
    with pytest.raises(tn.ArgumentError, match="'weight' is computed"):
        nn.utils.weight_norm(nn.Linear(2, 1)).weight = nn.Parameter(tn.ones(1, 2))
    with pytest.raises(tn.ArgumentError, match="no parameter or buffer 'weight'"):
        nn.utils.weight_norm(layer)
    with pytest.raises(tn.ArgumentError, match="does not have this normalisation"):
        nn.utils.remove_weight_norm(layer)
