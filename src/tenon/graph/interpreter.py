"""What a graph means: its nodes as eager ops, where `profile` and `verify` see them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenon.autograd.modes import no_grad
from tenon.core.errors import DTypeError, MismatchError, ShapeError, TenonError
from tenon.core.symbols import Symbol, evaluate
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import changed_flags
from tenon.graph.ir import Graph, Node, Value
from tenon.ops.updates import Update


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
    for guard in graph.guards:
        if not guard.holds(sizes):
            raise ShapeError(f"the model needs {guard.text}, but has {sizes}. Use other sizes.")
    return sizes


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
        raise ShapeError(
            f"the graph is wrong about '{node.output.name}'. Trace or export it again."
        )
    results = op.launch(call, operands) if call else tuple(made)
    return results if isinstance(results, tuple) else [results]


@no_grad()
def evaluate_graph(
    graph: Graph, inputs: Sequence[Tensor], watch: Callable[[Value, Tensor], None] | None = None
) -> dict[Value, Tensor]:
    """The tensor of each result, which may be an input or a constant. No input is written.

    `watch` is shown each value as it is made.
    """
    sizes, results = bind_sizes(graph, inputs), set(graph.results)
    tensors = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
    last_user = {value: node for node in graph.nodes for value in node.inputs}
    with changed_flags(autocast=None):
        for node in graph.nodes:
            try:
                made = run_node(node, [tensors[value] for value in node.inputs], sizes)
            except TenonError as error:
                if isinstance(error, MismatchError):
                    raise MismatchError(f"{error} It computes '{node.output.name}'.") from None
                error.op = error.op or node.op.name
                raise
            tensors.update(zip(node.outputs, made, strict=True))
            for value, x in zip(node.outputs, made, strict=True) if watch else ():
                watch(value, x)  # type: ignore[misc]
            for value in {*node.inputs, *node.outputs} - results:
                if last_user.get(value, node) is node:
                    del tensors[value]
    return {value: tensors[value] for value in results}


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
