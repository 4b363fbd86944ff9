"""The soak test's workloads. A workload takes a `Random`, makes a call, and checks the result."""

import numpy as np

import tenon as tn
from tenon import nn
from tenon.inference import kv_cache
from tenon.md import Potential
from tests.capi.runner import run_from_c
from tests.md.reference import random_config
from tests.runtime.graphs import floats
from tools.fuzz.onnx_seeds import integers, parse_model

IMAGES = np.random.default_rng(0).normal(size=(3, 8, 48, 48)).astype(np.float32)


def check(actual, expected):
    if actual.shape != expected.shape or not np.allclose(actual, expected, 1e-3, 1e-4):
        raise AssertionError(f"a result of shape {actual.shape} is wrong")


def crop(rng):
    """Random slices of `IMAGES`. A fifth have a few common sizes, and the rest fill every cache."""
    sides = range(6, 49) if rng.random() < 0.8 else (6, 9, 12, 16)
    return tuple(slice(n) for n in (rng.randint(1, 3), 8, *rng.choices(sides, k=2)))


def _tenon_workloads(folder):
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 3))
    image = {"x": tn.Spec(("batch", 8, "height", "width"))}
    tn.export(model.eval(), folder / "network", image, ["y"])
    tn.export(lambda x: x[x > 0].cumsum(), folder / "selection", image, ["y"])
    predictor, selector = (tn.inference.Predictor(folder / n) for n in ("network", "selection"))
    with tn.flags(reference=True):
        whole = model(tn.tensor(IMAGES)).detach().numpy()

    def network(run):
        def call(rng):
            x = IMAGES[crop(rng)]
            # With no padding, the result of a crop is a crop of the result.
            check(np.asarray(run(x)), whole[: len(x), :, : x.shape[2] - 4, : x.shape[3] - 4])

        return call

    def selection(rng):
        x = IMAGES[crop(rng)]
        check(selector.run({"x": x})["y"], x[x > 0].cumsum(dtype=np.float64))

    def gradient(rng):
        x = tn.tensor(array := IMAGES[crop(rng)], requires_grad=True)
        (x * x).cumsum(3)[..., -1].sum().backward()
        check(x.grad.numpy(), 2 * array)

    def refusal(rng):
        try:
            predictor.run({"x": IMAGES[crop(rng)][:, :, :2]})
        except tn.ShapeError:
            return
        raise AssertionError("an image that is too small was accepted")

    # Molecules so far apart that each feels the forces that it would alone.
    potential, molecule = Potential(random_config(0)), np.eye(3) * 0.8
    forces = potential.evaluate(molecule[None], None, [0, 1, 1]).force[0]

    def molecules(rng):
        count = rng.randint(1, 20)
        coord = (molecule + 10 * np.arange(count)[:, None, None]).reshape(1, -1, 3)
        result = potential.evaluate(coord, None, [0, 1, 1] * count)
        check(result.force[0], np.tile(forces, (count, 1)))

    eager, compiled = tn.no_grad()(model.forward), tn.no_grad()(tn.compile(model.forward))
    return {
        network(lambda x: predictor.run({"x": x})["y"]): 40,
        network(lambda x: compiled(tn.asarray(x))): 20,
        network(lambda x: eager(tn.asarray(x))): 15,
        network(lambda x: run_from_c(folder / "network", {"x": x})["y"]): 1,
        selection: 10,
        gradient: 10,
        refusal: 2,
        molecules: 2,
    }


def _predictor_and_reference(model, x):
    """A predictor, and the model's output on `x` from the reference implementations."""
    with tn.flags(reference=True), tn.no_grad():
        expected = tn.onnx.load(model)(x).numpy()
    return tn.inference.Predictor(model.SerializeToString()), expected


def _image_workload(model, margin, zoom=1):
    """The model loses `margin` pixels on each axis, and then enlarges the image `zoom` times."""
    predictor, whole = _predictor_and_reference(model, IMAGES)

    def call(rng):
        x = IMAGES[crop(rng)]
        height, width = (zoom * (side - margin) for side in x.shape[2:])
        check(predictor.run({"x": x})["y"], whole[: len(x), :, :height, :width])

    return call


def _bottleneck_and_upsampling():
    model = parse_model(
        """g (float[n, 8, h, w] x) => (float[n, 4, ?, ?] y) <float[4] scales = {1, 1, 2, 2}> {
            a = Conv(x, expand)
            b = Relu(a)
            c = Conv<group = 32>(b, depthwise)
            d = Relu(c)
            e = Conv(d, project)
            f = Resize<mode = "nearest">(e, , scales)
            y = ConvTranspose<strides = [2, 2]>(f, upsample)
        }""",
        expand=floats(32, 8, 1, 1),
        depthwise=floats(32, 1, 3, 3),
        project=floats(8, 32, 1, 1) / 8,
        upsample=floats(8, 4, 2, 2),
    )
    return _image_workload(model, margin=2, zoom=4)


def _quantized_convolutions():
    """The scales are powers of two, so the reference's floats round as the integers do."""
    model = parse_model(
        """g (float[n, 8, h, w] x) => (float[n, 8, ?, ?] y) {
            w = DequantizeLinear(filters, weight_scale)
            a = QuantizeLinear(x, scale, zero_point)
            b = DequantizeLinear(a, scale, zero_point)
            c = Conv(b, w)
            d = QuantizeLinear(c, scale, zero_point)
            e = DequantizeLinear(d, scale, zero_point)
            y = Conv(e, w)
        }""",
        filters=integers(np.int8, 8, 8, 3, 3) - 50,
        weight_scale=np.float32(2**-8),
        scale=np.float32(2**-4),
        zero_point=np.uint8(128),
    )
    return _image_workload(model, margin=4)


def _quantized_linear_layers():
    model = parse_model(
        """g (float[rows, 48] x) => (float[rows, 32] y) {
            a = QuantizeLinear(x, scale, zero_point)
            b = QLinearMatMul(a, scale, zero_point, matrix, weight_scale, zero, scale, zero_point)
            c = DequantizeLinear(b, scale, zero_point)
            y = com.microsoft.MatMulNBits<K = 64, N = 32, block_size = 32>(c, packed, scales)
        }""",
        matrix=integers(np.int8, 48, 64) - 50,
        weight_scale=np.float32(2**-8),
        zero=np.int8(0),
        scale=np.float32(2**-4),
        zero_point=np.uint8(128),
        packed=integers(np.uint8, 32, 2, 16),
        scales=floats(64) / 8,
    )
    rows = IMAGES.reshape(-1, 48)
    predictor, whole = _predictor_and_reference(model, rows)

    def call(rng):
        count = rng.choice([1, rng.randint(1, len(rows))])
        check(predictor.run({"x": rows[:count]})["y"], whole[:count])

    return call


def _decoder():
    """A call reads a prompt, and then a few tokens one by one, each with the last run's past."""
    past, present = "float[1, 2, past_length, 16]", "float[1, 2, ?, 16]"
    model = parse_model(
        f"""g (float[1, new, 32] x, {past} past_key, {past} past_value)
        => (float[1, new, 32] y, {present} key, {present} value) {{
            a = RMSNormalization(x, gain)
            y, key, value = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>
                (a, a, x, , past_key, past_value)
        }}""",
        opset=23,
        gain=floats(32),
    )
    tokens, empty = floats(1, 200, 32), np.zeros((1, 2, 0, 16), np.float32)
    with tn.flags(reference=True), tn.no_grad():
        whole = tn.onnx.load(model)(tokens, empty, empty)[0].numpy()
    predictor = tn.inference.Predictor(model.SerializeToString())
    # Pasts of 64 tokens or more then grow in place, as a real model's do.
    kv_cache.MIN_SHARED_BYTES = 2 * tokens[:, :64].nbytes

    def call(rng):
        key, value, start, prompt = empty, empty, 0, rng.randint(1, 180)
        for end in range(prompt, prompt + rng.randint(1, 16)):
            inputs = {"x": tokens[:, start:end], "past_key": key, "past_value": value}
            y, key, value = predictor.run(inputs).values()
            check(y, whole[:, start:end])
            start = end

    return call


def workloads(folder):
    """Map each workload to its relative share of the calls."""
    return _tenon_workloads(folder) | {
        _bottleneck_and_upsampling(): 10,
        _quantized_convolutions(): 10,
        _quantized_linear_layers(): 10,
        _decoder(): 5,
    }
