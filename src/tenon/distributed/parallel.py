"""A module that is trained by all ranks at once, each on its own part of the batch."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tenon.autograd.engine import Follower, Pass
from tenon.autograd.modes import no_grad
from tenon.core.arrays import array_of, fill
from tenon.core.conversion import tensor
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.core.tracing import at_every_call, current
from tenon.distributed.buckets import Averaging, buckets_of, fingerprint
from tenon.distributed.collectives import broadcast_values
from tenon.distributed.job import current_job, rank, size
from tenon.nn.module import Module
from tenon.ops.generator import get_rng_state, set_rng_state

# How far apart the ranks' random streams start, in draws.
_STREAM = 1 << 40


class DataParallel(Module):
    """Gives `module` the weights of rank 0, and from then on averages its gradients over the ranks.

    Each `backward` that reaches its parameters does so, in buckets of `bucket_cap_mb` that travel
    while the pass goes on. It then copies the buffers of rank 0, if `broadcast_buffers`. Only a
    compiled step needs `find_unused_parameters`, and only if the ranks use different parameters.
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
            raise ArgumentError(f"DataParallel: got a {type(module).__name__}. Give a module.")
        if not (isinstance(bucket_cap_mb, int | float) and bucket_cap_mb > 0):
            raise ArgumentError(
                f"DataParallel: bucket_cap_mb is {bucket_cap_mb!r}. Use a number above 0."
            )
        self.module, self.training = module, module.training
        self.broadcast_buffers, self.bucket_cap_mb = broadcast_buffers, bucket_cap_mb
        self.find_unused_parameters = find_unused_parameters
        self.require_backward_grad_sync = True
        state = [*module.parameters(), *module.buffers()]
        with no_grad():
            for x, values in _of_first_rank(state, "DataParallel()"):
                x.copy_(values)
        self._attach()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach()

    def _attach(self) -> None:
        for x in self.module.parameters() if size() > 1 else ():
            x._follower = self._follow

    def _follow(self, walk: Pass) -> Follower:
        if current.tracer:
            current.tracer.watch(lambda: [self.require_backward_grad_sync])
        return _Synchronization(self, walk) if self.require_backward_grad_sync else _Nothing()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if rank() == 0 or not self.module.training:
            return self.module(*args, **kwargs)
        # The offset ends with the call, so that the state which rank 0 saves serves every rank.
        offset = tensor([0, rank() * _STREAM])
        set_rng_state(get_rng_state() + offset)
        try:
            return self.module(*args, **kwargs)
        finally:
            set_rng_state(get_rng_state() - offset)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Within a block, gradients add up on each rank. The next `backward` averages them all."""
        previous, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = previous


def _of_first_rank(tensors: list[Tensor], action: str) -> list[tuple[Tensor, Tensor]]:
    """Each tensor that must change, with its values on rank 0."""
    if not (job := current_job()):
        return []
    layouts = fingerprint([x._layout for x in tensors])
    job.announce(f"{action} with {len(tensors)} tensors of shapes {layouts}")()
    values = broadcast_values(job, tensors)
    return list(zip(tensors, values, strict=True)) if job.rank else []


@at_every_call
def _copy_buffers(module: Module) -> None:
    if buffers := list(module.buffers()):
        for x, values in _of_first_rank(buffers, "the broadcast of buffers"):
            # This counts no version, so a graph that saved the buffer can still be walked.
            fill(x, array_of(values))


class _Synchronization:
    def __init__(self, model: DataParallel, walk: Pass) -> None:
        trained = [x for x in model.module.parameters() if x.requires_grad]
        buckets = buckets_of(trained, model.bucket_cap_mb * 2**20)
        self._model = model
        self._averaging = Averaging(buckets, walk.awaits, model.find_unused_parameters)

    def advance(self) -> None:
        self._averaging.advance()

    def finish(self) -> None:
        self._averaging.finish()
        if self._model.broadcast_buffers:
            _copy_buffers(self._model.module)


class _Nothing:
    def advance(self) -> None:
        pass

    finish = advance
