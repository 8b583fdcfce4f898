"""The curves that correct warnings: a ridge logistic regression on the outcomes of a replay.

A value at a site, band and knot is a sum of effects, one for each subset of the three. So a site
or a band with few warnings takes the curves of the others.
"""

from itertools import product

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import expit

from plait.infer.events.corrections import knot_weights, log_odds, places_of
from plait.learn import settings
from plait.learn.optimize import dot, minimize
from plait.model.hawkes import HAZARD_KNOTS, curve_knots

_MAX_STEPS = 60
_SUBSETS = [tuple(np.flatnonzero(summed)) for summed in product((0, 1), repeat=3)]


class Cases:
    """Outcomes, pooled where the site and the band agree and the rest nearly does."""

    def __init__(
        self, horizons: np.ndarray, ages: np.ndarray, gaps: np.ndarray, late: np.ndarray
    ) -> None:
        """`ages` and `gaps` are `(sites, moments)`. The `late` moments choose the penalty."""
        self.shape = len(ages), len(horizons), sum(curve_knots(len(horizons)))
        self.horizons, self.ages, self.gaps, self.late = tuple(horizons), ages, gaps, late
        self.designs: list[csr_array] = []
        # Of each pool: whether it is late, the process's log odds, its cases, and their hits.
        self.outcomes: list[np.ndarray] = []

    def add(
        self,
        band: int,
        hazards: np.ndarray,
        waiting: np.ndarray,
        came: np.ndarray,
        votes: np.ndarray,
    ) -> None:
        """`hazards` is `(2, sites, moments)`, and `votes` weighs the moments."""
        sites, bands, knots = self.shape
        taken = np.flatnonzero(waiting & (hazards[0] > np.exp(HAZARD_KNOTS[0])))
        (site, moment), hazards = np.divmod(taken, len(votes)), hazards.reshape(2, -1)[:, taken]
        places = places_of(
            self.horizons, band, hazards, self.ages.take(taken), self.gaps.take(taken)
        )
        bins = self.late[moment], site, 2 * places[0], places[1], places[2], places[3] + 0.5
        sizes = 2, sites, 2 * len(HAZARD_KNOTS), knots, knots, knots
        keys = np.ravel_multi_index([part.astype(np.int64) for part in bins], sizes)
        used, pools = np.unique(keys, return_inverse=True)
        counts = np.bincount(pools, votes := votes[moment])
        hazards, shares, *places = (
            np.bincount(pools, votes * values) / counts
            for values in (hazards[0], came.take(taken), *places)
        )
        late, site, *_ = np.unravel_index(used, sizes)
        places = [place.round(9) for place in places]  # the means may round past the curves' ends
        columns, weights = np.transpose(knot_weights(bands, places), (1, 2, 0))
        columns = columns.astype(np.int64) + ((site * bands + band) * knots)[:, None]
        parts = weights.ravel(), columns.ravel(), 2 * len(places) * np.arange(len(used) + 1)
        self.designs.append(csr_array(parts, (len(used), np.prod(self.shape))))
        self.outcomes.append(np.array([late, log_odds(hazards), counts, shares * counts]))


class _Regression:
    def __init__(self, cases: Cases, *periods: int) -> None:
        """`periods` has 0 to take the early cases, and 1 the late."""
        outcomes = np.hstack(cases.outcomes)
        rows = np.flatnonzero(np.isin(outcomes[0], periods))
        self.shape, self.design = cases.shape, vstack(cases.designs, "csr")[rows]
        self.transposed = self.design.T
        self.offsets, self.counts, self.hits = outcomes[1:, rows]
        self.shapes = [
            [1 if axis in summed else size for axis, size in enumerate(self.shape)]
            for summed in _SUBSETS
        ]
        self.bounds = np.cumsum([0, *map(np.prod, self.shapes)]).tolist()

    def curves(self, effects: np.ndarray) -> np.ndarray:
        parts = zip(self.bounds, self.bounds[1:], self.shapes, strict=False)
        return np.asarray(sum(effects[a:b].reshape(shape) for a, b, shape in parts))

    def by_effect(self, by_case: np.ndarray) -> np.ndarray:
        cells = (self.transposed @ by_case).reshape(self.shape)
        return np.concatenate([cells.sum(summed).ravel() for summed in _SUBSETS])

    def loss(self, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss in nats, and each case's chance."""
        odds = self.offsets + self.design @ self.curves(effects).ravel()
        chances = expit(odds)
        return -dot(self.counts, np.log1p(-chances)) - dot(self.hits, odds), chances

    def fitted(self, penalty: float, start: np.ndarray) -> np.ndarray:
        def objective(effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            loss, chances = self.loss(effects)
            gradient = self.by_effect(self.counts * chances - self.hits) + 2 * penalty * effects
            return loss + penalty * dot(effects, effects), gradient

        chances = self.loss(start)[1]
        # Each case pulls on all the subsets' effects at once.
        curvature = len(_SUBSETS) * self.by_effect(self.counts * chances * (1 - chances))
        return minimize(
            objective, start, lambda gradient: gradient / (curvature + 2 * penalty),
            settings.LOG_WARNING_TOLERANCE, _MAX_STEPS, max_move=2,
        ).points  # fmt: skip


def fitted_curves(cases: Cases) -> np.ndarray | None:
    """`(sites, bands, knots)`, at the penalty under which the early cases best predict the late.

    None if the process does about as well uncorrected.
    """
    fitting, scoring = _Regression(cases, 0), _Regression(cases, 1)
    effects, chosen = np.zeros(fitting.bounds[-1]), None
    uncorrected = least = scoring.loss(effects)[0]
    for penalty in settings.LOG_WARNING_PENALTIES:
        better = fitting.fitted(penalty, effects)
        if (loss := scoring.loss(better)[0]) >= least:
            break
        effects, chosen, least = better, penalty, loss
    if chosen is None or uncorrected - least < settings.LOG_WARNING_GAIN:
        return None
    whole = _Regression(cases, 0, 1)
    return whole.curves(whole.fitted(chosen, effects)).round(3)
