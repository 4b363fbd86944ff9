"""Loads the ops of `plugins/deepmd`, attaches their references, and adds autograd to some."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tenon.autograd.function import Function
from tenon.core.errors import PluginError
from tenon.core.tensor import Tensor
from tenon.md.angle_references import ANGLE_REFERENCES
from tenon.md.mixed_references import MIXED_REFERENCES
from tenon.md.references import REFERENCES
from tenon.md.series import NUM_TERMS
from tenon.ops.plugins import load_bundled

plugin: Any = load_bundled("deepmd")
if plugin is None:
    raise PluginError("this installation lacks libtenon_deepmd.so. Reinstall Tenon.")
for _name, _reference in (REFERENCES | ANGLE_REFERENCES | MIXED_REFERENCES).items():
    getattr(plugin, _name).decomposition = _reference


class EmbeddingOps(NamedTuple):
    """An embedding op and its three gradient ops. Their first inputs are env, counts and weights.

    `forward` returns the result, and a tensor that `gradient` takes as its last input.
    """

    forward: Callable[..., tuple[Tensor, Tensor]]
    gradient: Callable[..., Tensor]
    weight_gradient: Callable[..., Tensor]
    second: Callable[..., tuple[Tensor, Tensor]]
    # Whether the other two gradient ops also take that tensor, after the incoming gradient.
    shares_kept: bool = False


def _series_forward(*inputs: Tensor, **attributes: Any) -> tuple[Tensor, Tensor]:
    return plugin.embed_series(*inputs, **attributes), inputs[2].transpose(1, 2).contiguous()


def _gated_series_forward(*inputs: Tensor, **attributes: Any) -> tuple[Tensor, Tensor]:
    weights, count = inputs[2], inputs[4].shape[0]
    coefficients = weights.narrow(0, 0, count * NUM_TERMS).unflatten(0, (count, NUM_TERMS))
    transpose = coefficients.transpose(1, 2).contiguous()
    return plugin.embed_gated_series(*inputs, **attributes), transpose


NET_OPS = EmbeddingOps(
    plugin.embed, plugin.embed_gradient, plugin.embed_weight_gradient, plugin.embed_second
)
SERIES_OPS = EmbeddingOps(
    _series_forward,
    plugin.embed_series_gradient,
    plugin.embed_series_weight_gradient,
    plugin.embed_series_second,
)
GATED_SERIES_OPS = EmbeddingOps(
    _gated_series_forward,
    plugin.embed_gated_series_gradient,
    plugin.embed_gated_series_weight_gradient,
    plugin.embed_gated_series_second,
)
ATTENTION_OPS = EmbeddingOps(
    plugin.embed_attention,
    plugin.embed_attention_gradient,
    plugin.embed_attention_weight_gradient,
    plugin.embed_attention_second,
    shares_kept=True,
)


class Embed(Function):
    """An embedding op with autograd. Its arguments are the `EmbeddingOps`, attributes and inputs.

    The gradients of `env` and of the weights are separate ops, so a traced graph contains only the
    one that it needs.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        ctx.ops, ctx.attributes, *inputs = args
        result, kept = ctx.ops.forward(*inputs, **ctx.attributes)
        ctx.save_for_backward(*inputs, kept)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        *saved, kept = ctx.saved_tensors
        inputs = (*saved, *grads)
        needs_env, _, needs_weights, *others = ctx.needs_input_grad[2:]
        grad_env = grad_weights = None
        if needs_env:
            grad_env = _EmbedGradient.apply(ctx.ops, ctx.attributes, *inputs, kept)
        if needs_weights:
            shared = [kept] if ctx.ops.shares_kept else []
            grad_weights = ctx.ops.weight_gradient(*inputs, *shared, **ctx.attributes)
        return None, None, grad_env, None, grad_weights, *[None] * len(others)


class _EmbedGradient(Function):
    """The gradient of an embedding op with respect to `env`.

    Training on forces differentiates it again, with respect to the weights and the incoming
    gradient. It has no derivative with respect to `env`, since training never moves the atoms.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        ctx.ops, ctx.attributes, *inputs = args
        ctx.save_for_backward(*inputs)
        return ctx.ops.gradient(*inputs, **ctx.attributes)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        *saved, kept = ctx.saved_tensors
        shared = [kept] if ctx.ops.shares_kept else []
        grad_weights, grad_grad = ctx.ops.second(*saved, *shared, *grads, **ctx.attributes)
        _env, _counts, _weights, *others, _grad = saved
        return None, None, None, None, grad_weights, *[None] * len(others), grad_grad, None
