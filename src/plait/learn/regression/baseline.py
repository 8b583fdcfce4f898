"""What a table's columns share without influence: the calendar, cycles, drift and levels.

Each is a linear spline in some clock. With a knot at every tick it is a factor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.sparse.linalg import splu
from scipy.special import chdtri

from plait.learn import settings
from plait.learn.regression.cycles import find_echo, find_line
from plait.ragged import median_length, owners, places_within, starts_of

_DAY, _YEAR = 86400, 365.2425 * 86400
DRIFT, JUMPS, _LEVELS = "slow drift", "sudden shared changes", "differences between sequences"
_RIDGE = 1e-6
_MAX_STEPS = 200
_PULSE_COLUMNS = 24  # that are searched for a pulse; more would only cost time
_TOLERANCE = 1e-7  # of a column's squared gradient, over that at the start


class BaselineTerm(NamedTuple):
    name: str  # as it reads after "allowed for"
    basis: sparse.csr_array  # (rows, knots)
    penalty: float = settings.CALENDAR_PENALTY


@dataclass(frozen=True, eq=False)
class Baseline:
    terms: tuple[BaselineTerm, ...] = ()

    @property
    def share(self) -> float:
        """The part of the rows' degrees of freedom that it takes."""
        return sum(_dof(term) / term.basis.shape[0] for term in self.terms)

    @property
    def drift_spacing(self) -> float:
        """The steps between the knots of its drift."""
        spacings = (term.basis.shape[0] / _dof(term) for term in self.terms if DRIFT in term.name)
        return min(spacings, default=np.inf)

    def removed(self, values: np.ndarray) -> np.ndarray:
        """`(columns, rows)` values with NaN in holes, less their least-squares baselines."""
        known = ~np.isnan(values)
        means = np.nansum(values, 1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), 1)
        values = values - means.astype(values.dtype)
        if self.terms:
            basis = sparse.hstack([term.basis for term in self.terms], format="csr")
            values -= _projected(basis, np.nan_to_num(values).T.copy(), known.T.copy()).T
        return values


def select_baseline(
    windows: np.ndarray,
    sites: np.ndarray,
    spacings: np.ndarray,
    starts: np.ndarray,
    times: np.ndarray | None,
    periods: list[float],
    stretches: np.ndarray,
) -> Baseline:
    """Of each family of terms, the one that best explains two sites or more, if any does.

    A term is judged by what it adds to a column's autoregression, since a short memory alone
    makes a series wander.

    Args:
        windows: `(columns, 1 + lags, rows)`: each column and its last values; 0 in holes.
        sites: The site of each column, or -1 for a blend of several.
        spacings: The steps between a polled column's readings, which may all fall on a few knots.
        stretches: The `starts`, and the rows at which levels jump.
    """
    rows = np.flatnonzero(places_within(np.diff(stretches)))
    left = np.ascontiguousarray(windows.take(rows, 2).reshape(-1, len(rows)).T)
    terms: list[BaselineTerm] = []
    grams = _grams(left, left, len(sites))
    positions = places_within(np.diff(starts))
    longest = owners(starts)[rows] == np.diff(starts).argmax()
    found: dict[int, np.ndarray] = {}

    def news() -> np.ndarray:
        if len(terms) not in found:
            found[len(terms)] = _innovations(left, grams)
        return found[len(terms)]

    def families() -> Iterator[list[BaselineTerm]]:
        yield from _families(starts, times, periods)
        yield list(_drifts(stretches, _LEVELS if len(stretches) == len(starts) else JUMPS))
        # The rest are sought in what the terms so far have left.
        for _ in range(settings.MOST_CYCLES):
            count, period = len(terms), find_line(news()[:, longest])
            yield _cycles(positions, [period] if period else [])
            if len(terms) == count:
                break
        yield _pulses(news(), rows, positions, find_echo(news()[:, longest]))

    for family in families():
        fits = [_Fit.of(term, rows, left, grams) for term in family if term.basis.shape[1] > 1]
        if not (fits := [fit for fit in fits if fit.dof <= settings.BASELINE_SHARE * len(rows)]):
            continue
        statistics, dof = np.array([f.statistics for f in fits]), np.array([[f.dof] for f in fits])
        penalties = np.array([[fit.term.penalty] for fit in fits])
        critical_value = spacings * chdtri(dof / spacings, settings.BASELINE_LEVEL / len(sites))
        shown = (statistics > np.maximum(penalties * dof, penalties / 2 * critical_value)).any(0)
        needy = np.unique(sites[shown])
        need = 1 / settings.BASELINE_COST if -1 in needy else len(needy) / len(np.unique(sites))
        gains = (statistics - settings.KNOT_PENALTY * dof)[:, shown].sum(1)
        gains[dof[:, 0] > settings.BASELINE_COST * need * len(rows)] = 0
        if (len(needy) > 1 or -1 in needy) and gains.max() > 0:  # one site's drift fools no test
            best = fits[gains.argmax()]
            terms.append(best.term)
            left -= best.term.basis[rows] @ best.coefficients
            grams = best.grams
    return Baseline(tuple(terms))


class _Fit(NamedTuple):
    term: BaselineTerm
    dof: int
    coefficients: np.ndarray
    grams: np.ndarray  # of what it leaves
    statistics: np.ndarray  # χ², by column

    @classmethod
    def of(
        cls, term: BaselineTerm, rows: np.ndarray, values: np.ndarray, grams: np.ndarray
    ) -> "_Fit":
        basis, dof = term.basis[rows], _dof(term)
        gram = basis.T @ basis + _RIDGE * sparse.eye_array(basis.shape[1])
        sums = (basis.T.astype(values.dtype) @ values).astype(np.float64)
        coefficients = splu(gram.tocsc()).solve(sums)
        left = grams - _grams(sums, coefficients, len(grams))
        ratios = _unexplained(grams, grams) / _unexplained(left, grams)
        return cls(term, dof, coefficients, left, (ratios - 1) * (len(rows) - dof))


def _grams(first: np.ndarray, second: np.ndarray, columns: int) -> np.ndarray:
    first, second = (a.reshape(len(a), columns, -1) for a in (first, second))
    return (first.transpose(1, 2, 0) @ second.transpose(1, 0, 2)).astype(np.float64)


def _unexplained(grams: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """What each window's first entry keeps once it is regressed on the others."""
    return 1 / np.abs(_precisions(grams, scales)[:, 0, 0])


def _precisions(grams: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.linalg.inv(grams + (1e-5 * scales[:, :1, :1] + 1e-9) * np.eye(grams.shape[1]))


def _innovations(values: np.ndarray, grams: np.ndarray) -> np.ndarray:
    """`(columns, rows)`: what some windows' first entries keep, at unit variance."""
    some = slice(None, None, -(len(grams) // -_PULSE_COLUMNS))
    weights = _precisions(grams[some], grams[some])[:, 0]
    weights *= np.sqrt(len(values) / np.abs(weights[:, :1]))
    windows = values.reshape(len(values), len(grams), -1)[:, some]
    return np.einsum("rcl,cl->cr", windows, weights.astype(values.dtype))


def _dof(term: BaselineTerm) -> int:
    return max(int(np.count_nonzero(term.basis.sum(0))) - 1, 1)


def _families(
    starts: np.ndarray, times: np.ndarray | None, periods: list[float]
) -> Iterator[list[BaselineTerm]]:
    lengths = np.diff(starts)
    positions = places_within(lengths)
    if times is not None:
        yield from _calendar(times, positions)
    yield _cycles(positions, periods)
    if len(lengths) > 1:
        longest = int(lengths.max())
        spacings = [1 << 2 * power for power in range(8) if 1 << 2 * power < 4 * longest]
        name = "the step within each sequence"
        yield [BaselineTerm(name, _spline(positions / spacing)) for spacing in spacings]


def _calendar(times: np.ndarray, positions: np.ndarray) -> Iterator[list[BaselineTerm]]:
    seconds = (times - np.datetime64("1970-01-05")) / np.timedelta64(1, "s")  # from a Monday
    gaps = np.diff(seconds)[positions[1:] > 0]
    if not len(gaps) or np.isnan(seconds).any() or (step := float(np.median(gaps))) <= 0:
        return
    span = np.ptp(seconds) + step

    def cycle(name: str, length: float) -> list[BaselineTerm]:
        if span < settings.FEWEST_CYCLES * length or step > 0.6 * length:
            return []
        return [
            BaselineTerm(name, _cyclic(seconds / length, k)) for k in _knot_counts(length / step)
        ]

    days = (seconds // _DAY).astype(np.int64)
    hours, weekdays = cycle("the hour of the day", _DAY), []
    yield cycle("the minute of the hour", 3600)
    yield hours
    if span >= settings.FEWEST_CYCLES * 7 * _DAY and step < 7 * _DAY:
        weekdays = [_factor(days % 7 > 4), _factor(days % 7)]
    yield [BaselineTerm("the day of the week", basis) for basis in weekdays]
    yield [
        BaselineTerm("hour by weekday", _crossed(basis, term.basis))
        for basis in weekdays
        for term in hours
    ]
    yield cycle("the season", _YEAR)
    if step <= _DAY and span >= _YEAR / 2:
        day_of_month = times.astype("datetime64[D]") - times.astype("datetime64[M]")
        yield [BaselineTerm("the day of the month", _factor(day_of_month.astype(np.int64)))]


def _cycles(positions: np.ndarray, periods: list[float]) -> list[BaselineTerm]:
    return [
        BaselineTerm(f"a cycle of {period:.4g} steps", _cyclic(positions / period, knots))
        for period in periods
        for knots in _knot_counts(period if period % 1 == 0 else 24)
    ]


def _pulses(
    news: np.ndarray, rows: np.ndarray, positions: np.ndarray, period: int | None
) -> list[BaselineTerm]:
    """A cycle too long and rare for a knot at every tick gets knots only where it shows."""
    if period is None:
        return []
    phases, name = positions % period, f"whatever recurs every {period} steps"
    folding = _factor(phases[rows])
    cycles, totals = np.maximum(folding.sum(0), 1), np.square(news).sum(0) @ folding
    energy = np.square(news @ folding).sum(0) / cycles
    chance, terms = totals / cycles, []  # the energy of news that does not recur
    for width in settings.PULSE_WIDTHS:
        statistics = uniform_filter1d(energy, width, mode="wrap") / (np.median(energy) + 1e-30)
        active = (
            statistics > chdtri(dof := width * len(news), settings.BASELINE_LEVEL / period) / dof
        )
        if (energy - chance) @ active <= settings.PULSE_SHARE * (totals - chance) @ active:
            continue
        knots = np.flatnonzero(maximum_filter1d(active, 2 * settings.OWN_LAGS + 1, mode="wrap"))
        turn = np.r_[knots, knots[0] + period] - knots[0]
        places = np.interp((phases - knots[0]) % period, turn, np.arange(len(turn)))
        terms.append(BaselineTerm(name, _spline(places, len(knots))))
    return terms


def _knot_counts(ticks: float) -> list[int]:
    """From a smooth curve to a knot at every tick of a cycle."""
    most = max(min(round(ticks), settings.MOST_CYCLE_KNOTS), 2)
    return [*(knots for knots in (6, 12, 24, 96) if 1.5 * knots < most), most]


def _drifts(starts: np.ndarray, differences: str = _LEVELS) -> Iterator[BaselineTerm]:
    """A level for each sequence, and then ever finer splines within each."""
    lengths, sequences = np.diff(starts), owners(starts)
    positions = places_within(lengths)
    if len(lengths) > 1:
        yield BaselineTerm(differences, _factor(sequences), settings.LEVEL_PENALTY)
    name = f"{differences}, {DRIFT}" if len(lengths) > 1 else DRIFT
    spacing = median_length(starts)
    closest = max(settings.CLOSEST_KNOTS, settings.KNOT_SPACING * np.sqrt(spacing))
    while spacing >= closest:
        pieces = np.maximum(np.round(lengths / spacing), 1).astype(np.int64)
        places = (positions + 0.5) * (pieces / lengths)[sequences]
        basis = _spline(starts_of(pieces + 1)[sequences] + places)
        yield BaselineTerm(name, basis, settings.DRIFT_PENALTY)
        spacing = max(spacing / 3, min(spacing - 1, closest))


def _spline(places: np.ndarray, wrap: int | None = None) -> sparse.csr_array:
    """Each place as shares of the two whole numbers around it."""
    low = np.floor(places + 1e-6)
    upper = np.where(places - low < 1e-6, 0, places - low)
    knots = low.astype(np.int64)[:, None] + (0, 1)
    knots = knots if wrap is None else knots % wrap
    parts = np.c_[1 - upper, upper].ravel(), knots.ravel(), 2 * np.arange(len(places) + 1)
    basis = sparse.csr_array(parts)
    basis.eliminate_zeros()
    return basis


def _cyclic(turns: np.ndarray, knots: int) -> sparse.csr_array:
    return _spline((turns - turns[0]) % 1 * knots, knots)


def _factor(levels: np.ndarray) -> sparse.csr_array:
    return _spline(levels.astype(np.float64))


def _crossed(factor: sparse.csr_array, basis: sparse.csr_array) -> sparse.csr_array:
    """A copy of the basis for each level of the factor."""
    offsets = np.repeat(factor.indices * basis.shape[1], np.diff(basis.indptr))
    return sparse.csr_array((basis.data, basis.indices + offsets, basis.indptr))


def _projected(basis: sparse.csr_array, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Least squares on each column's known rows, by conjugate gradients on all at once."""
    basis = basis.astype(values.dtype)
    scales = 1 / (basis.T @ known.astype(values.dtype) + _RIDGE)
    gradient, fitted = basis.T @ values, np.zeros_like(values)
    direction = scales * gradient
    size = first = (gradient * direction).sum(0)
    for _ in range(_MAX_STEPS):
        if not (active := size > _TOLERANCE * first + 1e-12).any():
            break
        change = (basis @ direction) * known
        length = active * size / (np.einsum("rc,rc->c", change, change) + 1e-30)
        change *= length
        fitted += change
        gradient -= basis.T @ change
        previous, size = size, (scales * gradient**2).sum(0)
        direction = scales * gradient + active * size / (previous + 1e-30) * direction
    return fitted
