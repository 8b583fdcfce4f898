"""The factors by which samplers keep the odds of logistic rules, and the layout of those odds."""

from typing import Any

import numpy as np

from plait.arrays import aligned
from plait.infer.approximate.wiring import shadows, statuses_tag
from plait.kernels import layout
from plait.kernels.approximate import odds
from plait.kernels.approximate.odds import Fans
from plait.kernels.approximate.tall_odds import TALL
from plait.kernels.lowlevel.simd import LANES, padded
from plait.model.spec import Spec
from plait.ragged import owners, starts_of

_WIDEST_GAP = 16  # children further apart than this go in separate runs
_MANY_PLANES = 5  # from which odds are tall


def fans_of(spec: Spec) -> Fans:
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
        widths, heights = in_vectors(sizes[sources]), in_vectors(sizes[runs[:, odds.LOW]])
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


def in_vectors(sizes: Any) -> Any:
    """Padded for tall odds."""
    return -(-sizes // TALL) * TALL


def _tall_logits(in_planes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    layers, planes, _ = in_planes.shape
    logits = np.zeros((layers, len(sizes), in_vectors(planes + 1)))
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


def row_of_odds(fans: Fans) -> int:
    """Its length."""
    _, planes, width = fans.logits.shape
    return planes * width if fans.tall else (2 * planes + 1) * width


def planes_of(fans: Fans) -> int:
    return int(fans.sizes[fans.covered].max(initial=1)) - 1


def as_saved(fans: Fans, odds: np.ndarray) -> np.ndarray:
    """Rows of odds in planes, as filter states hold them. Tall ones need no marks."""
    if not fans.tall:
        return odds
    planes, variables, rows = planes_of(fans), len(fans.sizes), odds.shape[:-1]
    saved = np.zeros((*rows, 2 * planes + 1, padded(variables)))
    saved[..., :planes, :variables] = odds.reshape(*rows, variables, -1)[..., 1 : planes + 1].mT
    return saved


def from_saved(fans: Fans, saved: np.ndarray) -> np.ndarray:
    if not fans.tall:
        return saved
    planes, variables, rows = planes_of(fans), len(fans.sizes), saved.shape[:-2]
    odds = np.zeros((*rows, *fans.logits.shape[1:]))
    odds[..., 0], odds[..., 1 : planes + 1] = 1, saved[..., :planes, :variables].mT
    return odds.reshape(*rows, -1)
