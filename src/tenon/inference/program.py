"""Optimises and runs a graph whose constants are live tensors, which may change between runs."""

import contextlib
import dataclasses
from collections.abc import Collection

from tenon import _runtime
from tenon.core.errors import TenonError
from tenon.core.tensor import Tensor
from tenon.dispatch.launch import without_interceptors
from tenon.graph.export import has_kernel
from tenon.graph.interpreter import blame_call_sites, evaluate_graph, expecting_new_sizes, run_graph
from tenon.graph.ir import Graph, Value
from tenon.inference.session_pool import SessionPool, build_runtime_model, needs_interpreter
from tenon.passes import optimize


def _split_prelude(graph: Graph) -> tuple[Graph, Graph]:
    """Split a graph into the nodes that are marked as constant, and the rest.

    The first graph outputs the folded values that the second still needs as constants.
    """
    folded: set[Value] = set()
    for node in graph.nodes:
        # A view of a weight sees every change of that weight, so it does not need folding.
        is_view_of_weight = node.op.is_view and folded.isdisjoint(node.inputs)
        if node.constant and not is_view_of_weight:
            folded.update(node.outputs)
    main_nodes = [
        dataclasses.replace(node, constant=False)
        for node in graph.nodes
        if folded.isdisjoint(node.outputs) or node.op.is_view
    ]
    main = graph.replace(nodes=main_nodes).prune()
    folded -= {value for node in main.nodes for value in node.outputs}
    used = dict.fromkeys([*graph.results, *(v for node in main.nodes for v in node.inputs)])
    outputs = {str(index): value for index, value in enumerate(used) if value in folded}
    return Graph([], graph.constants, graph.nodes, outputs).prune(), main


class Program:
    """An optimised graph that is ready to run.

    Its constant nodes form a prelude, which runs again whenever a weight that it reads has changed.
    """

    def __init__(self, graph: Graph, disabled_passes: Collection[str]) -> None:
        self.graph = optimize(graph, disabled_passes)
        self._prelude, self._main = _split_prelude(self.graph)
        self._weights = [x for value, x in self._prelude.constants.items() if not value.is_literal]
        # The outputs of the prelude, and the revision of the weights that they were computed from.
        self._folded: dict[Value, Tensor] | None = None
        self._revision: int | None = None
        self._has_kernels = all(map(has_kernel, self._main.ops))
        # The runtime's model for each `threads`, `use_onednn` and `has_new_sizes`.
        self._sessions: dict[tuple[int, bool, bool], SessionPool] = {}

    def run(self, inputs: list[Tensor], has_new_sizes: bool = False) -> list[Tensor]:
        """With `has_new_sizes`, layers of dynamic size get kernels that need no JIT compilation."""
        self._update_folded_constants()
        if not self._has_kernels or needs_interpreter():
            with expecting_new_sizes() if has_new_sizes else contextlib.nullcontext():
                return run_graph(self._main, inputs)
        try:
            return self.sessions(has_new_sizes).run(inputs, row_major=False)
        except TenonError as error:
            self._blame_user_call(error, inputs)
            raise

    def sessions(self, has_new_sizes: bool = False) -> SessionPool:
        flags = _runtime.current_flags()
        key = flags.threads, flags.use_onednn, has_new_sizes
        if key not in self._sessions:
            self._sessions[key] = SessionPool(build_runtime_model(self._main, *key))
        return self._sessions[key]

    def _update_folded_constants(self) -> None:
        # The revision is None if another library can write a weight, unseen by Tenon.
        revision = _runtime.revisions(self._weights)
        if self._folded is not None and revision is not None and revision == self._revision:
            return
        folded = evaluate_graph(self._prelude, [])
        if self._folded is None:
            self._main = self._main.replace(constants={**self._main.constants, **folded})
            self._folded = folded
        else:
            # The runtime's models hold these tensors, so they are updated in place.
            with without_interceptors():
                for value, x in folded.items():
                    self._folded[value].copy_(x)
        self._revision = revision

    def _blame_user_call(self, error: TenonError, inputs: list[Tensor]) -> None:
        """Rewrite a runtime error to name the user's call instead of the graph's op."""
        op_name, _, message = str(error).partition(": ")
        nodes = [node for graph in self._main.walk() for node in graph.nodes]
        sites = [node.call_site for node in nodes if node.op.name == op_name and node.call_site]
        # The interpreter knows which node fails, and writes to no input. But a plug-in's op may
        # have effects that must not be repeated.
        if len(set(sites)) > 1 and not any(op.plugin for op in self._main.ops):
            try:
                with without_interceptors(), contextlib.suppress(MemoryError):
                    evaluate_graph(self._main, inputs)
            except TenonError as repeated:
                if repeated.args[0].startswith(message):
                    error.op, error.args = repeated.op, repeated.args
                    return
        if sites:
            blame_call_sites(error, message, sites)
