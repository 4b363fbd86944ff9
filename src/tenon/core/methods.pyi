# Derived from the op table by `make derive`. Do not edit.

import builtins
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tenon._runtime import TensorBase
from tenon.autograd.hooks import RemovableHandle
from tenon.core.device import Device, MemoryFormat
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.ops.generator import Generator
from tenon.ops.reductions import Selected

class Methods(TensorBase):
    @property
    def T(self) -> Tensor:
        """This tensor with its axes in reverse order."""
    def __abs__(self) -> Tensor: ...
    def __add__(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor: ...
    def __and__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __eq__(self, other: Any) -> Tensor: ...  # type: ignore[override]
    def __floordiv__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __ge__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __getitem__(self, index: Any) -> Tensor: ...
    def __gt__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __iadd__(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor: ...
    def __iand__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __ifloordiv__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __ilshift__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __imod__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __imul__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __invert__(self) -> Tensor: ...
    def __ior__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __ipow__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __irshift__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __isub__(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor: ...
    def __itruediv__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __ixor__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __le__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __lshift__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __lt__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __matmul__(self, b: Tensor) -> Tensor: ...
    def __mod__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __mul__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __ne__(self, other: Any) -> Tensor: ...  # type: ignore[override]
    def __neg__(self) -> Tensor: ...
    def __or__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __pos__(self) -> Tensor: ...
    def __pow__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __radd__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rand__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rfloordiv__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rlshift__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rmatmul__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rmod__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rmul__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __ror__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rpow__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rrshift__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rshift__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __rsub__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rtruediv__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __rxor__(self, other: Tensor | builtins.float) -> Tensor: ...
    def __setitem__(self, index: Any, value: Any) -> None: ...
    def __sub__(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor: ...
    def __truediv__(self, b: Tensor | builtins.float) -> Tensor: ...
    def __xor__(self, b: Tensor | builtins.float) -> Tensor: ...
    def abs(self) -> Tensor:
        """The magnitude of `x`."""
    def abs_(self) -> Tensor:
        """`abs`, in place."""
    def absolute(self) -> Tensor:
        """The magnitude of `x`."""
    def absolute_(self) -> Tensor:
        """`abs`, in place."""
    def acos(self) -> Tensor:
        """The inverse cosine."""
    def acos_(self) -> Tensor:
        """`acos`, in place."""
    def add(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`a + alpha * b`."""
    def add_(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`add`, in place."""
    def addcdiv(self, tensor1: Tensor, tensor2: Tensor, *, value: builtins.float = 1) -> Tensor:
        """`x + value * tensor1 / tensor2`."""
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *, value: builtins.float = 1) -> Tensor:
        """`addcdiv`, in place."""
    def addcmul(self, tensor1: Tensor, tensor2: Tensor, *, value: builtins.float = 1) -> Tensor:
        """`x + value * tensor1 * tensor2`."""
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *, value: builtins.float = 1) -> Tensor:
        """`addcmul`, in place."""
    def addmm(
        self, mat1: Tensor, mat2: Tensor, *, beta: builtins.float = 1, alpha: builtins.float = 1
    ) -> Tensor:
        """`beta * x + alpha * mat1 @ mat2`. With a `beta` of 0, `x` is not read."""
    def all(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Whether every element is nonzero, over some axes or all."""
    def allclose(
        self,
        b: Tensor,
        rtol: builtins.float = 1e-05,
        atol: builtins.float = 1e-08,
        equal_nan: builtins.bool = False,
    ) -> builtins.bool:
        """Whether `isclose` holds everywhere."""
    def amax(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The greatest element over some axes, or NaN if there is one. Ties share the gradient."""
    def amin(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The least element over some axes, or NaN if there is one. Ties share the gradient."""
    def any(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Whether any element is nonzero, over some axes or all."""
    def arccos(self) -> Tensor:
        """The inverse cosine."""
    def arccos_(self) -> Tensor:
        """`acos`, in place."""
    def arcsin(self) -> Tensor:
        """The inverse sine."""
    def arcsin_(self) -> Tensor:
        """`asin`, in place."""
    def arctan(self) -> Tensor:
        """The inverse tangent."""
    def arctan2(self, b: Tensor | builtins.float) -> Tensor:
        """The angle of the point (b, a)."""
    def arctan2_(self, b: Tensor | builtins.float) -> Tensor:
        """`atan2`, in place."""
    def arctan_(self) -> Tensor:
        """`atan`, in place."""
    def arctanh(self) -> Tensor:
        """The inverse hyperbolic tangent."""
    def arctanh_(self) -> Tensor:
        """`atanh`, in place."""
    def argmax(
        self,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The place of the first greatest element along an axis, or in `x` as if flat."""
    def argmin(
        self,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The place of the first least element along an axis, or in `x` as if flat."""
    def argsort(
        self,
        dim: builtins.int = -1,
        descending: builtins.bool = False,
        stable: builtins.bool = True,
        *,
        axis: builtins.int = -1,
    ) -> Tensor:
        """The places along an axis that put `x` in order."""
    def asin(self) -> Tensor:
        """The inverse sine."""
    def asin_(self) -> Tensor:
        """`asin`, in place."""
    def atan(self) -> Tensor:
        """The inverse tangent."""
    def atan2(self, b: Tensor | builtins.float) -> Tensor:
        """The angle of the point (b, a)."""
    def atan2_(self, b: Tensor | builtins.float) -> Tensor:
        """`atan2`, in place."""
    def atan_(self) -> Tensor:
        """`atan`, in place."""
    def atanh(self) -> Tensor:
        """The inverse hyperbolic tangent."""
    def atanh_(self) -> Tensor:
        """`atanh`, in place."""
    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Tensor | Iterable[Tensor] | None = None,
    ) -> None:
        """Add the gradient of this tensor to the `grad` of every leaf that it depends on."""
    def bernoulli(self, *, generator: Generator | None = None) -> Tensor:
        """1 with the probabilities `x`, and otherwise 0."""
    def bernoulli_(
        self, p: Tensor | builtins.float = 0.5, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill with 1 at the probability `p`, and otherwise with 0."""
    def bfloat16(self) -> Tensor:
        """This tensor as bfloat16."""
    def bincount(self, weights: Tensor | None = None, minlength: builtins.int = 0) -> Tensor:
        """For each integer from 0, how often the vector `x` has it, or the sum of its `weights`."""
    def bitwise_and(self, b: Tensor | builtins.float) -> Tensor:
        """The bits that both have."""
    def bitwise_and_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_and`, in place."""
    def bitwise_left_shift(self, b: Tensor | builtins.float) -> Tensor:
        """`a` shifted up by `b` bits."""
    def bitwise_left_shift_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_left_shift`, in place."""
    def bitwise_not(self) -> Tensor:
        """The bits that `x` lacks."""
    def bitwise_not_(self) -> Tensor:
        """`bitwise_not`, in place."""
    def bitwise_or(self, b: Tensor | builtins.float) -> Tensor:
        """The bits that either has."""
    def bitwise_or_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_or`, in place."""
    def bitwise_right_shift(self, b: Tensor | builtins.float) -> Tensor:
        """`a` shifted down by `b` bits, keeping its sign."""
    def bitwise_right_shift_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_right_shift`, in place."""
    def bitwise_xor(self, b: Tensor | builtins.float) -> Tensor:
        """The bits that exactly one has."""
    def bitwise_xor_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_xor`, in place."""
    def bmm(self, b: Tensor) -> Tensor:
        """The products of two batches of matrices."""
    def bool(self) -> Tensor:
        """This tensor as bool."""
    def broadcast_to(self, size: builtins.int | Sequence[builtins.int]) -> Tensor:
        """The same as `expand`."""
    def byte(self) -> Tensor:
        """This tensor as uint8."""
    def ceil(self) -> Tensor:
        """`x` rounded up."""
    def ceil_(self) -> Tensor:
        """`ceil`, in place."""
    def char(self) -> Tensor:
        """This tensor as int8."""
    def chunk(
        self, chunks: builtins.int, dim: builtins.int = 0, *, axis: builtins.int = 0
    ) -> tuple[Tensor, ...]:
        """`split` into at most `chunks` pieces."""
    def clamp(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """`x` held within [min, max]. NaN stays NaN, and the gradient passes at the bounds."""
    def clamp_(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """`clamp`, in place."""
    def clamp_max(self, max: Tensor | builtins.float) -> Tensor:
        """`clamp` from above."""
    def clamp_max_(self, max: Tensor | builtins.float) -> Tensor:
        """`clamp_max`, in place."""
    def clamp_min(self, min: Tensor | builtins.float) -> Tensor:
        """`clamp` from below."""
    def clamp_min_(self, min: Tensor | builtins.float) -> Tensor:
        """`clamp_min`, in place."""
    def clip(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """`x` held within [min, max]. NaN stays NaN, and the gradient passes at the bounds."""
    def clip_(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """`clamp`, in place."""
    def clone(self, *, memory_format: MemoryFormat = ...) -> Tensor:
        """A copy of `x`, through which gradients flow."""
    def contiguous(self, memory_format: MemoryFormat = ...) -> Tensor:
        """`x` itself if it is dense in that order, or else a copy that is."""
    def copy_(self, source: Tensor | builtins.float, non_blocking: builtins.bool = False) -> Tensor:
        """Write `source`, broadcast and converted, into `x`."""
    def cos(self) -> Tensor:
        """The cosine."""
    def cos_(self) -> Tensor:
        """`cos`, in place."""
    def cosh(self) -> Tensor:
        """The hyperbolic cosine."""
    def cosh_(self) -> Tensor:
        """`cosh`, in place."""
    def count_nonzero(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """The number of nonzero elements, over some axes or all."""
    def cpu(self) -> Tensor:
        """This tensor if it is on the CPU, or else a copy there."""
    def cross(
        self, b: Tensor, dim: builtins.int | None = None, *, axis: builtins.int | None = None
    ) -> Tensor:
        """The cross product of the vectors along `dim`, by default the first axis of size 3."""
    def cuda(self, device: Device | str = "cuda", non_blocking: builtins.bool = False) -> Tensor:
        """This tensor if it is on the GPU, or else a copy there."""
    def cumprod(
        self,
        axis: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        exclusive: builtins.bool = False,
        reverse: builtins.bool = False,
        dim: builtins.int | None = None,
    ) -> Tensor:
        """Running products, with the arguments of `cumsum`."""
    def cumprod_(
        self,
        axis: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        exclusive: builtins.bool = False,
        reverse: builtins.bool = False,
        dim: builtins.int | None = None,
    ) -> Tensor:
        """`cumprod`, in place."""
    def cumsum(
        self,
        axis: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        exclusive: builtins.bool = False,
        reverse: builtins.bool = False,
        dim: builtins.int | None = None,
    ) -> Tensor:
        """Running sums along `axis`, or of `x` as if flat. A tensor with no axes gives a vector."""
    def cumsum_(
        self,
        axis: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        exclusive: builtins.bool = False,
        reverse: builtins.bool = False,
        dim: builtins.int | None = None,
    ) -> Tensor:
        """`cumsum`, in place."""
    def diag(self, diagonal: builtins.int = 0) -> Tensor:
        """The matrix that has a vector on a diagonal, or a copy of a matrix's diagonal."""
    def diagonal(
        self, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1
    ) -> Tensor:
        """A view of a diagonal of two axes, which becomes the last axis."""
    def diff(
        self,
        n: builtins.int = 1,
        dim: builtins.int = -1,
        prepend: Tensor | None = None,
        append: Tensor | None = None,
        *,
        axis: builtins.int = -1,
    ) -> Tensor:
        """The differences of neighbours along an axis, taken `n` times."""
    def div(self, b: Tensor | builtins.float, *, rounding_mode: str | None = None) -> Tensor:
        """`a / b`. With a `rounding_mode`, "floor" or "trunc", integers give integers."""
    def div_(self, b: Tensor | builtins.float, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def divide(self, b: Tensor | builtins.float, *, rounding_mode: str | None = None) -> Tensor:
        """`a / b`. With a `rounding_mode`, "floor" or "trunc", integers give integers."""
    def divide_(self, b: Tensor | builtins.float, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def dot(self, b: Tensor) -> Tensor:
        """The inner product of two vectors."""
    def double(self) -> Tensor:
        """This tensor as float64."""
    def elu_(self, alpha: builtins.float = 1.0) -> Tensor:
        """`elu`, in place."""
    def eq(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` equals `b`."""
    def eq_(self, b: Tensor | builtins.float) -> Tensor:
        """`eq`, in place."""
    def equal(self, b: Tensor) -> builtins.bool:
        """Whether the two have the same shape and the same elements."""
    def erf(self) -> Tensor:
        """The error function."""
    def erf_(self) -> Tensor:
        """`erf`, in place."""
    def erfc(self) -> Tensor:
        """`1 - erf(x)`, accurate for large `x`."""
    def erfc_(self) -> Tensor:
        """`erfc`, in place."""
    def exp(self) -> Tensor:
        """e to the power `x`."""
    def exp_(self) -> Tensor:
        """`exp`, in place."""
    def expand(self, *size: builtins.int | Sequence[builtins.int]) -> Tensor:
        """`x` broadcast to `size` with no copy. A size of -1 keeps that of `x`."""
    def expand_as(self, other: Tensor) -> Tensor:
        """`expand` to the shape of `other`."""
    def expm1(self) -> Tensor:
        """`exp(x) - 1`, accurate near zero."""
    def expm1_(self) -> Tensor:
        """`expm1`, in place."""
    def exponential_(
        self, lambd: builtins.float = 1.0, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill with numbers from the exponential distribution of the rate `lambd`."""
    def fill_(self, value: Tensor | builtins.float) -> Tensor:
        """Set every element to `value`."""
    def flatten(
        self,
        start_dim: builtins.int = 0,
        end_dim: builtins.int = -1,
        *,
        start_axis: builtins.int = 0,
        stop_axis: builtins.int = -1,
    ) -> Tensor:
        """`x` with the axes from `start_dim` to `end_dim` merged into one."""
    def flatten_(
        self,
        start_dim: builtins.int = 0,
        end_dim: builtins.int = -1,
        *,
        start_axis: builtins.int = 0,
        stop_axis: builtins.int = -1,
    ) -> Tensor:
        """`flatten`, in place."""
    def flip(self, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
        """A copy of `x` with some axes reversed."""
    def float(self) -> Tensor:
        """This tensor as float32."""
    def floor(self) -> Tensor:
        """`x` rounded down."""
    def floor_(self) -> Tensor:
        """`floor`, in place."""
    def floor_divide(self, b: Tensor | builtins.float) -> Tensor:
        """`a / b`, rounded down."""
    def floor_divide_(self, b: Tensor | builtins.float) -> Tensor:
        """`floor_divide`, in place."""
    def fmod(self, b: Tensor | builtins.float) -> Tensor:
        """The remainder of `a / b`, with the sign of `a`."""
    def fmod_(self, b: Tensor | builtins.float) -> Tensor:
        """`fmod`, in place."""
    def gather(self, dim: builtins.int, index: Tensor) -> Tensor:
        """For each element of `index`, the element of `x` at that place along `dim`."""
    def ge(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` is at least `b`."""
    def ge_(self, b: Tensor | builtins.float) -> Tensor:
        """`ge`, in place."""
    def gelu_(self, approximate: str = "none") -> Tensor:
        """`gelu`, in place."""
    def greater(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` is greater than `b`."""
    def greater_(self, b: Tensor | builtins.float) -> Tensor:
        """`gt`, in place."""
    def greater_equal(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` is at least `b`."""
    def greater_equal_(self, b: Tensor | builtins.float) -> Tensor:
        """`ge`, in place."""
    def gt(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` is greater than `b`."""
    def gt_(self, b: Tensor | builtins.float) -> Tensor:
        """`gt`, in place."""
    def half(self) -> Tensor:
        """This tensor as float16."""
    def hardsigmoid_(self) -> Tensor:
        """`hardsigmoid`, in place."""
    def hardswish_(self) -> Tensor:
        """`hardswish`, in place."""
    def hardtanh_(self, min_val: builtins.float = -1.0, max_val: builtins.float = 1.0) -> Tensor:
        """`hardtanh`, in place."""
    def index_add(
        self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: builtins.float = 1
    ) -> Tensor:
        """`x` with the slices of `alpha * source` added at the places `index` along `dim`."""
    def index_add_(
        self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: builtins.float = 1
    ) -> Tensor:
        """`index_add`, in place."""
    def index_copy(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """`x` with the slices of `source` at the places `index` along `dim`."""
    def index_copy_(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """`index_copy`, in place."""
    def index_fill(
        self, dim: builtins.int, index: Tensor, value: Tensor | builtins.float
    ) -> Tensor:
        """`x` with `value` in the slices at the places `index` along `dim`."""
    def index_fill_(
        self, dim: builtins.int, index: Tensor, value: Tensor | builtins.float
    ) -> Tensor:
        """`index_fill`, in place."""
    def index_select(self, dim: builtins.int, index: Tensor) -> Tensor:
        """The slices of `x` at the places `index` along `dim`."""
    def int(self) -> Tensor:
        """This tensor as int32."""
    @property
    def is_mkldnn(self) -> builtins.bool:
        """Whether this came from `to_onednn`, or has its channels last, like a convolution."""
    @property
    def is_onednn(self) -> builtins.bool:
        """Whether this came from `to_onednn`, or has its channels last, like a convolution."""
    def isclose(
        self,
        b: Tensor,
        rtol: builtins.float = 1e-05,
        atol: builtins.float = 1e-08,
        equal_nan: builtins.bool = False,
    ) -> Tensor:
        """Where `a` lies within `atol + rtol * abs(b)` of `b`."""
    def isfinite(self) -> Tensor:
        """Where `x` is neither NaN nor infinite."""
    def isinf(self) -> Tensor:
        """Where `x` is infinite."""
    def isnan(self) -> Tensor:
        """Where `x` is NaN."""
    def le(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` is at most `b`."""
    def le_(self, b: Tensor | builtins.float) -> Tensor:
        """`le`, in place."""
    def leaky_relu_(self, negative_slope: builtins.float = 0.01) -> Tensor:
        """`leaky_relu`, in place."""
    def lerp(self, end: Tensor, weight: Tensor | builtins.float) -> Tensor:
        """The point `weight` of the way from `x` to `end`."""
    def lerp_(self, end: Tensor, weight: Tensor | builtins.float) -> Tensor:
        """`lerp`, in place."""
    def less(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` is less than `b`."""
    def less_(self, b: Tensor | builtins.float) -> Tensor:
        """`lt`, in place."""
    def less_equal(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` is at most `b`."""
    def less_equal_(self, b: Tensor | builtins.float) -> Tensor:
        """`le`, in place."""
    def log(self) -> Tensor:
        """The natural logarithm."""
    def log10(self) -> Tensor:
        """The logarithm to base 10."""
    def log10_(self) -> Tensor:
        """`log10`, in place."""
    def log1p(self) -> Tensor:
        """`log(1 + x)`, accurate near zero."""
    def log1p_(self) -> Tensor:
        """`log1p`, in place."""
    def log2(self) -> Tensor:
        """The logarithm to base 2."""
    def log2_(self) -> Tensor:
        """`log2`, in place."""
    def log_(self) -> Tensor:
        """`log`, in place."""
    def log_softmax(self, dim: builtins.int, dtype: DType | None = None) -> Tensor:
        """The logarithm of `softmax`, which does not underflow."""
    def logaddexp(self, b: Tensor) -> Tensor:
        """`log(exp(a) + exp(b))`, which does not overflow."""
    def logical_and(self, b: Tensor) -> Tensor:
        """Where both are nonzero."""
    def logical_and_(self, b: Tensor) -> Tensor:
        """`logical_and`, in place."""
    def logical_not(self) -> Tensor:
        """Where `x` is zero."""
    def logical_not_(self) -> Tensor:
        """`logical_not`, in place."""
    def logical_or(self, b: Tensor) -> Tensor:
        """Where either is nonzero."""
    def logical_or_(self, b: Tensor) -> Tensor:
        """`logical_or`, in place."""
    def logical_xor(self, b: Tensor) -> Tensor:
        """Where exactly one is nonzero."""
    def logical_xor_(self, b: Tensor) -> Tensor:
        """`logical_xor`, in place."""
    def logsigmoid_(self) -> Tensor:
        """`logsigmoid`, in place."""
    def logsumexp(
        self,
        dim: builtins.int | Sequence[builtins.int],
        keepdim: builtins.bool = False,
        *,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """`log(sum(exp(x)))`, which does not overflow."""
    def long(self) -> Tensor:
        """This tensor as int64."""
    def lt(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` is less than `b`."""
    def lt_(self, b: Tensor | builtins.float) -> Tensor:
        """`lt`, in place."""
    @property
    def mT(self) -> Tensor:
        """This tensor with its last two axes swapped."""
    def masked_fill(self, mask: Tensor, value: Tensor | builtins.float) -> Tensor:
        """`x` with `value` where `mask` holds."""
    def masked_fill_(self, mask: Tensor, value: Tensor | builtins.float) -> Tensor:
        """`masked_fill`, in place."""
    def masked_select(self, mask: Tensor) -> Tensor:
        """A vector of the elements where `mask` holds."""
    def matmul(self, b: Tensor) -> Tensor:
        """The matrix product of the last two axes. The others broadcast, and a vector may be either."""
    def max(
        self,
        dim: builtins.int | Tensor | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Tensor | None = None,
        keepdims: builtins.bool = False,
    ) -> Any:
        """The greatest element; along `dim`, (values, indices); with a tensor, `maximum`."""
    def maximum(self, b: Tensor | builtins.float) -> Tensor:
        """The greater of the two, or NaN if either is."""
    def maximum_(self, b: Tensor | builtins.float) -> Tensor:
        """`maximum`, in place."""
    def mean(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The mean over some axes, by default all."""
    def median(
        self,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | None = None,
        keepdims: builtins.bool = False,
    ) -> Any:
        """The lower median, or NaN if there is one; along `dim`, (values, indices)."""
    def min(
        self,
        dim: builtins.int | Tensor | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Tensor | None = None,
        keepdims: builtins.bool = False,
    ) -> Any:
        """The least element; along `dim`, (values, indices); with a tensor, `minimum`."""
    def minimum(self, b: Tensor | builtins.float) -> Tensor:
        """The lesser of the two, or NaN if either is."""
    def minimum_(self, b: Tensor | builtins.float) -> Tensor:
        """`minimum`, in place."""
    def mish_(self) -> Tensor:
        """`mish`, in place."""
    def mm(self, b: Tensor) -> Tensor:
        """The product of two matrices."""
    def moveaxis(
        self,
        source: builtins.int | Sequence[builtins.int],
        destination: builtins.int | Sequence[builtins.int],
    ) -> Tensor:
        """`x` with the axes `source` moved to the places `destination`."""
    def movedim(
        self,
        source: builtins.int | Sequence[builtins.int],
        destination: builtins.int | Sequence[builtins.int],
    ) -> Tensor:
        """`x` with the axes `source` moved to the places `destination`."""
    def mul(self, b: Tensor | builtins.float) -> Tensor:
        """`a * b`."""
    def mul_(self, b: Tensor | builtins.float) -> Tensor:
        """`mul`, in place."""
    def multinomial(
        self,
        num_samples: builtins.int,
        replacement: builtins.bool = False,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Places along the last axis, drawn in proportion to the weights `x`."""
    def multiply(self, b: Tensor | builtins.float) -> Tensor:
        """`a * b`."""
    def multiply_(self, b: Tensor | builtins.float) -> Tensor:
        """`mul`, in place."""
    def mv(self, b: Tensor) -> Tensor:
        """The product of a matrix and a vector."""
    def nan_to_num(
        self,
        nan: builtins.float = 0.0,
        posinf: builtins.float | None = None,
        neginf: builtins.float | None = None,
    ) -> Tensor:
        """`x` with finite numbers for its NaNs and infinities: by default 0 and the dtype's limits."""
    def nan_to_num_(
        self,
        nan: builtins.float = 0.0,
        posinf: builtins.float | None = None,
        neginf: builtins.float | None = None,
    ) -> Tensor:
        """`nan_to_num`, in place."""
    def narrow(self, dim: builtins.int, start: builtins.int, length: builtins.int) -> Tensor:
        """A view of `length` places along an axis."""
    def ne(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` differs from `b`."""
    def ne_(self, b: Tensor | builtins.float) -> Tensor:
        """`ne`, in place."""
    def neg(self) -> Tensor:
        """`-x`."""
    def neg_(self) -> Tensor:
        """`neg`, in place."""
    def negative(self) -> Tensor:
        """`-x`."""
    def negative_(self) -> Tensor:
        """`neg`, in place."""
    def new_empty(
        self,
        *size: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        requires_grad: builtins.bool = False,
        device: Device | str | None = None,
    ) -> Tensor:
        """`zeros`, by default in the dtype of `x`."""
    def new_full(
        self,
        size: builtins.int | Sequence[builtins.int],
        fill_value: builtins.float,
        *,
        dtype: DType | None = None,
        requires_grad: builtins.bool = False,
        device: Device | str | None = None,
    ) -> Tensor:
        """`full`, by default in the dtype of `x`."""
    def new_ones(
        self,
        *size: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        requires_grad: builtins.bool = False,
        device: Device | str | None = None,
    ) -> Tensor:
        """`ones`, by default in the dtype of `x`."""
    def new_tensor(self, data: Any, dtype: DType | None = None) -> Tensor:
        """`tensor`, by default in the dtype of `x`."""
    def new_zeros(
        self,
        *size: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        requires_grad: builtins.bool = False,
        device: Device | str | None = None,
    ) -> Tensor:
        """`zeros`, by default in the dtype of `x`."""
    def nonzero(self, *, as_tuple: builtins.bool = False) -> Any:
        """The places of the nonzero elements: a row for each, or with `as_tuple` a vector per axis."""
    def norm(
        self,
        p: builtins.float | str = 2,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The `p`-norm of the elements over some axes, by default all. "fro" is 2."""
    def normal_(
        self,
        mean: builtins.float = 0.0,
        std: builtins.float = 1.0,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Fill with numbers from a normal distribution."""
    def not_equal(self, b: Tensor | builtins.float) -> Tensor:
        """Where `a` differs from `b`."""
    def not_equal_(self, b: Tensor | builtins.float) -> Tensor:
        """`ne`, in place."""
    def outer(self, b: Tensor) -> Tensor:
        """The outer product of two vectors."""
    def permute(self, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
        """`x` with its axes in the order `dims`."""
    def pow(self, b: Tensor | builtins.float) -> Tensor:
        """`a` to the power `b`. For integers, a negative power is rounded toward zero."""
    def pow_(self, b: Tensor | builtins.float) -> Tensor:
        """`pow`, in place."""
    def prod(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The product over some axes, by default all. Integers and booleans give int64."""
    def reciprocal(self) -> Tensor:
        """`1 / x`."""
    def reciprocal_(self) -> Tensor:
        """`reciprocal`, in place."""
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook` on the gradient of `x`. If it returns a tensor, that replaces the gradient."""
    def relu(self, inplace: builtins.bool = False) -> Tensor:
        """`x`, or 0 where it is negative. NaN stays NaN."""
    def relu6(self, threshold: builtins.float = 6.0, inplace: builtins.bool = False) -> Tensor:
        """Clamp `x` to [0, threshold]. NaN stays NaN, and the gradient is 0 at both corners."""
    def relu6_(self, threshold: builtins.float = 6.0) -> Tensor:
        """`relu6`, in place."""
    def relu_(self) -> Tensor:
        """`relu`, in place."""
    def remainder(self, b: Tensor | builtins.float) -> Tensor:
        """The remainder of `a / b`, with the sign of `b`."""
    def remainder_(self, b: Tensor | builtins.float) -> Tensor:
        """`remainder`, in place."""
    def repeat(self, *repeats: builtins.int | Sequence[builtins.int]) -> Tensor:
        """A new tensor that holds `x` so many times along each axis."""
    def repeat_interleave(
        self,
        repeats: Tensor | builtins.float,
        dim: builtins.int | None = None,
        *,
        axis: builtins.int | None = None,
    ) -> Tensor:
        """Each slice along `dim`, or each element, so many times in a row."""
    def reshape(self, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
        """The elements of `x` in another shape: a view if strides allow, or else a copy."""
    def reshape_(self, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
        """`reshape`, in place. `x` moves to new memory if strides cannot express the shape."""
    def reshape_as(self, other: Tensor) -> Tensor:
        """`reshape` to the shape of `other`."""
    def retain_grad(self) -> None:
        """Make `backward` store `x.grad` even though `x` is not a leaf."""
    def roll(
        self,
        shifts: builtins.int | Sequence[builtins.int],
        dims: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """`x` shifted around along some axes, or as if flat."""
    def round(self, *, decimals: builtins.int = 0) -> Tensor:
        """`x` rounded to the nearest, and half to even."""
    def round_(self, *, decimals: builtins.int = 0) -> Tensor:
        """`round`, in place."""
    def rsqrt(self) -> Tensor:
        """`1 / sqrt(x)`."""
    def rsqrt_(self) -> Tensor:
        """`rsqrt`, in place."""
    def scale(
        self,
        scale: builtins.float = 1.0,
        bias: builtins.float = 0.0,
        bias_after_scale: builtins.bool = True,
    ) -> Tensor:
        """`x * scale + bias`, or else `(x + bias) * scale`. Whole numbers keep an integer dtype."""
    def scale_(
        self,
        scale: builtins.float = 1.0,
        bias: builtins.float = 0.0,
        bias_after_scale: builtins.bool = True,
    ) -> Tensor:
        """`scale`, in place."""
    def scatter(
        self,
        dim: builtins.int | Tensor | None = None,
        index: Tensor | None = None,
        src: Tensor | builtins.float | None = None,
        *,
        value: builtins.float | None = None,
        updates: Tensor | None = None,
        overwrite: builtins.bool = True,
        axis: builtins.int | Tensor | None = None,
    ) -> Tensor:
        """`x` with some elements, or some rows, replaced."""
    def scatter_(
        self,
        dim: builtins.int | Tensor | None = None,
        index: Tensor | None = None,
        src: Tensor | builtins.float | None = None,
        *,
        value: builtins.float | None = None,
        updates: Tensor | None = None,
        overwrite: builtins.bool = True,
        axis: builtins.int | Tensor | None = None,
    ) -> Tensor:
        """`scatter`, in place."""
    def scatter_add(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """`scatter`, adding to the elements of `x`."""
    def scatter_add_(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """`scatter_add`, in place."""
    def select(self, dim: builtins.int, index: builtins.int) -> Tensor:
        """A view of one place along an axis, without that axis."""
    def selu_(self) -> Tensor:
        """`selu`, in place."""
    def short(self) -> Tensor:
        """This tensor as int16."""
    def sigmoid(self) -> Tensor:
        """`1 / (1 + exp(-x))`."""
    def sigmoid_(self) -> Tensor:
        """`sigmoid`, in place."""
    def sign(self) -> Tensor:
        """-1, 0 or 1. NaN stays NaN."""
    def sign_(self) -> Tensor:
        """`sign`, in place."""
    def silu_(self) -> Tensor:
        """`silu`, in place."""
    def sin(self) -> Tensor:
        """The sine."""
    def sin_(self) -> Tensor:
        """`sin`, in place."""
    def sinh(self) -> Tensor:
        """The hyperbolic sine."""
    def sinh_(self) -> Tensor:
        """`sinh`, in place."""
    def softmax(self, dim: builtins.int, dtype: DType | None = None) -> Tensor:
        """`exp(x)`, scaled to a sum of 1 along an axis."""
    def softplus_(self, beta: builtins.float = 1.0, threshold: builtins.float = 20.0) -> Tensor:
        """`softplus`, in place."""
    def sort(
        self,
        dim: builtins.int = -1,
        descending: builtins.bool = False,
        stable: builtins.bool = True,
        *,
        axis: builtins.int = -1,
    ) -> Selected:
        """`x` in order along an axis, as (values, indices)."""
    def split(
        self,
        split_size_or_sections: builtins.int | Sequence[builtins.int],
        dim: builtins.int = 0,
        *,
        axis: builtins.int = 0,
    ) -> tuple[Tensor, ...]:
        """Views of the pieces of an axis: all of one size but the last, or of the sizes given."""
    def sqrt(self) -> Tensor:
        """The square root."""
    def sqrt_(self) -> Tensor:
        """`sqrt`, in place."""
    def square(self) -> Tensor:
        """`x * x`."""
    def square_(self) -> Tensor:
        """`square`, in place."""
    def squeeze(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """`x` without its axes of size 1, or without those among `dim`."""
    def squeeze_(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """`squeeze`, in place."""
    def std(
        self,
        dim: builtins.int | Sequence[builtins.int] | builtins.bool | None = None,
        unbiased: builtins.bool = True,
        keepdim: builtins.bool = False,
        *,
        correction: builtins.float | None = None,
        axis: builtins.int | Sequence[builtins.int] | builtins.bool | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The square root of `var`."""
    def sub(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`a - alpha * b`."""
    def sub_(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`sub`, in place."""
    def subtract(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`a - alpha * b`."""
    def subtract_(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`sub`, in place."""
    def sum(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The sum over some axes, by default all. Integers and booleans give int64."""
    def swapaxes(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """`x` with two axes swapped."""
    def t(self) -> Tensor:
        """The transpose of a matrix."""
    def take(self, index: Tensor) -> Tensor:
        """The elements at the places `index` of `x` as if flat."""
    def take_along_dim(self, indices: Tensor, dim: builtins.int) -> Tensor:
        """`gather`, with `x` and `indices` broadcast along the other axes."""
    def tan(self) -> Tensor:
        """The tangent."""
    def tan_(self) -> Tensor:
        """`tan`, in place."""
    def tanh(self) -> Tensor:
        """The hyperbolic tangent."""
    def tanh_(self) -> Tensor:
        """`tanh`, in place."""
    def tile(self, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
        """`repeat`, where missing leading counts are 1."""
    def to(
        self,
        *targets: Any,
        dtype: DType | None = None,
        device: Device | str | None = None,
        copy: builtins.bool = False,
        non_blocking: builtins.bool = False,
        memory_format: MemoryFormat = ...,
    ) -> Tensor:
        """`x` in another dtype, device or memory format. A target is a dtype, a device or a tensor."""
    def to_dense(self) -> Tensor:
        """A row-major copy of a tensor that `is_onednn`. Any other is returned as it is."""
    def to_mkldnn(self) -> Tensor:
        """A copy in the memory order that oneDNN prefers, channels last. Every op takes it."""
    def to_onednn(self) -> Tensor:
        """A copy in the memory order that oneDNN prefers, channels last. Every op takes it."""
    def topk(
        self,
        k: builtins.int,
        dim: builtins.int = -1,
        largest: builtins.bool = True,
        sorted: builtins.bool = True,
        *,
        axis: builtins.int = -1,
    ) -> Selected:
        """The `k` largest or smallest elements along an axis, in order, as (values, indices)."""
    def transpose(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """`x` with two axes swapped."""
    def tril(self, diagonal: builtins.int = 0) -> Tensor:
        """`x` with zeros above a diagonal of its last two axes."""
    def tril_(self, diagonal: builtins.int = 0) -> Tensor:
        """`tril`, in place."""
    def triu(self, diagonal: builtins.int = 0) -> Tensor:
        """`x` with zeros below a diagonal of its last two axes."""
    def triu_(self, diagonal: builtins.int = 0) -> Tensor:
        """`triu`, in place."""
    def true_divide(
        self, b: Tensor | builtins.float, *, rounding_mode: str | None = None
    ) -> Tensor:
        """`a / b`. With a `rounding_mode`, "floor" or "trunc", integers give integers."""
    def true_divide_(
        self, b: Tensor | builtins.float, *, rounding_mode: str | None = None
    ) -> Tensor:
        """`div`, in place."""
    def trunc(self) -> Tensor:
        """`x` rounded toward zero."""
    def trunc_(self) -> Tensor:
        """`trunc`, in place."""
    def type(self, dtype: DType, non_blocking: builtins.bool = False) -> Tensor:
        """This tensor in `dtype`."""
    def type_as(self, other: Tensor) -> Tensor:
        """`x` in the dtype of `other`, and on its device."""
    def unbind(self, dim: builtins.int = 0, *, axis: builtins.int = 0) -> tuple[Tensor, ...]:
        """A view of each place along an axis."""
    def unflatten(self, dim: builtins.int, sizes: builtins.int | Sequence[builtins.int]) -> Tensor:
        """`x` with one axis split into several."""
    def unfold(self, dimension: builtins.int, size: builtins.int, step: builtins.int) -> Tensor:
        """A read-only copy of the windows along an axis, with their places on a new last axis."""
    def uniform_(
        self,
        a: builtins.float = 0.0,
        b: builtins.float = 1.0,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Fill with numbers that are uniform between `a` and `b`."""
    def unique(
        self,
        sorted: builtins.bool = True,
        return_inverse: builtins.bool = False,
        return_counts: builtins.bool = False,
    ) -> Any:
        """The distinct elements in order; if asked, each element's place in them, and their counts."""
    def unsqueeze(self, dim: builtins.int) -> Tensor:
        """`x` with a new axis of size 1."""
    def unsqueeze_(self, dim: builtins.int) -> Tensor:
        """`unsqueeze`, in place."""
    def var(
        self,
        dim: builtins.int | Sequence[builtins.int] | builtins.bool | None = None,
        unbiased: builtins.bool = True,
        keepdim: builtins.bool = False,
        *,
        correction: builtins.float | None = None,
        axis: builtins.int | Sequence[builtins.int] | builtins.bool | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """The variance. Its divisor is the count less `correction`, which is 1 if `unbiased`."""
    def view(self, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
        """`reshape`, except that writing to the result is an error where it had to be a copy."""
    def view_as(self, other: Tensor) -> Tensor:
        """`view` in the shape of `other`."""
    def where(self, condition: Tensor, other: Tensor | builtins.float) -> Tensor:
        """This tensor where `condition` holds, and `other` elsewhere."""
    def zero_(self) -> Tensor:
        """Set every element to zero."""
