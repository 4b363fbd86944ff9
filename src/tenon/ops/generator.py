"""Streams of random bits. A draw depends on the seed and on the number of draws before it alone."""

from __future__ import annotations

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array, tensor_from
from tenon.core.device import Device, as_device
from tenon.core.dtypes import FLOATS, DType
from tenon.core.errors import ArgumentError, DTypeError
from tenon.core.layout import dense
from tenon.core.shapes import Shape, as_integer
from tenon.core.tensor import Tensor
from tenon.dispatch.parameters import Indices
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE, Sample, indices

_WORD = 0xFFFFFFFF
_BITS = {dtypes.float16: 11, dtypes.bfloat16: 8, dtypes.float32: 24}


def philox(counter: list[Array], key: list[int]) -> Array:
    """Philox4x32-10 (Salmon and others, 2011), on words that are held in uint64."""
    for _ in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [
            (second >> 32) ^ counter[1] ^ key[0],
            second & _WORD,
            (first >> 32) ^ counter[3] ^ key[1],
            first & _WORD,
        ]
        key = [(key[0] + 0x9E3779B9) & _WORD, (key[1] + 0xBB67AE85) & _WORD]
    return np.stack(counter, -1)


@primitive(
    lambda state, shape, dtype: dense(dtype, shape),
    host_operands=1,
    samples=[Sample(indices(2, below=2**62), LARGE, dtype) for dtype in FLOATS],
)
def _uniform(state: Indices, shape: Shape, dtype: DType) -> Array:
    """Numbers in [0, 1), from a `state` that holds a seed and the number of the draw."""
    return uniform_by(np.arange, state, shape, dtype)


def uniform_by(arange: Callable[..., Array], state: Array, shape: Shape, dtype: DType) -> Array:
    """The reference of `_uniform`, in the arrays that `arange` makes."""
    (seed, draw), count = state.astype(np.uint64).tolist(), math.prod(shape)
    blocks = arange(-(-count // (4 if dtype in _BITS else 2)), dtype=np.uint64)
    halves = [np.full_like(blocks, half) for half in (draw & _WORD, draw >> 32)]
    words = philox([blocks & _WORD, blocks >> 32, *halves], [seed & _WORD, seed >> 32]).ravel()
    if dtype in _BITS:
        values = (words >> (32 - _BITS[dtype])) / 2 ** _BITS[dtype]
    else:
        values = ((words[::2] << 32 | words[1::2]) >> 11) / 2**53
    return values[:count].reshape(shape)


def _state_of(seed: int, draws: int) -> Tensor:
    return tensor_from(np.array([seed % 2**64, draws], np.uint64), dtypes.int64)


_ONE_DRAW = _state_of(0, 1)
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Generator:
    """A stream of random numbers. They do not depend on the number of threads or on the backend."""

    def __init__(self, device: Device | str = "cpu") -> None:
        as_device(device)
        self._state = _state_of(0, 0)

    def manual_seed(self, seed: int) -> Self:
        """Start the stream that `seed` names."""
        self._state.copy_(_state_of(as_integer(seed), 0))
        return self

    def seed(self) -> int:
        """Start a stream that the operating system chooses, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return int(self._state.tolist()[0]) % 2**64

    def get_state(self) -> Tensor:
        return self._state.clone()

    def set_state(self, state: Tensor) -> Self:
        if (
            not isinstance(state, Tensor)
            or state._layout.shape != (2,)
            or state.dtype is not dtypes.int64
        ):
            raise ArgumentError("this is no state of Tenon's generator. Give one from get_state().")
        self._state.copy_(state)
        return self


default_generator = Generator()
default_generator._state = _state_of(int.from_bytes(os.urandom(8)), 0)


class _Current(threading.local):
    generator = default_generator


_current = _Current()


@contextlib.contextmanager
def drawing_from(generator: Generator) -> Iterator[None]:
    """Within a block, make `generator` this thread's default."""
    previous, _current.generator = _current.generator, generator
    try:
        yield
    finally:
        _current.generator = previous


def draw(shape: Shape, dtype: DType, generator: Generator | None) -> Tensor:
    """The next draw of `generator`: numbers in [0, 1)."""
    if not dtype.is_floating_point:
        raise DTypeError(f"{dtype.name} is not a floating dtype. Use one that is, or randint().")
    if not isinstance(generator, Generator | None):
        raise ArgumentError(f"generator is {generator!r}. Give a tenon.Generator.")
    stream = (generator or _current.generator)._state
    with _lock:
        state = stream.clone()
        stream.add_(_ONE_DRAW)
    return _uniform(state, shape, dtype)


def manual_seed(seed: int) -> Generator:
    """Seed the default generator."""
    return _current.generator.manual_seed(seed)


def initial_seed() -> int:
    """The seed of the default generator."""
    return _current.generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the default generator."""
    return _current.generator.get_state()


def set_rng_state(state: Tensor) -> None:
    """Put the default generator back to what `get_rng_state` returned."""
    _current.generator.set_state(state)
