"""Features, against their definitions written as loops."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from plait.data.tabulate import tabulate
from plait.learn.regression.cycles import calendar_features, find_period
from plait.model.features import (
    Above,
    Age,
    Calendar,
    Change,
    Distance,
    FadingMemory,
    FadingResponse,
    Lag,
    Level,
    Number,
    Product,
)
from plait.model.history import History

PAST = [
    Lag(0),
    Lag(1, 3),
    Number(0, 2),
    Number(0, 1, ranked=True),
    Distance(0),
    Change(0, 2),
    FadingMemory(1, 4),
    FadingMemory(0, 2, "numbers", period=7),
    FadingMemory(0, 2, "levels", delay=1),
    FadingResponse(1, Lag(0, 2), 4),
    Level(0, 2),
    Age(1, 8),
    Product(Lag(1), Number(0)),
    Above(Age(1, 8), 2, 0.6, 0.2),
    Above(Number(0), 0, 0.1, 0.5),
]


def panel(seed=0, lengths=(300, 1, 40), holes=0.2):
    rng, parts = np.random.default_rng(seed), []
    for length in lengths:
        walk = rng.normal(size=length).cumsum()
        visits = np.array(list("abc"))[np.cumsum(rng.random(length) < 0.2) % 3]
        part = pd.DataFrame({"x": walk, "s": visits})
        parts.append(part.mask(rng.random(part.shape) < holes))
    return tabulate(parts, {"x": [-1, 1]}, None)


def profiles(table):
    return {column: History(table).profile(column) for column in range(2)}


def with_last_row_hidden(table):
    codes, numbers = table.codes.copy(), dict(table.numbers)
    codes[-1] = -1
    for site in table.schema.cuts:
        name = table.schema.sites[site]
        numbers[name] = np.r_[numbers[name][:-1], np.nan]
    return replace(table, codes=codes, numbers=numbers)


@pytest.mark.parametrize("feature", PAST, ids=repr)
def test_a_feature_reads_only_the_rows_in_its_reach(feature):
    table = panel()
    whole = feature.columns(table)
    assert np.isfinite(whole).all() and whole.std() > 0.05
    for row in [0, 1, 2, 150, 299, 300, 301, 302, 340]:
        first = max(table.starts[table.starts <= row].max(), row - feature.reach)
        window = table.take(slice(first, row + 1), np.array([0, row + 1 - first]))
        alone = feature.columns(History(with_last_row_hidden(window), profiles(table)))
        assert alone[-1] == pytest.approx(whole[row], abs=1e-5)


def test_a_hole_has_what_the_chain_expects():
    table = panel()
    history, codes = History(table), table.codes[:300, 1]
    expected = history.profile(1).shares
    for row, code in enumerate(codes):
        if code >= 0:
            expected = np.eye(3)[code]
        assert history.probabilities(1)[:, row] == pytest.approx(expected, abs=1e-5)
        if (codes[: row + 1] >= 0).any():
            expected = expected @ history.profile(1).chain


def test_a_fading_memory_is_a_weighted_mean():
    table = panel()
    scores, found = History(table).scores(0, False)[0], FadingMemory(0, 2, "numbers", 3)
    backs = np.arange(1, 9)
    weights = 0.5 ** ((backs - 1) / 2) * (table.codes[100 - 3 * backs, 0] >= 0)
    mean = weights @ scores[100 - 3 * backs] / (weights.sum() + 0.5)
    assert found.columns(table)[100, 0] == pytest.approx(mean, abs=1e-5)


def test_age_counts_the_steps_of_a_visit():
    table = tabulate(pd.DataFrame({"s": ["a", "a", "a", "b", "b", "a"]}), None, None)
    ages = np.exp(Age(0, 9).columns(table) * np.sqrt(np.log(10)))
    assert pytest.approx(np.array([[1, 1, 2, 3, 1, 1], [1, 1, 1, 1, 1, 2]])) == ages.T


def test_a_lag_reads_earlier_rows_of_its_own_sequence():
    table = panel(holes=0)
    earlier, now = (Number(0, lag).columns(table)[:, 0] for lag in (2, 0))
    assert earlier[2:300] == pytest.approx(now[:298])
    assert earlier[300] == 0


def test_the_calendar_follows_the_dates():
    times = pd.date_range("2024-01-01", periods=341, freq="h")
    table = replace(panel(), times=times.to_numpy())
    assert Calendar("hour", 1).columns(table)[:, 0] == pytest.approx(
        np.cos(2 * np.pi * times.hour.to_numpy() / 24), abs=1e-5
    )
    assert ((Calendar("weekend").columns(table)[:, 0] > 0) == (times.day_of_week > 4)).all()
    assert list(calendar_features(table)) == ["hour", "weekday", "hour by weekday"]
    assert not Calendar("season").columns(panel()).any()


@pytest.mark.parametrize(("period", "steps"), [(2, 200), (7, 300), (12, 150), (24, 3000)])
def test_a_period_is_found(period, steps):
    rng = np.random.default_rng(period)
    for shape in rng.normal(size=period), np.cos(2 * np.pi * np.arange(period) / period):
        values = rng.normal(size=(steps, 4))
        values[:, :2] += np.resize(shape / shape.std(), steps)[:, None]
        assert find_period(tabulate(pd.DataFrame(values), None, None)) == period


@pytest.mark.parametrize("period", [37, 96, 120, 168])
def test_a_pulse_has_a_period_though_no_line_stands_out(period):
    due = np.arange(2000)[:, None] % period == np.arange(5)
    pulses = np.random.default_rng(0).random(due.shape) < 0.05 + 0.7 * due
    assert find_period(tabulate(pd.DataFrame(pulses), None, None)) == period


@pytest.mark.parametrize("seed", range(8))
def test_noise_walks_and_sticky_chains_have_no_period(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(250 * (seed + 1), 6))
    for values in noise, noise.cumsum(0), (noise > 2).cumsum(0) % 2:
        assert find_period(tabulate(pd.DataFrame(values), None, None)) is None
