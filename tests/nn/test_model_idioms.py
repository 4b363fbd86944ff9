"""What the model files of PyTorch's ecosystem expect of `Module` and of the layers."""

import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn
from tests.nn.peer import assert_agree, build_pair, integers, normal


def test_buffers_and_parameter_dicts_register_as_in_pytorch():
    def describe(lib):
        model = lib.nn.Module()
        model.saved = lib.nn.Buffer(lib.ones(2))
        model.scratch = lib.nn.Buffer(lib.ones(2), persistent=False)
        model.tables = lib.nn.ParameterDict({"b": lib.ones(1), "a": lib.ones(2)})
        model.scratch = lib.zeros(3)
        model._modules["head"] = lib.nn.Linear(1, 1)
        model.type(lib.float64)
        assert model.get_parameter("tables.a") is model.tables["a"]
        assert model.get_buffer("scratch").dtype is lib.float64
        return list(model.state_dict()), list(model._buffers), list(model.head._parameters)

    assert describe(tn) == describe(torch)


def renaming_model(lib):
    class Renaming(lib.nn.Module):
        _version = 2

        def __init__(self):
            super().__init__()
            self.gain = lib.nn.Parameter(lib.ones(1))
            self.layer = lib.nn.Linear(1, 1, bias=False)

        def _load_from_state_dict(self, state, prefix, metadata, *arguments):
            is_old = metadata.get("version", 1) < 2
            if is_old:
                state[f"{prefix}layer.weight"] = state.pop(f"{prefix}kernel")
            super()._load_from_state_dict(state, prefix, metadata, *arguments)
            if is_old:
                self.gain.data *= 10

    return lib.nn.Sequential(Renaming())


def test_a_module_can_convert_an_older_state():
    def load(lib):
        model = renaming_model(lib)
        old = {"0.gain": lib.ones(1) * 2, "0.kernel": lib.ones(1, 1) * 3, "0.extra": lib.ones(1)}
        keys = model.load_state_dict(old, strict=False)
        assert "0.kernel" in old
        model.load_state_dict(model.state_dict())
        return tuple(keys), {key: x.tolist() for key, x in model.state_dict().items()}

    assert load(tn) == load(torch)
    with pytest.raises(tn.ArgumentError, match=r"(?s)partly loaded.*missing: 0\.gain"):
        renaming_model(tn).load_state_dict({"0.kernel": tn.ones(1, 1)})


def test_assign_shares_the_loaded_tensors():
    layer, weight = nn.Linear(1, 1, bias=False), tn.ones(1, 1).double()
    layer.load_state_dict({"weight": weight}, assign=True)
    assert (layer.weight.dtype, layer.weight.data_ptr()) == (tn.float64, weight.data_ptr())
    assert layer.weight.requires_grad


def test_subclasses_can_override_pytorchs_private_methods():
    def build(nn):
        class Doubling(nn.Conv1d):
            def _conv_forward(self, x, weight, bias):
                return super()._conv_forward(x, weight * self.factor, bias)

            def _apply(self, fn):
                self.factor = 2
                self._hooks = ["an attribute of the user's"]
                return super()._apply(fn)

        return nn.Sequential(Doubling(2, 3, 3, padding=1, padding_mode="reflect"))

    assert_agree(*build_pair(build), normal(1, 2, 5))


def test_converting_to_sync_batch_norm_keeps_the_tensors():
    model = nn.Sequential(nn.Sequential(nn.BatchNorm2d(2, momentum=0.5))).eval()
    weight = model[0][0].weight
    norm = nn.SyncBatchNorm.convert_sync_batchnorm(model)[0][0]
    assert (type(norm), norm.momentum, norm.training) == (nn.SyncBatchNorm, 0.5, False)
    assert norm.weight is weight


def test_functional_attention_with_separate_projections_and_masks():
    def pool(lib):
        def forward(x, q, k, v, bias, out, padding):
            return lib.nn.functional.multi_head_attention_forward(
                *(x[:1], x, x, 4, 2, None, bias, None, None, False, 0.5, out, None),
                training=False,
                key_padding_mask=padding,
                use_separate_proj_weight=True,
                q_proj_weight=q,
                k_proj_weight=k,
                v_proj_weight=v,
            )

        return forward

    weights = *normal(3, 4, 4), normal(12), normal(3, 4)
    assert_agree(pool(tn), pool(torch), normal(3, 2, 4), *weights, np.eye(2, 3, dtype=bool))


@pytest.mark.parametrize("options", [{"max_norm": 0.7}, {"scale_grad_by_freq": True}])
def test_embedding_options(options):
    ours, theirs = build_pair(lambda nn: nn.Embedding(5, 3, **options))
    assert_agree(ours, theirs, integers(2, 4, below=4))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags_with_padding_and_an_empty_bag(mode):
    ours, theirs = build_pair(lambda nn: nn.EmbeddingBag(5, 3, mode=mode, padding_idx=1))
    assert_agree(ours, theirs, np.array([0, 1, 4, 4, 1, 2]), np.array([0, 4, 4, 5]))


@pytest.mark.parametrize("offsets", [[1, 3], [0, 3, 2], [0, 5]])
def test_embedding_bags_refuse_offsets_that_are_not_starts(offsets):
    bags, indices = nn.EmbeddingBag(5, 3), tn.tensor([0, 1, 4, 2])
    # A valid call with the same shapes must not let the dispatch cache skip the check.
    bags(indices, tn.arange(len(offsets)))
    with pytest.raises(tn.ArgumentError, match="start of each bag"):
        bags(indices, tn.tensor(offsets))


@pytest.mark.parametrize(
    ("name", "args", "inputs"),
    [
        ("Bilinear", (4, 4, 2), normal(2, 3, 4)),
        ("PairwiseDistance", (3,), normal(2, 3, 4)),
        ("TripletMarginLoss", (0.5,), normal(3, 3, 4)),
        ("MarginRankingLoss", (0.5,), [*normal(2, 3), np.array([1, -1, 1])]),
        ("CosineEmbeddingLoss", (-0.5,), [*normal(2, 3, 4), np.array([1, -1, -1])]),
    ],
)
def test_layers_with_several_inputs(name, args, inputs):
    assert_agree(*build_pair(lambda nn: getattr(nn, name)(*args)), *inputs)


def test_parameters_go_to_a_vector_and_back():
    layer = nn.Linear(2, 1)
    nn.utils.vector_to_parameters(tn.tensor([1.0, 2.0, 3.0]), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[1, 2]], [3])
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [1, 2, 3]
