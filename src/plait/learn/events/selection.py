"""Which sources excite one site: screening, backward elimination and likelihood-ratio tests."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from plait import progress
from plait.learn import settings
from plait.learn.events.likelihood import ExcitationTerm, IntensityFit, Likelihood, alike, mixtures
from plait.learn.events.placebos import only_coincides
from plait.model.hawkes import ANY

_KEPT_BYTES = 2**27  # for each site that is being fitted


class Selection:
    """`sources` are those that may excite the site, itself among them.

    `spells` are busy spells to allow for whether or not the site shows them. None rules all out.
    """

    def __init__(
        self, likelihood: Likelihood, sources: list[int], spells: list[ExcitationTerm] | None
    ) -> None:
        self.likelihood, self.spells = likelihood, spells or []
        sources = sources if spells is None else [ANY, *sources]
        history, events = likelihood.history, likelihood.events
        places = [0, 1] if len(history.reaches[1].heard) else [0]
        self.candidates = [(source, place) for source in sources for place in places]
        self.candidates += [(ANY, kind) for kind in history.surges]
        self.looks = len(places) * len(likelihood.ladder)  # at each source
        # Rows that repeat one event are one piece of evidence, not several (quasi-likelihood).
        new = np.r_[True, (np.diff(events.times) != 0) | (np.diff(events.entities) != 0), True]
        self.dispersion = float((np.diff(np.flatnonzero(new)) ** 2).sum() / likelihood.size)
        self.crowding = np.log(max(len(sources) / settings.LOG_FEW_SOURCES, 1))
        self.tried: dict[tuple[int, int], list[int]] = {key: [] for key in self.candidates}
        self._rungs: dict[tuple[int, int], np.ndarray] = {}

    def search(self) -> IntensityFit:
        likelihood = self.likelihood
        estimate = likelihood.maximized(likelihood.without_terms())
        for _ in range(settings.LOG_ROUNDS):
            before = estimate
            if (estimate := self.grown(before, self.screen(before))) is before:
                break
            estimate = likelihood.maximized(estimate)
            used = [i for i, t in enumerate(estimate.terms) if t.triggered > 0.5 or t.source == ANY]
            estimate = likelihood.with_new_profile(estimate.keeping(used))
            changed = {term[:2] for term in estimate.terms if term.rate in likelihood.ladder}
            moving = [i for i, term in enumerate(estimate.terms) if term[:2] in changed]
            estimate = self.eliminated(likelihood.maximized(estimate, moving))
            if sorted(t[:2] for t in estimate.terms) == sorted(t[:2] for t in before.terms):
                break
        return estimate

    def rungs(self, source: int, place: int) -> np.ndarray:
        """A source's densities for the whole ladder, which are kept while there is room."""
        if (surges := self.likelihood.history.surges.get(place)) is not None:
            return surges.take(self.likelihood.events.rows, 1).astype(float)
        if (densities := self._rungs.get((source, place))) is None:
            likelihood, ladder = self.likelihood, self.likelihood.ladder
            densities = likelihood.history.memories(
                source, place, ladder[0], likelihood.events, len(ladder)
            )[:-1]
            densities *= likelihood.ladder_scales(source, place)[:, None]
            if densities.nbytes * len(self._rungs) < _KEPT_BYTES:
                self._rungs[source, place] = densities
        return densities

    def screen(self, estimate: IntensityFit) -> list[tuple[float, int, int, int]]:
        """For each source and place, the rung of the ladder that would gain most, best first."""
        inverse, found = self.likelihood.size / self.likelihood.intensity(estimate), []
        for source, place in self.candidates:
            progress.report("Fitting a site", 0)
            gains = mixtures(self.rungs(source, place), inverse)[0]
            if gains.max() <= settings.LOG_KEEP_GAIN * settings.LOG_ENTRY_SHARE:  # most do
                continue
            gains[self.tried[source, place]] = 0
            rung = int(gains.argmax())
            least = self.needed(estimate, source) * settings.LOG_ENTRY_SHARE + self.crowding
            if gains[rung] > least * self.dispersion:
                found.append((float(gains[rung]), source, place, rung))
        return sorted(found, reverse=True)

    def needed(self, estimate: IntensityFit, source: int) -> float:
        """The gain for which a source may add a term to an estimate.

        Only a link's first term faces a test later. Any other must pass BIC, for a count and a
        rate, since a stray slow term would spoil the mean delay.
        """
        untested = source == ANY or any(term.source == source for term in estimate.terms)
        return max(settings.LOG_KEEP_GAIN, untested * np.log(self.likelihood.size))

    def grown(
        self, estimate: IntensityFit, screened: list[tuple[float, int, int, int]]
    ) -> IntensityFit:
        """With each screened term in turn, unless those before it have taken most of its gain.

        That keeps out the siblings of a strong link, which are dear to fit and to remove. A true
        link that is passed over enters in the next round.
        """
        likelihood, room = self.likelihood, len(estimate.terms) + settings.LOG_ENTRANTS
        for gain, source, place, rung in screened:
            term = ExcitationTerm(source, place, likelihood.ladder[rung], 0.0)
            density = self.rungs(source, place)[rung].copy()
            inverse = likelihood.size / likelihood.intensity(estimate)
            left, share = mixtures(density[None], inverse)[:, 0].tolist()
            if left < gain * settings.LOG_GAIN_LEFT and source != ANY:
                continue
            self.tried[source, place].append(rung)
            terms = [old._replace(triggered=old.triggered * (1 - share)) for old in estimate.terms]
            estimate = replace(
                estimate,
                terms=[*terms, term._replace(triggered=share * likelihood.size)],
                densities=[*estimate.densities, density],
                spontaneous=estimate.spontaneous * (1 - share),
            )
            if len(estimate.terms) == room:
                break
        return estimate

    def without(self, estimate: IntensityFit, dropped: list[int]) -> tuple[IntensityFit, float]:
        """The best fit without some terms, and the log-likelihood that it loses.

        Whatever makes an entity busy for a while raises all its sites. Where the estimate shows
        such spells, a site's term gives way to that of any site with the same delay, so the source
        must say more than that the entity is busy.
        """
        kept = [i for i in range(len(estimate.terms)) if i not in dropped]
        spells = self.spells + [term for term in estimate.terms if term.source == ANY]
        controls = [
            term._replace(source=ANY, triggered=term.triggered / 2)
            for term in (estimate.terms[i] for i in dropped)
            if term.source != ANY and any(alike(term, spell) for spell in spells)
        ]
        null = self.likelihood.adding(estimate.keeping(kept), controls)
        # An entity whose events were all put down to the dropped terms needs its level back.
        lost = sum(estimate.terms[i].triggered * estimate.densities[i] for i in dropped)
        freed = np.bincount(self.likelihood.owners, lost / self.likelihood.intensity(estimate))
        null = self.likelihood.maximized(replace(null, spontaneous=null.spontaneous + freed / 2))
        if any(term.triggered > 0.5 for term in null.terms[len(kept) :]):  # to nest the two models
            estimate = self.likelihood.maximized(self.likelihood.adding(estimate, controls))
        return null, (estimate.log_likelihood - null.log_likelihood) / self.dispersion

    def eliminated(self, estimate: IntensityFit) -> IntensityFit:
        """Without the terms that do not earn their place, tried from the weakest up."""
        inverse = 1 / self.likelihood.intensity(estimate)
        evidence = {
            term[:3]: ((term.triggered * density * inverse) ** 2).sum()
            for term, density in zip(estimate.terms, estimate.densities, strict=True)
        }
        for key in sorted(evidence, key=evidence.__getitem__):
            if key[0] != ANY:
                estimate = self.tested(estimate, key)
        for spell in sorted(
            (t for t in estimate.terms if t.source == ANY), key=lambda t: t.triggered
        ):
            estimate = self.tested(estimate, spell[:3])
        return estimate

    def tested(self, estimate: IntensityFit, key: tuple[int, int, float]) -> IntensityFit:
        """Without the term of this source, place and rate, unless the fit loses too much."""
        rivals = [
            (abs(1 / t.rate - 1 / key[2]), i)
            for i, t in enumerate(estimate.terms)
            if t[:2] == key[:2]
        ]
        null, loss = self.without(estimate, [min(rivals)[1]])  # its rate may have moved since
        needed = self.needed(null, key[0])
        twins = [i for i, term in enumerate(null.terms) if term[:2] == key[:2]]
        if twins and needed <= loss and key[2] < np.inf:  # one delay between two may do as well
            refitted = self.likelihood.maximized(null, twins)
            loss -= (refitted.log_likelihood - null.log_likelihood) / self.dispersion
            null = refitted
        return null if loss < needed else estimate

    def tests(self, estimate: IntensityFit) -> dict[int, tuple[float, bool]]:
        """For each site that has a term, its p-value, and whether it only coincides.

        The p-value is given all the others, or only the stronger, if that is larger: chance terms
        were picked to fit well together, and so flatter one another.
        """
        p_values, coinciding = {}, {}
        for source in sorted({term.source for term in estimate.terms} - {ANY}):
            null, p_values[source] = self.p_value(estimate, source)
            link = estimate.keeping(estimate.positions_of(source))
            coinciding[source] = only_coincides(self.likelihood, null, link)
        for source in sorted(p_values, key=p_values.__getitem__, reverse=True):
            if p_values[source] < settings.LOG_CERTAIN:
                break
            estimate, p_value = self.p_value(estimate, source)
            p_values[source] = max(p_values[source], p_value)
        return {source: (p_values[source], coinciding[source]) for source in p_values}

    def p_value(self, estimate: IntensityFit, source: int) -> tuple[IntensityFit, float]:
        """The fit without a source, and its test: Bonferroni over the delays and places tried."""
        terms = estimate.positions_of(source)
        null, loss = self.without(estimate, terms)
        return null, min(1.0, self.looks * chdtrc(2 * len(terms) - 1, 2 * max(loss, 0)) / 2)
