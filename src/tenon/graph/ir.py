"""A graph is immutable, and each of its values has one definition. Nothing in it is written."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenon.core.dtypes import DType
from tenon.core.layout import Layout
from tenon.core.shapes import Shape
from tenon.core.symbols import Guard, Symbol, evaluate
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

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic([*self.attributes.values(), *(value.shape for value in self.outputs)])


@dataclass(frozen=True, eq=False)
class Graph:
    """What `tenon.trace` returns. Printing it gives text, and `dot()` gives Graphviz."""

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

    def pruned(self, kept: Iterable[Value] = ()) -> Graph:
        """Without the nodes and constants that neither the results nor `kept` depend on."""
        needed, nodes = {*self.results, *kept}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(node.inputs)
        constants = {value: x for value, x in self.constants.items() if value in needed}
        return self.replace(nodes=nodes[::-1], constants=constants)

    def substituted(self, sizes: Mapping[str, Any], names: Mapping[Value, str] = {}) -> Graph:
        """With `sizes` for the symbols that they name, and with some values renamed."""
        new = {
            v: dataclasses.replace(v, name=names.get(v, v.name), shape=evaluate(v.shape, sizes))
            for v in self.values
        }
        nodes = [
            dataclasses.replace(
                node,
                inputs=tuple(new[v] for v in node.inputs),
                outputs=tuple(new[v] for v in node.outputs),
                attributes={
                    name: evaluate(value, sizes) for name, value in node.attributes.items()
                },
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
            [guard for guard in guards if isinstance(guard.size, Symbol)],
        )

    def _statement(self, node: Node) -> str:
        settings = [f"{k}={v!r}" for k, v in node.attributes.items() if v is not None]
        results = ", ".join(f"{v.name}: {v.type}" for v in node.outputs)
        text = (
            f"{results} = {_label(node)}({', '.join([*(v.name for v in node.inputs), *settings])})"
        )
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
