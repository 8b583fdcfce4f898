"""Ridge regression from Gram matrices, with a penalty for each column that the evidence sets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf, dpotrs, dtrtri

from plait.ragged import pieces

_FOCUS = 0.5  # the share of a column's prior variance that follows its own effect, not its group's
_VARIANCES = 1e-6, 1e8  # the range of a prior variance, as a multiple of the noise's
_ROUNDS = 2  # of the evidence's fixed point, after which the folds correct its scale
_MULTIPLES = (0.7, 4, 25, 200)  # of the evidence's penalties, for the folds to choose from
_JITTER = 1e-6  # of the diagonal, above the rounding of a Gram matrix in single precision


def with_ridge(grams: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    hessians, size = grams.copy(), grams.shape[-1]
    hessians.reshape(*grams.shape[:-2], size * size)[..., :: size + 1] += penalties
    return hessians


def solve(grams: np.ndarray, crosses: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The coefficients of a stack of regressions. Cholesky is thrice as fast as NumPy's solve."""
    found = np.empty(crosses.shape)
    for at, hessian in enumerate(with_ridge(grams, penalties)):
        _, found[at], failed = dposv(hessian.T, crosses[at], True, True)  # lower, and in place
        if failed:
            factor = _factor(with_ridge(grams, penalties)[at])
            found[at] = dpotrs(factor, crosses[at], lower=True)[0]
    return found


class NestedRidges:
    """Regressions of some columns of a Gram matrix, each on those of the one before and more.

    Args:
        allowed: `(targets, columns)`: what each reads. Penalties and results have that shape too.
    """

    def __init__(self, gram: np.ndarray, targets: np.ndarray, allowed: np.ndarray) -> None:
        self._order = order = np.argsort(-allowed.sum(0), kind="stable")
        self._gram, self._crosses = gram[order].take(order, 1), gram[targets].take(order, 1)
        self._sizes = allowed.sum(1).tolist()

    def solve(self, penalties: np.ndarray) -> np.ndarray:
        return self._each(lambda *one: solve(*(part[None] for part in one)), penalties, 1)[0]

    def solve_and_count(self, penalties: np.ndarray) -> np.ndarray:
        """The coefficients, and the degrees of freedom of each."""
        return self._each(solve_and_count, penalties, 2)

    def _each(self, solver: Callable[..., Any], penalties: np.ndarray, results: int) -> np.ndarray:
        found, penalties = np.zeros((results, *penalties.shape)), penalties.take(self._order, 1)
        for at, n in enumerate(self._sizes):
            found[:, at, :n] = solver(self._gram[:n, :n], self._crosses[at, :n], penalties[at, :n])
        return found.take(self._order.argsort(), 2)


def solve_and_count(
    gram: np.ndarray, cross: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of one regression, and the degrees of freedom of each."""
    root, dof = posterior_root(gram, penalties)
    return root @ cross @ root, dof


def posterior_root(gram: np.ndarray, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`R`, where `R.T @ R` inverts the penalised Gram, and each column's degrees of freedom."""
    root = inverse_root(with_ridge(gram, penalties))
    return root, 1 - penalties * np.einsum("ij,ij->j", root, root)


def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """The lower triangular `R`, where `R.T @ R` inverts a positive definite matrix."""
    return dtrtri(_factor(matrix), lower=True, overwrite_c=True)[0] if len(matrix) else matrix


def _factor(hessian: np.ndarray) -> np.ndarray:
    """Cholesky's, with more ridge if rounding has left the matrix short of positive."""
    factor, failed = dpotrf(hessian.T, lower=True)
    if failed:
        lift = np.abs(np.linalg.eigvalsh(hessian)[0]) * 2 + _JITTER * np.abs(hessian).max()
        return np.linalg.cholesky(with_ridge(hessian, np.array(lift)))
    return factor


def evidence_variances(
    squares: np.ndarray,
    dof: np.ndarray,
    groups: np.ndarray,
    focus: np.ndarray | float,
    guesses: np.ndarray | float = 0,
    guess_dof: float = 0,
) -> np.ndarray:
    """One step of MacKay's fixed point towards the prior with the most marginal likelihood.

    A variance is the squared coefficients over their effective number: its own for the share
    `focus`, and else its group's, in which the `guesses` count as `guess_dof` coefficients.
    """
    sums, counts = (np.bincount(groups.ravel(), part.ravel())[groups] for part in (squares, dof))
    shared = (sums + guess_dof * guesses) / (counts + guess_dof)
    return focus * squares / np.maximum(dof, 1e-9) + (1 - focus) * shared


def evidence_penalties(
    coefficients: np.ndarray,
    dof: np.ndarray,
    noise: np.ndarray | float,
    groups: np.ndarray,
    focus: float = _FOCUS,
) -> np.ndarray:
    """The inverse of `evidence_variances`, in units of the `noise`.

    `dof` is each column's degrees of freedom, and `groups` numbers the columns that are alike.
    A leading axis is of separate regressions.
    """
    squares, dof = np.square(coefficients) / noise, np.maximum(dof, 1e-9)
    if squares.ndim > 1:  # the groups of each regression get numbers of their own
        groups = groups + (groups.max() + 1) * np.arange(len(squares))[:, None]
        dof = np.broadcast_to(dof, squares.shape)
    return 1 / evidence_variances(squares, dof, groups, focus).clip(*_VARIANCES)


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A regression for each fold that did not see it, and last one that saw all the folds."""

    coefficients: np.ndarray  # (folds + 1, columns)
    bounds: np.ndarray  # fold f has the rows `bounds[f]:bounds[f + 1]`; the rest have no outcome

    def predict(self, design: np.ndarray) -> np.ndarray:
        parts = pieces(design, np.append(self.bounds, design.shape[1]), 1)
        return np.concatenate(list(map(np.matmul, self.coefficients, parts)))


def cross_fit(
    design: np.ndarray,
    outcomes: np.ndarray,
    bounds: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray | None = None,
    redundancy: float = 1,
) -> CrossFit:
    """Regress on a `(columns, rows)` design whose rows are in the order of their folds.

    `redundancy` is how many rows make one independent observation. The evidence sets the
    penalties' proportions, and the held-out folds their size.
    """
    rows = bounds[-1]
    both = np.vstack([design[:, :rows], outcomes[:rows]], dtype=np.float32)
    if weights is not None:
        both *= np.sqrt(weights[:rows] / weights[:rows].mean())
    # Sizes count the rows with no outcome too, so a column that is large only there is shrunk.
    rest = design[:, rows:]
    sizes = np.sqrt(np.vecdot(both, both) + np.append(np.vecdot(rest, rest), 0))
    sizes = sizes / np.sqrt(np.float32(len(outcomes))) + np.float32(1e-9)
    both /= sizes[:, None]
    held = np.array([part @ part.T for part in pieces(both, bounds, 1)], np.float64)
    whole = held.sum(0)
    gram, cross, least = whole[:-1, :-1], whole[-1, :-1], _JITTER * rows + 1e-9
    penalties = np.full(len(gram), redundancy * len(gram) / 4 + least)
    for step in range(_ROUNDS + 1):
        coefficients, dof = solve_and_count(gram, cross, penalties)
        squares = max(whole[-1, -1] - coefficients @ (cross + penalties * coefficients), least)
        noise = redundancy * squares / max(rows - redundancy * dof.sum(), rows / 4, 1)
        if step < _ROUNDS:
            penalties = evidence_penalties(coefficients, dof, noise, groups, focus=0) + least
    # Each fold picks out its own strong columns, or its score would be flattered.
    trained = np.concatenate([whole - held, whole[None]])
    grams, crosses = trained[:, :-1, :-1], trained[:, -1, :-1]
    penalties = evidence_penalties(solve(grams, crosses, penalties), dof, noise, groups) + least
    best, chosen = np.inf, np.zeros_like(crosses)
    for multiple in _MULTIPLES:
        fits = solve(grams, crosses, multiple * penalties)
        errors = np.column_stack([fits[:-1], -np.ones(len(held))])
        if (loss := np.vecdot(errors, (held @ errors[..., None])[..., 0]).sum()) > best:
            break
        best, chosen = loss, fits
    return CrossFit((chosen * sizes[-1] / sizes[:-1]).astype(np.float32), bounds)
