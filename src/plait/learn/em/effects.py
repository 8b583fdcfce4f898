"""The logits of `Logistic` rules, with a prior on their parents' effects."""

from typing import Protocol

import numpy as np

from plait.data.coded import Coded
from plait.learn.em.expectation import Expected
from plait.learn.em.pieces import Entries, Vector
from plait.model.emissions.coordinates import Slope
from plait.model.rules import NEVER
from plait.model.spec import Spec

# For each imagined case. Under the default prior the log odds ratio of two statuses then has a
# standard deviation of 2.8: weak, but a pair that was never seen is not taken for impossible.
EFFECT_PRECISION = 1


def effect_places(
    spec: Spec, coded: Coded, block: np.ndarray, effects: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """The `places` of slots, given the block of each, and whether that is a parent's effect.

    A row with an impossible status has no prior, nor has one that the data never uses.
    """
    blocks, slots = spec.blocks, np.arange(len(block))
    status, column = np.divmod(slots - np.searchsorted(block, block), blocks.width[block])
    row, source = (column == 0).cumsum() - 1, blocks.source[block]
    shrunk = effects & (np.bincount(row, start <= NEVER / 2)[row] == 0)
    for parent in np.unique(source[shrunk]).tolist():
        if (codes := coded.codes[:, parent]).min() >= 0:
            own = np.flatnonzero(shrunk & (source == parent))
            shrunk[own] = np.bincount(codes, minlength=spec.rules.sizes[parent])[status[own]] > 0
    return np.where(shrunk, [block, row, slots - status * blocks.width[block]], -1)


class Newton(Protocol):
    """A closer estimate of the curvature than its bound."""

    def step(self, value: np.ndarray, gradient: np.ndarray) -> np.ndarray: ...

    def scaled(self, vector: np.ndarray) -> np.ndarray: ...


class Logits(Vector):
    """All free logits. `curvature` bounds the objective's, so a step by it cannot overshoot.

    Each effect is normal about the sum of its row's mean and its column's, which are free.
    So the prior leaves alone what changes no probability, and how common each status is.
    `places` is the effect, the row and the column of each slot, numbered over all effects, or -1
    where there is no prior.
    """

    newton: Newton | None = None

    def __init__(
        self,
        entries: Entries,
        start: np.ndarray,
        count: int,
        curvature: np.ndarray,
        places: np.ndarray,
        precision: float,
    ) -> None:
        super().__init__(entries, start, count)
        self._shrunk = np.flatnonzero(places[0] >= 0)
        self.precisions = precision * (places[0] >= 0)
        curvature = curvature + self.precisions
        self._scale = np.divide(1, curvature, out=np.zeros(len(start)), where=curvature > 0)
        self._places = places[:, self._shrunk]
        self._sizes = [np.bincount(place)[place] for place in self._places]

    def _contrasts(self, value: np.ndarray) -> np.ndarray:
        shrunk, contrasts = value[self._shrunk], np.zeros(len(value))
        effect, row, column = (
            np.bincount(place, shrunk)[place] / size
            for place, size in zip(self._places, self._sizes, strict=True)
        )
        contrasts[self._shrunk] = shrunk - row - column + effect
        return contrasts

    def _gradient(self, value: np.ndarray, expected: Expected) -> np.ndarray:
        return self.entries.pooled(expected.counts) - self.precisions * self._contrasts(value)

    def log_prior(self, value: np.ndarray, expected: Expected) -> float:
        return -float((self.precisions * np.square(self._contrasts(value))).sum()) / 2

    def improved(self, value: np.ndarray, expected: Expected) -> np.ndarray:
        gradient = self._gradient(value, expected)
        return value + (
            self.newton.step(value, gradient) if self.newton else self._scale * gradient
        )

    def slope(self, value: np.ndarray, improved: np.ndarray, expected: Expected) -> Slope:
        scaled = self.newton.scaled if self.newton else self._scale.__mul__
        return Slope(value, self._gradient(value, expected), scaled)

    def at(self, point: np.ndarray, improved: np.ndarray) -> np.ndarray:
        return point

    def random(self, rng: np.random.Generator) -> np.ndarray:
        # A slope's scale follows the units of its column, which the curvature reflects.
        units = np.sqrt(self._scale / (np.median(self._scale) or 1))
        drawn = rng.standard_normal(len(units)) * np.minimum(units, 1)
        return np.where(self.start > NEVER / 2, drawn, self.start)
