"""Ops with seeded random attributes, at several sizes of one model, against ONNX Runtime."""

import numpy as np
import pytest

import tenon as tn
from tests.onnx.peer import assert_agree, normal, one_node, onnx_runtime, parsed, saved

IMAGES = ["batch", 4, "height", "width"]
SIZES = [(2, 4, 9, 12), (1, 4, 8, 7), (3, 4, 13, 13)]


class RandomChoices:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one_of(self, *options):
        return options[self.random.integers(len(options))]

    def integers(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def window(self, with_dilation):
        window = {"kernel_shape": self.integers(2, 3, 2), "strides": self.integers(1, 2, 2)}
        if self.one_of(0, 0, 1):
            return window | {"auto_pad": self.one_of("SAME_UPPER", "SAME_LOWER", "VALID")}
        dilations = {"dilations": self.integers(1, 2, 2)} if with_dilation else {}
        return window | dilations | {"pads": self.integers(0, 1, 4)}


# Each of these gives an op, an opset, the constant inputs and the attributes.
def conv(choose):
    window, group = choose.window(True), choose.one_of(1, 2, 4)
    inputs = {
        "w": normal(8, 4 // group, *window["kernel_shape"]),
        "b": choose.one_of(None, normal(8)),
    }
    return "Conv", choose.one_of(7, 11, 22), inputs, window | {"group": group}


def conv_transpose(choose):
    window, group = choose.window(True), choose.one_of(1, 2)
    window["output_padding"] = [choose.one_of(*range(stride)) for stride in window["strides"]]
    inputs = {
        "w": normal(4, 3, *window["kernel_shape"]),
        "b": choose.one_of(None, normal(3 * group)),
    }
    return "ConvTranspose", choose.one_of(7, 11, 22), inputs, window | {"group": group}


def max_pool(choose):
    opset = choose.one_of(8, 10, 12, 22)
    options = {"storage_order": choose.one_of(0, 1), "outputs": choose.one_of(1, 2)}
    options |= {"ceil_mode": choose.one_of(0, 1)} if opset >= 10 else {}
    return "MaxPool", opset, {}, choose.window(opset >= 10) | options


def average_pool(choose):
    opset = choose.one_of(7, 10, 19, 22)
    window = choose.window(opset >= 19) | {"count_include_pad": choose.one_of(0, 1)}
    if opset >= 10 and "dilations" not in window:
        window["ceil_mode"] = choose.one_of(0, 1)
    return "AveragePool", opset, {}, window


def lp_pool(choose):
    opset = choose.one_of(7, 11, 18)
    return "LpPool", opset, {}, choose.window(opset >= 18) | {"p": choose.one_of(1, 2, 3)}


def upsample(choose):
    opset, mode = choose.one_of(7, 9, 10), {"mode": choose.one_of("nearest", "linear")}
    scales = [
        1.0,
        1.0,
        choose.one_of(1.0, 1.5, 2.0),
        choose.one_of(2.0, 3.0, 0.5 if opset == 10 else 1.7),
    ]
    if opset == 7:
        return "Upsample", 7, {}, mode | {"scales": scales}
    return "Resize" if opset == 10 else "Upsample", opset, {"s": np.float32(scales)}, mode


def resize(choose):
    transforms = "half_pixel pytorch_half_pixel align_corners asymmetric"
    options = {
        "mode": choose.one_of("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": choose.one_of(*transforms.split()),
        "nearest_mode": choose.one_of("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    inputs = {"roi": np.float32([]), "scales": np.float32([choose.one_of(0.5, 0.7, 1.5, 2), 3])}
    if choose.one_of(0, 1):
        inputs = {"roi": None, "scales": None, "sizes": np.int64(choose.integers(2, 20, 2))}
        return "Resize", 18, inputs, options | {"axes": [2, 3]}
    inputs["scales"] = np.float32([1, 1, *inputs["scales"]])
    return "Resize", choose.one_of(11, 13, 19), inputs, options


def slice_(choose):
    bounds = [-(2**62), -20, -8, -1, 0, 1, 3, 8, 20, 2**62]
    starts, ends = ([choose.one_of(*bounds) for _ in range(3)] for _ in range(2))
    inputs = {"starts": starts, "ends": ends, "axes": [0, 3, 2]}
    if choose.one_of(0, 0, 1):
        return "Slice", 9, {}, inputs
    steps = [
        choose.one_of(1, 2) * (1 if a % 99 < b % 99 else -1)
        for a, b in zip(starts, ends, strict=True)
    ]
    return "Slice", choose.one_of(10, 13), inputs | {"steps": steps}, {}


def pad(choose):
    mode = choose.one_of("constant", "reflect", "edge")
    pads = [0, 0, *choose.integers(-1, 3, 2), 0, 0, *choose.integers(-1, 3, 2)]
    if choose.one_of(0, 1):
        return "Pad", 7, {}, {"mode": mode, "pads": pads, "value": 1.5}
    inputs = {"pads": pads, "value": np.float32(1.5)}
    return "Pad", 19, inputs, {"mode": choose.one_of(mode, "wrap")}


def softmax(choose):
    op = choose.one_of("Softmax", "LogSoftmax", "Hardmax")
    return op, choose.one_of(7, 11, 13), {}, choose.one_of({}, {"axis": 0}, {"axis": 2})


def squeeze(choose):
    return "Squeeze", choose.one_of(7, 13), {}, {}


def check_against_onnx_runtime(model, samples, folder):
    peer, predictor = onnx_runtime(model), tn.inference.Predictor(saved(model, folder))
    for inputs in samples:
        expected = peer(inputs)
        assert_agree(tn.onnx.Backend.run_model(model, inputs), expected, 1e-5)
        assert_agree(predictor.run(inputs), expected, 1e-5)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "make_case",
    [
        conv,
        conv_transpose,
        max_pool,
        average_pool,
        lp_pool,
        upsample,
        resize,
        slice_,
        pad,
        softmax,
        squeeze,
    ],
)
def test_an_op_on_images_of_several_sizes(make_case, seed, tmp_path):
    op, opset, constants, attributes = make_case(RandomChoices(seed))
    inputs = {"x": normal(*SIZES[0]), **constants}
    model = one_node(op, opset, inputs, {"x": IMAGES}, **attributes)
    check_against_onnx_runtime(model, [{"x": normal(*size)} for size in SIZES], tmp_path)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_on_sequences_of_several_lengths(op, gates, seed, tmp_path):
    choose = RandomChoices([seed, gates])
    direction = choose.one_of("forward", "reverse", "bidirectional")
    directions, options = (
        1 + (direction == "bidirectional"),
        {"direction": direction, "hidden_size": 3},
    )
    options |= choose.one_of({}, {"clip": 0.7})
    options |= {"linear_before_reset": choose.one_of(0, 1)} if op == "GRU" else {}
    options |= {"input_forget": choose.one_of(0, 1)} if op == "LSTM" else {}
    if choose.one_of(0, 1):
        names = ["HardSigmoid", "Softsign", "Tanh"][: max(gates - 1, 1)] * directions
        options |= {"activations": names}
        options |= {"activation_alpha": [0.3] * directions, "activation_beta": [0.4] * directions}
    shapes = {"x": ["time", "batch", 5], "h": [directions, "batch", 3]}
    shapes |= choose.one_of({}, {"lengths": ["batch"]})
    samples = [
        {
            "x": normal(time, batch, 5),
            "lengths": np.int32(choose.integers(1, time, batch)),
            "h": normal(directions, batch, 3),
        }
        for time, batch in [(4, 2), (1, 1), (19, 3)]
    ]
    samples = [{name: sample[name] for name in shapes} for sample in samples]
    weights = {"w": (3 * gates, 5), "r": (3 * gates, 3), "b": (6 * gates,)}
    inputs = {"x": None} | {name: normal(directions, *shape) / 2 for name, shape in weights.items()}
    inputs |= {"lengths": None, "h": None} | samples[0]
    inputs |= {"c": None, "peepholes": normal(directions, 9)} if op == "LSTM" else {}
    model = one_node(op, choose.one_of(7, 14, 22), inputs, shapes, 2 + (op == "LSTM"), **options)
    check_against_onnx_runtime(model, samples, tmp_path)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("RNN", 1, {}),
        ("RNN", 1, {"activations": ["Relu"]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"activations": ["Sigmoid", "Tanh", "Tanh"]}),
    ],
)
def test_a_usual_recurrent_layer_runs_on_a_fused_op(op, gates, options, direction, tmp_path):
    directions = 1 + (direction == "bidirectional")
    options = {name: x * directions if name == "activations" else x for name, x in options.items()}
    samples = [
        {"x": normal(time, len(n), 5), "lengths": np.int32(n), "h": normal(directions, len(n), 3)}
        for time, n in [(4, [2, 4]), (1, [1]), (19, [7, 0, 18])]
    ]
    weights = {"w": (3 * gates, 5), "r": (3 * gates, 3), "b": (6 * gates,)}
    inputs = {"x": None} | {name: normal(directions, *shape) / 2 for name, shape in weights.items()}
    shapes = {"x": ["time", "batch", 5], "lengths": ["batch"], "h": [directions, "batch", 3]}
    options |= {"direction": direction, "hidden_size": 3}
    model = one_node(op, 14, inputs | samples[0], shapes, 2 + (op == "LSTM"), **options)
    check_against_onnx_runtime(model, samples, tmp_path)
    with tn.profile() as profile:
        tn.onnx.load(model)(**samples[0])
    assert [event.op for event in profile.events].count(op.lower()) == directions


def test_a_large_tensor_of_sizes_is_refused_before_each_element_is_traced():
    model = parsed("g (float[4] x, int64[5000] shape) => (float[4] y) { y = Reshape(x, shape) }")
    with pytest.raises(tn.TraceError, match="at most 256 such sizes"):
        tn.trace(tn.onnx.load(model), tn.Spec((4,)), tn.Spec((5000,), tn.int64))
