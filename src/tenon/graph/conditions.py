"""Prints a guard as the simplest condition that means the same.

A trace records `min(length, 512) - length == 0`. A message should say `length <= 512`. The text is
a Python expression that is true for exactly the sizes at which the guard holds.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

from tenon.core.symbols import (
    Atom,
    Guard,
    GuardTest,
    SymInt,
    data_symbols,
    evaluate,
    from_terms,
    lower_bound,
    symbol_names,
    terms_of,
)

# Each `min` or `max` that is taken apart may double the length of the text.
_MAX_SPLITS = 3


def describe_guard(guard: Guard) -> str:
    text = _describe(guard.size, guard.test, _MAX_SPLITS)
    return f"{text} for {guard.line}" if guard.line else text


def essential_guards(guards: Iterable[Guard]) -> list[Guard]:
    """One guard for each distinct condition that inputs with at least one element can violate."""
    by_text = {describe_guard(guard): guard for guard in guards}
    return [
        dataclasses.replace(guard, text=text)
        for text, guard in by_text.items()
        if not _holds_unless_empty(guard)
    ]


def _holds_unless_empty(guard: Guard) -> bool:
    size = guard.size
    if isinstance(size, SymInt):
        # In terms of each dimension's excess over 1, which is any size from 0 on.
        names = symbol_names(size) - data_symbols(size)
        size = evaluate(size, {name: size.scope.symbol(name, 1) + 1 for name in names})
    return _describe(size, guard.test, _MAX_SPLITS) == "True"


def _describe(size: Any, test: GuardTest, splits: int) -> str:
    if not isinstance(size, SymInt):
        return str(Guard(size, test).holds({}))
    if test == "nonnegative" and lower_bound(size) >= 0:
        return "True"
    if lower_bound(-size) > 0 or lower_bound(size) > 0:
        return str(test == "nonzero")
    size = _divide_by_common_factor(size, test)
    for atoms, coefficient in size.terms.items():
        if len(atoms) != 1 or not atoms[0].operands:
            continue
        (atom,) = atoms
        rest = size - from_terms(size.scope, {atoms: coefficient})
        if atom.kind == "floordiv":
            text = _describe_division(atom, coefficient, rest, test, splits)
        else:
            text = _describe_extremum(atom, coefficient, rest, test, splits) if splits else None
        if text:
            return text
    return _describe_comparison(size, test)


def _divide_by_common_factor(size: SymInt, test: GuardTest) -> SymInt:
    factor = math.gcd(*(coefficient for atoms, coefficient in size.terms.items() if atoms))
    # Rounding the constant term down keeps the meaning of an inequality between integers.
    if test != "nonnegative" and size.terms.get((), 0) % factor:
        return size
    terms = {atoms: coefficient // factor for atoms, coefficient in size.terms.items()}
    result: SymInt = from_terms(size.scope, terms)
    return result


def _join(conjunction: str, first: str, second: str) -> str:
    """Join two conditions with `and` or `or`, leaving out one that does not matter."""
    neutral, decisive = ("True", "False") if conjunction == "and" else ("False", "True")
    parts = [part for part in dict.fromkeys((first, second)) if part != neutral]
    if decisive in parts:
        return decisive
    if len(parts) < 2:
        return parts[0] if parts else neutral
    other = " or " if conjunction == "and" else " and "
    return f" {conjunction} ".join(f"({part})" if other in part else part for part in parts)


def _describe_extremum(
    atom: Atom, coefficient: int, rest: Any, test: GuardTest, splits: int
) -> str | None:
    """Describe a test of `rest + coefficient * atom`, which is the min or the max of two sizes."""
    a, b = (rest + coefficient * operand for operand in atom.operands)
    is_min = (atom.kind == "min") == (coefficient > 0)
    if test == "nonnegative":
        first, second = (_describe(size, test, splits - 1) for size in (a, b))
        return _join("and" if is_min else "or", first, second)
    if not is_min:
        # max(a, b) is zero exactly when min(-a, -b) is.
        a, b = -a, -b
    constant, other = (b, a) if isinstance(a, SymInt) else (a, b)
    if isinstance(constant, SymInt):
        return None
    if constant < 0:
        return str(test == "nonzero")
    if constant > 0:
        return _describe(other, test, splits - 1)
    return _describe(other if test == "zero" else -other - 1, "nonnegative", splits - 1)


def _describe_division(
    atom: Atom, coefficient: int, rest: Any, test: GuardTest, splits: int
) -> str | None:
    """Describe a test of `rest + coefficient * (dividend // divisor)` without the division."""
    dividend, divisor = atom.operands
    if isinstance(divisor, SymInt) or divisor <= 0:
        return None
    if test != "nonnegative" and coefficient % divisor == 0:
        # divisor * (dividend // divisor) is dividend - dividend % divisor.
        multiple = coefficient // divisor
        constant = rest + multiple * dividend
        if not isinstance(constant, SymInt) and constant % multiple == 0:
            return _describe_remainder(dividend, divisor, constant // multiple, test)
    if abs(coefficient) != 1 or (isinstance(rest, SymInt) and test != "nonnegative"):
        return None
    # The tested size is zero when the dividend is between these two bounds.
    low = -coefficient * rest * divisor
    high = low + divisor - 1
    if test == "nonnegative":
        return _describe(dividend - low if coefficient > 0 else high - dividend, test, splits)
    margins = [dividend - low, high - dividend]
    if test == "nonzero":
        margins = [-margin - 1 for margin in margins]
    first, second = (_describe(margin, "nonnegative", splits) for margin in margins)
    return _join("and" if test == "zero" else "or", first, second)


def _describe_remainder(dividend: Any, divisor: int, remainder: int, test: GuardTest) -> str:
    if not 0 <= remainder < divisor:
        return str(test == "nonzero")
    offset = terms_of(dividend).get((), 0)
    text = repr(dividend - offset)
    text = f"({text})" if " " in text else text
    return f"{text} % {divisor} {'==' if test == 'zero' else '!='} {(remainder - offset) % divisor}"


def _describe_comparison(size: SymInt, test: GuardTest) -> str:
    """Put the positive terms on the left of the comparison, and the negative ones on the right."""
    constant = size.terms.get((), 0)
    left = from_terms(size.scope, {atoms: n for atoms, n in size.terms.items() if atoms and n > 0})
    right = left + constant - size
    relation = {"zero": "==", "nonzero": "!=", "nonnegative": ">="}[test]
    if not isinstance(left, SymInt):
        return f"{right} {relation.replace('>', '<')} {constant}"
    if isinstance(right, SymInt) and constant > 0:
        return f"{left + constant} {relation} {right}"
    if isinstance(right, SymInt) and constant == -1 and test == "nonnegative":
        return f"{left} > {right}"
    return f"{left} {relation} {right - constant}"
