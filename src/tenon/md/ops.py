"""The ops of `plugins/deepmd`, with their references, and the gradients of `embed`."""

from __future__ import annotations

from typing import Any

from tenon.autograd.function import Function
from tenon.core.errors import PluginError
from tenon.core.tensor import Tensor
from tenon.md.references import REFERENCES
from tenon.ops.plugins import load_bundled

plugin: Any = load_bundled("deepmd")
if plugin is None:
    raise PluginError("this Tenon lacks its DeePMD plug-in. Install Tenon again.")
for _name, _reference in REFERENCES.items():
    getattr(plugin, _name).decomposition = _reference


class Embed(Function):
    """`embed`. Its two gradients are ops of their own, so that a graph keeps only what it needs."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *operands, ctx.attributes = args
        result, kept = plugin.embed(*operands, **ctx.attributes)
        ctx.save_for_backward(*operands, kept)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        *saved, kept = ctx.saved_tensors
        operands, needs = (*saved, *grads), ctx.needs_input_grad
        of_env = _EmbedGradient.apply(*operands, kept, ctx.attributes) if needs[0] else None
        of_weights = plugin.embed_weight_gradient(*operands, **ctx.attributes) if needs[2] else None
        return of_env, None, of_weights, None


class _EmbedGradient(Function):
    """It is differentiable as training on forces needs: in all but the atoms' positions."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *operands, ctx.attributes = args
        ctx.save_for_backward(*operands[:-1])
        return plugin.embed_gradient(*operands, **ctx.attributes)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        of_weights, of_grad = plugin.embed_second(*ctx.saved_tensors, *grads, **ctx.attributes)
        return None, None, of_weights, of_grad, None, None
