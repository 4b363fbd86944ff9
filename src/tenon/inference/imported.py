"""How `Predictor` runs an imported model: as one graph, as a few graphs, or node by node."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import threading
import warnings
from collections.abc import Callable, Collection
from typing import Self

from tenon import _runtime
from tenon.autograd.grad_mode import no_grad
from tenon.core.errors import ModelFileError, ShapeError, TenonError, TraceError
from tenon.core.tensor import Tensor
from tenon.core.tracing import user_stack_level
from tenon.dispatch.flags import override_flags
from tenon.graph.interpreter import bind_sizes
from tenon.graph.ir import Graph
from tenon.graph.tracing.garbage_collection import pause_collections
from tenon.importers.example_inputs import is_past_length
from tenon.importers.formats import FileFormat
from tenon.importers.model import ImportedModel, ModelInterface
from tenon.importers.registry import find_main_file, load_reader
from tenon.importers.tracing import trace_for_inputs, trace_without_data
from tenon.inference.engine import Engine, PredictorOptions
from tenon.inference.model_cache import CachedModel, CacheEntry

# After this many traces for particular inputs, further sizes run node by node.
_MAX_RETRACES = 8
# The number of combinations of optional inputs whose graphs are kept.
_MAX_VARIANTS = 8


def _is_valid_for(signature: Graph | None, inputs: list[Tensor]) -> bool:
    assert signature
    try:
        sizes = bind_sizes(signature, inputs)
        return all(size or is_past_length(name) for name, size in sizes.items())
    except (ShapeError, ZeroDivisionError):
        return False


@pause_collections()
def open_imported(
    source: str | bytes, front_end: FileFormat, options: PredictorOptions, weights_path: str = ""
) -> ImportedEngines:
    """Open a model of this front end, from the cache if it is there."""
    extra_paths = [os.path.abspath(weights_path)] if weights_path else []

    def read(source: str | bytes) -> ImportedModel:
        model = load_reader(front_end)(source, *extra_paths).with_outputs(options.outputs)
        model.check_signature()
        return model

    main_file = source if isinstance(source, bytes) else find_main_file(front_end, source)
    settings = front_end.name, extra_paths, sorted(options.disabled_passes), options.outputs
    cached = CachedModel(source, read, main_file, (*settings, options.precision))
    return ImportedEngines(cached, cached.interface, options)


class ImportedEngines:
    """The engines of an imported model. Inputs that none is valid for lead to a new trace."""

    def __init__(
        self, cached: CachedModel, interface: ModelInterface, options: PredictorOptions
    ) -> None:
        self.interface = interface
        self.inputs = {name: info.spec for name, info in interface.inputs.items()}
        self.outputs = {name: info.spec for name, info in interface.outputs.items()}
        self._cached = cached
        self._options = options
        self._variant = repr(interface.inputs)
        self._unused_entries = [e for e in cached.entries if e.variant == self._variant]
        self._engines: list[Engine] = []
        self._retraces = 0
        # Why the model cannot be traced, once that is known.
        self._trace_error: str | None = None
        self._has_warned = False
        # The engines for calls that give optional inputs, by the names of all their inputs.
        self._variants: dict[tuple[str, ...], ImportedEngines] = {}
        self._lock = threading.Lock()
        if engine := self._load_general_engine():
            for name, info in interface.outputs.items():
                if info.shape is None:
                    self.outputs[name] = engine.outputs[name]

    @property
    def _model(self) -> ImportedModel:
        return dataclasses.replace(self._cached.model, inputs=self.interface.inputs)

    def _load_general_engine(self) -> Engine | None:
        """The engine for the declared shapes. Without it, the first inputs decide the sizes."""
        if self._unused_entries:
            entry = max(self._unused_entries, key=lambda entry: entry.is_general)
            engine = self._add_from_cache(entry)
            return engine if entry.is_general else None
        with contextlib.suppress(TenonError, MemoryError):
            return self._add_traced(lambda: trace_without_data(self._model), is_general=True)
        return None

    def _add_from_cache(self, entry: CacheEntry) -> Engine | None:
        self._unused_entries = [other for other in self._unused_entries if other is not entry]
        if engine := entry.load(self._options):
            # Other threads read the list without the lock, so it is replaced and not changed.
            self._engines = [*self._engines, engine]
        return engine

    def _add_traced(self, trace: Callable[[], Graph], is_general: bool) -> Engine:
        engine = Engine.from_graph(trace(), self._options)
        if entry := self._cached.store(engine, self._variant, is_general):
            # This engine shares its weights with its graphs. One from the cache owns them, and so
            # keeps only their packed forms. Freeing this one first halves the peak memory.
            del engine
            _runtime.release_idle_memory()
            engine = entry.load(self._options) or Engine.from_graph(trace(), self._options)
        self._engines = [*self._engines, engine]
        return engine

    def values(self) -> list[str]:
        return self._model.value_names

    def with_interface(self, interface: ModelInterface) -> ImportedEngines:
        """The engines of the same model with other declared inputs."""
        return ImportedEngines(self._cached, interface, self._options)

    def with_inputs(self, names: Collection[str]) -> ImportedEngines:
        interface = self.interface.with_inputs(names)
        if interface is self.interface:
            return self
        key = tuple(interface.inputs)
        with self._lock:
            if key not in self._variants:
                if len(self._variants) == _MAX_VARIANTS:
                    oldest = next(iter(self._variants))
                    del self._variants[oldest]
                self._variants[key] = self.with_interface(interface)
            return self._variants[key]

    @pause_collections()
    def engine_for(self, inputs: list[Tensor], refused: Collection[Engine] = ()) -> Engine:
        """An engine, other than the `refused` ones, for these inputs. It is traced if need be."""
        self.interface.check_inputs(inputs)
        with self._lock:
            for known in self._engines:
                if known not in refused and _is_valid_for(known.signature, inputs):
                    return known
            for entry in self._unused_entries:
                is_valid = _is_valid_for(entry.signature, inputs)
                if is_valid and (engine := self._add_from_cache(entry)):
                    self._retraces += 1
                    return engine
            generalize = not self._engines
            try:
                engine = self._add_traced(
                    lambda: trace_for_inputs(self._model, inputs, generalize), is_general=False
                )
            except TraceError as error:
                self._trace_error = str(error)
                raise TraceError(f"{self.interface.name} cannot become a graph: {error}") from None
            self._retraces += 1
            return engine

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        """Run on an existing graph, or else on one more graph, or else node by node."""
        failure: TenonError | None = None
        candidates = self._find_candidates(inputs)
        for engine in candidates:
            try:
                return engine.run(inputs)
            except TenonError as error:
                self.interface.check_inputs(inputs)
                # Only a guard that fails, perhaps on a size from data, calls for another graph.
                if not isinstance(error, ShapeError):
                    raise
                failure = error
        if self._retraces < _MAX_RETRACES and not self._trace_error:
            try:
                return self.engine_for(inputs, refused=candidates).run(inputs)
            except (ShapeError, TraceError) as error:
                failure = error
            except ModelFileError as error:
                # The file has changed, so the graph's own error says the most.
                raise (failure or error) from None
        outputs = self._run_node_by_node(inputs)
        self._warn_of_fallback(failure)
        return outputs

    def _find_candidates(self, inputs: list[Tensor]) -> list[Engine]:
        engines = self._engines
        # The runtime checks its inputs faster than Python can. But it accepts 0 for a dynamic
        # dimension, which the trace may have taken to be at least 1.
        if len(engines) == 1 and all(x.numel() for x in inputs):
            return engines
        self.interface.check_inputs(inputs)
        return [engine for engine in engines if _is_valid_for(engine.signature, inputs)]

    def _warn_of_fallback(self, failure: TenonError | None) -> None:
        if self._has_warned:
            return
        self._has_warned = True
        if self._trace_error:
            reason = f"it cannot become a graph: {self._trace_error}"
        elif failure and self._retraces < _MAX_RETRACES:
            reason = f"its graph is not valid for these inputs: {failure}"
        else:
            reason = (
                f"it needs another graph for each size, and already has {_MAX_RETRACES} graphs. "
                "Pad the inputs to fewer sizes."
            )
        how = "node by node and not in bfloat16" if self._options.precision else "node by node"
        message = f"{self.interface.name} runs {how}, which is slower, because {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=user_stack_level())

    def _run_node_by_node(self, inputs: list[Tensor]) -> list[Tensor]:
        """This is right for every size, and an error from it names the node."""
        model = self._model
        threads, use_onednn = self._options.threads, self._options.use_onednn
        with no_grad(), override_flags(threads=threads, use_onednn=use_onednn, autocast=None):
            outputs = dict(zip(model.graph.outputs, model.run(inputs), strict=True))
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
