"""Running one step's tape: forward and in reverse."""

import numpy as np

from plait.kernels.contract import (
    FORM,
    INNER,
    LEFT,
    OUT,
    OUTER,
    PRODUCT,
    RIGHT,
    SUM,
    SUMMED,
    contract,
    pull,
)
from plait.kernels.exact.factors import AT, AXES, OWNER, ROW_SIZE, add_counts, fill
from plait.kernels.exact.steps import ROW, TAPE, Schedule
from plait.kernels.exact.tables import clear, least_positive, weigh
from plait.kernels.exact.tape import (
    FACTOR,
    FILLED,
    ID,
    LEFT_SIZE,
    ON_SIDE,
    OPERATIONS,
    PUSH,
    UNIT_AT,
    Tape,
    Workspace,
    is_tiled,
    write_tape,
)
from plait.kernels.jit import by_reference, helper, inline, kernel, shared
from plait.kernels.layout import Cells, Rules
from plait.kernels.lowlevel.blas import add_product
from plait.kernels.lowlevel.late import call_at
from plait.kernels.rules import measured_at


@helper
def _fill_factor(
    rules: Rules,
    parameters: np.ndarray,
    cells: Cells,
    row: int,
    first_row: int,
    semiring: int,
    record: np.ndarray,
    space: Workspace,
) -> tuple[float, float]:
    """Write a table with its measurements; return the log of its scale, and its least entry."""
    variable, table = record[OWNER], space.buffer[record[AT] :]
    known = np.int64(cells.codes[row, variable])
    size = fill(rules, parameters, cells, row, first_row, record, known, table, space.scratch)
    least, scale, soft = 1.0, 0.0, measured_at(cells, row, variable) if known < 0 else -1
    if semiring == SUM:
        least = least_positive(table, 0, size)
    else:
        for at in range(size):
            table[at] = np.log(table[at])
    if soft >= 0:
        scale, faintest = -1e300, 1.0
        for status in range(rules.sizes[variable]):
            scale = max(scale, cells.soft[soft + status])
        for status in range(rules.sizes[variable]):
            log = cells.soft[soft + status] - scale
            weight = np.exp(log)
            faintest = min(faintest, weight) if log > -np.inf else faintest
            for at in range(status * record[ROW_SIZE], (status + 1) * record[ROW_SIZE]):
                table[at] = table[at] * weight if semiring == SUM else table[at] + log
        least *= faintest
    return scale, least


@inline
def _reads_data(rules: Rules, cells: Cells, row: int, record: np.ndarray) -> bool:
    """Whether a factor may differ between steps that share a tape, none of which is a first."""
    variable = record[OWNER]
    parents = rules.parent_starts[2 * variable + 2] - rules.parent_starts[2 * variable + 1]
    known = (parents != record[AXES]) | (cells.codes[row, variable] >= 0)
    return known | (cells.soft_column[variable] >= 0) | (cells.covariates.shape[1] > 0)


@shared
def _run(semiring: int, operation: np.ndarray, tape: Tape, space: Workspace) -> None:
    if semiring == SUM and operation[FORM] == PRODUCT:
        clear(space.buffer, operation[OUT], operation[OUTER] * operation[INNER], semiring)
        add_product(OUT, operation, UNIT_AT, space.buffer, space.buffer)
    else:
        contract(semiring, operation, tape.offsets, space.buffer)


@shared
def prepare(
    rules: Rules,
    parameters: np.ndarray,
    cells: Cells,
    schedule: Schedule,
    step: np.ndarray,
    first_row: int,
    semiring: int,
    tape: Tape,
    space: Workspace,
) -> tuple[float, float]:
    """Write the step's tape and every table that does not depend on the message.

    Returns the log of what was divided out, and a bound below any product of the tables' positive
    entries.
    """
    if tape.header[ID] != step[TAPE]:
        write_tape(rules, cells, schedule, step, first_row, space.results_at, space.spacing, tape)
        tape.header[ID], tape.header[FILLED] = step[TAPE], -1
    space.buffer[UNIT_AT] = 1.0 if semiring == SUM else 0.0
    scale, least = 0.0, 1.0
    for index in range(tape.header[OPERATIONS]):
        operation = tape.operations[index]
        if operation[FACTOR] >= 0:
            record = tape.records[operation[FACTOR]]
            if tape.header[FILLED] != semiring or _reads_data(rules, cells, step[ROW], record):
                factor_scale, factor_least = _fill_factor(
                    rules, parameters, cells, step[ROW], first_row, semiring, record, space
                )
                scale, least = scale + factor_scale, least * factor_least
            elif semiring == SUM:
                size = rules.sizes[record[OWNER]] * record[ROW_SIZE]
                least *= least_positive(space.buffer, record[AT], size)
        if operation[ON_SIDE]:
            _run(semiring, operation, tape, space)
    tape.header[FILLED] = semiring
    return scale, least


@helper
def push(semiring: int, tape: Tape, space: Workspace) -> None:
    """Carry the message at MESSAGE_AT through the step, to the tape's AFTER_AT."""
    if is_tiled(semiring, tape, space):
        call_at(space.run_tiles, (PUSH, semiring, tape, space, space.room))
    else:
        push_untiled(semiring, tape, space)


@helper
def push_untiled(semiring: int, tape: Tape, space: Workspace) -> None:
    for index in range(tape.header[OPERATIONS]):
        if not tape.operations[index, ON_SIDE]:
            _run(semiring, tape.operations[index], tape, space)


@shared
def _pull(
    semiring: int, operation: np.ndarray, side: int, size: int, tape: Tape, space: Workspace
) -> None:
    clear(space.adjoints, operation[LEFT + side], size, semiring)
    if semiring == SUM and operation[FORM] == PRODUCT:
        add_product(LEFT + side, operation, UNIT_AT, space.buffer, space.adjoints)
    else:
        pull(semiring, operation, side, tape.offsets, space.buffer, space.adjoints)


@helper
def pull_message(job: int, semiring: int, tape: Tape, space: Workspace) -> None:
    """Carry the adjoint at the tape's AFTER_AT back through the step, to MESSAGE_AT."""
    if is_tiled(semiring, tape, space):
        call_at(space.run_tiles, (job, semiring, tape, space, space.room))
        return
    for index in range(tape.header[OPERATIONS] - 1, -1, -1):
        operation = tape.operations[index]
        if not operation[ON_SIDE]:
            _pull(semiring, operation, 0, operation[LEFT_SIZE], tape, space)


@kernel
def count_step(
    rules_tuple: Rules,
    parameters: np.ndarray,
    cells_tuple: Cells,
    row: int,
    first_row: int,
    semiring: int,
    tape_tuple: Tape,
    space_tuple: Workspace,
    counts: np.ndarray,
) -> None:
    """Add the expected counts of a step whose results and their adjoints are all in place."""
    rules, cells = by_reference(rules_tuple), by_reference(cells_tuple)
    tape, space = by_reference(tape_tuple), by_reference(space_tuple)
    tape.header[FILLED] = -1  # the factors become their posteriors
    for index in range(tape.header[OPERATIONS] - 1, -1, -1):
        operation = tape.operations[index]
        if operation[FORM] == PRODUCT:
            size = operation[INNER] * operation[SUMMED]
            _pull(semiring, operation, 1, size, tape, space)
        if operation[ON_SIDE]:
            _pull(semiring, operation, 0, operation[LEFT_SIZE], tape, space)
        if operation[FACTOR] >= 0:
            record, at = tape.records[operation[FACTOR]], operation[RIGHT]
            hidden = cells.codes[row, record[OWNER]] < 0
            size = record[ROW_SIZE] * (rules.sizes[record[OWNER]] if hidden else 1)
            if not is_tiled(semiring, tape, space):
                _pull(semiring, operation, 1, size, tape, space)
            weigh(semiring, space.buffer, space.adjoints, at, size)
            posterior, spare = space.buffer[at:], space.adjoints[at:]
            add_counts(
                rules, parameters, cells, row, first_row, record, posterior, spare,
                space.scratch, counts,
            )  # fmt: skip
