"""The counter-based random number generator.

The numbers of a draw depend only on the seed and on the number of draws before it.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.arrays import Array, as_numpy, copy_to_tensor
from tenon.core.device import Device, as_device
from tenon.core.dtypes import FLOATS, DType
from tenon.core.errors import ArgumentError, DTypeError
from tenon.core.layout import dense_layout
from tenon.core.shapes import Shape, as_integer
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.parameters import Indices
from tenon.dispatch.primitive import Primitive, primitive
from tenon.dispatch.samples import LARGE_SHAPE, Sample, indices

_WORD_MASK = 0xFFFFFFFF
_SIGNIFICAND_BITS = {dtypes.float16: 11, dtypes.bfloat16: 8, dtypes.float32: 24}


def philox(counter: list[Array], key: list[int]) -> Array:
    """Compute Philox4x32-10 (Salmon et al., 2011). Each 32-bit word is held in a uint64."""
    for _ in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [
            (second >> 32) ^ counter[1] ^ key[0],
            second & _WORD_MASK,
            (first >> 32) ^ counter[3] ^ key[1],
            first & _WORD_MASK,
        ]
        key = [(key[0] + 0x9E3779B9) & _WORD_MASK, (key[1] + 0xBB67AE85) & _WORD_MASK]
    return np.stack(counter, -1)


@primitive(
    lambda state, shape, dtype: dense_layout(dtype, shape),
    host_operands=1,
    samples=[Sample(indices(2, below=2**62), LARGE_SHAPE, dtype) for dtype in FLOATS],
)
def _uniform(state: Indices, shape: Shape, dtype: DType) -> Array:
    """Return uniform numbers in [0, 1). `state` holds the seed and the index of the draw."""
    return philox_uniform(np.arange, state, shape, dtype)


def philox_uniform(arange: Callable[..., Array], state: Array, shape: Shape, dtype: DType) -> Array:
    """The reference of `_uniform`. `arange` is NumPy's or CuPy's, and so selects the device."""
    seed, draw_index = state.astype(np.uint64).tolist()
    count = math.prod(shape)
    # A block has four words, and a float64 needs two of them.
    values_per_block = 4 if dtype in _SIGNIFICAND_BITS else 2
    blocks = arange(-(-count // values_per_block), dtype=np.uint64)
    counter = [
        blocks & _WORD_MASK,
        blocks >> 32,
        np.full_like(blocks, draw_index & _WORD_MASK),
        np.full_like(blocks, draw_index >> 32),
    ]
    words = philox(counter, [seed & _WORD_MASK, seed >> 32]).ravel()
    if dtype in _SIGNIFICAND_BITS:
        values = (words >> (32 - _SIGNIFICAND_BITS[dtype])) / 2 ** _SIGNIFICAND_BITS[dtype]
    else:
        values = ((words[::2] << 32 | words[1::2]) >> 11) / 2**53
    return values[:count].reshape(shape)


def _make_state(seed: int, draws: int) -> Tensor:
    return copy_to_tensor(np.array([seed % 2**64, draws], np.uint64), dtypes.int64)


_ONE_DRAW = _make_state(0, 1)
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class Generator:
    """A random number generator. Its numbers do not depend on the thread count or the backend."""

    def __init__(self, device: Device | str = "cpu") -> None:
        as_device(device)
        self._state = _make_state(0, 0)

    def manual_seed(self, seed: int) -> Self:
        """Restart the generator from `seed`, and return the generator."""
        self._state.copy_(_make_state(as_integer(seed), 0))
        return self

    def seed(self) -> int:
        """Restart the generator from a seed that the operating system picks, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """Return the seed from which the generator started."""
        return int(self._state.tolist()[0]) % 2**64

    def get_state(self) -> Tensor:
        """Return a copy of the state, an int64 tensor of the seed and the number of draws."""
        return self._state.clone()

    def set_state(self, state: Tensor) -> Self:
        """Restore a state that `get_state` returned, and return the generator."""
        if (
            not isinstance(state, Tensor)
            or state._layout.shape != (2,)
            or state.dtype is not dtypes.int64
        ):
            if isinstance(state, Tensor):
                actual = f"a {state.dtype.name} tensor of shape {state.shape}"
            else:
                actual = type(state).__name__
            raise ArgumentError(
                f"a generator's state is an int64 tensor of shape (2,), got {actual}. "
                "Pass a state from Tenon's get_state() or get_rng_state()."
            )
        self._state.copy_(state)
        return self


default_generator = Generator()
default_generator._state = _make_state(int.from_bytes(os.urandom(8)), 0)
_runtime.set_process_generator(default_generator._state)


class _ThreadState(threading.local):
    generator = default_generator


_current = _ThreadState()


@contextlib.contextmanager
def use_generator(generator: Generator) -> Iterator[None]:
    """Make `generator` this thread's default generator inside a `with` block."""
    previous, _current.generator = _current.generator, generator
    _runtime.set_thread_generator(generator._state)
    try:
        yield
    finally:
        _current.generator = previous
        _runtime.set_thread_generator(previous._state)


def current_generator() -> Generator:
    """This thread's default generator."""
    return _current.generator


class _RandomOp(Primitive[Tensor]):
    is_random = True

    def expected(self, call: ResolvedCall, arrays: Sequence[Array]) -> None:
        """The kernel has advanced the generator, so the reference cannot repeat its result."""


@functools.partial(_RandomOp, rule=lambda: dense_layout(dtypes.int64, (2,)), numpy_only=True)
def _next_draw() -> Array:
    """Return the state of the default generator, and advance it by one draw."""
    with _lock:
        stream = as_numpy(_current.generator._state, writable=True)
        state = stream.copy()
        stream[1] += 1
    return state


def draw(shape: Shape, dtype: DType, generator: Generator | None) -> Tensor:
    """Return uniform numbers in [0, 1), and advance `generator` by one draw."""
    if not dtype.is_floating_point:
        raise DTypeError(
            f"expected a floating dtype, got {dtype.name}. Use randint() for integers."
        )
    if not isinstance(generator, Generator | None):
        raise ArgumentError(
            f"generator must be a tenon.Generator, got {generator!r}. Create one with "
            "tenon.Generator()."
        )
    if generator is None and not (current.tracer and current.tracer.scope.can_retrace):
        # A saved graph cannot capture a generator, so it asks the runtime for the default one.
        # Eager code does too, so that it never gets the same draw as a graph on another thread.
        return _uniform(_next_draw(), shape, dtype)
    stream = (generator or _current.generator)._state
    with _lock:
        state = stream.clone()
        stream.add_(_ONE_DRAW)
    return _uniform(state, shape, dtype)


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, and return it."""
    return _current.generator.manual_seed(seed)


def initial_seed() -> int:
    """Return the seed of the default generator."""
    return _current.generator.initial_seed()


def get_rng_state() -> Tensor:
    """Return the state of the default generator."""
    return _current.generator.get_state()


def set_rng_state(state: Tensor) -> None:
    """Restore the default generator to a state that `get_rng_state` returned."""
    _current.generator.set_state(state)
