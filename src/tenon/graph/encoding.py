"""Converts graphs to and from the JSON that files hold. `docs/format.md` specifies that format."""

from __future__ import annotations

import functools
import inspect
import json
import math
from collections.abc import Mapping
from typing import Any

from tenon.core.dtypes import as_dtype
from tenon.core.errors import ModelFileError
from tenon.core.symbols import OPERATIONS, Atom, Guard, SymbolScope, SymInt
from tenon.core.tensor import Tensor
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import Primitive
from tenon.graph.ir import CONTROL_FLOW_OPS, Graph, Node, Value, control_flow_node, find_primitive
from tenon.ops.custom_base import custom_op_key
from tenon.ops.optimizer_updates import OptimizerUpdate
from tenon.ops.plugins import load_bundled

# A file stores no hints, so every decoded symbol gets this one.
_DECODED_HINT = 224

# A reference to the result of an instruction of the size program, such as {"size": 3}.
_SizeReference = dict[str, int]


class _SizeProgram:
    """The integer instructions that compute a graph's symbolic sizes at run time."""

    def __init__(self) -> None:
        self.instructions: list[list[Any]] = []
        self._references: dict[str, _SizeReference] = {}
        self._encoded: dict[str, Any] = {}

    def encode(self, size: Any) -> Any:
        """A plain size as a number, and a symbolic one as a reference."""
        if not isinstance(size, SymInt):
            return int(size)
        text = repr(size)
        if text not in self._encoded:
            self._encoded[text] = self._encode_terms(size)
        return self._encoded[text]

    def _encode_terms(self, size: SymInt) -> Any:
        terms = []
        for atoms, coefficient in size.terms.items():
            factors: list[Any] = [self._encode_atom(atom) for atom in atoms]
            if coefficient != 1 or not atoms:
                factors.append(coefficient)
            terms.append(functools.reduce(functools.partial(self._emit, "mul"), factors))
        return functools.reduce(functools.partial(self._emit, "add"), terms)

    def encode_as_reference(self, size: Any) -> _SizeReference:
        return self.encode(size) if isinstance(size, SymInt) else self._emit("add", size, 0)

    def _encode_atom(self, atom: Atom) -> _SizeReference:
        operands = map(self.encode, atom.operands) if atom.operands else [atom.text]
        return self._emit(atom.kind, *operands)

    def _emit(self, *instruction: Any) -> _SizeReference:
        """Append an instruction, unless the program has it already."""
        key = repr(instruction)
        if key not in self._references:
            self._references[key] = {"size": len(self.instructions)}
            self.instructions.append(list(instruction))
        return self._references[key]


def _encode_float(number: float) -> float | str:
    """JSON has no infinity and no NaN, so those are stored as strings."""
    return number if math.isfinite(number) else str(number)


def _encode_attribute(value: Any, sizes: _SizeProgram) -> Any:
    if isinstance(value, tuple | list):
        if any(isinstance(item, float) for item in value):
            return {"floats": [_encode_float(float(item)) for item in value]}
        return [sizes.encode(item) for item in value]
    if isinstance(value, float):
        return {"float": _encode_float(value)}
    return value if isinstance(value, str) else sizes.encode(value)


def _encode_guards(graph: Graph, sizes: _SizeProgram) -> list[dict[str, Any]]:
    return [
        {**sizes.encode_as_reference(guard.size), "is": guard.test, "text": guard.text}
        for guard in graph.guards
    ]


def _encode_node(node: Node, indices: Mapping[Value, int], sizes: _SizeProgram) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "op": node.op.name,
        "inputs": [indices[value] for value in node.operands],
        "outputs": [indices[value] for value in node.outputs],
        "attributes": {
            name: _encode_attribute(value, sizes) for name, value in node.stored_attributes.items()
        },
    }
    if node.graphs:
        entry["graphs"] = [
            {
                "inputs": [indices[value] for value in graph.inputs],
                "guards": _encode_guards(graph, sizes),
                "nodes": [_encode_node(inner, indices, sizes) for inner in graph.nodes],
                "outputs": [indices[value] for value in graph.results],
            }
            for graph in node.graphs
        ]
    if node.constant:
        entry["constant"] = True
    elif isinstance(node.op, OptimizerUpdate):
        entry["overwrites"] = node.op.written(range(1, len(node.inputs)), dict(node.attributes))
    elif node.op.overwrites == "first":
        entry["overwrites"] = [0]
    return entry


def _encode_constants(
    graph: Graph, indices: Mapping[Value, int], tensors: dict[str, Tensor]
) -> list[dict[str, Any]]:
    stored_names = {id(x): name for name, x in tensors.items()}
    entries = []
    for value, x in graph.constants.items():
        name = stored_names.get(id(x), value.name)
        # Find a free name. The safetensors format reserves "__metadata__".
        while tensors.setdefault(name, x) is not x or name == "__metadata__":
            name += "'"
        entries.append({"value": indices[value], "tensor": name})
    return entries


def encode(graph: Graph, tensors: dict[str, Tensor]) -> str:
    """The graph as JSON text. Its constants are added to `tensors`, unless they are there."""
    indices = {value: index for index, value in enumerate(graph.all_values)}
    sizes = _SizeProgram()
    ops = graph.ops
    document = {
        "ops": dict(sorted((op.name, op.version) for op in ops)),
        "plugins": dict(sorted((op.name, op.plugin) for op in ops if op.plugin)),
        # This list grows while the entries below are encoded.
        "sizes": sizes.instructions,
        "values": [
            {
                "name": value.name,
                "dtype": value.dtype.name,
                "shape": [sizes.encode(size) for size in value.shape],
                "order": value.order,
            }
            for value in indices
        ],
        "guards": _encode_guards(graph, sizes),
        "inputs": [{"name": value.name, "value": indices[value]} for value in graph.inputs],
        "constants": _encode_constants(graph, indices, tensors),
        "nodes": [_encode_node(node, indices, sizes) for node in graph.nodes],
        "outputs": [{"name": name, "value": indices[v]} for name, v in graph.outputs.items()],
        "updates": [
            {"input": graph.inputs.index(old), "value": indices[new]}
            for old, new in graph.updates.items()
        ],
    }
    return json.dumps(document, separators=(",", ":"))


class _Decoder:
    def __init__(self, document: dict[str, Any]) -> None:
        self.plugin_ops = document.get("plugins", {})
        scope = SymbolScope()
        scope.is_recording = False
        self.sizes: list[Any] = []
        for operation, *operands in document["sizes"]:
            if operation in ("symbol", "data"):
                self.sizes.append(scope.symbol(operands[0], _DECODED_HINT, operation))
            else:
                self.sizes.append(OPERATIONS[operation](*map(self.decode_item, operands)))
        constant_indices = {entry["value"] for entry in document["constants"]}
        input_names = {entry["value"]: entry["name"] for entry in document["inputs"]}
        self.values = [
            Value(
                input_names.get(index, entry["name"]),
                as_dtype(entry["dtype"]),
                self.decode_item(entry["shape"]),
                tuple(entry["order"]),
                # Nothing can change the constants of a file, so they all count as literals.
                is_literal=index in constant_indices,
            )
            for index, entry in enumerate(document["values"])
        ]

    def decode_item(self, entry: Any) -> Any:
        """Decode a size, a shape or an attribute."""
        match entry:
            case {"size": index}:
                return self.sizes[index]
            case {"float": number}:
                return float(number)
            case {"floats": numbers}:
                return tuple(map(float, numbers))
            case list():
                return tuple(map(self.decode_item, entry))
        return entry

    def decode_guards(self, entry: dict[str, Any]) -> list[Guard]:
        return [
            Guard(self.sizes[guard["size"]], guard["is"], guard["text"])
            for guard in entry["guards"]
        ]

    def decode_subgraph(self, entry: dict[str, Any]) -> Graph:
        return Graph(
            inputs=[self.values[index] for index in entry["inputs"]],
            constants={},
            nodes=[self.decode_node(node) for node in entry["nodes"]],
            outputs={str(i): self.values[index] for i, index in enumerate(entry["outputs"])},
            guards=self.decode_guards(entry),
        )

    def decode_node(self, entry: dict[str, Any]) -> Node:
        inputs = tuple(self.values[index] for index in entry["inputs"])
        outputs = tuple(self.values[index] for index in entry["outputs"])
        if control_flow_op := CONTROL_FLOW_OPS.get(entry["op"]):
            graphs = [self.decode_subgraph(graph) for graph in entry.get("graphs", ())]
            return control_flow_node(control_flow_op, inputs, outputs, graphs)
        is_plugin_op = entry["op"] in self.plugin_ops
        op = (
            OP_TABLE.get(custom_op_key(entry["op"]))
            if is_plugin_op
            else find_primitive(entry["op"])
        )
        if not isinstance(op, Primitive) or isinstance(op, OptimizerUpdate):
            raise ModelFileError(
                f"Tenon has no op '{entry['op']}'. Upgrade Tenon, or load the plug-in that has it."
            )
        # An attribute that the file omits follows from the output, has its default, or is None.
        shape = outputs[0].shape
        implied = {"dtype": outputs[0].dtype, "shape": shape, "count": math.prod(shape)}
        attributes = {}
        for name, parameter in op.parameters.signature.parameters.items():
            if name not in op.roles and parameter.kind is not inspect.Parameter.VAR_KEYWORD:
                default = None if parameter.default is parameter.empty else parameter.default
                attributes[name] = implied.get(name, default)
        attributes |= op.frozen_defaults
        if op.name == "slice":
            attributes["size"] = shape[entry["attributes"]["dim"]]
        attributes |= {name: self.decode_item(item) for name, item in entry["attributes"].items()}
        return Node(op, inputs, outputs, attributes, constant=bool(entry.get("constant")))


def decode(text: str, tensors: Mapping[str, Tensor]) -> Graph:
    """Decode a graph. The runtime must have validated `text`, because kernels trust attributes."""
    document = json.loads(text)
    for plugin in set(document.get("plugins", {}).values()):
        load_bundled(plugin)
    decoder = _Decoder(document)
    values = decoder.values
    return Graph(
        inputs=[values[entry["value"]] for entry in document["inputs"]],
        constants={values[c["value"]]: tensors[c["tensor"]] for c in document["constants"]},
        nodes=[decoder.decode_node(entry) for entry in document["nodes"]],
        outputs={entry["name"]: values[entry["value"]] for entry in document["outputs"]},
        guards=decoder.decode_guards(document),
    )
