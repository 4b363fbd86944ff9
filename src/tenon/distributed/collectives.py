"""Collective operations. Every rank must make the same calls in the same order."""

import copy
import enum
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tenon.autograd.grad_mode import no_grad
from tenon.core import dtypes
from tenon.core.arrays import as_numpy
from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError, DTypeError, ShapeError, TraceError, describe_type
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.mutation import check_writable
from tenon.distributed.job import MpiJob, current_job, rank, size
from tenon.distributed.process_group import ProcessGroup, check_group
from tenon.distributed.transfers import _all_reduce, new_token

T = TypeVar("T")

# MPI's element counts are 32-bit integers, so a longer message is sent in pieces.
_MAX_MESSAGE_BYTES = 1 << 30


class ReduceOp(enum.StrEnum):
    """PyTorch's names for the reductions, which equal the strings."""

    SUM = "sum"
    AVG = "mean"
    MAX = "max"
    MIN = "min"


class Work:
    """The result of a collective with `async_op=True`. It has always finished."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


@no_grad()
def all_reduce(
    x: T, op: str = "sum", group: ProcessGroup | None = None, async_op: bool = False
) -> T:
    """Reduce `x` over all ranks, and return it. A tensor or an array is changed in place.

    Autograd does not record the reduction. If `x` is a Python number, so is the result. With
    `async_op`, the result is an object with a `wait` method instead.

    >>> tn.distributed.all_reduce(tensor([1.0, 2.0]), "mean")
    tensor([1., 2.])
    """
    check_group("all_reduce", group)
    if op not in list(ReduceOp):
        raise ArgumentError(f"all_reduce: op is {op!r}. Use one of {', '.join(ReduceOp)}.")
    op = str(op)
    if async_op:
        all_reduce(x, op)
        return Work()  # type: ignore[return-value]
    if isinstance(x, int | float | np.generic):
        job = _begin_collective("all_reduce", 0, f"({op}) of a number")
        numbers = np.array(job.comm.allgather(x) if job else [x])
        return getattr(numbers, op)().item()  # type: ignore[no-any-return]
    if not isinstance(x, Tensor | np.ndarray):
        raise ArgumentError(
            f"all_reduce: got {describe_type(x)}. Pass a tensor, an array or a number."
        )
    target = asarray(x)
    if op == "mean" and not target.is_floating_point():
        raise DTypeError(f"all_reduce: {target.dtype.name} cannot hold a mean. Use float() first.")
    check_writable(target)
    if size() > 1:
        target.copy_(_reduce_tensor(target.cpu(), op))
        if isinstance(x, np.ndarray) and not np.may_share_memory(x, target.numpy()):
            x[...] = target.numpy()
    return x


def reduce(x: Tensor, dst: int, op: str = "sum", group: ProcessGroup | None = None) -> None:
    """Reduce the tensor `x` over all ranks, in place on rank `dst` alone."""
    _begin_collective("reduce", dst, f" to rank {dst}")
    all_reduce(x if rank() == dst else x.detach().clone(), op, group)


def _reduce_tensor(x: Tensor, op: str) -> Tensor:
    """Reduce `x` over the ranks in a dtype that MPI supports."""
    action = f"all_reduce({op})"
    if not x.is_floating_point():
        return _run_all_reduce(x.long(), op, action)
    x = x.to(dtypes.compute_dtype(x.dtype))
    if op in ("sum", "mean"):
        return _run_all_reduce(x, "sum", action) / (size() if op == "mean" else 1)
    # MPI's max and min may drop a NaN.
    has_nan = _run_all_reduce(x.isnan().byte(), "max", action).bool()
    return _run_all_reduce(x, op, action).masked_fill(has_nan, np.nan)


def _run_all_reduce(x: Tensor, op: str, action: str) -> Tensor:
    result: Tensor = _all_reduce(new_token(), x, op, action)[1]
    return result


def _begin_collective(name: str, root: int = 0, detail: str = "") -> MpiJob | None:
    """Check that all ranks are at this collective. Return the job, or None for a single process."""
    if not isinstance(root, int | np.integer) or not 0 <= root < size():
        raise ArgumentError(f"{name}: there is no rank {root!r}. Use one from 0 to {size() - 1}.")
    if current.tracer:
        raise TraceError(
            f"{name}: this collective cannot be traced. Call it outside the compiled function."
        )
    if job := current_job():
        job.announce(f"{name}{detail}")()
    return job


def broadcast(x: T, src: int = 0, group: ProcessGroup | None = None) -> T:
    """Return rank `src`'s `x` on every rank. A tensor is overwritten; other values are pickled.

    >>> tn.distributed.broadcast({"step": 7})
    {'step': 7}
    """
    check_group("broadcast", group)
    if not isinstance(x, Tensor):
        job = _begin_collective("broadcast", src, f" from rank {src} of an object")
        return job.comm.bcast(x, src) if job else x
    if job := _begin_collective("broadcast", src, f" from rank {src} of {x._layout}"):
        with no_grad():
            values = broadcast_values(job, [x], src)
            if job.rank != src:
                x.copy_(values[0])
    return x


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: ProcessGroup | None = None
) -> None:
    """Replace the items of `object_list` by those on rank `src`."""
    object_list[:] = broadcast(object_list, src, group)


def broadcast_values(job: MpiJob, tensors: Sequence[Tensor], src: int = 0) -> list[Tensor]:
    """Return copies of rank `src`'s `tensors`, which are sent as one message."""
    # Each tensor is padded to a multiple of 8 bytes, so that the next one is aligned.
    padded_sizes = [(x.nbytes + 7) // 8 * 8 for x in tensors]
    offsets = np.cumsum([0, *padded_sizes])
    message = np.zeros(offsets[-1], np.uint8)
    arrays = [
        message[start : start + x.nbytes].view(x.dtype.numpy).reshape(x.shape)
        for x, start in zip(tensors, offsets, strict=False)
    ]
    if job.rank == src:
        for x, array in zip(tensors, arrays, strict=True):
            array[...] = as_numpy(x)
    for start in range(0, len(message), _MAX_MESSAGE_BYTES):
        job.wait(job.comm.Ibcast(message[start : start + _MAX_MESSAGE_BYTES], src))
    return [asarray(array) for array in arrays]


def gather(x: T, dst: int = 0) -> list[T] | None:
    """Return the list of every rank's `x` on rank `dst`, and None elsewhere. Shapes may differ.

    >>> tn.distributed.gather(0.5)
    [0.5]
    """
    local: Any = x.detach() if isinstance(x, Tensor) else x
    if job := _begin_collective("gather", dst, f" to rank {dst}"):
        return job.comm.gather(local, dst)  # type: ignore[no-any-return]
    return [copy.deepcopy(local)]


def all_gather_object(object_list: list[Any], obj: Any, group: ProcessGroup | None = None) -> None:
    """Fill `object_list`, which has one item for each rank, with every rank's `obj`."""
    check_group("all_gather", group)
    if len(object_list) != size():
        raise ArgumentError(
            f"all_gather: the list has {len(object_list)} items. Give it {size()}, one per rank."
        )
    job = _begin_collective("all_gather")
    object_list[:] = job.comm.allgather(obj) if job else [copy.deepcopy(obj)]


@no_grad()
def all_gather(
    tensor_list: Sequence[Tensor],
    tensor: Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Copy each rank's `tensor` into the tensor of `tensor_list` that has the index of the rank."""
    gathered = list(tensor_list)
    all_gather_object(gathered, tensor.detach(), group)
    for index, (target, values) in enumerate(zip(tensor_list, gathered, strict=True)):
        if target.shape != values.shape:
            raise ShapeError(
                f"all_gather: rank {index} sent shape {values.shape}, but its tensor in the list "
                f"has shape {target.shape}. Pad the tensors, or use all_gather_object."
            )
        target.copy_(values)
    return Work() if async_op else None


def barrier(group: ProcessGroup | None = None) -> None:
    """Wait until every rank has called `barrier`."""
    check_group("barrier", group)
    _begin_collective("barrier")
