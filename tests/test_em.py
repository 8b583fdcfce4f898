import os
import pickle
import subprocess
import sys

import brute
import numpy as np
import pandas as pd
import pytest
from five_sites import A, D, five_sites
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from own_family import Exponential

import plait
from plait import Influence, Logistic, Network, Site, Table
from plait.learn.em import expectation, stochastic

H = plait.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], plait.Categorical([[0.9, 0.1], [0.3, 0.7]]))
FLIP = [[0.2, 0.8], [0.7, 0.3]]


def rough_start():
    return five_sites((D > 0) / (D > 0).sum(1)[:, None], [[0.35, 0.65], [0.6, 0.4]], [0.5, 0.5])


def assert_sound(fit, data):
    assert (np.diff(fit.history) >= 0).all()
    assert fit.history[-1] == fit.log_likelihood
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(data), abs=1e-6)


def test_five_sites_with_three_hidden_reach_the_true_likelihood():
    data = five_sites().simulate(20_000, seed=1)[[2, 3]]
    fit = rough_start().fit(data, prior=0)
    assert_sound(fit, data)
    assert fit.converged
    assert fit.log_likelihood >= five_sites().log_likelihood(data)
    assert_allclose(fit.model.A, A, atol=0.02)
    assert_array_equal(fit.model.D == 0, D == 0)
    assert fit.model.fit(data, 100, tol=None).log_likelihood - fit.log_likelihood < 0.01


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_any_network_rises_to_where_plain_em_gains_nothing(seed):
    rng = np.random.default_rng(seed)
    model = brute.random_network(rng)
    batch = [brute.random_data(rng, model, steps) for steps in (1, 30, 30)]
    fit, plain = model.fit(batch, prior=0), model.fit(batch, 5, tol=None)
    assert_sound(fit, batch)
    assert fit.converged
    assert np.diff([model.log_likelihood(batch), *plain.history]).min() > -1e-9
    assert fit.model.fit(batch, 10, tol=None).log_likelihood < fit.log_likelihood + 0.01


def test_a_users_own_family_is_learned():
    data = plait.HMM(H.initial, H.transition, Exponential([1, 8])).simulate(400)
    start = plait.HMM(H.initial, H.transition, Exponential([3, 4]))
    fit = start.fit(data, prior=0, restarts=1)
    assert_sound(fit, data)
    assert fit.log_likelihood > start.fit(data, 200, tol=None).log_likelihood - 0.01


def test_a_seen_chain_is_fitted_by_counting_and_rare_statuses_stay_valid(tmp_path):
    model = Network({"x": Site(list("abc"), Table(["x"], np.full((3, 3), 1 / 3)))})
    data = pd.DataFrame({"x": list("aaab")})
    fit = model.fit(data, prior=0)
    assert_allclose(fit.model["x"].rule.probabilities, [[2 / 3, 1 / 3, 0], *[[1 / 3] * 3] * 2])
    assert_allclose(fit.model["x"].initial, [1, 0, 0])
    fit.model.save(tmp_path / "model.json")
    assert plait.load(tmp_path / "model.json").log_likelihood(fit.model.simulate(20)) < 0


@pytest.mark.parametrize("tol", [0.01, None])
def test_zeros_survive(tol):
    transition = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    matrix = np.array([[1, 0], [0.5, 0.5], [0, 1]])
    model = plait.HMM([1, 0, 0], transition, plait.Categorical(matrix))
    fit = model.fit(np.array([0, 1, 1]), 30, tol, prior=0, restarts=2)
    assert not fit.model.transition[transition == 0].any()
    assert not fit.model.emission.matrix[matrix == 0].any()
    assert fit.log_likelihood == pytest.approx(0, abs=0.01)


def test_any_batch_in_any_order_even_with_a_one_step_sequence():
    batch = [np.array([1]), *(H.simulate(n, seed=n)["y"].to_numpy() for n in (40, 2, 300))]
    fits = [H.fit(order) for order in (batch, batch[::-1])]
    for fit in fits:
        assert_sound(fit, batch)
    assert fits[0].log_likelihood == pytest.approx(fits[1].log_likelihood, abs=0.01)


def test_running_out_of_iterations_is_not_convergence():
    data = H.simulate(500)
    fit = H.fit(data, max_iter=3)
    assert (fit.converged, len(fit.history)) == (False, 3)
    assert_sound(fit, data)


def test_plain_steps_are_baum_welch_with_one_pass_each(monkeypatch):
    y = H.simulate(50)["y"].to_numpy()
    start, transition, matrix = H.initial, H.transition, H.emission.matrix
    for _ in range(4):
        ahead, behind = [start * matrix[:, y[0]]], [np.ones(2)]
        for t in range(1, 50):
            ahead.append(ahead[-1] @ transition * matrix[:, y[t]])
            behind.insert(0, transition @ (matrix[:, y[-t]] * behind[0]))
        ahead, behind = np.array(ahead), np.array(behind)
        moves = transition * (ahead[:-1].T @ (behind[1:] * matrix[:, y[1:]].T))
        tables = (ahead * behind)[:1], moves, (ahead * behind).T @ np.eye(2)[y]
        (start,), transition, matrix = (own / own.sum(1, keepdims=True) for own in tables)

    passes, run = [], expectation.infer_lone
    monkeypatch.setattr(expectation, "infer_lone", lambda *a: passes.append(1) or run(*a))
    fit = H.fit(y, max_iter=4, tol=None)
    assert (len(passes), len(fit.history), fit.converged) == (4, 4, False)
    assert_allclose(fit.model.initial, start)
    assert_allclose(fit.model.transition, transition)
    assert_allclose(fit.model.emission.matrix, matrix)
    assert_sound(pickle.loads(pickle.dumps(fit)), y)


def test_a_probability_next_to_zero_is_not_mistaken_for_an_optimum():
    data = pd.DataFrame({"x": [0, 1, 0, 0, 1, 1, 0, 1] * 20})
    links = {"x": (1e-25, [[0.45, 0.55], [0.55, 0.45]]), "idle": (1, [[0.5, 0.5]])}
    model = Network({"x": Site(2, Influence(links)), "idle": Site(1, Table([], [1]))})
    best = Network({"x": Site(2, Table(["x"], FLIP))}).fit(data, prior=0)
    assert model.fit(data, prior=0).log_likelihood == pytest.approx(best.log_likelihood, abs=0.01)


def test_logistic_rules_reach_the_regression_optimum():
    from scipy.optimize import minimize

    rng = np.random.default_rng(0)
    x, heat = rng.integers(3, size=600), rng.normal(0, 50, 600)
    y = (rng.logistic(size=600) < np.array([-1, 0, 2])[x] + heat / 40).astype(int)
    rule = Logistic([0, 0], {("x", 0): np.zeros((3, 2))}, {"heat": [0, 0]})
    model = Network({"x": Site(3, plait.Input([0.2, 0.3, 0.5])), "y": Site(2, rule)})
    data = pd.DataFrame({"x": x, "y": y, "heat": heat})
    best = minimize(lambda w: np.logaddexp(0, (1 - 2 * y) * (w[x] + w[3] * heat)).sum(), [0] * 4)
    fit = model.fit(data)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=0.01)
    assert fit.free_parameters == 4
    assert_array_equal(fit.model["x"].rule.frequencies, [0.2, 0.3, 0.5])
    assert_sound(model.fit(data, 20, tol=None), data)


@pytest.mark.parametrize(
    "duration",
    [
        np.full((2, 12), 1 / 12),
        plait.PoissonDuration([4, 4]),
        plait.NegativeBinomialDuration([4, 4], [3, 3], 25),
    ],
)
def test_durations_are_learned(duration):
    def chain(duration, means):
        return plait.HSMM([0.5, 0.5], [[0, 1], [1, 0]], duration, plait.Gaussian(means, [1, 1]))

    true = chain(plait.PoissonDuration([3, 6], 12), [0, 2])
    data = true.simulate(800)
    fit = chain(duration, [0.5, 1]).fit(data)
    assert_sound(fit, data)
    assert fit.converged and type(fit.model.duration) is type(duration)
    assert fit.log_likelihood > true.log_likelihood(data)


def test_fixed_parts_keep_their_bits():
    data, start = five_sites().simulate(300), rough_start()
    fit = start.fit(data, fixed=["A", (2, "weights"), 3])
    assert_array_equal(fit.model.A, start.A)
    assert (fit.model.D == start.D).all(1).tolist() == [False, True, True, False, False]
    assert_array_equal(fit.model.initial[2], start.initial[2])
    assert fit.free_parameters == 4 + (1 + 1 + 3)
    still = H.fit(H.simulate(20), fixed="all")
    assert (still.converged, still.free_parameters) == (True, 0)


def test_tied_matrices_fit_as_a_shared_one_does():
    data, shared = five_sites().simulate(500), rough_start()
    apart = Network({site: shared[site] for site in shared.sites})
    fit, wanted = apart.fit(data, tie="matrices"), shared.fit(data)
    assert fit.log_likelihood == pytest.approx(wanted.log_likelihood, abs=1e-6)
    assert fit.free_parameters == wanted.free_parameters == 5 + 9 + 2
    assert fit.aic == pytest.approx(32 - 2 * fit.log_likelihood)
    assert fit.bic == pytest.approx(16 * np.log(500) - 2 * fit.log_likelihood)


def test_tied_emissions_pool_their_measurements():
    def sensor(name):
        return Site(1, Table([], [1]), emission={name: plait.Poisson([1])})

    data = pd.DataFrame({"u": [1, 2, np.nan], "v": [4, 5, 8]})
    fit = Network({"a": sensor("u"), "b": sensor("v")}).fit(data, prior=0, tie="emission")
    assert fit.model["a"].emission["u"].rates == fit.model["b"].emission["v"].rates == [4]


def test_free_parameters_are_the_dimension_of_the_transitions():
    """Each link's own matrix has numbers that no data can tell from another link's."""
    rng = np.random.default_rng(0)
    matrices = {(j, i): rng.dirichlet([1, 1, 1], 3) for j in range(2) for i in range(2)}
    model = plait.InfluenceModel(rng.dirichlet([1, 1], 2), matrices)
    fit = model.fit(model.simulate(5), 1, fixed="initial")
    assert fit.free_parameters == 2 * (2 * (1 + 2 + 2))


def test_two_lags_of_wind_sharing_one_matrix(real_data):
    wind = pd.read_csv(real_data / "series" / "koeberg_wind.csv").iloc[12:, 1].rename("wind")
    statuses = sorted(wind.unique())
    even = np.full((len(statuses),) * 2, 1 / len(statuses))
    rule = Influence({"wind": (0.6, even), ("wind", 2): (0.4, even)})
    model = Network({"wind": Site(statuses, rule)}).fit(wind, prior=0, tie="matrices").model
    assert model.step_log_likelihoods(wind).iloc[2:].sum() == pytest.approx(-393.4, abs=0.05)
    assert_allclose(model["wind"].rule.weights, [0.757, 0.243], atol=0.003)


def test_restarts_leave_a_saddle():
    data = plait.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], plait.Poisson([2, 9])).simulate(300)
    level = plait.HMM([0.5, 0.5], np.full((2, 2), 0.5), plait.Poisson([5, 5]))
    assert level.fit(data, restarts=3).log_likelihood > level.fit(data).log_likelihood + 100


def test_an_approximate_fit_improves_and_says_so():
    true = plait.InfluenceModel.ring(6, [[0.9, 0.1], [0.1, 0.9]])
    data = true.simulate(400)[[0, 2, 3]]
    start = plait.InfluenceModel.ring(6, [[0.7, 0.3], [0.4, 0.6]], own=0.3)
    fit = start.fit(data, method="approximate")
    assert not fit.exact and "approximate" in fit.notes[0]
    assert fit.model.log_likelihood(data) > true.log_likelihood(data) - 3


SEEDED = """
import numpy as np, plait
np.random.seed({})
state = np.random.get_state()[1].copy()
model = plait.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], plait.Gaussian([0, 2], [1, 1]))
data = model.simulate(200)
print(model.fit(data, restarts=2).history.tolist(), plait.fit_hmm(data, 2, restarts=3).history[-1])
assert (np.random.get_state()[1] == state).all()
"""


def test_no_hidden_randomness():
    def printed(number):
        variables = {**os.environ, "PYTHONHASHSEED": number, "PLAIT_THREADS": number}
        return subprocess.check_output([sys.executable, "-c", SEEDED.format(number)], env=variables)

    assert printed("1") == printed("3")


def test_impossible_data_is_refused():
    with pytest.raises(plait.ImpossibleError):
        five_sites().fit(pd.DataFrame({2: [1, 1]}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_iter": 0}, "max_iter"),
        ({"tol": -1}, "tol"),
        ({"restarts": 1.5}, "restarts"),
        ({"method": "quick"}, "method"),
        ({"executor": 4}, "executor"),
        ({"fixed": "weigths"}, "the kinds are"),
        ({"fixed": [(9, "initial")]}, "no site 9"),
        ({"fixed": "emission"}, "does not have"),
        ({"tie": "weights"}, "differ in kind or shape"),
        ({"tie": [(1, "initial"), (2, "initial")]}, "in one list"),
        ({"tie": "initial", "fixed": 1}, "also fixed"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(plait.InputError, match=message):
        five_sites().fit(five_sites().simulate(5), **options)


def test_many_logistic_sites_reach_their_maxima_in_few_steps():
    def network(scale):
        effects = scale * np.random.default_rng(0).normal(size=(12, 3, 2, 2))
        rules = [{(i + j) % 12: e for j, e in enumerate(own)} for i, own in enumerate(effects)]
        return Network({i: Site(2, Logistic([0, 0], rule)) for i, rule in enumerate(rules)})

    data = network(1).simulate(3000)
    fit = network(0).fit(data, prior=0)
    assert fit.converged and len(fit.history) < 40
    # At a maximum, each parent's status is followed by as many 1s as are predicted.
    errors = data.to_numpy()[1:] - fit.model.predict(data).to_numpy()[1:, :, 1]
    for shift in range(3):
        assert_allclose((errors * np.roll(data.to_numpy()[:-1], -shift, 1)).sum(0), 0, atol=0.05)


def test_a_sampled_fit_of_sites_that_are_mostly_seen_ends_with_its_first_level_round(monkeypatch):
    truth = plait.InfluenceModel.ring(4, [[0.97, 0.03], [0.05, 0.95]])
    data = truth.simulate(1500)
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.3)
    best, steps, averaged = truth.fit(data), [], stochastic._averaged

    def counted(here, length, *rest):
        steps.append(length)
        return averaged(here, length, *rest)

    monkeypatch.setattr(stochastic, "_averaged", counted)
    fit = truth.fit(data, method="approximate")
    assert fit.converged and 0 < sum(steps) < 48
    assert fit.model.log_likelihood(data) > best.log_likelihood - 1
