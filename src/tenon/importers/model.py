"""An imported model: a graph with its inputs, its outputs and its weights."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from tenon.core.dtypes import DType, float32
from tenon.core.errors import ArgumentError, DTypeError, ModelFileError, ShapeError
from tenon.graph.specs import Spec
from tenon.importers.interpreter import ImportedConstant, ImportedGraph, ValueObserver, Weights
from tenon.importers.shape_tensors import ShapeTensor
from tenon.importers.values import EdgeValue

# Errors use this name for a model that has no path.
IN_MEMORY_NAME = "the ONNX model"


@dataclass(frozen=True)
class ValueInfo:
    """The declared type of an input or an output."""

    # The element type's name in the file, which may be one that Tenon lacks.
    element_type: str
    dtype: DType
    # A dynamic dimension is a name. The shape is None if even the rank is unknown.
    shape: tuple[int | str, ...] | None
    # False for a sequence or an optional.
    is_tensor: bool = True

    @property
    def spec(self) -> Spec:
        return Spec(("varies",) if self.shape is None else self.shape, self.dtype)


class DimensionNames:
    """Gives each dynamic dimension of a file a distinct identifier."""

    def __init__(self) -> None:
        # Maps a dimension's name in the file to its identifier.
        self.identifiers: dict[str, str] = {}

    def identifier_for(self, text: str) -> str:
        if text not in self.identifiers:
            name = re.sub(r"\W+", "_", text.replace("+", " plus "), flags=re.ASCII).strip("_")
            if not name.isidentifier():
                name = f"size_{name}"
            while name in self.identifiers.values():
                name += "_"
            self.identifiers[text] = name
        return self.identifiers[text]


def check_value_names(model_name: str, names: Sequence[str], known: Sequence[str]) -> list[str]:
    """The names that a user chose as outputs, without repeats. Each must be in `known`."""
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names or [""]:
        if name not in known:
            similar = difflib.get_close_matches(str(name), known) or list(known[:3])
            raise ArgumentError(
                f"{model_name}: the model has no value {name!r}. Use one of {similar}, or see "
                "Predictor.values for all."
            )
    return names


def _round_to_half(value: EdgeValue, dtype: DType | None) -> EdgeValue:
    if isinstance(value, list):
        return [_round_to_half(item, dtype) for item in value]
    return value.to(dtype) if value is not None and value.dtype is float32 else value


class DataSpan(NamedTuple):
    """A range of bytes that holds the elements of a tensor."""

    # None stands for the model's main file.
    path: Path | None
    offset: int
    length: int


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelInterface:
    """What a caller can know about a model without its graph."""

    # The path of the file, or a phrase for a model in memory. Error messages start with it.
    name: str
    inputs: Mapping[str, ValueInfo]
    outputs: Mapping[str, ValueInfo]
    # The inputs that have a default. Each is a constant of the graph, unless a caller gives it.
    optional_inputs: Mapping[str, ValueInfo] = field(default_factory=dict)
    # The strings that the model's author stored with it.
    metadata: Mapping[str, str] = field(default_factory=dict)
    # What the front end's own interface reports about the model, as values that JSON can hold.
    details: Mapping[str, Any] = field(default_factory=dict)

    def with_inputs(self, names: Collection[str]) -> Self:
        """This model, with those of its optional inputs that are in `names` as further inputs."""
        added = {name: info for name, info in self.optional_inputs.items() if name in names}
        return dataclasses.replace(self, inputs={**self.inputs, **added}) if added else self

    def check_inputs(self, inputs: Sequence[EdgeValue]) -> None:
        """Refuse a tensor whose dtype, rank or fixed sizes differ from the declared ones."""
        for (name, info), x in zip(self.inputs.items(), inputs, strict=True):
            if not info.is_tensor:
                continue
            shape = x.shape if info.shape is None else info.shape
            expected = f"{info.dtype.name}[{', '.join(map(str, shape))}]"
            mismatch = f"the input {name!r} is {x._layout}, but the model expects {expected}"
            if x.dtype is not info.dtype:
                raise DTypeError(f"{mismatch}. Convert it to {info.dtype.name}.")
            sizes = zip(shape, x.shape, strict=False)
            has_wrong_size = any(isinstance(want, int) and want != got for want, got in sizes)
            if len(shape) != x.ndim or has_wrong_size:
                raise ShapeError(f"{mismatch}. Give it that shape.")


@dataclass(frozen=True, eq=False, kw_only=True)
class ImportedModel(ModelInterface):
    graph: ImportedGraph
    # The constants that a module holds as parameters or buffers.
    weights: Sequence[ImportedConstant]
    # Maps the name in the file of each dynamic dimension of the inputs to its identifier.
    dimension_names: Mapping[str, str]
    # The values that are float16 or bfloat16 in the file, but may be computed in float32.
    half_values: Mapping[str, DType] = field(default_factory=dict)
    # The other files that the weights were read from, with no link resolved.
    data_files: Collection[Path] = ()
    # Where the large tensors lie in the files. A cached graph reads its weights from there.
    data_spans: Sequence[DataSpan] = ()
    # The front end's own interface, which takes inputs and outputs that no tensor can represent.
    native_interface: str = "the framework that wrote it"

    @property
    def value_names(self) -> list[str]:
        return [name for bound in self.graph.nodes for name in bound.node.outputs if name]

    def without_graph(self) -> ModelInterface:
        names = [field.name for field in dataclasses.fields(ModelInterface)]
        return ModelInterface(**{name: getattr(self, name) for name in names})

    def with_input_count(self, count: int) -> ImportedModel:
        """This model for `count` inputs in order: the required ones, then the optional ones."""
        extra = count - len(self.inputs)
        return self.with_inputs(list(self.optional_inputs)[:extra]) if extra > 0 else self

    def with_outputs(self, names: Sequence[str] | None) -> ImportedModel:
        """This model with other outputs, which may be any of its values."""
        if names is None:
            return self
        known = [*self.outputs, *self.inputs, *self.value_names]
        names = check_value_names(self.name, names, known)
        undeclared = ValueInfo("undefined", float32, None)
        return dataclasses.replace(
            self,
            graph=dataclasses.replace(self.graph, outputs=names),
            outputs={name: self.outputs.get(name, undeclared) for name in names},
        )

    def check_signature(self, allow_sequences: bool = False) -> None:
        """Refuse inputs and outputs that no tensor of Tenon's can represent."""
        for name, info in {**self.inputs, **self.outputs}.items():
            if info.element_type == "uint64" or not (info.is_tensor or allow_sequences):
                found = "a uint64 tensor" if info.is_tensor else "a sequence or an optional"
                raise ModelFileError(
                    f"{self.name}: {name!r} is {found}, which cannot be an input or an output "
                    f"here. Run the model with {self.native_interface}, or export it with plain "
                    "tensors as its inputs and outputs."
                )

    def run(
        self,
        inputs: Sequence[EdgeValue],
        weights: Weights | None = None,
        observe: ValueObserver | None = None,
    ) -> list[EdgeValue]:
        """Run the nodes one by one. The results are in the order of `graph.outputs`."""
        given = dict(zip(self.inputs, inputs, strict=True))
        outputs = self.graph.run(given, weights or {}, observe)
        outputs = [x.to_tensor() if isinstance(x, ShapeTensor) else x for x in outputs]
        if not self.half_values or self._has_widened_input(inputs):
            return outputs
        return list(map(_round_to_half, outputs, map(self.half_values.get, self.graph.outputs)))

    def _has_widened_input(self, inputs: Sequence[EdgeValue]) -> bool:
        """Whether a half input came as float32, as it does for a module after `float()`."""
        return any(
            info.dtype.is_floating_point
            and info.dtype.itemsize == 2
            and getattr(x, "dtype", None) is float32
            for info, x in zip(self.inputs.values(), inputs, strict=True)
        )
