"""In-place writes: when they are allowed, and how they change the autograd history of views."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from tenon import _runtime
from tenon.core.arrays import COPIED_VIEW, READ_ONLY
from tenon.core.dtypes import can_cast
from tenon.core.errors import AutogradError, DTypeError, ShapeError, TenonError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch.call import ResolvedCall
from tenon.dispatch.placement import check_same_device
from tenon.dispatch.tape import GradNode, gradient_edge, record_node


def _parent_of(view: Tensor) -> Tensor | None:
    """Return the tensor that `view` was taken from, with the shape that it had at that time."""
    parent = view._parent
    origin = view._origin
    while parent is not None and origin is not None and parent._layout is not origin.inputs[0]:
        parent = parent._before_reshape
    return parent if parent is not None and parent._base_id == view._base_id else None


def _view_chain(x: Tensor) -> list[Tensor]:
    """Return the base tensor of `x`, followed by each view on the way to `x` itself."""
    chain = [x]
    while (parent := _parent_of(chain[-1])) is not None:
        chain.append(parent)
    return chain[::-1]


def refresh_view_history(view: Tensor) -> None:
    """After an in-place write, reattach each view in the chain to its parent's new `grad_fn`."""
    chain = _view_chain(view)
    chain[0]._seen_version = view.version
    for parent, child in itertools.pairwise(chain):
        child._seen_version = view.version
        if child._origin is None or not parent._requires_grad:
            continue
        if child._edge is None or child._edge[0].edges[0] is not gradient_edge(parent):
            record_node(child._origin, (parent,), (child,))


Tensor._refresh_history = refresh_view_history


def may_affect(target: Tensor, x: Tensor) -> bool:
    """Whether a write to `target` may change the values of `x`, or its version."""
    return x._storage_id == target._storage_id or _runtime.overlaps(x, target)


def check_writable(target: Tensor) -> None:
    """Raise an error unless `target` may be written in place."""
    if target._access == READ_ONLY:
        raise TenonError("the target's memory is read-only. Write to a clone() of it.")
    if target._access == COPIED_VIEW:
        raise ShapeError(
            "the target is a view that had to be a copy, since strides cannot express its shape, "
            "so the write would be lost. Call contiguous() or clone() before reshaping."
        )
    if target._layout.overlaps_itself():
        raise ShapeError(
            "several elements of the target share one address, as after expand(). "
            "Write to a clone() of it."
        )
    check_autograd_allows_write(target)


def check_autograd_allows_write(target: Tensor) -> None:
    """Raise an error if autograd could not track an in-place change of `target`."""
    if not _runtime.is_grad_enabled():
        return
    base, *views = _view_chain(target)
    if any(view._origin is None for view in views):
        raise AutogradError(
            "the target is a view made under no_grad() or by a custom Function, so gradients "
            "could not follow the change. Make the change under no_grad(), or on a clone()."
        )
    if base._requires_grad and base._edge is None:
        raise AutogradError(
            "a leaf that requires a gradient, or a view of one, cannot be changed in place. "
            "Make the change under no_grad(), or use the out-of-place op."
        )
    if base._requires_grad and any(view._layout.is_broadcast() for view in views):
        raise AutogradError(
            "gradients cannot follow a write through expand(). Write to a clone() instead."
        )


def check_result_fits(target: Tensor, result: Layout, op: str) -> None:
    """Raise an error unless a result of this device, shape and dtype can be stored in `target`."""
    check_same_device(target._layout, result)
    if result.shape != target.shape:
        raise ShapeError(
            f"the result has shape {result.shape}, which does not fit in place into "
            f"{target.shape}. Use {op}() to get a new tensor."
        )
    if not can_cast(result.dtype, target.dtype):
        raise DTypeError(
            f"the result is {result.dtype.name}, which cannot be stored in a tensor of "
            f"{target.dtype.name}. Use {op}() to get a new tensor."
        )


def scatter_through_views(views: Sequence[ResolvedCall], base: Tensor, value: Tensor) -> Tensor:
    """Return a copy of `base` in which the region that `views` select is replaced by `value`."""
    parents = [base]
    for call in views[:-1]:
        parents.append(call.op(parents[-1], **call.attributes))
    for call, parent in zip(reversed(views), reversed(parents), strict=False):
        assert call.op.scatter_rule
        value = call.op.scatter_rule(parent, value, **call.attributes)
    return value


class _InPlaceWriteNode(GradNode):
    """The autograd node of a write of `value` into the region of `base` that `views` select."""

    __slots__ = ("_layouts", "views")

    def __init__(self, base: Tensor, views: Sequence[ResolvedCall], value: Tensor) -> None:
        super().__init__((base, value))
        self.views = views
        self._layouts = base._layout, value._layout

    def name(self) -> str:
        return "overwrite"

    def layouts(self) -> tuple[Sequence[Layout], Sequence[Layout]]:
        return self._layouts, self._layouts[:1]

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        grad = grads[0]
        assert grad is not None
        value_grad = grad
        for call in self.views:
            value_grad = call.op(value_grad, **call.attributes)
        # The old contents of the overwritten region have no effect on the result.
        zeros = value_grad.new_zeros(()).expand(value_grad.shape)
        base_grad = scatter_through_views(self.views, grad, zeros) if wanted[0] else None
        return base_grad, value_grad


def rebase_history(target: Tensor, value: Tensor, depends_on_target: bool) -> None:
    """Update the autograd history of `target` and its base after `value` was written to it.

    `depends_on_target` says that `value` was computed from the old contents of `target`.
    """
    base, *views = _view_chain(target)
    if not (base._requires_grad or value._requires_grad):
        return
    if depends_on_target and value._edge and not views:
        base._edge = value._edge
    else:
        view_calls = [view._origin for view in views if view._origin]
        base._edge = _InPlaceWriteNode(base, view_calls, value), 0
    base._requires_grad = True
    if base._retains_grad:
        base.retain_grad()


def reshape_in_place(target: Tensor, view_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Change the shape of `target` in place, to that of `view_of(target)`."""
    check_autograd_allows_write(target)
    is_leaf = target.requires_grad and target._edge is None
    # `target` becomes a view of a new tensor object that holds its previous state.
    old = target.detach()
    old._edge = target._edge
    old._requires_grad = target._requires_grad
    old._before_reshape = target._before_reshape
    _runtime.link(old, target._parent, target._origin)
    was_grad_enabled = _runtime.set_grad_enabled(True)
    try:
        new = view_of(old)
    finally:
        _runtime.set_grad_enabled(was_grad_enabled)

    version = target.version + 1
    target._before_reshape = old if new._base_id == old._base_id else None
    _runtime.rebind(target, new)
    _runtime.set_version(target, version)
    if is_leaf:
        target._grad = None
    else:
        target._edge = new._edge
        _runtime.link(target, new._parent, new._origin)
    return target
