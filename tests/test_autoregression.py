"""The Gaussian autoregression that gives holes their first estimates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait.learn.regression import autoregression
from plait.learn.regression.autoregression import AutoregressionLearner
from plait.learn.regression.ridge import NestedRidges


def walks(rng, rows, width, persistence=0.8):
    values = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))
    for row in range(1, rows):
        values[row] += persistence * values[row - 1]
    return (values - values.mean(0)) / values.std(0)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(1, 3), st.integers(1, 3), st.sampled_from([1, 2, 7, 30]))
def test_the_banded_solve_matches_a_dense_one(seed, width, lags, length):
    rng = np.random.default_rng(seed)
    missing = rng.random((30, width)) < 0.4
    scores = np.where(missing, np.nan, walks(rng, 30, width))
    model = AutoregressionLearner(scores, rng.normal(size=(30, 1)), np.arange(30) % length, lags)
    equations = model._whole
    matrix = np.zeros((30, width, (30 + lags) * width))
    for row, kind in enumerate(equations.kinds):
        matrix[row, :, row * width : (row + lags + 1) * width] = equations.loadings[kind].T
    matrix = matrix.reshape(30 * width, -1)[:, lags * width :][:, missing.ravel()]
    covariance = np.linalg.inv(matrix.T @ matrix)
    expected = equations.values[missing] - covariance @ matrix.T @ equations.residuals.ravel()
    means, deviations = model.complete()
    np.testing.assert_allclose(means[missing], expected, atol=1e-6)
    np.testing.assert_allclose(deviations[missing], covariance.diagonal() ** 0.5, atol=1e-6)
    np.testing.assert_array_equal(means[~missing], scores[~missing])


@pytest.mark.parametrize("entries", [1 << 24, 500])
def test_its_errors_are_as_large_as_it_says(entries, monkeypatch):
    monkeypatch.setattr(autoregression, "_BAND_ENTRIES", entries)
    rng = np.random.default_rng(0)
    truth = walks(rng, 2000, 4)
    missing = rng.random(truth.shape) < 0.3
    model = AutoregressionLearner(
        np.where(missing, np.nan, truth), truth[:, :0], np.arange(2000), 2
    )
    means, deviations = model.complete()
    assert ((means - truth)[missing] / deviations[missing]).std() == pytest.approx(1, abs=0.06)
    assert (means - truth)[missing].std() < 0.45


def test_nested_ridges_match_each_regression_by_itself():
    rng = np.random.default_rng(0)
    gram, penalties = np.cov(rng.normal(size=(7, 30))), rng.random((3, 7))
    targets, columns = np.array([2, 3, 4]), np.arange(7)
    allowed = (columns < targets[:, None]) | (columns > 4)
    ridges = NestedRidges(gram, targets, allowed)
    expected = np.zeros((2, 3, 7))
    for at, read in enumerate(allowed):
        inverse = np.linalg.inv(gram[read][:, read] + np.diag(penalties[at, read]))
        expected[0, at, read] = inverse @ gram[targets[at], read]
        expected[1, at, read] = np.diag(inverse @ gram[read][:, read])
    np.testing.assert_allclose(ridges.solve_and_count(penalties), expected, atol=1e-12)
    np.testing.assert_allclose(ridges.solve(penalties), expected[0], atol=1e-12)
