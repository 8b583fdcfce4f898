"""From a log to a Hawkes process and its tested links, a site at a time."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from plait.infer.events.history import EventHistory
from plait.kernels.events import LADDER_RATIO
from plait.learn import settings
from plait.learn.events.background import LogCalendar, shrunk_ratios
from plait.learn.events.delays import pooled_rates
from plait.learn.events.likelihood import ExcitationTerm, IntensityFit, Likelihood, alike
from plait.learn.events.selection import Selection
from plait.learn.events.surges import FLOOD, STORM, flood_densities, storm_densities
from plait.learn.executors import spread
from plait.learn.regression.false_discovery import discoveries
from plait.model.hawkes import ANY, Excitation, acyclic


class Evidence(NamedTuple):
    """For a link from `source` to `target`."""

    source: int
    target: int
    p_value: float
    triggered: float  # of the target's events that the source triggers after some delay
    ties: float  # of the target's events that share their tick with one of the source's
    coincides: bool  # the source foretells the target as well from another time or entity


Searched = tuple[IntensityFit, list[Evidence]]


class SiteFit(NamedTuple):
    excitations: list[Excitation]
    rate_errors: list[float]  # of the logarithm of each rate that was fitted, or infinity
    shares: dict[int, np.ndarray]  # by source: of the site's events, and that share's 95% interval
    spontaneous: np.ndarray  # by entity
    profile: np.ndarray
    log_likelihood: float
    converged: bool


class HawkesFit(NamedTuple):
    sites: list[SiteFit]
    levels: np.ndarray
    delays: tuple[float, ...]  # that were screened, rising
    links: list[Evidence]  # a site's link to itself among them
    echoes: list[Evidence]


def learn_log(
    history: EventHistory, clock: LogCalendar, allowed: np.ndarray, alpha: float, executor: object
) -> HawkesFit:
    """`allowed` is `(targets, sources)`, and `alpha` the false discovery rate over them."""
    ladder, sites = _ladder(history, clock), list(range(history.site_count))
    search = partial(_search, history, clock, ladder, allowed)
    if np.ptp(history[ANY].entities):
        history.surges[STORM] = storm_densities(history, ladder)
    found = spread(partial(search, []), sites, executor, "Finding links")
    spells, redone = _busy_spells([estimate for estimate, _ in found], history.rows)
    stormy = [site for site in sites if any(t.place == STORM for t in found[site][0].terms)]
    if len(stormy) <= settings.LOG_STORM_SITES * len(sites):
        history.surges, redone = {}, sorted({*redone, *stormy})
    if spells:
        history.surges[FLOOD], redone = flood_densities(history, ladder), sites
    again = spread(partial(search, spells), redone, executor, "Checking links")
    for site, result in zip(redone, again, strict=True):
        found[site] = result
    links, echoes, coinciding = _believed(found, history, int(allowed.sum()), alpha)
    strongest = sorted(links, key=lambda link: -link.triggered)
    if instant := acyclic([link[:2] for link in strongest if link.ties]):
        retest = partial(_with_ties, history, clock, ladder, spells, instant)
        found = spread(retest, [*enumerate(found)], executor, "Checking ties")
        links, echoes, coinciding = _believed(found, history, int(allowed.sum()), alpha)
    kept = links + echoes + coinciding
    jobs = [
        (site, estimate, [link for link in kept if link.target == site])
        for site, (estimate, _) in enumerate(found)
    ]
    fits = spread(partial(_finish, history, clock, ladder), jobs, executor, "Fitting delays")
    fits = _with_pooled_rates(fits)
    levels = _levels(np.array([fit.spontaneous for fit in fits]), clock)
    return HawkesFit(fits, levels, tuple((1 / ladder[::-1]).tolist()), links, echoes)


def _believed(
    found: list[Searched], history: EventHistory, tests: int, alpha: float
) -> tuple[list[Evidence], list[Evidence], list[Evidence]]:
    """The links that pass, the echoes, and the pairs that only coincide."""
    tested = [evidence for _, links in found for evidence in links]
    p_values = np.array([link.p_value for link in tested])
    passed = [link for link, ok in zip(tested, _passing(p_values, tests, alpha), strict=True) if ok]
    coinciding = [link for link in passed if link.coincides]
    echoes = _echoes(passed := [link for link in passed if not link.coincides], history)
    return [link for link in passed if link not in echoes], echoes, coinciding


def _busy_spells(
    estimates: list[IntensityFit], events: int
) -> tuple[list[ExcitationTerm] | None, list[int]]:
    """The spells that the log as a whole shows, or None; and the sites whose fits disagree.

    A spell raises every site. Where most show it, a site that does not has let chance links stand
    in for it. Where few do, its term is only hiding several weak links.
    """
    by_site = [[t for t in e.terms if t.source == ANY and t.place < FLOOD] for e in estimates]
    terms = [term for found in by_site for term in found]
    shown = {
        spell: [any(alike(spell, term) for term in found) for found in by_site]
        for spell in {ExcitationTerm(ANY, term.place, term.rate, 0) for term in terms}
    }
    if spells := [
        spell for spell, sites in shown.items() if np.mean(sites) >= settings.LOG_SPELL_SITES
    ]:
        return spells, [
            site
            for site, estimate in enumerate(estimates)
            if any(not shown[s][site] and alike(s, term) for s in spells for term in estimate.terms)
        ]
    if sum(term.triggered for term in terms) >= settings.LOG_SPELL_SHARE * events:
        return [], []
    return None, [site for site, found in enumerate(by_site) if found]


def _passing(p_values: np.ndarray, tests: int, alpha: float) -> np.ndarray:
    """A mask of the links to believe, at a false discovery rate of at most about `alpha`.

    Strong links would buy room for a few false ones. So the borderline ones pass only if there are
    clearly more of them than chance would give.
    """
    level = alpha * settings.LOG_CLEAR_SHARE
    clear = p_values <= level / max(tests, 1)
    found = discoveries(p_values, tests, alpha, dependent=False)
    found = discoveries(p_values, tests - found.sum(), alpha, dependent=False)  # the second stage
    borderline = np.count_nonzero(found & ~clear)
    crowd = (
        borderline > 2 and bdtrc(borderline - 1, tests - clear.sum(), p_values[found].max()) < level
    )
    return found if crowd else clear


def _ladder(history: EventHistory, clock: LogCalendar) -> np.ndarray:
    """The rates to screen, from the slowest that the span can show to the log's shortest gaps."""
    gaps = np.diff(np.unique(history[ANY].times))
    slowest = settings.LOG_DELAYS_IN_SPAN / clock.span
    shortest = max(clock.tick, np.quantile(gaps, settings.LOG_SHORTEST_GAPS))
    slowest = min(slowest, 1 / (LADDER_RATIO * shortest))
    rungs = int(np.log(1 / (shortest * slowest)) / np.log(LADDER_RATIO) + 0.5)
    ladder = float(LADDER_RATIO) ** np.arange(-rungs, 1) / shortest
    return ladder[: settings.LOG_RUNGS]


def _search(
    history: EventHistory,
    clock: LogCalendar,
    ladder: np.ndarray,
    allowed: np.ndarray,
    spells: list[ExcitationTerm] | None,
    site: int,
) -> Searched:
    likelihood = Likelihood(history, clock, ladder, site)
    selection = Selection(likelihood, np.flatnonzero(allowed[site]).tolist(), spells)
    return _with_evidence(selection, selection.search())


def _with_ties(
    history: EventHistory,
    clock: LogCalendar,
    ladder: np.ndarray,
    spells: list[ExcitationTerm] | None,
    instant: list[tuple[int, int]],
    job: tuple[int, Searched],
) -> Searched:
    """Test a site's sources again, now that the `instant` links may act within a tick.

    Until then, what a source set off in its own tick was put down to that source's causes.
    """
    site, (found, tested) = job
    ties = sorted(
        {ExcitationTerm(*t[:2], np.inf, 1.0) for t in found.terms if (t.source, site) in instant}
    )
    if not ties:
        return job[1]
    likelihood = Likelihood(history, clock, ladder, site)
    selection = Selection(likelihood, [], spells)
    estimate = likelihood.maximized(likelihood.adding(found.keeping([]), found.terms + ties))
    for term in ties:
        estimate = selection.tested(estimate, term[:3])
    if len(estimate.terms) == len(found.terms):
        return job[1]
    estimate, retested = _with_evidence(selection, estimate)
    left: dict[int, float] = defaultdict(float)
    for term in estimate.terms:
        left[term.source] += term.triggered
    # A count that fell by under two standard errors was no stand-in, and keeps its first test.
    return estimate, [
        new if left[old.source] < old.triggered - 2 * old.triggered**0.5 else old
        for old, new in zip(tested, retested, strict=True)
    ]


def _with_evidence(selection: Selection, estimate: IntensityFit) -> Searched:
    likelihood, links = selection.likelihood, []
    history, site = likelihood.history, likelihood.site
    for source, (p_value, coincides) in selection.tests(estimate).items():
        terms = [term for term in estimate.terms if term.source == source]
        places = {term.place for term in terms}
        tied = sum(history.simultaneous(source, place, likelihood.events) for place in places)
        count = sum(term.triggered for term in terms if term.rate < np.inf)
        links.append(Evidence(source, site, p_value, count, int(np.count_nonzero(tied)), coincides))
    return estimate.without_densities(), links


def _echoes(links: list[Evidence], history: EventHistory) -> list[Evidence]:
    """The faint reverses of strong links, such as late time stamps and flapping make.

    Events in one tick could have come in either order, so they count for both directions.
    """
    counts = {link[:2]: link.triggered for link in links}
    return [
        link
        for link in links
        if counts.get(link[1::-1], 0) + link.ties
        > settings.LOG_ECHO_RATIO * (link.triggered + link.ties)
        and link.triggered < settings.LOG_FEEDBACK * len(history[link.source].times)
    ]


def _finish(
    history: EventHistory,
    clock: LogCalendar,
    ladder: np.ndarray,
    job: tuple[int, IntensityFit, list[Evidence]],
) -> SiteFit:
    """Refit a site on the sources that passed. Floods become spells, and storms spontaneous."""
    site, found, links = job
    coincides = {ANY: False} | {link.source: link.coincides for link in links}
    likelihood = Likelihood(history, clock, ladder, site)
    counts: dict[tuple[int, int, float], float] = defaultdict(float)
    for source, place, rate, triggered in found.terms:
        if source in coincides:
            counts[source, 0 if place == FLOOD else place, rate] += triggered
    kept = [ExcitationTerm(*key, triggered) for key, triggered in counts.items()]
    estimate = likelihood.maximized(likelihood.adding(found.keeping([]), kept))
    estimate = likelihood.maximized(
        likelihood.with_new_profile(estimate), range(len(estimate.terms))
    )
    excitations = [
        Excitation(source, site, bool(place), rate, triggered / exposure, coincides[source])
        for source, place, rate, triggered in estimate.terms
        if place < FLOOD
        for exposure in likelihood.exposure(source, place, rate)[:1]
    ]
    spontaneous = np.zeros(history.entity_count)
    spontaneous[likelihood.entities] = estimate.spontaneous
    storms = sum(term.triggered for term in estimate.terms if term.place == STORM)
    spontaneous += storms * history.entity_shares
    return SiteFit(
        excitations,
        likelihood.rate_errors(estimate),
        _shares(likelihood, estimate),
        spontaneous,
        estimate.profile,
        estimate.log_likelihood,
        estimate.converged,
    )


def _with_pooled_rates(fits: list[SiteFit]) -> list[SiteFit]:
    rates = np.array([term.rate for fit in fits for term in fit.excitations])
    errors = np.array([error for fit in fits for error in fit.rate_errors])
    known = errors < np.inf
    rates[known] = pooled_rates(rates[known], errors[known])
    taken = iter(rates.tolist())
    return [
        fit._replace(excitations=[term._replace(rate=next(taken)) for term in fit.excitations])
        for fit in fits
    ]


def _shares(likelihood: Likelihood, estimate: IntensityFit) -> dict[int, np.ndarray]:
    """By the delta method on the arcsine scale, from the observed information at these delays."""
    spontaneous = max(estimate.spontaneous.sum(), 1e-9)
    densities = np.array([*estimate.densities, likelihood.background(estimate) / spontaneous])
    scores = densities / likelihood.intensity(estimate)
    sources = np.array([*(term.source for term in estimate.terms), ANY])
    counts, shares = np.array([*(term.triggered for term in estimate.terms), spontaneous]), {}
    scores[counts < 0.5] = 0  # a count at its bound of 0 is not free to vary
    covariance = np.linalg.pinv(np.einsum("ai,bi->ab", scores, scores))
    for source in set(sources.tolist()) - {ANY}:
        share = np.clip(counts[sources == source].sum() / counts.sum(), 1e-12, 1 - 1e-12)
        gradient = ((sources == source) - share) / counts.sum()
        variance = max(
            gradient @ covariance @ gradient / (share * (1 - share)), 1 / likelihood.size
        )
        angles = np.arcsin(np.sqrt(share)) + np.array([0, -0.98, 0.98]) * np.sqrt(variance)
        shares[source] = np.sin(angles.clip(0, np.pi / 2)) ** 2
    return shares


def _levels(spontaneous: np.ndarray, clock: LogCalendar) -> np.ndarray:
    """Rates by site and entity, each shrunk towards what the entity's other sites suggest."""
    totals = spontaneous.sum(0)
    activity = shrunk_ratios(totals, np.full_like(totals, totals.mean()))
    expected = np.outer(spontaneous.sum(1).clip(0.5), activity / activity.sum())
    ratios = [shrunk_ratios(*site) for site in zip(spontaneous, expected, strict=True)]
    return expected * ratios / clock.span
