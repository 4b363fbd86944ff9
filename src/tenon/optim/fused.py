"""Optimizers whose step is one op for each group of parameters."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenon.autograd import enable_grad
from tenon.core.arrays import tensor_from
from tenon.core.dtypes import float64, widened
from tenon.core.errors import TenonError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops import zeros_like
from tenon.optim.optimizer import Group, Optimizer

# The options whose truth decides which graph a step is. The others are inputs of that graph.
_SWITCHES = ("amsgrad", "dampening", "decoupled_weight_decay", "maximize", "momentum", "nesterov")


class FusedOptimizer(Optimizer):
    _is_traceable = True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        try:
            for group in self.param_groups:
                active = [x for x in group["params"] if x.grad is not None and x._layout.numel]
                # Parameters on one storage may overlap, and must then be updated in turn.
                if len({x._storage_id for x in active}) < len(active):
                    for x in active:
                        self._update(group, [x])
                elif active:
                    self._update(group, active)
        except TenonError as error:
            error.op = error.op or type(self).__name__
            raise
        if current.tracer:
            current.tracer.watch(self._list_traced_state, "the state of an optimizer")
        return loss

    def _list_traced_state(self) -> list[Any]:
        """Everything that a traced step depends on, apart from the values of its settings."""
        parts: list[Any] = [*self.state, *self._parameters()]
        parts += itertools.chain.from_iterable(map(dict.values, self.state.values()))
        for group in self.param_groups:
            parts += group, len(group["params"])
            parts += map(bool, map(group.get, _SWITCHES))
        return parts

    def _update(self, group: Group, params: list[Tensor]) -> None:
        raise NotImplementedError


def settings(values: Callable[[], Sequence[float]]) -> Tensor:
    """The operand that holds a step's numbers. A compiled step asks for them again at each call."""
    # The numbers that the traced function itself changes after the step, by their index.
    overrides: dict[int, float] = {}

    def fetch() -> Tensor:
        numbers = [float(value) for value in values()]
        for index, number in overrides.items():
            numbers[index] = number
        return tensor_from(np.array(numbers), float64)

    if not current.tracer:
        return fetch()
    at_step = list(values())

    def find_overrides() -> None:
        for index, (old, new) in enumerate(zip(at_step, values(), strict=True)):
            if old is not new and old != new:
                overrides[index] = float(old)

    current.tracer.on_return.append(find_overrides)
    return current.tracer.fetched(fetch, "settings")


def new_average(x: Tensor) -> Tensor:
    """Zeros for a running average. A half type would round its small increments away."""
    return zeros_like(x, dtype=widened(x.dtype))
