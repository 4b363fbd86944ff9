"""An imported model as a trainable `nn.Module`."""

from __future__ import annotations

from typing import Any

from tenon.core.conversion import asarray
from tenon.core.errors import ArgumentError
from tenon.core.tensor import Tensor
from tenon.graph.specs import Spec
from tenon.importers.model import ImportedModel
from tenon.nn.module import Module
from tenon.nn.parameter import Parameter


class _SharedModel:
    """Keeps `copy.deepcopy` of a module from copying the graph, which never changes."""

    def __init__(self, model: ImportedModel) -> None:
        self.model = model

    def __deepcopy__(self, memo: Any) -> _SharedModel:
        return self


class ImportedModule(Module):
    """Takes the model's inputs in order or by name, and returns its output or a tuple of several.

    `inputs` and `outputs` map each name to a `Spec`, as `tenon.export` takes them.
    """

    def __init__(self, model: ImportedModel) -> None:
        super().__init__()
        model.check_signature(allow_sequences=True)
        self._shared = _SharedModel(model)
        self.inputs: dict[str, Spec] = {name: info.spec for name, info in model.inputs.items()}
        self.outputs: dict[str, Spec] = {name: info.spec for name, info in model.outputs.items()}
        # For each of the model's weights, the submodule that holds it and its attribute there.
        self._weight_owners: list[tuple[Module, str]] = []
        for constant in model.weights:
            owner, name = self._make_owner(constant.name)
            if constant.role == "parameter":
                owner.register_parameter(name, Parameter(constant.tensor))
            else:
                owner.register_buffer(name, constant.tensor)
            self._weight_owners.append((owner, name))

    def _make_owner(self, path: str) -> tuple[Module, str]:
        """Make a submodule for each dot of a weight's name, so that `state_dict` keeps that name.

        A part of the name that is already an attribute gains a trailing underscore.
        """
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
        model = self._shared.model.with_input_count(len(args)).with_inputs(kwargs)
        names = list(model.inputs)
        keyword_names = names[len(args) :]
        if len(args) > len(names) or kwargs.keys() != set(keyword_names):
            raise ArgumentError(
                f"{model.name}: got {len(args)} inputs in order, and {list(kwargs)} by name. "
                f"Give {names}."
            )
        given = [*args, *(kwargs[name] for name in keyword_names)]
        inputs = [
            asarray(x) if info.is_tensor else x
            for x, info in zip(given, model.inputs.values(), strict=True)
        ]
        tensors: list[Tensor] = [getattr(owner, name) for owner, name in self._weight_owners]
        outputs = model.run(inputs, dict(zip(model.weights, tensors, strict=True)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __repr__(self) -> str:
        return f"ImportedModule({', '.join(self.inputs)} -> {', '.join(self.outputs)})"
