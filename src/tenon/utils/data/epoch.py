"""The seeds and modes of one pass over a dataset, which make batches independent of the workers."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from tenon import _runtime
from tenon.core.conversion import tensor
from tenon.dispatch.flags import override_flags
from tenon.ops import randint
from tenon.ops.generator import Generator, use_generator

# The distance between the starts of two workers' random streams, in draws.
_WORKER_STREAM_SPACING = 1 << 48
_epoch_ids = itertools.count()


class EpochSettings:
    """The base seed, backend flags and grad mode under which an epoch's batches are loaded."""

    def __init__(self, generator: Generator | None) -> None:
        self.id = next(_epoch_ids)
        self.seed: int = randint(0, 1 << 62, (), generator=generator).item()
        # Multi-threaded ops in the workers would take cores from the training step.
        self._flags = vars(_runtime.current_flags()) | {"threads": 1}
        # Devices are compared by identity, which pickling would not preserve.
        del self._flags["device"]
        self._is_grad_enabled = _runtime.is_grad_enabled()

    def batch_generator(self, batch_number: int) -> Generator:
        """The generator for the samples of one batch. Batches are numbered from 1."""
        return Generator().manual_seed(self.seed + batch_number)

    def worker_generator(self, worker_id: int) -> Generator:
        """The generator for a worker's `worker_init_fn` and its pass over an `IterableDataset`.

        Its seed is the base seed plus `worker_id`, as in PyTorch. A batch has the same seed, so the
        stream starts at a later draw. The main process uses the generator of worker 0.
        """
        state = [self.seed + worker_id, worker_id * _WORKER_STREAM_SPACING]
        return Generator().set_state(tensor(state))

    @contextlib.contextmanager
    def applied(self, generator: Generator) -> Iterator[None]:
        """Within a block, use the epoch's modes, and draw random numbers from `generator`."""
        was_grad_enabled = _runtime.set_grad_enabled(self._is_grad_enabled)
        try:
            with override_flags(**self._flags), use_generator(generator):
                yield
        finally:
            _runtime.set_grad_enabled(was_grad_enabled)


def iterate_with_generator(source: Iterable[Any], generator: Generator) -> Iterator[Any]:
    """Yield the items of `source`, which draws from `generator` and not from the caller's."""
    with use_generator(generator):
        items = iter(source)
    while True:
        try:
            with use_generator(generator):
                item = next(items)
        except StopIteration:
            return
        yield item
