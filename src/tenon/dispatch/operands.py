"""Splits a primitive's arguments into inputs and attributes, and casts the inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tenon import _runtime
from tenon.core import dtypes
from tenon.core.dtypes import DType
from tenon.core.errors import DTypeError
from tenon.core.layout import dense_layout
from tenon.core.symbols import SymInt, SymNumber, hint
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.launch import dispatch_state
from tenon.dispatch.parameters import as_tensor
from tenon.dispatch.promotion import result_type

if TYPE_CHECKING:
    from tenon.dispatch.primitive import Primitive

# How an op combines inputs of different dtypes. Every mode starts from `result_type`:
# - "plain" does nothing more.
# - "arithmetic" keeps a Python number in float32 when the tensors have a half type.
# - "real" does the same, and also converts integers to the default floating dtype.
# - "comparison" uses int64 if a Python integer does not fit the dtype, where it would wrap around.
Promotion = Literal["plain", "arithmetic", "real", "comparison"]

# The role of an input, by the annotation of its parameter. Only "data" inputs are promoted.
_ROLES = {
    "Array": "data",
    "Tensor": "data",
    "Indices": "index",
    "Mask": "mask",
    "Statistic": "statistic",
    "AnyTensor": "any",
}


def input_roles(annotations: dict[str, str]) -> dict[str, str]:
    """Return the role of each parameter that is a tensor input. The others are attributes."""
    roles = {}
    for name, annotation in annotations.items():
        role = _ROLES.get(annotation.removesuffix(" | None"))
        if role and name != "return":
            roles[name] = role
    return roles


def prepare_inputs(
    op: Primitive[Any], arguments: dict[str, Any]
) -> tuple[list[Tensor], dict[str, Any]]:
    """Return the converted inputs and the attributes. An input that is None is left out."""
    inputs = []
    for name, role in op.roles.items():
        values = arguments[name] if name == op.parameters.variadic else [arguments[name]]
        inputs += [(role, x) for x in values if x is not None]
    attributes = {name: value for name, value in arguments.items() if name not in op.roles}
    attributes |= {name: x.freeze() for name, x in attributes.items() if _must_freeze(name, x)}
    data = [x for role, x in inputs if role == "data"]
    dtype = _common_dtype(op, data) if data else dtypes.int64
    return [_convert_input(op, role, x, dtype) for role, x in inputs], attributes


def _must_freeze(name: str, value: Any) -> bool:
    """Whether a symbolic attribute must be fixed to its example value.

    A graph can compute an attribute at run time only if the attribute is a size.
    """
    is_size = isinstance(value, SymInt) and current.tracer and name not in ("alpha", "threshold")
    return isinstance(value, SymNumber) and not is_size


def _common_dtype(op: Primitive[Any], data: list[Any]) -> DType:
    if op.promotion is None:
        dtype = as_tensor(data[0]).dtype
        if any(as_tensor(x).dtype is not dtype for x in data):
            names = " and ".join(dict.fromkeys(x.dtype.name for x in data))
            raise DTypeError(f"the operands are {names}. Convert them to one dtype with to().")
    else:
        dtype = result_type(*data)
    if op.promotion == "real" and not dtype.is_floating_point:
        dtype = dtypes.get_default_dtype()
    if dtype in dtypes.INTEGERS[:-1]:
        limits = np.iinfo(dtype.numpy)
        if any(type(x) is int and not limits.min <= x <= limits.max for x in data):
            # The dtype depends on the number's value, which is not part of the signature.
            _runtime.mark_uncacheable()
            dtype = dtypes.int64 if op.promotion == "comparison" else dtype
    if dtype not in op.dtypes:
        names = ", ".join(allowed.name for allowed in op.dtypes)
        raise DTypeError(f"does not take {dtype.name}. Convert with to(), to one of {names}.")
    return dtype


def _convert_input(op: Primitive[Any], role: str, x: Tensor | float, dtype: DType) -> Tensor:
    if not isinstance(x, Tensor):
        dtype = dtypes.compute_dtype(dtype) if op.promotion in ("arithmetic", "real") else dtype
        if isinstance(x, SymNumber) and current.tracer:
            return current.tracer.scalar_to_tensor(x).to(dtype)
        number = _runtime.scalar(hint(x), dense_layout(dtype, ()))
        if dispatch_state.recording:
            dispatch_state.recording.scalars.append(number)
        return number
    if role == "any":
        return x
    if role == "index":
        if x.dtype not in dtypes.INTEGERS:
            raise DTypeError(f"the indices are {x.dtype.name}. Convert them with long().")
        dtype = dtypes.int64
    elif role == "mask":
        if x.dtype is not dtypes.bool_:
            raise DTypeError(f"the condition is {x.dtype.name}. Compare it, or use bool().")
        return x
    elif role == "statistic":
        dtype = dtypes.compute_dtype(dtype)
    return x if x.dtype is dtype else x.to(dtype)
