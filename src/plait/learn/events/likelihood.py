"""The likelihood of one site's events, and its maximum.

Parameters are square roots of expected counts: of each entity's spontaneous events, and of the
events that each term triggers. In those a Poisson likelihood has nearly unit curvature and no
bounds, so L-BFGS needs few steps.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plait import progress
from plait.infer.events.history import EventHistory
from plait.kernels.events import LADDER_RATIO, best_mixtures
from plait.learn import settings
from plait.learn.events.background import LogCalendar, shrunk_ratios
from plait.learn.events.surges import FLOOD, STORM
from plait.learn.optimize import dot, minimize
from plait.model.hawkes import ANY, HOURS, hours_of, peak_density

_MAX_STEPS = 200
_LEAST_START = 0.05  # a count of 0 has no gradient in its square root, and would stay 0


class ExcitationTerm(NamedTuple):
    """An excitation of the site that is being fitted."""

    source: int
    place: int  # 0 for the source's own entity, 1 for its neighbours, or a kind of surge
    rate: float
    triggered: float  # how many of the site's events it triggers


@dataclass(frozen=True)
class IntensityFit:
    terms: list[ExcitationTerm]
    densities: list[np.ndarray]  # of each term at each event; each integrates to 1 over the log
    spontaneous: np.ndarray  # counts on each entity that has an event of the site
    profile: np.ndarray
    log_likelihood: float = -np.inf
    converged: bool = True

    def positions_of(self, source: int) -> list[int]:
        return [i for i, term in enumerate(self.terms) if term.source == source]

    def keeping(self, positions: list[int]) -> "IntensityFit":
        terms, densities = (
            [self.terms[i] for i in positions],
            [self.densities[i] for i in positions],
        )
        return replace(self, terms=terms, densities=densities)

    def without_densities(self) -> "IntensityFit":
        """Small enough to keep, or to send to another process."""
        return replace(self, densities=[])


class Likelihood:
    def __init__(
        self, history: EventHistory, clock: LogCalendar, ladder: np.ndarray, site: int
    ) -> None:
        self.history, self.clock, self.ladder, self.site = history, clock, ladder, site
        self.events = history[site]
        self.size = len(self.events.times)
        self.entities, self.owners = np.unique(self.events.entities, return_inverse=True)
        self.hours, self.observed = hours_of(self.events.times, clock.day), clock.hours
        self._exposures = history.memo  # the same for every site

    def without_terms(self) -> IntensityFit:
        counts = np.bincount(self.owners).astype(float)
        return IntensityFit([], [], counts, self._profile(np.ones(self.size)))

    def exposure(self, source: int, place: int, rate: float) -> tuple[float, float]:
        """How many of a source's events had the time to act, and its derivative in `log(rate)`."""
        if (known := self._exposures.get((source, place, rate))) is not None:
            return known
        stream, shares = self.history[source], self.history.reaches[place].shares
        total, gradient = self.history.heard_count(source, place), 0.0
        for start, end in self.clock.windows if rate < np.inf else ():
            first, last = np.searchsorted(stream.times, [max(start, end - 16 / rate), end], "left")
            left = rate * (end - self.clock.tick - stream.times[first:last]).clip(0)
            cut_short = np.exp(-left) * (shares[stream.entities[first:last]] > 0)
            total, gradient = total - cut_short.sum(), gradient + (left * cut_short).sum()
        return self._exposures.setdefault((source, place, rate), (max(total, 0.5), gradient))

    def ladder_scales(self, source: int, place: int) -> np.ndarray:
        """What makes densities of a source's memories on the ladder."""
        if (scales := self.history.ladder_scales.get((source, place))) is None:
            exposures = [self.exposure(source, place, rate)[0] for rate in self.ladder.tolist()]
            scales = peak_density(self.ladder, self.clock.tick) / exposures
        return self.history.ladder_scales.setdefault((source, place), scales)

    def density(self, term: ExcitationTerm) -> tuple[np.ndarray, np.ndarray]:
        """A term's density at each event, and the derivative of that in `log(rate)`."""
        source, place, rate, _ = term
        if place in self.history.surges:
            densities = self.history.surges[place][self.ladder.searchsorted(rate)]
            return densities[self.events.rows].astype(float), np.zeros(self.size)
        tick, (exposure, gradient) = self.clock.tick, self.exposure(source, place, rate)
        if rate == np.inf:
            density = self.history.response(source, place, rate, self.events) / exposure
            return density, np.zeros(self.size)
        peak = peak_density(rate, tick)
        memory, aged = self.history.memories(source, place, rate, self.events) * peak / exposure
        scaling = rate * np.exp(-rate * tick) / peak - gradient / exposure
        return memory, memory * scaling - rate * aged

    def adding(self, estimate: IntensityFit, terms: list[ExcitationTerm]) -> IntensityFit:
        densities = [*estimate.densities, *(self.density(term)[0] for term in terms)]
        return replace(estimate, terms=[*estimate.terms, *terms], densities=densities)

    def background(self, estimate: IntensityFit) -> np.ndarray:
        """The spontaneous rate at each event."""
        return estimate.spontaneous[self.owners] * self._shape(estimate)

    def intensity(self, estimate: IntensityFit) -> np.ndarray:
        total = self.background(estimate)
        for term, density in zip(estimate.terms, estimate.densities, strict=True):
            total += term.triggered * density
        return total

    def rate_errors(self, estimate: IntensityFit) -> list[float]:
        """Of each term's log rate, by its observed information; infinite if that is not fitted."""
        inverse, errors = 1 / self.intensity(estimate), []
        for term in (term for term in estimate.terms if term.place < FLOOD):
            scores = term.triggered * self.density(term)[1] * inverse * (term.source != ANY)
            information = float(dot(scores, scores))
            errors.append(information**-0.5 if information > 1 else np.inf)
        return errors

    def with_new_profile(self, estimate: IntensityFit) -> IntensityFit:
        shares = self.background(estimate) / self.intensity(estimate)
        return replace(estimate, profile=self._profile(shares))

    def _profile(self, shares: np.ndarray) -> np.ndarray:
        """The site's own hours, shrunk towards those of the whole log."""
        if not self.clock.day:
            return np.ones(HOURS)
        usual = self.clock.profile * self.observed
        expected = usual * (shares.sum() / usual.sum())
        counts = np.bincount(self.hours, shares, HOURS)
        profile = self.clock.profile * shrunk_ratios(counts, expected)
        return profile * (self.observed.sum() / (profile @ self.observed))

    def _shape(self, estimate: IntensityFit) -> np.ndarray:
        return estimate.profile[self.hours] / self.clock.span

    def maximized(self, start: IntensityFit, delays: Iterable[int] = ()) -> IntensityFit:
        """The likeliest counts and, for the terms at the positions `delays`, rates."""
        terms, levels, shape = start.terms, len(self.entities), self._shape(start)
        counts = np.r_[start.spontaneous, [term.triggered for term in terms]].clip(_LEAST_START)
        free = [i for i in delays if terms[i].source != ANY and terms[i].rate < np.inf]
        design = np.reshape(start.densities, (len(terms), self.size))
        # A log rate has about one unit of information for each event that its term triggers.
        scales = 2 / np.sqrt(1 + counts[levels:][free])
        bounds = np.log(self.ladder[[0, -1]]) + np.array([-1, 1])

        def rates_at(point: np.ndarray) -> np.ndarray:
            return np.exp((point[len(counts) :] * scales).clip(*bounds))

        def objective(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            progress.report("Fitting a site", 0)
            roots, logs = point[: len(counts)], point[len(counts) :] * scales
            expected, slopes = roots**2, np.empty((len(free), self.size))
            for slope, i, rate in zip(slopes, free, rates_at(point), strict=True):
                design[i], slope[:] = self.density(terms[i]._replace(rate=rate))
            intensity = np.einsum("k,ki->i", expected[levels:], design)
            intensity += expected[self.owners] * shape + 1e-300
            inverse = 1 / intensity
            spontaneous = np.bincount(self.owners, shape * inverse, levels)
            pulls = np.concatenate([spontaneous, np.einsum("ki,i->k", design, inverse)])
            by_rate = -expected[levels:][free] * np.einsum("ki,i->k", slopes, inverse)
            excess = logs - logs.clip(*bounds)  # a soft wall, which leads back inside
            loss = expected.sum() - np.log(intensity).sum() + excess @ excess
            by_rate = np.where(excess == 0, by_rate, 2 * excess) * scales
            return np.asarray(loss), np.concatenate([2 * roots * (1 - pulls), by_rate])

        first = np.r_[np.sqrt(counts), np.log([terms[i].rate for i in free]) / scales]
        point, losses, converged = minimize(
            objective, first, lambda gradient: gradient / 3, settings.LOG_TOLERANCE, _MAX_STEPS,
            memory=10,
        )  # fmt: skip
        counts = point[: len(counts)] ** 2
        terms = [
            t._replace(triggered=c) for t, c in zip(terms, counts[levels:].tolist(), strict=True)
        ]
        densities = list(start.densities)
        for i, rate in zip(free, rates_at(point).tolist(), strict=True):
            terms[i] = terms[i]._replace(rate=rate)
            densities[i] = self.density(terms[i])[0]
        return IntensityFit(
            terms, densities, counts[:levels], start.profile, -losses[-1], converged
        )


def mixtures(densities: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """The gains of `densities`, and the shares of the events that give those."""
    out = np.zeros((2, len(densities)))
    best_mixtures(densities, inverse, np.empty(len(inverse)), out)
    return out


def alike(term: ExcitationTerm, other: ExcitationTerm) -> bool:
    """In a place that the other covers, and with delays at most two rungs of the ladder apart."""
    rungs = abs(np.log(term.rate / other.rate)) / np.log(LADDER_RATIO)
    return other.place in (term.place, STORM) and rungs <= 2
