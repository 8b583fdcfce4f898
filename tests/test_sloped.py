"""Matrices written a window at a time, against those of the general kernels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plait
from plait.infer.chain import lanes, passes
from plait.infer.engine import infer
from plait.plan import matrix_form
from plait.plan.planner import make_plan
from plait.plan.verbs import Verb


def answers(model, data):
    spec, coded = model._spec, model._code(data)
    counted = infer(spec, coded, Verb.COUNTS)
    return [
        counted.counts,
        counted.marginals,
        counted.log_likelihoods,
        infer(spec, coded, Verb.LIKELIHOOD).log_likelihoods,
        infer(spec, coded, Verb.FILTER).marginals,
        infer(spec, coded, Verb.DECODE).paths,
        infer(spec, coded, Verb.SAMPLE, draws=2, rng=np.random.default_rng(0)).paths,
    ]


@pytest.mark.parametrize("states", [2, 3, 5, 18])
@pytest.mark.parametrize("lengths", [[301], [1, 130, 2, 67]])
@pytest.mark.parametrize("apart", [2, 60])
def test_every_verb(monkeypatch, states, lengths, apart):
    rng = np.random.default_rng(states)
    moves = rng.dirichlet(np.ones(states), states)
    slopes = dict(zip("uv", rng.normal(size=(2, states, states)), strict=True))
    first = plait.Logistic(np.zeros(states), slopes={"u": rng.normal(size=states)})
    noise = plait.Gaussian(apart * np.arange(states), np.ones(states))
    source = plait.HMM(first, moves, noise, slopes=slopes)
    inputs = [pd.DataFrame(rng.normal(size=(n, 2)), columns=list("uv")) for n in lengths]
    data = [source.simulate(len(x), seed, inputs=x) for seed, x in enumerate(inputs)]
    moves[0] = np.eye(states)[1]  # which the data defies: far apart, that takes logarithms
    model = plait.HMM(first, moves, noise, slopes=slopes)
    monkeypatch.setattr(passes, "THREAD_WORK", 1000)  # from both ends at once
    monkeypatch.setattr(passes, "STORED", 500)
    monkeypatch.setattr(matrix_form, "_WINDOW_ENTRIES", 1)
    assert make_plan(model._spec, model._code(data), Verb.COUNTS).chains[0].window == 64
    windowed = answers(model, data)
    monkeypatch.setattr(matrix_form, "_FEW_CONTEXTS", 10**6)
    for found, expected in zip(windowed, answers(model, data), strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("states", [2, 3, 8])
@pytest.mark.parametrize("lengths", [[1501], [1, 630, 2, 467]])
@pytest.mark.parametrize("steep", [False, True])
def test_lanes_agree_with_one_row_at_a_time(monkeypatch, states, lengths, steep):
    rng = np.random.default_rng(states)
    slopes = dict(zip("uv", rng.normal(size=(2, states, states)), strict=True))
    first = plait.Logistic(np.zeros(states), slopes={"u": rng.normal(size=states)})
    noise = plait.Gaussian(2 * np.arange(states), np.ones(states))
    model = plait.HMM(first, rng.dirichlet(np.ones(states), states), noise, slopes=slopes)
    inputs = [pd.DataFrame(rng.normal(size=(n, 2)), columns=list("uv")) for n in lengths]
    data = [model.simulate(len(x), seed, inputs=x) for seed, x in enumerate(inputs)]
    data[-1].loc[400, "v"] = 1e4 if steep else 0  # which makes moves too unlikely for lanes
    one_by_one, done, run = answers(model, data), [], lanes.Lanes.run
    monkeypatch.setattr(lanes.Lanes, "run", lambda *given: done.append(run(*given)) or done[-1])
    for name, value in {"LEAST_ROWS": 16, "LEAST_STEPS": 40, "CACHED_ENTRIES": 1}.items():
        monkeypatch.setattr(lanes, name, value)
    for found, expected in zip(answers(model, data), one_by_one, strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
    assert [found is None for found in done] == [steep] * 4
