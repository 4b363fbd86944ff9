"""Families of random calls that PyTorch and Tenon spell alike. Each gives a name and arguments.

A name is a function's, or `F.name`, or `.name` for a method. An array stands for a tensor.
"""

import math

import numpy as np

import tenon as tn
from tests.differential.draws import EVERY, FLOATS, FULL_FLOATS, INTEGERS, NUMBERS

FAMILIES = {}


def family(function):
    FAMILIES[function.__name__] = function
    return function


def call(name, *args, **kwargs):
    return name, args, kwargs


def named(d, names):
    return d.choice(names.split())


@family
def unary(d):
    names, low, high = d.choice(
        [
            ("abs neg ceil floor round trunc sign square logical_not isnan isfinite", -3, 3),
            ("exp expm1 sin cos sinh cosh tanh atan erf erfc sigmoid", -3, 3),
            ("log log2 log10 log1p sqrt rsqrt reciprocal", 0.25, 3),
            ("asin acos tan", -0.9, 0.9),
        ]
    )
    dtype = d.choice(FLOATS if high < 1 else EVERY)
    return call(named(d, names), d.array(d.shape(), dtype, low, high))


@family
def activation(d):
    name, *rest = d.choice(
        [
            [named(d, "relu relu6 silu mish selu gelu hardswish hardsigmoid logsigmoid")],
            [named(d, "relu relu6 silu gelu")],
            [named(d, "elu leaky_relu"), d.number()],
            ["hardtanh", -d.randint(0, 2), d.randint(1, 2)],
            ["softplus", d.choice([0.5, 1, 2]), d.choice([1, 20])],
        ]
    )
    options = {"approximate": named(d, "none tanh")} if name == "gelu" else {}
    return call(f"F.{name}", d.array(d.shape(), d.choice(FLOATS), -7, 7), *rest, **options)


def operands(d, dtypes, count=2, low=-3):
    """They broadcast, and at times differ in dtype."""
    shape, dtype, mixed = d.shape(), d.choice(dtypes), d.flag(0.3)
    d.coarse |= mixed
    kinds = [d.choice(dtypes) if mixed else dtype for _ in range(count)]
    return [d.array(d.narrower(shape), kind, low) for kind in kinds]


@family
def binary(d):
    name = named(d, "add sub mul add sub mul eq ne lt le gt ge maximum minimum logical_or atan2")
    a, b = operands(d, EVERY)
    if name in ("add", "sub") and a.dtype != bool and d.flag():
        return call(name, a, b, alpha=d.randint(0, 3))
    is_number = name not in ("maximum", "minimum", "logical_or", "atan2") and d.flag(0.25)
    return call(name, a, d.number(d.choice(NUMBERS)) if is_number else b)


@family
def division(d):
    d.coarse = True
    name, (a, b) = named(d, "div div floor_divide remainder fmod pow"), operands(d, NUMBERS)
    a, b = (np.where(x == 0, np.ones_like(x), x) for x in (a, b))
    if name == "pow":
        a, b = operands(d, FULL_FLOATS + INTEGERS, low=0.25)
        return call(name, a, d.choice([b, 0, 1, 2, 3, 0.5, -0.5, -1.0, -2.0]))
    options = {"rounding_mode": d.choice([None, "floor", "trunc"])} if name == "div" else {}
    return call(name, a, d.choice([b, b, 2, 0.75]), **options)


@family
def bits(d):
    a, b = operands(d, [*INTEGERS, tn.bool])
    if b.dtype != bool and d.flag(0.4):
        return call(named(d, "bitwise_left_shift bitwise_right_shift"), a, np.asarray(b % 7))
    return call(named(d, "bitwise_and bitwise_or bitwise_xor"), a, b)


@family
def ternary(d):
    name = named(d, "where clamp masked_fill lerp addcmul")
    a, b, c = operands(d, FLOATS if name == "lerp" else NUMBERS, 3)
    if name == "clamp":
        low = d.randint(0, 1)
        return call(name, a, *d.choice([(low, low + 1.5), (None, 2), (low, None), (b, None)]))
    if name == "masked_fill":
        return call(name, a, d.array(d.narrower(a.shape), tn.bool), 2)
    return call(name, np.asarray(a > 0) if name == "where" else a, b, c)


@family
def cast(d):
    d.coarse = True
    return call(".to", d.array(d.shape(), d.choice(EVERY), 0, 9), d.choice(EVERY))


@family
def reduction(d):
    name = named(d, "sum sum mean amax amin any all logsumexp var std norm count_nonzero")
    dtypes = FLOATS if name in ("mean", "logsumexp") else [t for t in EVERY if t is not tn.uint8]
    x = d.array(d.shape(), d.choice(FULL_FLOATS if name in ("var", "std", "norm") else dtypes))
    options = {} if name == "count_nonzero" else {"keepdim": d.flag()}
    options |= {"correction": d.randint(0, 1)} if name in ("var", "std") else {}
    options |= {"p": d.choice([1, 2, 3, math.inf])} if name == "norm" else {}
    return call(name, x, dim=d.axes(x.shape), **options)


@family
def along_an_axis(d):
    name = named(d, "cumsum cumprod prod argmax argmin max min sort softmax log_softmax")
    dtype, shape = d.choice(FLOATS if "softmax" in name else NUMBERS), d.shape(1)
    # Longer products than these overflow.
    low, high = (0.97, 1.03) if "prod" in name else (-3, 3)
    options = {"descending": d.flag(), "stable": True} if name == "sort" else {}
    options |= {"keepdim": d.flag()} if name in ("argmax", "argmin", "max", "min", "prod") else {}
    return call(name, d.array(shape, dtype, low, high), dim=d.axis(shape), **options)


@family
def product(d):
    dtype, name = d.choice([*FLOATS, tn.int32, tn.int64]), named(d, "matmul matmul F.linear addmm")
    dtype = d.choice(FLOATS) if name == "F.linear" else dtype
    rows, depth, columns = (0 if d.flag(0.03) else d.size() for _ in range(3))
    batch = tuple(d.size(3) for _ in range(d.choice([0, 0, 1, 2, 3])))

    def array(*shape):
        return d.array(shape, dtype, -1, 1)

    if name == "F.linear":
        bias = array(columns) if d.flag() else None
        return call(name, array(*batch, rows, depth), array(columns, depth), bias)
    if name == "addmm":
        matrices = array(*d.narrower((rows, columns))), array(rows, depth), array(depth, columns)
        return call(name, *matrices, beta=d.randint(0, 2), alpha=d.randint(1, 2))
    a = array(depth) if d.flag(0.15) else array(*d.narrower(batch), rows, depth)
    b = array(depth) if d.flag(0.15) else array(*d.narrower(batch), depth, columns)
    return call(name, a, b)


@family
def attention(d):
    dtype, batch = d.choice(FLOATS), (d.size(3), d.size(4))
    queries, keys, depth, width = d.size(130), d.size(), d.size(64), d.size(64)
    shapes = (queries, depth), (keys, depth), (keys, width)
    q, k, v = (d.array((*batch, *shape), dtype, -1, 1) for shape in shapes)
    mask_shape = (*d.narrower(batch), d.choice([1, queries]), keys)
    mask = d.array(mask_shape, d.choice([dtype, tn.bool]))
    options = d.choice([{}, {"is_causal": True}, {"attn_mask": mask}])
    return call("F.scaled_dot_product_attention", q, k, v, scale=d.choice([None, 0.5]), **options)


def each(d, rank, *choices):
    """One choice for all of the axes, or one for each."""
    return [d.choice(choices)] * rank if d.flag() else [d.choice(choices) for _ in range(rank)]


@family
def convolution(d):
    dtype, rank, is_transposed = d.choice(FLOATS), d.choice([1, 2, 2, 2, 3]), d.flag(0.25)
    groups = d.choice([1, 1, 1, 2, 3, 8, 17, 32])
    inputs, outputs = (1 if groups > 3 and d.flag(0.7) else d.size(66 // groups) for _ in range(2))
    kernel = each(d, rank, 1, 2, 3, 3, 3, 5 if rank < 3 else 1)
    stride, dilation = each(d, rank, 1, 1, 1, 2, 3), each(d, rank, 1, 1, 1, 1, 2)
    padding = each(d, rank, 0, 1, 1, 2)
    image = [
        max(d.size([70, 17, 5][rank - 1]), gap * (k - 1) + 1 - 2 * pad)
        for k, gap, pad in zip(kernel, dilation, padding, strict=True)
    ]
    x = d.array((d.choice([1, 1, 2, 3]), groups * inputs, *image), dtype, -1, 1)
    bias = d.array(groups * outputs, dtype) if d.flag() else None
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if is_transposed:
        weight = d.array((groups * inputs, outputs, *kernel), dtype, -1, 1)
        options["output_padding"] = [d.randrange(step) for step in stride]
        return call(f"F.conv_transpose{rank}d", x, weight, bias, **options)
    if max(stride) == 1 and d.flag(0.3):
        options["padding"] = "same"
    weight = d.array((groups * outputs, inputs, *kernel), dtype, -1, 1)
    return call(f"F.conv{rank}d", x, weight, bias, **options)


@family
def pooling(d):
    rank, kind = d.choice([1, 2, 2, 3]), named(d, "max max avg avg adaptive_max adaptive_avg")
    kernel = each(d, rank, 1, 2, 3, 4)
    image = [k - 1 + d.size([70, 17, 5][rank - 1]) for k in kernel]
    x = d.array((*[d.size(3)] * d.flag(0.9), d.size(35), *image), d.choice(FLOATS))
    name, indices = f"F.{kind}_pool{rank}d", {"return_indices": d.flag()} if "max" in kind else {}
    if "adaptive" in kind:
        return call(name, x, each(d, rank, 1, 2, 3, 7), **indices)
    options = {"ceil_mode": d.flag(), "padding": [d.randint(0, k // 2) for k in kernel]} | indices
    if kind == "max":
        fits = all(2 * k - 1 <= n for k, n in zip(kernel, image, strict=True))
        options["dilation"] = each(d, rank, 1, 1, 1 + fits)
    else:
        options["count_include_pad"] = d.flag()
    return call(name, x, kernel, each(d, rank, 1, 2, 3), **options)


@family
def normalization(d):
    name = named(d, "batch_norm batch_norm layer_norm layer_norm group_norm rms_norm")
    dtype, shape = d.choice(FULL_FLOATS), d.shape(2, empty=False)
    # Few values may lie close together, and a large eps keeps them from magnifying errors.
    x, eps = d.array(shape, dtype), d.choice([0.1, 1.0])
    sizes = shape[-d.randint(1, len(shape)) :] if name in ("layer_norm", "rms_norm") else shape[1:2]
    weight, bias = (d.array(sizes, dtype) if d.flag(0.7) else None for _ in range(2))
    if name == "batch_norm":
        statistics = Constant(d.array(sizes, dtype)), Constant(d.array(sizes, dtype, 0.5, 2))
        return call("F.batch_norm", x, *statistics, weight, bias, d.flag(), eps=eps)
    if name == "group_norm":
        groups = d.choice([n for n in range(1, 9) if shape[1] % n == 0])
        return call("F.group_norm", x, groups, weight, None if weight is None else bias, eps)
    return call(f"F.{name}", x, sizes, weight, *[bias] * (name == "layer_norm"), eps)


class Constant:
    """An array with respect to which no gradient is taken."""

    def __init__(self, array):
        self.array = array


@family
def loss(d):
    dtype, shape = d.choice(FULL_FLOATS), d.shape(2, 4, empty=False)
    x, options = d.array(shape, dtype), {"reduction": named(d, "mean sum none")}
    name = named(d, "cross_entropy nll_loss mse_loss l1_loss huber_loss smooth_l1_loss logits")
    if name in ("cross_entropy", "nll_loss"):
        weight = Constant(d.array(shape[1], dtype, 0.5, 2)) if d.flag() else None
        options |= {"weight": weight, "ignore_index": d.choice([-100, 1])}
        options |= {"label_smoothing": d.choice([0.0, 0.25])} if name == "cross_entropy" else {}
        return call(f"F.{name}", x, d.indices(shape[:1] + shape[2:], shape[1]), **options)
    name = "binary_cross_entropy_with_logits" if name == "logits" else name
    return call(f"F.{name}", x, d.array(shape, dtype, 0, 1), **options)


@family
def movement(d):
    x = d.array(shape := d.shape(1), d.choice(EVERY))
    axis, axes = d.axis(shape), d.axes(shape)
    other = list(shape)
    other[axis] = d.size(9)
    return d.choice(
        [
            call("flip", x, axes),
            call("roll", x, [d.randint(-9, 9) for _ in axes], axes),
            call("reshape", x, d.sample(shape, len(shape))),
            call("flatten", x, d.randrange(len(shape))),
            call("cat", [x, d.array(other, d.choice(EVERY)), x][: d.randint(1, 3)], axis),
            call("stack", [x, x.copy()], axis),
            call("chunk", x, d.randint(1, 4), axis),
            call("tile", x, [d.randint(1, 2) for _ in range(d.randint(1, 3))]),
            call("repeat_interleave", x, d.randint(0, 3), axis),
            call(named(d, "tril triu"), x, d.randint(-3, 3)),
            call("diagonal", x, d.randint(-3, 3), axis, d.axis(shape)),
            call("nonzero", x),
            call("masked_select", x, d.array(d.narrower(shape), tn.bool)),
        ]
    )


@family
def indexed(d):
    dtype, shape = d.choice(FULL_FLOATS + INTEGERS), d.shape(1, empty=False)
    x, axis, count = d.array(shape, dtype), d.axis(shape), d.choice([0, *[d.size(9)] * 9])
    rows, places = list(shape), [d.choice([n, d.randint(1, n)]) for n in shape]
    rows[axis] = places[axis] = count
    vector, index = d.indices(count, shape[axis]), d.indices(places, shape[axis])
    return d.choice(
        [
            call("index_select", x, axis, vector),
            call("index_add", x, axis, vector, d.array(rows, dtype)),
            call("gather", x, axis, index),
            call("scatter_add", x, axis, index, d.array(places, dtype)),
            call("take", x, d.indices(places, x.size)),
            call("F.embedding", d.indices(count, shape[0]), x.reshape(shape[0], -1), 0),
        ]
    )


@family
def resampling(d):
    rank = d.randint(1, 3)
    image = [d.size([70, 17, 6][rank - 1]) for _ in range(rank)]
    x = d.array((d.size(2), d.size(9), *image), d.choice(FULL_FLOATS))
    if d.flag():
        mode = named(d, "constant reflect replicate circular")
        least = -1 if mode == "constant" else 0
        pads = [d.randint(least * (n > 2), min(n - 1, 3)) for n in image[::-1] for _ in range(2)]
        return call("F.pad", x, pads, mode)
    mode = d.choice(["nearest", "area", ["linear", "bilinear", "trilinear"][rank - 1]])
    options = {"align_corners": d.flag()} if "linear" in mode else {}
    options |= d.choice([{"size": each(d, rank, 1, 2, 5, 8)}, {"scale_factor": d.choice([2, 1.5])}])
    return call("F.interpolate", x, mode=mode, **options)
