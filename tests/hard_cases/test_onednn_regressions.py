"""Shapes that some release of oneDNN has computed wrongly give PyTorch's float64 result.

Most come from oneDNN's own regression lists, shrunk where that keeps the same code path. A case
reaches the code that had the bug only on a CPU with the instruction set that its name gives.
"""

import math
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import torch

import tenon as tn
from tests.needs import needs_onednn

# A failed spot check hides the wrong numbers, but it means that a known bug was not avoided.
pytestmark = [needs_onednn, pytest.mark.filterwarnings("error:.*spot check:RuntimeWarning")]
each_dtype = pytest.mark.parametrize("dtype", [tn.float32, tn.bfloat16], ids=str)
# oneDNN picks its blocking by the thread count, whatever the number of cores.
THREAD_COUNTS = (1, 4, 16)


class ConvCase(NamedTuple):
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    stride: int | tuple[int, ...] = 1
    padding: int | tuple[int, ...] = 0
    groups: int = 1


CONVOLUTIONS = {
    # The weight gradient overruns a buffer for strided 1x1 kernels with few input channels.
    "few_channels_1x1": ConvCase((5, 3, 28, 14), (4, 3, 1, 1), stride=2),
    "few_channels_1x1_one_axis": ConvCase((5, 9, 33, 9), (16, 9, 1, 1), stride=(3, 1)),
    "few_channels_1x1_avx2": ConvCase((2, 5, 20, 20), (24, 5, 1, 1), stride=2),
    # The weight gradient mishandles a window that overhangs the back of a shallow volume.
    "shallow_volume": ConvCase((1, 32, 2, 2, 4), (16, 32, 3, 3, 3), padding=1),
    "shallow_volume_strided": ConvCase((1, 16, 11, 4, 4), (16, 16, 16, 1, 1), (3, 1, 1), (7, 0, 0)),
    "volume_as_deep_as_kernel": ConvCase((2, 16, 5, 2, 2), (16, 16, 5, 1, 1), (2, 1, 1), (3, 0, 0)),
    "amx_folded_stride": ConvCase((1, 48, 8, 8), (16, 48, 2, 2), stride=2),
    "amx_folded_long_stride": ConvCase((1, 8, 10_576), (16, 8, 500), stride=500),
    "amx_1x1_volume": ConvCase((1, 65, 3, 2, 9), (1, 65, 1, 1, 1)),
    "amx_1x1_spatial_tail": ConvCase((1, 96, 6, 6), (96, 96, 1, 1)),
    "amx_stride_beyond_kernel": ConvCase((1, 32, 67, 4), (48, 32, 1, 1), (3, 1), (0, 1)),
    "amx_stride_beyond_kernel_tall": ConvCase((2, 32, 111, 4), (139, 32, 1, 1), (3, 1), (0, 1)),
    "amx_channel_tail": ConvCase((1, 48, 10, 1), (48, 48, 128, 1), padding=(64, 0)),
    "amx_wide_rows": ConvCase((1, 16, 2, 2000), (16, 16, 1, 3)),
    "windows_in_padding": ConvCase((2, 48, 23, 12), (134, 48, 2, 1), (2, 13), (1, 14)),
    "top_and_bottom_padding": ConvCase((1, 64, 14, 14), (24, 64, 5, 5), padding=2),
    "one_input_channel": ConvCase((1, 1, 5, 5), (16, 1, 3, 3), padding=1),
    "patches": ConvCase((1, 3, 64, 64), (192, 3, 16, 16), stride=16),
    "output_channel_tail": ConvCase((1, 1, 3), (1387, 1, 2)),
    "depthwise_wide_kernel": ConvCase((2, 3, 8, 9, 26), (3, 1, 1, 1, 17), groups=3),
    "depthwise_group_tail": ConvCase((1, 50, 28, 28), (50, 1, 3, 3), groups=50),
}

TRANSPOSED_CONVOLUTIONS = {
    # The bias is added once for each kernel row that the stride skips.
    "many_channels": ConvCase((1, 1024, 2, 2), (1024, 128, 4, 4), 2, 1),
    "one_output_channel": ConvCase((1, 1024, 17, 17), (1024, 1, 4, 4), 2, 1),
    "large_kernel": ConvCase((1, 16, 4, 4), (16, 32, 64, 64), 2, 19),
    "volume": ConvCase((1, 256, 2, 2, 2), (256, 64, 4, 4, 4), 2),
    "stride_equal_to_kernel": ConvCase((56, 2, 6, 5), (2, 3, 3, 3), 3, 1),
}

# Each case has the shapes of the two operands, and says which of them are stored transposed.
MATMULS = {
    # Threads that split a long inner dimension overwrite each other's batches.
    "long_batched": ((2, 16, 2048), (2, 2048, 16), "a"),
    "long_broadcast": ((2, 1, 16, 4096), (1, 3, 4096, 40), "a"),
    "long_both_transposed": ((3, 16, 2049), (3, 2049, 7), "ab"),
    "amx_parallel_reduction": ((2, 1280), (1280, 65), ""),
    "amx_inner_tail": ((8, 2664), (2664, 256), ""),
    "packed_second_operand": ((327, 256), (256, 256), "b"),
    "batch_merged_into_rows": ((2, 1, 8, 2), (1, 1, 2, 8), ""),
    "batch_merged_into_one_row": ((64, 4, 1, 256), (1, 1, 256, 32), ""),
    "unit_batch_axis": ((6, 1, 100, 256), (1, 1, 256, 9), "b"),
    "broadcast_first_operand": ((1, 2, 2, 32), (2, 2, 32, 7), ""),
    "one_row": ((1, 3808), (3808, 246), "b"),
    "unit_inner_dimension": ((1, 1), (1, 200), "b"),
    "long_vector": ((13, 262_144), (262_144, 1), ""),
}


def small_integers(shape):
    """A float64 tensor whose values, and their sums of products, are exact in float32."""
    values = np.random.default_rng(math.prod(shape)).integers(-2, 3, shape)
    return torch.tensor(values, dtype=torch.float64)


def to_tenon(tensor, dtype):
    return tn.tensor(tensor.detach().numpy()).to(dtype)


def assert_matches(actual, expected):
    """Allow only for the rounding of the result to its dtype, and for Winograd's transforms."""
    expected = expected.detach().numpy()
    relative_error = 2**-7 if actual.dtype == tn.bfloat16 else 1e-5
    tolerance = relative_error * np.abs(expected).max()
    np.testing.assert_allclose(actual.detach().double().numpy(), expected, rtol=0, atol=tolerance)


def check_convolution(name, case, out_channels, dtype):
    """Compare the output, and the gradients of the input and the weight, with PyTorch's."""
    name = f"{name}{len(case.input_shape) - 2}d"
    options = {"stride": case.stride, "padding": case.padding, "groups": case.groups}
    x = small_integers(case.input_shape).requires_grad_()
    weight = small_integers(case.weight_shape).requires_grad_()
    bias = 10 * small_integers([out_channels])
    y = getattr(torch.nn.functional, name)(x, weight, bias, **options)
    grad = small_integers(y.shape)
    expected = [y, *torch.autograd.grad(y, [x, weight], grad)]

    x, weight = (to_tenon(tensor, dtype).requires_grad_() for tensor in (x, weight))
    bias, grad = (to_tenon(tensor, dtype) for tensor in (bias, grad))
    for threads in THREAD_COUNTS:
        with tn.testing.backend("onednn"), tn.flags(threads=threads):
            y = getattr(tn.nn.functional, name)(x, weight, bias, **options)
            actual = [y, *tn.grad(y, [x, weight], grad)]
        for ours, theirs in zip(actual, expected, strict=True):
            assert_matches(ours, theirs)


@each_dtype
@pytest.mark.parametrize("case", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_convolution(case, dtype):
    check_convolution("conv", case, case.weight_shape[0], dtype)


@each_dtype
@pytest.mark.parametrize("case", TRANSPOSED_CONVOLUTIONS.values(), ids=TRANSPOSED_CONVOLUTIONS)
def test_transposed_convolution(case, dtype):
    check_convolution("conv_transpose", case, case.weight_shape[1], dtype)


@each_dtype
@pytest.mark.parametrize(("a_shape", "b_shape", "transposed"), MATMULS.values(), ids=MATMULS)
def test_matmul(a_shape, b_shape, transposed, dtype):
    a, b = small_integers(a_shape), small_integers(b_shape)
    expected = a @ b
    a, b = to_tenon(a, dtype), to_tenon(b, dtype)
    if "a" in transposed:
        a = a.mT.contiguous().mT
    if "b" in transposed:
        b = b.mT.contiguous().mT
    for threads in THREAD_COUNTS:
        with tn.testing.backend("onednn"), tn.flags(threads=threads):
            assert_matches(a @ b, expected)


def test_an_ordinary_strided_layer_stays_on_onednn():
    x = tn.randn(2, 64, 14, 14, requires_grad=True)
    weight = tn.randn(16, 64, 1, 1, requires_grad=True)
    with tn.testing.backend("onednn"), tn.profile() as profile:
        tn.nn.functional.conv2d(x, weight, stride=2).sum().backward()
    backends = [event.backend for event in profile.events if event.op.startswith("conv")]
    assert backends == ["onednn"] * 3


# With AVX2, a float32 matmul runs on the GEMM kernel that moves the stack pointer into the heap.
MATMULS_UNDER_SIGNALS = """
import signal
import tenon as tn

a, b = tn.ones(48, 2000), tn.ones(2000, 40)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 1e-3, 3e-4)
with tn.testing.backend("onednn"), tn.flags(threads=1):
    for _ in range(1000):
        for left in (a, a.T.contiguous().T):
            assert ((left @ b) == 2000).all()
signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_a_signal_during_a_matmul_does_not_corrupt_the_heap():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONFAULTHANDLER": ""}
    command = [sys.executable, "-c", MATMULS_UNDER_SIGNALS]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
