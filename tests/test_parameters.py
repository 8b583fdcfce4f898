"""Standard errors, against textbook formulas and a numerical Hessian."""

import pickle

import brute
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from own_family import Exponential
from test_families import EXAMPLES, case

import plait
from plait import HMM, Gaussian, Logistic, Network, Site, Table
from plait.learn.em import information

STAY = [[0.9, 0.1], [0.2, 0.8]]


def numerical_errors(score, point, step=1e-4):
    steps = step * np.eye(len(point))
    hessian = [
        [sum(s * t * score(point + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps]
        for b in steps
    ]
    return np.sqrt(np.linalg.inv(-np.array(hessian) / (4 * step**2)).diagonal())


@pytest.mark.parametrize("own", [False, True])
def test_errors_are_those_of_the_likelihoods_hessian(own):
    def model(x):
        family = Exponential(x[2:4]) if own else Gaussian(x[2:4], [x[4]] * 2, "tied")
        return HMM("stationary", [[1 - x[0], x[0]], [x[1], 1 - x[1]]], family)

    true = model(np.array([0.1, 0.2, 1, 9 if own else 3, 1]))
    data = true.simulate(1000).to_numpy()
    table = true.fit(data, prior=0).parameters.drop(["transition[0, 0]", "transition[1, 1]"])
    wanted = numerical_errors(lambda x: model(x).log_likelihood(data), table["value"].to_numpy())
    assert_allclose(table["error"], wanted, rtol=0.003)


def test_a_logistic_rule_has_the_errors_of_logistic_regression():
    rng = np.random.default_rng(0)
    x, heat = rng.integers(2, size=500), rng.normal(20, 5, 500)
    design = np.c_[np.ones(500), x, heat]
    y = (rng.logistic(size=500) < design @ [-4, 1, 0.2]).astype(int)
    rule = Logistic([0, 0], {("x", 0): np.zeros((2, 2))}, {"heat": [0, 0]})
    model = Network({"x": Site(2, plait.Input([0.5, 0.5])), "y": Site(2, rule)})
    table = model.fit(pd.DataFrame({"x": x, "y": y, "heat": heat})).parameters
    assert list(table.index) == ["y: bias[1]", "y: effect(x at lag 0)[1, 1]", "y: slopes(heat)[1]"]
    p = 1 / (1 + np.exp(-design @ table["value"]))
    covariance = np.linalg.inv(design.T * p * (1 - p) @ design)
    assert_allclose(table["error"], np.sqrt(covariance.diagonal()), rtol=0.01)


@pytest.mark.parametrize("prior", [0, None])
def test_a_boundary_and_an_unused_row_are_honest(prior):
    model = Network({"x": Site(3, Table(["x"], np.full((3, 3), 1 / 3)))})
    table = model.fit([0] * 100 + [1], prior=prior).parameters
    never = table.loc["transition[0, 2]"]
    assert never["low"] == 0 and 0.02 < never["high"] < 0.04 and never["error"] > 0.003
    assert table.loc["transition[2, 0]"].tolist()[1:] == [np.inf, 0, 1]


def test_what_the_data_cannot_tell_has_no_finite_error():
    same = HMM([0.5, 0.5], STAY, Gaussian([0, 0], [1, 1]))
    table = same.fit(same.simulate(300), fixed="emission", prior=0).parameters
    assert (table["high"] - table["low"] > 0.99).all()


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_family_lists_its_parameters_near_the_truth(name):
    model, data = case(name, 500)
    table = pickle.loads(pickle.dumps(model.fit(data, fixed="initial"))).parameters
    assert table.index.is_unique and (table["error"] > 0).all()
    assert ((table["low"] <= table["value"]) & (table["value"] <= table["high"])).all()
    row = table.loc["transition[0, 1]"]
    assert abs(row["value"] - 0.1) < 3 * row["error"] < 0.15


@pytest.mark.parametrize("seed", range(6))
def test_any_network_has_labelled_rows(seed):
    rng = np.random.default_rng(seed)
    model = brute.random_network(rng)
    fit = model.fit(brute.random_data(rng, model, 60))
    table = fit.parameters
    assert (
        table.index.is_unique and len(table) >= fit.free_parameters and table.notna().all(axis=None)
    )


def test_a_fit_that_stopped_short_has_no_errors():
    data = HMM([1, 0], STAY, Gaussian([0, 4], [1, 1])).simulate(300)
    fit = HMM([1, 0], STAY, Gaussian([1, 2], [9, 9])).fit(data, 1)
    with pytest.raises(plait.InputError, match="max_iter"):
        _ = fit.parameters


@pytest.mark.parametrize("tie", [None, [[("a", "rule"), ("e", "rule")]]])
def test_uncoupled_sites_get_the_errors_of_the_whole_hessian(tie, monkeypatch):
    sticky, reading = [[0.9, 0.1], [0.3, 0.7]], {"y": plait.Gaussian([0, 3], [1, 1])}
    links = {"a": (0.5, sticky), "b": (0.5, sticky)}
    visits = plait.PoissonDuration([3, 5], longest=20)
    sites = {
        "a": plait.Site(2, plait.Table(["a"], sticky)),
        "b": plait.Site(2, plait.Influence(links)),
        "c": plait.Site(2, plait.Logistic([0, 0], {"b": np.eye(2)})),
        "d": plait.Site(2, plait.Table(["d"], 1 - np.eye(2)), duration=visits),
        "e": plait.Site(2, plait.Table(["e"], sticky), emission=reading),
    }
    model = plait.Network(sites)
    table = model.simulate(600)
    table.loc[::3, "b"] = None
    separate, seen = information.separation, []

    def whole(*given):
        seen.append(apart := separate(*given))
        return apart._replace(tied=0 * apart.tied, coupled=0 * apart.coupled)

    quick = model.fit(table, tie=tie).parameters
    monkeypatch.setattr(information, "separation", whole)
    assert_allclose(quick, model.fit(table, tie=tie).parameters, rtol=1e-3, atol=1e-6)
    assert len(set(seen[0].coupled[:5])) == 4 - bool(tie)
