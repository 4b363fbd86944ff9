# Derived from the op table by `make derive`. Do not edit.

from collections.abc import Sequence
from typing import Any

from tenon.core.device import Device, MemoryFormat, TensorLayout
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.ops.generator import Generator
from tenon.ops.reductions import Selected
from tenon.ops.solvers import SignAndLogDet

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
    "argwhere",
    "asin",
    "atan",
    "atan2",
    "atanh",
    "atleast_1d",
    "atleast_2d",
    "baddbmm",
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
    "bucketize",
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
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cross",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "deg2rad",
    "det",
    "diag",
    "diag_embed",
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
    "erfinv",
    "exp",
    "exp2",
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
    "hann_window",
    "histc",
    "hstack",
    "index_add",
    "index_copy",
    "index_fill",
    "index_put",
    "index_select",
    "inverse",
    "isclose",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "le",
    "lerp",
    "less",
    "less_equal",
    "lgamma",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logdet",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logspace",
    "logsumexp",
    "lt",
    "masked_fill",
    "masked_scatter",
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
    "nanmean",
    "nansum",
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
    "quantile",
    "rad2deg",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "ravel",
    "reciprocal",
    "relu",
    "relu6",
    "remainder",
    "repeat_interleave",
    "reshape",
    "roll",
    "rot90",
    "round",
    "rsqrt",
    "scale",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "searchsorted",
    "select",
    "sigmoid",
    "sign",
    "sin",
    "sinc",
    "sinh",
    "slogdet",
    "softmax",
    "sort",
    "split",
    "split_with_sizes",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "std_mean",
    "sub",
    "subtract",
    "sum",
    "swapaxes",
    "swapdims",
    "t",
    "take",
    "take_along_dim",
    "tan",
    "tanh",
    "tensor_split",
    "tensordot",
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
    "unique_consecutive",
    "unsqueeze",
    "var",
    "var_mean",
    "vstack",
    "where",
    "xlogy",
    "zeros",
    "zeros_like",
]

def abs(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the absolute value of each element."""

def absolute(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the absolute value of each element."""

def acos(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse cosine of each element, in radians. Outside [-1, 1] it is NaN."""

def adaptive_avg_pool1d(
    x: Tensor, output_size: int | Sequence[int | None], *, out: Tensor | None = None
) -> Tensor:
    """Apply average pooling with windows chosen to give `output_size`. None keeps a size."""

def adaptive_avg_pool2d(
    x: Tensor, output_size: int | Sequence[int | None], *, out: Tensor | None = None
) -> Tensor:
    """Apply average pooling with windows chosen to give `output_size`. None keeps a size."""

def adaptive_avg_pool3d(
    x: Tensor, output_size: int | Sequence[int | None], *, out: Tensor | None = None
) -> Tensor:
    """Apply average pooling with windows chosen to give `output_size`. None keeps a size."""

def adaptive_max_pool1d(
    x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """Apply max pooling with windows chosen to give `output_size`. None keeps a size."""

def adaptive_max_pool2d(
    x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """Apply max pooling with windows chosen to give `output_size`. None keeps a size."""

def adaptive_max_pool3d(
    x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
) -> Any:
    """Apply max pooling with windows chosen to give `output_size`. None keeps a size."""

def add(
    a: Tensor | float, b: Tensor | float, alpha: float = 1, *, out: Tensor | None = None
) -> Tensor:
    """Return `a + alpha * b`, elementwise, with broadcasting and type promotion."""

def addcdiv(
    x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1, out: Tensor | None = None
) -> Tensor:
    """Return `x + value * tensor1 / tensor2`, elementwise."""

def addcmul(
    x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1, out: Tensor | None = None
) -> Tensor:
    """Return `x + value * tensor1 * tensor2`, elementwise."""

def addmm(
    x: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """Return `beta * x + alpha * (mat1 @ mat2)`. If `beta` is 0, `x` is ignored, even its NaNs."""

def affine_grid(
    theta: Tensor,
    size: int | Sequence[int],
    align_corners: bool | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the grid with which `grid_sample` applies the affine transforms `theta`."""

def all(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return whether every element is nonzero, over `dim` or by default over all elements."""

def allclose(
    a: Tensor, b: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    """Return whether `isclose` is True for every element."""

def amax(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the maximum over `dim`, or NaN if any element is NaN. Ties share the gradient."""

def amin(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the minimum over `dim`, or NaN if any element is NaN. Ties share the gradient."""

def any(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return whether any element is nonzero, over `dim` or by default over all elements."""

def arange(
    start: float = 0,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return the numbers in [start, end) that are `step` apart. `arange(end)` starts at 0."""

def arccos(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse cosine of each element, in radians. Outside [-1, 1] it is NaN."""

def arcsin(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse sine of each element, in radians. Outside [-1, 1] it is NaN."""

def arctan(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse tangent of each element, in radians."""

def arctan2(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse tangent of `a / b`, in the quadrant of the point (x=b, y=a)."""

def arctanh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse hyperbolic tangent of each element."""

def argmax(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the index of the maximum along `dim`, or in the flattened `x` if `dim` is None."""

def argmin(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the index of the minimum along `dim`, or in the flattened `x` if `dim` is None."""

def argsort(
    x: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = True,
    *,
    out: Tensor | None = None,
    axis: int = -1,
) -> Tensor:
    """Return the indices that sort `x` along `dim`. The sort is always stable."""

def argwhere(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the indices of the nonzero elements, as `nonzero` does."""

def asin(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse sine of each element, in radians. Outside [-1, 1] it is NaN."""

def atan(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse tangent of each element, in radians."""

def atan2(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse tangent of `a / b`, in the quadrant of the point (x=b, y=a)."""

def atanh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse hyperbolic tangent of each element."""

def atleast_1d(*tensors: Tensor) -> Any:
    """Return each tensor with leading dimensions of size 1, up to rank 1."""

def atleast_2d(*tensors: Tensor) -> Any:
    """Return each tensor with leading dimensions of size 1, up to rank 2."""

def avg_pool1d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the mean of each sliding window."""

def avg_pool2d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the mean of each sliding window."""

def avg_pool3d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the mean of each sliding window."""

def baddbmm(
    x: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """Return `beta * x + alpha * bmm(batch1, batch2)`. If `beta` is 0, `x` is ignored."""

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
    """Normalise each channel over the batch and the spatial dimensions, then scale and shift."""

def bernoulli(
    x: Tensor, *, generator: Generator | None = None, out: Tensor | None = None
) -> Tensor:
    """Return a tensor whose elements are 1 with the probabilities in `x`, and 0 otherwise."""

def bilinear(
    input1: Tensor,
    input2: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return `input1 @ weight[i] @ input2 + bias[i]` for each output feature `i`."""

def binary_cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    out: Tensor | None = None,
) -> Tensor:
    """Return the binary cross-entropy between the probabilities `x` and `target`."""

def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return the binary cross-entropy of `sigmoid(x)`, computed stably for large logits."""

def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: int = 0, *, out: Tensor | None = None
) -> Tensor:
    """Count the occurrences of each value in a 1-D tensor of non-negative integers."""

def bitwise_and(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the bitwise AND of two integer or bool tensors."""

def bitwise_left_shift(
    a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None
) -> Tensor:
    """Shift each element of `a` left by `b` bits."""

def bitwise_not(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the bitwise NOT of an integer tensor, or the logical NOT of a bool tensor."""

def bitwise_or(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the bitwise OR of two integer or bool tensors."""

def bitwise_right_shift(
    a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None
) -> Tensor:
    """Shift each element of `a` right by `b` bits. The shift is arithmetic: it keeps the sign."""

def bitwise_xor(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the bitwise XOR of two integer or bool tensors."""

def bmm(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Multiply two batches of matrices, of shapes (B, N, K) and (B, K, M)."""

def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return views of the tensors, all broadcast to their common shape."""

def broadcast_to(x: Tensor, size: int | Sequence[int], *, out: Tensor | None = None) -> Tensor:
    """Broadcast `x` to `size`, as a view. This is the same as `expand`."""

def bucketize(
    x: Tensor | float,
    boundaries: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Return the index of each element's bucket, for ascending 1-D `boundaries`."""

def cat(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int = 0
) -> Tensor:
    """Concatenate tensors along `dim`, promoting their dtypes."""

def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, *, out: Tensor | None = None) -> Tensor:
    """Return the `p`-norm distance between each row of `x1` and each row of `x2`."""

def ceil(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Round each element up to an integer value, keeping the dtype."""

def celu(
    x: Tensor, alpha: float = 1.0, inplace: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Return `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

def chunk(x: Tensor, chunks: int, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into at most `chunks` views of equal size. The last may be smaller."""

def clamp(
    x: Tensor,
    min: Tensor | float | None = None,
    max: Tensor | float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Clamp each element to [min, max]. One of the bounds may be None."""

def clamp_max(x: Tensor, max: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Clamp each element to at most `max`. This is `clamp(x, max=max)`."""

def clamp_min(x: Tensor, min: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Clamp each element to at least `min`. This is `clamp(x, min=min)`."""

def clip(
    x: Tensor,
    min: Tensor | float | None = None,
    max: Tensor | float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Clamp each element to [min, max]. One of the bounds may be None."""

def clone(x: Tensor, *, memory_format: MemoryFormat = ..., out: Tensor | None = None) -> Tensor:
    """Return a copy of `x` with its own memory. Gradients flow through the copy."""

def concat(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int = 0
) -> Tensor:
    """Concatenate tensors along `dim`, promoting their dtypes."""

def concatenate(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int = 0
) -> Tensor:
    """Concatenate tensors along `dim`, promoting their dtypes."""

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
    """Convolve `x` with `weight`. As in PyTorch, this is a cross-correlation."""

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
    """Convolve `x` with `weight`. As in PyTorch, this is a cross-correlation."""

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
    """Convolve `x` with `weight`. As in PyTorch, this is a cross-correlation."""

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
    """Apply a transposed convolution, which is the adjoint of a convolution."""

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
    """Apply a transposed convolution, which is the adjoint of a convolution."""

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
    """Apply a transposed convolution, which is the adjoint of a convolution."""

def copysign(a: Tensor, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the magnitudes of `a` with the signs of `b`. A zero has a sign, and NaN has none."""

def cos(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the cosine of each element, which is in radians."""

def cosh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the hyperbolic cosine of each element."""

def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    *,
    reduction: str = "mean",
    out: Tensor | None = None,
) -> Tensor:
    """Return `1 - cosine` where `target` is 1, and `max(cosine - margin, 0)` where it is -1."""

def cosine_similarity(
    x1: Tensor,
    x2: Tensor,
    dim: int = 1,
    eps: float = 1e-08,
    *,
    out: Tensor | None = None,
    axis: int = 1,
) -> Tensor:
    """Return the cosine of the angle between vectors along `dim`. Norms are clamped to `eps`."""

def count_nonzero(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
) -> Tensor:
    """Count the nonzero elements, over `dim` or by default over all elements."""

def cross(
    a: Tensor,
    b: Tensor,
    dim: int | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """Return the cross product along `dim`, which defaults to the first dimension of size 3."""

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
    """Return the cross-entropy loss between the logits `x` and `target`."""

def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the CTC loss: minus the log-probability of all alignments of each target."""

def cummax(x: Tensor, dim: int) -> Selected:
    """Return the running maximum along `dim`, as (values, indices). Ties give the last index."""

def cummin(x: Tensor, dim: int) -> Selected:
    """Return the running minimum along `dim`, as (values, indices). Ties give the last index."""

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
    """Return the cumulative product along `axis`. The arguments are those of `cumsum`."""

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
    """Return the cumulative sum along `axis`, or of the flattened `x` if `axis` is None."""

def deg2rad(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Convert angles from degrees to radians."""

def det(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the determinant of each square matrix in the last two dimensions."""

def diag(x: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Build a matrix with a 1-D `x` on a diagonal, or copy a diagonal out of a 2-D `x`."""

def diag_embed(
    x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1, *, out: Tensor | None = None
) -> Tensor:
    """Build matrices in `dim1` and `dim2`, with the last dimension of `x` on a diagonal."""

def diagonal(
    x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, *, out: Tensor | None = None
) -> Tensor:
    """Return a view of a diagonal of `dim1` and `dim2`, which becomes the last dimension."""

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
    """Return the `n`-th forward difference along `dim`. The first is `x[i + 1] - x[i]`."""

def div(
    a: Tensor | float,
    b: Tensor | float,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return `a / b`, elementwise. Integer operands give a floating result by default."""

def divide(
    a: Tensor | float,
    b: Tensor | float,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return `a / b`, elementwise. Integer operands give a floating result by default."""

def dot(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the dot product of two 1-D tensors."""

def dropout(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Zero each element with probability `p`, and scale the others by `1 / (1 - p)`."""

def dropout1d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Zero whole channels with probability `p`, and scale the others by `1 / (1 - p)`."""

def dropout2d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Zero whole channels with probability `p`, and scale the others by `1 / (1 - p)`."""

def dropout3d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Zero whole channels with probability `p`, and scale the others by `1 / (1 - p)`."""

def einsum(equation: str, *operands: Tensor, out: Tensor | None = None) -> Tensor:
    """Sum products of the operands' elements, as `equation` specifies in Einstein notation."""

def elu(
    x: Tensor, alpha: float = 1.0, inplace: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Look up the rows of `weight` at the indices `x`. The row `padding_idx` gets no gradient."""

def embedding_bag(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the "sum", "mean" or "max" of the embeddings in each bag. An empty bag gives zeros."""

def empty(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of the given size, filled with zeros."""

def empty_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of zeros with the shape and by default the dtype of `x`."""

def eq(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a == b`."""

def equal(a: Tensor, b: Tensor) -> bool:
    """Return whether `a` and `b` have the same shape and equal elements."""

def erf(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the error function of each element."""

def erfc(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the complementary error function `1 - erf(x)`, computed accurately for large `x`."""

def erfinv(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse error function of each element. It is NaN outside [-1, 1]."""

def exp(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return e raised to the power of each element."""

def exp2(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `2 ** x`, elementwise."""

def expm1(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `exp(x) - 1`, computed accurately for `x` near zero."""

def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return an `n` by `m` matrix with ones on its diagonal. `m` defaults to `n`."""

def flatten(
    x: Tensor,
    start_dim: int = 0,
    end_dim: int = -1,
    *,
    out: Tensor | None = None,
    start_axis: int = 0,
    stop_axis: int = -1,
) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim`, inclusive, into one."""

def flip(x: Tensor, *dims: int | Sequence[int], out: Tensor | None = None) -> Tensor:
    """Return a copy of `x` with the order of its elements reversed along `dims`."""

def floor(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Round each element down to an integer value, keeping the dtype."""

def floor_divide(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `a / b` rounded toward negative infinity. Integer division by zero raises."""

def fmod(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the remainder of `a / b` with the sign of `a`, like C's `fmod`."""

def fold(
    x: Tensor,
    output_size: int | Sequence[int],
    kernel_size: int | Sequence[int],
    dilation: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    stride: int | Sequence[int] = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Sum patches, laid out as `unfold` gives them, into images of `output_size`."""

def full(
    size: int | Sequence[int],
    fill_value: float,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor filled with `fill_value`, whose type determines the default dtype."""

def full_like(
    x: Tensor,
    fill_value: float,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor filled with `fill_value`, with the shape and by default the dtype of `x`."""

def gather(x: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Gather elements along `dim`. For `dim=1`, `result[i][j] = x[i][index[i][j]]`."""

def ge(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a >= b`."""

def gelu(x: Tensor, approximate: str = "none", *, out: Tensor | None = None) -> Tensor:
    """Return `x * Phi(x)`, where `Phi` is the CDF of the standard normal distribution."""

def glu(x: Tensor, dim: int = -1, *, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """Split `x` into halves `a` and `b` along `dim`, and return `a * sigmoid(b)`."""

def greater(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a > b`."""

def greater_equal(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a >= b`."""

def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Interpolate the images `x` at the points of `grid`, whose coordinates run from -1 to 1."""

def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Split each sample's channels into groups, normalise each group, then scale and shift."""

def gt(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a > b`."""

def gumbel_softmax(
    logits: Tensor,
    tau: float = 1.0,
    hard: bool = False,
    *,
    dim: int = -1,
    out: Tensor | None = None,
    axis: int = -1,
) -> Tensor:
    """Sample from the Gumbel-softmax distribution with the temperature `tau`."""

def hann_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a Hann window. A `periodic` one omits the last point of a symmetric window."""

def hardsigmoid(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Return `relu6(x + 3) / 6`, a piecewise linear approximation of the sigmoid."""

def hardswish(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Return `x * hardsigmoid(x)`, elementwise."""

def hardtanh(
    x: Tensor,
    min_val: float = -1.0,
    max_val: float = 1.0,
    inplace: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Clamp `x` to [min_val, max_val]. The gradient is 0 at both bounds."""

def histc(
    x: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None
) -> Tensor:
    """Count the elements in each of `bins` equal intervals from `min` to `max`."""

def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Concatenate tensors along dimension 1, or along dimension 0 if they are 1-D."""

def huber_loss(
    x: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the Huber loss, which is quadratic for errors below `delta` and linear above."""

def index_add(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *,
    alpha: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """Return a copy of `x` with the slices of `alpha * source` added at `index` along `dim`."""

def index_copy(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """Return a copy of `x` with the slices of `source` written at `index` along `dim`."""

def index_fill(
    x: Tensor, dim: int, index: Tensor, value: Tensor | float, *, out: Tensor | None = None
) -> Tensor:
    """Return a copy of `x` with the slices at `index` along `dim` filled with `value`."""

def index_put(
    x: Tensor,
    indices: Sequence[Tensor],
    values: Tensor,
    accumulate: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return a copy of `x` after `x[indices] = values`. With `accumulate`, the values are added."""

def index_select(x: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the slices of `x` along `dim` that the 1-D tensor `index` selects."""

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
    """Normalise each channel of each sample over its spatial dimensions, then scale and shift."""

def interpolate(
    x: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Resize the spatial dimensions of a (batch, channels, *spatial) tensor."""

def inverse(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the inverse of each square matrix. A singular matrix is treated as in `solve`."""

def isclose(
    a: Tensor,
    b: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return a bool tensor that is True where `abs(a - b) <= atol + rtol * abs(b)`."""

def isfinite(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `x` is neither NaN nor infinite."""

def isin(
    elements: Tensor | float,
    test_elements: Tensor | float,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Return whether each of `elements` occurs in `test_elements`, or with `invert` does not."""

def isinf(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `x` is positive or negative infinity."""

def isnan(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `x` is NaN."""

def kl_div(
    x: Tensor,
    target: Tensor,
    *,
    reduction: str = "mean",
    log_target: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Return the Kullback-Leibler loss `target * (log(target) - x)` of log-probabilities `x`."""

def l1_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", out: Tensor | None = None
) -> Tensor:
    """Return the absolute error `abs(x - target)`, reduced by `reduction`."""

def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Normalise over the last dimensions, which have `normalized_shape`, then scale and shift."""

def le(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a <= b`."""

def leaky_relu(
    x: Tensor, negative_slope: float = 0.01, inplace: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Return `x` where it is positive, and `negative_slope * x` elsewhere."""

def lerp(x: Tensor, end: Tensor, weight: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Interpolate linearly from `x` to `end`: return `x + weight * (end - x)`."""

def less(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a < b`."""

def less_equal(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a <= b`."""

def lgamma(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the logarithm of the absolute value of the gamma function, elementwise."""

def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None
) -> Tensor:
    """Return `x @ weight.T + bias`, where `weight` is (out_features, in_features)."""

def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return `steps` evenly spaced numbers from `start` to `end`, including both."""

def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 0.0001,
    beta: float = 0.75,
    k: float = 1.0,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Divide `x` by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""

def log(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the natural logarithm of each element. Zero gives -inf, and a negative gives NaN."""

def log10(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the base-10 logarithm of each element."""

def log1p(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `log(1 + x)`, computed accurately for `x` near zero."""

def log2(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the base-2 logarithm of each element."""

def log_softmax(
    x: Tensor,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """Return `log(softmax(x))` along `dim`, computed so that it does not underflow."""

def logaddexp(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `log(exp(a) + exp(b))`, computed so that large inputs do not overflow."""

def logdet(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the logarithm of each matrix's determinant, or NaN if that is negative."""

def logical_and(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where both `a` and `b` are nonzero."""

def logical_not(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `x` is zero."""

def logical_or(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a` or `b` is nonzero."""

def logical_xor(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where exactly one of `a` and `b` is nonzero."""

def logit(x: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """Return `log(x / (1 - x))`, the inverse of `sigmoid`. `eps` clamps `x` to [eps, 1 - eps]."""

def logsigmoid(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `log(sigmoid(x))`, computed so that large inputs do not overflow."""

def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return `base` to the power of `steps` evenly spaced exponents from `start` to `end`."""

def logsumexp(
    x: Tensor,
    dim: int | Sequence[int],
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return `log(sum(exp(x)))` over `dim`, computed so that large inputs do not overflow."""

def lt(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a < b`."""

def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    *,
    reduction: str = "mean",
    out: Tensor | None = None,
) -> Tensor:
    """Return `max(margin - target * (input1 - input2), 0)`, for a `target` of 1 or -1."""

def masked_fill(
    x: Tensor, mask: Tensor, value: Tensor | float, *, out: Tensor | None = None
) -> Tensor:
    """Return a copy of `x` with `value` wherever the broadcast `mask` is True."""

def masked_scatter(x: Tensor, mask: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a copy of `x` that has the elements of `source`, in order, where `mask` is True."""

def masked_select(x: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return a 1-D tensor of the elements of `x` where `mask` is True. The two broadcast."""

def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Multiply matrices in the last two dimensions, broadcasting the batch dimensions."""

def max(
    x: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    axis: int | Tensor | None = None,
    keepdims: bool = False,
) -> Any:
    """Return the maximum of all elements, or with `dim` the (values, indices) along it."""

def max_pool1d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each sliding window. A window that holds a NaN gives NaN."""

def max_pool2d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each sliding window. A window that holds a NaN gives NaN."""

def max_pool3d(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each sliding window. A window that holds a NaN gives NaN."""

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
    """Invert max pooling: put each value at its index in a tensor of zeros."""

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
    """Invert max pooling: put each value at its index in a tensor of zeros."""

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
    """Invert max pooling: put each value at its index in a tensor of zeros."""

def maximum(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the elementwise maximum of `a` and `b`, which is NaN where either is NaN."""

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
    """Return the mean over `dim`, by default over all elements. The mean of nothing is NaN."""

def median(
    x: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    axis: int | None = None,
    keepdims: bool = False,
) -> Any:
    """Return the median of all elements, or with `dim` the (values, indices) along it."""

def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = "ij"
) -> tuple[Tensor, ...]:
    """Return coordinate grids: each 1-D tensor, broadcast along the dimensions of the others."""

def min(
    x: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    axis: int | Tensor | None = None,
    keepdims: bool = False,
) -> Any:
    """Return the minimum of all elements, or with `dim` the (values, indices) along it."""

def minimum(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the elementwise minimum of `a` and `b`, which is NaN where either is NaN."""

def mish(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Return `x * tanh(softplus(x))`, elementwise."""

def mm(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Multiply two matrices. Use `matmul` for batches or broadcasting."""

def moveaxis(
    x: Tensor,
    source: int | Sequence[int],
    destination: int | Sequence[int],
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return a view with the dimensions `source` moved to the positions `destination`."""

def movedim(
    x: Tensor,
    source: int | Sequence[int],
    destination: int | Sequence[int],
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return a view with the dimensions `source` moved to the positions `destination`."""

def mse_loss(
    x: Tensor, target: Tensor, *, reduction: str = "mean", out: Tensor | None = None
) -> Tensor:
    """Return the squared error `(x - target) ** 2`, reduced by `reduction`."""

def mul(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `a * b`, elementwise, with broadcasting and type promotion."""

def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Compute `nn.MultiheadAttention` with the given weights, on (length, batch, features) inputs."""

def multinomial(
    x: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Sample `num_samples` indices from each row of `x`, in proportion to its weights."""

def multiply(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `a * b`, elementwise, with broadcasting and type promotion."""

def mv(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Multiply the matrix `a` by the vector `b`."""

def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Replace NaN with `nan`, infinity with `posinf`, and negative infinity with `neginf`."""

def nanmean(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the mean over `dim` of the elements that are not NaN."""

def nansum(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the sum over `dim` of the elements that are not NaN."""

def narrow(x: Tensor, dim: int, start: int, length: int, *, out: Tensor | None = None) -> Tensor:
    """Return a view of the `length` slices along `dim` that begin at `start`."""

def ne(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a != b`."""

def neg(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `-x`, elementwise."""

def negative(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `-x`, elementwise."""

def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    out: Tensor | None = None,
) -> Tensor:
    """Return the negative log-likelihood loss of the log-probabilities `x`."""

def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """Return the indices of the nonzero elements, as a tensor of shape (count, x.ndim)."""

def norm(
    x: Tensor,
    p: float | str | None = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the vector `p`-norm over `dim`, by default over all elements. "fro" means `p=2`."""

def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: int | Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return random numbers from normal distributions with the given means and deviations."""

def normalize(
    x: Tensor,
    p: float = 2,
    dim: int | Sequence[int] = 1,
    eps: float = 1e-12,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] = 1,
) -> Tensor:
    """Divide `x` by its `p`-norm along `dim`. The norm is clamped to at least `eps`."""

def not_equal(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return a bool tensor that is True where `a != b`."""

def one_hot(x: Tensor, num_classes: int = -1, *, out: Tensor | None = None) -> Tensor:
    """Return the int64 one-hot encoding of the class indices `x`, along a new last dimension."""

def ones(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of the given size, filled with ones."""

def ones_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of ones with the shape and by default the dtype of `x`."""

def outer(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the outer product of two 1-D tensors."""

def pad(
    x: Tensor,
    pad: int | Sequence[int],
    mode: str = "constant",
    value: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Pad `x`. `pad` holds (before, after) pairs, starting from the last dimension."""

def pairwise_distance(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    eps: float = 1e-06,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the `p`-norm of `x1 - x2 + eps` along the last dimension."""

def permute(x: Tensor, *dims: int | Sequence[int], out: Tensor | None = None) -> Tensor:
    """Return a view with the dimensions in the order `dims`."""

def pixel_shuffle(x: Tensor, upscale_factor: int, *, out: Tensor | None = None) -> Tensor:
    """Rearrange (..., C * r * r, H, W) into (..., C, H * r, W * r), for `r = upscale_factor`."""

def pixel_unshuffle(x: Tensor, downscale_factor: int, *, out: Tensor | None = None) -> Tensor:
    """Rearrange (..., C, H * r, W * r) into (..., C * r * r, H, W), undoing `pixel_shuffle`."""

def pow(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Raise `a` to the power `b`. For integers, a negative power is rounded toward zero."""

def prelu(x: Tensor, weight: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Apply `leaky_relu` with the slopes in `weight`: a single slope, or one per channel."""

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
    """Return the product over `dim`, by default of all elements. Integers and bools give int64."""

def quantile(
    x: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tensor:
    """Return the quantiles `q` along `dim`, by default of all elements. Any NaN gives NaN."""

def rad2deg(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Convert angles from radians to degrees."""

def rand(
    *size: int | Sequence[int],
    generator: Generator | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of random numbers that are uniform in [0, 1)."""

def rand_like(
    x: Tensor,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return uniform random numbers in [0, 1), with the shape and by default the dtype of `x`."""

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
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return random integers that are uniform in [low, high). `randint(high, size)` starts at 0."""

def randint_like(
    x: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return random integers in [low, high), with the shape and by default the dtype of `x`."""

def randn(
    *size: int | Sequence[int],
    generator: Generator | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of random numbers from the standard normal distribution."""

def randn_like(
    x: Tensor,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return standard normal random numbers, with the shape and by default the dtype of `x`."""

def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a random permutation of the integers from 0 to `n - 1`."""

def ravel(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the elements of `x` as a contiguous 1-D tensor, which is a view if `x` allows."""

def reciprocal(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `1 / x`, elementwise."""

def relu(x: Tensor | float, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Return `max(x, 0)`, elementwise. NaN stays NaN."""

def relu6(
    x: Tensor | float, threshold: float = 6.0, inplace: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Clamp `x` to [0, threshold]. NaN stays NaN, and the gradient is 0 at both corners."""

def remainder(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the remainder of `a / b` with the sign of `b`, like Python's `%`."""

def repeat_interleave(
    x: Tensor,
    repeats: Tensor | float,
    dim: int | None = None,
    *,
    output_size: int | None = None,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim` consecutively, or each element if `dim` is None."""

def reshape(x: Tensor, *shape: int | Sequence[int], out: Tensor | None = None) -> Tensor:
    """Return `x` with a new shape, as a view if its strides allow and else as a copy."""

def rms_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Divide by the root mean square over the last dimensions, then multiply by `weight`."""

def roll(
    x: Tensor,
    shifts: int | Sequence[int],
    dims: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Shift the elements of `x` cyclically along `dims`, or in the flattened `x` by default."""

def rot90(
    x: Tensor, k: int = 1, dims: int | Sequence[int] = ..., *, out: Tensor | None = None
) -> Tensor:
    """Rotate `x` by `k` quarter turns, from the first of the two `dims` towards the second."""

def round(x: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Round each element to `decimals` decimal places. Ties round to the even neighbour."""

def rsqrt(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `1 / sqrt(x)`, elementwise."""

def scale(
    x: Tensor,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return `x * scale + bias`, or `(x + bias) * scale` if `bias_after_scale` is False."""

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
    """Return `softmax(query @ key.mT * scale + attn_mask) @ value`."""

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
    """Return a copy of `x` with some elements, or some rows, replaced."""

def scatter_add(
    x: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """Return a copy of `x` with `src` added at `index` along `dim`. Repeated indices add up."""

def scatter_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """Return a copy of `x` in which the elements of `src` are reduced at `index` along `dim`."""

def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor | float,
    *,
    right: bool = False,
    side: str | None = None,
    out_int32: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Return the indices at which to insert `values` to keep `sorted_sequence` ascending."""

def select(x: Tensor, dim: int, index: int, *, out: Tensor | None = None) -> Tensor:
    """Return a view of the slice at `index` along `dim`, with that dimension removed."""

def selu(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Apply the scaled `elu` whose constants preserve a mean of 0 and a variance of 1."""

def sigmoid(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the logistic function `1 / (1 + exp(-x))`, elementwise."""

def sign(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the sign of each element as -1, 0 or 1. NaN stays NaN."""

def silu(x: Tensor, inplace: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Return `x * sigmoid(x)`, elementwise. This activation is also known as swish."""

def sin(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the sine of each element, which is in radians."""

def sinc(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `sin(pi * x) / (pi * x)`, elementwise, which is 1 at 0."""

def sinh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the hyperbolic sine of each element."""

def slogdet(x: Tensor) -> SignAndLogDet:
    """Return the sign of each matrix's determinant, and the logarithm of its absolute value."""

def smooth_l1_loss(
    x: Tensor,
    target: Tensor,
    *,
    reduction: str = "mean",
    beta: float = 1.0,
    out: Tensor | None = None,
) -> Tensor:
    """Return the Huber loss with `delta=beta`, divided by `beta`. For `beta=0` it is `l1_loss`."""

def softmax(
    x: Tensor,
    dim: int | None = None,
    dtype: DType | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """Return `exp(x) / sum(exp(x))` along `dim`. If `dtype` is given, `x` is cast to it first."""

def softplus(
    x: Tensor, beta: float = 1.0, threshold: float = 20.0, *, out: Tensor | None = None
) -> Tensor:
    """Return `log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x > threshold`."""

def softsign(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `x / (1 + abs(x))`, elementwise."""

def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """Return `X` such that `A @ X = B`, or `X @ A = B` if `left` is False. `B` may hold vectors."""

def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Solve `A @ X = B`, or `X @ A = B` if `left` is False, reading one triangle of `A`."""

def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True, *, axis: int = -1
) -> Selected:
    """Sort `x` along `dim`, and return (values, indices). The sort is always stable."""

def split(
    x: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0, *, axis: int = 0
) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into views."""

def split_with_sizes(
    x: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0, *, axis: int = 0
) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into views."""

def sqrt(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the square root of each element. A negative element gives NaN."""

def square(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return `x * x`, elementwise."""

def squeeze(
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    *,
    out: Tensor | None = None,
    axis: int | Sequence[int] | None = None,
) -> Tensor:
    """Return a view without the dimensions of size 1, or without only those listed in `dim`."""

def stack(
    tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None, axis: int = 0
) -> Tensor:
    """Stack tensors of the same shape along a new dimension `dim`."""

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
    """Return the standard deviation over `dim`. This is the square root of `var`."""

def std_mean(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    axis: int | Sequence[int] | bool | None = None,
    keepdims: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the standard deviation and the mean. The arguments are those of `std`."""

def sub(
    a: Tensor | float, b: Tensor | float, alpha: float = 1, *, out: Tensor | None = None
) -> Tensor:
    """Return `a - alpha * b`, elementwise, with broadcasting and type promotion."""

def subtract(
    a: Tensor | float, b: Tensor | float, alpha: float = 1, *, out: Tensor | None = None
) -> Tensor:
    """Return `a - alpha * b`, elementwise, with broadcasting and type promotion."""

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
    """Return the sum over `dim`, by default over all elements. Integers and bools give int64."""

def swapaxes(x: Tensor, dim0: int, dim1: int, *, out: Tensor | None = None) -> Tensor:
    """Return a view with the dimensions `dim0` and `dim1` swapped."""

def swapdims(x: Tensor, dim0: int, dim1: int, *, out: Tensor | None = None) -> Tensor:
    """Return a view with the dimensions `dim0` and `dim1` swapped."""

def t(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the transpose of a matrix as a view. A 0-D or 1-D tensor is unchanged."""

def take(x: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Return the elements of the flattened `x` at `index`, in the shape of `index`."""

def take_along_dim(
    x: Tensor,
    indices: Tensor,
    dim: int | None = None,
    *,
    out: Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """Gather elements along `dim`, broadcasting `x` and `indices` in the other dimensions."""

def tan(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the tangent of each element, which is in radians."""

def tanh(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return the hyperbolic tangent of each element."""

def tensor_split(
    x: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0, *, axis: int = 0
) -> tuple[Tensor, ...]:
    """Split `x` along `dim` into views: a given number of nearly equal ones, or at some indices."""

def tensordot(
    a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2, *, out: Tensor | None = None
) -> Tensor:
    """Sum the products of `a` and `b` over the last `dims` dimensions of `a` and the first of `b`."""

def threshold(
    x: Tensor, threshold: float, value: float, inplace: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Return `value` where `x <= threshold`, and `x` elsewhere."""

def tile(x: Tensor, *dims: int | Sequence[int], out: Tensor | None = None) -> Tensor:
    """Tile `x` like `repeat`, but treat missing counts for the leading dimensions as 1."""

def topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, *, axis: int = -1
) -> Selected:
    """Return the `k` largest or smallest elements along `dim`, sorted, as (values, indices)."""

def transpose(x: Tensor, dim0: int, dim1: int, *, out: Tensor | None = None) -> Tensor:
    """Return a view with the dimensions `dim0` and `dim1` swapped."""

def tril(x: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Return the lower triangle of the last two dimensions, with zeros above it."""

def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-06,
    swap: bool = False,
    *,
    reduction: str = "mean",
    out: Tensor | None = None,
) -> Tensor:
    """Return `max(d(anchor, positive) - d(anchor, negative) + margin, 0)`, for the `p`-norm `d`."""

def triu(x: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Return the upper triangle of the last two dimensions, with zeros below it."""

def true_divide(
    a: Tensor | float,
    b: Tensor | float,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return `a / b`, elementwise. Integer operands give a floating result by default."""

def trunc(x: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Round each element toward zero, keeping the dtype."""

def unbind(x: Tensor, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Return a view of each slice along `dim`, with that dimension removed."""

def unflatten(
    x: Tensor, dim: int, sizes: int | Sequence[int], *, out: Tensor | None = None
) -> Tensor:
    """Split the dimension `dim` into several with the given sizes, one of which may be -1."""

def unfold(
    x: Tensor,
    kernel_size: int | Sequence[int],
    dilation: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    stride: int | Sequence[int] = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the sliding patches of (N, C, H, W) images, as (N, C * kernel elements, patches)."""

def unique(
    x: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    axis: int | None = None,
) -> Any:
    """Return the distinct elements of `x` in ascending order, whatever `sorted` is."""

def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    axis: int | None = None,
) -> Any:
    """Return one element of each run of equal elements. The options are those of `unique`."""

def unsqueeze(x: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """Return a view with a new dimension of size 1 at `dim`."""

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
    """Return the variance over `dim`, by default over all elements."""

def var_mean(
    x: Tensor,
    dim: int | Sequence[int] | bool | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    axis: int | Sequence[int] | bool | None = None,
    keepdims: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the variance and the mean. The arguments are those of `var`."""

def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Concatenate tensors along dimension 0, treating a 1-D tensor as a row."""

def where(
    condition: Tensor,
    a: Tensor | float | None = None,
    b: Tensor | float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Select elements from `a` where `condition` is True, and from `b` elsewhere."""

def xlogy(a: Tensor | float, b: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Return `a * log(b)`, elementwise, which is 0 where `a` is 0 unless `b` is NaN."""

def zeros(
    *size: int | Sequence[int],
    dtype: DType | None = None,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of the given size, filled with zeros."""

def zeros_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    memory_format: MemoryFormat = ...,
    out: Tensor | None = None,
    requires_grad: bool = False,
    device: Device | str | None = None,
    layout: TensorLayout | None = None,
    pin_memory: bool = False,
) -> Tensor:
    """Return a tensor of zeros with the shape and by default the dtype of `x`."""
