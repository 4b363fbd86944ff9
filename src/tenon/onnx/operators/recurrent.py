"""The recurrent layers.

A layer runs on a fused op, unless it has other activations than the usual ones, `clip`, peepholes
or `input_forget`. Such a layer becomes a loop over the time steps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypedDict, Unpack

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.control_flow import run_loop, select_row
from tenon.importers.op_table import ImportedNode
from tenon.onnx.op_table import operator
from tenon.onnx.operators.indexing import reverse_sequence
from tenon.ops.recurrent import _gru_layer, _lstm_layer, _rnn_layer

# Maps one step's projected input and the state to the next state, whose first item is the output.
Cell: TypeAlias = Callable[..., list[Tensor]]
# One of the layers of `tenon.ops.recurrent`, which runs one direction.
FusedLayer: TypeAlias = Callable[..., Sequence[Tensor]]
# Multiplies a tensor by the weight of a direction, given by its index, and adds a bias.
Projection: TypeAlias = Callable[[Tensor, int, Tensor | None], Tensor]
# The input, the input weight, the recurrent weight, the bias and the lengths of the sequences.
Operands: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]

# Each activation with the defaults of its parameters: none, an alpha, or an alpha and a beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: x / (1 + x.abs()), ()),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "elu": (ops.elu, (1.0,)),
    "thresholdedrelu": (lambda x, alpha: x.where(x > alpha, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
}
# For each direction that a layer runs in, whether it runs backward.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class RecurrentAttributes(TypedDict, total=False):
    activations: list[str]
    activation_alpha: list[float]
    activation_beta: list[float]
    clip: float
    direction: Literal["forward", "reverse", "bidirectional"]
    hidden_size: int
    layout: Literal[0, 1]


class _GateActivation(NamedTuple):
    function: Callable[..., Tensor]
    parameters: list[float]
    clip: float | None

    def __call__(self, x: Tensor) -> Tensor:
        return self.unclipped(x.clamp(-self.clip, self.clip) if self.clip else x)

    def unclipped(self, x: Tensor) -> Tensor:
        return self.function(x, *self.parameters)


def has_known_activations(node: ImportedNode) -> bool:
    return all(name.lower() in _ACTIVATIONS for name in node.attributes.get("activations", ()))


def _activations(options: RecurrentAttributes, defaults: list[str]) -> Iterator[_GateActivation]:
    """The activations of each direction in turn. Each takes the next alpha and beta if it can."""
    alphas = iter(options.get("activation_alpha", ()))
    betas = iter(options.get("activation_beta", ()))
    for name in options.get("activations") or 2 * defaults:
        function, default_parameters = _ACTIVATIONS[name.lower()]
        parameters = list(map(next, (alphas, betas), default_parameters))
        yield _GateActivation(function, parameters, options.get("clip"))


def _run_loop(
    cell: Cell, projected: Tensor, state: list[Tensor], lengths: Tensor | None, is_backward: bool
) -> Sequence[Tensor]:
    """The outputs of all steps, and the final state. Past a sequence's end the output is 0."""

    def reorder(sequence: Tensor) -> Tensor:
        if not is_backward:
            return sequence
        return sequence.flip(0) if lengths is None else reverse_sequence(sequence, lengths)

    inputs = reorder(projected)

    def step(time: Tensor, old: Sequence[Tensor]) -> tuple[None, list[Tensor], list[Tensor]]:
        new = cell(select_row(inputs, time), *old)
        if lengths is None:
            return None, new, new[:1]
        is_active = (time < lengths).unsqueeze(1)
        next_state = [x.where(is_active, before) for x, before in zip(new, old, strict=True)]
        return None, next_state, [new[0].where(is_active, 0)]

    *state, outputs = run_loop(step, state, inputs.shape[0])
    return reorder(outputs), *state


def _has_only(activations: list[str], options: RecurrentAttributes) -> bool:
    """Whether every direction has these activations, and clips nothing."""
    names = [name.lower() for name in options.get("activations") or activations]
    return names in (activations, 2 * activations) and not options.get("clip")


def _with_gate_order(layer: FusedLayer, order: Sequence[int]) -> FusedLayer:
    """Make `layer` take ONNX's weights. `order` has the index in ONNX of each of its own gates."""

    def reorder(weight: Tensor | None) -> Tensor | None:
        if weight is None:
            return None
        gates = weight.unflatten(0, (len(order), -1))
        return ops.cat([gates[index] for index in order])

    return lambda x, *operands: layer(x, *map(reorder, operands[:4]), *operands[4:])


def _projection(weight: Tensor) -> Projection:
    return lambda x, direction, bias: ops.linear(x, weight[direction], bias)


def _run_layer(
    fused_layer: FusedLayer | None,
    make_cell: Callable[..., Cell],
    default_activations: list[str],
    operands: Operands,
    initial_state: Sequence[Tensor | None],
    options: RecurrentAttributes,
    project_input: Projection | None = None,
) -> tuple[Tensor, ...]:
    """Run each direction on `fused_layer`, or if that is None, on a cell from `make_cell`.

    `make_cell` takes a direction's index, its recurrent weight and bias, and its activations.
    """
    x, input_weight, recurrent_weight, bias, lengths = operands
    batch_first = options.get("layout")
    if batch_first:
        x = x.transpose(0, 1)
        initial_state = [h if h is None else h.transpose(0, 1) for h in initial_state]

    activations = _activations(options, default_activations)
    zeros = x.new_zeros(x.shape[1], recurrent_weight.shape[2])
    results = []
    for direction, is_backward in enumerate(_DIRECTIONS[options.get("direction", "forward")]):
        weights = input_weight[direction], recurrent_weight[direction]
        biases = (None, None) if bias is None else bias[direction].chunk(2)
        state = [zeros if h is None else h[direction] for h in initial_state]
        if fused_layer:
            outputs, *state = fused_layer(x, *weights, *biases, *state, lengths, is_backward)
        else:
            own_activations = [next(activations) for _ in default_activations]
            cell = make_cell(direction, weights[1], biases[1], *own_activations)
            projected = (project_input or _projection(input_weight))(x, direction, biases[0])
            outputs, *state = _run_loop(cell, projected, state, lengths, is_backward)
        if lengths is not None:
            state = [h.where(lengths.unsqueeze(1) > 0, 0) for h in state]
        results.append([outputs, *state])
    stacked = [ops.stack(by_direction, -3) for by_direction in zip(*results, strict=True)]
    return tuple(y.movedim(-2, 0) if batch_first else y for y in stacked)


@operator("RNN", when=has_known_activations, max_outputs=2)
def rnn(
    x: Tensor,
    input_weight: Tensor,
    recurrent_weight: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **options: Unpack[RecurrentAttributes],
) -> tuple[Tensor, ...]:
    def make_cell(
        direction: int, weight: Tensor, bias: Tensor | None, activation: _GateActivation
    ) -> Cell:
        return lambda projected, h: [activation(projected + ops.linear(h, weight, bias))]

    fused_layer = None
    name = (options.get("activations") or ["tanh"])[0].lower()
    if name in ("tanh", "relu") and _has_only([name], options):
        fused_layer = functools.partial(_rnn_layer, nonlinearity=name)
    operands = x, input_weight, recurrent_weight, bias, lengths
    return _run_layer(fused_layer, make_cell, ["tanh"], operands, [initial_h], options)


@operator("GRU", when=has_known_activations, max_outputs=2)
def gru(
    x: Tensor,
    input_weight: Tensor,
    recurrent_weight: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Unpack[RecurrentAttributes],
) -> tuple[Tensor, ...]:
    def make_cell(
        direction: int,
        weight: Tensor,
        bias: Tensor | None,
        gate_activation: _GateActivation,
        candidate_activation: _GateActivation,
    ) -> Cell:
        # The rows of the update and reset gates come first, and then those of the candidate.
        sizes = [2 * weight.shape[1], weight.shape[1]]
        gate_weight, candidate_weight = weight.split(sizes)
        gate_bias, candidate_bias = (None, None) if bias is None else bias.split(sizes)

        def cell(projected: Tensor, h: Tensor) -> list[Tensor]:
            gate_input, candidate_input = projected.split(sizes, 1)
            gates = gate_activation(gate_input + ops.linear(h, gate_weight, gate_bias))
            update, reset = gates.chunk(2, 1)
            if linear_before_reset:
                recurrent = reset * ops.linear(h, candidate_weight, candidate_bias)
            else:
                recurrent = ops.linear(reset * h, candidate_weight, candidate_bias)
            candidate = candidate_activation(candidate_input + recurrent)
            return [(1 - update) * candidate + update * h]

        return cell

    activations, fused_layer = ["sigmoid", "tanh"], None
    if _has_only(activations, options):
        layer = functools.partial(_gru_layer, linear_before_reset=bool(linear_before_reset))
        fused_layer = _with_gate_order(layer, (1, 0, 2))
    operands = x, input_weight, recurrent_weight, bias, lengths
    return _run_layer(fused_layer, make_cell, activations, operands, [initial_h], options)


def run_lstm(
    operands: Operands,
    initial_state: Sequence[Tensor | None],
    peepholes: Tensor | None,
    input_forget: int,
    options: RecurrentAttributes,
    projections: tuple[Projection, Projection] | None = None,
) -> tuple[Tensor, ...]:
    """`projections` replace the matmuls with the input weight and with the recurrent weight."""
    project_input, project_state = projections or map(_projection, operands[1:3])

    def make_cell(
        direction: int,
        weight: Tensor,
        bias: Tensor | None,
        gate_activation: _GateActivation,
        candidate_activation: _GateActivation,
        output_activation: _GateActivation,
    ) -> Cell:
        def gate(logits: Tensor, c: Tensor, index: int) -> Tensor:
            if peepholes is not None:
                logits = logits + peepholes[direction].chunk(3)[index] * c
            return gate_activation(logits)

        def cell(projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            logits = projected + project_state(h, direction, bias)
            input_logits, output_logits, forget_logits, candidate = logits.chunk(4, 1)
            input_gate = gate(input_logits, c, 0)
            forget_gate = 1 - input_gate if input_forget else gate(forget_logits, c, 2)
            c = forget_gate * c + input_gate * candidate_activation(candidate)
            return [gate(output_logits, c, 1) * output_activation.unclipped(c), c]

        return cell

    activations, fused_layer = ["sigmoid", "tanh", "tanh"], None
    if _has_only(activations, options) and peepholes is None and not (input_forget or projections):
        fused_layer = _with_gate_order(_lstm_layer, (0, 2, 3, 1))
    return _run_layer(
        fused_layer, make_cell, activations, operands, initial_state, options, project_input
    )


@operator("LSTM", when=has_known_activations, max_outputs=3)
def lstm(
    x: Tensor,
    input_weight: Tensor,
    recurrent_weight: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **options: Unpack[RecurrentAttributes],
) -> tuple[Tensor, ...]:
    operands = x, input_weight, recurrent_weight, bias, lengths
    return run_lstm(operands, [initial_h, initial_c], peepholes, input_forget, options)
