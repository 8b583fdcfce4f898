"""The matrix form of a small block: the product of its factors, for each context of known cells.

Context `c` is the one at row `contexts[c, 0]` of a sequence that starts at row `contexts[c, 1]`.
`records[f, 0]` describes factor `f` at a first row, and `records[f, 1]` at a later one.
`entries[f, ·]` holds, for each old state and for each new one, its share of an entry's position.
Matrices of one column, with runs of 1, hold factors that read only the old state; and those
of one row, factors that read only the new one.
"""

import numpy as np

from plait.kernels.exact.factors import OWNER, add_counts, fill
from plait.kernels.jit import by_reference, kernel
from plait.kernels.layout import Cells, Rules
from plait.kernels.lowlevel.simd import LANES, fma, keep_compact, load, splat, splat_like, store

_ROWS_AT_ONCE = 64


@kernel
def write_matrices(
    rules_tuple: Rules,
    parameters: np.ndarray,
    cells_tuple: Cells,
    contexts: np.ndarray,
    records: np.ndarray,
    entries: np.ndarray,
    runs: np.ndarray,
    table: np.ndarray,
    scratch: np.ndarray,
    log_matrices: np.ndarray,
) -> None:
    """Factor `f` is the same for `runs[f]` new states in a row. The longest runs come first, so
    each row of a matrix is refined from coarse to fine, at about twice the cost of writing it."""
    rules = by_reference(rules_tuple)
    cells = by_reference(cells_tuple)
    _, states, columns = log_matrices.shape
    for context in range(len(contexts)):
        row, first_row = contexts[context, 0], contexts[context, 1]
        later = 1 if row > first_row else 0
        for factor in range(len(records)):
            record, shares = records[factor, later], entries[factor, later]
            known = np.int64(cells.codes[row, record[OWNER]])
            size = fill(rules, parameters, cells, row, first_row, record, known, table, scratch)
            for at in range(size):
                table[at] = np.log(table[at])
            run, coarser = runs[factor], runs[factor - 1] if factor else columns
            for old in range(states if later else 1):
                weights, origin = log_matrices[context, old], shares[0, old]
                new, refined, so_far = 0, 0, 0.0
                while new < columns:  # a range with a variable step would cost a division
                    if new == refined and factor:
                        so_far, refined = weights[np.uint64(new)], new + coarser
                    entry = np.uint64(origin + shares[1, np.uint64(new)])
                    weights[np.uint64(new)] = so_far + table[entry]
                    new += run
        for old in range(states if not later else 0):
            for new in range(columns):
                log_matrices[context, old, new] = log_matrices[context, 0, new]


@kernel
def count_factors(
    rules_tuple: Rules,
    parameters: np.ndarray,
    cells_tuple: Cells,
    contexts: np.ndarray,
    records: np.ndarray,
    entries: np.ndarray,
    runs: np.ndarray,
    table: np.ndarray,
    scratch: np.ndarray,
    matrix_counts: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Pass the expected uses of each entry of each matrix on to the parameters."""
    rules = by_reference(rules_tuple)
    cells = by_reference(cells_tuple)
    _, states, columns = matrix_counts.shape
    posterior = np.empty(len(table))
    for context in range(len(contexts)):
        row, first_row = contexts[context, 0], contexts[context, 1]
        later = 1 if row > first_row else 0
        for factor in range(len(records)):
            record, shares = records[factor, later], entries[factor, later]
            for at in range(len(posterior)):
                posterior[at] = 0.0
            for old in range(states):
                for first in range(0, columns, runs[factor]):
                    uses = 0.0
                    for new in range(first, first + runs[factor]):
                        uses += matrix_counts[context, old, np.uint64(new)]
                    posterior[np.uint64(shares[0, old] + shares[1, first])] += uses
            add_counts(
                rules, parameters, cells, row, first_row, record, posterior, table, scratch, counts
            )


@kernel
def sum_states(
    states: np.ndarray, indicators: np.ndarray, columns: np.ndarray, marginals: np.ndarray
) -> None:
    """`marginals[:, columns] = states @ indicators`, whose rows are padded to whole vectors.

    A column of -1 is skipped. BLAS would wake threads of its own, which spin in the way of ours.
    """
    keep_compact()
    count, lanes = indicators.shape
    sums = np.empty(_ROWS_AT_ONCE * lanes)
    for first in range(0, len(states), _ROWS_AT_ONCE):
        rows = min(_ROWS_AT_ONCE, len(states) - first)
        for k in range(0, lanes, LANES):
            for row in range(0, rows, 4):  # four sums at once, so that none waits
                a = b = c = d = splat(0.0)
                at, last = (first + row) * count, (first + rows - 1) * count
                second, third = min(at + count, last), min(at + 2 * count, last)
                fourth = min(at + 3 * count, last)
                for state in range(count):
                    has = load(indicators, state * lanes + k)
                    a = fma(splat_like(a, states, at + state), has, a)
                    b = fma(splat_like(a, states, second + state), has, b)
                    c = fma(splat_like(a, states, third + state), has, c)
                    d = fma(splat_like(a, states, fourth + state), has, d)
                store(sums, row * lanes + k, a)
                store(sums, (row + 1) * lanes + k, b)
                store(sums, (row + 2) * lanes + k, c)
                store(sums, (row + 3) * lanes + k, d)
        for k in range(len(columns)):
            column = np.uint64(columns[k])
            for row in range(rows if columns[k] >= 0 else 0):
                marginals[np.uint64(first + row), column] = sums[np.uint64(row * lanes + k)]
