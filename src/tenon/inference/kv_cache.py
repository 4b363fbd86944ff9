"""Lets a decoder's past keys and values grow in place, while outputs stay independent.

A decoder returns its past with a few more rows, and the caller passes that to the next run. Copying
it for each token would cost more than attending to it. Yet a caller may keep, reuse or modify any
earlier output, as a beam search does, so two outputs must never be seen to share memory.

The rows therefore live in an anonymous file, which the runtime extends through a shared mapping.
The outputs of each run are a new copy-on-write mapping of that file, so a write to one changes no
other. When they come back as inputs, the kernel's page table tells whether they were written. Any
other past, and any system without that table, gets ordinary outputs and a copy.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from tenon import _runtime
from tenon.core.arrays import as_numpy, wrap_array
from tenon.core.errors import TenonError
from tenon.core.layout import dense_layout, strided_layout
from tenon.core.shapes import replace_axis
from tenon.core.tensor import Tensor
from tenon.inference.memory_file import Mapping, MemoryFile, can_detect_writes
from tenon.inference.session_pool import SessionPool

# A smaller past is quicker to copy.
MIN_SHARED_BYTES = 1 << 20
# A buffer has room for twice the rows that it starts with, and this many more. Only rows that have
# been written take memory.
_SPARE_ROWS = 256
# Each buffer holds a file descriptor.
_MAX_BUFFERS = 64
# Filling a new buffer costs several copies, so after a miss this many runs get ordinary outputs.
_RETRY_RUNS = 8
_ALIGNMENT = 64


class _Buffer:
    """The rows of one sequence of runs: for each past, a row-major tensor with `capacity` rows."""

    def __init__(self, pasts: Sequence[Tensor], axes: Sequence[int]) -> None:
        self.axes = axes
        self.capacity = _SPARE_ROWS + 2 * max(_lengths(pasts, axes))
        self.layouts = [
            dense_layout(x.dtype, replace_axis(x.shape, axis, self.capacity))
            for x, axis in zip(pasts, axes, strict=True)
        ]
        self.offsets = [0]
        for layout in self.layouts:
            blocks = math.ceil(layout.numel * layout.dtype.itemsize / _ALIGNMENT)
            self.offsets.append(self.offsets[-1] + blocks * _ALIGNMENT)
        self.file = MemoryFile(self.offsets.pop())
        self.memory = wrap_array(self.file.map(is_private=False).array())
        self.snapshots: weakref.WeakSet[_Snapshot] = weakref.WeakSet()
        # After a fork, another process sees these rows too, and so neither may write any.
        self.is_frozen = False
        _buffers.add(self)
        for view, x in zip(self.views(self.memory, _lengths(pasts, axes)), pasts, strict=True):
            as_numpy(view, writable=True)[...] = as_numpy(x)

    def views(self, memory: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """The first rows of each tensor, in a mapping of the file."""
        views = []
        # Most tensors have one layout.
        layouts = {}
        keys = zip(self.layouts, self.axes, lengths, strict=True)
        for key, offset in zip(keys, self.offsets, strict=True):
            if key not in layouts:
                full, axis, length = key
                shape = replace_axis(full.shape, axis, length)
                layouts[key] = strided_layout(full.dtype, shape, full.strides)
            views.append(_runtime.view(memory, layouts[key], offset, None))
        return views


class _Snapshot:
    """The outputs of one run. It lives as long as the caller holds any of them."""

    def __init__(self, buffer: _Buffer, number: int) -> None:
        self.buffer = buffer
        # A later snapshot of a buffer has a higher number, and at least as many rows.
        self.number = number
        self.lengths: Sequence[int] = ()
        self.mapping: Mapping = buffer.file.map(is_private=True)
        buffer.snapshots.add(self)

    def is_unchanged_in(self, pasts: Sequence[Tensor], shared: Sequence[Tensor]) -> bool:
        """Whether `pasts` are these outputs, whose views in the shared mapping are `shared`."""
        distance = self.mapping.address - self.buffer.memory.data_ptr()
        return not self.mapping.has_writes() and all(
            x.data_ptr() == view.data_ptr() + distance and x._layout.matches(view._layout)
            for x, view in zip(pasts, shared, strict=True)
        )


_buffers: weakref.WeakSet[_Buffer] = weakref.WeakSet()


def _freeze_buffers() -> None:
    for buffer in list(_buffers):
        buffer.is_frozen = True


os.register_at_fork(before=_freeze_buffers)


def _lengths(tensors: Sequence[Tensor], axes: Sequence[int]) -> list[int]:
    return [x.shape[axis] for x, axis in zip(tensors, axes, strict=True)]


class KVCache:
    """Runs a model some of whose outputs extend its inputs, in place where that is safe."""

    def __init__(self, model: _runtime.Model) -> None:
        self._outputs, self._inputs, self._axes = zip(*model.extensions, strict=True)
        self._lock = threading.Lock()
        # Both are keyed by the address of the first extended output.
        self._snapshots: weakref.WeakValueDictionary[int, _Snapshot] = weakref.WeakValueDictionary()
        # For recent ordinary outputs, how many more runs must pass before a buffer is made.
        self._waits: dict[int, int] = {}

    def run(self, sessions: SessionPool, inputs: list[Tensor]) -> list[Tensor]:
        pasts = [inputs[index] for index in self._inputs]
        address = pasts[0].data_ptr()
        with self._lock:
            previous = self._snapshots.get(address)
            wait = self._waits.pop(address, None)
        if previous or (wait == 0 and self._is_worth_sharing(pasts)):
            # The ordinary run reports any error that is not about the buffer.
            with contextlib.suppress(TenonError, OSError):
                if claim := self._continue(previous, pasts) if previous else self._start(pasts):
                    return self._run_in_place(sessions, inputs, *claim)
            wait = _RETRY_RUNS
        outputs = sessions.run(inputs, row_major=True)
        with self._lock:
            self._waits[outputs[self._outputs[0]].data_ptr()] = max((wait or 0) - 1, 0)
            if len(self._waits) > _MAX_BUFFERS:
                del self._waits[next(iter(self._waits))]
        return outputs

    def _is_worth_sharing(self, pasts: Sequence[Tensor]) -> bool:
        return (
            sum(x.nbytes for x in pasts) >= MIN_SHARED_BYTES
            and all(x.numel() and x.ndim > axis for x, axis in zip(pasts, self._axes, strict=True))
            and len(_buffers) < _MAX_BUFFERS
            and can_detect_writes()
        )

    def _start(self, pasts: Sequence[Tensor]) -> tuple[_Snapshot, list[Tensor]]:
        """The snapshot for the next outputs, and the pasts in a new buffer."""
        buffer = _Buffer(pasts, self._axes)
        return _Snapshot(buffer, 0), buffer.views(buffer.memory, _lengths(pasts, self._axes))

    def _continue(
        self, previous: _Snapshot, pasts: Sequence[Tensor]
    ) -> tuple[_Snapshot, list[Tensor]] | None:
        """The same in the buffer of `previous`, unless someone could see the rows change."""
        buffer = previous.buffer
        shared = buffer.views(buffer.memory, previous.lengths)
        if buffer.is_frozen or not previous.is_unchanged_in(pasts, shared):
            return None
        with self._lock:
            if any(other.number > previous.number for other in buffer.snapshots):
                return None
            return _Snapshot(buffer, previous.number + 1), shared

    def _run_in_place(
        self, sessions: SessionPool, inputs: list[Tensor], snapshot: _Snapshot, pasts: list[Tensor]
    ) -> list[Tensor]:
        inputs = list(inputs)
        for index, past in zip(self._inputs, pasts, strict=True):
            inputs[index] = past
        # Each extended output comes back as its shape alone.
        outputs: list[Any] = sessions.run(inputs, True, snapshot.buffer.capacity)
        snapshot.lengths = [outputs[i][a] for i, a in zip(self._outputs, self._axes, strict=True)]
        memory = wrap_array(snapshot.mapping.array(owner=snapshot))
        presents = snapshot.buffer.views(memory, snapshot.lengths)
        for index, present in zip(self._outputs, presents, strict=True):
            outputs[index] = present
        with self._lock:
            self._snapshots[snapshot.mapping.address] = snapshot
        return outputs
