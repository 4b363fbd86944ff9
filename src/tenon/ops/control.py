"""Branches, loops and sizes that depend on data. Outside a trace they are plain Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenon.core.dtypes import int64
from tenon.core.tensor import Tensor
from tenon.ops.creation import full
from tenon.ops.joining import stack

Branch = Callable[[], Sequence[Tensor]]
Body = Callable[
    [Tensor, tuple[Tensor, ...]], tuple[Tensor | None, Sequence[Tensor], Sequence[Tensor]]
]


def cond(predicate: Tensor, if_true: Branch, if_false: Branch) -> tuple[Tensor, ...]:
    """The results of one branch. Those of the two agree in dtype and rank."""
    return tuple(if_true() if predicate else if_false())


def loop(
    body: Body, carried: Sequence[Tensor], count: int | Tensor | None, condition: Tensor | None
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Repeat `go_on, carried, scanned = body(iteration, carried)`, at most `count` times.

    It gives the last `carried`, and each scanned value stacked along a new first axis.
    """
    carried, rows = tuple(carried), list[Sequence[Tensor]]()
    limit = None if count is None else int(count)
    while (limit is None or len(rows) < limit) and (condition is None or condition):
        condition, following, scanned = body(full((), len(rows), dtype=int64), carried)
        carried = tuple(following)
        rows.append(scanned)
    if not rows:
        scanned = body(full((), 0, dtype=int64), carried)[2]
        return carried, tuple(x.new_zeros((0, *x.shape)) for x in scanned)
    return carried, tuple(stack(column) for column in zip(*rows, strict=True))


def size_from(x: Tensor, hint: int) -> Any:
    """The size that `x` holds. In a trace it is a fresh symbol, which is traced at `hint`."""
    return int(x)
