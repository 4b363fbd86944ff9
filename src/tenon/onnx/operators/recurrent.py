"""The recurrent layers. The inputs' share of every step is one product, before the loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from tenon import ops
from tenon.core.tensor import Tensor
from tenon.onnx.operators.control import repeated, row_of
from tenon.onnx.operators.indexing import reverse_sequence
from tenon.onnx.table import Node, operator

Activation: TypeAlias = Callable[[Tensor], Tensor]
# From one step's share of the inputs and the state, to the next state. The first is the output.
Cell: TypeAlias = Callable[..., list[Tensor]]

# Each with the defaults of the numbers that it takes: none, an alpha, or an alpha and a beta.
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


class Recurrence(TypedDict, total=False):
    activations: list[str]
    activation_alpha: list[float]
    activation_beta: list[float]
    clip: float
    direction: Literal["forward", "reverse", "bidirectional"]
    hidden_size: int
    layout: Literal[0, 1]


def _is_known(node: Node) -> bool:
    return all(name.lower() in _ACTIVATIONS for name in node.attributes.get("activations", ()))


def _activations(options: Recurrence, defaults: list[str]) -> Iterator[Callable[..., Tensor]]:
    given = iter(options.get("activation_alpha", ())), iter(options.get("activation_beta", ()))
    for name in options.get("activations") or 2 * defaults:
        function, numbers = _ACTIVATIONS[name.lower()]
        yield _bound(function, [*map(next, given, numbers)], options.get("clip"))


def _bound(
    function: Callable[..., Tensor], numbers: list[float], clip: float | None
) -> Callable[..., Tensor]:
    return lambda x, clips=True: function(x.clamp(-clip, clip) if clip and clips else x, *numbers)


def _sweep(cell: Cell, shares: Tensor, state: list[Tensor], lengths: Tensor | None) -> list[Tensor]:
    """The last state, and then the outputs."""

    def step(turn: Tensor, old: Sequence[Tensor]) -> tuple[None, list[Tensor], list[Tensor]]:
        new = cell(row_of(shares, turn), *old)
        if lengths is None:
            return None, new, new[:1]
        is_live = (turn < lengths).unsqueeze(1)
        kept = [x.where(is_live, before) for x, before in zip(new, old, strict=True)]
        return None, kept, [new[0].where(is_live, 0)]

    *state, outputs = repeated(step, state, shares.shape[0])
    if lengths is not None:
        state = [x.where(lengths.unsqueeze(1) > 0, 0) for x in state]
    return [*state, outputs]


def _layer(
    cell_for: Callable[..., Cell],
    defaults: list[str],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    options: Recurrence,
) -> tuple[Tensor, ...]:
    """`cell_for` takes a direction's number, its recurrent weight and bias, and its activations."""
    x, weight, recurrent, bias, lengths = operands
    if batch_first := options.get("layout"):
        x, *initial = (v if v is None else v.transpose(0, 1) for v in (x, *initial))  # type: ignore[assignment]

    def turned(sequence: Tensor) -> Tensor:
        return sequence.flip(0) if lengths is None else reverse_sequence(sequence, lengths)

    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    activations, zeros = (
        _activations(options, defaults),
        x.new_zeros(x.shape[1], recurrent.shape[2]),
    )
    results = []
    for side, is_backward in enumerate(backwards[options.get("direction", "forward")]):
        own, other = (None, None) if bias is None else bias[side].chunk(2)
        shares = ops.linear(turned(x) if is_backward else x, weight[side], own)
        cell = cell_for(side, recurrent[side], other, *(next(activations) for _ in defaults))
        state = [zeros if given is None else given[side] for given in initial]
        *state, outputs = _sweep(cell, shares, state, lengths)
        results.append([turned(outputs) if is_backward else outputs, *state])
    y, *finals = (ops.stack(column, -3) for column in zip(*results, strict=True))
    return tuple(v.movedim(-2, 0) if batch_first else v for v in (y, *finals))


@operator("RNN", when=_is_known, results=2)
def rnn(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    **options: Unpack[Recurrence],
) -> tuple[Tensor, ...]:
    def cell_for(side: int, r: Tensor, b: Tensor | None, f: Activation) -> Cell:
        return lambda share, h: [f(share + ops.linear(h, r, b))]

    return _layer(cell_for, ["tanh"], (x, weight, recurrent, bias, lengths), [initial], options)


@operator("GRU", when=_is_known, results=2)
def gru(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Unpack[Recurrence],
) -> tuple[Tensor, ...]:
    def cell_for(side: int, r: Tensor, b: Tensor | None, f: Activation, g: Activation) -> Cell:
        parts = [2 * r.shape[1], r.shape[1]]
        (r_gates, r_new), (b_gates, b_new) = (
            r.split(parts),
            [None] * 2 if b is None else b.split(parts),
        )

        def cell(share: Tensor, h: Tensor) -> list[Tensor]:
            of_gates, of_new = share.split(parts, 1)
            update, reset = f(of_gates + ops.linear(h, r_gates, b_gates)).chunk(2, 1)
            if linear_before_reset:
                new = g(of_new + reset * ops.linear(h, r_new, b_new))
            else:
                new = g(of_new + ops.linear(reset * h, r_new, b_new))
            return [(1 - update) * new + update * h]

        return cell

    operands = x, weight, recurrent, bias, lengths
    return _layer(cell_for, ["sigmoid", "tanh"], operands, [initial], options)


@operator("LSTM", when=_is_known, results=3)
def lstm(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **options: Unpack[Recurrence],
) -> tuple[Tensor, ...]:
    def cell_for(side: int, r: Tensor, b: Tensor | None, f: Any, g: Any, squash: Any) -> Cell:
        def gate(x: Tensor, c: Tensor, place: int) -> Any:
            return f(x if peepholes is None else x + peepholes[side].chunk(3)[place] * c)

        def cell(share: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            admit, emit, forget, new = (share + ops.linear(h, r, b)).chunk(4, 1)
            admit = gate(admit, c, 0)
            c = (1 - admit if input_forget else gate(forget, c, 2)) * c + admit * g(new)
            return [gate(emit, c, 1) * squash(c, clips=False), c]

        return cell

    operands = x, weight, recurrent, bias, lengths
    return _layer(cell_for, ["sigmoid", "tanh", "tanh"], operands, [initial_h, initial_c], options)
