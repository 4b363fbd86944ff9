"""Fused ops that only graph passes create. Each runs a sequence of ops in a single kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, DType
from tenon.core.layout import Layout, dense_layout
from tenon.core.shapes import Shape
from tenon.core.tensor import Tensor
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.parameters import Indices, Statistic
from tenon.dispatch.primitive import Primitive, fused, primitive
from tenon.dispatch.samples import Sample, data, indices, positive
from tenon.dispatch.verify import max_abs_finite
from tenon.ops.activations import _relu6_backward, _relu_backward, gelu
from tenon.ops.convolution import (
    ConvWindow,
    _conv,
    _conv_rule,
    _conv_transpose,
    _conv_transpose_rule,
)
from tenon.ops.gather_scatter import _take
from tenon.ops.layout_rules import elementwise, largest_product, with_memory_format_of
from tenon.ops.matmul import _linear
from tenon.ops.normalization import (
    _backward_terms,
    _batch_norm_backward,
    _batch_norm_training,
    _tensor_and_two_vectors,
)

# The activations that an epilogue can apply, each with the threshold that its samples use.
_ACTIVATIONS = {
    **dict.fromkeys(["none", "relu", "tanh", "gelu", "gelu_tanh", "sigmoid", "silu"], 0.0),
    **{"relu6": 2.5, "hardswish": 0.0, "leaky_relu": 0.2},
}
_CLAMPS = [("relu", 0.0), ("relu6", 2.5)]
_NO_AFFINE = {"scale": 1, "shift": 0}
_SAMPLE_AFFINES = {"relu": {"scale": -1.5, "shift": 0.5}, "hardswish": {"scale": 0.5, "shift": 2.0}}


def _apply_epilogue(
    y: Tensor,
    residual: Tensor | None,
    activation: str,
    threshold: float,
    scale: float = 1.0,
    shift: float = 0.0,
) -> Tensor:
    """Return `activation(y + residual) * scale + shift`.

    `threshold` is the upper bound of relu6, or the slope of leaky_relu.
    """
    if residual is not None:
        y = y + residual
    if activation in ("relu6", "leaky_relu"):
        y = OP_TABLE[activation](y, threshold)
    elif activation == "gelu_tanh":
        y = gelu(y, "tanh")
    elif activation != "none":
        y = OP_TABLE[activation](y)
    return y if (scale, shift) == (1, 0) else y * scale + shift


def _epilogue_terms(*inputs: Any, scale: float = 1.0, shift: float = 0.0, **_: Any) -> float:
    return max(largest_product(*inputs) * abs(scale), abs(shift))


@fused(
    _conv_rule,
    dtypes=FLOATS,
    epilogue_of=_conv,
    choices={"activation": list(_ACTIVATIONS)},
    var_keywords=ConvWindow,
    frozen_defaults={"training": False, **_NO_AFFINE},
    label="conv{}d",
    terms=_epilogue_terms,
    samples=[
        Sample(
            *(data(2, inputs, 9, 10), data(inputs, inputs // groups, 3, 3), data(inputs)),
            data(2, inputs, 9, 10) if activation != "relu6" else None,
            activation=activation,
            threshold=threshold,
            **{"size": (9, 10), "stride": (1, 1), "padding": (1, 1), "dilation": (1, 1)},
            groups=groups,
            **_SAMPLE_AFFINES.get(activation, _NO_AFFINE),
        )
        for activation, threshold in _ACTIVATIONS.items()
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
    scale: float = 1.0,
    shift: float = 0.0,
    **window: Any,
) -> Tensor:
    """A convolution with an epilogue: `activation(conv(x, ...) + residual) * scale + shift`."""
    y = _conv(x, weight, bias, **window)
    return _apply_epilogue(y, residual, activation, threshold, scale, shift)


@fused(
    _conv_transpose_rule,
    dtypes=FLOATS,
    epilogue_of=_conv_transpose,
    choices={"activation": list(_ACTIVATIONS)},
    var_keywords=ConvWindow,
    label="conv_transpose{}d",
    terms=_epilogue_terms,
    samples=[
        Sample(
            *(data(2, 18, 4, 5), data(18, outputs // groups, 3, 2), data(outputs)),
            data(2, outputs, 7, 10) if activation != "relu6" else None,
            activation=activation,
            threshold=_ACTIVATIONS[activation],
            **{"size": (7, 10), "stride": (2, 2), "padding": (1, 0), "dilation": (1, 1)},
            groups=groups,
            training=False,
            **_SAMPLE_AFFINES.get(activation, _NO_AFFINE),
        )
        for activation, outputs, groups in [
            *[("relu", 2, 1), ("relu6", 19, 1), ("silu", 19, 1)],
            *[("hardswish", 6, 2), ("leaky_relu", 18, 18)],
        ]
    ],
)
def _fused_conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None = None,
    *,
    activation: str,
    threshold: float,
    scale: float = 1.0,
    shift: float = 0.0,
    **window: Any,
) -> Tensor:
    """A transposed convolution with the epilogue of `_fused_conv`."""
    y = _conv_transpose(x, weight, bias, **window)
    return _apply_epilogue(y, residual, activation, threshold, scale, shift)


def _bottleneck_rule(x: Layout, *operands: Layout, size: Shape, **_: Any) -> Layout:
    last_weight = operands[len(operands) // 2 * 2 - 2]
    return _conv_rule(x, last_weight, size=size)


def _bottleneck_sample(
    taps: int, group: int, channels: int, stride: int, activations: str
) -> Sample:
    inputs, height, width = (3, 18, 33) if taps > 1 else (21, 9, 17)
    size = (8 // stride + 1, 16 // stride + 1)
    return Sample(
        data(2, inputs, height, width),
        *(data(channels, inputs, taps, taps, low=-0.5, high=0.5), data(channels)),
        *(data(channels, group, 3, 3, low=-0.5, high=0.5), data(channels)),
        *(data(21, channels, 1, 1), data(21)),
        *([data(2, 21, *size)] if stride == 1 else []),
        size=size,
        stride=(min(taps, 2),) * 2 + (stride,) * 2,
        padding=(taps // 2,) * 2 + (1, 1),
        activation=activations,
        parameters=(6.0, 2.5, 0.0),
    )


def _two_layer_sample(first: Shape, second: Shape, stride: Shape, activations: str) -> Sample:
    """The two weights have these shapes, and the input has 19 channels."""
    size = (8 // max(stride) + 1, 16 // max(stride) + 1)
    return Sample(
        data(2, 19, 9, 17),
        *(data(*first, low=-0.5, high=0.5), data(first[0])),
        *(data(*second, low=-0.5, high=0.5), data(second[0])),
        *([data(2, second[0], *size)] if max(stride) == 1 else []),
        size=size,
        stride=stride,
        padding=tuple(taps // 2 for taps in (*first[2:], *second[2:])),
        activation=activations,
        parameters=(0.1, 0.2, 0.5, -1.5, 2.0, 0.25),
    )


@fused(
    _bottleneck_rule,
    dtypes=FLOATS,
    samples=[
        _bottleneck_sample(3, 1, 19, 1, "relu6,relu6,none"),
        _bottleneck_sample(1, 1, 72, 2, "relu6,none,none"),
        _bottleneck_sample(1, 4, 36, 1, "relu,relu,relu"),
        _bottleneck_sample(1, 3, 6, 1, "relu,relu,none"),
        _bottleneck_sample(1, 32, 96, 2, "none,silu,hardswish"),
        _two_layer_sample((40, 19, 1, 1), (40, 1, 5, 5), (1, 1, 2, 2), "silu,leaky_relu"),
        _two_layer_sample((19, 1, 3, 3), (24, 19, 1, 1), (1, 1, 1, 1), "hardswish,relu"),
    ],
)
def _bottleneck(
    x: Tensor,
    first: Tensor,
    first_bias: Tensor,
    second: Tensor,
    *others: Tensor,
    size: Shape,
    stride: Shape,
    padding: Shape,
    activation: str,
    parameters: Sequence[float],
) -> Tensor:
    """A grouped convolution with an ungrouped one before it, a pointwise one after it, or both.

    After `x` come each layer's weight and bias, and then any residual. `stride` and `padding` hold
    the values of the first two layers, one after the other. `activation` holds the layers'
    activations, separated by commas. `parameters` holds the thresholds of their epilogues, and then
    optionally the scales and then the shifts.
    """
    operands = [first, first_bias, second, *others]
    residual = operands.pop() if len(operands) % 2 else None
    count = len(operands) // 2
    grouped = 0 if count == 2 and first.shape[1] < x.shape[1] else 1
    for i, name in enumerate(activation.split(",")):
        weight, bias = operands[2 * i : 2 * i + 2]
        axes = slice(2 * i, 2 * i + 2)
        window = {"stride": (*stride, 1, 1)[axes], "padding": (*padding, 0, 0)[axes]}
        if i == grouped:
            groups = len(weight) // weight.shape[1]
            x = _conv(
                x, weight, bias, size=size, groups=groups, dilation=(1, 1), training=False, **window
            )
        else:
            x = OP_TABLE["conv2d"](x, weight, bias, **window)
        x = _apply_epilogue(x, residual if i == count - 1 else None, name, *parameters[i::count])
    return x


@fused(
    lambda x, weight, *_, **__: dense_layout(x.dtype, (x.shape[0], weight.shape[0])),
    dtypes=FLOATS,
    epilogue_of=_linear,
    choices={"activation": list(_ACTIVATIONS)},
    frozen_defaults=_NO_AFFINE,
    rowwise_inputs=("x", "residual"),
    label="linear",
    terms=_epilogue_terms,
    samples=[
        Sample(
            *(data(rows, 45), data(35, 45), data(35), residual),
            activation=name,
            threshold=threshold,
            **_SAMPLE_AFFINES.get(name, _NO_AFFINE),
        )
        for name, threshold in _ACTIVATIONS.items()
        for rows, residual in [(3, None), (17, data(17, 35))]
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
    scale: float = 1.0,
    shift: float = 0.0,
) -> Tensor:
    """A linear layer with an epilogue: `activation(linear(x, ...) + residual) * scale + shift`."""
    return _apply_epilogue(_linear(x, weight, bias), residual, activation, threshold, scale, shift)


def _resize_rule(x: Layout, rows: Layout, columns: Layout, *_: Layout) -> Layout:
    shape = (*x.shape[:2], rows.shape[1], columns.shape[1])
    return with_memory_format_of(x.dense_like(shape=shape), x)


@fused(
    _resize_rule,
    dtypes=FLOATS,
    on_empty="index_error",
    terms=lambda x, *_: max_abs_finite(x),
    samples=[
        Sample(
            *(data(2, channels, 4, 11), indices(taps, 7, below=4), indices(taps, 9, below=11)),
            *([data(taps, size, low=-1, high=1) for size in (7, 9)] if taps > 1 else []),
        )
        for taps in (1, 2, 4)
        for channels in (1, 19)
    ],
)
def _resize(
    x: Tensor,
    rows: Indices,
    columns: Indices,
    row_weights: Tensor | None = None,
    column_weights: Tensor | None = None,
) -> Tensor:
    """Resize images. Output row i is the sum over t of input row `rows[t, i]` times its weight.

    The columns are then resampled likewise. Without weights, each table has only one row.
    """
    for dim, table, weights in ((2, rows, row_weights), (3, columns, column_weights)):
        taps = _take(x, table.flatten(), dim).unflatten(dim, table.shape)
        if weights is not None:
            taps = taps * (weights.unsqueeze(2) if dim == 2 else weights)
        x = taps.squeeze(dim) if weights is None else taps.sum(dim)
    return x


def _batch_norm_rule(x: Layout, weight: Layout, *_: Any, eps: float, **__: Any) -> Any:
    return _tensor_and_two_vectors(x, weight, eps=eps)


@fused(
    _batch_norm_rule,
    dtypes=FLOATS,
    choices={"activation": ("relu", "relu6")},
    on_empty="nan",
    label="batch_norm_training",
    terms=lambda x, weight, *addends, **_: (
        max(map(max_abs_finite, addends)),
        max_abs_finite(x),
        0.0,
    ),
    samples=[
        Sample(
            data(*shape),
            data(19),
            data(19),
            residual,
            eps=1e-5,
            activation=name,
            threshold=threshold,
        )
        for name, threshold in _CLAMPS
        for shape, residual in [((10, 19, 4), None), ((3, 19, 7, 9), data(3, 19, 7, 9))]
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
    """Training-mode batch norm with an epilogue. It also returns the batch mean and variance."""
    y, mean, variance = _batch_norm_training(x, weight, bias, eps)
    return _apply_epilogue(y, residual, activation, threshold), mean, variance


@fused(
    lambda grad, *operands, **attributes: _batch_norm_rule(*operands, **attributes),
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
        for name, threshold in _CLAMPS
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
    """The backward of an activation and a batch norm. `y` is the activation's output."""
    grad = _relu_backward(grad, y) if activation == "relu" else _relu6_backward(grad, y, threshold)
    return _batch_norm_backward(grad, x, weight, mean, variance, eps)


OPERANDS_PER_STEP = 3


def step_parameter(op: Primitive[Any], attributes: Mapping[str, Any]) -> float:
    """Encode a pointwise op's only attribute as the float that an elementwise group stores.

    A string is stored as its index among the op's two `choices`. An op with no attribute gives 0.
    """
    for name in op.stored_attributes:
        value = attributes[name]
        return float(op.choices[name].index(value) if name in op.choices else value)
    return 0.0


def _step_attributes(op: Primitive[Any], parameter: float) -> dict[str, Any]:
    """Decode the float that `step_parameter` returned into the op's attributes."""
    return {
        name: op.choices[name][parameter != 0] if name in op.choices else parameter
        for name in op.stored_attributes
    }


def _evaluate_group(
    inputs: tuple[Array, ...], steps: str, operands: Shape, parameters: Sequence[float]
) -> list[Array]:
    """Run the steps of an elementwise group, and return its inputs and then each step's result."""
    values = list(inputs)
    for index, (name, parameter) in enumerate(zip(steps.split(","), parameters, strict=True)):
        op = OP_TABLE.get(f"_{name}", OP_TABLE.get(name))
        assert isinstance(op, Primitive)
        attributes = _step_attributes(op, parameter)
        value_indices = operands[index * OPERANDS_PER_STEP :][: len(op.roles)]
        values += map(np.asarray, op.evaluate([values[i] for i in value_indices], attributes))
    return values


def _group_rule(*inputs: Layout, dtype: DType, **_: Any) -> Layout:
    return elementwise(*inputs).dense_like(dtype)


def _group_terms(*inputs: Array, results: Shape, dtype: DType, **program: Any) -> float:
    """Return the largest first operand of any add or sub step, since each of them may cancel."""
    values = _evaluate_group(inputs, **program)
    names = program["steps"].split(",")
    sums = [OPERANDS_PER_STEP * step for step, name in enumerate(names) if name in ("add", "sub")]
    return max((max_abs_finite(values[program["operands"][first]]) for first in sums), default=0.0)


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
    """A chain of pointwise ops, evaluated in one pass over the data.

    `steps` holds the ops' names, separated by commas. Values are numbered with the inputs first and
    then the steps' results. `operands` holds three value numbers for each step, and `results` holds
    the numbers of the outputs.
    """
    return _evaluate_group(inputs, steps, operands, parameters)[results[0]]
