"""A graph on live tensors, ready to run."""

import dataclasses
from collections.abc import Collection

from tenon import _runtime
from tenon.core.tensor import Tensor
from tenon.dispatch.launch import unobserved
from tenon.graph.export import has_kernel
from tenon.graph.interpreter import evaluate_graph, run_graph
from tenon.graph.ir import Graph, Value
from tenon.inference.sessions import Sessions, model_of, needs_interpreter
from tenon.passes import optimize


class Program:
    """The `constant` nodes are a prelude, which runs again when what it reads changes."""

    def __init__(self, graph: Graph, disabled_passes: Collection[str]) -> None:
        self.graph = graph = optimize(graph, disabled_passes)
        # A view of a weight needs no prelude: it sees every change.
        derived: set[Value] = set()
        for node in graph.nodes:
            if node.constant and not (node.op.is_view and derived.isdisjoint(node.inputs)):
                derived.update(node.outputs)
        nodes = [n for n in graph.nodes if derived.isdisjoint(n.outputs) or n.op.is_view]
        nodes = [dataclasses.replace(node, constant=False) for node in nodes]
        self._main = graph.replace(nodes=nodes).pruned()
        used = [*graph.results, *(value for node in self._main.nodes for value in node.inputs)]
        derived -= {value for node in self._main.nodes for value in node.outputs}
        handed = {f"{place}": v for place, v in enumerate(dict.fromkeys(used)) if v in derived}
        self._prelude = Graph([], graph.constants, graph.nodes, handed).pruned()
        self._sources = [x for value, x in self._prelude.constants.items() if not value.is_literal]
        self._derived: dict[Value, Tensor] | None = None
        self._revision: int | None = None
        self._has_kernels = all(map(has_kernel, self._main.ops))
        self._sessions: dict[tuple[int, bool], Sessions] = {}

    def _refresh(self) -> None:
        revision = _runtime.revisions(self._sources)
        if self._derived is not None and revision is not None and revision == self._revision:
            return
        fresh = evaluate_graph(self._prelude, [])
        if self._derived is None:
            self._main = self._main.replace(constants={**self._main.constants, **fresh})
            self._derived = fresh
        else:
            with unobserved():
                for value, x in fresh.items():
                    self._derived[value].copy_(x)
        self._revision = revision

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        self._refresh()
        if not self._has_kernels or needs_interpreter():
            return run_graph(self._main, inputs)
        return self.sessions().run(inputs, row_major=False)

    def sessions(self) -> Sessions:
        flags = _runtime.current_flags()
        key = flags.threads, flags.use_onednn
        if key not in self._sessions:
            self._sessions[key] = Sessions(model_of(self._main, *key))
        return self._sessions[key]
