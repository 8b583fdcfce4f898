"""A batch read as a whole is its sequences' own answers, end to end."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from plait import Network, Site, Table, fill, fit, fit_hmm
from plait.data.stacking import stack

MODEL = Network(
    {
        "rain": Site(["dry", "wet"], Table(["rain"], [[0.9, 0.1], [0.3, 0.7]])),
        "road": Site(["fast", "slow", "shut"], Table(["rain"], [[0.7, 0.2, 0.1], [0.1, 0.5, 0.4]])),
    }
)
QUESTIONS = {
    "smooth": MODEL.smooth,
    "predict": MODEL.predict,
    "decode": MODEL.decode,
    "surprises": MODEL.step_log_likelihoods,
    "forecast": lambda data: MODEL.forecast(data, 2),
    "joint": lambda data: MODEL.joint(data, ["rain"]),
}


def arrays():
    return [np.array([[-1, 2]]), np.array([[0, 0], [-1, 1], [-1, 2]]), np.array([[1, 0], [-1, 0]])]


def frames_with_absent_dates():
    days = [[1, 2, 3, 6], [2, 3, 4, 5, 9]]
    indexes = [pd.DatetimeIndex([f"2024-01-{d:02}" for d in some], name="day") for some in days]
    roads = ["fast", "shut", "slow", "shut", "fast"]
    return [pd.DataFrame({"road": roads[: len(index)]}, index) for index in indexes]


@pytest.mark.parametrize("tables", [arrays, frames_with_absent_dates])
@pytest.mark.parametrize("question", QUESTIONS)
def test_the_whole_is_its_parts(question, tables):
    ask, data = QUESTIONS[question], tables()
    alone = [ask(table) for table in data]
    frames = [answer.to_frame() for answer in alone]
    step = frames[0].index.name or "step"
    expected = pd.concat(dict(enumerate(frames)), names=["sequence", step])
    for batch in ask(data), pickle.loads(pickle.dumps(ask(data))):
        assert batch.lengths.tolist() == list(map(len, frames))
        assert_frame_equal(batch.to_frame(), expected, check_index_type=False, check_freq=False)
        assert_allclose(batch.to_numpy(), np.concatenate([answer.to_numpy() for answer in alone]))
        for answer, frame in zip(batch, frames, strict=True):
            assert_frame_equal(answer.to_frame(), frame)


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("sequences", [1, 3])
def test_an_array_with_three_axes_is_the_list_of_its_sequences(question, sequences):
    data = np.random.default_rng(0).integers(-1, 2, (2, 4, sequences)).T
    for given in data, np.ma.masked_less(data, 0):
        found, expected = QUESTIONS[question](given), QUESTIONS[question](list(data))
        assert_frame_equal(found.to_frame(), expected.to_frame())


def test_learning_takes_an_array_with_three_axes():
    data = np.random.default_rng(0).normal(size=(12, 20, 2))
    data[::2, 3, 0] = np.nan
    assert fit_hmm(data, 2).log_likelihood == fit_hmm(list(data), 2).log_likelihood
    assert fit(data).log_likelihood == fit(list(data)).log_likelihood
    assert_allclose(fill(data).to_numpy(), fill(list(data)).to_numpy())


def test_the_whole_has_the_summed_log_likelihood():
    assert MODEL.smooth(arrays()).whole.log_likelihood == pytest.approx(
        sum(map(MODEL.log_likelihood, arrays()))
    )


def test_naming_one_frames_columns_leaves_the_others_alone():
    first, second, _ = MODEL.smooth(arrays())
    first["rain"].columns.name = "changed"
    first.to_frame().columns.names = ["changed", "too"]
    first.most_likely().columns.name = "changed"
    assert second["rain"].columns.name is second.most_likely().columns.name is None
    assert second.to_frame().columns.names == ["site", "status"]


@pytest.mark.parametrize(
    "odd",
    [
        pd.DataFrame({"a": [1.0, np.nan], "b": [0.0, 1.0]}, index=[5, 7]),
        pd.DataFrame({"b": [1.0], "a": [0.0]}),
        pd.DataFrame({"a": [1.0], "c": [0.0]}),
        pd.DataFrame({"a": [1], "b": [0]}),
        pd.DataFrame({"a": [1], "b": [0.5]}),
        pd.DataFrame({"a": [True], "b": [0.5]}),
        pd.DataFrame({"a": ["x"], "b": [0.5]}),
        pd.DataFrame({"a": [], "b": []}),
    ],
)
def test_tables_are_stacked_as_pandas_joins_them(odd):
    usual = pd.DataFrame({"a": [0.0, 1.0, 2.0], "b": [3.0, 4.0, 5.0]})
    for tables in ([usual, odd, usual], [odd, usual], [usual["a"], odd.iloc[:, 0]]):
        stacked = stack(tables)
        expected = pd.concat(map(pd.DataFrame, tables), ignore_index=True, sort=False)
        pd.testing.assert_frame_equal(stacked.table, expected)
        assert np.diff(stacked.starts).tolist() == list(map(len, tables))
        assert all(map(pd.Index.equals, stacked.indexes, (table.index for table in tables)))
