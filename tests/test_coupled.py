import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from typer.testing import CliRunner

import plait
from plait import Gaussian, Influence, Network, Site
from plait.cli.app import app

pytestmark = pytest.mark.filterwarnings("ignore::plait.ApproximationWarning")
STICKY = 0.05 + 0.85 * np.eye(3)
LINKS = {("a", "b"), ("b", "c"), ("a", "d")}


def planted(apart=2.0, noise=None):
    """Each link turns the statuses round, which no straight line shows."""
    sites, noise = {}, noise or Gaussian(apart * np.arange(3), [1] * 3)
    for name in "abcd":
        heard = {f"{s}!": (0.5, STICKY[[1, 2, 0]]) for s, target in LINKS if target == name}
        rule = Influence({f"{name}!": (0.5 if heard else 1, STICKY)} | heard)
        sites[f"{name}!"] = Site(3, rule, emission={name: noise})
    return Network(sites)


def links(fit):
    return set(zip(fit.links["source"], fit.links["target"], strict=True))


@pytest.mark.parametrize("holes", [0, 0.2])
def test_links_and_likelihood_are_near_the_truth(holes, tmp_path):
    truth = planted()
    data, test = truth.simulate(1500), truth.simulate(3000, seed=1)
    fit = plait.fit(data.mask(np.random.default_rng(5).random(data.shape) < holes), states=3)
    assert links(fit) == LINKS
    assert ((fit.links["low"] < 0.425) & (fit.links["high"] > 0.425)).all()
    assert_allclose(fit.model[fit.sites["b"]].emission["b"].means, [0, 2, 4], atol=0.25)
    pickle.loads(pickle.dumps(fit)).model.save(tmp_path / "model.json")
    gap = truth.log_likelihood(test) - plait.load(tmp_path / "model.json").log_likelihood(test)
    assert gap / test.size < 0.01


def test_the_number_of_statuses_is_chosen():
    fit = plait.fit(planted().simulate(1000), states=[2, 3, 4])
    assert fit.states == 3
    assert "3 statuses, the best of 2, 3, 4" in fit.notes[-1]


def test_a_shared_season_or_a_drift_makes_no_link():
    rng, steps = np.random.default_rng(0), np.arange(1500)
    shared = 1.5 * np.sin(steps / 8) + steps / 500
    assert plait.fit(shared[:, None] + rng.normal(size=(1500, 5)), states=3).links.empty


def test_sensors_of_one_hidden_cause_are_not_linked():
    rng = np.random.default_rng(0)
    cause = lfilter([1], [1, -0.8], rng.normal(size=1500))
    fit = plait.fit(cause[:, None] + rng.normal(size=(1500, 5)) * np.linspace(0.5, 2, 5), states=3)
    assert fit.links.empty


@pytest.mark.parametrize(("measured", "links"), [(False, 0), (True, 5)])
def test_followers_of_one_status_are_linked_to_it_and_not_to_each_other(measured, links):
    rng = np.random.default_rng(0)
    leader, statuses = (rng.random(1500) > 0.93).cumsum() % 2, np.zeros((1500, 6))
    for step in range(1, 1500):
        statuses[step] = np.where(rng.random(6) < 0.3, leader[step - 1], statuses[step - 1])
    statuses[:, 0] = leader if measured else statuses[:, 0]
    fit = plait.fit(2.5 * statuses + rng.normal(size=statuses.shape), states=2)
    assert fit.links.source.tolist() == [0] * links


@pytest.mark.parametrize("seed", [1, 3, 5])
def test_a_few_restless_followers_of_an_unmeasured_status_are_not_linked(seed):
    rng = np.random.default_rng(seed)
    leader, statuses = (rng.random(2000) > 0.95).cumsum() % 2, np.zeros((2000, 3))
    for step in range(1, 2000):
        heard = np.where(rng.random(3) < 0.3, leader[step - 1], statuses[step - 1])
        statuses[step] = np.where(rng.random(3) < 0.1, 1 - heard, heard)
    fit = plait.fit(2.5 * statuses + rng.normal(size=statuses.shape), states=2)
    assert fit.links.empty
    assert len(fit.together)


def test_statuses_may_differ_only_in_spread():
    calm = plait.HMM([0.5, 0.5], 0.02 + 0.96 * np.eye(2), {"y": Gaussian([0, 0], [1, 16])})
    fit = plait.fit(calm.simulate(2000), states=2)
    assert_allclose(fit.model["y_state"].emission["y"].covariances, [1, 16], rtol=0.2)


@pytest.mark.parametrize(("share", "size"), [(0.002, 1000), (0.005, 20), (0.04, 30)])
def test_outliers_take_no_status_and_hide_no_link(share, size):
    data, rng = planted().simulate(1500), np.random.default_rng(0)
    data += (rng.random(data.shape) < share) * rng.normal(0, size, data.shape)
    fit = plait.fit(data, states=3)
    assert links(fit) == LINKS
    for name, site in fit.sites.items():
        assert_allclose(fit.model[site].emission[name].means, [0, 2, 4], atol=0.35)


def test_a_link_that_the_fit_gives_no_strength_is_dropped():
    data = planted(noise=plait.NegativeBinomial([2, 12, 50], 5)).simulate(1500, seed=1)
    fit = plait.fit(data, states=3)
    assert links(fit) == LINKS
    assert len(fit.model["b_state"].rule.parents) == 2


def test_a_rare_brief_status_is_no_outlier():
    pulse = plait.HMM([1, 0], [[0.97, 0.03]] * 2, {"y": Gaussian([0, 10], [1, 1])})
    fit = plait.fit(pulse.simulate(1000), states=2)
    assert_allclose(fit.model["y_state"].emission["y"].means, [0, 10], atol=0.5)


@pytest.mark.parametrize(
    "noise",
    [
        plait.Poisson([0.1, 1.5, 4]),  # so few values that they are read as statuses
        plait.NegativeBinomial([2, 12, 50], 5),
        plait.Gamma([1, 4, 14], 4),
        plait.Gamma([0.5, 3, 12], 2, [0.8, 0.2, 0.02]),
    ],
)
def test_counts_and_amounts_get_a_family_that_suits(noise, tmp_path):
    truth = planted(noise=noise)
    data, test = truth.simulate(1500), truth.simulate(3000, seed=1)
    fit = plait.fit(data, states=3)
    assert links(fit) >= LINKS and (fit.links["strength"] > 0.1).sum() == len(LINKS)
    fit.model.save(tmp_path / "model.json")
    gap = truth.log_likelihood(test) - plait.load(tmp_path / "model.json").log_likelihood(test)
    assert gap / test.size < 0.012
    plait.write_report(fit, data, tmp_path / "report.html")


def test_the_model_of_an_array_takes_that_array():
    data = planted().simulate(500)
    fit = plait.fit(data.to_numpy(), states=3)
    assert fit.model.log_likelihood(data.to_numpy()) == pytest.approx(fit.log_likelihood)


def test_words_stay_observed_and_what_the_user_knows_is_kept():
    data = planted(apart=8).simulate(800)
    data["a"] = pd.cut(data["a"], [-np.inf, 4, 12, np.inf], labels=["low", "mid", "high"])
    parts = [data[:400], data[400:]]
    fit = plait.fit(parts, states=3, forbidden=[("a", "d")], required=[("d", "a")])
    assert fit.model.sites == ("a", "b_state", "c_state", "d_state")
    assert {("a", "b"), ("b", "c"), ("d", "a")} <= links(fit)
    assert ("a", "d") not in links(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 1}, "states"),
        ({"states": []}, "states must be"),
        ({"states": 3, "cuts": 2}, "needs a column of measurements"),
        ({"states": 3, "inputs": "a"}, "give cuts to the numeric input 'a'"),
        ({"states": 3, "hidden": {"h": 2}}, "takes no hidden"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(plait.InputError, match=message):
        plait.fit(planted().simulate(50), **options)


def test_the_command_writes_a_report(tmp_path):
    planted().simulate(600).to_csv(tmp_path / "sensors.csv", index=False)
    (tmp_path / "plan.csv").write_text("site,x,y\na,0,0\nb,1,0\nc,2,0\nd,0,1\n")
    words = [tmp_path / "sensors.csv", "--states", "3", "--coordinates", tmp_path / "plan.csv"]
    result = CliRunner().invoke(app, ["fit", *map(str, words), "-o", str(tmp_path), "--json"])
    assert {(k["source"], k["target"]) for k in json.loads(result.stdout)["links"]} == LINKS
    assert "Sites without coordinates" not in (tmp_path / "report.html").read_text()


def test_effects_and_pairs_are_of_the_hidden_statuses(tmp_path):
    data, rng = planted().simulate(3000), np.random.default_rng(0)
    shared = 3 * rng.integers(3, size=len(data))
    data = data.assign(**{name: shared + rng.normal(size=len(data)) for name in "ef"})
    fit = plait.fit(data, states=3)
    rows = fit.effects().query("source == 'a' and target == 'b'")
    truth = np.where(rows["target_status"] == (rows["source_status"] + 1) % 3, 0.425, -0.2125)
    assert_allclose(rows["change"], truth, atol=0.1)
    assert ((rows["low"] < truth) & (truth < rows["high"])).sum() >= 8
    (pair,) = fit.together.itertuples()  # not b and d, which both hear a
    assert {pair.a, pair.b} == {"e", "f"} and pair.a_status == pair.b_status
    assert fit.link_model is fit.model
    assert len(pickle.loads(pickle.dumps(fit)).together) == 1
    plait.write_report(fit, data, tmp_path / "report.html")
    assert "Who only moves together" in (tmp_path / "report.html").read_text()
