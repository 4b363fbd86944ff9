import operator
import random

import pytest

from tenon.core.symbols import Scope, Symbol, evaluate, least, most

OPERATIONS = [
    *[(operation, operation) for operation in (operator.add, operator.sub, operator.mul)],
    *[(operation, operation) for operation in (operator.floordiv, operator.mod)],
    (least, min),
    (most, max),
]
RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def expression(seed, sizes, symbolic):
    choose = random.Random(seed)
    pool = [*sizes, 1, 2, 3, 8, -2]
    for _ in range(4):
        pool.append(
            choose.choice(OPERATIONS)[not symbolic](choose.choice(pool), choose.choice(pool))
        )
    return pool[-1], choose.choice(RELATIONS)(pool[-1], pool[-2])


def test_sizes_and_guards_agree_with_plain_integers():
    admitted = 0
    for seed in range(1500):
        scope, choose = Scope(), random.Random(seed)
        try:
            size, answer = expression(seed, [scope.symbol("a", 12), scope.symbol("b", 5)], True)
        except ZeroDivisionError:
            continue
        for _ in range(5):
            values = {"a": choose.randint(1, 20), "b": choose.randint(1, 20)}
            try:
                expected, truth = expression(seed, list(values.values()), False)
            except ZeroDivisionError:
                continue
            assert evaluate(size, values) == expected
            holds = all(
                values[name] == evaluate(known, values) for name, known in scope.known.items()
            )
            if holds and all(guard.holds(values) for guard in scope.guards.values()):
                admitted += 1
                assert answer == truth
    assert admitted > 3000


def test_exact_divisions_leave_no_trace():
    scope = Scope()
    n, h = scope.symbol("n", 3), scope.symbol("h", 8)
    assert [repr(x) for x in (n * h * 6 // (2 * n), (2 * h + 2) // 2, (h - 1) // 2 + 1)] == [
        "3 * h",
        "h + 1",
        "((h + 1) // 2)",
    ]
    assert not scope.guards


@pytest.mark.parametrize("use", [int, float, range, lambda n: [0] * n, lambda n: round(n / 2)])
def test_a_size_that_python_takes_is_fixed(use):
    scope = Scope()
    n = scope.symbol("n", 4)
    assert isinstance(n, Symbol)
    assert use(n) == use(4)
    assert scope.known == {"n": 4}
