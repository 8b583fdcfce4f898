"""Compiling every kernel ahead of its first use, by asking small questions of every kind."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import plait
from plait.errors import ApproximationWarning, InputError
from plait.infer.chain.lanes import LEAST_ROWS
from plait.kernels.lowlevel.cache import folders
from plait.learn.executors import spread
from plait.plan.static.sketch import Layout


def precompile(executor: Executor | None = None) -> Path:
    """Compile now what later calls would each wait for once, as when building an image.

    Args:
        executor: A pool of processes to share the work. Threads gain nothing.

    Returns:
        The folder that holds the compiled code.

    >>> plait.precompile()  # doctest: +SKIP
    """
    folder = _writable_folder()
    _quietly(lambda: spread(_quietly, JOBS, executor, "Compiling"))  # threads share one filter
    return folder


def _writable_folder() -> Path:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    raise InputError(f"cannot write to {folders()[-1]}; set NUMBA_CACHE_DIR to another folder")


def _quietly(job: Callable[[], object]) -> None:
    with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
        job()


def _sticky(statuses: int) -> np.ndarray:
    return 0.7 * np.eye(statuses) + 0.3 / statuses


def _ask(model: Any, data: Any, method: str = "auto") -> None:
    for question in model.log_likelihood, model.filter, model.predict, model.decode:
        question(data, method)
    _ = model.smooth(data, method).log_likelihood
    model.sample(data, 2, method=method)
    model.forecast(data, 2, method)
    model.fit(data, max_iter=1, method=method)
    online = model.online(method)
    for row in data.head(3).to_dict("records"):
        online.update(row)


def _with_holes(model: Any, steps: int, share: float) -> pd.DataFrame:
    table = model.simulate(steps)
    return table.mask(np.random.default_rng(0).random(table.shape) < share)


def _exact() -> None:
    ring = plait.InfluenceModel.ring(12, _sticky(2))
    _ask(ring, _with_holes(ring, 20, 0.4), "exact")
    small = plait.InfluenceModel.ring(4, _sticky(2))
    _ask(small, seen := small.simulate(20)[[0]])
    small.joint(seen, [1, 2])
    small.forward_backward(seen)
    small.master_chain()
    leaders = np.eye(10)[[1, 1, *range(1, 9)]]  # the sites from 2 on influence nothing observed
    line = plait.InfluenceModel((np.eye(10) + leaders) / 2, _sticky(2))
    line.filter(line.simulate(5)[[0]])
    ring.smooth(ring.simulate(200)[[0, 1]], "exact")


def _chains() -> None:
    # Late evidence that overturns early evidence is worked out in logarithms.
    reversal = pd.DataFrame({"y": np.repeat([0.0, 40.0, 0.0], [2, 3, 6])})
    emission, onwards = plait.Gaussian([0, 40], [1, 1]), [[0.9, 0.1], [0.0, 1.0]]
    models = [
        plait.HMM([1, 0], onwards, emission),
        plait.HSMM([1, 0], [[0, 1], [0, 1]], np.full(4, 0.25), emission),
        plait.HMM(np.full(9, 1 / 9), _sticky(9), plait.Gaussian(np.arange(9), np.ones(9))),
    ]
    for model in models:
        _ask(model, model.simulate(20))
        _ask(model, reversal)
    counts = plait.HMM([0.5, 0.5], _sticky(2), plait.Categorical(_sticky(2)))
    _ask(counts, counts.simulate(20))


def _lanes() -> None:
    """Each kind of evidence, under one matrix, under a few, and under slopes."""
    inputs = pd.DataFrame({"x": np.linspace(-1, 1, LEAST_ROWS), "u": np.arange(LEAST_ROWS) % 2})
    given, rule = (
        plait.Site(2, plait.Input([0.5, 0.5])),
        plait.Table([("u", 0), "s"], [_sticky(2)] * 2),
    )
    for emission in plait.Categorical(_sticky(2)), plait.Gaussian([0, 1], [1, 1]):
        plain = plait.HMM([1, 0], _sticky(2), emission)
        sloped = plait.HMM([1, 0], _sticky(2), emission, slopes={"x": np.eye(2)})
        driven = plait.Network({"u": given, "s": plait.Site(2, rule, emission={"y": emission})})
        long = plain.simulate(LEAST_ROWS).join(inputs)
        _ask(plain, long[["y"]])
        _ask(driven, long[["y", "u"]])
        _ask(sloped, long[["y", "x"]])
        _ask(sloped, long[["y", "x"]][1:])


def _approximate(sizes: list[int]) -> None:
    for statuses in sizes:
        ring = plait.InfluenceModel.ring(6, _sticky(statuses))
        ring.chance_by(ring.simulate(2), 0, 0, 9, "approximate")
        _ask(ring, _with_holes(ring, 20, 0.7), "approximate")
        if statuses in (2, 5):  # other rules are compiled for two statuses, and for any number
            for network in _networks(statuses):
                _ask(network, _with_holes(network, 20, 0.7), "approximate")


def _networks(statuses: int) -> Iterator[Any]:
    """Tables and logistic rules, on the last step and on older ones."""
    copy, table = _sticky(statuses), np.broadcast_to(_sticky(statuses), (statuses,) * 3)
    for lag in 1, 2:
        parents = [[((i + 1) % 12, 1), (i, lag)] for i in range(12)]
        for rules in (
            [plait.Table(pair, table) for pair in parents],
            [plait.Logistic(np.zeros(statuses), dict.fromkeys(pair, copy)) for pair in parents],
        ):
            sites = {i: plait.Site(statuses, rule) for i, rule in enumerate(rules)}
            yield plait.Network(sites)
            # A zero calls for numbers of a wider range.
            yield plait.Network(
                sites | {0: plait.Site(statuses, plait.Table([(0, lag)], np.eye(statuses)))}
            )


def _static() -> None:
    coin, copy = plait.Site(2, plait.Table([], [0.5, 0.5])), _sticky(2)
    branches = {status: plait.Table([f"x{status}"], copy) for status in range(2)}
    sites = {"x0": coin, "x1": coin, "s": coin, "y": plait.Site(2, plait.Switch("s", branches))}
    mixed = plait.Site(2, plait.Influence(dict.fromkeys(sites, (0.25, copy))))
    net = plait.BayesNet(sites | {"z": mixed})
    for evidence in {}, {"z": 1}:
        net.marginals(evidence)
        net.most_probable(evidence)
        net.sample(2, evidence)
        net.joint(["x0", "y"], evidence)
    net.predict(rows := net.sample(20))
    plait.fit_bayesnet(rows)
    Layout(net._spec).ancestors(np.ones(net._spec.variables, bool))  # only vast networks ask
    with tempfile.TemporaryDirectory() as folder:
        net.save(Path(folder, "net.bif"))


def _learners() -> None:
    table = plait.example("nyc-delays").head(400)
    fit = plait.fit(table)
    _ = fit.links, fit.model.forecast(table, 2), plait.fill(table)
    log = plait.example("plant-alarms")
    plait.fit(log).why(log)


JOBS: list[Callable[[], None]] = [
    _exact,
    partial(_approximate, [2, 3]),
    partial(_approximate, [5, 4]),
    _chains,
    _lanes,
    _static,
    _learners,
]
