"""The families of problems that the sweep draws from.

A family is a function from a `Sampler` to a `Problem`, or to None if what it drew is not valid.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tenon.ops.quantized_linear import MAX_INPUT_FEATURES
from tools.sweep.sizes import MAX_CHANNELS, MAX_ELEMENTS, MAX_INNER, MAX_MULTIPLY_ADDS, Sampler


class Operand(NamedTuple):
    """A tensor of uniform random values, with the standard deviation `std`."""

    shape: tuple[int, ...]
    std: float = 1.0
    mean: float = 0.0
    differentiable: bool = True
    # The axes from the outermost in memory to the innermost. None means row-major.
    order: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        return f"{self.shape}" + (f" in order {self.order}" if self.order else "")


@dataclass
class Problem:
    """An expression that Tenon and PyTorch can both evaluate, and its operands.

    The expression may name the operands, `F` for `nn.functional`, `lib` for the library, and the
    module `quantized`. As text, it is also the description of a failure.
    """

    expression: str
    operands: dict[str, Operand]
    multiply_adds: int = 0
    # The element count of the largest tensor that is not an operand.
    largest_result: int = 0
    # The name of a function in `ACTIVATIONS`, which is applied to the expression.
    activation: str = "none"
    # Fused kernels are only reached in a compiled function.
    compiled: bool = False
    # The probability that the case also checks gradients.
    backward_chance: float = 0.6
    dtypes: tuple[str, ...] = ("float32", "float32", "bfloat16")

    @property
    def largest_operand(self) -> int:
        return max(math.prod(operand.shape) for operand in self.operands.values())

    def is_within_budget(self) -> bool:
        elements = max(self.largest_operand, self.largest_result)
        return self.multiply_adds <= MAX_MULTIPLY_ADDS and elements <= MAX_ELEMENTS


ACTIVATIONS = {
    "none": "{}",
    "relu": "F.relu({})",
    "relu6": "F.relu6({})",
    "tanh": "lib.tanh({})",
    "gelu": "F.gelu({})",
    "gelu_tanh": "F.gelu({}, approximate='tanh')",
}


def _image(draw: Sampler, shape: tuple[int, ...], std: float = 1.0, mean: float = 0.0) -> Operand:
    """An operand that is either channels-first or channels-last."""
    is_channels_last = len(shape) > 2 and draw.chance(0.6)
    order = (0, *range(2, len(shape)), 1) if is_channels_last else None
    return Operand(shape, std, mean, order=order)


def _matrices(draw: Sampler, shape: tuple[int, ...], std: float = 1.0) -> Operand:
    """A stack of matrices, which may be transposed in memory."""
    *batch, rows, columns = range(len(shape))
    return Operand(shape, std, order=(*batch, columns, rows) if draw.chance(0.5) else None)


def _weight(shape: tuple[int, ...]) -> Operand:
    """The weight of a layer, scaled so that the layer's output has a variance near 1."""
    return Operand(shape, math.prod(shape[1:]) ** -0.5)


class _Window(NamedTuple):
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]

    def output_size(self, image: tuple[int, ...]) -> tuple[int, ...]:
        axes = zip(image, self.padding, self.spans(), self.stride, strict=True)
        return tuple((size + 2 * pad - span) // step + 1 for size, pad, span, step in axes)


def _window(draw: Sampler, rank: int) -> _Window:
    kernel = draw.per_axis(rank, lambda: draw.pick(1, 1, 2, 3, 3, 3, 4, 5, 7, draw.size(64, 4)))
    stride = draw.per_axis(rank, lambda: draw.pick(1, 1, 1, 2, 2, 3))
    if draw.chance(0.15):
        stride = tuple(draw.pick(taps, max(taps // 2, 1)) for taps in kernel)
    dilation = (1,) * rank
    if draw.chance(0.2):
        dilation = draw.per_axis(rank, lambda: draw.pick(2, 2, 3, 6, 12))
    same = tuple((taps - 1) * step // 2 for taps, step in zip(kernel, dilation, strict=True))
    padding = draw.pick(same, same, (0,) * rank, draw.per_axis(rank, lambda: draw.randint(0, 3)))
    return _Window(kernel, stride, padding, dilation)


def _upsampling_window(draw: Sampler, rank: int) -> _Window:
    """The window of a decoder's layer, whose kernel is a multiple of its stride."""
    stride = draw.per_axis(rank, lambda: draw.pick(2, 2, 2, 3, 4, draw.size(32, 4)))
    overlap = draw.pick(1, 2, 2, 3)
    kernel = tuple(overlap * step for step in stride)
    padding = tuple((overlap - 1) * step // 2 for step in stride)
    return _Window(kernel, stride, padding, (1,) * rank)


def _group_sizes(draw: Sampler, grouping: str) -> tuple[int, int, int]:
    """The number of groups, and the input and output channels of each group."""
    if grouping == "dense":
        return 1, draw.channels(), draw.channels()
    if grouping == "depthwise":
        return draw.channels(), 1, draw.pick(1, 1, 1, 2)
    inputs = draw.size(256)
    return draw.size(64, 2), inputs, draw.pick(inputs, draw.size(256))


def _convolution(draw: Sampler, sizes: tuple[int, int, int], window: _Window) -> Problem | None:
    groups, inputs, outputs = sizes
    rank = len(window.kernel)
    batch = draw.batch()
    image = draw.image(rank)
    size = window.output_size(image)
    if min(size) < 1 or groups * max(inputs, outputs) > MAX_CHANNELS:
        return None
    operands = {
        "x": _image(draw, (batch, groups * inputs, *image)),
        "w": _weight((groups * outputs, inputs, *window.kernel)),
    }
    if draw.chance(0.7):
        operands["b"] = Operand((groups * outputs,))
    options = f"stride={window.stride}, padding={window.padding}, dilation={window.dilation}"
    expression = f"F.conv{rank}d({', '.join(operands)}, {options}, groups={groups})"
    shape = (batch, groups * outputs, *size)
    # PyTorch unfolds the input, which on a narrow layer costs more than the arithmetic.
    unfolded = batch * math.prod(size) * groups * inputs * math.prod(window.kernel)
    problem = Problem(expression, operands, unfolded * max(outputs, 16), math.prod(shape))
    if draw.chance(0.3):
        _add_epilogue(draw, problem, _image(draw, shape), ("none", "relu", "relu6"))
    return problem


def _add_epilogue(
    draw: Sampler, problem: Problem, residual: Operand, activations: tuple[str, ...]
) -> None:
    """Follow a layer with a residual and an activation, and compile it so that they fuse."""
    if draw.chance(0.5):
        problem.operands["residual"] = residual
        problem.expression += " + residual"
    problem.activation = draw.pick(*activations)
    problem.compiled = True
    problem.backward_chance = 0.15


def convolution(grouping: str, draw: Sampler) -> Problem | None:
    return _convolution(draw, _group_sizes(draw, grouping), _window(draw, draw.pick(1, 2, 2, 2, 3)))


def winograd(draw: Sampler) -> Problem | None:
    """A 3x3 convolution with stride 1 that is wide enough for Winograd's method."""
    window = _Window((3, 3), (1, 1), draw.per_axis(2, lambda: draw.pick(0, 1, 1, 2)), (1, 1))
    problem = _convolution(draw, (1, draw.size(512, 32), draw.size(512, 32)), window)
    if problem is None or problem.multiply_adds < MAX_MULTIPLY_ADDS // 8:
        return None
    problem.dtypes = ("float32",)
    return problem


def narrow_groups(draw: Sampler) -> Problem | None:
    """The 3x3 convolution of MobileNet or ResNeXt, whose groups are narrow and square."""
    width = draw.pick(1, 1, 2, 4, 8, 16, 32, 64)
    stride = draw.per_axis(2, lambda: draw.pick(1, 2))
    window = _Window((3, 3), stride, draw.per_axis(2, lambda: draw.pick(0, 1, 1, 2)), (1, 1))
    return _convolution(draw, (draw.size(MAX_CHANNELS // width, 2), width, width), window)


def transposed_convolution(draw: Sampler) -> Problem | None:
    rank = draw.pick(1, 2, 2, 2, 3)
    grouping = draw.pick("dense", "dense", "dense", "dense", "grouped", "depthwise")
    groups, inputs, outputs = _group_sizes(draw, grouping)
    window = _upsampling_window(draw, rank) if draw.chance(0.4) else _window(draw, rank)
    extra = tuple(draw.pick(0, 0, draw.randrange(step)) for step in window.stride)
    batch = draw.batch()
    image = draw.image(rank)
    axes = zip(image, window.stride, window.padding, window.spans(), extra, strict=True)
    size = [(n - 1) * step - 2 * pad + span + more for n, step, pad, span, more in axes]
    if min(size) < 1 or groups * max(inputs, outputs) > MAX_CHANNELS:
        return None
    taps = math.prod(window.kernel)
    terms = inputs * max(taps / math.prod(window.stride), 1)
    operands = {
        "x": _image(draw, (batch, groups * inputs, *image)),
        "w": Operand((groups * inputs, outputs, *window.kernel), terms**-0.5),
    }
    if draw.chance(0.7):
        operands["b"] = Operand((groups * outputs,))
    expression = (
        f"F.conv_transpose{rank}d({', '.join(operands)}, stride={window.stride}, "
        f"padding={window.padding}, output_padding={extra}, groups={groups}, "
        f"dilation={window.dilation})"
    )
    unfolded = batch * math.prod(image) * groups * outputs * taps
    result = batch * groups * outputs * math.prod(size)
    return Problem(expression, operands, unfolded * max(inputs, 16), result)


def bottleneck(draw: Sampler) -> Problem | None:
    """A dense, a grouped and a pointwise convolution, which compile to one kernel."""
    width = draw.pick(1, 1, 1, 2, 4, 8, 16, 32, 64)
    groups = draw.size(MAX_CHANNELS // width, 2)
    hidden = groups * width
    inputs = draw.size(512)
    outputs = draw.size(512)
    taps = draw.pick(1, 1, 3)
    first = _Window((taps, taps), (draw.pick(1, 1, 2),) * 2, (taps // 2,) * 2, (1, 1))
    second = _Window((3, 3), (draw.pick(1, 2),) * 2, (draw.pick(1, 1, 0, 2),) * 2, (1, 1))
    batch = draw.batch()
    image = draw.image(2)
    middle = first.output_size(image)
    size = second.output_size(middle)
    if min(size) < 1:
        return None
    operands = {
        "x": _image(draw, (batch, inputs, *image)),
        "w1": _weight((hidden, inputs, taps, taps)),
        "w2": _weight((hidden, width, 3, 3)),
        "w3": _weight((outputs, hidden, 1, 1)),
        "b1": Operand((hidden,)),
        "b2": Operand((hidden,)),
        "b3": Operand((outputs,)),
    }
    activate = ACTIVATIONS[draw.pick("relu", "relu6")].format
    expression = activate(f"F.conv2d(x, w1, b1, {first.stride}, {first.padding})")
    expression = activate(
        f"F.conv2d({expression}, w2, b2, {second.stride}, {second.padding}, groups={groups})"
    )
    hidden_elements = batch * hidden * math.prod(middle)
    shape = (batch, outputs, *size)
    problem = Problem(
        f"F.conv2d({expression}, w3, b3)",
        operands,
        hidden_elements * (inputs * taps * taps + 9 * max(width, 16) + outputs),
        max(hidden_elements, math.prod(shape)),
    )
    _add_epilogue(draw, problem, _image(draw, shape), ("none", "relu", "relu6"))
    # The gradient of an inner ReLU jumps where rounding changes the sign of its input.
    problem.backward_chance = 0
    return problem


def _gemm_sizes(draw: Sampler) -> tuple[int, int, int]:
    """The rows, inner size and columns of a GEMM. Each is the inner size of some gradient."""
    rows = draw.size(draw.pick(256, MAX_INNER))
    inner = draw.size(MAX_INNER, low=draw.pick(1, 256))
    return rows, inner, draw.size(draw.pick(256, MAX_INNER))


def matmul(draw: Sampler) -> Problem:
    rows, inner, columns = _gemm_sizes(draw)
    batch = draw.pick((), (draw.size(4),), (draw.size(64),), (draw.size(4), draw.size(16)))
    batches = [batch, batch]
    if draw.chance(0.2):
        batches[draw.randrange(2)] = tuple(draw.pick(1, size) for size in batch)
    operands = {
        "a": _matrices(draw, (*batches[0], rows, inner)),
        "b": _matrices(draw, (*batches[1], inner, columns), inner**-0.5),
    }
    result = math.prod(batch) * rows * columns
    return Problem("a @ b", operands, result * inner, result)


def linear(draw: Sampler) -> Problem:
    rows, inputs, outputs = _gemm_sizes(draw)
    operands = {
        "x": _matrices(draw, (rows, inputs)),
        "w": _matrices(draw, (outputs, inputs), inputs**-0.5),
    }
    if draw.chance(0.7):
        operands["b"] = Operand((outputs,))
    expression = f"F.linear({', '.join(operands)})"
    problem = Problem(expression, operands, rows * inputs * outputs, rows * outputs)
    if draw.chance(0.4):
        _add_epilogue(draw, problem, Operand((rows, outputs)), tuple(ACTIVATIONS))
    return problem


def _quantized_layer(
    draw: Sampler, name: str, operands: dict[str, Operand], option: object, depth: int
) -> Problem:
    rows, outputs = operands["x"].shape[0], operands["w"].shape[0]
    operands["b"] = Operand((outputs,))
    expression = f"quantized.{name}(lib, {', '.join(operands)}, {option})"
    problem = Problem(expression, operands, rows * depth * outputs, rows * outputs)
    if draw.chance(0.5):
        _add_epilogue(draw, problem, Operand((rows, outputs)), tuple(ACTIVATIONS))
    problem.dtypes, problem.backward_chance = ("float32",), 0
    return problem


def linear_8bit(draw: Sampler) -> Problem | None:
    rows, inputs, outputs = _gemm_sizes(draw)
    per_row, per_output = draw.pick((), (rows,)), draw.pick((), (outputs,))
    operands = {
        "x": _matrices(draw, (rows, inputs)),
        "w": _matrices(draw, (outputs, inputs)),
        "x_zero": Operand(per_row),
        "w_zero": Operand(per_output, draw.pick(0, 1)),
        "x_scale": Operand(per_row, 0.01),
        # Zero points far from the middle make all products of a sum have one sign.
        "w_scale": Operand(per_output, 0.01 / inputs),
    }
    dtypes = draw.pick("uint8", "int8"), draw.pick("uint8", "int8")
    problem = _quantized_layer(draw, "linear_8bit", operands, dtypes, inputs)
    return problem if inputs <= MAX_INPUT_FEATURES else None


def linear_4bit(draw: Sampler) -> Problem:
    rows, inputs, outputs = _gemm_sizes(draw)
    block_size = draw.pick(16, 32, 32, 64, 128, 256)
    blocks = (outputs, -(-inputs // block_size))
    operands = {
        "x": _matrices(draw, (rows, inputs)),
        "w": Operand((*blocks, block_size // 2)),
        "scale": Operand(blocks, inputs**-0.5 / 8),
        "zero": Operand(draw.pick((), blocks)),
    }
    return _quantized_layer(draw, "linear_4bit", operands, draw.chance(0.6), blocks[1] * block_size)


def convolution_8bit(draw: Sampler) -> Problem | None:
    rank = draw.pick(1, 2, 2, 2, 3)
    grouping = draw.pick("dense", "dense", "grouped", "depthwise")
    groups, inputs, outputs = _group_sizes(draw, grouping)
    window = _window(draw, rank)
    batch, image = draw.batch(), draw.image(rank)
    size = window.output_size(image)
    depth = inputs * math.prod(window.kernel)
    if min(size) < 1 or groups * max(inputs, outputs) > MAX_CHANNELS or depth > MAX_INPUT_FEATURES:
        return None
    per_output = draw.pick((), (groups * outputs, *[1] * (rank + 1)))
    operands = {
        "x": _image(draw, (batch, groups * inputs, *image)),
        "w": Operand((groups * outputs, inputs, *window.kernel)),
        "x_zero": Operand(()),
        "w_zero": Operand(per_output, draw.pick(0, 1), mean=1),
        "w_scale": Operand(per_output, 0.01 / depth),
        "b": Operand((groups * outputs,)),
    }
    dtypes = draw.pick("uint8", "int8"), draw.pick("uint8", "int8")
    options = f"{window.stride}, {window.padding}, {window.dilation}, {groups}"
    expression = f"quantized.conv_8bit(lib, {', '.join(operands)}, {dtypes}, {options})"
    shape = (batch, groups * outputs, *size)
    unfolded = batch * math.prod(size) * groups * depth
    problem = Problem(expression, operands, unfolded * max(outputs, 16), math.prod(shape))
    _add_epilogue(draw, problem, _image(draw, shape), tuple(ACTIVATIONS))
    problem.dtypes, problem.backward_chance = ("float32",), 0
    return problem


def pooling(draw: Sampler) -> Problem | None:
    rank = draw.pick(1, 2, 2, 3)
    name = f"{draw.pick('max', 'avg')}_pool{rank}d"
    planes = (draw.batch(), draw.channels())
    image = draw.image(rank)
    operands = {"x": _image(draw, (*planes, *image))}
    if draw.chance(0.25):
        size = draw.per_axis(rank, lambda: draw.pick(1, 1, 2, 7, draw.size(32)))
        result = math.prod(planes + size)
        return Problem(f"F.adaptive_{name}(x, {size})", operands, 0, result)
    window = _window(draw, rank)
    axes = list(zip(image, window.kernel, window.padding, window.spans(), strict=True))
    if any(size < span or 2 * pad > taps for size, taps, pad, span in axes):
        return None
    options = f"{window.kernel}, {window.stride}, {window.padding}, ceil_mode={draw.chance(0.3)}"
    if name.startswith("max"):
        options += f", dilation={window.dilation}"
    else:
        options += f", count_include_pad={draw.chance(0.5)}"
    result = math.prod(planes + window.output_size(image))
    return Problem(f"F.{name}(x, {options})", operands, result * math.prod(window.kernel) * 8)


def batch_norm(draw: Sampler) -> Problem | None:
    channels = draw.channels()
    rank = draw.pick(0, 1, 2, 2, 3)
    shape = (
        (draw.batch(), channels, *draw.image(rank)) if rank else (draw.size(MAX_INNER), channels)
    )
    # The variance of fewer values may be so small that the problem is ill-conditioned.
    if math.prod(shape) < 8 * channels:
        return None
    operands = {
        "x": _image(draw, shape, mean=draw.pick(0, 3)),
        "w": Operand((channels,)),
        "b": Operand((channels,)),
    }
    if draw.chance(0.25):
        operands["mean"] = Operand((channels,), differentiable=False)
        operands["variance"] = Operand((channels,), 0.3, 1.0, differentiable=False)
        return Problem("F.batch_norm(x, mean, variance, w, b)", operands)
    problem = Problem("F.batch_norm(x, None, None, w, b, training=True)", operands)
    if draw.chance(0.4):
        _add_epilogue(draw, problem, _image(draw, shape), ("relu", "relu6"))
    problem.backward_chance = 0.8
    return problem


def layer_norm(draw: Sampler) -> Problem:
    width = draw.size(MAX_INNER, 8)
    rows = draw.pick((draw.size(MAX_INNER),), (draw.batch(), draw.size(512)))
    x = _matrices(draw, (*rows, width))._replace(mean=draw.pick(0, 3))
    operands = {"x": x, "w": Operand((width,)), "b": Operand((width,))}
    return Problem(f"F.layer_norm(x, ({width},), w, b)", operands)


def softmax(draw: Sampler) -> Problem:
    shape = tuple(draw.size(draw.pick(64, MAX_INNER)) for _ in range(draw.pick(2, 2, 3)))
    name = draw.pick("softmax", "softmax", "log_softmax")
    dim = draw.pick(-1, draw.randrange(len(shape)))
    return Problem(f"x.{name}({dim})", {"x": _matrices(draw, shape, std=2)})


def attention(draw: Sampler) -> Problem:
    heads = (draw.size(4), draw.size(16))
    queries = draw.size(2048)
    keys = draw.pick(queries, draw.size(MAX_INNER))
    features = draw.size(256, 4)
    outputs = draw.pick(features, draw.size(256))
    # A transformer splits its heads from the features, so they follow the sequence in memory.
    order = draw.pick(None, (0, 2, 1, 3))
    operands = {
        "q": Operand((*heads, queries, features), order=order),
        "k": Operand((*heads, keys, features), order=order),
        "v": Operand((*heads, keys, outputs), order=order),
    }
    masking = draw.pick("", ", is_causal=True", ", mask", ", mask > -1")
    if "mask" in masking:
        shape = (heads[0], 1, draw.pick(1, queries), keys)
        operands["mask"] = Operand(shape, differentiable=False)
    scores = math.prod(heads) * queries * keys
    problem = Problem(
        f"F.scaled_dot_product_attention(q, k, v{masking})",
        operands,
        scores * (features + outputs),
        max(scores, math.prod(heads) * queries * outputs),
    )
    if draw.chance(0.7):
        problem.compiled = True
        problem.backward_chance = 0.1
    return problem


# Each family, and its share of the cases.
FAMILIES: dict[str, tuple[Callable[[Sampler], Problem | None], int]] = {
    "conv": (partial(convolution, "dense"), 4),
    "conv_grouped": (partial(convolution, "grouped"), 1),
    "conv_depthwise": (partial(convolution, "depthwise"), 1),
    "conv_narrow_groups": (narrow_groups, 1),
    "conv_winograd": (winograd, 1),
    "conv_transpose": (transposed_convolution, 4),
    "conv_bottleneck": (bottleneck, 1),
    "conv_8bit": (convolution_8bit, 2),
    "matmul": (matmul, 4),
    "linear": (linear, 2),
    "linear_8bit": (linear_8bit, 1),
    "linear_4bit": (linear_4bit, 1),
    "pooling": (pooling, 2),
    "batch_norm": (batch_norm, 1),
    "layer_norm": (layer_norm, 1),
    "softmax": (softmax, 1),
    "attention": (attention, 1),
}
