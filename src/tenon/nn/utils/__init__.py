"""Gradient clipping and the padding of sequences."""

from tenon.nn.utils import rnn
from tenon.nn.utils.clipping import clip_grad_norm_, clip_grad_value_

__all__ = ["clip_grad_norm_", "clip_grad_value_", "rnn"]
