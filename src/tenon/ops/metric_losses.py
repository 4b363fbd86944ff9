"""Losses on pairs and triplets, with which embeddings and rankings are learned."""

from __future__ import annotations

from tenon.core.dtypes import FLOATS
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.samples import Sample, data, indices
from tenon.ops.comparison import _where
from tenon.ops.losses import _apply_reduction, _loss_options, _widen


def _check_ranks(*tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        raise ShapeError(
            f"the inputs have the shapes {[x.shape for x in tensors]}, but must have the same "
            "number of dimensions. Reshape them."
        )


@composite(home="functional", dtypes=FLOATS, samples=[Sample(data(3, 4), data(4), 1)])
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Return the `p`-norm of `x1 - x2 + eps` along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@composite(**_loss_options(Sample(data(3, 4), data(3, 4), data(3, 4), swap=True)))
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Return `max(d(anchor, positive) - d(anchor, negative) + margin, 0)`, for the `p`-norm `d`.

    With `swap`, the negative's distance is to the nearer of the anchor and the positive.
    """
    _check_ranks(anchor, positive, negative)
    dtype, (anchor, positive, negative) = _widen(anchor, positive, negative)
    near = pairwise_distance(anchor, positive, p, eps)
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    return _apply_reduction((near - far + margin).clamp(min=0), reduction, dtype)


@composite(**_loss_options(Sample(data(5), data(5), data(5), 0.5)))
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Return `max(margin - target * (input1 - input2), 0)`, for a `target` of 1 or -1."""
    _check_ranks(input1, input2, target)
    dtype, (input1, input2, target) = _widen(input1, input2, target)
    return _apply_reduction((margin - target * (input1 - input2)).clamp(min=0), reduction, dtype)


@composite(**_loss_options(Sample(data(3, 4), data(3, 4), indices(3, below=2))))
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Return `1 - cosine` where `target` is 1, and `max(cosine - margin, 0)` where it is -1."""
    _check_ranks(input1, input2, target.unsqueeze(-1))
    dtype, (a, b) = _widen(input1, input2)
    squared_norms = (a.square().sum(-1) + 1e-12) * (b.square().sum(-1) + 1e-12)
    cosine = (a * b).sum(-1) / squared_norms.sqrt()
    losses = _where(
        target == 1, 1 - cosine, _where(target == -1, (cosine - margin).clamp(min=0), 0)
    )
    return _apply_reduction(losses, reduction, dtype)
