"""Runs a call on the GPU: by a kernel from here, or by the op's own reference or decomposition."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tenon.autograd.modes import no_grad
from tenon.core import arrays
from tenon.core.arrays import Array, array_of
from tenon.core.device import CPU, CUDA, Backend
from tenon.core.dtypes import widened
from tenon.core.errors import DeviceError
from tenon.core.extras import MissingExtraError, require
from tenon.core.tensor import Tensor
from tenon.cuda import convolution, kernels, memory, pooling
from tenon.cuda.memory import cupy, store, values_of
from tenon.cuda.scan import scan
from tenon.dispatch.call import Call
from tenon.dispatch.flags import changed_flags
from tenon.dispatch.launch import Outcome, unobserved
from tenon.dispatch.primitive import Fused, Primitive
from tenon.ops.added import AddedOp
from tenon.ops.generator import uniform_by
from tenon.ops.updates import Update

# Before 14.1, `cupy.add.at` refuses int64.
_MIN_CUPY_VERSION = (14, 1)
_KERNELS: dict[str, Callable[..., Array]] = kernels.KERNELS | convolution.KERNELS | pooling.KERNELS

Runner = Callable[[Call, Sequence[Tensor], Sequence[Tensor]], None]


def _by_kernel(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    function = _KERNELS.get(call.op.name, call.op.function)
    store(outputs[0], function(*map(values_of, inputs), **call.attributes))


def _by_scan(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    scan(inputs[0], outputs[0], call.op.name == "cumprod", **call.attributes)


def _by_philox(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    store(outputs[0], uniform_by(cupy.arange, array_of(inputs[0]), **call.attributes))


def _by_update(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """A row at a time, so that the new values of only one parameter are held."""
    assert isinstance(call.op, Update)
    names, settings = call.op.row(**call.attributes), inputs[0].tolist()
    for start in range(1, len(inputs), len(names)):
        row = inputs[start : start + len(names)]
        values = [
            x.item() if n == "step" else values_of(x) for n, x in zip(names, row, strict=True)
        ]
        for x, new in zip(
            row[1:], call.op.function(settings, *values, **call.attributes), strict=True
        ):
            store(x, new)


def _by_decomposition(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    with unobserved(), no_grad(), changed_flags(autocast=None, device=CUDA):
        result = call.op.function(*(x.to(widened(x.dtype)) for x in inputs), **call.attributes)
        for x, y in zip(outputs, result if isinstance(result, tuple) else [result], strict=True):
            store(x, values_of(y))


def _on_cpu(call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    with no_grad(), changed_flags(device=CPU):
        results = call.op.reference(call, [x.cpu() for x in inputs])
    for x, array in zip(outputs, results, strict=True):
        arrays.fill(x, array)


# Kernels that take tensors rather than arrays, each with its description in the support table.
_TENSOR_KERNELS: dict[str, tuple[str, Runner]] = {
    "cumsum": ("CUDA kernel", _by_scan),
    "cumprod": ("CUDA kernel", _by_scan),
    "uniform": ("reference", _by_philox),
}


def way_of(op: Primitive[Any]) -> tuple[str, Runner]:
    """How the GPU runs `op`: in the words of the support table, and as a function."""
    if isinstance(op, AddedOp):
        return "on the CPU", _on_cpu
    if isinstance(op, Fused):
        return "decomposition", _by_decomposition
    if isinstance(op, Update):
        return "reference", _by_update
    if op.name in _TENSOR_KERNELS:
        return _TENSOR_KERNELS[op.name]
    if op.name in _KERNELS:
        return "array code", _by_kernel
    return ("on the CPU", _on_cpu) if op.numpy_only else ("reference", _by_kernel)


class _Cuda:
    allocate, adopt = staticmethod(memory.allocate), staticmethod(memory.adopt)
    read, write = staticmethod(memory.read), staticmethod(memory.write)
    export = staticmethod(memory.export)

    def run(self, call: Call, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Outcome:
        runner = way_of(call.op)[1]
        if call.flags.reference or call.is_empty:
            if any(layout.numel for layout in call.outputs):
                _on_cpu(call, inputs, outputs)
            return Outcome("reference", call.reason)
        runner(call, inputs, outputs)
        if runner is _on_cpu:
            return Outcome("reference", "it has no GPU kernel, so its operands went to the CPU")
        return Outcome("cuda", "")

    def synchronize(self) -> None:
        cupy.cuda.runtime.deviceSynchronize()

    def release_memory(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()


def load() -> Backend:
    try:
        library = require("cupy", "cuda", "It")
        version = tuple(map(int, re.findall(r"\d+", library.__version__)[:2]))
        if version < _MIN_CUPY_VERSION:
            required = ".".join(map(str, _MIN_CUPY_VERSION))
            fault = f"CuPy is {library.__version__}. Upgrade it to {required} or later."
        elif library.is_available():
            return _Cuda()
        else:
            fault = "CuPy finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use 'cpu'."
    except MissingExtraError as error:
        fault = str(error)
    raise DeviceError(f"Tenon has no device 'cuda' here. {fault}")
