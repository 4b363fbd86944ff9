import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tenon as tn


@st.composite
def shapes_and_indices(draw):
    """Draw a shape, and an index that mixes every type of index item."""
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=1, max_side=4))
    parts, axis, length = [], 0, draw(st.integers(0, 3))
    kinds = ["integer", "slice", "new", "array", "column", "list", "mask", "ellipsis"]
    while axis < len(shape) and draw(st.integers(0, 7)):
        kind, size = draw(st.sampled_from(kinds)), shape[axis]
        positions = st.integers(-size, size - 1)
        if kind == "new":
            parts.append(None)
            continue
        if kind == "ellipsis":
            parts += [...] + [slice(None, None, -1)] * draw(st.integers(0, 1))
            break
        if kind == "mask":
            sizes = shape[axis : axis + draw(st.integers(1, 2))]
            flat = np.arange(np.prod(sizes)) < length
            parts.append(np.array(draw(st.permutations(flat.tolist()))).reshape(sizes))
            axis += len(sizes) - 1
        elif kind in ("integer", "slice"):
            parts.append(draw(positions if kind == "integer" else st.slices(size)))
        else:
            array = draw(
                arrays.arrays("int64", (2, 1) if kind == "column" else length, elements=positions)
            )
            parts.append(array.tolist() if kind == "list" else array)
        axis += 1
    return shape, tuple(parts)


@settings(max_examples=600)
@given(shapes_and_indices(), st.booleans())
def test_reads_and_writes_match_numpy(case, transposed):
    shape, index = case
    array = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    x = tn.tensor(array.T).T if transposed else tn.tensor(array)
    ours = tuple(tn.tensor(part) if isinstance(part, np.ndarray) else part for part in index)
    try:
        expected = array[index]
    except IndexError:
        with pytest.raises(tn.ShapeError):
            x[ours]
        return
    np.testing.assert_array_equal(x[ours].numpy(), expected, strict=True)
    values = -np.arange(expected.size, dtype=np.float64).reshape(expected.shape)
    for value in (values, 0.5):
        array[index], x[ours] = value, value
        np.testing.assert_array_equal(x.numpy(), array)


@settings(max_examples=100)
@given(shapes_and_indices())
def test_gradients_of_reads_and_writes(case):
    shape, index = case
    try:
        result = np.zeros(shape)[index].shape
    except IndexError:
        return

    def read_and_write(x, value):
        y = x * 2
        y[index] = value
        return x[index], y

    inputs = [tn.randn(s, dtype=tn.float64, requires_grad=True) for s in (shape, result[-1:])]
    assert tn.autograd.gradcheck(read_and_write, inputs, fast_mode=True)


def test_basic_indexing_gives_views():
    x = tn.zeros(3, 4)
    x[1:, None, ::-2][0].add_(tn.tensor([1.0, 2.0]))
    x[...][2, 0] += 5
    assert x.tolist() == [[0, 0, 0, 0], [0, 2, 0, 1], [5, 0, 0, 0]]


def test_a_boolean_adds_an_axis():
    x = tn.ones(2)
    assert (x[True].shape, x[False].shape) == ((1, 2), (0, 2))


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (3, "index 3 is out of range for dimension 0 of size 3"),
        ([0, -4], "index -4 is out of range"),
        (([0], [4]), "index 4 is out of range"),
        ((0, 0, 0), "too many indices"),
        (1.0, "is not an index"),
        (tn.ones(3), "a tensor of float32 is not an index"),
        (tn.ones(2).bool(), r"mask of shape \(2,\)"),
        (slice(None, None, 0), "step of 0"),
    ],
)
def test_a_bad_index_is_an_index_error_and_writes_nothing(index, message):
    x = tn.zeros(3, 4)
    with pytest.raises(IndexError, match=message):
        x[index]
    with pytest.raises(IndexError, match=message):
        x[index] = 1
    assert not x.any()
