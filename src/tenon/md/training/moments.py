"""The plug-in's `moments`, with its references and the derivatives that training needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tenon as tn
from tenon.autograd.function import Function
from tenon.core.tensor import Tensor
from tenon.md.ops import plugin

TERMS = 16


class Moments(Function):
    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *operands, ctx.sel = args
        ctx.save_for_backward(*operands)
        return plugin.moments(*operands, sel=ctx.sel)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _Gradient.apply(*ctx.saved_tensors, *grads, ctx.sel), None, None


class _Gradient(Function):
    """It is differentiable in all but the atoms' positions."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *operands, ctx.sel = args
        ctx.save_for_backward(*operands[:2])
        return plugin.moments_gradient(*operands, sel=ctx.sel)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, None, plugin.moments_tangent(*ctx.saved_tensors, *grads, sel=ctx.sel), None


def _moments(env: Tensor, pieces: Tensor, *, sel: Sequence[int]) -> Tensor:
    kinds, lower, upper = pieces.unbind(1)
    x, types = env[..., :1], [kind for kind, slots in enumerate(sel) for _ in range(slots)]
    is_first, is_last = (
        tn.tensor(kinds.tolist()) != tn.tensor([-1.0, *kinds.tolist(), -1.0])[cut]
        for cut in (slice(-2), slice(2, None))
    )
    is_inside = (is_first | (x >= lower)) & (is_last | (x < lower.roll(-1)))
    is_inside = is_inside & (tn.tensor(types).unsqueeze(-1) == kinds)
    u = tn.where(is_inside, 2 * (x - lower) / (upper - lower) - 1, 0.0).to(env.dtype)
    terms = [is_inside.to(env.dtype), u]
    while len(terms) < TERMS:
        terms.append(2 * u * terms[-1] - terms[-2])
    sums = env.transpose(1, 2) @ tn.stack(terms, -1).flatten(2) / env.shape[1]
    return sums.reshape(*sums.shape[:2], -1, TERMS)


@tn.enable_grad()
def _gradient(env: Tensor, pieces: Tensor, grad: Tensor, *, sel: Sequence[int]) -> Tensor:
    env = env.detach().requires_grad_()
    of_env: Tensor = tn.grad(_moments(env, pieces, sel=sel), [env], [grad], create_graph=True)[0]
    return of_env


@tn.enable_grad()
def _tangent(env: Tensor, pieces: Tensor, direction: Tensor, *, sel: Sequence[int]) -> Tensor:
    # A gradient is linear in what arrives, so its own gradient is the derivative.
    grad = tn.zeros(env.shape[0], 4, pieces.shape[0], TERMS, dtype=env.dtype).requires_grad_()
    of_grad: Tensor = tn.grad(_gradient(env, pieces, grad, sel=sel), [grad], [direction])[0]
    return of_grad


plugin.moments.decomposition = _moments
plugin.moments_gradient.decomposition = _gradient
plugin.moments_tangent.decomposition = _tangent
