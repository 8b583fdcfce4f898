"""EM for a model's parameters, from its own and from random starts."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from plait import progress
from plait.data.coded import Coded
from plait.infer.engine import infer
from plait.learn.em.ascent import Ascent, Position
from plait.learn.em.curvature import with_curvature
from plait.learn.em.effects import Logits
from plait.learn.em.expectation import Expectation
from plait.learn.em.stochastic import Walk, rounds
from plait.learn.em.unknowns import Unknowns, Values
from plait.learn.executors import spread
from plait.plan.verbs import Verb
from plait.threads import serial_blas

_PATIENT, _HASTY = 300, 4  # the most plain steps before the ascent speeds up


class Effort(NamedTuple):
    max_iter: int
    tol: float | None  # None for plain EM
    method: str = "auto"
    patient: bool = False  # the start matters, so keep to the maximum that plain EM would reach
    rough: bool = False  # stop at the first step that gains less than `tol`
    shared_by: int = 1  # how many E-steps share one question's budget for exact blocks


class Outcome(NamedTuple):
    values: Values
    # The objective after each iteration. The prior's constant is such that it ends at the
    # log-likelihood.
    history: list[float]
    scored: bool  # if not, that of `values` was never needed, and `history` ends one short
    converged: bool
    exact: bool
    objective: float  # with the same constant for all starts, to compare them by


def improve(
    unknowns: Unknowns,
    coded: Coded,
    effort: Effort,
    start: Values,
    executor: Any = None,
    expectation: Expectation | None = None,
) -> Outcome:
    """EM from `start`. Starts on the same data may share an `expectation`, which plans once."""
    # BLAS's own threads only get in the way of a wide measurement's small products.
    wide = any(channel.family.width > 1 for channel in unknowns.spec.channels)
    with serial_blas() if wide else nullcontext():
        return _improved(unknowns, coded, effort, start, executor, expectation)


def _improved(
    unknowns: Unknowns,
    coded: Coded,
    effort: Effort,
    start: Values,
    executor: Any,
    expectation: Expectation | None,
) -> Outcome:
    # Splitting costs a little. Plain EM does not magnify rounding, so it splits only to travel.
    split = executor is not None or effort.tol is not None
    expectation = expectation or Expectation(
        coded, effort.method, executor, split, effort.shared_by
    )
    walk = Walk(expectation)
    if effort.tol is not None and expectation.mostly_seen:
        unknowns = with_curvature(unknowns, coded)
    here = Position(unknowns, expectation if effort.tol is None else walk, start)
    if here.objective == -np.inf:  # asked in the usual way, the engine names the step at fault
        infer(unknowns.filled(start), coded, Verb.COUNTS, effort.method)
    if effort.tol is None:
        return _plain(here, effort.max_iter)
    # Where every site is seen in most rows, the start does not choose among maxima.
    seen = expectation.mostly_seen
    patient = effort.patient and here.expected.exact and not seen
    plain_steps = min(_PATIENT, effort.max_iter // 4) if patient else _HASTY
    # The M-step of probabilities is then nearly Newton's, but that of logits is far from it.
    apart = seen and any(isinstance(piece, Logits) for piece in unknowns.pieces)
    ascent = Ascent(here, effort.tol, plain_steps, effort.rough, coded if apart else None)
    del here  # its marginals are as large as the data
    while len(ascent.history) < effort.max_iter and not (ascent.stopped or walk.sampled):
        ascent.step()
        progress.report("fitting", len(ascent.history))
    here, history, converged = ascent.here, ascent.history, ascent.converged
    if walk.sampled and here.objective > -np.inf:
        later = islice(rounds(here, walk, effort.tol, seen), effort.max_iter - len(history))
        for here, converged in later:  # noqa: B007
            history.append(here.objective)
    return _scored(here, history, converged)


def _scored(last: Position, history: list[float], converged: bool) -> Outcome:
    score = last.expected.log_likelihood
    if score != last.objective:
        history = [score + (objective - last.objective) for objective in history]
    return Outcome(last.values, history, True, converged, last.expected.exact, last.objective)


def _plain(here: Position, steps: int) -> Outcome:
    history = []
    for step in range(1, steps + bool(here.unknowns.prior)):
        progress.report("fitting", step, steps)
        here = here.moved(here.improved)
        history.append(here.objective)
    progress.report("fitting", steps, steps)
    if here.unknowns.prior:
        return _scored(here, history, False)
    return Outcome(here.improved, history, False, False, here.expected.exact, here.objective)


def stepped(unknowns: Unknowns, expectation: Expectation, steps: int) -> Values:
    """Where so many plain steps lead from the start, with no score."""
    values = unknowns.start
    for _ in range(steps):
        values = Position(unknowns, expectation, values).improved
    return values


def best_of(
    unknowns: Unknowns, coded: Coded, effort: Effort, seeds: Sequence[Any], executor: Any = None
) -> Outcome:
    """The best outcome of the model's own start and of a random start for each seed."""
    if not seeds:
        return improve(unknowns, coded, effort, unknowns.start, executor)
    restart = partial(_restart, unknowns, coded, effort)
    outcomes = spread(restart, [None, *seeds], executor, "restarts")
    # Of maxima that are level, the first: a later one is the same with its labels shuffled.
    objectives = np.array([outcome.objective for outcome in outcomes])
    return outcomes[np.argmax(objectives >= objectives.max() - (effort.tol or 0) / 2)]


def _restart(unknowns: Unknowns, coded: Coded, effort: Effort, seed: Any) -> Outcome:
    start = unknowns.start
    if seed is not None:
        rng = np.random.default_rng(seed)
        start = [piece.random(rng) for piece in unknowns.pieces]
    outcome = improve(unknowns, coded, effort, start)
    if outcome.scored:
        return outcome
    last = Expectation(coded, effort.method)(unknowns.filled(outcome.values)).log_likelihood
    return outcome._replace(history=[*outcome.history, last], scored=True, objective=last)
