"""What independent swarms of particles find together, and how far they disagree."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plait.infer.approximate.averages import trust
from plait.infer.approximate.coupling import coupling_of
from plait.infer.approximate.job import Job, side_by_side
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
    beliefs: np.ndarray  # (islands, rows, ·) or with no rows; zero where nothing was sampled
    counts: np.ndarray  # (rows,) particles on each island

    @cached_property
    def means(self) -> np.ndarray:
        return np.asarray(self.beliefs.mean(0))

    @cached_property
    def variances(self) -> np.ndarray:
        """Of the means."""
        count = len(self.beliefs)
        squares = np.einsum("irc,irc->rc", self.beliefs, self.beliefs) / count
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
        if not self.beliefs.size:
            return np.zeros(self.job.rows)
        gaps = [np.abs(np.tensordot(row, self.beliefs, 1)).max(1) for row in signs[1:] / len(signs)]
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
        return np.asarray(self.means * self.counts[: len(self.means), None] * len(self.logs) < _FEW)

    def corrections(
        self, beliefs: np.ndarray, firsts: np.ndarray, pool: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """What to add to another method's `beliefs` in the last rows, by `trust`; and the rows in
        which the particles lack a likely status."""
        rows, widths = slice(-len(beliefs), None), np.diff(np.r_[firsts, beliefs.shape[1]])
        sampled = np.add.reduceat(self.means[rows], firsts, 1) > 0
        gaps = (self.means[rows] - beliefs) * sampled.repeat(widths, 1)
        missed = self.lost[rows] | (self.extinct[rows] & (gaps < -_MISSED)).any(1)
        return gaps * trust(gaps, self.variances[rows], sampled, firsts, pool), missed

    def may_have_lost_statuses(self, columns: np.ndarray) -> bool:
        """Whether evidence may have come to favour a status that the particles cannot reach."""
        job, spec = self.job, self.job.spec
        coupling, (source, target, _) = coupling_of(spec), structure.links(spec)
        lasting = source[(source == target) & (coupling.link_strengths > _PERSISTENT)]
        risky = (coupling.least < LEAK) | structure.marked(spec, lasting)
        for site in np.flatnonzero((risky & (job.holes > 0))[: len(spec.sites)]):
            rare = job.hidden[:, site]
            if self.beliefs.size and columns[site] >= 0:
                rare = rare & self.extinct[:, columns[site] :][:, : spec.rules.sizes[site]].any(1)
            if (rare[job.seen][1:] & rare[job.seen][:-1]).any():
                return True
        return False

    def then(self, later: "Islands", rows: np.ndarray) -> "Islands":
        """With the masked rows from another run."""
        beliefs = np.where(rows[: self.beliefs.shape[1], None], later.beliefs, self.beliefs)
        logs, counts = (
            np.where(rows, later.logs, self.logs),
            np.where(rows, later.counts, self.counts),
        )
        return Islands(self.job, logs, beliefs, counts)


def run_islands(
    job: Job,
    work: Callable[[int, tuple[int, int], tuple[np.ndarray, ...], np.ndarray], None],
    islands: int,
    counts: np.ndarray,
    cost: float,
    shape: tuple[int, ...],
    columns: np.ndarray,
) -> Islands:
    """`work(island, rows, reports, monitor)` filters rows into step logs, sums and columns."""
    shares = job.shares(cost * 2 / islands)
    logs, sums = np.zeros((islands, job.rows)), np.zeros((islands, *shape))

    def share(part: int, monitor: np.ndarray) -> None:
        island = part % islands
        work(island, shares[part // islands], (logs[island], sums[island], columns), monitor)

    side_by_side(share, islands * len(shares), cost, "filtering", islands * job.rows)
    sums /= counts[: shape[0], None]
    return Islands(job, logs, sums, counts)


def seeds_of(seed: int, streams: np.ndarray) -> np.ndarray:
    """A row's draws depend on its step alone, so a resumed filter repeats an unbroken one."""
    return streams.astype(np.uint64) * np.uint64(0xD1342543DE82EF95) + np.uint64(seed)
