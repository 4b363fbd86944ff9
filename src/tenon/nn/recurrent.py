"""Recurrent layers, and their single steps. The gates are in PyTorch's order."""

from collections.abc import Sequence
from typing import Any, ClassVar

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.layer import AnyDevice, Layer

# The hidden values, and for an LSTM the cell's too.
_State = Sequence[Tensor]
_NONLINEARITIES = {"tanh": ops.tanh, "relu": ops.relu}


class _Recurrent(Layer):
    _gates: ClassVar[int]
    _states: ClassVar[int] = 1

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = self._count("input_size", input_size)
        self.hidden_size = self._count("hidden_size", hidden_size, least=1)
        self.bias = bool(bias)

    def _next(self, of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
        """The state after a step, from both linear layers' results."""
        raise NotImplementedError

    def _add_weights(self, suffix: str, width: int, device: AnyDevice, dtype: DType | None) -> None:
        rows = self._gates * self.hidden_size
        self._add_parameter(f"weight_ih{suffix}", (rows, width), device, dtype)
        self._add_parameter(f"weight_hh{suffix}", (rows, self.hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self._add_parameter(name + suffix, (rows,) if self.bias else None, device, dtype)

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return ops.linear(x, getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}"))

    def _check_input(self, x: Tensor, rank: int, form: str) -> None:
        if x.ndim not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: the input has shape {x.shape}. "
                f"Give ({form}, {self.input_size}), or that without the batch."
            )

    def _first_state(self, x: Tensor, hx: Any, *sizes: int) -> _State:
        shape = (*sizes, self.hidden_size)
        if hx is None:
            return [x.new_zeros(shape)] * self._states
        state = list(hx) if self._states > 1 and isinstance(hx, tuple | list) else [hx]
        shapes = [getattr(part, "shape", type(part).__name__) for part in state]
        if shapes != [shape] * self._states:
            wanted = "a tensor" if self._states == 1 else "a pair of tensors"
            raise ShapeError(
                f"{type(self).__name__}: hx holds {', '.join(map(str, shapes))}. "
                f"Give {wanted} of shape {shape}."
            )
        return state


class _Elman(_Recurrent):
    _gates = 1
    nonlinearity: str

    def _next(self, of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
        return [_NONLINEARITIES[self.nonlinearity](of_input + of_hidden)]


class _Gated(_Recurrent):
    _gates = 3

    def _next(self, of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
        x, h = (y.split(2 * self.hidden_size, -1) for y in (of_input, of_hidden))
        reset, update = (x[0] + h[0]).sigmoid().chunk(2, -1)
        return [(x[1] + reset * h[1]).tanh().lerp(state[0], update)]


class _LongShortTerm(_Recurrent):
    _gates, _states = 4, 2

    def _next(self, of_input: Tensor, of_hidden: Tensor, state: _State) -> _State:
        admit, forget, candidate, emit = (of_input + of_hidden).chunk(4, -1)
        cell = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        return [emit.sigmoid() * cell.tanh(), cell]


class _Cell(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The state that follows `hx`, which is zeros by default."""
        self._check_input(input, 2, "batch")
        state = self._first_state(input, hx, *input.shape[:-1])
        state = self._next(self._linear(input, "ih"), self._linear(state[0], "hh"), state)
        return tuple(state) if self._states > 1 else state[0]


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.num_layers = self._count("num_layers", num_layers, least=1)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout = self._probability("dropout", dropout)
        self._directions = ["", "_reverse"] if bidirectional else [""]
        for layer in range(num_layers):
            width = hidden_size * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", width, device, dtype)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Does nothing. PyTorch lays the weights out for cuDNN here."""

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        """The last layer's output at each step, and the final state of each layer and direction."""
        self._check_input(input, 3, "batch, steps" if self.batch_first else "steps, batch")
        time = int(self.batch_first and input.ndim == 3)
        x, finals = input.movedim(time, 0), list[_State]()
        if x.shape[0] == 0:
            raise ShapeError(f"{type(self).__name__}: the sequence is empty. Give a step or more.")
        first = self._first_state(x, hx, self.num_layers * len(self._directions), *x.shape[1:-1])
        for layer in range(self.num_layers):
            x, outputs = ops.dropout(x, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                state = [part[len(finals)] for part in first]
                output, final = self._run(x, state, f"_l{layer}{direction}")
                outputs.append(output)
                finals.append(final)
            x = ops.cat(outputs, -1) if self.bidirectional else outputs[0]
        last = tuple(ops.stack(parts) for parts in zip(*finals, strict=True))
        return x.movedim(0, time), last if self._states > 1 else last[0]

    def _run(self, x: Tensor, state: _State, suffix: str) -> tuple[Tensor, _State]:
        order, outputs = -1 if suffix.endswith("reverse") else 1, []
        for of_input in self._linear(x, f"ih{suffix}").unbind()[::order]:
            state = self._next(of_input, self._linear(state[0], f"hh{suffix}"), state)
            outputs.append(state[0])
        return ops.stack(outputs[::order]), state


class RNN(_Elman, _Stack):
    """Layers of `h = nonlinearity(linear(x) + linear(h))`, with "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: AnyDevice = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, device=device, dtype=dtype)
        self.nonlinearity = self._choice("nonlinearity", nonlinearity, _NONLINEARITIES)


class GRU(_Gated, _Stack):
    """Layers of gated recurrent units."""


class LSTM(_LongShortTerm, _Stack):
    """Layers of long short-term memory. The state is a pair: the hidden values and the cell's."""


class GRUCell(_Gated, _Cell):
    """One step of a `GRU`."""


class LSTMCell(_LongShortTerm, _Cell):
    """One step of an `LSTM`."""
