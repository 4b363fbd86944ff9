"""The sample inputs that an op's declaration lists, on which the conformance suite tests it."""

from dataclasses import dataclass
from typing import Any, Literal

from tenon.core.dtypes import DType, float32, iinfo
from tenon.core.shapes import Shape


@dataclass(frozen=True)
class RandomTensor:
    """Describes a random tensor with elements in [low, high).

    The roles "data" and "ascending" take each dtype under test, unless `dtype` is set. An index is
    int64, and a mask bool.
    """

    shape: Shape
    low: float
    high: float
    role: Literal["data", "ascending", "index", "distinct index", "mask"] = "data"
    dtype: DType | None = None


class Sample:
    """The arguments of one call, with a `RandomTensor` for each tensor."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs


def data(*shape: int, low: float = -3.0, high: float = 3.0) -> RandomTensor:
    return RandomTensor(shape, low, high)


def positive(*shape: int) -> RandomTensor:
    return RandomTensor(shape, 1.0, 4.0)


def ascending(*shape: int) -> RandomTensor:
    return RandomTensor(shape, -3.0, 3.0, "ascending")


def indices(*shape: int, below: int, distinct: bool = False) -> RandomTensor:
    return RandomTensor(shape, 0, below, "distinct index" if distinct else "index")


def mask(*shape: int) -> RandomTensor:
    return RandomTensor(shape, 0, 2, "mask")


def floats(*shape: int, low: float = -3.0, high: float = 3.0) -> RandomTensor:
    """A tensor that is float32 whatever the dtype under test."""
    return RandomTensor(shape, low, high, dtype=float32)


def full_range(*shape: int, dtype: DType | None = None) -> RandomTensor:
    """Integers over the whole range of `dtype`, or of the 8-bit dtype under test."""
    if dtype is None:
        return RandomTensor(shape, -128, 256)
    return RandomTensor(shape, iinfo(dtype).min, iinfo(dtype).max + 1, dtype=dtype)


# A shape that is large enough to be split among threads, and is not a multiple of any SIMD width.
LARGE_SHAPE = (3, 7, 57, 59)


def unary_samples(low: float = -3.0, high: float = 3.0, **kwargs: Any) -> list[Sample]:
    """The standard samples of an elementwise op with one input."""
    shapes = [(), (0, 3), (5,), (2, 3, 4, 5), LARGE_SHAPE]
    return [Sample(RandomTensor(shape, low, high), **kwargs) for shape in shapes]


def binary_samples(
    left: tuple[float, float] = (-3.0, 3.0), right: tuple[float, float] = (-3.0, 3.0)
) -> list[Sample]:
    """The standard samples of an elementwise op with two inputs, given the range of each."""
    pairs = [
        ((), ()),
        ((2, 0), (1,)),
        ((2, 3, 4, 5), (2, 3, 4, 5)),
        ((2, 1, 4), (3, 1)),
        (LARGE_SHAPE, LARGE_SHAPE),
        (LARGE_SHAPE, (7, 1, 1)),
    ]
    return [Sample(RandomTensor(a, *left), RandomTensor(b, *right)) for a, b in pairs]
