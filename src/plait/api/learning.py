"""Refitting a model's parameters to data."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from plait.api.arguments import Data, Parts, Seed, Workers
from plait.api.fit_options import checked_effort, checked_prior
from plait.api.likelihood_fit import LikelihoodFit
from plait.api.named import NamedSites
from plait.data.coded import Coded
from plait.model import checks
from plait.model.site import Site
from plait.model.spec import Spec

Model = TypeVar("Model")

_USUAL_STEPS = 25  # of a fit whose sites are all seen; hidden ones take ten times as many


class ThreeStep(NamedTuple, Generic[Model]):
    """The result of `fit_three_step`."""

    model: Model  # has the links of the first model, with their weights made valid
    raw_D: np.ndarray  # as read from the master chain
    mismatch: float  # the most that the two chains differ, or that a raw weight leaves [0, 1]
    consistent: bool
    converged: bool


class Learning(NamedSites):
    """Methods of `Network`."""

    _spec: Spec
    _code: Callable[..., Coded]
    _with_sites: Callable[[dict[Hashable, Site]], tuple["Learning", Spec]]
    _with_spec: Callable[..., Any]

    def fit(
        self,
        data: Data,
        max_iter: int = 2000,
        tol: float | None = 0.01,
        *,
        prior: float | None = None,
        fixed: Parts = None,
        tie: Parts = None,
        restarts: int = 0,
        seed: Seed = 0,
        method: str = "auto",
        executor: Workers = None,
    ) -> LikelihoodFit[Self]:
        """Learn all parameters by EM, starting from this model's. Zeros stay zero.

        A status at which a panel's sequences end, such as death, is never left. A rule that cannot
        say so, such as an `Influence` of several parents, becomes the `otherwise` of a `Switch`,
        and a stationary start becomes a free one.

        Args:
            data: One sequence or a list of them, with any holes and hidden sites.
            max_iter: The most iterations. A fit that uses them up has not `converged`.
            tol: Stop within this many nats of the optimum. `None` takes exactly `max_iter`
                plain EM steps.
            prior: Imagined cases in each row of probabilities, spread evenly, which keep new data
                possible. They also shrink a `Logistic` rule's effects a little. By default half a
                case, or 0 if `tol` is None. 0 is maximum likelihood.
            fixed: Parts that keep their numbers. A part is a kind (`"initial"`, `"weights"`,
                `"matrices"`, `"rule"`, `"duration"`, `"emission"`), a site, `(site, kind)`,
                `(site, "matrices", parent)`, `(site, "emission", column)`, or an argument of an
                emission family, such as `"means"`.
            tie: Groups of arrays that share their numbers. Each is a part or a list of parts:
                `tie=[("wind", "matrices")]` gives all the links into `"wind"` one matrix.
            restarts: How many random starts to try beside this model. The best fit is returned.
            seed: For the restarts.
            method: Of inference: `"auto"`, `"fast"`, `"thorough"`, `"exact"` or `"approximate"`.
            executor: A `concurrent.futures` executor or Dask client. It runs the restarts or,
                without any, shares of a large batch.

        Returns:
            A `Fit`, with the new `.model`, its `.log_likelihood` and its `.parameters`.

        >>> import plait
        >>> coin = plait.Network({"toss": plait.Site(2, plait.Table([], [0.5, 0.5]))})
        >>> coin.fit([1, 1, 1, 0], prior=0).model["toss"].rule.probabilities.tolist()
        [0.25, 0.75]
        """
        from plait.learn.em.absorbing import last_states, last_statuses, with_last_statuses
        from plait.learn.em.driver import best_of
        from plait.learn.em.duration_start import with_second_start
        from plait.learn.em.problem import Problem
        from plait.learn.em.unknowns import Unknowns
        from plait.learn.executors import checked_executor

        effort = checked_effort(max_iter, tol, method)._replace(patient=True)
        restarts = checks.whole_number(restarts, "restarts")
        seeds = checks.generator(seed).integers(2**63, size=restarts).tolist()
        prior, executor = checked_prior(prior, tol), checked_executor(executor)
        coded = detached(self._code(data))
        model: Any = self
        notes = list(coded.notes)
        # Which hidden states are last shows only once they are fitted.
        for hidden in (False, True):
            start, spec, named = model, model._spec, model.__getitem__
            ends = last_statuses(spec, coded) if prior and not hidden else []
            if prior and hidden:
                sites, ends = last_states(spec, named, coded, fixed, method)
                named = sites.__getitem__
            if closed := with_last_statuses(spec, named, ends, fixed, tie):
                start, spec = model._with_sites(closed.sites)
                fixed, tie, notes = closed.fixed, closed.tie, notes + closed.notes
            if hidden and (not closed or np.array_equal(spec.parameters, model._spec.parameters)):
                break
            if not spec.timers:  # a large influence model is never spelled out site by site
                unknowns = Unknowns(spec, coded, None, fixed, tie, prior)
                steps = 1 if tol is None else min(effort.max_iter, _USUAL_STEPS)
                outcome = best_of(
                    unknowns, coded, effort._replace(shared_by=steps), seeds, executor
                )
            else:
                sites = closed.sites if closed else {name: model[name] for name in spec.sites}
                problem = Problem(sites, coded, prior, fixed, tie, method).possible()
                outcome = best_of(problem.unknowns, coded, effort, seeds, executor)
                problem, outcome = problem.unbound(outcome, effort, executor)
                problem, outcome = with_second_start(problem, outcome, effort, executor)
                unknowns = problem.unknowns
            model = start._with_spec(unknowns.filled(outcome.values))
            model._remember(coded.schema)
            seeds = []
        return LikelihoodFit(model, unknowns, coded, outcome, method, notes)

    def fit_three_step(
        self, data: Data, max_iter: int = 2000, tol: float | None = 0.01, slack: float = 0.05
    ) -> ThreeStep[Self]:
        """The thesis's estimator, for a small `InfluenceModel` with one `A`. `fit` is better.

        It fits the master chain freely from this model's, and reads `D` and `A` back from it.
        The result is `consistent` if no probability misses by more than `slack`.

        Args:
            data, max_iter, tol: As for `fit`.

        >>> model = plait.InfluenceModel.line(2, [[0.9, 0.1], [0.2, 0.8]])
        >>> model.fit_three_step(model.simulate(500)).raw_D.shape
        (2, 2)
        """
        from plait.learn.three_step import three_step

        found = three_step(self._spec, self._code(data), checked_effort(max_iter, tol, "exact"))
        model = self._with_spec(found.spec)
        consistent = bool(found.mismatch <= checks.numbers(slack, "slack", 0))
        return ThreeStep(model, found.weights, found.mismatch, consistent, found.converged)


def detached(coded: Coded) -> Coded:
    """A fit's lazy parts must not read an array that the user may go on to change."""
    numbers = {name: values.copy() for name, values in coded.numbers.items()}
    return replace(coded, measurements=tuple(map(np.copy, coded.measurements)), numbers=numbers)
