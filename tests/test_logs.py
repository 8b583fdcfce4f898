"""Learning from logs, and the questions to their models."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from planted_logs import (
    DAY,
    DEPARTURES,
    LINKS,
    NUISANCES,
    calibration,
    fitted,
    pairs,
    planted,
    quiet,
    ring,
    scheduled,
)

import plait
from plait.data.events import LogColumns
from plait.infer.events.history import EventHistory, Stream
from plait.infer.events.live import LiveLog
from plait.infer.events.records import track_record
from plait.learn.events.background import LogCalendar
from plait.learn.events.delays import pooled_rates, usual_delay
from plait.learn.events.likelihood import ExcitationTerm, Likelihood
from plait.model.hawkes import ANY, Excitation, Hawkes, curve_knots

seeds = st.integers(0, 2**32 - 1)


@cache
def usual():
    log, causes = planted(0)
    return log, causes, fitted(log)


def model_of(hawkes):
    return plait.EventModel(hawkes, LogColumns(("time",), "alarm", "device"), False)


def random_case(seed, ties=True):
    rng = np.random.default_rng(seed)
    tick = float(rng.choice([0, 1])) if ties else 0.0
    terms = [
        Excitation(
            int(rng.integers(-1, 3)), int(rng.integers(3)), rng.random() < 0.5, rate, rng.random()
        )._replace(coincides=bool(rate > 1.6))
        for rate in rng.uniform(0.02, 2, 6)
    ]
    terms += [Excitation(0, 1, rng.random() < 0.5, np.inf, 0.3)] * bool(tick)
    levels, profiles = rng.uniform(0.001, 0.05, (3, 4)), rng.uniform(0.5, 2, (3, 24))
    edges = np.array([[0, 1], [1, 2]])
    hawkes = Hawkes((0, 1, 2), (0, 1, 2, 3), edges, levels, profiles, tuple(terms), 48.0, tick)
    log = quiet(rng, 40, 3, 4, 60)
    return hawkes, log if tick else log.assign(time=log.time + rng.random(40))


def corrected(hawkes, seed):
    """With track records, and corrections far wilder than any that are fitted."""
    curves = np.random.default_rng(seed).normal(0, 2, (3, 4, sum(curve_knots(4))))
    return replace(hawkes, record_rate=0.01, horizons=(1.0, 2, 4, 8), corrections=curves)


def brute_rate(hawkes, term, source, event):
    """What one row adds to the rate of another, through one excitation."""
    gap, neighbours = event.time - source.time, {0: [1], 1: [0, 2], 2: [1], 3: []}[source.device]
    places = neighbours if term.neighbour else [source.device]
    if (
        term.source not in (ANY, source.alarm)
        or term.target != event.alarm
        or event.device not in places
    ):
        return 0
    if term.rate == np.inf:
        density = gap == 0
    elif hawkes.tick:
        density = (gap > 0) * (1 - np.exp(-term.rate)) * np.exp(-term.rate * abs(gap - 1))
    else:
        density = (gap > 0) * term.rate * np.exp(-term.rate * abs(gap))
    return term.weight * density / len(places)


@given(seeds)
def test_why_matches_brute_force(seed):
    hawkes, log = random_case(seed)
    why, rows = model_of(hawkes).why(log), list(log.itertuples())
    for event, answer in zip(rows, why.itertuples(), strict=True):
        rates = np.array(
            [[brute_rate(hawkes, t, row, event) for row in rows] for t in hawkes.excitations]
        )
        spells = np.array([term.source == ANY or term.coincides for term in hawkes.excitations])
        level = (
            hawkes.levels[event.alarm, event.device]
            * hawkes.profiles[event.alarm, int(event.time // 2 % 24)]
        )
        shares = np.r_[rates[~spells].sum(0), level + rates[spells].sum()] / (level + rates.sum())
        cause = -1 if pd.isna(answer.cause) else answer.cause
        assert_allclose([shares[cause], answer.probability], shares.max(), rtol=0, atol=1e-9)
        assert answer.root == (event.Index if cause < 0 else why.root[cause])


@given(seeds)
def test_following_a_log_gives_the_answers_of_the_whole(seed):
    hawkes, log = random_case(seed, ties=False)
    hawkes = corrected(hawkes, seed)
    log, model = log.sort_values("time", ignore_index=True), model_of(hawkes)
    live, why = LiveLog(hawkes, {1: 0.5}, 5.0), model.why(log)
    chances = model.chance_by(log, 1, 5, at=log.time)
    for row in why.itertuples():
        trigger, alerts = live.take(row.Index, row.time, row.alarm, row.device)
        assert (trigger.row, trigger.root) == (-1 if pd.isna(row.cause) else row.cause, row.root)
        assert trigger.probability == pytest.approx(row.probability, abs=1e-9)
        for alert in alerts:
            assert alert.chance == pytest.approx(chances.iloc[row.Index, alert.entity], abs=1e-5)


@given(seeds)
def test_a_density_has_its_gradient_and_sums_to_one(seed):
    hawkes, log = random_case(seed)
    everywhere = pd.MultiIndex.from_product([range(60), [3], range(4)], names=log.columns)
    log = pd.concat([log.assign(time=log.time // 1), everywhere.to_frame()])
    history = EventHistory(
        log.time.to_numpy(float),
        log.alarm.to_numpy(),
        log.device.to_numpy(),
        4,
        hawkes.reaches,
        1.0,
    )
    likelihood = Likelihood(history, LogCalendar(1.0, np.array([[0.0, 60]]), 0.0), np.ones(1), 3)
    term = ExcitationTerm(0, seed % 2 == 0, hawkes.excitations[0].rate, 1.0)
    density, gradient = likelihood.density(term)
    higher, lower = (
        likelihood.density(term._replace(rate=term.rate * np.exp(h)))[0] for h in (1e-4, -1e-4)
    )
    assert density.sum() == pytest.approx(1, abs=1e-6)
    assert_allclose(gradient, (higher - lower) / 2e-4, rtol=0, atol=1e-4)


def test_chance_by_matches_simulated_cascades():
    terms = [
        (0, 1, False, 0.5, 0.8),
        (1, 2, True, 0.1, 0.9),
        (2, 1, False, 0.2, 0.5),
        (1, 1, True, 3.0, 0.3),
    ]
    levels, edges = np.full((3, 4), 0.004), np.array(ring(4))
    hawkes = Hawkes(
        (0, 1, 2),
        (0, 1, 2, 3),
        edges,
        levels,
        np.ones((3, 24)),
        tuple(Excitation(*t) for t in terms),
        0.0,
        0.0,
    )
    log = pd.DataFrame({"time": [-1.0, 0], "alarm": [1, 0], "device": [2, 0]})
    rng, runs, hit = np.random.default_rng(0), 40_000, np.zeros((40_000, 4), bool)
    count = rng.poisson(runs * levels.sum() * 20)
    # A row for each event of every run: its run, time, alarm and device.
    born = np.c_[
        rng.integers(runs, size=count),
        rng.uniform(0, 20, count),
        quiet(rng, count, 3, 4).iloc[:, 1:],
    ]
    born = np.r_[born, np.c_[np.arange(runs).repeat(2), np.tile(log, (runs, 1))]]
    while len(born):
        hit[tuple(born[born[:, 2] == 2][:, [0, 3]].astype(int).T)] = True
        children = []
        for source, target, neighbour, rate, weight in terms:
            child = born.repeat(rng.poisson(weight * (born[:, 2] == source)), 0)
            child[:, 1] += rng.exponential(1 / rate, len(child))
            child[:, 2], child[:, 3] = (
                target,
                (child[:, 3] + neighbour * rng.choice([-1, 1], len(child))) % 4,
            )
            children.append(child[(child[:, 1] > 0) & (child[:, 1] <= 20)])
        born = np.concatenate(children)
    assert_allclose(model_of(hawkes).chance_by(log, 2, 20), hit.mean(0), rtol=0, atol=0.008)


def test_links_delays_and_causes_are_found():
    log, causes, fit = usual()
    truth = pd.DataFrame(LINKS, columns=["source", "target", "chance", "mean", "neighbour"])
    assert pairs(fit.links) == pairs(truth)
    both = fit.links.merge(truth)
    assert_allclose(both.delay, both["mean"], rtol=0.2)
    assert_allclose(both.triggers, both.chance, rtol=0.2)
    assert ((both["where"] == "neighbour") == both.neighbour).all()
    assert (fit.why(log).cause.fillna(-1) == causes).mean() > 0.93  # the slow link leaves doubt
    triggered = log[causes >= 0].assign(source=log.alarm.to_numpy()[causes[causes >= 0]])
    shares = [
        len(triggered.query("source == @a and alarm == @b")) / (log.alarm == b).sum()
        for a, b in zip(both.source, both.target, strict=True)
    ]
    assert ((both.low < shares) & (shares < both.high)).all()
    assert fitted(log[causes < 0]).links.empty


@pytest.mark.parametrize("name", NUISANCES)
def test_a_nuisance_makes_no_link(name):
    fit = fitted(log := NUISANCES[name](np.random.default_rng(1)))
    assert fit.links.empty
    assert "bad days" in name or fit.why(log).cause.isna().all()


def test_a_source_on_a_timetable_keeps_its_true_link_alone():
    rng = np.random.default_rng(0)
    jobs = scheduled(rng, 0, 7200, 30)
    set_off = jobs.sample(frac=0.5, random_state=0).assign(alarm=1)
    set_off["time"] += rng.geometric(1 / 60, len(set_off))
    fit = fitted(log := pd.concat([quiet(rng), jobs, set_off, scheduled(rng, 2, 7500, 30)]))
    assert pairs(fit.links) == {(0, 1)}
    assert fit.model.chance_by(log, 2, 900, at=20 * DAY + 7230).mean() > 0.5  # it still warns
    assert "0 -> 2" in next(note for note in fit.notes if "timetable" in note)


def test_a_trigger_that_strikes_every_device_at_once_keeps_its_link():
    rng = np.random.default_rng(0)
    dips = (
        quiet(rng, 15, 1).drop(columns="device").merge(pd.DataFrame({"device": range(20)}), "cross")
    )
    trips = dips.assign(alarm=1, time=dips.time + rng.geometric(1 / 30, len(dips)))
    assert pairs(fitted(pd.concat([quiet(rng), dips, trips])).links) == {(0, 1)}


def test_feedback_between_sites_that_repeat_is_no_shared_spell():
    links = [
        (a, b, chance, 60, False) for (a, b), chance in np.ndenumerate([[0.3, 0.4], [0.15, 0.3]])
    ]
    assert pairs(fitted(planted(0, links, 4000)[0]).links) == {(0, 1), (1, 0)}


def test_chance_links_among_many_sites_do_not_support_each_other():
    assert fitted(quiet(np.random.default_rng(2), 15_000, 60)).links.empty


def test_the_order_of_rows_and_the_unit_of_time_change_nothing():
    log, _, fit = usual()
    shuffled = log.sample(frac=1, random_state=0)
    other = fitted(shuffled.assign(time=1000 * shuffled.time), executor=ThreadPoolExecutor(2))
    assert pairs(other.links) == pairs(fit.links)
    assert_allclose(other.links.delay, 1000 * fit.links.delay, rtol=0.01)
    why = fit.why(shuffled)
    assert why.index.equals(shuffled.index)
    assert (shuffled.index[why.root] == fit.why(log).root[shuffled.index]).all()


def test_feedback_and_delays_of_another_shape_are_found():
    links = [(0, 1, 0.7, 60, False), (1, 0, 0.15, 200, False)]
    log, _ = planted(1, links, 4000, delay=lambda rng, mean: rng.gamma(4, mean / 4))
    found = fitted(log).links.sort_values("source")
    assert pairs(found) == {(0, 1), (1, 0)}
    assert_allclose(found.delay, [60, 200], rtol=0.25)


def test_a_link_quicker_than_the_clock_acts_within_a_tick():
    log, causes = planted(2, [(0, 1, 0.5, 20, False)], 3000)
    log["time"] //= 60
    fit = fitted(log)
    assert pairs(fit.links) == {(0, 1)}
    assert fit.links.delay[0] == pytest.approx(1 / 3, rel=0.25)
    assert (fit.why(log).cause.fillna(-1) == causes).mean() > 0.98


def test_warnings_are_calibrated_on_later_time():
    log, _, _ = usual()
    model = fitted(log[log.time < 15 * DAY]).model
    cases = calibration(
        model,
        log,
        [1, 2, 3, 4],
        900,
        log.time[log.time.between(15 * DAY, 29 * DAY)].to_numpy()[::2],
    )
    bins = cases.groupby(pd.cut(cases.chance, [0, 0.05, 0.2, 1]), observed=True).mean()
    assert len(bins) == 3
    assert_allclose(bins.came, bins.chance, rtol=0.15)


@given(seeds)
def test_a_track_record_matches_brute_force(seed):
    hawkes, log = random_case(seed)
    hawkes = replace(hawkes, record_rate=0.01)
    model, now = model_of(hawkes), 40.0
    history = model._coded(model._events(log))[1]
    seen, *due = track_record(hawkes, history, 1, Stream.of_all(np.array([now]), np.arange(4)))
    due = sum(due)
    past = log[log.time <= now].assign(fade=lambda rows: np.exp(-0.01 * (now - rows.time)))
    for device in range(4):
        here = past[past.device == device]
        expected = hawkes.levels[1, device] * (1 - min([*here.fade, 1])) / 0.01
        for term, row in product(hawkes.by_target[1], past.itertuples()):
            places = (
                {0: [1], 1: [0, 2], 2: [1], 3: []}[row.device] if term.neighbour else [row.device]
            )
            if term.source in (ANY, row.alarm) and device in places:
                waiting = 0 if term.rate == np.inf else np.exp(-term.rate * (now - row.time))
                expected += term.weight * (row.fade - waiting) / len(places)
        assert_allclose([seen[device], due[device]], [here.fade[here.alarm == 1].sum(), expected])


def test_a_flood_that_sets_nothing_off_stops_warning():
    fit = usual()[2]
    flood = pd.DataFrame({"time": 30 * DAY + 20 * np.arange(5000), "alarm": 3, "device": "new"})
    first, last = fit.model.chance_by(flood, 4, 60, at=flood.time.iloc[[200, -1]])["new"]
    assert first > 0.25 > 0.05 > last


def test_warnings_are_calibrated_where_devices_answer_unequally():
    log, causes = planted(3, [(0, 1, 0.95, 60, False)], 12_000, kinds=2)
    log = log[(causes < 0) | (log.device < 10)]  # half the devices never answer
    model = fitted(log[log.time < 15 * DAY]).model
    times = log.time[log.time.between(15 * DAY, 29 * DAY) & (log.alarm == 0)].to_numpy()
    cases = calibration(model, log, [1], 300, times)
    sure = cases[cases.chance > 0.6]  # the shared link alone would say 0.4 on every device
    assert len(sure) > 0.4 * len(times)
    assert sure.came.mean() > 0.85
    assert sure.chance.mean() == pytest.approx(sure.came.mean(), abs=0.12)


@given(seeds)
def test_a_longer_horizon_is_never_less_sure(seed):
    hawkes, log = random_case(seed)
    model, horizons = model_of(corrected(hawkes, seed)), [0.1, 1, 1.001, 3, 3.001, 7.999, 8, 9, 90]
    risks = [model.chance_by(log, seed % 3, within, at=[20, 59]) for within in horizons]
    assert np.diff(risks, axis=0).min() > -1e-12


def test_nor_is_it_for_a_fitted_model():
    events = plait.example("plant-alarms")
    model, times = plait.fit(events).model, events.to_frame().time[::50].tolist()
    risks = [model.chance_by(events, "trip", w, at=times) for w in np.geomspace(1, 1e6, 30)]
    assert np.diff(risks, axis=0).min() > -1e-12


def test_corrections_of_zero_give_the_chance_of_the_process():
    hawkes, log = random_case(0)
    log, bands = log[:6], replace(corrected(hawkes, 0), record_rate=0)
    plain, cut = model_of(hawkes), model_of(replace(bands, corrections=0 * bands.corrections))
    for within in 0.5, 3, 8, 20:
        assert_allclose(cut.chance_by(log, 1, within), plain.chance_by(log, 1, within), atol=1e-9)


@pytest.mark.parametrize("name", ["drift", "refractory"])
def test_warnings_are_calibrated_on_later_time_where_the_model_is_wrong(name):
    log = DEPARTURES[name](np.random.default_rng(1))
    model = fitted(log[log.time < 18 * DAY]).model
    times = np.unique(log.time[log.time.between(18 * DAY, 29 * DAY)])
    for within in 60, 600:
        cases = calibration(model, log, [0, 1], within, times)
        bins = cases.groupby(pd.cut(cases.chance, [0, 0.05, 0.2, 0.5, 0.8, 1]), observed=True)
        means = bins.mean()[bins.size() > 100]
        assert len(means) > 1
        assert_allclose(means.came, means.chance, rtol=0, atol=0.1)


@given(seeds)
def test_gaps_match_brute_force(seed):
    hawkes, log = random_case(seed)
    model, times = model_of(hawkes), np.arange(0.0, 64, 7)
    at = Stream.of_all(times, np.arange(4))
    gaps = model._coded(model._events(log))[1].gaps(1, at)
    for time, device, found in zip(at.times, at.entities, gaps.T, strict=True):
        own = np.unique(log.time[(log.alarm == 1) & (log.device == device)])
        before, last = [-np.inf, -np.inf, *own[own <= time]][-2:]
        gap = last - before if before > -np.inf else np.inf
        assert_allclose(found, [time - last, gap, min([*own[own > time], np.inf]) - time])


def test_an_alarm_on_a_timer_of_its_own_is_expected_when_due():
    rng = np.random.default_rng(0)
    starts = quiet(rng, 900, 1).assign(period=np.exp(rng.uniform(4, 7, 900)).round())
    repeats = starts.loc[starts.index.repeat(rng.geometric(0.1, len(starts)))]
    log = repeats.assign(time=repeats.time + repeats.period * repeats.groupby(level=0).cumcount())
    model = fitted(pd.concat([quiet(rng, 2000), log.drop(columns="period")])).model

    def chance(period, age):
        past = pd.DataFrame({"time": 40 * DAY - period * np.arange(4), "alarm": 0, "device": 1})
        return model.chance_by(past, 0, 32, at=40 * DAY + age)[1]

    assert chance(200, 184) > 0.4  # one age, so only the timer tells the two apart
    assert chance(400, 184) < 0.1


def test_a_dead_flood_on_one_device_does_not_silence_the_others():
    log, _, fit = usual()
    flood = pd.DataFrame({"time": 30 * DAY + np.arange(5000), "alarm": 0, "device": 7})
    last = pd.DataFrame({"time": [30 * DAY + 5000], "alarm": 0, "device": 2})
    calm, flooded = (
        fit.model.chance_by(pd.concat([log, *rows]), 1, 60)[2] for rows in ([last], [flood, last])
    )
    assert flooded == pytest.approx(calm, abs=0.05)


def test_one_thing_gets_one_alert():
    live = LiveLog(usual()[2].model._hawkes, {2: 0.2}, 900.0)
    # The chance falls under the bar between the first rows. Then the site occurs, and time passes.
    rows = [(0, 0), (500, 0), (1000, 0), (2500, 2), (2600, 0), (2700, 0), (9000, 0)]
    alerts = [live.take(row, time, site, 4)[1] for row, (time, site) in enumerate(rows)]
    assert [[alert.cause[2] for alert in found] for found in alerts] == [
        [0], [], [], [], [4], [], [6],
    ]  # fmt: skip


def test_a_log_that_follows_the_model_is_not_corrected():
    links = [(0, 1, 0.02, 60, False), (1, 2, 0.02, 300, True)] * 20  # nearly Poisson broods
    hawkes = fitted(planted(4, links, kinds=3)[0]).model._hawkes
    assert hawkes.prior_events == 100
    assert not hawkes.horizons


def test_delays_are_pooled_only_if_links_share_them():
    rng, errors = np.random.default_rng(0), np.tile([0.03, 0.15], 15)
    shared, spread = np.log(rng.choice([3, 30, 300], 30)), rng.uniform(1, 6, 30)
    noise = errors * rng.normal(size=30)
    misses = np.log(pooled_rates(np.exp(shared + noise), errors)) - shared
    assert (misses**2).sum() < (noise**2).sum() / 4
    assert_allclose(pooled_rates(np.exp(spread + noise), errors), np.exp(spread + noise))


def test_forbidden_links_stay_out():
    assert (0, 1) not in pairs(fitted(usual()[0], forbidden=[(0, 1)]).links)


def test_a_model_saves_and_refuses_a_damaged_file(tmp_path):
    log, _, fit = usual()
    fit.model.save(tmp_path / "model.json")
    model = plait.load(tmp_path)
    assert model.why(log).equals(fit.why(log))
    assert model.chance_by(log, 3, 60).equals(fit.model.chance_by(log, 3, 60))
    document = json.loads((tmp_path / "model.json").read_text())
    document["model"]["edges"][0][0] = 99
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(plait.InputError, match="edges"):
        plait.load(tmp_path)


def test_new_sites_and_entities_are_taken():
    log = pd.DataFrame({"time": [0, 2, 3], "alarm": [0, 1, "new"], "device": "spare"})
    assert usual()[2].why(log).root.tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topology": [("a", "b")]}, "none is among"),
        ({"topology": [0, 1]}, "pairs"),
        ({"cuts": 1}, "for tables"),
        ({"alpha": 2}, "alpha"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(plait.InputError, match=message):
        plait.fit(plait.read_events(usual()[0], entity="device"), **options)


@pytest.mark.parametrize(("name", "least"), [("18V", 0.6), ("24V", 0.4)])
def test_real_logs_match_their_published_graphs(real_data, name, least):
    stem = f"{real_data}/logs/alarms_{name}"
    events = plait.read_events(f"{stem}.csv.gz", "start_timestamp", "alarm_id", "device_id")
    found = pairs(
        plait.fit(events, topology=f"{stem}.topology.csv" if name == "24V" else None).links
    )
    truth = pairs(pd.read_csv(f"{stem}.truth.csv"))
    assert 2 * len(found & truth) / (len(found) + len(truth)) >= least


def _crowds(rng, count, size, seconds, one_device):
    """Runs of alarms of all kinds, which nothing in the log has set off."""
    starts = quiet(rng, count).loc[np.arange(count).repeat(size)].reset_index(drop=True)
    rows = quiet(rng, len(starts), span=seconds)
    rows["time"] += starts.time
    return rows.assign(device=starts.device) if one_device else rows


@pytest.mark.parametrize(
    ("crowds", "most"),
    [((30, 60, 600, True), 0), ((10, 400, 900, False), 4)],
    ids=["floods", "storms"],
)
def test_crowds_of_alarms_seldom_add_a_link_beside_true_ones(crowds, most):
    """Busy spells alone let these storms add ten links to each log."""
    true, added = {link[:2] for link in LINKS}, 0
    for seed in range(4):
        extra = _crowds(np.random.default_rng(seed + 10), *crowds)
        found = pairs(fitted(pd.concat([planted(seed)[0], extra])).links)
        assert true <= found
        added += len(found - true)
    assert added <= most


def test_a_coarse_clock_does_not_credit_a_grandparent():
    log, _ = planted(0, [(0, 1, 0.6, 300, False), (1, 2, 0.6, 20, False)])
    assert pairs(fitted(log.assign(time=log.time // 60)).links) == {(0, 1), (1, 2)}


def test_a_stray_slow_term_does_not_decide_a_delay():
    delays = np.array([3.0, 8000.0])
    assert usual_delay(delays, np.array([82, 18]), 1) == 3
    assert usual_delay(delays, np.array([50, 50]), 1) == 4001.5
    assert usual_delay(np.array([0.0, 60.0]), np.array([90, 10]), 60) == 6
