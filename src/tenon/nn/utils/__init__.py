"""Gradient clipping, weight and spectral normalisation, and the padding of sequences."""

from tenon.nn.utils import parametrizations, parametrize, rnn
from tenon.nn.utils.clipping import clip_grad_norm_, clip_grad_value_
from tenon.nn.utils.vectors import parameters_to_vector, vector_to_parameters
from tenon.nn.utils.weight_norm import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
