"""Averages gradients over the ranks, a bucket at a time, as a backward pass finishes them."""

import zlib
from collections.abc import Callable, Sequence

from tenon import ops
from tenon.autograd.modes import no_grad
from tenon.core.conversion import tensor
from tenon.core.dtypes import widened
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.distributed import transfers
from tenon.distributed.job import size


def buckets_of(parameters: Sequence[Tensor], most_bytes: float) -> list[list[Tensor]]:
    """Runs of one dtype, from the last parameter to the first, as backward tends to meet them."""
    buckets: list[list[Tensor]] = []
    room = 0.0
    for x in reversed(parameters):
        if not buckets or x.dtype is not buckets[-1][0].dtype or x.nbytes > room:
            buckets.append([])
            room = most_bytes
        buckets[-1].append(x)
        room -= x.nbytes
    return buckets


def fingerprint(value: object) -> str:
    return f"#{zlib.crc32(repr(value).encode()):08x}"


def _mark(x: Tensor) -> tuple[Tensor | None, int]:
    return x._grad, x._grad.version if x._grad is not None else 0


class Averaging:
    """One backward pass's reduction. `is_due` says whether a gradient may still grow.

    A bucket holds its gradients in their memory order, and then for each a 1 if this rank has it.
    A graph cannot choose by those which gradients to leave as None. So in a trace the ranks must
    have the same ones, unless it `fills` them all.
    """

    def __init__(
        self, buckets: list[list[Tensor]], is_due: Callable[[Tensor], bool], fills: bool
    ) -> None:
        self._buckets, self._is_due, self._fills = buckets, is_due, fills
        self._ticket = transfers.new_ticket()
        self._sent: list[Tensor] = []
        self._marks: list[tuple[Tensor, Tensor | None, int]] = []

    @no_grad()
    def advance(self) -> None:
        """Send the buckets that are ready. All ranks must send them in one order."""
        for bucket in self._buckets[len(self._sent) :]:
            if any(map(self._is_due, reversed(bucket))):
                break
            self._send(bucket)
        transfers.progress()

    def _send(self, bucket: list[Tensor]) -> None:
        dtype = widened(bucket[0].dtype)
        present = [x.grad is not None for x in bucket]
        parts = [
            ops.zeros(x.numel(), dtype=dtype)
            if x.grad is None
            else x.grad.permute(x._layout.order()).reshape(-1).to("cpu", dtype)
            for x in bucket
        ]
        self._sent.append(ops.cat([*parts, tensor(present, dtype)]))
        self._marks += [(x, *_mark(x)) for x in bucket]
        action = f"backward {fingerprint([(x._layout, x._layout.order()) for x in bucket])}"
        if current.tracer and not self._fills:
            action += f" (gradients {fingerprint(present)}: if those differ, "
            action += "set find_unused_parameters)"
        self._ticket = transfers._start_bucket(self._ticket, self._sent[-1], action)

    @no_grad()
    def finish(self) -> None:
        self._is_due = lambda _: False
        self.advance()
        totals = transfers._await_buckets(self._ticket, *self._sent)
        if any(x._grad is not grad or _mark(x)[1] != version for x, grad, version in self._marks):
            # A pass within this one, such as a Function's, has added to what was sent.
            return Averaging(self._buckets, self._is_due, self._fills).finish()
        for bucket, total in zip(
            self._buckets, totals if isinstance(totals, tuple) else [totals], strict=True
        ):
            self._receive(bucket, total)

    def _receive(self, bucket: list[Tensor], total: Tensor) -> None:
        *parts, counts = total.split([*(x.numel() for x in bucket), len(bucket)])
        used = [self._fills] * len(bucket) if current.tracer else counts.tolist()
        for x, part, is_used in zip(bucket, parts, used, strict=True):
            order = x._layout.order()
            part = part.to(x.device).reshape([x.shape[axis] for axis in order])
            part = part.permute([order.index(axis) for axis in range(x.ndim)])
            if x.grad is not None and not x.grad.requires_grad:
                ops.div(part, size(), out=x.grad)
            elif x.grad is not None or is_used:
                x.grad = (part / size()).to(x.dtype)
