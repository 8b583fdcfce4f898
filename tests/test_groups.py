"""`plait.fit(sequences, groups=...)`."""

import numpy as np
import pandas as pd
import pytest

import plait
from plait import Network, Site, Table
from plait.cli import run
from plait.data.coded import Coded
from plait.learn.em.group_scores import scored_groups

COPY, FLIP = np.array([[0.9, 0.1], [0.1, 0.9]]), np.array([[0.1, 0.9], [0.9, 0.1]])
SECOND = np.arange(60) % 3 == 0


def panel(models, steps=30):
    return [models[int(second)].simulate(steps, n) for n, second in enumerate(SECOND)]


def test_groups_that_differ_only_in_a_link(tmp_path):
    coin = Site(2, Table([], [0.5, 0.5]))
    data = panel(
        [Network({"a": coin, "b": Site(2, Table(["a"], m)), "c": coin}) for m in (COPY, FLIP)]
    )
    fit = plait.fit(data, groups=2)
    assert (fit.groups[1].round() == SECOND).all() and fit.converged
    assert sorted(fit.links[["group", "source", "target"]].to_numpy().tolist()) == [
        [0, "a", "b"],
        [1, "a", "b"],
    ]
    fit.model.save(tmp_path / "model.json")
    model = plait.load(tmp_path / "model.json")
    assert model.log_likelihood(data) == pytest.approx(fit.log_likelihood)
    assert model.smooth(data[0])["group"].iloc[0, 1] > 0.99
    assert "2 groups, of 67%, 33%" in repr(fit)


def test_a_trait_acts_on_the_group_and_holes_do_no_harm():
    rng = np.random.default_rng(0)
    data = panel([Network({"job": Site(["no", "yes"], Table(["job"], m))}) for m in (COPY, FLIP)])
    kinds = np.where(SECOND ^ (rng.random(60) < 0.1), "young", "old")
    data = [
        t.mask(rng.random(t.shape) < 0.1).assign(age=k) for t, k in zip(data, kinds, strict=True)
    ]
    fit = plait.fit(data, groups=2)
    assert (fit.groups[1].round() == SECOND).mean() > 0.95
    assert fit.parameters.filter(like="initial effect(age", axis=0)["low"].item() > 1
    young = fit.model.smooth(pd.DataFrame({"age": ["young"]}))["group"].iloc[0, 1]
    assert young == pytest.approx(SECOND[kinds == "young"].mean(), abs=0.05)


def test_a_large_panel_is_searched_with_its_holes_drawn(monkeypatch):
    rng, coin = np.random.default_rng(0), Site(2, Table([], [0.5, 0.5]))
    models = [Network({"a": coin, "b": Site(2, Table(["a"], m)), "c": coin}) for m in (COPY, FLIP)]
    data = [table.mask(rng.random(table.shape) < 0.4) for table in panel(models, 60)]
    fit = plait.fit(data, groups=2)
    assert (fit.groups[1].round() == SECOND).all()
    monkeypatch.setattr("plait.learn.em.mixture.MIXTURE_DRAWN_CELLS", 10**9)
    assert fit.log_likelihood == pytest.approx(plait.fit(data, groups=2).log_likelihood, abs=0.05)


def test_the_command_writes_each_sequences_group(tmp_path):
    data = panel([Network({"job": Site(["no", "yes"], Table(["job"], m))}) for m in (COPY, FLIP)])
    names = [f"p{n}" for n in range(60)]
    pd.concat(data, keys=names, names=["id", "step"]).to_csv(tmp_path / "panel.csv")
    assert run(["fit", str(tmp_path / "panel.csv"), "--groups", "2", "-o", str(tmp_path)]) == 0
    groups = pd.read_csv(tmp_path / "groups.csv", index_col="sequence")
    assert (groups.loc[names, "group 1"].round() == SECOND).all()


def test_one_sequence_has_no_groups():
    with pytest.raises(plait.InputError, match="at least 2"):
        plait.fit(pd.DataFrame({"a": [0, 1] * 20}), groups=2)


def test_each_group_has_its_own_effects_pairs_and_rules(tmp_path):
    coin, twin = Site(2, Table([], [0.5, 0.5])), Site(2, Table([("b", 0)], COPY))
    kinds = [
        {"a": coin, "b": Site(2, Table(["a"], COPY)), "c": coin},
        {"a": coin, "b": Site(2, Table(["b"], FLIP)), "c": coin, "d": twin},
    ]
    kinds[0]["d"] = coin
    data = panel(list(map(Network, kinds)), 60)
    fit = plait.fit(data, groups=2)
    rows = fit.effects().query("source == 'a' and source_status == 1 and target_status == 1")
    assert rows["group"].tolist() == [0] and rows["change"].item() == pytest.approx(0.8, abs=0.05)
    clear = fit.together.query("p_value < 1e-4")
    assert clear[["a", "b", "group"]].to_numpy().tolist() == [["b", "d", 1]]
    branches = fit.link_model["b"].rule.branches
    assert [rule.parents for rule in branches.values()] == [("b", "a"), ("b",)]
    assert fit.link_model.smooth(data[1])["group"].iloc[0, 0] > 0.99
    plait.write_report(fit, data, tmp_path / "report.html")
    assert "in group 1" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("second", [COPY, FLIP])
def test_a_large_panel_without_groups_is_cut_short_and_says_so(second):
    rng, coin = np.random.default_rng(1), Site(2, Table([], [0.5, 0.5]))
    sites = dict.fromkeys("acde", coin)
    models = [Network(sites | {"b": Site(2, Table(["a"], m))}) for m in (COPY, second)]
    data = [table.mask(rng.random(table.shape) < 0.1) for table in panel(models, 40)]
    fit, real = plait.fit(data, groups=2), second is FLIP
    assert fit.converged == real
    assert any("They are faint" in note for note in fit.notes) != real
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(data), abs=1e-6)
    if real:  # placing the sure sequences for good has lost nothing
        assert fit.model.fit(data).log_likelihood == pytest.approx(fit.log_likelihood, abs=0.02)


def faint_panel(seed, shift, sites=40, count=150, steps=10):
    """Independent chains, each of which changes its status a little more often in one group."""
    rng = np.random.default_rng(seed)
    second = np.arange(count) % 3 == 0
    changes = 0.4 + shift * second[:, None, None] * rng.choice([-1, 1], sites)
    moves = (rng.random((count, steps, sites)) < changes) * rng.integers(
        1, 3, (count, steps, sites)
    )
    codes = (moves.cumsum(1) + rng.integers(3, size=(count, 1, sites))) % 3
    return np.where(rng.random(codes.shape) < 0.2, -1, codes), second


def test_groups_that_differ_a_little_in_many_sites_are_found_though_aic_would_not_keep_them():
    codes, second = faint_panel(0, 0.1)
    fit = plait.fit([pd.DataFrame(own).add_prefix("s").mask(own < 0) for own in codes], groups=2)
    assert (fit.groups[1].round() == second).mean() > 0.85
    assert fit.converged and not any("stopped early" in note for note in fit.notes)


@pytest.mark.parametrize(("shift", "count"), [(0, 20), (0, 200), (0.2, 200)])
def test_the_scores_show_groups_only_where_there_are_some(shift, count):
    evident = 0
    for seed in range(10):
        codes, second = faint_panel(seed, shift, 12, count)
        table = Coded(np.vstack(codes), np.arange(count + 1) * 10, (), np.zeros((count * 10, 0)))
        parents = {site: [(site, 1), ((site + 1) % 12, 1)] for site in range(12)}
        scored = scored_groups(table, parents, 2, np.random.default_rng(0))
        evident += scored.evident
        assert not shift or abs((scored.labels == second).mean() - 0.5) > 0.3
    assert evident == (10 if shift else 0)
