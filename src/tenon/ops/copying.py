"""Copies: to another dtype, device or memory order, and into an existing tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.arrays import COPIED_VIEW, Array, allocate
from tenon.core.device import CPU, Device, MemoryFormat, as_device
from tenon.core.dtypes import DType, as_dtype
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.layout import Layout, channels_last_order, dense
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch import routes
from tenon.dispatch.call import cache
from tenon.dispatch.devices import moved
from tenon.dispatch.launch import execute
from tenon.dispatch.op import add_method, composite, method
from tenon.dispatch.parameters import Operand
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE, Sample, data, positive
from tenon.dispatch.tape import is_recording, record

PRESERVE = MemoryFormat.preserve_format


def _copy_rule(x: Layout, dtype: DType | None, order: Shape | None) -> Layout:
    return x.compact(dtype) if order is None else dense(dtype or x.dtype, x.shape, order)


@primitive(
    _copy_rule,
    samples=[
        Sample(data(*LARGE), None, (0, 2, 3, 1)),
        Sample(data(*LARGE), None, (0, 1, 2, 3)),
        *(Sample(positive(5, 13), dtype) for dtype in dtypes.DTYPES),
    ],
)
def _copy(x: Array, dtype: DType | None = None, order: Shape | None = None) -> Array:
    return np.asarray(x)


_copy.gradient(lambda grad: grad)
# A linked copy is a step in a chain of views, and a write to it replaces the whole of its parent.
_copy.inverse = lambda parent, value, dtype, order: value


def linked_copy(x: Tensor, order: Shape | None = None) -> Tensor:
    """A dense copy of `x` in `order`, by default row-major, that behaves as a view of `x`.

    A write to either tensor reaches the other one, and autograd and the tracer see a view.
    """
    order = order or tuple(range(x.ndim))
    tracer = current.tracer
    key = (linked_copy, order, id(_runtime.current_flags()), x._layout)
    if tracer or (call := cache.get(key)) is None:
        call = _copy.make_call([x._layout], {"dtype": None, "order": order})
        call.outputs = (call.outputs[0].with_nominal(x._layout.nominal),)
        call.links_output = True
        if not tracer:
            cache.add(key, call)
    recording = is_recording([x])
    if tracer:
        result = tracer.allocate(call.outputs[0])
        _runtime.link_copy(result, x, call)
        tracer.record_view(call, x, result)
        # No kernel runs for a view, so a literal or an argument passes on its real values here.
        if tracer.place_of(x).memory.tensor is not None:
            _runtime.push_to_linked(x)
    else:
        result = allocate(call.outputs[0])
        execute(call, [x], [result])
        _runtime.link_copy(result, x, call)
        routes.note(call, [x], [result])
    if x._layout.is_broadcast():
        # Several elements of the copy stand for one element of `x`, so writes go only one way.
        _runtime.set_access(result, COPIED_VIEW)
    if recording:
        record(call, [x], [result])
    return result


def independent_copy(x: Tensor, order: Shape | None = None) -> Tensor:
    """A copy of `x` in `order`, by default row-major, whose only purpose is not to alias `x`.

    A graph has values and no aliases, so a trace records no node for the copy.
    """
    order = order or tuple(range(x.ndim))
    tracer = current.tracer
    if not tracer or tracer.is_literal(x):
        return _copy(x, None, order)
    call = _copy.resolve([x], {"dtype": None, "order": order})
    result = tracer.allocate(call.outputs[0])
    tracer.bind(result, tracer.read(x))
    tracer.track(x, result)
    if is_recording([x]):
        record(call, [x], [result])
    return result


def order_of(memory_format: MemoryFormat, rank: int) -> Shape | None:
    if not isinstance(memory_format, MemoryFormat):
        raise ArgumentError(f"memory_format is {memory_format!r}. Use one like channels_last.")
    needed = {MemoryFormat.channels_last: 4, MemoryFormat.channels_last_3d: 5}.get(memory_format)
    if needed not in (None, rank):
        raise ShapeError(f"{memory_format.name} needs {needed} axes, not {rank}. Use to_onednn().")
    if memory_format is PRESERVE:
        return None
    return channels_last_order(rank) if needed else tuple(range(rank))


@composite(samples=[Sample(data(2, 3, 4, 5))])
def clone(x: Tensor, *, memory_format: MemoryFormat = PRESERVE) -> Tensor:
    """A copy of `x`, through which gradients flow."""
    return _copy(x, None, order_of(memory_format, x.ndim))


@composite(home="method", samples=[Sample(data(2, 3, 4, 5))])
def contiguous(x: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> Tensor:
    """`x` itself if it is dense in that order, or else a copy that is."""
    order = order_of(memory_format, x.ndim)
    if order is None:
        return x
    if x._layout.nominal.has_order(order):
        return x if x._layout.has_order(order) else linked_copy(x, order)
    return independent_copy(x, order) if x._layout.has_order(order) else _copy(x, None, order)


def destination(
    targets: Sequence[Any], dtype: DType | None, device: Device | str | None
) -> tuple[DType | None, Device | None]:
    """What the arguments of `to` ask for."""
    for target in targets:
        if isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        elif isinstance(target, Device | str):
            device = target
        elif target is not None:
            dtype = as_dtype(target)
    return dtype, None if device is None else as_device(device)


@composite(home="method", samples=[Sample(data(2, 3), dtypes.float64), Sample(data(3), "cpu")])
def to(
    x: Tensor,
    *targets: Any,
    dtype: DType | None = None,
    device: Device | str | None = None,
    copy: bool = False,
    non_blocking: bool = False,
    memory_format: MemoryFormat = PRESERVE,
) -> Tensor:
    """`x` in another dtype, device or memory format. A target is a dtype, a device or a tensor."""
    dtype, device = destination(targets, dtype, device)
    order = order_of(memory_format, x.ndim)
    if device and device is not x.device:
        x, copy = moved(x, device), False
    if copy or dtype not in (None, x.dtype):
        return _copy(x, dtype, order)
    return x if order is None else contiguous(x, memory_format)


@composite(home="method", samples=[Sample(data(2, 3), data(1))])
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """`x` in the dtype of `other`, and on its device."""
    return to(x, other)


def _type(x: Tensor, dtype: DType, non_blocking: bool = False) -> Tensor:
    """This tensor in `dtype`."""
    return to(x, dtype=dtype)


add_method("type", _type)


def _add_conversion(name: str, dtype: DType) -> None:
    def convert(x: Tensor) -> Tensor:
        return to(x, dtype)

    convert.__name__, convert.__doc__ = name, f"This tensor as {dtype.name}."
    method(convert)


_CONVERSIONS = "bool byte char short int long half bfloat16 float double"
for _name, _dtype in zip(_CONVERSIONS.split(), dtypes.DTYPES, strict=True):
    _add_conversion(_name, _dtype)


@method
def cpu(x: Tensor) -> Tensor:
    """This tensor if it is on the CPU, or else a copy there."""
    return moved(x, CPU)


@method
def cuda(x: Tensor, device: Device | str = "cuda", non_blocking: bool = False) -> Tensor:
    """This tensor if it is on the GPU, or else a copy there."""
    return to(x, device=device)


@composite(samples=[Sample(data(2, 3), data(2, 3)), Sample(data(2, 3), data(3))])
def copy_(x: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    """Write `source`, broadcast and converted, into `x`."""
    if not isinstance(source, Tensor):
        return x.fill_(source)
    source = moved(source, x.device)
    return _copy(source if source.shape == x.shape else source.expand(x.shape), x.dtype, out=x)


@method
def to_onednn(x: Tensor) -> Tensor:
    """A copy in the memory order that oneDNN prefers, channels last. Every op takes it."""
    result = _copy(x, None, channels_last_order(x.ndim))
    result._marked_onednn = True
    return result


def is_onednn(x: Tensor) -> bool:
    """Whether this came from `to_onednn`, or has its channels last, like a convolution."""
    in_order = x._layout.has_order(channels_last_order(x.ndim))
    return in_order and (x._marked_onednn or not x._layout.has_order())


@method
def to_dense(x: Tensor) -> Tensor:
    """A row-major copy of a tensor that `is_onednn`. Any other is returned as it is."""
    if not is_onednn(x):
        return x
    # PyTorch returns `x` itself unless it came from `to_mkldnn`.
    return _copy(x, None, tuple(range(x.ndim))) if x._marked_onednn else linked_copy(x)


add_method("to_mkldnn", to_onednn)
add_method("is_onednn", property(is_onednn))
add_method("is_mkldnn", property(is_onednn))
