"""Marginals averaged along Gibbs chains, and how far they can be trusted."""

from collections.abc import Callable

import numpy as np

from plait.infer.approximate.chains import Sampler
from plait.infer.approximate.ledger import Ledger
from plait.plan.memory import require_room

CHAINS = 4  # sets of them
FIRST_SWEEPS = 4  # at least, of warming up, and then of each half of a chain
_MOST_SWEEPS = 2**14  # in each half
# The worst cell's error is up to twice the worst standard error, so this keeps it within 0.05.
WORST_SETTLED = 0.025
_LEAST_VARIANCE = 0.01  # or a status that is hardly ever drawn would decide R-hat


class Averages:
    """The means of each half of each chain, of the distributions that its draws came from.

    Arrays have the entries of the chains' ledger.
    """

    def __init__(self, chains: Sampler, budget: float) -> None:
        # A first length from which doubling ends just within the budget.
        total = max(budget / (len(chains.chains) * max(chains.cost, 1)), 3 * FIRST_SWEEPS)
        doublings = max(np.log2(total / FIRST_SWEEPS - 1) // 1 - 2, 0)
        sweeps = int(total / (2 ** (doublings + 1) + 1))
        self.chains, self.sweeps = chains, sweeps
        self.ledger = chains.ledger
        require_room(8.0 * (3 * CHAINS + 6) * self.ledger.size, "Gibbs sampling")
        self.halves = np.zeros((2, len(chains.chains), self.ledger.size))
        chains.each(self._begin, 3 * sweeps)
        self.halves /= sweeps
        self.spent = 3 * sweeps * len(chains.chains) * chains.cost
        self._sum_up()

    def _begin(self, k: int, monitor: np.ndarray) -> None:
        self.chains.sweep(k, self.sweeps, monitor)
        for half in self.halves:
            self.chains.sweep(k, self.sweeps, monitor, sums=half[k])

    def can_double(self, budget: float) -> bool:
        return self.sweeps < _MOST_SWEEPS and self.spent + self._next_cost() <= budget

    def _next_cost(self) -> float:
        return 2 * self.sweeps * len(self.chains.chains) * self.chains.cost

    def double(self, variables: np.ndarray) -> None:
        """Make the masked variables' chains twice as long. They must be whole groups."""
        chains, entries = self.chains, variables.repeat(self.ledger.counts)
        chains.focus(variables)
        self.spent += self._next_cost()
        self.sweeps *= 2
        sums = np.zeros_like(self.halves[1])
        chains.each(
            lambda k, monitor: chains.sweep(k, self.sweeps, monitor, sums=sums[k]), self.sweeps
        )
        np.copyto(self.halves[0], self.halves.mean(0), where=entries)
        np.copyto(self.halves[1], sums / self.sweeps, where=entries)
        self._sum_up()

    def _sum_up(self) -> None:
        ledger, halves = self.ledger, self.halves.reshape(2 * len(self.halves[0]), -1)
        self.means = halves.mean(0)
        between = (np.einsum("he,he->e", halves, halves) / len(halves) - self.means**2).clip(0)
        between *= len(halves) / (len(halves) - 1)
        self.variances = between / len(halves)  # of the means
        total = np.maximum(self.means * (1 - self.means), between)
        self.ratios = between / np.maximum(total - between * (1 - 1 / len(halves)), _LEAST_VARIANCE)
        if (width := self.chains.width) > 1:
            # A chain's mean varies `width` times as much as its set's. One cell would tell that
            # too noisily, so it is pooled over each site's cells.
            between, total, cells = (
                np.bincount(ledger.statuses, x) for x in (between, total, None)
            )
            within = np.maximum(total - width * between, _LEAST_VARIANCE * cells)
            self.ratios = np.maximum(self.ratios, (width * between / within)[ledger.statuses])

    def r_hats(self) -> np.ndarray:
        """Each variable's worst split R-hat, over its cells' statuses."""
        return np.sqrt(1 + self.worst(self.ratios))

    def worst(self, values: np.ndarray) -> np.ndarray:
        """For each variable, the largest of its hidden cells' values, or 0."""
        return self.ledger.by_variable(np.maximum, values).clip(0)

    def mean(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """For each variable, the mean of the values of the hidden cells in its group."""
        sums = np.bincount(groups, self.ledger.by_variable(np.add, values))
        return (sums / np.maximum(np.bincount(groups, self.ledger.counts), 1))[groups]


def trust(
    ledger: Ledger,
    gaps: np.ndarray,
    variances: np.ndarray,
    pool: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """The weight of sampling: the share of its gap from propagation that noise does not explain.

    It is `(rows, variables)`, and `pool` sums such arrays over the rows.
    """
    squares, noise = ledger.by_cell(gaps**2), ledger.by_cell(variances)
    by_site = 1 - pool(noise) / np.maximum(pool(squares), 1e-300)
    noise = np.maximum(noise, pool(noise) / np.maximum(pool(ledger.places >= 0), 1))
    by_cell = 1 - 6 * noise / np.maximum(squares, 1e-300)
    return np.maximum(by_site, by_cell).clip(0, 1)
