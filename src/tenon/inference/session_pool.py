"""Runs a model of the C++ runtime from any number of threads at once."""

from collections.abc import Sequence

from tenon import _runtime
from tenon.core.device import gpu
from tenon.core.dtypes import DTYPES
from tenon.core.layout import Layout, dense_layout
from tenon.core.tensor import Tensor
from tenon.dispatch.launch import dispatch_state, without_interceptors
from tenon.dispatch.placement import check_traceable
from tenon.graph.encoding import encode
from tenon.graph.ir import Graph
from tenon.ops.generator import Generator, get_rng_state, use_generator


def needs_interpreter() -> bool:
    """Whether this thread profiles, verifies or redirects kernels. Only eager ops allow that."""
    flags = _runtime.current_flags()
    return bool(dispatch_state.interceptors) or flags.reference or flags.ignore_cost


def build_runtime_model(
    graph: Graph, threads: int, use_onednn: bool, expects_new_sizes: bool = True
) -> _runtime.Model:
    """Hand a graph to the C++ runtime. The model shares the memory of the graph's constants.

    With `expects_new_sizes`, layers of dynamic size get kernels that need no JIT compilation.
    """
    check_traceable(x._layout for x in graph.constants.values())
    tensors: dict[str, Tensor] = {}
    return _runtime.Model(encode(graph, tensors), tensors, threads, use_onednn, expects_new_sizes)


def _make_output_layout(dtype_code: int, shape: Sequence[int], order: Sequence[int]) -> Layout:
    return dense_layout(DTYPES[dtype_code], shape, order)


class SessionPool:
    """The sessions of one model. Each has its own working memory, and serves one run at a time."""

    def __init__(self, model: _runtime.Model) -> None:
        self.model = model
        self._idle: list[_runtime.Session] = []

    def run(self, inputs: list[Tensor], row_major: bool, cache_capacity: int = 0) -> list[Tensor]:
        """Run the model. Unless `row_major`, each output has the memory order that is fastest.

        `cache_capacity` is for `KVCache` alone, whose inputs have that many rows of memory.
        """
        if gpu.loaded:
            check_traceable(x._layout for x in inputs)
        try:
            session = self._idle.pop()
        except IndexError:
            session = _runtime.Session(self.model)
        try:
            return session.run(inputs, _make_output_layout, row_major, cache_capacity)
        finally:
            self._idle.append(session)

    def validate(self, inputs: list[Tensor]) -> None:
        """Plan a run without running it. This raises if a node is not valid for these inputs."""
        # Planning runs the stages before the last. Their random draws must not count.
        with without_interceptors():
            generator = Generator().set_state(get_rng_state())
        with use_generator(generator):
            _runtime.Session(self.model).steps(inputs)

    def release(self) -> None:
        self._idle.clear()
        self.model.release()
