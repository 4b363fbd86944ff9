"""Sizes that a trace leaves open.

A `Symbol` acts as an integer. Whenever code asks it a question, it answers for the example that is
being traced, and records a guard: the graph is right for all sizes that give the same answers.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tenon.core.errors import TraceError
from tenon.core.tracing import current, users_line

# An example for a size that data decides. Ops would take it for any other size that it equalled.
ODD_SIZE = 1009


@dataclass(frozen=True)
class Atom:
    """A `symbol` of the inputs, a size from `data`, or a `floordiv`, `min` or `max` of two sizes.

    Its text identifies it.
    """

    text: str
    kind: str
    operands: tuple[Any, ...]
    hint: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


@dataclass(frozen=True, eq=False)
class Guard:
    size: Any
    test: Literal["zero", "nonzero", "nonnegative"]
    text: str

    def holds(self, values: Mapping[str, Any]) -> bool:
        """Whether it does, or waits for a size from data."""
        if isinstance(size := evaluate(self.size, values), Symbol):
            return True
        return bool({"zero": size == 0, "nonzero": size != 0, "nonnegative": size >= 0}[self.test])


Guards = dict[tuple[str, str], Guard]


class Scope:
    """The symbols of one trace, and what it has assumed of them."""

    def __init__(self) -> None:
        self.is_open = True
        # Whether a guard that fails brings a new trace, and not an error.
        self.can_retrace = False
        self.guards: Guards = {}
        # Those of each branch or loop that is being traced, which hold only if it runs.
        self.inner_guards: list[Guards] = []
        self.data: list[str] = []
        # The symbols that turned out to be a number or another symbol, and the line that showed it.
        self.known: dict[str, Any] = {}
        self.causes: dict[str, str] = {}

    def symbol(self, name: str, hint: int, kind: str = "symbol") -> Any:
        return Symbol(self, {(Atom(name, kind, (), hint),): 1})

    def from_data(self, hint: int) -> Any:
        self.data.append(f"size#{len(self.data)}")
        return self.symbol(self.data[-1], hint, "data")

    def resolved(self, size: Any) -> Any:
        return evaluate(size, self.known) if self.known else size

    def assume(self, size: Symbol, test: Any, text: str, everywhere: bool = False) -> None:
        if not self.is_open:
            return
        if data_symbols(size) or (self.inner_guards and not (everywhere or self.can_retrace)):
            guards = [self.guards, *self.inner_guards][-1]
            guards.setdefault((repr(size), test), Guard(size, test, text))
            return
        names = sorted(atoms[0].text for atoms in size.terms if len(atoms) == 1)
        plain = all(len(m) < 2 and all(a.kind == "symbol" for a in m) for m in size.terms)
        if test == "zero" and plain and len(names) == 1:
            self._learn(names[0], next(atoms[0].hint for atoms in size.terms if atoms))
        elif (
            test == "zero" and plain and len(names) == 2 and sorted(size.terms.values()) == [-1, 1]
        ):
            self._learn(names[1], self.symbol(names[0], next(iter(size.terms))[0].hint))
        elif (repr(size), test) not in self.guards:
            self.guards[repr(size), test] = Guard(size, test, text)

    def _learn(self, name: str, value: Any) -> None:
        self.known = {old: evaluate(size, {name: value}) for old, size in self.known.items()}
        self.known[name], self.causes[name] = value, users_line()


Terms = dict[tuple[Atom, ...], int]


def _terms(size: Any) -> Terms:
    return size.terms if isinstance(size, Symbol) else {(): int(size)}


def _polynomial(scope: Scope, terms: Terms) -> Any:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Symbol(scope, terms) if any(terms) else terms.get((), 0)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | Symbol | np.integer)


def _at_least(size: Any, bound: int) -> bool:
    """Whether `size >= bound` whatever the symbols are, from 1 up, or from 0 for those of data."""
    terms = _terms(size).items()
    rises = all(n > 0 and not any(a.operands for a in atoms) for atoms, n in terms if atoms)
    return rises and sum(n for atoms, n in terms if all(a.kind != "data" for a in atoms)) >= bound


def data_symbols(size: Any) -> set[str]:
    """The names of the sizes from data in a size, or in a tuple of them."""
    if isinstance(size, tuple):
        return {name for item in size for name in data_symbols(item)}
    atoms = [atom for atoms in size.terms for atom in atoms] if isinstance(size, Symbol) else ()
    names = {atom.text for atom in atoms if atom.kind == "data"}
    return names.union(*(data_symbols(atom.operands) for atom in atoms))


def _atom(kind: str, a: Any, b: Any) -> Symbol:
    left, right = (f"({x})" if " " in repr(x) else x for x in (a, b))
    text = f"({left} // {right})" if kind == "floordiv" else f"{kind}({a}, {b})"
    atom = Atom(text, kind, (a, b), OPERATIONS[kind](hint(a), hint(b)))
    return Symbol((a if isinstance(a, Symbol) else b).scope, {(atom,): 1})


def _floordiv(a: Any, b: Any) -> Any:
    divisor = _terms(b)
    if len(divisor) > 1:
        return 1 if repr(a) == repr(b) else _atom("floordiv", a, b)
    ((below, number),) = divisor.items()
    whole: Terms = {}
    rest: Terms = {}
    for atoms, factor in _terms(a).items():
        left = list(atoms)
        divides = all(atom in left and not left.remove(atom) for atom in below)  # type: ignore[func-returns-value]
        if divides and (factor % number == 0 or not atoms):
            whole[tuple(left)], factor = divmod(factor, number)
        rest[atoms] = factor
    scope = (a if isinstance(a, Symbol) else b).scope
    quotient, remainder = _polynomial(scope, whole), _polynomial(scope, rest)
    if isinstance(remainder, int) and (isinstance(b, int) or remainder == 0):
        return quotient
    return quotient + _atom("floordiv", remainder, b)


def least(a: Any, b: Any) -> Any:
    """`min`, with no guard."""
    if not isinstance(a - b, Symbol):
        return b if a - b > 0 else a
    return b if _at_least(a - b, 0) else a if _at_least(b - a, 0) else _atom("min", a, b)


def most(a: Any, b: Any) -> Any:
    """`max`, with no guard."""
    if not isinstance(a - b, Symbol):
        return a if a - b > 0 else b
    return a if _at_least(a - b, 0) else b if _at_least(b - a, 0) else _atom("max", a, b)


OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": least,
    "max": most,
}


def hint(size: Any) -> Any:
    """The value of a size in the example, with no guard."""
    return size.hint if isinstance(size, Symbolic) else size


def evaluate(size: Any, values: Mapping[str, Any]) -> Any:
    """`size`, or a tuple of sizes, with `values` for the symbols that they name."""
    if isinstance(size, tuple):
        return tuple(evaluate(item, values) for item in size)
    if not isinstance(size, Symbol):
        return size

    def of(atom: Atom) -> Any:
        if atom.operands:
            return OPERATIONS[atom.kind](*evaluate(atom.operands, values))
        return values[atom.text] if atom.text in values else Symbol(size.scope, {(atom,): 1})

    return sum(factor * math.prod(map(of, atoms)) for atoms, factor in size.terms.items())


def _lazily(function: Callable[..., Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, numbers.Real):
            return NotImplemented
        return Ratio(function, *((other, self) if reflected else (self, other)))

    return method


def _frozen(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.freeze(), *others)


class Symbolic:
    """A number that depends on symbols. Using it as a plain one freezes them at their hints."""

    hint: Any
    # Makes NumPy's scalars leave arithmetic to this class.
    __array_priority__ = 100

    def freeze(self) -> Any:
        raise NotImplementedError

    __add__, __radd__ = _lazily(operator.add), _lazily(operator.add, True)
    __sub__, __rsub__ = _lazily(operator.sub), _lazily(operator.sub, True)
    __mul__, __rmul__ = _lazily(operator.mul), _lazily(operator.mul, True)
    __pow__, __rpow__ = _lazily(operator.pow), _lazily(operator.pow, True)
    __truediv__, __rtruediv__ = _lazily(operator.truediv), _lazily(operator.truediv, True)
    __int__, __float__, __round__ = _frozen(int), _frozen(float), _frozen(round)
    __floor__, __ceil__, __trunc__ = _frozen(math.floor), _frozen(math.ceil), _frozen(math.trunc)

    def __neg__(self) -> Any:
        return self * -1

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.freeze(), dtype)

    def __format__(self, specification: str) -> str:
        return format(self.hint if specification else repr(self), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.hint), (self.freeze(),)


class Ratio(Symbolic):
    """A float made from sizes. As the operand of an op it is computed in the graph."""

    def __init__(self, function: Callable[..., Any], a: Any, b: Any) -> None:
        self.function, self.operands = function, (a, b)
        self.hint = function(hint(a), hint(b))

    def freeze(self) -> Any:
        return self.function(*(x.freeze() if isinstance(x, Symbolic) else x for x in self.operands))

    __lt__, __le__, __eq__ = _frozen(operator.lt), _frozen(operator.le), _frozen(operator.eq)
    __gt__, __ge__, __hash__ = _frozen(operator.gt), _frozen(operator.ge), _frozen(hash)
    __bool__, __abs__ = _frozen(bool), _frozen(abs)
    __floordiv__, __mod__ = _frozen(operator.floordiv), _frozen(operator.mod)

    def __repr__(self) -> str:
        return repr(self.hint)


class Symbol(Symbolic):
    """A polynomial in atoms, with integer factors."""

    def __init__(self, scope: Scope, terms: Terms) -> None:
        self.scope, self.terms = scope, terms
        self.hint = sum(n * math.prod(atom.hint for atom in atoms) for atoms, n in terms.items())

    def freeze(self) -> int:
        if self.scope.is_open and data_symbols(self):
            raise TraceError(
                f"{users_line()} needs a size that depends on data as a plain number. Use "
                "x.shape[i] with no len(), loop or conversion, or do this outside the function."
            )
        if isinstance(gap := self.scope.resolved(self - self.hint), Symbol):
            self.scope.assume(gap, "zero", f"{self} == {self.hint}", everywhere=True)
        return int(self.hint)

    __index__, bit_length = freeze, _frozen(int.bit_length)

    def __add__(self, other: Any) -> Any:
        if not _is_whole(other):
            return Symbolic.__add__(self, other)
        terms = dict(self.terms)
        for atoms, factor in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + factor
        return _polynomial(self.scope, terms)

    def __mul__(self, other: Any) -> Any:
        if not _is_whole(other):
            return Symbolic.__mul__(self, other)
        terms: Terms = {}
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                atoms = tuple(sorted(left + right, key=lambda atom: atom.text))
                terms[atoms] = terms.get(atoms, 0) + a * b
        return _polynomial(self.scope, terms)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self + -other if _is_whole(other) else Symbolic.__sub__(self, other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, other: Any) -> Any:
        is_small = isinstance(other, int) and 0 <= other <= 8
        return math.prod([self] * other) if is_small else Symbolic.__pow__(self, other)

    def __floordiv__(self, other: Any) -> Any:
        return _floordiv(self, other) if _is_whole(other) else self.freeze() // other

    def __rfloordiv__(self, other: Any) -> Any:
        return _floordiv(other, self) if _is_whole(other) else other // self.freeze()

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __abs__(self) -> Any:
        return most(self, -self)

    def _asks(self, other: Any, relation: str) -> Any:
        """Whether `self == other` or `self >= other`, in the example and wherever guards hold."""
        if not _is_whole(other):
            if not isinstance(other, numbers.Real):
                return NotImplemented
            return self.freeze() == other if relation == "==" else self.freeze() >= other
        gap = self.scope.resolved(self - other)
        answer = hint(gap) == 0 if relation == "==" else hint(gap) >= 0
        if not isinstance(gap, Symbol) or _at_least(gap, relation == "==") or _at_least(-gap, 1):
            return answer
        if relation == ">=":
            text = f"{self} {'>=' if answer else '<'} {other}"
            self.scope.assume(gap if answer else -gap - 1, "nonnegative", text)
        elif answer:
            self.scope.assume(gap, "zero", f"{self} == {other}")
        elif not current.depth:
            # Where sizes differ an op takes its general path, which is right for equal ones too.
            self.scope.assume(gap, "nonzero", f"{self} != {other}")
        return answer

    def __eq__(self, other: object) -> Any:
        return self._asks(other, "==")

    def __ge__(self, other: Any) -> Any:
        return self._asks(other, ">=")

    def __lt__(self, other: Any) -> Any:
        answer = self._asks(other, ">=")
        return answer if answer is NotImplemented else not answer

    def __le__(self, other: Any) -> Any:
        return self < other + 1 if _is_whole(other) else self.freeze() <= other

    def __gt__(self, other: Any) -> Any:
        return self >= other + 1 if _is_whole(other) else self.freeze() > other

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self.hint)

    def __repr__(self) -> str:
        parts = [
            " * ".join([str(n)] * (n != 1 or not atoms) + [atom.text for atom in atoms])
            for atoms, n in self.terms.items()
        ]
        text = " + ".join(sorted(parts, key=lambda part: (part.lstrip("-").isdigit(), part)))
        return text.replace("+ -", "- ")


numbers.Integral.register(Symbol)
numbers.Real.register(Ratio)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are equal whatever the symbols are. It records no guard."""
    return repr(a) == repr(b)
