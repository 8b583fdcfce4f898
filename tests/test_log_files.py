"""Reading logs, and the commands and the page for them."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from planted_logs import planted, quiet
from test_cli import cli, model, table_of  # noqa: F401

import plait

# ruff: noqa: F811


def read(text, **options):
    return plait.read_events(io.StringIO(text), **options)


@pytest.mark.parametrize(
    "text",
    [
        "time,alarm\n2024-01-13 10:00:00,hot\n2024-01-13 10:00:30,trip\n",
        "Alarms of January\n\nTime;Alarm\n13.01.2024 10:00; hot\n;\n13.01.2024 10:00:30;trip\n",
        "date,time,alarm\n01/13/2024,10:00:00,hot\n01/13/2024,10:00:30,trip\n",
        "time,alarm\n45304.4166666667,hot\n45304.4170138889,trip\n",
        "time,alarm\n20240113100000,hot\n20240113100030,trip\n",
        "time,alarm\n2024-01-13T11:00:00+01:00,hot\n2024-01-13T10:00:30Z,trip\n",
    ],
)
def test_spellings_of_one_log(text):
    events = read(text)
    assert (events.sites, events.times.tolist()) == (("hot", "trip"), [1705140000, 1705140030])


def test_numbers_keep_their_unit_and_labels_their_spelling():
    events = read("time,alarm,device\n1705140000123,10,007\n1705140000500,9,7\n", entity="device")
    assert events.to_frame().to_numpy().tolist() == [
        [1705140000123, 10, "007"],
        [1705140000500, 9, "7"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,alarm,end\n1,a,2\n2,,3\n3,b,4\n", "row 3, column 'alarm': the cell is empty"),
        ("time,alarm,end\n1,a,2\n,b,3\n3,b,4\n", "row 3, column 'time': the time is empty"),
        ("time,alarm,end\n1,a,2\n5,b,3\n", "row 3, column 'end': the end is before"),
        ("time,alarm,end\n01/02/2024,a,\n02/02/2024,b,\n", "day_first"),
        ("time,what,end\n1,a,2\n2,b,3\n", "`site=`"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(plait.InputError, match=message):
        read(text, end="end")


def test_intervals_become_statuses():
    text = "room,start,end,speaker\nx,0.2,1.9,Ann\nx,1.5,3,Bo\ny,10,,Bo\ny,11,12,Ann\n"
    first, second = read(text, entity="room", end="end").to_table(1)
    assert first.to_dict("list") == {"Ann": ["yes", "yes", "no"], "Bo": ["no", "yes", "yes"]}
    assert (second.index.tolist(), second.Bo.tolist()) == ([10, 11], ["yes", "yes"])
    assert second.attrs["sequence"] == "y"
    with pytest.raises(plait.InputError, match="longer `step=`"):
        read(text, end="end").to_table(1e-9)


@pytest.fixture
def plant(cli):
    """The first weeks of the example, fitted into `out`, with the day first and an odd name."""
    events = plait.example("plant-alarms")
    log = events[:3000].to_frame().replace({"alarm": {"link down": "<b>=link"}})
    log.to_csv("log.csv", index=False, date_format="%d/%m/%Y %H:%M:%S")
    pd.DataFrame(events.topology, columns=["a", "b"]).to_csv("wires.csv", index=False)
    cli.printed = cli("fit log.csv --topology wires.csv -o out")
    with open("log.csv") as file:
        return log, file.read()


def test_an_alarm_that_flaps_is_not_the_largest_incident(cli):
    log = planted(0)[0]
    flaps = quiet(np.random.default_rng(0), 40, 1).assign(alarm=99)
    flaps = flaps.loc[flaps.index.repeat(60)]
    flaps["time"] += 5 * flaps.groupby(level=0).cumcount()
    pd.concat([log, flaps]).to_csv("log.csv", index=False)
    cli("fit log.csv --time time --site alarm --entity device -o out")
    cli("why out log.csv -o causes.csv")
    why = pd.read_csv("causes.csv")
    assert why.alarm[why.root.mode()[0]] == 99
    assert "began with 99" not in cli("why out log.csv")
    with open("out/report.html", encoding="utf-8") as file:
        assert "<b><bdi>99" not in file.read()


def test_fit_why_and_chance_of_a_log(cli, plant):
    log, _ = plant
    assert "high temperature sets off trip" in cli.printed
    assert "Read a log" in cli("fit log.csv")
    with open("out/report.html", encoding="utf-8") as file:
        page = file.read()
    assert page.count('class="cascade"') == 5
    assert "&lt;b&gt;=link" in page
    assert "<b>=link" not in page
    why = plait.load("out").why(log)
    cli("why out log.csv -o causes.csv")
    assert pd.read_csv("causes.csv").root.tolist() == why.root.tolist()
    last = why[why.alarm == "trip"].iloc[-1]
    assert f"began with {why.alarm[last.root]} on {why.unit[last.root]}" in cli(
        "why out log.csv --of trip"
    )
    chances = table_of(cli("chance out log.csv --of trip --horizon 10min")).set_index("entity")
    expected = plait.load("out").chance_by(log, "trip", 600)
    assert_allclose(chances.probability.astype(float)[expected.index], expected, rtol=1e-9)
    cli("forecast out log.csv", status=2)
    assert "model of a log" in cli.errors


def test_watch_follows_a_log_and_resumes(cli, plant):
    lines, command = plant[1].splitlines(True)[:200], "watch out --alert trip@0.4 --horizon 10min"
    whole = cli(f"{command} --json", stdin="".join(lines)).splitlines()
    first = cli(f"{command} --json --state s.json", stdin="".join(lines[:90])).splitlines()
    rest = cli(f"{command} --json --state s.json", stdin="".join([*lines, "x,y\n"])).splitlines()
    assert "Left out" in cli.errors
    assert first + rest == whole
    alerts = [alert for line in whole for alert in json.loads(line)["alerts"]]
    assert min(alert["chance"] for alert in alerts) >= 0.4
    assert "high temperature" in {alert["cause"]["site"] for alert in alerts}
    assert len(cli(f"{command} --only-alerts", stdin="".join(lines)).splitlines()) == len(alerts)
    cli("watch out", stdin="a,b\n1,2\n", status=2)


def test_watch_alerts_on_a_table_as_chance_by_would(cli, model):
    text = "rain,=road,7\n0,Dry,1\n0,,1\n3,Dry,\n2,NA,1\n0,Dry,2\n"
    lines = cli("watch m.json --alert 7=2@0.8 --horizon 2 --json", stdin=text).splitlines()
    answers, table = list(map(json.loads, lines)), plait.read_table(io.StringIO(text), model=model)
    expected = [model.chance_by(table[: row + 1], 7, 2, 2).iloc[-1] for row in range(5)]
    assert_allclose([answer["chances"]["7=2"] for answer in answers], expected, rtol=0, atol=1e-9)
    assert [len(answer["alerts"]) for answer in answers] == [0, 0, 1, 0, 0]
    assert answers[2]["alerts"][0]["cause"]["site"] == "rain"


def test_why_and_chance_of_a_table(cli, model):
    text = "rain,=road,7\n3,Dry,1\n0,NA,1\n0,Dry,2\n"
    chain = cli("why m.json - --of 7", stdin=text).splitlines()
    assert [line.split()[1] for line in chain] == ["7", "=road", "rain"]
    printed = table_of(cli("chance m.json - --of 7=2 --horizon 3 --force rain=1", stdin=text))
    table = plait.read_table(io.StringIO(text), model=model)
    assert_allclose(
        printed.probability.astype(float), model.chance_by(table, 7, 2, 3, force={"rain": 1})
    )


def test_a_learned_model_blames_the_column_that_drives_it():
    rng = np.random.default_rng(0)
    load = rng.normal(size=1500)
    trip = np.roll(load, 1) + 0.3 * rng.normal(size=1500) > 1.3
    table = pd.DataFrame({"load": load, "other": rng.normal(size=1500), "trip": trip})
    learned = plait.fit(table).model
    why = learned.why(table, "trip", int(load[:-1].argmax()) + 1)
    assert why["load"] > 0.7
    assert why.sum() == pytest.approx(1)
    assert learned.chance_by(table, "trip", True, 3).iloc[0] == pytest.approx(
        learned.forecast(table, 1)["trip"].iloc[0, 1], abs=1e-6
    )
