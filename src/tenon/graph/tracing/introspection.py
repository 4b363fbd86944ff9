"""Reads the state of arbitrary Python objects without running any of the user's code."""

import collections.abc
import functools
import gc
import io
import operator
import pickle
import random
import sys
import types
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tenon.core.tensor import Tensor
from tenon.graph.tracing.code_origin import is_analysed

# The value of an attribute, an item or a variable that does not exist.
MISSING = object()
# These types are written in C, and hold other objects.
_WRAPPERS = (
    partial,
    property,
    staticmethod,
    classmethod,
    operator.attrgetter,
    types.MappingProxyType,
    collections.abc.MappingView,
    type(functools.cache(len)),
)
# Py_TPFLAGS_IMMUTABLETYPE: the attributes of such a class cannot be assigned.
IMMUTABLE_TYPE_FLAG = 1 << 8


def is_instance(value: Any, classes: Any) -> bool:
    """Like `isinstance`, but a proxy that fakes its `__class__` runs no code and fools nothing."""
    return issubclass(type(value), classes)


def instance_dict(value: Any) -> Mapping[str, Any]:
    """The `__dict__` of an object, or an empty dict. No `__getattr__` method runs."""
    cls: Any = type(value)
    try:
        namespace: Mapping[str, Any] = cls.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return namespace


def class_attribute(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def has_custom_lookup(cls: type) -> bool:
    """Whether reading a plain attribute of an instance may run a method of the class."""
    has_getattr = class_attribute(cls, "__getattr__") is not MISSING
    return has_getattr or is_analysed(class_attribute(cls, "__getattribute__"))


def is_module(value: Any) -> bool:
    """Whether `value` is an `nn.Module`, a class that this layer cannot import."""
    return class_attribute(type(value), "named_modules") is not MISSING


def read_buffer(buffer: Any) -> tuple[Any, ...]:
    if isinstance(buffer, np.ndarray):
        return buffer.shape, buffer.dtype.str, buffer.tobytes()
    return (bytes(buffer),)


def random_state_probe(value: Any) -> Callable[[], Any] | None:
    """A function that returns the state of a random number generator. None for other objects."""
    if is_instance(value, random.Random) and not is_instance(value, random.SystemRandom):
        return partial(random.Random.getstate, value)
    # Importing numpy.random is slow, and a program that has not done so has none of these.
    if "numpy.random" not in sys.modules:
        return None
    generators = np.random.RandomState, np.random.Generator, np.random.BitGenerator
    return partial(pickle.dumps, value) if is_instance(value, generators) else None


def is_file_read(builtin: Any) -> bool:
    return is_instance(builtin.__self__, io.IOBase) and builtin.__name__.startswith("read")


def address_range(array: np.ndarray[Any, Any]) -> range:
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    low = array.ctypes.data + sum(span for span in spans if span < 0)
    high = array.ctypes.data + sum(span for span in spans if span > 0)
    return range(low, high + array.itemsize)


def read_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def read_slot(descriptor: Any, owner: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return MISSING


def unwrap(value: Any) -> list[Any]:
    """The objects that a C object references, such as the function and arguments of a partial."""
    if type(value) in (types.MethodType, types.BuiltinMethodType):
        is_bound = not is_instance(value.__self__, types.ModuleType)
        return [getattr(value, "__func__", None), value.__self__] if is_bound else []
    if is_instance(value, _WRAPPERS):
        return [item for item in gc.get_referents(value) if not isinstance(item, type)]
    return []


def list_attributes(owner: Any) -> set[str]:
    """The names of an object's own attributes, and of those of its mutable classes."""
    cls = owner if is_instance(owner, type) else type(owner)
    mutable_bases = [base for base in cls.__mro__ if not base.__flags__ & IMMUTABLE_TYPE_FLAG]
    if is_instance(owner, Tensor):
        return {name for name in vars(owner) if not name.startswith("_")}
    return set(instance_dict(owner)).union(*map(vars, mutable_bases))
