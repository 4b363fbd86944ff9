"""What all ranks do together. Each must make the same calls, in the same order."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from tenon.autograd.modes import no_grad
from tenon.core import dtypes
from tenon.core.arrays import array_of
from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError, DTypeError, TraceError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.writes import check_writable
from tenon.distributed.job import Job, current_job, size
from tenon.distributed.transfers import _all_reduce, new_ticket

T = TypeVar("T")

_OPS = ("sum", "mean", "max", "min")
# MPI counts in 32 bits.
_MOST_BYTES = 1 << 30


@no_grad()
def all_reduce(x: T, op: Literal["sum", "mean", "max", "min"] = "sum") -> T:
    """Combine `x` over the ranks, and return it. A tensor or an array is changed in place.

    Autograd does not record it. A Python number gives a number.

    >>> tn.distributed.all_reduce(tensor([1.0, 2.0]), "mean")
    tensor([1., 2.])
    """
    if op not in _OPS:
        raise ArgumentError(f"all_reduce: op is {op!r}. Use one of {', '.join(_OPS)}.")
    if isinstance(x, int | float | np.generic):
        job = _together("all_reduce", 0, f"({op}) of a number")
        numbers = np.array(job.ranks.allgather(x) if job else [x])
        return getattr(numbers, op)().item()  # type: ignore[no-any-return]
    if not isinstance(x, Tensor | np.ndarray):
        raise ArgumentError(f"all_reduce: got a {type(x).__name__}. Give a tensor or a number.")
    target = asarray(x)
    if op == "mean" and not target.is_floating_point():
        raise DTypeError(f"all_reduce: {target.dtype.name} cannot hold a mean. Use float() first.")
    check_writable(target)
    if size() > 1:
        target.copy_(_reduced(target.cpu(), op))
        if isinstance(x, np.ndarray) and not np.may_share_memory(x, target.numpy()):
            x[...] = target.numpy()
    return x


def _reduced(x: Tensor, op: str) -> Tensor:
    action = f"all_reduce({op})"
    if not x.is_floating_point():
        return _exchanged(x.long(), op, action)
    x = x.to(dtypes.widened(x.dtype))
    if op in ("sum", "mean"):
        return _exchanged(x, "sum", action) / (size() if op == "mean" else 1)
    # MPI's max and min may drop a NaN.
    has_nan = _exchanged(x.isnan().byte(), "max", action).bool()
    return _exchanged(x, op, action).masked_fill(has_nan, np.nan)


def _exchanged(x: Tensor, op: str, action: str) -> Tensor:
    result: Tensor = _all_reduce(new_ticket(), x, op, action)[1]
    return result


def _together(name: str, root: int = 0, detail: str = "") -> Job | None:
    if not isinstance(root, int | np.integer) or not 0 <= root < size():
        raise ArgumentError(f"{name}: there is no rank {root!r}. Use one from 0 to {size() - 1}.")
    if current.tracer:
        raise TraceError(f"{name}: a graph cannot hold it. Call it outside the compiled function.")
    if job := current_job():
        job.announce(f"{name}{detail}")()
    return job


def broadcast(x: T, src: int = 0) -> T:
    """The `x` of rank `src`. A tensor is changed in place. Anything else is pickled, and returned.

    >>> tn.distributed.broadcast({"step": 7})
    {'step': 7}
    """
    if not isinstance(x, Tensor):
        job = _together("broadcast", src, f" from rank {src} of an object")
        return job.ranks.bcast(x, src) if job else x
    if job := _together("broadcast", src, f" from rank {src} of {x._layout}"):
        with no_grad():
            values = broadcast_values(job, [x], src)
            if job.rank != src:
                x.copy_(values[0])
    return x


def broadcast_values(job: Job, tensors: Sequence[Tensor], src: int = 0) -> list[Tensor]:
    """Copies of what `tensors` hold on rank `src`, which travel as one message."""
    # The padding keeps each one aligned.
    ends = np.cumsum([0, *(-(-x.nbytes // 8) * 8 for x in tensors)])
    message = np.zeros(ends[-1], np.uint8)
    arrays = [
        message[start : start + x.nbytes].view(x.dtype.numpy).reshape(x.shape)
        for x, start in zip(tensors, ends, strict=False)
    ]
    if job.rank == src:
        for x, array in zip(tensors, arrays, strict=True):
            array[...] = array_of(x)
    for start in range(0, len(message), _MOST_BYTES):
        job.wait(job.ranks.Ibcast(message[start : start + _MOST_BYTES], src))
    return [asarray(array) for array in arrays]


def gather(x: T, dst: int = 0) -> list[T] | None:
    """On rank `dst`, the `x` of each rank, in order; elsewhere None. Shapes may differ.

    >>> tn.distributed.gather(0.5)
    [0.5]
    """
    own: Any = x.detach() if isinstance(x, Tensor) else x
    if job := _together("gather", dst, f" to rank {dst}"):
        return job.ranks.gather(own, dst)  # type: ignore[no-any-return]
    return [copy.deepcopy(own)]


def barrier() -> None:
    """Wait until every rank has come here."""
    _together("barrier")
