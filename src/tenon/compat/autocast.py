"""`autocast` as PyTorch has it: an object that can be entered many times, and its queries."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

from tenon import _runtime, cuda
from tenon.core.dtypes import DType, bfloat16
from tenon.core.tensor import Tensor
from tenon.dispatch import flags


class _OpenBlocks(threading.local):
    """The autocast blocks that this thread is in, innermost last."""

    def __init__(self) -> None:
        self.blocks: list[contextlib.AbstractContextManager[None]] = []


_open = _OpenBlocks()


def is_for_absent_gpu(name: str, device_type: object) -> bool:
    """Return whether `name` was asked to work on a GPU that is not there, and warn if so."""
    if device_type != "cuda" or cuda.is_available():
        return False
    warnings.warn(f"{name} is disabled, since it is for 'cuda' and there is no GPU.", stacklevel=3)
    return True


class autocast(contextlib.ContextDecorator):
    """Within a `with` block, run convolutions and matmuls in bfloat16, and losses in float32.

    Write `autocast(tenon.bfloat16)`, or `autocast("cpu", dtype=tenon.bfloat16)` as in PyTorch.
    `autocast("cuda")` does nothing without a GPU. `cache_enabled` only permits an optimisation.
    """

    def __init__(
        self,
        device_type: DType | str = "cpu",
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._make_block: Callable[[], contextlib.AbstractContextManager[None]]
        self._make_block = functools.partial(flags.autocast, device_type, dtype, enabled)
        # This validates the arguments.
        self._make_block()
        if enabled and is_for_absent_gpu("autocast", device_type):
            self._make_block = contextlib.nullcontext

    def __enter__(self) -> None:
        block = self._make_block()
        block.__enter__()
        _open.blocks.append(block)

    def __exit__(self, *_: object) -> None:
        _open.blocks.pop().__exit__(None, None, None)


def is_autocast_enabled(device_type: str = "cpu") -> bool:
    """Whether this thread is in an `autocast` block. A block applies to every device."""
    return _runtime.current_flags().autocast is not None


def get_autocast_dtype(device_type: str = "cpu") -> DType:
    """The dtype of the enclosing `autocast` block, or outside one the default, bfloat16."""
    return _runtime.current_flags().autocast or bfloat16


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str = "cpu",
    cast_inputs: DType | None = None,
) -> Any:
    """Decorate a `Function`'s `forward`, to pass its autocast mode on to `custom_bwd`.

    With `cast_inputs`, under autocast, the floating-point arguments are converted to that dtype and
    the function runs without autocast.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any) -> Any:
        ctx._autocast_dtype = _runtime.current_flags().autocast
        if ctx._autocast_dtype and cast_inputs:
            ctx._autocast_dtype = None
            args = tuple(
                x.to(cast_inputs) if isinstance(x, Tensor) and x.is_floating_point() else x
                for x in args
            )
        with flags.override_flags(autocast=ctx._autocast_dtype):
            return fwd(ctx, *args)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str = "cpu") -> Any:
    """Decorate a `Function`'s `backward`, to run it in the autocast mode of its `custom_fwd`."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with flags.override_flags(autocast=ctx._autocast_dtype):
            return bwd(ctx, *grads)

    return backward
