"""The short cuts for one site, against enumeration and against the general ways."""

import brute
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from plait import HMM, HSMM, Categorical, Gaussian, ImpossibleError, Network, Site, Switch, Table
from plait.infer import lone


def lone_case(seed, states, steps):
    rng = np.random.default_rng(seed)
    duration = rng.dirichlet(np.ones(3), states) if seed % 2 else rng.dirichlet(np.ones(3))
    site = Site(
        states,
        Table(["a"], rng.dirichlet(np.ones(states), states)),
        "stationary" if seed > 5 else rng.dirichlet(np.ones(states)),
        {"y": Categorical(rng.dirichlet(np.ones(3), states))},
        duration=duration if seed % 3 else None,
    )
    model = Network({"a": site})
    data = model.simulate(steps, seed, hidden=True)
    return model, data.mask(rng.random(data.shape) < [0.7, 0.2])


@pytest.mark.parametrize("seed", range(6))
def test_predictions_match_enumeration(seed):
    model, data = lone_case(seed, 2, 4)
    assert lone.infer_lone(model._spec, model._code(data), lone.Verb.FILTER, "auto", True)
    found = model.predict(data)
    assert_allclose(found.to_numpy(), brute.predicted(model, data), atol=1e-12)
    assert_allclose(found.log_likelihood, brute.log_likelihood(model, data), atol=1e-12)


@pytest.mark.parametrize("seed", [1, 2, 4, 5, 7, 8])
def test_the_online_filter_and_the_general_one_resume_from_each_other(seed):
    model, data = lone_case(seed, 5, 30)
    expected, state = model.filter(data), None
    for step, row in enumerate(data.to_dict("records")):
        online = model.online(state=state)
        assert online._duration_filter
        if step % 3 == 2:
            online._duration_filter = None
        assert_allclose(online.update(row).to_numpy(), expected.to_numpy()[step], atol=1e-12)
        state = online.state()
    assert online.log_likelihood == pytest.approx(expected.log_likelihood)


def test_impossible_data_is_still_named():
    model = HSMM([1, 0], [[0, 1], [1, 0]], [0, 1], Categorical(np.eye(2)))
    with pytest.raises(ImpossibleError, match="1"):
        model.predict(pd.DataFrame({"y": [0, 1]}))
    online = model.online()
    online.update({"y": 0})
    with pytest.raises(ImpossibleError, match="step 1"):
        online.update({"y": 1})
    assert online.update({"y": 0}).to_numpy().tolist() == [[1, 0]]


@pytest.mark.parametrize("kind", ["one", "diagonal", "full", "full with holes"])
@pytest.mark.parametrize("lengths", [[9001], [700, 1, 4000], [33]])
def test_a_hidden_chain_answers_as_the_planner_does(kind, lengths, monkeypatch):
    rng = np.random.default_rng(0)
    width, roots = 1 if kind == "one" else 3, rng.normal(size=(4, 3, 3))
    spreads = roots @ roots.mT + np.eye(3) if "full" in kind else rng.uniform(1, 2, (4, width))
    emission = Gaussian(rng.normal(size=(4, width)), spreads)
    model = HMM(rng.dirichlet(np.ones(4)), rng.dirichlet(np.ones(4), 4), emission)
    data = [model.simulate(steps, steps).to_numpy(copy=True) for steps in lengths]
    for values in data if kind != "full" else ():
        values[rng.random(values.shape) < 0.1] = np.nan

    def answers():
        fitted = model.fit(data, max_iter=2, tol=None).model
        beliefs = [ask(data).to_numpy() for ask in (model.filter, model.smooth, model.decode)]
        return model.log_likelihood(data), *beliefs, fitted.transition, fitted.emission.means

    monkeypatch.setattr("plait.infer.chain.run.THREAD_WORK", 1000)
    quick, again = answers(), answers()
    for module in "api.questions", "learn.em.expectation":
        monkeypatch.setattr(f"plait.{module}.infer_lone", lambda *_: None)
    monkeypatch.setattr("plait.infer.chain.lanes.LEAST_ROWS", 10**9)
    for first, second, plain in zip(quick, again, answers(), strict=True):
        assert np.array_equal(first, second)
        assert_allclose(first, plain, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("kind", ["table", "switch", "no parent", "two steps back", "stationary"])
def test_only_a_plain_table_is_read_straight_from_the_parameters(kind, monkeypatch):
    matrix, row = [[0.8, 0.2], [0.3, 0.7]], Table([], [0.4, 0.6])
    rules = {
        "switch": Switch("a", {}, otherwise=row),
        "no parent": row,
        "two steps back": Table([("a", 2)], matrix),
    }
    initial = "stationary" if kind == "stationary" else [0.9, 0.1]
    rule = rules.get(kind, Table(["a"], matrix))
    model = Network({"a": Site(2, rule, initial, {"y": Categorical(matrix)})})
    data = model.simulate(6)
    assert_allclose(model.log_likelihood(data), brute.log_likelihood(model, data), atol=1e-12)
    fitted = model.fit(data, max_iter=2, tol=None).model._spec.parameters
    monkeypatch.setattr("plait.learn.em.expectation.infer_lone", lambda *_: None)
    assert_allclose(fitted, model.fit(data, max_iter=2, tol=None).model._spec.parameters)
