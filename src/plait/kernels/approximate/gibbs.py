"""Sweeps of Gibbs sampling, and scoring of the paths that they leave."""

import numpy as np

from plait.kernels.approximate.conditionals import (
    GibbsChain,
    Net,
    Tempering,
    draw_cells,
    multiply_parents,
    work_out,
)
from plait.kernels.approximate.odds import reset_odds
from plait.kernels.approximate.trajectories import (
    Segment,
    Segments,
    clock_of,
    draw_forward,
    sum_backward,
)
from plait.kernels.draws import next_uniform
from plait.kernels.jit import by_reference, inline, kernel
from plait.kernels.layout import HIDDEN, WEIGHT
from plait.kernels.rules import has_logits, rule_at, term_entry, term_weight
from plait.threads import DONE, STOP


@kernel
def sweep(
    net: Net,
    chain: GibbsChain,
    singles: np.ndarray,
    runs: Segments | None,
    window: int,
    sweeps: int,
    tempering: Tempering,
    guides: np.ndarray,
    sums: np.ndarray,
    places: np.ndarray,
    monitor: np.ndarray,
) -> None:
    """Redraw every hidden cell `sweeps` times: those of `singles` one by one.

    With no `sweeps`, start the chain: draw a path row by row, from the rules and any `guides`.
    """
    net, chain = by_reference(net), by_reference(chain)
    starts, roles = net.cells.starts, net.cells.roles
    for row in range(0 if sweeps else len(roles)):
        reset_odds(net.fans, net.cells.covariates, row, chain.odds, row)
        for hidden in range(2):
            multiply_parents(net, chain, row, hidden == 1)
        draw_cells(net, chain, row, row + 1, net.wiring.order, tempering, guides, sums, places)
        if monitor[STOP]:
            return
    for turn in range(sweeps * (len(starts) - 1)):
        sequence = turn % (len(starts) - 1)
        low, end = starts[sequence], starts[sequence + 1]
        # Windows begin somewhere else each time, so that no row is always at an edge.
        high = end if end - low <= window else low + 1 + int(next_uniform(chain.random) * window)
        while low < end and not monitor[STOP]:
            for row in range(low, high):
                if len(singles) and not monitor[STOP]:
                    draw_cells(net, chain, row, end, singles, tempering, guides, sums, places)
            if runs is not None:
                lent = by_reference(runs)
                for k in range(len(lent.variables)):
                    variable, stride, first = lent.variables[k], lent.strides[k], low
                    clock = clock_of(net, variable)
                    for row in range(low, low if monitor[STOP] else high + 1):
                        if row < high and roles[np.uint64(row), np.uint64(clock)] == HIDDEN:
                            continue
                        for phase in range(stride if row > first else 0):
                            run = Segment(variable, first, row, end, stride, phase)
                            sum_backward(net, chain, lent, run, tempering)
                            draw_forward(net, chain, lent, run, tempering, sums, places)
                        first = row + 1
            low, high = high, min(high + window, end)
        if monitor[STOP]:
            return
        monitor[DONE] += end == len(roles)


@inline
def _tally(
    net: Net, chain: GibbsChain, row: int, rule: int, status: int, counts: np.ndarray
) -> None:
    """Add the gradient of a rule that has just been worked out."""
    rules, theta, probability = net.rules, net.theta, chain.spare[status]
    for term in range(rules.term_starts[rule], rules.term_starts[rule + 1]):
        at = term_entry(rules, term, chain.slots)
        weight = term_weight(rules, theta, term, net.cells.covariates[row])
        if has_logits(rules, rule):
            for b in range(rules.sizes[rule // 2]):
                counts[at + b] += weight * ((b == status) - chain.spare[b])
        elif at >= 0 and probability > 0.0:
            counts[at + status] += weight * theta[at + status] / probability
            counts[rules.terms[term, WEIGHT]] += weight * theta[at + status] / probability


@kernel
def score(net: Net, chain: GibbsChain, logs: np.ndarray, counts: np.ndarray) -> None:
    """Add each row's log-probability to `logs`, and the path's gradient to any `counts`."""
    net, chain = by_reference(net), by_reference(chain)
    roles, soft_column, soft_at = net.cells.roles, net.cells.soft_column, net.cells.soft_at
    soft, owned, statuses, spare = net.cells.soft, net.owned, chain.statuses, chain.spare
    for row, start in enumerate(net.origins):
        for variable, column in enumerate(soft_column):
            if not owned[row, variable]:
                continue
            work_out(net, chain, row, variable)
            status = statuses[row, variable]
            logs[row] += np.log(spare[status])
            if roles[row, variable] == HIDDEN and column >= 0 and soft_at[row, column] >= 0:
                logs[row] += soft[soft_at[row, column] + status]
            if len(counts):
                _tally(net, chain, row, rule_at(variable, row, start), status, counts)
