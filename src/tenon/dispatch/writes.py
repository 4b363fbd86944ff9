"""Writing into a tensor: when it is allowed, and what it means for views and for autograd."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from tenon import _runtime
from tenon.core.arrays import COPIED_VIEW, READ_ONLY
from tenon.core.dtypes import can_cast
from tenon.core.errors import AutogradError, DTypeError, ShapeError, TenonError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.dispatch.call import Call
from tenon.dispatch.devices import check_same_device
from tenon.dispatch.tape import Node, edge_of, record


def _parent_of(view: Tensor) -> Tensor | None:
    """The tensor that `view` looks into, as it was when the view was made."""
    parent, origin = view._parent, view._origin
    while parent is not None and origin is not None and parent._layout is not origin.inputs[0]:
        parent = parent._former
    return parent if parent is not None and parent._base_id == view._base_id else None


def lineage(x: Tensor) -> list[Tensor]:
    """The tensor that owns the memory of `x`, then each view on the way to `x`."""
    line = [x]
    while (parent := _parent_of(line[-1])) is not None:
        line.append(parent)
    return line[::-1]


def refresh(view: Tensor) -> None:
    """Hang a view on its parent's present place in the graph, after their memory was written."""
    line = lineage(view)
    line[0]._seen_version = view.version
    for parent, child in itertools.pairwise(line):
        child._seen_version = view.version
        if child._origin is None or not parent._requires_grad:
            continue
        if child._edge is None or child._edge[0].edges[0] is not edge_of(parent):
            record(child._origin, (parent,), (child,))


Tensor._refresh = refresh


def affects(target: Tensor, x: Tensor) -> bool:
    """Whether a write to `target` may change the values of `x`, or its version."""
    return x._storage_id == target._storage_id or _runtime.overlaps(x, target)


def check_writable(target: Tensor) -> None:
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
    check_history(target)


def check_history(target: Tensor) -> None:
    """Refuse a change to `target` that autograd could not follow."""
    if not _runtime.is_grad_enabled():
        return
    root, *views = lineage(target)
    if any(view._origin is None for view in views):
        raise AutogradError(
            "the target is a view made under no_grad() or by a custom Function, so gradients "
            "could not follow the change. Make the change under no_grad(), or on a clone()."
        )
    if root._requires_grad and root._edge is None:
        raise AutogradError(
            "a leaf that requires a gradient, or a view of one, cannot be changed in place. "
            "Make the change under no_grad(), or use the out-of-place op."
        )
    if root._requires_grad and any(view._layout.is_broadcast() for view in views):
        raise AutogradError(
            "gradients cannot follow a write through expand(). Write to a clone() instead."
        )


def check_fits(target: Tensor, result: Layout, op: str) -> None:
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


def write_back(views: Sequence[Call], root: Tensor, value: Tensor) -> Tensor:
    """A new tensor like `root`, with `value` in the part that the chain of `views` shows."""
    parents = [root]
    for call in views[:-1]:
        parents.append(call.op(parents[-1], **call.attributes))
    for call, parent in zip(reversed(views), reversed(parents), strict=False):
        assert call.op.inverse
        value = call.op.inverse(parent, value, **call.attributes)
    return value


class Overwrite(Node):
    """The graph's record that part of a tensor, or all of it, took a new value."""

    __slots__ = ("_layouts", "views")

    def __init__(self, root: Tensor, views: Sequence[Call], value: Tensor) -> None:
        super().__init__((root, value))
        self.views, self._layouts = views, (root._layout, value._layout)

    def name(self) -> str:
        return "overwrite"

    def layouts(self) -> tuple[Sequence[Layout], Sequence[Layout]]:
        return self._layouts, self._layouts[:1]

    def backward(
        self, grads: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        whole = part = grads[0]
        assert whole is not None
        assert part is not None
        for call in self.views:
            part = call.op(part, **call.attributes)
        zeros = part.new_zeros(()).expand(part.shape)
        return write_back(self.views, whole, zeros) if wanted[0] else None, part


def rebase(target: Tensor, value: Tensor, builds_on_target: bool) -> None:
    """Tell the graph that `target` now holds `value`, which may have been computed from it."""
    root, *views = lineage(target)
    if not (root._requires_grad or value._requires_grad):
        return
    if builds_on_target and value._edge and not views:
        root._edge = value._edge
    else:
        origins = [view._origin for view in views if view._origin]
        root._edge = Overwrite(root, origins, value), 0
    root._requires_grad = True
    if root._retains_grad:
        root.retain_grad()


def become(target: Tensor, view_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Change the shape of `target` in place, to that of `view_of(target)`."""
    check_history(target)
    is_leaf = target.requires_grad and target._edge is None
    former = target.detach()
    former._edge, former._requires_grad = target._edge, target._requires_grad
    former._former = target._former
    _runtime.link(former, target._parent, target._origin)
    previous = _runtime.set_grad_enabled(True)
    try:
        new = view_of(former)
    finally:
        _runtime.set_grad_enabled(previous)

    version = target.version + 1
    target._former = former if new._base_id == former._base_id else None
    _runtime.rebind(target, new)
    _runtime.set_version(target, version)
    if is_leaf:
        target._grad = None
    else:
        target._edge = new._edge
        _runtime.link(target, new._parent, new._origin)
    return target
