"""The recurrent layers. One matmul before the loop projects the inputs of all time steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypedDict, Unpack

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.importers.control_flow import run_loop, select_row
from tenon.importers.op_table import ImportedNode
from tenon.onnx.op_table import operator
from tenon.onnx.operators.indexing import reverse_sequence

# Maps one step's projected input and the state to the next state, whose first item is the output.
Cell: TypeAlias = Callable[..., list[Tensor]]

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


def _has_known_activations(node: ImportedNode) -> bool:
    return all(name.lower() in _ACTIVATIONS for name in node.attributes.get("activations", ()))


def _activations(options: RecurrentAttributes, defaults: list[str]) -> Iterator[_GateActivation]:
    """The activations of each direction in turn. Each takes the next alpha and beta if it can."""
    alphas = iter(options.get("activation_alpha", ()))
    betas = iter(options.get("activation_beta", ()))
    for name in options.get("activations") or 2 * defaults:
        function, default_parameters = _ACTIVATIONS[name.lower()]
        parameters = list(map(next, (alphas, betas), default_parameters))
        yield _GateActivation(function, parameters, options.get("clip"))


def _run_direction(
    cell: Cell, projected: Tensor, state: list[Tensor], lengths: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """The outputs of all steps, and the final state. Past a sequence's end the output is 0."""

    def step(time: Tensor, old: Sequence[Tensor]) -> tuple[None, list[Tensor], list[Tensor]]:
        new = cell(select_row(projected, time), *old)
        if lengths is None:
            return None, new, new[:1]
        is_active = (time < lengths).unsqueeze(1)
        next_state = [x.where(is_active, before) for x, before in zip(new, old, strict=True)]
        return None, next_state, [new[0].where(is_active, 0)]

    *state, outputs = run_loop(step, state, projected.shape[0])
    if lengths is not None:
        state = [x.where(lengths.unsqueeze(1) > 0, 0) for x in state]
    return outputs, state


def _run_layer(
    make_cell: Callable[..., Cell],
    default_activations: list[str],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial_state: Sequence[Tensor | None],
    options: RecurrentAttributes,
) -> tuple[Tensor, ...]:
    """`make_cell` takes a direction's index, its recurrent weight and bias, and its activations."""
    x, input_weight, recurrent_weight, bias, lengths = operands
    batch_first = options.get("layout")
    if batch_first:
        x = x.transpose(0, 1)
        initial_state = [h if h is None else h.transpose(0, 1) for h in initial_state]

    def reverse(sequence: Tensor) -> Tensor:
        return sequence.flip(0) if lengths is None else reverse_sequence(sequence, lengths)

    activations = _activations(options, default_activations)
    zeros = x.new_zeros(x.shape[1], recurrent_weight.shape[2])
    results = []
    for direction, is_backward in enumerate(_DIRECTIONS[options.get("direction", "forward")]):
        input_bias, recurrent_bias = (None, None) if bias is None else bias[direction].chunk(2)
        inputs = reverse(x) if is_backward else x
        projected = ops.linear(inputs, input_weight[direction], input_bias)
        own_activations = [next(activations) for _ in default_activations]
        cell = make_cell(direction, recurrent_weight[direction], recurrent_bias, *own_activations)
        state = [zeros if h is None else h[direction] for h in initial_state]
        outputs, state = _run_direction(cell, projected, state, lengths)
        results.append([reverse(outputs) if is_backward else outputs, *state])
    stacked = [ops.stack(by_direction, -3) for by_direction in zip(*results, strict=True)]
    return tuple(y.movedim(-2, 0) if batch_first else y for y in stacked)


@operator("RNN", when=_has_known_activations, max_outputs=2)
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

    operands = x, input_weight, recurrent_weight, bias, lengths
    return _run_layer(make_cell, ["tanh"], operands, [initial_h], options)


@operator("GRU", when=_has_known_activations, max_outputs=2)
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

    operands = x, input_weight, recurrent_weight, bias, lengths
    return _run_layer(make_cell, ["sigmoid", "tanh"], operands, [initial_h], options)


@operator("LSTM", when=_has_known_activations, max_outputs=3)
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
            logits = projected + ops.linear(h, weight, bias)
            input_logits, output_logits, forget_logits, candidate = logits.chunk(4, 1)
            input_gate = gate(input_logits, c, 0)
            forget_gate = 1 - input_gate if input_forget else gate(forget_logits, c, 2)
            c = forget_gate * c + input_gate * candidate_activation(candidate)
            return [gate(output_logits, c, 1) * output_activation.unclipped(c), c]

        return cell

    operands = x, input_weight, recurrent_weight, bias, lengths
    activations = ["sigmoid", "tanh", "tanh"]
    return _run_layer(make_cell, activations, operands, [initial_h, initial_c], options)
