"""How `Predictor` runs an imported model: as one graph, as a few graphs, or node by node."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Collection
from typing import Self

from tenon.autograd.grad_mode import no_grad
from tenon.core.errors import ShapeError, TenonError, TraceError
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import override_flags
from tenon.graph.interpreter import bind_sizes
from tenon.graph.ir import Graph
from tenon.importers.model import ImportedModel
from tenon.importers.tracing import trace_declared_shapes, trace_for_inputs
from tenon.inference.engine import Engine, PredictorOptions

# After this many traces for particular inputs, further sizes run node by node.
_MAX_RETRACES = 8
_MAX_ATTEMPTS_AT_LOAD = 4
# The number of combinations of optional inputs whose graphs are kept.
_MAX_VARIANTS = 8


def _is_valid_for(graph: Graph, inputs: list[Tensor]) -> bool:
    try:
        return 0 not in bind_sizes(graph, inputs).values()
    except (ShapeError, ZeroDivisionError):
        return False


class ImportedEngines:
    """The engines of an imported model. Inputs that none is valid for lead to a new trace."""

    def __init__(self, model: ImportedModel, options: PredictorOptions) -> None:
        model.check_signature()
        self._model = model
        self._options = options
        self.inputs = {name: info.spec for name, info in model.inputs.items()}
        self.outputs = {name: info.spec for name, info in model.outputs.items()}
        self.metadata = model.metadata
        self._engines: list[Engine] = []
        self._retraces = 0
        # The engines for calls that give optional inputs, by the names of all their inputs.
        self._variants: dict[tuple[str, ...], ImportedEngines] = {}
        self._lock = threading.Lock()
        # If this fails, the first inputs will show which sizes the model takes.
        with contextlib.suppress(TenonError, MemoryError):
            engine = Engine.from_graph(
                trace_declared_shapes(model, {}, _MAX_ATTEMPTS_AT_LOAD), options
            )
            self._engines = [engine]
            for name, info in model.outputs.items():
                if info.shape is None:
                    self.outputs[name] = engine.outputs[name]

    def values(self) -> list[str]:
        return self._model.value_names

    def with_inputs(self, names: Collection[str]) -> ImportedEngines:
        model = self._model.with_inputs(names)
        if model is self._model:
            return self
        key = tuple(model.inputs)
        with self._lock:
            if key not in self._variants:
                if len(self._variants) == _MAX_VARIANTS:
                    oldest = next(iter(self._variants))
                    del self._variants[oldest]
                self._variants[key] = ImportedEngines(model, self._options)
            return self._variants[key]

    def _find_engine(self, inputs: list[Tensor]) -> Engine | None:
        for engine in self._engines:
            if _is_valid_for(engine.graphs()[0], inputs):
                return engine
        return None

    def engine_for(self, inputs: list[Tensor]) -> Engine:
        """An engine whose graph is valid for these inputs. It is traced if there is none."""
        self._model.check_inputs(inputs)
        with self._lock:
            if engine := self._find_engine(inputs):
                return engine
            try:
                graph = trace_for_inputs(self._model, inputs)
            except TraceError as error:
                self._retraces = _MAX_RETRACES
                raise TraceError(f"{self._model.name} cannot become a graph: {error}") from None
            self._retraces += 1
            # Other threads read the list without the lock, so it is replaced and not changed.
            self._engines = [*self._engines, Engine.from_graph(graph, self._options)]
            return self._engines[-1]

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        engines = self._engines
        # The runtime checks its inputs faster than Python can. But it accepts 0 for a dynamic
        # dimension, which the trace took to be at least 1.
        if len(engines) == 1 and all(x.numel() for x in inputs):
            with contextlib.suppress(TenonError):
                return engines[0].run(inputs)
        self._model.check_inputs(inputs)
        with contextlib.suppress(ShapeError, TraceError):
            engine = self._find_engine(inputs)
            if engine or self._retraces < _MAX_RETRACES:
                return (engine or self.engine_for(inputs)).run(inputs)
        return self._run_node_by_node(inputs)

    def _run_node_by_node(self, inputs: list[Tensor]) -> list[Tensor]:
        """This is right for every size, and an error from it names the node."""
        threads, use_onednn = self._options.threads, self._options.use_onednn
        with no_grad(), override_flags(threads=threads, use_onednn=use_onednn, autocast=None):
            outputs = dict(zip(self._model.graph.outputs, self._model.run(inputs), strict=True))
            return [x.clone().contiguous() for x in outputs.values()]

    def clone(self) -> Self:
        clone = copy.copy(self)
        clone._engines = [engine.clone() for engine in self._engines]
        clone._variants = {key: other.clone() for key, other in list(self._variants.items())}
        return clone

    def release(self) -> None:
        for variant in list(self._variants.values()):
            variant.release()
        for engine in self._engines:
            engine.release()
