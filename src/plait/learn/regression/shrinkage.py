"""Ridge penalties that the data sets: one for each feature, drawn towards others of its kind.

A feature's coefficients have a normal prior, whose variance maximises the marginal likelihood
(MacKay's fixed-point rule). That costs a few refits however many penalties there are, where a grid
would need a dimension for each. The variance of a feature that says nothing falls towards zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.learn import settings
from plait.learn.regression.multinomial import Multinomial, MultinomialFit
from plait.learn.regression.ridge import evidence_variances, posterior_root
from plait.ragged import owners, starts_of


class Prior:
    """The variances of some features' coefficients, given their widths and kinds."""

    def __init__(self, widths: Sequence[int], kinds: Sequence[str]) -> None:
        places = {kind: at for at, kind in enumerate(dict.fromkeys(kinds))}
        self._kinds = np.array([places[kind] for kind in kinds], np.int64)
        self._guesses = np.array([settings.PRIOR_VARIANCES[kind] for kind in kinds], float)
        self._owners = owners(starts_of(widths))
        self.variances = self._guesses

    @property
    def penalties(self) -> np.ndarray:
        """For each column."""
        return 1 / self.variances[self._owners]

    def update(self, squares: np.ndarray, dof: np.ndarray) -> None:
        """From each column's squared coefficients and their effective number."""
        squares, dof = (np.bincount(self._owners, x, len(self._kinds)) for x in (squares, dof))
        focus = dof / (dof + settings.KIND_WEIGHT)
        self.variances = evidence_variances(
            squares, dof, self._kinds, focus, self._guesses, settings.GUESS_WEIGHT
        )


class ShrunkMultinomial:
    """A multinomial regression on `(columns, rows)`, fitted at first under the prior as it is."""

    def __init__(
        self,
        design: np.ndarray,
        counts: np.ndarray,
        prior: Prior,
        offsets: np.ndarray | None = None,
    ) -> None:
        self._problem, self._prior = Multinomial(design.T, counts, offsets=offsets), prior
        self._fit = self._problem.fit(prior.penalties, settings.ROUGH_TOLERANCE)

    def after(self, rounds: int) -> tuple[MultinomialFit, float]:
        """The fit and its effective number of parameters, after refits under ever better priors."""
        fit = self._fit
        for _ in range(rounds if fit.coefficients.size else 0):
            self._prior.update(np.square(fit.coefficients).sum(0), fit.degrees_of_freedom)
            fit = self._fit = self._problem.fit(self._prior.penalties, settings.ROUGH_TOLERANCE)
        return fit, float(fit.degrees_of_freedom.sum()) + len(fit.intercepts) - 1


class Ridge(NamedTuple):
    coefficients: np.ndarray
    intercept: float
    errors: np.ndarray  # each row's, when it is left out
    dof: float


def fit_ridge(
    design: np.ndarray,
    outcomes: np.ndarray,
    prior: Prior,
    rounds: int,
    weights: np.ndarray | None = None,
) -> Ridge:
    """Least squares on `(columns, rows)`. The prior's variances are in units of the noise's."""
    rows = len(outcomes)
    weights = (np.ones(rows) if weights is None else weights / weights.mean()).astype(np.float32)
    means, mean, roots = design @ weights / rows, outcomes @ weights / rows, np.sqrt(weights)
    design, centred = (
        (design - means[:, None]) * roots,
        (outcomes - mean).astype(np.float32) * roots,
    )
    gram, moments = (design @ design.T).astype(float), (design @ centred).astype(float)
    floor = 1e-5 * gram.diagonal()  # above the rounding of single precision
    for remaining in range(rounds, -1, -1):
        root, dof = posterior_root(gram, prior.penalties + floor)
        coefficients = root.T @ (root @ moments)
        errors = centred - coefficients.astype(np.float32) @ design
        if remaining:
            noise = float(errors @ errors) / max(rows - 1 - dof.sum(), 1) + 1e-12
            prior.update(np.square(coefficients) / noise, dof)
    leverages = np.square(root.astype(np.float32) @ design).sum(0) + weights / rows
    intercept = float(mean - coefficients @ means)
    return Ridge(
        coefficients, intercept, errors / roots / np.maximum(1 - leverages, 0.05), dof.sum() + 1
    )
