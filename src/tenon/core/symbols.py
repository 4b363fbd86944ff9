"""Symbolic sizes, which stand for the dynamic dimensions of a trace.

A `SymInt` acts as an integer. Its *hint* is its value in the example that is being traced. A
comparison gives the answer for the hint and records a *guard*: the graph is valid for all sizes
that give the same answers. Converting a symbol to a plain number *specialises* the graph to its
hint.
"""

from __future__ import annotations

import contextlib
import math
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from tenon.core.errors import TraceError
from tenon.core.tracing import SourceLine, current, find_user_line

# The hint of a data-dependent size. It is unusual, because ops assume that two sizes with equal
# hints are equal.
DATA_SIZE_HINT = 1009
# A higher power of a symbol is computed as a float instead of being multiplied out.
_MAX_EXPONENT = 8
# A float whose numerator and denominator are at most this multiplies a size without rounding.
_MAX_EXACT_FACTOR = 1 << 12


class Atom(str):
    """A factor of a symbolic size that cannot be multiplied out. Its text identifies it.

    `kind` is `symbol` for a dimension of an input, and `data` for a data-dependent size. It is
    `floordiv`, `min` or `max` for that function of the two `operands`.
    """

    text: str
    kind: str
    operands: tuple[Any, ...]
    hint: int

    def __new__(cls, text: str, kind: str, operands: tuple[Any, ...], hint: int) -> Self:
        # As a string, an atom is hashed, compared and sorted without a call of Python code.
        atom = super().__new__(cls, text)
        atom.text, atom.kind, atom.operands, atom.hint = text, kind, operands, hint
        return atom

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.text, self.kind, self.operands, self.hint


GuardTest = Literal["zero", "nonzero", "nonnegative"]


@dataclass(frozen=True, eq=False)
class Guard:
    """The condition that `size` passes `test`."""

    size: Any
    test: GuardTest
    # The condition as messages print it. It is filled in when the graph is complete.
    text: str = ""
    # In a compiled function, the line that needs a condition on data-dependent sizes.
    line: SourceLine | None = None

    def holds(self, values: Mapping[str, Any]) -> bool:
        """Whether the condition holds. It counts as true while a size in it is still unknown."""
        size = evaluate(self.size, values)
        if isinstance(size, SymInt):
            return True
        return bool({"zero": size == 0, "nonzero": size != 0, "nonnegative": size >= 0}[self.test])


# Guards by the text of their size and by their test.
Guards = dict[tuple[str, str], Guard]


class SymbolScope:
    """The symbols of one trace, and what the trace has assumed about them."""

    def __init__(self) -> None:
        self.is_recording = True
        # Whether a failed guard leads to a new trace, as in `compile`, or to an error.
        self.can_retrace = False
        # Whether the user has declared the dynamic dimensions, so that none may become fixed.
        self.keeps_sizes_dynamic = False
        # If so, the guards of the sizes that were converted to plain numbers, with their lines.
        self.frozen_sizes: list[Guard] = []
        # The dynamic dimensions that may be 0. The trace assumes that the others are at least 1.
        self.may_be_zero: frozenset[str] = frozenset()
        self.guards: Guards = {}
        # The guards of each branch or loop that is being traced. They apply only if it runs.
        self.subgraph_guards: list[Guards] = []
        self.data_symbol_names: list[str] = []
        # The symbols that turned out to equal a number or another symbol, and the lines at fault.
        self.replacements: dict[str, Any] = {}
        self.replacement_causes: dict[str, SourceLine] = {}
        # The list that `collecting_symbols` is filling, if any.
        self.created: list[SymInt] | None = None

    @contextlib.contextmanager
    def collecting_symbols(self, created: list[SymInt]) -> Iterator[None]:
        """Append each symbol that is created within the block to `created`."""
        self.created = created
        try:
            yield
        finally:
            self.created = None

    @contextlib.contextmanager
    def reopened(self) -> Iterator[Guards]:
        """Yield the guards that the block records on the symbols of a trace that has ended."""
        ended = self.is_recording, self.guards, self.replacements
        self.is_recording, self.guards, self.replacements = True, {}, {}
        self.subgraph_guards.append(self.guards)
        try:
            yield self.guards
            for name, size in self.replacements.items():
                self.guards[name, "zero"] = Guard(self.symbol(name, hint(size)) - size, "zero")
        finally:
            self.subgraph_guards.pop()
            self.is_recording, self.guards, self.replacements = ended

    def symbol(self, name: str, hint: int, kind: str = "symbol") -> Any:
        return SymInt(self, {(Atom(name, kind, (), hint),): 1})

    def new_data_symbol(self, hint: int) -> Any:
        name = f"size#{len(self.data_symbol_names)}"
        self.data_symbol_names.append(name)
        return self.symbol(name, hint, "data")

    def resolve(self, size: Any) -> Any:
        """`size` with all replacements applied."""
        return evaluate(size, self.replacements) if self.replacements else size

    def assume(self, size: SymInt, test: GuardTest, is_global: bool = False) -> None:
        """Record that `size` passes `test`.

        In a branch or a loop this applies only if that runs, unless it `is_global`.
        """
        if not self.is_recording:
            return
        key = repr(size), test
        is_local = self.subgraph_guards and not (is_global or self.can_retrace)
        if is_local or data_symbols(size):
            innermost = self.subgraph_guards[-1] if self.subgraph_guards else self.guards
            line = find_user_line() if self.can_retrace else None
            innermost.setdefault(key, Guard(size, test, line=line))
        elif not (test == "zero" and self._solve(size)):
            self.guards.setdefault(key, Guard(size, test))

    def _solve(self, size: SymInt) -> bool:
        """Replace a symbol, if `size == 0` says that it equals a number or another symbol."""
        terms = [term for term in size.terms if term]
        if any(len(term) > 1 or term[0].kind != "symbol" for term in terms):
            return False
        # The first symbol stays, so it is one that is at least 1 if there is any.
        atoms = sorted((term[0] for term in terms), key=lambda a: (a in self.may_be_zero, a.text))
        if len(atoms) == 1:
            self._replace(atoms[0].text, atoms[0].hint)
            return True
        if len(atoms) == 2 and sorted(size.terms.values()) == [-1, 1]:
            self._replace(atoms[1].text, self.symbol(atoms[0].text, atoms[0].hint))
            return True
        return False

    def _replace(self, name: str, value: Any) -> None:
        self.replacements = {
            other: evaluate(size, {name: value}) for other, size in self.replacements.items()
        }
        self.replacements[name] = value
        self.replacement_causes[name] = find_user_line()


# A polynomial: the coefficient of each product of atoms. The empty product is the constant term.
Terms = dict[tuple[Atom, ...], int]


def terms_of(size: Any) -> Terms:
    return size.terms if isinstance(size, SymInt) else {(): int(size)}


def from_terms(scope: SymbolScope, terms: Terms) -> Any:
    """The size with these terms. It is a plain integer if no atom is left."""
    if 0 in terms.values():
        terms = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
    return SymInt(scope, terms) if any(terms) else terms.get((), 0)


def _is_integer(value: Any) -> bool:
    return isinstance(value, (int, SymInt, np.integer))


def lower_bound(size: Any, min_dimension: int = 0) -> float:
    """A number that `size` is never below, or minus infinity if none is known.

    A dimension of an input counts as at least `min_dimension`, except inside a function, and except
    for those that its scope allows to be 0.
    """
    may_be_zero = size.scope.may_be_zero if isinstance(size, SymInt) else ()
    bound: float = 0
    for atoms, coefficient in terms_of(size).items():
        if atoms and coefficient < 0:
            return -math.inf
        factors = [_lower_bound_of_atom(a, 0 if a in may_be_zero else min_dimension) for a in atoms]
        if len(factors) > 1 and min(factors) < 0:
            return -math.inf
        bound += coefficient * math.prod(factors)
    return bound


def _lower_bound_of_atom(atom: Atom, min_dimension: int) -> float:
    if not atom.operands:
        return 0 if atom.kind == "data" else min_dimension
    a, b = map(lower_bound, atom.operands)
    if atom.kind == "floordiv":
        return 0 if a >= 0 and b >= 0 else -math.inf
    return min(a, b) if atom.kind == "min" else max(a, b)


def _is_always_at_least(size: Any, bound: int) -> bool:
    """A trace assumes that its dynamic dimensions are at least 1."""
    return lower_bound(size, min_dimension=1) >= bound


def _leaf_atoms(size: Any) -> set[Atom]:
    if isinstance(size, tuple):
        return {atom for item in size for atom in _leaf_atoms(item)}
    if not isinstance(size, SymInt):
        return set()
    atoms = [atom for term in size.terms for atom in term]
    return {leaf for atom in atoms for leaf in _leaf_atoms(atom.operands) or [atom]}


def symbol_names(size: Any) -> set[str]:
    """The names of all symbols in a size, or in a tuple of sizes."""
    return {atom.text for atom in _leaf_atoms(size)}


def symbol_hints(size: Any) -> dict[str, int]:
    """The hint of each symbol in a size, or in a tuple of sizes."""
    return {atom.text: atom.hint for atom in _leaf_atoms(size)}


def data_symbols(size: Any) -> set[str]:
    """The names of the data-dependent symbols in a size, or in a tuple of sizes."""
    return {atom.text for atom in _leaf_atoms(size) if atom.kind == "data"}


def _scope_of(a: Any, b: Any) -> SymbolScope:
    symbol: SymInt = a if type(a) is SymInt else b
    return symbol.scope


def _make_atom(kind: str, a: Any, b: Any) -> SymInt:
    if kind == "floordiv":
        left, right = (f"({x})" if " " in repr(x) else x for x in (a, b))
        text = f"({left} // {right})"
    else:
        text = f"{kind}({a}, {b})"
    atom = Atom(text, kind, (a, b), OPERATIONS[kind](hint(a), hint(b)))
    return SymInt(_scope_of(a, b), {(atom,): 1})


def _cancel(atoms: tuple[Atom, ...], divisor: tuple[Atom, ...]) -> tuple[Atom, ...] | None:
    """A product of atoms divided by another, or None if that leaves a remainder."""
    remaining = list(atoms)
    for atom in divisor:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def _floordiv(a: Any, b: Any) -> Any:
    """`a // b`. The terms of `a` that `b` divides exactly stay outside the `floordiv` atom."""
    divisor_terms = terms_of(b)
    if len(divisor_terms) > 1:
        return 1 if repr(a) == repr(b) else _make_atom("floordiv", a, b)
    ((divisor_atoms, divisor),) = divisor_terms.items()
    quotient_terms: Terms = {}
    remainder_terms: Terms = {}
    for atoms, coefficient in terms_of(a).items():
        cancelled = _cancel(atoms, divisor_atoms)
        if cancelled is not None and (coefficient % divisor == 0 or not atoms):
            quotient_terms[cancelled], remainder_terms[atoms] = divmod(coefficient, divisor)
        else:
            remainder_terms[atoms] = coefficient
    quotient = from_terms(_scope_of(a, b), quotient_terms)
    remainder = from_terms(_scope_of(a, b), remainder_terms)
    if isinstance(remainder, int) and (isinstance(b, int) or remainder == 0):
        return quotient
    return quotient + _simplify_division(remainder, b)


def _simplify_division(a: Any, b: Any) -> Any:
    """`a // b` as an atom, without a negated dividend and without a division inside it."""
    if isinstance(b, SymInt) or b <= 0:
        return _make_atom("floordiv", a, b)
    constant = a.terms.get((), 0)
    terms = [(atoms, coefficient) for atoms, coefficient in a.terms.items() if atoms]
    if all(coefficient < 0 for _, coefficient in terms):
        return -((b - 1 - a) // b)
    (atom, *other_atoms), coefficient = terms[0]
    if len(terms) == 1 and coefficient == 1 and not other_atoms and atom.kind == "floordiv":
        dividend, divisor = atom.operands
        if not isinstance(divisor, SymInt) and divisor > 0:
            return (dividend + constant * divisor) // (divisor * b)
    return _make_atom("floordiv", a, b)


def sym_min(a: Any, b: Any) -> Any:
    """`min(a, b)` for sizes that may be symbolic. It records no guard."""
    difference = a - b
    if not isinstance(difference, SymInt):
        return b if difference > 0 else a
    if _is_always_at_least(difference, 0):
        return b
    return a if _is_always_at_least(-difference, 0) else _make_atom("min", a, b)


def sym_max(a: Any, b: Any) -> Any:
    """`max(a, b)` for sizes that may be symbolic. It records no guard."""
    difference = a - b
    if not isinstance(difference, SymInt):
        return a if difference > 0 else b
    if _is_always_at_least(difference, 0):
        return a
    return b if _is_always_at_least(-difference, 0) else _make_atom("max", a, b)


# The operations on sizes, by the names that a `.tenon` file gives them.
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": sym_min,
    "max": sym_max,
}


def hint(size: Any) -> Any:
    """The value of a size in the traced example. It records no guard."""
    return size.hint if isinstance(size, SymNumber) else size


def statically_equal(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are equal for all values of the symbols. It records no guard."""
    return repr(a) == repr(b)


def evaluate(size: Any, values: Mapping[str, Any]) -> Any:
    """Substitute `values` for the symbols that they name, in a size or in a tuple of sizes."""
    if isinstance(size, tuple):
        return tuple(evaluate(item, values) for item in size)
    if not isinstance(size, SymInt):
        return size

    def evaluate_atom(atom: Atom) -> Any:
        if atom.operands:
            return OPERATIONS[atom.kind](*evaluate(atom.operands, values))
        return values[atom.text] if atom.text in values else SymInt(size.scope, {(atom,): 1})

    return sum(
        coefficient * math.prod(map(evaluate_atom, atoms))
        for atoms, coefficient in size.terms.items()
    )


def _float_operator(
    function: Callable[..., Any], reflected: bool = False
) -> Callable[[Any, Any], Any]:
    """An operator method whose result is a `SymFloat`."""

    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, numbers.Real):
            return NotImplemented
        return SymFloat(function, other, self) if reflected else SymFloat(function, self, other)

    return method


def _specializing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method that applies `function` to the plain number."""
    return lambda self, *others: function(self.freeze(), *others)


class SymNumber:
    """A number that depends on symbols: the base of `SymInt` and `SymFloat`."""

    hint: Any
    # This makes NumPy's scalars leave arithmetic to this class.
    __array_priority__ = 100

    def freeze(self) -> Any:
        """Specialise the graph to the hint, and return the hint as a plain number."""
        raise NotImplementedError

    __add__ = _float_operator(operator.add)
    __radd__ = _float_operator(operator.add, reflected=True)
    __sub__ = _float_operator(operator.sub)
    __rsub__ = _float_operator(operator.sub, reflected=True)
    __mul__ = _float_operator(operator.mul)
    __rmul__ = _float_operator(operator.mul, reflected=True)
    __pow__ = _float_operator(operator.pow)
    __rpow__ = _float_operator(operator.pow, reflected=True)
    __truediv__ = _float_operator(operator.truediv)
    __rtruediv__ = _float_operator(operator.truediv, reflected=True)

    __int__ = _specializing(int)
    __float__ = _specializing(float)
    __round__ = _specializing(round)
    __floor__ = _specializing(math.floor)
    __ceil__ = _specializing(math.ceil)
    __trunc__ = _specializing(math.trunc)

    def __neg__(self) -> Any:
        return self * -1

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.freeze(), dtype)

    def __format__(self, specification: str) -> str:
        return format(self.hint if specification else repr(self), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.hint), (self.freeze(),)


class SymFloat(SymNumber):
    """A float that is computed from sizes. When an op takes it, the graph computes it."""

    def __init__(self, function: Callable[..., Any], a: Any, b: Any) -> None:
        self.function = function
        self.operands = a, b
        self.hint = function(hint(a), hint(b))

    def freeze(self) -> Any:
        return self.function(
            *(x.freeze() if isinstance(x, SymNumber) else x for x in self.operands)
        )

    def __floor__(self) -> Any:
        return self._to_size(round_up=False)

    def __ceil__(self) -> Any:
        return self._to_size(round_up=True)

    def _to_size(self, round_up: bool) -> Any:
        """Round to an integer, which stays symbolic if the user has declared dynamic dimensions."""
        tracer = current.tracer
        rounded = math.ceil(self.hint) if round_up else math.floor(self.hint)
        if tracer and tracer.scope.keeps_sizes_dynamic:
            if fraction := self._as_fraction():
                numerator, denominator = fraction
                return (numerator + (denominator - 1) * round_up) // denominator
            if rounded > 1:
                x = tracer.scalar_to_tensor(self)
                return tracer.size_from((x.ceil() if round_up else x.floor()).long(), rounded)
        self.freeze()
        return rounded

    def _as_fraction(self) -> tuple[Any, int] | None:
        """A numerator and a denominator, if rounding their ratio gives what rounding this does."""
        size, number = self.operands
        if self.function is operator.mul and isinstance(number, SymInt):
            size, number = number, size
        if not isinstance(size, SymInt) or type(number) not in (int, float):
            return None
        top, bottom = number.as_integer_ratio()
        if not 0 < top <= _MAX_EXACT_FACTOR or bottom > _MAX_EXACT_FACTOR:
            return None
        if self.function is operator.mul:
            return size * top, bottom
        return (size * bottom, top) if self.function is operator.truediv else None

    __lt__ = _specializing(operator.lt)
    __le__ = _specializing(operator.le)
    __eq__ = _specializing(operator.eq)
    __gt__ = _specializing(operator.gt)
    __ge__ = _specializing(operator.ge)
    __hash__ = _specializing(hash)
    __bool__ = _specializing(bool)
    __abs__ = _specializing(abs)
    __floordiv__ = _specializing(operator.floordiv)
    __mod__ = _specializing(operator.mod)

    def __repr__(self) -> str:
        return repr(self.hint)


class SymInt(SymNumber):
    """A symbolic integer: a polynomial in atoms, with integer coefficients."""

    def __init__(self, scope: SymbolScope, terms: Terms) -> None:
        self.scope = scope
        self.terms = terms
        self.hint = 0
        for atoms, product in terms.items():
            for atom in atoms:
                product *= atom.hint
            self.hint += product
        self._text: str | None = None
        if scope.created is not None:
            scope.created.append(self)

    def expire(self) -> None:
        """Become the constant `hint`, because the trace has ended.

        The traced function may have stored this symbol, as a cache stores its length. A later trace
        has a symbol of the same name, and must not take the two for equal.
        """
        self.terms = {(): self.hint}
        self._text = None
        self.__class__ = _ExpiredSymbol

    def freeze(self) -> int:
        if self.scope.is_recording and data_symbols(self):
            raise TraceError(
                f"{find_user_line()} needs a size that depends on data as a plain number. Use "
                "x.shape[i] without len(), a loop or a conversion, or do this outside the function."
            )
        difference = self.scope.resolve(self - self.hint)
        if isinstance(difference, SymInt):
            self.scope.assume(difference, "zero", is_global=True)
            if self.scope.keeps_sizes_dynamic and self.scope.is_recording:
                self.scope.frozen_sizes.append(Guard(difference, "zero", line=find_user_line()))
        return int(self.hint)

    __index__ = freeze
    bit_length = _specializing(int.bit_length)

    def __add__(self, other: Any) -> Any:
        if not _is_integer(other):
            return SymNumber.__add__(self, other)
        terms = dict(self.terms)
        for atoms, coefficient in terms_of(other).items():
            terms[atoms] = terms.get(atoms, 0) + coefficient
        return from_terms(self.scope, terms)

    def __mul__(self, other: Any) -> Any:
        if not _is_integer(other):
            return SymNumber.__mul__(self, other)
        if type(other) is int:
            scaled = {atoms: coefficient * other for atoms, coefficient in self.terms.items()}
            return from_terms(self.scope, scaled)
        terms: Terms = {}
        for left_atoms, left_coefficient in self.terms.items():
            for right_atoms, right_coefficient in terms_of(other).items():
                atoms = tuple(sorted(left_atoms + right_atoms))
                terms[atoms] = terms.get(atoms, 0) + left_coefficient * right_coefficient
        return from_terms(self.scope, terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Any) -> Any:
        return self + -other if _is_integer(other) else SymNumber.__sub__(self, other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __pow__(self, other: Any) -> Any:
        is_small = isinstance(other, int) and 0 <= other <= _MAX_EXPONENT
        return math.prod([self] * other) if is_small else SymNumber.__pow__(self, other)

    def __floordiv__(self, other: Any) -> Any:
        return _floordiv(self, other) if _is_integer(other) else self.freeze() // other

    def __rfloordiv__(self, other: Any) -> Any:
        return _floordiv(other, self) if _is_integer(other) else other // self.freeze()

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __abs__(self) -> Any:
        return sym_max(self, -self)

    def _compare(self, other: Any, relation: Literal["==", ">="]) -> Any:
        """Evaluate `self == other` or `self >= other` for the hints, and guard the answer."""
        if not _is_integer(other):
            if not isinstance(other, numbers.Real):
                return NotImplemented
            return self.freeze() == other if relation == "==" else self.freeze() >= other
        if type(other) is SymInt and self.terms == other.terms:
            return True
        if relation == "==" and current.depth and self.hint != hint(other):
            # An op needs no guard here: its path for different sizes is right for equal ones too.
            return False
        difference = self.scope.resolve(self - other)
        answer = hint(difference) == 0 if relation == "==" else hint(difference) >= 0
        if (
            not isinstance(difference, SymInt)
            or _is_always_at_least(difference, 1 if relation == "==" else 0)
            or _is_always_at_least(-difference, 1)
        ):
            return answer
        if relation == ">=":
            self.scope.assume(difference if answer else -difference - 1, "nonnegative")
        else:
            self.scope.assume(difference, "zero" if answer else "nonzero")
        return answer

    def __eq__(self, other: object) -> Any:
        return self._compare(other, "==")

    def __ge__(self, other: Any) -> Any:
        return self._compare(other, ">=")

    def __lt__(self, other: Any) -> Any:
        answer = self._compare(other, ">=")
        return answer if answer is NotImplemented else not answer

    def __le__(self, other: Any) -> Any:
        return self < other + 1 if _is_integer(other) else self.freeze() <= other

    def __gt__(self, other: Any) -> Any:
        return self >= other + 1 if _is_integer(other) else self.freeze() > other

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self.hint)

    def __repr__(self) -> str:
        """A canonical text: equal polynomials print alike, with the constant term last."""
        if self._text is None:
            self._text = self._format()
        return self._text

    def _format(self) -> str:
        parts = []
        for atoms, coefficient in self.terms.items():
            factors = [atom.text for atom in atoms]
            if coefficient != 1 or not atoms:
                factors.insert(0, str(coefficient))
            parts.append(" * ".join(factors))
        parts.sort(key=lambda part: (part.lstrip("-").isdigit(), part))
        return " + ".join(parts).replace("+ -", "- ")


def _on_hint(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    """An operator method that computes with the hint as a plain integer."""
    if reflected:
        return lambda self, other: function(other, self.hint)
    return lambda self, other: function(self.hint, other)


class _ExpiredSymbol(SymInt):
    """A symbol that has outlived its trace. It acts as a plain integer."""

    __add__ = __radd__ = _on_hint(operator.add)
    __mul__ = __rmul__ = _on_hint(operator.mul)
    __sub__ = _on_hint(operator.sub)
    __rsub__ = _on_hint(operator.sub, reflected=True)
    __pow__ = _on_hint(operator.pow)
    __rpow__ = _on_hint(operator.pow, reflected=True)
    __truediv__ = _on_hint(operator.truediv)
    __rtruediv__ = _on_hint(operator.truediv, reflected=True)
    __floordiv__ = _on_hint(operator.floordiv)
    __rfloordiv__ = _on_hint(operator.floordiv, reflected=True)
    __eq__ = _on_hint(operator.eq)
    __lt__ = _on_hint(operator.lt)
    __le__ = _on_hint(operator.le)
    __gt__ = _on_hint(operator.gt)
    __ge__ = _on_hint(operator.ge)
    __hash__ = SymInt.__hash__


numbers.Integral.register(SymInt)
numbers.Real.register(SymFloat)
