"""Loads the ops of `plugins/deepmd`, attaches their references, and differentiates `embed`."""

from __future__ import annotations

from typing import Any

from tenon.autograd.function import Function
from tenon.core.errors import PluginError
from tenon.core.tensor import Tensor
from tenon.md.references import REFERENCES
from tenon.ops.plugins import load_bundled

plugin: Any = load_bundled("deepmd")
if plugin is None:
    raise PluginError("this installation lacks libtenon_deepmd.so. Reinstall Tenon.")
for _name, _reference in REFERENCES.items():
    getattr(plugin, _name).decomposition = _reference


class Embed(Function):
    """The `embed` op with autograd.

    The gradients of `env` and of the weights are separate ops, so a traced graph contains only the
    one that it needs.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *inputs, ctx.attributes = args
        result, embeddings = plugin.embed(*inputs, **ctx.attributes)
        ctx.save_for_backward(*inputs, embeddings)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        *saved, embeddings = ctx.saved_tensors
        inputs = (*saved, *grads)
        needs_env, _, needs_weights, _ = ctx.needs_input_grad
        grad_env = _EmbedGradient.apply(*inputs, embeddings, ctx.attributes) if needs_env else None
        grad_weights = (
            plugin.embed_weight_gradient(*inputs, **ctx.attributes) if needs_weights else None
        )
        return grad_env, None, grad_weights, None


class _EmbedGradient(Function):
    """The gradient of `embed` with respect to `env`.

    Training on forces differentiates it again, with respect to the weights and the incoming
    gradient. It has no derivative with respect to `env`, since training never moves the atoms.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *inputs, ctx.attributes = args
        ctx.save_for_backward(*inputs[:-1])
        return plugin.embed_gradient(*inputs, **ctx.attributes)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        grad_weights, grad_grad = plugin.embed_second(*ctx.saved_tensors, *grads, **ctx.attributes)
        return None, None, grad_weights, grad_grad, None, None
