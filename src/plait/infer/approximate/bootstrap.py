"""Large swarms of particles that are never moved, for rows that hold little evidence each."""

from collections.abc import Callable
from functools import cache

import numpy as np

from plait.arrays import aligned_zeros
from plait.infer.approximate.coupling import coupling_of
from plait.infer.approximate.islands import LEAK, Islands, run_islands, seeds_of
from plait.infer.approximate.job import Job
from plait.infer.approximate.ledger import Ledger
from plait.kernels.approximate.bootstrap import BLOCK, FEW, Crowd, run_bootstrap
from plait.kernels.layout import SOFTMAX, Cells
from plait.kernels.lowlevel.simd import LANES
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.memory import require_room
from plait.ragged import starts_of

ISLANDS = 8
_GRID = 4096  # points
_ROOM = 2**24  # statuses in a swarm, at most


class Bootstrap:
    def __init__(self, job: Job, seed: int) -> None:
        self.job, self.seed, spec = job, seed, job.spec
        rules, groups = spec.rules, job.groups()
        members = rules.order[job.owned[:, rules.order].any(0)]
        self.members = members[np.argsort(groups[members], kind="stable")]
        self.group_starts = starts_of(np.unique(groups[members], return_counts=True)[1])
        self.kept = rows_kept(spec)
        (source, target, _), hidden = structure.links(spec), job.holes / job.rows
        # What a row says of its hidden parents varies the log-weights by about this much.
        told = np.count_nonzero(job.told, axis=0) / job.rows
        heard = np.bincount(
            target, hidden[source] * coupling_of(spec).link_strengths ** 2, len(told)
        )
        self.spread = float(np.bincount(groups, told * heard.clip(0, 1)).max())

        # Where a rule counts, its cell and its parents are hidden more often than elsewhere.
        sizes, logistic = rules.sizes, rules.kinds == SOFTMAX
        visits = np.count_nonzero(job.owned, axis=0)
        own = job.holes / visits.clip(1)
        read = np.minimum(job.holes[source] / visits[target].clip(1), 1)
        reads = np.where(sizes[source] > FEW, 0.5, 0.14) * read
        planes = np.where(logistic, sizes - 1, 1 + own * (sizes - 1))
        terms = np.bincount(target, 0.08 + reads * planes[target], len(told))
        each = 0.5 + terms + sizes * (0.5 * own + 1.2 * logistic)
        copied = 0.2 * spec.longest_lag * job.holes.sum()
        resampling = 2.5 * (len(self.group_starts) - 1) * job.seen.sum() + copied
        # Of one particle on each island.
        self.cost = 0.85 * ISLANDS * float(each @ visits + resampling)

    def affordable(self, budget: float) -> int:
        """How many particles each island can have."""
        room = _ROOM // (self.job.spec.variables * self.kept)
        return int(min(budget / max(self.cost, 1), room)) // BLOCK * BLOCK

    def survivors(self, count: int) -> float:
        """About how many particles in all outlive a row."""
        return ISLANDS * count * float(np.exp(-self.spread))

    def run(
        self,
        count: int,
        ledger: Ledger,
        resumed: tuple[np.ndarray, int] | None = None,
    ) -> Islands:
        """Filter all rows; or only the last, given the islands' rings and that row's step."""
        job, spec = self.job, self.job.spec
        ring = (self.kept * spec.variables, count)
        require_room(4.0 * ISLANDS * np.prod(ring), "the particle filter")
        crowd_of = crowds(spec, job.cells, job.owned, job.origins, self.members, self.group_starts)
        steps = np.full(job.rows, resumed[1]) if resumed else np.arange(job.rows) - job.origins

        def work(
            island: int,
            rows: tuple[int, int],
            reports: tuple[np.ndarray, ...],
            monitor: np.ndarray,
        ) -> None:
            statuses = resumed[0][island].reshape(ring) if resumed else np.zeros(ring, np.int32)
            rows = (job.rows - 1, job.rows) if resumed else rows
            seeds = seeds_of(self.seed, ISLANDS * steps + island)
            run_bootstrap(crowd_of(statuses), *rows, seeds, np.log(LEAK), *reports, monitor)

        counts = np.full(job.rows, count)
        cost = self.cost * count / (job.rows if resumed else 1)
        return run_islands(job, work, ISLANDS, counts, cost, ledger)


def rows_kept(spec: Spec) -> int:
    """In a swarm's ring."""
    return 1 << max(spec.longest_lag, 1).bit_length()


def crowds(spec: Spec, cells: Cells, *layout: np.ndarray) -> Callable[[np.ndarray], Crowd]:
    """Makes a crowd for a ring of statuses. `layout` is as in `Crowd`, from `owned` on."""
    most = spec.rules.sizes.max()
    theta = np.r_[spec.parameters, np.zeros(most)]

    def crowd(statuses: np.ndarray) -> Crowd:
        count = statuses.shape[1]
        # The padding keeps different threads' scratch out of one cache line.
        return Crowd._make((
            spec.rules, theta, len(spec.parameters), cells, *layout, spec.longest_lag,
            rows_kept(spec) - 1, statuses, np.empty(count), np.ones(16), np.zeros(16, np.uint64),
            np.resize(_grid(), _GRID + count), np.zeros(spec.variables + 128, bool),
            np.empty((2, count + 2), np.int32), aligned_zeros(most + LANES, BLOCK),
            np.empty(BLOCK, np.int32), np.empty(most + 16),
        ))  # fmt: skip

    return crowd


@cache
def _grid() -> np.ndarray:
    return np.random.default_rng(0).permutation(_GRID) / _GRID
