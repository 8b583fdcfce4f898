"""A cell's rule as a table over the cells that are hidden, and that table's expected counts.

A factor is described by a record. Its table is `[own status, hidden parents...]`, with only the
observed row where the cell's own status is known.
"""

import numpy as np

from plait.kernels.jit import inline, shared
from plait.kernels.layout import (
    END_READ,
    FIRST_READ,
    SLOT,
    VARIABLE,
    Cells,
    Rules,
)
from plait.kernels.rules import (
    count_terms,
    has_logits,
    parent_row,
    rule_at,
    softmax,
    term_entry,
    term_weight,
)

# Entries of a record. From CELLS on come the AXES hidden parents, slowest first, each as its
# position in the flattened codes less that of the first cell of the factor's row.
OWNER, AT, ROW_SIZE, AXES, CELLS = range(5)
MAX_AXES = 62  # a set of axes is the bits of an int64
RECORD_WIDTH = CELLS + MAX_AXES

# Rows of the integer scratch array. The first two are by slot, and the rest are lists.
_STATUS, _AXIS, _HIDDEN_SLOT, _TERM, _TERM_SLOT, _AXIS_SIZE, _AXIS_STRIDE = range(7)
SCRATCH_ROWS = 7
_NO_SLOT, _SEVERAL_SLOTS = -1, -2


@inline
def _bind(
    rules: Rules, cells: Cells, row: int, first_row: int, record: np.ndarray, scratch: np.ndarray
) -> int:
    """Give each parent slot its status or its axis; return the number of hidden slots."""
    rule, hidden = rule_at(record[OWNER], row, first_row), 0
    first, width = rules.parent_starts[rule], len(rules.sizes)
    for parent in range(first, rules.parent_starts[rule + 1]):
        source_row, source = (
            parent_row(rules, parent, row, first_row),
            rules.parents[parent, VARIABLE],
        )
        code, axis = cells.codes[source_row, source], -1
        if code < 0:
            axis = 0
            while record[CELLS + axis] != (source_row - row) * width + source:
                axis += 1
            scratch[_AXIS_SIZE, axis] = rules.sizes[source]
            scratch[_HIDDEN_SLOT, hidden] = parent - first
            hidden += 1
        scratch[_STATUS, parent - first], scratch[_AXIS, parent - first] = code, axis
    stride = 1
    for axis in range(record[AXES] - 1, -1, -1):
        scratch[_AXIS_STRIDE, axis] = stride
        stride *= scratch[_AXIS_SIZE, axis]
    return hidden


@inline
def _visit(entry: int, hidden: int, scratch: np.ndarray) -> None:
    """Give the hidden slots the statuses that they have at one entry of a row."""
    for listed in range(hidden):
        slot = scratch[_HIDDEN_SLOT, listed]
        axis = scratch[_AXIS, slot]
        scratch[_STATUS, slot] = entry // scratch[_AXIS_STRIDE, axis] % scratch[_AXIS_SIZE, axis]


@inline
def _hidden_slot(rules: Rules, term: int, scratch: np.ndarray) -> int:
    found = _NO_SLOT
    for read in range(rules.terms[term, FIRST_READ], rules.terms[term, END_READ]):
        slot = rules.reads[read, SLOT]
        if scratch[_AXIS, slot] >= 0 and slot != found:
            found = slot if found == _NO_SLOT else _SEVERAL_SLOTS
    return found


@shared
def fill(
    rules: Rules,
    parameters: np.ndarray,
    cells: Cells,
    row: int,
    first_row: int,
    record: np.ndarray,
    known: int,
    table: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Write the probabilities of status `known`, or of all if it is -1, and return their number.

    A softmax needs room for all of them in either case. Terms that read one hidden parent are
    added as the table grows by that parent's axis, so many such terms cost no more than one.
    """
    u = np.uint64
    variable, row_size = record[OWNER], record[ROW_SIZE]
    rule = rule_at(variable, row, first_row)
    logits = has_logits(rules, rule)
    low, count = (known, 1) if known >= 0 and not logits else (0, rules.sizes[variable])
    hidden = _bind(rules, cells, row, first_row, record, scratch)
    statuses, covariates = scratch[_STATUS], cells.covariates[row]

    for status in range(count):
        table[u(status * row_size)] = 0.0
    listed, joint = 0, False
    for term in range(rules.term_starts[rule], rules.term_starts[rule + 1]):
        slot = _hidden_slot(rules, term, scratch) if hidden else _NO_SLOT
        if slot != _NO_SLOT:
            scratch[_TERM, listed], scratch[_TERM_SLOT, listed] = term, slot
            listed += 1
            joint |= slot == _SEVERAL_SLOTS
            continue
        entry = term_entry(rules, term, statuses)
        if entry >= 0:
            weight = term_weight(rules, parameters, term, covariates)
            for status in range(count):
                table[u(status * row_size)] += weight * parameters[u(entry + low + status)]

    for axis in range(record[AXES] - 1, -1, -1):
        size, run = scratch[_AXIS_SIZE, axis], scratch[_AXIS_STRIDE, axis]
        for status in range(count):
            for copy in range(1, size):
                for at in range(status * row_size, status * row_size + run):
                    table[u(at + copy * run)] = table[u(at)]
        for item in range(listed):
            term, slot = scratch[_TERM, item], scratch[_TERM_SLOT, item]
            if slot < 0 or scratch[_AXIS, slot] != axis:
                continue
            weight = term_weight(rules, parameters, term, covariates)
            for value in range(size):
                statuses[slot] = value
                entry = term_entry(rules, term, statuses)
                if entry >= 0:
                    for status in range(count):
                        part = weight * parameters[u(entry + low + status)]
                        for at in range(run):
                            table[u(status * row_size + value * run + at)] += part

    for at in range(row_size if joint else 0):
        _visit(at, hidden, scratch)
        for item in range(listed):
            term = scratch[_TERM, item]
            entry = term_entry(rules, term, statuses)
            if scratch[_TERM_SLOT, item] < 0 and entry >= 0:
                weight = term_weight(rules, parameters, term, covariates)
                for status in range(count):
                    table[status * row_size + at] += weight * parameters[entry + low + status]

    if logits:
        softmax(table, count, row_size)
        for at in range(row_size if known >= 0 else 0):
            table[at] = table[known * row_size + at]
    return row_size if known >= 0 else count * row_size


@shared
def add_counts(
    rules: Rules,
    parameters: np.ndarray,
    cells: Cells,
    row: int,
    first_row: int,
    record: np.ndarray,
    posterior: np.ndarray,
    table: np.ndarray,
    scratch: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Share `posterior`, the expected uses of each entry of the table, among the parameters.

    `table` is overwritten.
    """
    variable, row_size = record[OWNER], record[ROW_SIZE]
    rule = rule_at(variable, row, first_row)
    logits = has_logits(rules, rule)
    known = np.int64(cells.codes[row, variable])
    low, count = (known, 1) if known >= 0 and not logits else (0, rules.sizes[variable])
    fill(rules, parameters, cells, row, first_row, record, -1 if logits else known, table, scratch)
    hidden = _bind(rules, cells, row, first_row, record, scratch)
    for at in range(row_size):
        # The table becomes the derivative of the log-likelihood by the sum of the terms.
        uses = 0.0
        for status in range(count if known < 0 else 1):
            uses += posterior[status * row_size + at]
        if uses == 0.0:
            continue
        for status in range(count):
            entry = status * row_size + at
            share = posterior[entry] if known < 0 else uses * (low + status == known)
            if logits:
                table[entry] = share - uses * table[entry]
            else:
                table[entry] = share / max(table[entry], 1e-300)
        _visit(at, hidden, scratch)
        slopes = (table[at:], row_size, low, count)
        count_terms(
            rules, parameters, rule, scratch[_STATUS], cells.covariates[row], slopes, counts
        )
