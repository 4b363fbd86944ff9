"""From ONNX's protobufs to blocks that run. It finds all that it cannot run before it refuses."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto

from tenon.core.errors import ModelFileError
from tenon.onnx import elements, functions, operators  # noqa: F401
from tenon.onnx.elements import element_name
from tenon.onnx.interpreter import Block, Constant, Step, Subgraph
from tenon.onnx.reading import TensorReader
from tenon.onnx.table import NEWEST_OPSET, OLDEST_OPSET, Node, rule_for
from tenon.onnx.values import Value

# Functions can call each other so that a small file expands without end.
_MOST_NODES, _DEEPEST_CALL = 1_000_000, 32
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")
_PLAIN_CONSTANTS = {"value_int": "int64", "value_float": "float32", "value_string": "string"}


def _element_codes(graph: GraphProto) -> Iterator[int]:
    """Every type that is named in a graph. Its other values have one of those, or a plain one."""
    for inner in functions.graphs_within(graph):
        yield from (functions.element_code(x.type) for x in [*inner.input, *inner.output])
        yield from (x.data_type for x in inner.initializer)
        for attribute in (a for node in inner.node for a in node.attribute):
            yield attribute.i if attribute.name in _TYPE_ATTRIBUTES else attribute.t.data_type


class _Context:
    """What a graph shares with its subgraphs."""

    def __init__(
        self, graph: GraphProto, opsets: Mapping[str, int], local: Sequence[Any], depth: int
    ) -> None:
        self._graph, self.opsets, self._local, self.depth = graph, opsets, local, depth
        names = {element_name(code) for code in set(_element_codes(graph)) if code}
        self.half_types = names.intersection(elements.HALF_TYPES)
        self.is_plain = not self.half_types and all(elements.takes("", name) for name in names)

    @functools.cached_property
    def types(self) -> functions.Types:
        return functions.infer_types(self._graph, self.opsets, self._local)

    def elements(self, names: Sequence[str]) -> list[str]:
        if self.is_plain:
            return []
        return [element_name(functions.element_code(self.types.get(name))) for name in names]


def _call(*inputs: Value, body: Subgraph, node: Node) -> tuple[Value, ...]:
    results = iter(body(*(x for x, name in zip(inputs, node.inputs, strict=True) if name)))
    return tuple(next(results) if name else None for name in node.outputs)


def _trimmed(names: Sequence[str]) -> list[str]:
    return list(names[: max((place for place, name in enumerate(names, 1) if name), default=0)])


class Builder:
    def __init__(self, model: onnx.ModelProto, read: TensorReader) -> None:
        self._read, self._count = read, 0
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._faults = Counter[str]()
        # Every block, and the constants that were nodes.
        self.blocks: list[Block] = []
        self.inline: set[Constant] = set()
        opsets = functions.opsets_of(model.opset_import)
        context = _Context(model.graph, opsets, model.functions, 0)
        self._has_half_types = bool(context.half_types)
        self.main = self._block(model.graph, context)
        # The values that are float16 or bfloat16 in the file, each with its type.
        self.half_values = _half_values(self.main) if context.half_types else {}
        if self._faults:
            lines = [
                f"\n  {fault}" + f", {count} nodes" * (count > 1)
                for fault, count in sorted(self._faults.items())
            ]
            raise ModelFileError(
                f"Tenon cannot run these parts of the model:{''.join(lines)}\nExport it without "
                f"them, at an opset from {OLDEST_OPSET} to {NEWEST_OPSET}."
            )
        if self.main.outer:
            raise ModelFileError(f"nothing defines {self.main.outer[0]!r}. Export the model again.")

    def _constant(self, name: str, source: Any) -> Constant:
        if isinstance(source, AttributeProto) and source.name in ("value", "sparse_value"):
            source = onnx.helper.get_attribute_value(source)
        if isinstance(source, onnx.TensorProto | onnx.SparseTensorProto):
            code = (source if isinstance(source, onnx.TensorProto) else source.values).data_type
            element, array = element_name(code), self._read(source)
        else:
            element = _PLAIN_CONSTANTS.get(getattr(source, "name", "").removesuffix("s"), "nothing")
            array = np.array(onnx.helper.get_attribute_value(source))
        if element not in elements.DTYPES:
            self._faults[f"a constant of {element}"] = 1
            element, array = "bool", np.array(False)
        return Constant(name, elements.tensor_of(array, element))

    def _block(self, graph: GraphProto, context: _Context) -> Block:
        constants = {x.name: self._constant(x.name, x) for x in graph.initializer}
        for x in graph.sparse_initializer:
            constants[x.values.name] = self._constant(x.values.name, x)
        for port in [*graph.input, *graph.output]:
            element = element_name(functions.element_code(port.type))
            if element not in (*elements.DTYPES, "undefined") or port.type.HasField("map_type"):
                self._faults[f"{port.name!r}, which holds {element}"] = 1
        inputs, steps = [x.name for x in graph.input if x.name not in constants], []
        for node in graph.node:
            if (node.op_type, len(node.attribute), len(node.output)) == ("Constant", 1, 1):
                constants[node.output[0]] = self._constant(node.output[0], node.attribute[0])
                self.inline.add(constants[node.output[0]])
            elif step := self._step(node, context):
                steps.append(step)
        self.blocks.append(Block(inputs, [x.name for x in graph.output], constants, steps))
        return self.blocks[-1]

    def _attribute(self, attribute: AttributeProto, context: _Context) -> Any:
        if attribute.type == attribute.GRAPH:
            return self._block(attribute.g, context)
        if attribute.type == attribute.TENSOR:
            return self._constant(attribute.name, attribute.t).array
        if attribute.type == attribute.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        value = onnx.helper.get_attribute_value(attribute)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _step(self, proto: NodeProto, context: _Context) -> Step | None:
        self._count += 1
        if self._count > _MOST_NODES or context.depth > _DEEPEST_CALL:
            raise ModelFileError("its functions expand without end. Export the model again.")
        domain = "" if proto.domain == "ai.onnx" else proto.domain
        op, opset = f"{domain}.{proto.op_type}".lstrip("."), context.opsets.get(domain, 1)
        inputs, outputs = _trimmed(proto.input), list(proto.output)
        outputs = outputs if op == "Split" else _trimmed(outputs)
        node = Node(
            op,
            proto.name or "".join(outputs[:1]),
            inputs,
            outputs,
            {a.name: self._attribute(a, context) for a in proto.attribute},
            context.elements(inputs),
            context.elements(outputs),
        )
        step = self._translated(proto, node, opset, context)
        if isinstance(step, Step):
            return step
        self._faults[f"{op} (opset {opset}) {step}".rstrip()] += 1
        return None

    def _translated(
        self, proto: NodeProto, node: Node, opset: int, context: _Context
    ) -> Step | str:
        """The step, or else why there is none."""
        function = self._functions.get((proto.domain, proto.op_type, proto.overload))
        is_standard = not function and node.op == proto.op_type
        if is_standard and not _is_known(node.op, opset):
            return ""
        rule = None if function else rule_for(node.op, opset)
        if rule and (not rule.when or rule.when(node)):
            codes = (node.attributes.get(name, 0) for name in _TYPE_ATTRIBUTES)
            named = [element_name(code) for code in codes if isinstance(code, int)]
            for element in [*node.input_elements, *node.output_elements, *named]:
                if element != "undefined" and not elements.takes(node.op, element):
                    return f"on {element}"
            run = elements.adapted(
                rule.function, node.op, node.input_elements, node.output_elements
            )
            widens = self._has_half_types or bool(context.half_types)
            widens = widens and elements.computes_in_float32(node.op)
            return rule.fault(node) or Step(
                node,
                run,
                [*map(rule.converter, range(len(node.inputs)))],
                rule.keywords(node),
                widens,
            )
        if is_standard:
            function = functions.definition(proto, opset, context.types)
        if not function:
            return "with these inputs and attributes" if rule else ""
        graph = functions.called(function, proto, context.types)
        opsets = {**context.opsets, **functions.opsets_of(function.opset_import)}
        inner = _Context(graph, opsets, list(self._functions.values()), context.depth + 1)
        keywords = {"body": self._block(graph, inner), "node": node}
        return Step(node, _call, [None] * len(node.inputs), keywords)


def _half_values(block: Block) -> dict[str, str]:
    """The values of a graph that are float16 or bfloat16 in the file, each with its type."""
    found: dict[str, str] = {}
    for step in block.nodes:
        node = step.node
        # ONNX cannot infer the results of other domains' ops. They have their inputs' float type.
        inputs = [found.get(*pair) for pair in zip(node.inputs, node.input_elements, strict=True)]
        fallback = next((element for element in inputs if "float" in element), "undefined")
        for name, element in zip(node.outputs, node.output_elements, strict=True):
            element = fallback if element == "undefined" else element
            if element in elements.HALF_TYPES:
                found[name] = element
    return found


def _is_known(op: str, opset: int) -> bool:
    """Whether the op means at this opset what it does at one that Tenon knows."""
    nearest = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    if nearest == opset or opset > onnx.defs.onnx_opset_version():
        return nearest == opset
    try:
        return len({onnx.defs.get_schema(op, n).since_version for n in (opset, nearest)}) == 1
    except onnx.defs.SchemaError:
        return False
