"""Small swarms of particles that Gibbs moves keep varied, for rows that hold much evidence."""

from functools import cached_property

import numpy as np

from plait.arrays import aligned_zeros
from plait.infer.approximate.fans import row_of_odds
from plait.infer.approximate.islands import LEAK, Islands, run_islands, seeds_of
from plait.infer.approximate.job import Job
from plait.infer.approximate.ledger import Ledger
from plait.infer.approximate.net import net_of, new_chain, tables_of
from plait.kernels.approximate.conditionals import Tempering
from plait.kernels.approximate.particles import Swarm, run_particles
from plait.model.spec import Spec
from plait.plan.effort import SECOND
from plait.plan.memory import require_room

# Independent swarms, which run side by side.
ISLANDS = 2
_ROW_COST = 0.0005 * SECOND  # for each island, if every cell were hidden
_FEWEST, _MOST = 16, 256
# Rows with no evidence are forecasts, whose particles would not otherwise be worth much.
_BLIND_FACTOR, _LEAST_BOOST, _BLIND_ROWS = 32, 2, 64
BUDGET = 1.8 * SECOND
_SPARE_FACTOR, _SPARE_SHARE = 8, 0.25  # a small job gets that many more, for this share of it


def usual_count(spec: Spec) -> int:
    cost = tables_of(spec).costs[: len(spec.sites)].sum()
    return int(np.clip(_ROW_COST // cost, _FEWEST, _MOST))


def new_ring(spec: Spec, count: int, lag: int) -> tuple[np.ndarray, ...]:
    """Statuses, probabilities and odds for that many particles."""
    rows, room = 1 << (lag + 1).bit_length(), row_of_odds(tables_of(spec).fans)
    require_room(8.0 * count * (rows * spec.variables + 2 * room), "the particle filter")
    return (
        np.zeros((count + 1, rows, spec.variables), np.int32),
        np.zeros((count + 1, 2, spec.variables)),
        aligned_zeros(count + 1, 2, room),
    )


class Particles:
    """Two independent swarms, as large as the model and the budget allow."""

    def __init__(self, job: Job, seed: int, *, revisits: bool = True) -> None:
        self.job, self.net, self.seed, self.revisits = job, net_of(job), seed, revisits
        self.count = usual_count(job.spec)

    def advance(
        self,
        ring: tuple[np.ndarray, ...],
        rows: tuple[int, int],
        counts: np.ndarray,
        seeds: np.ndarray,
        reports: tuple[np.ndarray, ...],
        monitor: np.ndarray,
    ) -> None:
        """Filter `rows` into the step logs, sums and places of `reports`."""
        spec, order, (statuses, probabilities, odds) = self.job.spec, self.job.wiring.order, ring
        places, kept, variables = statuses.shape
        real = order < len(spec.sites) + 2 * len(spec.timers)
        swarm = Swarm(
            statuses,
            probabilities,
            odds,
            np.zeros(places - 1),
            np.zeros((2, places + 1), np.int32),
            *(
                np.zeros(variables, np.int64),
                np.zeros(variables, bool),
                order[real & self.revisits],
                order[~real],
            ),
        )
        chain = new_chain(self.net, statuses[0], 0, (kept - 1, 1), 0)
        tempering = Tempering(1.0, LEAK, False)
        run_particles(self.net, swarm, chain, *rows, counts, seeds, tempering, *reports, monitor)

    def seeds(self, steps: np.ndarray, island: int) -> np.ndarray:
        return seeds_of(self.seed, ISLANDS * steps + island)

    def row_counts(self, boosted: np.ndarray | None) -> np.ndarray:
        """How many each row gets. By default the first rows of each gap are `boosted`."""
        job, rows = self.job, np.arange(self.job.rows)
        if boosted is None:
            latest = np.maximum.accumulate(np.where(job.seen, rows, job.origins - 1))
            boosted = ~job.seen & (rows - latest <= _BLIND_ROWS)
        unsure = np.maximum.accumulate(np.where(job.hidden.any(1), rows, -np.inf))
        unsure = unsure >= np.maximum(rows - job.spec.longest_lag, job.origins)
        # Where that is too dear, the boost goes first.
        affordable = job.budget(BUDGET) / ISLANDS
        usual, blind = (self._costs[unsure & mask].sum() + 1 for mask in (~boosted, boosted))
        count = affordable / (usual + _LEAST_BOOST * blind)
        most = np.clip(
            count * _SPARE_SHARE, self.count, _SPARE_FACTOR * self.count * max(job.effort, 1)
        )
        count = np.clip(count, _FEWEST, most)
        more = min((affordable - count * usual) / blind, _BLIND_FACTOR * self.count * job.effort)
        more = max(more, count)
        return np.where(unsure, np.where(boosted, int(more), int(count)), 1)

    @cached_property
    def _costs(self) -> np.ndarray:
        """By row, for one particle. A row with evidence is revisited, and the row before it."""
        job = self.job
        draws = (job.hidden @ tables_of(job.spec).costs) * np.where(job.seen, 2.5, 0.6)
        return np.asarray(draws + 30 * job.owned.sum(1) + 8 * job.spec.variables)

    def run(self, counts: np.ndarray, ledger: Ledger) -> Islands:
        job, steps = self.job, np.arange(self.job.rows) - self.job.origins

        def work(
            island: int,
            rows: tuple[int, int],
            reports: tuple[np.ndarray, ...],
            monitor: np.ndarray,
        ) -> None:
            ring = new_ring(job.spec, counts[slice(*rows)].max(), job.spec.longest_lag)
            self.advance(ring, rows, counts, self.seeds(steps, island), reports, monitor)

        cost = ISLANDS * float(self._costs @ counts)
        return run_islands(job, work, ISLANDS, counts, cost, ledger)
