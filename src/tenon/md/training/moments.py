"""The plug-in's `moments` op, with its references and the derivatives that training needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tenon as tn
from tenon.autograd.function import Function
from tenon.core.tensor import Tensor
from tenon.md.ops import plugin

# The length of a Chebyshev series. It must equal `kTerms` in plugins/deepmd/moments.cpp.
NUM_TERMS = 16


class Moments(Function):
    """The `moments` op with autograd."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *inputs, ctx.sel = args
        ctx.save_for_backward(*inputs)
        return plugin.moments(*inputs, sel=ctx.sel)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _MomentsGradient.apply(*ctx.saved_tensors, *grads, ctx.sel), None, None


class _MomentsGradient(Function):
    """The gradient of `moments`.

    It is differentiable in the incoming gradient, but not in `env`.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        *inputs, ctx.sel = args
        ctx.save_for_backward(*inputs[:2])
        return plugin.moments_gradient(*inputs, sel=ctx.sel)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, None, plugin.moments_tangent(*ctx.saved_tensors, *grads, sel=ctx.sel), None


def _moments_reference(env: Tensor, pieces: Tensor, *, sel: Sequence[int]) -> Tensor:
    piece_types, lower, upper = pieces.unbind(1)
    x = env[..., :1]
    slot_types = [atom_type for atom_type, slots in enumerate(sel) for _ in range(slots)]
    # A type's first and last pieces also take the inputs beyond their bounds.
    padded_types = tn.tensor([-1.0, *piece_types.tolist(), -1.0])
    is_first = tn.tensor(piece_types.tolist()) != padded_types[:-2]
    is_last = tn.tensor(piece_types.tolist()) != padded_types[2:]
    is_inside = (is_first | (x >= lower)) & (is_last | (x < lower.roll(-1)))
    is_inside = is_inside & (tn.tensor(slot_types).unsqueeze(-1) == piece_types)
    u = tn.where(is_inside, 2 * (x - lower) / (upper - lower) - 1, 0.0).to(env.dtype)
    terms = [is_inside.to(env.dtype), u]
    while len(terms) < NUM_TERMS:
        terms.append(2 * u * terms[-1] - terms[-2])
    sums = env.transpose(1, 2) @ tn.stack(terms, -1).flatten(2) / env.shape[1]
    return sums.reshape(*sums.shape[:2], -1, NUM_TERMS)


@tn.enable_grad()
def _gradient_reference(env: Tensor, pieces: Tensor, grad: Tensor, *, sel: Sequence[int]) -> Tensor:
    env = env.detach().requires_grad_()
    grad_env: Tensor = tn.grad(
        _moments_reference(env, pieces, sel=sel), [env], [grad], create_graph=True
    )[0]
    return grad_env


@tn.enable_grad()
def _tangent_reference(
    env: Tensor, pieces: Tensor, direction: Tensor, *, sel: Sequence[int]
) -> Tensor:
    # The backward pass is linear in `grad`, so its gradient with respect to `grad` is the tangent.
    grad = tn.zeros(env.shape[0], 4, pieces.shape[0], NUM_TERMS, dtype=env.dtype).requires_grad_()
    tangent: Tensor = tn.grad(_gradient_reference(env, pieces, grad, sel=sel), [grad], [direction])[
        0
    ]
    return tangent


plugin.moments.decomposition = _moments_reference
plugin.moments_gradient.decomposition = _gradient_reference
plugin.moments_tangent.decomposition = _tangent_reference
