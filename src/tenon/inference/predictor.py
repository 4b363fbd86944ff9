"""`Predictor`, which serves a saved model from Python."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError, DTypeError, ModelFileError, describe_type
from tenon.core.tensor import Tensor
from tenon.dispatch.call import empty_cache
from tenon.graph.specs import Spec
from tenon.importers.formats import SAFETENSORS_FORMATS, FileFormat, detect_format
from tenon.importers.registry import find_front_end
from tenon.inference.engine import Engine, PredictorOptions
from tenon.inference.imported import ImportedEngines, open_imported
from tenon.inference.loading import load_engine
from tenon.inference.precision import resolve_precision
from tenon.inference.source import ModelSource
from tenon.io.model_file import read_user_metadata
from tenon.passes import validate_pass_names

# The C++ runtime reads these formats, and has the clearest errors for a bad file.
_RUNTIME_FORMATS = (*SAFETENSORS_FORMATS, FileFormat.SPECIAL, FileFormat.UNKNOWN)


def open_model(path: str | bytes, options: PredictorOptions) -> Engine | ImportedEngines:
    if isinstance(path, bytes):
        return open_imported(path, FileFormat.ONNX, options)
    try:
        file_format = detect_format(path)
    except OSError:
        # The runtime reports a file that cannot be read.
        return load_engine(path, options)
    if front_end := find_front_end(path, file_format):
        return open_imported(path, front_end, options)
    if file_format not in _RUNTIME_FORMATS:
        raise ModelFileError(f"{path}: {file_format.mismatch('a model that Predictor can run')}")
    return load_engine(path, options)


def _to_input_tensor(name: str, value: Any, spec: Spec) -> Tensor:
    """Arrays and tensors keep their dtype. Python numbers take the model's, if nothing is lost."""
    try:
        x = asarray(np.asarray(value) if isinstance(value, np.generic) else value)
    except DTypeError as error:
        raise DTypeError(f"the model expects '{name}' as {spec.dtype.name}: {error}") from None
    is_python_data = isinstance(value, list | tuple | int | float)
    if is_python_data and x.dtype.category <= spec.dtype.category:
        return asarray(value, spec.dtype)
    return x


def bind_inputs(
    model: Engine | ImportedEngines, inputs: Mapping[str, Any]
) -> tuple[Engine | ImportedEngines, list[Tensor]]:
    """The form of the model that takes these inputs, and the inputs as tensors in its order."""
    required = model.inputs
    is_mapping = isinstance(inputs, Mapping)
    # Only an imported model can have optional inputs.
    if is_mapping and len(inputs) > len(required) and isinstance(model, ImportedEngines):
        model = model.with_inputs(inputs)
    if not is_mapping or inputs.keys() != model.inputs.keys():
        actual = list(inputs) if is_mapping else describe_type(inputs)
        expected = ", ".join(
            f"'{name}': {spec.dtype.name}{list(spec.shape)}" for name, spec in required.items()
        )
        raise ArgumentError(f"run: got {actual}. The model expects the inputs {{{expected}}}.")
    tensors = [_to_input_tensor(name, inputs[name], spec) for name, spec in model.inputs.items()]
    return model, tensors


class Predictor:
    """Runs a `.tenon`, ONNX or Paddle model. Threads may share one, and a run releases the GIL.

    `outputs` chooses what `run` returns, among the model's outputs and its intermediate `values`.
    `disabled_passes` names passes of `PASSES` to skip. `threads` and `use_onednn` default to the
    current `tenon.flags`. `precision="bfloat16"` runs convolutions and linear layers in bfloat16,
    and None runs the model as it is stored.

    `path` may also be the bytes of an ONNX file. A pickled predictor holds its options and that
    path or those bytes, and loads the model again when it is unpickled.
    """

    inputs: dict[str, Spec]
    outputs: dict[str, Spec]

    def __init__(
        self,
        path: str | os.PathLike[str] | bytes,
        threads: int | None = None,
        use_onednn: bool | None = None,
        disabled_passes: Collection[str] = (),
        outputs: Sequence[str] | None = None,
        precision: str | None = None,
    ) -> None:
        options = PredictorOptions.from_flags(threads, use_onednn)
        options = options._replace(
            disabled_passes=validate_pass_names(disabled_passes),
            outputs=outputs,
            precision=resolve_precision(precision, options.use_onednn),
        )
        self._load(ModelSource(path), options)

    def _load(self, source: ModelSource, options: PredictorOptions) -> None:
        self._source = source
        self._options = options
        self._model = open_model(source.model, options)
        self.inputs = self._model.inputs
        self.outputs = self._model.outputs

    def __getstate__(self) -> tuple[ModelSource, PredictorOptions]:
        return self._source, self._options

    def __setstate__(self, state: tuple[ModelSource, PredictorOptions]) -> None:
        self._load(*state)

    def __copy__(self) -> Predictor:
        # By default a copy is made as a pickle is, which would load the model again.
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate

    @functools.cached_property
    def metadata(self) -> dict[str, str]:
        """The strings that were stored with the model, such as ONNX's `metadata_props`."""
        if isinstance(self._model, ImportedEngines):
            return dict(self._model.interface.metadata)
        return read_user_metadata(str(self._source.unchanged_path()))

    @functools.cached_property
    def values(self) -> list[str]:
        """The names of the intermediate values. A module's output is named by the module's path."""
        return self._model.values()

    def _bind_inputs(
        self, inputs: Mapping[str, Any]
    ) -> tuple[Engine | ImportedEngines, list[Tensor]]:
        return bind_inputs(self._model, inputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Run the model, and return new NumPy arrays. The inputs are neither copied nor changed."""
        model, tensors = self._bind_inputs(inputs)
        results = model.run(tensors)
        return {name: x.numpy() for name, x in zip(self.outputs, results, strict=True)}

    def clone(self) -> Predictor:
        """A predictor that shares these weights, and has working memory of its own."""
        clone = copy.copy(self)
        clone._model = self._model.clone()
        return clone

    def release_memory(self) -> None:
        """Free the working memory, the kernels and the packed weights. The next run is slower."""
        self._model.release()
        empty_cache()
