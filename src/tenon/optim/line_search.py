"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6).

It extends the step until an interval must hold an acceptable one, and then shrinks that interval by
cubic interpolation. The constants and the safeguards have PyTorch's values, so the steps are equal.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from tenon.core.tensor import Tensor

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
# The search ends when the ends of the interval differ by less than this in every parameter.
_MIN_PARAMETER_CHANGE = 1e-9


class Trial(NamedTuple):
    """The loss, the gradient, and the derivative along the line, at one step length."""

    step: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Trial, b: Trial, lower: float, upper: float) -> float:
    """The minimum of the cubic through two trials, clamped. Without one, the bounds' midpoint."""
    left, right = (a, b) if a.step <= b.step else (b, a)
    width = right.step - left.step
    try:
        d1 = left.slope + right.slope - 3 * (right.loss - left.loss) / width
        d2 = math.sqrt(d1 * d1 - left.slope * right.slope)
        step = right.step - width * (right.slope + d2 - d1) / (right.slope - left.slope + 2 * d2)
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return (lower + upper) / 2 if math.isnan(step) else min(max(step, lower), upper)


class StrongWolfeSearch:
    """One search from `start`. `direction_size` is the direction's largest absolute element."""

    def __init__(
        self,
        evaluate: Callable[[float], Trial],
        start: Trial,
        direction_size: float,
        max_extra_trials: int,
    ) -> None:
        self._evaluate = evaluate
        self._start = start
        self._direction_size = direction_size
        self._trials_left = max_extra_trials

    def run(self, first_step: float) -> Trial:
        """Return an acceptable trial, or the best one if the evaluations run out."""
        previous, trial = self._start, self._evaluate(first_step)
        extensions = 0
        while self._trials_left > 0:
            if not self._decreases(trial) or (extensions > 1 and trial.loss >= previous.loss):
                return self._zoom(previous, trial)
            if self._is_flat(trial):
                return trial
            if trial.slope >= 0:
                return self._zoom(previous, trial)
            shortest = trial.step + 0.01 * (trial.step - previous.step)
            step = _cubic_minimum(previous, trial, shortest, 10 * trial.step)
            previous, trial = trial, self._try(step)
            extensions += 1
        return self._zoom(self._start, trial)

    def _try(self, step: float) -> Trial:
        self._trials_left -= 1
        return self._evaluate(step)

    def _decreases(self, trial: Trial) -> bool:
        start = self._start
        return trial.loss <= start.loss + _SUFFICIENT_DECREASE * trial.step * start.slope

    def _is_flat(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * self._start.slope

    def _zoom(self, best: Trial, other: Trial) -> Trial:
        """Shrink the interval between two trials. `best` is the end with the lower loss."""
        was_near_end = False
        while True:
            if other.loss < best.loss:
                best, other = other, best
            lower, upper = sorted((best.step, other.step))
            is_tiny = (upper - lower) * self._direction_size < _MIN_PARAMETER_CHANGE
            if is_tiny or self._trials_left <= 0:
                return best
            step = _cubic_minimum(best, other, lower, upper)
            # A step near an end shrinks the interval little, so it is not allowed twice in a row.
            margin = 0.1 * (upper - lower)
            is_near_end = min(step - lower, upper - step) < margin
            if is_near_end and (was_near_end or not lower < step < upper):
                step = min(max(step, lower + margin), upper - margin)
                is_near_end = False
            was_near_end = is_near_end
            trial = self._try(step)
            if not self._decreases(trial) or trial.loss >= best.loss:
                other = trial
            elif self._is_flat(trial):
                return trial
            else:
                if trial.slope * (other.step - best.step) >= 0:
                    other = best
                best = trial
