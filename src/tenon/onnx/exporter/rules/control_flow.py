"""Branches, loops and sizes that depend on data."""

from __future__ import annotations

import dataclasses

from tenon.core import dtypes
from tenon.graph.ir import Node
from tenon.graph.tracing.control_flow import NO_TRIP_LIMIT
from tenon.onnx.exporter.translation import Translator, rule


def _bind_symbols(graph: Translator, node: Node, outputs: list[str]) -> list[str]:
    for name, value in zip(outputs, node.outputs, strict=True):
        graph.bind_symbols(name, value)
    return outputs


@rule("size", widen={})
def _size(graph: Translator, node: Node, size: str) -> list[str]:
    # As in Tenon's own graphs, a tensor without elements carries the size in its shape.
    shape = graph.emit("Concat", graph.emit("Unsqueeze", size, axes=(0,)), (0,), axis=0)
    return _bind_symbols(graph, node, [graph.emit("ConstantOfShape", shape)])


@rule("cond", widen={})
def _cond(graph: Translator, node: Node, predicate: str, *_: str) -> list[str]:
    if_true, if_false = (graph.subgraph(branch, ()) for branch in node.graphs)
    count = len(node.outputs)
    outputs = graph.emit_many("If", count, predicate, then_branch=if_true, else_branch=if_false)
    return _bind_symbols(graph, node, outputs)


@rule("loop", widen={})
def _loop(graph: Translator, node: Node, count: str, *inputs: str) -> list[str]:
    (body,) = node.graphs
    iteration, *carried = body.inputs
    # ONNX also passes the body its own condition.
    condition = dataclasses.replace(iteration, name="condition", dtype=dtypes.bool_)
    subgraph = graph.subgraph(body, [iteration, condition, *carried])
    if graph.model.constants.get(count) == NO_TRIP_LIMIT:
        count = ""
    operands = count, *inputs[: 1 + len(carried)]
    outputs = graph.emit_many("Loop", len(node.outputs), *operands, body=subgraph)
    return _bind_symbols(graph, node, outputs)
