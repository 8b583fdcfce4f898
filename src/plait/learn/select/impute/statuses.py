"""The probability of each status of a missing cell."""

from collections.abc import Callable

import numpy as np

from plait.arrays import softmax
from plait.learn import settings
from plait.learn.optimize import minimize
from plait.learn.regression.multinomial import Multinomial, MultinomialFit, log_softmax, one_hot
from plait.learn.regression.ridge import evidence_penalties
from plait.learn.select.impute.context import Context, products, ramps, stacked
from plait.learn.select.impute.holes import Holes
from plait.learn.select.impute.lookups import lookup_expert, series_keys
from plait.learn.select.impute.numbers import Located
from plait.learn.select.impute.scores import MOST_STATUSES, read_statuses
from plait.learn.select.impute.splits import Split, best_splits
from plait.model.history import frequencies

_FOLDS, _ROUNDS, _TOLERANCE = 4, 3, 0.3  # of the multinomial, whose fits take most of the time
_FOCUS = 0.3  # less than a ridge's usual, since here the folds share their penalties
_LOOKUPS = 2
_HESSIAN_CELLS = 2000  # which give the curvature of a dozen weights to a tenth
_FEWEST_CELLS = 400  # from which a multinomial improves on a number's own distribution
_FEWEST_OF_A_STATUS = 30  # cells on average, from which it improves on many statuses' experts
_LEAST_PENALTY = 0.02  # keeps a rule without exceptions from infinite logits


def from_numbers(
    context: Context, codes: np.ndarray, located: Located, thresholds: np.ndarray
) -> np.ndarray:
    """`(statuses, cells)` log-probabilities for a column that is cut at these scores."""
    size = len(thresholds) + 1
    floor = 0.05 / context.holes.bounds[-1]
    experts = [np.log(masses(cdf, thresholds, located) + floor) for cdf in _SHAPES]
    experts += _own_experts(context, codes, size)
    counts = one_hot(codes[context.holes.rows[context.holes.practice]], size)
    logs = _pool(context, experts, counts, located.redundancy)
    if counts.shape[1] >= _FEWEST_CELLS:
        gaps = (thresholds[:, None] - located.centres) / located.scales
        curve = ramps(gaps[:, None], np.array([-8, -3, -1, 0, 1, 3, 8], np.float32))
        extra_columns = [curve.reshape(-1, gaps.shape[1])] if size <= 4 else []
        logs = _regressed(context, counts, logs, extra_columns, located.redundancy)
    return _finished(context, counts, log_softmax(logs), located.redundancy)


def masses(
    cdf: Callable[[np.ndarray], np.ndarray], thresholds: np.ndarray, located: Located
) -> np.ndarray:
    """`(statuses, cells)` probabilities, if the errors have this distribution."""
    if located.circular:
        edges = np.r_[0, thresholds.clip(0, 1), 1][:, None] + np.c_[[-1, 0, 1]][..., None]
        arcs = np.diff(cdf((edges - located.centres) / located.scales), axis=1).sum(0)
        return arcs / arcs.sum(0)
    below = cdf((thresholds[:, None] - located.centres) / located.scales)
    return np.diff(below, axis=0, prepend=0, append=1)


def student_cdf(values: np.ndarray) -> np.ndarray:
    """Of Student's t with 4 degrees of freedom, whose mean absolute value is 1."""
    sines = values.astype(np.float64) / np.hypot(values, 2, dtype=np.float64)
    return 0.5 + sines * (3 - sines**2) / 4


_SHAPES = student_cdf, lambda values: 0.5 + np.tanh(0.7 * values) / 2


def from_statuses(context: Context, codes: np.ndarray, size: int) -> np.ndarray:
    """`(statuses, cells)` log-probabilities for a column that holds no numbers."""
    holes, usual = context.holes, frequencies(codes, size)[:, None]
    statuses, shares = read_statuses(codes)
    drafted = np.repeat(usual, len(holes.rows), 1)
    means = _within_practice(context.means, holes.practice)
    drafted[statuses] = means * np.sqrt(shares * (1 - shares)) + shares
    drafted[usual.argmax()] += 1 - drafted.sum(0)
    chain = _chain_bridge(context, codes, usual[:, 0])
    counts = one_hot(codes[holes.rows[holes.practice]], size)
    splits = best_splits(context, counts)
    main, redundancy = _main_expert(holes, counts, chain, splits)
    experts = [main, np.log(drafted.clip(0, 1) + 0.02), 2 * drafted.clip(-0.2, 1.2)]
    experts += [np.log(usual) + 0 * chain, *_own_experts(context, codes, size)]
    experts += [] if main is chain else [chain]
    # A partner with the same labels may simply agree, which takes one weight to learn.
    experts += [alike for alike in one_hot(context.partners, size) if alike.any()]
    logs = _pool(context, experts, counts, redundancy)
    if keys := list(context.partners + 1):
        logs = _looked_up(context, keys, len(keys), counts, log_softmax(logs), redundancy)
        logs -= logs.mean(0)
    sides = np.reshape([split.sides for split in splits], (-1, len(holes.rows)))
    if size <= MOST_STATUSES:
        logs = _regressed(context, counts, logs, [sides, *_edges(context, codes, size)], redundancy)
    elif counts.shape[1] >= _FEWEST_OF_A_STATUS * size:  # the edges would add next to nothing
        logs = _regressed(context, counts, logs, [sides], redundancy)
    return _finished(context, counts, log_softmax(logs), redundancy)


def _edges(context: Context, codes: np.ndarray, size: int) -> list[np.ndarray]:
    """Groups of features: the statuses at a hole's edges, and how the other columns stood there."""
    holes = context.holes
    edges = one_hot(np.where(holes.edges < 0, -1, codes[holes.edges]), size)
    near, present = (holes.distances**-0.5).astype(np.float32), context.others_at(holes.rows, 12)
    groups = [
        np.vstack(edges * near[:, None]),
        np.vstack([edges.prod(0) * near.max(0), near]),
        np.vstack([context.others_at(rows, 12) - present for rows in context.edge_rows]) / 2,
    ]
    if size == 2:
        groups.append(products(present[:6], (edges[:, 1] - edges[:, 0]) * near) / 2)
    return groups


def _within_practice(values: np.ndarray, practice: slice) -> np.ndarray:
    """A slope that the practice cells hardly support must not be followed far beyond them."""
    seen = values[:, practice]
    return values.clip(seen.min(1, keepdims=True), seen.max(1, keepdims=True))


def _main_expert(
    holes: Holes, counts: np.ndarray, chain: np.ndarray, splits: list[Split]
) -> tuple[np.ndarray, float]:
    """The chain, with the best split if that plainly helps; and the redundancy of its errors.

    In a long hole the chain's errors are so slow that nothing else could earn much weight. A
    split that makes them slower has only counted the same evidence twice.
    """
    common = counts.sum(1).argmax()

    def loss(logs: np.ndarray) -> float:
        return -float((logs[:, holes.practice] * counts).sum())

    def redundancy(logs: np.ndarray) -> float:
        return holes.redundancy(counts[common] - np.exp(logs[common, holes.practice]))

    best = min((log_softmax(chain + split.logs) for split in splits), key=loss, default=chain)
    gain, slow = loss(chain) - loss(best), redundancy(chain)
    if gain > 0 and (quick := redundancy(best)) < min(slow, gain / settings.FILL_CHANCE_GAIN):
        return best, quick
    return chain, slow


def _own_experts(context: Context, codes: np.ndarray, size: int) -> list[np.ndarray]:
    holes = context.holes
    edges = one_hot(np.where(holes.edges < 0, -1, codes[holes.edges]), size)
    near = (holes.distances**-0.5)[:, None]
    experts = [(edges * near).sum(0), edges.prod(0) * near.prod(0) ** 0.5, edges.sum(0) / 2]
    indicators, usual = one_hot(codes, size), frequencies(codes, size)[:, None]
    for span in [(life, 1) for life in context.half_lives] + [
        (3, period) for period in context.periods
    ]:
        sums = context.memories(indicators, codes >= 0, *span)
        experts.append(np.log((sums[:-1] + usual) / (sums[-1] + 1) / usual))
    return experts


def _chain_bridge(context: Context, codes: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Log-probabilities under the column's own Markov chain, given the edges of each hole."""
    holes, size, count = context.holes, len(usual), len(context.holes.bounds)
    folds = np.full(len(codes), count - 1)
    folds[holes.rows] = holes.folds
    rows = np.flatnonzero((context.positions[0, 1:] > 0) & (codes[:-1] >= 0) & (codes[1:] >= 0))
    pairs, first, second = codes[rows] * size + codes[rows + 1], folds[rows], folds[rows + 1]
    touched = np.r_[first * size**2 + pairs, (second * size**2 + pairs)[first != second]]
    held = np.bincount(touched, minlength=count * size**2).reshape(count, size, size)
    held[-1] = 0
    counts = np.bincount(pairs, minlength=size**2).reshape(size, size)
    counts = counts - held + _concentration(counts, usual) * usual
    power = counts / counts.sum(2, keepdims=True)
    # Every distance up to 16 is exact, and then there are four to each doubling.
    powers, distances = [np.broadcast_to(np.eye(size), power.shape)], [0]
    longest, stride = min(holes.distances.max(initial=1, where=holes.edges >= 0), 4096), 1
    while distances[-1] < longest:
        if distances[-1] >= max(16, 8 * stride):
            power, stride = power @ power, 2 * stride
        powers.append(powers[-1] @ power)
        distances.append(distances[-1] + stride)
    table = np.array(powers)
    places = np.minimum(np.searchsorted(distances, holes.distances), len(table) - 1)
    before, after = codes[holes.edges]
    forward = np.where(holes.edges[0, :, None] < 0, usual, table[places[0], holes.folds, before])
    backward = np.where(holes.edges[1, :, None] < 0, 1, table[places[1], holes.folds, :, after])
    return log_softmax(np.log(forward * backward).T)


def _concentration(counts: np.ndarray, usual: np.ndarray) -> float:
    """The imagined cases in each row of a chain under which left-out cases are most probable."""
    options = 2.0 ** np.arange(8)[:, None, None]
    totals = np.maximum(counts.sum(1, keepdims=True) - 1, 0)
    shares = (np.maximum(counts - 1, 0) + options * usual) / (totals + options)
    return options.ravel()[(counts * np.log(shares)).sum((1, 2)).argmax()]


def _pooled(experts: np.ndarray, counts: np.ndarray, redundancy: float) -> np.ndarray:
    """A weight for each of the `(experts, statuses, cells)` logits, shrunk to 1, 0, 0..."""
    prior, groups = np.eye(len(experts))[0], (np.arange(len(experts)) > 1).astype(int)
    ridge = np.array(settings.FILL_EXPERT_PENALTIES)[groups] * redundancy
    flat = experts.reshape(len(experts), -1)

    def loss(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = log_softmax((weights.astype(np.float32) @ flat).reshape(counts.shape))
        pull = ridge * (weights - prior)
        value = pull @ (weights - prior) / 2 - (logs * counts).sum(dtype=np.float64)
        return value, flat @ (np.exp(logs) - counts).ravel() + pull

    weights, stride = prior, counts.shape[1] // _HESSIAN_CELLS + 1
    stride = stride if len(counts) > MOST_STATUSES else 1
    sample = np.ascontiguousarray(experts[..., ::stride])
    for steps in (3, 20):
        shares = np.exp(log_softmax(np.einsum("e,ekc->kc", weights.astype(np.float32), sample)))
        centred = sample - np.einsum("ekc,kc->ec", sample, shares)[:, None]
        centred = np.multiply(centred, np.sqrt(shares), out=centred).reshape(len(sample), -1)
        inverse = np.linalg.inv(stride * (centred @ centred.T) + np.diag(ridge))
        weights = minimize(loss, weights, inverse.__matmul__, 0.05, steps).points
        used = 1 - ridge * inverse.diagonal()
        ridge = np.maximum(evidence_penalties(weights - prior, used, redundancy, groups), 1)
    return weights


def _regressed(
    context: Context,
    counts: np.ndarray,
    offsets: np.ndarray,
    extra_columns: list[np.ndarray],
    redundancy: float,
) -> np.ndarray:
    """Add what a multinomial regression finds that the pooled experts' `offsets` missed."""
    holes, practice, size = context.holes, context.holes.practice, len(counts)
    candidates = [log_softmax(offsets)]
    losses = [-(candidates[0][:, practice] * counts).sum()]

    design, groups = stacked(
        [
            offsets[: size - (size == 2)] / 2,
            *extra_columns,
            context.statuses(),
            *context.surroundings(holes.rows, min(MOST_STATUSES / size, 1)),
        ]
    )
    design = _within_practice(design, practice)
    training = holes.folds[practice] % _FOLDS != np.arange(_FOLDS)[:, None]
    stretches = np.split(np.vstack([design, np.ones_like(design[:1])]), holes.bounds[1:], 1)
    problem = Multinomial(design[:, practice].T, counts, training, offsets[:, practice])
    # Halfway to standardising: a rare column may have a large effect, but not a huge one.
    spreads = design[:, practice].std(1) + 1e-3
    penalties = settings.FILL_FIRST_PENALTY * np.sqrt(redundancy * np.bincount(groups)[groups])
    for done in range(_ROUNDS):
        fit = problem.fit(np.maximum(penalties * spreads, _LEAST_PENALTY), _TOLERANCE)
        candidates.append(log_softmax(_unseen_logits(fit, stretches) + offsets))
        losses.append(-(candidates[-1][:, practice] * counts).sum())
        if done and losses[-1] > losses[-2]:
            break
        effects = np.sqrt(np.square(fit.coefficients).sum(1).mean(0) * spreads)
        penalties = evidence_penalties(effects, fit.degrees_of_freedom, redundancy, groups, _FOCUS)
    shares = softmax(-np.array(losses) / (settings.FILL_AVERAGING_NATS * redundancy))
    return np.log(np.tensordot(shares.astype(np.float32), np.exp(candidates), 1) + 1e-30)


def _unseen_logits(fit: MultinomialFit, stretches: list[np.ndarray]) -> np.ndarray:
    """Of each fold's design by the fit that did not see it, and last of the real holes' by all."""
    whole = np.concatenate([fit.coefficients, fit.intercepts[..., None]], 2)
    fits = [*(whole[fold % _FOLDS] for fold in range(len(stretches) - 1)), whole.sum(0) / _FOLDS]
    return np.concatenate(list(map(np.matmul, fits, stretches)), 1)


def _looked_up(
    context: Context,
    keys: list[np.ndarray],
    rounds: int,
    counts: np.ndarray,
    logs: np.ndarray,
    redundancy: float,
) -> np.ndarray:
    for _ in range(rounds if keys else 0):
        if (lookup := lookup_expert(context.holes, keys, counts, logs)) is None:
            break
        logs = log_softmax(_pool(context, [logs, lookup], counts, redundancy))
    return logs


def _finished(
    context: Context, counts: np.ndarray, logs: np.ndarray, redundancy: float
) -> np.ndarray:
    """Correct the logs by look-up tables, and temper them."""
    logs = _looked_up(context, series_keys(context), _LOOKUPS, counts, logs, redundancy)
    # The weights were fitted to these very cells, which in a short table makes them too bold.
    boldness = settings.FILL_POOLED_PARAMETERS * (len(counts) - 1) / counts.shape[1]
    return log_softmax(logs / (1 + min(boldness, 0.5)))


def _pool(
    context: Context, experts: list[np.ndarray], counts: np.ndarray, redundancy: float
) -> np.ndarray:
    """The weighted sum of the experts' logits that suits the practice holes best."""
    holes = context.holes
    seen, real = (
        np.array([expert[:, cells] for expert in experts], np.float32)
        for cells in (holes.practice, holes.real)
    )
    seen -= seen.mean(1, keepdims=True)
    weights = _pooled(seen, counts, redundancy).astype(np.float32)
    logits = np.hstack([np.tensordot(weights, part, 1) for part in (seen, real)])
    return logits - logits.mean(0)
