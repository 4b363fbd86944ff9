"""What the ops that users add, in Python or from plug-ins, have in common."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tenon import _runtime
from tenon.core.errors import ArgumentError, AutogradError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch import operands
from tenon.dispatch.call import Call
from tenon.dispatch.gradients import Gradients
from tenon.dispatch.op import TABLE, Op
from tenon.dispatch.primitive import LayoutRule, Primitive
from tenon.dispatch.tape import is_recording


class AddedOp(Primitive[Any]):
    """A user's op. Its key in the table is private, so nothing public is derived from it.

    Its operands arrive in their own dtypes, and its outputs are row-major.
    """

    def __init__(
        self, name: str, parameters: Sequence[inspect.Parameter], rule: LayoutRule
    ) -> None:
        def declared() -> None:
            """Shows the table a name and a signature."""

        declared.__name__ = f"_{name}"
        declared.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        declared.__annotations__ = {p.name: p.annotation for p in parameters} | {"return": "Array"}
        super().__init__(declared, rule)
        self.__name__ = self.__qualname__ = self.name = self.label = name
        self.roles = dict.fromkeys(self.roles, "any")
        self.gradients = Gradients(list(self.roles), [lambda: self._lack_gradient()], joint=True)

    def _lack_gradient(self) -> None:
        remedy = "Name one in the plug-in" if self.plugin else f"Give one with {self.name}.gradient"
        raise AutogradError(
            f"{self.name}: this op has no gradient. {remedy}, or detach() its input."
        )

    def make_call(self, layouts: Sequence[Layout], attributes: dict[str, Any]) -> Call:
        call = super().make_call(layouts, attributes)
        call.differentiable = any(x.dtype.is_floating_point for x in call.outputs)
        return call

    def launch(self, call: Call, inputs: Sequence[Tensor]) -> Any:
        results = super().launch(call, inputs)
        if call.differentiable and not all(x.dtype.is_floating_point for x in call.outputs):
            # The tape marks every output as requiring a gradient, and so would a replay.
            _runtime.taint()
            if is_recording(inputs):
                return tuple(x if x.is_floating_point() else x.detach() for x in results)
        return results

    def write(self, arguments: dict[str, Any], target: Tensor) -> Tensor:
        if len(self.resolve(*operands.prepare(self, arguments)).outputs) > 1:
            raise ArgumentError("out= takes one result, and this op has several. Leave it out.")
        return Op.write(self, arguments, target)


def taken_names(exempt: Callable[[Op[Any]], bool]) -> set[str]:
    """The names that would make a graph or the table ambiguous, unless their op is `exempt`."""
    return {
        op.name
        for key, op in TABLE.items()
        if (isinstance(op, Primitive) or key.startswith("_")) and not exempt(op)
    }
