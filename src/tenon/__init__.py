"""Tenon: a CPU-first deep-learning framework whose kernels are checked against references."""

import importlib as _importlib
import typing as _typing
from importlib.util import find_spec as _find_spec
from math import e, inf, nan, pi

from tenon import ops as _ops
from tenon.autograd.backward import grad
from tenon.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from tenon.compat import aliases as _aliases
from tenon.compat.autocast import autocast, get_autocast_dtype, is_autocast_enabled
from tenon.compat.internals import _assert  # noqa: F401
from tenon.compat.random import seed
from tenon.compat.settings import (
    are_deterministic_algorithms_enabled,
    get_default_device,
    get_float32_matmul_precision,
    set_default_device,
    set_default_tensor_type,
    set_float32_matmul_precision,
    use_deterministic_algorithms,
)
from tenon.core.conversion import (
    asarray,
    from_dlpack,
    from_numpy,
    is_floating_point,
    is_tensor,
    numel,
    tensor,
)
from tenon.core.device import Device as device
from tenon.core.device import MemoryFormat as _MemoryFormat
from tenon.core.device import TensorLayout as _TensorLayout
from tenon.core.device import gpu as _gpu
from tenon.core.dtypes import DType as dtype
from tenon.core.dtypes import (
    bfloat16,
    finfo,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from tenon.core.dtypes import bool_ as bool
from tenon.core.errors import (
    ArgumentError,
    AutogradError,
    DeviceError,
    DTypeError,
    MismatchError,
    ModelFileError,
    PluginError,
    ShapeError,
    TenonError,
    TraceError,
)
from tenon.core.missing_names import find_lazy_attribute as _find_lazy_attribute
from tenon.core.shapes import Size, broadcast_shapes
from tenon.core.tensor import Tensor
from tenon.core.tensor_types import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)
from tenon.dispatch.call import empty_cache
from tenon.dispatch.flags import flags, get_num_threads, set_flags, set_num_threads
from tenon.dispatch.profiler import profile
from tenon.dispatch.promotion import result_type
from tenon.dispatch.verify import verify
from tenon.importers.formats import FileFormat as _FileFormat
from tenon.importers.registry import declare_front_end as _declare_front_end
from tenon.importers.registry import declare_writer as _declare_writer
from tenon.ops import *  # noqa: F403
from tenon.ops.custom import op
from tenon.ops.generator import (
    Generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    set_rng_state,
)
from tenon.ops.plugins import load_plugin

__version__ = "0.2.0"

# PyTorch's other names for the dtypes.
half = float16
float = float32
double = float64
short = int16
int = int32
long = int64

as_tensor = asarray

contiguous_format = _MemoryFormat.contiguous_format
channels_last = _MemoryFormat.channels_last
channels_last_3d = _MemoryFormat.channels_last_3d
preserve_format = _MemoryFormat.preserve_format
strided = _TensorLayout.strided


def _load_cuda_backend() -> _typing.Any:
    """Import the GPU backend on first use, on behalf of `tenon.core`, which is a lower layer."""
    from tenon.cuda.backend import load

    return load()


_gpu.load_backend = _load_cuda_backend
_aliases.install()

# Functions and classes that are imported on first use, each with the module that defines it.
_LAZY_NAMES = {
    "save": "io",
    "load": "io",
    "Spec": "graph.specs",
    "trace": "graph.specs",
    "export": "io.model_file",
    "compile": "inference.compiled",
}
_LAZY_PACKAGES = """
    autograd cuda distributed distributions inference linalg md nn onnx optim paddle testing
    utils vision
"""

# `Predictor` and `tenon convert` must not import the front ends, so they use this registry.
_declare_front_end(_FileFormat.ONNX, ".onnx", lambda: _importlib.import_module("tenon.onnx").load)
_declare_front_end(
    _FileFormat.PADDLE_PROGRAM,
    ".pdmodel",
    lambda: _importlib.import_module("tenon.paddle"),
    folder_patterns=("*.pdmodel", "*.pdiparams", "__model__"),
)
_declare_writer(_FileFormat.ONNX, lambda: _importlib.import_module("tenon.onnx")._WRITER)

if _typing.TYPE_CHECKING:
    from tenon.compat import accelerator, amp, backends, compiler, fx, jit, serialization
    from tenon.graph.specs import Spec, trace
    from tenon.inference.compiled import compile
    from tenon.io import load, save
    from tenon.io.model_file import export

    from . import (
        autograd,
        cuda,
        distributed,
        distributions,
        inference,
        linalg,
        md,
        nn,
        onnx,
        optim,
        paddle,
        testing,
        utils,
        vision,
    )
else:

    def __getattr__(name):
        if name in _LAZY_NAMES:
            return getattr(_importlib.import_module(f"tenon.{_LAZY_NAMES[name]}"), name)
        if name in _LAZY_PACKAGES.split():
            return _importlib.import_module(f"tenon.{name}")
        return _find_lazy_attribute(__name__, name)

    def __dir__():
        return [*__all__, "__version__"]


# fmt: off
__all__ = [  # noqa: RUF022
    "Tensor", "tensor", "asarray", "as_tensor", "from_dlpack", "from_numpy", "is_tensor",
    "is_floating_point", "numel", "Size", "broadcast_shapes", "device",
    "contiguous_format", "channels_last", "channels_last_3d", "preserve_format",
    "dtype", "bool", "uint8", "int8", "int16", "int32", "int64",
    "float16", "bfloat16", "float32", "float64", "short", "int", "long", "half", "float", "double",
    "finfo", "iinfo", "promote_types", "result_type", "get_default_dtype", "set_default_dtype",
    "e", "inf", "nan", "pi",
    "Generator", "manual_seed", "initial_seed", "get_rng_state", "set_rng_state",
    "grad", "no_grad", "enable_grad", "inference_mode", "set_grad_enabled", "is_grad_enabled",
    "flags", "set_flags", "get_num_threads", "set_num_threads", "autocast", "empty_cache",
    "profile", "verify", "save", "load",
    "trace", "compile", "export", "Spec",
    "op", "load_plugin",
    "TenonError", "ArgumentError", "ShapeError", "DTypeError", "AutogradError", "MismatchError",
    "DeviceError", "TraceError", "ModelFileError", "PluginError",
    "autograd", "cuda", "distributed", "inference", "linalg", "md", "nn", "onnx", "optim",
    "paddle", "testing", "utils", "vision",
    "BoolTensor", "ByteTensor", "CharTensor", "ShortTensor", "IntTensor", "LongTensor",
    "HalfTensor", "BFloat16Tensor", "FloatTensor", "DoubleTensor", "strided", "seed",
    "get_autocast_dtype", "is_autocast_enabled", "get_default_device", "set_default_device",
    "set_default_tensor_type", "get_float32_matmul_precision", "set_float32_matmul_precision",
    "use_deterministic_algorithms", "are_deterministic_algorithms_enabled",
    "distributions", "accelerator", "amp", "backends", "compiler", "fx", "jit", "serialization",
]
# fmt: on
__all__ += _ops.__all__
if not _find_spec("onnx"):
    # `from tenon import *` and `help(tenon)` would otherwise fail without the onnx extra.
    __all__.remove("onnx")
