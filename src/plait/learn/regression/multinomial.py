"""Ridge-penalised multinomial regression on a dense design, for many folds at once.

The loss is the weighted negative log-likelihood plus `penalty / 2` times each squared coefficient.
A column's coefficients sum to zero over the statuses, so the order of the statuses does not matter.

L-BFGS is preconditioned by each status's own block of the Hessian, which all folds share. That is
Newton's method for two statuses, and close to it for more, however sharp the probabilities are.
"""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import strsm
from scipy.linalg.lapack import dpotrf

from plait.learn.optimize import dot, minimize

MANY_STATUSES = 8  # past which a status can be made ten times as likely
PSEUDO_COUNT = 0.25  # of each status, spread over all rows, so that none is ever ruled out
_INTERCEPT_PENALTY = 1e-3
_SAFE_LOGIT = 40.0  # its exponential, and that of its negative, are normal in single precision
_ROUNDING = 2e-7  # of a loss for each row, in single precision
_COEFFICIENTS = 600  # past which a tolerance grows with their number, as their sampling error does
_CACHED, _FEWEST_AT_ONCE = 100_000, 256  # logits that stay in the cache; rows that fill a product
_JITTER = 1e-5  # of the Hessian's diagonal, which keeps it positive under that rounding
_STEPS = (3, 5, 8, 16, 32, 64)  # between fresh Hessians, which change most at first
_HESSIAN_ROWS = 10  # for each column: a sample's eigenvalues are then within a factor of 2
_POOLED = 0.1  # of all the statuses' samples in each one's, which bounds an overshoot at tenfold
_FEWEST_ROWS = 3  # which do for one of many statuses, whose weight lies on few rows


@dataclass(frozen=True, eq=False)
class MultinomialFit:
    """The leading axis is of the folds, if the problem had any."""

    coefficients: np.ndarray  # (..., statuses, columns)
    intercepts: np.ndarray  # (..., statuses)
    degrees_of_freedom: np.ndarray  # each column's effective number
    history: list[float]  # the penalised loss of all folds, step by step
    converged: bool

    def logits(self, design: np.ndarray) -> np.ndarray:
        """`(..., statuses, rows)` for a `(rows, columns)` design, without offsets."""
        return _product(self.coefficients, design.T) + self.intercepts[..., None]

    def log_probabilities(self, design: np.ndarray, offsets: np.ndarray | float = 0) -> np.ndarray:
        """`(..., statuses, rows)`."""
        return log_softmax(self.logits(design) + offsets)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Over the statuses of `(..., statuses, rows)`."""
    logits = logits - logits.max(-2, keepdims=True)
    logits -= np.log(np.exp(logits).sum(-2, keepdims=True))
    return logits


def one_hot(codes: np.ndarray, statuses: int) -> np.ndarray:
    """`(..., statuses, rows)` counts from `(..., rows)` codes. A code of -1 counts for nothing."""
    return (codes[..., None, :] == np.arange(statuses)[:, None]).astype(np.float32)


class _Likelihood(NamedTuple):
    """For each fold, without the penalty."""

    points: np.ndarray  # (folds, statuses, columns + 1)
    losses: np.ndarray
    gradients: np.ndarray
    shares: list[
        np.ndarray
    ]  # by stretch of rows: the first fold's, of the statuses after the first


class Multinomial:
    """A regression problem. Each fit starts from the last, so other penalties cost little.

    Args:
        design: `(rows, columns)`, with no intercept and no NaN. Column-major is copied fastest.
        counts: `(statuses, rows)`, perhaps fractional. Zeros leave a row out.
        weights: `(folds, rows)`. Each fold is fitted apart, with the rows that it holds out at 0.
        offsets: `(statuses, rows)`, added to the logits.
    """

    def __init__(
        self,
        design: np.ndarray,
        counts: np.ndarray,
        weights: np.ndarray | None = None,
        offsets: np.ndarray | None = None,
    ) -> None:
        (rows, columns), size = design.shape, len(counts)
        self._folds = 0 if weights is None else slice(None)
        counts = counts.astype(np.float32)[None]
        totals = counts.sum(1)
        counts += totals * (PSEUDO_COUNT / max(totals.sum(), 1))
        if weights is not None:
            counts = counts * weights.astype(np.float32)[:, None]
        self._counts, self._totals = counts[:, 1:], counts.sum(1)

        self._design = np.ones((columns + 1, rows), np.float32)
        self._design[:-1] = design.T
        self._means = self._design[:-1].sum(1) / max(rows, 1)
        self._design[:-1] -= self._means[:, None]
        # Logits are taken against status 0, which saves a row of every large array.
        self._against_first = np.eye(size, dtype=np.float32)[1:]
        self._against_first[:, 0] = -1
        self._points = np.zeros((len(counts), size, columns + 1), np.float32)
        self._offsets = None
        if offsets is None:
            logs = np.log(counts.sum(2) + 1e-3)
            self._points[..., -1] = logs - logs.sum(1, keepdims=True) / size
        else:
            self._offsets = self._against_first @ offsets.astype(np.float32)
        self._last = self._evaluated(self._points)
        self._blocks: np.ndarray | None = None

    def fit(self, penalties: np.ndarray | float, tolerance: float = 0.02) -> MultinomialFit:
        """With a penalty for each column, until no fold expects to gain `tolerance` nats.

        A very large problem may leave that much for every few hundred coefficients.
        """
        folds, size, width = self._points.shape
        ridge = np.full(width, _INTERCEPT_PENALTY, np.float32)
        ridge[:-1] = penalties
        tolerance *= max((size - 1) * width / _COEFFICIENTS, 1)
        tolerances = np.maximum(tolerance, _ROUNDING * self._totals.sum(1))
        history: list[float] = []
        warm = self._blocks is not None
        for attempt, steps in enumerate(_STEPS):
            if self._blocks is None and size > MANY_STATUSES:
                self._leap(ridge)
            if self._blocks is None or attempt:
                self._blocks = self._information()
            roots = _inverse_roots(self._blocks, ridge)
            found = minimize(
                partial(self._loss, ridge),
                self._points.reshape(folds, -1),
                partial(self._precondition, roots),
                tolerances,
                2 * steps if warm and not attempt else steps,
            )
            self._points = found.points.reshape(folds, size, width)
            history += found.history[bool(history) :]
            if found.converged:
                break
        shrunk = np.einsum("kij,kij->i", roots, roots) * ridge / len(roots)
        dof = (size - 1) * np.maximum(1 - shrunk[:-1], 0)
        points = self._points[self._folds]
        coefficients = points[..., :-1]
        intercepts = points[..., -1] - coefficients @ self._means
        return MultinomialFit(coefficients, intercepts, dof, history, found.converged)

    def _leap(self, ridge: np.ndarray) -> None:
        """A first step, if it helps. To make a rare status `1 + x` times as likely, Newton would
        add `x` to its logit where `log(1 + x)` is right, and many steps would go on undoing that.
        """
        flat, weights = self._points.reshape(len(self._points), -1), self._weights()
        # At the start the statuses' blocks are much alike, so one inverse serves them all.
        sizes = weights.sum(1) / (weights.sum() + 1e-20)
        gram = (x := self._design * np.sqrt(weights.sum(0))) @ x.T
        scales = ridge**-0.5
        variances, axes = np.linalg.eigh(gram * np.outer(scales, scales))
        axes, inverses = axes * scales[:, None], 1 / (sizes[:, None] * variances.clip(0) + 1)
        losses, gradients = self._loss(ridge, flat)
        move = -(gradients.reshape(self._points.shape) @ axes * inverses) @ axes.T
        rises = np.maximum(_product(move, self._design), 0)
        rises -= np.log1p(rises)
        rises *= weights
        move -= (_product(rises, self._design.T) @ axes * inverses) @ axes.T
        points = self._points + move - move.mean(1, keepdims=True)
        if self._loss(ridge, points.reshape(flat.shape))[0].sum() < losses.sum():
            self._points = points

    def _likelihood(self, points: np.ndarray) -> _Likelihood:
        if not (points == self._last.points).all():
            self._last = self._evaluated(points)
        return self._last

    def _evaluated(self, points: np.ndarray) -> _Likelihood:
        against, (folds, lines, rows) = self._against_first @ points, self._counts.shape
        step = max(_CACHED // max(folds * lines, 1), _FEWEST_AT_ONCE)
        losses, gradients, shares = self._part(against, slice(step))
        parts = [shares]
        for first in range(step, rows, step):
            loss, gradient, shares = self._part(against, slice(first, first + step))
            losses, gradients, parts = losses + loss, gradients + gradient, [*parts, shares]
        return _Likelihood(points, losses, self._against_first.T @ gradients, parts)

    def _part(self, against: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The losses and gradients of some rows, and the first fold's probabilities."""
        design, counts, totals = (x[..., rows] for x in (self._design, self._counts, self._totals))
        logits = _product(against, design)
        if self._offsets is not None:
            logits += self._offsets[:, rows]
        seen = np.einsum("fkn,fkn->fn", logits, counts)
        shift, first = 0.0, 1.0
        if max(logits.max(initial=0), -logits.min(initial=0)) > _SAFE_LOGIT:
            shift = logits.max(1, initial=0)
            logits -= np.expand_dims(shift, 1)
            np.maximum(logits, -_SAFE_LOGIT, out=logits)
            first = np.exp(-np.minimum(shift, _SAFE_LOGIT))
        odds = np.exp(logits, out=logits)
        sums = odds.sum(1)
        sums += first
        shares = odds[0] / sums[0]
        residuals = np.multiply(odds, (totals / sums)[:, None], out=odds)
        residuals -= counts
        losses = np.log(sums, out=sums)
        losses += shift
        losses *= totals
        losses -= seen
        return losses.sum(1).astype(np.float64), _product(residuals, design.T), shares

    def _loss(self, ridge: np.ndarray, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, losses, gradients, _ = self._likelihood(flat.reshape(self._points.shape))
        pull = (ridge * points).reshape(flat.shape)
        return losses + dot(pull, flat) / 2, gradients.reshape(flat.shape) + pull

    def _information(self) -> np.ndarray:
        """Each status's block of the likelihood's Hessian."""
        return _grams(self._design, self._weights())

    def _weights(self) -> np.ndarray:
        """`(blocks, rows)`: the rows' weights in those blocks, at the first fold's points."""
        folds, size, _ = self._points.shape
        shares = np.concatenate(self._likelihood(self._points).shares, 1)
        if size != 2:  # with two statuses, the blocks are the same
            shares = np.concatenate([1 - shares.sum(0, keepdims=True), shares])
        # The factor makes the blocks exact where the statuses are equally likely.
        weights = self._totals.sum(0) * (size / max(size - 1, 1) / folds)
        return np.maximum(shares * (1 - shares), 0) * weights

    def _precondition(self, roots: np.ndarray, flat: np.ndarray) -> np.ndarray:
        steps = flat.reshape(self._points.shape).swapaxes(0, 1) @ roots @ roots.mT
        steps -= steps.sum(0) / len(steps)
        return steps.swapaxes(0, 1).reshape(flat.shape)


def _product(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`stack @ matrix` as one product, where NumPy would make one for each leading index."""
    flat = stack.reshape(prod(stack.shape[:-1]), stack.shape[-1])
    return (flat @ matrix).reshape(*stack.shape[:-1], matrix.shape[1])


def _grams(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A Gram matrix for each line of `weights`: of a systematic sample, if the rows are many."""
    draws = max(_HESSIAN_ROWS / max(len(weights) / 6, 1), _FEWEST_ROWS) * max(len(design), 50)
    if design.shape[1] <= 1.5 * draws:
        return np.array([(x := design * roots) @ x.T for roots in np.sqrt(weights)])
    # Golden-ratio thresholds are evenly spread, and fall in with no period of the data.
    thresholds = np.arange(1, design.shape[1] + 1) * 0.6180339887498949
    thresholds -= np.floor(thresholds)
    inclusion = np.minimum(weights * draws / (weights.sum(1, keepdims=True) + 1e-20), 1)
    grams = np.empty((len(weights), len(design), len(design)), np.float32)
    for gram, own, chances in zip(grams, weights, inclusion, strict=True):
        rows = np.flatnonzero(thresholds < chances)
        scaled = design.take(rows, 1) * np.sqrt(own[rows] / chances[rows])
        np.matmul(scaled, scaled.T, out=gram)
    if len(grams) > MANY_STATUSES:
        # Each small sample misses whole statuses of a parent, which all the samples together have.
        shares = (weights.sum(1) / (weights.sum() + 1e-20))[:, None, None]
        grams += _POOLED * (shares * grams.sum(0) - grams)
    # A rare column that the sample missed would otherwise leap.
    diagonals = np.einsum("kii->ki", grams)
    np.maximum(diagonals, 0.8 * weights @ np.square(design).T, out=diagonals)
    return grams


def _inverse_roots(blocks: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """R for each block, such that R R' inverts the penalised block."""
    roots, diagonal = np.zeros(blocks.shape, np.float32), slice(None, None, len(ridge) + 1)
    roots.reshape(len(blocks), -1)[:, diagonal] = 1
    lifted = blocks.diagonal(0, 1, 2).astype(np.float64) * (1 + _JITTER) + (ridge + 1e-9)
    for root, block, entries in zip(roots, blocks, lifted, strict=True):
        hessian = block.astype(np.float64)
        hessian.reshape(-1)[diagonal] = entries
        factor, failed = dpotrf(hessian.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            root /= np.sqrt(entries)
        else:  # a solve from the right is thrice as quick as LAPACK's inverse
            root.T[...] = strsm(1, factor, root.T, side=1, lower=True, overwrite_b=True)
    return roots
