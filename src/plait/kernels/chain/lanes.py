"""A chain cut into WIDTH stretches that run side by side in a vector's lanes.

Alone, a step must wait for the one before it. Side by side, the waits overlap. A stretch starts
from a guess, and is run again from the end of its neighbour until it meets its first run: the
chain has then forgotten the guess.

Lane `w` holds rows `w * steps` onwards. Tables are flat `(steps, states, WIDTH)`, and the evidence
has one more entry in a step, the log of what it was divided by. Edge `t` lies before step `t`.
"""

from typing import Any, NamedTuple

import numpy as np

from plait.kernels.jit import helper, inline, kernel, shared
from plait.kernels.lowlevel.semirings import (
    Semiring,
    Sum,
    holds_logs,
    inverse,
    maximises,
    one,
    plus,
    times,
    to_logs,
    zero,
)
from plait.kernels.lowlevel.simd import (
    LANES,
    exp,
    fma,
    keep_compact,
    larger,
    load,
    load_first,
    load_like,
    splat,
    splat_like,
    store,
    store_first,
    where_above,
)
from plait.kernels.lowlevel.wide import ROOMY, any_above, store_marks, transposed, with_mark
from plait.kernels.vectors import WIDTH, wide

LOWEST = -1.7e308
_MET = 1e-13  # the relative gap between two runs that counts as rounding


class Span(NamedTuple):
    """Rows that run together. The last has one step, and is filled up with sequences of one row."""

    first: int
    rows: int
    steps: int
    sequence: int  # the first that starts in it, or later


@inline
def _gather_step(
    table: np.ndarray, columns: int, index: np.ndarray, rows: Any, out: np.ndarray, first: int
) -> None:
    """Each lane's row of the table. `rows` is the first lane's place in `index`, and the lanes'
    distance. One entry too many may be written."""
    keep_compact()
    u, steps, last = np.uint64, rows[1], len(index) - 1
    for lane in range(0, WIDTH, LANES):
        row = rows[0] + lane * steps
        a, b = index[u(min(row, last))] * columns, index[u(min(row + steps, last))] * columns
        c = index[u(min(row + 2 * steps, last))] * columns
        d = index[u(min(row + 3 * steps, last))] * columns
        for k in range(0, columns, LANES):
            left, to = columns - k, first + k * WIDTH + lane
            four = transposed(
                load_first(table, a + k, left, 0.0), load_first(table, b + k, left, 0.0),
                load_first(table, c + k, left, 0.0), load_first(table, d + k, left, 0.0),
            )  # fmt: skip
            store(out, to, four[0])
            store(out, to + WIDTH, four[1])
            if left > 2:
                store(out, to + 2 * WIDTH, four[2])
                store(out, to + 3 * WIDTH, four[3])


@shared
def gather(
    table: np.ndarray, index: np.ndarray, states: int, span: Span, evidence: np.ndarray
) -> None:
    """Each row's evidence, from a table of logs, or from one that is scaled and has its shifts."""
    keep_compact()
    for t in range(span.steps):
        rows = span.first + t, span.steps
        _gather_step(table, table.shape[1], index, rows, evidence, t * (states + 1) * WIDTH)


@inline
def _scaled(semiring: Semiring, entry: Any, floor: Any, nothing: Any) -> Any:
    if holds_logs(semiring):
        return entry
    return exp(where_above(entry, nothing, larger(entry, floor), entry))


@kernel
def scale_table(semiring: Semiring, logs: np.ndarray, floor: float, table: np.ndarray) -> None:
    """As `scale`, for a table whose rows are then gathered."""
    keep_compact()
    states = logs.shape[1]
    for row in range(len(logs)):
        shift = LOWEST
        for k in range(states):
            shift = max(logs[row, k], shift)
        for k in range(0, states, LANES):
            entry = load_first(logs, row * states + k, states - k, 0.0) - splat(shift)
            entry = _scaled(semiring, entry, splat(floor), splat(-np.inf))
            store_first(table, row * (states + 1) + k, states - k, entry)
        table[row, states] = shift


@shared
def scale(semiring: Semiring, states: int, steps: int, floor: float, evidence: np.ndarray) -> None:
    """Divide evidence that is in logs by each row's largest. What is not zero is raised to the
    log `floor`."""
    keep_compact()
    size, top = (states + 1) * WIDTH, wide(LOWEST)
    for first in range(0, steps * size, size):
        shift, end = top, first + size - WIDTH
        for at in range(first, end, WIDTH):
            shift = larger(load_like(top, evidence, at), shift)
        for at in range(first, end, WIDTH):
            entry = load_like(top, evidence, at) - shift
            store(evidence, at, _scaled(semiring, entry, wide(floor), wide(-np.inf)))
        store(evidence, end, shift)


@shared
def open_sequences(
    semiring: Semiring,
    starts: np.ndarray,
    codes: np.ndarray,
    matrices: np.ndarray,
    span: Span,
    evidence: np.ndarray,
    breaks: np.ndarray,
) -> None:
    """Put 1 in `breaks` at the edges before `starts`, and their start vectors into the evidence."""
    keep_compact()
    u, states, steps, sequence = np.uint64, matrices.shape[1], span.steps, span.sequence
    for at in range(0, (steps + 1) * WIDTH, WIDTH):
        store(breaks, at, wide(0.0))
    for lane in range(WIDTH):
        first = span.first + lane * steps
        if lane >= span.rows:
            breaks[u(lane)] = breaks[u(WIDTH + lane)] = 1.0
            continue
        while starts[u(sequence)] < first + steps:
            row = starts[u(sequence)]
            t, code, sequence = row - first, u(codes[u(row)]), sequence + 1
            breaks[u(t * WIDTH + lane)] = 1.0
            for k in range(states):
                cell, weight = u((t * (states + 1) + k) * WIDTH + lane), matrices[code, 0, u(k)]
                seen = evidence[cell]
                evidence[cell] = seen + weight if holds_logs(semiring) else seen * weight
        if starts[u(sequence)] == first + steps:
            breaks[u(steps * WIDTH + lane)] = 1.0


@inline
def _term(
    semiring: Semiring, x: Any, i: int, matrix: np.ndarray, codes: Any, at: int, total: Any
) -> Any:
    weight = splat_like(x, matrix, at) if codes is None else load_like(x, matrix, at * WIDTH)
    if maximises(semiring):
        return larger(with_mark(semiring, x + weight, i), total)
    return fma(x, weight, total)


@inline
def _store_three(table: np.ndarray, first: int, columns: tuple[int, int, int], sums: Any) -> None:
    """A loop over a tuple would be compiled to a table of jumps."""
    store(table, first + columns[0], sums[0])
    store(table, first + columns[1], sums[1])
    store(table, first + columns[2], sums[2])


@inline
def _multiply(
    semiring: Semiring,
    states: int,
    message: np.ndarray,
    matrix: np.ndarray,
    codes: Any,
    out: np.ndarray,
) -> None:
    """As many columns at a time as fill the registers. At a ragged end, one is done twice."""
    keep_compact()
    nothing = wide(zero(semiring))
    down, across = (1, states) if codes is None else (states, 1)
    sixes = states - states % 6 if ROOMY else 0
    for j in range(0, sixes, 6):
        a = b = c = d = e = f = nothing
        for i in range(states):
            x, at = load_like(nothing, message, i * WIDTH), i * down + j * across
            a = _term(semiring, x, i, matrix, codes, at, a)
            b = _term(semiring, x, i, matrix, codes, at + across, b)
            c = _term(semiring, x, i, matrix, codes, at + 2 * across, c)
            d = _term(semiring, x, i, matrix, codes, at + 3 * across, d)
            e = _term(semiring, x, i, matrix, codes, at + 4 * across, e)
            f = _term(semiring, x, i, matrix, codes, at + 5 * across, f)
        _store_three(out, j * WIDTH, (0, WIDTH, 2 * WIDTH), (a, b, c))
        _store_three(out, (j + 3) * WIDTH, (0, WIDTH, 2 * WIDTH), (d, e, f))
    for j in range(sixes, states, 3):
        second, third = min(j + 1, states - 1), min(j + 2, states - 1)
        a = b = c = nothing
        for i in range(states):
            x = load_like(nothing, message, i * WIDTH)
            a = _term(semiring, x, i, matrix, codes, i * down + j * across, a)
            b = _term(semiring, x, i, matrix, codes, i * down + second * across, b)
            c = _term(semiring, x, i, matrix, codes, i * down + third * across, c)
        _store_three(out, 0, (j * WIDTH, second * WIDTH, third * WIDTH), (a, b, c))


@inline
def _copy_matrix(
    states: int, turned: int, matrices: np.ndarray, edge: int, out: np.ndarray, first: int
) -> None:
    keep_compact()
    for i in range(states):
        for j in range(states):
            at = (edge * states + j) * states + i if turned else (edge * states + i) * states + j
            store(out, first + (i * states + j) * WIDTH, load_like(wide(0.0), matrices, at * WIDTH))


@shared
def settle(
    semiring: Semiring,
    matrices: np.ndarray,
    codes: np.ndarray | None,
    direction: int,
    span: Span,
    patience: int,
    evidence: np.ndarray,
    breaks: np.ndarray,
    carried: np.ndarray,
    messages: np.ndarray,
    products: np.ndarray,
    totals: np.ndarray,
    choices: np.ndarray,
) -> int:
    """Write each step's product, each edge's total and, for `Max`, each state's best forerunner.

    `codes` is the matrix into each row, or None if there is only one, which
    comes transposed. If it is empty, `matrices` lie across the lanes, one for each edge, as they
    are in the forward direction.
    `carried` is the message that enters the first lane, and becomes the one that leaves the last.
    `messages` keeps what entered each lane, and has room for three more and a matrix.
    Returns the `patience` left: how many more steps may be run again. Below 0, it has failed.
    """
    keep_compact()
    states, back, steps = len(carried), int(direction < 0), span.steps
    size, nothing, unit = states * WIDTH, wide(zero(semiring)), wide(one(semiring))
    message, spare, again = messages[size:], messages[2 * size :], False
    head, half, met = back * (WIDTH - 1), wide(0.5), wide(_MET)
    while patience >= 0:
        total = nothing
        for j in range(states):
            at = j * WIDTH
            store(messages, at, load_like(unit, messages, size + at - direction) if again else unit)
            messages[at + head] = carried[j]
            total = plus(semiring, with_mark(semiring, load_like(unit, messages, at), j), total)
        for j in range(states):
            spare[size + j] = message[j * WIDTH + WIDTH - 1 - head]
            store(message, j * WIDTH, load_like(unit, messages, j * WIDTH))
        t = back * (steps - 1)
        while 0 <= t < steps:
            store(totals, (t + back) * WIDTH, total)
            if codes is None:
                _multiply(semiring, states, message, matrices, codes, spare)
            else:
                if len(codes):
                    rows = span.first + t + back, steps
                    _gather_step(matrices, states * states, codes, rows, messages, 4 * size)
                else:
                    _copy_matrix(states, back, matrices, t + back, messages, 4 * size)
                _multiply(semiring, states, message, messages[4 * size :], codes, spare)
            best, scale, total, apart = total, inverse(semiring, total), nothing, not again
            broken = load_like(unit, breaks, (t + back) * WIDTH)
            for j in range(states):
                at, product = t * size + j * WIDTH, load_like(unit, spare, j * WIDTH)
                if maximises(semiring):
                    store_marks(choices, at, where_above(broken, half, best, product))
                product = times(semiring, with_mark(semiring, product, 0), scale)
                product = where_above(broken, half, unit, product)
                if not apart:
                    old = load_like(unit, products, at)
                    extent = half - old if holds_logs(semiring) else old
                    apart = any_above(larger(product - old, old - product), met * extent)
                store(products, at, product)
                entry = times(semiring, product, load_like(unit, evidence, at + t * WIDTH))
                store(message, j * WIDTH, entry)
                total = plus(semiring, with_mark(semiring, entry, j), total)
            if not apart:
                for j in range(states):
                    carried[j] = spare[size + j]
                return patience
            t, patience = t + direction, patience - again
            if patience < 0:
                return patience
        store(totals, (t + back) * WIDTH, total)
        again = True
    return patience


@shared
def any_faint(table: np.ndarray, size: int, none: float, least: float) -> bool:
    """Whether some entry is above `none` and below `least`."""
    keep_compact()
    nothing, bound, faint = wide(none), wide(least), False
    for at in range(0, size, WIDTH):
        entries = load_like(bound, table, at)
        faint |= any_above(bound, where_above(entries, nothing, entries, bound))
    return faint


@shared
def sum_logs(
    semiring: Semiring,
    states: int,
    span: Span,
    least: float,
    evidence: np.ndarray,
    totals: np.ndarray,
    breaks: np.ndarray,
    starts: np.ndarray,
    sums: np.ndarray,
    step_logs: np.ndarray,
) -> bool:
    """From the forward totals, add each sequence's logs to `sums`, and write each row's unless
    `step_logs` is empty. False if a total is below `least`.

    Running sums take the place of the evidence's shifts.
    """
    keep_compact()
    u, bound, low, steps = np.uint64, wide(least), False, span.steps
    running = nothing = wide(0.0)
    for t in range(steps):
        total = load_like(bound, totals, (t + 1) * WIDTH)
        shift = load_like(bound, evidence, ((t + 1) * (states + 1) - 1) * WIDTH)
        low |= any_above(bound, total)
        logs = to_logs(semiring, total) + shift
        running = where_above(load_like(bound, breaks, t * WIDTH), nothing, nothing, running) + logs
        store(totals, t * WIDTH, logs)
        store(evidence, ((t + 1) * (states + 1) - 1) * WIDTH, running)
    sequence, size = span.sequence, (states + 1) * WIDTH
    for lane in range(min(WIDTH, span.rows)):
        first = span.first + lane * steps
        while starts[u(sequence)] < first + steps:
            row = starts[u(sequence)]
            if row > first:
                sums[u(sequence - 1)] += evidence[u((row - first) * size - WIDTH + lane)]
            sequence += 1
        sums[u(sequence - 1)] += evidence[u(steps * size - WIDTH + lane)]
        for t in range(steps if len(step_logs) else 0):
            step_logs[u(first + t)] = totals[u(t * WIDTH + lane)]
    return not low


@shared
def combine(
    states: int,
    steps: int,
    smoothing: bool,
    counting: bool,
    evidence: np.ndarray,
    breaks: np.ndarray,
    totals: np.ndarray,
    forward: np.ndarray,
    products: np.ndarray,
) -> None:
    """Write the marginals over `products`, which are the backward ones if `smoothing`.

    If `counting`, `forward` and `evidence` become the two sides of each step's counts.
    """
    keep_compact()
    size, nothing, half = states * WIDTH, wide(0.0), wide(0.5)
    for t in range(steps):
        total = nothing
        for at in range(t * size, (t + 1) * size, WIDTH):
            seen = load_like(half, evidence, at + t * WIDTH)
            joint = load_like(half, forward, at) * seen
            if counting:
                store(forward, at, joint)
                store(evidence, at + t * WIDTH, load_like(half, products, at) * seen)
            if smoothing:
                joint = joint * load_like(half, products, at)
            store(products, at, joint)
            total = total + joint
        scale = weight = inverse(Sum(), total)
        if counting:
            edge = (t + 1) * WIDTH
            weight = scale / load_like(half, totals, edge)
            weight = where_above(load_like(half, breaks, edge), half, nothing, weight)
        for at in range(t * size, (t + 1) * size, WIDTH):
            store(products, at, load_like(half, products, at) * scale)
            if counting:
                store(forward, at, load_like(half, forward, at) * weight)


@inline
def _load_three(table: np.ndarray, first: int, columns: tuple[int, int, int]) -> Any:
    a, b, c, like = first + columns[0], first + columns[1], first + columns[2], wide(0.0)
    return load_like(like, table, a), load_like(like, table, b), load_like(like, table, c)


@inline
def _add_three(table: np.ndarray, at: int, factors: Any, sums: Any) -> Any:
    x = load_like(sums[0], table, at)
    return fma(x, factors[0], sums[0]), fma(x, factors[1], sums[1]), fma(x, factors[2], sums[2])


@shared
def add_pairs(
    states: int, steps: int, before: np.ndarray, after: np.ndarray, counts: np.ndarray
) -> None:
    """`counts[i, j] += before[t, i] * after[t + 1, j]`, with `after` laid out as evidence.

    Three columns at a time, and as many rows if the registers have room.
    """
    keep_compact()
    size, below = states * WIDTH, WIDTH if ROOMY else 0
    run = 10 + 64 // states if states <= 16 else 48  # steps that stay in the first cache, or second
    for first in range(0, steps, run):
        for j in range(0, size, 3 * WIDTH):
            columns = j, min(j + WIDTH, size - WIDTH), min(j + 2 * WIDTH, size - WIDTH)
            for i in range(0, size, WIDTH + 2 * below):
                second, third = min(i + below, size - WIDTH), min(i + 2 * below, size - WIDTH)
                a = _load_three(counts, i * states, columns)
                b = _load_three(counts, second * states, columns)
                c = _load_three(counts, third * states, columns)
                for t in range(first, min(first + run, steps)):
                    later = _load_three(after, (t + 1) * (size + WIDTH), columns)
                    a = _add_three(before, t * size + i, later, a)
                    if ROOMY:
                        b = _add_three(before, t * size + second, later, b)
                        c = _add_three(before, t * size + third, later, c)
                _store_three(counts, i * states, columns, a)
                if ROOMY:
                    _store_three(counts, second * states, columns, b)
                    _store_three(counts, third * states, columns, c)


@shared
def scatter(states: int, steps: int, table: np.ndarray, out: np.ndarray) -> None:
    """Write a table by rows. It is read a little past its end."""
    keep_compact()
    stretch = steps * states
    for first in range(0, stretch, 2 * WIDTH):
        for lane in range(0, WIDTH, LANES):
            for entry in range(first, min(first + 2 * WIDTH, stretch), LANES):
                at, to, left = entry * WIDTH + lane, lane * stretch + entry, stretch - entry
                four = transposed(
                    load(table, at), load(table, at + WIDTH),
                    load(table, at + 2 * WIDTH), load(table, at + 3 * WIDTH),
                )  # fmt: skip
                store_first(out, to, left, four[0])
                store_first(out, to + stretch, left, four[1])
                store_first(out, to + 2 * stretch, left, four[2])
                store_first(out, to + 3 * stretch, left, four[3])


@helper
def follow(
    states: int, state: int, choices: np.ndarray, path: np.ndarray, guesses: np.ndarray
) -> int:
    """Write the path that ends in `state`, and return the state before it.

    Each lane is first followed from a guess, and then from its true end until the two meet.
    """
    keep_compact()
    u, steps = np.uint64, len(path) // WIDTH
    for lane in range(0, WIDTH, 4):
        a = b = c = d = 0
        for t in range(steps - 1, -1, -1):
            row, at = lane * steps + t, t * states * WIDTH + lane
            path[u(row)], path[u(row + steps)] = a, b
            path[u(row + 2 * steps)], path[u(row + 3 * steps)] = c, d
            a, b = choices[u(at + a * WIDTH)], choices[u(at + 1 + b * WIDTH)]
            c, d = choices[u(at + 2 + c * WIDTH)], choices[u(at + 3 + d * WIDTH)]
        guesses[lane], guesses[lane + 1], guesses[lane + 2], guesses[lane + 3] = a, b, c, d
    for lane in range(WIDTH - 1, -1, -1):
        for t in range(steps - 1, -1, -1):
            if path[u(lane * steps + t)] == state:
                state = guesses[lane]
                break
            path[u(lane * steps + t)] = state
            state = choices[u((t * states + state) * WIDTH + lane)]
    return state
