"""Ops with seeded random attributes, at several sizes of one model, against ONNX Runtime."""

import numpy as np
import pytest

import tenon as tn
from tests.onnx.peer import assert_agree, normal, one_node, onnx_runtime, saved

IMAGES = ["batch", 4, "height", "width"]
SIZES = [(2, 4, 9, 12), (1, 4, 8, 7), (3, 4, 13, 13)]


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *options):
        return options[self.random.integers(len(options))]

    def ints(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def window(self, dilates):
        window = {"kernel_shape": self.ints(2, 3, 2), "strides": self.ints(1, 2, 2)}
        if self.one(0, 0, 1):
            return window | {"auto_pad": self.one("SAME_UPPER", "SAME_LOWER", "VALID")}
        dilations = {"dilations": self.ints(1, 2, 2)} if dilates else {}
        return window | dilations | {"pads": self.ints(0, 1, 4)}


def conv(draw):
    window, group = draw.window(True), draw.one(1, 2, 4)
    inputs = {"w": normal(8, 4 // group, *window["kernel_shape"]), "b": draw.one(None, normal(8))}
    return "Conv", draw.one(7, 11, 22), inputs, window | {"group": group}


def conv_transpose(draw):
    window, group = draw.window(True), draw.one(1, 2)
    window["output_padding"] = [draw.one(*range(stride)) for stride in window["strides"]]
    inputs = {"w": normal(4, 3, *window["kernel_shape"]), "b": draw.one(None, normal(3 * group))}
    return "ConvTranspose", draw.one(7, 11, 22), inputs, window | {"group": group}


def max_pool(draw):
    opset = draw.one(8, 10, 12, 22)
    options = {"storage_order": draw.one(0, 1), "outputs": draw.one(1, 2)}
    options |= {"ceil_mode": draw.one(0, 1)} if opset >= 10 else {}
    return "MaxPool", opset, {}, draw.window(opset >= 10) | options


def average_pool(draw):
    opset = draw.one(7, 10, 19, 22)
    window = draw.window(opset >= 19) | {"count_include_pad": draw.one(0, 1)}
    if opset >= 10 and "dilations" not in window:
        window["ceil_mode"] = draw.one(0, 1)
    return "AveragePool", opset, {}, window


def lp_pool(draw):
    opset = draw.one(7, 11, 18)
    return "LpPool", opset, {}, draw.window(opset >= 18) | {"p": draw.one(1, 2, 3)}


def upsample(draw):
    opset, mode = draw.one(7, 9, 10), {"mode": draw.one("nearest", "linear")}
    scales = [1.0, 1.0, draw.one(1.0, 1.5, 2.0), draw.one(2.0, 3.0, 0.5 if opset == 10 else 1.7)]
    if opset == 7:
        return "Upsample", 7, {}, mode | {"scales": scales}
    return "Resize" if opset == 10 else "Upsample", opset, {"s": np.float32(scales)}, mode


def resize(draw):
    transforms = "half_pixel pytorch_half_pixel align_corners asymmetric"
    options = {
        "mode": draw.one("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": draw.one(*transforms.split()),
        "nearest_mode": draw.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    inputs = {"roi": np.float32([]), "scales": np.float32([draw.one(0.5, 0.7, 1.5, 2), 3])}
    if draw.one(0, 1):
        inputs = {"roi": None, "scales": None, "sizes": np.int64(draw.ints(2, 20, 2))}
        return "Resize", 18, inputs, options | {"axes": [2, 3]}
    inputs["scales"] = np.float32([1, 1, *inputs["scales"]])
    return "Resize", draw.one(11, 13, 19), inputs, options


def slice_(draw):
    bounds = [-(2**62), -20, -8, -1, 0, 1, 3, 8, 20, 2**62]
    starts, ends = ([draw.one(*bounds) for _ in range(3)] for _ in range(2))
    inputs = {"starts": starts, "ends": ends, "axes": [0, 3, 2]}
    if draw.one(0, 0, 1):
        return "Slice", 9, {}, inputs
    steps = [
        draw.one(1, 2) * (1 if a % 99 < b % 99 else -1) for a, b in zip(starts, ends, strict=True)
    ]
    return "Slice", draw.one(10, 13), inputs | {"steps": steps}, {}


def pad(draw):
    mode = draw.one("constant", "reflect", "edge")
    pads = [0, 0, *draw.ints(-1, 3, 2), 0, 0, *draw.ints(-1, 3, 2)]
    if draw.one(0, 1):
        return "Pad", 7, {}, {"mode": mode, "pads": pads, "value": 1.5}
    inputs = {"pads": pads, "value": np.float32(1.5)}
    return "Pad", 19, inputs, {"mode": draw.one(mode, "wrap")}


def softmax(draw):
    op = draw.one("Softmax", "LogSoftmax", "Hardmax")
    return op, draw.one(7, 11, 13), {}, draw.one({}, {"axis": 0}, {"axis": 2})


def squeeze(draw):
    return "Squeeze", draw.one(7, 13), {}, {}


def check(model, samples, folder):
    peer, predictor = onnx_runtime(model), tn.inference.Predictor(saved(model, folder))
    for inputs in samples:
        expected = peer(inputs)
        assert_agree(tn.onnx.Backend.run_model(model, inputs), expected, 1e-5)
        assert_agree(predictor.run(inputs), expected, 1e-5)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "kind",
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
def test_ops_on_images(kind, seed, tmp_path):
    op, opset, constants, attributes = kind(Draw(seed))
    inputs = {"x": normal(*SIZES[0]), **constants}
    model = one_node(op, opset, inputs, {"x": IMAGES}, **attributes)
    check(model, [{"x": normal(*size)} for size in SIZES], tmp_path)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(op, gates, seed, tmp_path):
    draw = Draw([seed, gates])
    direction = draw.one("forward", "reverse", "bidirectional")
    sides, options = 1 + (direction == "bidirectional"), {"direction": direction, "hidden_size": 3}
    options |= draw.one({}, {"clip": 0.7})
    options |= {"linear_before_reset": draw.one(0, 1)} if op == "GRU" else {}
    options |= {"input_forget": draw.one(0, 1)} if op == "LSTM" else {}
    if draw.one(0, 1):
        names = ["HardSigmoid", "Softsign", "Tanh"][: max(gates - 1, 1)] * sides
        options |= {"activations": names}
        options |= {"activation_alpha": [0.3] * sides, "activation_beta": [0.4] * sides}
    shapes = {"x": ["time", "batch", 5], "h": [sides, "batch", 3]}
    shapes |= draw.one({}, {"lengths": ["batch"]})
    samples = [
        {
            "x": normal(time, batch, 5),
            "lengths": np.int32(draw.ints(1, time, batch)),
            "h": normal(sides, batch, 3),
        }
        for time, batch in [(4, 2), (1, 1), (19, 3)]
    ]
    samples = [{name: sample[name] for name in shapes} for sample in samples]
    weights = {"w": (3 * gates, 5), "r": (3 * gates, 3), "b": (6 * gates,)}
    inputs = {"x": None} | {name: normal(sides, *shape) / 2 for name, shape in weights.items()}
    inputs |= {"lengths": None, "h": None} | samples[0]
    inputs |= {"c": None, "peepholes": normal(sides, 9)} if op == "LSTM" else {}
    model = one_node(op, draw.one(7, 14, 22), inputs, shapes, 2 + (op == "LSTM"), **options)
    check(model, samples, tmp_path)
