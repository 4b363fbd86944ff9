"""ONNX's standard `Backend` interface, through which its test suite runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tenon.autograd.grad_mode import no_grad
from tenon.core.errors import ArgumentError, DTypeError, ModelFileError
from tenon.importers.model import ImportedModel
from tenon.importers.values import EdgeValue
from tenon.onnx.element_types import STORAGE_DTYPES, numpy_dtype, tensor_from_array
from tenon.onnx.model import read_model
from tenon.onnx.op_table import MAX_OPSET


def _from_numpy(value: Any, name: str, element_type: str) -> EdgeValue:
    if value is None:
        return None
    if isinstance(value, list):
        return [_from_numpy(item, name, element_type) for item in value]
    array = np.asarray(value)
    if array.dtype != numpy_dtype(element_type):
        raise DTypeError(f"the input {name!r} is {array.dtype}. Convert it to {element_type}.")
    return tensor_from_array(array, element_type)


def _to_numpy(value: EdgeValue, element_type: str) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return [_to_numpy(item, element_type) for item in value]
    array = value.numpy()
    is_emulated = element_type in STORAGE_DTYPES
    return array.astype(numpy_dtype(element_type) if is_emulated else array.dtype)


class _PreparedModel(base.BackendRep):
    def __init__(self, model: ImportedModel) -> None:
        self.model = model

    def _bind(self, inputs: Any) -> tuple[ImportedModel, list[Any]]:
        """The model that takes a dict, a list or one array, and the arrays in its order."""
        if isinstance(inputs, Mapping):
            model = self.model.with_inputs(inputs)
            if inputs.keys() == model.inputs.keys():
                return model, [inputs[name] for name in model.inputs]
            given = str(list(inputs))
        else:
            arrays = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            model = self.model.with_input_count(len(arrays))
            if len(arrays) == len(model.inputs):
                return model, arrays
            given = f"{len(arrays)} values"
        raise ArgumentError(f"run: expected the inputs {list(self.model.inputs)}, got {given}.")

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        model, arrays = self._bind(inputs)
        values = [
            _from_numpy(array, name, info.element_type)
            for array, (name, info) in zip(arrays, model.inputs.items(), strict=True)
        ]
        model.check_inputs(values)
        with no_grad():
            outputs = model.run(values)
        names = model.graph.outputs
        types = [model.outputs[name].element_type for name in names]
        return base.namedtupledict("Outputs", names)(*map(_to_numpy, outputs, types))


class Backend(base.Backend):
    """Runs a model node by node, on NumPy arrays of ONNX's own types. `Predictor` is faster."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _PreparedModel:
        if not cls.supports_device(device):
            raise ArgumentError(f"prepare: the device is {device!r}. Use 'CPU'.")
        return _PreparedModel(read_model(model))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except (ModelFileError, ArgumentError):
            return False
        return True

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        input_infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        output_infos = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = kwargs.get("opset_version", min(MAX_OPSET, onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, input_infos, output_infos)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.run_model(onnx.shape_inference.infer_shapes(model), arrays, device)
