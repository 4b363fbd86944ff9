"""What a graph means: its nodes as eager ops, where `profile` and `verify` see them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenon import _runtime
from tenon.autograd.modes import no_grad
from tenon.core.dtypes import bool_
from tenon.core.errors import DTypeError, MismatchError, ShapeError, TenonError
from tenon.core.layout import dense
from tenon.core.symbols import Symbol, data_symbols, evaluate, same
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import changed_flags
from tenon.graph.ir import COND, SIZE, Control, Graph, Node, Value
from tenon.ops.control import Tensors, iterate, size_from
from tenon.ops.updates import Update

Watch = Callable[[Value, Tensor], None]


def bind_sizes(graph: Graph, inputs: Sequence[Tensor]) -> dict[str, int]:
    """The value of each symbol. Raises unless the graph is right for these inputs."""
    sizes: dict[str, int] = {}
    for value, x in zip(graph.inputs, inputs, strict=True):
        fault = f"the input '{value.name}' is {x._layout}, but the model expects {value.type}"
        if x.dtype is not value.dtype:
            raise DTypeError(f"{fault}. Convert it.")
        for size, given in zip(value.shape, x.shape, strict=False):
            if isinstance(size, Symbol) and sizes.setdefault(repr(size), given) != given:
                raise ShapeError(f"{fault}, where {size} is {sizes[repr(size)]}. Make them agree.")
        if len(value.shape) != x.ndim or evaluate(value.shape, sizes) != x.shape:
            raise ShapeError(f"{fault}. Give it that shape.")
    _check_guards(graph, sizes)
    return sizes


def _check_guards(graph: Graph, sizes: Mapping[str, int]) -> None:
    for guard in graph.guards:
        if not guard.holds(sizes):
            raise ShapeError(f"the model needs {guard.text}, but has {sizes}. Use other sizes.")


def _match(values: Sequence[Value], tensors: Sequence[Tensor], sizes: dict[str, int]) -> None:
    """Give the sizes from data that `values` bring in those of the tensors, and check the rest."""
    for value, x in zip(values, tensors, strict=True):
        for size, given in zip(value.shape, x.shape, strict=True):
            if data_symbols(size) == {repr(size)}:
                sizes.setdefault(repr(size), given)
        if not same(evaluate(value.shape, sizes), tuple(x.shape)):
            raise _wrong_about(value)


def _wrong_about(value: Value) -> ShapeError:
    return ShapeError(f"the graph is wrong about '{value.name}'. Trace or export it again.")


def _vet(node: Node, operands: Sequence[Tensor], sizes: Mapping[str, int]) -> None:
    """The runtime's check of a node. It makes that before a run, but only of the nodes that its
    own run reaches, and rounding may lead this one down another branch.
    """
    attributes = {
        name: int(value) if isinstance(value, bool) else evaluate(value, sizes)
        for name, value in node.stored_attributes.items()
    }
    outputs = [dense(v.dtype, evaluate(v.shape, sizes), v.order) for v in node.outputs]
    _runtime.check_call(node.op.name, [x._layout for x in operands], outputs, attributes)


def run_node(node: Node, operands: list[Tensor], sizes: Mapping[str, int]) -> Sequence[Tensor]:
    op = node.op
    attributes = {name: evaluate(value, sizes) for name, value in node.attributes.items()}
    if isinstance(op, Update):
        places = op.written(range(1, len(operands)), attributes)
        for place in places:
            operands[place] = operands[place].clone()
        op.run(operands[0], operands[1:], **attributes)
        return [operands[place] for place in places]
    call = None if op.is_view else op.resolve(operands, attributes)
    made: Sequence[Any] = call.outputs if call else [op(*operands, **attributes)]
    if [(x.dtype, x.shape) for x in made] != [
        (v.dtype, evaluate(v.shape, sizes)) for v in node.outputs
    ]:
        raise _wrong_about(node.output)
    results = op.launch(call, operands) if call else tuple(made)
    return results if isinstance(results, tuple) else [results]


@dataclasses.dataclass
class _Frame:
    """One run of a graph or of a subgraph."""

    tensors: dict[Value, Tensor]
    sizes: dict[str, int]
    watch: Watch | None
    vets: bool
    # The iterations of the loops around it, such as "[2][0]".
    suffix: str = ""

    def run(self, graph: Graph) -> list[Tensor]:
        tensors, results = self.tensors, set(graph.results)
        last_user = {value: node for node in graph.nodes for value in node.inputs}
        for node in graph.nodes:
            made = self._control(graph, node) if isinstance(node.op, Control) else self._op(node)
            tensors.update(zip(node.outputs, made, strict=True))
            for value, x in zip(node.outputs, made, strict=True):
                if self.watch:
                    self.watch(dataclasses.replace(value, name=value.name + self.suffix), x)
            for value in {*node.inputs, *node.outputs} - results:
                if last_user.get(value, node) is node:
                    del tensors[value]
        return [tensors[value] for value in graph.results]

    def _op(self, node: Node) -> Sequence[Tensor]:
        operands = [self.tensors[value] for value in node.inputs]
        try:
            if self.vets:
                _vet(node, operands, self.sizes)
            return run_node(node, operands, self.sizes)
        except MismatchError as error:
            raise MismatchError(f"{error} It computes '{node.output.name}{self.suffix}'.") from None
        except TenonError as error:
            error.op = error.op or node.op.name
            raise

    def _control(self, graph: Graph, node: Node) -> Sequence[Tensor]:
        first, *others = (self.tensors[value] for value in node.operands)
        if node.op is SIZE:
            made = [_runtime.allocate(dense(bool_, (size_from(first), 0)))]
        elif node.op is COND:
            made = self._inner(node, node.graphs[0 if first else 1], [], "")
        else:
            made = self._loop(node, first, others[0], tuple(others[1:]))
        _match(node.outputs, made, self.sizes)
        _check_guards(graph, self.sizes)
        return made

    def _inner(self, node: Node, graph: Graph, inputs: list[Tensor], suffix: str) -> list[Tensor]:
        tensors = {value: self.tensors[value] for value in node.inputs}
        tensors.update(zip(graph.inputs, inputs, strict=True))
        frame = _Frame(tensors, dict(self.sizes), self.watch, self.vets, self.suffix + suffix)
        _match(graph.inputs, inputs, frame.sizes)
        _check_guards(graph, frame.sizes)
        return frame.run(graph)

    def _loop(self, node: Node, count: Tensor, condition: Tensor, carried: Tensors) -> list[Tensor]:
        def body(step: Tensor, given: Tensors) -> tuple[Tensor, list[Tensor], list[Tensor]]:
            go_on, *made = self._inner(node, node.graphs[0], [step, *given], f"[{int(step)}]")
            return go_on, made[: len(given)], made[len(given) :]

        def empty(value: Value) -> Tensor:
            row = evaluate(value.shape[1:], self.sizes)
            shape = [0, *(0 if isinstance(size, Symbol) else size for size in row)]
            return _runtime.allocate(dense(value.dtype, shape))

        finals, stacked = iterate(body, carried, count, condition)
        return [*finals, *(stacked or map(empty, node.outputs[len(finals) :]))]


@no_grad()
def evaluate_graph(
    graph: Graph, inputs: Sequence[Tensor], watch: Watch | None = None
) -> dict[Value, Tensor]:
    """The tensor of each result, which may be an input or a constant. No input is written.

    `watch` is shown each value as it is made. In a loop, its name ends with the iteration.
    """
    sizes = bind_sizes(graph, inputs)
    tensors = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
    has_control = any(isinstance(node.op, Control) for node in graph.nodes)
    with changed_flags(autocast=None):
        results = _Frame(tensors, sizes, watch, has_control).run(graph)
    return dict(zip(graph.results, results, strict=True))


@no_grad()
def run_graph(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs, each with memory of its own. The updates are written to the inputs."""
    tensors = evaluate_graph(graph, inputs)
    given = {x._storage_id for x in (*inputs, *graph.constants.values())}

    def owned(value: Value) -> Tensor:
        x = tensors[value]
        if x._storage_id in given or not x._layout.is_dense():
            return x.clone()
        given.add(x._storage_id)
        return x.detach()

    outputs, news = (
        list(map(owned, graph.outputs.values())),
        list(map(owned, graph.updates.values())),
    )
    targets = dict(zip(graph.inputs, inputs, strict=True))
    for old, new in zip(graph.updates, news, strict=True):
        targets[old].detach().copy_(new)
    return outputs
