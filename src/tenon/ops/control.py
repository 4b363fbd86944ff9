"""Branches, loops and sizes that depend on data. Outside a trace they are plain Python."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from tenon.core.dtypes import INTEGERS, int64
from tenon.core.errors import DTypeError, ShapeError
from tenon.core.symbols import ODD_SIZE
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops.creation import full, zeros
from tenon.ops.joining import stack

Tensors = tuple[Tensor, ...]
Branch = Callable[[], Sequence[Tensor]]
Body = Callable[[Tensor, Tensors], tuple[Tensor | None, Sequence[Tensor], Sequence[Tensor]]]

_LARGEST_SIZE = 1 << 40


def cond(predicate: Tensor, if_true: Branch, if_false: Branch) -> Tensors:
    """The results of one branch. Those of the two agree in dtype and rank."""
    if current.tracer and not current.tracer.is_literal(predicate):
        return current.tracer.cond(predicate, if_true, if_false)
    return tuple(if_true() if predicate else if_false())


def loop(
    body: Body, carried: Sequence[Tensor], count: int | Tensor | None, condition: Tensor | None
) -> tuple[Tensors, Tensors]:
    """Repeat `go_on, carried, scanned = body(iteration, carried)`, at most `count` times.

    It starts if `condition` holds, and ends when `go_on` does not; None always holds. It gives the
    last `carried`, whose sizes may change, and each scanned value along a new first axis.
    """
    if current.tracer:
        return current.tracer.loop(body, tuple(carried), count, condition)
    finals, stacked = iterate(body, tuple(carried), count, condition)
    if stacked is None:
        # Only a trace can tell what a body would give without running it.
        rows = importlib.import_module("tenon.graph.tracer").scanned_by(body, finals)
        stacked = tuple(zeros((0, *shape), dtype=dtype) for dtype, shape in rows)
    return finals, stacked


def iterate(
    body: Body, carried: Tensors, count: int | Tensor | None, condition: Tensor | None
) -> tuple[Tensors, Tensors | None]:
    """`loop` on real tensors. With no iteration there is nothing to stack."""
    limit, rows = None if count is None else int(count), list[Sequence[Tensor]]()
    while (limit is None or len(rows) < limit) and (condition is None or condition):
        condition, following, scanned = body(full((), len(rows), dtype=int64), carried)
        carried = tuple(following)
        rows.append(scanned)
    return carried, tuple(map(stack, zip(*rows, strict=True))) if rows else None


def size_from(x: Tensor, hint: int = ODD_SIZE) -> Any:
    """The size that `x` holds. In a trace it is a fresh symbol, which is traced at `hint`."""
    if x.dtype not in INTEGERS:
        raise DTypeError(f"a size cannot be {x.dtype.name}. Convert it with long().")
    if current.tracer and not current.tracer.is_literal(x):
        return current.tracer.size_from(x, hint)
    if not 0 <= (size := int(x)) <= _LARGEST_SIZE:
        raise ShapeError(f"{size} cannot be a size. Give inputs that make it 0 to 2^40.")
    return size
