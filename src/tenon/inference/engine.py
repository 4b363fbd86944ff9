"""The engine behind `Predictor`: one graph, loaded into the C++ runtime."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from tenon import _runtime
from tenon.core.dtypes import DTYPES
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import flags, override_flags
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec
from tenon.inference.kv_cache import KVCache
from tenon.inference.precision import in_mixed_precision
from tenon.inference.program import Program
from tenon.inference.session_pool import SessionPool, build_runtime_model, needs_interpreter
from tenon.passes import PASSES, optimize


class PredictorOptions(NamedTuple):
    threads: int
    use_onednn: bool
    disabled_passes: Collection[str]
    outputs: Sequence[str] | None
    precision: str | None = None

    @staticmethod
    def from_flags(threads: int | None, use_onednn: bool | None = None) -> PredictorOptions:
        """The default options. A setting that is None comes from the current `tenon.flags`."""
        with flags(threads=threads, use_onednn=use_onednn):
            resolved = _runtime.current_flags()
        return PredictorOptions(resolved.threads, resolved.use_onednn, (), None)


def _make_spec(dtype_code: int, shape: Sequence[int | str]) -> Spec:
    """Build a `Spec`. It cannot hold an expression, so such a size is named "varies"."""
    sizes = [size if isinstance(size, int) or size.isidentifier() else "varies" for size in shape]
    return Spec(sizes, DTYPES[dtype_code])


def _value_names(graph: Graph) -> list[str]:
    return [value.name for node in graph.nodes for value in node.outputs]


class Engine:
    """A model of the runtime, together with the Python graphs that it was made from.

    `graphs` returns the graph before the passes and the graph after them. It is a function because
    a normal run of a `.tenon` file needs neither, and decoding them is slow. `signature` is the
    graph's inputs and guards alone, which tell whether it is valid for given inputs.
    """

    def __init__(
        self,
        model: _runtime.Model,
        graphs: Callable[[], Sequence[Graph]],
        options: PredictorOptions,
        signature: Graph | None = None,
    ) -> None:
        self.signature = signature
        self.sessions = SessionPool(model)
        self._kv_cache = KVCache(model) if model.extensions else None
        self.graphs = graphs
        self.options = options
        # Mixed precision fuses values away, and a user may still ask for them by these names.
        self._value_names: list[str] = []
        self.inputs = {name: _make_spec(dtype, shape) for name, dtype, shape in model.inputs}
        self.outputs = {name: _make_spec(dtype, shape) for name, dtype, shape in model.outputs}

    @staticmethod
    def from_graph(original: Graph, options: PredictorOptions) -> Engine:
        value_names = _value_names(original)
        if options.precision:
            original = in_mixed_precision(original, options.disabled_passes)
        optimized = optimize(original, options.disabled_passes)
        model = build_runtime_model(optimized, options.threads, options.use_onednn)
        signature = Graph(original.inputs, {}, [], {}, guards=original.guards)
        engine = Engine(model, lambda: (original, optimized), options, signature)
        engine._value_names = value_names
        return engine

    def values(self) -> list[str]:
        return self._value_names or _value_names(self.graphs()[0])

    @functools.cached_property
    def _interpreted_program(self) -> Program:
        optimized = self.graphs()[1]
        return Program(optimized, disabled_passes=PASSES)

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        if not needs_interpreter():
            if self._kv_cache:
                return self._kv_cache.run(self.sessions, inputs)
            return self.sessions.run(inputs, row_major=True)
        self.sessions.validate(inputs)
        threads, use_onednn = self.options.threads, self.options.use_onednn
        with override_flags(threads=threads, use_onednn=use_onednn):
            outputs = self._interpreted_program.run(inputs, has_new_sizes=True)
            return [x.contiguous() for x in outputs]

    def clone(self) -> Engine:
        clone = copy.copy(self)
        clone.sessions = SessionPool(self.sessions.model)
        return clone

    def release(self) -> None:
        self.sessions.release()
        vars(self).pop("_interpreted_program", None)
