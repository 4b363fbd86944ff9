"""Python's `multiprocessing`, with `spawn`. A tensor that is sent to another process is copied."""

import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from tenon.core.errors import TenonError

__all__ = ["spawn"]


def __getattr__(name: str) -> Any:
    if name not in multiprocessing.__all__:
        raise AttributeError(name)
    return getattr(multiprocessing, name)


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: Sequence[BaseProcess]) -> None:
        self.processes = processes

    def join(self, timeout: float | None = None) -> bool:
        """Wait until another process ends, and return whether all have ended.

        If one has failed, end the others and raise an error.
        """
        if running := [process for process in self.processes if process.exitcode is None]:
            ended = wait([process.sentinel for process in running], timeout)
            for process in running:
                if process.sentinel in ended:
                    process.join()
        exit_codes = [process.exitcode for process in self.processes]
        for index, exit_code in enumerate(exit_codes):
            if exit_code:
                self._kill()
                raise TenonError(
                    f"spawn: process {index} ended with exit code {exit_code}. "
                    "If it raised an error, that is printed above."
                )
        return None not in exit_codes

    def _kill(self) -> None:
        for process in self.processes:
            process.kill()
            process.join()


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Run `fn(index, *args)` in each of `nprocs` new processes.

    They do not form a `tenon.distributed` job. Start one of those with `mpirun`.
    """
    start_context: Any = multiprocessing.get_context(start_method)
    processes = [
        start_context.Process(target=fn, args=(index, *args), daemon=daemon)
        for index in range(nprocs)
    ]
    for process in processes:
        process.start()
    context = ProcessContext(processes)
    if not join:
        return context
    while not context.join():
        pass
    return None
