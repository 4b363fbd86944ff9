"""Narrows tables to a low-rank basis, and folds that basis into the fitting nets.

The outputs of an embedding net are nearly linearly dependent. A table that stores only a basis of
them gives a shorter descriptor, which shrinks the fitting net's first layer, the largest matmul.
"""

from __future__ import annotations

import numpy as np

from tenon.core.arrays import Array

# A rank is a multiple of this. The SIMD kernels would gain nothing from a finer choice.
_RANK_STEP = 8


def find_basis(rows: Array, axis_neuron: int, tolerance: float) -> Array:
    """Returns a (width, rank) matrix whose orthonormal columns span `rows` to within `tolerance`.

    Its first `axis_neuron` rows are zero beyond as many columns. So the first `axis_neuron` outputs
    of a net depend only on the first `axis_neuron` columns of a table, as the descriptor requires.
    """
    width = rows.shape[1]
    _, singular_values, directions = np.linalg.svd(np.linalg.qr(rows, mode="r"))
    rank = max(int(np.count_nonzero(singular_values > tolerance)), axis_neuron)
    basis = directions[: min(rank + -rank % _RANK_STEP, width)].T
    rotation, _ = np.linalg.qr(basis[:axis_neuron].T, mode="complete")
    return np.asarray(basis @ rotation)


def fold_basis(weight: Array, basis: Array, axis_neuron: int) -> Array:
    """Adapts a fitting net's first matrix to the descriptor of `embedding @ basis`.

    The first `width * axis_neuron` rows of `weight` are for the descriptor. The others are kept.
    """
    width, rank = basis.shape
    inputs = width * axis_neuron
    folded = basis.T @ weight[:inputs].reshape(width, -1)
    folded = basis[:axis_neuron, :axis_neuron].T @ folded.reshape(rank, axis_neuron, -1)
    return np.concatenate([folded.reshape(-1, weight.shape[1]), weight[inputs:]])
