"""The forecaster's small solvers, against slow and obvious ones."""

import numpy as np
import pytest
from planted import arbitrary, plant

from plait.learn.regression.mixture import TransitionMixture
from plait.learn.regression.repeats import merge_rows
from plait.learn.regression.shrinkage import Prior, fit_ridge
from plait.learn.select.forecast.screen import Residuals, Screen


def test_a_ridge_s_errors_are_those_of_leaving_each_row_out():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(4, 30)).astype(np.float32)
    outcomes, prior = design[0] + rng.normal(size=30), Prior([1, 3], ["own levels", "cycle"])
    weights = np.linspace(0.2, 1.8, 30)
    errors = fit_ridge(design, outcomes, prior, 2, weights).errors
    full = np.column_stack([design.T, np.ones(30)])
    for row in range(30):
        x, y = np.delete(full, row, 0), np.delete(outcomes, row)
        weighted = x.T * np.delete(weights, row)
        slopes = np.linalg.solve(weighted @ x + np.diag([*prior.penalties, 0]), weighted @ y)
        assert errors[row] == pytest.approx(outcomes[row] - full[row] @ slopes, abs=1e-4)


def test_the_prior_widens_for_a_feature_that_matters_and_for_no_other():
    rng = np.random.default_rng(1)
    design, prior = rng.normal(size=(40, 500)).astype(np.float32), Prior([2] * 20, ["cycle"] * 20)
    fit_ridge(design, 0.5 * design[:2].sum(0) + rng.normal(size=500), prior, 5)
    assert prior.variances[0] > 10 * np.median(prior.variances[1:])


def test_merged_rows_keep_every_count():
    rng = np.random.default_rng(2)
    design, codes = rng.integers(2, size=(3, 200)).astype(np.float32), rng.integers(4, size=200)
    distinct, counts = merge_rows(design, codes, 4)
    assert distinct.shape == (3, 8)
    for row, column in zip(distinct.T, counts.T, strict=True):
        assert np.array_equal(column, np.bincount(codes[(row == design.T).all(1)], minlength=4))


def plain_em(codes, sizes, rounds=3000):
    """The log-likelihood of site 0 under the best influence rule over all the sites."""
    steps, counts = np.unique(np.c_[codes[:-1], codes[1:, 0]], axis=0, return_counts=True)
    reads = [np.eye(size)[steps[:, j]] for j, size in enumerate(sizes)]
    outcomes = np.eye(sizes[0])[steps[:, -1]]
    cells = [np.full((size, sizes[0]), 1 / sizes[0] / len(sizes)) for size in sizes]
    for _ in range(rounds):
        parts = [(x @ z * outcomes).sum(1) for x, z in zip(reads, cells, strict=True)]
        for j, x in enumerate(reads):
            pairs = x.T * (counts * parts[j] / sum(parts)) @ outcomes + 1e-300
            cells[j] = pairs / pairs.sum(1, keepdims=True) * pairs.sum() / counts.sum()
    return counts @ np.log(sum(parts))


@pytest.mark.parametrize("seed", range(4))
def test_an_influence_rule_is_near_the_optimum_from_codes_and_from_chances(seed):
    rng = np.random.default_rng(seed)
    planted = plant(rng, 3, [2, 3, 4], parents=1, matrix=arbitrary)
    codes, sizes = planted.table(5000, rng), planted.sizes
    shares, outcomes = np.bincount(codes[:, 0]) / 5000, codes[1:, 0]
    alike = [np.zeros((size, sizes[0]), bool) for size in sizes]
    chances = [np.eye(size)[:, own] for size, own in zip(sizes, codes[:-1].T, strict=True)]
    fits = [
        TransitionMixture(parents, outcomes, shares, alike) for parents in (codes[:-1].T, chances)
    ]
    assert all(fit.settle() for fit in fits)
    assert fits[0].history == pytest.approx(fits[1].history)
    best = plain_em(codes, sizes)
    assert best - 4 < fits[0].log_likelihood() < best + 0.01  # shrinkage costs a little of the fit


def test_a_shrunk_influence_rule_predicts_its_loss_on_new_rows():
    rng, size = np.random.default_rng(3), 12
    parents = rng.integers(size, size=(2, 11_000))
    heard = np.where(rng.random(11_000) < 0.7, *parents)
    outcomes = np.where(rng.random(11_000) < 0.2, rng.integers(size, size=11_000), heard)
    alike, shares = [np.eye(size, dtype=bool)] * 2, np.full(size, 1 / size)
    fit = TransitionMixture(parents[:, :1000], outcomes[:1000], shares, alike)
    assert fit.settle()
    pairs = zip(fit.weights, fit.matrices, parents, strict=True)
    losses = -np.log(sum(weight * matrix[codes, outcomes] for weight, matrix, codes in pairs))
    truth = -np.log(0.8 * ([0.7, 0.3] @ (parents == outcomes)) + 0.2 / size)
    assert fit.weights[0] == pytest.approx(0.7, abs=0.08)
    assert losses[1000:].mean() < 1.02 * truth[1000:].mean()
    assert (losses - truth)[:1000].sum() + fit.dof == pytest.approx(0, abs=20)


@pytest.mark.parametrize("rate", [0.5, 0.003])
def test_a_screen_seldom_finds_evidence_in_noise_however_rare_the_status(rate):
    rng = np.random.default_rng(4)
    features, happened = (rng.random((500, 3000)) < rate) * 1.0, rng.random(3000) < rate
    probabilities = np.array([[1 - rate], [rate]]).repeat(3000, 1)
    residuals = Residuals.of(np.array([~happened, happened]), probabilities, np.ones(3000, bool))
    (scores,) = Screen(list(features[:, None])).scores([residuals])
    assert (scores.evidence() > 3).mean() < 0.01
