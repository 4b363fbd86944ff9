"""Loss modules. Each applies the corresponding function of `tenon.nn.functional`.

PyTorch's deprecated `size_average` and `reduce` are accepted only as keywords, so the arguments
that follow them in PyTorch are keyword-only here.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import accepts_legacy_reduction, accepts_numpy_keywords
from tenon.nn.builtin_module import BuiltinModule


class _Loss(BuiltinModule):
    _reductions: ClassVar[tuple[str, ...]] = ("mean", "sum", "none")

    @accepts_legacy_reduction
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = self._check_choice("reduction", reduction, self._reductions)


class _WeightedLoss(_Loss):
    weight: Tensor | None

    @accepts_legacy_reduction
    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.register_buffer("weight", weight)


class L1Loss(_Loss):
    """Computes the absolute error `abs(input - target)`.

    `reduction` is "mean", "sum" or "none".
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.l1_loss(input, target, reduction=self.reduction)


class MSELoss(_Loss):
    """Computes the squared error `(input - target)**2`.

    `reduction` is "mean", "sum" or "none".
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.mse_loss(input, target, reduction=self.reduction)


class SmoothL1Loss(_Loss):
    """Computes a loss that is quadratic for small errors and linear for large ones.

    For an absolute error `d`, it is `0.5 * d**2 / beta` below `beta`, and `d - 0.5 * beta` above.
    """

    @accepts_legacy_reduction
    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.beta = beta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class HuberLoss(_Loss):
    """Computes a loss that is quadratic for small errors and linear for large ones.

    For an absolute error `d`, it is `0.5 * d**2` below `delta`, and `delta * (d - 0.5 * delta)`
    above.
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.huber_loss(input, target, self.reduction, self.delta)


class NLLLoss(_WeightedLoss):
    """Computes the negative log-likelihood from log-probabilities and target class indices.

    `weight` holds a weight for each class. Targets equal to `ignore_index` are skipped.
    """

    @accepts_legacy_reduction
    def __init__(
        self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class CrossEntropyLoss(_WeightedLoss):
    """Computes the cross entropy between logits of shape (batch, classes, ...) and a target.

    The target holds class indices or class probabilities. `weight` holds a weight for each class,
    and targets equal to `ignore_index` are skipped. `label_smoothing` mixes that fraction of the
    uniform distribution into the target.
    """

    @accepts_legacy_reduction
    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.ignore_index = ignore_index
        self.label_smoothing = self._check_probability("label_smoothing", label_smoothing)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class BCELoss(_WeightedLoss):
    """Computes the binary cross entropy between predicted and target probabilities."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """Computes the binary cross entropy from logits, more stably than a sigmoid and `BCELoss`.

    `pos_weight` scales the loss of the positive examples of each class.
    """

    pos_weight: Tensor | None

    @accepts_legacy_reduction
    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(weight, reduction=reduction)
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class KLDivLoss(_Loss):
    """Computes the Kullback-Leibler divergence `target * (log(target) - input)`.

    The input holds log-probabilities, and so does the target if `log_target` is set.
    `reduction="batchmean"` gives the mathematical divergence, averaged over the batch.
    """

    _reductions = (*_Loss._reductions, "batchmean")

    @accepts_legacy_reduction
    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.log_target = log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


class _PairLoss(_Loss):
    _op: ClassVar[Callable[..., Tensor]]

    @accepts_legacy_reduction
    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return self._op(input1, input2, target, self.margin, reduction=self.reduction)


class MarginRankingLoss(_PairLoss):
    """Computes `max(margin - target * (input1 - input2), 0)`, for a target of 1 or -1."""

    _op = ops.margin_ranking_loss


class CosineEmbeddingLoss(_PairLoss):
    """Computes `1 - cosine` where the target is 1, and `max(cosine - margin, 0)` where it is -1."""

    _op = ops.cosine_embedding_loss


class TripletMarginLoss(_Loss):
    """Penalises a negative that is not `margin` further from the anchor than the positive is."""

    @accepts_legacy_reduction
    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.margin = margin
        self.p = p
        self.eps = eps
        self.swap = swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        settings = self.margin, self.p, self.eps, self.swap
        return ops.triplet_margin_loss(
            anchor, positive, negative, *settings, reduction=self.reduction
        )


class CTCLoss(_Loss):
    """Computes the connectionist temporal classification loss, as `functional.ctc_loss` does."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction=reduction)
        self.blank = blank
        self.zero_infinity = zero_infinity

    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | Sequence[int],
        target_lengths: Tensor | Sequence[int],
    ) -> Tensor:
        settings = self.blank, self.reduction, self.zero_infinity
        return ops.ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings)


class PairwiseDistance(BuiltinModule):
    """Computes the `p`-norm of `x1 - x2 + eps` along the last dimension."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.p = p
        self.eps = eps
        self.keepdim = keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return ops.pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)


class CosineSimilarity(BuiltinModule):
    """Computes the cosine of the angle between `x1` and `x2` along `dim`."""

    @accepts_numpy_keywords
    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim = dim
        self.eps = eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return ops.cosine_similarity(x1, x2, self.dim, self.eps)
