import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from own_family import Exponential
from test_families import case

import plait
from plait.learn.em import hmm_search as search

STICKY = [[0.9, 0.07, 0.03], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]]
FAMILIES = {
    "gaussian": plait.Gaussian([-1e6, -1e6 + 3, -1e6 + 7], [1, 2, 1]),
    "poisson": plait.Poisson([1, 6, 15]),
    "categorical": plait.Categorical(0.7 * np.eye(3, 4) + 0.075),
}


def simulated(kind, steps=600, seed=0):
    model = plait.HMM([1, 0, 0], STICKY, FAMILIES[kind])
    return model, model.simulate(steps, seed)["y"].to_numpy()


@pytest.mark.parametrize("seed", range(2))
def test_the_published_earthquake_likelihoods(real_data, seed):
    counts = pd.read_csv(real_data / "series" / "earthquakes.csv").iloc[:, 1].to_numpy()
    two, three = (plait.fit_hmm(counts, states, "poisson", seed, prior=0) for states in (2, 3))
    assert two.log_likelihood == pytest.approx(-341.8787, abs=1e-3)
    assert three.log_likelihood == pytest.approx(-328.5275, abs=1e-3)
    assert_allclose(three.model.emission.rates, [13.13, 19.71, 29.71], atol=0.01)


@pytest.mark.parametrize("kind", FAMILIES)
def test_each_family_is_recovered_with_its_states_in_order(kind):
    true, y = simulated(kind)
    fit = plait.fit_hmm(y, 3, kind, restarts=5)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(y))
    assert fit.log_likelihood > true.log_likelihood(y)
    assert_allclose(fit.model.transition, STICKY, atol=0.12)


@pytest.mark.parametrize("select", ["bic", "held_out"])
def test_the_number_of_states_is_chosen(select):
    fit = plait.fit_hmm(simulated("poisson")[1], [1, 2, 3, 6], "poisson", select=select, restarts=2)
    assert len(fit.model.initial) == 3
    assert "The number of states is 3" in fit.notes[0]


def test_a_batch_of_frames_with_mixed_channels_and_holes():
    channels = {
        ("u", "v"): plait.Gaussian([[0, 0], [2, -2]], [[[1, 0.8], [0.8, 1]]] * 2),
        "sky": plait.Categorical([[0.9, 0.1], [0.2, 0.8]], ["clear", "grey"]),
    }
    true = plait.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], channels)
    frames = [true.simulate(80, seed) for seed in range(4)]
    batch = [frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1) for frame in frames]
    fit = plait.fit_hmm(batch, 2, {("u", "v"): "gaussian", "sky": "categorical"}, restarts=2)
    assert fit.model.log_likelihood(batch) > true.log_likelihood(batch)
    assert fit.model.emission["sky"].symbols == ("clear", "grey")
    assert fit.free_parameters == 1 + 2 + 2 * (2 + 3) + 2


def test_known_states_keep_their_names():
    true = plait.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], plait.Poisson([9, 2]))
    data = true.simulate(300, hidden=True)
    data["state"] = data["state"].where(data.index % 20 == 0)
    rates = plait.fit_hmm(data, 2, "poisson", restarts=2).model.emission["y"].rates
    assert_allclose(rates, [9, 2], atol=0.7)


@pytest.mark.parametrize("duration", ["poisson", "negative_binomial", 20])
def test_durations(duration):
    true = plait.HSMM(
        [1, 0], [[0, 1], [1, 0]], plait.PoissonDuration([4, 9]), plait.Poisson([2, 7])
    )
    data = true.simulate(600)
    fit = plait.fit_hmm(data, 2, "poisson", duration=duration, restarts=2)
    assert isinstance(fit.model, plait.HSMM)
    assert fit.model.log_likelihood(data) > true.log_likelihood(data)


def test_long_data_is_searched_on_a_sample_and_fitted_whole(monkeypatch):
    monkeypatch.setattr(search, "_TRIAL_ROWS", 1000)
    true, y = simulated("gaussian", 5000)
    fit = plait.fit_hmm(y, 3, prior=0, restarts=3)
    assert fit.log_likelihood == pytest.approx(true.fit(y, prior=0).log_likelihood, abs=0.01)


@pytest.mark.parametrize("y", [[1.0] * 9, [0.0, 5.0], [2.5], [0, 0, 0, 0, 1e9, 0.1, 0.3, np.nan]])
def test_too_many_states_for_the_data_collapse_no_variance(y):
    fit = plait.fit_hmm(np.array(y), 3, restarts=3)
    assert np.isfinite(fit.log_likelihood)
    assert fit.model.emission.covariances.min() > 1e-12
    assert "floor" in fit.notes[0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1, 2], {"states": 0}, "states"),
        ([1, 2], {"states": range(1, 10**12)}, "at most 1,000"),
        ([1, 2], {"emission": "normal"}, "'gaussian'"),
        ([1, 2], {"duration": "gamma"}, "'poisson'"),
        ([1, 2.5], {"emission": "poisson"}, "not a count"),
        (["a", "b"], {}, "not a number"),
        ([1, np.inf], {}, "not finite"),
        ([1, 1e200], {}, "too large"),
        ([np.nan], {}, "no measurement"),
        ([0, 10**12], {"emission": "categorical"}, "symbols"),
        (np.ones((3, 2)), {"emission": {0: "poisson"}}, "each of 0, 1"),
        ([[0, 1, 2], [2, 1, 1]], {"emission": "categorical"}, "sequences or steps"),
        ([[0.5, 1, 2]] * 50, {}, "sequences or steps"),
        (pd.DataFrame({"ID": [1] * 3 + [2] * 3, "y": np.arange(6) % 2}), {}, "name sequences"),
        (pd.DataFrame({"state": list("abc"), "y": [0, 1, 5]}), {}, "more than 2 states"),
        ([1, 2], {"prior": -1}, "prior"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(plait.InputError, match=message):
        plait.fit_hmm(data, **{"states": 2, **options})


@pytest.mark.parametrize("names", [[1, 2, 3, 4], [7, 7, 9, 9], list("abcd"), [0.5, 2.5, 1.5, 9.5]])
@pytest.mark.parametrize("column", ["ID", "herd"])
def test_a_sequences_name_is_no_measurement(column, names):
    pace = np.random.default_rng(0).normal(size=(4, 100)) + 3 * (np.arange(100) // 10 % 2)
    tables = [pd.DataFrame({column: name, "pace": y}) for name, y in zip(names, pace, strict=True)]
    for data in (tables, tables[0]):
        fit = plait.fit_hmm(data, 2, restarts=1)
        assert list(fit.model.emission) == ["pace"]
        assert fit.model.log_likelihood(data) == pytest.approx(fit.log_likelihood)


def test_declared_categories_are_kept_in_their_order():
    first = pd.DataFrame({"w": pd.Categorical(list("aabbabaabb"), list("cba"))})
    second = pd.DataFrame({"w": pd.Categorical(list("abab"), list("abd"))})
    for data, symbols in ((first, "cba"), ([first, second], "cbad")):
        model = plait.fit_hmm(data, 2, "categorical", restarts=1).model
        assert model.emission["w"].symbols == tuple(symbols)
        assert model.log_likelihood(pd.DataFrame({"w": ["c"]})) > -20


@pytest.mark.parametrize("names", [("rest", "run"), (1, 2), (False, True), (10, 20)])
def test_known_states_may_have_names(names):
    table = pd.DataFrame({"state": np.repeat(names, 3), "y": [5, 5.1, 5.2, 0, 0.1, 0.2]})
    model = plait.fit_hmm(table, 2, restarts=1).model
    assert model.statuses["state"] == names
    assert_allclose(model.emission["y"].means, [5.1, 0.1])


def test_a_users_family_is_learned_from_nothing():
    y = plait.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], Exponential([20, 1])).simulate(800)
    fit = plait.fit_hmm(y.to_numpy(), 2, Exponential([1, 1]), restarts=2)
    assert_allclose(fit.model.emission.means, [1, 20], rtol=0.2)
    assert fit.free_parameters == 5


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((kind, {"emission": kind}) for kind in ("gamma", "von_mises", "student_t")),
        *((kind, {"emission": kind}) for kind in ("negative_binomial", "gaussian_mixture")),
        *((form, {"covariance": form}) for form in ("tied", "spherical")),
        ("regression", {"lags": 2, "regressors": "x"}),
        ("vector", {"lags": 1, "covariance": "tied"}),
    ],
)
def test_every_kind_is_learned_from_nothing(name, options):
    true, data = case(name, 500)
    fit, best = plait.fit_hmm(data, 2, **options), true.fit(data)
    assert fit.converged and fit.free_parameters == best.free_parameters
    assert fit.log_likelihood > best.log_likelihood - 0.05
    assert fit.model.log_likelihood(data) == pytest.approx(fit.log_likelihood)


def test_each_pair_of_states_has_its_own_slope():
    slopes = np.array([[0, 1, -1], [-1, 0, 0.5], [0, 1.5, 0]])
    true = plait.HMM(
        [1, 0, 0], STICKY, FAMILIES["poisson"], slopes={"x": slopes}, centres={"x": 2000}
    )
    data = true.simulate(
        4000, inputs=pd.DataFrame({"x": np.random.default_rng(0).normal(2000, 1, 4000)})
    )
    fit = plait.fit_hmm(data, 3, "poisson", inputs="x")
    assert fit.free_parameters == 2 + 12 + 3
    assert_allclose(fit.model.slopes["x"], slopes, atol=0.4)
    assert_allclose(fit.model.transition_at({"x": 2000}), STICKY, atol=0.04)


@pytest.mark.parametrize("means", [[0, 3], [10, 13]])
def test_groups_differ_in_their_habits_or_their_levels(means):
    first = plait.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], plait.Gaussian([0, 3], [1, 1]))
    second = plait.HMM([0.5, 0.5], [[0.3, 0.7], [0.7, 0.3]], plait.Gaussian(means, [1, 1]))
    batch = [(first, second)[n % 3 == 0].simulate(40, n) for n in range(30)]
    fit = plait.fit_hmm(batch, 2, groups=2, restarts=3)
    assert fit.groups.shape == (30, 2) and fit.free_parameters == 3 + 4 + 8
    assert abs(np.corrcoef(fit.groups[0], np.arange(30) % 3 == 0)[0, 1]) > 0.95
    assert fit.model.statuses["state"] == ((0, 0), (0, 1), (1, 0), (1, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emission": "poisson", "lags": 1}, "'gaussian' channels"),
        ({"inputs": "z"}, "no column 'z'"),
        ({"inputs": "flat"}, "never varies"),
        ({"inputs": "x", "duration": "poisson"}, "do not go with"),
        ({"groups": 2}, "at least 2"),
        ({"start_inputs": "x"}, "several sequences"),
        ({"start": "steady"}, "'stationary'"),
        ({"regressors": ["x", "twice"]}, "collinear"),
        ({"lags": 40}, "no row"),
    ],
)
def test_options_that_do_not_fit_the_data(options, message):
    x, y = np.random.default_rng(0).poisson(5, (2, 30))
    data = pd.DataFrame({"x": x, "twice": 2 * x, "flat": 1, "y": y})
    with pytest.raises(plait.InputError, match=message):
        plait.fit_hmm(
            data, 2, **{**options, "emission": {"y": options.get("emission", "gaussian")}}
        )


def test_no_tolerance_is_plain_maximum_likelihood():
    y = simulated("poisson", 200)[1]
    plain, best = (
        plait.fit_hmm(y, 2, "poisson", **o) for o in ({"tol": None, "max_iter": 3}, {"prior": 0})
    )
    assert len(plain.history) == 3 and plain.log_likelihood == pytest.approx(best.log_likelihood)


def test_regimes_that_differ_only_in_their_slopes():
    family = plait.Regression([0, 0], [1, 1], autoregression=[[0.9], [-0.3]])
    true = plait.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], family)
    y = true.simulate(500)
    assert plait.fit_hmm(y, 2, lags=1, restarts=0).log_likelihood > true.log_likelihood(y)


def test_one_wild_input_does_not_flatten_the_slopes():
    rng, noise = np.random.default_rng(0), plait.Gaussian([0, 3], [1, 1])
    truth = plait.HMM([1, 0], [[0.9, 0.1], [0.1, 0.9]], noise, slopes={"x": [[0, 2], [-2, 0]]})
    inputs = pd.DataFrame({"x": rng.normal(size=1000)})
    inputs.loc[7, "x"] = 1e4
    fit = plait.fit_hmm(truth.simulate(1000, inputs=inputs), 2, inputs="x")
    assert np.allclose(fit.model.slopes["x"], [[0, 2], [-2, 0]], atol=0.6)


def test_a_state_of_outliers_is_pointed_out():
    truth = plait.HMM([1, 0], [[0.9, 0.1], [0.1, 0.9]], plait.Gaussian([0, 3], [1, 1]))
    data = truth.simulate(800)
    assert not plait.fit_hmm(data, 2).notes
    data.loc[[50, 300, 420, 700], "y"] = [40, -25, 60, -70]
    assert "outliers" in plait.fit_hmm(data, 3).notes[0]


def test_a_column_of_labels_among_numbers_is_named():
    data = pd.DataFrame({"time": [0.3, 0.9, 0.4, 0.2], "answer": ["yes", "no", "no", "yes"]})
    with pytest.raises(plait.InputError, match="column 'answer' holds 'yes', which is not"):
        plait.fit_hmm(data, 2)


def test_a_faint_rare_state_is_found_among_many_columns():
    shift = np.outer([0, 1], np.full(24, 0.45))
    truth = plait.HMM([1, 0], [[0.99, 0.01], [0.1, 0.9]], plait.Gaussian(shift, np.ones((2, 24))))
    data = truth.simulate(2000).to_numpy()
    data = np.where(np.random.default_rng(0).random(data.shape) < 0.1, np.nan, data)
    fit = plait.fit_hmm(data, 2)
    assert (fit.model.decode(data).to_numpy() == truth.decode(data).to_numpy()).mean() > 0.97


def test_no_start_is_run_twice(monkeypatch):
    starts, run = [], search._Guesses.run

    def noted(guesses, effort, start):
        starts.append(start)
        return run(guesses, effort, start)

    monkeypatch.setattr(search._Guesses, "run", noted)
    plait.fit_hmm(np.random.default_rng(0).normal(size=(300, 2)), 3)
    assert starts == list(range(24))
