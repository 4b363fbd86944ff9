"""Families of random calls that are written the same way in PyTorch and in Tenon.

Each family takes a `Draw` and returns (name, args, kwargs). The name is that of a function,
"F.name" for `nn.functional`, or ".name" for a method. A NumPy array stands for a tensor.
"""

import math

import numpy as np

import tenon as tn
from tests.differential.draws import ALL_DTYPES, FLOATS, INTEGERS, NUMBERS, WIDE_FLOATS

FAMILIES = {}


def family(function):
    """Register a function as a family of calls."""
    FAMILIES[function.__name__] = function
    return function


def call(name, *args, **kwargs):
    return name, args, kwargs


def pick_word(draw, names):
    """One of the words of `names`."""
    return draw.choice(names.split())


@family
def unary(draw):
    names, low, high = draw.choice(
        [
            ("abs neg ceil floor round trunc sign square logical_not isnan isfinite", -3, 3),
            ("exp expm1 sin cos sinh cosh tanh atan erf erfc sigmoid", -3, 3),
            ("log log2 log10 log1p sqrt rsqrt reciprocal", 0.25, 3),
            ("asin acos tan", -0.9, 0.9),
        ]
    )
    dtype = draw.choice(FLOATS if high < 1 else ALL_DTYPES)
    return call(pick_word(draw, names), draw.array(draw.shape(), dtype, low, high))


@family
def activation(draw):
    name, *rest = draw.choice(
        [
            [pick_word(draw, "relu relu6 silu mish selu gelu hardswish hardsigmoid logsigmoid")],
            [pick_word(draw, "relu relu6 silu gelu")],
            [pick_word(draw, "elu leaky_relu"), draw.number()],
            ["hardtanh", -draw.randint(0, 2), draw.randint(1, 2)],
            ["softplus", draw.choice([0.5, 1, 2]), draw.choice([1, 20])],
        ]
    )
    options = {"approximate": pick_word(draw, "none tanh")} if name == "gelu" else {}
    return call(f"F.{name}", draw.array(draw.shape(), draw.choice(FLOATS), -7, 7), *rest, **options)


def operands(draw, dtypes, count=2, low=-3):
    """`count` arrays that broadcast together. Sometimes their dtypes differ."""
    shape = draw.shape()
    dtype = draw.choice(dtypes)
    mixed = draw.flag(0.3)
    draw.coarse |= mixed
    operand_dtypes = [draw.choice(dtypes) if mixed else dtype for _ in range(count)]
    return [draw.array(draw.broadcastable_shape(shape), dtype, low) for dtype in operand_dtypes]


@family
def binary(draw):
    name = pick_word(
        draw, "add sub mul add sub mul eq ne lt le gt ge maximum minimum logical_or atan2"
    )
    a, b = operands(draw, ALL_DTYPES)
    if name in ("add", "sub") and a.dtype != bool and draw.flag():
        return call(name, a, b, alpha=draw.randint(0, 3))
    is_number = name not in ("maximum", "minimum", "logical_or", "atan2") and draw.flag(0.25)
    return call(name, a, draw.number(draw.choice(NUMBERS)) if is_number else b)


@family
def division(draw):
    draw.coarse = True
    name = pick_word(draw, "div div floor_divide remainder fmod pow")
    a, b = operands(draw, NUMBERS)
    a, b = (np.where(x == 0, np.ones_like(x), x) for x in (a, b))
    if name == "pow":
        a, b = operands(draw, WIDE_FLOATS + INTEGERS, low=0.25)
        return call(name, a, draw.choice([b, 0, 1, 2, 3, 0.5, -0.5, -1.0, -2.0]))
    options = {"rounding_mode": draw.choice([None, "floor", "trunc"])} if name == "div" else {}
    return call(name, a, draw.choice([b, b, 2, 0.75]), **options)


@family
def bitwise(draw):
    a, b = operands(draw, [*INTEGERS, tn.bool])
    if b.dtype != bool and draw.flag(0.4):
        return call(pick_word(draw, "bitwise_left_shift bitwise_right_shift"), a, np.asarray(b % 7))
    return call(pick_word(draw, "bitwise_and bitwise_or bitwise_xor"), a, b)


@family
def ternary(draw):
    name = pick_word(draw, "where clamp masked_fill lerp addcmul")
    a, b, c = operands(draw, FLOATS if name == "lerp" else NUMBERS, 3)
    if name == "clamp":
        low = draw.randint(0, 1)
        return call(name, a, *draw.choice([(low, low + 1.5), (None, 2), (low, None), (b, None)]))
    if name == "masked_fill":
        return call(name, a, draw.array(draw.broadcastable_shape(a.shape), tn.bool), 2)
    return call(name, np.asarray(a > 0) if name == "where" else a, b, c)


@family
def cast(draw):
    draw.coarse = True
    return call(
        ".to", draw.array(draw.shape(), draw.choice(ALL_DTYPES), 0, 9), draw.choice(ALL_DTYPES)
    )


@family
def reduction(draw):
    name = pick_word(draw, "sum sum mean amax amin any all logsumexp var std norm count_nonzero")
    dtypes = (
        FLOATS if name in ("mean", "logsumexp") else [t for t in ALL_DTYPES if t is not tn.uint8]
    )
    x = draw.array(
        draw.shape(), draw.choice(WIDE_FLOATS if name in ("var", "std", "norm") else dtypes)
    )
    options = {} if name == "count_nonzero" else {"keepdim": draw.flag()}
    if name in ("var", "std"):
        options["correction"] = draw.randint(0, 1)
    if name == "norm":
        options["p"] = draw.choice([1, 2, 3, math.inf])
    return call(name, x, dim=draw.axes(x.shape), **options)


@family
def along_an_axis(draw):
    name = pick_word(draw, "cumsum cumprod prod argmax argmin max min sort softmax log_softmax")
    dtype = draw.choice(FLOATS if "softmax" in name else NUMBERS)
    shape = draw.shape(1)
    # The factors stay near 1, so that a long product does not overflow.
    low, high = (0.97, 1.03) if "prod" in name else (-3, 3)
    options = {"descending": draw.flag(), "stable": True} if name == "sort" else {}
    if name in ("argmax", "argmin", "max", "min", "prod"):
        options["keepdim"] = draw.flag()
    return call(name, draw.array(shape, dtype, low, high), dim=draw.axis(shape), **options)


@family
def matmul(draw):
    dtype = draw.choice([*FLOATS, tn.int32, tn.int64])
    name = pick_word(draw, "matmul matmul F.linear addmm")
    dtype = draw.choice(FLOATS) if name == "F.linear" else dtype
    rows, depth, columns = (0 if draw.flag(0.03) else draw.size() for _ in range(3))
    batch = tuple(draw.size(3) for _ in range(draw.choice([0, 0, 1, 2, 3])))

    def array(*shape):
        return draw.array(shape, dtype, -1, 1)

    if name == "F.linear":
        bias = array(columns) if draw.flag() else None
        return call(name, array(*batch, rows, depth), array(columns, depth), bias)
    if name == "addmm":
        matrices = (
            array(*draw.broadcastable_shape((rows, columns))),
            array(rows, depth),
            array(depth, columns),
        )
        return call(name, *matrices, beta=draw.randint(0, 2), alpha=draw.randint(1, 2))
    a = array(depth) if draw.flag(0.15) else array(*draw.broadcastable_shape(batch), rows, depth)
    b = array(depth) if draw.flag(0.15) else array(*draw.broadcastable_shape(batch), depth, columns)
    return call(name, a, b)


@family
def attention(draw):
    dtype = draw.choice(FLOATS)
    batch = (draw.size(3), draw.size(4))
    queries = draw.size(130)
    keys = draw.size()
    depth = draw.size(64)
    width = draw.size(64)
    shapes = (queries, depth), (keys, depth), (keys, width)
    q, k, v = (draw.array((*batch, *shape), dtype, -1, 1) for shape in shapes)
    mask_shape = (*draw.broadcastable_shape(batch), draw.choice([1, queries]), keys)
    mask = draw.array(mask_shape, draw.choice([dtype, tn.bool]))
    options = draw.choice([{}, {"is_causal": True}, {"attn_mask": mask}])
    return call(
        "F.scaled_dot_product_attention", q, k, v, scale=draw.choice([None, 0.5]), **options
    )


def per_axis(draw, rank, *choices):
    """A value for each of `rank` axes. Half of the time they are all equal."""
    return (
        [draw.choice(choices)] * rank
        if draw.flag()
        else [draw.choice(choices) for _ in range(rank)]
    )


@family
def convolution(draw):
    dtype = draw.choice(FLOATS)
    rank = draw.choice([1, 2, 2, 2, 3])
    is_transposed = draw.flag(0.25)
    groups = draw.choice([1, 1, 1, 2, 3, 8, 17, 32])
    inputs, outputs = (
        1 if groups > 3 and draw.flag(0.7) else draw.size(66 // groups) for _ in range(2)
    )
    kernel = per_axis(draw, rank, 1, 2, 3, 3, 3, 5 if rank < 3 else 1)
    stride = per_axis(draw, rank, 1, 1, 1, 2, 3)
    dilation = per_axis(draw, rank, 1, 1, 1, 1, 2)
    padding = per_axis(draw, rank, 0, 1, 1, 2)
    image = [
        max(draw.size([70, 17, 5][rank - 1]), gap * (k - 1) + 1 - 2 * pad)
        for k, gap, pad in zip(kernel, dilation, padding, strict=True)
    ]
    x = draw.array((draw.choice([1, 1, 2, 3]), groups * inputs, *image), dtype, -1, 1)
    bias = draw.array(groups * outputs, dtype) if draw.flag() else None
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if is_transposed:
        weight = draw.array((groups * inputs, outputs, *kernel), dtype, -1, 1)
        options["output_padding"] = [draw.randrange(step) for step in stride]
        return call(f"F.conv_transpose{rank}d", x, weight, bias, **options)
    if max(stride) == 1 and draw.flag(0.3):
        options["padding"] = "same"
    weight = draw.array((groups * outputs, inputs, *kernel), dtype, -1, 1)
    return call(f"F.conv{rank}d", x, weight, bias, **options)


@family
def pooling(draw):
    rank = draw.choice([1, 2, 2, 3])
    kind = pick_word(draw, "max max avg avg adaptive_max adaptive_avg")
    kernel = per_axis(draw, rank, 1, 2, 3, 4)
    image = [k - 1 + draw.size([70, 17, 5][rank - 1]) for k in kernel]
    x = draw.array((*[draw.size(3)] * draw.flag(0.9), draw.size(35), *image), draw.choice(FLOATS))
    name = f"F.{kind}_pool{rank}d"
    indices = {"return_indices": draw.flag()} if "max" in kind else {}
    if "adaptive" in kind:
        return call(name, x, per_axis(draw, rank, 1, 2, 3, 7), **indices)
    options = {
        "ceil_mode": draw.flag(),
        "padding": [draw.randint(0, k // 2) for k in kernel],
    } | indices
    if kind == "max":
        fits = all(2 * k - 1 <= n for k, n in zip(kernel, image, strict=True))
        options["dilation"] = per_axis(draw, rank, 1, 1, 1 + fits)
    else:
        options["count_include_pad"] = draw.flag()
    return call(name, x, kernel, per_axis(draw, rank, 1, 2, 3), **options)


@family
def normalization(draw):
    name = pick_word(draw, "batch_norm batch_norm layer_norm layer_norm group_norm rms_norm")
    dtype = draw.choice(WIDE_FLOATS)
    shape = draw.shape(2, empty=False)
    # The variance of a few values may be tiny. A large eps keeps that from magnifying errors.
    x = draw.array(shape, dtype)
    eps = draw.choice([0.1, 1.0])
    sizes = (
        shape[-draw.randint(1, len(shape)) :] if name in ("layer_norm", "rms_norm") else shape[1:2]
    )
    weight, bias = (draw.array(sizes, dtype) if draw.flag(0.7) else None for _ in range(2))
    if name == "batch_norm":
        statistics = Constant(draw.array(sizes, dtype)), Constant(draw.array(sizes, dtype, 0.5, 2))
        return call("F.batch_norm", x, *statistics, weight, bias, draw.flag(), eps=eps)
    if name == "group_norm":
        groups = draw.choice([n for n in range(1, 9) if shape[1] % n == 0])
        return call("F.group_norm", x, groups, weight, None if weight is None else bias, eps)
    return call(f"F.{name}", x, sizes, weight, *[bias] * (name == "layer_norm"), eps)


class Constant:
    """An array with respect to which no gradient is taken."""

    def __init__(self, array):
        self.array = array


@family
def loss(draw):
    dtype = draw.choice(WIDE_FLOATS)
    shape = draw.shape(2, 4, empty=False)
    x = draw.array(shape, dtype)
    options = {"reduction": pick_word(draw, "mean sum none")}
    name = pick_word(
        draw, "cross_entropy nll_loss mse_loss l1_loss huber_loss smooth_l1_loss logits"
    )
    if name in ("cross_entropy", "nll_loss"):
        weight = Constant(draw.array(shape[1], dtype, 0.5, 2)) if draw.flag() else None
        options |= {"weight": weight, "ignore_index": draw.choice([-100, 1])}
        if name == "cross_entropy":
            options["label_smoothing"] = draw.choice([0.0, 0.25])
        return call(f"F.{name}", x, draw.indices(shape[:1] + shape[2:], shape[1]), **options)
    name = "binary_cross_entropy_with_logits" if name == "logits" else name
    return call(f"F.{name}", x, draw.array(shape, dtype, 0, 1), **options)


@family
def movement(draw):
    shape = draw.shape(1)
    x = draw.array(shape, draw.choice(ALL_DTYPES))
    axis = draw.axis(shape)
    axes = draw.axes(shape)
    other = list(shape)
    other[axis] = draw.size(9)
    return draw.choice(
        [
            call("flip", x, axes),
            call("roll", x, [draw.randint(-9, 9) for _ in axes], axes),
            call("reshape", x, draw.sample(shape, len(shape))),
            call("flatten", x, draw.randrange(len(shape))),
            call(
                "cat",
                [x, draw.array(other, draw.choice(ALL_DTYPES)), x][: draw.randint(1, 3)],
                axis,
            ),
            call("stack", [x, x.copy()], axis),
            call("chunk", x, draw.randint(1, 4), axis),
            call("tile", x, [draw.randint(1, 2) for _ in range(draw.randint(1, 3))]),
            call("repeat_interleave", x, draw.randint(0, 3), axis),
            call(pick_word(draw, "tril triu"), x, draw.randint(-3, 3)),
            call("diagonal", x, draw.randint(-3, 3), axis, draw.axis(shape)),
            call("nonzero", x),
            call("masked_select", x, draw.array(draw.broadcastable_shape(shape), tn.bool)),
        ]
    )


@family
def indexing(draw):
    dtype = draw.choice(WIDE_FLOATS + INTEGERS)
    shape = draw.shape(1, empty=False)
    x = draw.array(shape, dtype)
    axis = draw.axis(shape)
    count = draw.choice([0, *[draw.size(9)] * 9])
    source_shape = list(shape)
    index_shape = [draw.choice([n, draw.randint(1, n)]) for n in shape]
    source_shape[axis] = index_shape[axis] = count
    vector = draw.indices(count, shape[axis])
    index = draw.indices(index_shape, shape[axis])
    return draw.choice(
        [
            call("index_select", x, axis, vector),
            call("index_add", x, axis, vector, draw.array(source_shape, dtype)),
            call("gather", x, axis, index),
            call("scatter_add", x, axis, index, draw.array(index_shape, dtype)),
            call("take", x, draw.indices(index_shape, x.size)),
            call("F.embedding", draw.indices(count, shape[0]), x.reshape(shape[0], -1), 0),
        ]
    )


@family
def resampling(draw):
    rank = draw.randint(1, 3)
    image = [draw.size([70, 17, 6][rank - 1]) for _ in range(rank)]
    x = draw.array((draw.size(2), draw.size(9), *image), draw.choice(WIDE_FLOATS))
    if draw.flag():
        mode = pick_word(draw, "constant reflect replicate circular")
        min_pad = -1 if mode == "constant" else 0
        pads = [
            draw.randint(min_pad * (n > 2), min(n - 1, 3)) for n in image[::-1] for _ in range(2)
        ]
        return call("F.pad", x, pads, mode)
    mode = draw.choice(["nearest", "area", ["linear", "bilinear", "trilinear"][rank - 1]])
    options = {"align_corners": draw.flag()} if "linear" in mode else {}
    options |= draw.choice(
        [{"size": per_axis(draw, rank, 1, 2, 5, 8)}, {"scale_factor": draw.choice([2, 1.5])}]
    )
    return call("F.interpolate", x, mode=mode, **options)
