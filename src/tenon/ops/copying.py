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
from tenon.core.layout import Layout, channels_last_order, dense_layout
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.core.tensor_types import TensorType, as_tensor_type, type_name
from tenon.core.tracing import current
from tenon.dispatch import dispatch_cache
from tenon.dispatch.call import call_cache
from tenon.dispatch.launch import execute
from tenon.dispatch.op import add_method, composite, method
from tenon.dispatch.parameters import Operand
from tenon.dispatch.placement import move_to_device
from tenon.dispatch.primitive import primitive
from tenon.dispatch.samples import LARGE_SHAPE, Sample, data, positive
from tenon.dispatch.tape import needs_grad, record_node

PRESERVE: MemoryFormat = MemoryFormat.preserve_format
RANK_BY_FORMAT = {MemoryFormat.channels_last: 4, MemoryFormat.channels_last_3d: 5}


def _copy_rule(x: Layout, dtype: DType | None, order: Shape | None) -> Layout:
    return x.dense_like(dtype) if order is None else dense_layout(dtype or x.dtype, x.shape, order)


@primitive(
    _copy_rule,
    samples=[
        Sample(data(*LARGE_SHAPE), None, (0, 2, 3, 1)),
        Sample(data(*LARGE_SHAPE), None, (0, 1, 2, 3)),
        *(Sample(positive(5, 13), dtype) for dtype in dtypes.DTYPES),
    ],
)
def _copy(x: Array, dtype: DType | None = None, order: Shape | None = None) -> Array:
    return np.asarray(x)


_copy.gradient(lambda grad: grad)
# A linked copy is a step in a chain of views, and a write to it replaces the whole of its parent.
_copy.scatter_rule = lambda parent, value, dtype, order: value


def linked_copy(x: Tensor, order: Shape | None = None) -> Tensor:
    """Return a dense copy of `x` in `order` (default row-major) that behaves as a view of `x`.

    A write to either tensor reaches the other one, and autograd and the tracer see a view.
    """
    order = order or tuple(range(x.ndim))
    tracer = current.tracer
    key = (linked_copy, order, id(_runtime.current_flags()), x._layout)
    if tracer or (call := call_cache.get(key)) is None:
        call = _copy.make_call([x._layout], {"dtype": None, "order": order})
        call.outputs = (call.outputs[0].with_nominal(x._layout.nominal),)
        call.links_output = True
        if not tracer:
            call_cache.add(key, call)
    recording = needs_grad([x])
    if tracer:
        memory = tracer.view_chain(x).memory
        result = (tracer.allocate if memory.tensor is None else allocate)(call.outputs[0])
        _runtime.link_copy(result, x, call)
        tracer.record_view(call, x, result)
        # No kernel runs for a view, so a literal or an argument passes on its real values here.
        if memory.tensor is not None:
            _runtime.push_to_linked(x)
    else:
        result = allocate(call.outputs[0])
        execute(call, [x], [result])
        _runtime.link_copy(result, x, call)
        dispatch_cache.record_step(call, [x], [result])
    if x._layout.is_broadcast():
        # Several elements of the copy stand for one element of `x`, so writes go only one way.
        _runtime.set_access(result, COPIED_VIEW)
    if recording:
        record_node(call, [x], [result])
    return result


def independent_copy(x: Tensor, order: Shape | None = None) -> Tensor:
    """Return a copy of `x` in `order` (default row-major), made only so as not to alias `x`.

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
    if needs_grad([x]):
        record_node(call, [x], [result])
    return result


def memory_order(memory_format: MemoryFormat, rank: int) -> Shape | None:
    """Return the order of dimensions for a memory format, or None to preserve the input's."""
    if not isinstance(memory_format, MemoryFormat):
        raise ArgumentError(
            f"memory_format must be a tenon memory format, got {memory_format!r}. Use one such as "
            "tenon.channels_last."
        )
    required_rank = RANK_BY_FORMAT.get(memory_format)
    if required_rank not in (None, rank):
        raise ShapeError(
            f"{memory_format.name} needs {required_rank} dimensions, got {rank}. Use to_onednn(), "
            "which puts the channels last for any number of dimensions."
        )
    if memory_format is PRESERVE:
        return None
    return channels_last_order(rank) if required_rank else tuple(range(rank))


@composite(samples=[Sample(data(2, 3, 4, 5))])
def clone(x: Tensor, *, memory_format: MemoryFormat = PRESERVE) -> Tensor:
    """Return a copy of `x` with its own memory. Gradients flow through the copy."""
    return _copy(x, None, memory_order(memory_format, x.ndim))


@composite(home="method", samples=[Sample(data(2, 3, 4, 5))])
def contiguous(x: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> Tensor:
    """Return `x` itself if it is contiguous in `memory_format`, or else a contiguous copy."""
    order = memory_order(memory_format, x.ndim)
    if order is None:
        return x
    if x._layout.nominal.is_dense_in_order(order):
        return x if x._layout.is_dense_in_order(order) else linked_copy(x, order)
    return (
        independent_copy(x, order) if x._layout.is_dense_in_order(order) else _copy(x, None, order)
    )


def parse_to_arguments(
    targets: Sequence[Any], dtype: DType | None, device: Device | str | None
) -> tuple[DType | None, Device | None]:
    """Return the dtype and device that the arguments of `to` request. Either may be None."""
    for target in targets:
        if isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        elif isinstance(target, Device | str) or type(target) is int:
            device = Device(target)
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
    """Convert `x` to another dtype, device or memory format.

    Each positional argument is a dtype, a device, or a tensor whose dtype and device to match. If
    nothing changes, `x` itself is returned unless `copy` is set.
    """
    dtype, device = parse_to_arguments(targets, dtype, device)
    order = memory_order(memory_format, x.ndim)
    if device and device is not x.device:
        x, copy = move_to_device(x, device), False
    if copy or dtype not in (None, x.dtype):
        return _copy(x, dtype, order)
    return x if order is None else contiguous(x, memory_format)


@composite(home="method", samples=[Sample(data(2, 3), data(1))])
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """Convert `x` to the dtype and the device of `other`."""
    return to(x, other)


def _type(x: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Convert this tensor to a dtype, or to a class such as `LongTensor`.

    With no argument, return PyTorch's name for the tensor's class.
    """
    if dtype is None:
        return type_name(x)
    if dtype is Tensor or isinstance(dtype, TensorType) or str(dtype).endswith("Tensor"):
        tensor_type = as_tensor_type(dtype)
        return to(x, tensor_type.dtype, tensor_type.device)
    return to(x, dtype=dtype)


add_method("type", _type)


def _add_conversion(name: str, dtype: DType) -> None:
    def convert(x: Tensor, memory_format: MemoryFormat = PRESERVE) -> Tensor:
        if memory_format is PRESERVE:
            return to(x, dtype)
        return to(x, dtype, memory_format=memory_format)

    convert.__name__ = name
    convert.__doc__ = f"Convert this tensor to {dtype.name}."
    method(convert)


_CONVERSIONS = "bool byte char short int long half bfloat16 float double"
for _name, _dtype in zip(_CONVERSIONS.split(), dtypes.DTYPES, strict=True):
    _add_conversion(_name, _dtype)


@method
def cpu(x: Tensor) -> Tensor:
    """Return this tensor if it is on the CPU, or else a copy on the CPU."""
    return move_to_device(x, CPU)


@method
def cuda(
    x: Tensor, device: Device | str | int | None = "cuda", non_blocking: bool = False
) -> Tensor:
    """Return this tensor if it is on the GPU, or else a copy on the GPU."""
    return to(x, device="cuda" if device is None else device)


@composite(samples=[Sample(data(2, 3), data(2, 3)), Sample(data(2, 3), data(3))])
def copy_(x: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    """Copy `source` into `x`, broadcasting it and converting its dtype and device."""
    if not isinstance(source, Tensor):
        return x.fill_(source)
    source = move_to_device(source, x.device)
    return _copy(source if source.shape == x.shape else source.expand(x.shape), x.dtype, out=x)


@method
def to_onednn(x: Tensor) -> Tensor:
    """Return a copy in oneDNN's preferred memory order, channels-last. Every op accepts it."""
    result = _copy(x, None, channels_last_order(x.ndim))
    result._marked_onednn = True
    return result


def is_onednn(x: Tensor) -> bool:
    """Whether this tensor came from `to_onednn`, or is channels-last like a conv's result."""
    in_order = x._layout.is_dense_in_order(channels_last_order(x.ndim))
    return in_order and (x._marked_onednn or not x._layout.is_dense_in_order())


@method
def to_dense(x: Tensor) -> Tensor:
    """Return a row-major copy if this tensor `is_onednn`, or else the tensor itself."""
    if not is_onednn(x):
        return x
    # PyTorch returns `x` itself unless it came from `to_mkldnn`.
    return _copy(x, None, tuple(range(x.ndim))) if x._marked_onednn else linked_copy(x)


add_method("to_mkldnn", to_onednn)
add_method("is_onednn", property(is_onednn))
add_method("is_mkldnn", property(is_onednn))
