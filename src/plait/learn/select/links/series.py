"""A table as the link test reads it: standardised columns, less the baseline that they share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plait.data.coded import Coded
from plait.learn import settings
from plait.learn.regression.baseline import DRIFT, JUMPS, Baseline, select_baseline
from plait.learn.regression.cycles import find_period, finest_period
from plait.learn.regression.screening import Stepwise, principal_axes
from plait.learn.select.links.jumps import shared_jumps
from plait.model.features import fading_sums
from plait.model.history import MEMORY, History
from plait.model.site import apply_cuts
from plait.ragged import median_length, pieces, starts_of

_DEGENERATE = 1e-4  # the share of a column's variance below which the earlier ones determine it


@dataclass(frozen=True, eq=False)
class Coding:
    """How a source's columns, which are uncorrelated and of unit variance, meet its statuses."""

    codes: np.ndarray  # (rows,) status, or -1
    means: np.ndarray  # (statuses, columns)
    shares: np.ndarray  # (statuses,)
    ordered: bool = False  # the first column is an amount
    numeric: bool = False  # and varies within a status
    cuts: np.ndarray | None = None  # that give a numeric input statuses to speak of

    @property
    def width(self) -> int:
        return self.means.shape[1]

    @property
    def indicators(self) -> np.ndarray:
        """`(statuses, rows)`, with the statuses' shares in a hole."""
        return np.vstack([np.eye(len(self.shares)), self.shares])[self.codes].T

    @property
    def leading(self) -> int:
        """How many columns a linear relation needs."""
        return min(self.width, 1) if self.ordered else self.width

    @property
    def loadings(self) -> np.ndarray:
        """`(statuses, columns)`: what a unit of each column adds to each status's probability."""
        return self.shares[:, None] * self.means


@dataclass(frozen=True, eq=False)
class Series:
    """The sources are the sites and then the numeric inputs."""

    table: History
    codings: list[Coding]
    scores: np.ndarray  # (columns, rows), with the baseline still in and NaN in holes
    known: np.ndarray  # (sources, rows)
    baseline: Baseline

    @classmethod
    def of(cls, table: Coded) -> "Series":
        """With no baseline."""
        history, count = History(table), len(table.schema.sites) + len(table.schema.numeric_inputs)
        codings, blocks = zip(*(_coded(history, source) for source in range(count)), strict=True)
        known = np.array([coding.codes >= 0 for coding in codings])
        return cls(history, list(codings), np.vstack(blocks), known, Baseline())

    @cached_property
    def _anomalies(self) -> np.ndarray:
        """The scores less the baseline, with NaN in holes."""
        values = self.baseline.removed(self.scores)
        for source in np.flatnonzero(self.polled).tolist():
            gaps = self.table.gaps(self.known[source])
            last = np.arange(len(gaps)) - np.where(gaps < MEMORY, gaps, 0)
            span = slice(*self.starts[source : source + 2])
            values[span] = values[span, last] * _decay(values[span.start], self.table) ** gaps
        return values

    def _block(self, source: int) -> tuple[np.ndarray, np.ndarray]:
        """A source's anomalies, and a mask of the rows that have them."""
        block = self._anomalies[self.starts[source] : self.starts[source + 1]]
        return block, ~np.isnan(block[:1]).all(0)

    @cached_property
    def _persistences(self) -> list[np.ndarray]:
        """By source, the autocorrelation of each column."""
        found = []
        for block, known in map(self._block, range(len(self.codings))):
            pairs = np.flatnonzero(known[1:] & known[:-1] & (self.table.positions[1:] > 0))
            if not len(pairs):
                found.append(np.zeros(len(block)))
                continue
            changes = np.square(block.take(pairs + 1, 1) - block.take(pairs, 1)).mean(1, np.float64)
            variances = block.compress(known, 1).var(1, np.float64) + 1e-30
            found.append(np.maximum(1 - changes / variances / 2, 0))
        return found

    @cached_property
    def adjacent(self) -> np.ndarray:
        """The share of each source's readings that follow another."""
        adjacent = np.count_nonzero(self.known[:, 1:] & self.known[:, :-1], 1)
        return (adjacent + 1) / np.maximum(np.count_nonzero(self.known, 1), 1)

    @cached_property
    def polled(self) -> np.ndarray:
        """A mask of the sources whose holes get the last reading, faded, and are not imputed."""
        return (self.adjacent < settings.POLLED_READINGS) & (np.diff(self.starts) > 0)

    @property
    def steps(self) -> float:
        """The length of the median row's sequence."""
        return median_length(self.table.table.starts)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each source's first column."""
        return starts_of([coding.width for coding in self.codings])

    @cached_property
    def persistence(self) -> np.ndarray:
        """The autocorrelation of each source's first column."""
        return np.array([own[:1].sum() for own in self._persistences])

    @cached_property
    def values(self) -> np.ndarray:
        """`(columns, rows)`. A hole has what its column's past expects."""
        smooth = self.persistence.max() > settings.SMOOTH  # single precision would lose the steps
        values = self._anomalies.astype(np.float64 if smooth else np.float32)
        for source, block in enumerate(pieces(values, self.starts)):
            known = self._block(source)[1]
            if len(block) and len(holes := np.flatnonzero(~known)):
                gaps = self.table.gaps(known)[holes]
                powers = self._persistences[source][:, None] ** np.arange(gaps.max() + 1)
                faded = block.take(holes - gaps, 1, mode="clip") * powers.take(gaps, 1)
                block[:, holes] = np.where(gaps < MEMORY, faded, 0)
        return values

    def fading_means(self, source: int, half_life: int) -> np.ndarray:
        """Of its leading columns before each row. Half a row at the mean steadies the first."""
        leading, known = (
            self.columns(source)[: self.codings[source].leading],
            self._block(source)[1],
        )
        sums = fading_sums(leading, known, self.table.positions, half_life)
        return sums[:-1] / (sums[-1] + 0.5)

    def decay(self, source: int) -> float:
        """The autocorrelation of its first column over one step, however far apart it is read."""
        return _decay(np.where(self.known[source], self.columns(source)[0], np.nan), self.table)

    def columns(self, source: int) -> np.ndarray:
        return self.values[self.starts[source] : self.starts[source + 1]]

    @cached_property
    def bends(self) -> np.ndarray:
        """`(sources, rows)`: how far each number is from its mean, less the usual; else 0."""
        bends = np.zeros(self.known.shape, self.values.dtype)
        for source, coding in enumerate(self.codings):
            if coding.numeric and coding.width:
                known, sizes = self.known[source], np.abs(self.columns(source)[0])
                bends[source] = (sizes - sizes.mean(where=known)) * known
        return bends

    def prewhitened(self, values: np.ndarray, persistence: float) -> np.ndarray:
        """Values less that share of their last ones; 0 at a sequence's start."""
        earlier = self.table.lagged(values, 1)
        return (values - values.dtype.type(persistence) * earlier) * (self.table.positions > 0)


def with_baseline(plain: Series, given: list[int], latent: Mapping[int, np.ndarray]) -> Series:
    """Less what the sites share beyond the `given` sources and the hidden sites."""
    coded = plain.table.table
    if not (baseline := _shared_baseline(plain, given, latent, coded.starts)).terms:
        return plain
    series = replace(plain, baseline=baseline)
    if latent or not len(jumps := _jumps(series, given)):
        return series
    broken = replace(plain, table=_in_sequences(plain.table, np.union1d(coded.starts, jumps)))
    baseline = _shared_baseline(broken, given, latent, coded.starts)
    needed = any(JUMPS in term.name for term in baseline.terms)
    return replace(broken, baseline=baseline) if needed else series


def _in_sequences(table: History, starts: np.ndarray) -> History:
    assert isinstance(table.table, Coded)
    return History(replace(table.table, starts=starts))


def _jumps(series: Series, given: list[int]) -> np.ndarray:
    """The rows at which levels jump, if the baseline has taken them for drift."""
    table, terms = series.table, series.baseline.terms
    steady = tuple(term for term in terms if DRIFT not in term.name)
    known = series.known & table.lagged(series.known, 1)
    sites = [
        site
        for site in range(len(table.table.schema.sites))
        if site not in given and series.codings[site].numeric and series.codings[site].width
        if known[site].mean() > settings.FEWEST_PAIRS
    ]
    if len(steady) == len(terms) or len(sites) < 2:
        return np.zeros(0, np.int64)
    values = Baseline(steady).removed(series.scores[series.starts[sites]]).astype(np.float64)
    # The last reading stands in a hole, so that a jump within one shows at its end.
    for row, seen in zip(values, series.known[sites], strict=True):
        row[:] = np.nan_to_num(row[np.maximum.accumulate(seen * np.arange(len(row)))])
    persistence = series.persistence[sites]
    news = values - persistence[:, None] * table.lagged(values, 1)
    return shared_jumps(news, persistence, series.known[sites] & (table.positions > 0))


def _shared_baseline(
    plain: Series, given: list[int], latent: Mapping[int, np.ndarray], starts: np.ndarray
) -> Baseline:
    """The `starts` are those of the sequences before any was cut at a jump."""
    table, blocks, sites = plain.table, [], []
    for site in range(len(table.table.schema.sites)):
        if site in given or not plain.codings[site].width:
            continue
        values = plain.columns(site)[: min(plain.codings[site].leading, settings.LEADING_COLUMNS)]
        causes = [*map(plain.columns, given), *(shares[site, 1:] for shares in latent.values())]
        if causes:
            fit = Stepwise([np.vstack(causes)], values)
            fit.toggle(0)
            values = fit.residuals()
        blocks.append(values)
        sites += [site] * len(values)
    if len(blocks) < 2:
        return Baseline()
    values, coded = np.vstack(blocks), table.table
    # A faint term that all sites share shows in their first principal component.
    values = np.vstack([values, principal_axes(values, 1)[1].T.astype(values.dtype) @ values])
    lags = settings.OWN_LAGS if plain.steps >= settings.CLOSEST_KNOTS else 1
    windows = np.stack([table.lagged(values, lag) for lag in range(lags + 1)], 1)
    windows[:-1] *= plain.known[sites][:, None]
    whole = table if len(starts) == len(coded.starts) else _in_sequences(table, starts)
    periods = _periods(whole, windows[:, 0] - windows[:, 1])
    spacings = np.where(plain.polled, 1 / plain.known.mean(1).clip(1 / settings.HORIZON), 1)[sites]
    owners, spacings = np.array([*sites, -1]), np.r_[spacings, spacings.max()]
    return select_baseline(windows, owners, spacings, starts, coded.times, periods, coded.starts)


def _periods(table: History, changes: np.ndarray) -> list[float]:
    """A period in whole steps and, since a tide keeps none, its strongest line measured finely."""
    period = find_period(table, pulses=False)  # the baseline looks for those that sites share
    if period is None:
        return []
    if len(table.table.starts) > 2:
        return [period]
    return [period, finest_period(changes, 2 * period)]


def _decay(values: np.ndarray, table: History) -> float:
    """From the commonest gap between readings, and no less than that gap could hide."""
    rows = np.flatnonzero(~np.isnan(values))
    gaps = np.diff(rows)
    gaps[gaps > table.positions[rows[1:]]] = 0
    gap = int(np.bincount(gaps, minlength=2)[1:].argmax()) + 1
    changes = np.square(np.diff(values[rows]))[gaps == gap]
    if len(changes) < settings.FEWEST_ROWS:
        return 0.5
    correlation = 1 - changes.mean() / (2 * values[rows].var() + 1e-30)
    return float(max(correlation, len(changes) ** -0.5) ** (1 / gap))


def _coded(table: History, source: int) -> tuple[Coding, np.ndarray]:
    size, numeric, cuts = table.size(source), table.has_numbers(source), None
    if not size and not numeric:  # an input that was measured in none of these rows
        nothing = Coding(np.full(table.rows, -1), np.zeros((1, 0)), np.zeros(1))
        return nothing, np.zeros((0, table.rows), np.float32)
    amounts = _amounts(table, source)
    if size:
        codes = table.codes(source)
        groups = codes if amounts is None or numeric else _merged(codes, amounts)
        shapes = (groups == np.arange(size)[:, None]).astype(np.float32)
    else:
        numbers = table.measured(source)
        cuts = np.unique(np.nanquantile(numbers, [1 / 3, 2 / 3], method="lower"))
        codes, size = apply_cuts(numbers, cuts), len(cuts) + 1
        knots = np.unique(np.nanquantile(numbers, np.linspace(0.01, 0.99, settings.INPUT_KNOTS)))
        shapes = np.array([np.interp(numbers, knots, peak) for peak in np.eye(len(knots))])
    known = codes >= 0
    columns = shapes if amounts is None else np.vstack([amounts, shapes])
    columns = _orthonormal(columns if known.all() else columns[:, known])
    means, shares = by_status(columns, codes[known], size)
    values = np.full((len(columns), table.rows), np.nan, np.float32)
    values[:, known] = columns
    return Coding(codes, means, shares, amounts is not None, numeric, cuts), values


def by_status(columns: np.ndarray, codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The `(statuses, columns)` means, and each status's share."""
    counts = np.bincount(codes, minlength=size)
    sums = np.reshape([np.bincount(codes, column, size) for column in columns], (-1, size))
    return sums.T / np.maximum(counts, 1)[:, None], counts / max(counts.sum(), 1)


def _merged(codes: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """The rarest grades at either end as one, since a single coincidence of two swamps a test."""
    known = np.sort(grades[codes >= 0])
    tail = int(np.sqrt(len(known)) / 2)
    return grades.clip(known[tail], known[-tail - 1]) if len(known) else codes


def _amounts(table: History, source: int) -> np.ndarray | None:
    """A source's numbers, or its statuses if those are counts or grades."""
    if not table.has_numbers(source):
        statuses = table.table.schema.statuses[source]
        if len(statuses) < settings.FEWEST_GRADES or {type(s) for s in statuses} != {int}:
            return None
        return np.argsort(np.argsort(np.array(statuses)))[table.codes(source)].astype(np.float64)
    scale = table.scale(source)
    numbers = table.given(source)
    scores = (numbers - scale.centre) / scale.spread
    if _multiplies(numbers, table.positions):
        logs = np.log(numbers)
        scores = (logs - np.nanmean(logs)) / np.nanstd(logs)
    known = scores[~np.isnan(scores)]
    floored = np.mean(known == known.min()) >= settings.FLOOR_SHARE
    return scale.ranks(numbers) if floored or np.mean(known**4) > settings.HEAVY_TAILS else scores


def _multiplies(numbers: np.ndarray, positions: np.ndarray) -> bool:
    """Whether changes are in proportion to the level, by Box and Cox's likelihood."""
    pairs = np.flatnonzero((positions[1:] > 0) & ~np.isnan(numbers[1:] + numbers[:-1]))
    if len(pairs) < settings.FEWEST_ROWS or np.nanmin(numbers) <= 0:
        return False
    before, after = numbers[pairs], numbers[pairs + 1]
    typical = np.exp(np.log(after).mean())
    plain, logged = ((after - before) / typical).std(), np.log(after / before).std()
    return bool(plain > logged * np.exp(settings.LOG_GAIN))


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """Gram-Schmidt in order, without the columns that add nothing."""
    if not columns.shape[1]:
        return columns[:0]
    columns = columns - columns.mean(1, np.float64, keepdims=True)
    covariance = columns @ columns.T / columns.shape[1]
    basis = np.zeros((0, len(columns)))
    for column, unit in enumerate(np.eye(len(columns))):
        rest = unit - basis.T @ (basis @ covariance[column])
        variance = rest @ covariance @ rest
        if variance > _DEGENERATE * covariance[column, column] + 1e-14:
            basis = np.vstack([basis, rest / np.sqrt(variance)])
    return basis @ columns
