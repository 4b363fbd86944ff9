"""Serving a saved model from Python."""

from __future__ import annotations

import copy
import difflib
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.core.arrays import Array
from tenon.core.conversion import asarray
from tenon.core.dtypes import DTYPES
from tenon.core.errors import ArgumentError, DTypeError, ModelFileError
from tenon.core.tensor import Tensor
from tenon.dispatch.call import empty_cache
from tenon.dispatch.flags import changed_flags, flags
from tenon.graph.encoding import decode
from tenon.graph.ir import Graph
from tenon.graph.specs import Spec
from tenon.inference.program import Program
from tenon.inference.sessions import Sessions, model_of, needs_interpreter
from tenon.io.model_file import OPTIMIZED, PLAIN, read_parts
from tenon.passes import PASSES, checked_names, optimize


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _spec(dtype: int, shape: Sequence[int | str]) -> Spec:
    sizes = [n if isinstance(n, int) or n.isidentifier() else "varies" for n in shape]
    return Spec(sizes, DTYPES[dtype])


class Predictor:
    """Runs a `.tenon` file. Any number of threads may share one; a run releases the GIL.

    `outputs` chooses what `run` returns, among the model's outputs and its `values`.
    `disabled_passes` names some of `PASSES`. `threads` and `use_onednn` default to the flags.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        threads: int | None = None,
        use_onednn: bool | None = None,
        disabled_passes: Collection[str] = (),
        outputs: Sequence[str] | None = None,
    ) -> None:
        with flags(threads=threads, use_onednn=use_onednn):
            chosen = _runtime.current_flags()
        self._path, self._settings = os.fsdecode(path), (chosen.threads, chosen.use_onednn)
        disabled = checked_names(disabled_passes)
        model = _runtime.Model.load(os.fsencode(path), *self._settings)
        self._source, self._stamp = os.path.abspath(self._path), _stamp(self._path)
        self._custom: Graph | None = None
        if disabled or outputs is not None:
            del model
            self._custom = optimize(self._asking_for(outputs), disabled)
            model = model_of(self._custom, *self._settings)
        self._sessions = Sessions(model)
        self.inputs = {name: _spec(*type_) for name, *type_ in model.inputs}  # type: ignore[arg-type]
        self.outputs = {name: _spec(*type_) for name, *type_ in model.outputs}  # type: ignore[arg-type]

    def _graphs(self, *keys: str) -> list[Graph]:
        if _stamp(self._source) != self._stamp:
            raise ModelFileError(f"{self._path}: the file changed after loading. Load it again.")
        tensors, metadata = read_parts(self._source)
        try:
            for key in keys:
                # The runtime checks the form of what Python is about to read.
                _runtime.Model(metadata[key], tensors, *self._settings)
            return [decode(metadata[key], tensors) for key in keys]
        except (ModelFileError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise ModelFileError(
                f"{self._path}: its graph is damaged ({error}). Export it again."
            ) from None

    def _asking_for(self, names: Sequence[str] | None) -> Graph:
        (graph,) = self._graphs(PLAIN)
        if names is None:
            return graph
        names = [names] if isinstance(names, str) else list(names)
        known = {value.name: value for value in graph.values} | dict(graph.outputs)
        for name in names or [""]:
            if name not in known:
                close = difflib.get_close_matches(str(name), known) or list(graph.outputs)
                raise ArgumentError(
                    f"{self._path}: the model has no value {name!r}. Use one of {close}, or see "
                    "Predictor.values for all."
                )
        return graph.replace(outputs={name: known[name] for name in names})

    @functools.cached_property
    def values(self) -> list[str]:
        """The names of the values on the way. A module's result has the module's path."""
        return [value.name for node in self._graphs(PLAIN)[0].nodes for value in node.outputs]

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self._custom or self._graphs(OPTIMIZED)[0], disabled_passes=PASSES)

    def _tensors(self, inputs: Mapping[str, Any]) -> list[Tensor]:
        if not isinstance(inputs, Mapping) or inputs.keys() != self.inputs.keys():
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            expected = ", ".join(
                f"'{k}': {s.dtype.name}{list(s.shape)}" for k, s in self.inputs.items()
            )
            raise ArgumentError(f"run: got {given}. The model expects the inputs {{{expected}}}.")
        tensors = []
        for name, spec in self.inputs.items():
            value = inputs[name]
            try:
                x = asarray(np.asarray(value) if isinstance(value, np.generic) else value)
            except DTypeError as error:
                raise DTypeError(
                    f"the model expects '{name}' as {spec.dtype.name}: {error}"
                ) from None
            is_plain = isinstance(value, list | tuple | int | float)
            tensors.append(
                asarray(value, spec.dtype)
                if is_plain and x.dtype.category <= spec.dtype.category
                else x
            )
        return tensors

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """New NumPy arrays, in the order of `outputs`. The inputs are not copied or changed."""
        tensors = self._tensors(inputs)
        if needs_interpreter():
            self._sessions.check(tensors)
            with changed_flags(threads=self._settings[0], use_onednn=self._settings[1]):
                results = [x.contiguous() for x in self._program.run(tensors)]
        else:
            results = self._sessions.run(tensors, row_major=True)
        return {name: x.numpy() for name, x in zip(self.outputs, results, strict=True)}

    def clone(self) -> Predictor:
        """A predictor with working memory of its own, which shares these weights."""
        twin = copy.copy(self)
        twin._sessions = Sessions(self._sessions.model)
        return twin

    def release_memory(self) -> None:
        """Give back the working memory, kernels and packed weights. The next run is slower."""
        self._sessions.release()
        vars(self).pop("_program", None)
        empty_cache()
