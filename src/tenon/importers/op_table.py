"""A front end's table from an op and its version to a function of Tenon's ops.

The function's signature is the op's. Inputs arrive by position, in the form that their annotations
name, and attributes arrive by name. So one parameter can serve an attribute that became an input in
a later version. An attribute that the function lacks, or a value that its `Literal` lacks, is
refused at load. Ops share attributes by unpacking a `TypedDict`. A parameter named `node` gets the
`ImportedNode`. A function with several outputs returns a tuple.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from tenon.core.tensor import Tensor
from tenon.importers.values import to_tensor

F = TypeVar("F", bound=Callable[..., Any])
Converter = Callable[[Any], Any]


@dataclass(frozen=True)
class ImportedNode:
    """A node as the file describes it. An input or an output that is left out has the name ""."""

    op: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    # The file's element type of each input and output. These are empty if every value of the graph
    # has its type as its dtype.
    input_types: Sequence[str] = ()
    output_types: Sequence[str] = ()

    def has_output(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])


def _strip_optional(annotation: Any) -> Any:
    members = typing.get_args(annotation)
    return members[0] if type(None) in members else annotation


@dataclass(frozen=True)
class OpConverter:
    """The function that computes an op, from the version `since` on."""

    function: Callable[..., Any]
    since: int
    # Whether the function handles a node. If it does not, the front end may have another way.
    when: Callable[[ImportedNode], bool] | None
    # None if there is no limit.
    max_outputs: int | None
    # The numbers of inputs, each with the keywords, that are known to fit the signature.
    _valid_calls: set[tuple[Any, ...]] = field(default_factory=set, compare=False)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def annotations(self) -> dict[str, Any]:
        """The annotation of each input and attribute, without its `| None`."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        for parameter in self.signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                (shared_attributes,) = typing.get_args(hints.pop(parameter.name))
                hints |= typing.get_type_hints(shared_attributes)
        return {name: _strip_optional(annotation) for name, annotation in hints.items()}

    @functools.cached_property
    def _input_parameters(self) -> list[inspect.Parameter]:
        return [p for p in self.signature.parameters.values() if p.kind < p.KEYWORD_ONLY]

    def input_converters(self, node: ImportedNode) -> list[Converter | None]:
        """For each input of the node, a converter to the type that the function takes."""
        return [self._input_converter(index) for index in range(len(node.inputs))]

    def _input_converter(self, index: int) -> Converter | None:
        # Further inputs go to a last parameter such as `*tensors`.
        parameter = self._input_parameters[min(index, len(self._input_parameters) - 1)]
        annotation: Any = self.annotations.get(parameter.name)
        if typing.get_origin(annotation) is Annotated:
            converter: Converter = annotation.__metadata__[0]
            return converter
        return to_tensor if annotation is Tensor else None

    def keywords(self, node: ImportedNode) -> dict[str, Any]:
        keywords = dict(node.attributes)
        if "node" in self.annotations:
            keywords["node"] = node
        return keywords

    def find_unsupported(self, node: ImportedNode) -> str | None:
        """A phrase for the part of the node that the function does not take, if there is one."""
        for name, value in node.attributes.items():
            annotation = self.annotations.get(name)
            if name in ("node", "return") or annotation is None:
                return f"with the attribute {name}"
            is_choice = typing.get_origin(annotation) is Literal
            if is_choice and value not in typing.get_args(annotation):
                return f"with {name}={value!r}"
        given = zip(node.inputs, self._input_parameters, strict=False)
        for index, (name, parameter) in enumerate(given):
            if name and self.annotations.get(parameter.name) is type(None):
                return f"with its input {parameter.name}"
            is_optional = parameter.default is not parameter.empty or "None" in parameter.annotation
            if not name and not is_optional:
                return f"without its input {index}"
        if self.max_outputs is not None and len(node.outputs) > self.max_outputs:
            return f"with {len(node.outputs)} outputs"
        call = len(node.inputs), *self.keywords(node)
        if call not in self._valid_calls:
            try:
                self.signature.bind(*node.inputs, **self.keywords(node))
            except TypeError as error:
                return f"as it is written ({error})"
            self._valid_calls.add(call)
        return None


class OpConverterTable:
    def __init__(self) -> None:
        self.converters: dict[str, list[OpConverter]] = {}

    def operator(
        self,
        *names: str,
        since: int = 1,
        when: Callable[[ImportedNode], bool] | None = None,
        max_outputs: int | None = 1,
    ) -> Callable[[F], F]:
        """Register a converter for ops, from version `since` until the next registered version."""

        def declare(function: F) -> F:
            converter = OpConverter(function, since, when, max_outputs)
            for name in names:
                self.converters.setdefault(name, []).append(converter)
            return function

        return declare

    def find(self, op: str, version: int) -> OpConverter | None:
        candidates = [each for each in self.converters.get(op, ()) if each.since <= version]
        return max(candidates, key=lambda converter: converter.since, default=None)
