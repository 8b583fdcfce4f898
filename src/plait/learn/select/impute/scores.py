"""Columns as standard scores, on which linear regressions work well."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plait.data.limits import FEW_VALUES
from plait.learn import settings
from plait.model.history import History

_POWERS = 1.0, 0.5, 0.0
_SAMPLE = 5000  # changes, from which a power is chosen
_HEADROOM = 2.0  # times the largest known number, up to which growth may compound
MOST_STATUSES = 8  # of a column, that the others read; rarer ones are lumped
# Where most statuses are lumped anyway, one with fewer cells adds more noise than news. A few are
# always read, since they show which columns go together.
_FEWEST_CELLS, _FEWEST_READ = 40, 2
# Times the range of the rest, from which a gap is closed. A Cauchy sample of 1,000 seldom has one.
_GAP, _MOST_GAPS = 10, 8
_TURNS = (0, 360), (-180, 360), (0, 2 * np.pi), (-np.pi, 2 * np.pi)  # starts and lengths
_FEWEST_WRAPS = 5  # steps from one end of a turn to the other; a level's spikes hardly do that


class _Gap(NamedTuple):
    """Numbers far beyond the rest, such as a glitch of 1e9, are brought 3 to 4 widths from them.

    Otherwise one of them would decide every regression. Those below the rest are negated first.
    """

    sign: int
    edge: float  # the last of the rest
    width: float  # of the rest
    far: tuple[float, float]  # the first and the last beyond the gap

    @property
    def near(self) -> np.ndarray:
        return self.edge + self.width * np.array([2, 3, 4])

    def closed(self, numbers: np.ndarray) -> np.ndarray:
        ours = self.sign * numbers
        moved = np.interp(ours, (self.near[0], *self.far), self.near)
        return self.sign * np.where(ours > self.near[0], moved, ours)

    def opened(self, numbers: np.ndarray) -> np.ndarray:
        """A guess within the gap belongs to one of its sides."""
        ours = self.sign * numbers
        return self.sign * np.where(
            ours > self.near[0], np.interp(ours, self.near[1:], self.far), ours
        )


@dataclass(frozen=True)
class Transform:
    """A Box-Cox power of `(numbers - origin) / unit`, made a standard score."""

    origin: float
    unit: float
    power: float
    centre: float = 0.0
    spread: float = 1.0
    top: float = np.inf  # of the powers; numbers that are guessed above it grow in a straight line
    gaps: tuple[_Gap, ...] = ()
    circular: bool = False  # the unit is a whole turn

    def scores(self, numbers: np.ndarray) -> np.ndarray:
        for gap in self.gaps:
            numbers = gap.closed(numbers)
        values = (numbers - self.origin) / self.unit
        if self.power != 1:
            values = np.maximum(values, 1e-300)
            values = values**self.power if self.power else np.log(values)
        return (values - self.centre) / self.spread

    def numbers(self, scores: np.ndarray) -> np.ndarray:
        values = scores.astype(np.float64) * self.spread + self.centre
        if self.power != 1:
            beyond, values = np.maximum(values - self.top, 0), np.minimum(values, self.top)
            values = np.maximum(values, 0) ** (1 / self.power) if self.power else np.exp(values)
            values += beyond * values ** (1 - self.power) / (self.power or 1)
        values = values * self.unit + self.origin
        for gap in reversed(self.gaps):
            values = gap.opened(values)
        return values


def choose_transform(numbers: np.ndarray) -> Transform:
    """The power under which the changes from one known cell to the next are most alike."""
    known = numbers[~np.isnan(numbers)]
    if turn := _turn(known):
        return Transform(*turn, 1.0, circular=True)
    gaps: tuple[_Gap, ...] = ()
    while len(gaps) < _MOST_GAPS and (gap := _last_gap(np.unique(known))):
        gaps, known = (*gaps, gap), gap.closed(known)
    low, unit = float(known.min()), float(np.ptp(known)) or 1.0
    best = Transform(low, unit, 1.0)
    moves = np.flatnonzero(np.diff(known))
    if low >= 0 and len(moves) > 10:
        moves = moves[:: len(moves) // _SAMPLE + 1]
        pairs, changes = known[[moves, moves + 1]], np.abs(np.diff(known)[moves])
        origin = 0.0 if low else -float(np.quantile(known[known > 0], 0.1))
        options, losses = [Transform(origin, unit, power) for power in _POWERS], []
        for option in options:  # the Laplace likelihood of the changes, with its Jacobian
            steps = np.abs(np.diff(option.scores(pairs), axis=0)[0]) + 1e-300
            margin = settings.FILL_POWER_MARGIN * (option.power != 1)
            losses.append(np.log(steps.mean()) - np.log(steps / changes).mean() + margin)
        best = options[np.argmin(losses)]
    values = best.scores(known)
    top = float(best.scores(np.array(_HEADROOM * known.max())))
    return replace(
        best, centre=values.mean(), spread=float(values.std()) or 1.0, top=top, gaps=gaps
    )


def _last_gap(values: np.ndarray) -> _Gap | None:
    """The outermost, beyond the middle half of the distinct, sorted values."""
    quarter = len(values) // 4
    for sign in (1, -1) if len(values) >= FEW_VALUES else ():
        ordered = sign * values[::sign]
        outer, widths = ordered[-quarter - 1 :], ordered[-quarter - 1 : -1] - ordered[quarter]
        for at in np.flatnonzero(np.diff(outer) / _GAP > widths)[-1:]:
            return _Gap(sign, outer[at], widths[at], (outer[at + 1], outer[-1]))
    return None


def _turn(known: np.ndarray) -> tuple[float, float] | None:
    """The start and the length of a circle that the numbers go all round, and across its ends."""
    low, high = known.min(), known.max()
    for start, length in _TURNS:
        slack = length / 1000  # for a rounded pi
        if start - slack <= low and high <= start + length + slack and high - low > 0.9 * length:
            twelfths = np.abs(np.diff(known)) * (12 / length)
            wraps, halves = (twelfths > 10).sum(), (np.abs(twelfths - 6) < 1).sum()
            visited = np.histogram(known, 8, (start, start + length))[0].all()
            if visited and wraps >= max(_FEWEST_WRAPS, halves / 2):
                return start, length
    return None


def waves(turns: np.ndarray) -> list[tuple[np.ndarray, Transform]]:
    """The cosine and the sine of a direction, each with what makes it a standard score."""
    parts = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
    return [(part, Transform(np.nanmean(part), np.nanstd(part), 1.0)) for part in parts]


def column_scores(history: History, column: int) -> tuple[np.ndarray, Transform | None]:
    """`(·, rows)` with NaN in the holes: a number's scores, or those of a few indicators."""
    if history.has_numbers(column):
        numbers = history.measured(column)
        transform = choose_transform(numbers)
        if transform.circular:
            parts = waves(transform.scores(numbers))
            return np.array([scale.scores(wave) for wave, scale in parts]), transform
        varies = np.nanmin(numbers) < np.nanmax(numbers)
        return transform.scores(numbers)[None][: int(varies)], transform
    if not history.size(column):
        return np.zeros((0, history.rows)), None
    statuses, shares = read_statuses(history.codes(column))
    codes = history.codes(column)
    scores = ((codes == statuses[:, None]) - shares) / np.sqrt(shares * (1 - shares))
    return np.where(codes < 0, np.nan, scores), None


def read_statuses(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The statuses that have scores, and their `(·, 1)` shares. The commonest is implied."""
    counts = np.bincount(codes[codes >= 0])
    statuses = np.argsort(-counts, kind="stable")[1 : min(np.count_nonzero(counts), MOST_STATUSES)]
    if np.count_nonzero(counts) > 2 * MOST_STATUSES:
        statuses = statuses[
            : max(np.count_nonzero(counts[statuses] >= _FEWEST_CELLS), _FEWEST_READ)
        ]
    return statuses, counts[statuses, None] / max(counts.sum(), 1)
