"""The E-step: planned once, and shared out by sequence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from plait.data.coded import Coded
from plait.data.readings import readings
from plait.infer.answer import Carried
from plait.infer.engine import run
from plait.infer.lone import infer_lone
from plait.learn.executors import spread
from plait.model.spec import Spec
from plait.plan.blocks import TIME_BUDGET
from plait.plan.effort import growth
from plait.plan.planner import Plan, make_plan
from plait.plan.verbs import Verb

Result = TypeVar("Result")

_SHARE_CELLS = 1 << 16
_MOST_SHARES = 64


class Expected(NamedTuple):
    log_likelihood: float
    counts: np.ndarray  # like the parameters
    weights: dict[int, np.ndarray]  # the smoothed marginals of each site that has an emission
    exact: bool
    settled: bool = True  # every approximation converged


EStep = Callable[[Spec], Expected]


class _Share:
    """Some of the sequences. Its plan is made where it runs, and does not travel."""

    def __init__(self, coded: Coded, method: str, shared_by: int) -> None:
        self._coded, self._method, self._shared_by = coded, method, shared_by
        self._read: Coded | None = None
        self._plan: Plan | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Share, (self._coded, self._method, self._shared_by)

    def _planned(self, spec: Spec) -> Plan:
        if self._plan is None:
            budget = TIME_BUDGET * min(growth(self._coded.codes.size) / self._shared_by, 1)
            self._plan = make_plan(spec, self._coded, Verb.COUNTS, self._method, budget=budget)
        return self._plan

    def expect(
        self, spec: Spec, carried: Carried | None = None, seed: int = 0, scored: bool = True
    ) -> Expected:
        if self._read is None:
            self._read = replace(self._coded, measurements=readings(spec, self._coded))
        if not (answer := infer_lone(spec, self._read, Verb.COUNTS, self._method)):
            # The same draws each time keep it a function of the parameters.
            plan, rng = self._planned(spec), np.random.default_rng(seed) if seed else None
            answer = run(plan, spec, self._read, rng=rng, strict=False, carried=carried)
        weights = {}
        for channel in spec.channels:
            first = answer.columns[channel.site]
            marginals = answer.marginals[:, first : first + channel.family.states]
            weights[channel.site] = np.ascontiguousarray(marginals)
        total = answer.log_likelihood(None) if scored else float(answer.log_likelihoods.sum())
        return Expected(total, answer.counts, weights, not answer.approximate, answer.settled)


def _resumed(
    task: tuple[_Share, Carried], spec: Spec, seed: int, scored: bool
) -> tuple[Expected, Carried]:
    return task[0].expect(spec, task[1], seed, scored), task[1]


def _joined(parts: Sequence[Expected]) -> Expected:
    if len(parts) == 1:
        return parts[0]
    totals, counts, weights, exact, settled = zip(*parts, strict=True)
    joined = {site: np.concatenate([part[site] for part in weights]) for site in weights[0]}
    return Expected(sum(totals), np.sum(counts, 0), joined, all(exact), all(settled))


def _parts(coded: Coded, count: int) -> list[Coded]:
    """At most so many runs of sequences, of about equal length."""
    if count < 2 or coded.sequences < 2:
        return [coded]
    cuts = np.unique(coded.starts.searchsorted(np.linspace(0, coded.rows, count + 1)))
    runs = (coded.starts[first : last + 1] for first, last in pairwise(cuts))
    return [coded.take(slice(starts[0], starts[-1]), starts - starts[0]) for starts in runs]


class Expectation:
    """The shares depend on the data alone, so the sums are the same wherever they are worked."""

    def __init__(
        self,
        coded: Coded,
        method: str = "auto",
        executor: Any = None,
        split: bool = True,
        shared_by: int = 1,
    ) -> None:
        """One question's time for exact blocks is `shared_by` so many E-steps."""
        self._coded, self._executor = coded, executor
        shares = min(coded.codes.size // _SHARE_CELLS, _MOST_SHARES) if split else 1
        self._shares = [_Share(part, method, shared_by) for part in _parts(coded, shares)]

    @cached_property
    def mostly_seen(self) -> bool:
        """Whether every variable is known in at least half of the rows."""
        return bool((self._coded.codes < 0).mean(0).max() <= 0.5)

    def __call__(self, spec: Spec) -> Expected:
        """If the log-likelihood is -inf, the rest means nothing."""
        return _joined(self._each(partial(_Share.expect, spec=spec), self._shares))

    def resumed(
        self, spec: Spec, carried: Sequence[Carried], seed: int, scored: bool
    ) -> tuple[Expected, list[Carried]]:
        """Go on with each share's Gibbs chains, if any. Unless `scored`, ignore the total."""
        tasks = list(zip(self._shares, carried or [Carried() for _ in self._shares], strict=True))
        parts = self._each(partial(_resumed, spec=spec, seed=seed, scored=scored), tasks)
        return _joined([part for part, _ in parts]), [new for _, new in parts]

    def _each(self, work: Callable[[Any], Result], tasks: list[Any]) -> list[Result]:
        if len(tasks) == 1 and self._executor is None:
            return [work(tasks[0])]
        return spread(work, tasks, self._executor)
