"""Builds a runnable graph from a program. One error lists everything unsupported.

A program assigns variables, and a graph has values that never change. So each assignment makes a
new value, and a branch or a loop returns the variables that its blocks assign.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from typing import Any

from tenon.core.errors import ModelFileError
from tenon.importers.interpreter import BoundNode, ImportedGraph
from tenon.importers.op_table import ImportedNode
from tenon.paddle.binding import OpBinding, UnsupportedOpError
from tenon.paddle.operators.control_flow import run_if, run_while
from tenon.paddle.program import ALIAS, DTYPES, IF, WHILE, Op, Program

# Maps each variable to the name of its current value.
Scope = MutableMapping[str, str]


def walk_ops(ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for block in op.blocks:
            yield from walk_ops(block)


def _make_node(
    op: str,
    function: Callable[..., Any],
    inputs: Sequence[str],
    outputs: Sequence[str],
    **subgraphs: ImportedGraph,
) -> BoundNode:
    node = ImportedNode(op, outputs[0] if outputs else "", inputs, outputs, {})
    return BoundNode(node, function, [None] * len(inputs), subgraphs)


class PaddleGraphBuilder:
    """Builds a program's `nodes`, which use its inputs and weights, or raises `ModelFileError`."""

    def __init__(self, program: Program) -> None:
        self._bindings = _bind_ops(program)
        given = [*program.inputs, *program.weights]
        # The names of the outputs are kept for their final values.
        self._taken_names = {*given, *program.outputs}
        # The values that are known numbers, or lists of them.
        self._constants: dict[str, Any] = {}
        scope = {name: name for name in given}
        self.nodes = self._build_block(program.ops, scope)
        for name in program.outputs:
            value = self._read(name, scope)
            if name not in given:
                self.nodes.append(_make_node("fetch", lambda x: x, [value], [name]))
            elif value != name:
                raise ValueError(f"it changes {name!r}, which is both an input and an output")

    def _read(self, variable: str, scope: Scope) -> str:
        if variable not in scope:
            raise ValueError(f"nothing defines the variable {variable!r}")
        return scope[variable]

    def _assign(self, variables: Sequence[str], scope: Scope) -> list[str]:
        """Give each variable a new value, and return the values' names."""
        names = []
        for variable in variables:
            name = variable
            while name and name in self._taken_names:
                name += f"@{len(self._taken_names)}"
            self._taken_names.add(name)
            scope[variable] = name
            names.append(name)
        return names

    def _build_block(self, ops: Sequence[Op], scope: Scope) -> list[BoundNode]:
        nodes = []
        for op in ops:
            if op.type == ALIAS:
                values = [self._read(variable, scope) for variable in op.inputs[0]]
                scope.update(zip(op.outputs[0], values, strict=True))
            elif op.type == IF:
                nodes.append(self._build_if(op, scope))
            elif op.type == WHILE:
                nodes.append(self._build_while(op, scope))
            else:
                binding = self._bindings[id(op)]
                values_read = {variable: self._read(variable, scope) for variable in binding.inputs}
                outputs = self._assign(binding.outputs, scope)
                nodes.append(binding.bind(values_read, self._constants, outputs))
                if (constant := binding.find_constant()) is not None:
                    self._constants[outputs[0]] = constant
        return nodes

    def _find_results(self, op: Op, scope: Scope) -> list[str]:
        """The variables outside a branch or a loop that its blocks assign."""
        assigned: dict[str, None] = {}
        for inner in walk_ops([each for block in op.blocks for each in block]):
            binding = self._bindings.get(id(inner))
            assigned |= dict.fromkeys(binding.outputs if binding else inner.outputs.get(0, ()))
        listed = set(op.outputs.get(0, ()))
        return [name for name in assigned if name and (name in scope or name in listed)]

    def _build_subgraph(
        self, ops: Sequence[Op], outer: Scope, state: Sequence[str], results: Sequence[str]
    ) -> ImportedGraph:
        """A graph from the variables `state` to the variables `results`, which may be undefined."""
        scope = ChainMap[str, str]({}, outer)
        inputs = self._assign(state, scope)
        undefined = self._assign([name for name in results if name not in scope], scope)
        nodes = [_make_node("undefined", lambda: None, [], [name]) for name in undefined]
        nodes += self._build_block(ops, scope)
        return ImportedGraph(inputs, [scope[name] for name in results], {}, nodes)

    def _build_if(self, op: Op, scope: Scope) -> BoundNode:
        (condition,) = op.inputs[0]
        inputs = [self._read(condition, scope)]
        results = self._find_results(op, scope)
        if_true, if_false = (self._build_subgraph(ops, scope, [], results) for ops in op.blocks)
        outputs = self._assign(results, scope)
        return _make_node(IF, run_if, inputs, outputs, if_true=if_true, if_false=if_false)

    def _build_while(self, op: Op, scope: Scope) -> BoundNode:
        (condition,) = op.inputs[0]
        results = self._find_results(op, scope)
        if condition not in results:
            raise ValueError("a loop never changes its condition")
        state = [condition, *(name for name in results if name != condition)]
        inputs = [self._read(condition, scope), *(scope.get(name, "") for name in state[1:])]
        body = self._build_subgraph(op.blocks[0], scope, state, state)
        return _make_node(WHILE, run_while, inputs, self._assign(state, scope), body=body)


def _bind_ops(program: Program) -> dict[int, OpBinding]:
    """The binding of each op, by the op's identity."""
    bindings = {}
    unsupported = Counter[str]()
    for op in walk_ops(program.ops):
        if op.type not in (ALIAS, IF, WHILE):
            try:
                bindings[id(op)] = OpBinding(op, program.is_pir)
            except UnsupportedOpError as reason:
                unsupported[f"{op.type} {reason}".rstrip()] += 1
    weight_types = {name: weight.type for name, weight in program.weights.items()}
    for name, declared in {**program.inputs, **program.outputs, **weight_types}.items():
        if declared.element_type not in DTYPES:
            unsupported[f"{name!r}, which holds {declared.element_type}"] = 1
    if unsupported:
        lines = [
            f"\n  {part}, {count} ops" if count > 1 else f"\n  {part}"
            for part, count in sorted(unsupported.items())
        ]
        raise ModelFileError(
            f"Tenon cannot run these parts of the model:{''.join(lines)}\n"
            "Export it without them, in eval mode."
        )
    return bindings
