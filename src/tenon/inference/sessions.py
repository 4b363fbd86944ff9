"""A model of the runtime, which any number of threads may run at once."""

from collections.abc import Sequence

from tenon import _runtime
from tenon.core.device import gpu
from tenon.core.dtypes import DTYPES
from tenon.core.layout import Layout, dense
from tenon.core.tensor import Tensor
from tenon.dispatch.devices import check_traceable
from tenon.dispatch.launch import state
from tenon.graph.encoding import encode
from tenon.graph.ir import Graph


def needs_interpreter() -> bool:
    """Whether this thread watches or steers its kernels, which only eager ops allow."""
    flags = _runtime.current_flags()
    return bool(state.interceptors) or flags.reference or flags.ignore_cost


def _dense(dtype: int, shape: Sequence[int], order: Sequence[int]) -> Layout:
    return dense(DTYPES[dtype], shape, order)


def model_of(graph: Graph, threads: int, use_onednn: bool) -> _runtime.Model:
    check_traceable(x._layout for x in graph.constants.values())
    tensors: dict[str, Tensor] = {}
    return _runtime.Model(encode(graph, tensors), tensors, threads, use_onednn)


class Sessions:
    def __init__(self, model: _runtime.Model) -> None:
        self.model = model
        self._idle: list[_runtime.Session] = []

    def run(self, inputs: list[Tensor], row_major: bool) -> list[Tensor]:
        if gpu.loaded:
            check_traceable(x._layout for x in inputs)
        try:
            session = self._idle.pop()
        except IndexError:
            session = _runtime.Session(self.model)
        try:
            return session.run(inputs, _dense, row_major)
        finally:
            self._idle.append(session)

    def check(self, inputs: list[Tensor]) -> None:
        """Raise unless every node of the model suits its op, given these inputs."""
        _runtime.Session(self.model).steps(inputs)

    def release(self) -> None:
        self._idle.clear()
        self.model.release()
