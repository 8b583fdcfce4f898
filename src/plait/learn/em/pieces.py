"""The M-step for each kind of number in a rule or duration, and its coordinates."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from plait.learn.em.expectation import Expected
from plait.model.emissions.coordinates import Slope, root_slope, squared
from plait.model.spec import Channel


class Piece(Protocol):
    """Some of a model's numbers, which together have one value."""

    start: Any

    @property
    def count(self) -> float:
        """Of free parameters."""

    def write(self, value: Any, parameters: np.ndarray, channels: list[Channel]) -> None: ...

    def improved(self, value: Any, expected: Expected) -> Any:
        """The M-step."""

    def log_prior(self, value: Any, expected: Expected) -> float: ...

    def slope(self, value: Any, improved: Any, expected: Expected) -> Slope: ...

    def at(self, point: np.ndarray, improved: Any) -> Any:
        """The valid value nearest to the coordinates, or `improved` where they give none."""

    def random(self, rng: np.random.Generator) -> Any: ...


class Entries(NamedTuple):
    """Entry `slots[i]` of a value is parameter `positions[i]`. Tied parameters share a slot."""

    positions: np.ndarray
    slots: np.ndarray

    @property
    def firsts(self) -> np.ndarray:
        """A position for each slot."""
        return self.positions[np.unique(self.slots, return_index=True)[1]]

    def pooled(self, numbers: np.ndarray) -> np.ndarray:
        return np.bincount(self.slots, numbers[self.positions])


class Vector:
    """A piece whose value, and whose coordinates, have an entry for each slot."""

    def __init__(self, entries: Entries, start: np.ndarray, count: int) -> None:
        self.entries, self.start, self.count = entries, start, count

    def write(self, value: np.ndarray, parameters: np.ndarray, channels: list[Channel]) -> None:
        parameters[self.entries.positions] = value[self.entries.slots]


class Probabilities(Vector):
    """The nonzero entries of all free rows of probabilities.

    `rows` gives the row of each, and `imagined` the count that the prior adds to it. A row that
    the data never uses has no prior, and so keeps its values.
    """

    listed: np.ndarray  # like the parameters: a mask of those that vary, and are no tied copy

    def __init__(
        self,
        entries: Entries,
        start: np.ndarray,
        count: int,
        rows: np.ndarray,
        imagined: np.ndarray,
    ) -> None:
        super().__init__(entries, start, count)
        self._rows, self._imagined, self._has_prior = rows, imagined, imagined.any()
        even = imagined / np.maximum(self._totals(imagined), 1e-300)
        self._log_even = np.log(np.where(imagined > 0, even, 1))

    def _totals(self, value: np.ndarray) -> np.ndarray:
        return np.bincount(self._rows, value)[self._rows]

    def normalised(self, value: np.ndarray) -> np.ndarray:
        return value / self._totals(value)

    def improved(self, value: np.ndarray, expected: Expected) -> np.ndarray:
        counts = self._counts(expected)
        totals = self._totals(counts)
        return np.divide(counts, totals, out=value.copy(), where=totals > 0)

    def _counts(self, expected: Expected) -> np.ndarray:
        counts = self.entries.pooled(expected.counts)
        return counts + self.imagined(counts) if self._has_prior else counts

    def imagined(self, counts: np.ndarray) -> np.ndarray:
        """The prior's cases, in the rows that have pooled `counts`."""
        return self._imagined * (self._totals(counts) > 0)

    def log_prior(self, value: np.ndarray, expected: Expected) -> float:
        used = (self._totals(self.entries.pooled(expected.counts)) > 0) & (value > 0)
        return float((self._imagined[used] * (np.log(value[used]) - self._log_even[used])).sum())

    def slope(self, value: np.ndarray, improved: np.ndarray, expected: Expected) -> Slope:
        return root_slope(value, improved, self._totals(self._counts(expected)))

    def at(self, point: np.ndarray, improved: np.ndarray) -> np.ndarray:
        return self.normalised(squared(point, improved))

    def random(self, rng: np.random.Generator) -> np.ndarray:
        return self.normalised(rng.exponential(size=len(self._rows)))
