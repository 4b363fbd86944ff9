"""The base class of custom ops, which users write in Python or load from plug-ins."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from tenon import _runtime
from tenon.core.errors import ArgumentError, AutogradError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch import operands
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.gradients import GradientRules
from tenon.dispatch.op import OP_TABLE, Op
from tenon.dispatch.primitive import LayoutRule, Primitive
from tenon.dispatch.tape import needs_grad

# Sets custom ops apart from built-in ones, so that a release may add an op whose name users have.
_PREFIX = "custom."


class CustomOp(Primitive[Any]):
    """A custom op. Its key in the op table is private, so no public function is derived from it.

    Its operands keep their own dtypes (they are not promoted), and its outputs are row-major.
    """

    def __init__(
        self, name: str, parameters: Sequence[inspect.Parameter], rule: LayoutRule
    ) -> None:
        def stub() -> None:
            """Carries the op's name and signature, which the op table reads from a function."""

        stub.__name__ = custom_op_key(name)
        stub.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        stub.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": "Array"}
        super().__init__(stub, rule)
        self.__name__ = self.__qualname__ = self.label = name.removeprefix(_PREFIX)
        self.name = _name_in_graphs(name)
        self.roles = dict.fromkeys(self.roles, "any")
        self.gradients = GradientRules(
            list(self.roles), [lambda: self._raise_missing_gradient()], joint=True
        )

    def _raise_missing_gradient(self) -> None:
        if self.plugin:
            remedy = "Declare a gradient op in the plug-in"
        else:
            remedy = f"Give one with {self.label}.gradient"
        raise AutogradError(
            f"{self.label}: this op has no gradient. {remedy}, or detach() its input."
        )

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> ResolvedCall:
        call = super().make_call(layouts, attributes)
        call.differentiable = any(x.dtype.is_floating_point for x in call.outputs)
        return call

    def launch(self, call: ResolvedCall, inputs: Sequence[Tensor]) -> Any:
        results = super().launch(call, inputs)
        if call.differentiable and not all(x.dtype.is_floating_point for x in call.outputs):
            # The tape marks every output as requiring a gradient, even an integer one. A replay
            # from the dispatch cache would do the same, so this call must not be cached.
            _runtime.mark_uncacheable()
            if needs_grad(inputs):
                return tuple(x if x.is_floating_point() else x.detach() for x in results)
        return results

    def write(self, arguments: dict[str, Any], target: Tensor) -> Tensor:
        count = len(self.resolve(*operands.prepare_inputs(self, arguments)).outputs)
        if count > 1:
            raise ArgumentError(
                f"out= takes one result, but this op has several ({count}). Omit out=."
            )
        return Op.write(self, arguments, target)


def _name_in_graphs(name: str) -> str:
    """Return `name`, or "custom.NAME" if a built-in op has it, as the runtime does for plug-ins."""
    is_built_in = any(
        isinstance(op, Primitive) and not isinstance(op, CustomOp) and op.name == name
        for op in OP_TABLE.values()
    )
    return _PREFIX + name if is_built_in else name


def custom_op_key(name: str) -> str:
    """Return a custom op's key in the op table, given its own name or its name in graphs."""
    return f"_{_PREFIX}{name.removeprefix(_PREFIX)}"
