# Derived from the op table by `make derive`. Do not edit.

import builtins
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tenon._runtime import TensorBase
from tenon.autograd.hooks import RemovableHandle
from tenon.core.device import Device, MemoryFormat, TensorLayout
from tenon.core.dtypes import DType
from tenon.core.tensor import Tensor
from tenon.ops.generator import Generator
from tenon.ops.reductions import Selected
from tenon.ops.solvers import SignAndLogDet

class Methods(TensorBase):
    @property
    def T(self) -> Tensor:
        """A view of this tensor with its dimensions in reverse order."""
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
        """Return the absolute value of each element."""
    def abs_(self) -> Tensor:
        """`abs`, in place."""
    def absolute(self) -> Tensor:
        """Return the absolute value of each element."""
    def absolute_(self) -> Tensor:
        """`abs`, in place."""
    def acos(self) -> Tensor:
        """Return the inverse cosine of each element, in radians. Outside [-1, 1] it is NaN."""
    def acos_(self) -> Tensor:
        """`acos`, in place."""
    def add(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """Return `a + alpha * b`, elementwise, with broadcasting and type promotion."""
    def add_(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`add`, in place."""
    def addcdiv(self, tensor1: Tensor, tensor2: Tensor, *, value: builtins.float = 1) -> Tensor:
        """Return `x + value * tensor1 / tensor2`, elementwise."""
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *, value: builtins.float = 1) -> Tensor:
        """`addcdiv`, in place."""
    def addcmul(self, tensor1: Tensor, tensor2: Tensor, *, value: builtins.float = 1) -> Tensor:
        """Return `x + value * tensor1 * tensor2`, elementwise."""
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *, value: builtins.float = 1) -> Tensor:
        """`addcmul`, in place."""
    def addmm(
        self, mat1: Tensor, mat2: Tensor, *, beta: builtins.float = 1, alpha: builtins.float = 1
    ) -> Tensor:
        """Return `beta * x + alpha * (mat1 @ mat2)`. If `beta` is 0, `x` is ignored, even its NaNs."""
    def all(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return whether every element is nonzero, over `dim` or by default over all elements."""
    def allclose(
        self,
        b: Tensor,
        rtol: builtins.float = 1e-05,
        atol: builtins.float = 1e-08,
        equal_nan: builtins.bool = False,
    ) -> builtins.bool:
        """Return whether `isclose` is True for every element."""
    def amax(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return the maximum over `dim`, or NaN if any element is NaN. Ties share the gradient."""
    def amin(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return the minimum over `dim`, or NaN if any element is NaN. Ties share the gradient."""
    def any(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return whether any element is nonzero, over `dim` or by default over all elements."""
    def arccos(self) -> Tensor:
        """Return the inverse cosine of each element, in radians. Outside [-1, 1] it is NaN."""
    def arccos_(self) -> Tensor:
        """`acos`, in place."""
    def arcsin(self) -> Tensor:
        """Return the inverse sine of each element, in radians. Outside [-1, 1] it is NaN."""
    def arcsin_(self) -> Tensor:
        """`asin`, in place."""
    def arctan(self) -> Tensor:
        """Return the inverse tangent of each element, in radians."""
    def arctan2(self, b: Tensor | builtins.float) -> Tensor:
        """Return the inverse tangent of `a / b`, in the quadrant of the point (x=b, y=a)."""
    def arctan2_(self, b: Tensor | builtins.float) -> Tensor:
        """`atan2`, in place."""
    def arctan_(self) -> Tensor:
        """`atan`, in place."""
    def arctanh(self) -> Tensor:
        """Return the inverse hyperbolic tangent of each element."""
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
        """Return the index of the maximum along `dim`, or in the flattened `x` if `dim` is None."""
    def argmin(
        self,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return the index of the minimum along `dim`, or in the flattened `x` if `dim` is None."""
    def argsort(
        self,
        dim: builtins.int = -1,
        descending: builtins.bool = False,
        stable: builtins.bool = True,
        *,
        axis: builtins.int = -1,
    ) -> Tensor:
        """Return the indices that sort `x` along `dim`. The sort is always stable."""
    def argwhere(self) -> Tensor:
        """Return the indices of the nonzero elements, as `nonzero` does."""
    def asin(self) -> Tensor:
        """Return the inverse sine of each element, in radians. Outside [-1, 1] it is NaN."""
    def asin_(self) -> Tensor:
        """`asin`, in place."""
    def atan(self) -> Tensor:
        """Return the inverse tangent of each element, in radians."""
    def atan2(self, b: Tensor | builtins.float) -> Tensor:
        """Return the inverse tangent of `a / b`, in the quadrant of the point (x=b, y=a)."""
    def atan2_(self, b: Tensor | builtins.float) -> Tensor:
        """`atan2`, in place."""
    def atan_(self) -> Tensor:
        """`atan`, in place."""
    def atanh(self) -> Tensor:
        """Return the inverse hyperbolic tangent of each element."""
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
    def baddbmm(
        self, batch1: Tensor, batch2: Tensor, *, beta: builtins.float = 1, alpha: builtins.float = 1
    ) -> Tensor:
        """Return `beta * x + alpha * bmm(batch1, batch2)`. If `beta` is 0, `x` is ignored."""
    def bernoulli(self, *, generator: Generator | None = None) -> Tensor:
        """Return a tensor whose elements are 1 with the probabilities in `x`, and 0 otherwise."""
    def bernoulli_(
        self, p: Tensor | builtins.float = 0.5, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill `x` in place with 1 with probability `p`, and with 0 otherwise."""
    def bfloat16(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to bfloat16."""
    def bincount(self, weights: Tensor | None = None, minlength: builtins.int = 0) -> Tensor:
        """Count the occurrences of each value in a 1-D tensor of non-negative integers."""
    def bitwise_and(self, b: Tensor | builtins.float) -> Tensor:
        """Return the bitwise AND of two integer or bool tensors."""
    def bitwise_and_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_and`, in place."""
    def bitwise_left_shift(self, b: Tensor | builtins.float) -> Tensor:
        """Shift each element of `a` left by `b` bits."""
    def bitwise_left_shift_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_left_shift`, in place."""
    def bitwise_not(self) -> Tensor:
        """Return the bitwise NOT of an integer tensor, or the logical NOT of a bool tensor."""
    def bitwise_not_(self) -> Tensor:
        """`bitwise_not`, in place."""
    def bitwise_or(self, b: Tensor | builtins.float) -> Tensor:
        """Return the bitwise OR of two integer or bool tensors."""
    def bitwise_or_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_or`, in place."""
    def bitwise_right_shift(self, b: Tensor | builtins.float) -> Tensor:
        """Shift each element of `a` right by `b` bits. The shift is arithmetic: it keeps the sign."""
    def bitwise_right_shift_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_right_shift`, in place."""
    def bitwise_xor(self, b: Tensor | builtins.float) -> Tensor:
        """Return the bitwise XOR of two integer or bool tensors."""
    def bitwise_xor_(self, b: Tensor | builtins.float) -> Tensor:
        """`bitwise_xor`, in place."""
    def bmm(self, b: Tensor) -> Tensor:
        """Multiply two batches of matrices, of shapes (B, N, K) and (B, K, M)."""
    def bool(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to bool."""
    def broadcast_to(self, size: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Broadcast `x` to `size`, as a view. This is the same as `expand`."""
    def byte(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to uint8."""
    def ceil(self) -> Tensor:
        """Round each element up to an integer value, keeping the dtype."""
    def ceil_(self) -> Tensor:
        """`ceil`, in place."""
    def char(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to int8."""
    def chunk(
        self, chunks: builtins.int, dim: builtins.int = 0, *, axis: builtins.int = 0
    ) -> tuple[Tensor, ...]:
        """Split `x` along `dim` into at most `chunks` views of equal size. The last may be smaller."""
    def clamp(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """Clamp each element to [min, max]. One of the bounds may be None."""
    def clamp_(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """`clamp`, in place."""
    def clamp_max(self, max: Tensor | builtins.float) -> Tensor:
        """Clamp each element to at most `max`. This is `clamp(x, max=max)`."""
    def clamp_max_(self, max: Tensor | builtins.float) -> Tensor:
        """`clamp_max`, in place."""
    def clamp_min(self, min: Tensor | builtins.float) -> Tensor:
        """Clamp each element to at least `min`. This is `clamp(x, min=min)`."""
    def clamp_min_(self, min: Tensor | builtins.float) -> Tensor:
        """`clamp_min`, in place."""
    def clip(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """Clamp each element to [min, max]. One of the bounds may be None."""
    def clip_(
        self, min: Tensor | builtins.float | None = None, max: Tensor | builtins.float | None = None
    ) -> Tensor:
        """`clamp`, in place."""
    def clone(self, *, memory_format: MemoryFormat = ...) -> Tensor:
        """Return a copy of `x` with its own memory. Gradients flow through the copy."""
    def contiguous(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Return `x` itself if it is contiguous in `memory_format`, or else a contiguous copy."""
    def copy_(self, source: Tensor | builtins.float, non_blocking: builtins.bool = False) -> Tensor:
        """Copy `source` into `x`, broadcasting it and converting its dtype and device."""
    def copysign(self, b: Tensor | builtins.float) -> Tensor:
        """Return the magnitudes of `a` with the signs of `b`. A zero has a sign, and NaN has none."""
    def copysign_(self, b: Tensor | builtins.float) -> Tensor:
        """`copysign`, in place."""
    def cos(self) -> Tensor:
        """Return the cosine of each element, which is in radians."""
    def cos_(self) -> Tensor:
        """`cos`, in place."""
    def cosh(self) -> Tensor:
        """Return the hyperbolic cosine of each element."""
    def cosh_(self) -> Tensor:
        """`cosh`, in place."""
    def count_nonzero(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """Count the nonzero elements, over `dim` or by default over all elements."""
    def cpu(self) -> Tensor:
        """Return this tensor if it is on the CPU, or else a copy on the CPU."""
    def cross(
        self, b: Tensor, dim: builtins.int | None = None, *, axis: builtins.int | None = None
    ) -> Tensor:
        """Return the cross product along `dim`, which defaults to the first dimension of size 3."""
    def cuda(
        self,
        device: Device | str | builtins.int | None = "cuda",
        non_blocking: builtins.bool = False,
    ) -> Tensor:
        """Return this tensor if it is on the GPU, or else a copy on the GPU."""
    def cummax(self, dim: builtins.int) -> Selected:
        """Return the running maximum along `dim`, as (values, indices). Ties give the last index."""
    def cummin(self, dim: builtins.int) -> Selected:
        """Return the running minimum along `dim`, as (values, indices). Ties give the last index."""
    def cumprod(
        self,
        axis: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        exclusive: builtins.bool = False,
        reverse: builtins.bool = False,
        dim: builtins.int | None = None,
    ) -> Tensor:
        """Return the cumulative product along `axis`. The arguments are those of `cumsum`."""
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
        """Return the cumulative sum along `axis`, or of the flattened `x` if `axis` is None."""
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
    def deg2rad(self) -> Tensor:
        """Convert angles from degrees to radians."""
    def deg2rad_(self) -> Tensor:
        """`deg2rad`, in place."""
    def det(self) -> Tensor:
        """Return the determinant of each square matrix in the last two dimensions."""
    def diag(self, diagonal: builtins.int = 0) -> Tensor:
        """Build a matrix with a 1-D `x` on a diagonal, or copy a diagonal out of a 2-D `x`."""
    def diag_embed(
        self, offset: builtins.int = 0, dim1: builtins.int = -2, dim2: builtins.int = -1
    ) -> Tensor:
        """Build matrices in `dim1` and `dim2`, with the last dimension of `x` on a diagonal."""
    def diagonal(
        self, offset: builtins.int = 0, dim1: builtins.int = 0, dim2: builtins.int = 1
    ) -> Tensor:
        """Return a view of a diagonal of `dim1` and `dim2`, which becomes the last dimension."""
    def diff(
        self,
        n: builtins.int = 1,
        dim: builtins.int = -1,
        prepend: Tensor | None = None,
        append: Tensor | None = None,
        *,
        axis: builtins.int = -1,
    ) -> Tensor:
        """Return the `n`-th forward difference along `dim`. The first is `x[i + 1] - x[i]`."""
    def div(self, b: Tensor | builtins.float, *, rounding_mode: str | None = None) -> Tensor:
        """Return `a / b`, elementwise. Integer operands give a floating result by default."""
    def div_(self, b: Tensor | builtins.float, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def divide(self, b: Tensor | builtins.float, *, rounding_mode: str | None = None) -> Tensor:
        """Return `a / b`, elementwise. Integer operands give a floating result by default."""
    def divide_(self, b: Tensor | builtins.float, *, rounding_mode: str | None = None) -> Tensor:
        """`div`, in place."""
    def dot(self, b: Tensor) -> Tensor:
        """Return the dot product of two 1-D tensors."""
    def double(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to float64."""
    def elu_(self, alpha: builtins.float = 1.0) -> Tensor:
        """`elu`, in place."""
    def eq(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a == b`."""
    def eq_(self, b: Tensor | builtins.float) -> Tensor:
        """`eq`, in place."""
    def equal(self, b: Tensor) -> builtins.bool:
        """Return whether `a` and `b` have the same shape and equal elements."""
    def erf(self) -> Tensor:
        """Return the error function of each element."""
    def erf_(self) -> Tensor:
        """`erf`, in place."""
    def erfc(self) -> Tensor:
        """Return the complementary error function `1 - erf(x)`, computed accurately for large `x`."""
    def erfc_(self) -> Tensor:
        """`erfc`, in place."""
    def erfinv(self) -> Tensor:
        """Return the inverse error function of each element. It is NaN outside [-1, 1]."""
    def erfinv_(self) -> Tensor:
        """`erfinv`, in place."""
    def exp(self) -> Tensor:
        """Return e raised to the power of each element."""
    def exp2(self) -> Tensor:
        """Return `2 ** x`, elementwise."""
    def exp2_(self) -> Tensor:
        """`exp2`, in place."""
    def exp_(self) -> Tensor:
        """`exp`, in place."""
    def expand(self, *size: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Broadcast `x` to `size` as a view, without copying. A size of -1 keeps that dimension."""
    def expand_as(self, other: Tensor) -> Tensor:
        """Broadcast `x` to the shape of `other`, as a view."""
    def expm1(self) -> Tensor:
        """Return `exp(x) - 1`, computed accurately for `x` near zero."""
    def expm1_(self) -> Tensor:
        """`expm1`, in place."""
    def exponential_(
        self, lambd: builtins.float = 1.0, *, generator: Generator | None = None
    ) -> Tensor:
        """Fill `x` in place with random numbers from the exponential distribution of rate `lambd`."""
    def fill_(self, value: Tensor | builtins.float) -> Tensor:
        """Set every element of `x` to `value`, in place."""
    def fill_diagonal_(self, fill_value: builtins.float) -> Tensor:
        """Set the main diagonal of a matrix to `fill_value`, in place."""
    def flatten(
        self,
        start_dim: builtins.int = 0,
        end_dim: builtins.int = -1,
        *,
        start_axis: builtins.int = 0,
        stop_axis: builtins.int = -1,
    ) -> Tensor:
        """Merge the dimensions from `start_dim` to `end_dim`, inclusive, into one."""
    def flatten_(
        self,
        start_dim: builtins.int = 0,
        end_dim: builtins.int = -1,
        *,
        start_axis: builtins.int = 0,
        stop_axis: builtins.int = -1,
    ) -> Tensor:
        """Apply `flatten` to `x` in place."""
    def flip(self, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Return a copy of `x` with the order of its elements reversed along `dims`."""
    def float(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to float32."""
    def floor(self) -> Tensor:
        """Round each element down to an integer value, keeping the dtype."""
    def floor_(self) -> Tensor:
        """`floor`, in place."""
    def floor_divide(self, b: Tensor | builtins.float) -> Tensor:
        """Return `a / b` rounded toward negative infinity. Integer division by zero raises."""
    def floor_divide_(self, b: Tensor | builtins.float) -> Tensor:
        """`floor_divide`, in place."""
    def fmod(self, b: Tensor | builtins.float) -> Tensor:
        """Return the remainder of `a / b` with the sign of `a`, like C's `fmod`."""
    def fmod_(self, b: Tensor | builtins.float) -> Tensor:
        """`fmod`, in place."""
    def gather(self, dim: builtins.int, index: Tensor) -> Tensor:
        """Gather elements along `dim`. For `dim=1`, `result[i][j] = x[i][index[i][j]]`."""
    def ge(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a >= b`."""
    def ge_(self, b: Tensor | builtins.float) -> Tensor:
        """`ge`, in place."""
    def gelu_(self, approximate: str = "none") -> Tensor:
        """`gelu`, in place."""
    def greater(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a > b`."""
    def greater_(self, b: Tensor | builtins.float) -> Tensor:
        """`gt`, in place."""
    def greater_equal(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a >= b`."""
    def greater_equal_(self, b: Tensor | builtins.float) -> Tensor:
        """`ge`, in place."""
    def gt(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a > b`."""
    def gt_(self, b: Tensor | builtins.float) -> Tensor:
        """`gt`, in place."""
    def half(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to float16."""
    def hardsigmoid_(self) -> Tensor:
        """`hardsigmoid`, in place."""
    def hardswish_(self) -> Tensor:
        """`hardswish`, in place."""
    def hardtanh_(self, min_val: builtins.float = -1.0, max_val: builtins.float = 1.0) -> Tensor:
        """`hardtanh`, in place."""
    def histc(
        self, bins: builtins.int = 100, min: builtins.float = 0, max: builtins.float = 0
    ) -> Tensor:
        """Count the elements in each of `bins` equal intervals from `min` to `max`."""
    def index_add(
        self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: builtins.float = 1
    ) -> Tensor:
        """Return a copy of `x` with the slices of `alpha * source` added at `index` along `dim`."""
    def index_add_(
        self, dim: builtins.int, index: Tensor, source: Tensor, *, alpha: builtins.float = 1
    ) -> Tensor:
        """`index_add`, in place."""
    def index_copy(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """Return a copy of `x` with the slices of `source` written at `index` along `dim`."""
    def index_copy_(self, dim: builtins.int, index: Tensor, source: Tensor) -> Tensor:
        """`index_copy`, in place."""
    def index_fill(
        self, dim: builtins.int, index: Tensor, value: Tensor | builtins.float
    ) -> Tensor:
        """Return a copy of `x` with the slices at `index` along `dim` filled with `value`."""
    def index_fill_(
        self, dim: builtins.int, index: Tensor, value: Tensor | builtins.float
    ) -> Tensor:
        """`index_fill`, in place."""
    def index_put(
        self, indices: Sequence[Tensor], values: Tensor, accumulate: builtins.bool = False
    ) -> Tensor:
        """Return a copy of `x` after `x[indices] = values`. With `accumulate`, the values are added."""
    def index_put_(
        self, indices: Sequence[Tensor], values: Tensor, accumulate: builtins.bool = False
    ) -> Tensor:
        """`index_put`, in place."""
    def index_select(self, dim: builtins.int, index: Tensor) -> Tensor:
        """Return the slices of `x` along `dim` that the 1-D tensor `index` selects."""
    def int(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to int32."""
    def inverse(self) -> Tensor:
        """Return the inverse of each square matrix. A singular matrix is treated as in `solve`."""
    @property
    def is_mkldnn(self) -> builtins.bool:
        """Whether this tensor came from `to_onednn`, or is channels-last like a conv's result."""
    @property
    def is_onednn(self) -> builtins.bool:
        """Whether this tensor came from `to_onednn`, or is channels-last like a conv's result."""
    @property
    def is_sparse(self) -> builtins.bool:
        """Whether this tensor came from `to_sparse`."""
    def isclose(
        self,
        b: Tensor,
        rtol: builtins.float = 1e-05,
        atol: builtins.float = 1e-08,
        equal_nan: builtins.bool = False,
    ) -> Tensor:
        """Return a bool tensor that is True where `abs(a - b) <= atol + rtol * abs(b)`."""
    def isfinite(self) -> Tensor:
        """Return a bool tensor that is True where `x` is neither NaN nor infinite."""
    def isinf(self) -> Tensor:
        """Return a bool tensor that is True where `x` is positive or negative infinity."""
    def isnan(self) -> Tensor:
        """Return a bool tensor that is True where `x` is NaN."""
    def le(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a <= b`."""
    def le_(self, b: Tensor | builtins.float) -> Tensor:
        """`le`, in place."""
    def leaky_relu_(self, negative_slope: builtins.float = 0.01) -> Tensor:
        """`leaky_relu`, in place."""
    def lerp(self, end: Tensor, weight: Tensor | builtins.float) -> Tensor:
        """Interpolate linearly from `x` to `end`: return `x + weight * (end - x)`."""
    def lerp_(self, end: Tensor, weight: Tensor | builtins.float) -> Tensor:
        """`lerp`, in place."""
    def less(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a < b`."""
    def less_(self, b: Tensor | builtins.float) -> Tensor:
        """`lt`, in place."""
    def less_equal(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a <= b`."""
    def less_equal_(self, b: Tensor | builtins.float) -> Tensor:
        """`le`, in place."""
    def lgamma(self) -> Tensor:
        """Return the logarithm of the absolute value of the gamma function, elementwise."""
    def lgamma_(self) -> Tensor:
        """`lgamma`, in place."""
    def log(self) -> Tensor:
        """Return the natural logarithm of each element. Zero gives -inf, and a negative gives NaN."""
    def log10(self) -> Tensor:
        """Return the base-10 logarithm of each element."""
    def log10_(self) -> Tensor:
        """`log10`, in place."""
    def log1p(self) -> Tensor:
        """Return `log(1 + x)`, computed accurately for `x` near zero."""
    def log1p_(self) -> Tensor:
        """`log1p`, in place."""
    def log2(self) -> Tensor:
        """Return the base-2 logarithm of each element."""
    def log2_(self) -> Tensor:
        """`log2`, in place."""
    def log_(self) -> Tensor:
        """`log`, in place."""
    def log_softmax(
        self,
        dim: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        axis: builtins.int | None = None,
    ) -> Tensor:
        """Return `log(softmax(x))` along `dim`, computed so that it does not underflow."""
    def logaddexp(self, b: Tensor) -> Tensor:
        """Return `log(exp(a) + exp(b))`, computed so that large inputs do not overflow."""
    def logdet(self) -> Tensor:
        """Return the logarithm of each matrix's determinant, or NaN if that is negative."""
    def logical_and(self, b: Tensor) -> Tensor:
        """Return a bool tensor that is True where both `a` and `b` are nonzero."""
    def logical_and_(self, b: Tensor) -> Tensor:
        """`logical_and`, in place."""
    def logical_not(self) -> Tensor:
        """Return a bool tensor that is True where `x` is zero."""
    def logical_not_(self) -> Tensor:
        """`logical_not`, in place."""
    def logical_or(self, b: Tensor) -> Tensor:
        """Return a bool tensor that is True where `a` or `b` is nonzero."""
    def logical_or_(self, b: Tensor) -> Tensor:
        """`logical_or`, in place."""
    def logical_xor(self, b: Tensor) -> Tensor:
        """Return a bool tensor that is True where exactly one of `a` and `b` is nonzero."""
    def logical_xor_(self, b: Tensor) -> Tensor:
        """`logical_xor`, in place."""
    def logit(self, eps: builtins.float | None = None) -> Tensor:
        """Return `log(x / (1 - x))`, the inverse of `sigmoid`. `eps` clamps `x` to [eps, 1 - eps]."""
    def logit_(self, eps: builtins.float | None = None) -> Tensor:
        """`logit`, in place."""
    def logsigmoid_(self) -> Tensor:
        """`logsigmoid`, in place."""
    def logsumexp(
        self,
        dim: builtins.int | Sequence[builtins.int],
        keepdim: builtins.bool = False,
        *,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return `log(sum(exp(x)))` over `dim`, computed so that large inputs do not overflow."""
    def long(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to int64."""
    def lt(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a < b`."""
    def lt_(self, b: Tensor | builtins.float) -> Tensor:
        """`lt`, in place."""
    @property
    def mT(self) -> Tensor:
        """A view of this tensor with its last two dimensions swapped."""
    def masked_fill(self, mask: Tensor, value: Tensor | builtins.float) -> Tensor:
        """Return a copy of `x` with `value` wherever the broadcast `mask` is True."""
    def masked_fill_(self, mask: Tensor, value: Tensor | builtins.float) -> Tensor:
        """`masked_fill`, in place."""
    def masked_scatter(self, mask: Tensor, source: Tensor) -> Tensor:
        """Return a copy of `x` that has the elements of `source`, in order, where `mask` is True."""
    def masked_scatter_(self, mask: Tensor, source: Tensor) -> Tensor:
        """`masked_scatter`, in place."""
    def masked_select(self, mask: Tensor) -> Tensor:
        """Return a 1-D tensor of the elements of `x` where `mask` is True. The two broadcast."""
    def matmul(self, b: Tensor) -> Tensor:
        """Multiply matrices in the last two dimensions, broadcasting the batch dimensions."""
    def max(
        self,
        dim: builtins.int | Tensor | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Tensor | None = None,
        keepdims: builtins.bool = False,
    ) -> Any:
        """Return the maximum of all elements, or with `dim` the (values, indices) along it."""
    def maximum(self, b: Tensor | builtins.float) -> Tensor:
        """Return the elementwise maximum of `a` and `b`, which is NaN where either is NaN."""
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
        """Return the mean over `dim`, by default over all elements. The mean of nothing is NaN."""
    def median(
        self,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | None = None,
        keepdims: builtins.bool = False,
    ) -> Any:
        """Return the median of all elements, or with `dim` the (values, indices) along it."""
    def min(
        self,
        dim: builtins.int | Tensor | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Tensor | None = None,
        keepdims: builtins.bool = False,
    ) -> Any:
        """Return the minimum of all elements, or with `dim` the (values, indices) along it."""
    def minimum(self, b: Tensor | builtins.float) -> Tensor:
        """Return the elementwise minimum of `a` and `b`, which is NaN where either is NaN."""
    def minimum_(self, b: Tensor | builtins.float) -> Tensor:
        """`minimum`, in place."""
    def mish_(self) -> Tensor:
        """`mish`, in place."""
    def mm(self, b: Tensor) -> Tensor:
        """Multiply two matrices. Use `matmul` for batches or broadcasting."""
    def moveaxis(
        self,
        source: builtins.int | Sequence[builtins.int],
        destination: builtins.int | Sequence[builtins.int],
    ) -> Tensor:
        """Return a view with the dimensions `source` moved to the positions `destination`."""
    def movedim(
        self,
        source: builtins.int | Sequence[builtins.int],
        destination: builtins.int | Sequence[builtins.int],
    ) -> Tensor:
        """Return a view with the dimensions `source` moved to the positions `destination`."""
    def mul(self, b: Tensor | builtins.float) -> Tensor:
        """Return `a * b`, elementwise, with broadcasting and type promotion."""
    def mul_(self, b: Tensor | builtins.float) -> Tensor:
        """`mul`, in place."""
    def multinomial(
        self,
        num_samples: builtins.int,
        replacement: builtins.bool = False,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Sample `num_samples` indices from each row of `x`, in proportion to its weights."""
    def multiply(self, b: Tensor | builtins.float) -> Tensor:
        """Return `a * b`, elementwise, with broadcasting and type promotion."""
    def multiply_(self, b: Tensor | builtins.float) -> Tensor:
        """`mul`, in place."""
    def mv(self, b: Tensor) -> Tensor:
        """Multiply the matrix `a` by the vector `b`."""
    def nan_to_num(
        self,
        nan: builtins.float = 0.0,
        posinf: builtins.float | None = None,
        neginf: builtins.float | None = None,
    ) -> Tensor:
        """Replace NaN with `nan`, infinity with `posinf`, and negative infinity with `neginf`."""
    def nan_to_num_(
        self,
        nan: builtins.float = 0.0,
        posinf: builtins.float | None = None,
        neginf: builtins.float | None = None,
    ) -> Tensor:
        """`nan_to_num`, in place."""
    def nanmean(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return the mean over `dim` of the elements that are not NaN."""
    def nansum(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return the sum over `dim` of the elements that are not NaN."""
    def narrow(self, dim: builtins.int, start: builtins.int, length: builtins.int) -> Tensor:
        """Return a view of the `length` slices along `dim` that begin at `start`."""
    def ndimension(self) -> builtins.int: ...
    def ne(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a != b`."""
    def ne_(self, b: Tensor | builtins.float) -> Tensor:
        """`ne`, in place."""
    def neg(self) -> Tensor:
        """Return `-x`, elementwise."""
    def neg_(self) -> Tensor:
        """`neg`, in place."""
    def negative(self) -> Tensor:
        """Return `-x`, elementwise."""
    def negative_(self) -> Tensor:
        """`neg`, in place."""
    def new(self, *data_or_sizes: Any) -> Tensor:
        """Return a tensor of data, or of zeros of the given sizes, with the dtype and device of `x`."""
    def new_empty(
        self,
        *size: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        requires_grad: builtins.bool = False,
        device: Device | str | None = None,
        layout: TensorLayout | None = None,
        pin_memory: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor of zeros, by default with the dtype and device of `x`."""
    def new_full(
        self,
        size: builtins.int | Sequence[builtins.int],
        fill_value: builtins.float,
        *,
        dtype: DType | None = None,
        requires_grad: builtins.bool = False,
        device: Device | str | None = None,
        layout: TensorLayout | None = None,
        pin_memory: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor filled with `fill_value`, by default with the dtype and device of `x`."""
    def new_ones(
        self,
        *size: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        requires_grad: builtins.bool = False,
        device: Device | str | None = None,
        layout: TensorLayout | None = None,
        pin_memory: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor of ones, by default with the dtype and device of `x`."""
    def new_tensor(
        self,
        data: Any,
        dtype: DType | None = None,
        *,
        device: Device | str | None = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor of `data`, by default with the dtype and device of `x`."""
    def new_zeros(
        self,
        *size: builtins.int | Sequence[builtins.int],
        dtype: DType | None = None,
        requires_grad: builtins.bool = False,
        device: Device | str | None = None,
        layout: TensorLayout | None = None,
        pin_memory: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor of zeros, by default with the dtype and device of `x`."""
    def nonzero(self, *, as_tuple: builtins.bool = False) -> Any:
        """Return the indices of the nonzero elements, as a tensor of shape (count, x.ndim)."""
    def norm(
        self,
        p: builtins.float | str | None = 2,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
        axis: builtins.int | Sequence[builtins.int] | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return the vector `p`-norm over `dim`, by default over all elements. "fro" means `p=2`."""
    def normal_(
        self,
        mean: builtins.float = 0.0,
        std: builtins.float = 1.0,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Fill `x` in place with random numbers from a normal distribution."""
    def not_equal(self, b: Tensor | builtins.float) -> Tensor:
        """Return a bool tensor that is True where `a != b`."""
    def not_equal_(self, b: Tensor | builtins.float) -> Tensor:
        """`ne`, in place."""
    def outer(self, b: Tensor) -> Tensor:
        """Return the outer product of two 1-D tensors."""
    def permute(self, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Return a view with the dimensions in the order `dims`."""
    def pow(self, b: Tensor | builtins.float) -> Tensor:
        """Raise `a` to the power `b`. For integers, a negative power is rounded toward zero."""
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
        """Return the product over `dim`, by default of all elements. Integers and bools give int64."""
    def quantile(
        self,
        q: Tensor | builtins.float,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        *,
        interpolation: str = "linear",
        axis: builtins.int | None = None,
        keepdims: builtins.bool = False,
    ) -> Tensor:
        """Return the quantiles `q` along `dim`, by default of all elements. Any NaN gives NaN."""
    def rad2deg(self) -> Tensor:
        """Convert angles from radians to degrees."""
    def rad2deg_(self) -> Tensor:
        """`rad2deg`, in place."""
    def random_(
        self,
        low: builtins.int = 0,
        to: builtins.int | None = None,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Fill `x` in place with integers that are uniform in [low, to). `random_(to)` starts at 0."""
    def ravel(self) -> Tensor:
        """Return the elements of `x` as a contiguous 1-D tensor, which is a view if `x` allows."""
    def reciprocal(self) -> Tensor:
        """Return `1 / x`, elementwise."""
    def reciprocal_(self) -> Tensor:
        """`reciprocal`, in place."""
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook` on the gradient of `x`. If it returns a tensor, that replaces the gradient."""
    def relu(self, inplace: builtins.bool = False) -> Tensor:
        """Return `max(x, 0)`, elementwise. NaN stays NaN."""
    def relu6(self, threshold: builtins.float = 6.0, inplace: builtins.bool = False) -> Tensor:
        """Clamp `x` to [0, threshold]. NaN stays NaN, and the gradient is 0 at both corners."""
    def relu6_(self, threshold: builtins.float = 6.0) -> Tensor:
        """`relu6`, in place."""
    def relu_(self) -> Tensor:
        """`relu`, in place."""
    def remainder(self, b: Tensor | builtins.float) -> Tensor:
        """Return the remainder of `a / b` with the sign of `b`, like Python's `%`."""
    def remainder_(self, b: Tensor | builtins.float) -> Tensor:
        """`remainder`, in place."""
    def repeat(self, *repeats: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Return a new tensor that tiles `x` the given number of times along each dimension."""
    def repeat_interleave(
        self,
        repeats: Tensor | builtins.float,
        dim: builtins.int | None = None,
        *,
        output_size: builtins.int | None = None,
        axis: builtins.int | None = None,
    ) -> Tensor:
        """Repeat each slice along `dim` consecutively, or each element if `dim` is None."""
    def reshape(self, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Return `x` with a new shape, as a view if its strides allow and else as a copy."""
    def reshape_(self, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Reshape `x` in place. It moves to new memory if its strides cannot express the shape."""
    def reshape_as(self, other: Tensor) -> Tensor:
        """Return `x.reshape(other.shape)`."""
    def retain_grad(self) -> None:
        """Make `backward` store `x.grad` even though `x` is not a leaf."""
    def roll(
        self,
        shifts: builtins.int | Sequence[builtins.int],
        dims: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """Shift the elements of `x` cyclically along `dims`, or in the flattened `x` by default."""
    def rot90(
        self, k: builtins.int = 1, dims: builtins.int | Sequence[builtins.int] = ...
    ) -> Tensor:
        """Rotate `x` by `k` quarter turns, from the first of the two `dims` towards the second."""
    def round(self, *, decimals: builtins.int = 0) -> Tensor:
        """Round each element to `decimals` decimal places. Ties round to the even neighbour."""
    def round_(self, *, decimals: builtins.int = 0) -> Tensor:
        """`round`, in place."""
    def rsqrt(self) -> Tensor:
        """Return `1 / sqrt(x)`, elementwise."""
    def rsqrt_(self) -> Tensor:
        """`rsqrt`, in place."""
    def scale(
        self,
        scale: builtins.float = 1.0,
        bias: builtins.float = 0.0,
        bias_after_scale: builtins.bool = True,
    ) -> Tensor:
        """Return `x * scale + bias`, or `(x + bias) * scale` if `bias_after_scale` is False."""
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
        """Return a copy of `x` with some elements, or some rows, replaced."""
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
        """Return a copy of `x` with `src` added at `index` along `dim`. Repeated indices add up."""
    def scatter_add_(self, dim: builtins.int, index: Tensor, src: Tensor) -> Tensor:
        """`scatter_add`, in place."""
    def scatter_reduce(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        *,
        include_self: builtins.bool = True,
    ) -> Tensor:
        """Return a copy of `x` in which the elements of `src` are reduced at `index` along `dim`."""
    def scatter_reduce_(
        self,
        dim: builtins.int,
        index: Tensor,
        src: Tensor,
        reduce: str,
        *,
        include_self: builtins.bool = True,
    ) -> Tensor:
        """`scatter_reduce`, in place."""
    def select(self, dim: builtins.int, index: builtins.int) -> Tensor:
        """Return a view of the slice at `index` along `dim`, with that dimension removed."""
    def selu_(self) -> Tensor:
        """`selu`, in place."""
    def short(self, memory_format: MemoryFormat = ...) -> Tensor:
        """Convert this tensor to int16."""
    def sigmoid(self) -> Tensor:
        """Return the logistic function `1 / (1 + exp(-x))`, elementwise."""
    def sigmoid_(self) -> Tensor:
        """`sigmoid`, in place."""
    def sign(self) -> Tensor:
        """Return the sign of each element as -1, 0 or 1. NaN stays NaN."""
    def sign_(self) -> Tensor:
        """`sign`, in place."""
    def silu_(self) -> Tensor:
        """`silu`, in place."""
    def sin(self) -> Tensor:
        """Return the sine of each element, which is in radians."""
    def sin_(self) -> Tensor:
        """`sin`, in place."""
    def sinc(self) -> Tensor:
        """Return `sin(pi * x) / (pi * x)`, elementwise, which is 1 at 0."""
    def sinc_(self) -> Tensor:
        """`sinc`, in place."""
    def sinh(self) -> Tensor:
        """Return the hyperbolic sine of each element."""
    def sinh_(self) -> Tensor:
        """`sinh`, in place."""
    def slogdet(self) -> SignAndLogDet:
        """Return the sign of each matrix's determinant, and the logarithm of its absolute value."""
    def softmax(
        self,
        dim: builtins.int | None = None,
        dtype: DType | None = None,
        *,
        axis: builtins.int | None = None,
    ) -> Tensor:
        """Return `exp(x) / sum(exp(x))` along `dim`. If `dtype` is given, `x` is cast to it first."""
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
        """Sort `x` along `dim`, and return (values, indices). The sort is always stable."""
    def split(
        self,
        split_size_or_sections: builtins.int | Sequence[builtins.int],
        dim: builtins.int = 0,
        *,
        axis: builtins.int = 0,
    ) -> tuple[Tensor, ...]:
        """Split `x` along `dim` into views."""
    def split_with_sizes(
        self,
        split_size_or_sections: builtins.int | Sequence[builtins.int],
        dim: builtins.int = 0,
        *,
        axis: builtins.int = 0,
    ) -> tuple[Tensor, ...]:
        """Split `x` along `dim` into views."""
    def sqrt(self) -> Tensor:
        """Return the square root of each element. A negative element gives NaN."""
    def sqrt_(self) -> Tensor:
        """`sqrt`, in place."""
    def square(self) -> Tensor:
        """Return `x * x`, elementwise."""
    def square_(self) -> Tensor:
        """`square`, in place."""
    def squeeze(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """Return a view without the dimensions of size 1, or without only those listed in `dim`."""
    def squeeze_(
        self,
        dim: builtins.int | Sequence[builtins.int] | None = None,
        *,
        axis: builtins.int | Sequence[builtins.int] | None = None,
    ) -> Tensor:
        """Apply `squeeze` to `x` in place."""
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
        """Return the standard deviation over `dim`. This is the square root of `var`."""
    def sub(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """Return `a - alpha * b`, elementwise, with broadcasting and type promotion."""
    def sub_(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """`sub`, in place."""
    def subtract(self, b: Tensor | builtins.float, alpha: builtins.float = 1) -> Tensor:
        """Return `a - alpha * b`, elementwise, with broadcasting and type promotion."""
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
        """Return the sum over `dim`, by default over all elements. Integers and bools give int64."""
    def swapaxes(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """Return a view with the dimensions `dim0` and `dim1` swapped."""
    def swapdims(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """Return a view with the dimensions `dim0` and `dim1` swapped."""
    def t(self) -> Tensor:
        """Return the transpose of a matrix as a view. A 0-D or 1-D tensor is unchanged."""
    def take(self, index: Tensor) -> Tensor:
        """Return the elements of the flattened `x` at `index`, in the shape of `index`."""
    def take_along_dim(
        self, indices: Tensor, dim: builtins.int | None = None, *, axis: builtins.int | None = None
    ) -> Tensor:
        """Gather elements along `dim`, broadcasting `x` and `indices` in the other dimensions."""
    def tan(self) -> Tensor:
        """Return the tangent of each element, which is in radians."""
    def tan_(self) -> Tensor:
        """`tan`, in place."""
    def tanh(self) -> Tensor:
        """Return the hyperbolic tangent of each element."""
    def tanh_(self) -> Tensor:
        """`tanh`, in place."""
    def tensor_split(
        self,
        indices_or_sections: builtins.int | Sequence[builtins.int] | Tensor,
        dim: builtins.int = 0,
        *,
        axis: builtins.int = 0,
    ) -> tuple[Tensor, ...]:
        """Split `x` along `dim` into views: a given number of nearly equal ones, or at some indices."""
    def tile(self, *dims: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Tile `x` like `repeat`, but treat missing counts for the leading dimensions as 1."""
    def to(
        self,
        *targets: Any,
        dtype: DType | None = None,
        device: Device | str | None = None,
        copy: builtins.bool = False,
        non_blocking: builtins.bool = False,
        memory_format: MemoryFormat = ...,
    ) -> Tensor:
        """Convert `x` to another dtype, device or memory format."""
    def to_dense(self) -> Tensor:
        """Return a row-major copy if this tensor `is_onednn`, or else the tensor itself."""
    def to_mkldnn(self) -> Tensor:
        """Return a copy in oneDNN's preferred memory order, channels-last. Every op accepts it."""
    def to_onednn(self) -> Tensor:
        """Return a copy in oneDNN's preferred memory order, channels-last. Every op accepts it."""
    def to_sparse(self) -> Tensor:
        """Return a copy that has `indices()` and `values()`. It still stores every element."""
    def topk(
        self,
        k: builtins.int,
        dim: builtins.int = -1,
        largest: builtins.bool = True,
        sorted: builtins.bool = True,
        *,
        axis: builtins.int = -1,
    ) -> Selected:
        """Return the `k` largest or smallest elements along `dim`, sorted, as (values, indices)."""
    def transpose(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """Return a view with the dimensions `dim0` and `dim1` swapped."""
    def tril(self, diagonal: builtins.int = 0) -> Tensor:
        """Return the lower triangle of the last two dimensions, with zeros above it."""
    def tril_(self, diagonal: builtins.int = 0) -> Tensor:
        """`tril`, in place."""
    def triu(self, diagonal: builtins.int = 0) -> Tensor:
        """Return the upper triangle of the last two dimensions, with zeros below it."""
    def triu_(self, diagonal: builtins.int = 0) -> Tensor:
        """`triu`, in place."""
    def true_divide(
        self, b: Tensor | builtins.float, *, rounding_mode: str | None = None
    ) -> Tensor:
        """Return `a / b`, elementwise. Integer operands give a floating result by default."""
    def true_divide_(
        self, b: Tensor | builtins.float, *, rounding_mode: str | None = None
    ) -> Tensor:
        """`div`, in place."""
    def trunc(self) -> Tensor:
        """Round each element toward zero, keeping the dtype."""
    def trunc_(self) -> Tensor:
        """`trunc`, in place."""
    def type(self, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
        """Convert this tensor to a dtype, or to a class such as `LongTensor`."""
    def type_as(self, other: Tensor) -> Tensor:
        """Convert `x` to the dtype and the device of `other`."""
    def unbind(self, dim: builtins.int = 0, *, axis: builtins.int = 0) -> tuple[Tensor, ...]:
        """Return a view of each slice along `dim`, with that dimension removed."""
    def unflatten(self, dim: builtins.int, sizes: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Split the dimension `dim` into several with the given sizes, one of which may be -1."""
    def unfold(self, dimension: builtins.int, size: builtins.int, step: builtins.int) -> Tensor:
        """Return the sliding windows of length `size` along `dimension`, which are `step` apart."""
    def uniform_(
        self,
        a: builtins.float = 0.0,
        b: builtins.float = 1.0,
        *,
        generator: Generator | None = None,
    ) -> Tensor:
        """Fill `x` in place with random numbers that are uniform between `a` and `b`."""
    def unique(
        self,
        sorted: builtins.bool = True,
        return_inverse: builtins.bool = False,
        return_counts: builtins.bool = False,
        dim: builtins.int | None = None,
        *,
        axis: builtins.int | None = None,
    ) -> Any:
        """Return the distinct elements of `x` in ascending order, whatever `sorted` is."""
    def unique_consecutive(
        self,
        return_inverse: builtins.bool = False,
        return_counts: builtins.bool = False,
        dim: builtins.int | None = None,
        *,
        axis: builtins.int | None = None,
    ) -> Any:
        """Return one element of each run of equal elements. The options are those of `unique`."""
    def unsqueeze(self, dim: builtins.int) -> Tensor:
        """Return a view with a new dimension of size 1 at `dim`."""
    def unsqueeze_(self, dim: builtins.int) -> Tensor:
        """Apply `unsqueeze` to `x` in place."""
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
        """Return the variance over `dim`, by default over all elements."""
    def view(self, *shape: builtins.int | Sequence[builtins.int]) -> Tensor:
        """Return `x` with a new shape, like `reshape`."""
    def view_as(self, other: Tensor) -> Tensor:
        """Return `x.view(other.shape)`."""
    def where(self, condition: Tensor, other: Tensor | builtins.float) -> Tensor:
        """Select elements from this tensor where `condition` is True, and from `other` elsewhere."""
    def xlogy(self, b: Tensor | builtins.float) -> Tensor:
        """Return `a * log(b)`, elementwise, which is 0 where `a` is 0 unless `b` is NaN."""
    def xlogy_(self, b: Tensor | builtins.float) -> Tensor:
        """`xlogy`, in place."""
    def zero_(self) -> Tensor:
        """Set every element of `x` to zero, in place."""
