"""Einstein's notation, as sums, diagonals and matrix products."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from tenon.core.dtypes import FLOATS
from tenon.core.errors import ArgumentError, ShapeError
from tenon.core.shapes import broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.dispatch.op import composite
from tenon.dispatch.samples import Sample, data
from tenon.ops.products import matmul
from tenon.ops.views import _reshape

# A tensor, and a letter for each of its axes.
_Term = tuple[Tensor, str]


def _parsed(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], str]:
    """The terms and the result's letters, with a letter of its own for each axis of an ellipsis."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    extras = [
        x.ndim - len(part.replace("...", "")) for x, part in zip(operands, parts, strict=False)
    ]
    hidden = "".join(chr(0x100 + axis) for axis in range(max(extras, default=0)))
    terms = [
        (x, part.replace("...", hidden[len(hidden) - extra :]))
        for x, part, extra in zip(operands, parts, extras, strict=False)
    ]
    once = "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = right.replace("...", hidden) if arrow else hidden + once
    if (
        len(parts) != len(operands)
        or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part) for part in [*parts, right])
        or any(x.ndim != len(letters) for x, letters in terms)
        or len(set(result) & set(left + hidden)) != len(result)
    ):
        raise ArgumentError(
            f"'{equation}' does not describe operands of shapes {[x.shape for x in operands]}. "
            "Give a letter for each axis, and use each of them at most once in the result."
        )
    return terms, result


def _only(term: _Term, needed: str) -> _Term:
    """Take the diagonal of each repeated letter, and sum over those that are not needed."""
    x, letters = term
    while letter := next((c for c in letters if letters.count(c) > 1), None):
        first = letters.index(letter)
        second = letters.index(letter, first + 1)
        if x.shape[first] != x.shape[second]:
            raise ShapeError(f"'{letter}' has two sizes in the shape {x.shape}. Make them equal.")
        x, letters = x.diagonal(0, first, second), letters.replace(letter, "", 2) + letter
    idle = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return x.sum(idle, dtype=x.dtype) if idle else x, "".join(c for c in letters if c in needed)


def _contracted(first: _Term, second: _Term, needed: str) -> _Term:
    (a, left), (b, right) = _only(first, needed + second[1]), _only(second, needed + first[1])
    sizes = dict(zip(left, a.shape, strict=True))
    for letter, size in zip(right, b.shape, strict=True):
        (sizes[letter],) = broadcast_shapes([sizes.get(letter, 1)], [size])
    batch = [c for c in left if c in right and c in needed]
    inner = [c for c in left if c in right and c not in needed]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def grouped(x: Tensor, letters: str, *groups: list[str]) -> Tensor:
        x = x.expand([sizes[c] for c in letters])
        x = x.permute([letters.index(c) for group in groups for c in group])
        return _reshape(x, tuple(math.prod(sizes[c] for c in group) for group in groups))

    product = matmul(grouped(a, left, batch, rows, inner), grouped(b, right, batch, inner, columns))
    letters = "".join(batch + rows + columns)
    return product.reshape([sizes[c] for c in letters]), letters


@composite(
    home="function",
    dtypes=FLOATS,
    samples=[
        Sample("bij,bjk->bki", data(2, 3, 4), data(2, 4, 5)),
        Sample("...ii", data(2, 3, 3)),
        Sample("ji, ...j, kl -> k...", data(3, 2), data(2, 2, 3), data(4, 2)),
        Sample("ba,...", data(3, 2), data(4)),
    ],
)
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sums of products in Einstein's notation, taken from left to right."""
    (term, *others), result = _parsed(equation, operands)
    for place, other in enumerate(others, 1):
        term = _contracted(term, other, result + "".join(letters for _, letters in others[place:]))
    x, letters = _only(term, result)
    return x.permute([letters.index(letter) for letter in result])
