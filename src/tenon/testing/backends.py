"""Steering which kernel runs."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tenon.core.arrays import array_of, fill
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.flags import changed_flags
from tenon.dispatch.launch import Outcome, intercepting


def backend(
    name: Literal["onednn", "native", "reference"],
) -> contextlib.AbstractContextManager[None]:
    """Within a block, give a backend every op that it can run, even where another is faster."""
    if name not in ("onednn", "native", "reference"):
        raise ArgumentError(f"there is no backend {name!r}. Use 'onednn', 'native' or 'reference'.")
    onednn = name == "onednn"
    return changed_flags(use_onednn=onednn, ignore_cost=onednn, reference=name == "reference")


class _Override:
    depth = 2

    def __init__(self, op: str, kernel: Callable[..., Any]) -> None:
        self.op, self.kernel = op, kernel

    def __call__(
        self,
        call: Call,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        proceed: Callable[[], Outcome],
    ) -> Outcome:
        if call.name != self.op or not call.kernel:
            return proceed()
        results = self.kernel(*(array_of(x).copy() for x in inputs), **call.attributes)
        for x, array in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            fill(x, array)
        return Outcome(call.backend, call.reason)


def override_kernel(op: str, kernel: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Within a block, run `kernel` in the place of the backends' for `op`, as a profile names it.

    It takes the operands as NumPy arrays and the attributes by name, and returns the output.
    """
    return intercepting(_Override(op, kernel))
