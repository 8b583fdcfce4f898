"""The tables that sampling reads: each variable's children, and what redrawing it costs."""

from typing import NamedTuple

import numpy as np

from plait.arrays import aligned_zeros
from plait.infer.approximate.fans import fans_of, in_vectors, planes_of, row_of_odds
from plait.infer.approximate.job import Job
from plait.infer.approximate.wiring import wiring_of
from plait.kernels.approximate import conditionals as c
from plait.kernels.approximate import odds
from plait.kernels.approximate import wiring as w
from plait.kernels.approximate.conditionals import GibbsChain, Net
from plait.kernels.approximate.odds import Fans
from plait.kernels.layout import LAG, VARIABLE
from plait.model.spec import Spec, structural
from plait.ragged import owners, starts_of


class Tables(NamedTuple):
    """What sampling derives from a model's numbers."""

    parameters: np.ndarray
    fans: Fans
    children: tuple[np.ndarray, np.ndarray, np.ndarray]  # as in Net, with their starts
    costs: np.ndarray  # for each variable, of redrawing one of its cells


def tables_of(spec: Spec) -> Tables:
    tables = spec.memo.get(Tables)
    if tables is None or tables.parameters is not spec.parameters:
        fans = fans_of(spec)
        children = _children(spec, fans)
        costs = _costs(spec, fans, children[0], children[2])
        tables = spec.memo[Tables] = Tables(spec.parameters, fans, children, costs)
    return tables


def net_of(job: Job) -> Net:
    spec, tables, wide = job.spec, tables_of(job.spec), job.needs_wide_numbers or None
    binary = () if wide else tables.fans.binary  # one kernel serves all that need wide numbers
    return Net(
        spec.rules,
        job.wiring,
        tables.fans._replace(binary=binary),
        spec.parameters,
        *tables.children,
        spec.longest_lag,
        job.cells,
        job.owned,
        job.origins,
        binary,
        wide,
    )


def new_chain(
    net: Net, statuses: np.ndarray, kept: int, masks: tuple[int, int], seed: int
) -> GibbsChain:
    """A chain in which no rule counts yet, with `kept` rows of probabilities and odds."""
    # The padding keeps different threads' scratch out of one cache line.
    weights, spare, prior, room = aligned_zeros(4, in_vectors(net.rules.sizes.max()) + 16)
    return GibbsChain(
        statuses,
        np.full((kept, statuses.shape[1]), -1.0),
        aligned_zeros(kept, row_of_odds(net.fans)),
        *masks,
        np.array([seed], np.uint64),
        weights,
        spare,
        prior,
        room,
        np.zeros(np.diff(net.rules.parent_starts).max() + 16, np.int64),
    )


def _afresh_costs(spec: Spec) -> np.ndarray:
    """For each variable, of working out its rule."""
    terms, parents = np.diff(spec.rules.term_starts), np.diff(spec.rules.parent_starts)
    return 12 + 4 * terms[1::2] + 3 * parents[1::2]


def opening_costs(spec: Spec, steps: float) -> np.ndarray:
    """What more a cell costs at step 0 of that many, where every longer lag reads it too."""
    parent, links = links_by_parent(spec)
    sizes, child = spec.rules.sizes, links[:, VARIABLE]
    each = np.minimum(links[:, LAG], steps) * _afresh_costs(spec)[child] * (1 + sizes[child] / 8)
    return np.bincount(parent, each, len(sizes)) * sizes * (spec.longest_lag > 1)


def _costs(spec: Spec, fans: Fans, starts: np.ndarray, links: np.ndarray) -> np.ndarray:
    rules, sizes = spec.rules, spec.rules.sizes
    terms = np.diff(rules.term_starts)[1::2]
    child, table = links[:, VARIABLE], links[:, c.CHILD_TABLE]
    each = np.select([table >= 0, table == c.AFRESH], [3, _afresh_costs(spec)[child]])
    children = np.bincount(owners(starts), each, len(sizes))
    lengths = fans.runs[:, odds.HIGH] - fans.runs[:, odds.LOW]
    planes = planes_of(fans)
    lengths = np.where(lengths > 1, lengths + 20, 0.6 + 25 / max(planes, 1))
    spans = np.bincount(owners(fans.run_starts), lengths, len(sizes)) * planes
    rule_costs = np.where(fans.covered, 0, 2 * terms * sizes)
    return 30 + sizes * (children + rule_costs + 10) + 0.7 * (sizes - 1) * spans


@structural
def links_by_parent(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """The parent of each link that is read after step 0, and its row for Net.children."""
    rules, wiring = spec.rules, wiring_of(spec)
    rule = owners(rules.parent_starts)
    later = np.flatnonzero(rule % 2)
    parent, lag = rules.parents[later].T
    order = np.lexsort((lag, rule[later], parent))
    later, parent, lag = later[order], parent[order], lag[order]
    rule = rule[later]
    rows = np.zeros((len(later), 5), np.int32)
    rows[:, VARIABLE], rows[:, LAG], rows[:, c.EARLIEST] = rule // 2, lag, np.minimum(lag, 1)
    again = np.flatnonzero((rule[1:] == rule[:-1]) & (parent[1:] == parent[:-1]))
    rows[again + 1, c.EARLIEST] = lag[again] + 1
    rows[(lag == 0) & (np.diff(rules.parent_starts)[rule - 1] == 0), c.EARLIEST] = 1
    rows[:, c.CHILD_TABLE], plain = c.AFRESH, wiring.forms[rule] == w.PLAIN
    links = wiring.links[(wiring.link_starts[rule] + later - rules.parent_starts[rule])[plain]]
    rows[plain, c.CHILD_TABLE] = links[:, w.LINK_TABLE]
    rows[plain, c.CHILD_WEIGHT] = links[:, w.LINK_WEIGHT]
    return parent, rows


def _children(spec: Spec, fans: Fans) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    parent, rows = links_by_parent(spec)
    by_odds = fans.covered[rows[:, VARIABLE]]
    if by_odds.any():
        rows = rows.copy()
        rows[by_odds, c.CHILD_TABLE] = c.BY_ODDS
        rows = rows[np.lexsort((by_odds, parent))]
    starts = starts_of(np.bincount(parent, minlength=spec.variables))
    return starts, starts[1:] - np.bincount(parent[by_odds], minlength=spec.variables), rows
