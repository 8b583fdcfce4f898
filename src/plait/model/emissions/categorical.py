"""Symbols from a fixed list."""

from collections.abc import Hashable, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from plait.arrays import logs
from plait.errors import InputError
from plait.model import checks
from plait.model.emissions.coordinates import (
    PROBABILITY,
    Estimate,
    Range,
    Slope,
    root_slope,
    squared,
)
from plait.model.emissions.counts import shifted, tally
from plait.model.emissions.family import EMPTY, Estimator, Evidence, Family, Form, refuse
from plait.text import listing

_MOST_SYMBOLS = 1_000_000


class Categorical(Family):
    """`matrix[k, v]` is the probability that state `k` emits symbol `v`.

    A DataFrame holds the labels in `symbols`, by default `0, 1, ...`; an array holds positions.

    >>> Categorical([[1, 0], [0.5, 0.5]], ["dry", "wet"]).log_likelihood(["wet"]).round(2).tolist()
    [[-inf, -0.69]]
    """

    matrix: np.ndarray
    symbols: tuple[Hashable, ...] | None
    kind = "categorical"
    ranges: ClassVar[dict[str, Range]] = {"matrix": PROBABILITY}

    def __init__(self, matrix: ArrayLike, symbols: Sequence[Hashable] | None = None) -> None:
        rows = checks.distributions(matrix, "Categorical's matrix", 2)
        self._hold(rows, None if symbols is None else checks.labels(symbols, "symbols"))
        if self.symbols is not None and len(self.symbols) != (count := rows.shape[1]):
            raise InputError(f"there are {len(self.symbols)} symbols for {count} columns of matrix")

    def _hold(self, matrix: np.ndarray, symbols: tuple[Hashable, ...] | None) -> Self:
        vars(self).update(matrix=matrix, symbols=symbols, states=len(matrix), width=1)
        return self

    def sample(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`(steps, 1)`: the position of a symbol for each of `states`."""
        uniforms, drawn = rng.random(len(states)), np.zeros(len(states), np.int64)
        for state, sums in enumerate(self.matrix.cumsum(1)):
            rows = np.flatnonzero(states == state)
            drawn[rows] = sums.searchsorted(uniforms[rows] * sums[-1], side="right")
        return drawn[:, None]

    def _encode(self, values: np.ndarray, name: Hashable, labelled: bool) -> np.ndarray:
        count = self.matrix.shape[1]
        if self.symbols is None or not (labelled or values.dtype.kind in "OUST"):
            return shifted(values, name, count, _no_position(count))
        import pandas as pd

        codes, found = pd.factorize(values[:, 0])
        known = {symbol: code for code, symbol in enumerate(self.symbols, 1)}
        encoded = np.array([*(known.get(label, -1) for label in found), 0], np.int32)[codes, None]
        if encoded.min(initial=0) < 0:
            reason = f"is not a symbol; the symbols are {listing(self.symbols)}"
            refuse(values, encoded < 0, name, reason)
        return encoded

    def _evidence(self, measurement: np.ndarray) -> list[Evidence]:
        return [Evidence(np.ascontiguousarray(measurement[:, 0]), self._log_rows)]

    @cached_property
    def _log_rows(self) -> np.ndarray:
        table = np.zeros((self.matrix.shape[1] + 1, self.states))
        table[1:] = logs(self.matrix).T
        return table

    @classmethod
    def _blank(cls, values: np.ndarray, name: Hashable, form: Form) -> "Categorical":
        count = len(form.symbols) if form.symbols else max(np.nanmax(values), 0) + 1.0
        if count > _MOST_SYMBOLS:
            raise InputError(
                f"column {name!r} has more than {_MOST_SYMBOLS:,} symbols; an array holds "
                "their positions, and a DataFrame their labels"
            )
        return cls(np.full((1, int(count)), 1 / int(count)), form.symbols)

    def _estimator(
        self, measurement: np.ndarray, prior: float = 0, held: frozenset[str] = frozenset()
    ) -> Estimator:
        return _Frequencies(self, measurement, prior, held)

    def _features(self, measurement: np.ndarray) -> np.ndarray:
        return np.zeros((len(measurement), 0))

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        positions = np.arange(self.matrix.shape[1])[:, None]
        means = self.matrix @ positions
        return means, self.matrix @ positions**2 - means**2

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        sums = np.vstack([np.zeros(self.states), self.matrix.cumsum(1).T])
        return sums[np.floor(np.nan_to_num(values[:, 0])).astype(int) + 1, :, None]

    def _estimates(self) -> list[Estimate]:
        return [Estimate("matrix", self.matrix, PROBABILITY, self.matrix > 0, (self.symbols,))]


@cache
def _no_position(count: int) -> str:
    return f"is not a symbol; the symbols are {listing(range(count))}"


class _Frequencies(Estimator):
    @property
    def count(self) -> float:
        return super().count - self.start.states

    def improved(self, family: Any, weights: np.ndarray) -> Categorical:
        counts = tally(self.measurement[:, 0], weights, family.matrix.shape[1]).T
        return self._held(posterior_rows(family.matrix, counts, self.prior, self.start.matrix > 0))

    def random(self, rng: np.random.Generator) -> Categorical:
        return self._rows(rng.exponential(size=self.start.matrix.shape) * (self.start.matrix > 0))

    def log_prior(self, family: Any) -> float:
        return log_dirichlet(family.matrix, self.prior)

    def slope(self, family: Any, improved: Any, weights: np.ndarray) -> Slope:
        return root_slope(family.matrix, improved.matrix, self.totals(weights) + self.prior)

    def at(self, point: np.ndarray, improved: Any) -> Categorical:
        return self._rows(squared(point, improved.matrix))

    def _rows(self, rows: np.ndarray) -> Categorical:
        return self._held(rows / rows.sum(1, keepdims=True))

    def _held(self, matrix: np.ndarray) -> Categorical:
        """Unchecked, since checks cost a short fit as much as its M-steps."""
        return object.__new__(Categorical)._hold(checks.frozen(matrix), self.start.symbols)


def posterior_rows(
    rows: np.ndarray, counts: np.ndarray, prior: float, possible: np.ndarray
) -> np.ndarray:
    """The M-step for rows of probabilities. A row with no count stays as it is."""
    counts = counts * possible
    totals = counts.sum(1, keepdims=True)
    used = totals > EMPTY
    if prior:
        counts += possible * (prior / possible.sum(1, keepdims=True))
    return np.divide(counts, totals + prior, out=rows.copy(), where=used)


def log_dirichlet(rows: np.ndarray, prior: float) -> float:
    """The log-prior that `posterior_rows` allows for, which is 0 for even rows."""
    sizes = np.count_nonzero(rows, axis=1, keepdims=True)
    return prior * float((np.log(np.where(rows > 0, rows * sizes, 1)) / sizes).sum())
