"""Runs a graph node by node as eager ops, so that `profile` and `verify` see each kernel.

This interpreter defines what a graph means. The C++ runtime must give the same results.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tenon import _runtime
from tenon.autograd.grad_mode import no_grad
from tenon.core.dtypes import bool_
from tenon.core.errors import DTypeError, MismatchError, ShapeError, TenonError
from tenon.core.layout import dense_layout
from tenon.core.symbols import SymInt, data_symbols, evaluate, statically_equal
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import override_flags
from tenon.graph.ir import COND, SIZE, CallSite, ControlFlowOp, Graph, Node, Value
from tenon.ops.control import Tensors, run_loop_eagerly, size_from
from tenon.ops.optimizer_updates import OptimizerUpdate

# A function that is called with each value and its tensor, as soon as that is computed. It may
# return another tensor, which the later nodes then read instead.
ValueObserver = Callable[[Value, Tensor], Tensor | None]


def bind_sizes(graph: Graph, inputs: Sequence[Tensor]) -> dict[str, int]:
    """The value of each symbol for these inputs. Raises if the graph is not valid for them."""
    sizes: dict[str, int] = {}
    for value, x in zip(graph.inputs, inputs, strict=True):
        if x.dtype is not value.dtype:
            raise DTypeError(f"{_describe_input(value, x)}. Convert it to {value.dtype.name}.")
        for size, actual in zip(value.shape, x.shape, strict=False):
            if isinstance(size, SymInt) and sizes.setdefault(repr(size), actual) != actual:
                raise ShapeError(
                    f"{_describe_input(value, x)}, where {size} is {sizes[repr(size)]}. Give all "
                    f"dimensions that are named {size} the same size."
                )
        if len(value.shape) != x.ndim or evaluate(value.shape, sizes) != x.shape:
            raise ShapeError(f"{_describe_input(value, x)}. Give it that shape.")
    _check_guards(graph, sizes)
    return sizes


def _describe_input(value: Value, x: Tensor) -> str:
    return f"the input '{value.name}' is {x._layout}, but the model expects {value.type}"


def _check_guards(graph: Graph, sizes: Mapping[str, int]) -> None:
    for guard in graph.guards:
        if not guard.holds(sizes):
            actual = ", ".join(f"{name} = {size}" for name, size in sizes.items())
            raise ShapeError(
                f"the model requires {guard.text}, but {actual}. Give inputs for which that holds."
            )


def _bind_data_sizes(
    values: Sequence[Value], tensors: Sequence[Tensor], sizes: dict[str, int]
) -> None:
    """Read the data-dependent sizes of `values` from their tensors, and check the other sizes."""
    for value, x in zip(values, tensors, strict=True):
        for size, actual in zip(value.shape, x.shape, strict=True):
            if data_symbols(size) == {repr(size)}:
                sizes.setdefault(repr(size), actual)
        if not statically_equal(evaluate(value.shape, sizes), tuple(x.shape)):
            raise _type_mismatch(value, x)


def _type_mismatch(value: Value, actual: Any) -> ShapeError:
    return ShapeError(
        f"the graph is wrong about '{value.name}': it declares {value.type}, but the value is "
        f"{actual.dtype.name}{list(actual.shape)}. Trace or export the model again."
    )


def blame_call_sites(error: TenonError, message: str, sites: Sequence[CallSite]) -> None:
    """Make an error name the user's call, which is one of `sites`, instead of the graph's op."""
    error.op = " or ".join(dict.fromkeys(site.op for site in sites))
    lines = " or ".join(dict.fromkeys(str(site.line) for site in sites))
    error.args = (f"{message} The compiled function made this call at {lines}.",)


def _validate_node(node: Node, operands: Sequence[Tensor], sizes: Mapping[str, int]) -> None:
    """Apply the runtime's check of a node.

    The runtime checks only the nodes that its own run reaches. Different rounding may lead the
    interpreter into another branch, whose nodes nothing has checked.
    """
    attributes = {
        name: int(value) if isinstance(value, bool) else evaluate(value, sizes)
        for name, value in node.stored_attributes.items()
    }
    outputs = [dense_layout(v.dtype, evaluate(v.shape, sizes), v.order) for v in node.outputs]
    _runtime.check_call(node.op.name, [x._layout for x in operands], outputs, attributes)


_expects_new_sizes = contextvars.ContextVar("expects_new_sizes", default=False)


@contextlib.contextmanager
def expecting_new_sizes() -> Iterator[None]:
    """Within this context, nodes get the kernels that they have in a plan of the runtime."""
    token = _expects_new_sizes.set(True)
    try:
        yield
    finally:
        _expects_new_sizes.reset(token)


def _dynamic_axes(values: Sequence[Value]) -> tuple[bool, ...]:
    """Whether each axis of the first value is dynamic."""
    return tuple(not isinstance(size, int) for value in values[:1] for size in value.shape)


def run_node(node: Node, operands: list[Tensor], sizes: Mapping[str, int]) -> Sequence[Tensor]:
    """Run one node that is not control flow, and return its outputs."""
    op = node.op
    attributes = {name: evaluate(value, sizes) for name, value in node.attributes.items()}
    if isinstance(op, OptimizerUpdate):
        # An optimizer's update works in place, so it gets copies of the tensors it writes.
        written = op.written(range(1, len(operands)), attributes)
        for index in written:
            operands[index] = operands[index].clone()
        op.run(operands[0], operands[1:], **attributes)
        return [operands[index] for index in written]
    if op.is_view:
        view = op(*operands, **attributes)
        _check_outputs(node, [view], sizes)
        return [view]
    call = op.resolve(operands, attributes)
    _check_outputs(node, call.outputs, sizes)
    if _expects_new_sizes.get():
        call = call.with_dynamic_axes((_dynamic_axes(node.inputs), _dynamic_axes(node.outputs)))
    results = op.launch(call, operands)
    return results if isinstance(results, tuple) else [results]


def _check_outputs(node: Node, outputs: Sequence[Any], sizes: Mapping[str, int]) -> None:
    """Raise unless these tensors or layouts have the types that the node declares."""
    actual = [(x.dtype, x.shape) for x in outputs]
    if actual != [(value.dtype, evaluate(value.shape, sizes)) for value in node.outputs]:
        raise _type_mismatch(node.output, outputs[0])


@dataclasses.dataclass
class _Frame:
    """One run of a graph or of a subgraph."""

    tensors: dict[Value, Tensor]
    sizes: dict[str, int]
    observe: ValueObserver | None
    validates_nodes: bool
    # The iteration of each enclosing loop, such as "[2][0]". It is appended to values' names.
    name_suffix: str = ""

    def run(self, graph: Graph) -> list[Tensor]:
        results = set(graph.results)
        last_user = {value: node for node in graph.nodes for value in node.inputs}
        for node in graph.nodes:
            is_control = isinstance(node.op, ControlFlowOp)
            outputs = self._run_control(graph, node) if is_control else self._run_op(node)
            for value, x in zip(node.outputs, outputs, strict=True):
                self.tensors[value] = x
                if self.observe:
                    named = dataclasses.replace(value, name=value.name + self.name_suffix)
                    if (replacement := self.observe(named, x)) is not None:
                        self.tensors[value] = replacement
            for value in {*node.inputs, *node.outputs} - results:
                if last_user.get(value, node) is node:
                    del self.tensors[value]
        return [self.tensors[value] for value in graph.results]

    def _run_op(self, node: Node) -> Sequence[Tensor]:
        operands = [self.tensors[value] for value in node.inputs]
        try:
            if self.validates_nodes:
                _validate_node(node, operands, self.sizes)
            return run_node(node, operands, self.sizes)
        except MismatchError as error:
            name = node.output.name + self.name_suffix
            raise MismatchError(f"{error} It computes '{name}'.") from None
        except TenonError as error:
            error.op = error.op or node.op.name
            if node.call_site:
                blame_call_sites(error, error.args[0], [node.call_site])
            raise

    def _run_control(self, graph: Graph, node: Node) -> Sequence[Tensor]:
        operands = [self.tensors[value] for value in node.operands]
        if node.op is SIZE:
            # The output has no elements. Its shape carries the size.
            outputs = [_runtime.allocate(dense_layout(bool_, (size_from(operands[0]), 0)))]
        elif node.op is COND:
            outputs = self._run_subgraph(node, node.graphs[0 if operands[0] else 1], [], "")
        else:
            count, condition, *carried = operands
            outputs = self._run_loop(node, count, condition, tuple(carried))
        _bind_data_sizes(node.outputs, outputs, self.sizes)
        _check_guards(graph, self.sizes)
        return outputs

    def _run_subgraph(
        self, node: Node, graph: Graph, inputs: list[Tensor], suffix: str
    ) -> list[Tensor]:
        tensors = {value: self.tensors[value] for value in node.inputs}
        tensors.update(zip(graph.inputs, inputs, strict=True))
        sizes = dict(self.sizes)
        _bind_data_sizes(graph.inputs, inputs, sizes)
        _check_guards(graph, sizes)
        frame = _Frame(
            tensors, sizes, self.observe, self.validates_nodes, self.name_suffix + suffix
        )
        return frame.run(graph)

    def _run_loop(
        self, node: Node, count: Tensor, condition: Tensor, carried: Tensors
    ) -> list[Tensor]:
        def body(iteration: Tensor, state: Tensors) -> tuple[Tensor, list[Tensor], list[Tensor]]:
            inputs, suffix = [iteration, *state], f"[{int(iteration)}]"
            keep_going, *outputs = self._run_subgraph(node, node.graphs[0], inputs, suffix)
            return keep_going, outputs[: len(state)], outputs[len(state) :]

        def empty_stack(value: Value) -> Tensor:
            row_shape = evaluate(value.shape[1:], self.sizes)
            shape = [0, *(0 if isinstance(size, SymInt) else size for size in row_shape)]
            return _runtime.allocate(dense_layout(value.dtype, shape))

        final_state, stacks = run_loop_eagerly(body, carried, count, condition)
        return [*final_state, *(stacks or map(empty_stack, node.outputs[len(final_state) :]))]


@no_grad()
def evaluate_graph(
    graph: Graph, inputs: Sequence[Tensor], observe: ValueObserver | None = None
) -> dict[Value, Tensor]:
    """Compute the tensor of each result, without writing to any input.

    A result may share memory with an input or a constant. `observe` sees each value as it is
    computed. Inside a loop, the value's name ends with the iteration.
    """
    sizes = bind_sizes(graph, inputs)
    tensors = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
    has_control_flow = any(isinstance(node.op, ControlFlowOp) for node in graph.nodes)
    with override_flags(autocast=None):
        results = _Frame(tensors, sizes, observe, validates_nodes=has_control_flow).run(graph)
    return dict(zip(graph.results, results, strict=True))


@no_grad()
def run_graph(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the outputs, each in memory of its own, and write the updates to the inputs."""
    results = evaluate_graph(graph, inputs)
    storages_in_use = {x._storage_id for x in (*inputs, *graph.constants.values())}

    def unshare(value: Value) -> Tensor:
        x = results[value]
        if x._storage_id in storages_in_use or not x._layout.is_dense():
            return x.clone()
        storages_in_use.add(x._storage_id)
        return x.detach()

    outputs = [unshare(value) for value in graph.outputs.values()]
    updates = {old: unshare(new) for old, new in graph.updates.items()}
    input_tensors = dict(zip(graph.inputs, inputs, strict=True))
    for old, x in updates.items():
        input_tensors[old].detach().copy_(x)
    return outputs
