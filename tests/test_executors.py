import os
import signal
import threading
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pandas as pd
import pytest
from five_sites import five_sites
from numpy.testing import assert_array_equal

import plait
from plait import progress, threads
from plait.learn.em import expectation
from plait.learn.executors import spread


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(2)])
def test_results_are_in_order_and_progress_is_reported(executor):
    reports = []
    with progress.listening(lambda *report: reports.append(report)):
        assert spread(abs, [-3, 1, -2], executor, "work") == [3, 1, 2]
    assert sorted(reports) == [("work", done, 3) for done in (1, 2, 3)]


def test_a_thread_that_only_waits_leaves_the_rest_to_the_caller(monkeypatch):
    monkeypatch.setenv("PLAIT_THREADS", "2")
    for name, value in {"_JUDGED_SECONDS": -1, "_REST": 1e9, "_LONGEST_REST": 600}.items():
        monkeypatch.setattr(threads, name, value)
    monkeypatch.setattr(threads.time, "thread_time", lambda: 0.0)
    together = threading.Barrier(2, timeout=60)

    def work(item):
        if item < 2:
            together.wait()
        threading.Event().wait(0.001)
        return threading.get_ident()

    takers = spread(work, range(30))
    assert takers[0] != takers[1]
    assert set(takers[2:]) == {threading.get_ident()}


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failure_or_ctrl_c_cancels_what_is_waiting(error):
    started, release = [], threading.Event()

    def work(item):
        started.append(item)
        if item:
            release.wait(10)
        elif error is ValueError:
            raise ValueError

    with ThreadPoolExecutor(1) as executor:
        interrupt = progress.listening(lambda *_: signal.raise_signal(signal.SIGINT))
        with interrupt, pytest.raises(error):
            spread(work, range(50), executor, "work")
        release.set()
    assert len(started) <= 2


def test_ctrl_c_stops_an_item_that_runs_on_another_thread(monkeypatch):
    monkeypatch.setenv("PLAIT_THREADS", "2")
    running, stopped = threading.Event(), threading.Event()

    def work(_):
        if threading.current_thread() is threading.main_thread():
            running.wait(10)
            raise KeyboardInterrupt
        running.set()
        with suppress(CancelledError):
            while not stopped.wait(0.01):
                progress.report("endless", 0)
        stopped.set()

    with pytest.raises(KeyboardInterrupt):
        spread(work, [0, 1])
    in_time = stopped.wait(10)
    stopped.set()
    assert in_time


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


def batch():
    return [five_sites().simulate(300, seed)[[2, 3]] for seed in range(6)]


def test_a_cluster_gives_the_local_result(client, monkeypatch):
    fit = partial(five_sites().fit, batch(), max_iter=8)
    assert_array_equal(fit(restarts=2, executor=client).history, fit(restarts=2).history)
    monkeypatch.setattr(expectation, "_SHARE_CELLS", 3000)
    assert_array_equal(fit(executor=client).history, fit().history)
    data = five_sites().simulate(500)
    there, here = plait.fit(data, executor=client), plait.fit(data)
    pd.testing.assert_frame_equal(there.links, here.links, check_exact=True)
    assert there.log_likelihood == here.log_likelihood


def test_a_worker_may_die_on_the_way(client, tmp_path):
    marker, tests = tmp_path / "died", os.getpid()

    def fatal_once(function, item):
        assert os.getpid() != tests
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return function(item)
        os._exit(1)

    class Fatal(Executor):
        def submit(self, function, item):
            return executor.submit(fatal_once, function, item)

    executor = client.get_executor(pure=False)
    fit = partial(five_sites().fit, batch(), max_iter=8, restarts=3)
    assert_array_equal(fit(executor=Fatal()).history, fit().history)
    assert marker.exists()
