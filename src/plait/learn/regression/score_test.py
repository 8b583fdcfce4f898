"""Score tests of one group of a linear regression, which hold when the regression is wrong.

A χ² statistic is divided by its design effects (Rao and Scott): one for noise that is larger where
the regressor is, and one for memory that the regressor and the residuals have in common.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from plait.learn import settings
from plait.learn.regression.ridge import inverse_root

_REACH = 4  # rows that are near enough to share a burst
_NEARBY = np.abs(np.arange(-_REACH, _REACH + 1)) > 1  # and too far to share a coincidence


@dataclass(frozen=True, eq=False)
class Score:
    """What a group adds to a regression, in coordinates in which the noise has unit variance."""

    change: np.ndarray  # (outcomes, rows) of the fitted values
    residuals: np.ndarray  # (outcomes, rows) without the group

    @classmethod
    def whitened(cls, change: np.ndarray, residuals: np.ndarray, dof: int) -> "Score":
        """From the residuals with the group, which have `dof` degrees of freedom."""
        residuals = residuals + change
        whitener = whitener_of(residuals, dof)
        return cls(whitener @ change, whitener @ residuals)

    @cached_property
    def information(self) -> np.ndarray:
        """By row. Its sum is the χ² statistic."""
        return np.einsum("or,or->r", self.change, self.change)

    @cached_property
    def terms(self) -> np.ndarray:
        """Each row's contribution to the score."""
        return np.einsum("or,or->r", self.change, self.residuals)

    @cached_property
    def squares(self) -> np.ndarray:
        """Of each row's residuals, summed."""
        return np.einsum("or,or->r", self.residuals, self.residuals)

    @property
    def statistic(self) -> float:
        return float(self.information.sum()) + 1e-30

    @property
    def sandwich(self) -> float:
        """The score's variance as observed, over that which the model supposes."""
        return float(self.terms @ self.terms) / self.statistic

    def robust(self) -> float:
        """The statistic, whatever the variance of each row."""
        return self.statistic / max(self.sandwich, 1)

    def deviance(self, outcomes: int, dispersion: float = 1.0) -> float:
        """The statistic for counts, whose variance rises with their mean.

        The sandwich would hold a few coincidences of rare statuses against themselves. So the
        `dispersion`, if more than is given, is read from nearby rows, and the rest of the excess is
        taken as Poisson.
        """
        noise = self.squares / outcomes
        circle = noise.take(np.arange(-_REACH, len(noise) + _REACH), mode="wrap")
        nearby = np.correlate(circle, self.information)[_NEARBY].mean()
        dispersion = max(float(nearby) / self.statistic, dispersion) / settings.DISPERSION_SLACK
        dispersion = max(dispersion, 1)
        if dispersion > settings.CALIBRATION:  # in bursts, the rows themselves are noisier still
            dispersion = float(np.clip(self.sandwich, dispersion, 2 * dispersion))
        ratio = max(self.sandwich / dispersion / settings.DISPERSION_SLACK, 1.001)
        return (
            self.statistic / dispersion * 2 * (ratio * np.log(ratio) - ratio + 1) / (ratio - 1) ** 2
        )

    def dispersion(self, group: np.ndarray) -> float:
        """How much noisier than usual the rows are that the group weighs most, if clearly so."""
        leverages = np.square(whitener_of(group, 1) @ group).sum(0)
        ratio = float(leverages @ self.squares / (leverages.sum() * self.squares.mean() + 1e-30))
        return ratio if ratio > settings.LEVERAGE_SLACK else 1.0

    def agreement(self, group: np.ndarray, others: np.ndarray) -> float:
        """A normal score for how well each row's residuals are predicted by distant rows alone.

        With few rows for each coefficient, a row mostly fits itself, and the sandwich holds that
        against a real effect too. `group` is less its fit on the `others`; both are centred.
        """
        group, others = (whitener_of(values, 1) @ values for values in (group, others))
        residuals, terms, rows = self.residuals, self.terms.astype(np.float64), len(self.terms)
        noise = self.squares * rows / (rows - len(others))
        for gap in range(_REACH + 1):
            early, late = slice(rows - gap), slice(gap, None)
            alike, shared, same = (
                np.einsum("cr,cr->r", values[:, early], values[:, late])
                for values in (group, others, residuals)
            )
            # Fitting the others has made the residuals of like rows opposed by this much.
            opposed = (shared + 1 / rows) * np.maximum(
                np.sqrt(noise[early] * noise[late]), noise.mean()
            )
            terms[early] -= alike * (same + opposed)
            terms[late] -= alike * (same + opposed) * (gap > 0)
        centred = terms - terms.mean()
        runs = np.add.reduceat(centred, np.arange(0, rows, 2 * _REACH))
        # Each pair of rows is in two terms.
        return float(terms.sum() / np.sqrt(2 * max(centred @ centred, runs @ runs) + 1e-30))


def whitener_of(residuals: np.ndarray, dof: int) -> np.ndarray:
    """The lower triangular matrix that gives `(columns, rows)` residuals unit variance."""
    covariance = (residuals @ residuals.T).astype(np.float64) / max(dof, 1)
    covariance += (1e-6 * covariance.diagonal() + 1e-20) * np.eye(len(residuals))
    return inverse_root(covariance).astype(residuals.dtype)


def spectra(values: np.ndarray) -> np.ndarray:
    """The periodogram of each row of `values`, padded to a length that is quick."""
    waves = fft.rfft(values, fft.next_fast_len(values.shape[-1], real=True))
    return np.square(waves.real) + np.square(waves.imag)


def serial_effect(change: np.ndarray, residuals: np.ndarray, may_cycle: bool = False) -> float:
    """How much more the score of a `(outcomes, steps)` change varies than with white noise.

    This is its variance over all circular shifts, so a trend or a cycle of any period that both
    series follow raises it as much as it raises the score. The residuals are those with the
    change, unless it has so few frequencies that it could have fitted such a cycle away.
    """
    power = spectra(change).astype(np.float64)
    frequencies = power.sum() ** 2 / (np.square(power.sum(0)).sum() + 1e-300)
    if frequencies < settings.FEWEST_FREQUENCIES and not may_cycle:
        residuals = residuals + change
    noise = spectra(residuals).astype(np.float64)
    white = power.sum(1) @ noise.sum(1) / power.shape[1]
    return max(float(np.vdot(power, noise) / (white + 1e-300)), 1.0)


class WeightedLeastSquares:
    """A linear model of a multinomial's probabilities, as efficient as maximum likelihood.

    Args:
        design: `(columns, rows)`. A constant is added after them.
        loadings: `(statuses, outcomes)`: what each outcome adds to each status's probability.
        residuals: `(statuses, rows)` indicators less probabilities, from any consistent fit.
        variances: `(statuses, rows)`: those probabilities, kept away from 0.
    """

    def __init__(
        self, design: np.ndarray, loadings: np.ndarray, residuals: np.ndarray, variances: np.ndarray
    ) -> None:
        self.design = np.vstack([design, np.ones((1, design.shape[1]), design.dtype)])
        self.loadings, self.roots = loadings, (variances**-0.5).astype(design.dtype)
        self.residuals = residuals * self.roots
        grams = np.array([(x := self.design * root) @ x.T for root in self.roots], np.float64)
        size = len(self.design) * loadings.shape[1]
        pairs = loadings[:, :, None] * loadings[:, None]
        information = np.tensordot(grams, pairs, (0, 0)).swapaxes(1, 2).reshape(size, size)
        information += (1e-5 * information.diagonal() + 1e-6) * np.eye(size)
        self.covariance = np.linalg.inv(information)
        score = self.design @ (self.residuals * self.roots).T @ loadings
        self.step = self.covariance @ score.ravel()  # to add to the coefficients, flattened

    def places(self, columns: np.ndarray) -> np.ndarray:
        """Where these columns' coefficients are in `step` and `covariance`."""
        outcomes = self.loadings.shape[1]
        return (columns[:, None] * outcomes + np.arange(outcomes)).ravel()

    def score(self, columns: np.ndarray) -> Score:
        """Of columns that the residuals' fit was without."""
        places = self.places(columns)
        block = self.covariance[np.ix_(places, places)]
        partial = self.covariance[:, places] @ np.linalg.solve(block, self.step[places])
        return Score(self._fitted(partial), self.residuals - self._fitted(self.step - partial))

    def _fitted(self, coefficients: np.ndarray) -> np.ndarray:
        by_status = self.loadings @ coefficients.reshape(len(self.design), -1).T
        return by_status.astype(self.design.dtype) @ self.design * self.roots
