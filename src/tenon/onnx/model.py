"""An ONNX model that is ready to run: its inputs, its outputs, its weights and its nodes."""

from __future__ import annotations

import copy
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from tenon.core.dtypes import DType, float32
from tenon.core.errors import DTypeError, ModelFileError, ShapeError
from tenon.core.tensor import Tensor
from tenon.graph.specs import Spec
from tenon.inference.sources import chosen_values
from tenon.onnx import elements, functions, values
from tenon.onnx.building import Builder
from tenon.onnx.interpreter import Block, Constant
from tenon.onnx.reading import TensorReader, read_model
from tenon.onnx.values import Formula, Value

# What exporters write for a size that has no name.
_NAMELESS = ("", "?", "*", "-1", "None")
_LAYERS = re.compile(r"Conv(Transpose)?|Gemm|MatMul|PRelu|RNN|GRU|LSTM|.*Normalization")
# The ops with inputs that no gradient should change, and the first such input.
_STATISTICS = {"BatchNormalization": 3, "RotaryEmbedding": 1, "STFT": 1}
_QUANTIZED = re.compile(r"(De)?[qQ]uantizeLinear|QLinear.*")
# A constant with more elements than this is no list of sizes, of scales or of options.
_FEW_FLOATS, _FEW_INTEGERS = 8, 256


@dataclass(frozen=True)
class Port:
    """An input or an output. An open size has a name, and an unknown rank has no shape."""

    element: str
    shape: tuple[int | str, ...] | None
    is_tensor: bool

    @property
    def dtype(self) -> DType:
        return elements.DTYPES.get(self.element, elements.DTYPES["float32"])

    @property
    def spec(self) -> Spec:
        return Spec(("varies",) if self.shape is None else self.shape, self.dtype)


class _Ports:
    """Gives each open size an identifier, which two sizes share if ONNX's names are equal."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}

    def _size(self, dim: onnx.TensorShapeProto.Dimension, fallback: str) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        text = fallback if dim.dim_param in _NAMELESS else dim.dim_param
        if text not in self.names:
            name = re.sub(r"\W+", "_", text.replace("+", " plus "), flags=re.ASCII).strip("_")
            name = name if name.isidentifier() else f"size_{name}"
            while name in self.names.values():
                name += "_"
            self.names[text] = name
        return self.names[text]

    def __call__(self, port: onnx.ValueInfoProto) -> Port:
        kind = port.type.tensor_type
        shape = [self._size(dim, f"{port.name}_{axis}") for axis, dim in enumerate(kind.shape.dim)]
        return Port(
            elements.element_name(functions.element_code(port.type)),
            tuple(shape) if kind.HasField("shape") else None,
            port.type.WhichOneof("value") in ("tensor_type", None),
        )


def _uses(blocks: Sequence[Block]) -> Iterator[tuple[str, bool]]:
    """The names that layers have as weights, with True, and as statistics, with False."""
    for block in blocks:
        nodes = [step.node for step in block.steps]
        products = {name for node in nodes if _LAYERS.fullmatch(node.op) for name in node.outputs}
        for node in nodes:
            first = 1 if _QUANTIZED.fullmatch(node.op) else _STATISTICS.get(node.op)
            yield from ((name, False) for name in (node.inputs[first:] if first else ()))
            if _LAYERS.fullmatch(node.op) or (node.op == "Add" and products & {*node.inputs}):
                yield from ((name, True) for name in node.inputs)


def _assign_roles(builder: Builder) -> list[Constant]:
    """ONNX does not say which constants were trained, so this goes by their size and their use."""
    constants = [x for block in builder.blocks for x in block.constants.values()]
    uses = set(_uses(builder.blocks))
    floats = {x for x in constants if x.tensor.is_floating_point() and x.tensor.ndim}
    large = {x for x in floats if x.array.size > _FEW_FLOATS}
    # Paddle writes its weights as nodes. Where others write nodes, those are tables and masks.
    tables = builder.inline if large - builder.inline else set()
    for x in constants:
        is_weight = x in floats and x not in tables
        is_weight &= (x in large or (x.name, True) in uses) and (x.name, False) not in uses
        if is_weight and np.isfinite(x.array).all():
            x.role = "parameter"
        elif x not in large and x.array.size <= _FEW_INTEGERS:
            x.role = "literal"
    return [x for x in constants if x.role != "literal"]


def _narrow(value: Value, element: str | None) -> Value:
    """Round an output that was computed in float32 to the half type that the file gives it."""
    if isinstance(value, list):
        return [_narrow(item, element) for item in value]
    is_widened = element and value is not None and value.dtype is float32
    return value.to(elements.DTYPES[element]) if element and is_widened else value


class Model:
    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto) -> None:
        path = None if isinstance(source, onnx.ModelProto) else os.fsdecode(source)
        self.name = path or "the ONNX model"
        try:
            proto = source if isinstance(source, onnx.ModelProto) else read_model(self.name)
            builder = Builder(proto, read := TensorReader(path))
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            fault = f"it is damaged ({error}). Export it again."
            raise ModelFileError(
                f"{self.name}: {error if isinstance(error, ModelFileError) else fault}"
            ) from None
        self.data_files = read.files
        self.block, self.weights, port = builder.main, _assign_roles(builder), _Ports()
        self.inputs = {x.name: port(x) for x in proto.graph.input if x.name in self.block.inputs}
        # For each open size of the inputs, by its name in the file, its name in Tenon.
        self.size_names = dict(port.names)
        self.outputs = {x.name: port(x) for x in proto.graph.output}
        # The inputs that have an initializer. Each is a constant, unless a caller gives it.
        self.optional_inputs = {
            x.name: port(x) for x in proto.graph.input if x.name in self.block.constants
        }
        self._half_values = builder.half_values

    def with_inputs(self, names: Collection[str]) -> Model:
        """This model, with those of its optional inputs that are in `names` as further inputs."""
        added = {name: port for name, port in self.optional_inputs.items() if name in names}
        if not added:
            return self
        twin = copy.copy(self)
        twin.inputs = self.inputs | added
        return twin

    def with_input_count(self, count: int) -> Model:
        """This model for `count` inputs in order: the required ones, then the optional ones."""
        return self.with_inputs(list(self.optional_inputs)[: max(count - len(self.inputs), 0)])

    @property
    def values(self) -> list[str]:
        return [name for step in self.block.nodes for name in step.node.outputs if name]

    def giving(self, names: Sequence[str] | None) -> Model:
        """This model with other outputs, which may be any of its values."""
        if names is None:
            return self
        names = chosen_values(self.name, names, [*self.outputs, *self.inputs, *self.values])
        twin, unknown = copy.copy(self), Port("undefined", None, True)
        twin.block = dataclasses.replace(self.block, outputs=names)
        twin.outputs = {name: self.outputs.get(name, unknown) for name in names}
        return twin

    def check_ports(self, allow_sequences: bool = False) -> None:
        """Refuse inputs and outputs that no tensor of Tenon's can show."""
        for name, port in (self.inputs | self.outputs).items():
            if port.element == "uint64" or not (port.is_tensor or allow_sequences):
                kind = "of uint64" if port.is_tensor else "a sequence or an optional"
                raise ModelFileError(
                    f"{self.name}: {name!r} is {kind}. Run it with tenon.onnx.Backend, or export "
                    "it with plain tensors as its inputs and outputs."
                )

    def check_inputs(self, inputs: Sequence[Value]) -> None:
        for (name, port), x in zip(self.inputs.items(), inputs, strict=True):
            if not port.is_tensor:
                continue
            shape = x.shape if port.shape is None else port.shape
            fault = f"the input {name!r} is {x._layout}, but the model expects "
            fault += f"{port.dtype.name}{list(shape)}".replace("'", "")
            if x.dtype is not port.dtype:
                raise DTypeError(f"{fault}. Convert it.")
            pairs = zip(shape, x.shape, strict=False)
            if len(shape) != x.ndim or any(isinstance(n, int) and n != m for n, m in pairs):
                raise ShapeError(f"{fault}. Give it that shape.")

    def run(
        self,
        inputs: Sequence[Value],
        weights: Mapping[Constant, Tensor] = {},
        watch: Callable[[str, Value], None] | None = None,
    ) -> list[Value]:
        results = self.block.run(dict(zip(self.inputs, inputs, strict=True)), weights, watch)
        results = [values.tensor(x) if isinstance(x, Formula) else x for x in results]
        if not self._half_values or self._is_given_float32(inputs):
            return results
        elements_of_outputs = map(self._half_values.get, self.block.outputs)
        return list(map(_narrow, results, elements_of_outputs))

    def _is_given_float32(self, inputs: Sequence[Value]) -> bool:
        """Whether a half input came as float32, as it does for a module after `float()`."""
        return any(
            port.element in elements.HALF_TYPES and getattr(x, "dtype", None) is float32
            for port, x in zip(self.inputs.values(), inputs, strict=True)
        )
