import numpy as np
import pytest
import torch

import tenon as tn
from tenon import nn
from tenon.nn.utils import rnn
from tests.capi.runner import run_from_c
from tests.nn.peer import assert_agree, assert_close, build_pair, normal

STEPS, BATCH, INPUTS, HIDDEN = 6, 2, 3, 4


def with_flat_state(module):
    """Wrap a module so that each state tensor is a separate argument and a separate result."""

    def run(x, *state):
        result = module(x, state if len(state) > 1 else next(iter(state), None))
        parts = result if isinstance(result, tuple) else (result,)
        return tuple(y for part in parts for y in (part if isinstance(part, tuple) else [part]))

    return run


def assert_gradients_agree(ours, theirs):
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(a.grad, b.grad)


def assert_layers_agree(build, x, state_shape):
    ours, theirs = build_pair(build)
    count = 2 if type(ours).__name__.startswith("LSTM") else 1
    state = [normal(*state_shape, seed=seed) for seed in range(count)] if state_shape else []
    assert_agree(with_flat_state(ours), with_flat_state(theirs), x, *state)
    assert_gradients_agree(ours, theirs)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(
    ("options", "shape", "state_shape"),
    [
        ({"bias": False}, (STEPS, BATCH, INPUTS), None),
        ({"batch_first": True}, (STEPS, INPUTS), (1, HIDDEN)),
        (
            {"num_layers": 2, "bidirectional": True, "batch_first": True},
            (BATCH, STEPS, INPUTS),
            (4, BATCH, HIDDEN),
        ),
    ],
    ids=["plain", "unbatched", "stacked"],
)
def test_layers_match_pytorch(name, options, shape, state_shape):
    options = options | ({"nonlinearity": "relu"} if name == "RNN" and state_shape else {})
    assert_layers_agree(
        lambda nn: getattr(nn, name)(INPUTS, HIDDEN, **options), normal(*shape), state_shape
    )


@pytest.mark.parametrize("name", ["RNNCell", "GRUCell", "LSTMCell"])
def test_cells_match_pytorch(name):
    for x, state_shape in [(normal(BATCH, INPUTS), (BATCH, HIDDEN)), (normal(INPUTS), None)]:
        assert_layers_agree(lambda nn: getattr(nn, name)(INPUTS, HIDDEN), x, state_shape)


def test_dropout_applies_between_layers_and_only_in_training():
    layer, x = nn.GRU(INPUTS, HIDDEN, 2, dropout=1.0), tn.randn(STEPS, BATCH, INPUTS)
    (output, state), (other, other_state) = layer(x), layer(-x)
    assert output.equal(other)
    assert not state[0].equal(other_state[0])
    assert not layer.eval()(x)[0].equal(output)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("lengths", [None, [6, 6], [2, 5]])
def test_a_projected_lstm_matches_pytorch(lengths):
    ours, theirs = build_pair(
        lambda nn: nn.LSTM(INPUTS, HIDDEN, 2, bidirectional=True, proj_size=2)
    )
    assert [[x.shape for x in group] for group in ours.all_weights] == [
        [x.shape for x in group] for group in theirs.all_weights
    ]
    arrays = normal(STEPS, BATCH, INPUTS), normal(4, BATCH, 2), normal(4, BATCH, HIDDEN)
    if lengths:
        assert_agree(packing(tn, ours, lengths), packing(torch, theirs, lengths), *arrays)
    else:
        assert_agree(with_flat_state(ours), with_flat_state(theirs), *arrays)
    assert_gradients_agree(ours, theirs)


def packing(library, layer, lengths, **options):
    """Wrap a layer so that it runs on packed sequences, and returns them packed and padded."""

    def run(x, *state):
        utils, is_sorted = library.nn.utils.rnn, lengths == sorted(lengths, reverse=True)
        packed = utils.pack_padded_sequence(x, lengths, layer.batch_first, is_sorted)
        output, state = layer(packed, state if len(state) > 1 else next(iter(state), None))
        padded = utils.pad_packed_sequence(output, layer.batch_first, **options)
        return *output, *padded, *(state if isinstance(state, tuple) else [state])

    return run


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("lengths", [[6, 3, 3, 1], [2, 5, 1, 4]])
def test_packed_sequences_match_pytorch(name, lengths):
    ours, theirs = build_pair(
        lambda nn: getattr(nn, name)(INPUTS, HIDDEN, 2, batch_first=True, bidirectional=True)
    )
    state = [normal(4, 4, HIDDEN, seed=seed) for seed in range(1 + (name == "LSTM"))]
    options = {"padding_value": 7, "total_length": 8} if name == "GRU" else {}
    functions = packing(tn, ours, lengths, **options), packing(torch, theirs, lengths, **options)
    assert_agree(*functions, normal(4, STEPS, INPUTS), *state)
    assert_gradients_agree(ours, theirs)


def test_packing_a_list_of_integer_sequences_matches_pytorch():
    def round_trip(library):
        sequences = [library.tensor(row) for row in ([1, 2], [3, 4, 5], [6])]
        packed = library.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False)
        rebuilt = library.nn.utils.rnn.PackedSequence(*packed[:3]).to(library.int32)
        return *rebuilt, *library.nn.utils.rnn.pad_packed_sequence(rebuilt)

    for ours, theirs in zip(round_trip(tn), round_trip(torch), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: rnn.pack_padded_sequence(x, [1, 3]), "not in descending order"),
        (lambda x: rnn.pack_padded_sequence(x, [4, 1]), "a length is 4"),
        (lambda x: rnn.pack_padded_sequence(x, [3, 0]), "a length is 0"),
        (lambda x: rnn.pack_padded_sequence(x, [3, 2], True), "check batch_first"),
        (lambda x: rnn.pad_packed_sequence(x), "expected a PackedSequence, got a Tensor"),
        (lambda x: rnn.pad_packed_sequence(rnn.pack_sequence(x), total_length=1), "at least 2"),
        (lambda x: rnn.pad_packed_sequence(rnn.PackedSequence(x, tn.tensor([1, 2]))), "descending"),
        (lambda x: nn.GRU(5, 2)(rnn.pack_sequence(x)), r"Expected \(elements, 5\)"),
        (lambda x: nn.LSTM(4, 2, proj_size=2), "Use less than hidden_size"),
    ],
)
def test_invalid_packing_or_projection_raises_a_clear_error(call, text):
    with pytest.raises(tn.TenonError, match=text):
        call(tn.ones(3, 2, 4))


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_second_derivatives_match_pytorch(name):
    def penalty(library, layer):
        def run(x):
            (gradient,) = library.autograd.grad(layer(x)[0].sin().sum(), x, create_graph=True)
            return gradient

        return run

    ours, theirs = build_pair(lambda nn: getattr(nn, name)(INPUTS, HIDDEN, 2, bidirectional=True))
    assert_agree(penalty(tn, ours), penalty(torch, theirs), normal(3, BATCH, INPUTS))
    assert_gradients_agree(ours, theirs)


def test_the_output_may_be_changed_in_place_before_the_backward_pass():
    ours, theirs = build_pair(lambda nn: nn.LSTM(INPUTS, HIDDEN))
    x = normal(STEPS, BATCH, INPUTS)
    assert_agree(lambda x: ours(x)[0].relu_(), lambda x: theirs(x)[0].relu(), x)
    assert_gradients_agree(ours, theirs)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_one_saved_graph_serves_any_length_and_batch_from_c(name, is_packed, tmp_path):
    def model(library, layer):
        def run(x, lengths):
            if not is_packed:
                return layer(x)[0]
            utils, total_length = library.nn.utils.rnn, x.shape[0] if name == "GRU" else None
            packed = utils.pack_padded_sequence(x, lengths, enforce_sorted=False)
            return utils.pad_packed_sequence(layer(packed)[0], total_length=total_length)[0]

        return run

    ours, theirs = build_pair(lambda nn: getattr(nn, name)(INPUTS, HIDDEN, 2, bidirectional=True))
    x, lengths = tn.Spec(("steps", "batch", INPUTS), tn.float64), tn.Spec(("batch",), tn.int64)
    tn.export(model(tn, ours), tmp_path / "m.tenon", {"x": x, "lengths": lengths}, ["y"])
    for steps, lengths in [(1, [1]), (5, [2, 4, 3]), (40, [40, 17])]:
        inputs = {"x": normal(steps, len(lengths), INPUTS), "lengths": np.array(lengths)}
        expected = model(torch, theirs)(*map(torch.tensor, inputs.values()))
        assert_close(tn.tensor(run_from_c(tmp_path / "m.tenon", inputs)["y"]), expected)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_compiled_training_step_is_traced_once_for_all_lengths(name):
    def training_step(library, layer):
        optimizer = library.optim.SGD(layer.parameters(), 0.1)

        def step(x):
            optimizer.zero_grad()
            layer(x)[0].square().mean().backward()
            optimizer.step()

        return step

    ours, theirs = build_pair(lambda nn: getattr(nn, name)(INPUTS, HIDDEN))
    compiled, eager = tn.compile(training_step(tn, ours)), training_step(torch, theirs)
    for steps, batch in [(5, 2), (7, 4), (11, 3), (6, 5)]:
        compiled(tn.tensor(normal(steps, batch, INPUTS)))
        eager(torch.tensor(normal(steps, batch, INPUTS)))
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(a.detach(), b)
    graph = compiled.graph
    compiled(tn.tensor(normal(30, 9, INPUTS)))
    assert compiled.graph is graph


@pytest.mark.parametrize(
    ("x", "state", "text"),
    [
        (tn.ones(2, 2, 5), None, r"Expected \(steps, batch, 3\)"),
        (tn.ones(0, 2, 3), None, "the sequence is empty"),
        (tn.ones(5, 2, 3), tn.ones(1, 2, 4), r"a pair of tensors of shape \(1, 2, 4\)"),
        (tn.ones(5, 2, 3), (tn.ones(1, 1, 4),) * 2, r"hx holds \(1, 1, 4\)"),
    ],
)
def test_invalid_use_raises_a_clear_error(x, state, text):
    with pytest.raises(tn.ShapeError, match=f"LSTM: .*{text}"):
        nn.LSTM(INPUTS, HIDDEN)(x, state)


@pytest.mark.parametrize("options", [{}, {"batch_first": True, "padding_side": "left"}])
def test_padding_matches_pytorch(options):
    def padding(library):
        return lambda *rows: library.nn.utils.rnn.pad_sequence(rows, padding_value=7, **options)

    assert_agree(padding(tn), padding(torch), normal(3, 2), normal(1, 2), normal(4, 2))
