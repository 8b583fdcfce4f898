"""A model reads later tables as it read the one that it was fitted to."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import plait
from plait import Site, Table
from plait.data.tabulate import tabulate

RNG = np.random.default_rng(0)
WET = np.cumsum(RNG.random(300) < 0.1) % 2
TABLE = pd.DataFrame({"a": WET * 2.5, "b": np.roll(WET, 1) + RNG.random(300).round(2)})


def reloaded(model, folder):
    model.save(folder / "model.json")
    return plait.load(folder / "model.json")


def online_score(model, table):
    online = model.online()
    for _, row in table.iterrows():
        online.update(row)
        online = model.online(state=online.state())
    return online.log_likelihood


def test_a_model_takes_its_own_table(tmp_path):
    table = TABLE.assign(idle=RNG.normal(size=300), n=range(300))
    fit = plait.fit(table, inputs="idle")
    model = reloaded(fit.model, tmp_path)
    assert model.log_likelihood(table) == pytest.approx(fit.log_likelihood)
    few = table[:4]  # too few to show that `n` only counts
    score = model.log_likelihood(few[["a", "b", "idle"]])
    assert model.log_likelihood(few) == score == pytest.approx(online_score(model, few))
    text = few.rename(columns={"n": "N"}).assign(t=range(4)).to_csv(index=False)
    assert model.log_likelihood(plait.read_table(io.StringIO(text), model=model)) == score


def test_a_count_never_seen_takes_the_nearest_status(tmp_path):
    counts = pd.DataFrame(RNG.poisson(1.5, (300, 2)), columns=["a", "b"])
    model = reloaded(plait.fit(counts).model, tmp_path)
    highest, record, marked = (counts[:5].assign(a=n) for n in (counts.a.max(), 40, 99))
    score = model.log_likelihood(highest)
    assert model.log_likelihood(record) == score == pytest.approx(online_score(model, record))
    file = io.StringIO(record.to_csv(index=False))
    assert model.log_likelihood(plait.read_table(file, model=model)) == score
    for wrong in (marked, record.assign(a=-1), record.assign(a=1.5)):
        with pytest.raises(plait.InputError, match="unknown status"):
            model.log_likelihood(wrong)


def test_a_model_remembers_how_its_file_was_read(tmp_path):
    table = TABLE.assign(note="x").set_axis(pd.date_range("2020", periods=300, freq="2D"))
    table.iloc[5, 0] = -999
    text = table.rename_axis("Tag").to_csv(sep=";", decimal=",", date_format="%d/%m/%Y")
    table = plait.read_table(io.StringIO(text), missing=-999, ignore="note")
    model = reloaded(plait.fit(table).model, tmp_path)
    later = "Tag;a;b;note\n01/03/2024;1.250;-999;x\n05/03/2024;0;1;y\n"
    read = plait.read_table(io.StringIO(later), model=model)
    assert list(read.index) == list(pd.date_range("2024-03-01", periods=3, freq="2D"))
    np.testing.assert_equal(read.to_numpy(), [[1250, np.nan], [np.nan, np.nan], [0, 1]])
    frame = pd.DataFrame({"a": [1250, 0], "b": [-999, 1], "note": "x"}, read.index[::2])
    score = model.log_likelihood(read)
    assert model.log_likelihood(frame) == score == pytest.approx(online_score(model, frame))
    # A file that shows its own conventions is believed.
    plain = plait.read_table(io.StringIO("Tag,a,b\n03/29/2024,1.250,0.5\n"), model=model)
    assert plain.loc["2024-03-29", "a"] == 1.25


@pytest.mark.parametrize("marker", [-99, -999, -9999, np.float32(-999.9)])
def test_a_marker_far_below_the_values_is_a_hole(marker):
    marked = TABLE.assign(b=TABLE.b.mask(TABLE.index % 50 == 7, float(marker)))
    for table in (marked, plait.read_table(marked)):
        coded = tabulate(table)
        assert np.flatnonzero(np.isnan(coded.numbers["b"])).tolist() == list(range(7, 300, 50))
        assert coded.schema.is_marker(float(marker))
    returns = pd.DataFrame({"gain": np.r_[-99, RNG.integers(-90, 90, 50)]})
    assert tabulate(returns).numbers["gain"][0] == plait.read_table(returns)["gain"][0] == -99


def test_a_marker_is_no_hidden_state():
    readings = pd.DataFrame(
        {"y": np.where(np.arange(300) % 50, 4 * WET + RNG.normal(size=300), -999)}
    )
    model = plait.fit_hmm(readings, 2, restarts=0).model
    assert np.ravel(model.emission["y"].means) == pytest.approx([0, 4], abs=0.3)
    assert model.log_likelihood(readings[:1]) == pytest.approx(0)


def test_a_running_total_is_read_as_its_increases(tmp_path):
    days = pd.date_range("2020", periods=300)
    rises = (WET * RNG.integers(1, 9, 300) / 10).round(1)
    table = TABLE.assign(a=rises.cumsum() + 1e6).set_axis(days).drop(days[7])
    coded = tabulate(table)
    np.testing.assert_equal(
        coded.numbers["a"], np.where(np.isin(range(300), [0, 7, 8]), np.nan, rises)
    )
    assert any("running total" in note for note in coded.notes)
    fit = plait.fit(table)
    model = reloaded(fit.model, tmp_path)
    assert model.log_likelihood(table) == pytest.approx(fit.log_likelihood)
    assert model.log_likelihood(table.assign(a=table.a + 500)) == pytest.approx(fit.log_likelihood)
    assert online_score(model, table[:30]) == pytest.approx(model.log_likelihood(table[:30]))
    assert model.smooth(table[1:]).most_likely()["a"][20:].tolist() == coded.codes[22:, 0].tolist()


def test_cuts_apply_to_a_totals_increases_unless_they_split_the_totals():
    gauge = pd.DataFrame({"rain": np.cumsum(RNG.permutation(WET) * 2.5)})
    wet = gauge["rain"].diff()[1:] > 0
    assert tabulate(gauge, 0).codes[1:, 0].tolist() == wet.tolist()
    assert tabulate(gauge, 100).codes[:, 0].tolist() == (gauge["rain"] > 100).tolist()


def people(lengths, end):
    return [
        pd.DataFrame({"s": [*RNG.choice(["ill", "well"], n), *end], "id": i, "sex": "fm"[i % 2]})
        for i, n in enumerate(lengths)
    ]


def test_a_panels_traits_names_and_last_statuses_are_told_apart():
    panel = people(RNG.integers(2, 9, 30), ["dead"]) + people([5] * 30, [])
    panel = [table.assign(id=i, height=1.5 + i / 100) for i, table in enumerate(panel)]
    panel[0].loc[1:, "height"] = np.nan
    coded = tabulate(panel, inputs="height")
    assert coded.schema.absorbing == {"s": ("dead",)}
    assert coded.schema.traits == ("sex", "height")
    assert coded.schema.left_out == ("id",)
    assert (coded.numbers["height"][: len(panel[0])] == 1.5).all()


def test_forecasts_keep_traits_and_last_statuses(tmp_path):
    rng, panel = np.random.default_rng(1), []
    for dose in rng.uniform(0, 2, 400):
        lives = rng.geometric(1 / (1 + np.exp(3 - dose)))
        panel.append(pd.DataFrame({"s": ["alive"] * lives + ["dead"], "dose": dose}))
    model = reloaded(plait.fit(panel, inputs="dose").model, tmp_path)
    for dose in (0.25, 1.75):
        start = pd.DataFrame({"s": ["alive"], "dose": dose})
        dead = model.forecast(start, 8)["s"]["dead"].iloc[-1]
        assert dead == pytest.approx(1 - (1 + np.exp(dose - 3)) ** -8.0, abs=0.07)
        online = model.online()
        beliefs = [online.update(row) for row in [start.iloc[0], *[{}] * 8]][-1]
        assert beliefs["s"]["dead"] == pytest.approx(dead, abs=0.01)


def test_a_status_is_not_absorbing_on_slight_evidence():
    assert not tabulate(people([1] * 3, ["new"]) + people([2] * 20, [])).schema.absorbing
    assert not tabulate(people([4] * 30, ["new"]) + people([4], ["new", "ill"])).schema.absorbing


def test_arrow_types_read_as_their_plain_ones():
    model = plait.Network(
        {
            "x": Site(2, Table([], [0.9, 0.1])),
            "y": Site(["u", "v"], Table(["y"], [[1, 0], [0.5, 0.5]])),
        }
    )
    text = "date,y,x\n2024-01-01,v,0\n2024-01-03,v,\n"
    frame = pd.read_csv(io.StringIO(text), engine="pyarrow", dtype_backend="pyarrow")
    table = pa.Table.from_pandas(frame).replace_schema_metadata()
    for data in (frame, frame.set_index("date"), table, [table], table.to_reader()):
        assert model.log_likelihood(data) == pytest.approx(np.log(0.9 * 0.5 * 0.25))
    assert tabulate(frame).schema.statuses == (("v",), (0,))


@pytest.mark.parametrize("zone", ["America/New_York", "+09:30"])
def test_the_same_moments_in_another_zone_give_the_same_answers(zone, tmp_path):
    moments = pd.date_range("2020-01-01", periods=960, freq="h", tz=zone)
    noise = np.random.default_rng(0).random(960) < 0.1
    table = pd.DataFrame({"busy": (moments.hour > 11) ^ noise}, moments)
    plait.fit(table).model.save(tmp_path / "model.json")
    model = plait.load(tmp_path / "model.json")
    expected = model.forecast(table, 24)["busy"].to_numpy()
    assert expected[6, 1] < 0.3 < 0.7 < expected[18, 1]
    elsewhere = table.tz_convert("UTC")
    for given in (elsewhere, elsewhere.reset_index(), elsewhere.drop(elsewhere.index[100])):
        ahead = model.forecast(given, 24)["busy"]
        assert np.allclose(ahead, expected, atol=1e-3)
        assert ahead.index[0] == moments[-1] + pd.Timedelta(hours=1)
    here, there = model.online(), model.online()
    for row in range(30):
        here.update(table.iloc[row])
        there.update(elsewhere.iloc[row])
    assert there.log_likelihood == pytest.approx(here.log_likelihood)


def test_booleans_and_their_text_are_the_same_statuses():
    frame = pd.DataFrame({"x": [True, False, True] * 9, "y": [1, 2, 3] * 9})
    text = plait.read_table(frame)
    for model in plait.fit(frame).model, plait.fit(text).model:
        assert model.log_likelihood(frame) == model.log_likelihood(text)
