"""Recurrent layers and their single-step cells. The gates are stored in PyTorch's order.

Each public class combines one of the fused ops (`rnn`, `gru` or `lstm`) with a cell or a stack of
layers.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from tenon import ops
from tenon.core.dtypes import DType
from tenon.core.errors import ShapeError
from tenon.core.tensor import Tensor
from tenon.nn import init
from tenon.nn.builtin_module import BuiltinModule, DeviceLike
from tenon.nn.utils.rnn import PackedSequence, pack_sorted, pad_sorted
from tenon.ops.recurrent import _gru_layer, _lstm_layer, _rnn_layer

# The hidden state, followed in an LSTM by the cell state.
_State = Sequence[Tensor]
# The output at every step, followed by the final state.
_Results = Sequence[Tensor]
_NONLINEARITIES = ("tanh", "relu")
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(BuiltinModule):
    """The weights, input checks and initial state that all recurrent modules share."""

    _num_gates: ClassVar[int]
    _num_states: ClassVar[int] = 1

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = self._check_count("input_size", input_size)
        self.hidden_size = self._check_count("hidden_size", hidden_size, minimum=1)
        self.bias = bool(bias)

    @property
    def _output_size(self) -> int:
        """The width of the hidden state, after any projection."""
        return self.hidden_size

    def _run(
        self, x: Tensor, state: _State, suffix: str, lengths: Tensor | None, reverse: bool
    ) -> _Results:
        """Run over `x`, of shape (steps, batch, inputs), with the weights that end in `suffix`."""
        raise NotImplementedError

    def _weights(self, suffix: str) -> list[Tensor]:
        return [getattr(self, name + suffix) for name in _WEIGHTS]

    def _add_weights(
        self, suffix: str, input_width: int, device: DeviceLike, dtype: DType | None
    ) -> None:
        rows = self._num_gates * self.hidden_size
        bias = (rows,) if self.bias else None
        shapes = (rows, input_width), (rows, self._output_size), bias, bias
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            self._add_parameter(name + suffix, shape, device, dtype)

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _check_input(self, x: Tensor, rank: int, leading_dims: str) -> None:
        if x.ndim not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: the input has shape {x.shape}. "
                f"Expected ({leading_dims}, {self.input_size}), where the batch is optional."
            )

    def _initial_state(self, x: Tensor, hx: Any, *sizes: int) -> _State:
        """Validate `hx` and return it as a list, or return zeros if it is None."""
        widths = (self._output_size, self.hidden_size)[: self._num_states]
        expected = [(*sizes, width) for width in widths]
        if hx is None:
            return [x.new_zeros(shape) for shape in expected]
        state = list(hx) if self._num_states > 1 and isinstance(hx, tuple | list) else [hx]
        shapes = [getattr(part, "shape", type(part).__name__) for part in state]
        if shapes != expected:
            tensors = "a tensor" if self._num_states == 1 else "a pair of tensors"
            raise ShapeError(
                f"{type(self).__name__}: hx holds {', '.join(map(str, shapes))}. "
                f"Expected {tensors} of shape {' and '.join(dict.fromkeys(map(str, expected)))}."
            )
        return state

    def _as_hx(self, state: _State) -> Any:
        return tuple(state) if self._num_states > 1 else state[0]


class _ElmanStep(_Recurrent):
    """The update rule of a plain RNN."""

    _num_gates = 1
    nonlinearity: str

    def _run(
        self, x: Tensor, state: _State, suffix: str, lengths: Tensor | None, reverse: bool
    ) -> _Results:
        return _rnn_layer(x, *self._weights(suffix), *state, lengths, reverse, self.nonlinearity)


class _GRUStep(_Recurrent):
    """The update rule of a GRU. Its gates are ordered reset, update, candidate."""

    _num_gates = 3

    def _run(
        self, x: Tensor, state: _State, suffix: str, lengths: Tensor | None, reverse: bool
    ) -> _Results:
        return _gru_layer(x, *self._weights(suffix), *state, lengths, reverse)


class _LSTMStep(_Recurrent):
    """The update rule of an LSTM. Its gates are ordered input, forget, candidate, output."""

    _num_gates = 4
    _num_states = 2

    def _run(
        self, x: Tensor, state: _State, suffix: str, lengths: Tensor | None, reverse: bool
    ) -> _Results:
        return _lstm_layer(x, *self._weights(suffix), *state, lengths, reverse)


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
        if input.ndim == 2:
            return self._as_hx(self._run(input.unsqueeze(0), state, "", None, False)[1:])
        x, state = input.reshape(1, 1, self.input_size), [part.unsqueeze(0) for part in state]
        return self._as_hx([part.squeeze(0) for part in self._run(x, state, "", None, False)[1:]])


class _RecurrentStack(_Recurrent):
    """A recurrent module that runs a stack of layers over a whole sequence."""

    # The width to which an LSTM projects its hidden state, or 0.
    proj_size = 0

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
        output_width = self._output_size * len(self._directions)
        for layer in range(num_layers):
            input_width = output_width if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", input_width, device, dtype)
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each direction of each layer."""
        groups = [
            [
                getattr(self, f"{name}_l{layer}{direction}", None)
                for name in (*_WEIGHTS, "weight_hr")
            ]
            for layer in range(self.num_layers)
            for direction in self._directions
        ]
        return [[x for x in group if x is not None] for group in groups]

    def flatten_parameters(self) -> None:
        """Do nothing. In PyTorch, this method rearranges the weights for cuDNN."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Return the last layer's output at every step, and every layer's final state.

        A bidirectional layer has a final state for each direction. `hx` defaults to zeros. If the
        input is a `PackedSequence`, so is the output.
        """
        if isinstance(input, PackedSequence):
            return self._forward_packed(input, hx)
        self._check_input(input, 3, "batch, steps" if self.batch_first else "steps, batch")
        is_transposed = self.batch_first and input.ndim == 3
        x = input.transpose(0, 1) if is_transposed else input
        if x.shape[0] == 0:
            raise ShapeError(
                f"{type(self).__name__}: the sequence is empty, with shape {input.shape}. "
                "Pass at least one step."
            )
        state = self._initial_state(x, hx, self.num_layers * len(self._directions), *x.shape[1:-1])
        if x.ndim == 2:
            x, state = self._run_layers(x.unsqueeze(1), [part.unsqueeze(1) for part in state])
            return x.squeeze(1), self._as_hx([part.squeeze(1) for part in state])
        x, state = self._run_layers(x, state)
        return x.transpose(0, 1) if is_transposed else x, self._as_hx(state)

    def _forward_packed(self, packed: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        if packed.data.ndim != 2 or packed.data.shape[1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: the packed data has shape {packed.data.shape}. "
                f"Expected (elements, {self.input_size})."
            )
        x, lengths = pad_sorted(packed)
        state = self._initial_state(x, hx, self.num_layers * len(self._directions), x.shape[1])
        if packed.sorted_indices is not None:
            state = [part.index_select(1, packed.sorted_indices) for part in state]
        x, state = self._run_layers(x, state, lengths.to(x.device))
        if packed.unsorted_indices is not None:
            state = [part.index_select(1, packed.unsorted_indices) for part in state]
        return packed._replace(data=pack_sorted(x, lengths).data), self._as_hx(state)

    def _run_layers(
        self, x: Tensor, initial_state: _State, lengths: Tensor | None = None
    ) -> tuple[Tensor, _State]:
        """Run all layers over `x`, of shape (steps, batch, inputs)."""
        final_states = list[_State]()
        for layer in range(self.num_layers):
            if layer:
                x = ops.dropout(x, self.dropout, self.training)
            outputs = []
            for direction in self._directions:
                state = [part[len(final_states)] for part in initial_state]
                suffix = f"_l{layer}{direction}"
                output, *final_state = self._run(x, state, suffix, lengths, bool(direction))
                outputs.append(output)
                final_states.append(final_state)
            x = ops.cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, [ops.stack(parts) for parts in zip(*final_states, strict=True)]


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
    `c_n` is the cell state. With `proj_size`, a linear map reduces each hidden state to that width.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        if self._check_count("proj_size", proj_size) and proj_size >= hidden_size:
            raise self._argument_error(
                f"proj_size is {proj_size}. Use less than hidden_size, which is {hidden_size}."
            )
        self.proj_size = int(proj_size)
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, device=device, dtype=dtype)

    @property
    def _output_size(self) -> int:
        return self.proj_size or self.hidden_size

    def _add_weights(
        self, suffix: str, input_width: int, device: DeviceLike, dtype: DType | None
    ) -> None:
        super()._add_weights(suffix, input_width, device, dtype)
        if self.proj_size:
            shape = self.proj_size, self.hidden_size
            self._add_parameter(f"weight_hr{suffix}", shape, device, dtype)

    def _run(
        self, x: Tensor, state: _State, suffix: str, lengths: Tensor | None, reverse: bool
    ) -> _Results:
        if not self.proj_size:
            return super()._run(x, state, suffix, lengths, reverse)
        # The op runs on the state before its projection, which is folded into the recurrent weight.
        # The initial state is already projected, so it enters as more inputs of the first step.
        weight_ih, weight_hh, *biases = self._weights(suffix)
        weight_hr = getattr(self, f"weight_hr{suffix}")
        first_time = ((x.shape[0] if lengths is None else lengths) - 1) if reverse else 0
        is_first = ops.arange(x.shape[0], device=x.device).unsqueeze(1) == first_time
        x = ops.cat([x, state[0].where(is_first.unsqueeze(2), 0)], 2)
        weights = ops.cat([weight_ih, weight_hh], 1), weight_hh @ weight_hr
        c = state[1]
        output, h, c = _lstm_layer(x, *weights, *biases, ops.zeros_like(c), c, lengths, reverse)
        return ops.linear(output, weight_hr), ops.linear(h, weight_hr), c


class RNNCell(_ElmanStep, _RecurrentCell):
    """Computes one time step of an `RNN`: the next hidden state from an input and a state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = self._check_choice("nonlinearity", nonlinearity, _NONLINEARITIES)


class GRUCell(_GRUStep, _RecurrentCell):
    """Computes one time step of a `GRU`: the next hidden state from an input and a state."""


class LSTMCell(_LSTMStep, _RecurrentCell):
    """Computes one time step of an `LSTM`: the next `(h, c)` from an input and a state."""
