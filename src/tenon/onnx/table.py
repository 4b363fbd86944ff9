"""The table from an ONNX op and its version to a function of Tenon's ops.

The function's signature is the op's. Inputs arrive by position, in the form that their annotations
name, and attributes by name, so that one parameter serves an attribute that later became an input.
An attribute that it lacks, or a value that its `Literal` lacks, is refused at load. Ops share
attributes by unpacking a `TypedDict`. A parameter `node` gets the `Node`. Several results are a
tuple.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from tenon.core.tensor import Tensor
from tenon.onnx import values

F = TypeVar("F", bound=Callable[..., Any])

OLDEST_OPSET, NEWEST_OPSET = 7, 29


@dataclass(frozen=True)
class Node:
    op: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    # The type of each input and output, where one of the graph's is carried. Else they are empty.
    input_elements: Sequence[str]
    output_elements: Sequence[str]

    def wants(self, place: int) -> bool:
        return place < len(self.outputs) and bool(self.outputs[place])


def _without_none(hint: Any) -> Any:
    options = typing.get_args(hint)
    return options[0] if type(None) in options else hint


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    since: int
    # Whether it takes a node. If not, the op's definition as an ONNX function does.
    when: Callable[[Node], bool] | None
    # The most results that it gives, if there is a limit.
    results: int | None

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        hints = typing.get_type_hints(self.function, include_extras=True)
        for p in self.signature.parameters.values():
            if p.kind is p.VAR_KEYWORD:
                hints |= typing.get_type_hints(*typing.get_args(hints.pop(p.name)))
        return {name: _without_none(hint) for name, hint in hints.items()}

    @functools.cached_property
    def _positional(self) -> list[inspect.Parameter]:
        return [p for p in self.signature.parameters.values() if p.kind < p.KEYWORD_ONLY]

    def converter(self, place: int) -> Callable[[Any], Any] | None:
        hint = self._hints.get(self._positional[min(place, len(self._positional) - 1)].name)
        if typing.get_origin(hint) is Annotated:
            return typing.cast(Callable[[Any], Any], hint.__metadata__[0])  # type: ignore[union-attr]
        return values.tensor if hint is Tensor else None

    def fault(self, node: Node) -> str | None:
        """What about the node this function does not take."""
        for name, value in node.attributes.items():
            hint = self._hints.get(name)
            if name in ("node", "return") or hint is None:
                return f"with the attribute {name}"
            if typing.get_origin(hint) is Literal and value not in typing.get_args(hint):
                return f"with {name}={value!r}"
        for place, (name, p) in enumerate(zip(node.inputs, self._positional, strict=False)):
            if name and self._hints.get(p.name) is type(None):
                return f"with its input {p.name}"
            if not name and p.default is p.empty and "None" not in p.annotation:
                return f"without its input {place}"
        if self.results is not None and len(node.outputs) > self.results:
            return f"with {len(node.outputs)} outputs"
        try:
            self.signature.bind(*node.inputs, **self.keywords(node))
        except TypeError as error:
            return f"as it is written ({error})"
        return None

    def keywords(self, node: Node) -> dict[str, Any]:
        return {**node.attributes, **({"node": node} if "node" in self._hints else {})}


# By the op's name, which has its domain before it unless that is the default one.
TABLE: dict[str, list[Rule]] = {}


def operator(
    *names: str, since: int = 1, when: Callable[[Node], bool] | None = None, results: int | None = 1
) -> Callable[[F], F]:
    """Declare what some ops mean from the opset `since` on, until a later declaration."""

    def declare(function: F) -> F:
        for name in names:
            TABLE.setdefault(name, []).append(Rule(function, since, when, results))
        return function

    return declare


def rule_for(op: str, opset: int) -> Rule | None:
    rules = [rule for rule in TABLE.get(op, ()) if rule.since <= opset]
    return max(rules, key=lambda rule: rule.since, default=None)
