"""The sample inputs that an op's declaration lists, on which the conformance suite tests it."""

from dataclasses import dataclass
from typing import Any, Literal

from tenon.core.shapes import Shape


@dataclass(frozen=True)
class Values:
    """Describes a random tensor with elements in [low, high).

    The roles "data" and "ascending" take each dtype under test. An index is int64, and a mask bool.
    """

    shape: Shape
    low: float
    high: float
    role: Literal["data", "ascending", "index", "distinct index", "mask"] = "data"


class Sample:
    """The arguments of one call, with a `Values` for each tensor."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs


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


# A shape that is large enough to be split among threads, and is not a multiple of any SIMD width.
LARGE = (3, 7, 57, 59)


def unary(low: float = -3.0, high: float = 3.0, **kwargs: Any) -> list[Sample]:
    """The standard samples of an elementwise op with one input."""
    shapes = [(), (0, 3), (5,), (2, 3, 4, 5), LARGE]
    return [Sample(Values(shape, low, high), **kwargs) for shape in shapes]


def binary(
    left: tuple[float, float] = (-3.0, 3.0), right: tuple[float, float] = (-3.0, 3.0)
) -> list[Sample]:
    """The standard samples of an elementwise op with two inputs, given the range of each."""
    pairs = [
        ((), ()),
        ((2, 0), (1,)),
        ((2, 3, 4, 5), (2, 3, 4, 5)),
        ((2, 1, 4), (3, 1)),
        (LARGE, LARGE),
        (LARGE, (7, 1, 1)),
    ]
    return [Sample(Values(a, *left), Values(b, *right)) for a, b in pairs]
