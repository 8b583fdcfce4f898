"""The distribution of a missing number: its median, its scale and its shape."""

from dataclasses import dataclass

import numpy as np

from plait.learn import settings
from plait.learn.regression.ridge import CrossFit, cross_fit, solve
from plait.learn.select.impute.analogues import analogues
from plait.learn.select.impute.context import Context, find_knots, ramps, stacked
from plait.learn.select.impute.holes import Holes

_TINY = 1e-4  # of a column's spread: smaller errors are not told apart
_STRAIGHT = 1 - 1e-6  # the persistence at which a bridge is a straight line
_SCALE_PENALTY = 8.0  # a prior of ±0.35 on the power with which each sign scales the error
_ROBUST = 0.5  # scales of error, past which a cell's weight falls as in a fit of the median


@dataclass(frozen=True, eq=False)
class Located:
    """For each cell, in standard scores. Those of practice holes are held-out predictions."""

    centres: np.ndarray
    scales: np.ndarray  # the mean absolute error
    redundancy: float  # how many practice cells make one independent error
    circular: bool = False  # the scores are turns, from 0 to 1

    def errors(self, truth: np.ndarray) -> np.ndarray:
        return (truth - self.centres + 0.5) % 1 - 0.5 if self.circular else truth - self.centres


@dataclass(frozen=True, eq=False)
class _ColumnScores:
    """A column's scores by row, and what is known of them at each cell of the holes."""

    context: Context
    values: np.ndarray  # (rows,), 0 where not `known`
    known: np.ndarray
    truth: np.ndarray
    draft: np.ndarray
    deviations: np.ndarray
    edges: np.ndarray  # (2, cells): the values there, or the draft where there is none
    knots: np.ndarray
    redundancy: float


@dataclass(frozen=True, eq=False)
class _Regressions:
    """Two estimates from the other columns and the calendar."""

    static: np.ndarray  # from a regression on levels
    errors: np.ndarray  # (rows,): its held-out errors, or 0
    edge_errors: np.ndarray  # (2, cells)
    pulls: np.ndarray  # (2, cells): the weights with which those errors carry into the hole
    bridged: np.ndarray  # from a regression on what is left once the edges are allowed for


def locate(context: Context, scores: np.ndarray) -> Located:
    """Correct the draft by what it cannot see: curves, products, slow levels and local cycles."""
    holes, values = context.holes, np.nan_to_num(scores).astype(np.float32)
    truth, draft, deviations = values[holes.rows], context.means[0], context.deviations[0] + _TINY
    redundancy = holes.redundancy((truth - draft) / deviations)
    edges = np.where(holes.edges >= 0, values[holes.edges], draft)
    known, knots = ~np.isnan(scores), find_knots(scores)
    column = _ColumnScores(
        context, values, known, truth, draft, deviations, edges, knots, redundancy
    )
    regressions = _regressions(column)
    carried = regressions.static + (regressions.pulls * regressions.edge_errors).sum(0)
    line = (_bridge(_STRAIGHT, holes.distances) * (edges - draft)).sum(0)
    experts = np.array([regressions.bridged - draft, carried - draft, line])
    corrections = _corrections(column, regressions, experts)
    signs = _signs_of_trouble(column, experts)
    centres = prior = _first_blend(column, experts)
    if (alike := analogues(context, prior, truth - prior)) is not None:
        errors = (truth - prior)[alike]
        middle, level = np.median(errors, 1), np.median(truth[alike], 1)
        corrections.append(np.array([errors.mean(1), middle, level - prior]))
        spread = np.abs(errors - middle[:, None]).mean(1) + deviations / 20
        signs = np.vstack([signs, np.log(spread)])
    corrections += [_means_by(key, truth - prior, holes) for key in context.partners + 1]
    design, groups = stacked(corrections)
    scales = _scales(column, centres, signs)
    for _ in range(2):  # reweighted towards the median
        weights = _weights(truth - centres, scales, holes.practice)
        fit = cross_fit(design, truth - prior, holes.bounds, groups, weights, redundancy)
        centres = prior + fit.predict(design)
    return Located(centres, _scales(column, centres, signs), redundancy)


def _regressions(column: _ColumnScores) -> _Regressions:
    context, truth, holes = column.context, column.truth, column.context.holes
    ones = np.ones((1, len(truth)), np.float32)
    (design, groups), *beside = (
        stacked([ones, *context.surroundings(rows)]) for rows in (holes.rows, *context.edge_rows)
    )
    plain, slow = _plain(column, design)
    level = cross_fit(design, truth - plain.predict(design), holes.bounds, groups, redundancy=slow)
    level = CrossFit(plain.coefficients + level.coefficients, holes.bounds)
    static, errors = level.predict(design), np.zeros_like(column.values)
    errors[holes.rows[holes.practice]] = (truth - static)[holes.practice]
    edge_errors = (column.edges - [level.predict(side) for side, _ in beside]) * (holes.edges >= 0)
    pulls = _bridge(_persistence(errors, context), holes.distances)
    for pull, (side, _) in zip(pulls, beside, strict=True):
        design -= pull * side
    base = (pulls * column.edges).sum(0)
    weights = _weights(truth - column.draft, column.deviations, holes.practice)
    change = cross_fit(design, truth - base, holes.bounds, groups, weights, column.redundancy)
    return _Regressions(static, errors, edge_errors, pulls, base + change.predict(design))


def _plain(column: _ColumnScores, design: np.ndarray) -> tuple[CrossFit, float]:
    """A regression on the series that are known in most real holes, and its errors' redundancy.

    Among many features a close linear relation is shrunk, and the curves that make up for that
    level off past the known range. `design` begins with ones, and then those series.
    """
    holes, truth = column.context.holes, column.truth
    lines = np.flatnonzero(np.r_[True, column.context.witnesses])
    means = design[lines, holes.practice].mean(1) * (lines > 0)
    centred = design[lines] - means[:, None]
    train, known = centred[:, holes.practice], truth[holes.practice]
    grams = (train @ train.T).astype(np.float64)[None]
    errors = known - solve(grams, (train @ known)[None], np.array(_TINY * len(known)))[0] @ train
    slow = holes.redundancy(errors / (errors.std() + _TINY))
    fit = cross_fit(centred, truth, holes.bounds, np.sign(lines), redundancy=slow)
    coefficients = np.zeros((len(holes.bounds), len(design)), np.float32)
    coefficients[:, lines] = fit.coefficients
    coefficients[:, 0] -= fit.coefficients @ means
    return CrossFit(coefficients, holes.bounds), slow


def _first_blend(column: _ColumnScores, experts: np.ndarray) -> np.ndarray:
    """The draft and the experts, which are measured from it, weighted by their held-out errors."""
    errors = np.vstack([0 * column.draft, experts]) + column.draft - column.truth
    misses = np.abs(errors[:, column.context.holes.practice]).mean(1) + _TINY
    weights = settings.FILL_FIRST_BLEND * (misses.min() / misses) ** settings.FILL_BLEND_POWER
    return column.draft + (weights[1:] / weights.sum()).astype(np.float32) @ experts


def _corrections(
    column: _ColumnScores, found: _Regressions, experts: np.ndarray
) -> list[np.ndarray]:
    """Groups of features, each a guess at the draft's error."""
    context, draft, deviations = column.context, column.draft, column.deviations
    distances, gaps, line = context.holes.distances, column.edges - draft, experts[2]
    near, step = (1 / distances).astype(np.float32), np.abs(gaps[0] - gaps[1]) / deviations
    depth = np.minimum(deviations / np.quantile(deviations, 0.9), 1)
    straight = (_bridge(_STRAIGHT, distances) * found.edge_errors).sum(0)
    series, levels, cycles = np.array([column.values, found.errors]), [], []
    for half_life in context.half_lives:
        values, errors, weight = context.memories(series, column.known, half_life)
        errors = errors / (weight + 1)
        levels += [(values - weight * draft) / (weight + 1), errors - straight]
        levels += [errors * (1 - found.pulls.sum(0))]
    for period in context.periods:
        cycles += _cycles(context, series, column.known, period, found.pulls)
    return [
        experts,
        np.array([line * (step == 0), line / (1 + step), np.clip(0, gaps.min(0), gaps.max(0))]),
        np.vstack([experts * depth, np.where(near[0] > near[1], *gaps), found.static - draft]),
        np.vstack([near * gaps, near * found.edge_errors]),
        np.array(levels).reshape(-1, len(draft)),
        np.array(cycles).reshape(-1, len(draft)),
        np.vstack([ramps(draft, column.knots) * deviations, deviations]),
    ]


def _means_by(key: np.ndarray, errors: np.ndarray, holes: Holes) -> np.ndarray:
    """`(1, cells)`: the mean of the other folds' errors at cells with the same key."""
    errors = errors[holes.practice]
    tables, cells = holes.sums_by(key, np.array([errors, np.ones(len(errors))]).T)
    sums, counts = np.moveaxis(tables.sum(0) - tables, 2, 0)
    return (sums / (counts + 0.1)).take(cells)[None]


def _persistence(errors: np.ndarray, context: Context) -> float:
    """The correlation from step to step that best describes the distances that holes span."""
    holes, best = context.holes, (np.inf, 0.0)
    sample = slice(0, holes.bounds[-1], holes.bounds[-1] // 1000 + 1)
    edges, distances = errors[context.edge_rows[:, sample]], holes.distances[:, sample]
    for persistence in 1 - 0.4 ** np.arange(8):
        guesses = (_bridge(persistence, distances) * edges).sum(0)
        best = min(best, (np.abs(errors[holes.rows[sample]] - guesses).sum(), persistence))
    return best[1]


def _bridge(persistence: float, distances: np.ndarray) -> np.ndarray:
    """The weights of a hole's two edges, in a first-order autoregression."""
    ties = persistence**distances
    return (ties * (1 - ties[::-1] ** 2) / (1 - ties.prod(0) ** 2)).astype(np.float32)


def _cycles(
    context: Context, series: np.ndarray, known: np.ndarray, period: int, pulls: np.ndarray
) -> list[np.ndarray]:
    """How the same phase of nearby cycles stood against the phases of the hole's edges."""
    holes, features = context.holes, []
    reach = np.where(holes.edges < 0, 0, np.abs(holes.edges - holes.rows)).sum(0)
    whole = np.maximum(-(-(reach + 1) // period), 1) * period  # clear of the hole itself
    rows = np.vstack([holes.rows, context.edge_rows])
    sums, counts = np.zeros((len(series), len(reach)), np.float32), np.zeros(len(reach))
    for cycle in range(3):
        for side, way in enumerate((-1, 1)):
            steps = whole + cycle * period
            inside = (steps <= context.positions[side].take(rows)).all(0)
            there = (rows + way * steps) * inside
            inside &= known.take(there).all(0) & (holes.edges[side] >= 0)
            values = series.take(there, 1)
            sums += (values[:, 0] - (pulls * values[:, 1:]).sum(1)) * inside
            counts += inside
        if cycle != 1:
            features += [*(sums / (counts + 0.5))]
    return features


def _signs_of_trouble(column: _ColumnScores, experts: np.ndarray) -> np.ndarray:
    """Logs of the draft's deviation, of disagreements and of nearby steps; and the calendar."""
    context, deviations = column.context, column.deviations
    jump = np.abs(column.edges[0] - column.edges[1]) * (context.holes.edges >= 0).all(0)
    signs = [deviations, np.abs(experts).sum(0) + deviations / 4, jump + deviations / 4]
    steps = np.abs(np.diff(column.values, prepend=np.float32(0)))[None]
    known = column.known & np.roll(column.known, 1) & (context.positions[0] > 0)
    usual = steps[0, known].mean() + _TINY if known.any() else 1.0
    # A step belongs to its later row, so on the far side of a hole it is moved to the earlier one.
    later = np.roll(steps, -1), np.roll(known, -1)
    for span in [(2, 1), (12, 1), *((3, period) for period in context.periods[:1])]:
        sums, weight = context.memory(0, steps, known, *span) + context.memory(1, *later, *span)
        signs.append((sums + 0.1 * usual) / (weight + 0.1) + 0.02 * usual)
    calendar = context.calendar[:6].take(context.holes.rows, 1)
    return np.vstack([np.log(signs), calendar], dtype=np.float32)


def _weights(errors: np.ndarray, scales: np.ndarray, practice: slice) -> np.ndarray:
    """Those of a weighted fit of the median. The calmest cells must not decide it alone."""
    sizes = np.abs(errors) / scales
    sizes = np.maximum(sizes, _ROBUST * sizes[practice].mean() + 1e-9)
    return 1 / (np.maximum(scales, scales[practice].mean() / 4) ** 2 * sizes)


def _scales(column: _ColumnScores, centres: np.ndarray, signs: np.ndarray) -> np.ndarray:
    signs, practice = (
        np.vstack([signs, ramps(centres, column.knots)]),
        column.context.holes.practice,
    )
    return error_scales(column.truth - centres, signs, practice, column.redundancy)


def error_scales(
    errors: np.ndarray, signs: np.ndarray, practice: slice, redundancy: float
) -> np.ndarray:
    """A gamma regression of the errors' sizes on the `signs` of trouble, by Fisher scoring."""
    sizes, signs = np.abs(errors) + _TINY, signs.astype(np.float32)
    design = signs - signs[:, practice].mean(1, keepdims=True)
    train, ridge = design[:, practice], _SCALE_PENALTY * redundancy
    inverse = np.linalg.inv(train @ train.T + ridge * np.eye(len(train)))
    logs = signs[0] + np.log((sizes / np.exp(signs[0]))[practice].mean())
    slopes = np.zeros(len(design))
    for _ in range(5):
        working = np.minimum(sizes[practice] / np.exp(logs[practice]) - 1, 6)
        step = inverse @ (train @ working - ridge * slopes)
        slopes += step
        logs = logs + step.astype(np.float32) @ design + working.mean()
    return np.exp(logs)
