"""`InferenceSession`, which runs an ONNX model behind ONNX Runtime's Python interface."""

from __future__ import annotations

import dataclasses
import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenon.core.arrays import Array
from tenon.core.errors import ArgumentError
from tenon.importers.formats import FileFormat
from tenon.importers.model import ValueInfo
from tenon.inference.engine import PredictorOptions
from tenon.inference.imported import open_imported
from tenon.inference.predictor import bind_inputs
from tenon.inference.source import ModelSource
from tenon.onnx.session_options import CPU_PROVIDER, Providers, SessionOptions, check_providers


@dataclasses.dataclass
class NodeArg:
    """An input or an output. A dynamic dimension is its name in the file, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _emulated_dtype(info: ValueInfo) -> np.dtype[Any] | None:
    """The NumPy dtype of a value whose type Tenon stores in another, and None for other values."""
    if info.element_type in (info.dtype.name, "undefined"):
        return None
    # `element_types` loads ONNX's protobuf messages, which a cached model does not otherwise need.
    dtype: np.dtype[Any] = importlib.import_module("tenon.onnx.element_types").numpy_dtype(
        info.element_type
    )
    return dtype


def _to_storage(value: Any, info: ValueInfo | None) -> Any:
    """Unwrap an `OrtValue`, and widen an array of a type that Tenon stores in another."""
    if type(value).__name__ == "OrtValue":
        value = value.numpy()
    if info and isinstance(value, np.ndarray):
        dtype = _emulated_dtype(info)
        if dtype is not None and value.dtype == dtype:
            return value.astype(info.dtype.numpy)
    return value


def _from_storage(array: Array, info: ValueInfo) -> Array:
    dtype = _emulated_dtype(info)
    return array if dtype is None else array.astype(dtype)


class InferenceSession:
    """Runs an ONNX file, or its bytes, with the interface of ONNX Runtime's class of this name.

    `sess_options` may be Tenon's `SessionOptions` or ONNX Runtime's. `providers` must allow the
    CPU. `provider_options` and other keywords have no effect. Threads may share a session, and it
    can be pickled as a `Predictor` can.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        check_providers(providers)
        self._sess_options = sess_options or SessionOptions()
        if self._sess_options.optimized_model_filepath:
            raise ArgumentError(
                "InferenceSession: Tenon cannot write ONNX Runtime's optimised model. Leave "
                "optimized_model_filepath empty."
            )
        threads = self._sess_options.intra_op_num_threads
        options = PredictorOptions.from_flags(threads if threads > 0 else None)
        self._load(ModelSource(path_or_bytes), options)

    def _load(self, source: ModelSource, options: PredictorOptions) -> None:
        self._source = source
        self._options = options
        # Optimum reads these two attributes of ONNX Runtime's sessions.
        self._model_path = source.model if isinstance(source.model, str) else None
        self._model_bytes = source.model if isinstance(source.model, bytes) else None
        self._engines = open_imported(source.model, FileFormat.ONNX, options)
        self._model = model = self._engines.interface
        self._inputs = {fields[0]: NodeArg(*fields) for fields in model.details["inputs"]}
        self._outputs = [NodeArg(*fields) for fields in model.details["outputs"]]
        self._metadata = ModelMetadata(
            **model.details["model"], custom_metadata_map=dict(model.metadata)
        )

    def __getstate__(self) -> tuple[ModelSource, PredictorOptions]:
        return self._source, self._options

    def __setstate__(self, state: tuple[ModelSource, PredictorOptions]) -> None:
        self._load(*state)
        self._sess_options = SessionOptions(self._options.threads)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """Return the named outputs as new arrays, or all the outputs if no name is given."""
        model = self._model
        names = output_names or [output.name for output in self._outputs]
        if unknown := [name for name in names if name not in model.outputs]:
            raise ArgumentError(
                f"run: the model has no output {unknown[0]!r}. Use a list of {list(model.outputs)}."
            )
        if isinstance(input_feed, Mapping):
            infos = {**model.inputs, **model.optional_inputs}
            input_feed = {name: _to_storage(x, infos.get(name)) for name, x in input_feed.items()}
        engines, tensors = bind_inputs(self._engines, input_feed)
        results = dict(zip(model.outputs, engines.run(tensors), strict=True))
        return [_from_storage(results[name].numpy(), model.outputs[name]) for name in names]

    def get_inputs(self) -> list[NodeArg]:
        return [self._inputs[name] for name in self._model.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default value."""
        return [self._inputs[name] for name in self._model.optional_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        check_providers(providers)

    def disable_fallback(self) -> None:
        """This has no effect, since there is only one provider."""

    enable_fallback = disable_fallback
