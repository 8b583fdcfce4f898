"""Running kernels, which release the GIL, side by side.

Callers split work by its size alone, never by the number of threads, so that sums come out the
same on every machine.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from typing import TypeVar

import numpy as np

from plait import progress, resources
from plait.forks import hold_across_forks

Item = TypeVar("Item")
Result = TypeVar("Result")

# A monitor is an array shared with a running kernel, which adds to monitor[DONE] as it goes
# and returns early once monitor[STOP] is set.
STOP, DONE = 0, 1
_POLL_SECONDS = 0.1
# Handing the interpreter to and fro costs more than a second thread gains, once that runs for less
# than this share of its time. It is judged over several ticks of the coarsest clock.
_BUSY_SHARE, _JUDGED_SECONDS = 0.68, 0.04
_REST, _LONGEST_REST = 6, 1.5  # times as long as it was judged, and seconds: the cause may pass
_inside = threading.local()
_blas = SimpleNamespace(lock=threading.RLock(), callers=0, modules=0, limits=ExitStack())
hold_across_forks(_blas.lock)


def thread_count() -> int:
    """PLAIT_THREADS, or the number of cores that this thread may use."""
    if (asked := os.environ.get("PLAIT_THREADS", "")).isdigit():
        return max(1, int(asked))
    return resources.available().cores


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, "plait", lambda: setattr(_inside, "pool", True))


def _forget_threads() -> None:
    """A forked child has none of them."""
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def each(
    function: Callable[[Item], Result], items: Sequence[Item], interpreted: bool = False
) -> list[Result]:
    """`function` of every item, in order. The calling thread takes its share of the items.

    If the work is partly `interpreted`, threads that mostly wait for each other stand back.
    """
    alone = len(items) < 2 or getattr(_inside, "pool", False)
    if alone or (workers := thread_count() - 1) == 0:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    waiting, over = iter(range(len(items))), threading.Event() if interpreted else None

    def work(positions: Iterator[int]) -> None:
        try:
            for position in positions:
                results[position] = function(items[position])
        finally:
            for _ in waiting:  # after a failure or Ctrl-C, nothing more starts
                pass
            if over:
                over.set()

    shared = resources.inheriting(lambda: work(_with_rests(waiting, over) if over else waiting))
    futures = [_pool(workers).submit(shared) for _ in range(min(workers, len(items) - 1))]
    work(waiting)
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[position] for position in range(len(items))]


def _with_rests(positions: Iterator[int], over: threading.Event) -> Iterator[int]:
    began, used = time.perf_counter(), time.thread_time()
    for position in positions:
        yield position
        if (taken := time.perf_counter() - began) > _JUDGED_SECONDS:
            if time.thread_time() - used < _BUSY_SHARE * taken:
                over.wait(min(_REST * taken, _LONGEST_REST))
            began, used = time.perf_counter(), time.thread_time()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, so that the order of its sums does not depend on the machine.

    The setting belongs to the process, so the last of several overlapping callers restores it.
    """
    from threadpoolctl import ThreadpoolController

    with _blas.lock:
        # Finding the libraries takes milliseconds, and only an import can bring another.
        if imported := _blas.modules != len(sys.modules):
            _blas.modules, _blas.pools = len(sys.modules), ThreadpoolController()
        if imported or not _blas.callers:
            _blas.limits.enter_context(_blas.pools.limit(limits=1, user_api="blas"))
        _blas.callers += 1
    try:
        yield
    finally:
        with _blas.lock:
            _blas.callers -= 1
            if not _blas.callers:
                _blas.limits.close()


def new_monitor() -> np.ndarray:
    return np.zeros(2, np.int64)


def each_until_stopped(
    function: Callable[[Item], Result], items: Sequence[Item], monitor: np.ndarray, parallel: bool
) -> list[Result]:
    """Like `each`, but after Ctrl-C the other threads stop too."""
    try:
        return each(function, items) if parallel else list(map(function, items))
    except BaseException:
        monitor[STOP] = 1
        raise


def watched(work: Callable[[], Result], monitor: np.ndarray, task: str, total: float) -> Result:
    """Run long compiled `work` off this thread, which reports progress and stays open to Ctrl-C."""
    with ThreadPoolExecutor(1, "plait-watched") as runner:
        future = runner.submit(resources.inheriting(work))
        try:
            while not wait([future], _POLL_SECONDS).done:
                progress.report(task, min(float(monitor[DONE]), total), total)
        except BaseException:
            monitor[STOP] = 1
            raise
    progress.report(task, total, total)
    return future.result()
