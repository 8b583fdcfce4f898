"""The pieces of the search for links, each against a slow and obvious version."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nuisances import NUISANCES, numbers, remembered, spells, sticky

from plait.data.tabulate import tabulate
from plait.kernels.conditional_means import by_holes, predict_missing
from plait.learn.regression.baseline import Baseline, _calendar, _drifts
from plait.learn.regression.cycles import find_echo
from plait.learn.regression.false_discovery import discoveries, sound_discoveries
from plait.learn.regression.score_test import WeightedLeastSquares, serial_effect
from plait.learn.regression.screening import Stepwise, lagged_products
from plait.learn.select.links.oscillation import find_oscillation
from plait.learn.select.links.series import Series, with_baseline
from plait.learn.select.links.shutdowns import shutdowns
from plait.learn.select.links.stale import stale_cells
from plait.learn.select.links.strength import strength_of
from plait.ragged import places_within

seeds = st.integers(0, 10_000)


@given(seeds)
def test_missing_entries_get_their_gaussian_conditional_mean(seed):
    rng = np.random.default_rng(seed)
    width, run = int(rng.integers(1, 9)), int(rng.choice([1, 2, 40]))
    covariances = [np.cov(rng.normal(size=(width, 20))).reshape(width, width) for _ in range(2)]
    missing = (rng.random((20, width)) < 0.5).repeat(rng.integers(1, run + 1, 20), 0)
    values = np.where(missing, np.nan, rng.normal(size=missing.shape))
    rows = by_holes(missing)[1] if seed % 2 else np.arange(len(values))
    means, weights = rng.normal(size=(2, width)), rng.random((2, len(rows)))
    assert set(rows) >= set(np.flatnonzero(missing.any(1)))
    found = predict_missing(values, rows, means, np.linalg.inv(covariances), weights)
    for k, covariance in enumerate(covariances):
        gaps, spread, log_dets = values[rows] - means[k], np.zeros((width, width)), []
        for row, holes, weight in zip(gaps, missing[rows], weights[k], strict=True):
            slopes = covariance[holes][:, ~holes] @ np.linalg.inv(covariance[~holes][:, ~holes])
            row[holes] = slopes @ row[~holes]
            left = (covariance[holes] - slopes @ covariance[~holes])[:, holes]
            spread[np.ix_(holes, holes)] += weight * left
            log_dets.append(np.linalg.slogdet(left)[1])
        for part, expected in zip(found, (gaps, spread, log_dets), strict=True):
            np.testing.assert_allclose(part[k], expected, atol=1e-9)


@given(seeds)
def test_stepwise_scores_groups_in_and_out_as_least_squares_does(seed):
    values = np.random.default_rng(seed).normal(size=(6, 300))
    values[2] += values[0]
    values[5] += values[0] + 0.3 * values[3] + 2
    groups = [values[:1], values[1:2], values[2:4], values[4:5]]

    def unexplained(*slots):
        design = np.vstack([np.ones(300), *(groups[slot] for slot in slots)])
        return np.linalg.lstsq(design.T, values[5])[1][0]

    fit = Stepwise(groups, values[5:])
    for slot in 0, 1, 2, 1:
        fit.toggle(slot)
    least = unexplained(0, 2)
    gains = [unexplained(2) - least, least - unexplained(0, 1, 2), unexplained(0) - least]
    np.testing.assert_allclose(fit.statistics()[:3, 0], np.array(gains) * 296 / least, atol=1e-5)
    assert np.square(fit.residuals()).sum() == pytest.approx(least)
    np.testing.assert_allclose(fit.partialled(2) @ values[0], 0, atol=1e-4)


@given(seeds)
def test_a_baseline_is_least_squares_on_the_known_rows(seed):
    rng, starts = np.random.default_rng(seed), np.array([0, 90, 200])
    positions, times = places_within(np.diff(starts)), np.arange(200).astype("datetime64[h]")
    terms = [*_calendar(times, positions)][1][0], [*_drifts(starts)][-1]
    values = np.where(rng.random((3, 200)) < 0.3, np.nan, rng.normal(size=(3, 200)))
    basis = np.hstack([term.basis.toarray() for term in terms])
    for column, left in zip(values, Baseline(terms).removed(values), strict=True):
        known = ~np.isnan(column)
        fitted = basis @ np.linalg.lstsq(basis[known], column[known])[0]
        np.testing.assert_allclose(left, column - fitted, atol=2e-3)


@given(seeds)
def test_the_serial_effect_is_the_variance_over_circular_shifts(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 1, 512))
    first, second = (x + np.roll(x, 1) + np.roll(x, 2) for x in (first, second))
    shifted = [np.vdot(first, np.roll(second, shift)) for shift in range(512)]
    white = np.square(first).sum() * np.square(second).mean()
    assert serial_effect(first, second) == pytest.approx(np.mean(np.square(shifted)) / white, 0.1)


@given(seeds)
def test_the_weighted_score_test_of_one_parent_is_pearsons(seed):
    source, target = np.random.default_rng(seed).integers(3, size=(2, 200))
    shares, counts = np.bincount(target) / 200, np.histogram2d(source, target, 3)[0]
    expected = np.outer(counts.sum(1), shares)
    loadings, variances = np.array([[1.0, 0], [0, 1], [-1, -1]]), np.tile(shares[:, None], 200)
    fit = WeightedLeastSquares(
        np.eye(3)[1:, source], loadings, np.eye(3)[:, target] - variances, variances
    )
    pearson = (np.square(counts - expected) / expected).sum()
    assert fit.score(np.arange(2)).statistic == pytest.approx(pearson, rel=1e-3)


def test_without_noise_strength_is_its_definition():
    matrix = np.array([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4]])
    errors = 1e-7 * np.random.default_rng(0).normal(size=(3, 2, 400))
    np.testing.assert_allclose(strength_of(0.5 * matrix.T, errors), 0.5 * (1 - 0.6), atol=1e-5)


def test_the_step_up_rules():
    p_values = np.array([0.001, 0.014, 0.012, 0.2])
    assert discoveries(p_values, 10, 0.05, dependent=False).tolist() == [True, True, True, False]
    assert discoveries(p_values, 10, 0.05).tolist() == [True, False, False, False]
    clear_and_lone = np.r_[np.zeros(90), 0.004]
    assert discoveries(clear_and_lone, 900, 0.05, dependent=False).all()
    assert sound_discoveries(clear_and_lone, 900, 0.05, 0.3).sum() == 90


def test_a_lag_never_reads_another_sequence():
    values, positions = np.arange(1.0, 7)[None], np.array([0, 1, 2, 0, 1, 2])
    products = lagged_products(np.ones((1, 6)), values, [1, 2], positions)
    assert products.ravel().tolist() == [1 + 2 + 4 + 5, 1 + 4]


def test_a_shutdown_is_told_from_sites_that_are_all_off_by_chance():
    rng = np.random.default_rng(0)
    on, closed = rng.random((4000, 4)) < 0.5, spells(rng, 4000)
    on[closed] = False
    found = shutdowns(tabulate(on.astype(int), None, None))[0].all(0)
    assert found[closed].all()
    assert found[~closed & ~on.any(1)].mean() < 0.25


def cascades(rng):
    on = np.zeros((4000, 8), bool)
    for step in range(1, 4000):
        on[step] = rng.random(8) < 0.003 + 0.6 * on[step - 1] + 0.3 * np.roll(on[step - 1], 1)
    return on.astype(int)


def rain(rng):
    clouds = rng.normal(size=(3000, 4)) + remembered(rng.normal(size=(3000, 1)), 0.5)
    return pd.DataFrame((clouds - 0.7).clip(0))


def a_step_down(rng):
    return numbers(rng.normal(size=(2000, 8)), False, 0.5) - 8 * (np.arange(2000) > 900)[:, None]


def slow_starters(rng):
    return NUISANCES["people_who_differ_in_pace"](rng, False)


@pytest.mark.parametrize("make", [cascades, rain, a_step_down, slow_starters])
def test_sites_that_rest_together_for_other_reasons_are_not_shut(make):
    tables = [tabulate(make(np.random.default_rng(seed)), None, None) for seed in range(3)]
    assert not any(shutdowns(table)[0].any() for table in tables)


def test_stale_cells_are_those_that_were_carried_forward():
    rng, steps = np.random.default_rng(0), np.arange(3000)
    walk, visits = remembered(rng.normal(size=3000), 0.98), sticky(rng, 3000, 1, 0.1)[:, 0]
    table = pd.DataFrame({"beat": visits, "slips": walk.round(), "jitter": walk})
    read = np.c_[steps % 3 == 0, (steps + steps // 1500) % 4 == 0, rng.random(3000) < 0.3]
    read[0] = True
    table = (
        table.where(read)
        .ffill()
        .assign(
            sticky=visits,
            rounded=walk.round(),
            floored=walk.clip(0),
            timetable=steps % 24 < 8,
            price=rng.normal(size=60).repeat(rng.multinomial(3000, [1 / 60] * 60)),
        )
    )
    stale = stale_cells(tabulate(table, None, None))
    assert (stale[:3] != ~read.T).mean(1).max() < 0.005
    assert not stale[3:].any()


@pytest.mark.parametrize("seed", range(4))
def test_an_echo_is_a_pulse_that_recurs_and_not_a_pair_of_bursts(seed):
    news = np.random.default_rng(seed).normal(size=(8, 2000))
    due = (np.arange(2000) - np.arange(8)[:, None]) % 450 < 2
    assert find_echo(news + 5 * due) == 450
    assert find_echo(news + 5 * due * (np.arange(2000) < 900)) is None
    assert find_echo(news * (np.arange(2000) % 4 == 0)) is None


def test_what_drift_leaves_of_random_walks_is_no_oscillation():
    for rng in map(np.random.default_rng, range(6)):
        plain = Series.of(tabulate(NUISANCES["random_walks"](rng, False), None, None))
        assert find_oscillation(with_baseline(plain, [], {}), list(range(8))) is None
