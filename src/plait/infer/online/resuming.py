"""One exact step of the online filter: the usual blocks, resumed from their last messages."""

from math import prod
from typing import NamedTuple

import numpy as np

from plait.data.coded import Coded
from plait.infer.answer import Answer
from plait.infer.engine import run
from plait.infer.online.messages import Frontier, joined, state_count
from plait.infer.tapes import Messages
from plait.kernels import layout
from plait.kernels.exact import steps, sweeps
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.blocks import plan_blocks
from plait.plan.planner import Plan, bare_cells
from plait.plan.verbs import Verb
from plait.ragged import starts_of

_KEPT_PLANS, _KEPT_CELLS = 256, 80_000  # small windows get more plans, in some 30 MB


class Step(NamedTuple):
    """A plan for one pattern of hidden cells and one set of messages."""

    plan: Plan
    merges: list[tuple[int, list[int]]]  # blocks that start from several messages, and which
    resume_at: np.ndarray  # by block, in the old tables followed by a unit and the merged ones
    first_sizes: np.ndarray
    cells: tuple[tuple[int, ...], ...]  # of the new messages, by position in the longer window
    places: np.ndarray  # by step of the schedule: where its message starts among the new tables
    size: int  # of those tables. The messages over no cells all land in one spare entry after them.
    cost: float  # of all blocks
    bytes: float  # of the largest


def plan_step(
    spec: Spec,
    window: Coded,
    old: Frontier,
    outside: np.ndarray,
    lingering: np.ndarray | None = None,
) -> Step:
    """Plan the last row of `window`. The rows before it are those that `old` speaks of.

    The variables that `outside` masks are left out. `lingering` ones stay a step longer in the new
    messages than any rule needs them.
    """
    reach = spec.remembered(structure.reach, lambda: structure.reach(spec))
    reach = reach if lingering is None else reach + lingering
    plans: dict[tuple, Step] = spec.remembered("online", dict)
    key = ((window.codes < 0).tobytes(), old.cells, outside.tobytes(), reach.tobytes())
    if (step := plans.get(key)) is None:
        if len(plans) >= max(_KEPT_PLANS, _KEPT_CELLS // max(window.codes.size, 20)):
            plans.clear()
        step = plans[key] = plan_rows(spec, window, old, outside, reach, window.rows - 1)
    return step


def plan_rows(
    spec: Spec, window: Coded, old: Frontier, outside: np.ndarray, reach: np.ndarray, begin: int
) -> Step:
    """Plan the rows from `begin` on."""
    hidden = window.codes < 0
    roles = np.where(hidden, layout.DROPPED, layout.GIVEN).astype(np.int8)
    new = np.where(hidden[begin:], layout.HIDDEN, structure.known_roles(spec))
    np.copyto(roles[begin:], new, where=~outside)
    links = np.arange(roles.size)
    for tied in map(list, old.cells):
        roles.flat[tied], links[tied] = layout.HIDDEN, tied[0]
    last_uses = (np.arange(window.rows)[:, None] + reach).ravel()
    sites = structure.site_mask(spec)
    blocks = plan_blocks(
        spec, bare_cells(window, roles), Verb.FILTER, sites, begin, links, last_uses
    )
    columns = structure.site_columns(spec)
    plan = Plan(
        Verb.FILTER, sites, columns, int(spec.columns[-1]), hidden.sum(0), [], roles,
        np.flatnonzero((roles[begin:] == layout.OBSERVED).any(0)), blocks, np.arange(len(blocks)),
    )  # fmt: skip

    sources: dict[int, list[int]] = {}
    for message, cells in enumerate(old.cells):
        sources.setdefault(int(blocks.of_cell.flat[cells[0]]), []).append(message)
    sizes = [state_count(spec, cells) for cells in old.cells]
    starts = starts_of(sizes)
    resume_at, first_sizes = np.full(len(blocks), starts[-1]), np.ones(len(blocks), np.int64)
    merges, free = [], int(starts[-1]) + 1
    for block, messages in sources.items():
        first_sizes[block] = min(prod(sizes[message] for message in messages), 2**62)
        resume_at[block] = starts[messages[0]] if len(messages) == 1 else free
        if len(messages) > 1:
            merges.append((block, messages))
            free = (free + int(first_sizes[block])) % 2**62  # a vast block is never run
    frontier, taken = blocks.schedule.frontier, blocks.schedule.steps
    bounds = taken[:, [steps.AFTER, steps.AFTER_END]].tolist()
    new_cells = tuple(tuple(frontier[first:end].tolist()) for first, end in bounds if end > first)
    kept = taken[:, steps.SIZE] * (taken[:, steps.AFTER_END] > taken[:, steps.AFTER])
    places = np.where(kept, kept.cumsum() - kept, size := int(kept.sum()))
    needs = float(blocks.costs.sum()), float(blocks.bytes.max(initial=0))
    return Step(plan, merges, resume_at, first_sizes, new_cells, places, size, *needs)


def take_step(
    spec: Spec, window: Coded, old: Frontier, step: Step, forgotten: int
) -> tuple[Frontier, np.ndarray, float]:
    """The new frontier, the last row's marginals, and its log-probability, which may be -inf.

    The frontier's positions are for the window without its first `forgotten` rows.
    """
    answer, logs = run_rows(spec, window, old, step)
    shift = forgotten * spec.variables
    cells = tuple(tuple(cell - shift for cell in tied) for tied in step.cells)
    return Frontier(cells, logs.copy()), answer.marginals[-1], float(answer.log_likelihoods[0])


def run_rows(spec: Spec, window: Coded, old: Frontier, step: Step) -> tuple[Answer, np.ndarray]:
    """The answer, and the tables of the new messages."""
    tables, before = [old.logs, np.zeros(1)], old.messages(spec) if step.merges else []
    tables += [joined([before[k] for k in parts]).logs.ravel() for _, parts in step.merges]
    first, size = sum(map(len, tables)), step.size
    logs = np.concatenate([*tables, np.empty(size + 1)])
    messages = Messages(
        sweeps.FILTERED, logs, first + step.places, step.resume_at, step.first_sizes
    )
    return run(step.plan, spec, window, messages=messages, strict=False), logs[first:-1]
