"""Planning by cells: independent blocks, their steps, and which of them can be afforded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plait.kernels.exact import steps
from plait.kernels.exact.blocks import link_cells, number_blocks, sort_by_block
from plait.kernels.exact.steps import (
    COST,
    IN_TILES,
    LISTS,
    MESSAGE,
    MESSAGES,
    RESULT,
    RESULTS,
    TABLES,
    TILED,
    Schedule,
)
from plait.kernels.layout import AGE, HIDDEN, Cells
from plait.model.spec import Spec
from plait.plan.effort import SECOND
from plait.plan.memory import memory_limit
from plait.plan.verbs import Verb
from plait.ragged import starts_of

TIME_BUDGET = SECOND  # nanoseconds that method="auto" spends on blocks that are dear for their size
CHEAP_CELL = 10e3  # a block is always exact if it costs fewer nanoseconds than this for each cell
_NARROW = 128  # and has at most these states, if many steps of a fit share the budget
AUTO_MEMORY = 2e9  # bytes that method="auto" gives one block
STORED_ENTRIES = 2**25  # a block whose messages have more keeps only checkpoints
_CACHED_BYTES, _BYTE_COST = 3e7, 1.0  # a block that outgrows the cache waits for fresh pages
# The cost of each verb in forward passes: on the tape, and in tiles.
_PASSES = {
    Verb.SMOOTH: (2.5, 2.5),
    Verb.COUNTS: (5, 6),
    Verb.DECODE: (8, 2.5),
    Verb.SAMPLE: (2.5, 5),
}


@dataclass(frozen=True, eq=False)
class HiddenBlocks:
    """Arrays are by block unless they say otherwise."""

    verb: Verb
    of_cell: np.ndarray  # (rows, variables) the block that uses the cell's rule, or -1
    cell_counts: np.ndarray
    schedule: Schedule
    needs: np.ndarray  # see kernels.exact.steps

    def __len__(self) -> int:
        return len(self.needs)

    @property
    def keeps_results(self) -> bool:
        return self.verb in (Verb.COUNTS, Verb.DECODE, Verb.SAMPLE)

    @cached_property
    def step_counts(self) -> np.ndarray:
        return np.diff(self.schedule.step_starts)

    @cached_property
    def spans(self) -> np.ndarray:
        """Steps between checkpoints, or 0 if the verb never goes back."""
        if self.verb in (Verb.LIKELIHOOD, Verb.FILTER):
            return np.zeros(len(self), np.int64)
        root = np.ceil(np.sqrt(self.step_counts)).astype(np.int64)
        return np.where(self.needs[:, MESSAGES] > STORED_ENTRIES, root, self.step_counts)

    @cached_property
    def stack_sizes(self) -> np.ndarray:
        held = np.where(self.spans > 0, 2 * self.spans + 2, 1) * self.needs[:, MESSAGE]
        return np.minimum(held, self.needs[:, MESSAGES] + self.needs[:, MESSAGE])

    @cached_property
    def bytes(self) -> np.ndarray:
        needs = self.needs
        results = needs[:, RESULTS] if self.keeps_results else 2 * needs[:, RESULT]
        buffer = needs[:, MESSAGE] + needs[:, TABLES] + results
        total = 8 * (2 * buffer + self.stack_sizes) + needs[:, LISTS]
        return np.where(np.isinf(needs[:, COST]), np.inf, total)

    @cached_property
    def costs(self) -> np.ndarray:
        """Estimated nanoseconds."""
        recomputed = (self.spans > 0) & (self.spans < self.step_counts)
        on_tape, in_tiles = _PASSES.get(self.verb, (1, 1))
        untiled = self.needs[:, COST] - self.needs[:, TILED]
        work = untiled * (on_tape + recomputed) + self.needs[:, IN_TILES] * (in_tiles + recomputed)
        return work + _BYTE_COST * (self.bytes - _CACHED_BYTES).clip(0)

    def affordable(
        self, costs: np.ndarray, sizes: np.ndarray, budget: float, effort: float
    ) -> np.ndarray:
        """Which blocks method="auto" takes exactly: the cheap, then others, cheapest first."""
        fits = sizes <= min(AUTO_MEMORY, memory_limit())
        chosen = fits & (costs <= min(effort, 2) * CHEAP_CELL * self.cell_counts)
        if self.verb == Verb.COUNTS and budget < TIME_BUDGET:
            chosen &= self.needs[:, MESSAGE] <= _NARROW
        dear = np.flatnonzero(fits & ~chosen)
        dear = dear[np.argsort(costs[dear], kind="stable")]
        spent, allowed = np.cumsum(costs[dear]) + costs[chosen].sum() / 2, effort * budget
        if not (fits.all() and (spent <= allowed).all()):
            # The rest is for the blocks that are approximated. A fit repeats them all many times.
            allowed /= 50 if self.verb == Verb.COUNTS else 2
        chosen[dear[spent <= allowed]] = True
        return chosen


def plan_blocks(
    spec: Spec,
    cells: Cells,
    verb: Verb,
    reported: np.ndarray,
    begin: int = 0,
    links: np.ndarray | None = None,
    last_uses: np.ndarray | None = None,
) -> HiddenBlocks:
    """Find and plan the blocks. DROPPED cells of `cells.roles` that are needed become HIDDEN.

    To resume from messages about the rows before `begin`, give `links`, which ties each message's
    cells together, and `last_uses`, the row until which each cell must be kept.
    """
    roles, width = cells.roles.ravel(), spec.variables
    links = np.arange(roles.size) if links is None else links
    last_uses = np.zeros(roles.size, np.int64) if last_uses is None else last_uses
    link_cells(spec.rules, cells.roles, cells.starts, begin, links, last_uses)
    of_cell = np.empty(roles.size, np.int64)
    count = number_blocks(roles, links, of_cell)
    cell_counts = np.bincount(of_cell[of_cell >= 0], minlength=count)
    member_starts = starts_of(cell_counts)
    listed = links[: member_starts[-1]]  # its memory is free again
    sort_by_block(of_cell, member_starts.copy(), listed)

    first_rows = np.maximum(listed[member_starts[:-1]] // width, begin)
    last_rows = np.maximum(listed[member_starts[1:] - 1] // width, begin)
    step_starts = starts_of(last_rows - first_rows + 1)
    hidden = np.flatnonzero(roles == HIDDEN)
    lifetimes = np.maximum(last_uses[hidden] - hidden // width, 0).sum() + len(hidden)
    schedule = Schedule(
        step_starts,
        cells.starts[cells.starts.searchsorted(first_rows, "right") - 1],
        np.zeros((step_starts[-1], steps.STEP_WIDTH), np.int64),
        np.empty(len(listed), np.int64),
        np.empty(lifetimes, np.int64),
    )
    needs = np.zeros((count, steps.NEED_WIDTH))
    kept = reported | (spec.rules.kinds == AGE)
    product_cost = 0.25 if verb == Verb.DECODE else 0.06
    steps.plan_steps(
        spec.rules, cells, schedule, listed, member_starts, last_uses, kept, begin,
        spec.longest_lag, product_cost, needs,
    )  # fmt: skip
    return HiddenBlocks(verb, of_cell.reshape(-1, width), cell_counts, schedule, needs)
