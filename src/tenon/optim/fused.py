"""The base of the optimizers whose step is one fused op for each parameter group."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenon.autograd import enable_grad
from tenon.core.arrays import copy_to_tensor
from tenon.core.dtypes import compute_dtype, float64
from tenon.core.errors import TenonError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops import zeros_like
from tenon.optim.optimizer import Optimizer, ParamGroup

# Turning one of these options on or off changes a step's graph. The other options are its inputs.
_GRAPH_OPTIONS = (
    "amsgrad",
    "dampening",
    "decoupled_weight_decay",
    "maximize",
    "momentum",
    "nesterov",
)


class FusedOptimizer(Optimizer):
    """An optimizer whose step can be compiled. A subclass defines `_update` for one group."""

    _is_traceable = True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        try:
            for group in self.param_groups:
                active = [x for x in group["params"] if x.grad is not None and x._layout.numel]
                # Parameters on one storage may overlap, and must then be updated one at a time.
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
        """List everything that a traced step depends on, except the hyperparameters' values."""
        parts: list[Any] = [*self.state, *self._parameters()]
        parts += itertools.chain.from_iterable(map(dict.values, self.state.values()))
        for group in self.param_groups:
            parts += group, len(group["params"])
            parts += map(bool, map(group.get, _GRAPH_OPTIONS))
        return parts

    def _update(self, group: ParamGroup, params: list[Tensor]) -> None:
        raise NotImplementedError


def hyperparameter_tensor(get_values: Callable[[], Sequence[float]]) -> Tensor:
    """Pack a step's hyperparameters into a tensor. A compiled step reads them at every call."""
    # If the traced function changes a hyperparameter after the step, the step keeps using the value
    # that it saw in the trace. These are those values, by index.
    overrides: dict[int, float] = {}

    def fetch() -> Tensor:
        numbers = [float(value) for value in get_values()]
        for index, number in overrides.items():
            numbers[index] = number
        return copy_to_tensor(np.array(numbers), float64)

    if not current.tracer:
        return fetch()
    values_at_step = list(get_values())

    def find_overrides() -> None:
        for index, (old, new) in enumerate(zip(values_at_step, get_values(), strict=True)):
            if old is not new and old != new:
                overrides[index] = float(old)

    current.tracer.on_return.append(find_overrides)
    return current.tracer.add_fetched_input(fetch, "settings")


def new_accumulator(x: Tensor) -> Tensor:
    """Zeros like `x`, in at least float32, since a half type would round small increments away."""
    return zeros_like(x, dtype=compute_dtype(x.dtype))
