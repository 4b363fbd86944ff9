"""Fused optimizer steps: one op updates many parameters, and their state, in place.

The first operand holds the hyperparameters (`settings`). One row of operands per parameter follows:
its gradient, its value and its optimizer state. The hyperparameters are a tensor and not
attributes, so a change of learning rate needs no new kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tenon import _runtime
from tenon.core.arrays import WRITABLE, Array
from tenon.core.dtypes import FLOATS
from tenon.core.errors import DTypeError, ShapeError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.launch import execute
from tenon.dispatch.mutation import check_writable
from tenon.dispatch.primitive import Primitive
from tenon.dispatch.verify import max_abs_finite

T = TypeVar("T")


def _split_rows(operands: Sequence[T], width: int) -> list[Sequence[T]]:
    return [operands[start : start + width] for start in range(0, len(operands), width)]


class OptimizerUpdate(Primitive[None]):
    """An optimizer step, which overwrites every operand of each row except the gradient.

    Autograd does not record it. `row` maps the attributes to the names of a row's operands. Each
    operand has the parameter's shape, except "step", which is a scalar. No two rows may write to
    the same memory.
    """

    def __init__(self, row: Callable[..., Sequence[str]], function: Callable[..., Any]) -> None:
        super().__init__(
            function,
            self._infer_layouts,
            dtypes=FLOATS,
            terms=self._terms,
            host_operands=1,
            overwrites="state",
            on_empty="run",
            variadic_outputs=True,
        )
        self.row = row

    def written(self, operands: Sequence[T], attributes: dict[str, Any]) -> list[T]:
        """Return the operands that the op overwrites, which are all but the gradients."""
        written = list(operands)
        del written[:: len(self.row(**attributes))]
        return written

    def _infer_layouts(self, _: Layout, *operands: Layout, **attributes: Any) -> tuple[Layout, ...]:
        names = self.row(**attributes)
        for row in _split_rows(operands, len(names)):
            for name, layout in zip(names, row, strict=True):
                shape = () if name == "step" else row[1].shape
                if layout.shape != shape:
                    raise ShapeError(
                        f"a parameter of shape {row[1].shape} has a {name} of shape "
                        f"{layout.shape}, not {shape}. Make a new optimizer after changing shapes."
                    )
                if not layout.dtype.is_floating_point:
                    raise DTypeError(
                        f"a {name} is {layout.dtype.name}, but must be floating. Convert the model "
                        "with float()."
                    )
                if name != "gradient" and layout.overlaps_itself():
                    raise ShapeError(
                        f"several elements of a {name} share one address, as after expand(). "
                        "Use a clone() of it."
                    )
        return tuple(self.written(operands, attributes))

    def _terms(self, _: Array, *operands: Array, **attributes: Any) -> tuple[float, ...]:
        return tuple(map(max_abs_finite, self.written(operands, attributes)))

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> ResolvedCall:
        call = super().make_call(layouts, attributes)
        call.in_place = True
        return call

    def run(self, settings: Tensor, operands: Sequence[Tensor], **attributes: Any) -> None:
        """Run the op without converting each argument, since a model has hundreds of them."""
        inputs = [settings, *operands]
        outputs = self.written(operands, attributes)
        call = self.resolve(inputs, attributes)
        for x in outputs:
            if x._access != WRITABLE:
                check_writable(x)
        _runtime.mark_uncacheable()
        execute(call, inputs, outputs)
        set_version = _runtime.set_version
        for x in outputs:
            set_version(x, x.version + 1)

    def apply(self, arguments: dict[str, Any]) -> None:
        self.run(**arguments)

    def evaluate(self, arrays: Sequence[Array], attributes: dict[str, Any]) -> Sequence[Array]:
        return super().evaluate(arrays, attributes)[0]  # type: ignore[no-any-return]


def update(row: Callable[..., Sequence[str]]) -> Callable[[Callable[..., Any]], OptimizerUpdate]:
    """Declare an optimizer step from its NumPy reference, which returns a list of new values."""
    return functools.partial(OptimizerUpdate, row)


def _sgd_row(has_velocity: bool, **_: bool) -> Sequence[str]:
    return ["gradient", "parameter"] + ["momentum_buffer"] * has_velocity


@update(_sgd_row)
def _sgd_update(
    settings: Array, *operands: Array, has_velocity: bool, nesterov: bool, maximize: bool
) -> list[Array]:
    """Take one step of SGD, with or without momentum."""
    lr, momentum, dampening, decay = settings
    results = []
    for grad, value, *state in _split_rows(operands, len(_sgd_row(has_velocity))):
        direction = (-grad if maximize else grad) + (decay * value if decay else 0)
        if has_velocity:
            velocity = state[0] = momentum * state[0] + (1 - dampening) * direction
            direction = direction + momentum * velocity if nesterov else velocity
        results += [value - lr * direction, *state]
    return results


def _adam_row(amsgrad: bool, **_: bool) -> Sequence[str]:
    moments = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * amsgrad
    return ["gradient", "parameter", *moments, "step"]


@update(_adam_row)
def _adam_update(
    settings: Array, *operands: Array, amsgrad: bool, decoupled: bool, maximize: bool
) -> list[Array]:
    """Take one step of Adam. `decoupled` weight decay (AdamW) shrinks the parameter directly."""
    lr, beta1, beta2, epsilon, decay = settings
    results = []
    for grad, value, mean, square, *max_square, step in _split_rows(
        operands, len(_adam_row(amsgrad))
    ):
        grad = -grad if maximize else grad
        if decoupled:
            value = value * (1 - lr * decay)
        elif decay:
            grad = grad + decay * value
        mean = beta1 * mean + (1 - beta1) * grad
        square = beta2 * square + (1 - beta2) * grad**2
        max_square = [np.maximum(old, square) for old in max_square]
        step = step + 1
        second_moment = max_square[0] if amsgrad else square
        denominator = np.sqrt(second_moment / (1 - beta2**step)) + epsilon
        value = value - lr * mean / (1 - beta1**step) / denominator
        results += [value, mean, square, *max_square, step]
    return results
