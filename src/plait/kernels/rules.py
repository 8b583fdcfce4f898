"""A rule's probabilities when all its parents are known, and simulation."""

import numpy as np

from plait.kernels.draws import pick
from plait.kernels.jit import by_reference, helper, inline, kernel, shared
from plait.kernels.layout import (
    AGE,
    COVARIATE,
    END_READ,
    FIRST_READ,
    GUARD,
    LAG,
    OPENS_LOGITS,
    SLOT,
    SOFTMAX,
    STRIDE,
    TABLE,
    VARIABLE,
    WEIGHT,
    Cells,
    Rules,
)
from plait.kernels.lowlevel.semirings import Sum
from plait.kernels.lowlevel.semirings import total as lane_sum
from plait.kernels.lowlevel.simd import (
    LANES,
    exp,
    keep_compact,
    lane_max,
    larger,
    load_first,
    splat,
    store_first,
)


@inline
def most_statuses(rules: Rules) -> int:
    most = 0
    for variable in range(len(rules.sizes)):  # `max()` of an array is slow to compile
        most = max(most, rules.sizes[variable])
    return most


@inline
def term_entry(rules: Rules, term: int, statuses: np.ndarray) -> int:
    """Where the term's row for these parents' statuses starts, or -1 if a guard shuts it off."""
    # Unsigned indices spare each access a test for negative ones.
    index = np.uint64(term)
    entry = rules.terms[index, TABLE]
    for read in range(
        np.uint64(rules.terms[index, FIRST_READ]), np.uint64(rules.terms[index, END_READ])
    ):
        status, guard = statuses[np.uint64(rules.reads[read, SLOT])], rules.reads[read, GUARD]
        if guard >= 0 and not rules.guards[guard + status]:
            return -1
        entry += rules.reads[read, STRIDE] * status
    return entry


@inline
def term_weight(rules: Rules, parameters: np.ndarray, term: int, covariates: np.ndarray) -> float:
    weight, covariate = parameters[rules.terms[term, WEIGHT]], rules.terms[term, COVARIATE]
    return weight if covariate < 0 else weight * covariates[covariate]


@inline
def has_logits(rules: Rules, rule: int) -> bool:
    """Whether the rule's terms are logits. A SOFTMAX variable's initial distribution is not."""
    if rule % 2 == 0 and rules.terms[rules.term_starts[rule], COVARIATE] == OPENS_LOGITS:
        return True
    if rules.kinds[rule // 2] != SOFTMAX:
        return False
    first, later = rules.term_starts[rule], rules.term_starts[rule | 1]
    return rules.terms[first, TABLE] == rules.terms[later, TABLE]


@shared
def softmax(table: np.ndarray, size: int, columns: int) -> None:
    """Turn each column of `(size, columns)` logits into probabilities.

    Vectors go across the columns, or down a lone one.
    """
    keep_compact()
    alone, end = columns == 1, size * columns
    step = LANES if alone else columns
    for first in range(0, columns, LANES):
        high, mass = splat(-np.inf), splat(0.0)
        for at in range(first, end, step):
            count = end - at if alone else columns - first
            high = larger(load_first(table, at, count, -np.inf), high)
        high = splat(lane_max(high)) if alone else high
        for at in range(first, end, step):
            count = end - at if alone else columns - first
            odds = exp(load_first(table, at, count, -np.inf) - high)
            store_first(table, at, count, odds)
            mass = mass + odds
        mass = lane_sum(Sum(), mass) if alone else mass
        for at in range(first, end, step):
            count = end - at if alone else columns - first
            store_first(table, at, count, load_first(table, at, count, 0.0) / mass)


@helper
def distribution(
    rules: Rules,
    parameters: np.ndarray,
    rule: int,
    statuses: np.ndarray,
    covariates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the probability of each status, given the parents' `statuses` by slot."""
    size, kind = rules.sizes[rule // 2], rules.kinds[rule // 2]
    for status in range(size):
        out[status] = 0.0
    for term in range(rules.term_starts[rule], rules.term_starts[rule + 1]):
        entry = term_entry(rules, term, statuses)
        if entry >= 0:
            weight = term_weight(rules, parameters, term, covariates)
            for status in range(size):
                out[status] += weight * parameters[entry + status]
    if has_logits(rules, rule):
        softmax(out, size, 1)
    elif kind == AGE and rule % 2:
        out[0 if statuses[0] else min(statuses[1] + 1, size - 1)] = 1.0


@inline
def count_terms(
    rules: Rules,
    parameters: np.ndarray,
    rule: int,
    statuses: np.ndarray,
    covariates: np.ndarray,
    slopes: tuple[np.ndarray, int, int, int],
    counts: np.ndarray,
) -> None:
    """Add θ · ∂ log L / ∂θ, or for logits ∂ log L / ∂θ, for one setting of the parents.

    `slopes` holds the derivatives of log L by the sum of the terms: an array, its stride, the first
    status that it covers, and how many.
    """
    by_status, stride, low, count = slopes
    logits = has_logits(rules, rule)
    for term in range(rules.term_starts[rule], rules.term_starts[rule + 1]):
        entry = term_entry(rules, term, statuses)
        if entry < 0:
            continue
        weight, total = term_weight(rules, parameters, term, covariates), 0.0
        for status in range(count):
            at = np.uint64(entry + low + status)
            part = weight * by_status[status * stride] * (1.0 if logits else parameters[at])
            counts[at] += part
            total += part
        counts[rules.terms[term, WEIGHT]] += total


@inline
def measured_at(cells: Cells, row: int, variable: int) -> int:
    """Where in `cells.soft` the cell's measurements are, or -1."""
    column = cells.soft_column[np.uint64(variable)]
    return cells.soft_at[np.uint64(row), np.uint64(column)] if column >= 0 else -1


@inline
def rule_at(variable: int, row: int, first_row: int) -> int:
    return 2 * variable + (1 if row > first_row else 0)


@inline
def parent_row(rules: Rules, parent: int, row: int, first_row: int) -> int:
    return max(row - rules.parents[parent, LAG], first_row)


@inline
def read_parents(
    rules: Rules, codes: np.ndarray, rule: int, row: int, first_row: int, statuses: np.ndarray
) -> bool:
    """Write the parents' codes by slot, and say whether all of them are known."""
    first, known = rules.parent_starts[rule], True
    for parent in range(first, rules.parent_starts[rule + 1]):
        code = codes[parent_row(rules, parent, row, first_row), rules.parents[parent, VARIABLE]]
        statuses[parent - first] = code
        known &= code >= 0
    return known


@kernel
def simulate(
    rules_tuple: Rules,
    parameters: np.ndarray,
    codes: np.ndarray,
    starts: np.ndarray,
    covariates: np.ndarray,
    uniforms: np.ndarray,
) -> None:
    """Draw each cell of `codes` that is -1 from its rule, using one of `uniforms` for each."""
    rules = by_reference(rules_tuple)
    statuses = np.empty(len(rules.parents), np.int64)
    probabilities = np.empty(most_statuses(rules))
    used = 0
    for sequence in range(len(starts) - 1):
        first_row = starts[sequence]
        for row in range(first_row, starts[sequence + 1]):
            for variable in rules.order:
                if codes[row, variable] < 0:
                    rule = rule_at(variable, row, first_row)
                    read_parents(rules, codes, rule, row, first_row, statuses)
                    distribution(rules, parameters, rule, statuses, covariates[row], probabilities)
                    codes[row, variable] = pick(
                        probabilities, rules.sizes[variable], uniforms[used]
                    )
                    used += 1
