"""Builds the nodes of an ONNX graph, and the integer arithmetic of its dynamic sizes."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tenon.core.arrays import Array
from tenon.core.dtypes import DType, int64
from tenon.core.errors import ArgumentError
from tenon.core.symbols import Atom, Guard, SymInt, lower_bound, symbol_names
from tenon.graph.conditions import essential_guards
from tenon.graph.ir import Value

# An input of an ONNX node: the name of a value, a constant, or a tuple of sizes.
Operand = str | Array | tuple[Any, ...]

_MAX_CONSTANT_RANGE = 1024


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype.numpy))


def value_info(name: str, value: Value) -> onnx.ValueInfoProto:
    """The ONNX type of a value. A dynamic dimension is named by its expression."""
    shape = [repr(size) if isinstance(size, SymInt) else int(size) for size in value.shape]
    return helper.make_tensor_value_info(name, element_type(value.dtype), shape)


@functools.cache
def _parameters(op_type: str, opset: int) -> tuple[list[str], set[str]] | None:
    """The names of an ONNX op's inputs and attributes, or None if the opset lacks the op."""
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    return [parameter.name for parameter in schema.inputs], set(schema.attributes)


def opset_has(opset: int, op_type: str, *parameters: str) -> bool:
    """Whether an opset has this op, with these inputs or attributes."""
    found = _parameters(op_type, opset)
    return found is not None and {*found[0], *found[1]}.issuperset(parameters)


@dataclass
class ModelState:
    """What a graph shares with its subgraphs."""

    opset: int
    # The constants by name. Only those that a node reads are written to the file.
    constants: dict[str, Array] = field(default_factory=dict)
    names_in_use: set[str] = field(default_factory=set)
    small_constants: dict[tuple[Any, ...], str] = field(default_factory=dict)

    def unique_name(self, name: str) -> str:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        candidates = itertools.chain([name] if name else [], numbered)
        name = next(candidate for candidate in candidates if candidate not in self.names_in_use)
        self.names_in_use.add(name)
        return name

    def add_constant(self, name: str, array: Array) -> str:
        name = self.unique_name(name)
        self.constants[name] = array
        return name


class GraphBuilder:
    """The nodes of one ONNX graph. A subgraph can use the sizes that its `parent` has computed."""

    def __init__(self, model: ModelState, parent: GraphBuilder | None = None) -> None:
        self.model = model
        self.nodes: list[onnx.NodeProto] = []
        # The names of new values start with this.
        self.stem = ""
        # The value and the axis that give each symbol.
        self._symbols: ChainMap[str, tuple[str, int]] = ChainMap()
        # The int64 vector that holds each size or shape computed so far, by its text.
        self._vectors: ChainMap[str, str] = ChainMap()
        if parent:
            self._symbols = parent._symbols.new_child()
            self._vectors = parent._vectors.new_child()

    def has(self, op_type: str, *parameters: str) -> bool:
        return opset_has(self.model.opset, op_type, *parameters)

    def emit(self, op_type: str, *inputs: Operand, **arguments: Any) -> str:
        """Add a node with one output, and return the name of that output."""
        return self.emit_many(op_type, 1, *inputs, **arguments)[0]

    def emit_many(self, op_type: str, count: int, *inputs: Operand, **arguments: Any) -> list[str]:
        """Add a node with `count` outputs.

        Each keyword argument becomes an input or an attribute, whichever the opset has.
        """
        found = _parameters(op_type, self.model.opset)
        if found is None or not self.has(op_type, *arguments):
            later = range(self.model.opset, onnx.defs.onnx_opset_version() + 1)
            needed = next(opset for opset in later if opset_has(opset, op_type, *arguments))
            raise ArgumentError(
                f"it needs ONNX's {op_type} of opset {needed}, but opset_version is "
                f"{self.model.opset}. Leave out opset_version, or raise it to {needed}."
            )
        by_name = [arguments.pop(name, "") for name in found[0][len(inputs) :]]
        names = list(map(self._operand_name, [*inputs, *by_name]))
        while names and not names[-1]:
            names.pop()
        outputs = [self.model.unique_name(f"{self.stem}/{op_type}") for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, names, outputs, outputs[0], **arguments))
        return outputs

    def _operand_name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return self.vector(operand) if isinstance(operand, tuple) else self._constant(operand)

    def _constant(self, array: Array) -> str:
        key = array.dtype.name, array.shape, array.tobytes()
        if key not in self.model.small_constants:
            name = f"constant_{len(self.model.small_constants)}"
            self.model.small_constants[key] = self.model.add_constant(name, array)
        return self.model.small_constants[key]

    def cast(self, x: str, dtype: DType) -> str:
        return self.emit("Cast", x, to=element_type(dtype))

    def scalar(self, number: Any, dtype: DType) -> str:
        """A 0-dimensional tensor that holds a number or a size."""
        if isinstance(number, SymInt):
            size = self.emit("Squeeze", (number,), axes=(0,))
            return size if dtype is int64 else self.cast(size, dtype)
        with np.errstate(over="ignore"):
            return self._constant(np.array(number).astype(dtype.numpy))

    def arange(self, count: Any) -> str:
        """The int64 vector of the numbers from 0 to `count - 1`."""
        if not isinstance(count, SymInt) and count <= _MAX_CONSTANT_RANGE:
            return self._constant(np.arange(count, dtype=np.int64))
        return self.emit("Range", *(self.scalar(n, int64) for n in (0, count, 1)))

    def bind_symbols(self, name: str, value: Value) -> list[Guard]:
        """Take each symbol that is new in the shape of `value` from the tensor `name`.

        It returns a guard for each symbol that is not new, since ONNX does not compare dimensions
        that have the same name.
        """
        guards = []
        for axis, size in enumerate(value.shape):
            if not isinstance(size, SymInt) or repr(size) not in symbol_names(size):
                continue
            if repr(size) in self._symbols:
                text = f"{name}.shape[{axis}]"
                self._symbols[text] = name, axis
                actual = size.scope.symbol(text, size.hint)
                guards.append(Guard(actual - size, "zero"))
            else:
                self._symbols[repr(size)] = name, axis
        return guards

    def vector(self, sizes: Sequence[Any]) -> str:
        """An int64 vector that holds these sizes."""
        if not any(isinstance(size, SymInt) for size in sizes):
            return self._constant(np.array(sizes, np.int64))
        key = repr(list(sizes))
        if key not in self._vectors:
            if len(sizes) == 1:
                self._vectors[key] = self._polynomial(sizes[0])
            else:
                self._vectors[key] = self.emit("Concat", *((size,) for size in sizes), axis=0)
        return self._vectors[key]

    def _polynomial(self, size: SymInt) -> str:
        terms = []
        for atoms, coefficient in size.terms.items():
            factors = list(map(self._atom, atoms))
            if coefficient != 1 or not atoms:
                factors.append(self.vector([coefficient]))
            terms.append(functools.reduce(functools.partial(self.emit, "Mul"), factors))
        return functools.reduce(functools.partial(self.emit, "Add"), terms)

    def _atom(self, atom: Atom) -> str:
        if atom.text not in self._vectors:
            self._vectors[atom.text] = self._compute_atom(atom)
        return self._vectors[atom.text]

    def _compute_atom(self, atom: Atom) -> str:
        if not atom.operands:
            name, axis = self._symbols[atom.text]
            return self.emit("Gather", self.emit("Shape", name), (axis,))
        a, b = (self.vector([operand]) for operand in atom.operands)
        if atom.kind != "floordiv":
            return self.emit(atom.kind.title(), a, b)
        if min(map(lower_bound, atom.operands)) >= 0:
            return self.emit("Div", a, b)
        return self.floor_divide(a, b)

    def floor_divide(self, a: str, b: str) -> str:
        """Divide integers and round down. ONNX's `Div` rounds toward zero."""
        return self.emit("Div", self.emit("Sub", a, self.emit("Mod", a, b)), b)

    def guarded(self, names: Sequence[str], guards: Sequence[Guard]) -> list[str]:
        """The same values, made so that computing any of them fails unless all guards hold.

        ONNX has no assertion. So each guard reads a vector of one zero, at the index 1 if it fails,
        in a node whose name tells the condition. Each output is then gathered with that zero.
        OpenVINO checks the indices of `GatherElements` at every run, unlike those of `Gather`.
        """
        self.stem = "guard"
        zeros = []
        for guard in essential_guards(guards):
            comparison = "Less" if guard.test == "nonnegative" else "Equal"
            flag = self.emit(comparison, (guard.size,), (0,))
            indices = [(0,), (1,)] if guard.test == "zero" else [(1,), (0,)]
            zeros.append(self.emit("GatherElements", (0,), self.emit("Where", flag, *indices)))
            self.nodes[-1].name = self.model.unique_name(f"the model requires {guard.text}")
        if not zeros:
            return list(names)
        total = functools.reduce(functools.partial(self.emit, "Add"), zeros)
        zero = self.emit("Squeeze", total, axes=(0,))
        return [self.emit("Gather", self.emit("Unsqueeze", x, axes=(0,)), zero) for x in names]
