"""Running jobs ahead of their consumer, on threads."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

from tenon.core.errors import TenonError

T = TypeVar("T")


def prefetched(
    jobs: Iterator[Callable[[], T]],
    workers: int,
    depth: int,
    timeout: float | None,
    initialize: Callable[[int], object],
) -> Generator[T, None, None]:
    """Each job's result, or its exception, in order. At most `depth` jobs run ahead.

    A thread calls `initialize` with its number before its first job. Closing the generator waits
    for the running jobs and ends the threads.
    """
    # This import brings in logging, which `import tenon` need not pay for.
    from concurrent.futures import ThreadPoolExecutor, wait

    numbers, thread = itertools.count(), threading.local()

    def run(job: Callable[[], T]) -> T:
        if not hasattr(thread, "number"):
            thread.number = next(numbers)
            initialize(thread.number)
        return job()

    pool, is_stuck = ThreadPoolExecutor(workers, thread_name_prefix="tenon-loader"), False
    try:
        futures = (pool.submit(run, job) for job in jobs)
        pending = deque(itertools.islice(futures, depth))
        while pending:
            if is_stuck := not wait([pending[0]], timeout).done:
                raise TenonError(
                    f"DataLoader: no batch came within {timeout} s. Raise timeout, or pass 0."
                )
            pending.extend(itertools.islice(futures, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=not is_stuck, cancel_futures=True)
