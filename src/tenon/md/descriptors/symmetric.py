"""Drops the duplicates of the descriptor `D = T.T @ T[:, :axis_neuron]`, for inference.

The first `axis_neuron` rows of D are a symmetric matrix. With one triangle of it, and the weights
of each pair of duplicates added up, the fitting net's largest matmul is shorter.
"""

from __future__ import annotations

import numpy as np

import tenon as tn
from tenon.core.arrays import Array
from tenon.core.tensor import Tensor
from tenon.md.ops import plugin


def descriptor(mean: Tensor, axis_neuron: int, tail: Tensor | None = None) -> Tensor:
    """Returns the distinct elements of each atom's D, and then its row of the constant `tail`."""
    if tail is None:
        tail = tn.zeros(mean.shape[0], 0, dtype=mean.dtype)
    return plugin.symmetric_descriptor(mean, tail, width=mean.shape[2], axis_neuron=axis_neuron)  # type: ignore[no-any-return]


def fold_weight(weight: Array, width: int, axis_neuron: int) -> Array:
    """Adapts a fitting net's first matrix to `descriptor`. The rows after those for D are kept."""
    size = width * axis_neuron
    full = weight[:size].reshape(width, axis_neuron, -1)
    columns = [full[k:, k].copy() for k in range(axis_neuron)]
    for k, column in enumerate(columns):
        column[1 : axis_neuron - k] += full[k, k + 1 :]
    return np.concatenate([*columns, weight[size:]])
