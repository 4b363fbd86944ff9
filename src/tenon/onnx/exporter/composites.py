"""Keeps a composite op whole in a trace, where ONNX has an op that gives the same result.

A graph holds only primitives, so `interpolate`, for one, would be exported as gathers and
arithmetic. While a function is traced for ONNX, its result is taken from a `Resize` node instead.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.core import dtypes
from tenon.core.arrays import Array
from tenon.core.symbols import statically_equal
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.op import Op
from tenon.dispatch.primitive import Primitive
from tenon.graph.ir import Node, is_symbolic
from tenon.graph.tracing.dataflow import CompositeHook
from tenon.onnx.exporter.builder import opset_has
from tenon.onnx.exporter.translation import Translator, rule

# From this opset on, the ops below have the inputs and the attributes that they are given here.
_MIN_OPSET = 13
# A scale with at most this denominator gives the same output size in float32 as in float64.
_MAX_EXACT_DENOMINATOR = 256
# The longest dynamic axis for which the pixels that a nearest `Resize` picks are compared.
_MAX_COMPARED_LENGTH = 1 << 16
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


class _OnnxNodeOp(Primitive[Any]):
    """The op of a node that stands for one ONNX node. It has no kernel and no table entry."""

    is_view = False

    def __init__(self) -> None:
        self.name = self.label = "onnx_node"


_ONNX_NODE = _OnnxNodeOp()


class _OnnxCall(NamedTuple):
    op_type: str
    inputs: Sequence[Tensor]
    # Its attributes, and those of its inputs that are constants or sizes.
    arguments: dict[str, Any]


@rule(_ONNX_NODE.name)
def _emit(graph: Translator, node: Node, *inputs: str) -> str:
    arguments = dict(node.attributes)
    return graph.emit(arguments.pop("op_type"), *inputs, **arguments)


def _are_numbers(*values: Any) -> bool:
    return all(type(value) in (int, float) for value in values)


def _float32(value: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.array(value, np.float32)


def _activation(op_type: str, **fixed: float) -> Callable[..., _OnnxCall]:
    return lambda result, x: _OnnxCall(op_type, [x], fixed)


def _with_alpha(op_type: str, parameter: str) -> Callable[..., _OnnxCall | None]:
    def convert(result: Tensor, x: Tensor, **arguments: Any) -> _OnnxCall | None:
        alpha = arguments[parameter]
        return _OnnxCall(op_type, [x], {"alpha": float(alpha)}) if _are_numbers(alpha) else None

    return convert


def _softplus(result: Tensor, x: Tensor, beta: float, threshold: float) -> _OnnxCall | None:
    # Above 20, softplus equals its input in float32.
    return _OnnxCall("Softplus", [x], {}) if beta == 1 and threshold >= 20 else None


def _prelu(result: Tensor, x: Tensor, weight: Tensor) -> _OnnxCall:
    return _OnnxCall("PRelu", [x, weight.reshape([-1, *[1] * (x.ndim - 2)][: x.ndim])], {})


def _clamp(result: Tensor, x: Tensor, min: Any, max: Any, out: None = None) -> _OnnxCall | None:
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    if not _are_numbers(low, high) or not low <= high:
        return None
    return _OnnxCall("Clip", [x], {"min": _float32(low), "max": _float32(high)})


def _hardtanh(result: Tensor, x: Tensor, min_val: float, max_val: float) -> _OnnxCall | None:
    return _clamp(result, x, min_val, max_val)


def _instance_norm(
    result: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None, **options: Any
) -> _OnnxCall | None:
    if not options["use_input_stats"] or x.ndim < 3:
        return None
    weight = x.new_ones(x.shape[1]) if weight is None else weight
    bias = x.new_zeros(x.shape[1]) if bias is None else bias
    return _OnnxCall("InstanceNormalization", [x, weight, bias], {"epsilon": float(options["eps"])})


def _pixel_shuffle(result: Tensor, x: Tensor, upscale_factor: int) -> _OnnxCall | None:
    arguments = {"blocksize": int(upscale_factor), "mode": "CRD"}
    return _OnnxCall("DepthToSpace", [x], arguments) if x.ndim == 4 else None


def _pad(result: Tensor, x: Tensor, pad: Sequence[Any], mode: str, value: Any) -> _OnnxCall | None:
    may_crop = any(is_symbolic([n]) or n < 0 for n in pad)
    if mode not in _PAD_MODES or (may_crop and mode != "constant") or not _are_numbers(value or 0):
        return None
    unpadded = (0,) * (x.ndim - len(pad) // 2)
    pads = (*unpadded, *pad[-2::-2], *unpadded, *pad[::-2])
    fill = {"constant_value": _float32(value)} if value else {}
    return _OnnxCall("Pad", [x], {"pads": pads, "mode": _PAD_MODES[mode], **fill})


def _scale_gives_size(scale: float, old: Any, new: Any) -> bool:
    """Whether a runtime, which multiplies in float32, computes the size `new` from the scale."""
    if not is_symbolic([old]):
        return bool(
            math.floor(_float32(old) * _float32(scale)) == new and (old != new or scale == 1)
        )
    return scale.as_integer_ratio()[1] <= _MAX_EXACT_DENOMINATOR


def _picks_same_pixels(scale: float, size: Any, is_centred: bool) -> bool:
    """Whether dividing by the scale, as `Resize` does, picks the pixels that Tenon picks.

    Tenon multiplies by the inverse, which may round the other way at the edge of a pixel.
    """
    count = _MAX_COMPARED_LENGTH if is_symbolic([size]) else size
    positions = np.arange(count, dtype=np.float32) + _float32(0.5 * is_centred)
    divided, multiplied = positions / _float32(scale), positions * _float32(1 / scale)
    return np.array_equal(np.floor(divided), np.floor(multiplied))


def _constant_ratio(old: Any, new: Any) -> float | None:
    """`new / old`, if that does not depend on the symbols."""
    if not is_symbolic([old, new]):
        return float(new / old)
    ratio = new // old
    return float(ratio) if not is_symbolic([ratio]) and statically_equal(ratio * old, new) else None


def _interpolate(
    result: Tensor, x: Tensor, scale_factor: Any, mode: str, align_corners: bool, **options: Any
) -> _OnnxCall | None:
    if mode == "area" or options.get("antialias"):
        return None
    old, new = x.shape[2:], result.shape[2:]
    arguments: dict[str, Any] = {"sizes": tuple(result.shape)}
    scales: list[Any] = list(map(_constant_ratio, old, new))
    if scale_factor is not None and not (options["recompute_scale_factor"] or align_corners):
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(old)
        scales = list(map(float, factors))
        if not all(map(_scale_gives_size, scales, old, new)):
            return None
        arguments = {"scales": _float32([1, 1, *scales])}
    if not mode.startswith("nearest"):
        arguments["mode"] = "cubic" if mode == "bicubic" else "linear"
        transform = "align_corners" if align_corners else "half_pixel"
        return _OnnxCall("Resize", [x], arguments | {"coordinate_transformation_mode": transform})
    is_centred = mode == "nearest-exact"
    if not all(
        k and _picks_same_pixels(k, n, is_centred) for k, n in zip(scales, new, strict=True)
    ):
        return None
    arguments["coordinate_transformation_mode"] = "half_pixel" if is_centred else "asymmetric"
    arguments["nearest_mode"] = "round_prefer_ceil" if is_centred else "floor"
    return _OnnxCall("Resize", [x], arguments)


# Each function takes the composite's result and its arguments. It returns None if ONNX's op cannot
# give that result.
_CONVERTERS: dict[str, Callable[..., _OnnxCall | None]] = {
    "clamp": _clamp,
    "elu": _with_alpha("Elu", "alpha"),
    "hardsigmoid": _activation("HardSigmoid", alpha=1 / 6),
    "hardswish": _activation("HardSwish"),
    "hardtanh": _hardtanh,
    "instance_norm": _instance_norm,
    "interpolate": _interpolate,
    "leaky_relu": _with_alpha("LeakyRelu", "negative_slope"),
    "mish": _activation("Mish"),
    "pad": _pad,
    "pixel_shuffle": _pixel_shuffle,
    "prelu": _prelu,
    "selu": _activation("Selu"),
    "softplus": _softplus,
}


def _keep_whole(opset: int, op: Op[Any], arguments: dict[str, Any], result: Any) -> None:
    flow, convert = current.tracer, _CONVERTERS.get(op.name)
    if not flow or not convert or opset < _MIN_OPSET or flow.is_literal(result):
        return
    tensors = [x for x in arguments.values() if isinstance(x, Tensor)]
    # A result that shares memory with an argument must go on sharing it.
    memory = flow.view_chain(result).memory
    if any(x.dtype is not dtypes.float32 or flow.view_chain(x).memory is memory for x in tensors):
        return
    if any(statically_equal(size, 0) for x in tensors for size in x.shape):
        return
    call = convert(result, **arguments)
    if call and opset_has(opset, call.op_type):
        attributes = {"op_type": call.op_type, **call.arguments}
        flow.redefine(result, op.name, _ONNX_NODE, call.inputs, attributes)


def composite_hook(opset: int) -> CompositeHook:
    """A hook for a trace, which replaces composites by the ops that this opset has for them."""
    return functools.partial(_keep_whole, opset)
