"""What a rule tells its cell (a push) and its parents (a pull), given beliefs about the parents.

A parent's message is the mass of the terms that read it, by its status, plus that of all the
others. So a rule of many terms costs their sum, never the product of its parents' sizes.
"""

from typing import Any, NamedTuple

import numpy as np

from plait.kernels.approximate.wide import Wide, over, plain, plus, times
from plait.kernels.approximate.wiring import (
    AGES,
    BEFORE_SLOT,
    BY_STATUS,
    ENDED_SLOT,
    HAZARDS,
    LINK_TABLE,
    LINK_WEIGHT,
    TIMED,
    Wiring,
)
from plait.kernels.jit import helper, inline
from plait.kernels.layout import END_READ, FIRST_READ, GUARD, SLOT, STRIDE, TABLE, WEIGHT, Rules
from plait.kernels.lowlevel.semirings import Sum
from plait.kernels.lowlevel.semirings import total as lane_sum
from plait.kernels.lowlevel.simd import (
    LANES,
    first_lane,
    fma,
    load,
    load_first,
    splat,
    splat_lane,
    splat_like,
    store,
    store_first,
)
from plait.kernels.lowlevel.wide import transposed

u = np.uint64


class Scratch(NamedTuple):
    """For one rule. A hidden parent's statuses start at its `offsets` entry."""

    status: np.ndarray  # by slot; -1 for a hidden parent
    offsets: np.ndarray  # by slot
    widths: np.ndarray  # by slot
    free: np.ndarray  # the hidden slots that the term at hand reads
    masses: np.ndarray  # by slot: the mass of its link
    others: np.ndarray  # by slot: the mass of the terms that do not read it
    scales: np.ndarray  # by slot: what its cavity was divided by
    cavities: np.ndarray  # beliefs, without this rule's last messages
    outgoing: np.ndarray  # laid out like the cavities: the rule's new messages
    prior: np.ndarray  # by own status: the push
    evidence: np.ndarray  # by own status: everything else that is known of the cell
    fresh: np.ndarray  # by own status: the push of a visit that begins now
    rows: np.ndarray  # where those of a term's table start that hidden parents may pick
    chances: np.ndarray  # of each of those
    span: np.ndarray  # the first own status that matters, and the end of them
    wide: Wide  # None if ordinary floats are enough, which they never are under a duration
    statuses: tuple  # as long as every variable's statuses, which unrolls the loops; or empty


@inline
def _span(scratch: Scratch) -> tuple[int, int]:
    few = len(scratch.statuses)
    return (0, few) if few else (scratch.span[0], scratch.span[1])


@inline
def _in_vectors(scratch: Scratch) -> bool:
    """Whether a link's whole matrix is needed, and is wide enough to fill vectors."""
    low, high = _span(scratch)
    return scratch.wide is None and high - low >= 2 * LANES


@inline
def _four_rows(theta: np.ndarray, table: int, size: int, a: int, rows: int, b: int) -> Any:
    """From column `b` on, with zeros beyond the matrix's width and its last row beyond its end."""
    last, at = rows - 1, table + b
    return (
        load_first(theta, at + a * size, size - b, 0.0),
        load_first(theta, at + min(a + 1, last) * size, size - b, 0.0),
        load_first(theta, at + min(a + 2, last) * size, size - b, 0.0),
        load_first(theta, at + min(a + 3, last) * size, size - b, 0.0),
    )


@helper
def _push_matrix(
    theta: np.ndarray, table: int, size: int, weight: float, slot: int, scratch: Scratch
) -> None:
    rows, at = scratch.widths[slot], scratch.offsets[slot]
    for a in range(0, rows, LANES):
        shares = splat(weight) * load_first(scratch.cavities, at + a, rows - a, 0.0)
        p, q = splat_lane(shares, 0), splat_lane(shares, 1)
        r, s = splat_lane(shares, 2), splat_lane(shares, 3)
        for b in range(0, size, LANES):
            w, x, y, z = _four_rows(theta, table, size, a, rows, b)
            part = fma(p, w, fma(q, x, fma(r, y, s * z)))
            store(scratch.prior, b, load(scratch.prior, b) + part)


@helper
def _weigh_matrix(theta: np.ndarray, table: int, size: int, slot: int, scratch: Scratch) -> None:
    """Each row times the evidence, into the slot's place in `outgoing`."""
    rows, at = scratch.widths[slot], scratch.offsets[slot]
    for a in range(0, rows, LANES):
        first, last = table + a * size, table + (rows - 1) * size
        starts = (
            first,
            min(first + size, last),
            min(first + 2 * size, last),
            min(first + 3 * size, last),
        )
        values = _weigh_four(theta, starts, scratch.evidence, 0, size)
        store_first(scratch.outgoing, at + a, rows - a, values)


@inline
def push_links(
    links: np.ndarray, first: int, end: int, theta: np.ndarray, size: int, scratch: Scratch
) -> None:
    wide, prior, (low, high) = scratch.wide, scratch.prior, _span(scratch)
    for k in range(first, end):
        slot, table = u(k - first), links[u(k), LINK_TABLE]
        weight, status = theta[u(links[u(k), LINK_WEIGHT])], scratch.status[slot]
        if status >= 0:
            for b in range(low, high):
                part = times(weight, theta[u(table + status * size + b)], wide)
                prior[u(b)] = plus(prior[u(b)], part, wide)
            continue
        if _in_vectors(scratch):
            _push_matrix(theta, table, size, weight, slot, scratch)
            continue
        for a in range(len(scratch.statuses) or scratch.widths[slot]):
            share = times(weight, scratch.cavities[u(scratch.offsets[slot] + a)], wide)
            for b in range(low, high):
                part = times(theta[u(table + a * size + b)], share, wide)
                prior[u(b)] = plus(prior[u(b)], part, wide)


@inline
def pull_links(
    links: np.ndarray,
    first: int,
    end: int,
    theta: np.ndarray,
    size: int,
    scratch: Scratch,
    per_count: float,
    counts: np.ndarray,
) -> None:
    wide, before, after, (low, high) = scratch.wide, 0.0, 0.0, _span(scratch)
    for k in range(first, end):
        slot, table = u(k - first), links[u(k), LINK_TABLE]
        weight, status = theta[u(links[u(k), LINK_WEIGHT])], scratch.status[slot]
        mass, to, weighed = 0.0, scratch.offsets[slot], status < 0 and _in_vectors(scratch)
        if weighed:
            _weigh_matrix(theta, table, size, slot, scratch)
        for a in range((len(scratch.statuses) or scratch.widths[slot]) if status < 0 else 1):
            at = table + (a if status < 0 else status) * size
            cavity = scratch.cavities[u(to + a)] if status < 0 else 1.0
            if weighed:
                value = scratch.outgoing[u(to + a)]
            else:
                value = _weigh_row(theta, at, scratch.evidence, low, high, wide)
            if per_count:
                share = times(times(weight, cavity, wide), per_count, wide)
                for b in range(low, high):
                    part = times(theta[u(at + b)], scratch.evidence[u(b)], wide)
                    counts[u(at + b)] += plain(times(part, share, wide), wide)
            value = times(weight, value, wide)
            mass = plus(mass, times(cavity, value, wide), wide)
            if status < 0:
                scratch.outgoing[u(to + a)] = value
        if per_count:
            counts[u(links[u(k), LINK_WEIGHT])] += plain(times(mass, per_count, wide), wide)
        scratch.masses[slot], scratch.others[slot], before = mass, before, plus(before, mass, wide)
    # Subtracting a link's mass from the total would lose the others' to rounding.
    for k in range(end - first - 1, -1, -1):
        scratch.others[u(k)] = plus(scratch.others[u(k)], after, wide)
        after = plus(after, scratch.masses[u(k)], wide)


@inline
def _product(a: float, b: float) -> float:
    return times(a, b, True)


@helper
def _add_product(array: np.ndarray, at: int, a: float, b: float) -> None:
    array[u(at)] = plus(array[u(at)], times(a, b, True), True)


@inline
def _credit_unread(rules: Rules, rule: int, scratch: Scratch, mass: float, scale: float) -> None:
    """Add a term's mass for the hidden parents that it does not read, which have no status."""
    for slot in range(rules.parent_starts[rule + 1] - rules.parent_starts[rule]):
        if scratch.status[u(slot)] < 0:
            part = times(mass, scale, scratch.wide)
            scratch.others[u(slot)] = plus(scratch.others[u(slot)], part, scratch.wide)


@inline
def _list_rows(rules: Rules, theta: np.ndarray, term: int, scratch: Scratch) -> tuple[int, int]:
    """List the rows of a term's table that its hidden parents may pick, each with its chance.

    Returns the numbers of those parents and of rows. The parent that is read last runs fastest.
    """
    reads, status, wide = rules.reads, scratch.status, scratch.wide
    rows, chances, free = scratch.rows, scratch.chances, scratch.free
    first, end = rules.terms[term, FIRST_READ], rules.terms[term, END_READ]
    rows[0], chances[0] = rules.terms[term, TABLE], theta[rules.terms[term, WEIGHT]]
    hidden, count = 0, 1
    for read in range(first, end):
        code, guard = status[reads[read, SLOT]], reads[read, GUARD]
        rows[0] += reads[read, STRIDE] * max(code, 0)
        if min(code, guard) >= 0 and not rules.guards[guard + code]:
            return 0, 0
    for read in range(end - 1, first - 1, -1):
        slot = reads[read, SLOT]
        if status[slot] >= 0:
            continue
        status[slot], free[hidden], hidden = 0, slot, hidden + 1
        for a in range(scratch.widths[slot] - 1, -1, -1):
            chance, shift = scratch.cavities[scratch.offsets[slot] + a], 0
            for again in range(first, read + 1):
                if reads[again, SLOT] == slot:
                    shift += a * reads[again, STRIDE]
                    if reads[again, GUARD] >= 0 and not rules.guards[reads[again, GUARD] + a]:
                        chance = 0.0
            for row in range(count):
                rows[u(a * count + row)] = rows[u(row)] + shift
                chances[u(a * count + row)] = times(chances[u(row)], chance, wide)
        count *= scratch.widths[slot]
    return hidden, count


@inline
def _push_rows(
    theta: np.ndarray, count: int, scale: float, vector: np.ndarray, scratch: Scratch, wide: Wide
) -> None:
    rows, chances, (low, high) = scratch.rows, scratch.chances, _span(scratch)
    if wide is not None:
        for row in range(count):
            weight = times(chances[u(row)], scale, wide)
            for b in range(low, high if weight else 0):
                _add_product(vector, b, weight, theta[u(rows[u(row)] + b)])
        return
    for b in range(low, high, 2 * LANES):
        near = far = other_near = other_far = splat(0.0)
        for row in range(count):  # two pairs of sums take turns
            weight, at = splat_like(near, chances, row), rows[u(row)] + b
            near, other_near = fma(weight, load_first(theta, at, high - b, 0.0), other_near), near
            if high - b > LANES:
                more = load_first(theta, at + LANES, high - b - LANES, 0.0)
                far, other_far = fma(weight, more, other_far), far
        store(vector, b, fma(splat(scale), near + other_near, load(vector, b)))
        store(vector, b + LANES, fma(splat(scale), far + other_far, load(vector, b + LANES)))


@inline
def _weigh_row(
    theta: np.ndarray, at: int, vector: np.ndarray, low: int, high: int, wide: Wide
) -> float:
    value = 0.0
    for b in range(low, high):
        value = plus(value, times(theta[u(at + b)], vector[u(b)], wide), wide)
    return value


@inline
def _weigh_four(theta: np.ndarray, starts: Any, vector: np.ndarray, low: int, high: int) -> Any:
    """As `_weigh_row`, for four rows in the lanes of a vector."""
    p = q = r = s = splat(0.0)
    for b in range(low, high, LANES):
        told = load_first(vector, b, high - b, 0.0)
        p = fma(told, load_first(theta, starts[0] + b, high - b, 0.0), p)
        q = fma(told, load_first(theta, starts[1] + b, high - b, 0.0), q)
        r = fma(told, load_first(theta, starts[2] + b, high - b, 0.0), r)
        s = fma(told, load_first(theta, starts[3] + b, high - b, 0.0), s)
    p, q, r, s = transposed(p, q, r, s)
    return (p + q) + (r + s)


@inline
def _fold_rows(chances: np.ndarray, first: int, count: int, wide: Wide) -> float:
    """Add these to the first `count`, unless they are those. Returns their sum."""
    fours, sums = count & -LANES if wide is None else 0, splat(0.0)
    for row in range(0, fours, LANES):
        some = load(chances, first + row)
        sums = sums + some
        if first:
            store(chances, row, load(chances, row) + some)
    mass = first_lane(lane_sum(Sum(), sums))
    for row in range(fours, count):
        mass = plus(mass, chances[u(first + row)], wide)
        if first:
            chances[u(row)] = plus(chances[u(row)], chances[u(first + row)], wide)
    return mass


@inline
def _pull_rows(
    theta: np.ndarray,
    hidden: int,
    count: int,
    scale: float,
    vector: np.ndarray,
    scratch: Scratch,
    per_count: float,
    counts: np.ndarray,
) -> float:
    """Weigh the rows by the evidence, and sum one parent out at a time. Returns their mass."""
    rows, chances, wide = scratch.rows, scratch.chances, scratch.wide
    low, high = _span(scratch)
    fours = count & -LANES if wide is None and not per_count else 0
    for row in range(0, fours, LANES):
        starts = rows[u(row)], rows[u(row + 1)], rows[u(row + 2)], rows[u(row + 3)]
        store(chances, row, load(chances, row) * _weigh_four(theta, starts, vector, low, high))
    for row in range(fours, count):
        at, chance = rows[u(row)], chances[u(row)]
        for b in range(low, high if per_count and chance else 0):
            part = times(times(theta[u(at + b)], vector[u(b)], wide), chance, wide)
            counts[u(at + b)] += plain(times(part, per_count, wide), wide)
        if chance:
            chances[u(row)] = times(chance, _weigh_row(theta, at, vector, low, high, wide), wide)
    for k in range(hidden - 1, -1, -1):
        to, width = scratch.offsets[scratch.free[k]], scratch.widths[scratch.free[k]]
        count //= width
        for a in range(width):
            mass = _fold_rows(chances, a * count, count, wide)
            if mass:
                part = times(over(mass, scratch.cavities[to + a], wide), scale, wide)
                scratch.outgoing[to + a] = plus(scratch.outgoing[to + a], part, wide)
    return chances[0] if count else 0.0


@helper
def _walk_terms(
    rules: Rules,
    theta: np.ndarray,
    rule: int,
    scale: float,
    pulling: bool,
    scratch: Scratch,
    vector: np.ndarray,
    per_count: float,
    counts: np.ndarray,
) -> float:
    """Add `scale` times the push to `vector` or, when pulling, take `vector` as the evidence.

    A pull adds to `scratch.outgoing`, and to `counts` unless `per_count` is 0. It returns the mass
    before scaling.
    """
    wide, total = scratch.wide, 0.0
    per_count = times(scale, per_count, wide)
    for term in range(rules.term_starts[rule], rules.term_starts[rule + 1]):
        hidden, count = _list_rows(rules, theta, term, scratch)
        if pulling:
            mass = _pull_rows(theta, hidden, count, scale, vector, scratch, per_count, counts)
            total = plus(total, mass, wide)
            _credit_unread(rules, rule, scratch, mass, scale)
            if per_count:
                counts[rules.terms[term, WEIGHT]] += plain(times(mass, per_count, wide), wide)
        else:
            _push_rows(theta, count, scale, vector, scratch, wide)
        for k in range(hidden):
            scratch.status[scratch.free[k]] = -1
    return total


@inline
def _visit_now(scratch: Scratch, now: int, entry: int) -> float:
    return scratch.cavities[scratch.offsets[now] + entry] if scratch.status[now] < 0 else 1.0


@helper
def _walk_visits(
    rules: Rules,
    theta: np.ndarray,
    rule: int,
    timing: np.ndarray,
    forced: int,
    pulling: bool,
    scratch: Scratch,
    per_count: float,
    counts: np.ndarray,
) -> None:
    """Push or pull a timed site, whose visit either grows older or ends and lets the rule pick.

    `forced` is its status if its rule is ignored, else -1.
    """
    size, ages, unruled = rules.sizes[rule // 2], timing[AGES], 0.0
    before = rules.parent_starts[rule + 1] - rules.parent_starts[rule]
    now, after_first = before + 1, scratch.status[before] < 0
    for b in range(size):
        begun = _visit_now(scratch, now, b * ages)
        if pulling and scratch.status[now] < 0:
            scratch.outgoing[scratch.offsets[now] + b * ages] = _product(
                scratch.fresh[b], scratch.evidence[b]
            )
        scratch.fresh[b] = _product(scratch.evidence[b], begun) if pulling else 0.0
    for s in range(size if after_first else 1):
        ending = 1.0
        at, hazards = scratch.offsets[before] + s * ages, timing[HAZARDS] + s * timing[BY_STATUS]
        if after_first:
            scratch.status[timing[ENDED_SLOT]], scratch.status[timing[BEFORE_SLOT]], ending = (
                1,
                s,
                0.0,
            )
            for age in range(ages):
                part = _product(scratch.cavities[at + age], theta[hazards + 2 * age + 1])
                ending = plus(ending, part, True)
        picked = 0.0
        if forced >= 0 and pulling:
            picked = scratch.fresh[forced]
            unruled = plus(unruled, _product(picked, ending), True)
        elif forced >= 0:
            _add_product(scratch.fresh, forced, ending, 1.0)
        elif ending:
            picked = _walk_terms(
                rules, theta, rule, ending, pulling, scratch, scratch.fresh, per_count, counts
            )
        b = s if forced < 0 else forced
        for age in range(ages if after_first else 0):
            cavity, older = scratch.cavities[at + age], b * ages + age + 1
            going_on = theta[hazards + 2 * age] if age + 1 < ages else 0.0
            kept = _product(going_on, _visit_now(scratch, now, older)) if going_on else 0.0
            if not pulling:
                _add_product(scratch.prior, b, cavity, kept)
                continue
            kept = _product(kept, scratch.evidence[b])
            ended = _product(theta[hazards + 2 * age + 1], picked)
            scratch.outgoing[at + age] = plus(kept, ended, True)
            unruled = plus(unruled, _product(cavity, kept), True)
            if going_on and scratch.status[now] < 0:
                entry = scratch.offsets[now] + older
                _add_product(
                    scratch.outgoing, entry, _product(cavity, going_on), scratch.evidence[b]
                )
            if per_count:
                share = _product(cavity, per_count)
                counts[hazards + 2 * age] += plain(_product(kept, share), True)
                counts[hazards + 2 * age + 1] += plain(_product(ended, share), True)
    if pulling:
        _credit_unread(rules, rule, scratch, unruled, 1.0)
    else:
        for b in range(size):
            _add_product(scratch.prior, b, scratch.fresh[b], _visit_now(scratch, now, b * ages))


@helper
def walk(
    wiring: Wiring,
    rules: Rules,
    theta: np.ndarray,
    rule: int,
    forced: int,
    pulling: bool,
    scratch: Scratch,
    per_count: float,
    counts: np.ndarray,
    wide: Wide,
) -> None:
    """Push or pull a rule that is not plain."""
    for slot in range(wiring.link_starts[rule + 1] - wiring.link_starts[rule]):
        scratch.others[slot] = 0.0
        for a in range(scratch.widths[slot] if scratch.status[slot] < 0 else 0):
            scratch.outgoing[scratch.offsets[slot] + a] = 0.0
    if wide is not None and wiring.forms[rule] == TIMED:
        timing = wiring.timing[rule // 2]
        _walk_visits(rules, theta, rule, timing, forced, pulling, scratch, per_count, counts)
    else:
        vector = scratch.evidence if pulling else scratch.prior
        _walk_terms(rules, theta, rule, 1.0, pulling, scratch, vector, per_count, counts)
