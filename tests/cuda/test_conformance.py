"""Runs every op's samples on the GPU, and compares them with the references on the CPU.

A real GPU runs every dtype in every layout. The stand-in rotates through the combinations.
"""

import contextlib
import itertools

import numpy as np
import pytest

import tenon as tn
from tenon.cuda.backend import select_runner
from tenon.dispatch.flags import default_device
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import Primitive
from tenon.dispatch.samples import RandomTensor
from tenon.dispatch.verify import describe_mismatch
from tenon.ops.custom_base import CustomOp
from tests.conformance.cases import (
    LAYOUTS,
    OPS,
    arrays_to_tensors,
    largest_numel,
    leaves,
    sample_arrays,
    sample_fits_dtype,
    to_wide_array,
)
from tests.conformance.test_backends import HALF_DTYPES, significant_strides
from tests.conformance.test_gradients import (
    DIFFERENTIABLE,
    as_function,
    compute_gradients,
    gradient_cases,
)


def on_gpu():
    """Return a context in which the conformance helpers create their tensors on the GPU."""
    return default_device(tn.zeros((), device="cuda").device)


def assert_matches_cpu(actual, expected, case):
    for x, y in zip(actual, expected, strict=True):
        assert (x.device.type, x.dtype, x.shape) == ("cuda", y.dtype, y.shape), case
        mismatch = describe_mismatch(to_wide_array(x.cpu()), to_wide_array(y), x.dtype, term=1)
        assert not mismatch, f"{case}: {mismatch}"


def cases(op, is_real):
    layouts = LAYOUTS[: -1 if op.name.endswith("_") else None]
    for index, sample in enumerate(op.options["samples"]):
        dtypes = [dtype for dtype in op.dtypes if sample_fits_dtype(sample, dtype)]
        if is_real:
            yield from itertools.product([index], dtypes, layouts)
        else:
            is_cheap = largest_numel(sample) < 10_000 and index < 4
            dtypes = dtypes if is_cheap else dtypes[::-1][index % 2 :][:1]
            yield from ((index, d, layouts[(index + d.code) % len(layouts)]) for d in dtypes)


@pytest.mark.parametrize("name", OPS)
def test_an_op_matches_its_reference(name, is_real):
    op = OPS[name]
    for index, dtype, layout in cases(op, is_real):
        case = f"sample {index} in {dtype.name}, {layout}"
        arguments = sample_arrays(op, op.options["samples"][index], dtype)
        args, kwargs = arrays_to_tensors(arguments, layout)
        expected = leaves(op(*args, **kwargs), tn.Tensor)
        with on_gpu():
            args, kwargs = arrays_to_tensors(arguments, layout)
        creates = not leaves(arguments, np.ndarray)
        with (
            on_gpu() if creates else contextlib.nullcontext(),
            tn.verify(),
            tn.profile() as profile,
        ):
            results = leaves(op(*args, **kwargs), tn.Tensor)
        fallbacks = {event.reason for event in profile.events if event.backend == "reference"}
        assert fallbacks <= {"a tensor is empty"}, case
        if name == "to" and "cpu" in args[1:]:
            assert not results[0].is_cuda
            continue
        assert all(x.is_cuda for x in results), case
        assert list(map(significant_strides, results)) == list(map(significant_strides, expected))
        # A composite rounds to half at each step, so only its kernels are checked.
        if dtype not in HALF_DTYPES:
            assert_matches_cpu(results, expected, case)


@pytest.mark.parametrize("name", OPS)
def test_a_replay_gives_what_the_first_call_gave(name):
    op = OPS[name]
    sample = min(op.options["samples"], key=largest_numel)
    dtype = [dtype for dtype in op.dtypes if sample_fits_dtype(sample, dtype)][-1]
    results = []
    for _ in range(2):
        tn.manual_seed(0)
        with on_gpu():
            args, kwargs = arrays_to_tensors(sample_arrays(op, sample, dtype))
        results.append([x.cuda() for x in leaves(op(*args, **kwargs), tn.Tensor)])
    if "empty" not in name:
        assert_matches_cpu(results[1], [x.cpu() for x in results[0]], name)


@pytest.mark.parametrize("name", [name for name in DIFFERENTIABLE if name != "to"])
def test_an_ops_gradients_match_those_on_the_cpu(name, is_real):
    op = OPS[name]
    for index, arguments in gradient_cases(op, tn.float32):
        if not any(x.dtype.kind == "f" for x in leaves(arguments, np.ndarray)):
            continue
        expected = compute_gradients(op, arguments, "row-major")
        for layout in LAYOUTS[:-1] if is_real else [LAYOUTS[index % 5]]:
            with on_gpu():
                function, inputs = as_function(op, arguments, layout)
            outputs = [y for y in function(*inputs) if y.requires_grad]
            random = np.random.default_rng(0)
            seeds = [tn.tensor(random.uniform(-1, 1, y.shape)).to(y) for y in outputs]
            with tn.verify():
                actual = tn.grad(outputs, inputs, seeds, materialize_grads=True) if outputs else []
            assert_matches_cpu(actual, expected, f"sample {index}, {layout}")


EXTREMES = {
    tn.float32: [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.1, 2.5, -3.5, 1e30],
    tn.int8: [-128, 127, 0, 1, -1, 7, 8, -3],
    tn.int64: [-(2**63) + 1, 2**63 - 1, 2**53 + 1, 0, 1, -1, 63, 64, -3],
}


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if isinstance(op, Primitive)])
def test_a_kernel_treats_extreme_values_as_its_reference_does(name):
    op, random = OPS[name], np.random.default_rng(0)
    for sample, dtype in itertools.product(op.options["samples"], EXTREMES):
        # Casting NaN to an integer is undefined.
        casts = name == "_copy" and sample.args[1] is not None
        if (
            dtype not in op.dtypes
            or not sample_fits_dtype(sample, dtype)
            or casts
            or largest_numel(sample) > 20_000
        ):
            continue
        arguments = sample_arrays(op, sample, dtype)
        operands = leaves([sample.args, sample.kwargs], RandomTensor)
        for values, x in zip(operands, leaves(arguments, np.ndarray), strict=True):
            if values.role == "data" and op.promotion:
                x[...] = random.choice(EXTREMES[dtype], x.shape)
            elif values.role == "data" and x.size and x.dtype == np.float32 and dtype is tn.float32:
                x.flat[random.integers(x.size)] = random.choice(EXTREMES[dtype][:3])
        with on_gpu():
            args, kwargs = arrays_to_tensors(arguments)
        # A divisor of zero is an error on both devices.
        with tn.verify(), contextlib.suppress(ZeroDivisionError):
            op(*args, **kwargs)


def test_a_users_op_goes_to_the_cpu_and_back():
    @tn.op
    def halved_on_the_host(x):
        return np.asarray(x) / 2

    halved_on_the_host.gradient(lambda grad: grad / 2)
    x = tn.ones(2, device="cuda", requires_grad=True)
    with tn.profile() as profile:
        y = halved_on_the_host(x)
    y.sum().backward()
    assert y.is_cuda
    assert y.tolist() == x.grad.tolist() == [0.5, 0.5]
    assert "went to the CPU" in profile.events[0].reason


def test_only_users_ops_go_to_the_cpu():
    kernels = [op for op in OP_TABLE.values() if isinstance(op, Primitive) and not op.is_view]
    on_cpu = {
        op.name
        for op in kernels
        if select_runner(op)[0] == "on the CPU" and not isinstance(op, CustomOp)
    }
    # Only a graph pass creates the first op, and graphs run on the CPU. The second reads the
    # default generator, whose state is on the CPU.
    assert on_cpu == {"elementwise_group", "next_draw"}
