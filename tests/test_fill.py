"""Filling a table's holes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import plait
from plait.api.filling import learn_fill
from plait.data.columns import default_cut
from plait.learn.select.impute import draft
from plait.learn.select.impute.holes import deal_folds
from plait.learn.select.impute.scores import choose_transform


def echoes(rng, steps, sites, fidelity=0.9):
    """Noisy copies of one fair coin that is tossed afresh at every step."""
    return rng.integers(2, size=(steps, 1)) ^ (rng.random((steps, sites)) > fidelity)


def best_beliefs(holed, fidelity=0.9):
    """The true P(cell is 1) in a table of echoes."""
    odds = (fidelity / (1 - fidelity)) ** ((holed == 1).sum(1) - (holed == 0).sum(1))
    return ((odds * fidelity + 1 - fidelity) / (odds + 1))[:, None].repeat(holed.shape[1], 1)


def hide(codes, share, rng):
    holes = (rng.random(codes.shape) < share) & (codes >= 0)
    return np.where(holes, -1, codes), holes


def log_loss(beliefs, codes, holes):
    return -np.log(beliefs[holes][np.arange(holes.sum()), codes[holes]]).mean()


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_holes_hear_from_their_own_step_and_are_calibrated(share):
    rng = np.random.default_rng(0)
    codes = echoes(rng, 3000, 5)
    holed, holes = hide(codes, share, rng)
    filled = learn_fill(holed)
    beliefs = filled.beliefs.to_numpy()
    np.testing.assert_allclose(beliefs[~holes], np.eye(2)[codes[~holes]], atol=1e-12)
    assert np.abs(beliefs[..., 1] - best_beliefs(holed))[holes].mean() < 0.06
    right = np.where(beliefs.argmax(2), best_beliefs(holed), 1 - best_beliefs(holed))[holes]
    assert beliefs[holes].max(1).mean() == pytest.approx(right.mean(), abs=0.025)
    assert filled.score.log_loss == pytest.approx(log_loss(beliefs, codes, holes), abs=0.08)
    assert filled.score.baseline_log_loss == pytest.approx(np.log(2), abs=0.01)
    assert filled.score.accuracy > 0.8 > filled.score.baseline_accuracy


def test_holes_hear_from_the_steps_around_them():
    rng = np.random.default_rng(1)
    codes = (rng.random((1000, 1)) < 0.05).cumsum(0) % 2
    holed, holes = hide(codes, 0.2, rng)
    assert log_loss(plait.fill(holed).to_numpy(), codes, holes) < 0.15


def test_a_long_outage_is_filled_from_the_other_sites():
    codes = echoes(np.random.default_rng(2), 1000, 4)
    holed = codes.copy()
    holed[300:800, 0] = -1
    assert log_loss(plait.fill(holed).to_numpy(), codes, holed < 0) < 0.45


def test_the_first_rows_of_a_panel_hear_from_their_own_step():
    rng = np.random.default_rng(3)
    codes = echoes(rng, 1200, 4)
    holed, holes = hide(codes, 0.1, rng)
    for length in (1, 2):
        beliefs = np.concatenate(
            [b.to_numpy() for b in plait.fill(np.split(holed, 1200 // length))]
        )
        assert np.abs(beliefs[..., 1] - best_beliefs(holed))[holes].mean() < 0.07


def test_labels_rows_and_cuts_are_kept():
    rng = np.random.default_rng(4)
    amounts = rng.normal(size=200)
    table = pd.DataFrame({"amount": amounts, "sign": np.where(amounts > 0, "up", "down")})
    table.index = pd.date_range("2020", periods=200)
    truth, table.iloc[::9, 1] = table.sign.copy(), None
    filled = plait.fill(table, cuts=0).most_likely()
    assert filled.index.equals(table.index)
    assert filled.sign.tolist() == truth.tolist()


def test_the_seed_decides_everything():
    holed, _ = hide(echoes(np.random.default_rng(5), 300, 4), 0.2, np.random.default_rng(5))
    first, again, other = (plait.fill(holed, seed=seed).to_numpy() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_tiny_tables_are_filled_without_a_score(steps):
    table = pd.DataFrame({"a": [*"xyxyx"], "b": ["p", None, "q", "p", None], "none": np.nan})
    filled = learn_fill(table[:steps])
    assert filled.score is None
    np.testing.assert_allclose(filled.beliefs.to_numpy().sum(2), 1)


def test_rain_is_filled_better_than_by_regression_on_the_same_day(real_data):
    rain = pd.read_csv(real_data / "series" / "us_rain.csv", index_col=0)
    codes = np.where(rain.isna(), -1, rain > 0)
    holed, holes = hide(codes, 0.1, np.random.default_rng(1))
    assert log_loss(plait.fill(holed).to_numpy(), codes, holes) < 0.405  # scikit-learn's, tuned


def wandering(rng, steps, sites, persistence):
    values = rng.normal(size=(steps, sites)) * np.sqrt(1 - persistence**2)
    for step in range(1, steps):
        values[step] += persistence * values[step - 1]
    return values


def outages(shape, length, rng):
    holes = np.zeros(shape, bool)
    for column in holes.T:
        for first in rng.integers(shape[0] - length, size=shape[0] // length // 8):
            column[first : first + length] = True
    return holes


@pytest.mark.parametrize("length", [1, 30])
def test_numbers_beat_a_straight_line_and_their_intervals_cover(length):
    rng = np.random.default_rng(0)
    levels = 2 * wandering(rng, 2000, 1, 0.9) + wandering(rng, 2000, 4, 0.9)
    truth = pd.DataFrame(np.exp(levels / 3 + rng.standard_t(3, levels.shape) / 20)).round(3)
    holes = outages(truth.shape, length, rng)
    holed = truth.mask(holes)
    filled = plait.fill(holed)
    table, intervals = filled.to_table(), filled.intervals()
    assert table.mask(holes).equals(holed)
    assert table.equals(table.round(3))
    errors = (table - truth).abs().where(holes).mean()
    line = (holed.interpolate(limit_direction="both") - truth).abs().where(holes).mean()
    assert errors.mean() < 0.8 * line.mean()
    assert np.mean(list(filled.score.errors.values())) == pytest.approx(errors.mean(), rel=0.3)
    low, high = (intervals.xs(bound, axis=1, level=1).to_numpy() for bound in ("low", "high"))
    assert (np.isnan(low) == ~holes).all()
    assert ((low <= truth) & (truth <= high)).to_numpy()[holes].mean() == pytest.approx(
        0.9, abs=0.05
    )


def test_the_score_is_of_holes_as_long_as_the_real_ones():
    rng = np.random.default_rng(1)
    codes = (rng.random((4000, 3)) < 0.03).cumsum(0) % 2
    holes = outages(codes.shape, 60, rng)
    filled = plait.fill(np.where(holes, -1, codes))
    assert filled.score.log_loss > 0.45  # scattered cells would score 0.06
    assert log_loss(filled.to_numpy(), codes, holes) == pytest.approx(
        filled.score.log_loss, abs=0.1
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_late_start_of_a_slow_unrelated_column_is_not_guessed(seed):
    rng = np.random.default_rng(seed)
    codes = (wandering(rng, 3000, 12, 0.99) + 0.5 * rng.normal(size=(3000, 12)) > 0).astype(int)
    late = (np.arange(3000)[:, None] < 2700) & (np.arange(12) < 4)
    filled = plait.fill(pd.DataFrame(codes).mask(late))
    assert log_loss(filled.to_numpy(), codes, late) < 0.78  # a coin scores 0.69
    assert filled.score.log_loss > 0.55


def test_a_late_start_keeps_the_rate_of_a_fast_column_among_drifting_ones():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(3000, 4)).cumsum(0))
    table["rare"] = pd.Series(rng.random(3000) < 0.08).astype(float)[2500:]
    assert plait.fill(table)["rare"][1][:2500].mean() == pytest.approx(0.08, abs=0.04)


def test_a_status_is_read_off_a_number_whatever_its_cut():
    rng = np.random.default_rng(0)
    light = np.where(rng.random(2000) < 0.6, 0, rng.uniform(0, 800, 2000))
    truth = pd.DataFrame({"light": light, "occupied": np.where(light > 365, "yes", "no")})
    holed = truth.assign(occupied=truth.occupied.mask(rng.random(2000) < 0.2))
    assert (plait.fill(holed).to_table().occupied != truth.occupied).sum() <= 2


def test_the_calendar_fills_a_lone_column():
    rng = np.random.default_rng(0)
    times = pd.date_range("2024", periods=1500, freq="h")
    truth = pd.Series(
        5.0 * ((times.hour >= 9) & (times.hour < 17) & (times.day_of_week < 5)), times
    )
    holes = outages((1500, 1), 40, rng)[:, 0]
    table = plait.fill((truth + rng.normal(0, 0.3, 1500)).mask(holes)).to_table()
    assert (table[0] - truth)[holes].abs().mean() < 0.5


def test_the_table_comes_back_as_it_was_given():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "date": pd.date_range("2024", periods=90),
            "count": pd.array(rng.poisson(40, 90), "Int64"),
            "rain": (rng.exponential(size=90) * (rng.random(90) < 0.3)).round(1).astype("float32"),
            "meter": rng.uniform(1, 9, 90).cumsum().round(2),
            "kind": pd.Categorical(rng.choice(["b", "a"], 90), ["b", "a"], ordered=True),
            "open": pd.array(rng.random(90) < 0.5, "boolean"),
            "price": rng.normal(size=90),
        }
    ).drop(index=[20, 21])
    holes = (rng.random(table.shape) < 0.2) & (table.columns != "date")
    holed = table.mask(holes)
    filled = plait.fill(holed, inputs="price").to_table()
    pd.testing.assert_frame_equal(filled.mask(holes), holed)
    assert filled.price.equals(holed.price)
    assert filled.drop(columns="price").notna().all(axis=None)
    assert filled.meter.is_monotonic_increasing
    assert filled.rain.min() == 0 == filled.rain[holed.rain.isna()].median()


def test_the_dead_stay_dead_and_traits_never_change():
    rng, panel = np.random.default_rng(0), []
    for person in range(150):
        life = rng.choice(["well", "ill"], rng.integers(3, 9)).tolist() + ["dead"] * (person % 2)
        panel.append(pd.DataFrame({"state": life, "sex": "fm"[person % 3 > 0], "x": rng.normal()}))
    panel[1] = panel[1].reindex(range(12))
    panel[3].loc[1, ["state", "sex"]] = None
    panel[5][["sex", "x"]] = [None, np.nan]
    filled = plait.fill(panel)
    tables = filled.to_table()
    assert (filled[1]["state"]["dead"].iloc[-3:] == 1).all()
    assert filled[3]["state"]["dead"][1] == 0
    assert tables[3].sex.tolist() == ["f"] * len(panel[3])
    assert tables[5][["sex", "x"]].nunique().tolist() == [1, 1]
    assert 0.1 < filled[5]["sex"]["f"][0] < 0.7


def test_only_a_table_without_holes_is_exact():
    codes = echoes(np.random.default_rng(0), 200, 3)
    assert plait.fill(codes).exact
    codes[0, 1] = -1
    assert plait.fill(codes).approximate == (1,)


def test_an_executor_and_a_pickle_change_nothing():
    rng = np.random.default_rng(0)
    parts = np.split(np.where(rng.random((200, 3)) < 0.1, np.nan, wandering(rng, 200, 3, 0.8)), 2)
    with ThreadPoolExecutor(2) as executor:
        shared = pickle.loads(pickle.dumps(plait.fill(parts, lags=3, executor=executor)))
    np.testing.assert_array_equal(shared.to_table(), plait.fill(parts, lags=3).to_table())
    with pytest.raises(plait.InputError, match="at most 24"):
        plait.fill(parts, lags=100)


def test_the_model_beside_the_fill_is_that_of_fit():
    holed, _ = hide(echoes(np.random.default_rng(0), 200, 3), 0.1, np.random.default_rng(1))
    expected = plait.fit(holed).model.log_likelihood(holed)
    result = learn_fill(holed)
    assert result.model.log_likelihood(holed) == result.beliefs.log_likelihood == expected


def test_a_default_cut_finds_the_gap_between_two_levels():
    rng = np.random.default_rng(0)
    light = np.r_[np.zeros(1200), rng.exponential(70, 300), rng.normal(480, 40, 450), 1500]
    assert 200 < default_cut(light)[0] < 380
    assert default_cut(np.r_[np.zeros(1200), rng.exponential(size=800).round(1)])[0] == 0
    assert default_cut(np.r_[np.zeros(1200), rng.normal(50, 5, 800)])[0] == 0
    for values in rng.normal(size=5000).round(1), rng.lognormal(size=300), rng.random(100):
        assert default_cut(values)[1] == "the median"


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_is_followed_through_a_long_hole_while_slow_columns_mislead(seed):
    rng = np.random.default_rng(seed)
    occupied = (np.arange(4000) + rng.integers(700)) % 700 < 230
    slow = 3 * wandering(rng, 4000, 3, 0.999) + np.convolve(occupied, np.ones(50) / 50)[:4000, None]
    light = np.where(occupied, rng.uniform(400, 600, 4000), 300 * rng.random(4000) ** 4)
    table = pd.DataFrame(slow).assign(light=light, occupied=pd.Series(occupied * 1.0)[2400:])
    assert plait.fill(table)["occupied"].to_numpy()[range(2400), occupied[:2400] * 1].mean() > 0.97


def test_a_late_start_follows_an_exact_relation_out_of_its_known_range():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 3)).cumsum(0) + np.linspace(-150, 0, 2000)[:, None])
    spread = table[0] + table[1] - table[2] / 2 + rng.normal(0, 0.3, 2000)
    filled = plait.fill(table.assign(spread=spread[1600:]))
    assert (filled.to_table().spread - spread)[:1600].abs().mean() < spread.std() / 20


@pytest.mark.parametrize(("columns", "least"), [(1, 0.8), (6, 0.85)])
def test_the_intervals_of_late_random_walks_cover(columns, least):
    rng, covered = np.random.default_rng(0), []
    for _ in range(20):
        truth = pd.DataFrame(rng.normal(size=(600, columns)).cumsum(0) - 500)  # never near 0
        late = truth.pop(0)
        bounds = plait.fill(truth.assign(late=late[480:])).intervals()["late"]
        covered.append(late.between(bounds.low, bounds.high)[:480].mean())
    assert least < np.mean(covered) < 0.98


@pytest.mark.parametrize("seed", range(3))
def test_late_rain_among_drifting_columns_keeps_its_rate_and_its_size(seed):
    rng = np.random.default_rng(seed)
    rain = pd.Series(rng.exponential(size=3000) * (wandering(rng, 3000, 1, 0.8)[:, 0] > 0.6))
    filled = plait.fill(pd.DataFrame(rng.normal(size=(3000, 3)).cumsum(0)).assign(rain=rain[2700:]))
    assert filled["rain"][1][:2700].mean() == pytest.approx((rain[2700:] > 0).mean(), abs=0.05)
    assert filled.intervals()["rain"].high.max() < 20 * rain.max()


def test_a_tangled_function_of_the_other_columns_is_filled_from_analogues():
    rng = np.random.default_rng(0)
    phase = rng.uniform(0.1, 0.5, 3000).cumsum()
    table = pd.DataFrame({"x": np.cos(phase), "y": np.sin(phase), "z": np.sin(7 * phase)})
    table += rng.normal(0, 0.01, table.shape)
    hidden = np.arange(3000) % 300 < 40
    filled = plait.fill(table.assign(z=table.z.mask(hidden))).to_table()
    assert (filled.z - table.z)[hidden].abs().mean() < 0.18  # 0.29 without analogues


def drifting(rng, steps, persistence=0.95):
    return lfilter([(1 - persistence**2) ** 0.5], [1, -persistence], rng.normal(size=steps))


def refilled(table, hidden):
    """The first column's hidden numbers as they are filled, and their intervals' coverage."""
    truth = table.iloc[:, 0]
    filled = plait.fill(table.assign(**{truth.name: truth.mask(hidden)}))
    low, high = filled.intervals()[truth.name].to_numpy().T
    return filled.to_table()[truth.name][hidden], truth.between(low, high)[hidden].mean()


@pytest.mark.parametrize("glitches", [[1e4], [1e9, 1e5], [-9.9e37, 3e6, 3e6]])
@pytest.mark.parametrize("column", ["a", "b"])
def test_a_glitch_does_not_spoil_the_other_cells(glitches, column):
    rng, hidden = np.random.default_rng(0), np.arange(1000) % 10 == 3
    table = pd.DataFrame({"a": rng.normal(size=1000)})
    table["b"] = table.a + rng.normal(0, 0.1, 1000)
    table.loc[[200, 500, 800][: len(glitches)], column] = glitches
    found, coverage = refilled(table, hidden)
    assert (found - table.a).abs().mean() < 0.12 and coverage > 0.8


def test_a_rare_high_level_is_no_glitch():
    rng, steps = np.random.default_rng(0), np.arange(2000)
    on = steps % 500 > 470
    table = pd.DataFrame({"a": np.where(on, 1000 + 20 * drifting(rng, 2000), rng.random(2000))})
    found, _ = refilled(table, steps % 10 == 5)
    assert (found - table.a).abs().max() < 50


@pytest.mark.parametrize("start, turn", [(0, 360), (-180, 360), (-np.pi, 2 * np.pi)])
def test_a_direction_is_filled_across_north(start, turn):
    rng, hidden = np.random.default_rng(0), np.arange(1500) % 25 > 21
    table = pd.DataFrame({"wind": start + 0.2 * drifting(rng, 1500, 0.99) % 1 * turn})
    found, coverage = refilled(table, hidden)
    misses = ((found - table.wind) / turn + 0.5) % 1 - 0.5
    assert misses.abs().max() < 0.15 and 0.8 < coverage < 0.98
    assert found.between(start, start + turn).all()


def test_a_level_that_switches_is_no_direction():
    rng = np.random.default_rng(0)
    power = np.where(drifting(rng, 1000) > 0, rng.uniform(340, 355, 1000), rng.uniform(0, 9, 1000))
    assert not choose_transform(power).circular
    assert not choose_transform(rng.uniform(0, 360, 1000)).circular


@pytest.mark.parametrize("delay", [-17, 9])
def test_a_column_is_filled_from_one_that_it_follows_or_leads_by_many_steps(delay):
    rng, hidden = np.random.default_rng(0), np.arange(1000) % 200 // 30 == 3
    upstream = drifting(rng, 1000, 0.8)
    table = pd.DataFrame({"a": np.roll(upstream, delay) + rng.normal(0, 0.1, 1000), "b": upstream})
    found, coverage = refilled(table, hidden)
    assert (found - table.a).abs().mean() < 0.12 and coverage > 0.8


def test_filled_numbers_keep_their_steps_signs_and_direction():
    rng, level = np.random.default_rng(0), drifting(np.random.default_rng(1), 1000)
    table = pd.DataFrame(
        {
            "halves": (level * 4).round() / 2,
            "hundreds": (level * 5).round() * 100,
            "debt": -np.exp(3 * level),
            "share": 1 / (1 + np.exp(-5 * level)),
            "stock": 9000 - rng.poisson(np.exp(2 * level)).cumsum(),
        }
    )
    filled = plait.fill(table.mask(rng.random(table.shape) < 0.3))
    found, intervals = filled.to_table(), filled.intervals()
    assert (found.halves % 0.5 == 0).all() and (found.hundreds % 100 == 0).all()
    assert intervals["debt"].high.max() <= 0 and intervals["share"].high.max() <= 1
    assert found.stock.is_monotonic_decreasing


def test_a_panel_that_lacks_its_first_waves_is_not_sure_of_them():
    coverages = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        shared = rng.normal(size=20).cumsum()
        truth = shared + rng.normal(size=(40, 1)) + rng.normal(0, 0.2, (40, 20))
        holed = np.where(np.arange(20) < 10, np.nan, truth)
        filled = plait.fill([pd.DataFrame({"wage": line}) for line in holed])
        low, high = np.array(filled.intervals()).transpose(2, 0, 1)
        coverages.append(((low <= truth) & (truth <= high))[:, :10].mean())
    assert np.mean(coverages) > 0.8


@pytest.mark.parametrize("seed", range(20))
def test_the_few_practice_holes_of_a_late_start_are_in_the_first_folds(seed):
    known = np.arange(1000)[None] >= 500
    folds = deal_folds(known, ~known, np.array([0, 1000]), np.random.default_rng(seed))
    assert set(folds[known]) >= {0, 1, 2, 3, 4}


def test_columns_that_move_together_are_not_counted_twice():
    """With another airport's status multiplied into its chain, LaGuardia would score 0.39."""
    table = plait.example("nyc-delays")
    hidden = (np.random.default_rng(1).random(table.shape) < 0.1) & table.notna()
    beliefs = plait.fill(table.mask(hidden))["LGA"][hidden["LGA"]]
    truth = beliefs.columns.get_indexer(table["LGA"][hidden["LGA"]])
    assert -np.log(beliefs.to_numpy()[np.arange(len(truth)), truth]).mean() < 0.35


@pytest.mark.parametrize("rows", [8, 50])
def test_relevance_is_the_same_with_more_series_than_rows(rows):
    series = np.random.default_rng(rows).normal(size=(20, rows)).astype(np.float32)
    expected = np.zeros((20, 20))
    for values in series.astype(float), np.diff(series.astype(float)):
        units = values / np.linalg.norm(values, axis=1, keepdims=True)
        precision = np.linalg.inv(units @ units.T + 0.05 * np.eye(20))
        expected += (
            precision**2 / np.outer(*[precision.diagonal()] * 2) + (units @ units.T) ** 2 / 4
        )
    np.testing.assert_allclose(draft.relevance(series), expected, atol=1e-4)


def test_groups_shrink_only_where_holes_make_them_dear():
    chances = np.random.default_rng(0).random((120, 3000))
    sizes = [
        draft._group_size(np.where(chances < share, np.nan, 0), 2, 90_000) for share in (0.2, 0.8)
    ]
    assert sizes == [40, 17]


@pytest.mark.parametrize("kind", ["delayed number", "square", "band", "delayed status"])
def test_a_relation_that_no_correlation_shows_is_found_among_many_columns(kind):
    rng = np.random.default_rng(len(kind))
    table = pd.DataFrame(lfilter([1], [1, -0.8], rng.normal(size=(1000, 40)), 0)).add_prefix("n")
    source, noise = rng.normal(size=1000), rng.normal(0, 0.1, 1000)
    grades = np.array(list("abcdef"))[rng.integers(6, size=1000)]
    table["source"], truth = {
        "delayed number": (source, np.roll(source, 4) + noise),
        "square": (source, source**2 + noise),
        "band": (source, np.where(np.abs(source) < 0.7, "in", "out")),
        "delayed status": (grades, np.roll(grades, -5)),
    }[kind]
    holes = rng.random(1000) < 0.1
    filled = plait.fill(table.assign(y=pd.Series(truth).mask(holes))).to_table()["y"][holes]
    if truth.dtype.kind == "f":
        assert (filled - truth[holes]).abs().mean() < 0.2  # the median alone is off by 0.8
    else:
        assert (filled == truth[holes]).mean() > 0.9
