"""Ops that only passes make. Each is its parts, one after another, in one kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, DType
from tenon.core.layout import Layout, dense
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.op import TABLE
from tenon.dispatch.parameters import Statistic
from tenon.dispatch.primitive import Primitive, fused, primitive
from tenon.dispatch.samples import Sample, data, positive
from tenon.dispatch.verify import largest
from tenon.ops.activations import _relu6_backward, _relu_backward, gelu, relu, relu6
from tenon.ops.comparison import where
from tenon.ops.convolution import ConvWindow, _conv, _conv_rule
from tenon.ops.normalization import (
    _backward_terms,
    _batch_norm_backward,
    _batch_norm_training,
    _with_two_vectors,
)
from tenon.ops.probabilities import _softmax
from tenon.ops.products import _linear, _matmul
from tenon.ops.rules import elementwise, largest_product

_ENDINGS = [("none", 0.0), ("relu", 0.0), ("relu6", 2.5)]
# Only a product may end in these.
_CURVES = [("tanh", 0.0), ("gelu", 0.0), ("gelu_tanh", 0.0)]


def _finished(y: Tensor, residual: Tensor | None, activation: str, threshold: float) -> Tensor:
    y = y if residual is None else y + residual
    if activation.startswith("gelu"):
        return gelu(y, "tanh" if activation == "gelu_tanh" else "none")
    if activation == "relu6":
        return relu6(y, threshold)
    return y if activation == "none" else relu(y) if activation == "relu" else y.tanh()


@fused(
    _conv_rule,
    dtypes=FLOATS,
    epilogue_of=_conv,
    choices={"activation": [name for name, _ in _ENDINGS]},
    var_keywords=ConvWindow,
    frozen_defaults={"training": False},
    label="conv{}d",
    terms=largest_product,
    samples=[
        Sample(
            *(data(2, inputs, 9, 10), data(inputs, inputs // groups, 3, 3), data(inputs)),
            data(2, inputs, 9, 10) if activation != "relu6" else None,
            activation=activation,
            threshold=threshold,
            **{"size": (9, 10), "stride": (1, 1), "padding": (1, 1), "dilation": (1, 1)},
            groups=groups,
        )
        for activation, threshold in _ENDINGS
        for inputs, groups in [(3, 1), (19, 1), (19, 19)]
    ],
)
def _fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None = None,
    *,
    activation: str,
    threshold: float,
    **window: Any,
) -> Tensor:
    return _finished(_conv(x, weight, bias, **window), residual, activation, threshold)


def _bottleneck_rule(x: Layout, *operands: Layout, size: Shape, **_: Any) -> Layout:
    return _conv_rule(x, operands[4], size=size)


def _bottleneck_sample(taps: int, group: int, channels: int, stride: int, endings: str) -> Sample:
    inputs, height, width = (3, 18, 33) if taps > 1 else (21, 9, 17)
    size = (8 // stride + 1, 16 // stride + 1)
    return Sample(
        data(2, inputs, height, width),
        *(data(channels, inputs, taps, taps, low=-0.5, high=0.5), data(channels)),
        *(data(channels, group, 3, 3, low=-0.5, high=0.5), data(channels)),
        *(data(21, channels, 1, 1), data(21)),
        data(2, 21, *size) if stride == 1 else None,
        size=size,
        stride=(min(taps, 2),) * 2 + (stride,) * 2,
        padding=(taps // 2,) * 2 + (1, 1),
        activation=endings,
        parameters=(6.0, 2.5, 0.0),
    )


@fused(
    _bottleneck_rule,
    dtypes=FLOATS,
    samples=[
        _bottleneck_sample(3, 1, 19, 1, "relu6,relu6,none"),
        _bottleneck_sample(1, 1, 72, 2, "relu6,none,none"),
        _bottleneck_sample(1, 4, 36, 1, "relu,relu,relu"),
        _bottleneck_sample(1, 3, 6, 1, "relu,relu,none"),
        _bottleneck_sample(1, 32, 96, 2, "none,relu6,relu"),
    ],
)
def _bottleneck(
    x: Tensor,
    first: Tensor,
    first_bias: Tensor,
    grouped: Tensor,
    grouped_bias: Tensor,
    last: Tensor,
    last_bias: Tensor,
    residual: Tensor | None = None,
    *,
    size: Shape,
    stride: Shape,
    padding: Shape,
    activation: str,
    parameters: Sequence[float],
) -> Tensor:
    """A convolution of one group, a grouped one, and a pointwise one.

    `stride` and `padding` are those of the first two. Each layer has its name in `activation`, and
    its threshold in `parameters`.
    """
    ending = list(zip(activation.split(","), parameters, strict=True))
    x = _finished(TABLE["conv2d"](x, first, first_bias, stride[:2], padding[:2]), None, *ending[0])
    window = {"stride": stride[2:], "padding": padding[2:], "dilation": (1, 1), "training": False}
    x = _conv(
        x, grouped, grouped_bias, size=size, groups=len(grouped) // grouped.shape[1], **window
    )
    x = TABLE["conv2d"](_finished(x, None, *ending[1]), last, last_bias)
    return _finished(x, residual, *ending[2])


@fused(
    lambda x, weight, *_, **__: dense(x.dtype, (x.shape[0], weight.shape[0])),
    dtypes=FLOATS,
    epilogue_of=_linear,
    choices={"activation": [name for name, _ in _ENDINGS + _CURVES]},
    rowwise_inputs=("x", "residual"),
    label="linear",
    terms=largest_product,
    samples=[
        Sample(data(rows, 45), data(35, 45), data(35), added, activation=name, threshold=threshold)
        for name, threshold in _ENDINGS + _CURVES
        for rows, added in [(3, None), (17, data(17, 35))]
    ],
)
def _fused_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None = None,
    *,
    activation: str,
    threshold: float,
) -> Tensor:
    return _finished(_linear(x, weight, bias), residual, activation, threshold)


def _normalized_rule(x: Layout, weight: Layout, *_: Any, eps: float, **__: Any) -> Any:
    return _with_two_vectors(x, weight, eps=eps)


@fused(
    _normalized_rule,
    dtypes=FLOATS,
    choices={"activation": ("relu", "relu6")},
    on_empty="nan",
    label="batch_norm_training",
    terms=lambda x, weight, *added, **_: (max(map(largest, added)), largest(x), 0.0),
    samples=[
        Sample(data(*shape), data(19), data(19), added, eps=1e-5, activation=name, threshold=top)
        for name, top in _ENDINGS[1:]
        for shape, added in [((10, 19, 4), None), ((3, 19, 7, 9), data(3, 19, 7, 9))]
    ],
)
def _fused_batch_norm_training(
    x: Tensor,
    weight: Statistic,
    bias: Statistic,
    residual: Tensor | None = None,
    *,
    eps: float,
    activation: str,
    threshold: float,
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, variance = _batch_norm_training(x, weight, bias, eps)
    return _finished(y, residual, activation, threshold), mean, variance


@fused(
    lambda grad, *operands, **attributes: _normalized_rule(*operands, **attributes),
    dtypes=FLOATS,
    choices={"activation": ("relu", "relu6")},
    on_empty="zeros",
    label="batch_norm_backward",
    terms=lambda grad, x, weight, mean, variance, y, eps, **_: _backward_terms(
        grad, weight, variance, eps
    ),
    samples=[
        Sample(
            *(data(*shape), data(*shape), data(19), data(19), positive(19), data(*shape)),
            **{"eps": 1e-5, "activation": name, "threshold": threshold},
        )
        for name, threshold in _ENDINGS[1:]
        for shape in [(40, 19), (3, 19, 7, 9)]
    ],
)
def _fused_batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Statistic,
    mean: Statistic,
    variance: Statistic,
    y: Tensor,
    *,
    eps: float,
    activation: str,
    threshold: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`grad` is that of `y`, the activated result."""
    grad = _relu_backward(grad, y) if activation == "relu" else _relu6_backward(grad, y, threshold)
    return _batch_norm_backward(grad, x, weight, mean, variance, eps)


def attention_order(queries: Sequence[int]) -> Shape:
    """The memory order of attention's result: that of the queries, with the features innermost."""
    last = len(queries) - 1
    return (*(axis for axis in queries if axis != last), last)


def _attention_rule(q: Layout, k: Layout, v: Layout, *_: Layout, **__: Any) -> Layout:
    order = None if q.is_broadcast() else attention_order(q.order())
    return dense(q.dtype, (*q.shape[:-1], v.shape[-1]), order)


@fused(
    _attention_rule,
    dtypes=FLOATS,
    on_empty="zeros",
    on_empty_input="v",
    rowwise_inputs=("q", "mask"),
    streams_inputs=True,
    frozen_defaults={"mask_replaces": False, "zero_nans": False},
    terms=lambda q, k, v, *_, **__: largest(v),
    samples=[
        Sample(data(2, 3, 7, 8), data(2, 3, 9, 8), data(2, 3, 9, 5), scale=0.25),
        Sample(data(2, 1, 19), data(2, 9, 19), data(2, 9, 16), scale=0.25, zero_nans=True),
        Sample(data(70, 8), data(150, 8), data(150, 20), data(70, 150), scale=0.25),
        Sample(data(5, 3), data(4, 3), data(4, 2), data(5, 4), scale=2.0, mask_replaces=True),
    ],
)
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float,
    mask_replaces: bool = False,
    zero_nans: bool = False,
) -> Tensor:
    """The mask is added to the scores, or replaces them where it is not zero."""
    scores = _matmul(q, k.mT) * scale
    if mask is not None:
        scores = where(mask != 0, mask, scores) if mask_replaces else scores + mask
    weights = _softmax(scores, q.ndim - 1)
    return _matmul(where(weights.isnan(), 0, weights) if zero_nans else weights, v)


OPERANDS_PER_STEP = 3


def step_parameter(op: Primitive[Any], attributes: Mapping[str, Any]) -> float:
    """The one attribute of a pointwise op, as the float that a group stores for its step.

    A string is stored as its index among the op's two `choices`. Without an attribute it is 0.
    """
    for name in op.stored_attributes:
        value = attributes[name]
        return float(op.choices[name].index(value) if name in op.choices else value)
    return 0.0


def _step_attributes(op: Primitive[Any], parameter: float) -> dict[str, Any]:
    """The inverse of `step_parameter`."""
    return {
        name: op.choices[name][parameter != 0] if name in op.choices else parameter
        for name in op.stored_attributes
    }


def _group_values(
    inputs: tuple[Array, ...], steps: str, operands: Shape, parameters: Sequence[float]
) -> list[Array]:
    values = list(inputs)
    for index, (name, parameter) in enumerate(zip(steps.split(","), parameters, strict=True)):
        op = TABLE.get(f"_{name}", TABLE.get(name))
        assert isinstance(op, Primitive)
        attributes = _step_attributes(op, parameter)
        places = operands[index * OPERANDS_PER_STEP :][: len(op.roles)]
        values += map(np.asarray, op.evaluate([values[place] for place in places], attributes))
    return values


def _group_rule(*inputs: Layout, dtype: DType, **_: Any) -> Layout:
    return elementwise(*inputs).compact(dtype)


def _group_terms(*inputs: Array, results: Shape, dtype: DType, **program: Any) -> float:
    """Any sum along the way may cancel."""
    values, names = _group_values(inputs, **program), program["steps"].split(",")
    sums = [OPERANDS_PER_STEP * step for step, name in enumerate(names) if name in ("add", "sub")]
    return max((largest(values[program["operands"][first]]) for first in sums), default=0.0)


@primitive(
    _group_rule, overwrites="any", variadic_outputs=True, numpy_only=True, terms=_group_terms
)
def _elementwise_group(
    *inputs: Array,
    steps: str,
    operands: Shape,
    parameters: Sequence[float],
    results: Shape,
    dtype: DType,
) -> Array:
    """Values are numbered inputs first, then steps. Each step has three places in `operands`."""
    return _group_values(inputs, steps, operands, parameters)[results[0]]
