"""Practice holes: stretches of known cells, as long as a column's real holes, dealt into folds."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import next_fast_len
from scipy.sparse import csc_array

from plait.learn import settings
from plait.ragged import owners, places_within

_FEW_SUMS = 8  # which are quicker to count one by one than as a sparse product
_NEARLY_NONE = 0.1  # of the sequences


def deal_folds(
    known: np.ndarray, wanted: np.ndarray, starts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The fold of each cell of `(columns, rows)`, given those that are known and `wanted`.

    Columns whose real holes come together get the same practice holes.
    """
    folds = np.zeros(known.shape, np.int8)
    sample = wanted[:, :: wanted.shape[1] // 20_000 + 1].astype(np.float32)
    both = sample @ sample.T
    alike = both > settings.FILL_SHARED_HOLES * (both.diagonal() + both.diagonal()[:, None] - both)
    for column, leader in enumerate((alike | np.eye(len(known), dtype=bool)).argmax(1)):
        if leader < column:
            folds[column] = folds[leader]
        else:
            folds[column] = _dealt(known[column], wanted[column], starts, rng)
    return folds


def _dealt(
    known: np.ndarray, wanted: np.ndarray, starts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if (steps := missing_waves(known, wanted, starts)) is not None:
        seen = np.bincount(steps, known) > 0
        return _dealt(seen, ~seen, np.array([0, len(seen)]), rng)[steps]
    sequences, rows = owners(starts), len(known)
    unseen = np.bincount(sequences, known)[sequences] == 0
    edges = np.flatnonzero(np.diff(np.r_[False, ~known & ~unseen, False]))
    counts = np.r_[0, np.cumsum(wanted)]
    lengths = np.diff(edges)[::2][counts[edges[1::2]] > counts[edges[::2]]]
    longest = max(known.sum() // settings.FILL_FEWEST_HOLES, 1)
    lengths = np.minimum(lengths, longest) if len(lengths) else np.ones(1, int)
    ends = np.cumsum(rng.choice(lengths, int(2 * rows / lengths.mean()) + 8))
    ends -= rng.integers(ends[0])
    begins = np.zeros(rows, bool)
    begins[ends[ends < rows]] = True
    if share := (wanted & unseen).sum() / max(wanted.sum(), 1):  # of holes in whole sequences
        whole = (rng.random(len(starts) - 1) < share)[sequences]
        begins &= ~whole
        begins[starts[:-1]] |= whole[starts[:-1]] | whole[starts[:-1] - 1]
    holes = np.cumsum(begins)
    holes = (np.cumsum(np.bincount(holes, known) > 0)[holes] - 1).clip(0)  # those with cells
    # A long table practises on its first folds alone, so a few holes must be in those.
    folds = min(settings.FILL_FOLDS, holes[-1] + 1)
    rounds = np.tile(np.arange(folds), (holes[-1] // folds + 1, 1))
    return rng.permuted(rounds, axis=1).ravel()[holes]


def missing_waves(known: np.ndarray, wanted: np.ndarray, starts: np.ndarray) -> np.ndarray | None:
    """Each row's step, if most holes are in steps that a panel's sequences all lack.

    What the sequences share in such a step is unknown, so they must practise as one.
    """
    if len(starts) <= 2:
        return None
    steps = places_within(np.diff(starts))
    seen = np.bincount(steps, known)
    unseen = (seen < _NEARLY_NONE * np.bincount(steps))[steps]
    return (
        steps if np.count_nonzero(seen) > 1 and 2 * (wanted & unseen).sum() > wanted.sum() else None
    )


@dataclass(frozen=True, eq=False)
class Holes:
    """The cells of one column to predict: its practice holes, fold by fold, then its real ones."""

    rows: np.ndarray
    folds: np.ndarray  # the real holes have the number after the last fold's
    bounds: np.ndarray  # where each fold begins, and then the real holes
    edges: np.ndarray  # (2, cells): the nearest known rows before and after the hole, or -1
    waves: np.ndarray | None  # each cell's step, if a panel's sequences have their holes together

    @property
    def practice(self) -> slice:
        return slice(int(self.bounds[-1]))

    @property
    def real(self) -> slice:
        return slice(int(self.bounds[-1]), None)

    @property
    def distances(self) -> np.ndarray:
        """`(2, cells)` steps to the edges: infinite where the sequence has none."""
        return np.where(self.edges < 0, np.inf, np.abs(self.edges - self.rows))

    def sums_by(self, key: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`(folds, keys, ·)` sums of `(practice cells, ·)` values, and each cell's flat place."""
        folds, keys, cells = len(self.bounds), key.max() + 1, len(values)
        places = self.folds * keys + key
        if values.shape[1] <= _FEW_SUMS:
            sums = np.array([np.bincount(places[:cells], v, folds * keys) for v in values.T]).T
        else:
            ones = np.ones(cells, values.dtype), places[:cells], np.arange(cells + 1)
            sums = csc_array(ones, (folds * keys, cells)) @ values
        return sums.reshape(folds, keys, -1), places

    def redundancy(self, errors: np.ndarray) -> float:
        """How many practice cells make one independent error: their autocorrelation time.

        The errors are not centred, since a bias is the slowest error of all.
        """
        clocks = [self.rows] if self.waves is None else [self.rows, self.waves]
        orders = (np.argsort(clock[self.practice], kind="stable") for clock in clocks)
        return max(_autocorrelation_time(errors[order].clip(-4, 4)) for order in orders)


def _autocorrelation_time(errors: np.ndarray) -> float:
    power = np.square(np.abs(np.fft.rfft(errors, next_fast_len(2 * len(errors), True))))
    covariances = np.fft.irfft(power)[: len(errors)]
    positive = covariances[: np.r_[covariances <= 0, True].argmax()]
    return max(2 * positive.sum() / (covariances[0] + 1e-12) - 1, 1.0)


def column_holes(
    known: np.ndarray, wanted: np.ndarray, folds: np.ndarray, count: int, starts: np.ndarray
) -> Holes:
    """Those of the first `count` folds."""
    seen, real = np.flatnonzero(known), np.flatnonzero(wanted)
    dealt, places = folds[seen], np.arange(len(seen))
    changes = np.flatnonzero(np.diff(dealt)) + 1
    hole = np.searchsorted(changes, places, "right")
    order = np.argsort(dealt, kind="stable")[: np.count_nonzero(dealt < count)]
    following = np.searchsorted(seen, real)
    before = np.r_[np.r_[0, changes][hole[order]], following] - 1
    after = np.r_[np.r_[changes, len(seen)][hole[order]], following]
    rows, edges = np.r_[seen[order], real], np.r_[seen, -1][np.array([before, after])]
    sequences = owners(starts)
    edges[sequences[edges] != sequences[rows]] = -1
    folds = np.r_[dealt[order], np.full(len(real), count)]
    bounds, steps = (
        np.searchsorted(folds, np.arange(count + 1)),
        missing_waves(known, wanted, starts),
    )
    return Holes(rows, folds, bounds, edges, None if steps is None else steps[rows])
