"""The CUDA backend. It runs an op with a GPU kernel, or with its reference or decomposition."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tenon.autograd.grad_mode import no_grad
from tenon.core import arrays
from tenon.core.arrays import Array, as_numpy
from tenon.core.device import CPU, CUDA, DeviceBackend
from tenon.core.dtypes import compute_dtype
from tenon.core.errors import DeviceError
from tenon.core.extras import MissingExtraError, require
from tenon.core.tensor import Tensor
from tenon.cuda import convolution, kernels, memory, pooling
from tenon.cuda.memory import cupy, store, to_cupy
from tenon.cuda.scan import scan
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.flags import override_flags
from tenon.dispatch.launch import KernelOutcome, without_interceptors
from tenon.dispatch.primitive import FusedOp, Primitive
from tenon.ops.custom_base import CustomOp
from tenon.ops.generator import philox_uniform
from tenon.ops.optimizer_updates import OptimizerUpdate

# Before 14.1, `cupy.add.at` refuses int64.
_MIN_CUPY_VERSION = (14, 1)
_KERNELS: dict[str, Callable[..., Array]] = kernels.KERNELS | convolution.KERNELS | pooling.KERNELS

Runner = Callable[[ResolvedCall, Sequence[Tensor], Sequence[Tensor]], None]


def _run_array_function(
    call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    """Run the op's CuPy kernel, or else its NumPy reference on CuPy arrays."""
    function = _KERNELS.get(call.op.name, call.op.function)
    store(outputs[0], function(*map(to_cupy, inputs), **call.attributes))


def _run_scan(call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    scan(inputs[0], outputs[0], call.op.name == "cumprod", **call.attributes)


def _run_philox(call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    store(outputs[0], philox_uniform(cupy.arange, as_numpy(inputs[0]), **call.attributes))


def _run_update(call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Run an optimizer update one parameter at a time, which bounds the temporary memory."""
    assert isinstance(call.op, OptimizerUpdate)
    names = call.op.row(**call.attributes)
    settings = inputs[0].tolist()
    for start in range(1, len(inputs), len(names)):
        row = inputs[start : start + len(names)]
        values = [
            x.item() if name == "step" else to_cupy(x) for name, x in zip(names, row, strict=True)
        ]
        new_values = call.op.function(settings, *values, **call.attributes)
        for x, new_value in zip(row[1:], new_values, strict=True):
            store(x, new_value)


def _run_decomposition(
    call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    with without_interceptors(), no_grad(), override_flags(autocast=None, device=CUDA):
        result = call.op.function(
            *(x.to(compute_dtype(x.dtype)) for x in inputs), **call.attributes
        )
        results = result if isinstance(result, tuple) else [result]
        for x, y in zip(outputs, results, strict=True):
            store(x, to_cupy(y))


def _run_on_cpu(call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    with no_grad(), override_flags(device=CPU):
        results = call.op.reference(call, [x.cpu() for x in inputs])
    for x, array in zip(outputs, results, strict=True):
        arrays.fill_from_array(x, array)


# Kernels that take tensors rather than arrays, each with its description in the support table.
_TENSOR_KERNELS: dict[str, tuple[str, Runner]] = {
    "cumsum": ("CUDA kernel", _run_scan),
    "cumprod": ("CUDA kernel", _run_scan),
    "uniform": ("reference", _run_philox),
}


def select_runner(op: Primitive[Any]) -> tuple[str, Runner]:
    """Return how the GPU runs `op`: a description for the support table, and the function."""
    if isinstance(op, CustomOp):
        return "on the CPU", _run_on_cpu
    if isinstance(op, FusedOp):
        return "decomposition", _run_decomposition
    if isinstance(op, OptimizerUpdate):
        return "reference", _run_update
    if op.name in _TENSOR_KERNELS:
        return _TENSOR_KERNELS[op.name]
    if op.name in _KERNELS:
        return "array code", _run_array_function
    return ("on the CPU", _run_on_cpu) if op.numpy_only else ("reference", _run_array_function)


class _CudaBackend:
    allocate = staticmethod(memory.allocate)
    from_dlpack = staticmethod(memory.from_dlpack)
    read = staticmethod(memory.read)
    write = staticmethod(memory.write)
    to_dlpack = staticmethod(memory.to_dlpack)

    def run(
        self, call: ResolvedCall, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> KernelOutcome:
        runner = select_runner(call.op)[1]
        if call.flags.reference or call.is_empty:
            if any(layout.numel for layout in call.outputs):
                _run_on_cpu(call, inputs, outputs)
            return KernelOutcome("reference", call.reason)
        runner(call, inputs, outputs)
        if runner is _run_on_cpu:
            return KernelOutcome(
                "reference", "it has no GPU kernel, so its operands went to the CPU"
            )
        return KernelOutcome("cuda", "")

    def synchronize(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    def release_memory(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()


def load() -> DeviceBackend:
    """Return the CUDA backend, or raise a `DeviceError` that says why it is unavailable."""
    try:
        library = require("cupy", "cuda", "It")
        version = tuple(map(int, re.findall(r"\d+", library.__version__)[:2]))
        if version < _MIN_CUPY_VERSION:
            required = ".".join(map(str, _MIN_CUPY_VERSION))
            problem = f"Found CuPy {library.__version__}. Upgrade it to {required} or later."
        elif library.is_available():
            return _CudaBackend()
        else:
            problem = "CuPy finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use 'cpu'."
    except MissingExtraError as error:
        problem = str(error)
    raise DeviceError(f"Tenon has no device 'cuda' here. {problem}")
