"""An op's gradient rules. The names of a rule's parameters decide which tensors are saved for it.

`grad` is the incoming gradient, `output` is the op's result, and `call` is the resolved call. For
an op with several results there are also `grads`, `output_1`, `output_2` and so on. Any other name
is one of the op's inputs or attributes.

A saved tensor is identified by a *slot*: 0, 1, ... for the inputs, and -1, -2, ... for the outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tenon.core.errors import AutogradError
from tenon.core.tensor import Tensor

if TYPE_CHECKING:
    from tenon.dispatch.call import ResolvedCall

GradientRule = Callable[..., Any]


def _parameter_names(rule: GradientRule | None) -> tuple[str, ...]:
    return rule.__code__.co_varnames[: rule.__code__.co_argcount] if rule else ()


class GradientRules:
    """One gradient rule per input, or one `joint` rule that returns the gradients of all inputs.

    An input whose rule is None or missing has no gradient.
    """

    def __init__(
        self, operands: Sequence[str], rules: Sequence[GradientRule | None], joint: bool
    ) -> None:
        missing = [None] * (len(operands) - len(rules))
        self.rules = [*rules, *missing]
        self.joint = joint
        self._parameter_names = [_parameter_names(rule) for rule in self.rules]
        self._slots = {name: slot for slot, name in enumerate(operands)}

    def saves(self, count: int) -> tuple[tuple[int, int], ...]:
        """For a call with `count` inputs, list (input index, slot that its gradient needs)."""
        pairs = []
        for index in range(count):
            for name in self._parameter_names[0 if self.joint else index]:
                slot = self._find_slot(name)
                if slot is not None and slot < count:
                    pairs.append((index, slot))
        return tuple(pairs)

    def _find_slot(self, name: str) -> int | None:
        if name.startswith("output"):
            return -1 - int(name.removeprefix("output").lstrip("_") or 0)
        return self._slots.get(name)

    def compute(
        self,
        call: ResolvedCall,
        grads: Sequence[Tensor | None],
        saved: dict[int, Tensor],
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        """Run the rules, and return a gradient for each input that is `wanted`."""
        named = {**call.attributes, "grad": grads[0], "grads": grads, "call": call}

        def run_rule(index: int) -> Any:
            rule = self.rules[index]
            if rule is None:
                return None
            arguments = [
                named[name] if name in named else saved.get(self._find_slot(name))  # type: ignore[arg-type]
                for name in self._parameter_names[index]
            ]
            return rule(*arguments)

        if self.joint:
            results = run_rule(0)
            results = [results] if isinstance(results, Tensor | None) else list(results)
            if len(results) < len(wanted):
                raise AutogradError(
                    f"{call.name}: its gradient rule gave {len(results)} of {len(wanted)} "
                    "gradients. Return a tuple with a tensor or None for each input."
                )
            return results[: len(wanted)]
        return [run_rule(index) if is_wanted else None for index, is_wanted in enumerate(wanted)]
