"""Fuses chains of elementwise ops."""

from tenon.core.dtypes import DType, bool_, float32, float64
from tenon.core.symbols import statically_equal
from tenon.graph.ir import Graph, Node, Value
from tenon.ops.fusions import OPERANDS_PER_STEP, step_parameter
from tenon.passes.rewriter import Rewriter, rewrite

_MAX_GROUP_SIZE = 16


def group_elementwise(graph: Graph) -> Graph:
    """Run a chain of elementwise ops in one pass over memory.

    Before: `c = a * sigmoid(a + b)`, three passes. After: one `elementwise_group`. A value stays
    outside the group if something outside uses it, if it is smaller than the group's output, or if
    it is constant and that output is not. Ops on integers, float16 and bfloat16 are not grouped,
    because each of them wraps or rounds its result.
    """
    constants = set(graph.constants)
    for node in graph.nodes:
        if constants.issuperset(node.inputs) and not node.op.is_random:
            constants.update(node.outputs)

    # The members of each group, by the group's last node.
    groups: dict[Node, list[Node]] = {}
    # The groups that use each value. None stands for any use outside a group.
    users: dict[Value, set[Node | None]] = {value: {None} for value in graph.results}
    # Going backwards, a node joins a group if all uses of its output are in that group.
    for node in reversed(graph.nodes):
        last = None
        if _group_dtype(node):
            last, *other_users = users.get(node.output, {None})
            if other_users or not last or not _can_join(node, groups[last], constants):
                last = node
            groups.setdefault(last, []).insert(0, node)
        for value in node.inputs:
            users.setdefault(value, set()).add(last)
    chains = {last.output: members for last, members in groups.items() if len(members) > 1}

    def rewrite_node(rewriter: Rewriter, node: Node) -> object:
        return node.output in chains and _emit(rewriter, chains[node.output])

    return rewrite(graph, rewrite_node)


def _group_dtype(node: Node) -> DType | None:
    """The dtype in which a node computes, or None if the node cannot be grouped."""
    if not node.op.is_groupable:
        return None
    dtype = node.inputs[-1].dtype
    is_uniform = all(value.dtype in (dtype, bool_) for value in (*node.inputs, node.output))
    return dtype if dtype in (float32, float64) and is_uniform else None


def _can_join(node: Node, group: list[Node], constants: set[Value]) -> bool:
    last = group[-1]
    return (
        len(group) < _MAX_GROUP_SIZE
        and _group_dtype(node) is _group_dtype(last)
        and statically_equal(node.output.shape, last.output.shape)
        and (node.output in constants) == (last.output in constants)
    )


def _emit(rewriter: Rewriter, members: list[Node]) -> Value:
    outputs = [node.output for node in members]
    used = dict.fromkeys(value for node in members for value in node.inputs)
    inputs = [value for value in used if value not in outputs]
    # A step names its operands by index: first the group's inputs, then the output of each step.
    indices = {value: index for index, value in enumerate(inputs + outputs)}
    operands: list[int] = []
    for node in members:
        operands += [indices[value] for value in node.inputs]
        operands += [0] * (OPERANDS_PER_STEP - len(node.inputs))
    y = outputs[-1]
    return rewriter.emit(
        "elementwise_group",
        inputs,
        y,
        steps=",".join(node.op.name for node in members),
        operands=tuple(operands),
        parameters=tuple(step_parameter(node.op, node.attributes) for node in members),
        results=(indices[y],),
        dtype=y.dtype,
    )
