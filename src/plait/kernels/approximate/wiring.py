"""The rules as approximate inference reads them: a flat table of links, and who owns each cell."""

from typing import NamedTuple

import numpy as np

from plait.kernels.forest import root_of
from plait.kernels.jit import inline, kernel
from plait.kernels.layout import HIDDEN, LAG, OBSERVED, READOUT, VARIABLE, Rules
from plait.kernels.rules import rule_at

# Forms of rule.
PLAIN = 0  # a term for each link, which reads that link alone: influence, or one parent at most
TERMS = 1  # tables and switches; the links are the rule's parents
TIMED = 2  # TERMS under a duration; two more links lead to the visit before and the visit now
LOGITS = 3  # sampled; it has no links, and propagation takes it for uniform
TIMER = 4  # `ended` or `age`, which the timed site speaks for

# Columns of Wiring.links, after VARIABLE and LAG. A link to variable -1 reads status 0.
COLUMN, SIZE, LINK_TABLE, LINK_WEIGHT = 2, 3, 4, 5
# Columns of Wiring.timing. Status s at age a continues with θ[HAZARDS + s * BY_STATUS + 2 * a] and
# ends with the entry after it. The slots are those of `ended` and of the status before.
HAZARDS, BY_STATUS, AGES, ENDED_SLOT, BEFORE_SLOT, ENDED, AGE_VARIABLE = range(7)


class Wiring(NamedTuple):
    """A belief about an age is one about the whole visit: entry `status * ages + age`."""

    order: np.ndarray  # (variables,) as in Rules
    sizes: np.ndarray  # (variables,) as in Rules
    columns: np.ndarray  # (variables + 1,) where each variable's belief starts in a row
    forms: np.ndarray  # (2 * variables,) int8
    link_starts: np.ndarray  # (2 * variables + 1,)
    links: np.ndarray  # (·, 6) int32
    timing: np.ndarray  # (variables, 7), or empty when no site has a duration


@inline
def source_row(row: int, lag: int, start: int) -> int:
    return row - lag if row - lag > start else start


@kernel
def mark_owned(rules: Rules, roles: np.ndarray, origins: np.ndarray, owned: np.ndarray) -> None:
    """Mark the hidden cells, and the observed cells and read-outs that have a hidden parent.

    `origins` holds the first row of each row's sequence.
    """
    starts, parents = rules.parent_starts, rules.parents
    for row in range(len(roles)):
        for variable in range(roles.shape[1]):
            role = roles[row, variable]
            mine = role == HIDDEN
            if role == OBSERVED or role == READOUT:
                rule = rule_at(variable, row, origins[row])
                for k in range(starts[rule], starts[rule + 1]):
                    source = source_row(row, parents[k, LAG], origins[row])
                    if roles[source, parents[k, VARIABLE]] == HIDDEN:
                        mine = True
                        break
            owned[row, variable] = mine


@kernel
def mark_loops(
    wiring: Wiring,
    roles: np.ndarray,
    origins: np.ndarray,
    places: np.ndarray,
    roots: np.ndarray,
    looped: np.ndarray,
) -> None:
    """Mark the variables whose rules close a loop of hidden cells. `roots` starts as 0, 1, 2..."""
    links, width = wiring.links, roles.shape[1]
    for row in range(len(roles)):
        for variable in range(width):
            rule = rule_at(variable, row, origins[row])
            last = wiring.link_starts[rule + 1] if places[row, variable] >= 0 else 0
            joined = row * width + variable if roles[row, variable] == HIDDEN else -1
            for k in range(wiring.link_starts[rule], last):
                source, parent = source_row(row, links[k, LAG], origins[row]), links[k, VARIABLE]
                if parent < 0 or roles[source, parent] != HIDDEN:
                    continue
                cell = root_of(roots, source * width + parent)
                joined = root_of(roots, joined) if joined >= 0 else -1
                looped[variable] |= cell == joined
                if joined >= 0:
                    roots[joined] = cell
                joined = cell
