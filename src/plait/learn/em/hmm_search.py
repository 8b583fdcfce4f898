"""Learning an HMM from nothing: starts run briefly, and the best go on to convergence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from plait.data.coded import Coded
from plait.learn import settings
from plait.learn.em.driver import Effort, Outcome
from plait.learn.em.emissions import Measured
from plait.learn.em.expectation import Expected
from plait.learn.em.groups import guessed_groups, summaries
from plait.learn.em.hmm_form import STATE
from plait.learn.em.hmm_sites import Extras, in_order
from plait.learn.em.problem import Problem
from plait.learn.em.seeding import features, lasting_directions, seeded_weights, stretch_weights
from plait.learn.executors import spread
from plait.model.emissions import Categorical, Gaussian, Regression
from plait.model.site import Site
from plait.model.spec import Spec
from plait.ragged import owners, runs, starts_of

_TRIAL_ROWS = 20_000  # the starts compete on a sample of a longer table
_FIRST_ROWS = 1000  # for each state: the sample on which the first few starts may agree
_THREAD_ROWS = 10_000  # with fewer, a step is mostly Python, and threads only wait for each other
_STRETCHES = 20
_FINALISTS = 4
_COLLAPSED_STEPS = 100  # EM crawls along a variance's floor, for gains that mean nothing
_BRIEF, _ROUGH = Effort(12, 0.03, rough=True), Effort(60, 0.001, rough=True)
_TIMED = Effort(60, 0.01, rough=True)  # enough to rank finalists whose durations make steps dear
# With so many columns each row all but names its state, so that a start shows its worth at once.
# Later steps mostly sort the maxima that noise makes, of which the highest predicts no better.
_MANY_COLUMNS, _MANY_CELLS = 10, 10_000  # with fewer cells, patience costs under a second
_WIDE_ROUNDS = (
    Effort(4, 0.03, rough=True),
    Effort(8, 0.03, rough=True),
    Effort(20, 0.01, rough=True),
)


class Candidate(NamedTuple):
    problem: Problem
    outcome: Outcome

    @property
    def site(self) -> Site:
        return self.problem.fitted(self.outcome)[STATE]

    @property
    def spec(self) -> Spec:
        return self.problem.unknowns.filled(self.outcome.values)

    @property
    def collapsed(self) -> bool:
        """A state that has shrunk onto a few equal values scores well and explains nothing."""
        pairs = zip(self.problem.unknowns.pieces, self.outcome.values, strict=True)
        return any(isinstance(p, Measured) and p.estimator.collapsed(value) for p, value in pairs)

    @property
    def holds_outliers(self) -> bool:
        """A normal state that is rare and brief, and wide or tiny, is noise of the others."""
        site = self.site
        normal = [family for family in site.emission.values() if isinstance(family, Gaussian)]
        if not normal or site.duration is not None or (transition := site.transition()) is None:
            return False
        if not (brief := transition.diagonal() < 0.5).any():
            return False
        counts = self.problem.weights({STATE: site})[0].sum(0)
        variances = np.hstack([family._moments()[1] for family in normal])
        wide = (variances > settings.OUTLIER_VARIANCE * variances[counts.argmax()]).any(1)
        rare = brief & (counts < settings.OUTLIER_SHARE * counts.sum())
        return bool((rare & (wide | (counts < settings.FEWEST_STATUS_ROWS))).any())

    @property
    def rank(self) -> tuple[bool, float]:
        return self.collapsed, -self.outcome.objective


class Search(NamedTuple):
    """Plain chains compete first, since they are the quickest. The finalists get the `extras`."""

    extras: Extras
    prior: float
    restarts: int | None  # None stops early if the first starts agree
    seed: int
    effort: Effort
    executor: Any

    def best(self, blank: Site, coded: Coded) -> Candidate:
        """The best chain that has the states and channels of `blank`."""
        states, race, field = len(blank.statuses), None, None
        if self.restarts is None and self.extras.groups == 1 and states in settings.AGREEING_STARTS:
            race = _Race(self, self._trial(blank, coded, _FIRST_ROWS * states))
            field = race.agreed(settings.AGREEING_STARTS[states])
        if not field:
            if race is None or race.trial.coded.rows < coded.rows:
                race = _Race(self, self._trial(blank, coded, _TRIAL_ROWS))
            count = settings.MOST_STARTS if self.restarts is None else self.restarts + 1
            field = race.finalists(count if states > 1 else 1)
        trial = field[0].problem
        if len(field) > 1:
            rough = self._replace(effort=_TIMED) if self.extras.duration else self
            rough = self._replace(effort=_ROUGH) if trial.coded.rows < coded.rows else rough
            finish = partial(rough._finished, sample=trial.coded, coded=coded)
            threaded = self.executor is None and (_is_large(trial) or bool(self.extras.duration))
            field = spread(finish, field, None, "finishing", threaded)
            best = min(field, key=lambda found: found.rank)
            return best if rough is self else self.solved(best.site, coded)
        return self._finished(field[0], coded, coded)

    def held_out(self, blank: Site, coded: Coded) -> float:
        """The log-probability of every fourth stretch of rows, for a chain fitted to the rest."""
        held = np.arange(coded.rows) * _STRETCHES // coded.rows % 4 == 3
        rest = _without(coded, held)
        site = self._replace(prior=max(self.prior, settings.PRIOR)).best(blank, rest).site
        return _log_likelihood(site, coded) - _log_likelihood(site, rest)

    def _trial(self, blank: Site, coded: Coded, rows: int) -> Problem:
        whole = self.extras.groups > 1 or bool(self.extras.start_inputs)
        sample = _sample(coded, rows, whole, np.random.default_rng(self.seed))
        # What is learned here must leave other rows, and the extras' first steps, possible.
        last = sample is coded and self.extras.plain
        return Problem(
            {STATE: blank}, sample, self.prior if last else max(self.prior, settings.PRIOR)
        )

    def _finished(self, found: Candidate, sample: Coded, coded: Coded) -> Candidate:
        most = _COLLAPSED_STEPS if found.collapsed else self.effort.max_iter
        effort = self.effort._replace(max_iter=min(self.effort.max_iter, most))
        solved = self._replace(effort=effort).solved
        site = in_order(found.site, found.problem, self.extras.groups)
        finished = solved(self.extras.added(site, int(np.diff(coded.starts).max())), sample)
        # The last steps seldom change the order of the means, but they may.
        ordered = in_order(site := finished.site, finished.problem, self.extras.groups)
        return finished if ordered is site else solved(ordered, sample)

    def solved(self, site: Site, coded: Coded) -> Candidate:
        problem = Problem({STATE: site}, coded, self.prior)
        problem = problem.possible() if site.duration is not None else problem
        outcome = problem.solve(self.effort, executor=self.executor)
        return Candidate(*problem.unbound(outcome, self.effort, self.executor))


class _Race:
    """Numbered starts on one trial, each of which has run some of the rounds, and none twice."""

    def __init__(self, search: Search, trial: Problem) -> None:
        self.trial, self._search, width = trial, search, _width(trial)
        wide = width >= _MANY_COLUMNS and width * trial.coded.rows >= _MANY_CELLS
        self._hasty = wide and search.restarts is None
        self._rounds = _WIDE_ROUNDS if self._hasty else (_BRIEF, _ROUGH)
        self._guesses = _Guesses(trial, search.extras.groups, search.seed, wide)
        self._reached: list[dict[int, Candidate]] = [{} for _ in self._rounds]

    def _after(self, stage: int, starts: Sequence[int]) -> dict[int, Candidate]:
        """Where a round leaves these starts, best first."""
        trial, effort, reached = self.trial, self._rounds[stage], self._reached[stage]
        new = [start for start in starts if start not in reached]
        work, task = partial(self._guesses.run, effort), "trying starts"
        items: list[Any] = new
        if stage:
            work, task = partial(trial.solve, effort), "refining"
            items = [self._reached[stage - 1][start].outcome.values for start in new]
        outcomes = spread(work, items, self._search.executor, task, _is_large(trial))
        reached.update(zip(new, map(partial(Candidate, trial), outcomes), strict=True))
        return _ranked({start: reached[start] for start in starts})

    def agreed(self, wave: int) -> list[Candidate] | None:
        """The best maximum of a few waves of starts, once as many as one wave have reached it."""
        field: dict[int, Candidate] = {}
        # Some of a regression's starts are blind to what its states differ in, so they may fail.
        for first in range(0, settings.MOST_STARTS // 2 if self._guesses.regressed else wave, wave):
            field = _ranked(field | self._after(0, range(first, first + wave)))
            if not _agree([*field.values()][:wave]):
                rising = [at for at in [*field][:wave] if not field[at].outcome.converged]
                field = _ranked(field | self._after(1, rising))
            if _agree(leaders := [*field.values()][:wave]):
                return leaders[:1]
        return None

    def finalists(self, count: int) -> list[Candidate]:
        """The best few distinct maxima of so many starts, a third of which go on each time."""
        field = self._after(0, range(count))
        for stage in range(1, len(self._rounds)):
            field = self._after(stage, [*field][: -(-len(field) // 3)])
        distinct: list[Candidate] = []
        for found in field.values():
            if (
                not distinct
                or abs(distinct[-1].rank[1] - found.rank[1]) > settings.SAME_MAXIMUM / 10
            ):
                distinct.append(found)
        most = 1 if self._hasty and self._search.extras.plain else _FINALISTS
        return distinct[: min(most, -(-len(field) // 2))]


def _width(trial: Problem) -> int:
    return sum(channel.family.width for channel in trial.unknowns.spec.channels)


def _is_large(trial: Problem) -> bool:
    return trial.coded.rows * max(_width(trial) / 4, 1) >= _THREAD_ROWS


def _log_likelihood(site: Site, coded: Coded) -> float:
    problem = Problem({STATE: site}, coded, 0)
    return problem.expectation(problem.unknowns.spec).log_likelihood


def _agree(field: list[Candidate]) -> bool:
    gap = field[0].outcome.objective - field[-1].outcome.objective
    return gap <= settings.SAME_MAXIMUM and not field[-1].collapsed


def _ranked(field: dict[int, Candidate]) -> dict[int, Candidate]:
    return dict(sorted(field.items(), key=lambda entry: entry[1].rank))


class _Guesses:
    """States may differ in level, which clusters find, or otherwise, which stretches of time do."""

    def __init__(self, problem: Problem, groups: int, seed: int, wide: bool) -> None:
        self.problem, self._groups, self._seed = problem, groups, seed
        pieces = [piece for piece in problem.unknowns.pieces if isinstance(piece, Measured)]
        families, values = [p.start for p in pieces], [p.estimator.measurement for p in pieces]
        self._points = features(families, values)
        self._lasting, states = self._points, int(problem.unknowns.spec.rules.sizes[0])
        scores = [
            p.start._scores(p.estimator.measurement)
            for p in pieces
            if isinstance(p.start, Regression)
        ]
        self.regressed = bool(scores)
        # Among many columns, noise hides the clusters of single steps.
        self._averaged = (0, 1, 2, 5) if scores else (1,) if wide and self._points.size else ()
        if self._averaged:
            self._lasting = lasting_directions(
                np.hstack(scores or [self._points]), max(states - 1, 1)
            )
        if groups > 1:
            pairs = zip(families, values, strict=True)
            codes = [read[:, 0] - 1 for family, read in pairs if isinstance(family, Categorical)]
            self._summaries = summaries(problem.coded.starts, self._points, codes)

    def run(self, effort: Effort, start: int) -> Outcome:
        unknowns, coded = self.problem.unknowns, self.problem.coded
        spec, rng = unknowns.spec, np.random.default_rng((self._seed, start))
        size = int(spec.rules.sizes[0])
        states = size // self._groups
        if self._groups == 1:
            points = self._lasting if start % 6 in self._averaged else self._points
            weights = self._weights(points, states, start, rng)
        else:
            group = guessed_groups(self._summaries, self._groups, start, rng)[owners(coded.starts)]
            weights = np.full((coded.rows, self._groups, states), 1e-6)
            for at in range(self._groups):
                weights[group == at, at] += self._weights(
                    self._points[group == at], states, start, rng
                )
            weights = weights.reshape(coded.rows, size)
        known = np.flatnonzero(coded.codes[:, 0] >= 0)
        weights[known, coded.codes[known, 0]] += 10 * weights.sum() / max(len(known), 1)
        # An M-step from the guess gives the emissions, and from these counts a chain that lingers.
        counts = np.ones(len(spec.parameters))
        staying = spec.blocks.offset[1] + np.arange(size) * (size + 1)
        counts[staying] += states * (1, 4, 10, 0.2, 1)[start % 5]
        guess = Expected(0.0, 100 * counts, {0: weights}, True)
        values = [
            piece.estimator.seeded(weights, rng)
            if isinstance(piece, Measured)
            else piece.improved(piece.start, guess)
            for piece in unknowns.pieces
        ]
        return self.problem.solve(effort, values)

    @staticmethod
    def _weights(points: np.ndarray, states: int, start: int, rng: np.random.Generator) -> Any:
        if start % 3 == 2 or not points.size:
            return stretch_weights(len(points), states, rng)
        return seeded_weights(points, states, rng, rounds=0 if start % 3 else 8)


def _sample(coded: Coded, rows: int, whole: bool, rng: np.random.Generator) -> Coded:
    """Sequences, or unless they must be `whole` stretches of long ones, from all over the data."""
    if coded.rows <= 1.5 * rows:
        return coded
    cuts = coded.starts if whole else np.union1d(coded.starts, np.arange(0, coded.rows, 200))
    pieces = len(cuts) - 1
    if (count := max(-(-pieces * rows // coded.rows), 100 * whole)) >= pieces:
        return coded
    chosen = ((np.arange(count) + rng.random(count)) * pieces / count).astype(int)
    lengths = np.diff(cuts)[chosen]
    return coded.take(runs(cuts[chosen], lengths), starts_of(lengths))


def _without(coded: Coded, rows: np.ndarray) -> Coded:
    measurements = tuple(
        np.where(rows[:, None], np.nan if values.dtype.kind == "f" else 0, values)
        for values in coded.measurements
    )
    return replace(coded, codes=np.where(rows[:, None], -1, coded.codes), measurements=measurements)
