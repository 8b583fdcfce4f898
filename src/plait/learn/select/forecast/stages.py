"""The fits from which one site's rule is put together."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plait.learn.regression.mixture import TransitionMixture
from plait.learn.regression.multinomial import one_hot
from plait.learn.regression.repeats import merge_rows
from plait.learn.regression.shrinkage import Prior, ShrunkMultinomial
from plait.learn.select.forecast.echoes import shared_effects
from plait.learn.select.forecast.offers import Offers
from plait.learn.select.forecast.screen import Residuals, Scores, Screen
from plait.learn.select.forecast.thresholds import find_thresholds
from plait.model.features import AnyFeature, Lag, Product
from plait.model.offsets import staleness
from plait.ragged import pieces, starts_of

FEW_STATUSES = 3
_THRESHOLD_ROUNDS = 3

Kinds = dict[AnyFeature, str]  # features, each with its key in `settings.PRIOR_VARIANCES`


@dataclass(frozen=True, eq=False)
class Stage:
    logs: np.ndarray  # (statuses, rows) log-probabilities, at the rows left out too
    dof: float  # the effective number of parameters
    history: Sequence[float]  # the penalised loss, step by step
    converged: bool

    @cached_property
    def probabilities(self) -> np.ndarray:
        return np.exp(self.logs)


@dataclass(frozen=True, eq=False)
class Regression(Stage):
    weights: dict[AnyFeature, np.ndarray]  # (statuses, width)
    intercepts: np.ndarray
    extra_weights: np.ndarray  # of columns that are not features


@dataclass(frozen=True, eq=False)
class Mixture(Stage):
    """An influence rule."""

    links: dict[Lag, tuple[float, np.ndarray]]


class Target:
    """A site's outcomes at the rows on offer, and fits to them."""

    def __init__(self, offers: Offers, site: int) -> None:
        self.offers, self.site, history = offers, site, offers.history
        schema, codes = history.table.schema, history.codes(site)
        self.size, self.codes = history.size(site), codes[offers.rows]
        ends = schema.absorbing.get(schema.sites[site], ())
        self.absorbing = tuple(schema.statuses[site].index(status) for status in ends)
        self.scored = self.codes >= 0
        if self.absorbing:
            self.scored &= ~np.isin(codes[offers.rows - 1], self.absorbing)
        self.known = self.scored & offers.learned
        self.follows_known = staleness(history, site)[offers.rows] == 0
        self.fresh = self.known & self.follows_known
        self.counts = one_hot(self.codes, self.size)
        self._values: dict[AnyFeature, np.ndarray] = {}

    def values(self, feature: AnyFeature) -> np.ndarray:
        """`(width, rows)`. What no other site would read is not kept for them."""
        if (values := self._values.get(feature)) is not None:
            return values
        if isinstance(feature, Lag) or (len(read := feature.sources) < 2 and self.site not in read):
            values = self.offers.values(feature)
        elif isinstance(feature, Product):
            first, second = self.values(feature.first), self.values(feature.second)
            values = (first[:, None] * second).reshape(-1, first.shape[1])
        else:
            values = feature.values(self.offers.history).take(self.offers.rows, 1)
        self._values[feature] = values
        return values

    def own_chain(self) -> Residuals:
        """Those of a forecast from the site's last status alone."""
        history = self.offers.history
        before = history.probabilities(self.site).take(self.offers.rows - 1, 1)
        chain = (self.counts * self.known) @ before.T + history.profile(self.site).shares[:, None]
        probabilities = (chain / chain.sum(0)).astype(np.float32) @ before
        return Residuals.of(self.counts, probabilities, self.known)

    def scores(self, features: Iterable[AnyFeature], stage: Stage, rows: np.ndarray) -> Scores:
        if not (blocks := list(map(self.values, features))):
            return Scores(np.zeros(0), np.zeros(0))
        return Screen(blocks).scores([Residuals.of(self.counts, stage.probabilities, rows)])[0]

    def with_thresholds(
        self,
        of: Sequence[AnyFeature],
        kinds: Kinds,
        draft: Stage,
        rows: np.ndarray,
        extra: np.ndarray | None = None,
    ) -> Kinds:
        """The `kinds`, and the thresholds `of` some features that a `draft` of them misses."""
        for remaining in range(_THRESHOLD_ROUNDS * bool(of), 0, -1):
            residuals = Residuals.of(self.counts, draft.probabilities, rows)
            if not (found := find_thresholds(self.offers, of, self.values, kinds, residuals, rows)):
                break
            kinds = kinds | dict.fromkeys(found, "threshold")
            if remaining > 1:
                draft = self.regression(kinds, rows, extra)(0)
        return kinds

    def losses(self, stage: Stage) -> np.ndarray:
        return -np.einsum("kr,kr->r", stage.logs, self.counts)

    def expected_loss(self, stage: Stage, rows: np.ndarray) -> float:
        """On as many new rows: the limit of leave-one-out cross-validation (Akaike's criterion)."""
        return float(self.losses(stage).sum(where=rows, dtype=float)) + stage.dof

    def regression(
        self, kinds: Kinds, rows: np.ndarray, extra: np.ndarray | None = None
    ) -> Callable[[int], Regression]:
        """A multinomial regression on features, and on `extra` columns of margins.

        Call the result with a number of further rounds in which to improve its prior.
        """
        blocks = [*map(self.values, kinds), *([] if extra is None else [extra])]
        widths, design = list(map(len, blocks)), np.concatenate(blocks)
        prior = Prior(widths, [*kinds.values(), "margin"][: len(blocks)])
        used = design if rows.all() else design.compress(rows, 1)
        if extra is None and all(isinstance(feature, Lag) for feature in kinds):
            used, counts = merge_rows(used, self.codes[rows], self.size)
        else:
            counts = self.counts.compress(rows, 1)
        history, features, centre = self.offers.history, list(kinds), None
        if self.size > FEW_STATUSES and not history.has_numbers(self.site):
            centre = shared_effects(history, self.site, features, widths, used, counts)
        problem = ShrunkMultinomial(used, counts, prior, None if centre is None else centre @ used)
        starts = starts_of([*widths, 0][: len(features) + 1])

        def after(rounds: int) -> Regression:
            fit, dof = problem.after(rounds)
            if centre is not None:
                fit = replace(fit, coefficients=fit.coefficients + centre)
                dof += len(features) / 2  # the shared effects, which overlap the ridge
            *parts, extra_weights = pieces(fit.coefficients, starts, 1)
            return Regression(
                fit.log_probabilities(design.T), dof, fit.history, fit.converged,
                dict(zip(features, parts, strict=True)), fit.intercepts, extra_weights,
            )  # fmt: skip

        return after

    def mixture(self, parents: Sequence[Lag]) -> Mixture:
        history, rows = self.offers.history, self.offers.rows
        labels, codes, alike = history.table.schema.statuses, [], []
        places, own = {b: at for at, b in enumerate(labels[self.site])}, np.arange(self.size)
        for parent in parents:
            codes.append(history.lagged(history.codes(parent.column), parent.lag)[rows[self.known]])
            alike.append(np.c_[[places.get(a, -1) for a in labels[parent.column]]] == own)
        shares = history.profile(self.site).shares
        fit = TransitionMixture(codes, self.codes[self.known], shares, alike)
        converged = fit.settle()
        links, probabilities = {}, np.zeros((self.size, history.rows), np.float32)
        for parent, weight, matrix in zip(parents, fit.weights, fit.matrices, strict=True):
            links[parent] = float(weight), matrix
            lagged = history.lagged(history.probabilities(parent.column), parent.lag)
            probabilities += (weight * matrix.T).astype(np.float32) @ lagged
        logs = np.log(probabilities.take(rows, 1))
        return Mixture(logs, fit.dof, np.minimum.accumulate(fit.history).tolist(), converged, links)
