"""MPI reductions wrapped as ops, so that they can be traced into a graph and profiled."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenon.core.arrays import Array, as_numpy
from tenon.core.conversion import tensor
from tenon.core.layout import Layout, dense_layout
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import LayoutRule, Primitive
from tenon.distributed.job import MpiJob, current_job
from tenon.ops import empty_like


class _MpiOp(Primitive[Any]):
    """An op that MPI runs. It has no reference to check against, so it is not in the op table.

    Its first input is a token: a tensor that is passed from one transfer to the next. The token
    fixes their order in a graph, and keeps constant folding from removing them.
    """

    def __init__(self, rule: LayoutRule, function: Callable[..., Sequence[Array]]) -> None:
        super().__init__(function, rule)
        del OP_TABLE[function.__name__]
        self.roles = dict.fromkeys(self.roles, "any")

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> ResolvedCall:
        call = super().make_call(layouts, attributes)
        call.selection = None
        call.reason = "MPI runs it"
        return call

    def reference(self, call: ResolvedCall, inputs: Sequence[Tensor]) -> Sequence[Array]:
        return self.function(*inputs, **call.attributes)  # type: ignore[no-any-return]


def _mpi_op(rule: LayoutRule) -> Callable[[Callable[..., Sequence[Array]]], _MpiOp]:
    return functools.partial(_MpiOp, rule)


class _PendingReduction(NamedTuple):
    """A non-blocking all-reduce. `check` raises if the ranks announced different collectives."""

    check: Callable[[], None]
    request: Any
    # MPI reads and writes these until the request completes.
    send_buffer: Array
    receive_buffer: Array


_pending_by_token: dict[int, list[_PendingReduction]] = {}
_token_counter = itertools.count()


def _require_job() -> MpiJob:
    job = current_job()
    assert job
    return job


def new_token() -> Tensor:
    """Return a token with a new value. A compiled function fetches a new one at every call."""

    def fetch() -> Tensor:
        return tensor(next(_token_counter))

    return current.tracer.add_fetched_input(fetch, "token") if current.tracer else fetch()


def _start_all_reduce(x: Tensor, op: str) -> tuple[Any, Array, Array]:
    """Start a non-blocking all-reduce. Return its request, send buffer and receive buffer."""
    x = x.reshape(-1).contiguous()
    send_buffer = as_numpy(x)
    receive_buffer = empty_like(x).numpy()
    job = _require_job()
    request = job.comm.Iallreduce(send_buffer, receive_buffer, getattr(job.mpi, op.upper()))
    return request, send_buffer, receive_buffer


@_mpi_op(lambda token, x, **_: (token, dense_layout(x.dtype, x.shape)))
def _all_reduce(token: Tensor, x: Tensor, op: str, action: str) -> Sequence[Array]:
    """Compute the sum, the maximum or the minimum of `x` over the ranks."""
    _require_job().announce(f"{action} of {x._layout}")()
    request, _, receive_buffer = _start_all_reduce(x, op)
    _require_job().wait(request)
    return [as_numpy(token), receive_buffer.reshape(x.shape)]


@_mpi_op(lambda token, bucket, action: token)
def _start_bucket(token: Tensor, bucket: Tensor, action: str) -> Sequence[Array]:
    """Start summing `bucket` over the ranks."""
    pending = _PendingReduction(_require_job().announce(action), *_start_all_reduce(bucket, "sum"))
    _pending_by_token.setdefault(int(token), []).append(pending)
    poll_transfers()
    return [as_numpy(token)]


@_mpi_op(lambda token, *buckets: tuple(dense_layout(x.dtype, x.shape) for x in buckets))
def _await_buckets(token: Tensor, *buckets: Tensor) -> Sequence[Array]:
    """Wait for the buckets that were started with this token, and return their sums."""
    for pending in _pending_by_token[int(token)]:
        pending.check()
        _require_job().wait(pending.request)
    return [pending.receive_buffer for pending in _pending_by_token.pop(int(token))]


def poll_transfers() -> None:
    """Poll the pending transfers, since most MPI libraries move data only during a call."""
    for pending in itertools.chain(*_pending_by_token.values()):
        pending.request.Test()
