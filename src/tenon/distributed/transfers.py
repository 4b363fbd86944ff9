"""Reductions over the ranks as ops, so that a graph can hold them and a profile shows them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenon.core.arrays import Array, array_of
from tenon.core.conversion import tensor
from tenon.core.layout import Layout, dense
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import Call
from tenon.dispatch.op import TABLE
from tenon.dispatch.primitive import LayoutRule, Primitive
from tenon.distributed.job import Job, current_job
from tenon.ops import empty_like


class _Transfer(Primitive[Any]):
    """An op that MPI runs. It has no reference to be checked against, and so is not in the table.

    Its first operand is a ticket, which orders transfers and keeps them from being folded.
    """

    def __init__(self, rule: LayoutRule, function: Callable[..., Sequence[Array]]) -> None:
        super().__init__(function, rule)
        del TABLE[function.__name__]
        self.roles = dict.fromkeys(self.roles, "any")

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> Call:
        call = super().make_call(layouts, attributes)
        call.selection, call.reason = None, "MPI runs it"
        return call

    def reference(self, call: Call, inputs: Sequence[Tensor]) -> Sequence[Array]:
        return self.function(*inputs, **call.attributes)  # type: ignore[no-any-return]


def _transfer(rule: LayoutRule) -> Callable[[Callable[..., Sequence[Array]]], _Transfer]:
    return functools.partial(_Transfer, rule)


class _Flight(NamedTuple):
    check: Callable[[], None]
    request: Any
    # MPI reads and writes these until the request ends.
    own: Array
    total: Array


_flights: dict[int, list[_Flight]] = {}
_numbers = itertools.count()


def _job() -> Job:
    job = current_job()
    assert job
    return job


def new_ticket() -> Tensor:
    def fetch() -> Tensor:
        return tensor(next(_numbers))

    return current.tracer.fetched(fetch, "ticket") if current.tracer else fetch()


def _send(x: Tensor, op: str) -> tuple[Any, Array, Array]:
    x = x.reshape(-1).contiguous()
    own, total = array_of(x), empty_like(x).numpy()
    return _job().ranks.Iallreduce(own, total, getattr(_job().mpi, op.upper())), own, total


@_transfer(lambda ticket, x, **_: (ticket, dense(x.dtype, x.shape)))
def _all_reduce(ticket: Tensor, x: Tensor, op: str, action: str) -> Sequence[Array]:
    """The sum, the max or the min of `x` over the ranks."""
    _job().announce(f"{action} of {x._layout}")()
    request, _, total = _send(x, op)
    _job().wait(request)
    return [array_of(ticket), total.reshape(x.shape)]


@_transfer(lambda ticket, bucket, action: ticket)
def _start_bucket(ticket: Tensor, bucket: Tensor, action: str) -> Sequence[Array]:
    """Begin to sum `bucket` over the ranks."""
    flight = _Flight(_job().announce(action), *_send(bucket, "sum"))
    _flights.setdefault(int(ticket), []).append(flight)
    progress()
    return [array_of(ticket)]


@_transfer(lambda ticket, *buckets: tuple(dense(x.dtype, x.shape) for x in buckets))
def _await_buckets(ticket: Tensor, *buckets: Tensor) -> Sequence[Array]:
    """The sums of the buckets that were started with this ticket."""
    for flight in _flights[int(ticket)]:
        flight.check()
        _job().wait(flight.request)
    return [flight.total for flight in _flights.pop(int(ticket))]


def progress() -> None:
    """Most MPIs move data only while they are being called."""
    for flight in itertools.chain(*_flights.values()):
        flight.request.Test()
