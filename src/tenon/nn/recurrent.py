"""Recurrent layers and their single-step cells. The gates are stored in PyTorch's order.

Each public class combines a step rule (Elman, GRU or LSTM) with a cell or a stack of layers.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike

# The hidden state, followed in an LSTM by the cell state.
_State = Sequence[Tensor]
_NONLINEARITIES = {"tanh": ops.tanh, "relu": ops.relu}


class _Recurrent(BuiltinModule):
    """The weights, input checks and initial state that all recurrent modules share."""

    _num_gates: ClassVar[int]
    _num_states: ClassVar[int] = 1

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = self._check_count("input_size", input_size)
        self.hidden_size = self._check_count("hidden_size", hidden_size, minimum=1)
        self.bias = bool(bias)

    def _step(self, input_gates: Tensor, hidden_gates: Tensor, state: _State) -> _State:
        """The next state, given the linear projections of the input and of the hidden state."""
        raise NotImplementedError

    def _add_weights(
        self, suffix: str, input_width: int, device: DeviceLike, dtype: DType | None
    ) -> None:
        rows = self._num_gates * self.hidden_size
        self._add_parameter(f"weight_ih{suffix}", (rows, input_width), device, dtype)
        self._add_parameter(f"weight_hh{suffix}", (rows, self.hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self._add_parameter(name + suffix, (rows,) if self.bias else None, device, dtype)

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return ops.linear(x, getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}"))

    def _check_input(self, x: Tensor, rank: int, leading_dims: str) -> None:
        if x.ndim not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: the input has shape {x.shape}. "
                f"Expected ({leading_dims}, {self.input_size}), where the batch is optional."
            )

    def _initial_state(self, x: Tensor, hx: Any, *sizes: int) -> _State:
        """Validate `hx` and return it as a list, or return zeros if it is None."""
        shape = (*sizes, self.hidden_size)
        if hx is None:
            return [x.new_zeros(shape)] * self._num_states
        state = list(hx) if self._num_states > 1 and isinstance(hx, tuple | list) else [hx]
        shapes = [getattr(part, "shape", type(part).__name__) for part in state]
        if shapes != [shape] * self._num_states:
            expected = "a tensor" if self._num_states == 1 else "a pair of tensors"
            raise ShapeError(
                f"{type(self).__name__}: hx holds {', '.join(map(str, shapes))}. "
                f"Expected {expected} of shape {shape}."
            )
        return state


class _ElmanStep(_Recurrent):
    """The update rule of a plain RNN."""

    _num_gates = 1
    nonlinearity: str

    def _step(self, input_gates: Tensor, hidden_gates: Tensor, state: _State) -> _State:
        return [_NONLINEARITIES[self.nonlinearity](input_gates + hidden_gates)]


class _GRUStep(_Recurrent):
    """The update rule of a GRU. Its gates are ordered reset, update, candidate."""

    _num_gates = 3

    def _step(self, input_gates: Tensor, hidden_gates: Tensor, state: _State) -> _State:
        input_reset_update, input_candidate = input_gates.split(2 * self.hidden_size, -1)
        hidden_reset_update, hidden_candidate = hidden_gates.split(2 * self.hidden_size, -1)
        reset, update = (input_reset_update + hidden_reset_update).sigmoid().chunk(2, -1)
        candidate = (input_candidate + reset * hidden_candidate).tanh()
        return [candidate.lerp(state[0], update)]


class _LSTMStep(_Recurrent):
    """The update rule of an LSTM. Its gates are ordered input, forget, candidate, output."""

    _num_gates = 4
    _num_states = 2

    def _step(self, input_gates: Tensor, hidden_gates: Tensor, state: _State) -> _State:
        input_gate, forget_gate, candidate, output_gate = (input_gates + hidden_gates).chunk(4, -1)
        cell = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
        return [output_gate.sigmoid() * cell.tanh(), cell]


class _RecurrentCell(_Recurrent):
    """A recurrent module that computes one time step."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """Return the state after one step from `hx`, which defaults to zeros."""
        self._check_input(input, 2, "batch")
        state = self._initial_state(input, hx, *input.shape[:-1])
        state = self._step(self._linear(input, "ih"), self._linear(state[0], "hh"), state)
        return tuple(state) if self._num_states > 1 else state[0]


class _RecurrentStack(_Recurrent):
    """A recurrent module that runs a stack of layers over a whole sequence."""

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
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.num_layers = self._check_count("num_layers", num_layers, minimum=1)
        self.batch_first = batch_first
        self.bidirectional = bidirectional
        self.dropout = self._check_probability("dropout", dropout)
        self._directions = ["", "_reverse"] if bidirectional else [""]
        for layer in range(num_layers):
            input_width = hidden_size * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", input_width, device, dtype)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Do nothing. In PyTorch, this method rearranges the weights for cuDNN."""

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        """Return the last layer's output at every step, and every layer's final state.

        A bidirectional layer has a final state for each direction. `hx` defaults to zeros.
        """
        self._check_input(input, 3, "batch, steps" if self.batch_first else "steps, batch")
        time_dim = int(self.batch_first and input.ndim == 3)
        x = input.movedim(time_dim, 0)
        final_states = list[_State]()
        if x.shape[0] == 0:
            raise ShapeError(
                f"{type(self).__name__}: the sequence is empty, with shape {input.shape}. "
                "Pass at least one step."
            )
        num_runs = self.num_layers * len(self._directions)
        initial_state = self._initial_state(x, hx, num_runs, *x.shape[1:-1])
        for layer in range(self.num_layers):
            x = ops.dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for direction in self._directions:
                state = [part[len(final_states)] for part in initial_state]
                output, final = self._run_direction(x, state, f"_l{layer}{direction}")
                outputs.append(output)
                final_states.append(final)
            x = ops.cat(outputs, -1) if self.bidirectional else outputs[0]
        stacked_state = tuple(ops.stack(parts) for parts in zip(*final_states, strict=True))
        return x.movedim(0, time_dim), stacked_state if self._num_states > 1 else stacked_state[0]

    def _run_direction(self, x: Tensor, state: _State, suffix: str) -> tuple[Tensor, _State]:
        """Run one direction of one layer over the sequence. `suffix` names its weights."""
        order = -1 if suffix.endswith("reverse") else 1
        outputs = []
        for input_gates in self._linear(x, f"ih{suffix}").unbind()[::order]:
            state = self._step(input_gates, self._linear(state[0], f"hh{suffix}"), state)
            outputs.append(state[0])
        return ops.stack(outputs[::order]), state


class RNN(_ElmanStep, _RecurrentStack):
    """Runs layers of `h = nonlinearity(linear(x) + linear(h))` over a sequence.

    `nonlinearity` is "tanh" or "relu". The input has the shape (steps, batch, input_size), or
    (batch, steps, input_size) if `batch_first` is set. The result is `(output, h_n)`.
    """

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
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, device=device, dtype=dtype)
        self.nonlinearity = self._check_choice("nonlinearity", nonlinearity, _NONLINEARITIES)


class GRU(_GRUStep, _RecurrentStack):
    """Runs layers of gated recurrent units over a sequence.

    The input has the shape (steps, batch, input_size), or (batch, steps, input_size) if
    `batch_first` is set. The result is `(output, h_n)`.
    """


class LSTM(_LSTMStep, _RecurrentStack):
    """Runs layers of long short-term memory over a sequence.

    The input has the shape (steps, batch, input_size), or (batch, steps, input_size) if
    `batch_first` is set. The result is `(output, (h_n, c_n))`, where `h_n` is the hidden state and
    `c_n` is the cell state.
    """


class GRUCell(_GRUStep, _RecurrentCell):
    """Computes one time step of a `GRU`: the next hidden state from an input and a state."""


class LSTMCell(_LSTMStep, _RecurrentCell):
    """Computes one time step of an `LSTM`: the next `(h, c)` from an input and a state."""
