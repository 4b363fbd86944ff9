"""`DataParallel`, which trains one module on all ranks, each with its own part of the batch."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tenon.autograd.engine import BackwardPass, GradListener
from tenon.autograd.grad_mode import no_grad
from tenon.core.arrays import as_numpy, fill_from_array
from tenon.core.conversion import tensor
from tenon.core.errors import ArgumentError, describe_type
from tenon.core.tensor import Tensor
from tenon.core.tracing import at_every_call, current
from tenon.distributed.buckets import GradientAverager, fingerprint, make_buckets
from tenon.distributed.collectives import broadcast_values
from tenon.distributed.job import current_job, rank, size
from tenon.nn.module import Module
from tenon.nn.normalization import SyncBatchNorm
from tenon.ops.generator import get_rng_state, set_rng_state

# The distance between the starts of two ranks' random streams, in draws.
_RANK_STREAM_SPACING = 1 << 40


class DataParallel(Module):
    """Wraps a module so that its gradients are averaged over all ranks, like PyTorch's DDP.

    The constructor copies rank 0's weights to every rank. Each `backward` that reaches the
    parameters then averages their gradients, in buckets of `bucket_cap_mb` that are sent while the
    pass is still running. Afterwards it copies rank 0's buffers, if `broadcast_buffers` is set.

    `find_unused_parameters` is needed only for a compiled step in which the ranks use different
    parameters.
    """

    def __init__(
        self,
        module: Module,
        *,
        broadcast_buffers: bool = True,
        bucket_cap_mb: float = 8,
        find_unused_parameters: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise ArgumentError(f"DataParallel: got {describe_type(module)}. Pass a module.")
        if not (isinstance(bucket_cap_mb, int | float) and bucket_cap_mb > 0):
            raise ArgumentError(
                f"DataParallel: bucket_cap_mb is {bucket_cap_mb!r}. Use a number above 0."
            )
        if size() > 1 and any(isinstance(layer, SyncBatchNorm) for layer in module.modules()):
            raise ArgumentError(
                "DataParallel: Tenon's SyncBatchNorm does not exchange statistics between ranks. "
                "Use plain batch norm, which normalises each rank's own batch."
            )
        self.module = module
        self.training = module.training
        self.broadcast_buffers = broadcast_buffers
        self.bucket_cap_mb = bucket_cap_mb
        self.find_unused_parameters = find_unused_parameters
        self.require_backward_grad_sync = True
        state = [*module.parameters(), *module.buffers()]
        with no_grad():
            for x, values in _fetch_from_rank_0(state, "DataParallel()"):
                x.copy_(values)
        self._watch_parameters()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._watch_parameters()

    def _watch_parameters(self) -> None:
        """Have autograd notify this wrapper of each backward pass that reaches a parameter."""
        if size() > 1:
            for x in self.module.parameters():
                x._make_grad_listener = self._follow

    def _follow(self, backward_pass: BackwardPass) -> GradListener:
        if current.tracer:
            current.tracer.watch(lambda: [self.require_backward_grad_sync])
        return _GradientSync(self, backward_pass) if self.require_backward_grad_sync else _NoSync()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if rank() == 0 or not self.module.training:
            return self.module(*args, **kwargs)
        # Each rank needs its own dropout masks. The offset is undone after the call, so that the
        # random state which rank 0 saves in a checkpoint is valid for every rank.
        offset = tensor([0, rank() * _RANK_STREAM_SPACING])
        set_rng_state(get_rng_state() + offset)
        try:
            return self.module(*args, **kwargs)
        finally:
            set_rng_state(get_rng_state() - offset)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Within a block, accumulate gradients locally. A later `backward` averages them all."""
        previous = self.require_backward_grad_sync
        self.require_backward_grad_sync = False
        try:
            yield
        finally:
            self.require_backward_grad_sync = previous


def _fetch_from_rank_0(tensors: list[Tensor], action: str) -> list[tuple[Tensor, Tensor]]:
    """Pair each tensor with its values on rank 0. On rank 0 itself, return no pairs."""
    job = current_job()
    if job is None:
        return []
    layouts = fingerprint([x._layout for x in tensors])
    job.announce(f"{action} with {len(tensors)} tensors of shapes {layouts}")()
    values = broadcast_values(job, tensors)
    return list(zip(tensors, values, strict=True)) if job.rank else []


@at_every_call
def _copy_buffers(module: Module) -> None:
    if buffers := list(module.buffers()):
        for x, values in _fetch_from_rank_0(buffers, "the broadcast of buffers"):
            # `fill_from_array` keeps the version counter, so backward can still use a saved buffer.
            fill_from_array(x, as_numpy(values))


class _GradientSync:
    """Follows a backward pass: averages gradients as they become final, then copies buffers."""

    def __init__(self, model: DataParallel, backward_pass: BackwardPass) -> None:
        trainable = [x for x in model.module.parameters() if x.requires_grad]
        buckets = make_buckets(trainable, model.bucket_cap_mb * 2**20)
        self._model = model
        self._averager = GradientAverager(
            buckets, backward_pass.awaits, model.find_unused_parameters
        )

    def advance(self) -> None:
        self._averager.advance()

    def finish(self) -> None:
        self._averager.finish()
        if self._model.broadcast_buffers:
            _copy_buffers(self._model.module)


class _NoSync:
    """Follows a backward pass under `no_sync`, and does nothing."""

    def advance(self) -> None:
        pass

    finish = advance
