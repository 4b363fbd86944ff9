"""Passes requests, batches and exceptions between the main process and a loader's workers."""

import io
import os
import pickle
import traceback
from typing import Any, BinaryIO

import numpy as np

from tenon.core.arrays import Array, wrap_array
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor


class MainProcessRequired(BaseException):
    """Raised for work that a forked worker cannot do. The loader then does it in the main process.

    The argument gives the reason. This is not an `Exception`, so that a dataset which skips bad
    samples with `except Exception` does not swallow it.
    """


class _BatchPickler(pickle.Pickler):
    """Pickles a tensor's bytes out of band, and preserves its memory format."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return NotImplemented
        if value.requires_grad:
            raise MainProcessRequired("a batch requires grad, and autograd cannot span processes")
        if value.is_cuda:
            raise MainProcessRequired("a batch is on the GPU")
        if type(value) is not Tensor or value._state() or value.numel() == 0:
            return NotImplemented
        array = value.numpy()
        axis_order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        dense = np.require(array.transpose(axis_order), requirements=["C", "W"])
        data = pickle.PickleBuffer(dense.reshape(-1).view(np.uint8))
        return _rebuild_tensor, (data, value.dtype, dense.shape, axis_order)


def _rebuild_tensor(
    data: Array, dtype: DType, shape: tuple[int, ...], axis_order: list[int]
) -> Tensor:
    dense = np.frombuffer(data, dtype.numpy).reshape(shape)
    return wrap_array(dense.transpose(np.argsort(axis_order)))


class Mailbox:
    """An anonymous in-memory file that holds one message. Both sides inherit it through the fork.

    Unlike a pipe it never blocks the writer, so a worker can start on its next batch at once. The
    two sides take turns, and signal each turn on a socket.
    """

    def __init__(self) -> None:
        self._file: BinaryIO
        if hasattr(os, "memfd_create"):
            self._file = os.fdopen(os.memfd_create("tenon-loader"), "r+b", buffering=0)
        else:  # Builds of Python for an old glibc lack the function.
            import tempfile

            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def write(self, message: Any) -> None:
        pickled = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        try:
            _BatchPickler(pickled, protocol=5, buffer_callback=buffers.append).dump(message)
        except Exception as error:
            raise MainProcessRequired(f"a batch or its index cannot be pickled: {error}") from None
        parts = [pickled.getbuffer(), *(buffer.raw() for buffer in buffers)]
        # The file holds the number of parts, the size of each part, and then the parts.
        header = np.array([len(parts), *map(len, parts)], np.int64)
        self._file.seek(0)
        for part in (memoryview(header.tobytes()), *parts):
            while part:
                part = part[self._file.write(part) :]

    def read(self) -> Any:
        self._file.seek(0)
        (count,) = self._read_bytes(8).view(np.int64)
        sizes = self._read_bytes(8 * count).view(np.int64)
        pickled, *buffers = [self._read_bytes(size) for size in sizes]
        try:
            return pickle.loads(pickled, buffers=buffers)
        except Exception as error:
            raise MainProcessRequired(
                f"a batch or its index cannot be unpickled: {error}"
            ) from None

    def _read_bytes(self, size: int) -> Array:
        data = np.empty(size, np.uint8)
        unread = data.data
        while unread:
            count = os.readv(self._file.fileno(), [unread])
            assert count, "a message is complete before it is signalled"
            unread = unread[count:]
        return data

    def close(self) -> None:
        self._file.close()


class WorkerException:
    """An exception from a worker, in a form that can always be pickled."""

    def __init__(self, error: BaseException, worker_id: int) -> None:
        self._message = str(error)
        worker_traceback = "".join(traceback.format_exception(error)).rstrip()
        self._note = f"It was raised in DataLoader worker {worker_id}:\n{worker_traceback}"
        # A class that existed before the fork has the same id in both processes.
        self._class_keys = [_class_key(cls) for cls in type(error).__mro__]
        try:
            self._pickled = pickle.dumps(error)
        except Exception:
            self._pickled = b""

    def rebuild(self) -> BaseException:
        """The exception with its own type and message, and the worker's traceback as a note."""
        try:
            error: BaseException = pickle.loads(self._pickled)
            is_intact = str(error) == self._message
        except Exception:
            is_intact = False
        if not is_intact:
            # The class is local, or its constructor takes other arguments than `args`.
            error = self._rebuild_from_message()
        error.add_note(self._note)
        return error

    def _rebuild_from_message(self) -> BaseException:
        classes: list[type[BaseException]] = [BaseException]
        for cls in classes:
            classes.extend(cls.__subclasses__())
        known = {_class_key(cls): cls for cls in classes}
        for cls in (known[key] for key in self._class_keys if key in known):
            try:
                error = cls.__new__(cls)
                error.args = (self._message,)
                str(error)
            except Exception:  # The class needs attributes that only its constructor sets.
                continue
            return error
        return RuntimeError(self._message)


def _class_key(cls: type) -> tuple[int, str]:
    return id(cls), cls.__qualname__
