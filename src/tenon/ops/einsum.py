"""`einsum`, lowered to diagonals, sums and matmuls."""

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
from tenon.ops.matmul import matmul
from tenon.ops.views import _reshape

# An operand, and its subscripts: one letter for each of its dimensions.
_Term = tuple[Tensor, str]
_SUBSCRIPTS = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def _parse_equation(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], str]:
    """Return the terms and the output's subscripts, with each ellipsis expanded into letters."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    ellipsis_ranks = [
        x.ndim - len(part.replace("...", "")) for x, part in zip(operands, subscripts, strict=False)
    ]
    # These letters are outside ASCII, so they cannot collide with the user's.
    ellipsis = "".join(chr(0x100 + axis) for axis in range(max(ellipsis_ranks, default=0)))
    terms = [
        (x, part.replace("...", ellipsis[len(ellipsis) - rank :]))
        for x, part, rank in zip(operands, subscripts, ellipsis_ranks, strict=False)
    ]
    if arrow:
        output = right.replace("...", ellipsis)
    else:
        output = ellipsis + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))

    if len(subscripts) != len(operands):
        remedy = f"Write one group of subscripts for each operand; it has {len(subscripts)}"
    elif not all(re.fullmatch(_SUBSCRIPTS, part) for part in [*subscripts, right]):
        remedy = "Use only letters and at most one '...' in each operand's subscripts"
    elif any(x.ndim != len(letters) for x, letters in terms):
        remedy = "Write one letter for each dimension of each operand"
    elif len(set(output) & set(left + ellipsis)) != len(output):
        remedy = "In the output, use only letters of the operands, each at most once"
    else:
        return terms, output
    raise ArgumentError(
        f"'{equation}' does not describe operands of shapes {[x.shape for x in operands]}. "
        f"{remedy}."
    )


def _reduce_term(term: _Term, needed: str) -> _Term:
    """Take the diagonal of each repeated letter, and sum over the letters not in `needed`."""
    x, letters = term
    while letter := next((c for c in letters if letters.count(c) > 1), None):
        first = letters.index(letter)
        second = letters.index(letter, first + 1)
        if x.shape[first] != x.shape[second]:
            raise ShapeError(
                f"the repeated subscript '{letter}' has two sizes, {x.shape[first]} and "
                f"{x.shape[second]}, in the shape {x.shape}. Make them equal, or use two letters."
            )
        x = x.diagonal(0, first, second)
        letters = letters.replace(letter, "", 2) + letter
    summed_axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    if summed_axes:
        x = x.sum(summed_axes, dtype=x.dtype)
    return x, "".join(c for c in letters if c in needed)


def _contract(first: _Term, second: _Term, needed: str) -> _Term:
    """Contract two terms with one batched matmul, keeping only the `needed` letters."""
    a, left = _reduce_term(first, needed + second[1])
    b, right = _reduce_term(second, needed + first[1])
    sizes = dict(zip(left, a.shape, strict=True))
    for letter, size in zip(right, b.shape, strict=True):
        (sizes[letter],) = broadcast_shapes([sizes.get(letter, 1)], [size])
    batch = [c for c in left if c in right and c in needed]
    inner = [c for c in left if c in right and c not in needed]
    rows = [c for c in left if c not in right]
    columns = [c for c in right if c not in left]

    def merge_groups(x: Tensor, letters: str, *groups: list[str]) -> Tensor:
        """Return `x` with one dimension for each group of letters."""
        x = x.expand([sizes[c] for c in letters])
        x = x.permute([letters.index(c) for group in groups for c in group])
        return _reshape(x, tuple(math.prod(sizes[c] for c in group) for group in groups))

    a = merge_groups(a, left, batch, rows, inner)
    b = merge_groups(b, right, batch, inner, columns)
    product = matmul(a, b)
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
    """Sum products of the operands' elements, as `equation` specifies in Einstein notation.

    The operands are contracted from left to right; the order is not optimised.
    """
    (term, *others), result = _parse_equation(equation, operands)
    for index, other in enumerate(others, 1):
        later_letters = "".join(letters for _, letters in others[index:])
        term = _contract(term, other, result + later_letters)
    x, letters = _reduce_term(term, result)
    return x.permute([letters.index(letter) for letter in result])
