"""Plug-ins' ops in eager code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenon as tn


def matrix(*shape, **options):
    return tn.randn(*shape, dtype=tn.float64, **options)


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64])
def test_the_example_and_its_gradient(cubes, dtype):
    x = tn.tensor([1.0, 2.0, -3.0], dtype=dtype, requires_grad=True)
    with tn.profile() as profile:
        y = cubes.cube(x, scale=2)
    assert [(event.op, event.backend) for event in profile.events] == [("cube", "native")]
    y.sum().backward()
    assert (y.dtype, y.tolist(), x.grad.tolist()) == (dtype, [2, 16, -54], [6, 24, 54])


def test_a_kernel_reads_row_major_values_whatever_the_layout(cubes):
    y = tn.nn.functional.conv2d(tn.randn(2, 3, 6, 6), tn.randn(4, 3, 3, 3))
    for x in (y, y.transpose(0, 3), y[:, ::2], y[0, 0, 0].expand(3, 4), y.flip(1)):
        for _ in range(2):
            assert_allclose(cubes.cube(x).numpy(), x.numpy() ** 3, rtol=1e-6)


def test_out_may_be_strided_or_the_operand(cubes, samples):
    x = tn.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert cubes.cube(x, out=x.T).tolist() == [[1, 8], [27, 64]]
    with pytest.raises(tn.ArgumentError, match="has several"):
        samples.parts(matrix(2, 2), out=matrix(2, 2))


def test_gradients_of_any_order(samples):
    x = matrix(2, 3, requires_grad=True)
    y = samples.stack_copies(x, times=3) ** 4
    for factor, power in [(4, 3), (12, 2), (24, 1)]:
        (y,) = tn.grad(y.sum(), [x], create_graph=True)
        assert_allclose(y.detach().numpy(), 3 * factor * x.detach().numpy() ** power)


def test_several_results_of_which_one_is_unused(samples):
    x = tn.tensor([[-1.0, 2.0]], dtype=tn.float64, requires_grad=True)
    for _ in range(2):
        negative, size, twice = samples.parts(x)
        assert (negative.dtype, negative.requires_grad) == (tn.int32, False)
        assert (negative.tolist(), size.tolist(), twice.tolist()) == ([[1, 0]], [[1, 2]], [[-2, 4]])
        assert tn.grad(size.sum(), [x], retain_graph=True)[0].tolist() == [[-1, 1]]
        assert tn.grad((size + twice).sum(), [x])[0].tolist() == [[1, 3]]


def test_a_missing_gradient_is_an_error_and_not_zero(samples):
    x = matrix(3, 2, requires_grad=True)
    with pytest.raises(tn.AutogradError, match="head: this op has no gradient"):
        (samples.head(x, rows=1).sum() + x.sum()).backward()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("rows", "depth"), [(7, 5), (1, 1), (4, 0), (0, 3)])
def test_a_kernel_uses_the_hosts_threads_scratch_and_matmul(samples, threads, rows, depth):
    a, b = matrix(rows, depth), matrix(6, depth)
    with tn.flags(threads=threads):
        assert_allclose(samples.project(a, b).numpy(), a.numpy() @ b.numpy().T, strict=True)


def test_attributes_of_each_type(samples):
    x = tn.zeros(1, dtype=tn.int8)
    assert samples.echo(x).tolist() == [3, 4, 5]
    assert samples.echo(x, word="", counts=[7], weights=[0.5, 2]).tolist() == [0, 7, 0.5, 2]
    assert samples.echo(x, counts=(), weights=np.array([1, 2])).tolist() == [3, 1, 2]
    for wrong in [{"word": 1}, {"counts": [0.5]}, {"counts": [2**70]}, {"weights": "a"}, {"z": 1}]:
        with pytest.raises(tn.ArgumentError, match=f"echo: .*'{next(iter(wrong))}'"):
            samples.echo(x, **wrong)
    with pytest.raises(tn.ArgumentError, match="needs the argument 'rows'"):
        samples.head(matrix(2, 2))


def test_a_shape_rules_error_reaches_the_user(samples):
    with pytest.raises(tn.DTypeError, match="project: operand 1 is not float64"):
        samples.project(matrix(2, 2), tn.ones(2, 2))
    with pytest.raises(tn.ShapeError, match="project: it has 3 axes"):
        samples.project(matrix(2, 2, 2), matrix(2, 2))
    with pytest.raises(tn.ShapeError, match=r"project: b's width is 3\. It must be 2"):
        samples.project(matrix(2, 2), matrix(2, 3))
    with pytest.raises(tn.ShapeError, match=r"times is 0\. It must be at least 1"):
        samples.stack_copies(matrix(2, 2), times=0)
    with pytest.raises(tn.ShapeError, match="divided by 0"):
        samples.add_copies(matrix(2, 2), times=0)


def test_a_kernels_failure_reaches_the_user(samples):
    x = tn.ones(2, 3, dtype=tn.float64)
    with tn.flags(threads=3):
        assert_array_equal(samples.never_negative(x).numpy(), x.numpy())
        with pytest.raises(tn.TenonError, match="never_negative: the plug-in failed with code 13"):
            samples.never_negative(x * 13)
        x[1, 2] = -4
        with pytest.raises(tn.TenonError, match=r"never_negative: element 5 is -4\. Give none"):
            samples.never_negative(x)


def test_verify_compares_a_kernel_with_its_plain_kernel(cubes, samples):
    x = tn.ones(2, 2)
    with tn.verify():
        assert cubes.cube(x * 2).sum().item() == 32
        assert samples.drifts(x).sum().item() == 4
        assert samples.stack_copies(x.double()).shape == (4, 2)
        with pytest.raises(tn.MismatchError, match="drifts: the native kernel's result differs"):
            samples.drifts(x, by=1)


def test_the_reference_is_the_plain_kernel_or_else_the_kernel(samples):
    x = tn.ones(2, 2)
    assert samples.drifts(x, by=1).sum().item() == 5
    with tn.flags(reference=True):
        assert samples.drifts(x, by=1).sum().item() == 4
        assert samples.add_copies(x.double()).tolist() == [[2, 2]]
