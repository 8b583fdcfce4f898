"""One site's influence rule, which is a mixture transition distribution.

Maximum likelihood overfits once sites have more than a few statuses. Here each row of a matrix has
a Dirichlet prior, and each step is shared among the parents by what the other steps say (collapsed
variational Bayes), which gives the leave-one-out loss for nothing.
"""

from collections.abc import Sequence

import numpy as np

from plait.learn.regression.repeats import row_patterns
from plait.ragged import owners, pieces, starts_of

_STRENGTHS = 4.0 ** np.arange(-1, 5)  # imagined cases in a row of a matrix, to average over
_CHOOSE_AT = (0, 3, 10, 25)  # the iterations at which that is done
_MAX_ITERATIONS = 400
_TOLERANCE = 1e-5  # nats for each row, gained by an iteration


class TransitionMixture:
    """The rule for `outcomes` whose frequencies are `shares`, to be fitted by `settle`.

    Args:
        parents: For each, its `(rows,)` codes with -1 for a hole, or `(statuses, rows)` chances.
        alike: For each parent, which of its statuses are also the site's. The prior is the
            frequencies, plus as much copying as the parent shows overall.

    Attributes:
        chances: `(slots, rows)`, which may be changed between steps. A parent has one slot for its
            codes, or one for each status. If all have codes, equal rows are merged.
        slots: The parent of each.
        history: The leave-one-out loss at each step.
    """

    def __init__(
        self,
        parents: Sequence[np.ndarray],
        outcomes: np.ndarray,
        shares: np.ndarray,
        alike: Sequence[np.ndarray],
    ) -> None:
        self._shares, self._rows = shares, len(outcomes)
        self._copies = np.concatenate(
            [part for m in alike for part in (0 * m[:1], m)]
        )  # holes first
        self._starts = starts_of([len(matrix) + 1 for matrix in alike])
        codes = [p[None] if p.ndim == 1 else np.indices(p.shape)[0] for p in parents]
        self.slots, lines = owners(starts_of(list(map(len, codes)))), np.concatenate(codes)
        if all(parent.ndim == 1 for parent in parents):
            firsts, kinds = row_patterns(np.vstack([lines, outcomes]))
            lines, outcomes = lines[:, firsts], outcomes[firsts]
            self._repeats: np.ndarray = np.bincount(kinds).astype(float)
            self.chances = np.ones(lines.shape)
        else:
            self._repeats = np.ones(len(outcomes))
            self.chances = np.vstack([p if p.ndim > 1 else self._repeats for p in parents])
        self._lines = lines + self._starts[self.slots, None] + 1
        self._cells = self._lines * len(shares) + outcomes
        self._posterior = self.chances / len(parents)
        self.history: list[float] = []

    def settle(self) -> bool:
        """Whether the loss stopped falling."""
        for _ in range(_MAX_ITERATIONS):
            self.step()
            late = len(self.history) > _CHOOSE_AT[2] + 1
            if late and abs(self.history[-2] - self.history[-1]) < _TOLERANCE * self._rows:
                return True
        return False

    def step(self) -> None:
        posterior, repeats = self._posterior, self._repeats
        uses = posterior * repeats if len(repeats) < self._rows else posterior
        counts = np.bincount(self._cells.ravel(), uses.ravel(), self._copies.size)
        counts = counts.reshape(self._copies.shape)
        totals, weights = counts.sum(1), np.bincount(self.slots, posterior @ repeats) + 0.5
        self.weights = weights / weights.sum()
        offered = self.chances * self.weights[self.slots, None]

        def left_out(strength: float) -> np.ndarray:
            shares = (counts + strength * self._prior).take(self._cells)
            spare = (totals + strength).take(self._lines)
            shares -= posterior
            spare -= posterior
            shares /= spare
            return np.multiply(shares, offered, out=shares)

        if len(self.history) in _CHOOSE_AT:
            self._prior = self._copying(counts)
            fits = np.array([np.log(left_out(s).sum(0)) @ repeats for s in _STRENGTHS])
            odds = np.exp(fits - fits.max())
            self._strength = float(np.exp(odds @ np.log(_STRENGTHS) / odds.sum()))
        posterior = left_out(self._strength)
        probabilities = posterior.sum(0)
        self._posterior = np.divide(posterior, probabilities, out=posterior)
        self._counts = counts
        self.history.append(-float(np.log(probabilities) @ repeats))

    def _copying(self, counts: np.ndarray) -> np.ndarray:
        """The prior's rows."""
        copies, owner, totals = self._copies, owners(self._starts), counts.sum(1)
        copying, by_chance = copies.max(1), totals * (copies @ self._shares)
        excess = np.bincount(owner, (counts * copies).sum(1) - by_chance)
        room = np.bincount(owner, totals * copying - by_chance) + 2
        copied = (np.maximum(excess, 0) / room)[owner, None] * copying[:, None]
        return copied * copies + (1 - copied) * self._shares

    @property
    def _stacked(self) -> np.ndarray:
        odds = self._counts + self._strength * self._prior
        return odds / odds.sum(1, keepdims=True)

    @property
    def matrices(self) -> list[np.ndarray]:
        return [matrix[1:] for matrix in pieces(self._stacked, self._starts)]

    def terms(self) -> np.ndarray:
        """`(slots, rows)`: what each adds to the chance of what happened, for each of its own."""
        return self.weights[self.slots, None] * self._stacked.take(self._cells)

    def log_likelihood(self) -> float:
        return float(np.log((self.terms() * self.chances).sum(0)) @ self._repeats)

    @property
    def dof(self) -> float:
        """How much better the rows fit than when each is left out."""
        # Each parent's weight and prior have seen every row.
        return self.history[-1] + self.log_likelihood() + 2 * len(self.weights)
