"""PyTorch's tensor classes of one dtype and device, such as `LongTensor`."""

from __future__ import annotations

from typing import Any

from tenon.core import dtypes
from tenon.core.device import CPU, CUDA, Device, as_device
from tenon.core.dtypes import DType
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor, from_data_or_sizes

_CLASS_NAMES = {
    dtypes.bool_: "BoolTensor",
    dtypes.uint8: "ByteTensor",
    dtypes.int8: "CharTensor",
    dtypes.int16: "ShortTensor",
    dtypes.int32: "IntTensor",
    dtypes.int64: "LongTensor",
    dtypes.float16: "HalfTensor",
    dtypes.bfloat16: "BFloat16Tensor",
    dtypes.float32: "FloatTensor",
    dtypes.float64: "DoubleTensor",
}


class TensorType(type):
    """The metaclass of `LongTensor` and its kin.

    Calling one gives a plain `Tensor`. Every tensor of its dtype and device is an instance of it.
    """

    dtype: DType
    device: Device

    def __call__(cls, *args: Any, device: Device | str | None = None) -> Tensor:
        if device is not None and Device(device) != cls.device:
            raise ArgumentError(
                f"{cls.__name__}: this class is for the device '{cls.device}', got '{device}'. "
                "Use tenon.tensor(values, dtype, device=device)."
            )
        return from_data_or_sizes(args, cls.dtype, as_device(cls.device))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and TensorType.of(value) is cls

    @staticmethod
    def of(x: Tensor) -> TensorType:
        """Return the class of the dtype and the device of `x`."""
        return TENSOR_TYPES[x.dtype, x.device]


def _make_type(dtype: DType, device: Device) -> TensorType:
    members = {
        "__doc__": f"Creates a tensor of {dtype.name} from data, or of zeros from sizes.",
        "__module__": "tenon" if device is CPU else "tenon.cuda",
        "dtype": dtype,
        "device": device,
    }
    return TensorType(_CLASS_NAMES[dtype], (), members)


TENSOR_TYPES = {
    (dtype, device): _make_type(dtype, device) for dtype in _CLASS_NAMES for device in (CPU, CUDA)
}


def _pytorch_name(tensor_type: TensorType) -> str:
    # Programs compare this with string literals, which a change of imports does not reach.
    return f"{tensor_type.__module__.replace('tenon', 'torch')}.{tensor_type.__name__}"


def type_name(x: Tensor) -> str:
    """Return PyTorch's name for the class of `x`, such as "torch.FloatTensor"."""
    return _pytorch_name(TensorType.of(x))


def as_tensor_type(value: object) -> TensorType:
    """Convert `Tensor`, a class such as `LongTensor`, or the name of one to that class."""
    if value is Tensor:
        return TENSOR_TYPES[dtypes.get_default_dtype(), CPU]
    name = value.replace("tenon.", "torch.") if isinstance(value, str) else None
    for tensor_type in TENSOR_TYPES.values():
        if value is tensor_type or name == _pytorch_name(tensor_type):
            return tensor_type
    raise ArgumentError(f"{value!r} is not a tensor type. Use one such as tenon.FloatTensor.")


BoolTensor = TENSOR_TYPES[dtypes.bool_, CPU]
ByteTensor = TENSOR_TYPES[dtypes.uint8, CPU]
CharTensor = TENSOR_TYPES[dtypes.int8, CPU]
ShortTensor = TENSOR_TYPES[dtypes.int16, CPU]
IntTensor = TENSOR_TYPES[dtypes.int32, CPU]
LongTensor = TENSOR_TYPES[dtypes.int64, CPU]
HalfTensor = TENSOR_TYPES[dtypes.float16, CPU]
BFloat16Tensor = TENSOR_TYPES[dtypes.bfloat16, CPU]
FloatTensor = TENSOR_TYPES[dtypes.float32, CPU]
DoubleTensor = TENSOR_TYPES[dtypes.float64, CPU]
