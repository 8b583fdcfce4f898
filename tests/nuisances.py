"""Tables that fool a Granger test.

Each takes a random generator and `linked`. Unlinked, no site influences another. Linked, the
nuisance is the same, and a drives b and c drives d one step later.
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

NAMES = list("abcdefgh")
TRUE = {("a", "b"), ("c", "d")}
NUISANCES = {}


def nuisance(make):
    NUISANCES[make.__name__] = make
    return make


def remembered(shocks, *memory):
    return lfilter([1], [1, *(-m for m in memory)], shocks, axis=0)


def numbers(shocks, linked, *memory, pull=0.3):
    shocks[1:, [1, 3]] += linked * pull * shocks[:-1, [0, 2]]
    return pd.DataFrame(remembered(shocks, *memory), columns=NAMES)


def statuses(rng, codes, linked, index=None, copy=0.25):
    codes = codes.astype(int)
    copies = rng.random((len(codes) - 1, 2)) < copy * linked
    codes[1:, [1, 3]] = np.where(copies, codes[:-1, [0, 2]], codes[1:, [1, 3]])
    return pd.DataFrame(np.array(["off", "on", "worn"])[codes], index, NAMES)


def coins(rng, logits, linked, index=None):
    return statuses(rng, rng.logistic(size=(len(logits), 8)) < logits, linked, index)


def sticky(rng, steps, sites=8, rate=0.03):
    return np.cumsum(rng.random((steps, sites)) < rate, 0) % 2


@nuisance
def random_walks(rng, linked):
    return numbers(rng.normal(0.1, 1, (1000, 8)), linked, 1)


@nuisance
def walks_with_shared_shocks(rng, linked):
    return numbers(rng.normal(size=(3000, 8)) + rng.normal(size=(3000, 1)), linked, 1)


@nuisance
def smooth_numbers(rng, linked):
    return numbers(rng.normal(size=(2000, 8)), linked, 1.85, -0.86)


@nuisance
def sensors_of_one_thing(rng, linked):
    noise = numbers(rng.normal(size=(4000, 8)) * np.linspace(1, 3, 8), linked, pull=0.5)
    return noise + remembered(rng.normal(size=(4000, 1)), 0.9)


@nuisance
def sensors_of_a_smooth_thing(rng, linked):
    noise = numbers(rng.normal(size=(3000, 8)) * np.linspace(1, 2, 8), linked, pull=0.5)
    return noise + remembered(0.3 * rng.normal(size=(3000, 1)), 1.7, -0.75)


@nuisance
def shared_volatility(rng, linked):
    scale = np.exp(remembered(0.15 * rng.normal(size=(3000, 1)), 0.97))
    return numbers(rng.normal(size=(3000, 8)) * scale, linked, 0.3)


@nuisance
def spikes(rng, linked):
    table = numbers(rng.normal(size=(2000, 8)), linked, 0.6)
    return table + 60 * (rng.random(table.shape) < 0.003)


@nuisance
def tides_without_dates(rng, linked):
    phases = 2 * np.pi * (np.arange(3000)[:, None] / 12.42 - rng.random(8))
    return numbers(rng.normal(size=(3000, 8)), linked, 0.5) + 3 * np.sin(phases)


@nuisance
def growth_and_season(rng, linked):
    months = np.arange(480)[:, None]
    season = np.cos(2 * np.pi * (months - rng.integers(3, size=8)) / 12)
    table = np.exp(0.05 * numbers(rng.normal(size=(480, 8)), linked, 0.5, pull=0.4))
    table *= np.exp(months / 250 + 0.2 * season)
    return table.set_index(pd.date_range("1980-01-01", periods=480, freq="MS"))


@nuisance
def counts_by_weekday(rng, linked):
    counts = rng.poisson(np.array([2, 2, 2, 2, 2, 0.5, 0.3])[np.arange(2000) % 7, None], (2000, 8))
    counts[1:, [1, 3]] += rng.binomial(counts[:-1, [0, 2]], 0.25 * linked)
    return pd.DataFrame(counts, columns=NAMES)


@nuisance
def office_hours(rng, linked):
    times = pd.date_range("2024-01-01", periods=4000, freq="30min")
    clock = (times.hour + times.minute / 60).to_numpy()[:, None] - rng.integers(4, size=8) / 2
    open_ = (clock >= 8) & (clock < 16) & (times.day_of_week < 5)[:, None]
    present = sticky(rng, 4000, rate=0.2) & open_ | (rng.random((4000, 8)) < 0.02)
    return statuses(rng, present, linked, times)


@nuisance
def office_hours_without_dates(rng, linked):
    hours = np.arange(4000)[:, None] - rng.integers(3, size=8)
    open_ = (hours % 24 >= 8) & (hours % 24 < 17) & (hours // 24 % 7 < 5)
    return coins(rng, np.where(open_, 1.5, -3), linked)


@nuisance
def holidays(rng, linked):
    hours = pd.date_range("2024-01-01", periods=4800, freq="h")
    working = (rng.random(200) < 0.8).repeat(24) & (hours.hour >= 8) & (hours.hour < 18)
    return coins(rng, np.where(working, 0.5, -2.5)[:, None], linked, hours)


@nuisance
def shifts(rng, linked):
    return coins(rng, rng.normal(0, 1.2, 10).repeat(300)[:, None], linked)


@nuisance
def a_hidden_regime(rng, linked):
    return coins(rng, (2 * sticky(rng, 4000, 1) - 1) * np.linspace(0.5, 2.5, 8), linked)


@nuisance
def a_faint_hidden_regime(rng, linked):
    return coins(rng, 0.55 * (2 * sticky(rng, 3000, 1, 0.05) - 1), linked)


@nuisance
def misread_sticky_sites(rng, linked):
    return statuses(rng, sticky(rng, 3000, rate=0.01) ^ (rng.random((3000, 8)) < 0.1), linked)


@nuisance
def heavy_tailed_visits(rng, linked):
    lengths = np.minimum(3 * rng.pareto(1.1, (8, 1500)) + 2, 600).astype(int)
    visits = [np.repeat((np.arange(1500) + rng.integers(2)) % 2, row)[:3000] for row in lengths]
    return statuses(rng, np.transpose(visits), linked)


@nuisance
def rare_alarms(rng, linked):
    codes = rng.random((4000, 8)) < 0.006
    codes[1:, [1, 3]] |= codes[:-1, [0, 2]] & (rng.random((3999, 2)) < 0.4 * linked)
    return statuses(rng, codes, False)


@nuisance
def alarm_storms(rng, linked):
    storm = np.convolve(rng.random(6000) < 0.002, np.ones(30))[:6000, None] > 0
    codes = rng.random((6000, 8)) < np.where(storm, 0.3, 0.01)
    codes[1:, [1, 3]] |= codes[:-1, [0, 2]] & (rng.random((5999, 2)) < 0.5 * linked)
    return statuses(rng, codes, False)


@nuisance
def a_cycle_with_holes(rng, linked):
    hours = pd.date_range("2024-01-01", periods=5000, freq="h")
    phases = 2 * np.pi * (hours.hour.to_numpy()[:, None] - rng.integers(6, size=8)) / 24
    table = coins(rng, 2 * np.sin(phases), linked, hours)
    return table.mask(
        (rng.random(table.shape) < 0.2)
        | (sticky(rng, 5000, rate=0.002) * sticky(rng, 5000, rate=0.002) > 0)
    )


@nuisance
def slow_numbers_with_holes(rng, linked):
    table = numbers(rng.normal(size=(2500, 8)), linked, 0.99)
    return table.mask(rng.random(table.shape) < 0.2)


@nuisance
def people_who_differ(rng, linked):
    return [coins(rng, np.full((25, 1), rng.normal(0, 1.2)), linked) for _ in range(120)]


@nuisance
def many_short_sequences(rng, linked):
    return [numbers(rng.normal(size=(6, 8)), linked, 0.4) + rng.normal(0, 1.5) for _ in range(600)]


@nuisance
def people_who_age(rng, linked):
    ages = np.linspace(-1.5, 1.5, 20)[:, None]
    return [coins(rng, ages + rng.normal(0, 0.7), linked) for _ in range(150)]


@nuisance
def people_with_trends(rng, linked):
    trend = np.linspace(-1, 1, 100)[:, None]
    return [coins(rng, trend * rng.normal(0, 1.5), linked) for _ in range(30)]


@nuisance
def a_step_in_numbers(rng, linked):
    later = np.arange(2000)[:, None] > rng.integers(500, 1500)
    return numbers(rng.normal(size=(2000, 8)), linked, 0.5) + 8 * later


@nuisance
def sensors_of_three_things(rng, linked):
    noise = numbers(rng.normal(size=(3000, 8)) * np.linspace(1, 2, 8), linked, pull=0.5)
    return noise + remembered(rng.normal(size=(3000, 3)), 0.8)[:, np.arange(8) % 3]


@nuisance
def negative_links_among_sensors(rng, linked):
    noise = numbers(rng.normal(size=(4000, 8)) * np.linspace(1, 2, 8), linked, pull=-0.5)
    return noise + remembered(rng.normal(size=(4000, 1)), 0.8)


@nuisance
def people_who_differ_in_pace(rng, linked):
    return [statuses(rng, sticky(rng, 25, rate=rng.beta(1, 5)), linked) for _ in range(150)]


@nuisance
def a_faint_cause_of_a_few(rng, linked):
    cause = 0.1 * remembered(rng.normal(size=(2000, 1)), 0.9) * (np.arange(8) >= 4)
    return numbers(rng.normal(size=(2000, 8)) + cause, linked, 0.5)


def spells(rng, steps, rate=0.01, length=12):
    return np.convolve(rng.random(steps) < rate, np.ones(length))[:steps] > 0


def shut(rng, table, value, sites=NAMES):
    table.loc[spells(rng, len(table)), sites] = value
    return table


@nuisance
def shutdowns_like_any_status(rng, linked):
    return shut(rng, statuses(rng, sticky(rng, 2500), linked), "off")


@nuisance
def shutdowns_of_numbers(rng, linked):
    return shut(rng, numbers(rng.normal(size=(2000, 8)), linked, 0.6) + 10, 0)


@nuisance
def a_weekly_backlog(rng, linked):
    counts = rng.poisson(30 * np.exp(remembered(0.05 * rng.normal(size=(1400, 8)), 0.98)))
    counts[1:, [1, 3]] += rng.binomial(counts[:-1, [0, 2]], 0.3 * linked)
    weeks = counts.reshape(-1, 7, 8)
    weeks[:, 2] += weeks[:, :2].sum(1)
    weeks[:, :2] = 0
    return pd.DataFrame(counts, columns=NAMES)


def pulses(rng, steps, period):
    """Each site's comes a few steps early or late."""
    return (np.arange(steps)[:, None] - rng.integers(period) - rng.integers(4, size=8)) % period < 5


@nuisance
def a_few_pulses(rng, linked):
    return numbers(rng.normal(size=(1500, 8)), linked, 0.5) + 5 * pulses(rng, 1500, 300)


@nuisance
def pulses_far_apart(rng, linked):
    return coins(rng, np.where(pulses(rng, 5000, 600), 3, -3), linked)


def followers(shocks, linked, memory=0.7):
    """Unlike `numbers`, a link reads its source's level."""
    shocks[1:, [1, 3]] += 0.3 * linked * remembered(shocks[:-1, [0, 2]], memory)
    return pd.DataFrame(remembered(shocks, memory), columns=NAMES)


def polled(rng, table, every):
    """Each site is read every so many steps, from a step of its own."""
    return table.where((np.arange(len(table))[:, None] - rng.integers(60, size=8)) % every == 0)


@nuisance
def polling_at_several_rates(rng, linked):
    return polled(rng, followers(rng.normal(size=(4000, 8)), linked), rng.integers(2, 6, 8))


@nuisance
def polling_carried_forward(rng, linked):
    shocks = rng.normal(size=(4000, 8)) + rng.normal(size=(4000, 1))
    return polled(rng, followers(shocks, linked), rng.integers(2, 6, 8)).ffill()


@nuisance
def two_cycles_without_dates(rng, linked):
    turns = np.arange(3000)[:, None, None] / np.array([24, 10.7]) - rng.random((8, 2))
    return followers(rng.normal(size=(3000, 8)), linked) + np.sin(2 * np.pi * turns) @ [3, 2]


def swinging(rng, steps, period=20, radius=0.98):
    """A noisy AR(2) of unit variance."""
    memory = 2 * radius * np.cos(2 * np.pi / period), -(radius**2)
    swings = remembered(rng.normal(size=steps + 500), *memory)[500:]
    return swings / swings.std()


def delayed(rng, values, longest):
    return np.transpose([np.roll(values, delay) for delay in rng.integers(longest, size=8)])


@nuisance
def a_cycle_that_wanders(rng, linked):
    phases = np.cumsum(rng.normal(2 * np.pi / 12, 0.1, (3000, 1)), 0) - rng.uniform(0, 7, 8)
    return followers(rng.normal(size=(3000, 8)), linked) + 3 * np.sin(phases)


@nuisance
def an_oscillating_cause(rng, linked):
    return followers(rng.normal(size=(3000, 8)), linked) + 3 * delayed(rng, swinging(rng, 3000), 6)


@nuisance
def an_oscillating_cause_of_statuses(rng, linked):
    return coins(rng, 1.5 * delayed(rng, swinging(rng, 3000, 24), 8), linked)


@nuisance
def shared_jumps(rng, linked):
    jumps = (rng.random((3000, 1)) < 0.003) * rng.normal(0, 5, (3000, 8))
    return followers(rng.normal(size=(3000, 8)), linked, 0.3) + jumps.cumsum(0)


@nuisance
def dropouts_as_zeros(rng, linked):
    table = followers(rng.normal(size=(3000, 8)) + rng.normal(size=(3000, 1)), linked) + 20
    return table.mask(np.transpose([spells(rng, 3000, 0.005) for _ in NAMES]), 0)
