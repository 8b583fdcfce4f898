"""A particle filter whose particles take Gibbs moves over the last two rows."""

from typing import NamedTuple

import numpy as np

from plait.kernels.approximate.conditionals import (
    GibbsChain,
    Net,
    Tempering,
    count_rule,
    draw_cells,
    multiply_parents,
)
from plait.kernels.approximate.odds import reset_odds
from plait.kernels.approximate.resampling import SOURCES, TARGETS, resample
from plait.kernels.draws import next_uniform
from plait.kernels.jit import by_reference, helper, inline, kernel
from plait.kernels.layout import HIDDEN, LAG, VARIABLE
from plait.kernels.rules import measured_at
from plait.threads import DONE, STOP

u = np.uint64
_STAGES = 4  # a row's evidence comes in parts, after each of which the particles may be moved
_EVEN_ENOUGH = 0.4  # the effective share of particles above which they are left alone


class Swarm(NamedTuple):
    """The first three are a GibbsChain's arrays for each particle, and for one spare."""

    statuses: np.ndarray
    probabilities: np.ndarray
    odds: np.ndarray
    logs: np.ndarray  # (particles,) log-weights
    copies: np.ndarray  # for `resample`
    queue: np.ndarray  # (variables,) those that the row's evidence bears on, and then the others
    informed: np.ndarray  # (variables,) bool
    lasting: np.ndarray  # the variables of the model, in order
    fleeting: np.ndarray  # shadows, which are forgotten once they are reported


@inline
def _particle(swarm: Swarm, chain: GibbsChain, p: int) -> GibbsChain:
    return GibbsChain(
        swarm.statuses[p],
        swarm.probabilities[p],
        swarm.odds[p],
        chain.mask,
        chain.kept_mask,
        chain.random,
        chain.weights,
        chain.spare,
        chain.prior,
        chain.room,
        chain.slots,
    )


@inline
def _copy(array: np.ndarray, source: int, target: int, low: int, high: int) -> None:
    for kept in range(low, high):
        for entry in range(array.shape[2]):
            array[u(target), u(kept), u(entry)] = array[u(source), u(kept), u(entry)]


@inline
def _spread(swarm: Swarm, count: int) -> tuple[float, float]:
    """The log of the mean weight, and the effective share of particles."""
    top, total, squares = -np.inf, 0.0, 0.0
    for p in range(count):
        top = max(top, swarm.logs[p])
    for p in range(count):
        weight = np.exp(swarm.logs[p] - top)
        total, squares = total + weight, squares + weight * weight
    return top + np.log(total / count), total * total / (squares * count)


@helper
def _resample(swarm: Swarm, count: int, wanted: int, log_mean: float, offset: float) -> None:
    logs, copies = swarm.logs, swarm.copies
    for p in range(count):
        logs[p] = np.exp(logs[p] - log_mean)
    for k in range(resample(logs, 1.0 * count, count, wanted, offset, copies)):
        source, target = copies[SOURCES, k], copies[TARGETS, k]
        _copy(swarm.statuses, source, target, 0, swarm.statuses.shape[1])
        _copy(swarm.probabilities, source, target, 0, 2)
        _copy(swarm.odds, source, target, 0, 2)
    for p in range(max(count, wanted)):
        logs[p] = 0.0


@inline
def _line_up(net: Net, swarm: Swarm, row: int) -> tuple[int, int]:
    """Queue the row's cells; return how many its evidence bears on, and how many there are."""
    cells, order, children = net.cells, net.wiring.order, net.children
    for turn in range(len(order) - 1, -1, -1):
        variable = order[turn]
        known = cells.roles[row, variable] != HIDDEN or measured_at(cells, row, variable) >= 0
        for k in range(net.child_starts[variable], net.child_starts[variable + 1]):
            if known or not net.owned[row, variable]:
                break
            known = children[k, LAG] == 0 and swarm.informed[children[k, VARIABLE]]
        swarm.informed[variable] = known and net.owned[row, variable]
    informed = queued = 0
    for part in range(2):
        informed = queued
        for variable in order:
            if net.owned[row, variable] and swarm.informed[variable] == (part == 0):
                swarm.queue[queued] = variable
                queued += 1
    return informed, queued


@inline
def _open_row(net: Net, swarm: Swarm, chain: GibbsChain, row: int, count: int) -> None:
    """Give each particle the row's known cells, and the odds that follow from the rows before."""
    spare, kept, codes = len(swarm.logs), row & 1, net.cells.codes
    for turn in range(count + 1):  # the spare first, which works out what all particles share
        p = turn - 1 if turn else spare
        particle = by_reference(_particle(swarm, chain, p))
        for variable in range(codes.shape[1]):
            hidden = net.cells.roles[u(row), u(variable)] == HIDDEN
            code = -1 if hidden else codes[u(row), u(variable)]
            particle.statuses[u(row & chain.mask), u(variable)] = code
            particle.probabilities[u(kept), u(variable)] = -1.0
        if turn:
            _copy(swarm.odds, spare, p, kept, kept + 1)
        else:
            reset_odds(net.fans, net.cells.covariates, row, particle.odds, kept)
        multiply_parents(net, particle, row, turn > 0)


@helper
def _filter_row(
    net: Net,
    swarm: Swarm,
    chain: GibbsChain,
    row: int,
    count: int,
    tempering: Tempering,
    sums: np.ndarray,
    places: np.ndarray,
) -> float:
    """Returns the row's log-probability."""
    _open_row(net, swarm, chain, row, count)
    informed, queued = _line_up(net, swarm, row)
    log, queue, none, free = 0.0, swarm.queue, sums[:0], chain.probabilities[:0]  # of guides
    for stage in range(1, _STAGES + 1 if informed else 0):
        low, high = informed * (stage - 1) // _STAGES, informed * stage // _STAGES
        for p in range(count if high > low else 0):
            particle, part = by_reference(_particle(swarm, chain, p)), queue[low:high]
            swarm.logs[p] += draw_cells(
                net, particle, row, row + 1, part, tempering, free, none, places
            )
        log_mean, share = _spread(swarm, count)
        if stage < _STAGES and share > _EVEN_ENOUGH:
            continue
        log += log_mean
        _resample(swarm, count, count, log_mean, next_uniform(chain.random))
        for p in range(count):
            particle, to = (
                by_reference(_particle(swarm, chain, p)),
                sums if stage == _STAGES else none,
            )
            if row > net.origins[row]:
                lasting = swarm.lasting
                draw_cells(net, particle, row - 1, row + 1, lasting, tempering, free, none, places)
            draw_cells(net, particle, row, row + 1, queue[:high], tempering, free, to, places)
    for p in range(count):
        particle, rest = by_reference(_particle(swarm, chain, p)), queue[informed:queued]
        draw_cells(net, particle, row, row + 1, rest, tempering, free, sums, places)
        for variable in swarm.fleeting:
            count_rule(net, particle, row, variable, -1.0)
    return log


@kernel
def run_particles(
    net: Net,
    swarm: Swarm,
    chain: GibbsChain,
    first: int,
    end: int,
    counts: np.ndarray,
    seeds: np.ndarray,
    tempering: Tempering,
    step_logs: np.ndarray,
    sums: np.ndarray,
    places: np.ndarray,
    monitor: np.ndarray,
) -> None:
    """Filter rows `first` up to `end`, each with its own count of particles and its own seed.

    `chain` lends its masks and its scratch.
    """
    net, swarm, chain = by_reference(net), by_reference(swarm), by_reference(chain)
    for row in range(first, end):
        if monitor[STOP]:
            return
        chain.random[0] = seeds[row]
        if row > net.origins[row] and counts[row] != counts[row - 1]:
            _resample(swarm, counts[row - 1], counts[row], 0.0, next_uniform(chain.random))
        step_logs[row] = _filter_row(net, swarm, chain, row, counts[row], tempering, sums, places)
        monitor[DONE] += 1
