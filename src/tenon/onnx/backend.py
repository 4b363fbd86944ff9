"""ONNX's own interface to an engine, through which its test suite runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tenon.autograd.modes import no_grad
from tenon.core.errors import ArgumentError, DTypeError, ModelFileError
from tenon.onnx import elements
from tenon.onnx.model import Model
from tenon.onnx.table import NEWEST_OPSET
from tenon.onnx.values import Value


def _imported(value: Any, name: str, element: str) -> Value:
    if value is None or isinstance(value, list):
        return value and [_imported(item, name, element) for item in value]
    array = np.asarray(value)
    if array.dtype != elements.numpy_dtype(element):
        raise DTypeError(f"the input {name!r} is {array.dtype}. Convert it to {element}.")
    return elements.tensor_of(array, element)


def _exported(value: Value, element: str) -> Any:
    if value is None or isinstance(value, list):
        return value and [_exported(item, element) for item in value]
    array = value.numpy()
    return array.astype(
        elements.numpy_dtype(element) if element in elements.CARRIERS else array.dtype
    )


class _Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        inputs = [inputs] if isinstance(inputs, np.ndarray) else inputs
        if isinstance(inputs, Mapping):
            model = self.model.with_inputs(inputs)
        else:
            inputs = list(inputs)
            model = self.model.with_input_count(len(inputs))
        ports = model.inputs
        if isinstance(inputs, Mapping):
            inputs = [inputs[name] for name in ports] if inputs.keys() == ports.keys() else []
        if len(inputs) != len(ports):
            raise ArgumentError(f"run: the inputs are not the model's. Give {list(ports)}.")
        given = [
            _imported(x, name, ports[name].element) for x, name in zip(inputs, ports, strict=True)
        ]
        model.check_inputs(given)
        with no_grad():
            results = model.run(given)
        names, outputs = self.model.block.outputs, self.model.outputs
        arrays = [_exported(x, outputs[n].element) for x, n in zip(results, names, strict=True)]
        return base.namedtupledict("Outputs", names)(*arrays)


class Backend(base.Backend):
    """Runs a model node by node, on NumPy arrays of ONNX's own types. `Predictor` is faster."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> _Prepared:
        if not cls.supports_device(device):
            raise ArgumentError(f"prepare: the device is {device!r}. Use 'CPU'.")
        return _Prepared(Model(model))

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
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = kwargs.get("opset_version", min(NEWEST_OPSET, onnx.defs.onnx_opset_version()))
        graph = helper.make_graph([node], node.op_type, ports, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.run_model(onnx.shape_inference.infer_shapes(model), arrays, device)
