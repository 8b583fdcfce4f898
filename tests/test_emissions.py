import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from plait import HMM, Categorical, Gaussian, InputError, Poisson, fit_hmm
from plait.model import emissions


def full_gaussian(rng, states, width, offset=0.0):
    roots = rng.normal(size=(states, width, width))
    return Gaussian(offset + rng.normal(size=(states, width)), roots @ roots.mT + np.eye(width))


def holed(rng, values, share=0.3):
    return np.where(rng.random(values.shape) < share, np.nan, values)


def normal_logs(family, values):
    out = np.zeros((len(values), family.states))
    for k, (mean, covariance) in enumerate(zip(family.means, family.covariances, strict=True)):
        covariance = covariance if covariance.ndim == 2 else np.diag(covariance)
        for t, row in enumerate(values):
            if (seen := ~np.isnan(row)).any():
                law = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
                out[t, k] = law.logpdf(row[seen])
    return out


@pytest.mark.parametrize(("states", "width"), [(1, 1), (2, 3), (5, 2), (7, 4)])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_gaussian_densities_with_missing_dimensions(states, width, offset):
    rng = np.random.default_rng(0)
    full = full_gaussian(rng, states, width, offset)
    diagonal = Gaussian(full.means, full.covariances.diagonal(0, 1, 2))
    complete = offset + rng.normal(size=(12, width))
    for family in (full, diagonal):
        for values in (complete, holed(rng, complete)):
            assert_allclose(family.log_likelihood(values), normal_logs(family, values), atol=1e-11)


def test_poisson_densities():
    rates = np.array([0, 1e-200, 0.5, 30, 4000])
    counts = np.array([0, 1, 7, 199, 200, 4100])
    expected = stats.poisson.logpmf(counts[:, None], rates)
    assert_allclose(Poisson(rates).log_likelihood(counts), expected, rtol=1e-11)
    assert_array_equal(Poisson(rates).log_likelihood([-1, np.nan]), np.zeros((2, 5)))


def test_huge_counts_do_not_cancel():
    found = Poisson([1e14]).log_likelihood([10**14 + 10**7])
    assert_allclose(found, [[stats.norm.logpdf(1) - np.log(1e7)]], atol=1e-6)


@pytest.mark.parametrize("rows", [5, 400])
def test_channels_add(rows):
    rng = np.random.default_rng(1)
    families = [Categorical([[0.2, 0.8], [1, 0]]), Poisson([[1, 2], [3, 4]])]
    families.append(Gaussian([0, 1], [1, 2]))
    values = [holed(rng, f.sample(rng.integers(2, size=rows), rng)) for f in families]
    measurements = [
        emissions.encode(f, v, "y", False) for f, v in zip(families, values, strict=True)
    ]
    for count in (2, 3):
        index, table = emissions.evidence(families[:count], measurements[:count])
        expected = sum(f.log_likelihood(v) for f, v in zip(families[:count], values, strict=False))
        assert_allclose(table[index], expected, rtol=1e-13)
        assert not table[0].any()


def test_labels_and_positions():
    family = Categorical([[0.2, 0.8], [0.6, 0.4]], symbols=[1, 0])
    values = np.array([[0], [1], [np.nan]])
    assert emissions.encode(family, values, "y", True).ravel().tolist() == [2, 1, 0]
    assert emissions.encode(family, values, "y", False).ravel().tolist() == [1, 2, 0]
    named = Categorical(np.eye(2), symbols=["dry", ("wet", 1)])
    (column,) = emissions.draw(named, np.array([1, 0]), np.random.default_rng(0))
    assert column.tolist() == [("wet", 1), "dry"]


@pytest.mark.parametrize(
    ("family", "bad", "message"),
    [
        (Categorical([[1, 0]], ["a", "b"]), ["a", "c"], "row 1: 'c' is not a symbol.*'a', 'b'"),
        (Categorical([[1, 0]]), [0, 2], "row 1: 2 is not a symbol.*0, 1"),
        (Categorical([[1, 0]]), [0, 0.5], "row 1: 0.5 is not a symbol"),
        (Poisson([1]), [-2, 0], "row 0: -2 is not a count"),
        (Gaussian([0], [1]), [None, "x"], "row 1: 'x' is not a number"),
        (Gaussian([0], [1]), [0, np.inf], "row 1: inf is not finite"),
    ],
)
def test_bad_values_are_named(family, bad, message):
    with pytest.raises(InputError, match=f"column 'y', {message}"):
        emissions.encode(family, np.array(bad)[:, None], "y", True)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Categorical([[0.5, 0.6]]), "sum to 1"),
        (lambda: Categorical([[0.5, 0.5]], ["a"]), "1 symbols for 2"),
        (lambda: Poisson([-1]), "negative"),
        (lambda: Gaussian([0, 1], [1, 0]), "positive"),
        (lambda: Gaussian([0, 1], [1]), "shape"),
        (lambda: Gaussian([[0, 1]], [[[1, 2], [2, 1]]]), "state 0 is not positive definite"),
        (lambda: Gaussian([[0, 1]], [[[1, 0.5], [0, 1]]]), "symmetric"),
    ],
)
def test_bad_parameters(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize("offset", [0, 1e8])
def test_gaussian_fit_is_the_weighted_moments(offset):
    rng = np.random.default_rng(2)
    values, weights = offset + rng.normal(size=(600, 3)), rng.dirichlet(np.ones(5), 600)
    expected = np.array([np.cov(values.T, aweights=w, ddof=0) for w in weights.T])
    full = full_gaussian(rng, 5, 3).fit(values, weights)
    assert_allclose(full.means, weights.T @ values / weights.sum(0)[:, None], rtol=1e-12)
    assert_allclose(full.covariances, expected, atol=1e-9)
    diagonal = Gaussian(np.zeros((5, 3)), np.ones((5, 3))).fit(values, weights)
    assert_allclose(diagonal.covariances, expected.diagonal(0, 1, 2), atol=1e-9)


def families(rng):
    full = full_gaussian(rng, 3, 3)
    diagonal = Gaussian(full.means, rng.uniform(1, 2, (3, 3)))
    symbols = Categorical([[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0.1, 0.1, 0.8]])
    return [full, diagonal, symbols, Poisson([[1, 0], [5, 2], [900, 3]])]


@pytest.mark.parametrize("which", range(4))
def test_fitting_with_holes_climbs_to_the_truth_and_spares_an_empty_state(which):
    rng = np.random.default_rng(3)
    truth = families(rng)[which]
    states = rng.integers(2, size=20_000)
    values, weights = holed(rng, truth.sample(states, rng)), np.eye(3)[states]
    family = start = truth.fit(values, rng.dirichlet(np.ones(3), len(values)))
    scores = []
    for _ in range(12):
        scores.append(family.log_likelihood(values)[weights > 0].sum())
        family = family.fit(values, weights)
    assert np.diff(scores).min() > -1e-7
    assert 0 < scores[-1] - truth.log_likelihood(values)[weights > 0].sum() < 25
    assert_allclose(family.log_likelihood(values)[:, 2], start.log_likelihood(values)[:, 2])


@pytest.mark.parametrize("which", range(4))
def test_families_pickle_and_count_their_parameters(which):
    rng = np.random.default_rng(4)
    family = families(rng)[which]
    values = family.sample(np.arange(3), rng)
    copy = pickle.loads(pickle.dumps(family))
    assert_allclose(copy.log_likelihood(values), family.log_likelihood(values), rtol=1e-9)
    assert emissions.estimator(family, values).count == [27, 18, 5, 5][which]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_variance_stops_at_a_floor_that_follows_the_scale(scale):
    values = scale * np.random.default_rng(5).normal(size=(200, 2))
    weights = np.eye(2)[(np.arange(200) == 0).astype(int)]
    for start in (np.ones((2, 2)), np.array([np.eye(2)] * 2)):
        fitted = Gaussian(np.zeros((2, 2)), scale**2 * start).fit(values, weights).covariances[1]
        variances = (np.linalg.eigvalsh(fitted) if fitted.ndim == 2 else fitted) / scale**2
        assert (variances > 1e-6).all() and (variances < 1e-4).all()


def test_distant_clusters_are_not_floored():
    rng = np.random.default_rng(6)
    states = rng.integers(2, size=4000)
    fitted = Gaussian([0, 1e7], [9, 9]).fit(rng.normal(1e7 * states), np.eye(2)[states])
    assert_allclose(fitted.covariances, [1, 1], atol=0.1)


def test_few_rows_with_many_holes_are_fitted_to_the_top_of_a_prior_that_suits_any_scale():
    rng = np.random.default_rng(0)
    shapes = np.array([np.cov(rng.normal(size=(20, 60))) * scale for scale in (1, 0.05)])
    truth = HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Gaussian(np.zeros((2, 20)), shapes))
    data, new = (truth.simulate(160, seed).to_numpy() for seed in (0, 1))
    data = np.where(rng.random(data.shape) < 0.3, np.nan, data)
    fit = truth.fit(data)
    plain = truth.fit(data, max_iter=300, tol=None, prior=0.5)
    assert fit.converged and np.diff(plain.history).min() > -1e-8
    fitted = fit.model.emission.covariances
    assert_allclose(fitted, plain.model.emission.covariances, atol=1e-3)
    assert_allclose(np.einsum("kii->k", fitted), [20, 1], rtol=0.3)
    assert (truth.log_likelihood(new) - fit.model.log_likelihood(new)) / len(new) < 5


def test_few_whole_rows_leave_a_full_covariance_fit_for_new_data():
    rng = np.random.default_rng(0)
    normal = Gaussian([[0.0] * 4, [4.0] * 4], [np.eye(4) + 0.3] * 2)
    truth = HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], normal)
    values, later = (truth.simulate(60, seed=seed).filter(regex="y").to_numpy() for seed in (0, 1))
    fit = fit_hmm(np.where(rng.random(values.shape) < 0.5, np.nan, values), 2)
    assert fit.converged
    assert (np.diff(fit.history) > -1e-9).all()
    assert fit.model.log_likelihood(later) > 2 * truth.log_likelihood(later)


@pytest.mark.parametrize("width", [3, 14])
def test_an_m_step_with_holes_matches_one_taken_row_by_row(width, monkeypatch):
    monkeypatch.setattr("plait.model.emissions.gaussian._CACHED", 40 * width)
    rng = np.random.default_rng(width)
    family = full_gaussian(rng, 3, width)
    values = family.sample(rng.integers(3, size=200), rng)
    values[:, 1:][rng.random((200, width - 1)) < 0.2] = np.nan
    weights = rng.dirichlet(np.full(3, 0.03), 200)  # of which many are lost in rounding
    fitted = family.fit(values, weights)
    for state, (mean, covariance) in enumerate(zip(family.means, family.covariances, strict=True)):
        shares, filled = weights[:, state] / weights[:, state].sum(), values.copy()
        scatter = np.zeros((width, width))
        for row, share in zip(filled, shares, strict=True):
            seen = ~np.isnan(row)
            slopes = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
            row[:] = mean + slopes @ (row - mean)[seen]
            scatter += share * (covariance - slopes @ covariance[seen])
        scatter += np.cov(filled.T, aweights=shares, bias=True)
        assert_allclose(fitted.means[state], shares @ filled, atol=1e-9)
        assert_allclose(fitted.covariances[state], scatter, atol=1e-9)
