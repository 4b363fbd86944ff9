"""Builds the entries of the dispatch cache, which lets the runtime replay an op without Python.

The first call with a given signature runs in Python, while its kernels and views are recorded. The
recording becomes a `DispatchCacheEntry`, unless the op did something that its signature
does not determine, such as reading a tensor's values.

The runtime cannot launch GPU kernels. If a call consists of one GPU kernel, that resolved call is
cached instead, and Python launches it directly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenon import _runtime
from tenon.core.device import CUDA
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import ResolvedCall, call_cache
from tenon.dispatch.launch import dispatch_state

GpuCallKey = tuple[Any, ...]
# The types of the arguments, other than tensors, that a `GpuCallKey` can hold.
_KEY_TYPES = frozenset({int, bool, str, type(None), DType})


@dataclass
class RecordedCall:
    """One kernel or view that an op ran."""

    call: ResolvedCall
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    # Whether the output is an existing tensor that the kernel overwrote.
    writes: bool


@dataclass
class DispatchRecording:
    """Everything that an op did during its first call with some signature."""

    steps: list[RecordedCall] = field(default_factory=list)
    # The rank-0 tensors that Python numbers were converted to, in order.
    scalars: list[Tensor] = field(default_factory=list)


def record_step(
    call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor], writes: bool = False
) -> None:
    """Add a kernel or a view to this thread's recording, if one is in progress."""
    if dispatch_state.recording:
        dispatch_state.recording.steps.append(RecordedCall(call, inputs, outputs, writes))
        # An op with this many steps cannot be cached, so stop keeping its tensors alive.
        if len(dispatch_state.recording.steps) > _runtime.MAX_CACHE_ENTRY_VALUES:
            dispatch_state.recording = None
            _runtime.mark_uncacheable()


def gpu_call_key(op: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GpuCallKey | None:
    """Return the cache key of a GPU call, or None if an argument cannot be part of a key."""
    key = [op, id(_runtime.current_flags()), _runtime.is_grad_enabled(), tuple(kwargs)]
    for x in args:
        if isinstance(x, Tensor):
            key += x._layout, x.requires_grad
        elif type(x) in _KEY_TYPES:
            key += type(x), x
        else:
            return None
    for x in kwargs.values():
        if type(x) not in _KEY_TYPES:
            return None
        key += type(x), x
    return tuple(key)


def find_gpu_call(key: GpuCallKey | None) -> ResolvedCall | None:
    """Look up the single GPU kernel that computes an op's result from its tensor arguments."""
    return call_cache.get(key) if key and not current.tracer else None


def run_and_record(
    operands: list[Any], run: Callable[[], Any], gpu_key: GpuCallKey | None = None
) -> tuple[Any, _runtime.DispatchCacheEntry | None]:
    """Call `run`, and return its result with a cache entry that recomputes it from `operands`.

    The entry is None if the call cannot be replayed.
    """
    recording = dispatch_state.recording = DispatchRecording()
    # This increments a counter and returns its old value, so it also serves to read the counter.
    count_before = _runtime.mark_uncacheable()
    _runtime.adjust_interceptor_count(1)
    try:
        result = run()
    finally:
        _runtime.adjust_interceptor_count(-1)
        dispatch_state.recording = None
    if _runtime.mark_uncacheable() != count_before + 1:
        return result, None
    if gpu_key and _is_single_gpu_kernel(recording, operands, result):
        call_cache.add(gpu_key, recording.steps[0].call)
    return result, _build_cache_entry(recording, operands, result)


def _is_single_gpu_kernel(recording: DispatchRecording, operands: list[Any], result: Any) -> bool:
    """Whether one GPU kernel took exactly `operands` and produced `result`."""
    if len(recording.steps) != 1:
        return False
    (step,) = recording.steps
    if step.call.device is not CUDA or step.call.op.is_view or step.writes:
        return False
    return [id(x) for x in (*step.inputs, *step.outputs)] == [id(x) for x in (*operands, result)]


def _can_replay(
    steps: list[RecordedCall],
    slots: dict[int, int],
    constants: list[Tensor],
    results: Sequence[Any],
) -> bool:
    """Whether the runtime can replay `steps`. `slots` numbers the tensors that it would hold."""
    write_count = sum(step.writes for step in steps)
    if write_count and len(steps) > 1:
        return False
    if len(slots) + write_count > _runtime.MAX_CACHE_ENTRY_VALUES:
        return False
    for step in steps:
        tensors = (*step.inputs, *step.outputs)
        if len(tensors) > _runtime.MAX_CACHE_ENTRY_VALUES or any(
            id(x) not in slots for x in tensors
        ):
            return False
        if not step.call.kernel and not step.call.op.is_view:
            return False
    # Every replay shares the constants, so neither a constant nor a view of one may be returned.
    constant_storages = {x._storage_id for x in constants}
    return all(id(x) in slots and x._storage_id not in constant_storages for x in results)


def _build_cache_entry(
    recording: DispatchRecording, operands: list[Any], result: Any
) -> _runtime.DispatchCacheEntry | None:
    steps = recording.steps
    # The first scalars came from numbers among the operands. The rest are the op's own constants.
    scalars = iter(recording.scalars)
    inputs = [x if isinstance(x, Tensor) else next(scalars) for x in operands]
    constants = list(scalars)
    computed = [x for step in steps if not step.writes for x in step.outputs]
    slots = {id(x): slot for slot, x in enumerate(inputs + constants + computed)}
    results = result if type(result) is tuple and len(result) > 1 else (result,)
    if not _can_replay(steps, slots, constants, results):
        return None

    input_slots = [[slots[id(x)] for x in step.inputs] for step in steps]
    result_slots = [slots[id(x)] for x in results]
    last_use = {slot: index for index, used in enumerate(input_slots) for slot in used}
    freed_slots: list[list[int]] = [[] for _ in steps]
    for slot, index in last_use.items():
        if slot not in result_slots:
            freed_slots[index].append(slot)

    scalar_layouts = [
        None if operand is x else x._layout for operand, x in zip(operands, inputs, strict=True)
    ]
    written_slot = slots[id(steps[0].outputs[0])] if steps and steps[0].writes else -1
    calls = [step.call for step in steps]
    return _runtime.DispatchCacheEntry(
        scalar_layouts,
        constants,
        list(zip(calls, input_slots, freed_slots, strict=True)),
        written_slot,
        result_slots,
    )
