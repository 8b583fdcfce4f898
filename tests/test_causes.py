"""`model.why` and `model.chance_by` against brute force."""

import itertools

import brute
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import plait
from plait.infer.online.passage import Lookahead

seeds = st.integers(0, 2**32 - 1)


def random_case(seed, features):
    rng = np.random.default_rng(seed)
    model = brute.random_network(rng, int(rng.integers(1, 4)), features, most_statuses=3)
    data = brute.random_data(rng, model, int(rng.integers(1, 5)), 40)
    return rng, model, data, model.sites[rng.integers(len(model.sites))]


def brute_shares(model, site, step, world, rows):
    """Shapley values of the guaranteed probability, by trying every order of the parents."""
    rule, status = model[site].rule, world[site, step]
    if step == 0 and any(lag for _, lag in rule.parents):
        return {"spontaneous": 1}
    while isinstance(rule, plait.Switch):
        name, lag = rule.selector
        label = model.statuses[name][world[name, max(step - lag, 0)]]
        rule = rule.branches.get(label, rule.otherwise)
    seen = {parent: world[parent[0], max(step - parent[1], 0)] for parent in rule.parents}
    total = brute.rule_row(model, rule, step, world, rows)[status]
    if isinstance(rule, plait.Influence):
        shares = {
            parent: weight * (matrix[seen[parent], status] - matrix[:, status].min())
            for parent, (weight, matrix) in rule.links.items()
        }
    else:
        shares, orders = dict.fromkeys(seen, 0), list(itertools.permutations(seen))

        def guaranteed(held):
            cases = tuple(seen[p] if p in held else slice(None) for p in seen)
            return np.min(rule.probabilities[(*cases, status)])

        for order, at in itertools.product(orders, range(len(seen))):
            shares[order[at]] += (guaranteed(order[: at + 1]) - guaranteed(order[:at])) / len(
                orders
            )
    shares["spontaneous"] = total - sum(shares.values())
    return {cause: share / total for cause, share in shares.items()}


@given(seeds)
@settings(max_examples=120)
def test_why_matches_brute_force(seed):
    features = ("influence", "table", "switch", "lags", "same step", "emission")
    rng, model, data, site = random_case(seed, features)
    step, worlds = int(rng.integers(len(data))), brute.worlds(model, data)
    expected = dict.fromkeys([*model[site].rule.parents, "spontaneous"], 0)
    for world, weight in worlds:
        for cause, share in brute_shares(model, site, step, world, None).items():
            expected[cause] += share * weight / sum(weight for _, weight in worlds)
    found = model.why(data, site=site, step=step)
    assert list(found.index) == list(expected)
    assert_allclose(found, list(expected.values()), rtol=0, atol=1e-9)


@given(seeds)
@settings(max_examples=80)
def test_chance_by_matches_brute_force(seed):
    rng, model, data, site = random_case(seed, brute.FEATURES)
    steps, status = 4 - len(model.sites) + 1, int(rng.integers(2))
    whole, force, coming = brute.extended(data, steps), {}, range(len(data), len(data) + steps)
    if rng.random() < 0.3 and model[held := model.sites[0]].duration is None:
        force, whole[held] = {held: "a"}, whole[held].astype(object)
        whole.loc[coming, held] = "a"
    worlds = brute.worlds(model, whole, [(name, step) for name in force for step in coming])
    taken = [np.cumsum([world[site, step] == status for step in coming]) > 0 for world, _ in worlds]
    expected = np.average(taken, 0, [weight for _, weight in worlds])
    found = model.chance_by(data, site=site, status="ab"[status], steps=steps, force=force)
    assert_allclose(found, expected, rtol=0, atol=1e-9)
    assert found.attrs["exact"]


@given(seeds)
def test_the_causes_of_any_rule_are_probabilities(seed):
    _, model, data, site = random_case(seed, brute.FEATURES)
    found = model.why(data, site)
    assert found.min() >= 0
    assert found.sum() == pytest.approx(1, abs=1e-9)


def test_a_logistic_rule_shares_by_the_odds_that_each_cause_adds():
    coin = plait.Site(2, plait.Input([0.5, 0.5]))
    rule = plait.Logistic([0, -3], {"a": [[0, 0], [0, 3]], "b": [[0, 0], [0, -2]]}, {"x": [0, 0.5]})
    model = plait.Network({"a": coin, "b": coin, "c": plait.Site(2, rule)})
    data = pd.DataFrame({"a": [1, 0], "b": [1, 0], "c": [0, 1], "x": [0, 2.0]})
    spontaneous = (1 + np.exp(1)) / (1 + np.exp(5))  # log odds of -5, against -1
    expected = {"a": 0.75 * (1 - spontaneous), "b": 0, "x": 0.25 * (1 - spontaneous)}
    assert model.why(data, "c", 1).to_dict() == pytest.approx(
        expected | {"spontaneous": spontaneous}
    )


def dense_model(sites):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(sites), sites)
    return plait.InfluenceModel(weights, [[0.95, 0.05], [0.2, 0.8]])


def test_sampled_answers_warn_and_are_close():
    model = dense_model(4)
    data = model.simulate(12, seed=1).astype(float)
    data.iloc[-3:, 1:] = np.nan
    for ask in (
        lambda **k: model.why(data, 0, 11, **k),
        lambda **k: model.chance_by(data, 1, 1, 6, **k),
    ):
        with pytest.warns(plait.ApproximationWarning):
            sampled = ask(method="approximate")
        assert not sampled.attrs["exact"]
        assert_allclose(sampled, ask(method="exact"), atol=0.04)


def test_a_panel_shares_its_simulated_paths():
    model = dense_model(4)
    panel = [model.simulate(3, seed=seed).astype(float) for seed in range(800)]
    panel[0].iloc[-1, 1:] = np.nan
    with pytest.warns(plait.ApproximationWarning):
        sampled = model.chance_by(panel, 1, 1, 6, method="approximate")
    errors = np.subtract(sampled, model.chance_by(panel, 1, 1, 6, method="exact"))
    assert abs(errors).max() < 0.07
    assert errors.std() < 0.02


@pytest.mark.parametrize("seed", range(12))
def test_simulated_chances_match_exact_ones_for_any_rules(seed):
    rng = np.random.default_rng(seed)
    lengths = np.zeros(6)
    lengths[[2, 5]] = 0.7, 0.3
    effects = {("a", 2): rng.normal(size=(2, 3)), "c": rng.normal(size=(2, 3))}
    branches = {0: plait.Table(["a"], [[0.9, 0.1], [0.3, 0.7]]), 1: plait.Table([], [1, 0])}
    sites = {
        "a": plait.Site(2, plait.Table(["a"], 1 - np.eye(2)), duration=lengths),
        "b": plait.Site(3, plait.Logistic(np.zeros(3), effects)),
        "c": plait.Site(2, plait.Switch(("b", 0), branches, plait.Table(["c"], np.eye(2)))),
    }
    model = plait.Network(sites)
    # The long record's last hundred rows open in the middle of a visit.
    panel = [model.simulate(steps, seed) for steps in (300 + seed, 1, 0, 7)]
    panel = [table.mask(rng.random(table.shape) < 0.3) for table in panel]
    force = {"a": 1} if seed % 4 == 0 else None
    with pytest.warns(plait.ApproximationWarning):
        sampled = model.chance_by(panel, "c", 1, 6, "approximate", force=force)
    assert_allclose(sampled, model.chance_by(panel, "c", 1, 6, "exact", force=force), atol=0.07)


def test_a_sampled_present_recalls_what_is_long_past():
    kind = plait.Site(2, plait.Table(["kind"], np.eye(2)))
    sign = plait.Site(2, plait.Table(["kind"], [[0.99, 0.01], [0.5, 0.5]]))
    model, data = plait.Network({"kind": kind, "sign": sign}), pd.DataFrame({"sign": [1.0] * 300})
    data[10:] = np.nan
    with pytest.warns(plait.ApproximationWarning):
        sampled = model.chance_by(data, "sign", 1, 2, "approximate")
    assert_allclose(sampled, [0.5, 0.75], atol=0.02)


def test_a_block_past_exact_reach_is_sampled():
    model = dense_model(40)
    data = model.simulate(6, seed=1).astype(float)
    data.iloc[4] = np.nan
    with pytest.warns(plait.ApproximationWarning):
        why, chances = model.why(data, 0, 5), model.chance_by(data, 0, 1, 5)
    assert why.sum() == pytest.approx(1)
    assert chances.iloc[0] == pytest.approx(model.forecast(data, 1)[0].iloc[0, 1], abs=0.015)


def test_steps_are_labels_or_positions_and_lists_give_lists():
    model = dense_model(2)
    data = model.simulate(5, seed=2).set_axis(pd.date_range("2024-01-01", periods=5))
    assert model.why(data, 0, "2024-01-03").equals(model.why(data, 0, 2))
    assert model.why(data, 0).equals(model.why(data, 0, 4))
    with pytest.raises(plait.InputError, match="5 rows"):
        model.why(data, 0, 5)
    short, long = model.chance_by([data[:3], data], 0, 1, 2)
    assert long.index[0] == pd.Timestamp("2024-01-06")
    assert_allclose(short, model.chance_by(data[:3], 0, 1, 2), rtol=0, atol=1e-12)


def test_an_approximate_filter_looks_ahead_too():
    model = dense_model(4)
    data, online = model.simulate(6, seed=1)[[0, 2]], model.online("approximate")
    for row in data.to_dict("records"):
        online.update(row)
    for site in 0, 1:
        chance, exact = Lookahead(model._spec, "approximate", site, 1).chance(online, 3)
        assert not exact
        assert chance == pytest.approx(model.chance_by(data, site, 1, 3).iloc[-1], abs=0.03)
