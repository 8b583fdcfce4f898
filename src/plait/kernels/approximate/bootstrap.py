"""The bootstrap particle filter, which draws each cell from its rule and never revisits it.

All particles have the same holes, so a rule's terms are read once for a block of them, and the
loops over particles run in vector lanes. Variables that no hidden cell ties together are resampled
apart.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels.approximate.resampling import SOURCES, TARGETS, resample
from plait.kernels.approximate.wiring import source_row
from plait.kernels.draws import next_uniform
from plait.kernels.jit import by_reference, helper, inline, kernel
from plait.kernels.layout import (
    AGE,
    END_READ,
    FIRST_READ,
    GUARD,
    HIDDEN,
    LAG,
    SLOT,
    STRIDE,
    TABLE,
    VARIABLE,
    Cells,
    Rules,
)
from plait.kernels.lowlevel.simd import (
    LANES,
    exp,
    fma,
    larger,
    load,
    load_first,
    load_like,
    splat,
    store,
)
from plait.kernels.lowlevel.wide import transposed
from plait.kernels.rules import has_logits, measured_at, rule_at, term_weight
from plait.kernels.vectors import WIDTH, wide
from plait.threads import DONE, STOP

u = np.uint64
BLOCK = 128  # particles
FEW = 4  # rows of a table, among which it is quicker to select than to look up
_EVEN_ENOUGH = 0.5  # the effective share of particles above which a row goes on unresampled


class Crowd(NamedTuple):
    """A job, and a swarm whose size is a multiple of BLOCK."""

    rules: Rules
    theta: np.ndarray  # followed by a row of zeros, which a term reads where a guard shuts it off
    zeros: int  # where they start
    cells: Cells
    owned: np.ndarray
    origins: np.ndarray
    members: np.ndarray  # the variables, by group and then in order
    group_starts: np.ndarray
    lag: int  # the longest
    mask: int  # `row & mask` is the row's place in a ring
    statuses: np.ndarray  # (ring * variables, particles) int32
    weights: np.ndarray  # (particles,)
    moments: np.ndarray  # the weights' mean, and their mean square
    random: np.ndarray  # (1,) uint64
    grid: np.ndarray  # as in Lanes, followed by as many entries as there are particles
    early: np.ndarray  # (variables,) bool: evidence in its own row reads it
    copies: np.ndarray  # for `resample`
    table: np.ndarray  # (statuses + LANES, BLOCK): the probabilities, and then their totals
    entries: np.ndarray  # (BLOCK,) int32
    shared: np.ndarray  # (statuses,) what all particles have in common


@inline
def cell_of(crowd: Crowd, row: int, variable: int) -> np.uint64:
    """Its row of the statuses."""
    return u((row & crowd.mask) * len(crowd.rules.sizes) + variable)


@inline
def _parent(crowd: Crowd, row: int, rule: int, slot: int) -> tuple[int, int]:
    """Its row and its variable."""
    parents, k = crowd.rules.parents, u(crowd.rules.parent_starts[u(rule)] + slot)
    return source_row(row, parents[k, LAG], crowd.origins[u(row)]), parents[k, VARIABLE]


@inline
def _locate(crowd: Crowd, row: int, rule: int, term: int, entry: int, first: int) -> None:
    """Where each particle's row of the term's table starts, given `entry` for the known parents."""
    rules, entries, zeros = crowd.rules, crowd.entries, crowd.zeros
    for p in range(BLOCK):
        entries[p] = entry
    for read in range(rules.terms[term, FIRST_READ], rules.terms[term, END_READ]):
        source, parent = _parent(crowd, row, rule, rules.reads[read, SLOT])
        if crowd.cells.roles[source, parent] != HIDDEN:
            continue
        statuses, guards = crowd.statuses[cell_of(crowd, source, parent)], rules.guards
        stride, guard = rules.reads[read, STRIDE], rules.reads[read, GUARD]
        for p in range(BLOCK):
            entries[p] = min(np.int32(entries[p] + stride * statuses[u(first + p)]), zeros)
        if guard >= 0:
            for p in range(BLOCK):
                shut = 1 - np.int64(guards[u(guard + statuses[u(first + p)])])
                entries[p] = max(entries[p], shut * zeros)


@inline
def _term(theta: np.ndarray, entry: int, status: int, logits: int) -> float:
    return theta[u(entry + status)] - theta[u(entry)] if logits else theta[u(entry + status)]


@inline
def _add_rows(crowd: Crowd, weight: float, size: int) -> None:
    """Add each particle's whole row of a term's table, four particles and statuses at a time."""
    theta, entries, table, scale = crowd.theta, crowd.entries, crowd.table, splat(weight)
    for b in range(0, size, LANES):
        for p in range(0, BLOCK, LANES):
            w, x, y, z = transposed(
                load_first(theta, entries[u(p)] + b, size - b, 0.0),
                load_first(theta, entries[u(p + 1)] + b, size - b, 0.0),
                load_first(theta, entries[u(p + 2)] + b, size - b, 0.0),
                load_first(theta, entries[u(p + 3)] + b, size - b, 0.0),
            )
            at = b * BLOCK + p
            store(table, at, fma(scale, w, load(table, at)))
            store(table, at + BLOCK, fma(scale, x, load(table, at + BLOCK)))
            store(table, at + 2 * BLOCK, fma(scale, y, load(table, at + 2 * BLOCK)))
            store(table, at + 3 * BLOCK, fma(scale, z, load(table, at + 3 * BLOCK)))


@inline
def _softmax(table: np.ndarray, size: int) -> None:
    for p in range(0, BLOCK, WIDTH):
        top, total = load_like(wide(0.0), table, p), wide(0.0)
        for at in range(p + BLOCK, size * BLOCK, BLOCK):
            top = larger(top, load_like(top, table, at))
        for at in range(p, size * BLOCK, BLOCK):
            odds = exp(load_like(top, table, at) - top)
            store(table, at, odds)
            total = total + odds
        inverse = wide(1.0) / total
        for at in range(p, size * BLOCK, BLOCK):
            store(table, at, load_like(top, table, at) * inverse)


@helper
def _add_terms(crowd: Crowd, row: int, rule: int, low: int, high: int, first: int) -> None:
    """Fill the table's rows `low` up to `high`, for the block of particles from `first` on."""
    rules, theta, table, shared = crowd.rules, crowd.theta, crowd.table, crowd.shared
    cells, entries = crowd.cells, crowd.entries
    # Logits may be taken relative to the first status, which spares its row.
    logits = 1 if has_logits(rules, rule) else 0
    for b in range(low, high):
        shared[u(b)] = 0.0
        for p in range(BLOCK):
            table[u(b), p] = 0.0
    for term in range(rules.term_starts[rule], rules.term_starts[rule + 1]):
        weight = term_weight(rules, theta, term, cells.covariates[row])
        entry, ways, stride, statuses = rules.terms[term, TABLE], 1, 0, entries
        for read in range(rules.terms[term, FIRST_READ], rules.terms[term, END_READ]):
            source, parent = _parent(crowd, row, rule, rules.reads[u(read), SLOT])
            guard, code = rules.reads[u(read), GUARD], max(cells.codes[u(source), u(parent)], 0)
            if cells.roles[u(source), u(parent)] == HIDDEN:
                size = rules.sizes[u(parent)]
                ways = ways * size if min(ways, size) == 1 and guard < 0 else FEW + 1
                if size > 1:
                    stride, statuses = (
                        rules.reads[u(read), STRIDE],
                        crowd.statuses[cell_of(crowd, source, parent)],
                    )
            elif guard >= 0 and not rules.guards[guard + code]:
                weight = 0.0
            else:
                entry += rules.reads[u(read), STRIDE] * code
        if ways > FEW and weight:
            _locate(crowd, row, rule, term, entry, first)
            if high - low >= LANES:
                _add_rows(crowd, weight, high)
                continue
        for b in range(low + logits, high if weight else 0):
            value = weight * _term(theta, entry, b, logits)
            if ways == 1:
                shared[u(b)] += value
            elif ways <= FEW:
                second = weight * _term(theta, entry + stride, b, logits)
                third = weight * _term(theta, entry + stride * min(ways - 1, 2), b, logits)
                last = weight * _term(theta, entry + stride * (ways - 1), b, logits)
                for p in range(BLOCK):
                    status = statuses[u(first + p)]
                    early, late = second if status else value, last if status > 2 else third
                    table[u(b), p] += late if status > 1 else early
            elif logits:
                for p in range(BLOCK):
                    table[u(b), p] += weight * _term(theta, entries[p], b, 1)
            else:
                for p in range(BLOCK):
                    table[u(b), p] += weight * _term(theta, entries[p], b, 0)
    for b in range(low, high):
        value = shared[u(b)]
        for p in range(BLOCK):
            table[u(b), p] += value
    if logits:
        _softmax(table, high)


@inline
def _grow_older(crowd: Crowd, row: int, variable: int) -> None:
    """An age follows from the one before, and from `ended`, which is hidden with it."""
    cells, statuses, oldest = crowd.cells, crowd.statuses, crowd.rules.sizes[variable] - 1
    ends = statuses[cell_of(crowd, row, _parent(crowd, row, 2 * variable + 1, 0)[1])]
    ages, olds = (
        statuses[cell_of(crowd, row, variable)],
        statuses[cell_of(crowd, row - 1, variable)],
    )
    known = -1 if cells.roles[row - 1, variable] == HIDDEN else cells.codes[row - 1, variable]
    for p in range(len(ages)):
        ages[p] = 0 if ends[p] else min((olds[p] if known < 0 else known) + 1, oldest)


@helper(reorder=True)
def visit(
    crowd: Crowd, row: int, variable: int, weigh: bool, draw: bool, sums: np.ndarray, place: int
) -> float:
    """Weigh the particles by what is known of a cell, draw it, or both.

    Returns the log of what the weights were divided by. From any `place` on, the `sums` get
    the distributions that the cell is drawn from.
    """
    rules, cells, table, weights = crowd.rules, crowd.cells, crowd.table, crowd.weights
    rule, size = rule_at(variable, row, crowd.origins[row]), rules.sizes[variable]
    if rules.kinds[variable] == AGE and rule % 2:
        if draw:
            _grow_older(crowd, row, variable)
        return 0.0
    hidden, statuses = (
        cells.roles[row, variable] == HIDDEN,
        crowd.statuses[cell_of(crowd, row, variable)],
    )
    code, at = cells.codes[row, variable], measured_at(cells, row, variable) if hidden else -1
    low, high = (0, size) if hidden or has_logits(rules, rule) else (code, code + 1)
    totals, top, scale = table[size if hidden else code], -1e300, 1.0 / crowd.moments[0]
    for b in range(size if at >= 0 else 0):
        top = max(top, cells.soft[at + b])
    grid, points = crowd.grid, len(crowd.grid) - len(weights)
    point = next_uniform(crowd.random) * points
    start, shift, mass, squares = int(point), (point - int(point)) / points, 0.0, 0.0
    for first in range(0, len(weights), BLOCK):
        _add_terms(crowd, row, rule, low, high, first)
        if hidden:
            for p in range(BLOCK):
                totals[p] = 0.0
        for b in range(size if hidden else 0):
            likelihood = np.exp(cells.soft[at + b] - top) if at >= 0 else 1.0
            for p in range(BLOCK):
                table[u(b), p] *= likelihood
                totals[p] += table[u(b), p]
        if weigh:
            for p in range(BLOCK):
                weight = weights[u(first + p)] = weights[u(first + p)] * scale * totals[p]
                mass, squares = mass + weight, squares + weight * weight
        for b in range(size if place >= 0 else 0):
            share = 0.0
            for p in range(BLOCK):
                share += table[u(b), p] / max(totals[p], 1e-300)
            sums[place + b] += share
        if draw:
            for p in range(BLOCK):
                totals[p] *= grid[u(start + first + p)] + shift
                statuses[u(first + p)] = 0
        for b in range(1, size if draw else 0):
            for p in range(BLOCK):
                left = totals[p] = totals[p] - table[u(b - 1), p]
                taken = (left >= 0.0) & (table[u(b), p] > 0.0)
                statuses[u(first + p)] = max(statuses[u(first + p)], b * taken)
    if not weigh:
        return 0.0
    crowd.moments[0], crowd.moments[1] = mass / len(weights), squares / len(weights)
    return (top if at >= 0 else 0.0) - np.log(scale)


@inline
def _level(crowd: Crowd) -> None:
    weights = crowd.weights
    for p in range(len(weights)):
        weights[p] = 1.0
    crowd.moments[0] = crowd.moments[1] = 1.0


@helper
def _resample(crowd: Crowd, row: int, group: np.ndarray) -> float:
    """Returns the log of the mean weight."""
    count, mean, copies = len(crowd.weights), crowd.moments[0], crowd.copies
    made = resample(crowd.weights, mean * count, count, count, next_uniform(crowd.random), copies)
    for kept in range(max(row - crowd.lag, crowd.origins[row]), row + 1):
        for variable in group:
            if crowd.cells.roles[kept, variable] == HIDDEN and (
                kept < row or crowd.early[variable]
            ):
                statuses = crowd.statuses[cell_of(crowd, kept, variable)]
                for k in range(made):
                    statuses[u(copies[TARGETS, k])] = statuses[u(copies[SOURCES, k])]
    _level(crowd)
    return np.log(mean)


@inline
def _is_told(crowd: Crowd, row: int, variable: int) -> bool:
    known = crowd.cells.roles[u(row), u(variable)] != HIDDEN
    told = known or measured_at(crowd.cells, row, variable) >= 0
    return told and crowd.owned[u(row), u(variable)]


@inline
def _mark_early(crowd: Crowd, row: int, group: np.ndarray) -> None:
    rules, early = crowd.rules, crowd.early
    for variable in group:
        early[variable] = False
    for turn in range(len(group) - 1, -1, -1):
        if early[group[turn]] or _is_told(crowd, row, group[turn]):
            rule = rule_at(group[turn], row, crowd.origins[row])
            for slot in range(rules.parent_starts[rule + 1] - rules.parent_starts[rule]):
                source, parent = _parent(crowd, row, rule, slot)
                early[parent] |= source == row and crowd.cells.roles[row, parent] == HIDDEN


@helper
def _filter_row(
    crowd: Crowd, row: int, group: np.ndarray, sums: np.ndarray, places: np.ndarray, lost: float
) -> float:
    """Take in the group's evidence, and only then draw the cells that it does not read."""
    _mark_early(crowd, row, group)
    log, moments, weighed = 0.0, crowd.moments, False
    for variable in group:
        early, told = crowd.early[variable], _is_told(crowd, row, variable)
        if early and moments[0] ** 2 < _EVEN_ENOUGH * moments[1]:
            log += _resample(crowd, row, group)
        if early or told:
            log += visit(crowd, row, variable, told, early, sums, np.int64(-1))
            weighed |= told
        if not moments[0] > 1e-150:
            log += lost
            _level(crowd)
    if weighed:
        log += _resample(crowd, row, group)
    for variable in group:
        place, early = places[row, variable] if len(sums) else -1, crowd.early[variable]
        if crowd.cells.roles[row, variable] != HIDDEN:
            continue
        if not early:
            visit(crowd, row, variable, early, not early, sums, place)
            continue
        statuses = crowd.statuses[cell_of(crowd, row, variable)]
        for b in range(crowd.rules.sizes[variable] if place >= 0 else 0):
            count = 0
            for p in range(len(statuses)):
                count += statuses[p] == b
            sums[place + b] += count
    return log


@kernel
def run_bootstrap(
    crowd: Crowd,
    first: int,
    end: int,
    seeds: np.ndarray,
    lost: float,
    step_logs: np.ndarray,
    sums: np.ndarray,
    places: np.ndarray,
    monitor: np.ndarray,
) -> None:
    """Filter rows `first` up to `end`. A cell that no particle allows has the log `lost`."""
    crowd = by_reference(crowd)
    _level(crowd)
    for row in range(first, end):
        crowd.random[0] = seeds[row]
        for k in range(len(crowd.group_starts) - 1):
            if monitor[STOP]:
                return
            group = crowd.members[crowd.group_starts[k] : crowd.group_starts[k + 1]]
            step_logs[row] += _filter_row(crowd, row, group, sums, places, lost)
        monitor[DONE] += 1
