"""The tables that sampling reads: each variable's children, and the logistic rules' factors."""

from typing import Any, NamedTuple

import numpy as np

from plait.arrays import aligned, aligned_zeros
from plait.infer.approximate.job import Job
from plait.infer.approximate.wiring import shadows, statuses_tag, wiring_of
from plait.kernels import layout
from plait.kernels.approximate import conditionals as c
from plait.kernels.approximate import odds
from plait.kernels.approximate import wiring as w
from plait.kernels.approximate.conditionals import GibbsChain, Net
from plait.kernels.approximate.odds import Fans
from plait.kernels.approximate.tall_odds import TALL
from plait.kernels.layout import LAG, VARIABLE
from plait.kernels.lowlevel.simd import LANES, padded
from plait.model.spec import Spec, structural
from plait.ragged import owners, starts_of

_WIDEST_GAP = 16  # children further apart than this go in separate runs
_MANY_PLANES = 5  # from which odds are tall


class Tables(NamedTuple):
    """What sampling derives from a model's numbers."""

    parameters: np.ndarray
    fans: Fans
    children: tuple[np.ndarray, np.ndarray, np.ndarray]  # as in Net, with their starts
    costs: np.ndarray  # for each variable, of redrawing one of its cells


def tables_of(spec: Spec) -> Tables:
    tables = spec.memo.get(Tables)
    if tables is None or tables.parameters is not spec.parameters:
        fans = _fans(spec)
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


def row_of_odds(fans: Fans) -> int:
    """Its length."""
    _, planes, width = fans.logits.shape
    return planes * width if fans.tall else (2 * planes + 1) * width


def _planes(fans: Fans) -> int:
    return int(fans.sizes[fans.covered].max(initial=1)) - 1


def as_saved(fans: Fans, odds: np.ndarray) -> np.ndarray:
    """Rows of odds in planes, as filter states hold them. Tall ones need no marks."""
    if not fans.tall:
        return odds
    planes, variables, rows = _planes(fans), len(fans.sizes), odds.shape[:-1]
    saved = np.zeros((*rows, 2 * planes + 1, padded(variables)))
    saved[..., :planes, :variables] = odds.reshape(*rows, variables, -1)[..., 1 : planes + 1].mT
    return saved


def from_saved(fans: Fans, saved: np.ndarray) -> np.ndarray:
    if not fans.tall:
        return saved
    planes, variables, rows = _planes(fans), len(fans.sizes), saved.shape[:-2]
    odds = np.zeros((*rows, *fans.logits.shape[1:]))
    odds[..., 0], odds[..., 1 : planes + 1] = 1, saved[..., :planes, :variables].mT
    return odds.reshape(*rows, -1)


def new_chain(
    net: Net, statuses: np.ndarray, kept: int, masks: tuple[int, int], seed: int
) -> GibbsChain:
    """A chain in which no rule counts yet, with `kept` rows of probabilities and odds."""
    # The padding keeps different threads' scratch out of one cache line.
    weights, spare, prior, room = aligned_zeros(4, _tall(net.rules.sizes.max()) + 16)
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
    planes = _planes(fans)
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


def _fans(spec: Spec) -> Fans:
    rules, theta, sizes = spec.rules, spec.parameters, spec.rules.sizes
    logistic, rule = rules.kinds == layout.SOFTMAX, owners(rules.term_starts)
    kept = (rule % 2 == 1) & logistic[rule // 2]
    terms, rule = rules.terms[kept], rule[kept]
    child, reading = rule // 2, terms[:, layout.END_READ] > terms[:, layout.FIRST_READ]
    slots = rules.reads[terms[reading, layout.FIRST_READ], layout.SLOT]
    parent, lag = rules.parents[rules.parent_starts[rule[reading]] + slots].T

    # An entry for each term, status of its parent, and status of its child but the first.
    heights = np.ones(len(terms), np.int64)
    heights[reading] = sizes[parent]
    entry_starts = starts_of(heights * (sizes[child] - 1))
    term = owners(entry_starts)
    status, plane = np.divmod(np.arange(len(term)) - entry_starts[term], sizes[child[term]] - 1)
    at = terms[term, layout.TABLE] + status * sizes[child[term]]
    logits = theta[at + plane + 1] - theta[at]
    # An interaction changes from row to row, so it cannot be kept as odds.
    # Nor can a product of two parents.
    joint = terms[:, layout.END_READ] > terms[:, layout.FIRST_READ] + 1
    steepness = np.where(joint | reading & (terms[:, layout.COVARIATE] >= 0), np.inf, 0)
    np.maximum.at(steepness, term, np.abs(logits))
    covered = logistic & (np.bincount(child, steepness, len(sizes)) < odds.STEEPEST)
    covered &= ~shadows(spec)  # one look at them costs less than keeping them up to date

    planes, width = sizes[covered].max(initial=1) - 1, padded(len(sizes)) * covered.any()
    fixed = np.zeros((1 + spec.covariate_count, planes, width))
    fixed[0] = np.where(np.arange(1, planes + 1)[:, None] < np.resize(sizes, width), 0, -np.inf)
    constant = covered[child[term]] & ~reading[term]
    layers = terms[term[constant], layout.COVARIATE] + 1
    np.add.at(fixed, (layers, plane[constant], child[term[constant]]), logits[constant])

    linked, tall = covered[child[reading]], bool(planes >= _MANY_PLANES)
    run_of = np.zeros(len(terms), np.int64)
    sources, runs, run_of[np.flatnonzero(reading)[linked]] = _runs(
        parent[linked], lag[linked], child[reading][linked], 1 if tall else LANES
    )
    read = covered[child[term]] & reading[term]
    run, status, plane, logits = run_of[term[read]], status[read], plane[read], logits[read]
    if tall:
        fixed = _tall_logits(fixed, sizes)
        widths, heights = _tall(sizes[sources]), _tall(sizes[runs[:, odds.LOW]])
        upright = (sizes[sources] + 1) * heights
        places = starts_of(upright + sizes[runs[:, odds.LOW]] * widths)
        turned = upright[run] + (plane + 1) * widths[run] + status
        at = np.stack([(status + 1) * heights[run] + plane + 1, turned])
    else:
        lengths = runs[:, odds.HIGH] - runs[:, odds.LOW]
        places = starts_of((sizes[sources] + 1) * planes * lengths)
        at = (
            ((status + 1) * planes + plane) * lengths[run] + child[term[read]] - runs[run, odds.LOW]
        )
    runs[:, odds.AT] = places[:-1]
    effects = np.bincount((at + places[run]).ravel(), np.resize(logits, at.size), places[-1])
    run_starts = starts_of(np.bincount(sources, minlength=len(sizes)))
    factors, inverses = (np.exp(logs, out=aligned(len(logs))) for logs in (effects, -effects))
    return Fans(
        covered, run_starts, runs, factors, inverses, fixed, sizes, tall, statuses_tag(spec)
    )


def _tall(sizes: Any) -> Any:
    return -(-sizes // TALL) * TALL


def _tall_logits(in_planes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    layers, planes, _ = in_planes.shape
    logits = np.zeros((layers, len(sizes), _tall(planes + 1)))
    logits[0, :, planes + 1 :] = -np.inf
    logits[..., 1 : planes + 1] = in_planes[..., : len(sizes)].mT
    return logits


def _runs(
    parent: np.ndarray, lag: np.ndarray, child: np.ndarray, lanes: int
) -> tuple[np.ndarray, ...]:
    """Group links into runs of nearby children: each run's parent, the runs, each link's run."""
    order = np.lexsort((child, lag, parent))
    parent, lag, child = parent[order], lag[order], child[order]
    opens = np.ones(len(order), bool)
    apart = np.diff(child) > (_WIDEST_GAP if lanes > 1 else 0)
    opens[1:] = (np.diff(parent) != 0) | (np.diff(lag) != 0) | apart
    runs = np.zeros((opens.sum(), 4), np.int64)
    runs[:, odds.RUN_LAG], runs[:, odds.LOW] = lag[opens], child[opens] // lanes * lanes
    runs[:, odds.HIGH] = (child[np.roll(opens, -1)] // lanes + 1) * lanes
    run_of = np.empty(len(order), np.int64)
    run_of[order] = np.cumsum(opens) - 1
    return parent[opens], runs, run_of
