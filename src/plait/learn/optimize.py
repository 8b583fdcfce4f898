"""The optimisers that every learner shares: preconditioned L-BFGS, and k-means."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Objective = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # points -> losses, gradients
Preconditioner = Callable[[np.ndarray], np.ndarray]  # roughly the inverse Hessian, times a vector
_FLAT = {kind: np.finfo(kind).tiny ** 0.5 for kind in "fd"}  # a curvature too small to invert


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Along the last axis. BLAS would round by its number of threads."""
    return np.einsum("...i,...i", a, b)


class InverseHessian:
    """The L-BFGS estimate of an inverse Hessian. Leading axes are independent problems.

    So are the `parts` of one vector, which label its entries from 0.
    """

    def __init__(self, memory: int, parts: np.ndarray | None = None) -> None:
        self._parts = parts
        self._pairs: deque[tuple[np.ndarray, np.ndarray, np.ndarray]] = deque(maxlen=memory)

    def __len__(self) -> int:
        return len(self._pairs)

    def _dot(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Of each problem, in a shape that broadcasts to its entries."""
        if self._parts is None:
            return dot(a, b)[..., None]
        return np.bincount(self._parts, a * b)[self._parts]

    def clear(self) -> None:
        self._pairs.clear()

    def update(self, step: np.ndarray, change: np.ndarray) -> None:
        """Learn from a step and the change that it made in the gradient of the loss."""
        curvature = self._dot(step, change)
        if (convex := curvature > _FLAT[curvature.dtype.char]).any():
            self._pairs.append((step, change, 1 / np.where(convex, curvature, np.inf)))

    def times(
        self, vector: np.ndarray, precondition: Preconditioner, max_stretch: float = 1
    ) -> np.ndarray:
        """The two-loop recursion, with `precondition` as the first guess.

        That guess is lengthened, up to `max_stretch` times, by as much as it fell short along the
        last step.
        """
        rest, shares = vector.copy(), []
        for step, change, inverse in reversed(self._pairs):
            shares.append(inverse * self._dot(step, rest))
            rest -= shares[-1] * change
        result = precondition(rest)
        if max_stretch > 1 and self._pairs:
            _, change, inverse = self._pairs[-1]
            ratio = inverse * self._dot(change, precondition(change))
            result = result / np.where(inverse > 0, ratio.clip(1 / max_stretch, 1), 1)
        for (step, change, inverse), share in zip(self._pairs, reversed(shares), strict=True):
            result = result + (share - inverse * self._dot(change, result)) * step
        return result


class Minimum(NamedTuple):
    points: np.ndarray
    history: list[float]  # the total loss, which never rises
    converged: bool


def minimize(
    objective: Objective,
    points: np.ndarray,
    precondition: Preconditioner,
    tolerance: np.ndarray | float,
    max_steps: int,
    *,
    max_move: float = np.inf,
    memory: int = 6,
) -> Minimum:
    """Descend on `(..., parameters)` problems at once, until none expects to gain `tolerance`.

    There is no line search, which would hold up the rest: a problem whose step fails stays where
    it is and tries a shorter one next time. No step moves a parameter by more than `max_move`.
    With `memory=0` and a `precondition` that solves with the Hessian, this is damped Newton.
    """
    losses, gradients = objective(points)
    history, lengths = [float(losses.sum())], np.ones(losses.shape, points.dtype)
    inverse_hessian = InverseHessian(memory)
    for taken in range(max_steps + 1):
        moves = inverse_hessian.times(gradients, precondition)
        active = dot(moves, gradients) * lengths > 2 * tolerance
        if (settled := not active.any()) or taken == max_steps:
            break
        scales = -lengths * active
        if max_move < np.inf:
            scales /= np.maximum(np.abs(moves).max(-1) / max_move, 1)
        moves = moves * scales[..., None]
        tried = points + moves
        tried_losses, tried_gradients = objective(tried)
        inverse_hessian.update(moves, tried_gradients - gradients)
        if (better := tried_losses < losses).all():
            points, losses, gradients = tried, tried_losses, tried_gradients
        else:
            points = np.where(better[..., None], tried, points)
            losses = np.where(better, tried_losses, losses)
            gradients = np.where(better[..., None], tried_gradients, gradients)
        lengths = np.where(better, np.minimum(4 * lengths, 1), lengths / 2)
        history.append(float(losses.sum()))
    return Minimum(points, history, settled)


class Clustering(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    inertia: float  # the sum of squared distances from the nearest centre


def k_means(
    points: np.ndarray, clusters: int, rng: np.random.Generator, rounds: int = 15, tries: int = 4
) -> Clustering:
    """Cluster `(rows, dimensions)`, in which NaN counts for nothing.

    The start is greedy k-means++: each centre is the best of `tries` points, drawn by their
    squared distance from the centres so far. A cluster that empties keeps its centre.
    """
    filled, seen = np.nan_to_num(points), ~np.isnan(points)
    centres, gaps = np.empty((clusters, points.shape[1])), np.full(len(points), np.inf)
    for centre in centres:
        odds = gaps / gaps.sum() if 0 < gaps.sum() < np.inf else None
        drawn = filled[rng.choice(len(points), tries, p=odds)]
        left = np.minimum(gaps, squared_distances(points, drawn))
        best = left.sum(1).argmin()
        centre[:], gaps = drawn[best], left[best]
    distances = squared_distances(points, centres)
    for _ in range(rounds):
        labels = distances.argmin(0)
        for centre, values, known in zip(centres.T, filled.T, seen.T, strict=True):
            sizes = np.bincount(labels, known, clusters)
            np.divide(np.bincount(labels, values, clusters), sizes, out=centre, where=sizes > 0)
        distances = squared_distances(points, centres)
        if (distances.argmin(0) == labels).all():
            break
    return Clustering(centres, distances.argmin(0), float(distances.min(0).sum()))


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """`(centres, rows)`, over the dimensions in which a point is not NaN."""
    return np.array([np.einsum("td->t", np.fmax((points - centre) ** 2, 0)) for centre in centres])
