"""Walks the graph from its youngest node to its oldest. Nothing here recurses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from tenon import _runtime
from tenon.autograd.hooks import Retainer, run_hooks
from tenon.core.arrays import allocate
from tenon.core.errors import AutogradError, MismatchError, TenonError
from tenon.core.layout import Layout
from tenon.core.tensor import Tensor
from tenon.core.tracing import current
from tenon.dispatch.devices import moved
from tenon.dispatch.tape import Edge, Node

# An edge in a form that compares by identity: a leaf's id, or a node and one of its outputs.
Key = int | tuple[Node, int]


def key_of(edge: tuple[Node, int] | Tensor) -> Key:
    return edge if isinstance(edge, tuple) else id(edge)


def _fitted(grad: Tensor, layout: Layout, node: Node) -> Tensor:
    """`grad` summed over the axes along which its operand was broadcast, and made like that one."""
    shape = layout.shape
    if grad.shape != shape:
        added = grad.ndim - len(shape)
        if added < 0 or any(
            n not in (1, m) for n, m in zip(shape, grad.shape[added:], strict=True)
        ):
            raise AutogradError(
                f"{node.name()}: its backward gave a gradient of shape {grad.shape} for an input "
                f"of shape {shape}. Return the gradients in the order of the inputs."
            )
        spread = [axis for axis, n in enumerate(shape, added) if n != grad.shape[axis]]
        grad = grad.sum([*range(added), *spread], keepdim=True).reshape(shape)
    if grad._layout.device is not layout.device:
        grad = moved(grad, layout.device)
    return grad if grad.dtype is layout.dtype else grad.to(layout.dtype)


class Follower(Protocol):
    """Works on leaves' gradients as one pass stores them. `Tensor._follower` makes it."""

    def advance(self) -> None: ...

    def finish(self) -> None: ...


class Pass:
    """One backward pass. With `targets` it runs only the nodes that lead to them."""

    def __init__(self, roots: Sequence[Edge], targets: set[Key] | None, stores: bool) -> None:
        self.targets, self.stores = targets, stores
        # Whether the targets' own hooks run. Not if the gradients go on into another pass.
        self.hooks_targets = True
        self.found: dict[Key, Tensor] = {}
        self._pending: dict[Key, Tensor] = {}
        self._followers: dict[Callable[[Pass], Follower], Follower] = {}
        self._order = self._reachable(roots)
        self._active = set(self._order) if targets is None else self._leading_to(targets)
        edges = [*roots, *(edge for node in self._active for edge in node.edges)]
        self._awaited = Counter(id(edge) for edge in edges if isinstance(edge, Tensor))

    @staticmethod
    def _reachable(roots: Sequence[Edge]) -> list[Node]:
        seen: set[Node] = set()
        edges = list(roots)
        while edges:
            edge = edges.pop()
            if type(edge) is tuple and edge[0] not in seen:
                seen.add(edge[0])
                edges += edge[0].edges
        return sorted(seen, key=lambda node: node.age)

    def _leading_to(self, targets: set[Key]) -> set[Node]:
        self._active = set()
        for node in self._order:
            if any(map(self._wants, node.edges)):
                self._active.add(node)
        return self._active

    def _wants(self, edge: Edge) -> bool:
        if edge is None or self.targets is None:
            return edge is not None
        return key_of(edge) in self.targets or (type(edge) is tuple and edge[0] in self._active)

    def awaits(self, leaf: Tensor) -> bool:
        """Whether more of the gradient of `leaf` may come."""
        return self._awaited[id(leaf)] > 0

    def send(self, edge: Edge, grads: list[Tensor | None]) -> None:
        """Move the last of `grads` along `edge`, adding it to what went there before."""
        if edge is None or grads[-1] is None:
            grads.pop()
        elif (key := key_of(edge)) not in self._pending:
            self._pending[key] = grads.pop()  # type: ignore[assignment]
        else:
            self._pending[key] = _sum([self._pending.pop(key)], [grads.pop()])  # type: ignore[list-item]
        if isinstance(edge, Tensor):
            self._awaited[id(edge)] -= 1
            if not self._awaited[id(edge)] and id(edge) in self._pending and self._wants(edge):
                self._finish_leaf(edge, [self._pending.pop(id(edge))])

    def _finish_leaf(self, leaf: Tensor, holder: list[Tensor]) -> None:
        if leaf._hooks and self.hooks_targets:
            holder.append(run_hooks(leaf._hooks, holder.pop()))
        if not self.stores:
            self.found[id(leaf)] = holder[0]
        elif leaf._requires_grad:
            _store(leaf, holder)
            if follow := leaf._follower:
                if follow not in self._followers:
                    self._followers[follow] = follow(self)
                self._followers[follow].advance()

    def run(self, retain_graph: bool) -> None:
        while self._order:
            node = self._order.pop()
            inputs, outputs = node.layouts()
            grads = [self._arrived(node, index) for index in range(len(outputs))]
            if node not in self._active:
                continue
            self._active.remove(node)
            results: list[Tensor | None] = [None] * len(inputs)
            if any(grad is not None for grad in grads):
                results = self._through(node, grads)
            del grads
            if not retain_graph:
                node.release()
            for edge in reversed(node.edges):
                self.send(edge, results)
        for follow in list(self._followers):
            self._followers.pop(follow).finish()

    def _through(self, node: Node, grads: list[Tensor | None]) -> list[Tensor | None]:
        wanted = [self._wants(edge) for edge in node.edges]
        # The engine and the ops' gradient rules hold for equal sizes too, as the ops do.
        current.depth += 1
        try:
            results = zip(node.backward(grads, wanted), node.layouts()[0], wanted, strict=True)
            return [
                _fitted(grad, layout, node) if is_wanted and grad is not None and layout else None
                for grad, layout, is_wanted in results
            ]
        except TenonError as error:
            if not isinstance(error, AutogradError | MismatchError):
                error.add_note(f"This happened in the gradient of {node.name()}.")
            raise
        finally:
            current.depth -= 1

    def _arrived(self, node: Node, index: int) -> Tensor | None:
        grad = self._pending.pop((node, index), None)
        if grad is None:
            return None
        if not self.hooks_targets and self.targets and (node, index) in self.targets:
            self.found[node, index] = grad
            return None
        if node.hooks and (hooks := node.hooks.get(index)):
            grad = run_hooks(hooks, grad)
            for hook in hooks.values() if self.stores else ():
                if isinstance(hook, Retainer) and (x := hook.tensor()) is not None:
                    _store(x, [grad])
        if self.targets and (node, index) in self.targets:
            self.found[node, index] = grad
        return grad


def _is_spare(holder: list[Tensor]) -> bool:
    """Whether the tensor in `holder` may be overwritten or kept, since nothing else can see it."""
    return (
        _runtime.is_sole_owner(holder)
        and not _runtime.is_grad_enabled()
        and not current.tracer
        and holder[0]._layout.is_dense()
        and holder[0]._storage_bytes < 2 * holder[0].nbytes + 256
    )


def _sum(first: list[Tensor], second: list[Tensor]) -> Tensor:
    if _is_spare(first):
        return first[0].add_(second[0])
    return second[0].add_(first[0]) if _is_spare(second) else first[0] + second[0]


def _store(x: Tensor, holder: list[Tensor]) -> None:
    """Add to `x.grad`, which gets memory of its own with the strides of `x`."""
    owned, grad = _is_spare(holder), holder[0]
    if grad.shape != x.shape:
        raise AutogradError(
            f"a leaf went from shape {grad.shape} to {x.shape} after it was used. "
            "Call backward() before you reshape it."
        )
    if (earlier := x.grad) is not None:
        x._grad = earlier + grad if _runtime.is_grad_enabled() else earlier.add_(grad)
    elif owned and grad._layout.matches(x._layout):
        x._grad = grad.detach()
    else:
        x._grad = allocate(x._layout.compact().on(x.device)).copy_(grad)
