"""Comparisons, logical and bitwise ops, and `where`."""

from __future__ import annotations

import math

import numpy as np

from tenon.core.arrays import Array
from tenon.core.dtypes import FLOATS, INTEGERS, INTEGRAL, NUMBERS, finfo
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite, method
from tenon.dispatch.parameters import Mask, Operand
from tenon.dispatch.primitive import PrimitiveOptions, primitive
from tenon.dispatch.samples import LARGE_SHAPE, Sample, binary_samples, data, mask, unary_samples
from tenon.ops.layout_rules import elementwise, elementwise_bool

_COMPARISON: PrimitiveOptions = {
    "promotion": "comparison",
    "pointwise": True,
    "in_place": True,
    "samples": [*binary_samples(), Sample(data(7), 1)],
}
_BITWISE: PrimitiveOptions = {"promotion": "plain", "pointwise": True, "in_place": True}
_SHIFTS = binary_samples(right=(0, 7))


@primitive(elementwise_bool, **_COMPARISON)
def eq(a: Array, b: Array) -> Array:
    """Return a bool tensor that is True where `a == b`."""
    return a == b


@primitive(elementwise_bool, **_COMPARISON | {"aliases": ["not_equal"]})
def ne(a: Array, b: Array) -> Array:
    """Return a bool tensor that is True where `a != b`."""
    return a != b


@primitive(elementwise_bool, **_COMPARISON | {"aliases": ["less"]})
def lt(a: Array, b: Array) -> Array:
    """Return a bool tensor that is True where `a < b`."""
    return a < b


@primitive(elementwise_bool, **_COMPARISON | {"aliases": ["less_equal"]})
def le(a: Array, b: Array) -> Array:
    """Return a bool tensor that is True where `a <= b`."""
    return a <= b


@primitive(elementwise_bool, **_COMPARISON | {"aliases": ["greater"]})
def gt(a: Array, b: Array) -> Array:
    """Return a bool tensor that is True where `a > b`."""
    return a > b


@primitive(elementwise_bool, **_COMPARISON | {"aliases": ["greater_equal"]})
def ge(a: Array, b: Array) -> Array:
    """Return a bool tensor that is True where `a >= b`."""
    return a >= b


@primitive(elementwise, **_BITWISE | {"dtypes": INTEGRAL, "samples": binary_samples()})
def bitwise_and(a: Array, b: Array) -> Array:
    """Return the bitwise AND of two integer or bool tensors."""
    return a & b


@primitive(elementwise, **_BITWISE | {"dtypes": INTEGRAL, "samples": binary_samples()})
def bitwise_or(a: Array, b: Array) -> Array:
    """Return the bitwise OR of two integer or bool tensors."""
    return a | b


@primitive(elementwise, **_BITWISE | {"dtypes": INTEGRAL, "samples": binary_samples()})
def bitwise_xor(a: Array, b: Array) -> Array:
    """Return the bitwise XOR of two integer or bool tensors."""
    return a ^ b


@primitive(elementwise, **_BITWISE | {"dtypes": INTEGRAL, "samples": unary_samples()})
def bitwise_not(x: Array) -> Array:
    """Return the bitwise NOT of an integer tensor, or the logical NOT of a bool tensor."""
    return ~x


@primitive(elementwise, **_BITWISE | {"dtypes": INTEGERS, "samples": _SHIFTS})
def bitwise_left_shift(a: Array, b: Array) -> Array:
    """Shift each element of `a` left by `b` bits."""
    return a << b


@primitive(elementwise, **_BITWISE | {"dtypes": INTEGERS, "samples": _SHIFTS})
def bitwise_right_shift(a: Array, b: Array) -> Array:
    """Shift each element of `a` right by `b` bits. The shift is arithmetic: it keeps the sign."""
    return a >> b


@composite(in_place=True, samples=binary_samples())
def logical_and(a: Tensor, b: Tensor) -> Tensor:
    """Return a bool tensor that is True where both `a` and `b` are nonzero."""
    return bitwise_and(a.bool(), b.bool())


@composite(in_place=True, samples=binary_samples())
def logical_or(a: Tensor, b: Tensor) -> Tensor:
    """Return a bool tensor that is True where `a` or `b` is nonzero."""
    return bitwise_or(a.bool(), b.bool())


@composite(in_place=True, samples=binary_samples())
def logical_xor(a: Tensor, b: Tensor) -> Tensor:
    """Return a bool tensor that is True where exactly one of `a` and `b` is nonzero."""
    return bitwise_xor(a.bool(), b.bool())


@composite(in_place=True, samples=unary_samples())
def logical_not(x: Tensor) -> Tensor:
    """Return a bool tensor that is True where `x` is zero."""
    return eq(x, False)


@primitive(
    elementwise,
    promotion="plain",
    pointwise=True,
    samples=[
        Sample(mask(*LARGE_SHAPE), data(*LARGE_SHAPE), data(59)),
        Sample(mask(2, 1), data(3), 1),
    ],
)
def _where(condition: Mask, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


_where.gradient(
    None,
    lambda grad, condition: _where(condition, grad, 0),
    lambda grad, condition: _where(condition, 0, grad),
)


@composite(home="function", samples=[Sample(mask(2, 3), data(3), data(2, 1)), Sample(mask(2, 3))])
def where(condition: Tensor, a: Operand | None = None, b: Operand | None = None) -> Tensor:
    """Select elements from `a` where `condition` is True, and from `b` elsewhere.

    Without `a` and `b`, this is `condition.nonzero(as_tuple=True)`.
    """
    if a is None and b is None:
        return condition.nonzero(as_tuple=True)  # type: ignore[no-any-return]
    if a is None or b is None:
        raise ArgumentError(
            f"expected both a and b or neither, got only {'b' if a is None else 'a'}. Pass both "
            "values to select from."
        )
    return _where(condition, a, b)


def _where_method(x: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """Select elements from this tensor where `condition` is True, and from `other` elsewhere."""
    return where(condition, x, other)


_where_method.__name__ = "where"
method(_where_method)


@composite(in_place=True, samples=[Sample(data(2, 3), mask(3), 1)])
def masked_fill(x: Tensor, mask: Tensor, value: Operand, *, out: Tensor | None = None) -> Tensor:
    """Return a copy of `x` with `value` wherever the broadcast `mask` is True."""
    broadcast_shapes(x.shape, mask.shape)
    if isinstance(value, Tensor) and value.ndim:
        raise ShapeError(
            f"value must be a number or a 0-dimensional tensor, got shape {value.shape}. Use "
            "where() to select from a tensor."
        )
    fill = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    return _where(mask, fill, x, out=out)


@composite(samples=unary_samples())
def isnan(x: Tensor) -> Tensor:
    """Return a bool tensor that is True where `x` is NaN."""
    return ne(x, x)


@composite(samples=unary_samples())
def isinf(x: Tensor) -> Tensor:
    """Return a bool tensor that is True where `x` is positive or negative infinity."""
    return eq(x.abs(), math.inf) if x.is_floating_point() else ne(x, x)


@composite(samples=unary_samples())
def isfinite(x: Tensor) -> Tensor:
    """Return a bool tensor that is True where `x` is neither NaN nor infinite."""
    return lt(x.abs(), math.inf) if x.is_floating_point() else eq(x, x)


@composite(dtypes=FLOATS, in_place=True, samples=unary_samples())
def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN with `nan`, infinity with `posinf`, and negative infinity with `neginf`.

    The infinities default to the largest and the most negative finite value of the dtype.
    """
    if not x.is_floating_point():
        return x.clone()
    dtype_max = finfo(x.dtype).max
    finite = _where(eq(x, math.inf), dtype_max if posinf is None else posinf, x)
    finite = _where(eq(x, -math.inf), -dtype_max if neginf is None else neginf, finite)
    return _where(isnan(x), nan, finite)


@composite(dtypes=NUMBERS, samples=[Sample(data(9), data(9), atol=1.25), Sample(data(3), data(3))])
def isclose(
    a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return a bool tensor that is True where `abs(a - b) <= atol + rtol * abs(b)`.

    An infinity is close only to itself. Two NaNs are close only with `equal_nan`.
    """
    x, y = a.double(), b.double()
    distance = (x - y).abs()
    close = eq(a, b) | (isfinite(distance) & le(distance, atol + rtol * y.abs()))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@composite(dtypes=NUMBERS, samples=[Sample(data(9), data(9), atol=atol) for atol in (0.1, 9)])
def allclose(
    a: Tensor, b: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Return whether `isclose` is True for every element."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@composite(samples=[Sample(data(9), data(9)), Sample(data(0), data(0)), Sample(data(1), data())])
def equal(a: Tensor, b: Tensor) -> bool:
    """Return whether `a` and `b` have the same shape and equal elements."""
    return a.shape == b.shape and bool(eq(a, b).all())
