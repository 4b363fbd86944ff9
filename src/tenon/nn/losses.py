"""Loss modules. Each applies the corresponding function of `tenon.nn.functional`.

PyTorch's deprecated `size_average` and `reduce` arguments are left out, so the arguments that
follow them in PyTorch are keyword-only here.
"""

from typing import ClassVar

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import accepts_numpy_keywords
from tenon.nn.builtin_module import BuiltinModule


class _Loss(BuiltinModule):
    _reductions: ClassVar[tuple[str, ...]] = ("mean", "sum", "none")

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = self._check_choice("reduction", reduction, self._reductions)


class _WeightedLoss(_Loss):
    weight: Tensor | None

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

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction)
        self.log_target = log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return ops.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


class CosineSimilarity(BuiltinModule):
    """Computes the cosine of the angle between `x1` and `x2` along `dim`."""

    @accepts_numpy_keywords
    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim = dim
        self.eps = eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return ops.cosine_similarity(x1, x2, self.dim, self.eps)
