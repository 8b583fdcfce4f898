"""Forecasts of the numbers behind the statuses of sites with cuts.

The sites' autoregressions are linear in each other's levels, so their mean path and its variance
follow from their impulse responses. Both are corrected by how they would have done lately.
After the first step, they say more of a site's status than its rule does, which has only statuses
to go by. The median is kept within the status that the forecast of the statuses puts it in.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from plait import progress
from plait.data.coded import Coded
from plait.errors import InputError
from plait.infer.ahead import joined
from plait.infer.backtest import ROWS, Path, backtest, within_reach
from plait.model.features import Above, FadingMemory, Level, Product
from plait.model.history import History, Scale
from plait.model.offsets import Autoregression, Linear, Offsets, histories, staleness
from plait.model.site import apply_cuts
from plait.model.spec import Spec

# The size of the errors follows that in the last rows, with the learned size as this many rows.
_RECENT_ROWS, _PRIOR_ROWS = 64, 32
_PRIOR_CASES = 4  # independent errors at a horizon, that the regressions' own interval counts as
_SHIFT_ROWS = 32  # half of the recent rows: their mean error is a sixth of an error by chance
_FURTHEST = 12.0  # levels, or 400 standard deviations, that an unstable path may go past the data
# Nats for each parameter by which its own rows flatter a regression on a random walk, at any
# horizon: half the mean of Dickey and Fuller's squared statistic. It fades with the persistence.
_FLATTERY, _FLATTERY_POWER = 1.5, 4
_GUIDING_COVERAGE = 0.9
# The rule's weight in a geometric mean with the numbers' word, at first and at last, and the steps
# in which it goes half way. On real tables 0.3 is best up to 12 steps, and over 0.6 beyond 48.
# It takes longer for a number that trends or wanders, and so never returns to the rule's shares.
_RULE_WEIGHTS, _RULE_HALF_LIFE = (0.25, 0.7), 24
_LEAST_SHARE = 1e-6
_MOST_TIES = 1  # of a column's kept quantiles at a cut: two are about an eighth of its rows
# Numbers guide the statuses for as many steps as these allow. The cost is steps² × sites³.
_MOST_GUIDED_STEPS, _OPERATIONS = 1000, 2e10
_FEWEST_RECENT = 20  # numbers in a status, which then span a 90% interval
_PILE = 3  # times as many rows at a bound as at any other value
_PATHS, _PATH_CELLS = 20_000, 2_000_000


class Outlook:
    """The numbers after one of the `past` sequences.

    A site that is forced in `future` stays at the mean of its status.
    """

    def __init__(self, spec: Spec, past: Coded, sequence: int, future: Coded) -> None:
        parts, (first, end) = spec.autoregressions, past.starts[sequence : sequence + 2]
        first = max(first, end - max(part.reach for part in parts.values()) - ROWS)
        self._past = past.take(np.arange(first, end), np.array([0, end - first]))
        self._spec, self._future = spec, future
        self._free = [site for site in parts if (future.codes[:1, site] < 0).any()]
        self._paths: dict[int, Path] = {}

    def numbers(self, marginals: np.ndarray, coverage: float) -> dict[int, np.ndarray]:
        """By site, `(steps, 3)`: the median, low and high, given the forecast of the statuses."""
        if not self._past.rows:
            raise InputError("a forecast of numbers needs at least one row of data")
        spec, codes = self._spec, self._future.codes
        result = {
            site: _scale(part).means[codes[:, site], None].repeat(3, 1)
            for site, part in sorted(spec.autoregressions.items())
        }
        if not self._free:
            return result
        path = self._path(len(codes))
        levels, by_site = self._levels(path, coverage), spec.by_site(marginals)
        for at, site in enumerate(self._free):
            scale = _scale(spec.autoregressions[site])
            median, low, high = scale.numbers(levels[:, :, at])
            past, shares = self._past.numbers[spec.sites[site]], by_site[site]
            if not spec.autoregressions[site].by_numbers:
                median, low, high = _among_levels(scale, shares, past, coverage)
            median = _in_median_status(median, scale, shares)
            figures = np.column_stack([median, np.minimum(low, median), np.maximum(high, median)])
            result[site] = _within_bounds(figures, scale, past)
        return result

    def sharpened(self, marginals: np.ndarray) -> np.ndarray:
        """The rules' forecast of the statuses, with what the numbers say after the first step."""
        if not self.guided:
            return marginals
        steps, marginals = self._guided_steps, marginals.copy()
        levels = self._levels(self._path(steps), _GUIDING_COVERAGE)[:, 1:, :, None]
        first, last = _RULE_WEIGHTS
        ahead, by_site = np.arange(1, steps)[:, None], self._spec.by_site(marginals)
        for site in self.guided:
            scale = _scale(self._spec.autoregressions[site])
            median, low, high = levels[:, :, self._free.index(site)]
            gaps = scale.levels(scale.cuts) - median
            gaps /= np.where(gaps < 0, median - low, high - median) + 1e-9
            # A logistic curve through the interval's ends, since errors have heavy tails.
            below = np.tanh(gaps * np.arctanh(_GUIDING_COVERAGE)) / 2 + 0.5
            shares = np.diff(below, prepend=0, append=1).clip(_LEAST_SHARE)
            ruled = by_site[site][1:steps]
            forgotten = (
                1 - np.maximum(0.5 ** (1 / _RULE_HALF_LIFE), scale.persistence**0.5) ** ahead
            )
            weights = first + (last - first) * forgotten
            pooled = shares ** (1 - weights) * ruled.clip(_LEAST_SHARE) ** weights
            ruled[:] = pooled / pooled.sum(1, keepdims=True)
        return marginals

    @cached_property
    def guided(self) -> list[int]:
        """The sites whose numbers tell their statuses: last measured, with no pile at a cut."""
        if not self._past.rows or self._guided_steps < 2:
            return []
        sites = []
        for site in self._free:
            part = self._spec.autoregressions[site]
            scale, numbers = _scale(part), self._past.numbers.get(self._spec.sites[site])
            piled = ((scale.quantiles == scale.cuts[:, None]).sum(1) > _MOST_TIES).any()
            if (
                numbers is not None
                and np.isfinite(numbers[-1])
                and not piled
                and part.by_numbers
                and not part.absorbing
            ):
                sites.append(site)
        return sites

    def first_passage(self, site: int, status: int, marginals: np.ndarray) -> np.ndarray:
        """The chance that a guided site has had a status by each step, given the rules' forecast.

        Paths are drawn with the ranks of the regressions' errors. After the guided steps, the
        chance of a first visit goes on at its mean over the later half of them.
        """
        steps, path = self._guided_steps, self._path(self._guided_steps)
        responses = path.responses[:, self._free.index(site)]
        covariance = responses @ path.covariance @ responses.T + 1e-12 * np.eye(steps)
        for step in range(1, steps):
            covariance[step, 1:] += covariance[step - 1, :-1]
        noise = np.random.default_rng(0).standard_normal((steps, min(_PATHS, _PATH_CELLS // steps)))
        values, vectors = np.linalg.eigh(covariance)
        ranks = (vectors * np.sqrt(values.clip(0)) @ noise).argsort(1).argsort(1)
        shares = self._spec.by_site(self.sharpened(marginals))[site]
        ends = np.pad(shares[:steps].cumsum(1), ((0, 0), (1, 0))) * noise.shape[1] - 0.5
        inside = (ends[:, [status]] <= ranks) & (ranks < ends[:, [status + 1]])
        unvisited = 1 - np.logical_or.accumulate(inside).mean(1)
        unvisited[0], half = 1 - shares[0, status], steps // 2
        kept = min(unvisited[-1] / (unvisited[-1 - half] + 1e-300), 1) ** (1 / half)
        unvisited = np.r_[unvisited, unvisited[-1] * kept ** np.arange(1, len(shares) - steps + 1)]
        return np.maximum.accumulate(np.maximum(1 - unvisited, shares[:, status]))

    @property
    def _guided_steps(self) -> int:
        affordable = (_OPERATIONS / max(len(self._free), 1) ** 3) ** 0.5
        return int(min(self._future.rows, _MOST_GUIDED_STEPS, affordable))

    def _path(self, steps: int) -> Path:
        if steps not in self._paths:
            spec, past = self._spec, self._past
            table, _ = joined(spec, past, np.array([past.rows]), self._future)
            table = table.take(slice(past.rows + steps), np.array([0, past.rows + steps]))
            parts = [spec.autoregressions[site] for site in self._free]
            self._paths[steps] = _moments(spec, parts, table, past.rows)
        return self._paths[steps]

    def _levels(self, path: Path, coverage: float) -> np.ndarray:
        parts = [self._spec.autoregressions[site] for site in self._free]
        levels = _quantiles(path, [_regression(part).errors for part in parts], coverage)
        seen = np.transpose([_scale(p).levels(_scale(p).quantiles[[0, -1]]) for p in parts])
        driven = [self._is_driven(part) for part in parts]
        return np.where(driven, levels, within_reach(levels, path, seen))

    def _is_driven(self, part: Offsets) -> bool:
        """Whether it reads a numeric input that is given, which may take it anywhere."""
        inputs = (
            self._future.numbers.get(p.name) for p in part.profiles.values() if not len(p.shares)
        )
        return any(numbers is not None and np.isfinite(numbers).any() for numbers in inputs)


def outlooks(spec: Spec, past: Coded, sequences: Iterable[int], future: Coded) -> list[Outlook]:
    """One for each of the `sequences`; none if the model has no numbers, or no step is to come."""
    if not spec.autoregressions or not future.rows:
        return []
    return [Outlook(spec, past, sequence, future) for sequence in sequences]


def sharpened(marginals: np.ndarray, outlooks: Sequence[Outlook]) -> np.ndarray:
    """`Outlook.sharpened` of each sequence's rows in turn."""
    if not outlooks:
        return marginals
    return np.concatenate(
        list(map(Outlook.sharpened, outlooks, np.split(marginals, len(outlooks))))
    )


def _quantiles(path: Path, errors: list[np.ndarray], coverage: float) -> np.ndarray:
    """`(3, steps, sites)`: the median, low and high levels, given each site's learned errors."""
    quantiles = 0.5 + np.array([0, -coverage, coverage]) / 2
    normal = np.array(list(map(NormalDist().inv_cdf, quantiles)))
    learned = [np.quantile(e, quantiles) / (np.sqrt(e @ e / len(e)) + 1e-9) for e in errors]
    # One error has its own shape, and a sum of many is normal.
    newest = path.variances[0] / (path.variances + 1e-18)
    shapes = newest * np.transpose(learned)[:, None] + (1 - newest) * normal[:, None, None]
    middle, lower, upper = np.sqrt(path.variances) * shapes
    past = backtest(path, middle, coverage)
    # The last rows may have been learned from, which flatters them. So only a rival's can narrow.
    widths = np.array([middle - lower, upper - middle])
    excess = np.array([past.below, past.above]) - widths
    excess *= np.where(excess < 0, np.square(past.simple), 1)
    widths += excess * past.cases / (past.cases + _PRIOR_CASES)
    # The level may have shifted, so that the recent mean error goes on. That at most doubles the
    # variance, since a shift does not last for ever.
    bias = np.nan_to_num(path.misses[-_SHIFT_ROWS:]).sum(0) / _SHIFT_ROWS
    shifts = np.square((path.responses.cumsum(0) - path.responses[0]) @ bias)
    shifts = np.minimum(shifts, path.variances) * (1 - np.square(past.simple)) + past.spread
    below, above = np.sqrt(np.square(widths) + normal[2] ** 2 * shifts)
    return past.medians + np.array([0 * below, -below, above])


def _scale(part: Offsets) -> Scale:
    scale = part.profiles[part.site].scale
    assert scale is not None
    return scale


def _regression(part: Offsets) -> Autoregression:
    assert part.numbers is not None
    return part.numbers


def _moments(spec: Spec, parts: list[Offsets], table: Coded, first: int) -> Path:
    """Of the levels from row `first` on."""
    steps, names = table.rows - first, [part.profiles[part.site].name for part in parts]
    given = list(histories(parts, spec.positions, table))
    held = np.array(
        [h.levels(part.site)[0, first - 1] for part, h in zip(parts, given, strict=True)]
    )

    def following(levels: np.ndarray) -> list[History]:
        """The table as if these `(steps, sites)` levels were to come."""
        numbers = dict(table.numbers)
        for name, part, path in zip(names, parts, levels.T, strict=True):
            numbers[name] = np.r_[numbers[name][:first], _scale(part).numbers(path)]
        return list(histories(parts, spec.positions, replace(table, numbers=numbers)))

    flat = held + np.zeros((steps, 1))
    level, bumped = following(flat), following(flat + np.eye(steps, 1))
    lags = min(steps, max(part.reach for part in parts) + 1)
    slopes, drifts, unknowns = np.zeros((lags, len(parts), len(parts))), flat * 0, flat * 0
    errors = np.array(
        [np.resize(_regression(p).errors, len(_regression(parts[0]).errors)) for p in parts]
    )
    levels, missed = np.full((2, first, len(parts)), np.nan)
    place_of = {name: at for at, name in enumerate(names)}
    for at, part in enumerate(parts):
        linear = _regression(part).linear
        expected, unknown = _along(linear, level[at], given[at])
        drifts[:, at] = expected[first:] - held[at]
        levels[:, at] = _scale(part).levels(given[at].measured(part.site)[:first])
        fresh = staleness(given[at], part.site)[:first] == 0
        missed[fresh, at] = (levels[:, at] - expected[:first])[fresh]
        misses = missed[~np.isnan(missed[:, at]), at][-_RECENT_ROWS:]
        usual = np.square(errors[at]).mean() + 1e-18
        errors[at] *= np.sqrt((misses @ misses / usual + _PRIOR_ROWS) / (len(misses) + _PRIOR_ROWS))
        unknowns[:, at] = unknown[first:]
        changes = (linear.columns(bumped[at]) - linear.columns(level[at]))[:, first : first + lags]
        places = {c: place_of[p.name] for c, p in part.profiles.items() if p.name in place_of}
        column = 0
        for feature in linear.features:
            if isinstance(feature, Level | FadingMemory) and feature.column in places:
                slopes[:, at, places[feature.column]] += linear.weights[0, column] * changes[column]
            column += len(level[at].shared(feature, feature.values))
    covariance = errors @ errors.T / errors.shape[1]

    # The responses to each site's error and, in a last column, the mean's departure from `held`.
    paths, variances = np.zeros((steps, len(parts), len(parts) + 1)), flat * 0
    paths[0, :, :-1], paths[:, :, -1] = np.eye(len(parts)), drifts
    for step in range(steps):
        back = min(step, lags - 1)
        older = paths[step - back : step][::-1]
        paths[step] += np.tensordot(slopes[1 : back + 1], older, ([0, 2], [0, 1]))
        np.clip(paths[step], -_FURTHEST, _FURTHEST, out=paths[step])
        responses = paths[step, :, :-1]
        variances[step:] += ((responses @ covariance) * responses).sum(1)
        variances[step:] += unknowns[: steps - step] @ np.square(responses).T
        progress.report("Forecasting numbers", step + 1, steps)
    responses, variances = paths[:, :, :-1], np.minimum(variances, _FURTHEST**2)
    optimism = [_regression(p).optimism * _scale(p).persistence ** _FLATTERY_POWER for p in parts]
    features = (feature for part in parts for feature in _regression(part).linear.features)
    period = max((f.period for f in features if isinstance(f, FadingMemory)), default=1)
    return Path(
        held, paths[:, :, -1], variances, responses, covariance, levels, missed,
        _FLATTERY * np.array(optimism), period,
    )  # fmt: skip


def _along(linear: Linear, path: History, given: History) -> tuple[np.ndarray, np.ndarray]:
    """A regression's mean along a path of levels, and the variance that is still unknown.

    A path of means says little of a threshold or a product, so those take what is to come as holes.
    """
    mean, unknown = linear.intercepts[0] + linear.undated[0] * path.undated, np.zeros(path.rows)
    for (feature, weights, _), variance in zip(linear.terms(path), linear.variances, strict=True):
        history = given if isinstance(feature, Above | Product) else path
        mean += weights[0] @ history.shared(feature, feature.values)
        if (shares := history.shared(("unknown", feature), feature.unknown)) is not None:
            unknown += variance * shares
    return mean, unknown


def _within_bounds(points: np.ndarray, scale: Scale, past: np.ndarray) -> np.ndarray:
    """A least or greatest value that many rows shared, as dry days do, is a bound.

    So is 0 for an amount: a column that was never negative, and that has been 0 or whose upper
    tail is far the longer.
    """
    known = scale.quantiles
    least, median, greatest = known[[0, len(known) // 2, -1]]
    amount = greatest - median > 2 * median or (past == 0).any() or least == 0
    low = 0 if amount and least >= 0 and not (past < 0).any() else -np.inf
    return points.clip(max(low, -_ceiling(-known[::-1], -past)), _ceiling(known, past))


def _ceiling(quantiles: np.ndarray, past: np.ndarray) -> float:
    """The greatest value, if many rows had it, in the learned table or in the last rows."""
    greatest = np.fmax.reduce(past, initial=quantiles[-1])
    at_top = np.count_nonzero(past == greatest)
    # A number that moves in rare steps sits at its record too, but did so at its earlier levels.
    others = np.unique(past[past < greatest], return_counts=True)[1].max(initial=1)
    piled = quantiles[-5] == greatest or at_top >= _PILE * others
    return greatest if piled else np.inf


def _among_levels(
    scale: Scale, probabilities: np.ndarray, past: np.ndarray, coverage: float
) -> np.ndarray:
    """The median, low and high of a mixture of each status's recent numbers.

    In the last number's status, the median starts from that number as far as it persists.
    """
    ranks = 0.5 + np.array([[0], [-coverage], [coverage]]) / 2
    found, ends = np.zeros((3, len(probabilities))), probabilities.cumsum(1)
    statuses, codes = (ends[:, :-1] < ranks[..., None]).sum(2), apply_cuts(past, scale.cuts)
    departures = np.zeros(len(past))
    for status, mean in enumerate(scale.means):
        sample = past[codes == status]
        if len(sample) < _FEWEST_RECENT:
            learned = scale.quantiles[apply_cuts(scale.quantiles, scale.cuts) == status]
            sample = np.r_[sample, learned, mean]
        within = 1 - (ends[:, status] - ranks) / (probabilities[:, status] + 1e-300)
        found = np.where(statuses == status, np.quantile(sample, within.clip(0, 1)), found)
        departures[codes == status] = (past[codes == status] - np.median(sample)) / scale.spread
    persistence = (departures[1:] @ departures[:-1]) / (departures @ departures + 1e-300)
    kept = persistence.clip(0) ** np.arange(1, len(probabilities) + 1)
    found[0] += (statuses[0] == codes[-1]) * kept * (past[-1] - found[0]) if codes[-1] >= 0 else 0
    return found


def _in_median_status(medians: np.ndarray, scale: Scale, probabilities: np.ndarray) -> np.ndarray:
    statuses = (probabilities.cumsum(1)[:, :-1] < 0.5).sum(1)
    lows, highs = np.r_[-np.inf, np.nextafter(scale.cuts, np.inf)], np.r_[scale.cuts, np.inf]
    return medians.clip(lows[statuses], highs[statuses])
