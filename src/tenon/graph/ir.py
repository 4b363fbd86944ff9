"""The graph IR. It is immutable and in SSA form: each value is assigned exactly once."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tenon.core.dtypes import DType
from tenon.core.layout import Layout
from tenon.core.shapes import Shape
from tenon.core.symbols import Guard, SymInt, data_symbols, evaluate
from tenon.core.tensor import Tensor
from tenon.core.tracing import SourceLine
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import Primitive
from tenon.graph.conditions import describe_guard
from tenon.ops.custom_base import custom_op_key


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph: an input, a constant, or the output of a node."""

    name: str
    dtype: DType
    shape: Shape
    # The dimensions from outermost in memory to innermost. This affects only speed.
    order: Shape
    # A literal is a constant that the traced function created itself, so it can never change.
    is_literal: bool = False

    @staticmethod
    def like(name: str, layout: Layout) -> Value:
        order = range(layout.rank) if layout.is_broadcast() else layout.order()
        return Value(name, layout.dtype, tuple(layout.shape), tuple(order))

    @property
    def type(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def is_symbolic(sizes: Iterable[Any]) -> bool:
    """Whether any of these sizes, or of the tuples of sizes among them, is a symbol."""
    for size in sizes:
        if isinstance(size, SymInt) or (isinstance(size, tuple) and is_symbolic(size)):
            return True
    return False


class ControlFlowOp(Primitive[Any]):
    """A control-flow op. The executor runs it itself, so it has no kernel and no table entry."""

    def __init__(self, name: str) -> None:
        self.name = self.label = name
        self.overwrites = None
        self.for_gradients = ()


COND = ControlFlowOp("cond")
LOOP = ControlFlowOp("loop")
SIZE = ControlFlowOp("size")
CONTROL_FLOW_OPS = {op.name: op for op in (COND, LOOP, SIZE)}


def find_primitive(name: str) -> Primitive[Any] | None:
    """Look up a primitive. Its key in the table is `_name` if a public op already uses `name`."""
    candidates = (OP_TABLE.get(key) for key in (f"_{name}", name, custom_op_key(name)))
    return next((op for op in candidates if isinstance(op, Primitive)), None)


class CallSite(NamedTuple):
    """The op that the user called, such as `embedding` for a `take` node, and the calling line."""

    op: str
    line: SourceLine


@dataclass(frozen=True, eq=False)
class Node:
    """One application of an op."""

    op: Primitive[Any]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    # Whether the node depends only on constants, and so runs only when they change.
    constant: bool = False
    # A cond's branches, or a loop's body. `inputs` then ends with the values that they capture.
    graphs: tuple[Graph, ...] = ()
    # Only a compiled function records this, for its errors. It is never stored in a file.
    call_site: CallSite | None = None

    @property
    def operands(self) -> tuple[Value, ...]:
        """The inputs, without the values that the subgraphs capture."""
        if not self.graphs:
            return self.inputs
        return self.inputs[: 1 + len(self.graphs[0].inputs)]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def _sizes(self) -> list[Any]:
        """Everything in the node that may hold a symbol."""
        return [*self.attributes.values(), *(value.shape for value in self.outputs)]

    @functools.cached_property
    def is_symbolic(self) -> bool:
        """Whether the node is control flow, or has a symbolic size in an attribute or an output."""
        return isinstance(self.op, ControlFlowOp) or is_symbolic(self._sizes)

    @property
    def is_foldable(self) -> bool:
        """Whether the node has the same outputs in every run, provided that its inputs do."""
        return not (self.op.is_random or self.is_symbolic)

    @property
    def stored_attributes(self) -> dict[str, Any]:
        """The attributes that a file holds and that the runtime reads."""
        return {
            name: value
            for name, value in self.attributes.items()
            if not isinstance(value, DType | None) and name not in self.op.for_gradients
        }

    @functools.cached_property
    def data_symbols(self) -> set[str]:
        """The data-dependent symbols that the node or its subgraphs use or define."""
        guard_sizes = [guard.size for graph in self.graphs for guard in graph.guards]
        in_subgraphs = (node.data_symbols for graph in self.graphs for node in graph.nodes)
        return data_symbols((*self._sizes, *guard_sizes)).union(*in_subgraphs)

    def replace_inputs(self, replacements: Mapping[Value, Value]) -> Node:
        """A node that reads other values in place of some inputs, in its subgraphs too."""
        if replacements.keys().isdisjoint(self.inputs):
            return self
        graphs = tuple(
            graph.replace(
                nodes=[node.replace_inputs(replacements) for node in graph.nodes],
                outputs={name: replacements.get(v, v) for name, v in graph.outputs.items()},
            )
            for graph in self.graphs
        )
        inputs = tuple(replacements.get(value, value) for value in self.inputs)
        return dataclasses.replace(self, inputs=inputs, graphs=graphs)


def control_flow_node(
    op: Primitive[Any],
    operands: Sequence[Value],
    outputs: Sequence[Value],
    graphs: Sequence[Graph] = (),
) -> Node:
    """A control-flow node. The values that its subgraphs capture become further inputs."""
    captures = dict.fromkeys(value for graph in graphs for value in graph.captures)
    return Node(op, (*operands, *captures), tuple(outputs), {}, graphs=tuple(graphs))


@dataclass(frozen=True, eq=False)
class Graph:
    """A computation graph, as `tenon.trace` returns it. `print` shows it, and `dot()` draws it.

    A subgraph has no constants of its own. It uses the values and symbols of the graphs around it.
    """

    inputs: Sequence[Value]
    # The tensors are shared with their owners, who may change them between runs.
    constants: Mapping[Value, Tensor]
    nodes: Sequence[Node]
    outputs: Mapping[str, Value]
    # The final value of each input that the traced function changed in place.
    updates: Mapping[Value, Value] = field(default_factory=dict)
    guards: Sequence[Guard] = ()

    def replace(self, **changes: Any) -> Graph:
        return dataclasses.replace(self, **changes)

    @property
    def results(self) -> list[Value]:
        """The values that a run must compute: the outputs, and then the updates."""
        return [*self.outputs.values(), *self.updates.values()]

    @property
    def values(self) -> list[Value]:
        """The values that this graph defines, without those of its subgraphs."""
        return [*self.inputs, *self.constants, *(v for node in self.nodes for v in node.outputs)]

    @property
    def captures(self) -> list[Value]:
        """The values of outer graphs that this subgraph uses."""
        used = [value for node in self.nodes for value in node.inputs] + self.results
        defined = set(self.values)
        return [value for value in dict.fromkeys(used) if value not in defined]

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

    def prune(self, kept: Iterable[Value] = ()) -> Graph:
        """The graph without the nodes and constants that neither a result nor `kept` needs."""
        live_values = {*self.results, *kept}
        # A control-flow node is also live if it defines a data-dependent size that is in use.
        has_control_flow = any(isinstance(node.op, ControlFlowOp) for node in self.nodes)
        live_sizes = data_symbols(tuple(guard.size for guard in self.guards))
        live_nodes = []
        for node in reversed(self.nodes):
            is_live = not live_values.isdisjoint(node.outputs)
            if not is_live and isinstance(node.op, ControlFlowOp):
                output_shapes = tuple(value.shape for value in node.outputs)
                is_live = not live_sizes.isdisjoint(data_symbols(output_shapes))
            if is_live:
                live_nodes.append(node)
                live_values.update(node.inputs)
                if has_control_flow and node.is_symbolic:
                    live_sizes.update(node.data_symbols)
        constants = {value: x for value, x in self.constants.items() if value in live_values}
        return self.replace(nodes=live_nodes[::-1], constants=constants)

    def substitute(self, sizes: Mapping[str, Any], names: Mapping[Value, str] = {}) -> Graph:
        """A copy in which `sizes` replaces symbols, and `names` renames values."""
        substitution = _Substitution(sizes)
        new_values = {
            v: Value(names.get(v, v.name), v.dtype, substitution(v.shape), v.order, v.is_literal)
            for v in self.all_values
        }
        return self._rebuild(substitution, new_values)

    def _rebuild(self, substitution: _Substitution, new_values: Mapping[Value, Value]) -> Graph:
        nodes = [
            Node(
                node.op,
                tuple(new_values[value] for value in node.inputs),
                tuple(new_values[value] for value in node.outputs),
                {name: substitution(value) for name, value in node.attributes.items()},
                node.constant,
                tuple(graph._rebuild(substitution, new_values) for graph in node.graphs),
                node.call_site,
            )
            for node in self.nodes
        ]
        return Graph(
            [new_values[value] for value in self.inputs],
            {new_values[value]: x for value, x in self.constants.items()},
            nodes,
            {name: new_values[value] for name, value in self.outputs.items()},
            {new_values[old]: new_values[new] for old, new in self.updates.items()},
            _substitute_guards(self.guards, substitution.sizes),
        )

    def __repr__(self) -> str:
        lines = [
            f"graph({', '.join(f'{value.name}: {value.type}' for value in self.inputs)}):",
            *(f"require {guard.text}" for guard in self.guards),
            *(f"{value.name}: {value.type} = constant" for value in self.constants),
            *map(_format_node, self.nodes),
            *(f"{old.name} <- {new.name}" for old, new in self.updates.items()),
            "return " + ", ".join(f"{name}={value.name}" for name, value in self.outputs.items()),
        ]
        return "\n  ".join(lines)

    def dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        # Each box has a label, a Graphviz shape, the values that it reads and those it defines.
        boxes: list[tuple[str, str, Sequence[Value], Sequence[Value]]] = [
            *((value.name, "ellipse", (), [value]) for value in self.inputs),
            *((value.name, "plain", (), [value]) for value in self.constants),
            *((_label(node), "box", node.inputs, node.outputs) for node in self.nodes),
            *((name, "ellipse", [value], ()) for name, value in self.outputs.items()),
            *((f"new {old.name}", "ellipse", [new], ()) for old, new in self.updates.items()),
        ]
        producers = {value: index for index, (*_, outputs) in enumerate(boxes) for value in outputs}
        lines = ["digraph tenon {"]
        for index, (label, shape, inputs, _) in enumerate(boxes):
            lines.append(f"n{index} [label={_quote(label)}, shape={shape}];")
            for value in inputs:
                lines.append(f"n{producers[value]} -> n{index} [label={_quote(value.type)}];")
        return "\n  ".join(lines) + "\n}\n"


class _Substitution:
    """Applies `evaluate`. A graph has few distinct sizes, and each is evaluated once."""

    def __init__(self, sizes: Mapping[str, Any]) -> None:
        self.sizes = sizes
        self._results: dict[str, Any] = {}

    def __call__(self, size: Any) -> Any:
        if isinstance(size, tuple):
            return tuple(map(self, size))
        if not isinstance(size, SymInt):
            return size
        text = repr(size)
        if text not in self._results:
            self._results[text] = evaluate(size, self.sizes)
        return self._results[text]


def _substitute_guards(guards: Sequence[Guard], sizes: Mapping[str, Any]) -> list[Guard]:
    """Substitute `sizes` into the guards, update their texts, and drop any that always hold."""
    result = []
    for guard in guards:
        new = dataclasses.replace(guard, size=evaluate(guard.size, sizes))
        if isinstance(new.size, SymInt):
            result.append(dataclasses.replace(new, text=describe_guard(new)))
        elif not new.holds({}):
            # The guard always fails, and only its original form can say why.
            result.append(dataclasses.replace(new, text=guard.text or describe_guard(guard)))
    return result


def _format_node(node: Node) -> str:
    attributes = [f"{k}={value!r}" for k, value in node.attributes.items() if value is not None]
    outputs = ", ".join(f"{value.name}: {value.type}" for value in node.outputs)
    arguments = ", ".join([*(value.name for value in node.operands), *attributes])
    text = "\n".join([f"{outputs} = {_label(node)}({arguments})", *map(repr, node.graphs)])
    text = text.replace("\n", "\n    ")
    return f"{text}  # once" if node.constant else text


def _label(node: Node) -> str:
    """The name of a node's op, with its number of spatial dimensions if any, as in `conv2d`."""
    return node.op.label.format(len(node.inputs[0].shape) - 2 if node.inputs else 0)


def _quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + escaped.replace("\n", "\\n") + '"'
