"""Symbolic sizes compute as plain integers do, and their guards print in simple forms."""

import contextlib
import itertools
import operator
import random

import pytest

from tenon.core.symbols import SymbolScope, SymInt, evaluate, sym_max, sym_min
from tenon.graph.conditions import describe_guard

OPERATIONS = [
    *[(operation, operation) for operation in (operator.add, operator.sub, operator.mul)],
    *[(operation, operation) for operation in (operator.floordiv, operator.mod)],
    (sym_min, min),
    (sym_max, max),
]
RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def random_expression(seed, sizes, symbolic):
    rng = random.Random(seed)
    pool = [*sizes, 1, 2, 3, 8, -2]
    for _ in range(4):
        on_symbols, on_integers = rng.choice(OPERATIONS)
        operation = on_symbols if symbolic else on_integers
        pool.append(operation(rng.choice(pool), rng.choice(pool)))
    return pool[-1], rng.choice(RELATIONS)(pool[-1], pool[-2])


def test_sizes_and_guards_agree_with_plain_integers():
    valid_cases = 0
    for seed in range(1500):
        scope, rng = SymbolScope(), random.Random(seed)
        try:
            size, answer = random_expression(
                seed, [scope.symbol("a", 12), scope.symbol("b", 5)], True
            )
        except ZeroDivisionError:
            continue
        for _ in range(5):
            values = {"a": rng.randint(1, 20), "b": rng.randint(1, 20)}
            try:
                expected, truth = random_expression(seed, list(values.values()), False)
            except ZeroDivisionError:
                continue
            assert evaluate(size, values) == expected
            holds = all(
                values[name] == evaluate(known, values)
                for name, known in scope.replacements.items()
            )
            if holds and all(guard.holds(values) for guard in scope.guards.values()):
                valid_cases += 1
                assert answer == truth
    assert valid_cases > 3000


def test_exact_divisions_are_simplified():
    scope = SymbolScope()
    n, h = scope.symbol("n", 3), scope.symbol("h", 8)
    assert [repr(x) for x in (n * h * 6 // (2 * n), (2 * h + 2) // 2, (h - 1) // 2 + 1)] == [
        "3 * h",
        "h + 1",
        "((h + 1) // 2)",
    ]
    assert not scope.guards


@pytest.mark.parametrize("use", [int, float, range, lambda n: [0] * n, lambda n: round(n / 2)])
def test_a_size_that_python_converts_is_specialized(use):
    scope = SymbolScope()
    n = scope.symbol("n", 4)
    assert isinstance(n, SymInt)
    assert use(n) == use(4)
    assert scope.replacements == {"n": 4}


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (lambda n, m: sym_min(n, 512) == n, "n <= 512"),
        (lambda n, m: sym_max(n, 4) == n, "n >= 4"),
        (lambda n, m: sym_min(n, m) == n, "m >= n"),
        (lambda n, m: sym_min(n, m) >= 3, "n >= 3 and m >= 3"),
        (lambda n, m: n < m, "m > n"),
        (lambda n, m: 4 * n > 9, "n >= 3"),
        (lambda n, m: (n - 3) // 2 + 1 >= 1, "n >= 3"),
        (lambda n, m: n // 32 * 32 == n, "n % 32 == 0"),
        (lambda n, m: (n + 1) // 2 * 2 == n, "n % 2 == 0"),
        (lambda n, m: n // 2 // 2 * 4 == n, "n % 4 == 0"),
        (lambda n, m: sym_max(sym_min(n + 2, 512) - 2, 0) == n, "n <= 510"),
        (lambda n, m: n // 10 == 6, "n >= 60 and n <= 69"),
    ],
)
def test_a_guard_is_simplified_before_it_is_printed(condition, text):
    scope = SymbolScope()
    assert condition(scope.symbol("n", 64), scope.symbol("m", 100))
    assert list(map(describe_guard, scope.guards.values())) == [text]


def test_the_text_of_a_guard_means_what_the_guard_does():
    compared = 0
    for seed in range(1500):
        scope = SymbolScope()
        with contextlib.suppress(ZeroDivisionError):
            random_expression(seed, [scope.symbol("a", 12), scope.symbol("b", 5)], True)
        for guard in scope.guards.values():
            text = describe_guard(guard)
            for a, b in itertools.product((1, 2, 3, 7, 8, 12, 16), (1, 2, 5, 8)):
                with contextlib.suppress(ZeroDivisionError):
                    assert eval(text, {"a": a, "b": b}) == guard.holds({"a": a, "b": b}), text
                    compared += 1
    assert compared > 5000
