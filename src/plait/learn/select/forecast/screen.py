"""Score tests of many features against the residuals of a fit, with no refit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.learn import settings
from plait.learn.regression.multinomial import MANY_STATUSES
from plait.ragged import pieces, starts_of

PROMISING = 16


class Scores(NamedTuple):
    """For each feature."""

    statistics: np.ndarray  # χ²
    dof: np.ndarray

    def evidence(self) -> np.ndarray:
        """The log Bayes factor for an effect, under the normal prior that suits it best."""
        dof = np.maximum(self.dof, 0.5)
        ratios = np.maximum(self.statistics / dof, 1)
        return dof * (ratios - 1 - np.log(ratios)) / 2

    def joint_evidence(self, among: np.ndarray | slice = slice(None)) -> float:
        """That several features each have a small effect."""
        return float(Scores(self.statistics[among].sum(), self.dof[among].sum()).evidence())


class Residuals(NamedTuple):
    """`(statuses, rows)`, and 0 at the rows that are left out."""

    values: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(
        cls, counts: np.ndarray, probabilities: np.ndarray, rows: np.ndarray, lenient: bool = False
    ) -> "Residuals":
        """They are `lenient` with rare statuses where a fit will check what they suggest."""
        values, variances = (
            (counts - probabilities) * rows,
            probabilities * (1 - probabilities) * rows,
        )
        if not lenient:
            variances += settings.SANDWICH_SHARE * (np.square(values) - variances)
        return cls(values, variances)

    @classmethod
    def of_numbers(cls, errors: np.ndarray, rows: np.ndarray) -> "Residuals":
        """A regression's errors, as those of two statuses."""
        errors = (errors - errors.sum(where=rows) / max(rows.sum(), 1)) * rows
        errors = np.array([errors, -errors], np.float32) / np.float32(errors.std() + 1e-9)
        return cls(errors, np.square(errors))

    def times(self, factor: np.ndarray) -> "Residuals":
        """With these, a screen tests each feature's product with the factor."""
        return Residuals(self.values * factor, self.variances * np.square(factor))


class Screen:
    """Of features that each have `(columns, rows)` values."""

    def __init__(self, blocks: Sequence[np.ndarray]) -> None:
        self._firsts = starts_of(list(map(len, blocks)))[:-1]
        self._centred = np.concatenate(blocks)
        self._centred -= self._centred.sum(1, keepdims=True) / self._centred.shape[1]
        self._squares = np.square(self._centred)

    def scores(self, fits: Sequence[Residuals]) -> list[Scores]:
        # Of two statuses, each mirrors the other.
        fits = [Residuals(v[:1], w[:1]) if len(v) == 2 else Residuals(v, w) for v, w in fits]
        residuals, variances = (np.concatenate(part) for part in zip(*fits, strict=True))
        sizes = [len(fit.values) for fit in fits]
        cells = np.empty((2, len(residuals), len(self._centred)), self._centred.dtype)
        np.square(np.matmul(residuals, self._centred.T, out=cells[0]), out=cells[0])
        # The 1 is a unit prior, under which a status that hardly occurs counts for little.
        cells /= np.matmul(variances, self._squares.T, out=cells[1]) + 1
        return self._summed(_adding(sizes).astype(cells.dtype) @ cells)

    def _summed(self, by_column: np.ndarray) -> list[Scores]:
        """From `(2, fits, columns)` statistics and degrees of freedom."""
        return list(map(Scores, *np.add.reduceat(by_column, self._firsts, 2).astype(float)))

    def grouped(self, groups: Sequence[Sequence[Residuals]]) -> list[list[Scores]]:
        """The scores of several groups of fits, from one pass over the features."""
        fits = [fit for group in groups for fit in group]
        scores = iter(self.scores(fits) if fits else [])
        return [[next(scores) for _ in group] for group in groups]


class CoarseScreen(Screen):
    """It reads each feature's first `width` columns, and then all those of the most promising."""

    def __init__(self, blocks: Sequence[np.ndarray], width: int) -> None:
        super().__init__([block[:width] for block in blocks])
        self._blocks = blocks

    def scores(self, fits: Sequence[Residuals]) -> list[Scores]:
        many = [fit for fit in fits if len(fit.values) > MANY_STATUSES]
        few = [fit for fit in fits if len(fit.values) <= MANY_STATUSES]
        found = iter(super().scores(few) if few else []), iter(self._rough(many) if many else [])
        return [self._refined(next(found[len(fit.values) > MANY_STATUSES]), fit) for fit in fits]

    def _refined(self, rough: Scores, fit: Residuals) -> Scores:
        """With the most promising scored in full."""
        best = np.argsort(-rough.evidence(), kind="stable")[:PROMISING]
        (whole,) = Screen([self._blocks[at] for at in best]).scores([fit])
        rough.statistics[best], rough.dof[best] = whole
        return rough

    def _rough(self, fits: Sequence[Residuals]) -> list[Scores]:
        """As if each variance were a status's part times a row's, which saves half the products."""
        parts = [fit.variances.sum(1, keepdims=True) for fit in fits]
        rows = np.array([fit.variances.sum(0) for fit in fits])
        spreads = (rows / (rows.sum(1, keepdims=True) + 1e-9)) @ self._squares.T + 1e-9
        usual = spreads.mean(1)
        scales = [1 / (part + 1 / size) for part, size in zip(parts, usual, strict=True)]
        lines = np.concatenate([f.values * np.sqrt(s) for f, s in zip(fits, scales, strict=True)])
        sums = np.empty((2, *spreads.shape), np.float32)
        blocks = pieces(lines @ self._centred.T, starts_of(list(map(len, parts))))
        for at, block in enumerate(blocks):
            free = 1 - 1 / len(block)
            sums[0, at] = free * np.einsum("kc,kc->c", block, block) / spreads[at]
            sums[1, at] = free * np.vdot(parts[at], scales[at])
        return self._summed(sums)


def _adding(sizes: list[int]) -> np.ndarray:
    """The matrix that sums each fit's statuses, times the share of them that is free."""
    return np.diag([1 - (size > 1) / size for size in sizes]).repeat(sizes, 1)


def bar(candidates: int) -> float:
    """The evidence that a feature needs, if it is picked from so many."""
    return settings.SCREEN_PENALTY * np.log(max(candidates, 1)) + 1
