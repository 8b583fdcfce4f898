"""Belief propagation over the unrolled network.

A belief is the product of the messages to its cell, which are scaled so that it sums to 1. Updating
a rule divides its old messages out, and multiplies new ones in. The logarithms of the updates'
normalisers add up to the Bethe log-likelihood.

A smaller and faster kernel is compiled where the scratch's `wide` is None, and a smaller one still
where `rules` is None too, which takes PLAIN or LOGITS rules.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels.approximate.messages import Scratch, pull_links, push_links, walk
from plait.kernels.approximate.wide import exp, log_of, over, plus, times
from plait.kernels.approximate.wiring import (
    COLUMN,
    ENDED,
    LOGITS,
    PLAIN,
    SIZE,
    TIMED,
    TIMER,
    Wiring,
    source_row,
)
from plait.kernels.jit import by_reference, helper, inline, kernel
from plait.kernels.layout import HIDDEN, LAG, VARIABLE, Cells, Rules
from plait.kernels.rules import measured_at, rule_at
from plait.threads import DONE, STOP

# Indexing by an unsigned number spares the test for a negative one.
u = np.uint64
UNREAD = 1 << 40  # a lag beyond any


class State(NamedTuple):
    """Smoothing keeps every row, and filtering a ring of the last few."""

    origins: np.ndarray  # (rows,) the first row of each row's sequence
    owned: np.ndarray  # (rows, variables) bool: the cell's rule counts
    # For filtering alone: the rows that hold evidence, and by variable the shortest lag after
    # which a child may tell of it.
    told: np.ndarray
    soonest: np.ndarray
    places: np.ndarray  # (rows, variables) where its messages start in their row, or -1
    row_places: np.ndarray  # (rows,) where that row starts
    beliefs: np.ndarray  # (kept rows, ·)
    logs: np.ndarray  # (kept rows,) each row's share of the log-likelihood
    messages: np.ndarray  # the cell's own first, then its hidden parents'; 0 before the first
    mask: int  # `row & mask` is the kept row


@kernel
def place_messages(
    wiring: Wiring,
    roles: np.ndarray,
    origins: np.ndarray,
    owned: np.ndarray,
    places: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Lay out each row's messages, and note how many numbers they take."""
    links = wiring.links
    for row in range(len(roles)):
        length = 0
        for variable in range(roles.shape[1]):
            rule, at = rule_at(variable, row, origins[row]), length
            form = wiring.forms[rule]
            ticking = form == TIMED and roles[row, wiring.timing[variable, ENDED]] == HIDDEN
            if ticking or (owned[row, variable] and form != TIMER):
                length += wiring.sizes[variable] * (roles[row, variable] == HIDDEN)
                for k in range(wiring.link_starts[rule], wiring.link_starts[rule + 1]):
                    source = source_row(row, links[k, LAG], origins[row])
                    if links[k, VARIABLE] >= 0:
                        length += links[k, SIZE] * (roles[source, links[k, VARIABLE]] == HIDDEN)
            places[row, variable] = at if length > at else -1
        lengths[row] = length


@inline
def _take_out(
    state: State, row: int, column: int, size: int, at: int, scratch: Scratch, to: int
) -> float:
    """Divide a message out of a belief. Returns the sum of what is left, before normalising."""
    total, wide = 0.0, scratch.wide
    for a in range(size):
        old = state.messages[u(at + a)]
        rest = over(state.beliefs[u(row), u(column + a)], old if old else 1.0, wide)
        scratch.cavities[u(to + a)], total = rest, plus(total, rest, wide)
    inverse = over(1.0, total, wide)
    for a in range(size):
        rest = times(scratch.cavities[u(to + a)], inverse, wide)
        scratch.cavities[u(to + a)] = state.beliefs[u(row), u(column + a)] = rest
    return total


@inline
def _put_in(
    state: State,
    row: int,
    column: int,
    size: int,
    at: int,
    scratch: Scratch,
    to: int,
    others: float,
    scale: float,
) -> bool:
    """Multiply the rule's message into a belief. Returns whether any status is still possible."""
    total, wide = 0.0, scratch.wide
    for a in range(size):
        message = scratch.outgoing[u(to + a)] = plus(scratch.outgoing[u(to + a)], others, wide)
        total = plus(total, times(state.beliefs[u(row), u(column + a)], message, wide), wide)
    if not total:
        return False
    inverse, unscale = over(1.0, total, wide), over(1.0, scale, wide)
    for a in range(size):
        rest = state.beliefs[u(row), u(column + a)]
        message = times(scratch.outgoing[u(to + a)], inverse, wide) if rest else 0.0
        state.beliefs[u(row), u(column + a)] = times(rest, message, wide)
        state.messages[u(at + a)] = times(message, unscale, wide)
    return True


@inline
def _add_measurements(cells: Cells, row: int, variable: int, size: int, scratch: Scratch) -> float:
    """Multiply them into the evidence, relative to the best possible status; return its log."""
    at, top = measured_at(cells, row, variable), -1e300
    if at < 0:
        return 0.0
    for b in range(size):
        if scratch.prior[u(b)] and scratch.evidence[u(b)]:
            top = max(top, cells.soft[u(at + b)])
    for b in range(size):
        ratio = exp(min(cells.soft[u(at + b)] - top, 0.0), scratch.wide)
        scratch.evidence[u(b)] = times(scratch.evidence[u(b)], ratio, scratch.wide)
    return top


@inline
def _open_parents(
    wiring: Wiring, cells: Cells, state: State, scratch: Scratch, row: int, rule: int, at: int
) -> tuple[float, float]:
    """Fill the slots. The product of their scales is returned as a log and a factor."""
    links, first, log, product = wiring.links, wiring.link_starts[u(rule)], 0.0, 1.0
    to = wiring.sizes[u(rule // 2)] * (cells.roles[u(row), u(rule // 2)] == HIDDEN)
    for k in range(first, wiring.link_starts[u(rule + 1)]):
        slot, parent = u(k - first), links[u(k), VARIABLE]
        source = source_row(row, links[u(k), LAG], state.origins[u(row)])
        if parent < 0 or cells.roles[u(source), u(parent)] != HIDDEN:
            scratch.status[slot] = 0 if parent < 0 else max(cells.codes[u(source), u(parent)], 0)
            continue
        width, column = len(scratch.statuses) or links[u(k), SIZE], links[u(k), COLUMN]
        scratch.status[slot], scratch.offsets[slot], scratch.widths[slot] = -1, to, width
        scratch.scales[slot] = _take_out(
            state, source & state.mask, column, width, at + to, scratch, to
        )
        product, to = times(product, scratch.scales[slot], scratch.wide), to + width
        if not 1e-50 < product < 1e50:
            log, product = log + log_of(product), 1.0
    return log, product


@inline
def _tell_parents(
    wiring: Wiring, state: State, scratch: Scratch, row: int, rule: int, at: int
) -> bool:
    """Send each hidden parent its message, with the mass of the terms that do not read it."""
    links, first, possible = wiring.links, wiring.link_starts[u(rule)], True
    for k in range(first, wiring.link_starts[u(rule + 1)]):
        slot = u(k - first)
        if scratch.status[slot] >= 0:
            continue
        to, width = scratch.offsets[slot], len(scratch.statuses) or scratch.widths[slot]
        source = source_row(row, links[u(k), LAG], state.origins[u(row)]) & state.mask
        column, others, scale = links[u(k), COLUMN], scratch.others[slot], scratch.scales[slot]
        possible &= _put_in(state, source, column, width, at + to, scratch, to, others, scale)
    return possible


@inline
def _is_barren(
    wiring: Wiring, cells: Cells, state: State, row: int, variable: int, last: int
) -> bool:
    """Whether a filter that has come to row `last` knows of the cell through its parents alone."""
    if last < 0 or row + state.soonest[u(variable)] <= last or row == state.origins[u(row)]:
        return False
    measured = measured_at(cells, row, variable) >= 0
    untimed = wiring.forms[u(2 * variable + 1)] != TIMED
    return cells.roles[u(row), u(variable)] == HIDDEN and untimed and not measured


@helper
def _update_row(
    wiring: Wiring,
    rules: Rules | None,
    theta: np.ndarray,
    cells: Cells,
    state: State,
    scratch: Scratch,
    row: int,
    forward: bool,
    last: int,
    final: bool,
    counts: np.ndarray,
) -> bool:
    """Update every rule of a row. Returns False if that proves the data impossible.

    A filter gives its `last` row. A barren cell has no message for its parents, so its belief waits
    for the `final` pass.
    """
    variables, kept, log, product, wide = (
        len(wiring.order),
        row & state.mask,
        0.0,
        1.0,
        scratch.wide,
    )
    if rules is not None:
        terms = by_reference(rules)
    for turn in range(variables):
        variable = wiring.order[u(turn if forward else variables - 1 - turn)]
        if state.places[u(row), u(variable)] < 0:
            continue
        barren = _is_barren(wiring, cells, state, row, variable, last)
        if barren and not (final and (row == last or state.soonest[u(variable)] < UNREAD)):
            continue
        at = state.row_places[u(row)] + state.places[u(row), u(variable)]
        rule = rule_at(variable, row, state.origins[u(row)])
        size, form = len(scratch.statuses) or wiring.sizes[u(variable)], wiring.forms[u(rule)]
        first, end = wiring.link_starts[u(rule)], wiring.link_starts[u(rule + 1)]
        hidden, column = cells.roles[u(row), u(variable)] == HIDDEN, wiring.columns[u(variable)]
        code = max(cells.codes[u(row), u(variable)], 0)
        own_scale = _take_out(state, kept, column, size, at, scratch, 0) if hidden else 1.0
        scales = _open_parents(wiring, cells, state, scratch, row, rule, at)

        for b in range(size):
            scratch.prior[u(b)] = 1.0 / size if form == LOGITS else 0.0
            scratch.evidence[u(b)] = scratch.cavities[u(b)] if hidden else 1.0 * (b == code)
        forced = -1 if state.owned[u(row), u(variable)] else code
        scratch.span[0], scratch.span[1] = (0, size) if hidden else (code, code + 1)
        if form == PLAIN:
            push_links(wiring.links, first, end, theta, size, scratch)
        elif rules is not None and form != LOGITS:
            walk(wiring, terms, theta, rule, forced, False, scratch, 0.0, counts, wide)
        if hidden:
            log += _add_measurements(cells, row, variable, size, scratch)
        total = 0.0
        for b in range(size):
            total = plus(total, times(scratch.prior[u(b)], scratch.evidence[u(b)], wide), wide)
        if not total:
            return False
        log += scales[0]
        if 1e-50 < total * own_scale < 1e50 and total > 0.0 and 1e-50 < product < 1e50:
            product *= scales[1] * own_scale * total
        else:
            log, product = log + np.log(product) + log_of(own_scale) + log_of(total), scales[1]

        per_count = over(1.0, total, wide) if len(counts) else 0.0
        if form == PLAIN and not barren:
            pull_links(wiring.links, first, end, theta, size, scratch, per_count, counts)
        elif rules is not None and form != LOGITS and not barren:
            walk(wiring, terms, theta, rule, forced, True, scratch, per_count, counts, wide)
        if hidden:
            for b in range(size):
                cavity = scratch.cavities[u(b)]
                measured = over(scratch.evidence[u(b)], cavity, wide) if cavity else 0.0
                scratch.outgoing[u(b)] = times(scratch.prior[u(b)], measured, wide)
            _put_in(state, kept, column, size, at, scratch, 0, 0.0, own_scale)
        if not (barren or _tell_parents(wiring, state, scratch, row, rule, at)):
            return False
    state.logs[kept] = log + np.log(product)
    return True


@kernel
def propagate(
    wiring: Wiring,
    rules: Rules | None,
    theta: np.ndarray,
    cells: Cells,
    state: State,
    scratch: Scratch,
    first: int,
    end: int,
    window: int,
    passes: int,
    counts: np.ndarray,
    step_logs: np.ndarray,
    marginals: np.ndarray,
    columns: np.ndarray,
    monitor: np.ndarray,
) -> int:
    """Work on rows `first` up to `end`; return the row that proves them impossible, or -1.

    With no `window`, make `passes` over them, forward and backward in turn. With one, filter: bring
    in a row at a time, make the passes over the last `window` rows, and report that row. A row
    without evidence has no news for those before it.
    """
    wiring, cells, state, scratch = (
        by_reference(wiring),
        by_reference(cells),
        by_reference(state),
        by_reference(scratch),
    )
    for last in range(first if window else end - 1, end):
        low, kept, before = first, last & state.mask, 0.0
        if window:
            low = max(last - window + 1, state.origins[last])
            room = len(state.messages) // len(state.logs)
            for entry in range(kept * room, (kept + 1) * room):
                state.messages[u(entry)] = 0.0
            for entry in range(state.beliefs.shape[1]):
                state.beliefs[kept, u(entry)] = 1.0
            for row in range(low, last):
                before += state.logs[row & state.mask]
        turns, reached = passes if not window or state.told[last] else 1, last if window else -1
        for turn in range(turns):
            forward, final = turn % 2 == 0, turn == turns - 1
            for step in range(last - low if window and turn == 0 else 0, last - low + 1):
                row = low + step if forward else last - step
                if not _update_row(
                    wiring,
                    rules,
                    theta,
                    cells,
                    state,
                    scratch,
                    row,
                    forward,
                    reached,
                    final,
                    counts,
                ):
                    return last if window else row
                if monitor[STOP]:
                    return -1
        monitor[DONE] += 1 if window else end - first
        if window:
            step_logs[last] = -before
            for row in range(low, last + 1):
                step_logs[last] += state.logs[row & state.mask]
            for variable in range(len(columns)):
                if columns[variable] >= 0 and cells.roles[last, variable] == HIDDEN:
                    for b in range(wiring.sizes[variable]):
                        belief = state.beliefs[kept, wiring.columns[variable] + b]
                        marginals[last, columns[variable] + b] = max(belief, 0.0)
    return -1
