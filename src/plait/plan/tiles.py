"""Cutting wide steps into stages of tiles, as `kernels/exact/tiles.py` runs them."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from plait.kernels.exact import steps
from plait.kernels.exact.factors import MAX_AXES
from plait.kernels.exact.steps import LEAST_SIZE, LEAST_WORK
from plait.kernels.exact.tiles import HEADER_WIDTH, describe_step
from plait.kernels.layout import AGE, Cells
from plait.kernels.vectors import WIDTH
from plait.model.spec import Spec
from plait.plan.blocks import HiddenBlocks
from plait.plan.verbs import Verb

MOST_ROWS = 1024  # of a tile: two take 256 kB, which a core's second cache holds
_COUNTING_SHARE = 4  # counting keeps a tile for each factor, and so takes smaller ones
_LOOKED_AT = 0.03  # of LEAST_WORK, in a run of like steps, to repay finding out their shape
# A few steps with little work, in units of LEAST_WORK, save too little to be worth compiling tiles.
_FEW_STEPS, _LITTLE_WORK = 16, 40
_FEW_PROGRAMS = 4  # that are taken to last from call to call
_MOST_TERMS = 1 << 16  # of one factor on one tile, beyond which its list outgrows the cache


class Tiling(NamedTuple):
    program_at: np.ndarray  # by step: where its program starts, or -1; empty if none has one
    programs: np.ndarray
    room: int  # entries that a thread works in


NO_TILING = Tiling(np.zeros(0, np.int64), np.zeros(0, np.int64), 0)


class _TileFactor(NamedTuple):
    member: int
    new: int  # sets of axes, as bits
    parents: int
    before: int
    after: int


def plan_tiles(spec: Spec, cells: Cells, blocks: HiddenBlocks, chosen: np.ndarray) -> Tiling:
    """Programs for the steps that are wide enough, and repeat enough, to gain by one."""
    if blocks.needs[chosen, steps.MESSAGE].max() < LEAST_SIZE:
        return NO_TILING
    schedule, table = blocks.schedule, blocks.schedule.steps
    block_of = np.arange(len(blocks)).repeat(blocks.step_counts)
    counts = table[:, steps.READOUTS] - table[:, steps.MEMBERS]
    wide = (table[:, steps.SIZE] >= LEAST_SIZE) & (
        table[:, steps.SPLIT] == table[:, steps.READOUTS]
    )
    work = np.where(wide & np.isin(block_of, chosen), table[:, steps.SIZE] * 1.0 * counts, 0)
    work = np.bincount(table[:, steps.TAPE], work, len(table))
    alike: dict[tuple[Any, ...], list[int]] = {}
    described = np.empty((steps.DESCRIPTION_ROWS, max(MAX_AXES, spec.variables)), np.int64)
    for index in np.flatnonzero(work >= _LOOKED_AT * LEAST_WORK).tolist():
        step, count = table[index], counts[index]
        members = schedule.members[step[steps.MEMBERS] : step[steps.READOUTS]]
        if not count or (spec.rules.kinds[members % spec.variables] == AGE).any():
            continue
        first_row = schedule.first_rows[block_of[index]]
        axes, kept = describe_step(spec.rules, cells, schedule, index, first_row, described)
        old = int(step[steps.AFTER] - step[steps.BEFORE])
        if blocks.verb in (Verb.DECODE, Verb.SAMPLE) and kept >> old != (1 << axes - old) - 1:
            continue  # a path's entry would not tell every new status
        lengths = tuple(described[steps.LENGTH, :axes].tolist())
        reads = tuple(
            zip(*described[[steps.NEW_AXIS, steps.PARENTS], :count].tolist(), strict=True)
        )
        alike.setdefault((lengths, reads, old, kept), []).append(index)
    # Each further program has to repay more by itself.
    ranked = sorted(alike.items(), key=lambda item: -work[item[1]].sum())
    repaying = {
        shape: at
        for rank, (shape, at) in enumerate(ranked)
        if work[at].sum() >= LEAST_WORK * max(2 * (rank - _FEW_PROGRAMS), 1)
    }
    tiled = np.isin(table[:, steps.TAPE], [index for at in repaying.values() for index in at])
    if tiled.sum() < _FEW_STEPS and work[tiled].sum() < _LITTLE_WORK * LEAST_WORK:
        return NO_TILING
    program_at, room = np.full(len(table), -1), 0
    programs: list[np.ndarray] = []
    for shape, indexes in repaying.items():
        if found := _program(*shape, blocks.verb == Verb.COUNTS):
            program_at[indexes], room = sum(map(len, programs)), max(room, found[1])
            programs.append(found[0])
    return Tiling(program_at, np.concatenate(programs), room) if programs else NO_TILING


@lru_cache(32)
def _program(
    lengths: tuple[int, ...],
    members: tuple[tuple[int, int], ...],
    old: int,
    kept: int,
    counting: bool,
) -> tuple[np.ndarray, int] | None:
    """The program and the room that it needs, unless some factor leaves too small a batch."""
    most_rows = MOST_ROWS // _COUNTING_SHARE if counting else MOST_ROWS
    axes, factors = _Axes(lengths), list(_factors(members, old, kept))
    stages: list[list[_TileFactor]] = [[]]
    for factor in factors:
        longer = [*stages[-1], factor]
        if axes.batch(longer) >= WIDTH and axes.rows(longer) <= most_rows:
            stages[-1] = longer
            continue
        terms = axes.volume(_touched([factor]))
        if axes.batch([factor]) < WIDTH // 2 or terms > _MOST_TERMS:
            return None
        stages.append([factor])
    stages = [stage for stage in stages if stage]
    turned = [[f._replace(before=f.after, after=f.before) for f in s[::-1]] for s in stages[::-1]]
    forward, backward = (
        np.concatenate([[len(half)], *map(axes.written, half)]) for half in (stages, turned)
    )
    room = max(
        2 * axes.tile_size(s) + counting * (len(s) * axes.tile_size(s) + axes.sums_size(s))
        for s in stages
    )
    return np.concatenate([[1 + len(forward)], forward, backward]), room


def _factors(members: tuple[tuple[int, int], ...], old: int, kept: int) -> Iterator[_TileFactor]:
    """Each factor brings in its new axis, and sums out those that nothing later reads."""
    present = (1 << old) - 1
    for member, (axis, parents) in enumerate(members):
        new, needed = 1 << axis if axis >= 0 else 0, kept
        for _, later in members[member + 1 :]:
            needed |= later
        yield _TileFactor(member, new, parents, present, (present | new) & needed)
        present = (present | new) & needed


def _touched(stage: list[_TileFactor]) -> int:
    touched = 0
    for factor in stage:
        touched |= factor.new | factor.parents | (factor.before ^ factor.after)
    return touched


def _whole_tiles(offsets: np.ndarray) -> np.ndarray:
    """Fill the last tile with repeats of its first lane, which write what that lane writes."""
    spare = -len(offsets) % WIDTH
    return np.append(offsets, np.full(spare, offsets[-1 - (len(offsets) - 1) % WIDTH]))


class _Axes(NamedTuple):
    """Every table has its axes in order, the last fastest; a factor's new axis comes first."""

    lengths: tuple[int, ...]

    def listed(self, axes: int) -> list[int]:
        return [axis for axis in range(len(self.lengths)) if axes >> axis & 1]

    def volume(self, axes: int) -> int:
        return prod(self.lengths[axis] for axis in self.listed(axes))

    def batch(self, stage: list[_TileFactor]) -> int:
        return self.volume(stage[0].before & ~_touched(stage))

    def rows(self, stage: list[_TileFactor]) -> int:
        touched = _touched(stage)
        return max(self.volume(axes & touched) for f in stage for axes in (f.before, f.after))

    def tile_size(self, stage: list[_TileFactor]) -> int:
        """With a margin, lest rows of two tiles compete for the same lines of the cache."""
        return (self.rows(stage) + 3) * WIDTH

    def sums_size(self, stage: list[_TileFactor]) -> int:
        return WIDTH * sum(self.volume(factor.new | factor.parents) for factor in stage)

    def offsets(self, over: list[int], layout: list[int]) -> np.ndarray:
        """Where each combination of the axes `over` lies in a table, which may lack some."""
        strides, stride = {}, 1
        for axis in reversed(layout):
            strides[axis], stride = stride, stride * self.lengths[axis]
        found = np.zeros(1, np.int64)
        for axis in over:
            found = (found[:, None] + strides.get(axis, 0) * np.arange(self.lengths[axis])).ravel()
        return found

    def written(self, stage: list[_TileFactor]) -> np.ndarray:
        touched, ends = _touched(stage), (stage[0].before, stage[-1].after)
        batch = self.listed(ends[0] & ~touched)
        parts = [_whole_tiles(self.offsets(batch, self.listed(end))) for end in ends]
        parts += [self.offsets(self.listed(end & touched), self.listed(end)) for end in ends]
        sizes = list(map(len, parts[1:]))
        for member, new, parents, before, after in stage:
            before, after = before & touched, after & touched
            fan = self.listed(after & ~before)[-1:]
            groups = [axis for axis in self.listed(after) if axis not in fan]
            terms = self.listed((before | new) & ~after)
            rows, table = self.listed(after), self.listed(new) + self.listed(parents)
            firsts = WIDTH * self.offsets(groups, rows)
            reads = WIDTH * self.offsets(groups + terms, self.listed(before))
            pairs = np.stack([reads, self.offsets(groups + terms, table)], 1).reshape(
                len(firsts), -1
            )
            row_steps, entry_steps = WIDTH * self.offsets(fan, rows), self.offsets(fan, table)
            strides = row_steps[:2].sum(), entry_steps[:2].sum()
            shape = len(firsts), pairs.shape[1] // 2, len(row_steps)
            parts.append(np.array([member, *shape, *strides, self.volume(new | parents)]))
            parts.append(np.column_stack([firsts, pairs]).ravel())
        sizes += [len(stage), stage[-1].member, self.tile_size(stage), self.sums_size(stage)]
        return np.concatenate([[HEADER_WIDTH + sum(map(len, parts)), *sizes], *parts])
