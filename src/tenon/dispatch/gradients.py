"""An op's gradient rules. What a rule saves follows from the names of its parameters.

`grad` is the incoming gradient, `output` is the op's result, and `call` is the resolved call. An op
with several results also has `grads`, `output_1`, `output_2` and so on. Any other name is one of
the op's operands or attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tenon.core.errors import AutogradError
from tenon.core.tensor import Tensor

if TYPE_CHECKING:
    from tenon.dispatch.call import Call

Rule = Callable[..., Any]


def _names(rule: Rule | None) -> tuple[str, ...]:
    return rule.__code__.co_varnames[: rule.__code__.co_argcount] if rule else ()


class Gradients:
    """A rule for each operand, None for one with no gradient, or one `joint` rule for them all."""

    def __init__(self, operands: Sequence[str], rules: Sequence[Rule | None], joint: bool) -> None:
        rules = [*rules, *[None] * (len(operands) - len(rules))]
        self.rules, self.joint = rules, joint
        self._names = [_names(rule) for rule in rules]
        self._places = {name: place for place, name in enumerate(operands)}

    def saves(self, count: int) -> tuple[tuple[int, int], ...]:
        """Pairs of an operand, and the place of a tensor that its gradient needs.

        There are `count` operands. Places below zero are outputs: -1 is the first, -2 the second.
        """
        pairs = []
        for operand in range(count):
            for name in self._names[0 if self.joint else operand]:
                place = self._place(name)
                if place is not None and place < count:
                    pairs.append((operand, place))
        return tuple(pairs)

    def _place(self, name: str) -> int | None:
        if name.startswith("output"):
            return -1 - int(name.removeprefix("output").lstrip("_") or 0)
        return self._places.get(name)

    def compute(
        self,
        call: Call,
        grads: Sequence[Tensor | None],
        saved: dict[int, Tensor],
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        known = {**call.attributes, "grad": grads[0], "grads": grads, "call": call}

        def apply(index: int) -> Any:
            rule = self.rules[index]
            return rule and rule(
                *[
                    known[name] if name in known else saved.get(self._place(name))  # type: ignore[arg-type]
                    for name in self._names[index]
                ]
            )

        if self.joint:
            results = apply(0)
            results = [results] if isinstance(results, Tensor | None) else list(results)
            if len(results) < len(wanted):
                raise AutogradError(
                    f"{call.name}: its gradient rule gave {len(results)} of {len(wanted)} "
                    "gradients. Return a tuple with a tensor or None for each operand."
                )
            return results[: len(wanted)]
        return [apply(index) if is_wanted else None for index, is_wanted in enumerate(wanted)]
