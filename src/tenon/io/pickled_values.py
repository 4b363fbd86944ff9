"""Rebuilds containers, numbers and NumPy arrays from the placeholders of an inert pickle.

A name in the pickle only selects one of the builders here. Any other name is refused.
"""

import collections
import contextlib
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ModelFileError, ShapeError, TenonError
from tenon.importers.unpickle import PickledObject, hashable
from tenon.io.structure import format_path
from tenon.io.tensor_reader import GET_IT_AGAIN, damaged_file_error

MAX_DEPTH = 100
# A file may be compressed, or refer to one value many times. It may expand to this multiple of its
# size, plus the allowance.
MAX_EXPANSION = 32
EXPANSION_ALLOWANCE = 64 << 20
_MAX_AXES = 64

Builder: TypeAlias = Callable[..., Any]

_PLAIN_TYPES: dict[str, type] = {
    f"builtins.{cls.__name__}": cls for cls in (bool, int, float, str, list, tuple, dict, set)
}
# Protocol 2, which `torch.save` uses, writes these two types under their names in Python 2.
_PLAIN_TYPES |= {"builtins.long": int, "builtins.unicode": str}
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg", "numpy.core": "numpy._core"}
# The readers raise these when a file does not follow its format.
_PARSE_ERRORS = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, NotImplementedError, TypeError),
    *(ValueError, struct.error, zipfile.BadZipFile, zlib.error),
)


@contextlib.contextmanager
def translate_parse_errors() -> Iterator[None]:
    """Turn the errors of parsing a malformed pickle or archive into `ModelFileError`."""
    try:
        yield
    except _PARSE_ERRORS as error:
        if isinstance(error, TenonError) and not isinstance(error, ShapeError):
            raise
        cause = printable(str(error))
        if re.search("pickle exhausted|not enough data|but only .* remain|no newline", cause):
            raise ModelFileError(f"the file is cut short. {GET_IT_AGAIN}") from error
        if type(error) is not ValueError:
            cause = f"it does not follow its format ({type(error).__name__}: {cause})"
        raise damaged_file_error(cause) from error


def printable(text: str) -> str:
    """Shorten text from a file, and escape its control characters, for an error message."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:200])


def as_sizes(values: Any) -> tuple[int, ...]:
    """Validate a pickled shape, or a tensor's strides."""
    if len(values) > _MAX_AXES or not all(map(is_size, values)):
        raise ValueError("an array has an invalid shape or stride")
    return tuple(values)


def is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value < 1 << 56


class _Built(NamedTuple):
    """A node's value, kept so that shared values stay shared. Holding `node` reserves its id."""

    node: Any
    value: Any
    depth: int


class ValueBuilder:
    """Builds the value that a pickle describes. A reader adds its own `builders` and `constants`.

    A builder takes the placeholder, and then its arguments, which are already built.
    """

    def __init__(self, file_size: int, encoding: str = "utf-8") -> None:
        self._budget = MAX_EXPANSION * file_size + EXPANSION_ALLOWANCE
        self._encoding = encoding
        # Both are keyed by a node's id. The second holds the depth found so far.
        self._built: dict[int, _Built] = {}
        self._in_progress: dict[int, int] = {}
        self._path: list[Any] = []
        self.constants: dict[str, Any] = _PLAIN_TYPES | {"numpy.ndarray": np.ndarray}
        self.builders: dict[str, Builder] = {
            "collections.OrderedDict": self._ordered_dict,
            "collections.Counter": lambda _, counts: collections.Counter({**counts}),
            "collections.defaultdict": self._default_dict,
            "collections.deque": self._deque,
            "builtins.set": lambda _, items=(): set(map(hashable, _listed(items))),
            "builtins.frozenset": lambda _, items: frozenset(map(hashable, _listed(items))),
            "builtins.bytes": lambda _: b"",
            "builtins.bytearray": lambda _, data=b"", *_encoding: bytearray(self._bytes(data)),
            "builtins.complex": lambda _, real, imaginary: complex(real, imaginary),
            "builtins.slice": lambda _, *bounds: slice(*bounds),
            "_codecs.encode": lambda _, text, _encoding: str.encode(text, "latin-1"),
            "numpy.dtype": self._numpy_dtype,
            "numpy._core.multiarray.scalar": self._numpy_scalar,
            "numpy._core.multiarray._reconstruct": self._numpy_array,
            "numpy._core.numeric._frombuffer": self._numpy_buffer,
        }

    @property
    def path(self) -> str:
        """The expression that reaches the value being built, such as `obj['model']`."""
        return printable(format_path(self._path))

    def spend(self, count: int) -> None:
        """Charge `count` bytes that are about to be allocated."""
        self._budget -= count
        if self._budget < 0:
            raise ModelFileError(
                f"the file expands to more than {MAX_EXPANSION} times its size plus "
                f"{EXPANSION_ALLOWANCE >> 20} MiB, which is the limit. Save it uncompressed."
            )

    def build(self, node: Any) -> Any:
        if not isinstance(node, PickledObject | list | tuple | dict | set | frozenset):
            return node
        if id(node) in self._in_progress:
            raise ModelFileError(f"{self.path} contains itself. Save it without the cycle.")
        if id(node) not in self._built:
            self._check_depth(1)
            self._in_progress[id(node)] = 1
            result = self._build_new(node)
            self._built[id(node)] = _Built(node, result, self._in_progress.pop(id(node)))
        built = self._built[id(node)]
        # A shared value counts at its full depth. Freeing a very deep value can crash Python.
        self._check_depth(built.depth)
        if parent := next(reversed(self._in_progress), None):
            self._in_progress[parent] = max(self._in_progress[parent], built.depth + 1)
        return built.value

    def _check_depth(self, depth: int) -> None:
        if len(self._in_progress) + depth > MAX_DEPTH:
            raise ModelFileError(
                f"its values are nested more than {MAX_DEPTH} deep, which is the limit. "
                "Save a flatter structure."
            )

    def _build_new(self, node: Any) -> Any:
        if isinstance(node, PickledObject):
            return self._build_object(node)
        if isinstance(node, dict):
            return {hashable(self.build(k)): self._build_item(k, v) for k, v in node.items()}
        if isinstance(node, list | tuple):
            return type(node)([self._build_item(*pair) for pair in enumerate(node)])
        return type(node)([hashable(self.build(item)) for item in node])

    def refusal(self, name: str, node: PickledObject) -> str:
        """The message for a name that has no builder."""
        return (
            f"{self.path} is a pickled {printable(name)}, and Tenon runs no code from a file, "
            "whatever weights_only is. In the program that wrote the file, delete that entry or "
            "convert it to a dict, a number or a string, and save the file again."
        )

    def _build_item(self, key: Any, node: Any) -> Any:
        self._path.append(key.name if isinstance(key, PickledObject) else key)
        result = self.build(node)
        self._path.pop()
        return result

    def _build_object(self, node: PickledObject) -> Any:
        name = node.name
        for old, new in _OLD_MODULES.items():
            if name.startswith(f"{old}."):
                name = new + name.removeprefix(old)
        if node.arguments is None and name in self.constants:
            return self.constants[name]
        if node.arguments is None or name not in self.builders:
            if name == "copyreg._reconstructor" and node.arguments:
                name = node.arguments[0].name
            raise ModelFileError(self.refusal(name, node))
        return self.builders[name](node, *self._charged([self.build(x) for x in node.arguments]))

    def _charged(self, values: Any) -> Any:
        """Charge for a builder's inputs, each of which it may copy once."""
        self.spend(8 * len(values))
        for value in values:
            if isinstance(value, str | bytes | bytearray):
                self.spend(len(value))
            elif isinstance(value, list | tuple | dict | set | frozenset | collections.deque):
                self.spend(32 * len(value))
        return values

    def attributes(self, state: Any, target: object) -> dict[str, Any]:
        """The pickled attributes of an object, without those that would hide its own members."""
        (attributes,) = self._charged([self.build(state) or {}])
        return {name: x for name, x in attributes.items() if not hasattr(target, name)}

    def _ordered_dict(self, node: PickledObject, pairs: Any = ()) -> Any:
        result = collections.OrderedDict((hashable(key), value) for key, value in _listed(pairs))
        result.update(self.build(node.entries))
        # A state dict keeps its modules' versions in the attribute `_metadata`.
        vars(result).update(self.attributes(node.state, result))
        return result

    def _default_dict(self, node: PickledObject, factory: Any = None) -> Any:
        return collections.defaultdict(factory, self.build(node.entries))

    def _deque(self, node: PickledObject, items: Any = (), max_length: Any = None) -> Any:
        return collections.deque([*_listed(items), *self.build(node.items)], max_length)

    def _bytes(self, data: Any) -> Any:
        """Python 2 pickled bytes as strings."""
        if isinstance(data, str):
            return data.encode(self._encoding, "surrogateescape")
        if not isinstance(data, bytes | bytearray):
            raise ValueError(f"expected bytes, got a {type(data).__name__}")
        return data

    def _numpy_dtype(self, node: PickledObject, code: str, *_flags: Any) -> Any:
        byte_order = node.state[1]
        if not re.fullmatch(r"[biufcSUO]\d{1,8}", code) or byte_order not in ("<", ">", "|", "="):
            raise ModelFileError(
                f"{self.path} has the NumPy dtype {printable(code)}, which Tenon does not read. "
                "Save it as numbers or strings."
            )
        return np.dtype("O" if code.startswith("O") else byte_order + code)

    def _numpy_scalar(self, node: PickledObject, dtype: Any, data: Any) -> Any:
        if dtype.itemsize == 0:
            return dtype.type()
        return self._numpy_buffer(node, data, dtype, (), "C")[()]

    def _numpy_array(self, node: PickledObject, *_arguments: Any) -> Array:
        state = self._charged([self.build(item) for item in node.state[-4:]])
        shape, dtype, is_column_major, data = state
        if dtype.hasobject:
            return np.fromiter(_listed(data), object).reshape(as_sizes(shape))
        return self._numpy_buffer(node, data, dtype, shape, "F" if is_column_major else "C")

    def _numpy_buffer(
        self, _: PickledObject, data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None
    ) -> Array:
        data, shape = bytearray(self._bytes(data)), as_sizes(shape)
        if dtype.hasobject or len(data) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{self.path} has {len(data)} bytes for {dtype} of shape {shape}")
        if dtype.kind == "U":
            # NumPy does not check that its characters are valid.
            data.decode("utf-32-be" if dtype.byteorder == ">" else "utf-32-le")
        array = np.frombuffer(data, dtype)
        if axes is not None:
            return array.reshape(shape).transpose(as_sizes(axes))
        return array.reshape(shape, order=order)


def _listed(items: Any) -> Any:
    if not isinstance(items, list | tuple):
        raise ValueError(f"expected a list, got a {type(items).__name__}")
    return items
