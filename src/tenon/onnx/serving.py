"""What `Predictor` runs for an ONNX file: a graph, more if sizes need them, or else its nodes."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Collection
from typing import Self

from tenon.autograd.modes import no_grad
from tenon.core.errors import ShapeError, TenonError, TraceError
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import changed_flags
from tenon.graph.interpreter import bind_sizes
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec
from tenon.inference.sources import Engine, Options
from tenon.onnx.model import Model
from tenon.onnx.tracing import trace_like, trace_open

_MOST_TRACES, _ATTEMPTS_AT_LOAD = 8, 4


def _holds(graph: Graph, inputs: list[Tensor]) -> bool:
    try:
        return 0 not in bind_sizes(graph, inputs).values()
    except (ShapeError, ZeroDivisionError):
        return False


class ServedModel:
    def __init__(self, source: str | Model, options: Options) -> None:
        model = source if isinstance(source, Model) else Model(source).giving(options.outputs)
        self._model, self._options = model, options
        self._variants: dict[tuple[str, ...], ServedModel] = {}
        self._model.check_ports()
        self.inputs = {name: port.spec for name, port in self._model.inputs.items()}
        self.outputs = {name: port.spec for name, port in self._model.outputs.items()}
        self._engines, self._traces, self._lock = list[Engine](), 0, threading.Lock()
        # If this fails, the first inputs will show which sizes the model takes.
        with contextlib.suppress(TenonError, MemoryError):
            self._engines = [Engine.of(trace_open(self._model, {}, _ATTEMPTS_AT_LOAD), options)]
            traced: dict[str, Spec] = self._engines[0].outputs
            ports = self._model.outputs.items()
            self.outputs |= {name: traced[name] for name, port in ports if port.shape is None}

    def values(self) -> list[str]:
        return self._model.values

    def with_inputs(self, names: Collection[str]) -> ServedModel:
        model = self._model.with_inputs(names)
        if model is self._model:
            return self
        with self._lock:
            key = tuple(model.inputs)
            if key not in self._variants:
                if len(self._variants) == _MOST_TRACES:
                    del self._variants[next(iter(self._variants))]
                self._variants[key] = ServedModel(model, self._options)
            return self._variants[key]

    def _known(self, inputs: list[Tensor]) -> Engine | None:
        return next((e for e in self._engines if _holds(e.graphs()[0], inputs)), None)

    def engine_for(self, inputs: list[Tensor]) -> Engine:
        self._model.check_inputs(inputs)
        with self._lock:
            if engine := self._known(inputs):
                return engine
            try:
                graph = trace_like(self._model, inputs)
            except TraceError as error:
                self._traces = _MOST_TRACES
                raise TraceError(f"{self._model.name} has no graph: {error}") from None
            self._traces += 1
            self._engines = [*self._engines, Engine.of(graph, self._options)]
            return self._engines[-1]

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        engines = self._engines
        # The runtime checks its inputs faster than Python can, but takes 0 for any open size.
        if len(engines) == 1 and all(x.numel() for x in inputs):
            with contextlib.suppress(TenonError):
                return engines[0].run(inputs)
        self._model.check_inputs(inputs)
        with contextlib.suppress(ShapeError, TraceError):
            engine = self._known(inputs)
            if engine or self._traces < _MOST_TRACES:
                return (engine or self.engine_for(inputs)).run(inputs)
        # This is right for every size, and an error from it names the node.
        threads, use_onednn, *_ = self._options
        with no_grad(), changed_flags(threads=threads, use_onednn=use_onednn, autocast=None):
            results = dict(zip(self._model.block.outputs, self._model.run(inputs), strict=True))
            return [x.clone().contiguous() for x in results.values()]

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin._engines = [engine.clone() for engine in self._engines]
        twin._variants = {key: x.clone() for key, x in list(self._variants.items())}
        return twin

    def release(self) -> None:
        for variant in list(self._variants.values()):
            variant.release()
        for engine in self._engines:
            engine.release()
