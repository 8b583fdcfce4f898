"""A model that reads numbers, the calendar and long memory gives one answer however it is asked."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import plait
from plait.cli import run
from plait.data.coded import with_features
from plait.data.coding import blank
from plait.infer import simulation
from plait.kernels.rules import simulate

pytestmark = pytest.mark.filterwarnings("ignore::plait.ApproximationWarning")
CUTS = {"x": [0.0], "y": [-1.0, 1.0]}
NOISE = 0.3


def hourly(steps, seed=0):
    """x pushes y's number; the door follows the clock; the pump's visits last about six steps."""
    rng, times = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=steps, freq="h")
    x, y = np.zeros(steps), np.zeros(steps)
    for step in range(1, steps):
        x[step] = 0.7 * x[step - 1] + rng.normal()
        y[step] = 0.9 * y[step - 1] + 0.3 * x[step - 1] + NOISE * rng.normal()
    is_open = rng.random(steps) < np.where((times.hour > 8) & (times.hour < 18), 0.9, 0.1)
    pump = np.repeat(np.arange(steps) % 2, rng.integers(5, 8, steps))[:steps]
    columns = {"door": np.where(is_open, "open", "shut"), "pump": np.where(pump, "on", "off")}
    return pd.DataFrame({"x": x, "y": y, **columns}, times)


@pytest.fixture(scope="module")
def table():
    return hourly(3000)


@pytest.fixture(scope="module")
def model(table):
    return plait.fit(table[:2000], cuts=CUTS).model


@pytest.fixture(scope="module")
def holed(table):
    return table[2000:2400].mask(np.random.default_rng(1).random((400, 4)) < 0.1)


def loss(beliefs, codes):
    return -np.log(np.asarray(beliefs)[np.arange(len(codes)), codes]).mean()


def test_numbers_the_clock_and_the_age_of_a_visit_are_read(table, model):
    from scipy.stats import norm

    later, predicted = table[2000:], model.predict(table)
    means = (0.9 * table.y + 0.3 * table.x).shift()[2000:].to_numpy()
    truth = np.diff(norm.cdf([-np.inf, -1, 1, np.inf], means[:, None], NOISE))
    codes = np.searchsorted(CUTS["y"], later.y)
    assert loss(predicted["y"][2000:], codes) < 1.05 * loss(truth, codes)
    assert loss(predicted["door"][2000:], (later.door == "shut") * 1) < 0.38  # at best 0.325
    assert loss(predicted["pump"][2000:], (later.pump == "on") * 1) < 0.25  # a chain has 0.45


def test_a_prediction_reads_nothing_of_its_row_or_later(model, holed):
    changed = holed.copy()
    changed.iloc[300:] = hourly(100, seed=5).to_numpy()
    before, after = (model.predict(data, "exact").to_numpy() for data in (holed, changed))
    assert after[:301] == pytest.approx(before[:301], abs=1e-6)
    assert abs(after[301] - before[301]).max() > 0.01


def test_forecasts_agree_with_predictions_and_with_empty_rows(model, holed):
    ahead = model.forecast(holed[:390], 3, "exact").to_numpy()
    assert ahead[0] == pytest.approx(model.predict(holed, "exact").to_numpy()[390], abs=1e-5)
    padded = holed[:390].reindex(holed.index[:393])
    filtered = model.filter(padded, "exact").to_numpy()[390:]
    assert ahead[:, 2:] == pytest.approx(filtered[:, 2:], abs=1e-5)  # the sites with no numbers


def test_a_saved_model_and_filter_give_the_same_answers(model, holed, tmp_path):
    model.save(tmp_path / "model.json")
    loaded, filtered = plait.load(tmp_path / "model.json"), model.filter(holed, "exact")
    for copy in loaded, pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.filter(holed, "exact").to_numpy(), filtered.to_numpy())
    online = model.online()
    for step, (time, row) in enumerate(holed[:80].iterrows()):
        if step == 50:
            online = loaded.online(state=json.loads(json.dumps(online.state())))
        present = online.update(row)
        for site in model:
            assert present[site].to_numpy() == pytest.approx(filtered[site].loc[time], abs=1e-5)
    assert online.log_likelihood == pytest.approx(model.log_likelihood(holed[:80]), abs=1e-3)


def test_the_last_rows_in_reach_are_all_that_a_forecast_reads(model, table):
    whole, last = (
        model.forecast(part, 2, "exact") for part in (table, table[-model._spec.reach :])
    )
    assert last.to_numpy() == pytest.approx(whole.to_numpy(), abs=1e-5)


@pytest.mark.parametrize("damage", ["weights", "column", "quantiles"])
def test_damaged_features_are_refused(model, tmp_path, damage):
    model.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    features = document["model"]["sites"][1]["rule"]["features"]
    if damage == "weights":
        features["numbers"]["weights"][0].pop()
    elif damage == "column":
        features["fresh"]["features"][0]["column"] = 77
    else:
        features["columns"][0]["scale"]["quantiles"] = [0.0]
    path.write_text(json.dumps(document))
    with pytest.raises(plait.InputError, match="features"):
        plait.load(path)


def test_forecasts_far_ahead_are_calibrated_and_know_the_hour(model, table):
    ends = np.arange(2100, 2990, 9)
    batch = model.forecast([table[end - 100 : end] for end in ends], 8, "fast")
    rows = (ends[:, None] + np.arange(8)).ravel()
    beliefs, codes = batch.whole["y"].to_numpy(), np.searchsorted(CUTS["y"], table.y.iloc[rows])
    assert loss(beliefs, codes) == pytest.approx(
        -(beliefs * np.log(beliefs)).sum(1).mean(), abs=0.08
    )
    assert loss(batch.whole["door"], (table.door.iloc[rows] == "shut") * 1) < 0.4
    numbers, truth = batch.whole.numbers()["y"], table.y.iloc[rows].to_numpy()
    inside = ((numbers.low < truth) & (truth < numbers.high)).to_numpy().reshape(-1, 8)
    assert inside.mean(0) == pytest.approx(0.9, abs=0.08)
    assert abs(numbers["median"] - truth)[::8].mean() < 1.15 * NOISE * np.sqrt(2 / np.pi)


def test_a_what_if_acts_through_numbers(model, table):
    low, high = (model.forecast(table, 12, force={"x": status}) for status in model["x"].statuses)
    assert low["y"].iloc[0].to_numpy() == pytest.approx(high["y"].iloc[0], abs=0.02)
    assert high["y"].iloc[-1, 2] > 0.6 > 0.15 > low["y"].iloc[-1, 2]
    push = 0.3 * (table.x[table.x > 0].mean() - table.x[table.x <= 0].mean())
    gap = (high.numbers() - low.numbers())["y", "median"]
    assert gap.iloc[-1] == pytest.approx(push * (1 - 0.9**11) / 0.1, rel=0.2)


def test_rows_without_dates_or_numbers_are_still_forecast_honestly(model, table):
    later = table[2000:].reset_index(drop=True)
    assert loss(model.predict(later)["door"], (later.door == "shut") * 1) < 0.62
    codes = np.searchsorted(CUTS["y"], later.y)
    beliefs = model.predict(later.assign(y=pd.Categorical(codes, range(3))))["y"].to_numpy()
    assert loss(beliefs, codes) == pytest.approx(
        -(beliefs * np.log(beliefs)).sum(1).mean(), abs=0.06
    )


def test_a_site_that_is_not_measured_is_inferred_from_its_children(model, table):
    later = table[2000:]
    assert loss(model.smooth(later.drop(columns="x"))["x"], (later.x > 0) * 1) < 0.62


def test_a_simulation_is_what_drawing_row_by_row_gives(model):
    spec, steps = model._spec, 60
    quick, slow = blank(spec, steps), blank(spec, steps)
    simulation._draw_rows(spec, quick, {}, np.random.default_rng(3))
    uniforms = np.random.default_rng(3).random(slow.codes.shape)[:, spec.rules.order]
    level = with_features(spec, blank(spec, steps))
    simulate(
        spec.rules, spec.parameters, level.codes, level.starts, level.covariates, uniforms.ravel()
    )
    sites, statuses, pulls = simulation._pulls(spec)
    excess = np.zeros(len(sites))
    for step in range(steps):
        part = with_features(spec, slow.take(slice(step + 1), np.array([0, step + 1])))
        part.covariates[step, len(spec.covariates) :] -= pulls * excess
        drawn = uniforms[step].copy()
        simulate(spec.rules, spec.parameters, part.codes, part.starts, part.covariates, drawn)
        over = (part.codes[step, sites] == statuses) * 1 - (level.codes[step, sites] == statuses)
        excess += (over - excess) / simulation._PULL_ROWS
    assert np.array_equal(quick.codes, slow.codes)
    pump = model.simulate(1500).pump
    assert pump.groupby((pump != pump.shift()).cumsum()).size().between(5, 7).mean() > 0.8


def test_a_period_is_found_and_followed_from_any_phase():
    rng, week = np.random.default_rng(0), np.array([0.9, 0.1, 0.1, 0.9, 0.9, 0.1, 0.1])
    table = pd.DataFrame({"a": rng.random(1400) < np.resize(week, 1400)})
    ahead = plait.fit(table).model.forecast(table[1003:].reset_index(drop=True), 14)
    assert ahead["a"][True].to_numpy() == pytest.approx(np.tile(week, 2), abs=0.2)


@pytest.mark.parametrize("turn", ["time", "own status"])
def test_a_link_with_no_effect_on_average_is_found(turn):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.integers(2, size=(3000, 10)))
    heard = table[9].shift(fill_value=0) ^ (rng.random(3000) < 0.1)
    table["y"] = heard ^ (table.index > 1000) if turn == "time" else heard.cumsum() % 2
    predicted = plait.fit(table[:2000]).model.predict(table)["y"]
    assert loss(predicted[2000:], table.y[2000:] * 1) < 0.4  # at best 0.325


def test_a_site_never_seen_twice_running_has_a_memory():
    flips = np.random.default_rng(2).random(6000) < 0.01
    table = pd.DataFrame({"a": np.where(np.arange(6000) % 12, np.nan, flips.cumsum() % 2)})
    predicted = plait.fit(table).model.predict(table)["a"][::12]
    assert loss(predicted, table.a[::12].astype(int)) < 0.5


def test_the_dead_stay_dead_and_a_trait_stays():
    rng, people = np.random.default_rng(3), []
    for old in [True, False] * 200:
        life = ["alive"] * rng.geometric(0.3 if old else 0.1) + ["dead"]
        people.append(pd.DataFrame({"old": old, "state": life}))
    model = plait.fit(people).model
    ahead = model.forecast(people[0][:1], 5)
    assert ahead["state"]["dead"].iloc[-1] == pytest.approx(1 - 0.7**5, abs=0.05)
    assert ahead["old"][True].min() > 1 - 1e-9
    assert model.forecast(people[0], 5)["state"]["dead"].min() > 1 - 1e-9


def test_aic_counts_what_shrinkage_leaves():
    noise = np.random.default_rng(4).integers(12, size=(400, 2))
    assert plait.fit(pd.DataFrame(noise).astype("category")).free_parameters < 2 * 12 * 11 / 3


def test_an_input_that_is_not_given_widens_the_interval():
    x, noise = np.random.default_rng(5).normal(size=(2, 600))
    table = pd.DataFrame({"x": x, "y": 3 * x + 0.3 * noise})
    model = plait.fit(table, cuts={"y": 2}, inputs="x").model
    told = model.forecast(table, 2, inputs=pd.DataFrame({"x": [1.0, 1.0]})).numbers()["y"]
    untold = model.forecast(table, 2).numbers()["y"]
    assert told.to_numpy() == pytest.approx(np.tile([3, 2.5, 3.5], (2, 1)), abs=0.3)
    assert untold.to_numpy() == pytest.approx(np.tile([0, -4.9, 4.9], (2, 1)), abs=1)
    above = model.forecast(table, 2)["y"].iloc[:, 1]
    assert above.to_numpy() == pytest.approx((table.y > 2).mean(), abs=0.08)


def test_the_long_run_of_a_model_with_features_is_near_the_table(model, table):
    with pytest.warns(plait.ApproximationWarning, match="estimated"):
        shares = model.long_run()
    assert shares["door", "open"] == pytest.approx((table.door == "open").mean(), abs=0.05)
    with pytest.raises(plait.InputError, match="link_model"):
        model.unroll(3)


def test_the_command_gives_numbers_beside_probabilities(model, table, tmp_path):
    model.save(tmp_path / "model.json")
    table[:500].rename_axis("time").to_csv(tmp_path / "table.csv")
    files = [str(tmp_path / name) for name in ("model.json", "table.csv", "out.csv")]
    assert run(["forecast", *files[:2], "-o", files[2]]) == 0
    rows = pd.read_csv(files[2]).groupby("site")[["median", "low", "high"]].first()
    expected = model.forecast(table[:500], 1).numbers()["y"].iloc[0]
    assert rows.loc["y"].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-4)
    assert rows.loc["door"].isna().all()


def bent_table(rng, rows=3000):
    table = pd.DataFrame(rng.normal(size=(rows, 12))).add_prefix("n")
    return table, table["n7"].shift(fill_value=0)


def test_a_status_that_follows_the_middle_of_a_number_is_forecast():
    table, cause = bent_table(np.random.default_rng(0))
    table["y"] = np.where(cause.abs() < 0.7, "in", "out")
    beliefs = plait.fit(table[:2000]).model.predict(table)["y"]
    assert (beliefs.idxmax(axis=1) == table["y"])[2000:].mean() > 0.95


@pytest.mark.parametrize("other", ["n7", "n0"])
def test_a_square_or_a_product_of_numbers_is_forecast_for_as_long_as_it_is_known(other, tmp_path):
    rng = np.random.default_rng(1)
    table, cause = bent_table(rng)
    table = table[["n0", "n7"]].assign(y=cause * table[other].shift(fill_value=0))
    table["y"] += rng.normal(0, 0.2, len(table))
    plait.fit(table[:2000]).model.save(tmp_path / "model.json")
    model, ends = plait.load(tmp_path / "model.json"), range(2000, 2990, 10)
    found = np.array([model.forecast(table[:end], 3).numbers()["y"] for end in ends])
    truth = np.array([table["y"][end : end + 3] for end in ends])
    errors = np.abs(found[..., 0] - truth).mean(0)
    plain = (table["y"] - table["y"].median()).abs().mean()
    assert errors[0] < 0.5 * plain
    assert errors[2] < 1.2 * plain  # the last effect, if it were kept, would give about 1.5
    assert ((found[..., 1] <= truth) & (truth <= found[..., 2])).mean(0).min() > 0.8
