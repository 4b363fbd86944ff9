"""Runs the nodes of an ONNX graph as Tenon's ops: eagerly, with gradients, or in a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenon.core.arrays import Array, array_of, tensor_from
from tenon.core.errors import ModelFileError, TenonError
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.onnx import formulas
from tenon.onnx.table import Node
from tenon.onnx.values import Formula, Value, examples


@dataclass(eq=False)
class Constant:
    name: str
    tensor: Tensor
    # A module trains a parameter and saves a buffer. A trace can read a literal.
    role: str = "buffer"
    array: Array = field(init=False)

    def __post_init__(self) -> None:
        self.array = array_of(self.tensor)

    def value(self, weights: Mapping[Constant, Tensor]) -> Tensor:
        if self.role == "literal" and current.tracer:
            return tensor_from(self.array, self.tensor.dtype)
        return weights.get(self, self.tensor)


def widen(value: Value) -> Value:
    """Convert float16 and bfloat16 tensors to float32, in a sequence too."""
    if isinstance(value, list):
        return list(map(widen, value))
    is_half = isinstance(value, Tensor) and value.is_floating_point() and value.dtype.itemsize == 2
    return value.float() if is_half else value


@dataclass(eq=False)
class Step:
    node: Node
    function: Callable[..., Any]
    converters: Sequence[Callable[[Any], Any] | None]
    keywords: Mapping[str, Any]
    # Whether float16 and bfloat16 inputs are converted to float32 first.
    widens: bool = False

    @functools.cached_property
    def blocks(self) -> dict[str, Block]:
        return {name: x for name, x in self.keywords.items() if isinstance(x, Block)}

    @functools.cached_property
    def needs(self) -> list[str]:
        inner = (name for block in self.blocks.values() for name in block.outer)
        return [name for name in (*self.node.inputs, *inner) if name]

    def _run(self, inputs: Sequence[Value], **graphs: Subgraph) -> Sequence[Value]:
        # Inside an op, sizes that differ are not guarded: it must be right for equal ones too.
        depth = int(not graphs)
        current.depth += depth
        examples.place = id(self), 0
        try:
            inputs = list(map(widen, inputs)) if self.widens else inputs
            pairs = zip(self.converters, inputs, strict=True)
            operands = [convert(x) if convert and x is not None else x for convert, x in pairs]
            results = self.function(*operands, **{**self.keywords, **graphs})
        finally:
            current.depth -= depth
        return results if isinstance(results, tuple) else [results]

    def run(self, scope: Mapping[str, Value], weights: Mapping[Constant, Tensor]) -> dict[str, Any]:
        node = self.node
        results: Sequence[Value] | None = None
        inputs = [scope[name] if name else None for name in node.inputs]
        try:
            if any(isinstance(x, Formula) for x in inputs) and not self.blocks:
                results = formulas.follow(node.op, node.attributes, inputs, self._run)
            graphs = {
                name: Subgraph(block, scope, weights, self.widens)
                for name, block in self.blocks.items()
            }
            results = results or self._run(inputs, **graphs)
            return {name: results[place] for place, name in enumerate(node.outputs) if name}
        except TenonError as error:
            if not (error.op or "").startswith("the "):
                error.op = f"the {node.op} node {node.name!r}"
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"the {node.op} node {node.name!r} does not suit its inputs ({error}). "
                "Check the model with onnx.checker, and the inputs' shapes."
            ) from error


@dataclass(eq=False)
class Block:
    """A graph, a subgraph or the body of a function."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Mapping[str, Constant]
    # In any order. Only those that the outputs need are run.
    nodes: Sequence[Step]

    def __post_init__(self) -> None:
        self.steps = _ordered(self.nodes, self.outputs)
        made = {*self.inputs, *self.constants, *(n for s in self.steps for n in s.node.outputs)}
        last_use = {name: step for step in self.steps for name in step.needs}
        self._used = [*dict.fromkeys([*last_use, *self.outputs])]
        # The names that it takes from the graphs around it.
        self.outer = [name for name in self._used if name not in made]
        self._spent: dict[Step, list[str]] = {step: [] for step in self.steps}
        for name in last_use.keys() - self.outputs:
            self._spent[last_use[name]].append(name)

    def run(
        self,
        given: Mapping[str, Value],
        weights: Mapping[Constant, Tensor],
        watch: Callable[[str, Value], None] | None = None,
    ) -> list[Value]:
        """`given` has its inputs and its outer names. `weights` replace some constants."""
        scope = {n: self.constants[n].value(weights) for n in self._used if n in self.constants}
        scope |= given
        for step in self.steps:
            scope |= (results := step.run(scope, weights))
            for name, value in results.items() if watch else ():
                watch(name, value)  # type: ignore[misc]
            for name in self._spent[step]:
                del scope[name]
        return [scope[name] for name in self.outputs]


def _ordered(steps: Sequence[Step], outputs: Iterable[str]) -> list[Step]:
    """The steps that the outputs need, each after those that it needs, and else as they were."""
    makers = {name: step for step in steps for name in step.node.outputs if name}
    needed, names = set[Step](), list(outputs)
    while names:
        if (maker := makers.get(names.pop())) and maker not in needed:
            needed.add(maker)
            names += maker.needs
    done, entered = dict[Step, None](), set[Step]()
    pending = [step for step in reversed(steps) if step in needed]
    while pending:
        step = pending[-1]
        waiting = [makers[n] for n in step.needs if n in makers and makers[n] not in done]
        if waiting and step in entered:
            raise ModelFileError(f"the node {step.node.name!r} needs itself. Export it again.")
        entered.add(step)
        pending += waiting
        if not waiting:
            done[pending.pop()] = None
    return list(done)


class Subgraph:
    """What an op gets for an attribute that is a graph: a function of that graph's inputs."""

    def __init__(
        self,
        block: Block,
        scope: Mapping[str, Value],
        weights: Mapping[Constant, Tensor],
        widens: bool,
    ) -> None:
        self.block, self._weights, self._widens = block, weights, widens
        self._outer = {name: scope[name] for name in block.outer}

    def __call__(self, *inputs: Value) -> list[Value]:
        given = dict(zip(self.block.inputs, inputs, strict=True))
        results = self.block.run(self._outer | given, self._weights)
        # Two branches, or a loop's iterations, must agree on their dtypes.
        return list(map(widen, results)) if self._widens else results
