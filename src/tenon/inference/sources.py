"""Where a predictor's graphs come from, and a graph that is ready to run."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, Protocol, Self

from tenon import _runtime
from tenon.core.dtypes import DTYPES
from tenon.core.errors import ModelFileError
from tenon.core.tensor import Tensor
from tenon.dispatch.flags import changed_flags
from tenon.graph.encoding import decode
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec
from tenon.importers.model import check_value_names
from tenon.inference.program import Program
from tenon.inference.sessions import Sessions, model_of, needs_interpreter
from tenon.io.model_file import FORMAT, OPTIMIZED, PLAIN, read_parts
from tenon.passes import PASSES, optimize


class Options(NamedTuple):
    threads: int
    use_onednn: bool
    disabled_passes: Collection[str]
    outputs: Sequence[str] | None


def _spec(dtype: int, shape: Sequence[int | str]) -> Spec:
    sizes = [n if isinstance(n, int) or n.isidentifier() else "varies" for n in shape]
    return Spec(sizes, DTYPES[dtype])


class Engine:
    """A model of the runtime. `graphs` gives its graph before the passes, and after them."""

    def __init__(
        self, model: _runtime.Model, graphs: Callable[[], Sequence[Graph]], options: Options
    ) -> None:
        self.sessions, self.graphs, self.options = Sessions(model), graphs, options
        self.inputs = {name: _spec(dtype, shape) for name, dtype, shape in model.inputs}
        self.outputs = {name: _spec(dtype, shape) for name, dtype, shape in model.outputs}

    @staticmethod
    def of(plain: Graph, options: Options) -> Engine:
        graph = optimize(plain, options.disabled_passes)
        model = model_of(graph, options.threads, options.use_onednn)
        return Engine(model, lambda: (plain, graph), options)

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self.graphs()[1], disabled_passes=PASSES)

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        if not needs_interpreter():
            return self.sessions.run(inputs, row_major=True)
        self.sessions.check(inputs)
        with changed_flags(threads=self.options.threads, use_onednn=self.options.use_onednn):
            return [x.contiguous() for x in self._program.run(inputs)]

    def clone(self) -> Engine:
        twin = copy.copy(self)
        twin.sessions = Sessions(self.sessions.model)
        return twin

    def release(self) -> None:
        self.sessions.release()
        vars(self).pop("_program", None)


class Source(Protocol):
    """A model's file, opened with a path and `Options`."""

    inputs: dict[str, Spec]
    outputs: dict[str, Spec]

    def with_inputs(self, names: Collection[str]) -> Source:
        """The source to run when the caller gives these inputs, some of which may be optional."""

    def values(self) -> list[str]: ...
    def engine_for(self, inputs: list[Tensor]) -> Engine: ...
    def run(self, inputs: list[Tensor]) -> list[Tensor]: ...
    def clone(self) -> Self: ...
    def release(self) -> None: ...


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


class _File:
    """Reads the graphs of a `.tenon` file into Python, which few uses need."""

    def __init__(self, path: str, options: Options) -> None:
        self._name, self._path, self._settings = path, os.path.abspath(path), options[:2]
        self._stamp = _stamp(path)

    def graphs(self, *keys: str) -> list[Graph]:
        if _stamp(self._path) != self._stamp:
            raise ModelFileError(f"{self._name}: the file changed after loading. Load it again.")
        tensors, metadata = read_parts(self._path)
        with self.blamed():
            if metadata["tenon.format"] != str(FORMAT):
                raise ValueError("its format is unknown")
            for key in keys:
                # The runtime checks the form of what Python is about to read.
                _runtime.Model(metadata[key], tensors, *self._settings)
            return [decode(metadata[key], tensors) for key in keys]

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """For work on its graphs, whose nodes nothing holds to their ops before the first run."""
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelFileError(
                f"{self._name}: its graph is damaged ({error}). Export it again."
            ) from None


class SavedModel:
    def __init__(self, path: str, options: Options) -> None:
        load = functools.partial(_runtime.Model.load, os.fsencode(path), *options[:2])
        if not options.disabled_passes and options.outputs is None:
            model, self._file = load(), _File(path, options)
            graphs = functools.partial(self._file.graphs, PLAIN, OPTIMIZED)
            self._engine = Engine(model, graphs, options)
        else:
            try:
                self._file = _File(path, options)
                (graph,) = self._file.graphs(PLAIN)
            except OSError:
                # The runtime says best what is wrong with a file.
                load()
                raise
            known = {**graph.outputs, **{v.name: v for v in graph.values}, **graph.outputs}
            names = list(graph.outputs) if options.outputs is None else options.outputs
            outputs = {name: known[name] for name in check_value_names(path, names, list(known))}
            with self._file.blamed():
                self._engine = Engine.of(graph.replace(outputs=outputs), options)
        self.inputs, self.outputs = self._engine.inputs, self._engine.outputs

    def with_inputs(self, names: Collection[str]) -> Self:
        return self

    def values(self) -> list[str]:
        return [value.name for node in self._file.graphs(PLAIN)[0].nodes for value in node.outputs]

    def engine_for(self, inputs: list[Tensor]) -> Engine:
        return self._engine

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        return self._engine.run(inputs)

    def clone(self) -> Self:
        twin = copy.copy(self)
        twin._engine = self._engine.clone()
        return twin

    def release(self) -> None:
        self._engine.release()
