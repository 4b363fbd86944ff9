"""The backward engine. It runs the autograd nodes in reverse order of their creation.

Nothing here recurses, so a graph may be arbitrarily deep.

Several functions take a tensor in a one-element list, called a *holder*. The list then holds the
only reference, and `_runtime.is_sole_owner` can tell that the tensor's memory may be reused.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from tenon import _runtime
from tenon.autograd import anomaly
from tenon.autograd.hooks import RetainGradHook, run_hooks
from tenon.core.arrays import allocate
from tenon.core.errors import AutogradError, MismatchError, TenonError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.placement import move_to_device
from tenon.dispatch.tape import Edge, GradNode

# An edge as a dictionary key: a leaf's id, or (node, output index). Tensors compare elementwise.
EdgeKey = int | tuple[GradNode, int]


def edge_key(edge: tuple[GradNode, int] | Tensor) -> EdgeKey:
    return edge if isinstance(edge, tuple) else id(edge)


def _fit_to_input(grad: Tensor, layout: Layout, node: GradNode) -> Tensor:
    """Sum `grad` over the axes on which its input was broadcast, and match dtype and device."""
    shape = layout.shape
    if grad.shape != shape:
        added_rank = grad.ndim - len(shape)
        sizes = zip(shape, grad.shape[added_rank:], strict=True)
        if added_rank < 0 or any(size not in (1, grad_size) for size, grad_size in sizes):
            raise AutogradError(
                f"{node.name()}: its backward gave a gradient of shape {grad.shape} for an input "
                f"of shape {shape}. Return the gradients in the order of the inputs."
            )
        expanded = [axis for axis, size in enumerate(shape, added_rank) if size != grad.shape[axis]]
        grad = grad.sum([*range(added_rank), *expanded], keepdim=True).reshape(shape)
    if grad._layout.device is not layout.device:
        grad = move_to_device(grad, layout.device)
    return grad if grad.dtype is layout.dtype else grad.to(layout.dtype)


class GradListener(Protocol):
    """Is notified as a backward pass stores the gradients of leaves.

    `DataParallel` uses this to average gradients while the pass still runs. A leaf's
    `_make_grad_listener` creates the object, once per pass.
    """

    def advance(self) -> None:
        """Called each time the gradient of one of its leaves has been stored."""

    def finish(self) -> None:
        """Called at the end of the pass."""


class BackwardPass:
    """One backward pass. Seed each root with `send`, and then call `run`.

    With `targets`, only the nodes that lead to those edges run. If `stores`, gradients are
    added to the leaves' `grad`. Otherwise they are collected in `found`.
    """

    def __init__(self, roots: Sequence[Edge], targets: set[EdgeKey] | None, stores: bool) -> None:
        self.targets = targets
        self.stores = stores
        # Whether the targets' own hooks run. They must not if another pass continues from there.
        self.runs_target_hooks = True
        self.found: dict[EdgeKey, Tensor] = {}
        # The sum of the gradients that have been sent along each edge so far.
        self._pending: dict[EdgeKey, Tensor] = {}
        self._listeners: dict[Callable[[BackwardPass], GradListener], GradListener] = {}
        self._nodes = self._find_reachable(roots)
        # The nodes that have yet to run.
        self._active = (
            set(self._nodes) if targets is None else self._find_nodes_leading_to_targets()
        )
        edges = [*roots, *(edge for node in self._active for edge in node.edges)]
        # For each leaf's id, how many gradients it has yet to receive.
        self._remaining = Counter(id(edge) for edge in edges if isinstance(edge, Tensor))

    @staticmethod
    def _find_reachable(roots: Sequence[Edge]) -> list[GradNode]:
        """Return every node that can be reached from `roots`, oldest first."""
        seen: set[GradNode] = set()
        edges = list(roots)
        while edges:
            edge = edges.pop()
            if type(edge) is tuple and edge[0] not in seen:
                seen.add(edge[0])
                edges += edge[0].edges
        return sorted(seen, key=lambda node: node.sequence_number)

    def _find_nodes_leading_to_targets(self) -> set[GradNode]:
        # `_wants` reads `_active`, which is complete for all older nodes at each step.
        self._active = set()
        for node in self._nodes:
            if any(map(self._wants, node.edges)):
                self._active.add(node)
        return self._active

    def _wants(self, edge: Edge) -> bool:
        """Whether this pass needs the gradient that goes along `edge`."""
        if edge is None or self.targets is None:
            return edge is not None
        return edge_key(edge) in self.targets or (type(edge) is tuple and edge[0] in self._active)

    def awaits(self, leaf: Tensor) -> bool:
        """Whether this pass may still add to the gradient of `leaf`."""
        return self._remaining[id(leaf)] > 0

    def send(self, edge: Edge, grads: list[Tensor | None]) -> None:
        """Pop the last gradient of `grads`, and add it to the pending gradient of `edge`."""
        if edge is None or grads[-1] is None:
            grads.pop()
        elif (key := edge_key(edge)) not in self._pending:
            self._pending[key] = grads.pop()  # type: ignore[assignment]
        else:
            self._pending[key] = _add_gradients([self._pending.pop(key)], [grads.pop()])  # type: ignore[list-item]
        if isinstance(edge, Tensor):
            self._remaining[id(edge)] -= 1
            if not self._remaining[id(edge)] and id(edge) in self._pending and self._wants(edge):
                self._finish_leaf(edge, [self._pending.pop(id(edge))])

    def _finish_leaf(self, leaf: Tensor, holder: list[Tensor]) -> None:
        """Run the hooks on the complete gradient of `leaf`, and then store or collect it."""
        if leaf._hooks and self.runs_target_hooks:
            holder.append(run_hooks(leaf._hooks, holder.pop()))
        if not self.stores:
            self.found[id(leaf)] = holder[0]
        elif leaf._requires_grad:
            _accumulate_grad(leaf, holder)
            if make_listener := leaf._make_grad_listener:
                if make_listener not in self._listeners:
                    self._listeners[make_listener] = make_listener(self)
                self._listeners[make_listener].advance()

    def run(self, retain_graph: bool) -> None:
        while self._nodes:
            node = self._nodes.pop()
            inputs, outputs = node.layouts()
            grads = [self._take_output_grad(node, index) for index in range(len(outputs))]
            if node not in self._active:
                continue
            self._active.remove(node)
            results: list[Tensor | None] = [None] * len(inputs)
            if any(grad is not None for grad in grads):
                results = self._run_node(node, grads)
                if anomaly.mode.checks_nan:
                    anomaly.check_gradients(node, results)
            del grads
            if not retain_graph:
                node.release()
            for edge in reversed(node.edges):
                self.send(edge, results)
        for make_listener in list(self._listeners):
            self._listeners.pop(make_listener).finish()

    def _run_node(self, node: GradNode, grads: list[Tensor | None]) -> list[Tensor | None]:
        wanted = [self._wants(edge) for edge in node.edges]
        # Like the code of an op, gradient rules are right even if two different symbolic sizes turn
        # out equal. Raising the depth tells a tracer to record no guards for such comparisons.
        current.depth += 1
        try:
            results = zip(node.backward(grads, wanted), node.layouts()[0], wanted, strict=True)
            return [
                _fit_to_input(grad, layout, node)
                if is_wanted and grad is not None and layout
                else None
                for grad, layout, is_wanted in results
            ]
        except TenonError as error:
            if not isinstance(error, AutogradError | MismatchError):
                error.add_note(f"This happened in the gradient of {node.name()}.")
            raise
        finally:
            current.depth -= 1

    def _take_output_grad(self, node: GradNode, index: int) -> Tensor | None:
        """Remove the pending gradient of an output of `node`, and pass it through the hooks."""
        grad = self._pending.pop((node, index), None)
        if grad is None:
            return None
        if not self.runs_target_hooks and self.targets and (node, index) in self.targets:
            self.found[node, index] = grad
            return None
        if node.hooks and (hooks := node.hooks.get(index)):
            grad = run_hooks(hooks, grad)
            if self.stores:
                for hook in hooks.values():
                    x = hook.get_tensor() if isinstance(hook, RetainGradHook) else None
                    if x is not None:
                        _accumulate_grad(x, [grad])
        if self.targets and (node, index) in self.targets:
            self.found[node, index] = grad
        return grad


def _can_reuse(holder: list[Tensor]) -> bool:
    """Whether the tensor in `holder` may be overwritten or kept, since nothing else can see it."""
    return (
        _runtime.is_sole_owner(holder)
        and not _runtime.is_grad_enabled()
        and not current.tracer
        and holder[0]._layout.is_dense()
        # Keeping a small view of a large storage would waste memory.
        and holder[0]._storage_bytes < 2 * holder[0].nbytes + 256
    )


def _add_gradients(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Add the tensors in two holders, in place if the memory of either can be reused."""
    if _can_reuse(first):
        return first[0].add_(second[0])
    return second[0].add_(first[0]) if _can_reuse(second) else first[0] + second[0]


def _accumulate_grad(x: Tensor, holder: list[Tensor]) -> None:
    """Add a gradient to `x.grad`, which always has its own memory and the strides of `x`."""
    # This check must come before `grad` adds a second reference.
    is_reusable = _can_reuse(holder)
    grad = holder[0]
    if grad.shape != x.shape:
        raise AutogradError(
            f"a leaf went from shape {grad.shape} to {x.shape} after it was used. "
            "Call backward() before you reshape it."
        )
    if (earlier := x.grad) is not None:
        x._grad = earlier + grad if _runtime.is_grad_enabled() else earlier.add_(grad)
    elif is_reusable and grad._layout.matches(x._layout):
        if grad._layout is not x._layout:
            # The two layouts may still differ in their nominal strides.
            grad = _runtime.view(grad, x._layout, 0, None)
        x._grad = grad.detach()
    else:
        x._grad = allocate(x._layout.dense_like().on(x.device)).copy_(grad)
