"""A model's sites, their data and their unknowns, ready for EM from any start."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from plait.data.coded import Coded
from plait.learn.em.driver import Effort, Outcome, improve
from plait.learn.em.expectation import Expectation
from plait.learn.em.unknowns import Unknowns, Values
from plait.model.durations import DurationFamily
from plait.model.lower import lower, refilled
from plait.model.site import Site


class Problem:
    """`coded` may lack the last sites and the timers, which are then hidden."""

    def __init__(
        self,
        sites: Mapping[Hashable, Site],
        coded: Coded,
        prior: float,
        fixed: Any = None,
        tie: Any = None,
        method: str = "auto",
    ) -> None:
        self.sites, self._options = sites, (prior, fixed, tie, method)
        spec = lower(sites)
        codes = np.full((coded.rows, spec.variables), -1, np.int32)
        shared = min(coded.codes.shape[1], len(sites))
        codes[:, :shared] = coded.codes[:, :shared]
        self.coded = replace(coded, codes=codes)
        durations = dict(enumerate(site.duration for site in sites.values()))
        self.unknowns = Unknowns(spec, self.coded, durations, fixed, tie, prior)
        self.expectation = Expectation(self.coded, method)

    def solve(self, effort: Effort, start: Values | None = None, executor: Any = None) -> Outcome:
        shared = self.expectation if executor is None and effort.tol is not None else None
        start = self.unknowns.start if start is None else start
        return improve(self.unknowns, self.coded, effort, start, executor, shared)

    def fitted(self, outcome: Outcome) -> dict[Hashable, Site]:
        return refilled(self.sites, self.unknowns.filled(outcome.values))

    def weights(self, sites: Mapping[Hashable, Site]) -> dict[int, np.ndarray]:
        """The smoothed marginals of the measured sites, for other numbers in the same structure."""
        return self.expectation(lower(sites)).weights

    def unbound(
        self, outcome: Outcome, effort: Effort, executor: Any = None
    ) -> tuple["Problem", Outcome]:
        """Go on with room for longer visits, for as long as a default `longest` binds."""
        problem = self
        while effort.tol is not None and self.unknowns.spec.timers:
            if (roomy := problem._roomier(problem.fitted(outcome), False)) is None:
                break
            problem, outcome = roomy, roomy.solve(effort, executor=executor)
        return problem, outcome

    def possible(self) -> "Problem":
        """With room for the visits that the data shows, if a default `longest` rules them out."""
        problem = self
        while problem.expectation(problem.unknowns.spec).log_likelihood == -np.inf:
            if (roomy := problem._roomier(problem.sites, True)) is None:
                return self
            problem = roomy
        return problem

    def _roomier(self, sites: Mapping[Hashable, Site], binds: bool) -> "Problem | None":
        limit = int(np.diff(self.coded.starts).max())
        roomy = {name: _with_room(site, limit, binds) for name, site in sites.items()}
        if all(roomy[name] is site for name, site in sites.items()):
            return None
        return self.with_sites(roomy)

    def with_sites(self, sites: Mapping[Hashable, Site]) -> "Problem":
        return Problem(sites, self.coded, *self._options)

    def on(self, coded: Coded) -> "Problem":
        return Problem(self.sites, coded, *self._options)


def _with_room(site: Site, limit: int, binds: bool) -> Site:
    duration = site.duration
    if (
        not isinstance(duration, DurationFamily)
        or (longer := duration._roomier(limit, binds)) is duration
    ):
        return site
    return site.replaced(duration=longer)
