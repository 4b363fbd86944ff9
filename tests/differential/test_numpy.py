"""Random calls that have an equivalent only in NumPy, in every dtype and with any strides."""

import numpy as np

import tenon as tn
from tenon.dispatch.verify import describe_mismatch
from tests.conformance.cases import to_wide_array
from tests.differential.draws import ALL_DTYPES, NUMBERS


def test_exclusive_and_reversed_scans_forward_and_backward(for_draws):
    def scan(array, axis, exclusive, reverse):
        array = np.flip(array, axis) if reverse else array
        sums = np.cumsum(array, axis) - array * exclusive
        return np.flip(sums, axis) if reverse else sums

    def check(draw):
        shape = draw.shape(1)
        dtype = draw.choice(ALL_DTYPES)
        exclusive = draw.flag()
        reverse = draw.flag()
        x, grad = (draw.maybe_broadcast(draw.array(shape, dtype))[1].detach() for _ in range(2))
        x.requires_grad_(dtype.is_floating_point)
        axis = draw.axis(shape)
        y = tn.cumsum(x, axis, exclusive=exclusive, reverse=reverse)
        pairs = [(y, scan(to_wide_array(x), axis, exclusive, reverse))]
        if x.requires_grad:
            (x_grad,) = tn.grad(y, x, grad)
            pairs.append((x_grad, scan(to_wide_array(grad), axis, exclusive, not reverse)))
        for actual, expected in pairs:
            assert not describe_mismatch(to_wide_array(actual), expected, actual.dtype, term=1)
        return True

    for_draws(check)


def test_in_place_ops_with_any_strides(for_draws):
    def check(draw):
        draw.coarse = True
        shape = draw.shape()
        dtype = draw.choice(NUMBERS)
        array = draw.array(shape, dtype)
        x = draw.with_random_strides(array)
        other, y = draw.maybe_broadcast(draw.array(draw.broadcastable_shape(shape), dtype))
        name, numpy_function = draw.choice(
            [("add_", np.add), ("sub_", np.subtract), ("mul_", np.multiply), ("copy_", None)]
        )
        if shape and draw.flag(0.3):
            # The operand is the target itself, reversed, so the two overlap.
            other = array[::-1]
            y = x[::-1]
        getattr(x, name)(y)
        expected = numpy_function(array, other) if numpy_function else np.broadcast_to(other, shape)
        np.testing.assert_array_equal(x.numpy(), expected, strict=True)
        return True

    for_draws(check)


def test_einsum_with_random_equations(for_draws):
    def check(draw):
        sizes = {letter: draw.size(9) for letter in "abcde"}
        dtype = draw.choice([tn.float64, tn.int64])
        terms = [
            "".join(draw.choices("abcde", k=draw.randint(0, 4))) for _ in range(draw.randint(1, 3))
        ]
        letters = sorted(set("".join(terms)))
        result = "".join(draw.sample(letters, draw.randint(0, len(letters))))
        equation = ",".join(terms) + draw.choice(["", f"->{result}"])
        arrays = [draw.array([sizes[letter] for letter in term], dtype) for term in terms]
        y = tn.einsum(equation, *map(draw.with_random_strides, arrays))
        expected = np.einsum(equation, *arrays)
        np.testing.assert_allclose(y.numpy(), expected, atol=1e-9, err_msg=equation, strict=True)
        return True

    for_draws(check)
