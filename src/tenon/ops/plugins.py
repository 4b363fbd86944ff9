"""Custom ops from compiled plug-ins. `<tenon/plugin.h>` describes the plug-in's side of the ABI."""

from __future__ import annotations

import inspect
import numbers
import operator
import os
import threading
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from tenon import _runtime
from tenon.core import dtypes, install_paths, symbols
from tenon.core.arrays import Array, as_numpy, copy_to_tensor, wrap_array
from tenon.core.errors import ArgumentError, DTypeError, PluginError
from tenon.core.layout import Layout, dense_layout
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.gradients import GradientRules
from tenon.dispatch.op import OP_TABLE
from tenon.dispatch.primitive import evaluate_decomposition, to_reference_array
from tenon.ops import zeros
from tenon.ops.custom import PythonOp
from tenon.ops.custom_base import CustomOp

# The attribute types of the plug-in ABI, in the order of their codes.
_INTEGER, _FLOAT, _STRING, _INTEGERS, _FLOATS, _SIZE = range(6)
_ANNOTATIONS = ("int", "float", "str", "Ints", "Sequence[float]", "int")

_loaded: dict[str, SimpleNamespace] = {}
_load_lock = threading.Lock()


def _convert_attribute(name: str, attribute_type: int, value: Any) -> Any:
    """Validate an attribute and convert it to the plug-in's type. Only a size may stay symbolic."""
    if attribute_type == _STRING and not isinstance(value, str):
        raise ArgumentError(f"argument '{name}' must be a string, got {value!r}. Pass a str.")
    if attribute_type == _FLOATS:
        items = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(items, list | tuple) or not all(
            isinstance(item, numbers.Real) for item in items
        ):
            raise ArgumentError(
                f"argument '{name}' must be a list of numbers, got {value!r}. Pass a list or a "
                "tuple."
            )
        return tuple(map(float, items))
    if attribute_type in (_INTEGER, _INTEGERS, _SIZE):
        items = value if attribute_type == _INTEGERS else [value]
        if not all(-(2**63) <= symbols.hint(item) < 2**63 for item in items):
            raise ArgumentError(
                f"argument '{name}' does not fit 64 bits, got {value}. Use a smaller integer."
            )
    if attribute_type == _INTEGERS:
        return tuple(map(operator.index, value))
    if attribute_type == _FLOAT:
        return float(value)
    return operator.index(value) if attribute_type == _INTEGER else value


class PluginOp(CustomOp):
    """An op whose shape rule and kernel come from a plug-in.

    Its reference is the plug-in's plain (unoptimised) kernel.
    """

    # If set, this function of Tenon ops is the reference instead of the plain kernel.
    decomposition: Callable[..., Any] | None = None

    def __init__(self, entry: _runtime.PluginOp) -> None:
        Parameter = inspect.Parameter
        positional, keyword = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
        parameters = [Parameter(name, positional, annotation="Tensor") for name in entry.inputs]
        for name, attribute_type, default in entry.attributes:
            default = Parameter.empty if default is None else default
            annotation = _ANNOTATIONS[attribute_type]
            parameters.append(Parameter(name, keyword, default=default, annotation=annotation))
        super().__init__(entry.name, parameters, self._infer_layouts)
        self.entry = entry
        self.plugin = entry.plugin
        self.version = entry.version
        self.attribute_types = {
            name: attribute_type for name, attribute_type, _ in entry.attributes
        }
        self.defaults = {name: value for name, _, value in entry.attributes if value is not None}
        self.__doc__ = f"Returns {', '.join(entry.outputs)}. From the plug-in {entry.plugin}."

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = super().bind(args, kwargs)
        return arguments | {
            name: _convert_attribute(name, attribute_type, arguments[name])
            for name, attribute_type in self.attribute_types.items()
        }

    def _infer_layouts(self, /, *inputs: Layout, **attributes: Any) -> tuple[Layout, ...]:
        attributes = self.defaults | attributes
        sizes = {
            name: attributes.pop(name)
            for name, attribute_type in self.attribute_types.items()
            if attribute_type == _SIZE
        }
        specs = [(x.dtype.code, x.shape) for x in inputs]
        outputs = self.entry.infer(specs, attributes, sizes, symbols.sym_min, symbols.sym_max)
        return tuple(dense_layout(dtypes.DTYPES[code], shape) for code, shape in outputs)

    def _run(
        self, inputs: Sequence[Tensor], attributes: dict[str, Any], plain: bool
    ) -> list[Array]:
        layouts = self._infer_layouts(*(x._layout for x in inputs), **attributes)
        outputs = [_runtime.allocate(layout) for layout in layouts]
        if any(layout.numel for layout in layouts):
            self.entry.run(inputs, outputs, attributes, _runtime.current_flags().threads, plain)
        return [as_numpy(x) for x in outputs]

    def evaluate(self, arrays: Sequence[Array], attributes: dict[str, Any]) -> Sequence[Array]:
        return self._run([wrap_array(x) for x in arrays], attributes, self.entry.has_plain_kernel)

    def expected(self, call: ResolvedCall, arrays: Sequence[Array]) -> Sequence[Array] | None:
        if function := self.decomposition:
            return evaluate_decomposition(function, arrays, call.attributes)
        if not self.entry.has_plain_kernel:
            return None
        try:
            return self.evaluate(arrays, call.attributes)
        except DTypeError:
            # The op does not take float64, so run the plain kernel in the call's own dtypes.
            inputs = [copy_to_tensor(x, y.dtype) for x, y in zip(arrays, call.inputs, strict=True)]
            return self._run(inputs, call.attributes, plain=True)

    def reference(self, call: ResolvedCall, inputs: Sequence[Tensor]) -> Sequence[Array]:
        expected = call.flags.reference and self.expected(
            call, [to_reference_array(x) for x in inputs]
        )
        return expected or self._run(inputs, call.attributes, plain=False)


class _PluginGradients(GradientRules):
    """Computes an op's gradients by calling the gradient op that the plug-in declares for it."""

    def __init__(self, entry: _runtime.PluginOp, op: PluginOp) -> None:
        super().__init__(entry.inputs, [], joint=True)
        self._op = op
        self._inputs = entry.inputs
        # What the gradient op takes, and the input that each of its results is the gradient of
        # ("-" for none).
        self._sources = entry.gradient_inputs
        self._targets = entry.gradient_outputs
        self._slots |= {name: -1 - index for index, name in enumerate(entry.outputs)}
        self._grad_indices = {f"grad:{name}": index for index, name in enumerate(entry.outputs)}

    def saves(self, count: int) -> tuple[tuple[int, int], ...]:
        needed = [self._slots[name] for name in self._sources if name in self._slots]
        differentiable = [self._slots[name] for name in self._targets if name != "-"]
        return tuple((operand, index) for operand in differentiable for index in needed)

    def compute(
        self,
        call: ResolvedCall,
        grads: Sequence[Tensor | None],
        saved: dict[int, Tensor],
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        def source(name: str) -> Tensor:
            if name in self._slots:
                return saved[self._slots[name]]
            index = self._grad_indices[name]
            grad, layout = grads[index], call.outputs[index]
            return zeros(layout.shape, dtype=layout.dtype) if grad is None else grad

        if not any(wanted[self._slots[name]] for name in self._targets if name != "-"):
            return [None] * len(wanted)
        shared = {
            name: x for name, x in call.attributes.items() if name in self._op.attribute_types
        }
        results = self._op(*map(source, self._sources), **shared)
        results = results if isinstance(results, tuple) else (results,)
        gradients = dict(zip(self._targets, results, strict=True))
        for name, layout in zip(self._inputs, call.inputs, strict=True):
            if name in gradients and gradients[name].shape != layout.shape:
                raise PluginError(
                    f"{call.name}: {self._op.name} gives a gradient of shape "
                    f"{gradients[name].shape} for {name}, which has shape {layout.shape}. Correct "
                    "its shape rule."
                )
        return [gradients.get(name) for name in self._inputs]


def load_plugin(path: str | os.PathLike[str]) -> SimpleNamespace:
    """Load a shared library of custom ops, and return a namespace with the ops as attributes.

    The ops work eagerly, with gradients, in compiled functions and in saved models. Loading the
    same library again returns the same namespace. Loading runs the library's code, so load only
    libraries that you trust.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load_plugin: expected a path, got {path!r}. Pass a string or a Path.")
    with _load_lock:
        taken = [op.name for op in OP_TABLE.values() if isinstance(op, PythonOp)]
        entries = _runtime.load_plugin(os.fsencode(path), taken)
        if entries[0].plugin not in _loaded:
            ops = {op.label: op for op in map(PluginOp, entries)}
            for op in ops.values():
                if op.entry.gradient:
                    op.gradients = _PluginGradients(op.entry, ops[op.entry.gradient])
            _loaded[entries[0].plugin] = SimpleNamespace(**ops)
        return _loaded[entries[0].plugin]


def load_bundled(name: str) -> SimpleNamespace | None:
    """Load the plug-in `name` that ships with Tenon, or return None if there is none."""
    path = install_paths.LIBRARY.with_name(f"libtenon_{name if name.isalpha() else ''}.so")
    return load_plugin(path) if path.is_file() else None
