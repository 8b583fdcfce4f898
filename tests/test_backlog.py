"""Rows that wait are filtered together, with the answers that they would get one at a time."""

import io
import sys

import brute
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import plait
from plait.cli import run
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
    table = plait.example("nyc-delays")[:1500]
    plait.fit(table).model.save(model := tmp_path / "model.json")
    holed = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    lines = holed.to_csv().splitlines()
    lines[300], lines[600] = "oops", lines[598]
    del lines[1200]

    def watched(*options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(lines).encode())))
        assert run(["watch", str(model), *options]) == 0
        printed, errors = capsys.readouterr()
        return pd.read_csv(io.StringIO(printed), index_col="time"), errors

    single, complaints = watched("--state", str(tmp_path / "state.json"))
    assert not batches and "row 301" in complaints and "row 601" in complaints
    together, errors = watched()
    assert sum(batches) > 500 and errors == complaints
    pd.testing.assert_frame_equal(together, single, rtol=0, atol=2e-6)
