"""Matches parts of a frozen graph against patterns that are written as Python expressions.

    Mul(x, Rsqrt(Add(y, 1.0)))    a call matches a node's op and its inputs, in order
    x                             a name captures a node, and matches only that node from then on
    _                             any node
    1.0, [0, 0, 1]                a constant with that value
    Fill(...)                     any remaining inputs
    (mean := Mean(x, _))          captures a node that must match too
    BatchMatMul(a, b, adj_x=1)    a boolean attribute that is set; all others must be unset

Reshapes, casts and copies are invisible to patterns. A pattern is only parsed, never run.
"""

from __future__ import annotations

import ast
import functools
from typing import TypeAlias

import numpy as np

from tenon.core.arrays import Array
from tenon.md.formats import common
from tenon.md.formats.graphdef import FrozenGraph, Node

Match: TypeAlias = dict[str, Node]

# The attributes that change what a matmul computes.
_TRANSPOSES = {"adj_x", "adj_y", "transpose_a", "transpose_b"}


def expect(node: Node, *ops: str, when: bool = True) -> None:
    """Refuses the model unless `when` holds and, if `ops` are given, the node is one of them."""
    if not when or (ops and node.op not in ops):
        raise common.unsupported(f"an unexpected node {node.name} ({node.op}) in its graph")


@functools.cache
def _parse(pattern: str) -> ast.expr:
    return ast.parse(pattern, mode="eval").body


class PatternGraph(FrozenGraph):
    def match(self, node: Node, pattern: str, **captured: Node) -> Match | None:
        """Returns the captured nodes, with `node` itself as `root`, or None if they differ."""
        if self._find_mismatch(node, _parse(pattern), captured):
            return None
        return {**captured, "root": node}

    def require(self, node: Node, pattern: str, **captured: Node) -> Match:
        """Like `match`, but refuses the model by the name of the first node that differs."""
        mismatch = self._find_mismatch(node, _parse(pattern), captured)
        expect(mismatch or node, when=mismatch is None)
        return captured

    def _find_mismatch(self, node: Node, pattern: ast.expr, captured: Match) -> Node | None:
        if isinstance(pattern, ast.Name):
            is_same = pattern.id == "_" or captured.setdefault(pattern.id, node) == node
            return None if is_same else node
        if isinstance(pattern, ast.NamedExpr):
            mismatch = self._find_mismatch(node, pattern.target, captured)
            return mismatch or self._find_mismatch(node, pattern.value, captured)
        if not isinstance(pattern, ast.Call):
            return None if self.equals(node, ast.literal_eval(pattern)) else node
        if node.op != ast.unparse(pattern.func):
            return node
        transposes = self.flags(node) & _TRANSPOSES
        inputs = self.inputs(node)
        arguments = pattern.args
        if getattr(arguments[-1], "value", None) is ...:
            arguments = arguments[:-1]
            inputs = inputs[: len(arguments)]
        if len(inputs) != len(arguments) or transposes != {each.arg for each in pattern.keywords}:
            return node
        for source, argument in zip(inputs, arguments, strict=True):
            if mismatch := self._find_mismatch(source, argument, captured):
                return mismatch
        return None

    def equals(self, node: Node, value: object) -> bool:
        """Returns whether the node is a constant with that value, once rounded to its dtype."""
        if node.op != "Const":
            return False
        actual = self.array(node).ravel()
        expected = np.ravel(np.asarray(value, actual.dtype if actual.dtype.kind == "f" else None))
        return np.array_equal(actual, expected)

    def vector(self, node: Node) -> Array:
        expect(node, "Const")
        return common.to_float64(self.array(node)).ravel()

    def scalar(self, node: Node) -> float:
        expect(node, "Const")
        return float(self.array(node).item())

    def skip_ops(self, node: Node, *ops: str) -> Node:
        """Follows first inputs until it reaches a node that is not one of `ops`."""
        while node.op in ops:
            node = self.inputs(node)[0]
        return node

    def flatten_ops(self, node: Node, *ops: str) -> list[Node]:
        """Returns the leaves of a tree of concatenations or sums made of `ops`, in order."""
        leaves = []
        pending = [node]
        while pending:
            node = pending.pop()
            if node.op in ops:
                inputs = self.inputs(node)
                # The last input of a concatenation is its axis.
                pending += reversed(inputs[:-1] if node.op == "ConcatV2" else inputs)
            else:
                leaves.append(node)
        return leaves

    def find_source(self, start: Node, *ops: str) -> Node:
        """Returns the first of `ops` that `start` is computed from, searching depth first."""
        seen = set()
        pending = [start]
        while pending:
            node = pending.pop()
            if node.op in ops:
                return node._replace(port=0)
            if node not in seen:
                seen.add(node)
                pending += reversed(self.inputs(node))
        expect(start, *ops)
        return start
