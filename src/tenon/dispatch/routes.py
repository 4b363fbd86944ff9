"""Learns what an op does for one signature, so that the runtime can replay it with no Python.

The first call with a signature runs in Python while its kernels and views are noted. They become a
route unless the op did something that its signature does not determine, such as reading a value.

The runtime cannot launch the GPU's kernels. A call that is just one of those gets a shortcut, which
Python replays.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenon import _runtime
from tenon.core.device import CUDA
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import Call, cache
from tenon.dispatch.launch import state

Signature = tuple[Any, ...]
_PLAIN = frozenset({int, bool, str, type(None), DType})


@dataclass
class Step:
    call: Call
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    writes: bool


@dataclass
class Recording:
    steps: list[Step] = field(default_factory=list)
    # The tensors that Python numbers became, in order.
    numbers: list[Tensor] = field(default_factory=list)


def note(
    call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor], writes: bool = False
) -> None:
    if state.recording:
        state.recording.steps.append(Step(call, inputs, outputs, writes))
        # An op with this many steps gets no route, and its values must not be kept alive.
        if len(state.recording.steps) > _runtime.MAX_ROUTE_VALUES:
            state.recording = None
            _runtime.taint()


def signature(op: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature | None:
    """The key of a call's shortcut, if it can have one."""
    key = [op, id(_runtime.current_flags()), _runtime.is_grad_enabled(), tuple(kwargs)]
    for x in args:
        if isinstance(x, Tensor):
            key += x._layout, x.requires_grad
        elif type(x) in _PLAIN:
            key += type(x), x
        else:
            return None
    for x in kwargs.values():
        if type(x) not in _PLAIN:
            return None
        key += type(x), x
    return tuple(key)


def shortcut(key: Signature | None) -> Call | None:
    """The one call, on the tensors among the arguments, that gives the result."""
    return cache.get(key) if key and not current.tracer else None


def learn(
    operands: list[Any], run: Callable[[], Any], key: Signature | None = None
) -> tuple[Any, _runtime.Route | None]:
    """The result of `run`, and the route that makes it from `operands`, if there is one."""
    recording = state.recording = Recording()
    taints = _runtime.taint()
    _runtime.intercept(1)
    try:
        result = run()
    finally:
        _runtime.intercept(-1)
        state.recording = None
    if _runtime.taint() != taints + 1:
        return result, None
    if key and len(recording.steps) == 1 and _is_all(step := recording.steps[0], operands, result):
        cache.add(key, step.call)
    return result, _route(recording, operands, result)


def _is_all(step: Step, operands: list[Any], result: Any) -> bool:
    """Whether a kernel on the GPU made `result` from just `operands`."""
    is_kernel = step.call.device is CUDA and not step.call.op.is_view and not step.writes
    return is_kernel and list(map(id, [*step.inputs, *step.outputs])) == list(
        map(id, [*operands, result])
    )


def _route(recording: Recording, operands: list[Any], result: Any) -> _runtime.Route | None:
    steps, made = recording.steps, iter(recording.numbers)
    given = [x if isinstance(x, Tensor) else next(made) for x in operands]
    constants = list(made)
    fresh = [x for step in steps if not step.writes for x in step.outputs]
    places = {id(x): place for place, x in enumerate(given + constants + fresh)}
    results = result if type(result) is tuple and len(result) > 1 else (result,)

    # A constant serves every replay, so neither it nor a view of it may reach the caller.
    shared = {x._storage_id for x in constants}
    writes = [step for step in steps if step.writes]
    if (
        len(places) + len(writes) > _runtime.MAX_ROUTE_VALUES
        or any(len(s.inputs) + len(s.outputs) > _runtime.MAX_ROUTE_VALUES for s in steps)
        or any(not step.call.kernel and not step.call.op.is_view for step in steps)
        or any(id(x) not in places for step in steps for x in (*step.inputs, *step.outputs))
        or any(id(x) not in places or x._storage_id in shared for x in results)
        or (writes and len(steps) > 1)
    ):
        return None

    sources = [[places[id(x)] for x in step.inputs] for step in steps]
    kept = [places[id(x)] for x in results]
    last_use = {place: index for index, used in enumerate(sources) for place in used}
    dropped = [
        [place for place, last in last_use.items() if last == index and place not in kept]
        for index in range(len(steps))
    ]
    return _runtime.Route(
        [None if x is y else y._layout for x, y in zip(operands, given, strict=True)],
        constants,
        list(zip([step.call for step in steps], sources, dropped, strict=True)),
        places[id(writes[0].outputs[0])] if writes else -1,
        kept,
    )
