"""The approximate engine: exact without loops, and near the exact engine with them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import brute
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import plait
from plait import progress, threads
from plait.infer.approximate import clusters, counts, job, lanes, propagation, refinement
from plait.infer.engine import infer, make_plan, run
from plait.plan.verbs import Verb

pytestmark = pytest.mark.filterwarnings("ignore::plait.ApproximationWarning")

seeds = st.integers(0, 2**32 - 1)
ROUGH = {"method": "approximate"}


def coupled(graph, fidelity, steps, seed, sites=10, seen=3):
    rng, eye = np.random.default_rng(seed), np.eye(sites)
    D = {
        "ring": 2 * eye + np.roll(eye, 1, 1) + np.roll(eye, -1, 1),
        "random": rng.random((sites, sites)) * (eye + rng.permutation(eye) + rng.permutation(eye)),
        "all": np.ones((sites, sites)),
    }[graph]
    A = [[fidelity, 1 - fidelity], [1 - fidelity, fidelity]]
    model = plait.InfluenceModel(D / D.sum(1, keepdims=True), A)
    return model, model.simulate(steps, seed)[list(range(0, sites, sites // seen))[:seen]]


def logistic(sites, statuses, seed, scale=0.6):
    """Each site reads the earlier sites of its step, all of the step before, and a number."""
    rng = np.random.default_rng(seed)

    def site(i):
        parents = [(j, 1) for j in range(sites)] + [(j, 0) for j in range(i)]
        effects = {p: rng.normal(0, scale, (statuses[p[0]], statuses[i])) for p in parents}
        bias, slope = rng.normal(size=(2, statuses[i]))
        return plait.Site(statuses[i], plait.Logistic(bias, effects, {"heat": slope}))

    return plait.Network({i: site(i) for i in range(sites)})


def with_holes(model, steps, seed, share=0.3):
    rng = np.random.default_rng(seed)
    data = model.simulate(steps, seed, inputs=pd.DataFrame({"heat": rng.normal(size=steps)}))
    return data.mask((rng.random(data.shape) < share) & (data.columns != "heat"))


def errors(found, expected):
    gaps = np.abs(found.to_numpy() - expected.to_numpy()).max(2)
    return gaps[expected.to_numpy().max(2) < 1]


def gradient(model, data, method):
    """Along the directions in which rows of probabilities still sum to 1."""
    spec = model._spec
    found = infer(spec, model._code(data), Verb.COUNTS, method).counts
    blocks = zip(spec.arrays(), replace(spec, parameters=found).arrays(), strict=True)
    return np.concatenate([(c - p * c.sum(1, keepdims=True)).ravel() for p, c in blocks])


@given(seeds)
def test_a_chain_is_answered_exactly_with_any_rule_emission_and_duration(seed):
    rng = np.random.default_rng(seed)
    model = brute.random_network(rng, 1, ("influence", "table", "switch", "emission", "duration"))
    data = [brute.random_data(rng, model, int(steps)) for steps in rng.integers(1, 8, 2)]
    close = {"rtol": 1e-7, "atol": 1e-7}
    expected = sum(brute.log_likelihood(model, table) for table in data)
    assert_allclose(model.log_likelihood(data, **ROUGH), expected, **close)
    verbs = {"smooth": brute.smooth, "filter": brute.filtered, "predict": brute.predicted}
    for verb, truth in verbs.items():
        for found, table in zip(getattr(model, verb)(data, **ROUGH), data, strict=True):
            assert_allclose(found.to_numpy(), truth(model, table), **close)
    for found, table in zip(model.decode(data, **ROUGH), data, strict=True):
        assert_allclose(found.log_probability, brute.best_log_probability(model, table), **close)
    assert_allclose(gradient(model, data, "approximate"), gradient(model, data, "exact"), **close)


def test_stretches_that_run_side_by_side_agree_with_one_sweep(monkeypatch):
    monkeypatch.setattr(propagation.Smoother, "_cut", lambda _: list(pairwise(range(0, 201, 25))))
    seen = plait.Categorical([[0.6, 0.4], [0.3, 0.7]])
    model = plait.HMM([0.5, 0.5], [[0.99, 0.01], [0.02, 0.98]], seen)
    data = [model.simulate(steps, seed=steps) for steps in (60, 140)]
    for found, expected in zip(model.smooth(data, **ROUGH), model.smooth(data), strict=True):
        assert errors(found, expected).max() < 1e-5
        assert found.log_likelihood == pytest.approx(expected.log_likelihood)
    assert_allclose(gradient(model, data, "approximate"), gradient(model, data, "exact"), atol=1e-3)


@pytest.mark.parametrize("stay", [0.6, 0.99, 1])
def test_a_filter_in_stretches_remembers_all_that_came_before(stay, monkeypatch):
    monkeypatch.setattr(propagation, "_DEAR", 0)
    monkeypatch.setattr(propagation, "_LEAST_STRETCH", 50)
    seen = plait.Categorical([[0.6, 0.4, 0], [0.45, 0.55, 0]])
    model = plait.HMM([0.5, 0.5], [[stay, 1 - stay], [1 - stay, stay]], seen)
    data = model.simulate(300).to_numpy().copy()
    found, expected = model.filter(data, **ROUGH), model.filter(data)
    assert_allclose(found.to_numpy(), expected.to_numpy(), rtol=1e-7)
    assert found.log_likelihood == pytest.approx(expected.log_likelihood)
    data[200] = 2
    assert model.log_likelihood(data, **ROUGH) == -np.inf


@settings(max_examples=12)
@given(seeds)
def test_any_network_is_filtered_in_stretches_as_in_one_run(seed):
    rng = np.random.default_rng(seed)
    model = brute.random_network(rng, 3, ("influence", "table", "switch", "emission", "duration"))
    data = brute.random_data(rng, model, 260)
    whole = model.filter(data, **ROUGH)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(propagation, "_DEAR", 0)
        patch.setattr(propagation, "_LEAST_STRETCH", 65)
        found = model.filter(data, **ROUGH)
    assert_allclose(found.to_numpy(), whole.to_numpy(), atol=1e-6)
    assert found.log_likelihood == pytest.approx(whole.log_likelihood)


@pytest.mark.parametrize("sizes", [(8, 8), (9, 14), (11, 3), (2, 13)])
def test_links_with_many_statuses_pass_exact_messages_along_a_tree(sizes):
    rng, (k, m) = np.random.default_rng(sizes), sizes
    own, heard = rng.dirichlet(np.ones(k), k), rng.dirichlet(np.ones(m), k)
    seen = {"y": plait.Gaussian(np.arange(m), np.ones(m))}
    model = plait.Network(
        {
            "a": plait.Site(k, plait.Influence({"a": (1, own)})),
            "b": plait.Site(m, plait.Influence({"a": (1, heard)}), emission=seen),
        }
    )
    data = model.simulate(8)[["y"]]
    assert_allclose(
        model.smooth(data, **ROUGH).to_numpy(), model.smooth(data).to_numpy(), atol=1e-5
    )
    assert_allclose(gradient(model, data, "approximate"), gradient(model, data, "exact"), atol=1e-3)


def test_a_tree_of_hidden_cells_is_answered_exactly():
    rng = np.random.default_rng(0)

    def site(*parents):
        links = {p: (1 / len(parents), brute.random_rows(rng, 3, 3, zeros=0)) for p in parents}
        return plait.Site(3, plait.Influence(links))

    sites = {"root": site("root"), "left": site("root"), "noise": site("x"), "x": site("x")}
    sites |= {"y": site("left", ("noise", 0)), "z": site(("root", 0), "z")}
    model = plait.Network(sites)
    data = model.simulate(30)[["x", "y", "z"]]
    found, expected = model.smooth(data, **ROUGH), model.smooth(data)
    assert errors(found, expected).max() < 1e-4
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)
    assert (found.exact, found.settled, found.r_hat) == (False, True, None)


@given(seeds)
@settings(max_examples=25)
def test_any_network_gets_distributions_and_possible_paths(seed):
    rng = np.random.default_rng(seed)
    model = brute.random_network(rng, 3)
    data = brute.random_data(rng, model, 4, 150)
    assert np.isfinite(model.log_likelihood(data, **ROUGH))
    for verb, truth in {"smooth": brute.smooth, "filter": brute.filtered}.items():
        found, expected = getattr(model, verb)(data, **ROUGH).to_numpy(), truth(model, data)
        assert_allclose(found.sum(2), 1, atol=1e-9)
        assert np.abs(found - expected).mean() < 0.02
    decoded = model.decode(data, **ROUGH)
    best = brute.best_log_probability(model, data.assign(**decoded.statuses))
    assert -np.inf < decoded.log_probability <= best + 1e-9
    if not model._spec.timers:
        assert decoded.log_probability == pytest.approx(best)
    for drawn in model.sample(data, 2, seed, **ROUGH):
        assert brute.log_likelihood(model, data.assign(**drawn)) > -np.inf


@pytest.mark.parametrize("graph", ["ring", "random", "all"])
@pytest.mark.parametrize(("fidelity", "mean", "worst"), [(0.9, 0.005, 0.05), (0.98, 0.01, 0.1)])
def test_strong_coupling_is_refined(graph, fidelity, mean, worst):
    model, data = coupled(graph, fidelity, 40, seed=7)
    found = model.smooth(data, **ROUGH)
    gaps = errors(found, model.smooth(data))
    assert gaps.mean() <= mean
    assert gaps.max() <= worst
    assert found.settled
    assert (graph, fidelity) == ("all", 0.9) or found.r_hat < 1.1


def test_weak_coupling_needs_no_sampling_and_gives_the_gradient():
    model, data = coupled("ring", 0.75, 100, seed=1)
    found = model.smooth(data, **ROUGH)
    assert errors(found, model.smooth(data)).max() < 0.003
    assert found.r_hat is None
    assert_allclose(gradient(model, data, "approximate"), gradient(model, data, "exact"), atol=0.1)
    assert model.log_likelihood(data, **ROUGH) == pytest.approx(model.log_likelihood(data), abs=0.2)


def test_a_result_that_could_not_be_refined_says_so(monkeypatch):
    monkeypatch.setattr(refinement, "_BUDGET", 0)
    model, data = coupled("all", 0.99, 100, seed=1)
    assert not model.smooth(data, **ROUGH).settled


def test_coupled_durations_are_redrawn_with_their_ages():
    stay = np.array([[0.8, 0.2], [0.2, 0.8]])

    def site(name, other):
        rule = plait.Influence({name: (0.4, stay[::-1]), other: (0.6, stay)})
        emission = {f"{name} seen": plait.Categorical(stay)}
        return plait.Site(2, rule, None, emission, [[0, 0.3, 0.3, 0.4], [0.1, 0.6, 0.3, 0]])

    model = plait.Network({"a": site("a", "b"), "b": site("b", "a")})
    data = model.simulate(40, seed=3)
    expected = model.smooth(data)
    assert errors(model.smooth(data, **ROUGH), expected).max() < 0.04
    assert errors(model.predict(data, **ROUGH), model.predict(data)).mean() < 0.01
    assert_allclose(gradient(model, data, "approximate"), gradient(model, data, "exact"), atol=0.5)
    drawn = model.sample(data, 400, **ROUGH)
    means = np.mean([table.to_numpy(int) for table in drawn], 0)
    assert np.abs(means - expected.to_numpy()[..., 1]).max() < 0.1
    assert drawn.r_hat < 1.1


@pytest.mark.parametrize("statuses", [[2] * 6, [3, 2, 4, 2, 3], [7, 2, 6]])
def test_logistic_networks_are_sampled(statuses):
    model = logistic(len(statuses), statuses, seed=0)
    data = with_holes(model, 40, seed=1)
    for verb, mean in {"smooth": 0.008, "filter": 0.015, "predict": 0.025}.items():
        ask = getattr(model, verb)
        assert errors(ask(data, **ROUGH), ask(data)).mean() < mean
    assert errors(model.forecast(data, 4, **ROUGH), model.forecast(data, 4)).max() < 0.03
    assert model.log_likelihood(data, **ROUGH) == pytest.approx(model.log_likelihood(data), abs=1.5)
    assert_allclose(gradient(model, data, "approximate"), gradient(model, data, "exact"), atol=0.6)


def test_many_statuses_with_measurements_are_sampled_in_vectors():
    plain, sizes = logistic(3, [9, 6, 3], seed=1), [9, 6, 3]
    noise = [{f"y{i}": plait.Gaussian(np.arange(k), np.ones(k))} for i, k in enumerate(sizes)]
    model = plait.Network({i: plain[i].replaced(emission=noise[i]) for i in range(3)})
    data = with_holes(model, 25, seed=1)
    for ask in model.smooth, model.filter:
        assert errors(ask(data, **ROUGH), ask(data, "exact")).mean() < 0.01
    exact = model.log_likelihood(data, "exact")
    assert model.log_likelihood(data, **ROUGH) == pytest.approx(exact, abs=0.5)


def test_logits_too_steep_for_odds_are_worked_out_afresh():
    copy = plait.Logistic([0, -1000], {("a", 0): [[0, 0], [0, 2000]]})
    coin = plait.Logistic([0, 0], {"a": [[0, 0], [0, 1]]})
    model = plait.Network({"a": plait.Site(2, coin), "b": plait.Site(2, copy)})
    data = pd.DataFrame({"b": [0, 1, 1, 0]})
    assert_allclose(model.smooth(data, **ROUGH)["a"][1], data["b"], atol=1e-9)


def test_filtering_never_looks_ahead():
    dense = logistic(5, [2] * 5, seed=0)
    for model, data in [coupled("ring", 0.9, 30, seed=0), (dense, with_holes(dense, 30, seed=0))]:
        whole, start = model.filter(data, **ROUGH), model.filter(data[:17], **ROUGH)
        assert_allclose(whole.to_numpy()[:17], start.to_numpy(), atol=1e-12)


def test_impossible_data_is_proved_so():
    copy = plait.Influence({"a": (1, np.eye(2))})
    coin = plait.Table(["a"], np.full((2, 2), 0.5))
    model = plait.Network({"a": plait.Site(2, coin), **dict.fromkeys("bc", plait.Site(2, copy))})
    fine, data = pd.DataFrame({"b": [0, 1], "c": [0, 1]}), pd.DataFrame({"b": [0, 1], "c": [0, 0]})
    assert model.log_likelihood([fine, data, fine], **ROUGH) == -np.inf
    for ask in (model.smooth, model.filter, model.decode):
        with pytest.raises(plait.ImpossibleError):
            ask([fine, data], **ROUGH)


def test_the_number_of_threads_changes_nothing(monkeypatch):
    model, data = coupled("ring", 0.7, 2500, seed=0, sites=60, seen=15)
    strong, little = coupled("ring", 0.95, 30, seed=0)
    results = []
    for count in (1, 2):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        results.append([model.smooth(data).to_numpy(), strong.smooth(little, **ROUGH).to_numpy()])
    for one, two in zip(*results, strict=True):
        assert_array_equal(one, two)


def test_long_work_reports_progress_and_stops_when_interrupted(monkeypatch):
    monkeypatch.setattr(job, "_WORTH_WATCHING", 0)
    monkeypatch.setattr(threads, "_POLL_SECONDS", 0.001)
    model, data = coupled("ring", 0.7, 5000, seed=0, sites=60, seen=15)
    heard = []

    def interrupt(task, done, total):
        heard.append(task)
        raise KeyboardInterrupt

    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        model.filter(data)
    assert heard == ["filtering"]


def test_evidence_of_any_weight_can_be_overturned():
    model = plait.HMM([0.5, 0.5], np.eye(2), plait.Categorical([[0.9, 0.1], [0.1, 0.9]]))
    data = np.repeat([0, 1], [2000, 2001])
    for ask in (model.smooth, model.filter):
        assert_allclose(ask(data, **ROUGH).to_numpy(), ask(data).to_numpy(), atol=1e-7)
    assert model.log_likelihood(data, **ROUGH) == pytest.approx(model.log_likelihood(data))
    assert model.decode(data, **ROUGH).statuses["state"].eq(1).all()
    drawn = [table["state"][0] for table in model.sample(data, 200, **ROUGH)]
    assert np.mean(drawn) == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("apart", [18, 25, 40])
def test_sharp_sensors_under_tables_are_not_impossible(apart):
    rng, count = np.random.default_rng(0), 12

    def site(i):
        rule = plait.Table([(i + k) % count for k in range(3)], rng.dirichlet([8, 8], (2, 2, 2)))
        return plait.Site(2, rule, emission={f"y{i}": plait.Gaussian([0, apart], [1, 1])})

    model = plait.Network({i: site(i) for i in range(count)})
    data = model.simulate(50, seed=1)
    for ask in (model.smooth, model.filter):
        found, expected = ask(data, **ROUGH), ask(data, method="exact")
        assert_allclose(found.to_numpy(), expected.to_numpy(), atol=1e-9)
        assert found.log_likelihood == pytest.approx(expected.log_likelihood)


def test_a_hub_hears_all_of_its_many_children():
    hub = plait.Site(2, plait.Table([], [0.5, 0.5]))
    child = plait.Site(2, plait.Table([("hub", 0)], [[0.99, 0.01], [0.01, 0.99]]))
    model = plait.Network({"hub": hub} | dict.fromkeys(range(401), child))
    data = pd.DataFrame([np.repeat([0, 1], [200, 201])])
    assert model.smooth(data, **ROUGH)["hub"].iloc[0, 1] == pytest.approx(0.99)


def test_strong_loops_do_not_bias_the_gradient():
    """At the truth, propagation's gradient in the fidelity is far too high."""
    model = plait.InfluenceModel.ring(12, [[0.9, 0.1], [0.1, 0.9]])
    data = model.simulate(3000).iloc[:, ::4]
    exact = gradient(model, data, "exact")[-4:]
    assert_allclose(gradient(model, data, "approximate")[-4:], exact, atol=5)
    plan = make_plan(model._spec, model._code(data), Verb.COUNTS, "approximate")
    fast = run(replace(plan, method="fast"), model._spec, model._code(data)).counts[-4:]
    assert (fast[0] - 0.9 * fast[:2].sum()) - exact[0] > 8


@pytest.mark.parametrize("method", ["approximate", "fast"])
@pytest.mark.parametrize("stays", [0.93, 1], ids=["strong", "zeros"])
def test_a_fit_does_not_overrate_strong_loops(stays, method, monkeypatch):
    """Propagation's counts put the second fidelity 0.007 too high under zeros."""
    fidelity = 0.985 if stays == 1 else stays
    true = plait.InfluenceModel.ring(9, [[stays, 1 - stays], [1 - fidelity, fidelity]])
    first = [1, 0] if stays == 1 else [0.8, 0.2]
    start = plait.InfluenceModel.ring(9, [first, [0.2, 0.8]])
    data = [true.simulate(40, seed).iloc[:, ::3] for seed in range(60)]
    best = start.fit(data)
    monkeypatch.setattr("plait.plan.planner.matrix_block", lambda *_: None)
    monkeypatch.setattr("plait.plan.blocks.AUTO_MEMORY", 0)
    fit = start.fit(data, method=method)
    assert best.exact and not fit.exact
    assert fit.model.A[1, 1] == pytest.approx(best.model.A[1, 1], abs=(1 - fidelity) / 5)
    assert fit.model.log_likelihood(data, "exact") > true.log_likelihood(data, "exact")


def test_a_fit_samples_a_block_that_one_question_takes_exactly():
    true = plait.InfluenceModel.ring(14, [[0.9, 0.1], [0.2, 0.8]])
    start, data = (
        plait.InfluenceModel.ring(14, [[0.7, 0.3], [0.3, 0.7]]),
        true.simulate(1000)[[0, 7]],
    )
    fit = start.fit(data)
    assert start.smooth(data).exact and "is approximate" in fit.notes[0]
    assert fit.exact and fit.log_likelihood > true.log_likelihood(data)
    assert not start.fit(data, max_iter=2).notes


def test_a_sampled_fit_of_logits_and_measurements_reaches_the_maximum():
    def network(effect, mean):
        def site(i):
            rule = plait.Logistic([0, 0], {j: effect * np.eye(2) for j in (i, (i + 1) % 3)})
            return plait.Site(2, rule, emission={f"y{i}": plait.Gaussian([0, mean], [1, 1])})

        return plait.Network({i: site(i) for i in range(3)})

    data, start = network(1.5, 2).simulate(500), network(0.3, 1)
    fit = start.fit(data, **ROUGH)
    assert fit.converged
    assert fit.model.log_likelihood(data) > start.fit(data).log_likelihood - 1
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(start.fit(data, executor=pool, **ROUGH).history, fit.history)


@pytest.mark.parametrize("sizes", [[2] * 4, [3] * 4, [2, 5, 3, 2], [7, 2, 6, 3]])
def test_chains_in_lanes_agree_with_exact_inference(sizes, monkeypatch):
    rng = np.random.default_rng(len(set(sizes)))

    def site(i):
        parents = [(i, 1), ((i + 1) % 4, 2), ((i + 2) % 4, 1)][i == 3 :]
        links = {
            parent: (1 / len(parents), rng.dirichlet([0.3] * sizes[i], sizes[parent[0]]))
            for parent in parents
        }
        seen = plait.Gaussian(np.arange(sizes[i]), np.ones(sizes[i]))
        return plait.Site(sizes[i], plait.Influence(links), emission={"y": seen} if i else None)

    sites = {i: site(i) for i in range(4)}
    sites |= {i: plait.Site(sizes[i], sites[i].rule) for i in (2, 3)}
    model = plait.Network(sites)
    data = [model.simulate(steps, steps, hidden=True) for steps in (30, 3, 1)]
    data = [table.mask(rng.random(table.shape) < 0.6) for table in data]
    for module, name in ((refinement, "STRONG"), (counts, "_BIASED"), (refinement, "_NEAR")):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(refinement, "trust", lambda ledger, *_: np.ones(ledger.places.shape))
    monkeypatch.setattr(refinement, "_MEAN_ERROR", 0.001)
    monkeypatch.setattr(lanes, "Chains", None)
    monkeypatch.setattr(clusters, "find_clusters", lambda *_: ())
    for found, expected in zip(model.smooth(data, **ROUGH), model.smooth(data), strict=True):
        assert found.r_hat < 1.1
        assert_allclose(found.to_numpy(), expected.to_numpy(), atol=0.02)
    assert_allclose(gradient(model, data, "approximate"), gradient(model, data, "exact"), atol=0.15)
    drawn = np.mean([table.to_numpy(int) == 0 for table in model.sample(data[0], 800, **ROUGH)], 0)
    assert_allclose(drawn, model.smooth(data[0]).to_numpy()[..., 0], atol=0.08)


def test_logistic_chains_that_keep_to_different_modes_are_not_settled():
    """One site in a hundred sticks, which the mean error alone would not show."""
    sites = {i: plait.Site(2, plait.Logistic([0, 0], {i: 0.1 * np.eye(2)})) for i in range(100)}
    sites[0] = plait.Site(2, plait.Logistic([0, 0], {0: 30 * np.eye(2)}))
    data = np.full((6, 100), -1)
    data[-1, 1:] = 0
    found = plait.Network(sites).smooth([data] * 4, **ROUGH)
    assert found.r_hat > 2
    assert not found.settled
