"""`Function`: a differentiable operation whose backward pass the user writes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tenon import _runtime
from tenon.autograd.grad_mode import no_grad
from tenon.core.arrays import allocate
from tenon.core.errors import ArgumentError, AutogradError, describe_type
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch import mutation
from tenon.dispatch.tape import GradNode, needs_grad


class FunctionCtx:
    """Carries values from `forward` to `backward`. Store non-tensor values as attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._materialize_grads = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Save tensors as `saved_tensors`. Changing one in place makes `backward` fail."""
        for x in tensors:
            if not isinstance(x, Tensor | None):
                raise ArgumentError(
                    f"save_for_backward: expected tensors, got {describe_type(x)}. "
                    "Store other values as attributes of ctx."
                )
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self._saved

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` changes in place. It must return them too."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare outputs that have no gradient."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, or None, for an output that was not used."""
        self._materialize_grads = value


class _FunctionNode(GradNode):
    """The autograd node of one call of a `Function`."""

    __slots__ = ("_layouts", "_saved_slots", "context", "function")

    def __init__(self, function: type[Function], context: FunctionCtx, args: Sequence[Any]) -> None:
        inputs = [x if isinstance(x, Tensor) else None for x in args]
        super().__init__(inputs)
        self.function = function
        self.context = context
        self._layouts: tuple[list[Layout | None], list[Layout | None]] = (_layouts_of(inputs), [])
        # The slot in `saved` of each argument of `save_for_backward`, or None for a None.
        self._saved_slots: list[int | None] = []

    def name(self) -> str:
        return self.function.__name__

    def layouts(self) -> tuple[Sequence[Layout | None], Sequence[Layout | None]]:
        return self._layouts

    def take_saved_tensors(self, outputs: Sequence[Any], differentiable: Sequence[bool]) -> None:
        """Move the saved tensors from the context to this node. Outputs are saved detached.

        An output refers to this node, so holding the output itself would make a cycle.
        """
        self._layouts[1].extend(_layouts_of(outputs))
        output_slots = {
            id(x): -1 - index for index, x in enumerate(outputs) if differentiable[index]
        }
        saved = self.saved = {}
        for position, x in enumerate(self.context._saved):
            slot = output_slots.get(id(x), position)
            self._saved_slots.append(None if x is None else slot)
            if x is not None:
                saved[slot] = (x.detach() if slot < 0 else x), x.version
        self.context._saved = self.context._dirty = self.context._non_differentiable = ()

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        context = self.context
        saved = self.restore()
        if context._materialize_grads:
            grads = [
                allocate(layout.dense_like().on(layout.device)).zero_()
                if grad is None and layout
                else grad
                for grad, layout in zip(grads, self._layouts[1], strict=True)
            ]
        context._saved = tuple(None if slot is None else saved[slot] for slot in self._saved_slots)
        try:
            # Other nodes may receive the same gradient tensor, and the user's code may write to it.
            copies = [None if grad is None else grad.clone() for grad in grads]
            results = self.function.backward(context, *copies)
        finally:
            context._saved = ()
        results = results if isinstance(results, tuple) else (results,)
        input_grads = results[: len(wanted)]
        # As in PyTorch, surplus results are allowed if they are None.
        surplus = results[len(wanted) :]
        if (
            len(input_grads) < len(wanted)
            or any(x is not None for x in surplus)
            or not all(isinstance(x, Tensor | None) for x in input_grads)
        ):
            raise AutogradError(
                f"{self.name()}: backward returned {len(results)} values for {len(wanted)} "
                "arguments of forward. Return a tensor or None for each."
            )
        return input_grads


def _layouts_of(values: Sequence[Any]) -> list[Layout | None]:
    return [x._layout if isinstance(x, Tensor) else None for x in values]


def _is_among(x: object, others: Sequence[object]) -> bool:
    """`x in others`, by identity, since `==` on tensors is elementwise."""
    return any(x is other for other in others)


class Function:
    """Subclass this with static `forward(ctx, *args)` and `backward(ctx, *grads)`; call `apply`.

    If `backward` is written in Tenon's ops, it can be differentiated again.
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
        recording = needs_grad(tensors)
        versions = [x.version for x in tensors]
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
        _check_in_place_writes(node, tensors, versions, outputs)
        _attach_outputs(node, tensors, outputs)
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


class _NotDifferentiable(Function):
    """Passes on its first argument, with a gradient that is an error."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        return args[0].clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise AutogradError(
            "a backward that is marked once_differentiable was differentiated. Write it in "
            "Tenon's ops, and remove the decorator."
        )


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a `Function`'s `backward` that cannot itself be differentiated."""

    @functools.wraps(backward)
    def wrapper(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            results = backward(ctx, *grads)
        if not _runtime.is_grad_enabled():
            return results
        return tuple(
            None if x is None else _NotDifferentiable.apply(x, *grads, *ctx.saved_tensors)
            for x in (results if isinstance(results, tuple) else (results,))
        )

    return wrapper


def _check_in_place_writes(
    node: _FunctionNode, inputs: list[Tensor], versions: list[int], outputs: list[Any]
) -> None:
    """Check that `forward` declared each input that it changed. `versions` are from before it."""
    dirty = node.context._dirty
    if not all(_is_among(x, inputs) and _is_among(x, outputs) for x in dirty):
        raise AutogradError(
            f"{node.name()}: a tensor given to mark_dirty is not both an input and an output. "
            "Mark only inputs, and return them."
        )
    for x, version in zip(inputs, versions, strict=True):
        if _is_among(x, dirty):
            mutation.check_autograd_allows_write(x)
            # `forward` may have written through NumPy, which does not increase the version.
            _runtime.set_version(x, max(x.version, version + 1))
        elif x.version != version and x._edge and not any(mutation.may_affect(y, x) for y in dirty):
            raise AutogradError(
                f"{node.name()}: forward changed an input in place, and gradients would miss that. "
                "Give it to ctx.mark_dirty(), or change a clone()."
            )


def _attach_outputs(node: _FunctionNode, inputs: list[Tensor], outputs: list[Any]) -> None:
    """Make `node` the `grad_fn` of `outputs`, replacing each non-dirty output by an alias."""
    dirty = node.context._dirty
    non_differentiable = node.context._non_differentiable
    differentiable = [
        isinstance(x, Tensor) and x.is_floating_point() and not _is_among(x, non_differentiable)
        for x in outputs
    ]
    # If an input is returned unchanged and also saved, it is saved as the input, with its history.
    is_new = [not _is_among(x, inputs) or _is_among(x, dirty) for x in outputs]
    node.take_saved_tensors(outputs, [a and b for a, b in zip(differentiable, is_new, strict=True)])
    for index, x in enumerate(list(outputs)):
        if not isinstance(x, Tensor):
            continue
        value = x.detach()
        if differentiable[index]:
            value._edge = node, index
            value._requires_grad = True
        if _is_among(x, dirty):
            mutation.rebase_history(x, value, depends_on_target=True)
            continue
        # Autograd could not track a write to memory that is shared with an input or another output.
        # Marking the output as an untracked view makes such a write an error.
        others = (*inputs, *(y for y in outputs[:index] if isinstance(y, Tensor)))
        owner = next((y for y in others if _runtime.overlaps(x, y)), None)
        if owner is not None:
            _runtime.link(value, owner, None)
        outputs[index] = value
