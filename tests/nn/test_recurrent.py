import pytest
import torch

import tenon as tn
from tenon import nn
from tests.nn.peer import assert_agree, assert_close, build_pair, normal

STEPS, BATCH, INPUTS, HIDDEN = 6, 2, 3, 4


def with_flat_state(module):
    """Wrap a module so that each state tensor is a separate argument and a separate result."""

    def run(x, *state):
        result = module(x, state if len(state) > 1 else next(iter(state), None))
        parts = result if isinstance(result, tuple) else (result,)
        return tuple(y for part in parts for y in (part if isinstance(part, tuple) else [part]))

    return run


def assert_layers_agree(build, x, state_shape):
    ours, theirs = build_pair(build)
    count = 2 if type(ours).__name__.startswith("LSTM") else 1
    state = [normal(*state_shape, seed=seed) for seed in range(count)] if state_shape else []
    assert_agree(with_flat_state(ours), with_flat_state(theirs), x, *state)
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(a.grad, b.grad)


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


@pytest.mark.parametrize("name", ["GRUCell", "LSTMCell"])
def test_cells_match_pytorch(name):
    for x, state_shape in [(normal(BATCH, INPUTS), (BATCH, HIDDEN)), (normal(INPUTS), None)]:
        assert_layers_agree(lambda nn: getattr(nn, name)(INPUTS, HIDDEN), x, state_shape)


def test_dropout_applies_between_layers_and_only_in_training():
    layer, x = nn.GRU(INPUTS, HIDDEN, 2, dropout=1.0), tn.randn(STEPS, BATCH, INPUTS)
    (output, state), (other, other_state) = layer(x), layer(-x)
    assert output.equal(other)
    assert not state[0].equal(other_state[0])
    assert not layer.eval()(x)[0].equal(output)


def test_a_layer_compiles_at_several_lengths_and_exports(tmp_path):
    layer = nn.LSTM(INPUTS, HIDDEN).eval()
    compiled = tn.compile(layer)
    for x in (tn.randn(5, 2, INPUTS), tn.randn(3, 4, INPUTS)):
        tn.testing.assert_close(compiled(x)[0], layer(x)[0])
    tn.export(lambda x: layer(x)[0], tmp_path / "m", {"x": tn.Spec((3, "batch", INPUTS))}, ["y"])
    saved = tn.inference.Predictor(tmp_path / "m").run({"x": x})["y"]
    tn.testing.assert_close(tn.asarray(saved), layer(x)[0])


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
