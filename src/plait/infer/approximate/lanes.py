"""Gibbs chains that run eight at a time, where all rules are influence rules without zeros."""

import numpy as np

from plait.arrays import aligned, aligned_zeros
from plait.infer.approximate.chains import Chains, Sampler
from plait.infer.approximate.coupling import coupling_of
from plait.infer.approximate.job import Job
from plait.infer.approximate.net import links_by_parent, tables_of
from plait.infer.approximate.propagation import NO_MATRIX, NO_VECTOR, Smoother
from plait.infer.approximate.wiring import MOST_UNROLLED, statuses_tag, tangled, wiring_of
from plait.kernels.approximate import lanes
from plait.kernels.approximate.lanes import FEW, WIDTH, WINDOW, Graph, Lanes
from plait.kernels.approximate.wiring import PLAIN
from plait.model.spec import Spec, structural
from plait.plan import structure
from plait.plan.memory import require_room
from plait.ragged import starts_of

_GRID = 1024  # points, which stay in the cache
_LEAST_LOG = -300.0  # beyond what neighbours can outweigh, and still far from underflow


def sampler_for(job: Job, task: str) -> Sampler:
    """The faster kind of chains that the job allows."""
    spec = job.spec
    possible = _suits(spec) and not job.needs_wide_numbers and coupling_of(spec).least.all()
    if possible and _costs(spec) @ job.holes < WIDTH * (tables_of(spec).costs @ job.holes):
        return LaneChains(job, task)
    return Chains(job, task)


@structural
def _suits(spec: Spec) -> bool:
    first_parents = np.diff(spec.rules.parent_starts)[::2]
    plain = (wiring_of(spec).forms == PLAIN).all()
    return bool(plain and not first_parents.any() and not tangled(spec).any())


@structural
def _costs(spec: Spec) -> np.ndarray:
    """By variable, of redrawing a cell in all lanes. Each child's rule is worked out afresh."""
    (source, target, _), sizes = structure.links(spec), spec.rules.sizes
    unrolled = bool(statuses_tag(spec, MOST_UNROLLED))
    mixing = 3 + 0.7 * np.minimum(sizes[source], FEW + 1) * sizes[target]
    entries = np.bincount(target, mixing if unrolled else np.full(len(source), 9), spec.variables)
    weighing = entries[target] + (0 if unrolled else 4 * sizes[source])
    children = np.bincount(source, (source != target) * weighing, spec.variables)
    work = 15 + np.bincount(target, mixing, spec.variables) + children
    return work + 2 * sizes**2 if unrolled else 1.5 * (work + sizes**2)


class LaneChains(Sampler):
    width = WIDTH

    def __init__(self, job: Job, task: str) -> None:
        super().__init__(job, task, job.holes, _costs(job.spec))
        self.chains: list[Lanes] = []

    def start_from(self, count: int, smoother: Smoother, seed: int) -> bool:
        require_room(8.0 * WIDTH * count * self.job.owned.size, "Gibbs sampling")
        self.resume([self.job.cells.codes[None]] * count, seed)
        beliefs = smoother.marginals()
        self.each(lambda k, monitor: self.sweep(k, 0, monitor, beliefs=beliefs), 1)
        return True

    def resume(self, paths: list[np.ndarray], seed: int) -> None:
        job, spec, rng = self.job, self.job.spec, np.random.default_rng(seed)
        parents, children = links_by_parent(spec)
        self.graph = Graph(
            job.wiring,
            spec.parameters,
            starts_of(np.bincount(parents, minlength=spec.variables)),
            children,
            np.ascontiguousarray(job.hidden.T),
            np.ascontiguousarray(job.owned.T),
            job.cells.starts,
            _likelihoods(job),
            statuses_tag(spec, MOST_UNROLLED),
        )
        size = spec.rules.sizes.max()
        room = max(min(WINDOW, job.rows) * size, np.diff(job.wiring.link_starts).max())
        self.chains = [
            Lanes(
                _in_lanes(path),
                rng.integers(2**63, size=1, dtype=np.uint64),
                np.resize(rng.permutation(_GRID) / _GRID, _GRID + WIDTH),
                aligned_zeros(room, WIDTH),
                aligned_zeros(room, WIDTH),
                aligned_zeros(room, WIDTH),
                aligned_zeros(3 * size, WIDTH),
                aligned_zeros(2 * WIDTH),
            )
            for path in paths
        ]

    def sweep(
        self,
        k: int,
        sweeps: int,
        monitor: np.ndarray,
        *,
        sums: np.ndarray = NO_VECTOR,
        beliefs: np.ndarray = NO_MATRIX,
    ) -> None:
        lanes.sweep(
            self.graph,
            self.chains[k],
            self.variables,
            sweeps,
            beliefs,
            sums,
            self.places(sums),
            monitor,
        )

    def add_counts(self, k: int, counts: np.ndarray) -> None:
        by_lane = np.zeros((len(counts), WIDTH))
        lanes.tally(self.graph, self.chains[k], by_lane)
        counts += by_lane.mean(1)

    def paths(self, k: int) -> np.ndarray:
        return self.chains[k].statuses.T


def _in_lanes(paths: np.ndarray) -> np.ndarray:
    """One path for each chain, or one for all."""
    statuses = aligned(paths[0].size * WIDTH).reshape(*paths.T.shape[:2], WIDTH)
    statuses[:] = paths.T
    return statuses


def _likelihoods(job: Job) -> np.ndarray:
    """Of each status, relative to the best."""
    cells, columns = job.cells, job.wiring.columns
    measured = np.flatnonzero((cells.soft_column >= 0) & (job.holes > 0))
    likelihoods = np.ones((job.rows if len(measured) else 0, columns[-1]))
    for variable in measured:
        at, statuses = cells.soft_at[:, cells.soft_column[variable]], job.wiring.sizes[variable]
        logs = cells.soft[at[at >= 0, None] + np.arange(statuses)]
        ratios = np.exp((logs - logs.max(1, keepdims=True).clip(-1e300)).clip(_LEAST_LOG))
        likelihoods[at >= 0, columns[variable] : columns[variable + 1]] = ratios * (logs > -np.inf)
    return likelihoods
