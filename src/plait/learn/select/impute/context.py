"""What a regression can read around a hole: the other columns, the calendar, and its own edges."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import ceil

import numpy as np

from plait.learn import settings
from plait.learn.select.impute.holes import Holes
from plait.model.features import fading_sums

_MOST_CUTS = 48  # of the other columns, that are read
_LIVES_IN_TABLE = 12  # half-lives that a table must span: a memory reaches four or more each way


@dataclass(frozen=True, eq=False)
class Context:
    """All that one column's regressions need, which may be sent to another process."""

    holes: Holes
    means: np.ndarray  # (the column's series, cells), from the draft
    deviations: np.ndarray
    others: np.ndarray  # (series, folds + 1, rows) of the draft, the most relevant first
    intact: np.ndarray  # (series, rows): known, in a column that does not fail with this one
    vagueness: np.ndarray  # (series, cells): the draft's deviation, or 0 where intact
    knots: list[np.ndarray]  # of each; none for an indicator
    cuts: list[np.ndarray]  # of each, as scores
    partners: np.ndarray  # (·, cells): the statuses of its `Partners` that have no numbers, or -1
    calendar: np.ndarray  # (·, rows)
    cycles: np.ndarray  # the cycle that each row of `calendar` belongs to
    periods: tuple[int, ...]
    positions: np.ndarray  # (2, rows): steps since the sequence began, and until it ends

    def restored(self) -> "Context":
        """With the other columns' own practice holes undone."""
        others = np.where(self.intact[:, None], self.others[:, -1:], self.others)
        return replace(self, others=others)

    @property
    def half_lives(self) -> list[int]:
        """A mean of most of the table but a hole would betray the hole, by what it lacks."""
        return [
            life
            for life in settings.FILL_HALF_LIVES
            if _LIVES_IN_TABLE * life <= self.positions.shape[1]
        ]

    @property
    def witnesses(self) -> np.ndarray:
        """A mask of the other series that are known in most of the real holes."""
        vague = self.vagueness[:, self.holes.real]
        return 2 * np.count_nonzero(vague, 1) <= vague.shape[1]

    def others_at(self, rows: np.ndarray, count: int | None = None) -> np.ndarray:
        """The other series at a row for each cell, as drafted with that cell's hole hidden."""
        flat = self.others[:count].reshape(-1, self.others.shape[1] * self.others.shape[2])
        return flat.take(self.holes.folds * self.others.shape[2] + rows, 1)

    @cached_property
    def edge_rows(self) -> np.ndarray:
        """`holes.edges`, with the cell's own row where there is none."""
        return np.where(self.holes.edges < 0, self.holes.rows, self.holes.edges)

    def surroundings(self, rows: np.ndarray, share: float = 1) -> list[np.ndarray]:
        """Groups of features of the other columns and the calendar, at a row for each cell.

        Those beyond the columns' plain values are cut down to a `share`.
        """
        present, calendar = self.others_at(rows), self.calendar.take(rows, 1)
        # A short table could not support as many features, so they would only cost time.
        room = share * min(self.holes.bounds[-1] / settings.FILL_AMPLE_CELLS, 1) ** 0.5
        moved, curved, multiplied, timed = (ceil(room * most) for most in settings.FILL_READ)
        near = [self.others_at(shifted(self.positions, rows, steps), moved) for steps in (-1, 1)]
        bounded = present[:multiplied].clip(-3, 3)
        pairs = np.array([*combinations(range(len(bounded)), 2)], int).reshape(-1, 2).T
        curves = map(ramps, present[:curved], self.knots)
        return [
            present,
            np.vstack(near) - np.tile(present[:moved], (2, 1)),
            np.vstack([present[:0], *curves]),
            bounded[pairs[0]] * bounded[pairs[1]],
            products(bounded[:timed], calendar[:4]),
            *(calendar[self.cycles == cycle] for cycle in np.unique(self.cycles)),
        ]

    def statuses(self) -> np.ndarray:
        """Which side of its cuts each other number is on, from -1/2 to 1/2."""
        present = self.others_at(self.holes.rows)
        sides = map(sides_of, present, self.vagueness, self.cuts)
        return np.vstack([present[:0], *sides])[:_MOST_CUTS]

    def memories(
        self, values: np.ndarray, known: np.ndarray, half_life: int, period: int = 1
    ) -> np.ndarray:
        """`(width + 1, cells)`: fading sums of the known values on both sides of each hole.

        The last of the width is the sum of the weights. With a `period`, the sums are of the rows
        that are whole periods from the cell.
        """
        before, after = (self.memory(side, values, known, half_life, period) for side in (0, 1))
        return before + after

    def memory(
        self, side: int, values: np.ndarray, known: np.ndarray, half_life: int, period: int = 1
    ) -> np.ndarray:
        """The same before each hole, on side 0, or after it."""
        way, rows, edges = 1 - 2 * side, self.holes.rows, self.holes.edges[side]
        positions = self.positions[side]
        sums = fading_sums(values[:, ::way], known[::way], positions[::way], half_life, period)
        inside, places = edges >= 0, edges + way
        if period > 1:
            steps = -(-np.abs(edges - rows) // period) * period
            inside, places = inside & (steps <= positions[rows]), rows - way * (steps - period)
        return sums.take(len(known) - 1 - places if side else places, 1, mode="clip") * inside


def shifted(positions: np.ndarray, rows: np.ndarray, steps: int) -> np.ndarray:
    """The rows so many steps later, or as far as their sequences go."""
    if steps < 0:
        return rows - np.minimum(positions[0, rows], -steps)
    return rows + np.minimum(positions[1, rows], steps)


def find_knots(scores: np.ndarray) -> np.ndarray:
    """Quantiles of the known scores. A common lowest value gets a step of its own."""
    known = np.sort(scores[~np.isnan(scores)])
    knots = known[(np.array(settings.FILL_KNOTS) * len(known)).astype(int)]
    if knots[1] == known[0]:
        above = known[known > known[0]]
        knots = np.r_[knots, above[:1], above[len(above) // 2 :][:1]]
    return np.unique(knots.astype(np.float32))


def ramps(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """For each stretch between knots, how far along it the values are, from -1/2 to 1/2."""
    return ((values - knots[:-1, None]) / np.diff(knots)[:, None]).clip(0, 1) - 0.5


def sides_of(values: np.ndarray, deviations: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """For each cut, the probability of being above it, less 1/2. A drafted value may be either."""
    return np.tanh((values - cuts[:, None].astype(np.float32)) / (1.2 * deviations + 1e-12)) / 2


def products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, None] * second).reshape(-1, first.shape[1])


def stacked(groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The `(features, cells)` design, and the group of each feature."""
    numbers = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return np.vstack(groups, dtype=np.float32), numbers
