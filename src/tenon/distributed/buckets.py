"""Averages gradients over the ranks in buckets, while the backward pass is still running."""

import zlib
from collections.abc import Callable, Sequence

from tenon import ops
from tenon.autograd.grad_mode import no_grad
from tenon.core.conversion import tensor
from tenon.core.dtypes import compute_dtype
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.distributed import transfers
from tenon.distributed.job import size


def make_buckets(parameters: Sequence[Tensor], max_bytes: float) -> list[list[Tensor]]:
    """Group consecutive parameters of one dtype into buckets of at most `max_bytes`.

    The buckets run from the last parameter to the first, the order in which backward usually
    produces gradients. A parameter above the limit gets its own bucket.
    """
    buckets: list[list[Tensor]] = []
    free_bytes = 0.0
    for x in reversed(parameters):
        if not buckets or x.dtype is not buckets[-1][0].dtype or x.nbytes > free_bytes:
            buckets.append([])
            free_bytes = max_bytes
        buckets[-1].append(x)
        free_bytes -= x.nbytes
    return buckets


def fingerprint(value: object) -> str:
    """A short hash of `value`, by which ranks check that they agree on it."""
    return f"#{zlib.crc32(repr(value).encode()):08x}"


def _grad_and_version(x: Tensor) -> tuple[Tensor | None, int]:
    return x._grad, x._grad.version if x._grad is not None else 0


class GradientAverager:
    """Averages the gradients of one backward pass over the ranks.

    `is_pending(x)` tells whether the pass may still add to the gradient of `x`. A bucket's message
    holds its gradients in memory order, followed by one flag per parameter that is 1 if this rank
    has a gradient for it. A gradient that no rank has stays None.

    A compiled graph cannot branch on those flags. In a trace, all ranks must therefore have
    gradients for the same parameters, unless `fills_unused` gives every parameter a gradient.
    """

    def __init__(
        self, buckets: list[list[Tensor]], is_pending: Callable[[Tensor], bool], fills_unused: bool
    ) -> None:
        self._buckets = buckets
        self._is_pending = is_pending
        self._fills_unused = fills_unused
        self._token = transfers.new_token()
        self._sent_buckets: list[Tensor] = []
        self._sent_grads: list[tuple[Tensor, Tensor | None, int]] = []

    @no_grad()
    def advance(self) -> None:
        """Send the buckets whose gradients are final. All ranks must send in the same order."""
        for bucket in self._buckets[len(self._sent_buckets) :]:
            if any(map(self._is_pending, reversed(bucket))):
                break
            self._send(bucket)
        transfers.poll_transfers()

    def _send(self, bucket: list[Tensor]) -> None:
        dtype = compute_dtype(bucket[0].dtype)
        has_grad = [x.grad is not None for x in bucket]
        parts = [
            ops.zeros(x.numel(), dtype=dtype)
            if x.grad is None
            else x.grad.permute(x._layout.order()).reshape(-1).to("cpu", dtype)
            for x in bucket
        ]
        self._sent_buckets.append(ops.cat([*parts, tensor(has_grad, dtype)]))
        self._sent_grads += [(x, *_grad_and_version(x)) for x in bucket]
        action = f"backward {fingerprint([(x._layout, x._layout.order()) for x in bucket])}"
        if current.tracer and not self._fills_unused:
            action += f" (gradients {fingerprint(has_grad)}: if those differ, "
            action += "set find_unused_parameters)"
        self._token = transfers._start_bucket(self._token, self._sent_buckets[-1], action)

    @no_grad()
    def finish(self) -> None:
        """Send the remaining buckets, wait for the sums, and store the averages in `grad`."""
        self._is_pending = lambda _: False
        self.advance()
        totals = transfers._await_buckets(self._token, *self._sent_buckets)
        if self._has_stale_gradients():
            # A nested backward pass, such as one in a Function, changed a gradient that was sent.
            return GradientAverager(self._buckets, self._is_pending, self._fills_unused).finish()
        if not isinstance(totals, tuple):
            totals = (totals,)
        for bucket, total in zip(self._buckets, totals, strict=True):
            self._receive(bucket, total)

    def _has_stale_gradients(self) -> bool:
        return any(
            x._grad is not grad or _grad_and_version(x)[1] != version
            for x, grad, version in self._sent_grads
        )

    def _receive(self, bucket: list[Tensor], total: Tensor) -> None:
        """Unpack a bucket's sum over the ranks into its parameters' gradients."""
        *parts, counts = total.split([*(x.numel() for x in bucket), len(bucket)])
        used = [self._fills_unused] * len(bucket) if current.tracer else counts.tolist()
        for x, part, is_used in zip(bucket, parts, used, strict=True):
            order = x._layout.order()
            part = part.to(x.device).reshape([x.shape[axis] for axis in order])
            part = part.permute([order.index(axis) for axis in range(x.ndim)])
            if x.grad is not None and not x.grad.requires_grad:
                ops.div(part, size(), out=x.grad)
            elif x.grad is not None or is_used:
                x.grad = (part / size()).to(x.dtype)
