"""The LSTM, the GRU and the plain RNN. Each op runs one direction of one layer over a sequence.

`x` has the shape (steps, batch, inputs), and a state has the shape (batch, hidden). The weights
and biases hold their gates in PyTorch's order. With `lengths`, a sequence skips the steps from its
length on: its state stays as it is, and its output is zero.

A fused op returns its output, two tensors for the backward pass, and its final state:

- `gates`, of shape (steps, batch, gates * hidden), holds the gates after their activations.
- `history`, of shape (1 or 2, steps, batch, hidden), holds the state before each step. In a GRU,
  the second item is the recurrent term that the reset gate scales, or else the scaled state.

A backward op returns only the gradients that depend on the order of the steps: those of the gates'
pre-activations and of the initial state. The other gradients are then matmuls over all steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenon import _runtime
from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS
from tenon.core.errors import ShapeError
from tenon.core.layout import Layout, dense_layout
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.op import OpOptions, composite
from tenon.dispatch.parameters import Indices
from tenon.dispatch.primitive import LayoutRule, PrimitiveOptions, fused
from tenon.dispatch.samples import Sample, data, indices
from tenon.ops.activations import _relu_backward
from tenon.ops.concat_split import cat, stack
from tenon.ops.layout_rules import largest_operand
from tenon.ops.matmul import _matmul, linear
from tenon.ops.views import expanded_zeros

Tensors = Sequence[Tensor]
# Maps a time and a state to the next state, and to the tensors that are collected for that time.
Step = Callable[..., tuple[Tensors, Tensors]]

_RNN_CHOICES: PrimitiveOptions = {"choices": {"nonlinearity": ("tanh", "relu")}}


def _unroll(
    step: Step, state: Tensors, templates: Tensors, lengths: Any, reverse: bool
) -> tuple[Tensors, Tensors]:
    """Run `step` at each time. Return the collected tensors, stacked by time, and the last state.

    `templates` has a tensor with the shape of each stack. Where a sequence has ended, zeros are
    collected, except that a step may collect a tensor of the old state, which is kept as it is.
    """
    order = -1 if reverse else 1
    rows = []
    for time in range(templates[0].shape[0])[::order]:
        next_state, row = step(time, *state)
        if lengths is not None:
            is_active = (time < lengths).unsqueeze(1)
            row = [x if any(x is old for old in state) else x.where(is_active, 0) for x in row]
            next_state = [x.where(is_active, old) for x, old in zip(next_state, state, strict=True)]
        rows.append(row)
        state = next_state
    stacks = [stack(column) for column in zip(*rows[::order], strict=True)]
    return stacks or templates, state


def _unroll_forward(
    step: Step, projected: Tensor, state: Tensors, history_size: int, lengths: Any, reverse: bool
) -> tuple[Any, ...]:
    """Return a forward op's results. `step` takes one step's projected input, and the state."""
    inputs = projected.unbind()
    like_output = state[0].expand(projected.shape[0], -1, -1)
    (output, gates, *history), state = _unroll(
        lambda time, *old: step(inputs[time], *old),
        state,
        [like_output, projected, *[like_output] * history_size],
        lengths,
        reverse,
    )
    return output, gates, stack(history), *state


def _forward_rule(gate_count: int, state_count: int) -> LayoutRule:
    def rule(x: Layout, *operands: Layout, **_: Any) -> tuple[Layout, ...]:
        if x.rank != 3 or operands[1].rank != 2:
            raise ShapeError(
                f"the input has shape {x.shape}, and weight_hh has shape {operands[1].shape}. "
                f"Pass shapes (steps, batch, inputs) and ({gate_count} * hidden, hidden)."
            )
        steps, batch, inputs = x.shape
        hidden = operands[1].shape[1]
        width = gate_count * hidden
        expected = [
            ("weight_ih", (width, inputs)),
            ("weight_hh", (width, hidden)),
            *[("a bias", (width,))] * 2,
            *[("a state", (batch, hidden))] * state_count,
            ("lengths", (batch,)),
        ]
        for operand, (name, shape) in zip(operands, expected, strict=False):
            if operand.shape != shape:
                raise ShapeError(
                    f"{name} has shape {operand.shape}, but an input of shape {x.shape} and "
                    f"{hidden} hidden units need shape {shape}. Check the sizes of the layer."
                )
        history = (min(gate_count, 2), steps, batch, hidden)
        shapes = [(steps, batch, hidden), (steps, batch, width), history]
        return tuple(dense_layout(x.dtype, s) for s in shapes + [(batch, hidden)] * state_count)

    return rule


def _backward_rule(gate_gradient_count: int, state_count: int) -> LayoutRule:
    def rule(gates: Layout, history: Layout, *_: Layout, **__: Any) -> tuple[Layout, ...]:
        shapes = [gates.shape] * gate_gradient_count + [history.shape[2:]] * state_count
        return tuple(dense_layout(gates.dtype, shape) for shape in shapes)

    return rule


def _backward_terms(gates: Array, history: Array, weight: Array, *grads: Array, **_: Any) -> float:
    """A gradient may vanish over the steps, so errors are measured against the incoming ones."""
    return largest_operand(*(grad for grad in grads if grad.ndim > 1))


_FORWARD: PrimitiveOptions = {"dtypes": FLOATS, "on_empty": "run", "terms": lambda *_, **__: 1.0}
_BACKWARD: PrimitiveOptions = {"dtypes": FLOATS, "on_empty": "run", "terms": _backward_terms}


@fused(_forward_rule(4, 2), **_FORWARD)
def _lstm(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    h: Tensor,
    c: Tensor,
    lengths: Indices | None = None,
    *,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """An LSTM. Its gates are ordered input, forget, candidate, output."""

    def step(projected: Tensor, h: Tensor, c: Tensor) -> tuple[Tensors, Tensors]:
        i, f, g, o = (projected + linear(h, weight_hh, bias_hh)).chunk(4, 1)
        i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        next_c = f * c + i * g
        next_h = o * next_c.tanh()
        return [next_h, next_c], [next_h, cat([i, f, g, o], 1), h, c]

    return _unroll_forward(step, linear(x, weight_ih, bias_ih), [h, c], 2, lengths, reverse)


@fused(_backward_rule(1, 2), **_BACKWARD)
def _lstm_backward(
    gates: Tensor,
    history: Tensor,
    weight_hh: Tensor,
    grad: Tensor,
    grad_h: Tensor,
    grad_c: Tensor,
    lengths: Indices | None = None,
    *,
    reverse: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    gates_at, c_at, grad_at = gates.unbind(), history[1].unbind(), grad.unbind()

    def step(time: int, grad_h: Tensor, grad_c: Tensor) -> tuple[Tensors, Tensors]:
        i, f, g, o = gates_at[time].chunk(4, 1)
        squashed = (f * c_at[time] + i * g).tanh()
        grad_h = grad_h + grad_at[time]
        grad_c = grad_c + grad_h * o * (1 - squashed * squashed)
        by_gate = [
            grad_c * g * i * (1 - i),
            grad_c * c_at[time] * f * (1 - f),
            grad_c * i * (1 - g * g),
            grad_h * squashed * o * (1 - o),
        ]
        grad_gates = cat(by_gate, 1)
        return [grad_gates @ weight_hh, grad_c * f], [grad_gates]

    stacks, state = _unroll(step, [grad_h, grad_c], [gates], lengths, not reverse)
    return stacks[0], state[0], state[1]


@fused(_forward_rule(3, 1), **_FORWARD)
def _gru(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    h: Tensor,
    lengths: Indices | None = None,
    *,
    reverse: bool,
    linear_before_reset: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A GRU. Its gates are ordered reset, update, candidate.

    With `linear_before_reset`, the reset gate scales the candidate's recurrent term, as in PyTorch.
    Otherwise it scales the state from which that term is computed.
    """
    sizes = [2 * h.shape[1], h.shape[1]]
    (weight_rz, weight_n), (bias_rz, bias_n) = weight_hh.split(sizes), bias_hh.split(sizes)

    def step(projected: Tensor, h: Tensor) -> tuple[Tensors, Tensors]:
        projected_rz, projected_n = projected.split(sizes, 1)
        r, z = (projected_rz + linear(h, weight_rz, bias_rz)).sigmoid().chunk(2, 1)
        saved = linear(h, weight_n, bias_n) if linear_before_reset else r * h
        recurrent = r * saved if linear_before_reset else linear(saved, weight_n, bias_n)
        n = (projected_n + recurrent).tanh()
        next_h = n + z * (h - n)
        return [next_h], [next_h, cat([r, z, n], 1), h, saved]

    return _unroll_forward(step, linear(x, weight_ih, bias_ih), [h], 2, lengths, reverse)


@fused(_backward_rule(2, 1), **_BACKWARD)
def _gru_backward(
    gates: Tensor,
    history: Tensor,
    weight_hh: Tensor,
    grad: Tensor,
    grad_h: Tensor,
    lengths: Indices | None = None,
    *,
    reverse: bool,
    linear_before_reset: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the input projection, of the recurrent one, and of the state."""
    gates_at, grad_at = gates.unbind(), grad.unbind()
    h_at, saved_at = history[0].unbind(), history[1].unbind()
    weight_rz, weight_n = weight_hh.split([2 * grad_h.shape[1], grad_h.shape[1]])

    def step(time: int, grad_h: Tensor) -> tuple[Tensors, Tensors]:
        r, z, n = gates_at[time].chunk(3, 1)
        grad_h = grad_h + grad_at[time]
        grad_n = grad_h * (1 - z) * (1 - n * n)
        grad_z = grad_h * (h_at[time] - n) * z * (1 - z)
        grad_recurrent = grad_n * r if linear_before_reset else grad_n
        through_n = grad_recurrent @ weight_n
        if linear_before_reset:
            grad_r = grad_n * saved_at[time]
        else:
            grad_r, through_n = through_n * h_at[time], through_n * r
        grad_rz = cat([grad_r * r * (1 - r), grad_z], 1)
        grad_h = grad_h * z + through_n + grad_rz @ weight_rz
        return [grad_h], [cat([grad_rz, grad_n], 1), cat([grad_rz, grad_recurrent], 1)]

    stacks, state = _unroll(step, [grad_h], [gates, gates], lengths, not reverse)
    return stacks[0], stacks[1], state[0]


@fused(_forward_rule(1, 1), **(_FORWARD | _RNN_CHOICES))
def _rnn(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    h: Tensor,
    lengths: Indices | None = None,
    *,
    reverse: bool,
    nonlinearity: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A plain RNN. Its only gate is the next state."""

    def step(projected: Tensor, h: Tensor) -> tuple[Tensors, Tensors]:
        total = projected + linear(h, weight_hh, bias_hh)
        next_h = total.tanh() if nonlinearity == "tanh" else total.relu()
        return [next_h], [next_h, next_h, h]

    return _unroll_forward(step, linear(x, weight_ih, bias_ih), [h], 1, lengths, reverse)


@fused(_backward_rule(1, 1), **(_BACKWARD | _RNN_CHOICES))
def _rnn_backward(
    gates: Tensor,
    history: Tensor,
    weight_hh: Tensor,
    grad: Tensor,
    grad_h: Tensor,
    lengths: Indices | None = None,
    *,
    reverse: bool,
    nonlinearity: str,
) -> tuple[Tensor, Tensor]:
    gates_at, grad_at = gates.unbind(), grad.unbind()

    def step(time: int, grad_h: Tensor) -> tuple[Tensors, Tensors]:
        grad_h, y = grad_h + grad_at[time], gates_at[time]
        grad_gates = grad_h * (1 - y * y) if nonlinearity == "tanh" else _relu_backward(grad_h, y)
        return [grad_gates @ weight_hh], [grad_gates]

    stacks, state = _unroll(step, [grad_h], [gates], lengths, not reverse)
    return stacks[0], state[0]


_BACKWARD_OPS: dict[str, Callable[..., Tensors]] = {
    "lstm": _lstm_backward,
    "gru": _gru_backward,
    "rnn": _rnn_backward,
}


def _recurrent_weight_gradient(grad: Tensor, history: Tensor, call: ResolvedCall) -> Tensor:
    """The gradient of `weight_hh`, given that of the recurrent projection with one row per step."""
    states = history.flatten(1, 2)
    if call.attributes.get("linear_before_reset", True):
        return _matmul(grad.mT, states[0])
    grad_rz, grad_n = grad.mT.split([2 * states.shape[2], states.shape[2]])
    return cat([_matmul(grad_rz, states[0]), _matmul(grad_n, states[1])])


def _gradients(
    grads: Sequence[Tensor | None],
    call: ResolvedCall,
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    h: Tensor,
    c: Tensor | None,
    lengths: Tensor | None,
    output_1: Tensor,
    output_2: Tensor,
) -> Sequence[Tensor | None]:
    """The gradient rule of all three ops. It takes no gradient from `gates` or `history`."""
    state = [h] if c is None else [h, c]
    gates, history = output_1, output_2
    if _runtime.is_grad_enabled():
        # A second derivative must pass through these two, so the decomposition recomputes them.
        inputs = x, weight_ih, weight_hh, bias_ih, bias_hh, *state, lengths
        gates, history = call.op.function(*inputs, **call.attributes)[1:3]
    incoming = [
        expanded_zeros(call.outputs[index], x) if grads[index] is None else grads[index]
        for index in (0, *range(3, len(grads)))
    ]
    results = _BACKWARD_OPS[call.name](
        gates, history, weight_hh, *incoming, lengths, **call.attributes
    )
    # The two projections have the same gradient, except in a GRU.
    by_projection = [grad.flatten(0, 1) for grad in results[: -len(state)]]
    grad_ih, grad_hh = by_projection[0], by_projection[-1]
    grad_biases = [grad.sum(0) for grad in by_projection]
    return [
        _matmul(grad_ih, weight_ih).reshape(x.shape) if x.requires_grad else None,
        _matmul(grad_ih.mT, x.flatten(0, 1)) if weight_ih.requires_grad else None,
        _recurrent_weight_gradient(grad_hh, history, call) if weight_hh.requires_grad else None,
        grad_biases[0],
        grad_biases[-1],
        *results[-len(state) :],
        None,
    ]


for _op in (_lstm, _gru, _rnn):
    _op.joint_gradient(_gradients)


def _layer_options(gate_count: int, state_count: int, **variant: Any) -> OpOptions:
    """The options of a layer's declaration. `variant` gives other values to its attributes."""

    def sample(steps: int, batch: int, hidden: int, has_lengths: bool, **attributes: Any) -> Sample:
        rows = gate_count * hidden
        weights = [data(rows, 5, low=-0.5, high=0.5), data(rows, hidden, low=-0.2, high=0.2)]
        biases = [data(rows, low=-1, high=1) if steps > 1 else None] * 2
        state = [data(batch, hidden, low=-1, high=1)] * state_count
        lengths = indices(batch, below=steps + 1) if has_lengths else None
        return Sample(data(steps, batch, 5), *weights, *biases, *state, lengths, **attributes)

    samples = [
        sample(1, 2, 3, False),
        sample(3, 7, 19, True, reverse=True),
        sample(2, 4, 6, True, **variant),
        sample(0, 2, 3, False),
    ]
    # The kernels compute in float32, so casting to a half type would only lose precision.
    return {"dtypes": FLOATS, "autocast": "full", "samples": samples}


def _biases(weight: Tensor, *biases: Tensor | None) -> Tensors:
    return [weight.new_zeros(weight.shape[0]) if bias is None else bias for bias in biases]


@composite(**_layer_options(4, 2))
def _lstm_layer(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
    h: Tensor,
    c: Tensor,
    lengths: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    """Return an LSTM's output at every step, its final hidden state and its final cell state."""
    biases = _biases(weight_hh, bias_ih, bias_hh)
    output, _, _, h, c = _lstm(x, weight_ih, weight_hh, *biases, h, c, lengths, reverse=reverse)
    return output, h, c


@composite(**_layer_options(3, 1, linear_before_reset=False))
def _gru_layer(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
    h: Tensor,
    lengths: Tensor | None = None,
    reverse: bool = False,
    linear_before_reset: bool = True,
) -> tuple[Tensor, ...]:
    """Return a GRU's output at every step, and its final state."""
    operands = x, weight_ih, weight_hh, *_biases(weight_hh, bias_ih, bias_hh), h, lengths
    output, _, _, h = _gru(*operands, reverse=reverse, linear_before_reset=linear_before_reset)
    return output, h


@composite(**_layer_options(1, 1, nonlinearity="relu"))
def _rnn_layer(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
    h: Tensor,
    lengths: Tensor | None = None,
    reverse: bool = False,
    nonlinearity: str = "tanh",
) -> tuple[Tensor, ...]:
    """Return a plain RNN's output at every step, and its final state."""
    operands = x, weight_ih, weight_hh, *_biases(weight_hh, bias_ih, bias_hh), h, lengths
    output, _, _, h = _rnn(*operands, reverse=reverse, nonlinearity=nonlinearity)
    return output, h
