"""Differentiable functions whose gradient the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenon import _runtime
from tenon.autograd.modes import no_grad
from tenon.core.arrays import allocate
from tenon.core.errors import ArgumentError, AutogradError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch import writes
from tenon.dispatch.tape import Node, is_recording


class FunctionCtx:
    """What `forward` leaves for `backward`. Anything but a tensor may be set as an attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materializes = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as `saved_tensors`. Backward fails if one is changed in the meantime."""
        if not all(isinstance(x, Tensor | None) for x in tensors):
            raise ArgumentError("save_for_backward: takes tensors. Set other values on ctx.")
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self._saved

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` changes in place. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare outputs that have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, or None, for an output that was not used."""
        self._materializes = value


class _FunctionNode(Node):
    __slots__ = ("_layouts", "_places", "context", "function")

    def __init__(self, function: type[Function], context: FunctionCtx, args: Sequence[Any]) -> None:
        inputs = [x if isinstance(x, Tensor) else None for x in args]
        super().__init__(inputs)
        self.function, self.context = function, context
        self._layouts: tuple[list[Layout | None], list[Layout | None]] = (_layouts_of(inputs), [])
        self._places: list[int | None] = []

    def name(self) -> str:
        return self.function.__name__

    def layouts(self) -> tuple[Sequence[Layout | None], Sequence[Layout | None]]:
        return self._layouts

    def take_over(self, outputs: Sequence[Any], differentiable: Sequence[bool]) -> None:
        """Move the saved tensors out of the context, in a form that makes no cycle."""
        self._layouts[1].extend(_layouts_of(outputs))
        places = {id(x): -1 - index for index, x in enumerate(outputs) if differentiable[index]}
        saved = self.saved = {}
        for order, x in enumerate(self.context._saved):
            place = places.get(id(x), order)
            self._places.append(None if x is None else place)
            if x is not None:
                saved[place] = x.detach() if place < 0 else x, x.version
        self.context._saved = self.context._dirty = self.context._constant = ()

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        context, saved = self.context, self.restore()
        if context._materializes:
            grads = [
                allocate(layout.compact().on(layout.device)).zero_()
                if grad is None and layout
                else grad
                for grad, layout in zip(grads, self._layouts[1], strict=True)
            ]
        context._saved = tuple(None if place is None else saved[place] for place in self._places)
        try:
            # The same gradient may be on its way elsewhere, and the user's code may write to it.
            results = self.function.backward(
                context, *(g if g is None else g.clone() for g in grads)
            )
        finally:
            context._saved = ()
        results = results if isinstance(results, tuple) else (results,)
        given, extra = results[: len(wanted)], results[len(wanted) :]
        if (
            len(given) < len(wanted)
            or any(x is not None for x in extra)
            or not all(isinstance(x, Tensor | None) for x in given)
        ):
            raise AutogradError(
                f"{self.name()}: backward returned {len(results)} values for {len(wanted)} "
                "arguments of forward. Return a tensor or None for each."
            )
        return given


def _layouts_of(values: Sequence[Any]) -> list[Layout | None]:
    return [x._layout if isinstance(x, Tensor) else None for x in values]


def _is_among(x: object, others: Sequence[object]) -> bool:
    return any(x is other for other in others)


class Function:
    """Subclass this with static `forward(ctx, *args)` and `backward(ctx, *grads)`; call `apply`.

    A `backward` that is written in Tenon's ops has derivatives of its own.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        raise NotImplementedError("A Function needs a static method forward(ctx, ...).")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise NotImplementedError("This Function has no static method backward(ctx, ...).")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        tensors = [x for x in args if isinstance(x, Tensor)]
        recording, versions = is_recording(tensors), [x.version for x in tensors]
        context = FunctionCtx(tuple(isinstance(x, Tensor) and x.requires_grad for x in args))
        node = _FunctionNode(cls, context, args) if recording else None
        with no_grad():
            if hasattr(cls, "setup_context"):
                result = cls.forward(*args)
                cls.setup_context(context, args, result)
            else:
                result = cls.forward(context, *args)
        if node is None:
            return result
        outputs = list(result) if isinstance(result, tuple) else [result]
        _settle_writes(node, tensors, versions, outputs)
        _connect(node, tensors, outputs)
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _settle_writes(
    node: _FunctionNode, inputs: list[Tensor], versions: list[int], outputs: list[Any]
) -> None:
    dirty = node.context._dirty
    if not all(_is_among(x, inputs) and _is_among(x, outputs) for x in dirty):
        raise AutogradError(
            f"{node.name()}: a tensor given to mark_dirty is not both an input and an output. "
            "Mark only inputs, and return them."
        )
    for x, version in zip(inputs, versions, strict=True):
        if _is_among(x, dirty):
            writes.check_history(x)
            # It may have been written through NumPy, which counts no versions.
            _runtime.set_version(x, max(x.version, version + 1))
        elif x.version != version and x._edge and not any(writes.affects(y, x) for y in dirty):
            raise AutogradError(
                f"{node.name()}: forward changed an input in place, and gradients would miss that. "
                "Give it to ctx.mark_dirty(), or change a clone()."
            )


def _connect(node: _FunctionNode, inputs: list[Tensor], outputs: list[Any]) -> None:
    """Make `outputs` the results of `node`. An entry that cannot take the place is replaced."""
    dirty, constant = node.context._dirty, node.context._constant
    differentiable = [
        isinstance(x, Tensor) and x.is_floating_point() and not _is_among(x, constant)
        for x in outputs
    ]
    # An input that is returned as it is stays an input where it was saved.
    is_new = [not _is_among(x, inputs) or _is_among(x, dirty) for x in outputs]
    node.take_over(outputs, [a and b for a, b in zip(differentiable, is_new, strict=True)])
    for index, x in enumerate(list(outputs)):
        if not isinstance(x, Tensor):
            continue
        value = x.detach()
        if differentiable[index]:
            value._edge, value._requires_grad = (node, index), True
        if _is_among(x, dirty):
            writes.rebase(x, value, builds_on_target=True)
            continue
        # Gradients could not follow a write to memory that an input or another output shares.
        others = (*inputs, *(y for y in outputs[:index] if isinstance(y, Tensor)))
        if (owner := next((y for y in others if _runtime.overlaps(x, y)), None)) is not None:
            _runtime.link(value, owner, None)
        outputs[index] = value
