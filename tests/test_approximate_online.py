"""The online filter where its steps are approximate."""

import json
from pathlib import Path

import brute
import numpy as np
import pytest
from hard_networks import hard_network
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from test_approximate import coupled, logistic, with_holes
from test_approximate_parts import NOISY, PARTS, XOR, beside_a_ring, data_for

import plait
from plait.infer.online import step
from plait.plan import blocks

pytestmark = pytest.mark.filterwarnings("ignore::plait.ApproximationWarning")

seeds = st.integers(0, 2**32 - 1)


def follow(stream, data):
    presents = [stream.update(row) for row in data.to_dict("records")]
    return np.array([np.concatenate(list(present.values())) for present in presents])


def flat(model, beliefs):
    return np.hstack([beliefs[site] for site in model.sites])


def test_a_block_too_large_turns_approximate_and_repeats_the_batch_filter():
    model, data = coupled("ring", 0.8, 12, seed=0, sites=60, seen=15)
    stream, expected = model.online(), model.filter(data)
    assert_allclose(follow(stream, data), flat(model, expected), atol=0.005)
    present = stream.update({0: 1})
    assert not present.exact
    assert present.approximate == tuple(range(1, 60))
    with pytest.warns(plait.ApproximationWarning):
        assert stream.log_likelihood < expected.log_likelihood


@given(seeds, st.booleans())
@settings(max_examples=30)
def test_any_network_can_turn_approximate_at_any_step_and_be_resumed(seed, chain):
    rng = np.random.default_rng(seed)
    features = ("influence", "table", "emission", "duration") if chain else brute.FEATURES
    model = brute.random_network(rng, 1 if chain else 3, features)
    data, turn = brute.random_data(rng, model, 8, 60), int(rng.integers(6))
    exact = model.online("exact")
    expected = follow(exact, data)
    stream = model.online()
    follow(stream, data[:turn])
    stream = model.online("approximate", state=stream.state())
    found = follow(stream, data[turn:6])
    resumed = model.online("approximate", state=json.loads(json.dumps(stream.state())))
    found = np.vstack([found, follow(resumed, data[6:])])
    assert_allclose(follow(stream, data[6:]), found[-2:], atol=1e-12)
    assert np.abs(found - expected[turn:]).mean() < (1e-9 if chain else 0.04)
    assert resumed.log_likelihood == pytest.approx(exact.log_likelihood, abs=1e-9 if chain else 1)


def test_logistic_networks_are_followed_by_particles(monkeypatch):
    monkeypatch.setattr(step, "STEP_BUDGET", 0)
    monkeypatch.setattr(blocks, "CHEAP_CELL", 0)
    model = logistic(5, [2] * 5, seed=0)
    data = with_holes(model, 30, seed=0)
    assert np.abs(follow(model.online(), data) - flat(model, model.filter(data))).max() < 0.06


def test_a_state_resumes_whatever_the_layout_of_its_odds(monkeypatch):
    """Released states hold odds in planes, and as many particles as those could afford."""
    monkeypatch.setattr("plait.infer.online.crowd._WORK", 0)  # so that the swarms alone answer

    def resumed(state):
        model = logistic(4, [7, 2, 17, 9], seed=0)
        data, stream = with_holes(model, 12, seed=0, share=0.6), model.online("approximate")
        follow(stream, data[:6])
        saved = json.loads(json.dumps(stream.state()))
        again = model.online("approximate", state=state or saved)
        return saved, follow(stream, data[6:]), follow(again, data[6:])

    with monkeypatch.context() as patch:
        patch.setattr("plait.infer.approximate.fans._MANY_PLANES", 99)
        in_planes, expected, _ = resumed(None)
    tall, unbroken, found = resumed(None)
    assert len(tall["rings"]["arrays"][-2]) != len(in_planes["rings"]["arrays"][-2])
    assert_allclose(found, unbroken, atol=1e-12)
    assert_allclose(resumed(in_planes)[2], expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["tables", "logistic", "absorbing", "durations", "lags", "gates"])
def test_strong_loops_are_followed_by_a_crowd_that_is_saved_whole(kind):
    """Propagation alone is up to 0.27 off on these, and two small swarms 0.14."""
    model, data = hard_network(kind, 0.97, seed=1, steps=40)
    stream = model.online()
    follow(stream, data[:3])
    stream = model.online("approximate", state=stream.state())
    found = follow(stream, data[3:30])
    again = model.online("approximate", state=json.loads(json.dumps(stream.state())))
    found = np.vstack([found, follow(again, data[30:])])
    assert_allclose(follow(stream, data[30:]), found[-10:], atol=1e-12)
    expected = model.filter(data, "exact")
    assert_allclose(found, flat(model, expected)[3:], atol=0.05)
    assert stream.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.5)


def test_a_row_is_not_settled_where_the_crowd_is_far_off():
    model, data = hard_network("xor", 0.97, seed=1)
    stream = model.online("approximate")
    presents = [stream.update(row) for row in data.to_dict("records")]
    found = np.array([np.concatenate(list(present.values())) for present in presents])
    worst = np.abs(found - flat(model, model.filter(data, "exact"))).max(1)
    settled = np.array([present.settled for present in presents])
    assert worst[settled].max() < 0.06 < worst.max()


@pytest.mark.parametrize(
    "rule", [plait.Table(["a"], np.full((2, 2), 0.5)), plait.Logistic([0, 0], {"a": np.eye(2)})]
)
def test_a_rejected_row_leaves_the_filter_as_it_was(rule):
    copy = plait.Site(2, plait.Influence({"a": (1, np.eye(2))}))
    coin = plait.Site(2, rule)
    stream = plait.Network({"a": coin, "b": copy, "c": copy}).online("approximate")
    stream.update({"b": 0})
    before = stream.state()
    with pytest.raises(plait.ImpossibleError, match="step 1"):
        stream.update({"b": 0, "c": 1})
    assert stream.state() == before


def test_a_damaged_or_unsuitable_state_is_refused():
    model = logistic(3, [2] * 3, seed=0)
    stream = model.online("approximate")
    stream.update({0: 1})
    state = stream.state()
    with pytest.raises(plait.InputError, match="approximate"):
        model.online("exact", state=state)
    for text in ("", "not base64", state["rings"]["crowd"][:40]):
        with pytest.raises(plait.InputError, match="damaged"):
            model.online(state=state | {"rings": state["rings"] | {"crowd": text}})
    state["rings"]["arrays"][2][0] = 2
    with pytest.raises(plait.InputError, match="damaged"):
        model.online(state=state)
    state["rings"]["arrays"].pop()
    with pytest.raises(plait.InputError, match="damaged"):
        model.online(state=state)


def resumed(model, stream):
    return model.online(state=json.loads(json.dumps(stream.state())))


@pytest.mark.parametrize("name", PARTS)
def test_a_weakly_linked_part_stays_right(name):
    data = data_for(name)
    model, table = beside_a_ring(PARTS[name], data)
    stream = model.online()
    found = follow(stream, table[:30])
    found = np.vstack([found, follow(resumed(model, stream), table[30:])])
    assert_allclose(found[:, :2], plait.Network(PARTS[name]).filter(data)["z"], atol=0.02)


def test_a_block_stays_exact_until_hidden_cells_tie_it_to_a_large_one():
    part = {
        "a": plait.Site(2, plait.Table(["a", "b"], XOR)),
        "b": plait.Site(2, plait.Table(["a"], NOISY)),
        "z": plait.Site(2, plait.Table(["a"], NOISY)),
    }
    data = plait.Network(part).simulate(20)[["z"]].astype(float)
    data.loc[12:, "z"] = np.nan
    model, table = beside_a_ring(part, data)
    stream, expected = model.online(), flat(plait.Network(part), plait.Network(part).filter(data))
    assert_allclose(follow(stream, table[:11])[:, :6], expected[:11], atol=1e-12)
    stream = resumed(model, stream)
    assert {"r1", "a"} & set(stream.update(table.iloc[11].to_dict()).approximate) == {"r1"}
    assert_allclose(follow(stream, table[12:])[:, :6], expected[12:], atol=0.01)
    assert "a" in stream.update().approximate
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(table), abs=0.1)


def with_listeners(rng, count):
    """A core of three sites, one of them seen, and sites that only listen, also to each other."""

    def site(*parents):
        links = {p: (1 / len(parents), rng.dirichlet([0.5, 0.5], 2)) for p in parents}
        return plait.Site(2, plait.Influence(links))

    sites = {0: site(0, 1), 1: site(1, 2), 2: site(2, 0), 3: site((0, 0))}
    for i in range(4, 4 + count):
        heard = int(rng.integers(i))
        sites[i] = site(i, (heard, 0 if heard == 3 else int(rng.integers(3))))
    return plait.Network(sites)


@pytest.mark.parametrize("seed", range(3))
def test_sites_that_influence_nothing_seen_stay_exact(seed):
    model = with_listeners(np.random.default_rng(seed), 80)
    data = model.simulate(12, seed).astype(float)
    data[0] = data[0].mask(np.arange(12) % 3 != 1)
    data.iloc[:, 2:] = np.where(np.arange(12)[:, None] == 10, data.iloc[:, 2:], np.nan)
    stream, expected = model.online(), model.filter(data[:10])
    found = follow(stream, data[:5])
    found = np.vstack([found, follow(stream := resumed(model, stream), data[5:10])])
    assert expected.exact
    assert_allclose(found, flat(model, expected), atol=1e-12)
    assert stream.state()["exact"]
    assert stream.log_likelihood == pytest.approx(expected.log_likelihood)
    assert np.abs(follow(stream, data[10:]) - flat(model, model.filter(data))[10:]).mean() < 0.01


@pytest.mark.parametrize("name", ["exact", "propagation", "particles", "durations"])
def test_version_1_states_give_the_answers_that_they_gave(name):
    saved = json.loads((Path(__file__).parent / "states" / f"{name}-1.json").read_text())
    model = plait.load(Path(__file__).parent / "states" / f"{name}-model.json")
    stream = model.online(state=saved["state"])
    found = [np.concatenate(list(stream.update(dict(row)).values())) for row in saved["rows"]]
    assert_allclose(found, saved["beliefs"], atol=1e-9)
    assert stream.log_likelihood == pytest.approx(saved["log_likelihood"])
