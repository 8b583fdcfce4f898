"""What independent swarms of particles find together, and how far they disagree."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plait.infer.approximate.averages import trust
from plait.infer.approximate.coupling import coupling_of
from plait.infer.approximate.job import Job, side_by_side
from plait.infer.approximate.ledger import Ledger
from plait.plan import structure

LEAK = 1e-30  # a swarm outlives a cell that none of its particles allows
# The worst error that the islands show, and the variance of the log-likelihood in all and for each
# row: at which more particles are not worth having, and at which a result is settled.
_FINE, _FAIR = (0.02, 0.03, 0.0003), (0.035, 0.1, 0.02)
_FEW = 4  # particles in all, below which a status may have died out
_MISSED = 0.04  # another method's probability of a status, from which the particles should have it
_PERSISTENT = 0.99  # a link from a site to itself, under which a rare status lasts


@dataclass(frozen=True, eq=False)
class Islands:
    job: Job
    logs: np.ndarray  # (islands, rows) each row's log-probability
    ledger: Ledger
    beliefs: np.ndarray  # (islands, its entries)
    counts: np.ndarray  # (rows,) particles on each island

    @cached_property
    def means(self) -> np.ndarray:
        return np.asarray(self.beliefs.mean(0))

    @cached_property
    def variances(self) -> np.ndarray:
        """Of the means."""
        count = len(self.beliefs)
        squares = np.einsum("ie,ie->e", self.beliefs, self.beliefs) / count
        return np.asarray((squares - self.means**2).clip(0) / (count - 1))

    @cached_property
    def _errors(self) -> np.ndarray:
        """By row, the worst error so far, as far as the islands can tell.

        Half the gap between the means of two halves of them is distributed like the error of the
        mean of all. This averages its worst over the orthogonal ways to halve them.
        """
        signs: np.ndarray = np.ones((1, 1))
        while len(signs) < len(self.beliefs):
            signs = np.kron(signs, [[1, 1], [1, -1]])
        gaps = np.zeros((len(signs) - 1, self.job.rows))
        for worst, halving in zip(gaps, signs[1:] / len(signs), strict=True):
            np.maximum.at(worst, self.ledger.rows, np.abs(halving @ self.beliefs))
        return np.asarray(np.maximum.accumulate(gaps, 1).mean(0))

    @cached_property
    def _pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """The log of each row's mean probability, and the variance of that log."""
        mean = np.logaddexp.reduce(self.logs) - np.log(len(self.logs))
        return mean, np.exp(self.logs - mean).var(0, ddof=1) / len(self.logs)

    @property
    def mean_logs(self) -> np.ndarray:
        return self._pooled[0]

    @property
    def step_logs(self) -> np.ndarray:
        """The log of a noisy mean is too low by half its variance, which is put back."""
        return np.asarray(self._pooled[0] + self._pooled[1] / 2)

    @property
    def lost(self) -> np.ndarray:
        """The rows that may have left no particle alive."""
        return np.asarray((self._pooled[0] < np.log(LEAK) + 10) & self.job.has_zeros)

    @property
    def rough(self) -> np.ndarray:
        """The rows from the first on that more particles would improve."""
        rough = (self._errors > _FINE[0]) | self._noisy(_FINE) | self.lost
        return np.maximum.accumulate(rough)

    @property
    def scored(self) -> bool:
        """Whether they agree on the log-likelihood."""
        return not (self._noisy(_FAIR)[-1] or self.lost.any())

    @property
    def agree(self) -> bool:
        return self.scored and bool(self._errors[-1] <= _FAIR[0])

    def _noisy(self, limits: tuple[float, ...]) -> np.ndarray:
        return np.asarray((self._pooled[1] - limits[2]).cumsum() > limits[1])

    @cached_property
    def extinct(self) -> np.ndarray:
        """Like the means: the statuses that hardly any particle has."""
        return np.asarray(self.means * self.counts[self.ledger.rows] * len(self.logs) < _FEW)

    def correct(
        self, marginals: np.ndarray, columns: np.ndarray, pool: Callable[[np.ndarray], np.ndarray]
    ) -> bool:
        """Move another method's marginals by `trust`, until a row in which the particles lack a
        likely status. True if there is none."""
        ledger = self.ledger
        gaps = self.means - (theirs := ledger.read(marginals, columns))
        missed = self.lost
        missed[ledger.rows[self.extinct & (gaps < -_MISSED)]] = True
        weights = (
            trust(ledger, gaps, self.variances, pool) * ~np.maximum.accumulate(missed)[:, None]
        )
        ledger.write(theirs + ledger.of_cells(weights) * gaps, marginals, columns)
        return not missed.any()

    def report(self, marginals: np.ndarray, columns: np.ndarray) -> None:
        self.ledger.write(self.means, marginals, columns)

    def may_have_lost_statuses(self) -> bool:
        """Whether evidence may have come to favour a status that the particles cannot reach."""
        job, spec = self.job, self.job.spec
        coupling, (source, target, _) = coupling_of(spec), structure.links(spec)
        lasting = source[(source == target) & (coupling.link_strengths > _PERSISTENT)]
        risky = (coupling.least < LEAK) | structure.marked(spec, lasting)
        if not (risky := risky & (job.holes > 0) & structure.site_mask(spec)).any():
            return False
        rare = job.hidden & ((self.ledger.places < 0) | (self.ledger.by_cell(self.extinct) > 0))
        rare = rare[np.ix_(job.seen, risky)]
        return bool((rare[1:] & rare[:-1]).any())

    def then(self, later: "Islands", rows: np.ndarray) -> "Islands":
        """With the masked rows from another run."""
        beliefs = np.where(rows[self.ledger.rows], later.beliefs, self.beliefs)
        logs, counts = (
            np.where(rows, later.logs, self.logs),
            np.where(rows, later.counts, self.counts),
        )
        return Islands(self.job, logs, self.ledger, beliefs, counts)


def run_islands(
    job: Job,
    work: Callable[[int, tuple[int, int], tuple[np.ndarray, ...], np.ndarray], None],
    islands: int,
    counts: np.ndarray,
    cost: float,
    ledger: Ledger,
) -> Islands:
    """`work(island, rows, reports, monitor)` filters rows into step logs, sums and places."""
    shares = job.shares(cost * 2 / islands)
    logs, sums = np.zeros((islands, job.rows)), np.zeros((islands, ledger.size))

    def share(part: int, monitor: np.ndarray) -> None:
        island = part % islands
        work(island, shares[part // islands], (logs[island], sums[island], ledger.places), monitor)

    side_by_side(share, islands * len(shares), cost, "filtering", islands * job.rows)
    sums /= counts[ledger.rows]
    return Islands(job, logs, ledger, sums, counts)


def seeds_of(seed: int, streams: np.ndarray) -> np.ndarray:
    """A row's draws depend on its step alone, so a resumed filter repeats an unbroken one."""
    return streams.astype(np.uint64) * np.uint64(0xD1342543DE82EF95) + np.uint64(seed)
