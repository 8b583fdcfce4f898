"""Placebo tests: does a source foretell its target as well from another time or entity?

Scheduled jobs, polls, working days and shared bad spells all put two sites at the same times
without any link. A true trigger foretells nothing once it is moved by whole days.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from plait.infer.events.history import EventHistory, Stream
from plait.learn import settings
from plait.learn.events.likelihood import ExcitationTerm, IntensityFit, Likelihood, alike, mixtures
from plait.learn.optimize import dot

# `(ways of moving, events)` rates, and a mask of the moves that stay within the log.
Placebo = tuple[np.ndarray, np.ndarray]


def only_coincides(likelihood: Likelihood, null: IntensityFit, link: IntensityFit) -> bool:
    """Whether a placebo does about as well as one source's terms, which the `null` fit lacks."""
    terms, counts = link.terms, [term.triggered for term in link.terms]
    main, total = terms[np.argmax(counts)], sum(counts)
    own, intensity = np.einsum("k,ki->i", counts, link.densities), likelihood.intensity(null)
    inverse = likelihood.size / intensity
    least = settings.LOG_PLACEBO_SHARE * mixtures(own[None] / total, inverse)[1, 0]

    def rivals(density: np.ndarray) -> bool:
        return bool(mixtures(density[None], inverse)[1, 0] > least)

    # Feedback works backwards too. But only a shared spell makes the target follow itself alike.
    repeats = any(term.source == likelihood.site and alike(main, term) for term in null.terms)
    repeats = repeats or rivals(likelihood.density(main._replace(source=likelihood.site))[0])
    slow = main.rate < likelihood.ladder[0]  # beyond any that is screened, so perhaps a trend
    if repeats and slow:
        return True
    placebos = _shifted(likelihood, terms, main.rate)
    if main.source != likelihood.site:
        placebos = chain(placebos, _elsewhere(likelihood, terms, own))
        if slow or (repeats and main.triggered > settings.LOG_MIRRORED_SHARE * likelihood.size):
            placebos = chain(placebos, [_mirrored(likelihood, terms)])
    for rates, logged in placebos:
        weights = logged / logged.sum(0).clip(1)
        # The two are exchangeable if there is no link, so each gap has either sign alike.
        gaps = (weights * (own - rates) / (intensity + (own + rates) / 2)).sum(0)
        level = abs(gaps.sum()) <= settings.LOG_PLACEBO_ERRORS * np.sqrt(dot(gaps, gaps))
        if level and rivals((weights * rates).sum(0) / total):
            return True
    return False


def _shifted(likelihood: Likelihood, terms: list[ExcitationTerm], rate: float) -> Iterator[Placebo]:
    history, events, clock = likelihood.history, likelihood.events, likelihood.clock
    for period in clock.periods:
        if terms[0].source == likelihood.site and period * likelihood.ladder[0] < 1:
            continue  # an alarm may well flap for longer than this
        shift = period * max(np.ceil(settings.LOG_PLACEBO_DELAYS / rate / period), 1)
        times = events.times + np.array([[-shift], [shift]])
        moved = [events._replace(times=row) for row in times]
        rates = [_rates(likelihood, terms, history, terms[0].source, at) for at in moved]
        yield np.array(rates), clock.windows.ravel().searchsorted(times, "right") % 2


def _elsewhere(
    likelihood: Likelihood, terms: list[ExcitationTerm], own: np.ndarray
) -> Iterator[Placebo]:
    """On the entities with the nearest counts of the source, for a poll of no fixed period."""
    history, events, source = likelihood.history, likelihood.events, terms[0].source
    counts = np.bincount(history[source].entities, minlength=history.entity_count)
    order = np.argsort(counts, stable=True)
    ranks = np.argsort(order)[events.entities] + np.array([[-1], [1]])
    moved = [events._replace(entities=order.take(row, mode="clip")) for row in ranks]
    rates = np.array([_rates(likelihood, terms, history, source, at) for at in moved])
    logged = (ranks >= 0) & (ranks < len(order))
    # A trigger that strikes all the entities at once is its own placebo, which shows nothing.
    if np.minimum(own, (rates * logged).max(0)).sum() < settings.LOG_PLACEBO_SHARE * own.sum():
        yield rates, logged


def _mirrored(likelihood: Likelihood, terms: list[ExcitationTerm]) -> Placebo:
    history, events = likelihood.history, likelihood.events
    times, entities, _ = history[terms[0].source]
    mirror = EventHistory(-times, 0 * entities, entities, 1, history.reaches, history.tick)
    at = Stream(-events.times[::-1], events.entities[::-1].copy(), events.rows)
    return _rates(likelihood, terms, mirror, 0, at)[None, ::-1], np.ones((1, likelihood.size))


def _rates(
    likelihood: Likelihood,
    terms: list[ExcitationTerm],
    history: EventHistory,
    source: int,
    at: Stream,
) -> np.ndarray:
    """What the terms would add at some moments, if they read this source of this history."""
    weights = [term.triggered / likelihood.exposure(*term[:3])[0] for term in terms]
    responses = [history.response(source, term.place, term.rate, at) for term in terms]
    return np.asarray(np.einsum("k,ki->i", weights, responses))
