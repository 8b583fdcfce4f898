"""Spreading independent pieces of work over local threads, processes or a cluster."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, wait
from contextvars import copy_context
from itertools import count
from threading import Event
from typing import Any, TypeVar

from plait import progress, threads
from plait.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.1  # a wait without a limit is deaf to Ctrl-C on some systems


def checked_executor(executor: Any) -> Executor | None:
    """None, a `concurrent.futures` executor, or the executor of a Dask `Client`."""
    if executor is None or isinstance(executor, Executor):
        return executor
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    raise InputError(
        f"executor must be a concurrent.futures executor or a Dask Client, not {executor!r}"
    )


def spread(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    executor: Any = None,
    task: str | None = None,
    threaded: bool = True,
) -> list[Result]:
    """`function` of every item, in order, wherever it ran.

    For other processes, `function` and the items must be picklable: use a module's function or a
    `functools.partial` of one, and give each item its own seed. Progress is reported under `task`,
    and that of the items themselves is not. A failure or Ctrl-C cancels what has not started,
    and stops an item on a local thread at its next report.
    """
    executor = checked_executor(executor)
    caller, finished, abandoned = copy_context(), count(1), Event()

    def tick() -> None:
        if task:  # the listener belongs to the caller's context, which other threads lack
            caller.copy().run(progress.report, task, next(finished), len(items))

    def stop_if_abandoned(*_: Any) -> None:
        if abandoned.is_set():
            raise CancelledError

    def run_here(item: Item) -> Result:
        with progress.listening(stop_if_abandoned):
            result = function(item)
        tick()
        return result

    if executor is not None:
        return _run_on(executor, function, items, tick)
    try:
        return threads.each(run_here, items, True) if threaded else list(map(run_here, items))
    finally:
        abandoned.set()


def _run_on(
    executor: Executor,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    tick: Callable[[], None],
) -> list[Result]:
    futures = []
    try:
        for item in items:
            futures.append(executor.submit(function, item))
        pending = set(futures)
        while pending:
            done, pending = wait(pending, _POLL_SECONDS, FIRST_COMPLETED)
            for future in done:
                future.result()
                tick()
    except BaseException:
        for future in futures:
            future.cancel()
        raise
    return [future.result() for future in futures]
