"""Norms and distances on the paths that the op table's samples do not take."""

import math

import numpy as np
import pytest
import torch

import tenon as tn
from tests.nn.peer import assert_agree, normal


@pytest.mark.parametrize(
    ("shape", "ord", "dim"),
    [
        ((2, 3, 4), None, None),
        ((5,), 3, None),
        ((2, 3, 4), 1, -2),
        *(((3, 4), ord, None) for ord in ("fro", 1, -1, math.inf, -math.inf)),
        ((2, 3, 4), 1, (2, 0)),
    ],
)
def test_linalg_norm_matches_pytorch(shape, ord, dim):
    for keepdim in (False, True):
        options = {"ord": ord, "dim": dim, "keepdim": keepdim}
        assert_agree(tn.linalg.norm, torch.linalg.norm, normal(*shape), **options)


def test_the_rest_of_linalg_matches_pytorch():
    assert_agree(tn.linalg.vector_norm, torch.linalg.vector_norm, normal(3, 4), ord=1)
    assert_agree(tn.linalg.cross, torch.linalg.cross, normal(3, 3), normal(3, 3, seed=1))


def test_a_spectral_norm_is_refused_instead_of_computing_another_norm():
    with pytest.raises(tn.ArgumentError, match="no norm 2 over 2 axes"):
        tn.linalg.norm(tn.ones(2, 2), 2)


def test_a_large_cdist_stays_accurate_far_from_the_origin():
    assert_agree(tn.cdist, torch.cdist, normal(40, 3), normal(2, 30, 3))
    points = (normal(40, 3) + 1000).astype(np.float32)
    expected = np.linalg.norm(points[:, None].astype(float) - points, axis=-1)
    np.testing.assert_allclose(tn.cdist(points, points).numpy(), expected, atol=1e-4)
