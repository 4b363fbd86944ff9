"""The kernels of lstm, gru and rnn: large sizes, threads, empty inputs and invalid files."""

import copy

import numpy as np
import pytest

import tenon as tn
from tenon.dispatch.launch import with_interceptor
from tenon.ops.recurrent import _gru_layer, _lstm_layer, _rnn_layer
from tests.runtime.test_schemas import CallRecorder, single_node_graph

# Each variant's layer, gates, states and attributes.
VARIANTS = {
    "lstm": (_lstm_layer, 4, 2, {}),
    "gru": (_gru_layer, 3, 1, {}),
    "gru, reset first": (_gru_layer, 3, 1, {"linear_before_reset": False}),
    "rnn": (_rnn_layer, 1, 1, {}),
    "rnn, relu": (_rnn_layer, 1, 1, {"nonlinearity": "relu"}),
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def draw_operands(variant, steps, batch, inputs, hidden, dtype=tn.float32):
    _, gates, states, _ = VARIANTS[variant]
    random = np.random.default_rng([steps, batch, inputs, hidden])
    shapes = [(steps, batch, inputs), (gates * hidden, inputs), (gates * hidden, hidden)]
    shapes += [(gates * hidden,)] * 2 + [(batch, hidden)] * states
    scales = [1, max(inputs, 1) ** -0.5, hidden**-0.5] + [1] * (2 + states)
    arrays = [
        random.uniform(-scale, scale, shape) for shape, scale in zip(shapes, scales, strict=True)
    ]
    return [tn.tensor(array, dtype=dtype) for array in arrays]


def outputs_and_gradients(variant, operands, lengths=None, reverse=False):
    layer, _, _, attributes = VARIANTS[variant]
    leaves = [x.detach().requires_grad_() for x in operands]
    outputs = layer(*leaves, lengths, reverse, **attributes)
    return [*(y.detach() for y in outputs), *tn.grad([y.sin().sum() for y in outputs], leaves)]


@every_variant
@pytest.mark.parametrize(
    ("steps", "batch", "hidden", "dtype"),
    [(3, 1, 370, tn.float32), (2, 101, 51, tn.float64), (2, 53, 261, tn.float64)],
)
def test_any_number_of_threads_gives_the_reference_result(variant, steps, batch, hidden, dtype):
    operands = draw_operands(variant, steps, batch, 7, hidden, dtype)
    lengths = tn.tensor(np.random.default_rng(0).integers(0, steps + 1, batch))
    arguments = (lengths, True) if batch > 1 else ()
    with tn.flags(threads=1), tn.verify():
        expected = outputs_and_gradients(variant, operands, *arguments)
    tolerance = 1e-4 if dtype is tn.float32 else 1e-11
    for threads in (3, 64):
        with tn.flags(threads=threads):
            actual = outputs_and_gradients(variant, operands, *arguments)
        for x, y in zip(actual, expected, strict=True):
            np.testing.assert_allclose(x.numpy(), y.numpy(), tolerance, tolerance)


@every_variant
def test_a_saved_graph_runs_without_steps_sequences_or_inputs(variant, tmp_path):
    def function(x, weight_ih, *state):
        return outputs_and_gradients(variant, [x, weight_ih, *weights, *state])

    x, weight_ih, *weights = draw_operands(variant, 3, 2, 5, 4)
    weights, states = weights[:3], weights[3:]
    specs = {"x": tn.Spec(("steps", "batch", "inputs")), "w": tn.Spec((len(weight_ih), "inputs"))}
    specs |= {f"state_{index}": tn.Spec(("batch", 4)) for index in range(len(states))}
    tn.export(function, tmp_path / "m.tenon", specs)
    predictor = tn.inference.Predictor(tmp_path / "m.tenon")
    for steps, batch, inputs in [(0, 2, 5), (3, 0, 5), (3, 2, 0), (1, 1, 1)]:
        arguments = [
            x[:steps, :batch, :inputs],
            weight_ih[:, :inputs],
            *(h[:batch] for h in states),
        ]
        with tn.flags(reference=True):
            expected = function(*arguments)
        actual = predictor.run(dict(zip(specs, arguments, strict=True))).values()
        for y, z in zip(actual, expected, strict=True):
            np.testing.assert_allclose(np.asarray(y), z.numpy(), 1e-5, 1e-5, strict=True)


@every_variant
def test_special_values_stay_in_their_own_sequences(variant):
    operands = draw_operands(variant, 4, 5, 3, 19)
    operands[0][1, 0, 0], operands[0][2, 1, 1], operands[0][3, 2] = np.nan, np.inf, np.nan
    with tn.verify():
        output = outputs_and_gradients(variant, operands, tn.tensor([4, 4, 3, 4, 0]))[0]
    assert output[1:, 0].isnan().all()
    assert output[:, 2:].isfinite().all()


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_out_of_range_is_refused(length):
    with pytest.raises(IndexError, match=f"sequence 1 has the length {length}.* 0 to 3"):
        _gru_layer(*draw_operands("gru", 3, 2, 5, 4), tn.tensor([3, length]))


@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn"])
def test_a_node_with_any_wrong_shape_or_dtype_is_refused(variant):
    recorder = CallRecorder()
    with with_interceptor(recorder):
        outputs_and_gradients(variant, draw_operands(variant, 3, 2, 5, 4), tn.tensor([3, 1]))
    calls = [call for call in recorder.calls.values() if call.name.startswith(variant)]
    assert [call.name for call in calls] == [variant, f"{variant}_backward"]
    for call in calls:
        valid = single_node_graph(call)
        for index, value in enumerate(valid.json["values"]):
            shape = value["shape"]
            shapes = [[n + (i == axis) for i, n in enumerate(shape)] for axis in range(len(shape))]
            changes = [{"shape": s, "order": list(range(len(s)))} for s in [*shapes, shape[1:]]]
            for change in [*changes, {"dtype": "float16"}]:
                graph = copy.deepcopy(valid)
                graph.json["values"][index] |= change
                inputs = graph.json["values"][: len(call.inputs)]
                with pytest.raises(tn.ModelFileError, match=f"{call.name}: expected"):
                    graph.run(*(np.zeros(x["shape"], x["dtype"]) for x in inputs))
