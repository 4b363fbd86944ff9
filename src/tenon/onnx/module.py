"""An ONNX model as a module that trains."""

from __future__ import annotations

import os
from typing import Any

import onnx

from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.graph.specs import Spec
from tenon.nn.module import Module
from tenon.nn.parameter import Parameter
from tenon.onnx.model import Model


class ImportedModule(Module):
    """Takes the model's inputs, in order or by name. Gives its output, or a tuple of several.

    `inputs` and `outputs` have a `Spec` for each, by name, as `tenon.export` takes them.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = _Shared(model)
        self.inputs: dict[str, Spec] = {name: port.spec for name, port in model.inputs.items()}
        self.outputs: dict[str, Spec] = {name: port.spec for name, port in model.outputs.items()}
        self._places: list[tuple[Module, str]] = []
        for constant in model.weights:
            owner, name = self._place(constant.name)
            if constant.role == "parameter":
                owner.register_parameter(name, Parameter(constant.tensor))
            else:
                owner.register_buffer(name, constant.tensor)
            self._places.append((owner, name))

    def _place(self, path: str) -> tuple[Module, str]:
        """Dots make modules, so that a weight keeps its name. One that is taken gains a `_`."""
        owner: Module = self
        *parents, name = (part or "_" for part in path.split("."))
        for part in parents:
            while hasattr(owner, part) and part not in owner._modules:
                part += "_"
            if part not in owner._modules:
                owner.add_module(part, Module())
            owner = owner._modules[part]
        while hasattr(owner, name):
            name += "_"
        return owner, name

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        model = self._model.model.with_input_count(len(args)).with_inputs(kwargs)
        names = list(model.inputs)
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            raise ArgumentError(
                f"{model.name}: got {len(args)} inputs in order, and {list(kwargs)} by name. "
                f"Give {names}."
            )
        given = [*args, *(kwargs[name] for name in names[len(args) :])]
        ports = model.inputs.values()
        inputs = [asarray(x) if port.is_tensor else x for x, port in zip(given, ports, strict=True)]
        tensors: list[Tensor] = [getattr(owner, name) for owner, name in self._places]
        results = model.run(inputs, dict(zip(model.weights, tensors, strict=True)))
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        return f"ImportedModule({', '.join(self.inputs)} -> {', '.join(self.outputs)})"


class _Shared:
    """The nodes never change, so copies of a module share them."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __deepcopy__(self, memo: Any) -> _Shared:
        return self


def load(
    model: str | os.PathLike[str] | onnx.ModelProto, outputs: list[str] | None = None
) -> ImportedModule:
    """A module that computes an ONNX model, and whose parameters are the model's weights.

    `outputs` names the values that it returns, which may be any in the graph.
    """
    imported = Model(model).giving(outputs)
    imported.check_ports(allow_sequences=True)
    return ImportedModule(imported).eval()
