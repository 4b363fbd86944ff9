"""The settings that steer dispatch: backend, thread count, autocast and cache budget.

Each can be set for the process, or for one thread within a `with` block.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from tenon import _runtime
from tenon.core.device import CPU, Device
from tenon.core.dtypes import HALF_DTYPES, DType, bfloat16
from tenon.core.errors import ArgumentError, DTypeError
from tenon.core.host import is_tenon_command, usable_cpus

_MAX_THREADS = 1024
_DEFAULT_CACHE_BYTES = 1 << 30


@dataclasses.dataclass(frozen=True)
class Flags:
    """The settings in force for a call. They are part of its signature in every cache."""

    use_onednn: bool
    # Runs every op on its reference implementation instead of a kernel.
    reference: bool
    threads: int
    autocast: DType | None = None
    # Uses oneDNN for every call that it supports, even where a native kernel is faster.
    ignore_cost: bool = False
    # The device on which the running op creates new tensors.
    device: Device = CPU


class _CacheBudget:
    """The size limit of the caches: an eighth for kernels, and the rest for packed weights."""

    def set(self, size: int) -> None:
        self.total = size
        self.kernels = size // 8
        _runtime.set_weight_cache_budget(size - self.kernels)


cache_budget = _CacheBudget()

# The runtime compares flags by address, so equal flags must be one object that is never freed.
_interned: dict[Flags, Flags] = {}


def _replace_interned(base: Flags, changes: dict[str, Any]) -> Flags:
    result = dataclasses.replace(base, **changes)
    return _interned.setdefault(result, result)


@contextlib.contextmanager
def override_flags(**changes: Any) -> Iterator[None]:
    """Within this context, override fields of `Flags` for this thread, without validation."""
    previous = _runtime.set_thread_flags(_replace_interned(_runtime.current_flags(), changes))
    try:
        yield
    finally:
        _runtime.set_thread_flags(previous)


def default_device(device: Device) -> contextlib.AbstractContextManager[None]:
    """Within this context, create new tensors on `device`."""
    is_current = _runtime.current_flags().device is device
    return contextlib.nullcontext() if is_current else override_flags(device=device)


def _validate_settings(
    use_onednn: bool | None, reference: bool | None, threads: int | None, cache_bytes: int | None
) -> dict[str, Any]:
    """Validate the user's settings, and return the fields of `Flags` that they change."""
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MAX_THREADS):
        raise ArgumentError(f"threads is {threads!r}. Use an integer from 1 to {_MAX_THREADS}.")
    if cache_bytes is not None and not (isinstance(cache_bytes, int) and 0 <= cache_bytes < 2**63):
        raise ArgumentError(f"cache_bytes is {cache_bytes!r}. Use an integer of 0 or more.")
    for name, switch in (("use_onednn", use_onednn), ("reference", reference)):
        if switch not in (None, False, True):
            raise ArgumentError(f"{name} is {switch!r}. Use True or False.")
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
    """Change settings for this thread within a `with` block.

    `use_onednn=False` runs every op on the native kernels, and `reference=True` on its NumPy
    reference. `cache_bytes` applies to the whole process.
    """
    changes = _validate_settings(use_onednn, reference, threads, cache_bytes)
    previous_budget = cache_budget.total
    if cache_bytes is not None:
        cache_budget.set(cache_bytes)
    try:
        with override_flags(**changes):
            yield
    finally:
        if cache_bytes is not None:
            cache_budget.set(previous_budget)


def set_flags(
    *,
    use_onednn: bool | None = None,
    reference: bool | None = None,
    threads: int | None = None,
    cache_bytes: int | None = None,
) -> None:
    """Change the settings of `flags` for the whole process."""
    changes = _validate_settings(use_onednn, reference, threads, cache_bytes)
    # Apply the changes to the process's flags, and also to this thread's override if it has one.
    override = _runtime.set_thread_flags(None)
    _runtime.set_process_flags(_replace_interned(_runtime.current_flags(), changes))
    _runtime.set_thread_flags(override and _replace_interned(override, changes))
    if cache_bytes is not None:
        cache_budget.set(cache_bytes)


def get_num_threads() -> int:
    """The number of threads that an op may use."""
    return _runtime.current_flags().threads


def set_num_threads(threads: int) -> None:
    """The same as `set_flags(threads=threads)`."""
    set_flags(threads=threads)


def autocast(
    device_type: DType | str = "cpu", dtype: DType | None = None, enabled: bool = True
) -> "contextlib._GeneratorContextManager[None]":
    """Within a `with` block, run convolutions and matmuls in bfloat16, and losses in float32.

    Write `autocast(tenon.bfloat16)`, or `autocast("cpu", dtype=tenon.bfloat16)` as in PyTorch.
    """
    if isinstance(device_type, DType):
        dtype = device_type
    elif device_type not in ("cpu", "cuda") and enabled:
        raise ArgumentError(f"autocast: Tenon has no device '{device_type}'. Use 'cpu' or 'cuda'.")
    if enabled and (dtype or bfloat16) not in HALF_DTYPES:
        raise DTypeError(f"autocast: {dtype} is not a half type. Use tenon.bfloat16.")
    return override_flags(autocast=(dtype or bfloat16) if enabled else None)


def _read_environment() -> Flags:
    switch = os.environ.get("TENON_USE_ONEDNN", "").strip().lower() or "1"
    use_onednn = switch in ("1", "true", "on", "yes")
    if not use_onednn and switch not in ("0", "false", "off", "no"):
        raise ArgumentError(f"TENON_USE_ONEDNN is '{switch}'. Set it to 0 or 1.")
    threads = os.environ.get("TENON_THREADS", "").strip()
    if threads and not (threads.isdecimal() and 1 <= int(threads) <= _MAX_THREADS):
        raise ArgumentError(f"TENON_THREADS is '{threads}'. Set it from 1 to {_MAX_THREADS}.")
    # Multi-process launchers set OMP_NUM_THREADS so that their processes do not compete for cores.
    omp_threads = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limit = int(omp_threads) if omp_threads.isdecimal() and int(omp_threads) else _MAX_THREADS
    thread_count = int(threads) if threads else min(usable_cpus(), limit)
    return Flags(use_onednn=use_onednn, reference=False, threads=thread_count)


try:
    _runtime.set_process_flags(_replace_interned(_read_environment(), {}))
except ArgumentError as error:
    # The `tenon` command imports this module before its own error handling is in place.
    if is_tenon_command():
        raise SystemExit(f"tenon: {error}") from None
    raise
cache_budget.set(_DEFAULT_CACHE_BYTES)
