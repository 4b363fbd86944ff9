"""Narrows tables to a low-rank basis, and folds that basis into the fitting nets.

The outputs of an embedding net are nearly linearly dependent. A table that stores only a basis of
them gives a shorter descriptor, which shrinks the fitting net's first layer, the largest matmul.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from tenon.core.arrays import Array
from tenon.md.config import MLP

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


def fold_basis(fitting: MLP, basis: Array, axis_neuron: int) -> MLP:
    """Returns a fitting net that takes the descriptor of `embedding @ basis`."""
    first = fitting.layers[0]
    width, rank = basis.shape
    inputs = width * axis_neuron
    weight = basis.T @ first.weight[:inputs].reshape(width, -1)
    weight = basis[:axis_neuron, :axis_neuron].T @ weight.reshape(rank, axis_neuron, -1)
    weight = np.concatenate([weight.reshape(-1, len(first.bias)), first.weight[inputs:]])
    return dataclasses.replace(
        fitting, layers=(dataclasses.replace(first, weight=weight), *fitting.layers[1:])
    )
