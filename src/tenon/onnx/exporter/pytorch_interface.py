"""`tenon.onnx.export`, which takes the arguments of `torch.onnx.export`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import onnx

from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.graph.specs import Spec
from tenon.graph.tracing import pytree
from tenon.graph.tracing.call import argument_names
from tenon.importers.model import DimensionNames
from tenon.nn.module import Module
from tenon.onnx.exporter.files import write_onnx
from tenon.onnx.exporter.model import DEFAULT_OPSET, OPSETS, build_model, trace_for_onnx

DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]


@contextlib.contextmanager
def _in_eval_mode(model: Any) -> Iterator[None]:
    if not isinstance(model, Module):
        yield
        return
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training


def _complete_names(kind: str, given: Sequence[str] | None, defaults: Sequence[str]) -> list[str]:
    """The names that the caller gave to the first tensors, and then the others' defaults."""
    names = [given] if isinstance(given, str) else list(given or ())
    names += defaults[len(names) :]
    if len(names) != len(defaults) or len(set(names)) != len(names):
        raise ArgumentError(
            f"export: expected {len(defaults)} distinct {kind} names or fewer, got {names}. Give "
            f"each {kind} tensor one name in {kind}_names."
        )
    return names


def _default_input_names(
    model: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    """A tensor is named after its parameter, with a number if that holds several tensors."""
    names = []
    parameters = [*argument_names(model, len(args)), *kwargs]
    for parameter, argument in zip(parameters, [*args, *kwargs.values()], strict=True):
        leaves: list[Any] = []
        pytree.flatten(argument, leaves)
        count = sum(isinstance(leaf, Tensor) for leaf in leaves)
        names += [parameter] if count == 1 else [f"{parameter}_{i}" for i in range(count)]
    return names


def _axis_names(dynamic_axes: DynamicAxes, name: str, rank: int) -> dict[int, str]:
    """The name of each dynamic axis of one input or output."""
    axes = dynamic_axes.get(name, {})
    if not isinstance(axes, Mapping):
        axes = {axis: f"{name}_dynamic_axes_{number}" for number, axis in enumerate(axes, 1)}
    if not all(isinstance(axis, int) and -rank <= axis < rank for axis in axes):
        raise ArgumentError(
            f"export: dynamic_axes gives '{name}' the axes {list(axes)}, but it has {rank} "
            f"dimensions. Use axes from 0 to {rank - 1}."
        )
    return {axis % rank: str(text) for axis, text in axes.items()}


def _make_specs(
    tensors: Mapping[str, Tensor], dynamic_axes: DynamicAxes
) -> tuple[dict[str, Spec], dict[str, int]]:
    """The `Spec` of each input, and the size that each dynamic dimension has in the example."""
    dimensions = DimensionNames()
    specs, examples = {}, {}
    for name, x in tensors.items():
        shape: list[int | str] = list(x.shape)
        for axis, text in _axis_names(dynamic_axes, name, x.ndim).items():
            shape[axis] = identifier = dimensions.identifier_for(text)
            examples[identifier] = x.shape[axis]
        specs[name] = Spec(shape, x.dtype)
    return specs, examples


def _name_dimensions(graph: onnx.GraphProto, dynamic_axes: DynamicAxes) -> None:
    infos = {info.name: info for info in (*graph.input, *graph.output)}
    for name in dynamic_axes:
        if name not in infos:
            raise ArgumentError(
                f"export: dynamic_axes has '{name}', but the inputs and outputs are {list(infos)}. "
                "Use those names, or set input_names and output_names."
            )
        dims = infos[name].type.tensor_type.shape.dim
        for axis, text in _axis_names(dynamic_axes, name, len(dims)).items():
            dims[axis].dim_param = text


def export(
    model: Callable[..., Any],
    args: Any,
    f: str | os.PathLike[str] | BinaryIO,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: DynamicAxes | None = None,
    opset_version: int | None = None,
    external_data: bool = False,
    export_params: bool = True,
    do_constant_folding: bool = True,
    dynamo: bool = True,
    verbose: bool | None = None,
) -> None:
    """Write `model(*args, **kwargs)` as an ONNX model, in eval mode, as `torch.onnx.export` does.

    The tensors in `args` and `kwargs` become the inputs, and other arguments are fixed. `dynamo`
    and `do_constant_folding` choose between PyTorch's ways of writing the same function. Tenon has
    one way, so they change nothing.
    """
    opset = DEFAULT_OPSET if opset_version is None else opset_version
    if opset not in OPSETS:
        raise ArgumentError(
            f"export: expected an opset_version from {OPSETS[0]} to {OPSETS[-1]}, got {opset!r}. "
            f"Leave it out to get {DEFAULT_OPSET}."
        )
    if not export_params:
        raise ArgumentError(
            "export: export_params=False is not supported, because the file always holds the "
            "weights. Leave it out, or pass the weights in args."
        )
    args = args if isinstance(args, tuple) else (args,)
    if kwargs is None and args and isinstance(args[-1], dict):
        args, kwargs = args[:-1], args[-1]
    leaves: list[Any] = []
    structure = pytree.flatten((args, dict(kwargs or {})), leaves)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    names = _complete_names("input", input_names, _default_input_names(model, args, kwargs or {}))
    specs, examples = _make_specs(dict(zip(names, tensors, strict=True)), dynamic_axes or {})

    def call(*inputs: Tensor) -> list[Any]:
        remaining = iter(inputs)
        arguments = (next(remaining) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        positional, keywords = pytree.unflatten(structure, arguments)
        results: list[Any] = []
        pytree.flatten(model(*positional, **keywords), results)
        return [result for result in results if result is not None]

    with _in_eval_mode(model):
        graph = trace_for_onnx(call, specs, None, opset, examples)
    names = _complete_names("output", output_names, list(graph.outputs))
    graph = graph.replace(outputs=dict(zip(names, graph.outputs.values(), strict=True)))
    exported = build_model(graph, opset)
    _name_dimensions(exported.proto.graph, dynamic_axes or {})
    if verbose:
        print(onnx.printer.to_text(exported.proto))
    write_onnx(exported, f, external_data)
