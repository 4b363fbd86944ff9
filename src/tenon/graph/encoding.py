"""Graphs as the JSON that files hold and the runtime reads. `docs/format.md` specifies it."""

from __future__ import annotations

import functools
import inspect
import json
import math
from collections.abc import Mapping
from typing import Any

from tenon.core.dtypes import as_dtype
from tenon.core.errors import ModelFileError
from tenon.core.symbols import OPERATIONS, Atom, Guard, Scope, Symbol
from tenon.core.tensor import Tensor
from tenon.graph.ir import CONTROLS, Graph, Node, Value, control_node, primitive_named
from tenon.ops.plugins import load_bundled
from tenon.ops.updates import Update


class _Sizes:
    """The integer program of one graph."""

    def __init__(self) -> None:
        self.program: list[list[Any]] = []
        self._places: dict[str, dict[str, int]] = {}

    def _instruction(self, *words: Any) -> dict[str, int]:
        if (key := repr(words)) not in self._places:
            self._places[key] = {"size": len(self.program)}
            self.program.append(list(words))
        return self._places[key]

    def _atom(self, atom: Atom) -> dict[str, int]:
        operands = map(self, atom.operands) if atom.operands else [atom.text]
        return self._instruction(atom.kind, *operands)

    def computed(self, size: Any) -> dict[str, int]:
        return self(size) if isinstance(size, Symbol) else self._instruction("add", size, 0)

    def __call__(self, size: Any) -> Any:
        if not isinstance(size, Symbol):
            return int(size)
        product = functools.partial(functools.reduce, functools.partial(self._instruction, "mul"))
        terms = [
            product([*map(self._atom, atoms), *[factor] * (factor != 1 or not atoms)])
            for atoms, factor in size.terms.items()
        ]
        return functools.reduce(functools.partial(self._instruction, "add"), terms)


def _float(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)


def _encoded_attribute(value: Any, size: _Sizes) -> Any:
    if isinstance(value, tuple | list):
        if any(isinstance(item, float) for item in value):
            return {"floats": [_float(float(item)) for item in value]}
        return [size(item) for item in value]
    if isinstance(value, float):
        return {"float": _float(value)}
    return value if isinstance(value, str) else size(value)


def _encoded_guards(graph: Graph, size: _Sizes) -> list[dict[str, Any]]:
    return [{**size.computed(g.size), "is": g.test, "text": g.text} for g in graph.guards]


def _encoded_node(node: Node, places: Mapping[Value, int], size: _Sizes) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "op": node.op.name,
        "inputs": [places[value] for value in node.operands],
        "outputs": [places[value] for value in node.outputs],
        "attributes": {
            name: _encoded_attribute(value, size) for name, value in node.stored_attributes.items()
        },
    }
    if node.graphs:
        entry["graphs"] = [
            {
                "inputs": [places[value] for value in graph.inputs],
                "guards": _encoded_guards(graph, size),
                "nodes": [_encoded_node(inner, places, size) for inner in graph.nodes],
                "outputs": [places[value] for value in graph.results],
            }
            for graph in node.graphs
        ]
    if node.constant:
        entry["constant"] = True
    elif isinstance(node.op, Update):
        entry["overwrites"] = node.op.written(range(1, len(node.inputs)), dict(node.attributes))
    elif node.op.overwrites == "first":
        entry["overwrites"] = [0]
    return entry


def encode(graph: Graph, tensors: dict[str, Tensor]) -> str:
    """The JSON text. The constants are added to `tensors`, unless they are there already."""
    places, size = {value: place for place, value in enumerate(graph.all_values)}, _Sizes()
    known, constants = {id(x): name for name, x in tensors.items()}, []
    for value, x in graph.constants.items():
        name = known.get(id(x), value.name)
        while tensors.setdefault(name, x) is not x or name == "__metadata__":
            name += "'"
        constants.append({"value": places[value], "tensor": name})
    ops = graph.ops
    document = {
        "ops": dict(sorted((op.name, op.version) for op in ops)),
        "plugins": dict(sorted((op.name, op.plugin) for op in ops if op.plugin)),
        "sizes": size.program,
        "values": [
            {
                "name": v.name,
                "dtype": v.dtype.name,
                "shape": [*map(size, v.shape)],
                "order": v.order,
            }
            for v in places
        ],
        "guards": _encoded_guards(graph, size),
        "inputs": [{"name": value.name, "value": places[value]} for value in graph.inputs],
        "constants": constants,
        "nodes": [_encoded_node(node, places, size) for node in graph.nodes],
        "outputs": [{"name": name, "value": places[v]} for name, v in graph.outputs.items()],
        "updates": [
            {"input": graph.inputs.index(old), "value": places[new]}
            for old, new in graph.updates.items()
        ],
    }
    return json.dumps(document, separators=(",", ":"))


class _Decoder:
    def __init__(self, document: dict[str, Any]) -> None:
        self.scope, self.sizes = Scope(), list[Any]()
        self.scope.is_open = False
        for kind, *operands in document["sizes"]:
            if kind in ("symbol", "data"):
                self.sizes.append(self.scope.symbol(operands[0], 224, kind))
            else:
                self.sizes.append(OPERATIONS[kind](*map(self.item, operands)))
        # Nothing can change a file's constants.
        fixed = {entry["value"] for entry in document["constants"]}
        inputs = {entry["value"]: entry["name"] for entry in document["inputs"]}
        self.values = [
            Value(
                inputs.get(i, v["name"]),
                as_dtype(v["dtype"]),
                self.item(v["shape"]),
                tuple(v["order"]),
                i in fixed,
            )
            for i, v in enumerate(document["values"])
        ]

    def item(self, entry: Any) -> Any:
        match entry:
            case {"size": place}:
                return self.sizes[place]
            case {"float": number}:
                return float(number)
            case {"floats": numbers}:
                return tuple(map(float, numbers))
            case list():
                return tuple(map(self.item, entry))
        return entry

    def guards(self, entry: dict[str, Any]) -> list[Guard]:
        return [Guard(self.sizes[g["size"]], g["is"], g["text"]) for g in entry["guards"]]

    def subgraph(self, entry: dict[str, Any]) -> Graph:
        return Graph(
            [self.values[i] for i in entry["inputs"]],
            {},
            list(map(self.node, entry["nodes"])),
            {str(place): self.values[i] for place, i in enumerate(entry["outputs"])},
            guards=self.guards(entry),
        )

    def node(self, entry: dict[str, Any]) -> Node:
        inputs, outputs = (tuple(self.values[i] for i in entry[k]) for k in ("inputs", "outputs"))
        if control := CONTROLS.get(entry["op"]):
            graphs = list(map(self.subgraph, entry.get("graphs", ())))
            return control_node(control, inputs, outputs, graphs)
        if (op := primitive_named(entry["op"])) is None or isinstance(op, Update):
            raise ModelFileError(
                f"Tenon has no op '{entry['op']}'. Upgrade it, or load the plug-in."
            )
        # What a file leaves out is None, a default, or follows from the output.
        shape = outputs[0].shape
        implied = {"dtype": outputs[0].dtype, "shape": shape, "count": math.prod(shape)}
        attributes = {
            p.name: implied.get(p.name, None if p.default is p.empty else p.default)
            for p in op.parameters.signature.parameters.values()
            if p.name not in op.roles and p.kind is not inspect.Parameter.VAR_KEYWORD
        }
        attributes |= op.frozen_defaults
        if op.name == "slice":
            attributes["size"] = shape[entry["attributes"]["dim"]]
        attributes |= {name: self.item(value) for name, value in entry["attributes"].items()}
        return Node(op, inputs, outputs, attributes, bool(entry.get("constant")))


def decode(text: str, tensors: Mapping[str, Tensor]) -> Graph:
    """The runtime must have accepted `text` first, since kernels trust their attributes."""
    document = json.loads(text)
    for plugin in set(document.get("plugins", {}).values()):
        load_bundled(plugin)
    decoder = _Decoder(document)
    values = decoder.values
    return Graph(
        [values[entry["value"]] for entry in document["inputs"]],
        {values[entry["value"]]: tensors[entry["tensor"]] for entry in document["constants"]},
        [decoder.node(entry) for entry in document["nodes"]],
        {entry["name"]: values[entry["value"]] for entry in document["outputs"]},
        guards=decoder.guards(document),
    )
