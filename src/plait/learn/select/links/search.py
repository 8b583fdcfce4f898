"""The search for every site's parents, and one line for the whole table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from plait.data.coded import Coded
from plait.learn import settings
from plait.learn.executors import spread
from plait.learn.regression.baseline import Baseline
from plait.learn.regression.false_discovery import first_level, sound_discoveries
from plait.learn.select.knowledge import Knowledge
from plait.learn.select.links.confounding import (
    CorrelatedPair,
    guarded_p_values,
    moving_in_turn,
    moving_together,
)
from plait.learn.select.links.dropouts import stray_zeros, with_zeros_alone
from plait.learn.select.links.granger import TargetRegression, Tested, tested
from plait.learn.select.links.oscillation import Oscillation, find_oscillation
from plait.learn.select.links.ranges import measured, working_codings
from plait.learn.select.links.scan import shortlists
from plait.learn.select.links.series import Coding, Series, with_baseline
from plait.learn.select.links.shortlist import SCAN_OPERATIONS, Candidates
from plait.learn.select.links.shutdowns import shutdowns
from plait.learn.select.links.stale import stale_cells
from plait.learn.select.links.strength import Effect
from plait.threads import serial_blas

_CHUNKS = 32  # pieces of work, while that leaves each between these numbers of targets
_CHUNK_SIZES = 6, 32
_SAMPLED = 6  # sites, on which an oscillation is tried first
_ABSORBED = 0.1  # of an input's variance; if the baseline leaves less, the input is the baseline


class Link(NamedTuple):
    source: int
    target: int
    lag: int
    strength: float
    low: float
    high: float
    p_value: float


@dataclass(frozen=True, eq=False)
class TestedLinks:
    """What the link test says of a table. Sources and targets are positions."""

    codings: list[Coding]
    outcomes: dict[int, TargetRegression]
    effects: dict[Link, Effect]
    adjustments: list[str]  # the terms of the baseline, and the cells that were set aside
    horizon: int  # how far back links were searched
    lags: int  # how far back one could be reported
    alpha: float
    in_turn: list[CorrelatedPair]  # pairs that move together, and are read on different steps

    @property
    def links(self) -> list[Link]:
        return list(self.effects)

    @cached_property
    def together(self) -> list[CorrelatedPair]:
        linked = {frozenset(link[:2]) for link in self.effects}
        residuals = {site: outcome.residuals for site, outcome in self.outcomes.items()}
        with serial_blas():
            pairs = moving_together(self.codings, residuals, self.alpha)
        listed = {pair[:2] for pair in pairs}
        pairs += [pair for pair in self.in_turn if pair[:2] not in listed]
        return [pair for pair in pairs if frozenset(pair[:2]) not in linked]


def find_links(
    table: Coded,
    lags: int | None,
    knowledge: Knowledge,
    alpha: float = settings.ALPHA,
    seed: int = 0,
    executor: Any = None,
    latent: Mapping[int, np.ndarray] | None = None,
) -> TestedLinks:
    """Test every allowed link.

    Args:
        lags: How far back a link may reach. With None, the data chooses.
        latent: For each hidden site, its `(targets, statuses, rows)` distribution a step before.
    """
    with serial_blas():
        readings, allowed_for = (table, []) if latent else _readings(table, knowledge, executor)
        series = Series.of(readings)
        horizon = lags or _horizon(series)
        plain = candidates = Candidates(series, knowledge, horizon, lags is None, latent or {})
        if (adjusted := with_baseline(series, plain.inputs, plain.latent)) is not series:
            candidates = replace(plain, series=adjusted)
        if readings is not table and plain.inputs:  # an input may mark the shutdowns
            plain = replace(plain, series=Series.of(table))
        search = _search(candidates, plain, alpha, executor)
        if (oscillation := _oscillation(search)) and _promises(oscillation, search, alpha):
            richer = _search(replace(candidates, oscillation=oscillation), plain, alpha, executor)
            if _is_better(richer, search, alpha, executor):
                search, allowed_for = richer, ["a shared oscillation", *allowed_for]
        candidates, outcomes, links, p_values, reach, passing = search
        found, series = list(compress(links, passing)), candidates.series
        effects = _effects(found, p_values[passing], table, series, seed)
        in_turn = moving_in_turn(series, links, first_level(_pairs(candidates), alpha))
    adjustments = [term.name for term in series.baseline.terms] + allowed_for
    return TestedLinks(
        series.codings, outcomes, effects, adjustments, horizon, reach, alpha, in_turn
    )


def rough_links(
    candidates: Candidates, executor: Any
) -> tuple[dict[int, TargetRegression], list[Tested]]:
    """The regressions and the links that pass, unmeasured, with no guard against common causes."""
    outcomes = _outcomes(candidates, settings.ALPHA, executor)
    links = [link for outcome in outcomes.values() for link in outcome.tested]
    p_values = np.array([link.p_value / link.weight for link in links])
    return outcomes, list(compress(links, _passing(candidates, links, p_values, settings.ALPHA)[1]))


class _Search(NamedTuple):
    candidates: Candidates
    outcomes: dict[int, TargetRegression]
    links: list[Tested]
    p_values: np.ndarray
    reach: int
    passing: np.ndarray


def _search(candidates: Candidates, plain: Candidates, alpha: float, executor: Any) -> _Search:
    outcomes = _outcomes(candidates, alpha, executor)
    links = [link for outcome in outcomes.values() for link in outcome.tested]
    links = _with_absorbed(links, candidates, plain, alpha, executor)
    residuals = {site: outcome.residuals for site, outcome in outcomes.items()}
    p_values = guarded_p_values(candidates, links, residuals)
    p_values /= [link.weight for link in links]
    reach, passing = _passing(candidates, links, p_values, alpha)
    return _Search(candidates, outcomes, links, p_values, reach, passing)


def _oscillation(search: _Search) -> Oscillation | None:
    """One that could have made a knot of links. Other tables do not pay for the search."""
    between = [link.parent.source in search.outcomes for link in search.links]
    pairs = {link.ends for link in compress(search.links, between)}
    sites = sorted({site for pair in pairs for site in pair})
    listed = {
        link.ends for link in compress(search.links, search.passing & np.array(between, bool))
    }
    knotted = len(pairs) >= len(sites) and len(listed) >= settings.FEWEST_OSCILLATING
    return find_oscillation(search.candidates.series, sites) if knotted else None


def _promises(oscillation: Oscillation, search: _Search, alpha: float) -> bool:
    """In a wide table, whether it helps a sample of its own sites, even at no price."""
    sites = [site for site in oscillation.notched if site in search.outcomes]
    if len(search.outcomes) < 3 * _SAMPLED or not sites:
        return True
    sites, plain = sites[:: -(-len(sites) // _SAMPLED)], search.candidates
    richer = replace(plain, oscillation=oscillation._replace(parameters=0))
    tried = dict(zip(sites, _chunk(richer, _level(plain, alpha), sites), strict=True))
    return _cost(richer, tried) < _cost(plain, {site: search.outcomes[site] for site in sites})


def _is_better(richer: _Search, search: _Search, alpha: float, executor: Any) -> bool:
    """Whether the oscillation explains the table more cheaply than links do."""
    cost, candidates = _cost(richer.candidates, richer.outcomes), search.candidates
    if cost >= _cost(candidates, search.outcomes):
        return False
    # Links that ring by themselves fit badly once the baseline has taken that for a cycle.
    bare = replace(candidates, series=replace(candidates.series, baseline=Baseline()))
    has_terms = candidates.series.baseline.terms
    return not has_terms or cost < _cost(bare, _outcomes(bare, alpha, executor))


def _cost(candidates: Candidates, outcomes: Mapping[int, TargetRegression]) -> float:
    """Akaike's criterion, with a higher price for links, since they were picked from many."""
    cycle, codings = candidates.oscillation, candidates.series.codings
    shared, cost = (len(cycle.past), 2.0 * cycle.parameters) if cycle else (0, 0.0)
    for site, outcome in outcomes.items():
        residuals = outcome.residuals[: codings[site].leading]
        squares = np.square(residuals).sum(1, np.float64) + 1e-30
        cost += np.count_nonzero(residuals[0]) * np.log(squares).sum()
        cost += 2 * shared * len(residuals) + settings.LINK_PENALTY * len(outcome.tested)
    return cost


def _readings(table: Coded, knowledge: Knowledge, executor: Any) -> tuple[Coded, list[str]]:
    """The table with holes in the cells that say nothing of their site, and what those were."""
    shut, names = shutdowns(table)
    table = _with_holes(table, shut)
    if (dropouts := _dropouts(table, knowledge, executor)).any():
        table = _with_holes(table, dropouts)
        names.append("zeros far from a site's other numbers")
    if (stale := stale_cells(table)).any():
        names.append("values filled in between readings")
    return _with_holes(table, stale), names


def _dropouts(table: Coded, knowledge: Knowledge, executor: Any) -> np.ndarray:
    """Stray zeros that neither lead nor follow anything, as those of a pump that is off would."""
    if (zeros := stray_zeros(table)).any():
        series = Series.of(with_zeros_alone(table, zeros))
        free = knowledge._replace(required=np.zeros_like(knowledge.required))
        plain = Candidates(series, free, _horizon(series), True)
        candidates = replace(plain, series=with_baseline(series, plain.inputs, {}))
        search = _search(candidates, plain, settings.ALPHA, executor)
        ends = [end for link in compress(search.links, search.passing) for end in link.ends]
        zeros[np.isin(np.arange(len(zeros)), ends)] = False
    return zeros


def _with_holes(table: Coded, cells: np.ndarray) -> Coded:
    if not cells.any():
        return table
    holes = dict(zip(table.schema.sites, cells, strict=True))
    numbers = {k: np.where(holes.get(k, False), np.nan, v) for k, v in table.numbers.items()}
    return replace(table, codes=np.where(cells.T, -1, table.codes), numbers=numbers)


def _with_absorbed(
    links: list[Tested], adjusted: Candidates, plain: Candidates, alpha: float, executor: Any
) -> list[Tested]:
    """An input that is itself a calendar, a trait or a shutdown is tested on the plain table."""
    if not plain.inputs:
        return links
    before, after = (c.series.known[plain.targets].any(0) for c in (plain, adjusted))
    absorbed = [
        source
        for source in plain.inputs
        if after.any()
        and adjusted.series.columns(source)[:, after].var(1).sum()
        < _ABSORBED * plain.series.columns(source)[:, before].var(1).sum()
    ]
    if not absorbed:
        return links
    kept = np.isin(np.arange(plain.knowledge.allowed.shape[1]), plain.inputs)
    alone = replace(plain, knowledge=Knowledge(*(mask & kept for mask in plain.knowledge)))
    again = [link for found in _outcomes(alone, alpha, executor).values() for link in found.tested]
    return [
        *(link for link in links if link.parent.source not in absorbed),
        *(link for link in again if link.parent.source in absorbed),
    ]


def _horizon(series: Series) -> int:
    """As far back as the sequences' length and a small budget allow."""
    affordable = SCAN_OPERATIONS / max(2 * int(series.starts[-1]) ** 2 * series.table.rows, 1)
    longest = min(settings.HORIZON, series.steps / settings.STEPS_PER_LAG, max(affordable, 3))
    return max(int(longest), 1)


def _pairs(candidates: Candidates) -> int:
    """How many links could be found at one lag."""
    allowed, targets = candidates.knowledge.allowed, candidates.targets
    sources = [*np.flatnonzero(candidates.lagged), *(parent.source for parent in candidates.given)]
    return max(int(allowed[np.ix_(targets, sources)].sum() - allowed[targets, targets].sum()), 1)


def _level(candidates: Candidates, alpha: float) -> float:
    """The p-value that a link needs to stay in its target's regression."""
    return alpha / 2 * min(settings.DENSEST * len(candidates.targets) / _pairs(candidates), 1)


def _outcomes(candidates: Candidates, alpha: float, executor: Any) -> dict[int, TargetRegression]:
    targets = candidates.targets
    size = int(np.clip(len(targets) // _CHUNKS, *_CHUNK_SIZES))
    chunks = [targets[first : first + size] for first in range(0, len(targets), size)]
    work = partial(_chunk, candidates, _level(candidates, alpha))
    outcomes = [
        outcome for chunk in spread(work, chunks, executor, "Finding links") for outcome in chunk
    ]
    return dict(zip(targets, outcomes, strict=True))


def _chunk(candidates: Candidates, level: float, targets: Sequence[int]) -> list[TargetRegression]:
    with serial_blas():  # in another process too, so that sums agree
        screened = shortlists(candidates, targets, min(level * settings.SCREEN_SLACK, 0.2))
        return [tested(shortlist, level) for shortlist in screened]


def _passing(
    candidates: Candidates, links: list[Tested], p_values: np.ndarray, alpha: float
) -> tuple[int, np.ndarray]:
    """How far back the data reaches, and a mask of the links to report."""
    lags = np.array([max(link.parent.lag, 1) for link in links], np.int64)
    pairs = _pairs(candidates)
    reach, weights = candidates.horizon, np.ones(len(links))
    if candidates.chooses_lags:
        clear = p_values <= first_level(pairs, alpha) * candidates.lag_weights(lags)
        reach = int(lags[clear].max(initial=1))
        weights = np.where(lags <= reach, 1 / lags, 1e-300) / np.mean(1 / np.arange(1, reach + 1))
    passing = sound_discoveries(
        p_values / weights, pairs * reach, alpha / 2, settings.LOCAL_RATE * alpha
    )
    for target, source in np.argwhere(candidates.knowledge.required).tolist():
        found = [
            at for at, k in enumerate(links) if (k.parent.source, k.target) == (source, target)
        ]
        if found and not passing[found].any():
            passing[min(found, key=lambda at: p_values[at])] = True
    return reach, passing


def _effects(
    links: list[Tested], p_values: np.ndarray, table: Coded, series: Series, seed: int
) -> dict[Link, Effect]:
    working = working_codings(table, series)
    effects = [
        measured(
            link, series, working, np.random.default_rng([seed, link.target, *link.parent[:2]])
        )
        for link in links
    ]
    targets = np.array([link.target for link in links], np.int64)
    # Straight lines through numbers can claim more than all of a target's steps.
    totals = np.bincount(targets, [effect.strength.strength for effect in effects]).clip(1)
    scaled = {}
    for link, effect, p_value in zip(links, effects, p_values.clip(0, 1).tolist(), strict=True):
        strength, low, high = (np.array(effect.strength) / totals[link.target]).tolist()
        scaled[Link(*link.ends, link.parent.lag, strength, low, high, p_value)] = effect
    return scaled
