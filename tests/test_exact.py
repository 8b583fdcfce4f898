"""Every verb against brute force, on random models with every feature, in each step form."""

import json
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import brute
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import plait
from plait.infer.engine import infer
from plait.model.spec import LOGITS
from plait.plan.planner import make_plan
from plait.plan.verbs import Verb

seeds = st.integers(0, 2**32 - 1)
feature_sets = st.sampled_from(
    [
        ("influence",),
        ("influence", "lags", "same step"),
        ("table", "emission", "duration"),
        brute.FEATURES,
    ]
)
FORMS = {
    "as planned": {},
    "each child apart": {
        "plait.plan.matrix_form._MANY_ROWS": 0,
        "plait.plan.matrix_form._SIDE_CONTEXTS": 2,
    },
    "site by site": {"plait.plan.planner.matrix_block": lambda *_: None},
    "checkpoints and carried barren nodes": {
        "plait.plan.planner.matrix_block": lambda *_: None,
        "plait.plan.blocks.STORED_ENTRIES": 0,
        "plait.plan.outline._FEW_STATES": 1,
    },
    "logs": {"plait.plan.planner.matrix_block": lambda *_: None, "plait.infer.tapes.SUM": 1},
}


@contextmanager
def form(name):
    patches = [patch(target, value) for target, value in FORMS[name].items()]
    for each in patches:
        each.start()
    try:
        yield
    finally:
        patch.stopall()


def random_case(seed, features):
    rng = np.random.default_rng(seed)
    sites = int(rng.integers(1, 5))
    model = brute.random_network(rng, sites, features)
    return model, brute.random_data(rng, model, int(rng.integers(1, 8 - sites)), 150)


def assert_close(found, expected):
    assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@given(seeds, feature_sets)
@settings(max_examples=120)
def test_every_verb_matches_brute_force_in_every_form(tmp_path, seed, features):
    model, data = random_case(seed, features)
    model.save(tmp_path / "model.json")
    score, best = brute.log_likelihood(model, data), brute.best_log_probability(model, data)
    smoothed, filtered = brute.smooth(model, data), brute.filtered(model, data)
    predicted = brute.predicted(model, data)
    ahead = brute.smooth(model, brute.extended(data, 1))[-1:]
    for name in FORMS:
        with form(name):
            model = plait.load(tmp_path / "model.json")  # which also plans afresh
            assert_close(model.log_likelihood(data), score)
            assert_close(model.step_log_likelihoods(data).sum(), score)
            assert_close(model.smooth(data).to_numpy(), smoothed)
            assert_close(model.filter(data).to_numpy(), filtered)
            assert_close(model.predict(data).to_numpy(), predicted)
            assert_close(model.forecast(data, 1).to_numpy(), ahead)
            decoded = model.decode(data)
            assert_close(decoded.log_probability, best)
            completed = data.assign(**decoded.statuses)
            assert_close(brute.best_log_probability(model, completed), best)
            for drawn in model.sample(data, 2, seed):
                assert brute.log_likelihood(model, data.assign(**drawn)) > -np.inf


@given(seeds, feature_sets)
def test_the_online_filter_matches_brute_force_and_resumes_at_any_step(seed, features):
    model, data = random_case(seed, features)
    expected, online = brute.filtered(model, data), model.online()
    for step, row in enumerate(data.to_dict("records")):
        present = online.update(row)
        for position, site in enumerate(model.sites):
            assert_close(present[site], expected[step, position, : len(present[site])])
        online = model.online(state=json.loads(json.dumps(online.state(), allow_nan=False)))
    assert_close(online.log_likelihood, brute.log_likelihood(model, data))


@given(seeds, feature_sets)
def test_joint_distributions_match_brute_force(seed, features):
    model, data = random_case(seed, features)
    sites = list(np.random.default_rng(seed).permutation(model.sites)[:3])

    def expected(step, rows):
        table = np.zeros([len(model.statuses[site]) for site in sites])
        for world, weight in brute.worlds(model, rows):
            table[tuple(world[site, step] for site in sites)] += weight
        return table.ravel() / table.sum()

    steps = range(len(data))
    assert_close(model.joint(data, sites).probabilities, [expected(t, data) for t in steps])
    filtered = model.joint(data, sites, given="past").probabilities
    assert_close(filtered, [expected(t, data.iloc[: t + 1]) for t in steps])


@given(seeds, feature_sets, st.sampled_from(list(FORMS)))
def test_expected_counts_are_the_derivatives_of_the_likelihood(seed, features, name):
    model, data = random_case(seed, features)
    spec, rng = model._spec, np.random.default_rng(seed)
    with form(name):
        counts = infer(spec, model._code(data), Verb.COUNTS).counts
    # A step that keeps each row's sum, so that the moved model is still a model.
    direction, slope = np.zeros(len(counts)), 0.0
    for kind, at, table in zip(spec.blocks.kind, spec.blocks.offset, spec.arrays(), strict=True):
        change = rng.normal(size=table.shape)
        if kind != LOGITS:
            change -= (change * table).sum(1, keepdims=True)
        direction[at : at + table.size] = (change if kind == LOGITS else change * table).ravel()
        slope += counts[at : at + table.size] @ change.ravel()
    low, high = (
        brute.log_likelihood(
            model._with_spec(replace(spec, parameters=spec.parameters + step)), data
        )
        for step in (-1e-5 * direction, 1e-5 * direction)
    )
    assert slope == pytest.approx((high - low) / 2e-5, abs=1e-6)


@given(seeds, feature_sets)
@settings(max_examples=20)
def test_a_batch_gives_each_sequence_its_own_answer(seed, features):
    model, _ = random_case(seed, features)
    rng = np.random.default_rng(seed)
    batch = [brute.random_data(rng, model, steps) for steps in (3, 1, 9)]
    assert_close(model.log_likelihood(batch), sum(map(model.log_likelihood, batch)))
    for verb in (model.smooth, model.filter, model.predict, lambda data: model.forecast(data, 2)):
        for together, data in zip(verb(batch), batch, strict=True):
            assert_close(together.to_numpy(), verb(data).to_numpy())
            assert_close(together.log_likelihood, model.log_likelihood(data))
    for together, data in zip(model.decode(batch), batch, strict=True):
        assert_close(together.log_probability, model.decode(data).log_probability)


@given(seeds, feature_sets, st.sampled_from(list(FORMS)))
@settings(max_examples=15)
def test_samples_follow_the_posterior(seed, features, name):
    model, data = random_case(seed, features)
    with form(name):
        paths = infer(
            model._spec, model._code(data), Verb.SAMPLE, draws=4000, rng=np.random.default_rng(seed)
        ).paths
    expected = brute.smooth(model, data)
    shares = (paths[:, :, : len(model.sites), None] == np.arange(expected.shape[2])).mean(0)
    assert_allclose(shares, expected, atol=0.04)


@given(seeds, feature_sets)
@settings(max_examples=20)
def test_a_forced_site_says_nothing_about_its_parents(seed, features):
    model, data = random_case(seed, features)
    site = model.sites[0]
    assume(model[site].duration is None)
    data, steps = data.iloc[:2], len(data.iloc[:2])
    longer = brute.extended(data, 2).astype({site: object})
    longer.loc[steps:, site] = "b"
    expected = brute.smooth(model, longer, forced=[(site, steps), (site, steps + 1)])[steps:]
    assert_close(model.forecast(data, 2, force={site: "b"}).to_numpy(), expected)


@pytest.mark.parametrize("seed", range(3))
def test_many_children_of_a_hidden_site_are_its_evidence(seed):
    rng, ways = np.random.default_rng(seed), [[("hub", 0)], ["hub"], [("hub", 0), "hub"]]
    sites = {"hub": plait.Site(3, plait.Table(["hub"], brute.random_rows(rng, 3, 3, zeros=0)))}
    for child in range(13):
        parents = [*ways[2 if child == 7 else child % 2], (child + 1) % 13]
        shape = [3] * (len(parents) - 1)
        first = plait.Table(["hub"], brute.random_rows(rng, 3, 2, zeros=0)) if child % 3 else None
        rule = plait.Table(parents, brute.random_rows(rng, *shape, 2, 2, zeros=0.05 * seed))
        sites[child] = plait.Site(2, rule, first)
    model = plait.Network(sites)
    data = [model.simulate(steps, steps).drop(columns="hub") for steps in (900, 1, 200)]
    spec, coded = model._spec, model._code(data)
    assert len(make_plan(spec, coded, Verb.COUNTS).chains[0].sides) > 2
    for verb in Verb.FILTER, Verb.SMOOTH, Verb.COUNTS, Verb.DECODE:
        found, plain = infer(spec, coded, verb), infer(spec, coded, verb, matrices=False)
        for part in "log_likelihoods", "marginals", "step_logs":
            assert_allclose(getattr(found, part), getattr(plain, part), atol=1e-9)
        assert_allclose(found.counts[1:], plain.counts[1:], atol=1e-8)
