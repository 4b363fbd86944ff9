"""A graph is immutable, and each of its values has one definition. Nothing in it is written."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenon.core.dtypes import DType
from tenon.core.layout import Layout
from tenon.core.shapes import Shape
from tenon.core.symbols import Guard, Symbol, data_symbols, evaluate
from tenon.core.tensor import Tensor
from tenon.dispatch.op import TABLE
from tenon.dispatch.primitive import Primitive


@dataclass(frozen=True, eq=False)
class Value:
    """`order` lists the axes from outermost in memory to innermost. It affects only speed."""

    name: str
    dtype: DType
    shape: Shape
    order: Shape
    # A constant that the traced function made itself, and that so never changes.
    is_literal: bool = False

    @staticmethod
    def like(name: str, layout: Layout) -> Value:
        order = range(layout.rank) if layout.is_broadcast() else layout.order()
        return Value(name, layout.dtype, tuple(layout.shape), tuple(order))

    @property
    def type(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def is_symbolic(sizes: Iterable[Any]) -> bool:
    return any(is_symbolic(n) if isinstance(n, tuple) else isinstance(n, Symbol) for n in sizes)


class Control(Primitive[Any]):
    """What the executor itself runs. It has no rule or kernel, and is not in the op table."""

    def __init__(self, name: str) -> None:
        self.name = self.label = name
        self.overwrites, self.for_gradients = None, ()


CONTROLS = {name: Control(name) for name in ("cond", "loop", "size")}
COND, LOOP, SIZE = CONTROLS.values()


def primitive_named(name: str) -> Primitive[Any] | None:
    found = (TABLE.get(key) for key in (f"_{name}", name))
    return next((op for op in found if isinstance(op, Primitive)), None)


@dataclass(frozen=True, eq=False)
class Node:
    op: Primitive[Any]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    # It depends on constants alone, and runs only when they change.
    constant: bool = False
    # A cond's branches, or a loop's body. `inputs` then ends with the values that they capture.
    graphs: tuple[Graph, ...] = ()

    @property
    def operands(self) -> tuple[Value, ...]:
        if not self.graphs:
            return self.inputs
        return self.inputs[: 1 + len(self.graphs[0].inputs)]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def is_symbolic(self) -> bool:
        """Whether it may do something else at each run, though its inputs do not change."""
        sizes = [*self.attributes.values(), *(value.shape for value in self.outputs)]
        return isinstance(self.op, Control) or is_symbolic(sizes)

    @property
    def stored_attributes(self) -> dict[str, Any]:
        """Those that a file holds and the runtime reads."""
        return {
            name: value
            for name, value in self.attributes.items()
            if not isinstance(value, DType | None) and name not in self.op.for_gradients
        }

    @property
    def data_symbols(self) -> set[str]:
        """The sizes from data that it or its subgraphs need, or that it finds."""
        sizes = [*self.attributes.values(), *(value.shape for value in self.outputs)]
        sizes += [guard.size for graph in self.graphs for guard in graph.guards]
        inner = (node.data_symbols for graph in self.graphs for node in graph.nodes)
        return data_symbols(tuple(sizes)).union(*inner)

    def replace_inputs(self, new: Mapping[Value, Value]) -> Node:
        """With other values for some of its inputs, in its subgraphs too."""
        if not any(value in new for value in self.inputs):
            return self
        graphs = tuple(
            graph.replace(
                nodes=[node.replace_inputs(new) for node in graph.nodes],
                outputs={name: new.get(v, v) for name, v in graph.outputs.items()},
            )
            for graph in self.graphs
        )
        inputs = tuple(new.get(value, value) for value in self.inputs)
        return dataclasses.replace(self, inputs=inputs, graphs=graphs)


def control_node(
    op: Primitive[Any],
    operands: Sequence[Value],
    outputs: Sequence[Value],
    graphs: Sequence[Graph] = (),
) -> Node:
    captures = dict.fromkeys(value for graph in graphs for value in graph.captures)
    return Node(op, (*operands, *captures), tuple(outputs), {}, graphs=tuple(graphs))


@dataclass(frozen=True, eq=False)
class Graph:
    """What `tenon.trace` returns. Printing it gives text, and `dot()` gives Graphviz.

    A subgraph has no constants. It uses the values and the symbols of the graphs around it.
    """

    inputs: Sequence[Value]
    # The tensors are shared with whoever owns them, who may change them between runs.
    constants: Mapping[Value, Tensor]
    nodes: Sequence[Node]
    outputs: Mapping[str, Value]
    # For each input that the traced function wrote, what it holds afterwards.
    updates: Mapping[Value, Value] = field(default_factory=dict)
    guards: Sequence[Guard] = ()

    def replace(self, **changes: Any) -> Graph:
        return dataclasses.replace(self, **changes)

    @property
    def results(self) -> list[Value]:
        return [*self.outputs.values(), *self.updates.values()]

    @property
    def values(self) -> list[Value]:
        return [*self.inputs, *self.constants, *(v for node in self.nodes for v in node.outputs)]

    @property
    def captures(self) -> list[Value]:
        """The values from outside that a subgraph uses."""
        used, own = (
            [*(v for node in self.nodes for v in node.inputs), *self.results],
            {*self.values},
        )
        return [value for value in dict.fromkeys(used) if value not in own]

    def walk(self) -> Iterator[Graph]:
        """This graph, and every subgraph within it."""
        yield self
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.walk()

    @property
    def all_values(self) -> list[Value]:
        return [value for graph in self.walk() for value in graph.values]

    @property
    def ops(self) -> set[Primitive[Any]]:
        return {node.op for graph in self.walk() for node in graph.nodes}

    def pruned(self, kept: Iterable[Value] = ()) -> Graph:
        """Without the nodes and constants that neither the results nor `kept` depend on."""
        needed, nodes = {*self.results, *kept}, []
        # A control node is also needed for the sizes that it finds.
        has_control = any(isinstance(node.op, Control) for node in self.nodes)
        sizes = data_symbols(tuple(guard.size for guard in self.guards))
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or (
                isinstance(node.op, Control)
                and sizes & data_symbols(tuple(value.shape for value in node.outputs))
            ):
                nodes.append(node)
                needed.update(node.inputs)
                sizes.update(node.data_symbols if has_control else ())
        constants = {value: x for value, x in self.constants.items() if value in needed}
        return self.replace(nodes=nodes[::-1], constants=constants)

    def substituted(self, sizes: Mapping[str, Any], names: Mapping[Value, str] = {}) -> Graph:
        """With `sizes` for the symbols that they name, and with some values renamed."""
        new = {
            v: dataclasses.replace(v, name=names.get(v, v.name), shape=evaluate(v.shape, sizes))
            for v in self.all_values
        }
        return self._substituted(sizes, new)

    def _substituted(self, sizes: Mapping[str, Any], new: Mapping[Value, Value]) -> Graph:
        nodes = [
            dataclasses.replace(
                node,
                inputs=tuple(new[v] for v in node.inputs),
                outputs=tuple(new[v] for v in node.outputs),
                attributes={
                    name: evaluate(value, sizes) for name, value in node.attributes.items()
                },
                graphs=tuple(graph._substituted(sizes, new) for graph in node.graphs),
            )
            for node in self.nodes
        ]
        guards = [dataclasses.replace(g, size=evaluate(g.size, sizes)) for g in self.guards]
        return Graph(
            [new[v] for v in self.inputs],
            {new[v]: x for v, x in self.constants.items()},
            nodes,
            {name: new[v] for name, v in self.outputs.items()},
            {new[old]: new[v] for old, v in self.updates.items()},
            [guard for guard in guards if isinstance(guard.size, Symbol) or not guard.holds({})],
        )

    def _statement(self, node: Node) -> str:
        settings = [f"{k}={v!r}" for k, v in node.attributes.items() if v is not None]
        results = ", ".join(f"{v.name}: {v.type}" for v in node.outputs)
        arguments = ", ".join([*(v.name for v in node.operands), *settings])
        text = "\n".join([f"{results} = {_label(node)}({arguments})", *map(repr, node.graphs)])
        text = text.replace("\n", "\n    ")
        return f"{text}  # once" if node.constant else text

    def __repr__(self) -> str:
        lines = [
            *(f"require {guard.text}" for guard in self.guards),
            *(f"{v.name}: {v.type} = constant" for v in self.constants),
            *map(self._statement, self.nodes),
            *(f"{old.name} <- {new.name}" for old, new in self.updates.items()),
            "return " + ", ".join(f"{name}={v.name}" for name, v in self.outputs.items()),
        ]
        header = f"graph({', '.join(f'{v.name}: {v.type}' for v in self.inputs)}):"
        return "\n  ".join([header, *lines])

    def dot(self) -> str:
        """The graph in Graphviz's language."""
        boxes: list[tuple[str, str, Sequence[Value], Sequence[Value]]] = [
            *((v.name, "ellipse", (), [v]) for v in self.inputs),
            *((v.name, "plain", (), [v]) for v in self.constants),
            *((_label(node), "box", node.inputs, node.outputs) for node in self.nodes),
            *((name, "ellipse", [v], ()) for name, v in self.outputs.items()),
            *((f"new {old.name}", "ellipse", [v], ()) for old, v in self.updates.items()),
        ]
        makers = {v: index for index, (*_, outputs) in enumerate(boxes) for v in outputs}
        lines = []
        for index, (label, shape, inputs, _) in enumerate(boxes):
            lines.append(f"n{index} [label={_quoted(label)}, shape={shape}];")
            lines += [f"n{makers[v]} -> n{index} [label={_quoted(v.type)}];" for v in inputs]
        return "\n  ".join(["digraph tenon {", *lines]) + "\n}\n"


def _label(node: Node) -> str:
    return node.op.label.format(len(node.inputs[0].shape) - 2 if node.inputs else 0)


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + escaped.replace("\n", "\\n") + '"'
