"""The workloads. Each function takes a library, prepares its data, and returns the call to time.

Tenon and PyTorch have the same API, so one function serves both.
"""

import importlib
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

Timed = Callable[[], object]


def _is_torch(library: ModuleType) -> bool:
    return library.__name__ == "torch"


def _network(library: ModuleType, name: str) -> Any:
    module = "benchmarks.torch_networks" if _is_torch(library) else "tenon.vision"
    return getattr(importlib.import_module(module), name)()


def _to_memory_format(library: ModuleType, channels_last: bool, *values: Any) -> list[Any]:
    return [v.to(memory_format=library.channels_last) if channels_last else v for v in values]


def _sgd_step(optimizer: Any, loss: Callable[[], Any]) -> Timed:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def inference(library: ModuleType, network: str, batch: int, channels_last: bool = False) -> Timed:
    model, images = _network(library, network).eval(), library.randn(batch, 3, 224, 224)
    model, images = _to_memory_format(library, channels_last, model, images)
    mode = library.inference_mode if _is_torch(library) else library.no_grad

    def run() -> None:
        with mode():
            model(images)

    return run


def training(library: ModuleType, network: str, batch: int, channels_last: bool = False) -> Timed:
    model, images = _network(library, network), library.randn(batch, 3, 224, 224)
    model, images = _to_memory_format(library, channels_last, model, images)
    labels = library.arange(batch)
    optimizer = library.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    return _sgd_step(optimizer, lambda: library.nn.functional.cross_entropy(model(images), labels))


def compiled_training(
    library: ModuleType, network: str, batch: int, channels_last: bool = False
) -> Timed:
    """Tenon compiles the whole step. PyTorch compiles the forward and backward passes."""
    model, images = _network(library, network), library.randn(batch, 3, 224, 224)
    model, images = _to_memory_format(library, channels_last, model, images)
    labels = library.arange(batch)
    optimizer = library.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def loss() -> Any:
        return library.nn.functional.cross_entropy(model(images), labels)

    if _is_torch(library):
        step = _sgd_step(optimizer, library.compile(loss))
    else:
        step = library.compile(_sgd_step(optimizer, loss))
    # The first step makes the optimizer's state, and so the second is traced again.
    step()
    return step


def recurrent_training(library: ModuleType, layer: str, hidden: int, batch: int) -> Timed:
    """One layer over 200 time steps, with as many inputs as hidden units."""
    model = getattr(library.nn, layer)(hidden, hidden)
    x, targets = library.randn(200, batch, hidden), library.randn(200, batch, hidden)
    optimizer = library.optim.SGD(model.parameters(), lr=1e-3)
    return _sgd_step(optimizer, lambda: library.nn.functional.mse_loss(model(x)[0], targets))


def cell_training(library: ModuleType, layer: str) -> Timed:
    """A Python loop over a cell, for 200 time steps in float64."""
    cell = getattr(library.nn, layer)(64, 64, dtype=library.float64)
    steps = library.randn(200, 64, 64, dtype=library.float64).unbind()

    def loss() -> Any:
        state, outputs = None, []
        for x in steps:
            state = cell(x, state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        return library.stack(outputs).square().mean()

    return _sgd_step(library.optim.SGD(cell.parameters(), lr=1e-3), loss)


def small_op(library: ModuleType, autograd: bool) -> Timed:
    a, b = library.randn(8).requires_grad_(autograd), library.randn(8)
    return lambda: a + b


def cumsum(library: ModuleType, shape: list[int], axis: int, direction: str) -> Timed:
    x = library.rand(*shape)
    if direction == "forward":
        return lambda: x.cumsum(axis)
    if direction == "backward":
        y, grad_output = x.requires_grad_().cumsum(axis), library.rand(*shape)
        return lambda: library.autograd.grad(y, [x], [grad_output], retain_graph=True)
    if _is_torch(library):
        return lambda: x.flip(axis).cumsum(axis).flip(axis)
    return lambda: x.cumsum(axis, reverse=True)


def cumsum_program(library: ModuleType, channels_last: bool = False) -> Timed:
    conv, images = library.nn.Conv2d(3, 3, 2), library.rand(2, 3, 1000, 1000)
    library.nn.init.constant_(conv.weight, 2.0)
    conv, images = _to_memory_format(library, channels_last, conv, images)
    zeros = library.zeros(2 * 3 * 999 * 999, 1)
    return _sgd_step(
        library.optim.SGD(conv.parameters(), lr=1e-17),
        lambda: library.nn.functional.mse_loss(conv(images).reshape(-1, 1).cumsum(0), zeros),
    )


def memory_copy(numpy: ModuleType, count: int) -> Timed:
    """Copy float32 values into memory that is already mapped, on as many threads as the others."""
    threads = int(os.environ["OMP_NUM_THREADS"])
    sources = numpy.array_split(numpy.ones(count, numpy.float32), threads)
    targets, pool = [source.copy() for source in sources], ThreadPoolExecutor(threads)
    return lambda: list(pool.map(numpy.copyto, targets, sources))


def fresh_import(library: ModuleType) -> Timed:
    """The time includes Python's own start and exit. Bytecode is cached, as pip leaves it."""
    command = [sys.executable, "-c", f"import {library.__name__}"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return lambda: subprocess.run(command, check=True, env=environment)
