"""The chain engine against a textbook recursion in logs, which is itself checked by enumeration."""

from itertools import count, pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from plait.arrays import logs
from plait.infer.chain import lanes, passes, run
from plait.infer.chain.run import run_chain
from plait.infer.chain.scaling import Chain
from plait.model import durations
from plait.model.emissions import Evidence
from plait.plan.verbs import Verb

add = np.logaddexp.reduce


def random_chain(seed, states, lengths, ages=0, zeros=0.0, spread=1.0):
    rng = np.random.default_rng(seed)

    def weights(*shape):
        return np.where(rng.random(shape) < zeros, -np.inf, spread * rng.normal(size=shape))

    rows = sum(lengths)
    steps = np.repeat(rng.integers(3, size=rows), rng.choice([1, 9], rows))[:rows]
    table = np.vstack([np.zeros(states), weights(5, states)])
    hazards = None
    if ages:
        duration = np.exp(np.clip(weights(states, ages), None, 0)) + np.eye(ages)[-1] / 9
        hazards = durations.hazards(duration / duration.sum(1, keepdims=True))
    evidence = Evidence(rng.integers(6, size=rows, dtype=np.int32), table)
    starts = np.cumsum([0, *lengths])
    matrices = weights(3, states, states)
    matrices = -np.abs(matrices) if ages else matrices
    return Chain(matrices, steps.astype(np.int32), starts, evidence, hazards)


class Textbook:
    """One sequence, with every (status, age) as a state of its own."""

    def __init__(self, chain, first, end):
        states = chain.log_matrices.shape[1]
        hazards = np.tile([0.0, 1.0], (states, 1, 1)) if chain.hazards is None else chain.hazards
        self.shape, ages = hazards.shape[:2], hazards.shape[1]
        big = np.full((3, states, ages, states, ages), -np.inf)
        big[..., 0] = logs(hazards[:, :, 1, None]) + chain.log_matrices[:, :, None]
        for k, age in product(range(states), range(ages - 1)):
            big[:, k, age, k, age + 1] = logs(hazards[k, age, 0])
        self.codes = chain.steps[first:end]
        self.steps = big.reshape(3, states * ages, -1)[self.codes]
        start = np.full(self.shape, -np.inf)
        start[:, 0] = chain.log_matrices[self.codes[0], 0]
        self.start = start.ravel()
        self.seen = np.repeat(chain.evidence.log_rows[chain.evidence.index[first:end]], ages, 1)

    def forward(self, join=add, seen=None):
        seen = self.seen if seen is None else seen
        messages = [self.start + seen[0]]
        for step, row in zip(self.steps[1:], seen[1:], strict=True):
            messages.append(join(messages[-1][:, None] + step, 0) + row)
        return np.array(messages)

    def backward(self):
        messages = [np.zeros(len(self.start))]
        for step, row in zip(self.steps[:0:-1], self.seen[:0:-1], strict=True):
            messages.append(add(step + row + messages[-1], 1))
        return np.array(messages[::-1])

    def by_status(self, joint):
        return np.exp(joint - add(joint, 1, keepdims=True)).reshape(-1, *self.shape).sum(2)

    def score(self, path, join):
        on_path = np.arange(len(self.start)) // self.shape[1] == path[:, None]
        return join(self.forward(join, np.where(on_path, self.seen, -np.inf))[-1])

    def counts(self):
        alpha, beta = self.forward(), self.backward()
        pairs = alpha[:-1, :, None] + self.steps[1:] + (self.seen + beta)[1:, None]
        pairs = np.exp(pairs - add(alpha[-1])).reshape(-1, *self.shape, *self.shape)
        matrices = np.zeros((3, self.shape[0], self.shape[0]))
        np.add.at(matrices, self.codes[1:], pairs[..., 0].sum(2))
        matrices[self.codes[0], 0] += self.by_status(alpha + beta)[0]
        return matrices, np.stack([pairs[..., 1:].sum((0, 3, 4)), pairs[..., 0].sum((0, 3))], -1)


def check(chain):
    found = {verb: run_chain(chain, verb, 2, np.random.default_rng(0)) for verb in Verb}
    counts = []
    for number, (first, end) in enumerate(pairwise(chain.starts)):
        book, rows = Textbook(chain, first, end), slice(first, end)
        alpha = book.forward()
        so_far, best = add(alpha, 1), book.forward(np.max)[-1].max()
        for verb, answer in found.items():
            expected = best if verb == Verb.DECODE else so_far[-1]
            assert_allclose(answer.log_likelihoods[number], expected, rtol=1e-12, atol=1e-11)
        assert_allclose(found[Verb.FILTER].step_logs[rows].cumsum(), so_far, rtol=1e-12, atol=1e-11)
        if best == -np.inf:
            continue
        assert_allclose(found[Verb.FILTER].marginals[rows], book.by_status(alpha), atol=1e-10)
        for verb in (Verb.SMOOTH, Verb.COUNTS):
            expected = book.by_status(alpha + book.backward())
            assert_allclose(found[verb].marginals[rows], expected, atol=1e-10)
        assert_allclose(book.score(found[Verb.DECODE].paths[0, rows], np.max), best, rtol=1e-12)
        assert book.score(found[Verb.SAMPLE].paths[1, rows], add) > so_far[-1] - 9 * (end - first)
        counts.append(book.counts())
    if len(counts) == len(chain.starts) - 1:
        matrices, hazards = map(sum, zip(*counts, strict=True))
        assert_allclose(found[Verb.COUNTS].matrix_counts, matrices, atol=1e-8)
        if chain.hazards is not None:
            assert_allclose(found[Verb.COUNTS].hazard_counts, hazards, atol=1e-8)


def split_finely(patch):
    """Make short chains meet in the middle, use checkpoints, and take several calls."""
    for module in (passes, run):
        patch.setattr(module, "THREAD_WORK", 1)
    for name, value in {"CALL_WORK": 3000, "STORED": 1, "STORED_WITH_AGES": 1}.items():
        patch.setattr(passes, name, value)


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    states=st.sampled_from([1, 2, 3, 4, 5, 8, 11, 16, 29, 37]),
    lengths=st.lists(st.sampled_from([1, 2, 5, 18, 70]), min_size=1, max_size=3),
    ages=st.sampled_from([0, 0, 0, 1, 2, 5]),
    zeros=st.sampled_from([0, 0.1, 0.4]),
    spread=st.sampled_from([1, 1, 40, 100, 600]),
    finely=st.booleans(),
)
def test_every_verb(seed, states, lengths, ages, zeros, spread, finely):
    with pytest.MonkeyPatch.context() as patch:
        if finely:
            split_finely(patch)
        check(random_chain(seed, min(states, 9) if ages else states, lengths, ages, zeros, spread))


@pytest.mark.parametrize("ages", [0, 3])
@pytest.mark.parametrize("in_logs", [False, True])
def test_samples_follow_the_enumerated_posterior(ages, in_logs, monkeypatch):
    split_finely(monkeypatch)
    monkeypatch.setattr(run._ChainPass, "is_sound", lambda *_: not in_logs)
    chain = random_chain(3, 3, [4], ages, zeros=0.1)
    book = Textbook(chain, 0, 4)
    scores = np.array([book.score(np.array(path), add) for path in product(range(3), repeat=4)])
    answer = run_chain(chain, Verb.SAMPLE, 40_000, np.random.default_rng(0))
    assert_allclose(answer.log_likelihoods, add(scores), rtol=1e-12)
    shares = np.bincount(answer.paths @ [27, 9, 3, 1], minlength=81) / 40_000
    assert_allclose(shares, np.exp(scores - add(scores)), atol=0.008)
    assert not shares[scores == -np.inf].any()


@pytest.mark.parametrize("finely", [False, True])
@pytest.mark.parametrize("lead", [70, 85, 100, 110, 400])
def test_a_state_that_falls_far_behind_can_still_win(lead, finely, monkeypatch):
    if finely:
        split_finely(monkeypatch)
    matrices = logs(np.array([np.eye(2), np.eye(2), np.full((2, 2), 0.5)]))
    for index in ([1] * lead + [2] * (lead + 1), [1] * lead + [2] * 3 * lead + [1] * lead):
        steps = np.array([2] + [0] * (len(index) - 1), np.int32)
        evidence = Evidence(np.array(index, np.int32), np.log([[1, 1], [0.9, 0.1], [0.1, 0.9]]))
        check(Chain(matrices, steps, np.array([0, len(index)]), evidence))


def test_well_separated_states_need_no_logs(monkeypatch):
    monkeypatch.delattr(run._ChainPass, "in_logs")
    truth = np.repeat(np.arange(4), 60)
    start = np.tile(np.eye(4)[0], (4, 1))
    matrices = logs(np.array([0.9 * np.eye(4) + 0.1 * np.eye(4, k=1), np.eye(4), start]))
    table = np.vstack([np.zeros(4), -5000.0 * (1 - np.eye(4))])
    steps, index = np.int32([2] + [0] * 239), np.int32(truth + 1)
    check(Chain(matrices, steps, np.array([0, 240]), Evidence(index, table)))


@pytest.mark.parametrize("lengths", [[30_000], [40] * 900 + [20_000]])
def test_results_do_not_depend_on_the_threads(lengths, monkeypatch):
    chain = random_chain(5, 6, lengths)
    for verb in Verb:
        answers = []
        for threads in "13":
            monkeypatch.setenv("PLAIT_THREADS", threads)
            answers.append(run_chain(chain, verb, 2, np.random.default_rng(0)))
        for alone, shared in zip(*answers, strict=True):
            assert_array_equal(alone, shared)


def test_an_impossible_sequence_beside_a_doubtful_one():
    check(random_chain(2761, 13, [3, 66], zeros=0.6, spread=120))


@pytest.mark.parametrize(("module", "name"), [(passes, "sweep_rows"), (lanes, "sweep_forward")])
def test_an_interruption_stops_the_other_thread(monkeypatch, module, name):
    split_finely(monkeypatch)
    monkeypatch.setattr(lanes, "CALL_WORK", 1)
    chain = (one_matrix if module is lanes else random_chain)(0, 4, [200_000])
    for setting in "LEAST_STEPS", "CACHED_ENTRIES":
        monkeypatch.setattr(lanes, setting, 4)
    monkeypatch.setattr(lanes, "PATIENCE", 10**9)
    calls, sweep = count(1), getattr(module, name)

    def interrupted(*arguments):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return sweep(*arguments)

    monkeypatch.setattr(module, name, interrupted)
    with pytest.raises(KeyboardInterrupt):
        run_chain(chain, Verb.LIKELIHOOD)
    assert next(calls) < (2_000 if module is lanes else 10_000)


def check_in_lanes(chain, steps=384, patience=lanes.PATIENCE):
    """Whether each of the verbs that tried the lanes was finished there."""
    finished, work = [], lanes.Lanes.run

    def noted(*given):
        finished.append(bool(found := work(*given)))
        return found

    with pytest.MonkeyPatch.context() as patch:
        settings = {"LEAST_ROWS": 32, "LEAST_STEPS": steps, "CACHED_ENTRIES": 0}
        settings |= {"CALL_WORK": 5000 * (len(chain.steps) % 3)}  # one span to a call, or several
        for name, value in (settings | {"PATIENCE": patience}).items():
            patch.setattr(lanes, name, value)
        patch.setattr(lanes.Lanes, "run", noted)
        check(chain)
    return finished


def one_matrix(seed, states, lengths, zeros=0.0, spread=1.0):
    """The starts and the evidence may be extreme, or zero, but the shared matrix is mild."""
    rng = np.random.default_rng(seed)
    chain = random_chain(seed, states, lengths, 0, zeros, spread)
    chain.log_matrices[2] = 4 * rng.normal(size=(states, states))
    chain.log_matrices[:] = -np.abs(chain.log_matrices)
    chain.steps[:] = 2
    chain.steps[chain.starts[:-1]] = rng.integers(3, size=len(lengths))
    return chain


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    states=st.sampled_from([1, 2, 3, 4, 5, 7, 17]),
    lengths=st.sampled_from([[32], [47], [333], [1, 90, 1, 2, 130], [8] * 16, [1, 7, 9] * 9]),
    steps=st.sampled_from([2, 5, 384]),
    zeros=st.sampled_from([0, 0.2]),
    spread=st.sampled_from([1, 40, 600]),
)
def test_stretches_side_by_side(seed, states, lengths, steps, zeros, spread):
    finished = check_in_lanes(one_matrix(seed, states, lengths, zeros, spread), steps, 10**6)
    assert len(finished) == 5
    assert all(finished) or zeros or spread > 1


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    states=st.sampled_from([1, 2, 3, 5, 8]),
    lengths=st.sampled_from([[64], [333], [1, 90, 1, 2, 130], [8] * 16]),
    steps=st.sampled_from([2, 384]),
)
def test_stretches_whose_rows_have_their_own_matrices(seed, states, lengths, steps):
    chain = random_chain(seed, states, lengths)
    chain.log_matrices[:] = -np.abs(chain.log_matrices)
    chain.steps[4:6] = 0, 1
    assert check_in_lanes(chain, steps, 10**6) == [True] * 4
    chain.log_matrices[1, 0, 0] = -100
    assert not check_in_lanes(chain, steps)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    states=st.sampled_from([2, 3, 5, 9]),
    lengths=st.sampled_from([[47], [333], [1, 90, 1, 2, 130], [8] * 16]),
    steps=st.sampled_from([2, 5, 384]),
    shape=st.sampled_from(["cycle", "onward", "apart", "scattered"]),
    zeros=st.sampled_from([0, 0.1]),
    spread=st.sampled_from([1, 15, 100, 600]),
)
def test_stretches_under_a_matrix_with_zeros(seed, states, lengths, steps, shape, zeros, spread):
    chain, eye = one_matrix(seed, states, lengths, zeros, spread), np.eye(states)
    moves = {
        "cycle": np.roll(eye, 1, 1),
        "onward": np.eye(states, k=1),
        "apart": 0,
        "scattered": np.tril(np.random.default_rng(seed).random(eye.shape) < 0.5),
    }
    chain.log_matrices[:2] = np.where(chain.log_matrices[:2] > -np.inf, -1.0, -np.inf)
    chain.log_matrices[2] += logs(1.0 * (eye + moves[shape] > 0))
    if seed % 2:  # measurements, of which each row has its own
        rows = chain.evidence.log_rows[np.append(0, chain.evidence.index)]
        chain = chain._replace(evidence=Evidence(np.arange(1, len(rows), dtype=np.int32), rows))
    finished = check_in_lanes(chain, steps, 10**6)
    assert len(finished) == 5
    assert all(finished) or zeros or spread > 1 or (shape != "cycle" and max(lengths) > 8)


@pytest.mark.parametrize(("states", "verbs"), [(64, 5), (65, 4), (131, 4)])
def test_a_best_path_takes_lanes_for_fewer_states_than_the_other_verbs(states, verbs):
    assert check_in_lanes(one_matrix(0, states, [70, 40]), patience=10**6) == [True] * verbs


@pytest.mark.parametrize(("patience", "finishes"), [(0, False), (10**6, True)])
def test_a_chain_that_hardly_forgets_its_start(patience, finishes):
    matrices = logs(np.array([[[0.9, 0.1]] * 2, *[[[1 - 1e-9, 1e-9], [1e-9, 1 - 1e-9]]] * 2]))
    table = np.log([[1, 1], [0.51, 0.49], [0.49, 0.51]])
    index = np.random.default_rng(0).integers(3, size=500, dtype=np.int32)
    steps = np.minimum(np.arange(500, dtype=np.int32), 1)
    chain = Chain(matrices, steps, np.array([0, 500]), Evidence(index, table))
    assert check_in_lanes(chain, 10, patience) == [finishes] * 5


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    states=st.sampled_from([2, 3, 7]),
    rows=st.sampled_from([64, 333, 1100]),
    steps=st.sampled_from([2, 5, 384]),
    shares=st.sampled_from([2, 4]),
    kind=st.sampled_from(["mild", "sticky", "cycle", "own matrices"]),
)
def test_threads_share_one_sequence(seed, states, rows, steps, shares, kind):
    chain, eye = one_matrix(seed, states, [rows]), np.eye(states)
    if kind == "sticky":  # no rehearsal is long enough
        chain.log_matrices[2] = np.log(eye + 1e-6) - 1
        chain.evidence.log_rows[:] /= 100
    elif kind == "cycle":
        chain.log_matrices[2] += logs(1.0 * (eye + np.roll(eye, 1, 1) > 0))
    elif kind == "own matrices":
        chain.steps[:] = np.random.default_rng(seed).integers(3, size=rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run._ChainPass, "share_count", lambda self: shares if self.dense else 1)
        finished = check_in_lanes(chain, steps, 10**6)
    if kind == "sticky" and rows > 1000:
        assert len(finished) > 5  # verbs were done again
    elif kind == "own matrices" and rows > 1000 and steps > 5:
        assert finished == [True] * 4


def test_a_state_that_falls_far_behind_is_kept_out_of_lanes():
    """With no way back, late evidence must still be able to overturn early evidence."""
    matrices = logs(np.array([[[0.5, 0.5], [0, 0]], [[1, 0], [0, 1]], [[1, 0], [0, 1]]]))
    table = np.array([[0, 0], [0, -200], [-200, 0.0]])
    index = np.tile(np.repeat([1, 2], [5, 6]).astype(np.int32), 20)
    steps = np.tile(np.minimum(np.arange(11, dtype=np.int32), 1), 20)
    chain = Chain(matrices, steps, np.arange(0, len(steps) + 1, 11), Evidence(index, table))
    assert not any(check_in_lanes(chain))
