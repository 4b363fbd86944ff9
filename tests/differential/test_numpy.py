"""Random calls that only NumPy has a twin for, in every dtype and with any strides."""

import numpy as np

import tenon as tn
from tenon.dispatch.verify import difference
from tests.conformance.cases import values_of
from tests.differential.draws import EVERY, NUMBERS


def test_exclusive_and_reversed_scans_forward_and_backward(for_draws):
    def scan(array, axis, exclusive, reverse):
        array = np.flip(array, axis) if reverse else array
        sums = np.cumsum(array, axis) - array * exclusive
        return np.flip(sums, axis) if reverse else sums

    def check(d):
        shape, dtype, exclusive, reverse = d.shape(1), d.choice(EVERY), d.flag(), d.flag()
        x, grad = (d.repeating(d.array(shape, dtype))[1].detach() for _ in range(2))
        x.requires_grad_(dtype.is_floating_point)
        y = tn.cumsum(x, axis := d.axis(shape), exclusive=exclusive, reverse=reverse)
        pairs = [(y, scan(values_of(x), axis, exclusive, reverse))]
        if x.requires_grad:
            pairs += [(*tn.grad(y, x, grad), scan(values_of(grad), axis, exclusive, not reverse))]
        for actual, expected in pairs:
            assert not difference(values_of(actual), expected, actual.dtype, term=1)
        return True

    for_draws(check)


def test_updates_in_place_through_any_strides(for_draws):
    def check(d):
        shape, dtype, d.coarse = d.shape(), d.choice(NUMBERS), True
        array, x = (target := d.array(shape, dtype)), d.strided(target)
        other, y = d.repeating(d.array(d.narrower(shape), dtype))
        name, twin = d.choice(
            [("add_", np.add), ("sub_", np.subtract), ("mul_", np.multiply), ("copy_", None)]
        )
        if shape and d.flag(0.3):
            # An operand that is the target itself, backwards.
            other, y = array[::-1], x[::-1]
        getattr(x, name)(y)
        expected = twin(array, other) if twin else np.broadcast_to(other, shape)
        np.testing.assert_array_equal(x.numpy(), expected, strict=True)
        return True

    for_draws(check)


def test_sums_of_products(for_draws):
    def check(d):
        sizes, dtype = {letter: d.size(9) for letter in "abcde"}, d.choice([tn.float64, tn.int64])
        terms = ["".join(d.choices("abcde", k=d.randint(0, 4))) for _ in range(d.randint(1, 3))]
        letters = sorted(set("".join(terms)))
        result = "".join(d.sample(letters, d.randint(0, len(letters))))
        equation = ",".join(terms) + d.choice(["", f"->{result}"])
        arrays = [d.array([sizes[letter] for letter in term], dtype) for term in terms]
        y, expected = tn.einsum(equation, *map(d.strided, arrays)), np.einsum(equation, *arrays)
        np.testing.assert_allclose(y.numpy(), expected, atol=1e-9, err_msg=equation, strict=True)
        return True

    for_draws(check)
