"""Hidden common causes, which leave sites' residuals correlated within the step.

Under an influence model the sites are independent given the past. Where two are not, the cleaner
sensor of what moves them both seems to lead the noisier, and a link must show more than that.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri, stdtr

from plait.learn import settings
from plait.learn.regression.false_discovery import discoveries
from plait.learn.regression.score_test import spectra, whitener_of
from plait.learn.regression.screening import principal_axes
from plait.learn.select.links.granger import Tested
from plait.learn.select.links.polling import PolledLink, aligned_news, is_polled, leading
from plait.learn.select.links.series import Coding, Series
from plait.learn.select.links.shortlist import Candidates
from plait.ragged import starts_of

Pair = frozenset[int]


class CorrelatedPair(NamedTuple):
    a: int
    b: int
    correlation: float
    a_status: int  # these two coincide more than any others, for how often they occur
    b_status: int
    p_value: float


class _Footprint(NamedTuple):
    """The contemporaneous correlation of two residuals, which a latent confounder leaves."""

    ratio: float  # of the slope within the step to the link's own
    error: float
    correlation: float


class _Lead(NamedTuple):
    """How much more a source leads its target than follows it, as a correlation."""

    size: float = 0.0
    error: float = np.inf
    dof: int = 1

    def score(self, margin: float) -> float:
        """On the normal scale, for its exceeding the margin."""
        return float(-ndtri(max(stdtr(self.dof, (margin - self.size) / self.error), 1e-300)))


class _Factors(NamedTuple):
    """Principal components, which stand for hidden causes that move many sites at once."""

    scores: np.ndarray  # (factors, rows)
    loadings: np.ndarray  # (columns, factors), in the columns' own units
    shares: dict[
        int, np.ndarray
    ]  # by site: (factors,) roots of its share in what stands above noise
    steps: float
    parts: dict[int, float]  # by site: the root of its part in the factors

    def join(self, a: int, b: int) -> bool:
        """Whether they give two sites a correlation of a standard error or more."""
        return (
            a in self.shares
            and b in self.shares
            and self.shares[a] @ self.shares[b] > self.steps**-0.5
        )


def _common_factors(series: Series, residuals: Mapping[int, np.ndarray]) -> _Factors | None:
    """The directions in which many sites' residuals move at once, if any stand above noise."""
    sites = [site for site, values in residuals.items() if values.any()]
    if len(sites) < settings.FACTOR_SITES:
        return None
    blocks = [residuals[site][: series.codings[site].leading] for site in sites]
    whiteners = [whitener_of(block, block.shape[1]) for block in blocks]
    values = np.vstack([w @ b for w, b in zip(whiteners, blocks, strict=True)])
    tops = starts_of([len(block) for block in blocks])
    known = np.median([np.count_nonzero(block[0]) for block in blocks])
    # A faint cause that lasts shows better in sums of a few steps.
    for span in 1, settings.FACTOR_SPAN:
        sums = np.add.reduceat(values, np.arange(0, values.shape[1], span), 1) / np.float32(
            span**0.5
        )
        variances, axes = principal_axes(sums, settings.MOST_FACTORS)
        steps = known / span
        noise = (1 + np.sqrt(len(values) / steps)) ** 2  # the edge of the Marchenko-Pastur law
        parts = np.add.reduceat(np.square(axes), tops[:-1])
        broad = 1 / np.square(parts).sum(0) >= settings.FACTOR_SITES
        if (kept := broad & (variances > settings.FACTOR_MARGIN * noise)).any():
            break
    else:
        return None
    weights, loadings = np.zeros((2, len(series.values), np.count_nonzero(kept)))
    for site, top, whitener in zip(sites, tops, whiteners, strict=False):
        axis, first = axes[top : top + len(whitener), kept], series.starts[site]
        weights[first : first + len(axis)] = whitener.T @ axis
        loadings[first : first + len(axis)] = np.linalg.solve(whitener, axis)
    shares = dict(zip(sites, np.sqrt(parts[:, kept] * (variances[kept] - 1)), strict=True))
    return _Factors(
        weights.T.astype(series.values.dtype) @ series.values,
        loadings,
        shares,
        steps,
        dict(zip(sites, np.sqrt(parts[:, kept].sum(1)), strict=True)),
    )


def guarded_p_values(
    candidates: Candidates, links: Sequence[Tested], residuals: Mapping[int, np.ndarray]
) -> np.ndarray:
    """Each link's p-value, after the further tests that a possible common cause calls for."""
    series = candidates.series
    footprints = {
        at: _footprint(link.direction, residuals[link.parent.source], residuals[link.target])
        for at, link in enumerate(links)
        if _is_straight(link, residuals)
    }
    polled = {
        at: PolledLink(series, links[at]) for at in footprints if is_polled(series, links[at])
    }
    in_turn = _read_in_turn(polled, footprints)
    doubted = _footprint_guard(series, links, residuals, footprints, in_turn)
    guarded = (  # a later guard overrules an earlier one
        doubted
        | _bend_guard(candidates, links)
        | _oscillation_guard(candidates, links, footprints)
        | _polling_guard(series, polled, set(doubted))
    )
    return np.array([guarded.get(at, link.p_value) for at, link in enumerate(links)])


def _footprint_guard(
    series: Series,
    links: Sequence[Tested],
    residuals: Mapping[int, np.ndarray],
    footprints: Mapping[int, _Footprint],
    in_turn: set[int],
) -> dict[int, float]:
    """A link with a footprint must also exceed it, or be asymmetric in time."""

    @cache
    def whole_lead(at: int) -> _Lead:
        return _lead(series, links[at], *map(series.columns, links[at].ends))

    chance = np.array([2 * ndtr(-abs(ratio) / error) for ratio, error, _ in footprints.values()])
    present = discoveries(chance, len(chance), settings.FOOTPRINT_RATE, dependent=False)
    factors = _common_factors(series, residuals) if footprints else None
    suppressors = _suppressors(links, residuals)
    doubted = suppressors | in_turn | _faintly_confounded(series, links, residuals, whole_lead)
    with_footprint = [
        at
        for at, confounded in zip(footprints, present, strict=True)
        if confounded or at in doubted or (factors and factors.join(*links[at].ends))
    ]
    specific = _specific_leads(series, [links[at] for at in with_footprint], factors)
    statistics = {(*link.ends, link.parent.lag): link.statistic for link in links}
    p_values = {}
    for at, (lead, leak) in zip(with_footprint, specific, strict=True):
        link, (ratio, error, correlation) = links[at], footprints[at]
        reach, margin = settings.FOOTPRINT_REACH, settings.NEGLIGIBLE_LEAD * abs(correlation)
        scores = [0.0, lead.score(max(leak, settings.SPECIFIC_LEAD * margin))]
        # A link with the opposite sign looks like a lead in reverse, so the stronger one has it.
        if link.statistic > statistics.get((*link.ends[::-1], link.parent.lag), 0):
            scores.append(whole_lead(at).score(margin))
        if at not in suppressors:
            variance = 1 / (link.statistic + 1e-9) + (reach * error) ** 2
            scores.append((1 - reach * abs(ratio)) / np.sqrt(variance))
        p_values[at] = _also_passing(link, max(scores))
    return p_values


def _bend_guard(candidates: Candidates, links: Sequence[Tested]) -> dict[int, float]:
    """A number's residuals do not show its bend's footprint, so a bend must always lead."""
    series, p_values = candidates.series, {}
    for at, link in enumerate(links):
        if link.parent.view == "bend":
            ends = candidates.unlagged(link.parent), series.columns(link.target)
            p_values[at] = _also_passing(link, _lead(series, link, *ends).score(0))
    return p_values


def _oscillation_guard(
    candidates: Candidates, links: Sequence[Tested], footprints: Mapping[int, _Footprint]
) -> dict[int, float]:
    """Between sites that share an oscillation, a link must lead at the other frequencies."""
    cycle, p_values = candidates.oscillation, {}
    for at, footprint in footprints.items():
        a, b = (link := links[at]).ends
        if cycle and a in cycle.notched and b in cycle.notched:
            lead = _lead(candidates.series, link, cycle.notched[a], cycle.notched[b], whiten=False)
            margin = settings.NEGLIGIBLE_LEAD * abs(footprint.correlation)
            margin = max(margin, np.sqrt(cycle.leftovers[a] * cycle.leftovers[b]))
            p_values[at] = _also_passing(link, lead.score(margin))
    return p_values


def _polling_guard(
    series: Series, polled: Mapping[int, PolledLink], doubted: set[int]
) -> dict[int, float]:
    """A pair of sparse readings keeps its strongest lag, which is cleared if it plainly leads."""
    rising = sorted(polled, key=lambda at: polled[at].link.statistic)
    strongest = set({polled[at].link.ends: at for at in rising}.values())
    cleared = leading({at: polled[at] for at in doubted & strongest})
    # Unread steps spread one lag over several.
    echoes = [
        at for at in set(polled) - strongest if series.polled[list(polled[at].link.ends)].any()
    ]
    return {at: polled[at].link.p_value for at in cleared} | dict.fromkeys(echoes, 1.0)


def _also_passing(link: Tested, score: float) -> float:
    """The link's p-value, if it must pass a further test that has this normal score."""
    return max(link.p_value, chdtrc(link.direction.size, max(score, 0) ** 2))


def _is_straight(link: Tested, residuals: Container[int]) -> bool:
    """Whether its source has residuals, and in the columns that the link reads."""
    return link.parent.source in residuals and link.parent.view != "bend"


def _read_in_turn(
    polled: Mapping[int, PolledLink], footprints: Mapping[int, _Footprint]
) -> set[int]:
    """The links between sparse readings that the order of the readings could have made.

    Where a pair is seldom read together, the footprints of all such pairs are pooled. Where it
    never is, the signs are a correlation in reverse, or a knot of links without a clear lead.
    """
    weights = {at: footprints[at].error ** -2 for at in polled}
    total = sum(weights.values())
    pooled = sum(weight * footprints[at].ratio for at, weight in weights.items())
    shown = pooled > max(settings.POOLED_FOOTPRINT * total**0.5, settings.FOOTPRINT_SHARE * total)
    pairs = {at: frozenset(one.link.ends) for at, one in polled.items() if shown or not weights[at]}
    clear = {pair for at, pair in pairs.items() if polled[at].lead > settings.CLEAR_LEAD}
    knots = with_neighbours(dict.fromkeys(set(pairs.values()) - clear, np.ones(1)))
    return {at for at, pair in pairs.items() if polled[at].follows or knots.get(pair, 0) > 1}


def _faintly_confounded(
    series: Series,
    links: Sequence[Tested],
    residuals: Mapping[int, np.ndarray],
    lead: Callable[[int], _Lead],
) -> set[int]:
    """The weak links with no clear direction whose footprints show once they are pooled.

    A faint cause that lasts makes such links both ways among its sites, and leaves too little in
    any one pair. So each is judged together with the others that share one of its ends.
    """
    if series.steps < settings.LASTING_SPAN:  # it is then a sequence's level, in the baseline
        return set()
    rising = sorted(enumerate(links), key=lambda entry: entry[1].statistic)
    sizes = {link.ends: link.statistic**0.5 for _, link in rising}
    if not any(ends[::-1] in sizes for ends in sizes):
        return set()

    def is_vague(at: int) -> bool:
        link = links[at]
        reverse = max(sizes.get(link.ends[::-1], 0), settings.CLEAR_LEAD)
        if link.statistic**0.5 > min(reverse + settings.CLEAR_LEAD, settings.WEAK_LINK):
            return False
        return lead(at).score(0) < settings.CLEAR_LEAD

    pairs = {
        at: frozenset(k.ends) for at, k in rising if _is_straight(k, residuals) and is_vague(at)
    }
    by_pair = {}
    for pair, link in {pair: links[at] for at, pair in pairs.items()}.items():  # its strongest
        pulls = _pulls(link.direction, residuals[link.parent.source])
        score = lasting_footprint(pulls, residuals[link.target][: len(pulls)])
        by_pair[pair] = np.array([1, score, score * link.statistic**0.5, link.statistic])
    shown = {
        pair
        for pair, (count, scores, products, squares) in with_neighbours(by_pair).items()
        if scores > settings.POOLED_FOOTPRINT * count**0.5
        and products > settings.FOOTPRINT_SHARE * squares
    }
    shown = among_mutual(shown, sizes)
    return {at for at, pair in pairs.items() if pair in shown}


def among_mutual(pairs: set[Pair], ends: Container[tuple[int, int]]) -> set[Pair]:
    """The pairs each of whose sites is in one of them that has links both ways."""
    sites = {site for a, b in pairs if (a, b) in ends and (b, a) in ends for site in (a, b)}
    return {pair for pair in pairs if pair <= sites}


def with_neighbours(by_pair: Mapping[Pair, np.ndarray]) -> dict[Pair, np.ndarray]:
    """Each pair's values, plus those of all the pairs that share a site with it."""
    by_site: dict[int, Any] = defaultdict(float)
    for pair, values in by_pair.items():
        for site in pair:
            by_site[site] += values
    return {pair: sum(map(by_site.__getitem__, pair), -own) for pair, own in by_pair.items()}


def lasting_footprint(pulls: np.ndarray, target: np.ndarray) -> float:
    """A normal score of two residuals' correlation, within the step and within a few steps."""
    firsts = np.arange(0, target.shape[1], settings.LASTING_SPAN)
    same, early, late = np.add.reduceat([pulls * target, pulls, target], firsts, 2, np.float64)
    terms = (same + settings.NEARBY_WEIGHT * early * late).sum(0)
    return float(terms.sum() / np.sqrt(terms @ terms + 1e-30))


def _suppressors(links: Sequence[Tested], residuals: Mapping[int, np.ndarray]) -> set[int]:
    """The links that may only cancel what a stronger parent shares with their source."""
    families: dict[tuple[int, int], list[int]] = defaultdict(list)
    for at in np.argsort([-link.statistic for link in links], kind="stable").tolist():
        if _is_straight(links[at], residuals):
            families[links[at].target, links[at].parent.lag].append(at)
    found = set()
    for family in (family for family in families.values() if len(family) > 1):
        members = [links[at] for at in family]
        pulls = np.vstack([_pulls(k.direction[:, :1], residuals[k.parent.source]) for k in members])
        sizes = np.sqrt(np.square(pulls).sum(1)) + 1e-30
        cancels = -(pulls @ pulls.T) / np.outer(sizes, sizes)
        least = max(settings.SUPPRESSION, 4 / np.sqrt(pulls.shape[1]))  # and four standard errors
        found |= set(compress(family, (np.tril(cancels) > least).any(1)))
    return found


def _pulls(direction: np.ndarray, source: np.ndarray) -> np.ndarray:
    """What the source's news adds to each of the target's columns."""
    return direction.T.astype(source.dtype) @ source[: len(direction)]


def _specific_leads(
    series: Series, links: Sequence[Tested], factors: _Factors | None
) -> list[tuple[_Lead, float]]:
    """Each link's lead once the factors are taken out, and how much of that could be a leak.

    A factor is a blend of the sites, so taking it out passes a little of one's lead to the rest.
    """
    if factors is None:
        return [(_Lead(), 0.0)] * len(links)

    @cache
    def specific(site: int) -> np.ndarray:
        span = slice(*series.starts[site : site + 2])
        return series.values[span] - factors.loadings[span] @ factors.scores

    leads = [_lead(series, link, *map(specific, link.ends)) for link in links]
    largest: dict[tuple[int, int], float] = defaultdict(float)  # by site and lag
    for link, lead in zip(links, leads, strict=True):
        for site, other in link.ends, link.ends[::-1]:
            key = site, link.parent.lag
            largest[key] = max(largest[key], lead.size * factors.parts.get(other, 0))
    leaks = [
        max(
            largest[a, link.parent.lag] * factors.parts.get(b, 0)
            for a, b in (link.ends, link.ends[::-1])
        )
        for link in links
    ]
    return [(lead, settings.FACTOR_LEAK * leak) for lead, leak in zip(leads, leaks, strict=True)]


def _footprint(direction: np.ndarray, source: np.ndarray, target: np.ndarray) -> _Footprint:
    source, target = source[: len(direction)], target[: direction.shape[1]]
    shared = source.any(0) & target.any(0)
    if (steps := np.count_nonzero(shared)) < settings.FEWEST_ROWS:
        return _Footprint(0.0, np.inf, 0.0)
    pulls, target = _pulls(direction, source) * shared, target * shared
    # In double precision, since the pulls on a near copy are huge and nearly cancel.
    terms, target = (pulls * target).sum(0), target.astype(np.float64)
    information = max(float(np.vdot(target @ target.T @ pulls, pulls)) / steps, 1e-30)
    error = np.sqrt(max(terms @ terms, information)) / information
    total = float(terms.sum())
    return _Footprint(total / information, error, total / np.sqrt(information * steps))


def _lead(
    series: Series, link: Tested, sources: np.ndarray, targets: np.ndarray, *, whiten: bool = True
) -> _Lead:
    """This is time-reversed Granger causality.

    Both series pass through one filter, since two different ones would make a lead of their own.
    """
    (source, lag, view), target, direction = link.parent, link.target, link.direction
    persistence = series.persistence[source if view == "change" else [source, target]].min()
    persistence *= whiten
    pulls = direction.T @ series.prewhitened(sources[: len(direction)], persistence)
    outcomes = series.prewhitened(targets[: direction.shape[1]], persistence)
    known = series.known[source] & series.known[target]
    rows = np.flatnonzero(known[lag:] & known[:-lag] & (series.table.positions[lag:] > lag))
    if len(rows) < settings.FEWEST_ROWS:
        return _Lead()
    leads = (pulls[:, rows] * outcomes[:, rows + lag]).sum(0)
    follows = (pulls[:, rows + lag] * outcomes[:, rows]).sum(0)
    if leads.sum() < -follows.sum():  # the reflection of a lead in the other direction
        return _Lead()
    terms = leads - follows
    blocks = min(max(settings.BLOCKS, len(rows) // settings.BLOCK_STEPS), len(rows))
    sums = np.bincount(np.arange(len(rows)) * blocks // len(rows), terms)
    size = np.sqrt(
        np.square(pulls[:, rows]).sum() * np.square(outcomes[:, rows]).sum() / len(outcomes)
    )
    size += 1e-30
    return _Lead(sums.sum() / size, np.sqrt(blocks) * sums.std(ddof=1) / size + 1e-30, blocks - 1)


def moving_together(
    codings: Sequence[Coding], residuals: Mapping[int, np.ndarray], alpha: float
) -> list[CorrelatedPair]:
    """The pairs whose residuals are correlated, unless a third site accounts for that."""
    sites = [site for site, values in residuals.items() if values.any()]
    if len(sites) < 2:
        return []
    blocks = [residuals[site][: codings[site].leading] for site in sites]
    blocks = [whitener_of(block, int(block.any(0).sum())) @ block for block in blocks]
    values, starts = np.vstack(blocks), starts_of([len(block) for block in blocks])
    widths, products = np.diff(starts), values @ values.T
    squares = np.add.reduceat(np.add.reduceat(products**2, starts[:-1], 0), starts[:-1], 1)
    energy = np.add.reduceat(np.square(values), starts[:-1]) / widths[:, None].astype(np.float32)
    present = (energy > 0).astype(np.float32)
    overlaps = present @ present.T + 1e-9
    power = np.array([spectra(block).sum(0) for block in blocks])
    power /= power.mean(1, keepdims=True)
    # A pair's own correlation raises both design effects, and so does chance in a short table.
    squared, chance = squares / overlaps**2 / np.outer(widths, widths), np.sqrt(3 / power.shape[1])
    serial = np.maximum(power @ power.T / power.shape[1] - squared - chance, 1)
    sandwich = np.maximum(energy @ energy.T / overlaps - 2 * squared - chance, 1)
    statistics = squares / overlaps / sandwich / serial
    np.fill_diagonal(statistics, 0)
    scores = np.array([_score(block, products, starts, at) for at, block in enumerate(blocks)])
    correlations = np.clip(scores @ scores.T / overlaps, -0.999, 0.999)
    statistics *= _direct_share(correlations)
    a, b = np.triu_indices(len(sites), 1)
    p_values = chdtrc(widths[a] * widths[b], statistics[a, b])
    return [
        _pair(codings, sites[a[at]], sites[b[at]], residuals, float(p_values[at]))
        for at in np.flatnonzero(discoveries(p_values, len(a), alpha, dependent=False))
    ]


def moving_in_turn(series: Series, links: Sequence[Tested], level: float) -> list[CorrelatedPair]:
    """The pairs whose sparse readings predict each other, which no residuals of one step show."""
    rising = sorted(links, key=lambda link: link.statistic)
    best = {
        frozenset(k.ends): k
        for k in rising
        if k.p_value <= level and is_polled(series, k) and k.parent.view != "bend"
    }
    return [
        _pair(series.codings, min(pair), max(pair), aligned_news(series, link), link.p_value)
        for pair, link in best.items()
    ]


def _score(block: np.ndarray, products: np.ndarray, starts: np.ndarray, site: int) -> np.ndarray:
    """The blend of a site's columns that the other sites share most."""
    span = slice(starts[site], starts[site + 1])
    cross = np.delete(products[span], span, 1).astype(np.float64)
    return np.linalg.eigh(cross @ cross.T).eigenvectors[:, -1].astype(np.float32) @ block


def _direct_share(correlations: np.ndarray) -> np.ndarray:
    """Each pair's squared partial correlation given either end's closest partners, over its own."""
    np.fill_diagonal(correlations, 1)
    least = np.square(correlations)
    closest = np.argsort(-least, 1, kind="stable")[:, 1 : settings.THIRD_SITES + 2]
    for site, partners in enumerate(closest):
        for spared in range(len(partners)):
            given = np.delete(partners, spared)
            others = partners[[spared]] if spared + 1 < len(partners) else np.arange(len(least))
            others = others[~np.isin(others, given)]
            columns = correlations[np.ix_(given, np.r_[site, others])]
            slopes = np.linalg.lstsq(correlations[np.ix_(given, given)], columns)[0]
            variances = np.maximum(1 - (columns * slopes).sum(0), 1e-6)
            covariances = correlations[site, others] - slopes[:, 0] @ columns[:, 1:]
            partial = np.square(covariances) / variances[0] / variances[1:]
            least[site, others] = np.minimum(least[site, others], partial)
    return np.minimum(least, least.T) / (np.square(correlations) + 1e-12)


def _pair(
    codings: Sequence[Coding], a: int, b: int, residuals: Mapping[int, np.ndarray], p_value: float
) -> CorrelatedPair:
    first, second = codings[a], codings[b]
    shared = residuals[a].any(0) & residuals[b].any(0)
    x, y = (residuals[s][: codings[s].leading, shared] for s in (a, b))
    covariance = first.means[:, : len(x)] @ (x @ y.T) @ second.means[:, : len(y)].T
    excess = covariance * np.sqrt(np.outer(first.shares, second.shares))
    statuses = np.unravel_index(excess.size - 1 - excess.ravel()[::-1].argmax(), excess.shape)
    scores = [
        values[0] if coding.ordered else coding.means[-1 if len(values) == 1 else status] @ values
        for values, coding, status in zip((x, y), (first, second), statuses, strict=True)
    ]
    correlation = scores[0] @ scores[1] / (np.linalg.norm(scores, axis=1).prod() + 1e-30)
    return CorrelatedPair(a, b, float(correlation), int(statuses[0]), int(statuses[1]), p_value)
