"""The shared optimisers and the multinomial regression, against slow and obvious answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

from plait.learn.optimize import k_means, minimize
from plait.learn.regression.multinomial import PSEUDO_COUNT, Multinomial, one_hot


def brute_force(design, counts, weights, offsets, penalties):
    """The log-probabilities at the optimum, by SciPy in double precision."""
    counts = counts + PSEUDO_COUNT * counts.sum(0) / counts.sum()
    design = np.column_stack([design - design.mean(0), np.ones(len(design))])
    ridge = np.r_[penalties, 1e-3]

    def logs(flat):
        return special.log_softmax(flat.reshape(len(counts), -1) @ design.T + offsets, 0)

    def loss(flat):
        penalty = 0.5 * (ridge * flat.reshape(len(counts), -1) ** 2).sum()
        return penalty - (logs(flat) * counts * weights).sum()

    return logs(optimize.minimize(loss, np.zeros(len(counts) * len(ridge))).x)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(2, 4), st.integers(0, 4), st.booleans())
def test_every_fold_matches_brute_force(seed, size, columns, with_offsets):
    rng = np.random.default_rng(seed)
    design = rng.normal(3, 2, (80, columns))
    counts = rng.dirichlet(np.full(size, 0.3), 80).T * rng.integers(3, size=80)
    weights = rng.integers(3, size=(2, 80))
    offsets = rng.normal(size=(size, 80)) * with_offsets
    problem = Multinomial(design, counts, weights, offsets if with_offsets else None)
    for penalties in rng.choice([0.1, 5, 1e3], (2, columns)):  # the second fit starts warm
        fit = problem.fit(penalties, tolerance=0)
        assert fit.converged
        for found, own in zip(fit.log_probabilities(design, offsets), weights, strict=True):
            expected = brute_force(design, counts, own, offsets, penalties)
            np.testing.assert_allclose(np.exp(found), np.exp(expected), atol=3e-3)


def test_degrees_of_freedom_are_the_trace_of_the_hat_matrix():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(300, 3))
    counts = one_hot((design[:, 0] > rng.logistic(size=300)).astype(int), 2)
    problem, penalties = Multinomial(design, counts), np.array([1e-3, 100, 1e9])
    fit = problem.fit(penalties)
    variances = np.exp(fit.log_probabilities(design).sum(0))
    x = np.column_stack([design[:, :2], np.ones(300)])
    gram = 2 * (x.T * variances) @ x
    hat = np.linalg.solve(gram + np.diag([1e-3, 100, 0]), gram)
    np.testing.assert_allclose(fit.degrees_of_freedom, [*hat.diagonal()[:2], 0], atol=0.05)


def test_separable_statuses_and_copied_columns_converge():
    values = np.random.default_rng(0).normal(size=3000)
    codes, design = np.digitize(values, [-0.5, 0.5]), np.column_stack([values, values]) * 30
    fit = Multinomial(design, one_hot(codes, 4)).fit(0.01)
    logs = fit.log_probabilities(design)
    assert fit.converged
    assert (logs.argmax(0) == codes).mean() > 0.99
    assert np.isfinite(logs).all()


@pytest.mark.parametrize("rows", [0, 5])
def test_no_counts_give_equal_probabilities(rows):
    fit = Multinomial(np.ones((rows, 2)), np.zeros((3, rows))).fit(1)
    np.testing.assert_allclose(np.exp(fit.log_probabilities(np.ones((1, 2)))), 1 / 3, atol=1e-6)


def test_minimize_solves_each_quadratic():
    rng = np.random.default_rng(0)
    roots, centres = rng.normal(size=(3, 5, 8)), rng.normal(size=(3, 5))

    def objective(points):
        gradients = np.einsum("pij,pkj,pk->pi", roots, roots, points - centres)
        return 0.5 * np.vecdot(gradients, points - centres), gradients

    found = minimize(objective, np.zeros((3, 5)), lambda gradients: gradients, 1e-12, 200)
    assert found.converged
    np.testing.assert_allclose(found.points, centres, atol=1e-4)


def test_k_means_finds_the_centres_despite_holes():
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0], [10, 20], [20, 10]])
    points = centres.repeat(200, 0) + rng.normal(size=(600, 2))
    points[::7, 1] = np.nan
    found = k_means(points, 3, rng)
    np.testing.assert_allclose(found.centres[found.labels[::200]], centres, atol=0.3)
    assert k_means(np.zeros((4, 1)), 3, rng).inertia == 0
