"""Serving a saved model from Python."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenon import _runtime
from tenon.core.arrays import Array
from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError, DTypeError, ModelFileError
from tenon.core.tensor import Tensor
from tenon.dispatch.call import empty_cache
from tenon.dispatch.flags import flags
from tenon.importers.formats import SAFETENSORS_FORMATS, FileFormat, detect_format
from tenon.importers.registry import find_reader
from tenon.inference.imported import ImportedSource
from tenon.inference.sources import Options, SavedModel, Source
from tenon.passes import validate_pass_names

# The C++ runtime reads these formats, or else says best what is wrong with the file.
_RUNTIME_FORMATS = (*SAFETENSORS_FORMATS, FileFormat.SPECIAL, FileFormat.UNKNOWN)


def _open_source(path: str, options: Options) -> Source:
    try:
        file_format = detect_format(path)
    except OSError:
        # The runtime reports a file that cannot be read.
        return SavedModel(path, options)
    if read := find_reader(path, file_format):
        return ImportedSource(read(path).with_outputs(options.outputs), options)
    if file_format not in _RUNTIME_FORMATS:
        raise ModelFileError(f"{path}: {file_format.mismatch('a model that Predictor can run')}")
    return SavedModel(path, options)


class Predictor:
    """Runs a `.tenon` or an ONNX file. Any number of threads may share one; a run releases the GIL.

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
        options = Options(
            chosen.threads, chosen.use_onednn, validate_pass_names(disabled_passes), outputs
        )
        self._source = _open_source(os.fsdecode(path), options)
        self.inputs, self.outputs = self._source.inputs, self._source.outputs

    @functools.cached_property
    def values(self) -> list[str]:
        """The names of the values on the way. A module's result has the module's path."""
        return self._source.values()

    def _bind(self, inputs: Mapping[str, Any]) -> tuple[Source, list[Tensor]]:
        """The source that takes these inputs, and the inputs as tensors in its order."""
        source = self._source
        if isinstance(inputs, Mapping) and len(inputs) > len(self.inputs):
            source = source.with_inputs(inputs)
        if not isinstance(inputs, Mapping) or inputs.keys() != source.inputs.keys():
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            expected = ", ".join(
                f"'{k}': {s.dtype.name}{list(s.shape)}" for k, s in self.inputs.items()
            )
            raise ArgumentError(f"run: got {given}. The model expects the inputs {{{expected}}}.")
        tensors = []
        for name, spec in source.inputs.items():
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
        return source, tensors

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """New NumPy arrays, in the order of `outputs`. The inputs are not copied or changed."""
        source, tensors = self._bind(inputs)
        results = source.run(tensors)
        return {name: x.numpy() for name, x in zip(self.outputs, results, strict=True)}

    def clone(self) -> Predictor:
        """A predictor with working memory of its own, which shares these weights."""
        twin = copy.copy(self)
        twin._source = self._source.clone()
        return twin

    def release_memory(self) -> None:
        """Give back the working memory, kernels and packed weights. The next run is slower."""
        self._source.release()
        empty_cache()
