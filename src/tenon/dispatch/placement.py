"""Choosing the device that an op runs on, and moving tensors between devices.

A tensor's device is part of its layout. So a GPU call has its own signature, and never matches a
CPU entry of the dispatch cache.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from tenon import _runtime
from tenon.core.arrays import allocate, as_numpy, fill_from_array
from tenon.core.device import CPU, CUDA, Device
from tenon.core.errors import DeviceError, TraceError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.flags import default_device
from tenon.dispatch.tape import GradNode, needs_grad


def _any_on_gpu(values: Iterable[Any]) -> bool:
    for x in values:
        if isinstance(x, Tensor):
            if x._layout.device is CUDA:
                return True
        elif isinstance(x, list | tuple) and _any_on_gpu(x):
            return True
    return False


def on_device_of(*arguments: Any) -> contextlib.AbstractContextManager[None]:
    """Within this context, create new tensors on the GPU if any of `arguments` is on the GPU."""
    return default_device(CUDA) if _any_on_gpu(arguments) else contextlib.nullcontext()


def _device_mismatch_error(on_gpu: Layout, on_cpu: Layout) -> DeviceError:
    return DeviceError(
        f"one tensor, {on_gpu}, is on cuda, and another, {on_cpu}, is on the cpu. "
        "Move them to one device with to()."
    )


def check_same_device(a: Layout, b: Layout) -> None:
    if a.device is not b.device:
        raise _device_mismatch_error(a, b) if a.device is CUDA else _device_mismatch_error(b, a)


def _gpu_trace_error() -> TraceError:
    return TraceError(
        "a tensor is on cuda, and graphs run only on the CPU. Call the function without "
        "compiling it, or move the model and its inputs with cpu()."
    )


def check_traceable(layouts: Iterable[Layout]) -> None:
    if any(x.device is CUDA for x in layouts):
        raise _gpu_trace_error()


def assign_device(call: ResolvedCall) -> None:
    """Make `call` run on the GPU if its inputs are there. A rank-0 input may stay on the CPU."""
    operands = call.inputs[call.op.host_operands :]
    on_gpu = next((x for x in operands if x.device is CUDA), None)
    if on_gpu is None and (operands or call.flags.device is CPU):
        return
    if current.tracer:
        raise _gpu_trace_error()
    on_cpu = next((x for x in operands if x.device is CPU and x.rank), None)
    if on_gpu and on_cpu:
        raise _device_mismatch_error(on_gpu, on_cpu)
    if not call.in_place:
        call.outputs = tuple(x.on(CUDA) for x in call.outputs)
    call.device = CUDA
    call.selection = None


class _DeviceCopyNode(GradNode):
    """The autograd node of a copy between devices. The engine itself moves the gradient back."""

    __slots__ = ("_layouts",)

    def __init__(self, source: Tensor, result: Tensor) -> None:
        super().__init__([source])
        self._layouts = [source._layout], [result._layout]

    def name(self) -> str:
        return "to"

    def layouts(self) -> tuple[Sequence[Layout], Sequence[Layout]]:
        return self._layouts

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        return grads


def move_to_device(x: Tensor, device: Device) -> Tensor:
    """Return `x` if it is on `device`, and otherwise a differentiable copy on `device`."""
    if x._layout.device is device:
        return x
    layout = x._layout.dense_like().on(device)
    if current.tracer:
        check_traceable([x._layout, layout])
    _runtime.mark_uncacheable()
    result = allocate(layout)
    fill_from_array(result, as_numpy(x))
    if needs_grad([x]):
        result._edge = _DeviceCopyNode(x, result), 0
        result._requires_grad = True
    return result
