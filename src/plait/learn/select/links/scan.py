"""The scan for parents: one product for each lag scores every source against several targets."""

from collections.abc import Sequence

import numpy as np

from plait.arrays import logs
from plait.learn import settings
from plait.learn.regression.screening import lagged_products, normal_score
from plait.learn.select.links.shortlist import VIEWS, Candidates, Parent, Shortlist, Sketch
from plait.ragged import starts_of

_POOL = 24  # candidates that one scan hands to stepwise regression
_SCANS = 3
_RESCORED = 16  # of a sketch's best, among which is nearly every link that can pass the test


def shortlists(candidates: Candidates, targets: Sequence[int], level: float) -> list[Shortlist]:
    """`level` is the p-value at which a link at the first lag enters."""
    growing = found = [Shortlist(candidates, target) for target in targets]
    reach = candidates.horizon
    for _ in range(_SCANS):
        pools = _pools(candidates, growing, reach, level).items()
        growing = [s for s, pool in pools if pool and s.extend(pool, level * s.priors(pool))]
        if candidates.chooses_lags:  # further back, nothing was even promising
            reach = max((parent.lag for s in growing for parent in s.parents()), default=1)
            reach = min(reach + 1, candidates.horizon)
    for shortlist in found:
        for source in np.flatnonzero(candidates.knowledge.required[shortlist.target]).tolist():
            absent = all(parent.source != source for parent in shortlist.parents())
            if absent and source < len(candidates.lagged) and candidates.lagged[source]:
                lags = range(1, (1 if candidates.chooses_lags else candidates.horizon) + 1)
                shortlist.extend([Parent(source, lag) for lag in lags], np.ones(len(lags)), 1)
    return found


def _pools(
    candidates: Candidates, growing: list[Shortlist], reach: int, level: float
) -> dict[Shortlist, list[Parent]]:
    """Between two wide sites only a gross link passes the test, and that shows in a sketch too."""
    growing = [s for s in growing if candidates.fewest_columns < s.room]
    sketch, pools = candidates.sketch, dict[Shortlist, list[Parent]]()
    rough = [s for s in growing if sketch and sketch.wide[s.target]]
    for group, through in (rough, sketch), ([s for s in growing if s not in rough], None):
        pools |= zip(group, _scan(group, through, reach, level) if group else [], strict=True)
    return pools


def _scan(
    growing: list[Shortlist], sketch: Sketch | None, reach: int, level: float
) -> list[list[Parent]]:
    """For each shortlist, the candidates that correlate most with its residuals."""
    candidates, series = growing[0].candidates, growing[0].candidates.series
    sources, lags = np.flatnonzero(candidates.lagged), np.arange(1, reach + 1)
    slow = np.flatnonzero(candidates.view_weights(0)[1])
    changes = [candidates.unlagged(Parent(source, 1, "change")) for source in slow.tolist()]
    tops = starts_of([len(shortlist.residuals) for shortlist in growing])
    residuals = np.zeros((tops[-1], series.table.rows), series.values.dtype)
    for top, shortlist in zip(tops, growing, strict=False):
        residuals[top : top + len(shortlist.residuals), shortlist.rows] = shortlist.residuals

    def squares(values: np.ndarray) -> np.ndarray:
        products = lagged_products(residuals, values, lags.tolist(), series.table.positions)
        np.square(products, out=products)
        return np.divide(
            products, np.vecdot(values, values) / values.shape[1] + 1e-12, out=products
        )

    values, starts = sketch[:2] if sketch else (series.values, series.starts)
    levels, steps = squares(values), squares(np.vstack([series.values[:0], *changes]))
    bends = squares(series.bends[candidates.bendable])
    firsts, widths = starts[sources], np.diff(starts)[sources]
    places = np.arange(widths.max(initial=0))[:, None]
    ordered = np.array([series.codings[source].ordered for source in sources.tolist()], bool)

    def by_source(columns: np.ndarray) -> np.ndarray:
        return np.einsum(
            "lps,ps->ls", columns.take(firsts + places, 1, mode="clip"), places < widths
        )

    pools = []
    for top, shortlist in zip(tops, growing, strict=False):
        height, rows = len(shortlist.residuals), len(shortlist.rows)
        linear = candidates.outcomes(Parent(0, 1, "amount"), shortlist.target)
        scores = np.zeros((len(VIEWS), len(lags), len(series.codings)))
        if shortlist.weights[0].any():
            lead = levels[:, top : top + linear].sum(1)
            amounts = np.where(ordered, lead[:, firsts], by_source(lead))
            scores[0][:, sources] = normal_score(
                amounts / rows, np.where(ordered, 1, widths) * linear
            )
        scores[1][:, slow] = normal_score(steps[:, top : top + linear].sum(1) / rows, linear)
        whole = by_source(levels[:, top : top + height].sum(1))
        scores[2][:, sources] = normal_score(whole / rows, widths * height)
        if sketch:
            scores[2][:, sketch.wide] = _rescored(shortlist, scores[2], sketch.wide)
        bent = normal_score(bends[:, top : top + linear].sum(1) / rows, linear)
        # Only where a line or the cuts show less, as they do of a U.
        others = scores.max(0)[:, candidates.bendable]
        scores[3][:, candidates.bendable] = bent * (bent > others)
        pools.append(_pool(shortlist, np.square(np.maximum(scores, 0)) / 2, level))
    return pools


def _rescored(shortlist: Shortlist, rough: np.ndarray, wide: np.ndarray) -> np.ndarray:
    """`(lags, wide sources)` scores on all their columns, and 0 but for the `rough` best."""
    candidates, residuals, rows = shortlist.candidates, shortlist.residuals, shortlist.rows
    allowed = wide & candidates.knowledge.allowed[shortlist.target, : len(wide)]
    scores = np.zeros_like(rough)
    for at in np.argsort(-rough * allowed, None, kind="stable")[:_RESCORED].tolist():
        lag, source = divmod(at, len(wide))
        values = candidates.values(Parent(source, lag + 1), shortlist.target, rows)
        squares = np.square(residuals @ values.T).sum(0) / (np.vecdot(values, values) + 1e-12)
        scores[lag, source] = normal_score(squares.sum(), len(values) * len(residuals))
    return scores[:, wide]


def _pool(shortlist: Shortlist, evidence: np.ndarray, level: float) -> list[Parent]:
    """The best candidates by their `(views, lags, sources)` evidence and their prior weights."""
    candidates, target = shortlist.candidates, shortlist.target
    sources = candidates.lagged & candidates.knowledge.allowed[target, : len(candidates.lagged)]
    lags = candidates.lag_weights(np.arange(1, evidence.shape[1] + 1))
    priors = logs(shortlist.weights * sources * level)[:, None] + np.log(lags)[:, None]
    priors[VIEWS.index("whole"), :, np.diff(candidates.series.starts) >= shortlist.room] = -np.inf
    held = [parent for parent in shortlist.parents() if parent.source < len(sources) and parent.lag]
    for parent in held:
        priors[:, parent.lag - 1 : parent.lag, parent.source] = -np.inf
    margins = evidence + priors
    # The scan understates a source that resembles the parents, so the first lag gets a free try.
    promising = margins > -settings.SCAN_SLACK
    if sources.sum() <= _POOL:
        promising[:, 0] |= priors[:, 0] > -np.inf
    promising[VIEWS.index("bend")] &= (margins > 0)[VIEWS.index("bend")]
    best = np.flatnonzero(promising)
    best = best[np.argsort(-margins.flat[best], kind="stable")[:_POOL]]
    places = zip(*(axis.tolist() for axis in np.unravel_index(best, margins.shape)), strict=True)
    pool = [Parent(source, lag + 1, VIEWS[view]) for view, lag, source in places]
    own = Parent(target, 1, "bend")  # for which a site that resembles the target could stand in
    if candidates.bendable[target] and own not in held and any(p.view == "bend" for p in pool):
        pool.append(own)
    return pool if set(pool) - set(shortlist.tried) else []
