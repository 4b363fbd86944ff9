"""Ops from compiled plug-ins. `<tenon/plugin.h>` describes the other side."""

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
from tenon.core import dtypes, installed, symbols
from tenon.core.arrays import Array, array_of, tensor_from, tensor_on
from tenon.core.errors import ArgumentError, DTypeError, PluginError
from tenon.core.layout import Layout, dense
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.gradients import Gradients
from tenon.dispatch.primitive import evaluate_decomposition, exact_values
from tenon.ops import zeros
from tenon.ops.added import AddedOp, taken_names

_INTEGER, _REAL, _TEXT, _INTEGERS, _REALS, _SIZE = range(6)
_ANNOTATIONS = ("int", "float", "str", "Ints", "Sequence[float]", "int")

_loaded: dict[str, SimpleNamespace] = {}
_loading = threading.Lock()


def _plain(name: str, kind: int, value: Any) -> Any:
    """An attribute as the plug-in reads it. Only a size may go on following a symbol."""
    if kind == _TEXT and not isinstance(value, str):
        raise ArgumentError(f"argument '{name}' is {value!r}. Give a string.")
    if kind == _REALS:
        items = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(items, list | tuple) or not all(
            isinstance(item, numbers.Real) for item in items
        ):
            raise ArgumentError(f"argument '{name}' is {value!r}. Give a list of numbers.")
        return tuple(map(float, items))
    if kind in (_INTEGER, _INTEGERS, _SIZE):
        items = value if kind == _INTEGERS else [value]
        if not all(-(2**63) <= symbols.hint(item) < 2**63 for item in items):
            raise ArgumentError(f"argument '{name}' does not fit 64 bits. Use a smaller integer.")
    if kind == _INTEGERS:
        return tuple(map(operator.index, value))
    return float(value) if kind == _REAL else operator.index(value) if kind == _INTEGER else value


class PluginOp(AddedOp):
    """An op whose rule and kernel are a plug-in's. Its reference is the plug-in's plain kernel."""

    # A function of Tenon's ops that takes the plain kernel's place.
    decomposition: Callable[..., Any] | None = None

    def __init__(self, entry: _runtime.PluginOp) -> None:
        Parameter = inspect.Parameter
        by_place, by_name = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
        parameters = [Parameter(name, by_place, annotation="Tensor") for name in entry.inputs]
        for name, kind, default in entry.attributes:
            default = Parameter.empty if default is None else default
            annotation = _ANNOTATIONS[kind]
            parameters.append(Parameter(name, by_name, default=default, annotation=annotation))
        super().__init__(entry.name, parameters, self._layouts)
        self.entry, self.plugin, self.version = entry, entry.plugin, entry.version
        self.kinds = {name: kind for name, kind, _ in entry.attributes}
        self.defaults = {name: value for name, _, value in entry.attributes if value is not None}
        self.__doc__ = f"Gives {', '.join(entry.outputs)}. From the plug-in {entry.plugin}."

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = super().bind(args, kwargs)
        return given | {name: _plain(name, kind, given[name]) for name, kind in self.kinds.items()}

    def _layouts(self, /, *inputs: Layout, **attributes: Any) -> tuple[Layout, ...]:
        attributes = self.defaults | attributes
        sizes = {name: attributes.pop(name) for name, kind in self.kinds.items() if kind == _SIZE}
        given = [(x.dtype.code, x.shape) for x in inputs]
        outputs = self.entry.infer(given, attributes, sizes, symbols.least, symbols.most)
        return tuple(dense(dtypes.DTYPES[code], shape) for code, shape in outputs)

    def _run(
        self, inputs: Sequence[Tensor], attributes: dict[str, Any], plain: bool
    ) -> list[Array]:
        layouts = self._layouts(*(x._layout for x in inputs), **attributes)
        outputs = [_runtime.allocate(layout) for layout in layouts]
        if any(layout.numel for layout in layouts):
            self.entry.run(inputs, outputs, attributes, _runtime.current_flags().threads, plain)
        return [array_of(x) for x in outputs]

    def evaluate(self, arrays: Sequence[Array], attributes: dict[str, Any]) -> Sequence[Array]:
        return self._run([tensor_on(x) for x in arrays], attributes, self.entry.has_plain_kernel)

    def expected(self, call: Call, arrays: Sequence[Array]) -> Sequence[Array] | None:
        if function := self.decomposition:
            return evaluate_decomposition(function, arrays, call.attributes)
        if not self.entry.has_plain_kernel:
            return None
        try:
            return self.evaluate(arrays, call.attributes)
        except DTypeError:
            # The op does not take float64.
            inputs = [tensor_from(x, y.dtype) for x, y in zip(arrays, call.inputs, strict=True)]
            return self._run(inputs, call.attributes, plain=True)

    def reference(self, call: Call, inputs: Sequence[Tensor]) -> Sequence[Array]:
        expected = call.flags.reference and self.expected(call, [exact_values(x) for x in inputs])
        return expected or self._run(inputs, call.attributes, plain=False)


class _GradientOp(Gradients):
    """The gradient that a plug-in's table describes."""

    def __init__(self, entry: _runtime.PluginOp, op: PluginOp) -> None:
        super().__init__(entry.inputs, [], joint=True)
        self._op, self._inputs = op, entry.inputs
        self._sources, self._targets = entry.gradient_inputs, entry.gradient_outputs
        self._places |= {name: -1 - index for index, name in enumerate(entry.outputs)}
        self._arrivals = {f"grad:{name}": index for index, name in enumerate(entry.outputs)}

    def saves(self, count: int) -> tuple[tuple[int, int], ...]:
        read = [self._places[name] for name in self._sources if name in self._places]
        given = [self._places[name] for name in self._targets if name != "-"]
        return tuple((operand, place) for operand in given for place in read)

    def compute(
        self,
        call: Call,
        grads: Sequence[Tensor | None],
        saved: dict[int, Tensor],
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        def source(name: str) -> Tensor:
            if name in self._places:
                return saved[self._places[name]]
            grad, layout = grads[self._arrivals[name]], call.outputs[self._arrivals[name]]
            return zeros(layout.shape, dtype=layout.dtype) if grad is None else grad

        if not any(wanted[self._places[name]] for name in self._targets if name != "-"):
            return [None] * len(wanted)
        shared = {name: x for name, x in call.attributes.items() if name in self._op.kinds}
        results = self._op(*map(source, self._sources), **shared)
        results = results if isinstance(results, tuple) else (results,)
        given = dict(zip(self._targets, results, strict=True))
        for name, layout in zip(self._inputs, call.inputs, strict=True):
            if name in given and given[name].shape != layout.shape:
                raise PluginError(
                    f"{call.name}: {self._op.name} gives a gradient of shape {given[name].shape} "
                    f"for {name}, of shape {layout.shape}. Correct its shape rule."
                )
        return [given.get(name) for name in self._inputs]


def load_plugin(path: str | os.PathLike[str]) -> SimpleNamespace:
    """Load a shared library of ops, and return a namespace that has them by name.

    They work eagerly, with gradients, in compiled functions and in saved models. Loading the same
    library again returns the same namespace. It runs the library's code: load only what you trust.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load_plugin: the path is {path!r}. Give a string or a Path.")
    with _loading:
        taken = taken_names(exempt=lambda op: isinstance(op, PluginOp))
        entries = _runtime.load_plugin(os.fsencode(path), sorted(taken))
        if entries[0].plugin not in _loaded:
            ops = {entry.name: PluginOp(entry) for entry in entries}
            for entry in entries:
                if entry.gradient:
                    ops[entry.name].gradients = _GradientOp(entry, ops[entry.gradient])
            _loaded[entries[0].plugin] = SimpleNamespace(**ops)
        return _loaded[entries[0].plugin]


def load_bundled(name: str) -> SimpleNamespace | None:
    """The ops of a plug-in that Tenon ships, if it ships one of that name."""
    path = installed.LIBRARY.with_name(f"libtenon_{name if name.isalpha() else ''}.so")
    return load_plugin(path) if path.is_file() else None
