"""Idioms of PyTorch scripts, other than the ops, work or get a helpful error."""

import operator

import numpy as np
import pytest
import torch

import tenon as tn


@pytest.mark.parametrize("args", [(), (3,), (np.int64(3),), (2, 0, 3), ([2, 3],)], ids=str)
def test_the_tensor_class_reads_integers_as_sizes(args):
    assert tn.Tensor(*args).shape == torch.Tensor(*args).shape


def test_a_tensor_made_from_a_shape_has_memory_of_its_own():
    x = tn.Tensor(tn.ones(2, 2).shape)
    x[0, 0] = 1
    assert x.tolist() == [[1, 0], [0, 0]]
    with pytest.raises(tn.ShapeError, match="0 or more"):
        tn.Tensor(2, -1)


def test_legacy_method_names_work():
    x = tn.tensor([[1.5, 2.5]]).type(tn.long)
    assert x.tolist() == [[1, 2]]
    assert (tn.numel(x), x.nelement(), tn.is_floating_point(x)) == (2, 2, False)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("jit.trace", "tenon.compile"),
        ("profiler", "tenon.profile"),
        ("distributed.new_group", "all the ranks"),
        ("nn.Nothing", "'Nothing'$"),
    ],
)
def test_a_missing_name_suggests_a_replacement(name, pattern):
    with pytest.raises(AttributeError, match=f"has no attribute .*{pattern}"):
        operator.attrgetter(name)(tn)


def test_functions_and_modules_accept_axis_and_keepdims():
    x = tn.tensor([[3.0, 4.0]])
    assert (x.size(axis=0), x.stride(axis=0)) == (1, 2)
    assert tn.linalg.norm(x, axis=1, keepdims=True).tolist() == [[5]]
    assert tn.nn.Softmax(axis=0)(x).tolist() == [[1, 1]]


def test_arguments_accept_keyword_aliases():
    x = tn.tensor([[3.0, 4.0]])
    assert x.mm(mat2=x.T).add_(y=1).item() == 26
    assert [part.item() for part in x.split(split_size=1, dim=1)] == [3, 4]
