"""Control flow and sizes that depend on tensor data. Outside a trace these are plain Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenon.core.dtypes import INTEGERS, DType, int64
from tenon.core.errors import DTypeError, ShapeError
from tenon.core.shapes import Shape
from tenon.core.symbols import DATA_SIZE_HINT
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.ops.concat_split import stack
from tenon.ops.creation import full, zeros

Tensors = tuple[Tensor, ...]
Branch = Callable[[], Sequence[Tensor]]
Body = Callable[[Tensor, Tensors], tuple[Tensor | None, Sequence[Tensor], Sequence[Tensor]]]

_MAX_SIZE = 1 << 40

# A function that finds the dtype and the shape of each value that a body scans. That takes a trace,
# so the tracer, which is a higher layer, registers the function.
ScanInference = Callable[[Body, Tensors], list[tuple[DType, Shape]]]
_infer_scanned_types: ScanInference | None = None


def register_scan_inference(function: ScanInference) -> ScanInference:
    global _infer_scanned_types
    _infer_scanned_types = function
    return function


def cond(predicate: Tensor, if_true: Branch, if_false: Branch) -> Tensors:
    """Return `if_true()` or `if_false()`. The branches' results must agree in dtype and rank."""
    if current.tracer and not current.tracer.is_literal(predicate):
        return current.tracer.cond(predicate, if_true, if_false)
    return tuple(if_true() if predicate else if_false())


def loop(
    body: Body, carried: Sequence[Tensor], count: int | Tensor | None, condition: Tensor | None
) -> tuple[Tensors, Tensors]:
    """Repeat `condition, carried, scanned = body(iteration, carried)`, at most `count` times.

    The loop runs while `condition` is true; None counts as true. It returns the final `carried`
    tensors, whose sizes may change between iterations, and each scanned output stacked along a new
    first dimension.
    """
    if current.tracer:
        return current.tracer.loop(body, tuple(carried), count, condition)
    final_carried, stacked = run_loop_eagerly(body, tuple(carried), count, condition)
    if stacked is None:
        # The body never ran, so trace it to learn the dtypes and shapes of its scanned outputs.
        assert _infer_scanned_types, "import tenon.graph.tracing.tracer before running a loop"
        specs = _infer_scanned_types(body, final_carried)
        stacked = tuple(zeros((0, *shape), dtype=dtype) for dtype, shape in specs)
    return final_carried, stacked


def run_loop_eagerly(
    body: Body, carried: Tensors, count: int | Tensor | None, condition: Tensor | None
) -> tuple[Tensors, Tensors | None]:
    """Run `loop` eagerly. The stacked outputs are None if the body never ran."""
    limit = None if count is None else int(count)
    rows: list[Sequence[Tensor]] = []
    while (limit is None or len(rows) < limit) and (condition is None or condition):
        iteration = full((), len(rows), dtype=int64)
        condition, next_carried, scanned = body(iteration, carried)
        carried = tuple(next_carried)
        rows.append(scanned)
    if not rows:
        return carried, None
    return carried, tuple(map(stack, zip(*rows, strict=True)))


def size_from(x: Tensor, hint: int = DATA_SIZE_HINT) -> Any:
    """Return the value of `x` as a size. In a trace this is a new symbol, traced as `hint`."""
    if x.dtype not in INTEGERS:
        raise DTypeError(f"a size must be an integer, got {x.dtype.name}. Convert it with long().")
    if current.tracer and not current.tracer.is_literal(x):
        return current.tracer.size_from(x, hint)
    size = int(x)
    if not 0 <= size <= _MAX_SIZE:
        raise ShapeError(
            f"{size} cannot be a size, which must be from 0 to 2^40. Check the inputs from which "
            "it is computed."
        )
    return size
