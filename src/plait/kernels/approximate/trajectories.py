"""Redrawing a run of one site's cells together, with its timer: sum backward, then draw forward.

A site without a duration is one whose every visit ends at age 0.
"""

from typing import NamedTuple

import numpy as np

from plait.kernels.approximate.conditionals import (
    GibbsChain,
    Net,
    Tempering,
    choose,
    link_row,
    normalise,
    set_status,
    size_of,
    tempered,
    weigh_children,
    weigh_measurements,
    work_out,
)
from plait.kernels.approximate.wide import Wide, greater, plain, plus, times
from plait.kernels.approximate.wiring import (
    AGE_VARIABLE,
    AGES,
    BY_STATUS,
    ENDED,
    HAZARDS,
    LINK_TABLE,
    LINK_WEIGHT,
    PLAIN,
    TIMED,
)
from plait.kernels.jit import helper, inline
from plait.kernels.layout import HIDDEN, LAG, VARIABLE

u = np.uint64


class Segments(NamedTuple):
    """The variables that are redrawn a run of rows at a time, and scratch for a run."""

    variables: np.ndarray
    # Where a child reads a timed site at two lags, only every `stride`-th status is free at a time.
    strides: np.ndarray
    transitions: np.ndarray  # (window + 1, ·) by status before and status now
    backward: np.ndarray  # (window + 1, ·) by status and age: the probability of all from here on
    ahead: np.ndarray  # by status and age: the same without the row's own evidence
    beliefs: np.ndarray  # (2, ·) by status


class Segment(NamedTuple):
    """Rows `low` up to `high` of a variable, in a sequence whose rows stop at `end`."""

    variable: int
    low: int
    high: int
    end: int
    stride: int
    phase: int


@inline
def _is_timed(net: Net, variable: int) -> bool:
    return not len(net.binary) and net.wiring.forms[2 * variable] == TIMED


@inline
def clock_of(net: Net, variable: int) -> int:
    """The variable whose hidden cells make up the site's runs."""
    return net.wiring.timing[variable, AGE_VARIABLE] if _is_timed(net, variable) else variable


@inline
def _timing(net: Net, variable: int) -> tuple[int, int, int, int]:
    """The number of ages, the `ended` variable, where the hazards are, and their stride."""
    if not _is_timed(net, variable):
        return 1, variable, 0, 0
    timing = net.wiring.timing[variable]
    return timing[AGES], timing[ENDED], timing[HAZARDS], timing[BY_STATUS]


@inline
def _turn(net: Net, run: Segment, row: int) -> int:
    """How many rows ago a status was last free."""
    return (row - run.phase) % run.stride if _is_timed(net, run.variable) else 0


@inline
def _join(total: float, a: float, b: float, tempering: Tempering, wide: Wide) -> float:
    """Add a * b to the total or, if greedy, take the greater."""
    part = times(a, b, wide)
    return greater(total, part, wide) if tempering.greedy else plus(total, part, wide)


@inline
def _fill_moves(
    net: Net, chain: GibbsChain, runs: Segments, run: Segment, row: int, loose: bool
) -> None:
    """The rule's probabilities for each status before if that is `loose`, or for the one it has."""
    wiring, transitions, variable, i = net.wiring, runs.transitions, run.variable, row - run.low
    later, size = row > net.origins[u(row)], size_of(net, variable)
    rule, before = 2 * variable + later, max(chain.statuses[u(row - later), u(variable)], 0)
    for entry in range(size * size):
        transitions[u(i), u(entry)] = 0.0 if net.owned[u(row), u(variable)] else 1.0
    if not net.owned[u(row), u(variable)]:
        return
    if wiring.forms[u(rule)] == PLAIN:
        for k in range(wiring.link_starts[u(rule)], wiring.link_starts[u(rule + 1)]):
            weight = net.theta[u(wiring.links[u(k), LINK_WEIGHT])]
            from_itself = wiring.links[u(k), VARIABLE] == variable and wiring.links[u(k), LAG] == 1
            at = (
                wiring.links[u(k), LINK_TABLE]
                if from_itself
                else link_row(net, chain, row, k, size)
            )
            for s in range(size):
                for b in range(size):
                    transitions[u(i), u(s * size + b)] += (
                        weight * net.theta[u(at + from_itself * s * size + b)]
                    )
        return
    ended = _timing(net, variable)[1]
    was_ended = chain.statuses[row, ended]
    if later and ended != variable:
        chain.statuses[row, ended] = 1
    for s in range(0 if loose else before, size if loose else before + 1):
        chain.statuses[row - later, variable] = s
        work_out(net, chain, row, variable)
        for b in range(size):
            transitions[i, s * size + b] = chain.spare[b]
    chain.statuses[row - later, variable], chain.statuses[row, ended] = before, was_ended


@helper
def sum_backward(
    net: Net, chain: GibbsChain, runs: Segments, run: Segment, tempering: Tempering
) -> None:
    """Fill the transitions and backward variables. The row after the run stays, and counts."""
    variable, roles, weights = run.variable, net.cells.roles, chain.weights
    size, timed, clock = size_of(net, variable), _is_timed(net, variable), clock_of(net, variable)
    ages, ended, hazards, by_status = _timing(net, variable)
    transitions, backward, ahead = runs.transitions, runs.backward, runs.ahead
    for entry in range(size * ages):
        ahead[u(entry)] = 1.0
    closed = run.high < run.end and net.owned[u(run.high), u(clock)]
    for row in range(run.high if closed else run.high - 1, run.low - 1, -1):
        i, turn = row - run.low, _turn(net, run, row)
        free = row < run.high and turn == 0 and roles[u(row), u(variable)] == HIDDEN
        present = max(chain.statuses[u(row), u(variable)], 0)
        for b in range(size):
            weights[u(b)] = 1.0 if free or b == present else 0.0
        if free:
            weigh_measurements(net, chain, row, variable, tempering)
            weigh_children(net, chain, row, run.end, variable, ended, tempering)
        young, old = 0, ages
        if timed and (row == run.high or turn > 1):  # its rule may read a free status as a child
            age = chain.statuses[row, clock]
            young, old = (age, age + 1) if row == run.high or age == 0 else (1, ages)
        for b in range(size):
            for age in range(ages):
                beta = times(weights[u(b)], ahead[u(b * ages + age)], net.wide)
                backward[u(i), u(b * ages + age)] = beta if young <= age < old else 0.0
        loose = i > 0 and _turn(net, run, row - 1) == 0 and roles[row - 1, variable] == HIDDEN
        _fill_moves(net, chain, runs, run, row, loose)
        if i == 0:
            return
        for s in range(size):
            fresh, possible = 0.0, loose or s == max(chain.statuses[row - 1, variable], 0)
            for b in range(size if possible else 0):
                move = tempered(transitions[u(i), u(s * size + b)], tempering)
                fresh = _join(fresh, move, backward[u(i), u(b * ages)], tempering, net.wide)
            ahead[u(s * ages)] = fresh
            stays, at = s if net.owned[row, variable] else present, hazards + s * by_status
            for age in range(ages if timed else 0):
                beta = times(tempered(net.theta[u(at + 2 * age + 1)], tempering), fresh, net.wide)
                if age + 1 < ages:
                    going_on = tempered(net.theta[u(at + 2 * age)], tempering)
                    older = backward[u(i), u(stays * ages + age + 1)]
                    beta = _join(beta, going_on, older, tempering, net.wide)
                ahead[u(s * ages + age)] = beta if possible else 0.0
        normalise(ahead, size * ages, net.wide)


@helper
def draw_forward(
    net: Net,
    chain: GibbsChain,
    runs: Segments,
    run: Segment,
    tempering: Tempering,
    sums: np.ndarray,
    places: np.ndarray,
) -> None:
    """Draw the run. Any `sums` get its marginals or, with a timer, each draw's distribution."""
    variable, statuses, weights = run.variable, chain.statuses, chain.weights
    size, timed, clock = size_of(net, variable), _is_timed(net, variable), clock_of(net, variable)
    ages, ended, hazards, by_status = _timing(net, variable)
    transitions, backward, beliefs = runs.transitions, runs.backward, runs.beliefs
    for row in range(run.low, run.high):
        i, later = row - run.low, row > net.origins[u(row)]
        before = max(statuses[u(row - later), u(variable)], 0)
        stays = before if net.owned[u(row), u(variable)] else max(statuses[row, variable], 0)
        ending, kept, age, total = 1.0, 0.0, 0, 0.0
        if timed and later:
            age = statuses[row - 1, clock] + 1
            at = hazards + before * by_status + 2 * (age - 1)
            ending = tempered(net.theta[at + 1], tempering)
            if age < ages:
                kept = times(
                    tempered(net.theta[at], tempering), backward[i, stays * ages + age], net.wide
                )
        for b in range(size):
            beliefs[i & 1, u(b)] = 0.0
        carried = i > 0 and not timed
        for turn in range(1 if carried and len(sums) else size, size + 1):
            s = before + turn - size * (before + turn >= size)  # `before` comes last
            for b in range(size):
                move = times(
                    ending, tempered(transitions[u(i), u(s * size + b)], tempering), net.wide
                )
                weights[u(b)] = times(move, backward[u(i), u(b * ages)], net.wide)
            weights[u(size)] = kept
            total = normalise(weights, size + timed, net.wide)
            share = beliefs[1 - (i & 1), u(s)] if carried else 1.0
            for b in range(size):
                beliefs[i & 1, u(b)] += share * plain(weights[u(b)], net.wide)
            if timed:
                beliefs[i & 1, u(stays)] += plain(weights[u(size)], net.wide)
        if not total:
            return  # only while an impossible path is being repaired
        status = choose(weights, size + timed, chain.random, tempering.greedy)
        if timed:
            statuses[row, ended] = later and status < size
            statuses[row, clock] = 0 if status < size else age
        if net.cells.roles[u(row), u(variable)] == HIDDEN and _turn(net, run, row) == 0:
            status = status if status < size else stays
            probability = transitions[u(i), u(before * size + status)]
            set_status(net, chain, row, run.end, variable, status, probability)
            for b in range(size if len(sums) else 0):
                sums[u(places[u(row), u(variable)] + b)] += beliefs[i & 1, u(b)]
