"""Sweeps along a chain that runs across lanes, a span at a time.

A cut is `(first row, steps, spans)`: so many steps of WIDTH rows, shared evenly among the spans.
One more span holds the rows that are left. The arguments that may be None each select some code,
which is otherwise not compiled:

- `table`: `(index, rows)` of evidence. Rows are logs, or are scaled and end in their shifts.
- `normal`: `(density, values)` in its place.
- `codes`: each row's matrix, unless all rows but the first have one. Empty with `sloped`.
- `sloped`: `(coefficients, covariates, columns, widest)` for `write_matrices`.
"""

from typing import Any, NamedTuple

import numpy as np

from plait.kernels.chain.lane_softmax import add_gradient, write_matrices
from plait.kernels.chain.lanes import (
    LOWEST,
    Span,
    add_pairs,
    any_faint,
    combine,
    follow,
    gather,
    open_sequences,
    scale,
    scatter,
    settle,
    sum_logs,
)
from plait.kernels.jit import by_reference, helper, inline, kernel
from plait.kernels.lowlevel.semirings import Semiring, Sum, holds_logs
from plait.kernels.normal import normal_lanes
from plait.kernels.vectors import WIDTH

# What underflows is lost in rounding, unless a start vector overrules its evidence.
_LEAST_TOTAL = 1e-200
# With zeros in the matrix, that must be checked: products stay above the first number, and totals
# above the second. Evidence is raised to the third, which is then lost in rounding, so that no
# zero comes from underflow.
_LEAST_PRODUCT, _LEAST_CHECKED_TOTAL, LOG_FLOOR = 1e-100, 1e-50, float(np.log(1e-170))
_LOG_LEAST_PRODUCT = float(np.log(_LEAST_PRODUCT))


class Stretches(NamedTuple):
    """Some whole sequences of a chain."""

    starts: np.ndarray
    steps: np.ndarray  # (rows,) as in a `Chain`
    matrices: np.ndarray  # (·, states, states), in the semiring
    forward: np.ndarray  # those that `settle` takes in each direction
    backward: np.ndarray
    zeros: bool  # whether they may have any


class Room(NamedTuple):
    """A thread's tables, each with a margin."""

    evidence: np.ndarray  # (·, ·): one span's or, to be kept for the way back, each one's
    breaks: np.ndarray  # likewise
    products: np.ndarray
    totals: np.ndarray
    messages: np.ndarray
    last: np.ndarray  # the last span's forward products; the others' are where their marginals go
    values: np.ndarray  # for `normal_lanes`
    inputs: np.ndarray  # (edges, terms, WIDTH)
    matrices: np.ndarray  # (edges, from × to, WIDTH)
    pairs: np.ndarray  # (terms, from, to, WIDTH) the counts, or their gradient


@helper
def _span(starts: np.ndarray, cut: tuple[int, int, int], number: int) -> Span:
    first, steps, spans = cut
    before = number * steps // spans
    first, steps = first + WIDTH * before, (number + 1) * steps // spans - before
    low, high = 0, len(starts) - 1
    while low < high:
        middle = (low + high) >> 1
        if starts[middle] < first:
            low = middle + 1
        else:
            high = middle
    if number == spans:
        return Span(first, starts[-1] - first, 1, low)
    return Span(first, WIDTH * steps, steps, low)


@inline
def _load(
    semiring: Semiring, chain: Any, table: Any, normal: Any, room: Any, span: Span, slot: int
) -> None:
    states, evidence, scaled = chain.matrices.shape[1], room.evidence[slot], False
    if table is not None:
        gather(table[1], table[0], states, span, evidence)
        scaled = table[1].shape[1] > states
    if normal is not None:
        values = normal[1][span.first : span.first + span.rows]
        normal_lanes(normal[0], values, span.steps, room.values, evidence)
    if not scaled:
        scale(semiring, states, span.steps, LOG_FLOOR if chain.zeros else -np.inf, evidence)
    breaks = room.breaks[slot]
    open_sequences(semiring, chain.starts, chain.steps, chain.matrices, span, evidence, breaks)


@inline
def _run(
    semiring: Semiring,
    chain: Any,
    codes: Any,
    sloped: Any,
    room: Any,
    going: tuple[Span, int, int, int],
    carried: np.ndarray,
    products: np.ndarray,
    choices: np.ndarray,
) -> int:
    """`going` is a span that is loaded, its slot, the direction and the patience.

    As `settle`, but it also fails if a move is too unlikely, or a state falls too far behind.
    """
    span, slot, direction, patience = going
    matrices, edges = chain.forward if direction > 0 else chain.backward, span.steps + 1
    if sloped is not None:
        (coefficients, covariates, columns, widest), matrices = sloped, room.matrices
        inputs = room.inputs[:edges]
        if not write_matrices(
            semiring, coefficients, covariates, columns, span.first, widest, inputs, matrices
        ):
            return -1
    patience = settle(
        semiring, matrices, codes, direction, span, patience + span.steps, room.evidence[slot],
        room.breaks[slot], carried, room.messages, products, room.totals, choices,
    )  # fmt: skip
    if not chain.zeros:
        return patience
    size = span.steps * len(carried) * WIDTH
    if holds_logs(semiring):  # a best path's marks would blur its score
        return -1 if any_faint(products, size, -np.inf, _LOG_LEAST_PRODUCT) else patience
    faint = any_faint(products, size, 0.0, _LEAST_PRODUCT)
    faint = faint or any_faint(room.totals, edges * WIDTH, 0.0, _LEAST_CHECKED_TOTAL)
    return -1 if faint else patience


@inline
def _report(room: Any, span: Span, states: int, forward: np.ndarray, marginals: np.ndarray) -> None:
    """Write the marginals, which are in the room's products, over the `forward` ones."""
    scatter(states, span.steps, room.products, forward)
    for at in range(span.rows * states if span.rows < WIDTH else 0):
        marginals[span.first * states + at] = room.last[at]


@kernel
def sweep_forward(
    semiring: Semiring,
    stretches: Stretches,
    table: Any,
    normal: Any,
    codes: Any,
    sloped: Any,
    tables: Room,
    cut: tuple[int, int, int],
    first: int,
    end: int,
    patience: int,
    carried: np.ndarray,
    sums: np.ndarray,
    step_logs: np.ndarray,
    marginals: np.ndarray,
    choices: np.ndarray,
) -> int:
    """Carry a message through some spans. Returns the patience left, as `settle` does.

    Each sequence's logs are added to `sums`. The outputs after that may be empty. `marginals`
    receive the forward products, for `sweep_backward` or `filter_span`.
    """
    chain, room, states = by_reference(stretches), by_reference(tables), len(carried)
    least = LOWEST if holds_logs(semiring) else _LEAST_TOTAL
    for number in range(first, end):
        span, slot = _span(chain.starts, cut, number), number % len(room.evidence)
        _load(semiring, chain, table, normal, room, span, slot)
        products = room.products
        if len(marginals):
            products = room.last if span.rows < WIDTH else marginals[span.first * states :]
        marks, going = choices[(span.first - cut[0]) * states :], (span, slot, 1, patience)
        patience = _run(semiring, chain, codes, sloped, room, going, carried, products, marks)
        evidence, breaks = room.evidence[slot], room.breaks[slot]
        if patience < 0 or not sum_logs(
            semiring, states, span, least, evidence, room.totals, breaks, chain.starts, sums,
            step_logs,
        ):  # fmt: skip
            return -1
    return patience


@kernel
def filter_span(
    starts: np.ndarray, tables: Room, cut: tuple[int, int, int], number: int, marginals: np.ndarray
) -> None:
    """Turn the forward products of the span that was swept last into its marginals."""
    room, span, states = by_reference(tables), _span(starts, cut, number), tables.pairs.shape[1]
    forward = room.last if span.rows < WIDTH else marginals[span.first * states :]
    combine(
        states, span.steps, False, False, room.evidence[0], room.breaks[0], room.totals,
        forward, room.products,
    )  # fmt: skip
    _report(room, span, states, forward, marginals)


@kernel
def sweep_backward(
    stretches: Stretches,
    table: Any,
    normal: Any,
    codes: Any,
    sloped: Any,
    tables: Room,
    cut: tuple[int, int, int],
    first: int,
    end: int,
    patience: int,
    carried: np.ndarray,
    counting: bool,
    marginals: np.ndarray,
    choices: np.ndarray,
) -> int:
    """As `sweep_forward`. Unless `marginals` are empty, it writes them, and adds any counts."""
    chain, room, states = by_reference(stretches), by_reference(tables), len(carried)
    for number in range(end - 1, first - 1, -1):
        span, slot = _span(chain.starts, cut, number), number % len(room.evidence)
        if len(room.evidence) == 1 or not len(marginals):
            _load(Sum(), chain, table, normal, room, span, slot)
        going = span, slot, -1, patience
        patience = _run(Sum(), chain, codes, sloped, room, going, carried, room.products, choices)
        if patience < 0 or not len(marginals):
            break
        forward = room.last if span.rows < WIDTH else marginals[span.first * states :]
        evidence, steps, size = room.evidence[slot], span.steps, states * WIDTH
        combine(
            states, steps, True, counting, evidence, room.breaks[slot], room.totals, forward,
            room.products,
        )  # fmt: skip
        if counting:
            for at in range(size):
                evidence[steps * (size + WIDTH) + at] = room.messages[at]
            if sloped is not None:
                add_gradient(forward, evidence, room.inputs[: steps + 1], room.matrices, room.pairs)
            elif codes is None:
                add_pairs(states, steps, forward, evidence, room.pairs)
        _report(room, span, states, forward, marginals)
    return patience


@kernel
def follow_spans(
    starts: np.ndarray, cut: tuple[int, int, int], states: int, choices: np.ndarray, path: Any
) -> None:
    """Write the best path, from the choices of all spans."""
    guesses, last, state = np.empty(WIDTH, np.int64), _span(starts, cut, cut[2]), 0
    for lane in range(last.rows, -1, -1):
        if lane < last.rows:
            path[last.first + lane] = state
        state = choices[(last.first - cut[0]) * states + state * WIDTH + lane]
    for number in range(cut[2] - 1, -1, -1):
        span = _span(starts, cut, number)
        marks, rows = choices[(span.first - cut[0]) * states :], path[span.first :][: span.rows]
        state = follow(states, state, marks, rows, guesses)
