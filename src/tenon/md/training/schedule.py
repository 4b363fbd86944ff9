"""The learning rate schedule."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class LearningRateSchedule:
    """The `learning_rate` section of the input file, under DeePMD-kit's key names."""

    type: str
    start_lr: float
    stop_lr: float
    decay_steps: int
    decay_rate: float | None
    smooth: bool
    warmup_steps: int
    warmup_ratio: float
    warmup_start_factor: float
    scale_by_worker: str

    def rate(self, step: int, steps: int) -> float:
        """Returns the learning rate for a single rank, after `step` of `steps` steps."""
        warmup = self.warmup_steps or int(self.warmup_ratio * steps)
        if step < warmup:
            start = self.warmup_start_factor
            return self.start_lr * (start + (1 - start) * step / warmup)
        step -= warmup
        steps = max(steps - warmup, 1)
        if self.type == "cosine":
            fraction = (1 + math.cos(math.pi * step / steps)) / 2
            return self.stop_lr + (self.start_lr - self.stop_lr) * fraction
        period = self.decay_steps
        if period >= steps and self.decay_rate is None:
            # DeePMD-kit shortens a `decay_steps` that is as long as the run in this way.
            period = 100 if steps // 10 > 100 else steps // 100 + 1
        factor = self.decay_rate or (self.stop_lr / self.start_lr) ** (period / steps)
        periods = step / period if self.smooth else step // period
        return max(self.start_lr * math.pow(factor, periods), self.stop_lr)

    def scale(self, ranks: int) -> float:
        """Returns the factor on the learning rate when `ranks` ranks train together."""
        return math.pow(ranks, {"linear": 1, "sqrt": 0.5, "none": 0}[self.scale_by_worker])
