"""Rows that wait are filtered together, with the answers that they would get one at a time."""

import io
import sys

import brute
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plait
from plait.cli import outputs, run
from plait.infer.online import backlog


@pytest.fixture
def batches(monkeypatch):
    """The number of rows in each batch that was taken."""
    sizes, advanced = [], backlog.advanced_by_all

    def counted(spec, method, state, rows):
        found = advanced(spec, method, state, rows)
        sizes.extend([len(rows)] * (found is not None))
        return found

    monkeypatch.setattr(backlog, "advanced_by_all", counted)
    return sizes


def test_batches_of_any_length_match_single_rows_in_random_networks(batches):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        features = [name for name in brute.FEATURES if not name.startswith(("emis", "dur"))]
        model = brute.random_network(rng, 4, features)
        data = brute.random_data(rng, model, 24, most_worlds=10.0 ** rng.integers(3, 40))
        rows, single, together = data.to_dict("records"), model.online(), model.online()
        while part := rows[: rng.integers(1, 8)]:
            rows = rows[len(part) :]
            found = together._update_all([(row, None) for row in part])
            for row, (beliefs, total) in zip(part, found, strict=True):
                assert_allclose(beliefs.to_numpy(), single.update(row).to_numpy(), atol=1e-9)
                assert total == pytest.approx(single.log_likelihood, abs=1e-9)
        assert_allclose(together.update().to_numpy(), single.update().to_numpy(), atol=1e-9)
    assert sum(batches) == 60 * 24


def test_watch_answers_a_backlog_as_it_does_single_rows(batches, tmp_path, monkeypatch, capsys):
    table = plait.example("nyc-delays")[:1200]
    plait.fit(table).model.save(model := tmp_path / "model.json")
    assert plait.load(model)._spec.offsets
    lines = table[:500].mask(np.random.default_rng(0).random((500, 6)) < 0.1).to_csv().splitlines()
    lines[100], lines[300] = "oops", lines[298]
    del lines[320]

    def watched():
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
        assert run(["watch", str(model)]) == 0
        printed, errors = capsys.readouterr()
        return pd.read_csv(io.StringIO(printed), index_col="time"), errors

    with monkeypatch.context() as patch:
        patch.setattr("plait.cli.commands.watch._FEWEST_TOGETHER", 10**9)
        single, complaints = watched()
    assert not batches and "row 101" in complaints and "row 301" in complaints
    together, errors = watched()
    assert sum(batches) > 400 and errors == complaints
    pd.testing.assert_frame_equal(together, single, rtol=0, atol=2e-6)


def test_an_interrupted_backlog_saves_the_rows_that_were_answered(batches, tmp_path, monkeypatch):
    rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
    model, printed = plait.Network({"pump": plait.Site(2, rule)}), []
    model.save(tmp_path / "model.json")

    def print_row(cells):
        printed.append(cells)
        if len(printed) == 21:
            raise KeyboardInterrupt

    monkeypatch.setattr(outputs, "print_row", print_row)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"pump\n" + b"0\n1\n" * 25)))
    run(["watch", str(tmp_path / "model.json"), "--state", str(tmp_path / "state.json")])
    saved = model.online(state=tmp_path / "state.json")
    assert batches == [49] and saved.steps == 20
    assert saved.log_likelihood == pytest.approx(printed[-1][2])
