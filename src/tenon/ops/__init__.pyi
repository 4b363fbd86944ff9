# Derived from the op table by `make derive`. Do not edit.

from collections.abc import Sequence
from typing import Any

from tenon.core.device import Device, MemoryFormat
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.ops.generator import Generator
from tenon.ops.reductions import Selected

__all__ = [
    "abs",
    "absolute",
    "acos",
    "add",
    "addcdiv",
    "addcmul",
    "addmm",
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "arange",
    "arccos",
    "arcsin",
    "arctan",
    "arctan2",
    "arctanh",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "atan",
    "atan2",
    "atanh",
    "bernoulli",
    "bincount",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bmm",
    "broadcast_tensors",
    "broadcast_to",
    "cat",
    "cdist",
    "ceil",
    "chunk",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "clone",
    "concat",
    "concatenate",
    "cos",
    "cosh",
    "count_nonzero",
    "cross",
    "cumprod",
    "cumsum",
    "diag",
    "diagonal",
    "diff",
    "div",
    "divide",
    "dot",
    "einsum",
    "empty",
    "empty_like",
    "eq",
    "equal",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "eye",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "fmod",
    "full",
    "full_like",
    "gather",
    "ge",
    "greater",
    "greater_equal",
    "gt",
    "hstack",
    "index_add",
    "index_copy",
    "index_fill",
    "index_select",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "lerp",
    "less",
    "less_equal",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "lt",
    "masked_fill",
    "masked_select",
    "matmul",
    "max",
    "maximum",
    "mean",
    "median",
    "meshgrid",
    "min",
    "minimum",
    "mm",
    "moveaxis",
    "movedim",
    "mul",
    "multinomial",
    "multiply",
    "mv",
    "nan_to_num",
    "narrow",
    "ne",
    "neg",
    "negative",
    "nonzero",
    "norm",
    "normal",
    "not_equal",
    "ones",
    "ones_like",
    "outer",
    "permute",
    "pow",
    "prod",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "reciprocal",
    "relu",
    "relu6",
    "remainder",
    "repeat_interleave",
    "reshape",
    "roll",
    "round",
    "rsqrt",
    "scale",
    "scatter",
    "scatter_add",
    "searchsorted",
    "select",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "sub",
    "subtract",
    "sum",
    "swapaxes",
    "t",
    "take",
    "take_along_dim",
    "tan",
    "tanh",
    "tile",
    "topk",
    "transpose",
    "tril",
    "triu",
    "true_divide",
    "trunc",
    "unbind",
    "unflatten",
    "unique",
    "unsqueeze",
    "var",
    "vstack",
    "where",
    "zeros",
    "zeros_like",
]

def abs(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of `x`."""

def absolute(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of `x`."""

def acos(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine."""

def adaptive_avg_pool1d(
    x: Tensor, output_size: int | Sequence[int | None], *, out: Tensor | None = None
) -> Tensor:
    """Average pooling to a given size."""

def adaptive_avg_pool2d(
    x: Tensor, output_size: int | Sequence[int | None], *, out: Tensor | None = None
) -> Tensor:
    """Average pooling to a given size."""

def adaptive_avg_pool3d(
    x: Tensor, output_size: int | Sequence[int | None], *, out: Tensor | None = None
) -> Tensor:
    """Average pooling to a given size."""

def adaptive_max_pool1d(
    x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """Maximum pooling to a given size."""

def adaptive_max_pool2d(
    x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """Maximum pooling to a given size."""

def adaptive_max_pool3d(
    x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """Maximum pooling to a given size."""

def add(
    a: Tensor | float, b: Tensor | float, alpha: float = 1, *, out: Tensor | None = None
) -> Tensor:
    """`a + alpha * b`."""

def addcdiv(
    x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1, out: Tensor | None = None
) -> Tensor:
    """`x + value * tensor1 / tensor2`."""

def addcmul(
    x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1, out: Tensor | None = None
) -> Tensor:
    """`x + value * tensor1 * tensor2`."""

def addmm(
    x: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`beta * x + alpha * mat1 @ mat2`. With a `beta` of 0, `x` is not read."""

def all(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Whether every element is nonzero, over some axes or all."""

def allclose(
    a: Tensor, b: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""

def amax(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The greatest element over some axes, or NaN if there is one. Ties share the gradient."""

def amin(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The least element over some axes, or NaN if there is one. Ties share the gradient."""

def any(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Whether any element is nonzero, over some axes or all."""

def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """The numbers from `start` up to `end`, which is left out. `arange(end)` starts at 0."""

def arccos(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine."""

def arcsin(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine."""

def arctan(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent."""

def arctan2(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The angle of the point (b, a)."""

def arctanh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent."""

def argmax(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The place of the first greatest element along an axis, or in `x` as if flat."""

def argmin(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The place of the first least element along an axis, or in `x` as if flat."""

def argsort(
    x: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
    *,
    out: Tensor | None = None,
    axis: int = -1,
) -> Tensor:
    """The places along an axis that put `x` in order."""

def asin(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine."""

def atan(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent."""

def atan2(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The angle of the point (b, a)."""

def atanh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent."""

def avg_pool1d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The mean of each window. The overhang that `ceil_mode` adds never counts as padding."""

def avg_pool2d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The mean of each window. The overhang that `ceil_mode` adds never counts as padding."""

def avg_pool3d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The mean of each window. The overhang that `ceil_mode` adds never counts as padding."""

def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-05,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Normalise each channel: in `training` by the batch's statistics, which the running follow."""

def bernoulli(
    x: Tensor, *, generator: Generator | None = None, out: Tensor | None = None
) -> Tensor:
    """1 with the probabilities `x`, and otherwise 0."""

def binary_cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    out: Tensor | None = None,
) -> Tensor:
    """The loss of probabilities, with logarithms cut off at -100. Outside [0, 1] it is NaN."""

def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The loss of `sigmoid(x)`, exact for large logits. `pos_weight` scales the positive term."""

def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: int = 0, *, out: Tensor | None = None
) -> Tensor:
    """For each integer from 0, how often the vector `x` has it, or the sum of its `weights`."""

def bitwise_and(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The bits that both have."""

def bitwise_left_shift(
    a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None
) -> Tensor:
    """`a` shifted up by `b` bits."""

def bitwise_not(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The bits that `x` lacks."""

def bitwise_or(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The bits that either has."""

def bitwise_right_shift(
    a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None
) -> Tensor:
    """`a` shifted down by `b` bits, keeping its sign."""

def bitwise_xor(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The bits that exactly one has."""

def bmm(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The products of two batches of matrices."""

def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors in the shape that they all broadcast to."""

def broadcast_to(x: Tensor, size: int | Sequence[int], *, out: Tensor | None = None) -> Tensor:
    """The same as `expand`."""

def cat(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int = 0
) -> Tensor:
    """The tensors end to end along an axis."""

def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, *, out: Tensor | None = None) -> Tensor:
    """The distance, in the `p`-norm, from each row of `x1` to each row of `x2`."""

def ceil(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`x` rounded up."""

def chunk(x: Tensor, chunks: int, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """`split` into at most `chunks` pieces."""

def clamp(
    x: Tensor,
    min: Tensor | float | None = None,
    max: Tensor | float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` held within [min, max]. NaN stays NaN, and the gradient passes at the bounds."""

def clamp_max(x: Tensor, max: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`clamp` from above."""

def clamp_min(x: Tensor, min: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`clamp` from below."""

def clip(
    x: Tensor,
    min: Tensor | float | None = None,
    max: Tensor | float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` held within [min, max]. NaN stays NaN, and the gradient passes at the bounds."""

def clone(x: Tensor, *, memory_format: MemoryFormat = ..., out: Tensor | None = None) -> Tensor:
    """A copy of `x`, through which gradients flow."""

def concat(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int = 0
) -> Tensor:
    """The tensors end to end along an axis."""

def concatenate(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int = 0
) -> Tensor:
    """The tensors end to end along an axis."""

def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Cross-correlate `x` with `weight`. The result has its channels last in memory."""

def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Cross-correlate `x` with `weight`. The result has its channels last in memory."""

def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Cross-correlate `x` with `weight`. The result has its channels last in memory."""

def conv_transpose1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The adjoint of a convolution. `weight` is (inputs, outputs of a group, *kernel)."""

def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The adjoint of a convolution. `weight` is (inputs, outputs of a group, *kernel)."""

def conv_transpose3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    groups: int = 1,
    dilation: int | Sequence[int] = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The adjoint of a convolution. `weight` is (inputs, outputs of a group, *kernel)."""

def cos(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The cosine."""

def cosh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic cosine."""

def cosine_similarity(
    x1: Tensor,
    x2: Tensor,
    dim: int = 1,
    eps: float = 1e-08,
    *,
    out: Tensor | None = None,
    axis: int = 1,
) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A norm counts as at least `eps`."""

def count_nonzero(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
) -> Tensor:
    """The number of nonzero elements, over some axes or all."""

def cross(
    a: Tensor,
    b: Tensor,
    dim: int | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """The cross product of the vectors along `dim`, by default the first axis of size 3."""

def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    out: Tensor | None = None,
) -> Tensor:
    """The loss of logits, whose classes lie on axis 1, or on their only axis."""

def cumprod(
    x: Tensor,
    axis: int | None = None,
    dtype: DType | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    out: Tensor | None = None,
    dim: int | None = None,
) -> Tensor:
    """Running products, with the arguments of `cumsum`."""

def cumsum(
    x: Tensor,
    axis: int | None = None,
    dtype: DType | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    out: Tensor | None = None,
    dim: int | None = None,
) -> Tensor:
    """Running sums along `axis`, or of `x` as if flat. A tensor with no axes gives a vector."""

def diag(x: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The matrix that has a vector on a diagonal, or a copy of a matrix's diagonal."""

def diagonal(
    x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, *, out: Tensor | None = None
) -> Tensor:
    """A view of a diagonal of two axes, which becomes the last axis."""

def diff(
    x: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    *,
    out: Tensor | None = None,
    axis: int = -1,
) -> Tensor:
    """The differences of neighbours along an axis, taken `n` times."""

def div(
    a: Tensor | float,
    b: Tensor | float,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`a / b`. With a `rounding_mode`, "floor" or "trunc", integers give integers."""

def divide(
    a: Tensor | float,
    b: Tensor | float,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`a / b`. With a `rounding_mode`, "floor" or "trunc", integers give integers."""

def dot(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inner product of two vectors."""

def dropout(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """In `training`, zero each element with the probability `p`, and scale the rest to make up."""

def dropout1d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`dropout` of whole channels."""

def dropout2d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`dropout` of whole channels."""

def dropout3d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`dropout` of whole channels."""

def einsum(equation: str, *operands: Tensor, out: Tensor | None = None) -> Tensor:
    """Sums of products in Einstein's notation, taken from left to right."""

def elu(
    x: Tensor, alpha: float = 1.0, inplace: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

def embedding(
    x: Tensor, weight: Tensor, padding_idx: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The rows `x` of `weight`. The row `padding_idx` gets no gradient."""

def empty(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """A tensor of zeros."""

def empty_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """Zeros in the shape of `x`."""

def eq(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` equals `b`."""

def equal(a: Tensor, b: Tensor) -> bool:
    """Whether the two have the same shape and the same elements."""

def erf(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The error function."""

def erfc(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`."""

def exp(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """e to the power `x`."""

def expm1(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`exp(x) - 1`, accurate near zero."""

def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """A matrix with ones on its diagonal."""

def flatten(
    x: Tensor,
    start_dim: int = 0,
    end_dim: int = -1,
    *,
    out: Tensor | None = None,
    start_axis: int = 0,
    stop_axis: int = -1,
) -> Tensor:
    """`x` with the axes from `start_dim` to `end_dim` merged into one."""

def flip(x: Tensor, *dims: int | Sequence[int], out: Tensor | None = None) -> Tensor:
    """A copy of `x` with some axes reversed."""

def floor(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`x` rounded down."""

def floor_divide(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`a / b`, rounded down."""

def fmod(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The remainder of `a / b`, with the sign of `a`."""

def full(
    size: int | Sequence[int],
    fill_value: float,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """A tensor whose elements are all `fill_value`."""

def full_like(
    x: Tensor,
    fill_value: float,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """`full`, with the shape, the memory order and by default the dtype of `x`."""

def gather(x: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """For each element of `index`, the element of `x` at that place along `dim`."""

def ge(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` is at least `b`."""

def gelu(x: Tensor, approximate: str = "none", *, out: Tensor | None = None) -> Tensor:
    """`x` times the normal distribution's CDF at `x`, or with "tanh" an approximation of that."""

def glu(x: Tensor, dim: int = -1, *, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """The first half of an axis, gated by the sigmoid of the second."""

def greater(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` is greater than `b`."""

def greater_equal(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` is at least `b`."""

def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Normalise each group of channels of each sample."""

def gt(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` is greater than `b`."""

def hardsigmoid(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`relu6(x + 3) / 6`."""

def hardswish(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`x * hardsigmoid(x)`."""

def hardtanh(
    x: Tensor,
    min_val: float = -1.0,
    max_val: float = 1.0,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Clamp `x`. The gradient is 0 at both corners."""

def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """`cat` along the second axis, or of vectors along their only one."""

def huber_loss(
    x: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to `delta`, and its tangent beyond."""

def index_add(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with the slices of `alpha * source` added at the places `index` along `dim`."""

def index_copy(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`x` with the slices of `source` at the places `index` along `dim`."""

def index_fill(
    x: Tensor, dim: int, index: Tensor, value: Tensor | float, *, out: Tensor | None = None
) -> Tensor:
    """`x` with `value` in the slices at the places `index` along `dim`."""

def index_select(x: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices of `x` at the places `index` along `dim`."""

def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-05,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Normalise each channel of each sample."""

def interpolate(
    x: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Resize the axes after the channels."""

def isclose(
    a: Tensor,
    b: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Where `a` lies within `atol + rtol * abs(b)` of `b`."""

def isfinite(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where `x` is neither NaN nor infinite."""

def isinf(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where `x` is infinite."""

def isnan(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where `x` is NaN."""

def kl_div(
    x: Tensor,
    target: Tensor,
    *,
    reduction: str = "mean",
    log_target: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`target * (log(target) - x)`, which is 0 where `target` is."""

def l1_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", out: Tensor | None = None
) -> Tensor:
    """The absolute error."""

def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Normalise over the last axes, whose sizes are `normalized_shape`."""

def le(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` is at most `b`."""

def leaky_relu(
    x: Tensor, negative_slope: float = 0.01, inplace: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """`x`, scaled by `negative_slope` where it is not positive."""

def lerp(x: Tensor, end: Tensor, weight: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The point `weight` of the way from `x` to `end`."""

def less(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` is less than `b`."""

def less_equal(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` is at most `b`."""

def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`x @ weight.T + bias`."""

def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""

def log(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm."""

def log10(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10."""

def log1p(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`log(1 + x)`, accurate near zero."""

def log2(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2."""

def log_softmax(
    x: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The logarithm of `softmax`, which does not underflow."""

def logaddexp(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(exp(a) + exp(b))`, which does not overflow."""

def logical_and(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where both are nonzero."""

def logical_not(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where `x` is zero."""

def logical_or(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where either is nonzero."""

def logical_xor(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Where exactly one is nonzero."""

def logsigmoid(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(sigmoid(x))`, which does not overflow."""

def logsumexp(
    x: Tensor,
    dim: int | Sequence[int],
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    """`log(sum(exp(x)))`, which does not overflow."""

def lt(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` is less than `b`."""

def masked_fill(
    x: Tensor, mask: Tensor, value: Tensor | float, *, out: Tensor | None = None
) -> Tensor:
    """`x` with `value` where `mask` holds."""

def masked_select(x: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A vector of the elements where `mask` holds."""

def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product of the last two axes. The others broadcast, and a vector may be either."""

def max(
    x: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    axis: int | Tensor | None = None,
    keepdims: bool = False,
) -> Any:
    """The greatest element; along `dim`, (values, indices); with a tensor, `maximum`."""

def max_pool1d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, or NaN. Indices are places in the flat input plane."""

def max_pool2d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, or NaN. Indices are places in the flat input plane."""

def max_pool3d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, or NaN. Indices are places in the flat input plane."""

def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    output_size: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Zeros, with each maximum put back where the pooling found it."""

def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    output_size: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Zeros, with each maximum put back where the pooling found it."""

def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    output_size: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Zeros, with each maximum put back where the pooling found it."""

def maximum(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The greater of the two, or NaN if either is."""

def mean(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The mean over some axes, by default all."""

def median(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    axis: int | None = None,
    keepdims: bool = False,
) -> Any:
    """The lower median, or NaN if there is one; along `dim`, (values, indices)."""

def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str = "ij") -> tuple[Tensor, ...]:
    """For each vector, a view that repeats it along the axes of the others."""

def min(
    x: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    axis: int | Tensor | None = None,
    keepdims: bool = False,
) -> Any:
    """The least element; along `dim`, (values, indices); with a tensor, `minimum`."""

def minimum(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The lesser of the two, or NaN if either is."""

def mish(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`x * tanh(softplus(x))`."""

def mm(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""

def moveaxis(
    x: Tensor,
    source: int | Sequence[int],
    destination: int | Sequence[int],
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with the axes `source` moved to the places `destination`."""

def movedim(
    x: Tensor,
    source: int | Sequence[int],
    destination: int | Sequence[int],
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with the axes `source` moved to the places `destination`."""

def mse_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", out: Tensor | None = None
) -> Tensor:
    """The squared error. `reduction` is "mean", "sum" or "none", as for every loss."""

def mul(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`a * b`."""

def multinomial(
    x: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Places along the last axis, drawn in proportion to the weights `x`."""

def multiply(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`a * b`."""

def mv(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""

def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with finite numbers for its NaNs and infinities: by default 0 and the dtype's limits."""

def narrow(x: Tensor, dim: int, start: int, length: int, *, out: Tensor | None = None) -> Tensor:
    """A view of `length` places along an axis."""

def ne(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` differs from `b`."""

def neg(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`-x`."""

def negative(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`-x`."""

def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    out: Tensor | None = None,
) -> Tensor:
    """`cross_entropy` of class indices, for an `x` that has been through `log_softmax`."""

def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """The places of the nonzero elements: a row for each, or with `as_tuple` a vector per axis."""

def norm(
    x: Tensor,
    p: float | str = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The `p`-norm of the elements over some axes, by default all. "fro" is 2."""

def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: int | Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Numbers from normal distributions. The shape is `size`, or that of `mean` and `std`."""

def normalize(
    x: Tensor,
    p: float = 2,
    dim: int | Sequence[int] = 1,
    eps: float = 1e-12,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] = 1,
) -> Tensor:
    """Scale `x` to a `p`-norm of 1 along some axes."""

def not_equal(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Where `a` differs from `b`."""

def one_hot(x: Tensor, num_classes: int = -1, *, out: Tensor | None = None) -> Tensor:
    """For each class in `x`, a row with a 1 at that place. By default the greatest is the last."""

def ones(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """A tensor of ones."""

def ones_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """Ones in the shape of `x`."""

def outer(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The outer product of two vectors."""

def pad(
    x: Tensor,
    pad: int | Sequence[int],
    mode: str = "constant",
    value: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with (before, after) places added to its last axis, then to the one before, and so on."""

def permute(x: Tensor, *dims: int | Sequence[int], out: Tensor | None = None) -> Tensor:
    """`x` with its axes in the order `dims`."""

def pixel_shuffle(x: Tensor, upscale_factor: int, *, out: Tensor | None = None) -> Tensor:
    """Turn groups of channels into square blocks of pixels."""

def pow(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`a` to the power `b`. For integers, a negative power is rounded toward zero."""

def prelu(x: Tensor, weight: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`leaky_relu` with one slope, or with one for each channel."""

def prod(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The product over some axes, by default all. Integers and booleans give int64."""

def rand(
    *size: int | Sequence[int],
    generator: Generator | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """Numbers that are uniform in [0, 1)."""

def rand_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """`rand` in the shape of `x`."""

def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: int | Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """Integers that are uniform in [low, high). `randint(high, size)` starts at 0."""

def randint_like(
    x: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """`randint` in the shape of `x`."""

def randn(
    *size: int | Sequence[int],
    generator: Generator | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """Numbers from the standard normal distribution."""

def randn_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """`randn` in the shape of `x`."""

def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """The integers below `n`, in a random order."""

def reciprocal(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`1 / x`."""

def relu(x: Tensor | float, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`x`, or 0 where it is negative. NaN stays NaN."""

def relu6(
    x: Tensor | float, threshold: float = 6.0, inplace: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Clamp `x` to [0, threshold]. NaN stays NaN, and the gradient is 0 at both corners."""

def remainder(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The remainder of `a / b`, with the sign of `b`."""

def repeat_interleave(
    x: Tensor,
    repeats: Tensor | float,
    dim: int | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """Each slice along `dim`, or each element, so many times in a row."""

def reshape(x: Tensor, *shape: int | Sequence[int], out: Tensor | None = None) -> Tensor:
    """The elements of `x` in another shape: a view if strides allow, or else a copy."""

def rms_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Scale the last axes to a root mean square of 1."""

def roll(
    x: Tensor,
    shifts: int | Sequence[int],
    dims: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x` shifted around along some axes, or as if flat."""

def round(x: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """`x` rounded to the nearest, and half to even."""

def rsqrt(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`1 / sqrt(x)`."""

def scale(
    x: Tensor,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`x * scale + bias`, or else `(x + bias) * scale`. Whole numbers keep an integer dtype."""

def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, with `scale = features**-0.5`."""

def scatter(
    x: Tensor,
    dim: int | Tensor | None = None,
    index: Tensor | None = None,
    src: Tensor | float | None = None,
    *,
    value: float | None = None,
    updates: Tensor | None = None,
    overwrite: bool = True,
    out: Tensor | None = None,
    axis: int | Tensor | None = None,
) -> Tensor:
    """`x` with some elements, or some rows, replaced."""

def scatter_add(
    x: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`scatter`, adding to the elements of `x`."""

def searchsorted(
    sorted_sequence: Tensor, values: Tensor, *, right: bool = False, out: Tensor | None = None
) -> Tensor:
    """For each value, the first place where it could go in the ascending last axis, or the last."""

def select(x: Tensor, dim: int, index: int, *, out: Tensor | None = None) -> Tensor:
    """A view of one place along an axis, without that axis."""

def selu(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1."""

def sigmoid(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""

def sign(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """-1, 0 or 1. NaN stays NaN."""

def silu(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`x * sigmoid(x)`."""

def sin(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The sine."""

def sinh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic sine."""

def smooth_l1_loss(
    x: Tensor,
    target: Tensor,
    *,
    reduction: str = "mean",
    beta: float = 1.0,
    out: Tensor | None = None,
) -> Tensor:
    """The Huber loss over its threshold `beta`, which at 0 is the absolute error."""

def softmax(
    x: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`exp(x)`, scaled to a sum of 1 along an axis."""

def softplus(
    x: Tensor, beta: float = 1.0, threshold: float = 20.0, *, out: Tensor | None = None
) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` passes `threshold`."""

def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True, *, axis: int = -1
) -> Selected:
    """`x` in order along an axis, as (values, indices)."""

def split(
    x: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0, *, axis: int = 0
) -> tuple[Tensor, ...]:
    """Views of the pieces of an axis: all of one size but the last, or of the sizes given."""

def sqrt(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The square root."""

def square(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`x * x`."""

def squeeze(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
) -> Tensor:
    """`x` without its axes of size 1, or without those among `dim`."""

def stack(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int = 0
) -> Tensor:
    """Tensors of one shape, joined along a new axis."""

def std(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
    axis: int | Sequence[int] | bool | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`."""

def sub(
    a: Tensor | float, b: Tensor | float, alpha: float = 1, *, out: Tensor | None = None
) -> Tensor:
    """`a - alpha * b`."""

def subtract(
    a: Tensor | float, b: Tensor | float, alpha: float = 1, *, out: Tensor | None = None
) -> Tensor:
    """`a - alpha * b`."""

def sum(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum over some axes, by default all. Integers and booleans give int64."""

def swapaxes(x: Tensor, dim0: int, dim1: int, *, out: Tensor | None = None) -> Tensor:
    """`x` with two axes swapped."""

def t(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The transpose of a matrix."""

def take(x: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at the places `index` of `x` as if flat."""

def take_along_dim(x: Tensor, indices: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """`gather`, with `x` and `indices` broadcast along the other axes."""

def tan(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The tangent."""

def tanh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""

def tile(x: Tensor, *dims: int | Sequence[int], out: Tensor | None = None) -> Tensor:
    """`repeat`, where missing leading counts are 1."""

def topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, *, axis: int = -1
) -> Selected:
    """The `k` largest or smallest elements along an axis, in order, as (values, indices)."""

def transpose(x: Tensor, dim0: int, dim1: int, *, out: Tensor | None = None) -> Tensor:
    """`x` with two axes swapped."""

def tril(x: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """`x` with zeros above a diagonal of its last two axes."""

def triu(x: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """`x` with zeros below a diagonal of its last two axes."""

def true_divide(
    a: Tensor | float,
    b: Tensor | float,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`a / b`. With a `rounding_mode`, "floor" or "trunc", integers give integers."""

def trunc(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """`x` rounded toward zero."""

def unbind(x: Tensor, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each place along an axis."""

def unflatten(
    x: Tensor, dim: int, sizes: int | Sequence[int], *, out: Tensor | None = None
) -> Tensor:
    """`x` with one axis split into several."""

def unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The distinct elements in order; if asked, each element's place in them, and their counts."""

def unsqueeze(x: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """`x` with a new axis of size 1."""

def var(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
    axis: int | Sequence[int] | bool | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The variance. Its divisor is the count less `correction`, which is 1 if `unbiased`."""

def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """`cat` along the first axis, where a vector is a row."""

def where(
    condition: Tensor,
    a: Tensor | float | None = None,
    b: Tensor | float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`a` where `condition` holds and `b` elsewhere. Alone, it is `nonzero(as_tuple=True)`."""

def zeros(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """A tensor of zeros."""

def zeros_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
) -> Tensor:
    """Zeros in the shape of `x`."""
