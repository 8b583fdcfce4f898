"""The link test on data that breaks its model, and what it tells a reader."""

import numpy as np
import pandas as pd
import pytest
from nuisances import (
    NAMES,
    NUISANCES,
    TRUE,
    a_faint_cause_of_a_few,
    coins,
    delayed,
    followers,
    numbers,
    polled,
    remembered,
    shut,
    spells,
    statuses,
    sticky,
    swinging,
)
from planted import plant, uneven

import plait
from plait.data.tabulate import tabulate
from plait.learn import settings
from plait.learn.select.knowledge import knowledge_of
from plait.learn.select.links import confounding
from plait.learn.select.links.search import find_links


@pytest.fixture
def rng():
    return np.random.default_rng(1000)


def pairs(fit):
    return set(zip(fit.links.source, fit.links.target, strict=True))


def linked_pairs(data, alpha=0.05):
    """As `plait.fit` finds them, without the time that its forecaster takes."""
    table = tabulate(data, None, None)
    names = list(table.schema.sites)
    found = find_links(table, None, knowledge_of(names, ~table.schema.is_input), alpha)
    return {(names[link.source], names[link.target]) for link in found.links}


def test_no_nuisance_makes_links_or_hides_them():
    false, missed = {}, {}
    for name, make in NUISANCES.items():
        if make is a_faint_cause_of_a_few:  # which is only half told from links: see the next test
            continue
        empty, planted = (linked_pairs(make(np.random.default_rng(1000), k)) for k in (False, True))
        false[name], missed[name] = len(empty) + len(planted - TRUE), len(TRUE - planted)
    assert max(false.values()) <= 2, false
    assert sum(false.values()) <= 0.2 * 2 * len(false), false
    assert max(missed.values()) <= 1, missed
    assert sum(missed.values()) <= 3, missed


def test_a_faint_cause_shows_in_the_pooled_footprints_of_its_sites(monkeypatch):
    tables = [a_faint_cause_of_a_few(np.random.default_rng(s), True) for s in range(12)]
    pooled = list(map(linked_pairs, tables))
    monkeypatch.setattr(settings, "POOLED_FOOTPRINT", np.inf)
    apart = list(map(linked_pairs, tables))
    assert all(links >= TRUE for links in pooled)
    assert sum(len(links - TRUE) for links in pooled) < 0.6 * sum(len(a - TRUE) for a in apart)


def test_a_status_that_all_sites_have_at_once_hides_no_link(rng):
    table = statuses(rng, sticky(rng, 2500), True)
    closed = np.convolve(rng.random(2500) < 0.01, np.ones(12))[:2500] > 0
    table.loc[closed] = "closed"
    fit = plait.fit(table)
    assert pairs(fit) == TRUE
    assert "all sites are 'closed'" in fit.notes[0]
    assert fit.link_model.predict(table)["b"]["closed"][1:][closed[:-1]].min() > 0.85
    named = plait.fit(table, hidden={"hours": 2})
    assert ("hours", "h") in pairs(named)
    assert "hours" in named.link_model["h"].rule.parents


def test_sites_that_nearly_always_agree_are_not_taken_for_shut(rng):
    leader = np.cumsum(rng.random(3001) < 0.03) % 3
    table = pd.DataFrame({"a": leader[1:], "b": leader[:-1]}).map("xyz".__getitem__)
    assert linked_pairs(table) == {("a", "b")}


def test_footprints_are_not_pooled_without_links_both_ways(rng, monkeypatch):
    monkeypatch.delattr(confounding, "lasting_footprint")
    monkeypatch.setattr(settings, "CLEAR_LEAD", 99)  # so that every link is vague
    assert linked_pairs(numbers(rng.normal(size=(600, 8)), True, 0.5)) == TRUE


def running(rng):
    return statuses(rng, sticky(rng, 2500), True)


def levels(rng):
    return numbers(rng.normal(size=(2000, 8)), True, 0.6) + 10


def idling(rng):
    table = levels(rng)
    return table.mask(np.tile(spells(rng, 2000), (8, 1)).T, rng.normal(0, 0.1, table.shape))


def stragglers(rng):
    return running(rng).mask(spells(rng, 2500)[:, None] & (rng.random((2500, 8)) < 0.97), "off")


@pytest.mark.parametrize(
    ("make", "note"),
    [
        (lambda r: shut(r, running(r), "off"), "all sites are 'off'"),
        (lambda r: shut(r, running(r), "off", NAMES[:6]), "6 sites are 'off'"),
        (lambda r: shut(r, running(r), "off").mask(r.random((2500, 8)) < 0.15), "are 'off'"),
        (lambda r: shut(r, running(r), "off").apply(lambda c: c + c.name), "commonest pattern"),
        (stragglers, "nearly all sites are 'off'"),
        (lambda r: shut(r, levels(r), 0), "all sites are 0"),
        (lambda r: shut(r, levels(r), np.arange(8.0) - 9), "are in their commonest pattern"),
        (idling, "all sites are near their lowest"),
        (lambda r: NUISANCES["a_weekly_backlog"](r, True), "all sites are 0"),
    ],
)
def test_a_shutdown_hides_no_link_whatever_it_looks_like(rng, make, note):
    fit = plait.fit(make(rng))
    assert pairs(fit) == TRUE
    assert note in " ".join(fit.notes)


def test_what_brings_a_shutdown_keeps_its_links(rng):
    table, closed = running(rng), spells(rng, 2500)
    table.loc[closed] = "off"
    named = pairs(plait.fit(table.assign(holiday=closed), inputs="holiday"))
    assert named >= TRUE | {("holiday", site) for site in NAMES}
    mains = linked_pairs(table.assign(mains=np.where(np.roll(closed, -1), "off", "on")))
    assert mains >= {("mains", site) for site in NAMES}


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("a_few_pulses", "recurs every 300 steps"),
        ("pulses_far_apart", "recurs every 600 steps"),
        ("two_cycles_without_dates", "a cycle of 10.7 steps"),
        ("a_cycle_that_wanders", "a shared oscillation"),
        ("an_oscillating_cause_of_statuses", "a shared oscillation"),
        ("shared_jumps", "sudden shared changes"),
        ("dropouts_as_zeros", "zeros far from"),
    ],
)
def test_what_sites_share_without_dates_makes_no_links(name, note):
    fits = [plait.fit(NUISANCES[name](np.random.default_rng(seed), True)) for seed in range(4)]
    assert all(pairs(fit) >= TRUE and note in " ".join(fit.notes) for fit in fits)
    assert sum(len(pairs(fit) - TRUE) for fit in fits) <= 1


def test_the_skirts_of_a_broad_oscillation_make_no_links():
    false = 0
    for rng in map(np.random.default_rng, range(20, 24)):
        cause = 2 * delayed(rng, swinging(rng, 3000, 12, 0.93), 4)
        false += len(linked_pairs(followers(rng.normal(size=(3000, 8)), False) + cause))
    assert false <= 2


@pytest.mark.parametrize(("sites", "pull", "steps"), [(3, 0.62, 500), (5, 0.5, 2000)])
def test_a_loop_that_rings_by_itself_keeps_its_links(sites, pull, steps):
    matrix = 0.5 * np.eye(sites) + pull * np.roll(np.eye(sites), 1, 0)
    matrix[0, -1] *= -1
    for seed in range(4):
        values = np.random.default_rng(seed).normal(size=(steps, sites))
        for step in range(1, steps):
            values[step] += matrix @ values[step - 1]
        assert linked_pairs(pd.DataFrame(values)) >= {(k, (k + 1) % sites) for k in range(sites)}


def test_shocks_that_walks_share_are_not_called_jumps():
    for rng in map(np.random.default_rng, range(600, 606)):
        assert "sudden" not in " ".join(
            plait.fit(NUISANCES["walks_with_shared_shocks"](rng, 0)).notes
        )


def test_zeros_that_act_on_another_site_are_not_dropouts(rng):
    table, off = followers(rng.normal(size=(3000, 8)), False) + 20, spells(rng, 3000)
    table.loc[off, "a"] = 0
    table["b"] -= 2 * np.roll(off, 1)
    fit = plait.fit(table)
    assert pairs(fit) == {("a", "b")}
    assert "zeros far from" not in " ".join(fit.notes)


def test_sites_that_are_all_busy_at_once_are_not_said_to_rest(rng):
    table = running(rng)
    table.loc[spells(rng, 2500)] = "on"
    notes = " ".join(plait.fit(table.apply(lambda column: column + column.name)).notes)
    assert "commonest pattern" in notes and "rest" not in notes


@pytest.mark.parametrize(
    "effect", [lambda x, noise: x**2 + noise, lambda x, _: np.where(abs(x) < 0.7, "in", "out")]
)
def test_a_u_shaped_effect_is_measured_on_ranges_that_show_it(rng, effect, tmp_path):
    table = pd.DataFrame(rng.normal(size=(1500, 4)), columns=list("xyuv"))
    table["y"] = effect(np.roll(table.x, 1), table.y)
    (halves,) = (fit := plait.fit(table)).links.itertuples()
    (thirds,) = plait.fit(table, cuts={"x": [-0.7, 0.7]}).links.itertuples()
    assert halves[1:4] == thirds[1:4] == ("x", "y", 1)
    assert halves.p_value < 1e-10
    # Without those cuts, a step is read as the V that is nearest to it.
    assert 0.3 < halves.strength < thirds.strength + 0.05
    low, middle, high = fit.effects()[1::2].itertuples()
    assert " to " in middle.source_status and middle.high < 0 < min(low.low, high.low)
    assert any(f"After x is {row.source_status}," in fit.finding()[1] for row in (low, high))
    assert fit.link_model["y"].rule.links["x"][0] < 0.1  # all that its halves show
    plait.write_report(fit, table, tmp_path / "report.html")


def test_a_u_about_a_shared_cycle_keeps_its_strength(rng):
    table = pd.DataFrame(rng.normal(size=(2400, 4)), columns=list("xyuv"))
    table["y"] += np.roll(table.x, 1) ** 2
    (plain,) = plait.fit(table).links.itertuples()
    table[["x", "u", "v"]] += 3 * np.sin(np.arange(2400) * np.pi / 12)[:, None]
    (seasonal,) = plait.fit(table).links.itertuples()
    assert seasonal.strength == pytest.approx(plain.strength, abs=0.05)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_cut_that_only_parts_shut_from_running_leaves_a_link_its_strength(rng, noise):
    table, closed = levels(rng), np.convolve(rng.random(2000) < 0.03, np.ones(12))[:2000] > 0
    fit = plait.fit(table.mask(np.tile(closed, (8, 1)).T, rng.normal(0, noise, table.shape)))
    assert fit.model["a"].cuts[0] < table.a.min()
    found, truth = (
        one.links.query("lag == 1").set_index(["source", "target"]).strength.to_dict()
        for one in (fit, plait.fit(table))
    )
    assert found == pytest.approx(truth, abs=0.04) and min(truth.values()) > 0.1
    (status,) = set(fit.effects().query("target == 'b'").target_status[1::2])
    assert float(status.removeprefix("above ")) == pytest.approx(table.b.median(), abs=0.1)
    assert np.isfinite(fit.link_model.log_likelihood(table))


def test_a_rare_status_that_was_asked_for_is_still_measured_beside_a_shutdown(rng):
    table = levels(rng)
    fit = plait.fit(shut(rng, table, 0), cuts=float(table.b.quantile(0.95)))
    assert set(fit.effects().target_status) == {0, 1}


def volatile(rng):
    """Three sites' levels follow the others' volatility, as traded volumes do."""
    scale, noise = (
        np.exp(remembered(rng.normal(0, 0.15, (3000, 1)), 0.97)),
        rng.normal(size=(3000, 8)),
    )
    return pd.DataFrame(np.where(np.arange(8) < 5, noise * scale, noise + 2 * scale))


def led_in_variance(rng):
    values = rng.normal(size=(3000, 4))
    values[1:, 1] *= 0.3 + abs(values[:-1, 0])
    return pd.DataFrame(values)


def self_bending(rng):
    values = rng.normal(size=(3000, 8)) + rng.normal(size=(3000, 1))
    for step in range(1, 3000):
        values[step] += 0.7 * abs(values[step - 1]) - 0.8
    return pd.DataFrame(values)


@pytest.mark.parametrize("make", [volatile, led_in_variance, self_bending])
def test_a_bend_makes_no_link_of_variance_or_of_a_targets_own_past(make):
    assert sum(len(linked_pairs(make(np.random.default_rng(seed)))) for seed in range(4)) <= 1


@pytest.mark.parametrize("carried", [False, True])
@pytest.mark.parametrize("every", [2, 4, np.array([1, 4, 3, 1, 2, 5, 1, 2])])
def test_the_order_of_polling_makes_no_links(rng, every, carried):
    shocks = rng.normal(size=(8, 4000)) + rng.normal(size=4000)
    memories = np.linspace(0.3, 0.95, 8)  # the slower to forget a shock seems to follow
    table = pd.DataFrame(dict(zip(NAMES, map(remembered, shocks, memories), strict=True)))
    table = polled(rng, table, every)
    assert len(linked_pairs(table.ffill() if carried else table)) <= 1


@pytest.mark.parametrize("carried", [False, True])
def test_links_show_between_sites_that_are_polled_at_different_rates(rng, carried):
    table = polled(rng, followers(rng.normal(size=(4000, 8)), True), np.array([2, 5, 4, 3] * 2))
    fit = plait.fit(table.ffill() if carried else table)
    assert pairs(fit) == TRUE and fit.links.lag.tolist() == [1, 1]
    assert ("filled in" in " ".join(fit.notes)) == carried


def test_values_that_were_interpolated_make_no_links():
    false = 0
    for rng in map(np.random.default_rng, range(4)):
        table = followers(rng.normal(size=(3000, 8)) + rng.normal(size=(3000, 1)), False)
        false += len(linked_pairs(polled(rng, table, rng.integers(1, 6, 8)).interpolate()))
    assert false <= 2


def test_sensors_that_are_read_in_turn_only_move_together(rng):
    readings = remembered(rng.normal(size=(4000, 1)), 0.9) + rng.normal(size=(4000, 2))
    table = pd.DataFrame(readings, columns=["a", "b"]).where(np.arange(4000)[:, None] % 3 == [0, 1])
    fit = plait.fit(table)
    assert fit.links.empty
    assert fit.together[["a", "b"]].values.tolist() == [["a", "b"]]
    assert fit.together.correlation.item() > 0.2


def test_alpha_bounds_the_chance_of_any_link_in_noise():
    tables = [sticky(np.random.default_rng(seed), 400, 4, 0.2) for seed in range(60)]
    strict, loose = ([bool(linked_pairs(t, alpha)) for t in tables] for alpha in (0.05, 0.6))
    assert sum(strict) <= 4
    assert 8 <= sum(loose) <= 36


@pytest.mark.parametrize("alpha", [0, 1.0, 5, "0.05", np.nan])
def test_alpha_must_be_a_rate(rng, alpha):
    with pytest.raises(plait.InputError, match="alpha must be a probability"):
        plait.fit(sticky(rng, 100), alpha=alpha)


@pytest.mark.parametrize("holes", [0, 0.3])
def test_a_symmetric_ring_keeps_its_links(rng, holes):
    table = plait.InfluenceModel.ring(12, [[0.9, 0.1], [0.1, 0.9]]).simulate(2000)
    assert len(linked_pairs(table.mask(rng.random(table.shape) < holes))) == 24


def test_mutual_links_are_not_put_down_to_polling_when_cells_are_missing_at_random(rng):
    table = plait.InfluenceModel.ring(12, [[0.9, 0.1], [0.1, 0.9]]).simulate(3000)
    ring = {(site, (site + side) % 12) for site in range(12) for side in (-1, 1)}
    assert linked_pairs(table.mask(rng.random(table.shape) < 0.55)) >= ring


def test_pairs_that_move_together_are_listed_and_a_chain_is_not_closed(rng):
    table = numbers(rng.normal(size=(3000, 8)), False, 0.6)
    table["b"] += table["a"]
    table["c"] -= table["b"]
    fit = plait.fit(table)
    assert fit.links.empty
    assert fit.together[["a", "b"]].values.tolist() == [["b", "c"], ["a", "b"]]
    assert fit.together.correlation.tolist() == pytest.approx(
        [-((2 / 3) ** 0.5), 0.5**0.5], abs=0.03
    )
    assert "b against c, a with b" in " ".join(fit.finding())


def test_an_effect_is_what_the_source_adds_and_not_what_the_calendar_does(rng):
    hours = pd.date_range("2024-01-01", periods=12_000, freq="h")
    table = coins(rng, 2.5 * np.sin(hours.hour.to_numpy() * np.pi / 12)[:, None], True, hours)
    fit = plait.fit(table[["a", "b", "e"]])
    effects = fit.effects().set_index(["source_status", "target_status"])
    assert effects.change.tolist() == pytest.approx([0.25, -0.25, -0.25, 0.25], abs=0.03)
    assert effects.loc[("on", "on"), "low"] < 0.25 < effects.loc[("on", "on"), "high"]
    assert "the hour of the day" in " ".join(fit.notes)


def test_effects_compare_a_status_with_the_others_as_often_as_they_occur(rng):
    source = rng.choice(3, 30_000, p=[0.6, 0.3, 0.1])
    target = rng.random(30_000) < np.array([0.2, 0.5, 0.9])[np.roll(source, 1)]
    effects = plait.fit(np.c_[source, target]).effects().query("target_status == 1")
    assert effects.change.tolist() == pytest.approx([-0.4, 0.2, 0.6], abs=0.02)


def test_a_link_that_silences_says_so_in_the_tables_units(rng):
    talks = rng.random((3000, 2)) < 0.3
    talks[3:, 1] &= ~talks[:-3, 0]
    times = pd.date_range("2024-01-01", periods=3000, freq="40min")
    fit = plait.fit(pd.DataFrame(np.where(talks, "talks", "silent"), times, ["A", "B"]))
    assert fit.links.lag.tolist() == [3]
    assert "A leads B by 2 hours" in fit.finding()[1]
    assert "After A is “talks”, B is " in fit.finding()[1]
    assert "less likely to be “talks”" in fit.finding()[1]
    assert "kept up to 2 hours" in fit.notes[-1]


def test_the_link_model_has_the_links_with_their_strengths(rng, tmp_path):
    planted = plant(rng, 5, [2, 3], parents=2, matrix=uneven, lags=2)
    codes = planted.table(6000, rng)
    fit = plait.fit(codes)
    strengths = {}
    for target in range(5):
        for parent, (weight, matrix) in fit.link_model[target].rule.links.items():
            source, lag = parent if isinstance(parent, tuple) else (parent, 1)
            strengths[source, target, lag] = weight * (1 - matrix.min(0).sum())
    listed = fit.links.set_index(["source", "target", "lag"]).strength.to_dict()
    assert {k: v for k, v in strengths.items() if k[0] != k[1]} == pytest.approx(listed, abs=1e-6)
    fresh = planted.table(6000, rng)
    assert (
        fit.link_model.log_likelihood(fresh) > fit.model.log_likelihood(fresh) - 0.01 * fresh.size
    )
    fit.link_model.save(tmp_path / "links.json")
    assert plait.load(tmp_path / "links.json").sites == fit.link_model.sites


def test_numbers_are_read_as_numbers_and_curves_are_found(rng):
    x = rng.normal(size=(2500, 4))
    x[1:, 1] += 0.12 * x[:-1, 0]
    x[1:, 3] += 0.5 * (np.abs(x[:-1, 2]) > 1)
    fit = plait.fit(pd.DataFrame(x, columns=list("abcd")), cuts={"c": [-1, 1]})
    assert pairs(fit) == TRUE


def test_an_idle_input_is_named_and_a_trending_one_gets_no_link(rng):
    table = coins(
        rng, np.sin(np.arange(3000) / 300)[:, None] + np.linspace(-1, 1, 3000)[:, None], False
    )
    heat = rng.normal(size=3000)
    table = table[["a", "b", "c"]].assign(heat=heat, price=remembered(rng.normal(size=3000), 1))
    table["a"] = np.where(rng.random(3000) < 0.2, np.where(heat > 0, "on", "off"), table["a"])
    fit = plait.fit(table, inputs=["heat", "price"])
    assert pairs(fit) == {("heat", "a")}
    assert "This input was tested, and no effect was found: price." in fit.finding()
    assert fit.link_model.log_likelihood(table) < 0


def test_a_numeric_input_that_is_measured_only_between_visits_gets_no_link(rng):
    table = statuses(rng, sticky(rng, 600, rate=0.1), False)[["a", "b"]]
    visits = pd.Series(np.arange(600) % 3 == 0)
    table = table.where(visits, axis=0).assign(heat=np.where(visits, np.nan, rng.normal(size=600)))
    assert plait.fit(table, inputs="heat").links.empty


def test_a_trait_is_tested_once_for_each_sequence(rng):
    people = []
    for tall, lucky, level in zip(*rng.random((2, 200)) < 0.5, rng.normal(size=200), strict=True):
        person = coins(rng, np.full((30, 1), level + 1.5 * tall), False)[["a", "b"]]
        people.append(person.assign(tall=tall, lucky=lucky))
    fit = plait.fit(people, inputs=["tall", "lucky"])
    assert pairs(fit) == {("tall", "a"), ("tall", "b")}
    assert "tall bears on a" in (finding := " ".join(fit.finding())) and "leads" not in finding


def test_a_running_total_is_linked_by_its_increases(rng):
    sales = rng.poisson(20, (1500, 2))
    sales[1:, 1] += rng.binomial(sales[:-1, 0], 0.4)
    fit = plait.fit(pd.DataFrame(sales.cumsum(0), columns=["a", "b"]))
    assert fit.links[["source", "target", "lag"]].values.tolist() == [["a", "b", 1]]


def test_the_leader_has_the_most_net_strength_and_not_the_most_links(rng):
    codes = rng.integers(2, size=(6000, 6))
    for source, target, share in (0, 1, 0.7), (2, 3, 0.12), (2, 4, 0.12), (2, 5, 0.12):
        codes[1:, target] = np.where(
            rng.random(5999) < share, codes[:-1, source], codes[1:, target]
        )
    assert any(line.startswith("0 leads the most") for line in plait.fit(codes).finding())


def test_the_report_shows_directions_and_who_moves_together(rng, tmp_path):
    table = statuses(rng, sticky(rng, 2000, rate=0.3), True)
    table["f"] = table["e"].where(rng.random(2000) < 0.5, table["f"])
    plait.write_report(plait.fit(table), table, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "points more likely" in page
    assert "Who only moves together" in page


COIN = plait.Site(2, plait.Table([], [0.5, 0.5]))
SAME, FLIP = np.array([[0.9, 0.1], [0.1, 0.9]]), np.array([[0.1, 0.9], [0.9, 0.1]])
COPY = {name: plait.Table([name], SAME) for name in "ab"}


@pytest.mark.parametrize(
    ("rule", "strengths"),
    [
        (plait.Table(["a", "b", "z"], np.stack([[SAME, FLIP]] * 2, 2)), {"a": 0.8, "b": 0.8}),
        (plait.Switch("z", {0: COPY["a"], 1: COPY["b"]}), {"a": 0.4, "b": 0.4, "z": 0.4}),
        (plait.Logistic([0, 0], {"a": np.log(SAME), "b": np.zeros((2, 2))}), {"a": 0.8}),
    ],
)
@pytest.mark.parametrize("holes", [0, 0.15])
def test_a_refit_lists_the_links_of_its_own_rule(rng, rule, strengths, holes):
    model = plait.Network({"a": COIN, "b": COIN, "z": COIN, "c": plait.Site(2, rule)})
    table = model.simulate(4000)
    links = model.fit(table.mask(rng.random(table.shape) < holes)).links
    assert links.set_index("source").strength.to_dict() == pytest.approx(strengths, abs=0.05)
    assert ((links.high - links.low).between(0.01, 0.2) & (links.p_value < 1e-6)).all()


@pytest.mark.parametrize("slow", ["season", "walk"])
def test_a_slope_is_not_stretched_over_the_sources_slow_swing(rng, slow):
    news, days = rng.normal(size=3000), pd.date_range("2010-01-01", periods=3000)
    season = 10 * np.sin(np.arange(3000) * 2 * np.pi / 365.25)
    heat = news + season if slow == "season" else news.cumsum()
    wind = rng.normal(size=3000) + 0.2 * np.roll(news, 1)
    fit = plait.fit(
        pd.DataFrame({"heat": heat, "wind": wind, "light": season + rng.normal(size=3000)}, days)
    )
    rose = np.roll(news, 1) > 0
    contrast = np.mean(wind[rose] > 0) - np.mean(wind[~rose] > 0)
    assert fit.links.query("target == 'wind'").strength.sum() == pytest.approx(contrast, abs=0.05)
    assert ("After heat is rising" in " ".join(fit._about_links())) == (slow == "walk")


def test_a_link_shows_though_most_rows_are_absent(rng):
    table = statuses(rng, sticky(rng, 4000, rate=0.2), True, copy=0.6)
    table[rng.random(4000) < 0.72] = None
    fit = plait.fit(table)
    assert pairs(fit) == TRUE
    assert fit.together.empty


def test_an_oscillation_among_many_sites_makes_no_links():
    rng = np.random.default_rng(5)
    phase = np.cumsum(rng.normal(2 * np.pi / 12, 0.15, 2000))
    table = 1.5 * np.cos(phase[:, None] + rng.uniform(0, 2 * np.pi, 24))
    table += rng.normal(size=table.shape)
    table[1:, 1] += 0.5 * table[:-1, 0]
    fit = plait.fit(table)
    assert any("a shared oscillation" in note for note in fit.notes)
    assert (0, 1) in zip(fit.links.source, fit.links.target, strict=True) and len(fit.links) <= 2
