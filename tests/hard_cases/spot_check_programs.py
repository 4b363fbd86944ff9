"""Programs that test_spot_check.py runs in child processes, each with its own environment."""

import json
import sys
import warnings

import numpy as np

import tenon as tn
from tenon.nn import functional as F
from tests.capi.runner import run_from_c


def numbers(*shape):
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return tn.tensor(values)


def with_gradients(function, *inputs):
    def run(dtype):
        leaves = [x.to(dtype).detach().requires_grad_() for x in inputs]
        y = function(*leaves)
        grad = numbers(y.numel()).reshape(y.shape).to(dtype)
        return [y.detach(), *tn.autograd.grad(y, leaves, grad)]

    return run


def compiled(function, *inputs):
    function = tn.compile(function)

    def run(dtype):
        with tn.no_grad():
            return [function(*(x.to(dtype) for x in inputs))]

    return run


def add_in_place(dtype):
    return [numbers(50, 70).to(dtype).clone().add_(numbers(70, 50).to(dtype).T.contiguous())]


def long_transposed_matmul(dtype):
    with tn.flags(threads=4):
        return [numbers(2, 2048, 16).to(dtype).mT @ numbers(2, 2048, 17)[..., 1:].to(dtype)]


def wide_transposed_convolution(dtype):
    x, weight, bias = numbers(1, 1024, 8, 8), numbers(1024, 512, 4, 4) / 150, numbers(512) / 150
    return [F.conv_transpose2d(x.to(dtype), weight.to(dtype), bias.to(dtype), 2, 1)]


def every_op():
    image, vector = numbers(2, 16, 7, 9), numbers(16)
    filters, rows, weight = numbers(16, 16, 3, 3), numbers(20, 40), numbers(16, 40)
    wide, wide_filters = numbers(1, 32, 24, 24), numbers(32, 32, 3, 3)
    return [
        with_gradients(lambda *a: F.conv2d(*a, 2, 1), image, filters, vector),
        with_gradients(lambda *a: F.conv_transpose2d(*a, 2), image, filters, vector),
        with_gradients(tn.matmul, numbers(3, 20, 30), numbers(3, 30, 10)),
        with_gradients(F.linear, rows, weight, vector),
        with_gradients(lambda x: F.max_pool2d(x, 3, 2, 1), image),
        with_gradients(lambda x: F.avg_pool2d(x, 3, 2, 1), image),
        with_gradients(lambda x, w: F.batch_norm(x, None, None, w, w, True), image, vector),
        with_gradients(lambda x: x.softmax(-1), rows),
        *(with_gradients(f, rows) for f in (tn.relu, F.relu6, tn.sigmoid, tn.tanh)),
        lambda dtype: [F.batch_norm(image.to(dtype), vector.to(dtype), vector.abs().to(dtype))],
        lambda dtype: [F.conv2d(wide.to(dtype), wide_filters.to(dtype), padding=1)],
        compiled(lambda x, w, b: (F.conv2d(x, w, b, 1, 1) + x).relu(), image, filters, vector),
        compiled(lambda x: F.conv_transpose2d(x, filters.to(x.dtype), stride=2).relu(), image),
        compiled(lambda x: F.gelu(F.linear(x, weight.to(x.dtype), vector.to(x.dtype))), rows),
        add_in_place,
    ]


def after_zeros():
    weight = numbers(30, 30)

    def run(dtype):
        tn.zeros(30, 30, dtype=dtype) @ weight.to(dtype)
        return [weight.to(dtype) @ weight.to(dtype)]

    return [run]


def from_c():
    # A grouped layer runs on oneDNN on every CPU.
    layer = tn.nn.ConvTranspose2d(1024, 512, 4, 2, 1, groups=2).eval()
    x = numbers(1, 1024, 8, 8)
    with tn.no_grad():
        tn.export(layer, sys.argv[2], {"x": tn.Spec(x.shape)}, ["y"])

    def run(dtype):
        if dtype is tn.float32:
            return [tn.tensor(run_from_c(sys.argv[2], {"x": x.numpy()})["y"])]
        parameters = layer.weight.double(), layer.bias.double()
        return [F.conv_transpose2d(x.double(), *parameters, 2, 1, groups=2)]

    return [run]


def measure(cases):
    """Run each case twice, and once more with empty caches. Report the worst relative error."""
    worst = 0.0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for case in cases:
            with tn.flags(use_onednn=False):
                expected = case(tn.float64)
            for attempt in range(3):
                if attempt == 2:
                    tn.empty_cache()
                with tn.testing.backend("onednn"):
                    results = case(tn.float32)
                for actual, exact in zip(results, expected, strict=True):
                    error = ((actual - exact).abs().max() / exact.abs().max()).item()
                    worst = max(worst, error if error == error else np.inf)
    return {"error": worst, "warnings": [str(warning.message) for warning in caught]}


PROGRAMS = {
    "matmul": lambda: [long_transposed_matmul],
    "conv_transpose": lambda: [wide_transposed_convolution],
    "every_op": every_op,
    "after_zeros": after_zeros,
    "from_c": from_c,
}

if __name__ == "__main__":
    print(json.dumps(measure(PROGRAMS[sys.argv[1]]())))
