"""How an op declares the inputs on which it is tested."""

from dataclasses import dataclass
from typing import Any, Literal

from tenon.core.shapes import Shape


@dataclass(frozen=True)
class Values:
    """Stands for a random tensor with elements in [low, high).

    Data takes each dtype under test, an index is int64 and a mask is bool.
    """

    shape: Shape
    low: float
    high: float
    role: Literal["data", "ascending", "index", "distinct index", "mask"] = "data"


class Sample:
    """The arguments of one call, with `Values` in the place of tensors."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs


def data(*shape: int, low: float = -3.0, high: float = 3.0) -> Values:
    return Values(shape, low, high)


def positive(*shape: int) -> Values:
    return Values(shape, 1.0, 4.0)


def ascending(*shape: int) -> Values:
    return Values(shape, -3.0, 3.0, "ascending")


def indices(*shape: int, below: int, distinct: bool = False) -> Values:
    return Values(shape, 0, below, "distinct index" if distinct else "index")


def mask(*shape: int) -> Values:
    return Values(shape, 0, 2, "mask")


# Large enough to be split among threads, and no multiple of a vector's width.
LARGE = (3, 7, 57, 59)


def unary(low: float = -3.0, high: float = 3.0, **kwargs: Any) -> list[Sample]:
    shapes = [(), (0, 3), (5,), (2, 3, 4, 5), LARGE]
    return [Sample(Values(shape, low, high), **kwargs) for shape in shapes]


def binary(
    left: tuple[float, float] = (-3.0, 3.0), right: tuple[float, float] = (-3.0, 3.0)
) -> list[Sample]:
    pairs = [
        ((), ()),
        ((2, 0), (1,)),
        ((2, 3, 4, 5), (2, 3, 4, 5)),
        ((2, 1, 4), (3, 1)),
        (LARGE, LARGE),
        (LARGE, (7, 1, 1)),
    ]
    return [Sample(Values(a, *left), Values(b, *right)) for a, b in pairs]
