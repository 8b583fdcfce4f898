"""One cell given all the others: what Gibbs sampling, decoding and the particle filter share.

A child is weighed in one of three ways: an influence rule from its kept probability, of which one
term changes; a logistic rule from its kept odds; and any other by working its rule out afresh.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels.approximate.odds import (
    AT,
    LOW,
    RUN_LAG,
    Fans,
    is_tall,
    mark_status,
    odds_ratio,
    read_odds,
    shift_odds,
    tall_place,
)
from plait.kernels.approximate.tall_odds import tall_ratios
from plait.kernels.approximate.wide import Wide, exp, log_of, over, plain, plus, times
from plait.kernels.approximate.wiring import LINK_TABLE, LINK_WEIGHT, PLAIN, Wiring, source_row
from plait.kernels.draws import next_uniform, pick
from plait.kernels.jit import helper, inline, shared
from plait.kernels.layout import HIDDEN, LAG, VARIABLE, Cells, Rules
from plait.kernels.lowlevel.semirings import Sum
from plait.kernels.lowlevel.semirings import total as lane_sum
from plait.kernels.lowlevel.simd import (
    LANES,
    first_lane,
    lane_max,
    larger,
    load,
    load_first,
    smaller,
    splat,
    store,
    where_above,
)
from plait.kernels.lowlevel.simd import exp as lane_exp
from plait.kernels.rules import distribution, measured_at, rule_at

u = np.uint64

# Columns of Net.children, after VARIABLE and LAG. A cell at step 0 is read from EARLIEST steps on.
# The table is AFRESH or BY_ODDS unless the child's rule is PLAIN.
EARLIEST, CHILD_TABLE, CHILD_WEIGHT = 2, 3, 4
AFRESH, BY_ODDS = -1, -2
_LEAST = 1e-100  # annealing takes no possible status below this
_MANY = 6  # statuses, from which they are worked in vectors. Scratch has room past their end.
_UNSCALED = 3  # ratios of 1e±40 at most, after which weights are brought back into range
_CANCELLED = 1e-9  # a difference of probabilities that is smaller than this is mostly rounding


class Net(NamedTuple):
    """What all chains share."""

    rules: Rules
    wiring: Wiring
    fans: Fans
    theta: np.ndarray
    child_starts: np.ndarray  # (variables + 1,)
    odds_starts: np.ndarray  # (variables,) where the BY_ODDS children, which come last, start
    children: np.ndarray  # (·, 5) int32
    longest_lag: int
    cells: Cells
    owned: np.ndarray  # (rows, variables) bool
    origins: np.ndarray  # (rows,) the first row of each row's sequence
    binary: tuple  # a pair if every variable has two statuses, which unrolls the loops; else empty
    wide: Wide  # None if ordinary floats are enough for the weights of statuses


class GibbsChain(NamedTuple):
    """One path, or a ring of its last rows."""

    statuses: np.ndarray  # (·, variables) int32, by `row & mask`; -1 where there is none yet
    # By `row & kept_mask`. An entry is negative where the cell's rule does not count (yet), and is
    # otherwise, under a PLAIN rule, the probability of the cell's status.
    probabilities: np.ndarray
    odds: np.ndarray
    mask: int
    kept_mask: int
    random: np.ndarray  # (1,) uint64
    weights: np.ndarray  # scratch, by status
    spare: np.ndarray  # scratch, by status
    prior: np.ndarray  # scratch, by status
    room: np.ndarray  # scratch, by status
    slots: np.ndarray  # scratch, by slot


class Tempering(NamedTuple):
    """Probabilities are raised to `power`, and zeros become `leak`."""

    power: float
    leak: float
    greedy: bool  # take the best status and draw none


@inline
def size_of(net: Net, variable: int) -> int:
    return len(net.binary) or net.wiring.sizes[u(variable)]


@shared
def _raised(probability: float, power: float) -> float:
    """Out of the compiler's sight, which would take the power even where it is 1 and not used."""
    return max(probability**power, _LEAST)


@inline
def tempered(probability: float, tempering: Tempering) -> float:
    if not probability > 0.0:
        return tempering.leak
    return probability if tempering.power == 1.0 else _raised(probability, tempering.power)


@inline
def choose(weights: np.ndarray, size: int, random: np.ndarray, greedy: bool) -> int:
    """From weights that sum to 1. A tiny one is negative, and so is never taken."""
    if not greedy:
        return pick(weights, size, next_uniform(random))
    best = 0
    for b in range(1, size):
        best = b if weights[u(b)] > weights[u(best)] else best
    return best


@inline
def normalise(weights: np.ndarray, size: int, wide: Wide) -> float:
    """Make them sum to 1, unless all are 0; return their former sum."""
    if wide is None and size >= _MANY:
        sums = splat(0.0)
        for b in range(0, size, LANES):
            sums = sums + load_first(weights, b, size - b, 0.0)
        total = first_lane(lane_sum(Sum(), sums))
        scale = splat(1.0 / total if total else 0.0)
        for b in range(0, size, LANES):
            store(weights, b, load_first(weights, b, size - b, 0.0) * scale)
        return total
    total = 0.0
    for b in range(size):
        total = plus(total, weights[u(b)], wide)
    inverse = over(1.0, total, wide) if total else 0.0
    for b in range(size):
        weights[u(b)] = times(weights[u(b)], inverse, wide)
    return total


@inline
def _in_vectors(size: int, tempering: Tempering, wide: Wide) -> bool:
    return wide is None and size >= _MANY and tempering.power == 1.0


@inline
def _multiply(
    net: Net, weights: np.ndarray, factors: np.ndarray, size: int, tempering: Tempering
) -> None:
    """By factors that are not zero."""
    if _in_vectors(size, tempering, net.wide):
        for b in range(0, size, LANES):
            store(weights, b, load(weights, b) * load(factors, b))
        return
    for b in range(size):
        weights[u(b)] = times(weights[u(b)], tempered(factors[u(b)], tempering), net.wide)


@inline
def link_row(net: Net, chain: GibbsChain, row: int, link: int, size: int) -> int:
    """Where, in θ, the link's matrix has the row for its parent's present status."""
    links = net.wiring.links
    if links[u(link), VARIABLE] < 0:
        return links[u(link), LINK_TABLE]
    source = source_row(row, links[u(link), LAG], net.origins[u(row)]) & chain.mask
    return (
        links[u(link), LINK_TABLE] + size * chain.statuses[u(source), u(links[u(link), VARIABLE])]
    )


@helper
def work_out(net: Net, chain: GibbsChain, row: int, variable: int) -> None:
    """Leave the rule's probabilities in `chain.spare`, and its parents' statuses in the slots."""
    rules, start = net.rules, net.origins[row]
    rule = rule_at(variable, row, start)
    first = rules.parent_starts[rule]
    for k in range(first, rules.parent_starts[rule + 1]):
        source = source_row(row, rules.parents[k, LAG], start) & chain.mask
        chain.slots[k - first] = chain.statuses[source, rules.parents[k, VARIABLE]]
    distribution(rules, net.theta, rule, chain.slots, net.cells.covariates[row], chain.spare)


@inline
def own_probabilities(net: Net, chain: GibbsChain, row: int, variable: int) -> None:
    """Leave the rule's probabilities in `chain.spare`, by the quickest way."""
    wiring, start = net.wiring, net.origins[u(row)]
    rule, size = rule_at(variable, row, start), size_of(net, variable)
    if net.fans.covered[u(variable)] and row > start:
        read_odds(net.fans, variable, size, chain.odds, row & chain.kept_mask, chain.spare)
    elif wiring.forms[u(rule)] == PLAIN:
        for b in range(size):
            total = 0.0
            for k in range(wiring.link_starts[u(rule)], wiring.link_starts[u(rule + 1)]):
                weight = net.theta[u(wiring.links[u(k), LINK_WEIGHT])]
                total += weight * net.theta[u(link_row(net, chain, row, k, size) + b)]
            chain.spare[u(b)] = total
    else:
        work_out(net, chain, row, variable)


@inline
def weigh_measurements(
    net: Net, chain: GibbsChain, row: int, variable: int, tempering: Tempering
) -> float:
    """Multiply them into the weights, relative to the best possible status; return its log."""
    cells, size = net.cells, size_of(net, variable)
    at, top = measured_at(cells, row, variable), -1e300
    if at < 0:
        return 0.0
    if _in_vectors(size, tempering, net.wide):
        tops = splat(top)
        for b in range(0, size, LANES):
            logs = larger(load_first(cells.soft, at + b, size - b, top), tops)
            tops = where_above(load(chain.weights, b), splat(0.0), logs, tops)
        top = lane_max(tops)
        for b in range(0, size, LANES):
            logs = load_first(cells.soft, at + b, size - b, 0.0)
            ratios = lane_exp(smaller(logs - splat(top), splat(0.0)))
            ratios = where_above(logs, splat(-np.inf), ratios, splat(tempering.leak))
            store(chain.weights, b, load(chain.weights, b) * ratios)
        return top
    for b in range(size):
        top = max(top, cells.soft[at + b]) if chain.weights[b] else top
    for b in range(size):
        log = cells.soft[at + b]
        ratio = (
            exp(tempering.power * min(log - top, 0.0), net.wide)
            if log > -np.inf
            else tempering.leak
        )
        chain.weights[b] = times(chain.weights[b], ratio, net.wide)
    return top


@helper
def _weigh_afresh(
    net: Net,
    chain: GibbsChain,
    row: int,
    variable: int,
    child_row: int,
    child: int,
    tempering: Tempering,
) -> None:
    present = chain.statuses[row & chain.mask, variable]
    for a in range(size_of(net, variable)):
        chain.statuses[row & chain.mask, variable] = a
        work_out(net, chain, child_row, child)
        factor = tempered(chain.spare[chain.statuses[child_row & chain.mask, child]], tempering)
        chain.weights[a] = times(chain.weights[a], factor, net.wide)
    chain.statuses[row & chain.mask, variable] = present


@inline
def weigh_children(
    net: Net, chain: GibbsChain, row: int, end: int, variable: int, twin: int, tempering: Tempering
) -> None:
    """Multiply the weights by the probability of the cell's children in the rows before `end`.

    A `twin` other than -1 is left out in the next row, and so is the variable itself.
    """
    children, theta, weights = net.children, net.theta, chain.weights
    size, present = size_of(net, variable), chain.statuses[u(row & chain.mask), u(variable)]
    at_first = row == net.origins[u(row)]
    aliased = at_first and net.longest_lag > 1  # one child may read the cell through two links
    last = net.child_starts[u(variable + 1)] if at_first else net.odds_starts[u(variable)]
    for k in range(net.child_starts[u(variable)], last):
        child, lag = children[u(k), VARIABLE], children[u(k), LAG]
        table = AFRESH if aliased or (at_first and lag == 0) else children[u(k), CHILD_TABLE]
        if table == BY_ODDS:
            continue
        for later in range(row + (children[u(k), EARLIEST] if at_first else lag), row + lag + 1):
            if later >= end or (twin >= 0 and later == row + 1 and child in (variable, twin)):
                continue
            others = chain.probabilities[u(later & chain.kept_mask), u(child)]
            if others < 0.0:
                continue
            at, width = table + chain.statuses[u(later & chain.mask), u(child)], size_of(net, child)
            weight = theta[u(children[u(k), CHILD_WEIGHT])]
            others = others - weight * theta[u(at + present * width)] if table >= 0 else 0.0
            if others > _CANCELLED and tempering.power == 1.0:
                top = 0.0
                for a in range(size):
                    factor = others + weight * theta[u(at + a * width)]
                    weights[u(a)] = times(weights[u(a)], factor, net.wide)
                    top += weights[u(a)]
                if top > 1e-20:
                    continue
            elif others > _CANCELLED:
                for a in range(size):
                    factor = tempered(others + weight * theta[u(at + a * width)], tempering)
                    weights[u(a)] = times(weights[u(a)], factor, net.wide)
            else:
                _weigh_afresh(net, chain, row, variable, later, child, tempering)
            normalise(weights, size, net.wide)
    fans, pending = net.fans, 0
    for run in range(fans.run_starts[u(variable)], fans.run_starts[u(variable + 1)]):
        later = row + fans.runs[run, RUN_LAG]
        if later >= end or aliased:
            continue
        kept = later & chain.kept_mask
        if not is_tall(fans):
            for a in range(size):
                if a != present:
                    ratio = odds_ratio(fans, run, present, a, chain.odds, kept)
                    weights[u(a)] = times(weights[u(a)], tempered(ratio, tempering), net.wide)
        else:
            child, table = fans.runs[u(run), LOW], fans.runs[u(run), AT]
            if chain.probabilities[u(kept), u(child)] < 0.0 or (at_first and later == row):
                continue
            status = size_of(net, child), chain.statuses[u(later & chain.mask), u(child)]
            at, ratios = tall_place(fans, child, chain.odds, kept), chain.spare
            tall_ratios(fans, table, (size, present), status, chain.odds, at, chain.room, ratios)
            _multiply(net, weights, ratios, size, tempering)
            pending += 1
            if pending % _UNSCALED:
                continue
        normalise(weights, size, net.wide)


@inline
def count_rule(net: Net, chain: GibbsChain, row: int, variable: int, probability: float) -> None:
    """From now on the cell's rule counts, with this probability; at -1 it does not."""
    chain.probabilities[u(row & chain.kept_mask), u(variable)] = probability
    if net.fans.covered[u(variable)] and row > net.origins[u(row)]:
        status = chain.statuses[u(row & chain.mask), u(variable)] if probability >= 0.0 else -1
        mark_status(net.fans, variable, status, chain.odds, row & chain.kept_mask)


@inline
def set_status(
    net: Net, chain: GibbsChain, row: int, end: int, variable: int, status: int, probability: float
) -> None:
    """Give the cell a status, which has `probability` under its rule, and tell its children."""
    children, theta, fans = net.children, net.theta, net.fans
    old, at_first = chain.statuses[u(row & chain.mask), u(variable)], row == net.origins[u(row)]
    chain.statuses[u(row & chain.mask), u(variable)] = status
    count_rule(net, chain, row, variable, probability)
    if old == status:
        return
    for k in range(net.child_starts[u(variable)], net.odds_starts[u(variable)]):
        child, lag, table = (
            children[u(k), VARIABLE],
            children[u(k), LAG],
            children[u(k), CHILD_TABLE],
        )
        if table < 0 or old < 0:
            continue
        for later in range(row + (1 if at_first else lag), min(row + lag + 1, end)):
            kept = u(later & chain.kept_mask)
            if chain.probabilities[kept, u(child)] >= 0.0:
                at = table + chain.statuses[u(later & chain.mask), u(child)]
                width = size_of(net, child)
                change = theta[u(at + status * width)] - theta[u(at + old * width)]
                change *= theta[u(children[u(k), CHILD_WEIGHT])]
                chain.probabilities[kept, u(child)] = max(
                    chain.probabilities[kept, u(child)] + change, 0.0
                )
    for run in range(fans.run_starts[u(variable)], fans.run_starts[u(variable + 1)]):
        lag = fans.runs[run, RUN_LAG]
        for later in range(row + (1 if at_first else lag), min(row + lag + 1, end)):
            shift_odds(fans, run, old, status, chain.odds, later & chain.kept_mask)


@inline
def multiply_parents(net: Net, chain: GibbsChain, row: int, hidden: bool) -> None:
    """Bring the row's known parents, or else its hidden ones of earlier rows, into its odds."""
    fans, start = net.fans, net.origins[row]
    for parent in range(len(net.odds_starts) if row > start and len(fans.runs) else 0):
        for run in range(fans.run_starts[u(parent)], fans.run_starts[u(parent + 1)]):
            source = source_row(row, fans.runs[u(run), RUN_LAG], start)
            status = net.cells.codes[u(source), u(parent)]
            if (net.cells.roles[u(source), u(parent)] == HIDDEN) != hidden:
                continue
            if hidden:
                status = chain.statuses[u(source & chain.mask), u(parent)]
            if status >= 0:
                shift_odds(fans, run, -1, status, chain.odds, row & chain.kept_mask)


@helper
def draw_cells(
    net: Net,
    chain: GibbsChain,
    row: int,
    end: int,
    variables: np.ndarray,
    tempering: Tempering,
    guides: np.ndarray,
    sums: np.ndarray,
    places: np.ndarray,
) -> float:
    """Go through some of a row's variables, drawing each hidden cell given what counts so far.

    A cell that does not count yet begins to, and the result is the log-probability of what is known
    of those cells. Any `guides` weigh their draws. If there are `sums`, each distribution that is
    drawn from is added to them, from its cell's place on.
    """
    log, product, weights = 0.0, 1.0, chain.weights
    for variable in variables:
        size = size_of(net, variable)
        new = chain.probabilities[u(row & chain.kept_mask), u(variable)] < 0.0
        hidden = net.cells.roles[u(row), u(variable)] == HIDDEN
        if not (hidden or (new and net.owned[u(row), u(variable)])):
            continue
        own_probabilities(net, chain, row, variable)
        if hidden:
            prior, whole = chain.prior, _in_vectors(size, tempering, net.wide) and not len(guides)
            for b in range(0, size if whole else 0, LANES):
                given = load(chain.spare, b)
                store(prior, b, given)
                store(weights, b, where_above(given, splat(0.0), given, splat(tempering.leak)))
            for b in range(0 if whole else size):
                prior[u(b)], weights[u(b)] = (
                    chain.spare[u(b)],
                    tempered(chain.spare[u(b)], tempering),
                )
                if len(guides):
                    guide = guides[row, net.wiring.columns[variable] + b]
                    weights[u(b)] = times(weights[u(b)], guide, net.wide)
            log += weigh_measurements(net, chain, row, variable, tempering)
            if not new:
                weigh_children(net, chain, row, end, variable, -1, tempering)
            total = normalise(weights, size, net.wide)
            if total < 0.0:  # out of the range of floats
                log, total = log + log_of(total), 1.0
            place = places[u(row), u(variable)] if len(sums) else -1
            for b in range(size if place >= 0 else 0):
                sums[u(place + b)] += plain(weights[u(b)], net.wide)
            status = choose(weights, size, chain.random, tempering.greedy)
            set_status(net, chain, row, end, variable, status, prior[u(status)])
        else:
            total = chain.spare[u(chain.statuses[u(row & chain.mask), u(variable)])]
            count_rule(net, chain, row, variable, total)
        product *= total if total > 0.0 else tempering.leak
        if product < 1e-5 and new:
            log, product = log + np.log(product), 1.0
    return log + np.log(product)
