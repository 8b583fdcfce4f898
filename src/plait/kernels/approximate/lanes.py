"""Gibbs sampling of influence rules, with eight chains side by side in the lanes of a vector.

All chains have the same holes, so they take the same branches. A status is a float, and a table is
read by selecting among its entries if they are few. Each run of a site's hidden cells is redrawn as
a whole: sum backward, then draw forward. The rules must have no zeros, and read each parent once.
"""

from typing import Any, NamedTuple

import numpy as np

from plait.kernels.approximate.conditionals import CHILD_TABLE, CHILD_WEIGHT, EARLIEST
from plait.kernels.approximate.wiring import LINK_TABLE, LINK_WEIGHT, SIZE, Wiring, source_row
from plait.kernels.draws import next_uniform
from plait.kernels.jit import by_reference, helper, inline, kernel
from plait.kernels.layout import LAG, VARIABLE
from plait.kernels.lowlevel.simd import (
    LANES,
    even_lanes,
    first_lane,
    fma,
    load,
    load_like,
    odd_lanes,
    splat_lane,
    store,
    where_above,
)
from plait.kernels.lowlevel.wide import look_up
from plait.kernels.vectors import half_wide
from plait.threads import DONE, STOP

u = np.uint64
WIDTH = 2 * LANES
FEW = 5  # statuses, among which it is quicker to select than to look up
WINDOW = 512  # rows, whose scratch stays in the cache
Vector = Any


class Graph(NamedTuple):
    """What all chains share."""

    wiring: Wiring
    theta: np.ndarray
    child_starts: np.ndarray  # as in Net
    children: np.ndarray
    hidden: np.ndarray  # (variables, rows) bool
    owned: np.ndarray  # (variables, rows) bool
    starts: np.ndarray  # of the sequences
    likelihoods: np.ndarray  # of the measurements, laid out like beliefs; empty if there are none
    statuses: tuple  # as long as every variable's statuses, which unrolls the loops; or empty


class Lanes(NamedTuple):
    """The last axis of each array but the random ones has an entry for each chain."""

    statuses: np.ndarray  # (variables, rows, ·)
    random: np.ndarray  # (1,) uint64
    # An even grid over [0, 1), shuffled, and then its first entries again. A stretch of it, shifted
    # by a part of its spacing, gives each chain a uniform number for the price of one.
    grid: np.ndarray
    # By row of the run and status: the links from other sites, what children and measurements say,
    # and that times the backward variable.
    mixed: np.ndarray
    evidence: np.ndarray
    weights: np.ndarray
    scratch: np.ndarray  # (3, statuses, ·)
    spill: np.ndarray


@inline
def _get(array: np.ndarray, at: int) -> Vector:
    return load_like(half_wide(0.0), array, at * WIDTH)


@inline
def _put(array: np.ndarray, at: int, vector: Vector) -> None:
    store(array, at * WIDTH, vector)


@inline
def _total(lanes: Lanes, vector: Vector) -> float:
    _put(lanes.spill, 0, vector)
    halves = load(lanes.spill, 0) + load(lanes.spill, LANES)
    pairs = even_lanes(halves) + odd_lanes(halves)
    return first_lane(pairs + splat_lane(pairs, 2))


@inline
def _size(graph: Graph, variable: int) -> int:
    return len(graph.statuses) or graph.wiring.sizes[u(variable)]


@inline
def _status(graph: Graph, lanes: Lanes, variable: int, row: int) -> Vector:
    return _get(lanes.statuses, variable * graph.hidden.shape[1] + row)


@inline
def _select(theta: np.ndarray, at: int, stride: int, size: int, status: Vector) -> Vector:
    """θ[at + stride * status]."""
    if size > FEW:
        return look_up(theta, at, status * half_wide(1.0 * stride))
    value = half_wide(theta[u(at)])
    for a in range(1, size):
        value = where_above(status, half_wide(a - 0.5), half_wide(theta[u(at + a * stride)]), value)
    return value


@inline
def _link_entry(
    graph: Graph, lanes: Lanes, link: int, row: int, start: int, size: int, status: Vector
) -> Vector:
    """The link's share of the probability of its child's `status`."""
    links, theta = graph.wiring.links, graph.theta
    table, source = links[u(link), LINK_TABLE], source_row(row, links[u(link), LAG], start)
    parent = half_wide(0.0)
    if links[u(link), VARIABLE] >= 0:
        parent = _status(graph, lanes, links[u(link), VARIABLE], source)
    if not len(graph.statuses):
        value = look_up(theta, table, fma(parent, half_wide(1.0 * size), status))
    else:
        value = _select(theta, table, 1, size, status)
        for a in range(1, size if links[u(link), VARIABLE] >= 0 else 0):
            entry = _select(theta, table + a * size, 1, size, status)
            value = where_above(parent, half_wide(a - 0.5), entry, value)
    return value * half_wide(theta[u(links[u(link), LINK_WEIGHT])])


@inline
def _draw(lanes: Lanes, size: int, total: Vector) -> Vector:
    """From the weights in the first row of the scratch."""
    points = len(lanes.grid) - WIDTH
    place = next_uniform(lanes.random) * points
    uniform = load_like(total, lanes.grid, int(place)) + half_wide((place - int(place)) / points)
    left, status = uniform * total, half_wide(0.0)
    for b in range(1, size):
        left = left - _get(lanes.scratch, b - 1)
        possible = where_above(_get(lanes.scratch, b), half_wide(0.0), half_wide(1.0 * b), status)
        status = where_above(half_wide(0.0), left, status, possible)
    return status


@inline
def _product(
    graph: Graph, size: int, table: int, steps: Any, given: Any, at: int, out: Any, to: int
) -> None:
    """`out[to + i]` is the sum of `θ[table + i * steps[0] + j * steps[1]] * given[at + j]`.

    Many statuses go four at a time, whose sums do not wait for each other.
    """
    theta, (down, across), many = graph.theta, steps, not len(graph.statuses) and size >= 4
    for first in range(0, size if many else 0, 4):
        i = min(first, size - 4)
        w = x = y = z = half_wide(0.0)
        for j in range(size):
            value, entry = _get(given, at + j), table + i * down + j * across
            w = fma(half_wide(theta[u(entry)]), value, w)
            x = fma(half_wide(theta[u(entry + down)]), value, x)
            y = fma(half_wide(theta[u(entry + 2 * down)]), value, y)
            z = fma(half_wide(theta[u(entry + 3 * down)]), value, z)
        _put(out, to + i, w)
        _put(out, to + i + 1, x)
        _put(out, to + i + 2, y)
        _put(out, to + i + 3, z)
    for i in range(0 if many else size):
        w = half_wide(0.0)
        for j in range(size):
            w = fma(half_wide(theta[u(table + i * down + j * across)]), _get(given, at + j), w)
        _put(out, to + i, w)


@inline
def _mix_parents(
    graph: Graph, lanes: Lanes, variable: int, row: int, start: int, at: int, inside: bool
) -> None:
    """Sum the cell's links, but for the one from itself if the cell before is `inside` the run."""
    wiring, theta, size = graph.wiring, graph.theta, _size(graph, variable)
    links, rule = wiring.links, 2 * variable + (row > start)
    for b in range(size):
        _put(lanes.mixed, at + b, half_wide(0.0))
    for k in range(wiring.link_starts[u(rule)], wiring.link_starts[u(rule + 1)]):
        parent, weight = links[u(k), VARIABLE], half_wide(theta[u(links[u(k), LINK_WEIGHT])])
        if inside and parent == variable:
            continue
        if parent < 0:
            for b in range(size):
                _put(lanes.mixed, at + b, weight * half_wide(theta[u(links[u(k), LINK_TABLE] + b)]))
            continue
        status = _status(graph, lanes, parent, source_row(row, links[u(k), LAG], start))
        height = len(graph.statuses) or links[u(k), SIZE]
        for b in range(size):
            entry = _select(theta, links[u(k), LINK_TABLE] + b, size, height, status)
            _put(lanes.mixed, at + b, fma(weight, entry, _get(lanes.mixed, at + b)))


@inline
def _weigh_children(
    graph: Graph, lanes: Lanes, variable: int, row: int, start: int, end: int, at: int, last: bool
) -> None:
    """Fill the cell's evidence. Its own next cell counts only if it is the `last` of the run."""
    wiring, children, size = graph.wiring, graph.children, _size(graph, variable)
    for a in range(size):
        column = wiring.columns[u(variable)] + a
        likelihood = graph.likelihoods[u(row), u(column)] if len(graph.likelihoods) else 1.0
        _put(lanes.evidence, at + a, half_wide(likelihood))
    for k in range(graph.child_starts[u(variable)], graph.child_starts[u(variable + 1)]):
        child, lag = children[u(k), VARIABLE], children[u(k), LAG]
        later = row + (children[u(k), EARLIEST] if row == start else lag)
        while later <= row + lag and later < end and (last or child != variable):
            if graph.owned[u(child), u(later)]:
                width, status = _size(graph, child), _status(graph, lanes, child, later)
                others, rule = half_wide(0.0), 2 * child + 1
                for link in range(wiring.link_starts[u(rule)], wiring.link_starts[u(rule + 1)]):
                    if wiring.links[u(link), VARIABLE] != variable:
                        others = others + _link_entry(
                            graph, lanes, link, later, start, width, status
                        )
                weight = half_wide(graph.theta[u(children[u(k), CHILD_WEIGHT])])
                for a in range(size):
                    table = children[u(k), CHILD_TABLE] + a * width
                    factor = fma(weight, _select(graph.theta, table, 1, width, status), others)
                    _put(lanes.evidence, at + a, factor * _get(lanes.evidence, at + a))
            later += 1


@helper
def _redraw(
    graph: Graph,
    lanes: Lanes,
    variable: int,
    low: int,
    high: int,
    start: int,
    end: int,
    sums: np.ndarray,
    places: np.ndarray,
) -> None:
    """Redraw rows `low` up to `high`, and add their mean marginals to any `sums`."""
    wiring, theta, scratch, size = graph.wiring, graph.theta, lanes.scratch, _size(graph, variable)
    table, weight, one = 0, 0.0, half_wide(1.0)  # of its link from itself
    for k in range(wiring.link_starts[2 * variable + 1], wiring.link_starts[2 * variable + 2]):
        if wiring.links[k, VARIABLE] == variable:
            table, weight = wiring.links[k, LINK_TABLE], theta[wiring.links[k, LINK_WEIGHT]]
    self_weight, stride = half_wide(weight), size * (weight > 0.0)
    for b in range(size):
        _put(scratch, b, one)
    for row in range(high - 1, low - 1, -1):
        at = (row - low) * size
        _mix_parents(graph, lanes, variable, row, start, at, row > low)
        _weigh_children(graph, lanes, variable, row, start, end, at, row == high - 1)
        total, shared = half_wide(0.0), half_wide(0.0)
        for b in range(size):
            total = fma(_get(lanes.evidence, at + b), _get(scratch, b), total)
        inverse = one / total
        for b in range(size):
            evidence = _get(lanes.evidence, at + b) * inverse
            _put(lanes.evidence, at + b, evidence)
            _put(lanes.weights, at + b, evidence * _get(scratch, b))
            shared = fma(_get(lanes.mixed, at + b), _get(lanes.weights, at + b), shared)
        _product(graph, size, table, (stride, 1), lanes.weights, at, scratch, 0)
        for s in range(size):
            _put(scratch, s, fma(self_weight, _get(scratch, s), shared))

    # Scratch rows 1 and 2 hold the forward variable of the row before, and its prediction.
    status, mass, inverse = half_wide(0.0), one, one
    for row in range(low, high):
        at, total = (row - low) * size, half_wide(0.0)
        link = self_weight if row > low else half_wide(0.0)
        for b in range(size):
            entry = _select(theta, table + b, stride, size, status)
            part = fma(link, entry, _get(lanes.mixed, at + b)) * _get(lanes.weights, at + b)
            _put(scratch, b, part)
            total = total + part
        status = _draw(lanes, size, total)
        _put(lanes.statuses, variable * graph.hidden.shape[1] + row, status)
        if not len(sums):
            continue
        total = half_wide(0.0)
        if row > low:
            _product(graph, size, table, (1, stride), scratch, size, scratch, 2 * size)
        for b in range(size):
            value = _get(scratch, 2 * size + b) if row > low else half_wide(0.0)
            value = fma(self_weight, value, mass * _get(lanes.mixed, at + b))
            _put(scratch, 2 * size + b, value)
            total = fma(value, _get(lanes.weights, at + b), total)
        if row == low:  # with these scales, the total stays as it is along the run
            inverse = half_wide(1.0 / WIDTH) / total
        mass, place = half_wide(0.0), places[u(row), u(variable)]
        for b in range(size):
            value = _get(scratch, 2 * size + b)
            marginal = value * _get(lanes.weights, at + b) * inverse
            sums[u(place + b)] += _total(lanes, marginal)
            value = value * _get(lanes.evidence, at + b)
            _put(scratch, size + b, value)
            mass = mass + value


@kernel
def sweep(
    graph: Graph,
    lanes: Lanes,
    variables: np.ndarray,
    sweeps: int,
    beliefs: np.ndarray,
    sums: np.ndarray,
    places: np.ndarray,
    monitor: np.ndarray,
) -> None:
    """Redraw the variables' hidden cells `sweeps` times, after starting from any `beliefs`."""
    graph, lanes = by_reference(graph), by_reference(lanes)
    hidden, starts = graph.hidden, graph.starts
    for variable in variables:
        for row in range(len(beliefs)):
            if hidden[variable, row]:
                for b in range(_size(graph, variable)):
                    _put(
                        lanes.scratch,
                        b,
                        half_wide(beliefs[row, graph.wiring.columns[variable] + b]),
                    )
                status = _draw(lanes, _size(graph, variable), half_wide(1.0))
                _put(lanes.statuses, variable * hidden.shape[1] + row, status)
    for turn in range(sweeps * (len(starts) - 1)):
        start, end = starts[turn % (len(starts) - 1)], starts[turn % (len(starts) - 1) + 1]
        # Windows begin somewhere else each time, so that no row is always at an edge.
        low, high = start, end
        if end - start > WINDOW:
            high = start + 1 + int(next_uniform(lanes.random) * WINDOW)
        while low < end:
            for variable in variables:
                if monitor[STOP]:
                    return
                first = low
                for row in range(low, high + 1):
                    if row < high and hidden[u(variable), u(row)]:
                        continue
                    if row > first:
                        _redraw(graph, lanes, variable, first, row, start, end, sums, places)
                    first = row + 1
            low, high = high, min(high + WINDOW, end)
        monitor[DONE] += end == hidden.shape[1]


@kernel
def tally(graph: Graph, lanes: Lanes, counts: np.ndarray) -> None:
    """Add each chain's expected use of each parameter to `counts`, which is (parameters, WIDTH)."""
    graph, lanes = by_reference(graph), by_reference(lanes)
    links, link_starts, zero = graph.wiring.links, graph.wiring.link_starts, half_wide(0.0)
    for variable in range(len(graph.owned)):
        size, sequence = _size(graph, variable), 0
        for row in range(graph.owned.shape[1]):
            sequence += row == graph.starts[u(sequence + 1)]
            if not graph.owned[u(variable), u(row)]:
                continue
            start, status = graph.starts[u(sequence)], _status(graph, lanes, variable, row)
            rule, total = 2 * variable + (row > start), zero
            first, end = link_starts[u(rule)], link_starts[u(rule + 1)]
            for k in range(first, end):
                share = _link_entry(graph, lanes, k, row, start, size, status)
                _put(lanes.mixed, k - first, share)
                total = total + share
            inverse = half_wide(1.0) / total
            for k in range(first, end):
                share, parent = _get(lanes.mixed, k - first) * inverse, zero
                weight, at = links[u(k), LINK_WEIGHT], links[u(k), LINK_TABLE]
                _put(counts, weight, _get(counts, weight) + share)
                if links[u(k), VARIABLE] >= 0:
                    source = source_row(row, links[u(k), LAG], start)
                    parent = _status(graph, lanes, links[u(k), VARIABLE], source)
                entry = fma(parent, half_wide(1.0 * size), status)
                _put(lanes.spill, 0, entry)
                _put(lanes.spill, 1, share)
                for lane in range(WIDTH):
                    counts[u(at + int(lanes.spill[lane])), lane] += lanes.spill[WIDTH + lane]
