"""The settings that choose a backend: for the process, or for one thread within a block."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from tenon import _runtime
from tenon.core.device import CPU, Device
from tenon.core.dtypes import HALVES, DType, bfloat16
from tenon.core.errors import ArgumentError, DTypeError
from tenon.core.host import is_tenon_command, usable_cpus

_MOST_THREADS = 1024


@dataclasses.dataclass(frozen=True)
class Flags:
    use_onednn: bool
    reference: bool
    threads: int
    autocast: DType | None = None
    # Makes oneDNN take all that it can, even where a native kernel is faster.
    ignore_cost: bool = False
    # Where the op that is running makes its new tensors.
    device: Device = CPU


class _Budget:
    """The bytes that the process may keep in caches. An eighth is for kernels."""

    def set(self, size: int) -> None:
        self.total, self.kernels = size, size // 8
        _runtime.set_weight_cache_budget(size - self.kernels)


budget = _Budget()

# The runtime tells flags apart by their address, so equal flags are one object, kept for good.
_interned: dict[Flags, Flags] = {}


def _changed(base: Flags, changes: dict[str, Any]) -> Flags:
    result = dataclasses.replace(base, **changes)
    return _interned.setdefault(result, result)


@contextlib.contextmanager
def changed_flags(**changes: Any) -> Iterator[None]:
    previous = _runtime.set_thread_flags(_changed(_runtime.current_flags(), changes))
    try:
        yield
    finally:
        _runtime.set_thread_flags(previous)


def placed(device: Device) -> contextlib.AbstractContextManager[None]:
    """Within a block, make new tensors on `device`."""
    is_there = _runtime.current_flags().device is device
    return contextlib.nullcontext() if is_there else changed_flags(device=device)


def _checked(
    use_onednn: bool | None, reference: bool | None, threads: int | None, cache_bytes: int | None
) -> dict[str, Any]:
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
        raise ArgumentError(f"threads is {threads!r}. Use an integer from 1 to {_MOST_THREADS}.")
    if cache_bytes is not None and not (isinstance(cache_bytes, int) and 0 <= cache_bytes < 2**63):
        raise ArgumentError(f"cache_bytes is {cache_bytes!r}. Use an integer of 0 or more.")
    if any(switch not in (None, False, True) for switch in (use_onednn, reference)):
        raise ArgumentError("use_onednn and reference are switches. Use True or False.")
    given = {"use_onednn": use_onednn, "reference": reference, "threads": threads}
    return {name: value for name, value in given.items() if value is not None}


@contextlib.contextmanager
def flags(
    *,
    use_onednn: bool | None = None,
    reference: bool | None = None,
    threads: int | None = None,
    cache_bytes: int | None = None,
) -> Iterator[None]:
    """Change settings within a block, for this thread. `cache_bytes` is the whole process's.

    `use_onednn=False` leaves every op to the native kernels, and `reference=True` to NumPy.
    """
    changes, previous = _checked(use_onednn, reference, threads, cache_bytes), budget.total
    if cache_bytes is not None:
        budget.set(cache_bytes)
    try:
        with changed_flags(**changes):
            yield
    finally:
        if cache_bytes is not None:
            budget.set(previous)


def set_flags(
    *,
    use_onednn: bool | None = None,
    reference: bool | None = None,
    threads: int | None = None,
    cache_bytes: int | None = None,
) -> None:
    """Change the settings of `flags` for the whole process."""
    changes = _checked(use_onednn, reference, threads, cache_bytes)
    own = _runtime.set_thread_flags(None)
    _runtime.set_process_flags(_changed(_runtime.current_flags(), changes))
    _runtime.set_thread_flags(own and _changed(own, changes))
    if cache_bytes is not None:
        budget.set(cache_bytes)


def get_num_threads() -> int:
    """The number of threads that an op may use."""
    return _runtime.current_flags().threads


def set_num_threads(threads: int) -> None:
    """The same as `set_flags(threads=threads)`."""
    set_flags(threads=threads)


def autocast(
    device_type: DType | str = "cpu", dtype: DType | None = None, enabled: bool = True
) -> "contextlib._GeneratorContextManager[None]":
    """Within a block, run float32 convolutions and products in bfloat16, and losses in float32.

    Write `autocast(tenon.bfloat16)`, or `autocast("cpu", dtype=tenon.bfloat16)` as in PyTorch.
    """
    if isinstance(device_type, DType):
        dtype = device_type
    elif device_type not in ("cpu", "cuda") and enabled:
        raise ArgumentError(f"autocast: Tenon has no device '{device_type}'. Use 'cpu' or 'cuda'.")
    if enabled and (dtype or bfloat16) not in HALVES:
        raise DTypeError(f"autocast: {dtype} is not a half type. Use tenon.bfloat16.")
    return changed_flags(autocast=(dtype or bfloat16) if enabled else None)


def _from_environment() -> Flags:
    switch = os.environ.get("TENON_USE_ONEDNN", "").strip().lower() or "1"
    on, off = ("1", "true", "on", "yes"), ("0", "false", "off", "no")
    if switch not in on + off:
        raise ArgumentError(f"TENON_USE_ONEDNN is '{switch}'. Set it to 0 or 1.")
    threads = os.environ.get("TENON_THREADS", "").strip()
    if threads and not (threads.isdecimal() and 1 <= int(threads) <= _MOST_THREADS):
        raise ArgumentError(f"TENON_THREADS is '{threads}'. Set it from 1 to {_MOST_THREADS}.")
    # Launchers of many processes set OpenMP's variable, to keep them off each other's cores.
    shared = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limit = int(shared) if shared.isdecimal() and int(shared) else _MOST_THREADS
    return Flags(switch in on, False, int(threads) if threads else min(usable_cpus(), limit))


try:
    _runtime.set_process_flags(_changed(_from_environment(), {}))
except ArgumentError as error:
    # The package is imported before the command's own handling of errors can start.
    if is_tenon_command():
        raise SystemExit(f"tenon: {error}") from None
    raise
budget.set(1 << 30)
