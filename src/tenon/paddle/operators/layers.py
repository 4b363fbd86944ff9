"""Matrix products, normalisations, embeddings and recurrent layers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.lowering.shapes import flatten_to_matrix
from tenon.importers.values import EdgeValue
from tenon.ops.recurrent import _gru_layer, _lstm_layer, _rnn_layer
from tenon.paddle.op_table import Number, Tensors, operator
from tenon.paddle.operators.convolution import with_channels_first

_RECURRENT_LAYERS: dict[str, Callable[..., Sequence[Tensor]]] = {
    "LSTM": _lstm_layer,
    "GRU": _gru_layer,
    "RNN_TANH": _rnn_layer,
    "RNN_RELU": functools.partial(_rnn_layer, nonlinearity="relu"),
}


@operator(
    "matmul bmm = matmul_v2 bmm: X Y; transpose_x=trans_x transpose_y=trans_y",
    "= matmul: X Y; transpose_x=transpose_X transpose_y=transpose_Y",
)
def matmul(
    x: Tensor,
    y: Tensor,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Tensor:
    x = x.transpose(-1, -2) if transpose_x and x.ndim > 1 else x
    y = y.transpose(-1, -2) if transpose_y and y.ndim > 1 else y
    return x @ y if alpha == 1 else x @ y * alpha


@operator("= mul: X Y")
def flatten_and_multiply(
    x: Tensor,
    y: Tensor,
    *,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    scale_x: float = 1.0,
    scale_y: Sequence[float] = (),
    scale_out: float = 1.0,
) -> Tensor:
    """The scales apply only to oneDNN's int8 kernel."""
    result = flatten_to_matrix(x, axis=x_num_col_dims) @ flatten_to_matrix(y, axis=y_num_col_dims)
    return result.reshape(*x.shape[:x_num_col_dims], *y.shape[y_num_col_dims:])


@operator("einsum: Operands")
def einsum(operands: Tensors, *, equation: str) -> Tensor:
    return ops.einsum(equation, *operands)


@operator("softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return ops.softmax(x, axis)


@operator("log_softmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return ops.log_softmax(x, axis)


@operator("dropout: X Seed dropout_prob; mode=dropout_implementation")
def dropout(
    x: Tensor,
    seed_tensor: EdgeValue = None,
    p: Number = 0.5,
    *,
    mode: Literal["downgrade_in_infer", "upscale_in_train"] = "downgrade_in_infer",
) -> Tensor:
    return x if mode == "upscale_in_train" else x * (1 - p)


@operator("embedding = lookup_table_v2: Ids W")
def embedding(ids: Tensor, weight: Tensor, *, padding_idx: int = -1) -> Tensor:
    rows = ops.embedding(ids, weight)
    return rows if padding_idx == -1 else rows.where((ids != padding_idx).unsqueeze(-1), 0)


@operator("= lookup_table: Ids W")
def lookup_table(ids: Tensor, weight: Tensor, *, padding_idx: int = -1) -> Tensor:
    return embedding(ids.squeeze(-1), weight, padding_idx=padding_idx)


@operator("batch_norm sync_batch_norm: X Mean Variance Scale Bias -> Y; data_format=data_layout")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    return with_channels_first(
        x, data_format, lambda y: ops.batch_norm(y, mean, variance, scale, bias, eps=epsilon)
    )


@operator("layer_norm: X Scale Bias -> Y")
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    shape = x.shape[begin_norm_axis:]
    scale, bias = (each if each is None else each.reshape(shape) for each in (scale, bias))
    return ops.layer_norm(x, shape, scale, bias, epsilon)


@operator("group_norm: X Scale Bias -> Y; data_format=data_layout")
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    return with_channels_first(
        x, data_format, lambda y: ops.group_norm(y, groups, scale, bias, epsilon)
    )


@operator("instance_norm: X Scale Bias -> Y")
def instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    return ops.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@operator("prelu: X Alpha")
def prelu(
    x: Tensor,
    alpha: Tensor,
    *,
    mode: Literal["all", "channel", "element"] = "all",
    data_format: str = "NCHW",
) -> Tensor:
    if mode == "element":
        return x.where(x > 0, x * alpha)
    return with_channels_first(x, data_format, lambda y: ops.prelu(y, alpha.flatten()))


@operator("rnn: Input PreState WeightList SequenceLength -> Out DropoutState State")
def rnn(
    x: Tensor,
    initial_state: Tensors,
    weights: Tensors,
    lengths: Tensor | None = None,
    dropout_state: EdgeValue = None,
    *,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"],
    num_layers: int = 1,
    is_bidirec: bool = False,
    input_size: int = 0,
    hidden_size: int = 0,
    dropout_prob: float = 0.0,
) -> tuple[Tensor | None, ...]:
    """`weights` has two matrices for each direction of each layer, and then two biases for each."""
    directions = 2 if is_bidirec else 1
    matrix_count = 2 * directions * num_layers
    final_states = []
    for layer in range(num_layers):
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            matrices = weights[2 * index : 2 * index + 2]
            biases = weights[matrix_count:][2 * index : 2 * index + 2]
            state = [each[index] for each in initial_state]
            output, *state = _RECURRENT_LAYERS[mode](
                x, *matrices, *(biases or (None, None)), *state, lengths, direction == 1
            )
            outputs.append(output)
            final_states.append(state)
        x = ops.cat(outputs, 2) if is_bidirec else outputs[0]
    return x, None, *map(ops.stack, zip(*final_states, strict=True))
