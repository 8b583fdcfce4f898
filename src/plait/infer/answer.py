"""What an engine is asked, and the arrays that it writes its part of the answer into."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait.arrays import least
from plait.plan.verbs import Verb


@dataclass(eq=False)
class Carried:
    """What goes on from one E-step of a fit to the next."""

    paths: dict[bytes, list[np.ndarray]] = field(default_factory=dict)  # of Gibbs chains, by part
    clusters: tuple[Any, ...] = ()  # in terms of which the paths are given
    overhead: float = 0.0  # the cost of a step, besides its sweeps
    steps: float = np.inf  # how many the fit can afford


@dataclass(eq=False)
class Answer:
    """Engines work on separate cells. Each adds to the sums and writes its own cells' entries.

    An array that the verb does not call for is empty.
    """

    verb: Verb
    # (sequences,) summed. For DECODE it is the log-probability of the path and the data.
    log_likelihoods: np.ndarray
    # (rows,) summed, for FILTER: the log-probability of each row given those before it.
    step_logs: np.ndarray
    # (rows, ·) zeroed, for FILTER, SMOOTH and COUNTS. A variable's statuses start at
    # columns[variable], which is -1 if it is not reported.
    marginals: np.ndarray
    columns: np.ndarray
    # Like the parameters, summed, for COUNTS: θ · ∂ log L / ∂θ, and for logits ∂ log L / ∂θ.
    counts: np.ndarray
    # (draws, rows, variables) int32, holding the known codes, for DECODE (one draw) and SAMPLE.
    paths: np.ndarray
    rng: np.random.Generator | None = None
    approximate: set[int] = field(default_factory=set)  # variables with an approximate cell
    settled: bool = True  # every approximation converged
    r_hat: float | None = None  # the worst split R-hat, where Gibbs sampling ran
    # Finite shares of the log-likelihoods that are costly, and computed only if they are asked for.
    deferred: list[Callable[[], np.ndarray]] = field(default_factory=list)
    carried: Carried | None = None  # for COUNTS

    @property
    def possible(self) -> bool:
        return bool(least(self.log_likelihoods) > -np.inf)

    def log_likelihood(self, sequence: int | None) -> float:
        """Of one sequence, or of all."""
        while self.deferred:
            self.log_likelihoods += self.deferred.pop()()
        scores = self.log_likelihoods
        return float(scores.sum() if sequence is None else scores[sequence])

    def add_row_logs(self, row_logs: np.ndarray, starts: np.ndarray) -> None:
        """Add an engine's share of the log-likelihood, given by row."""
        self.log_likelihoods += np.add.reduceat(row_logs, starts[:-1])
        if len(self.step_logs):
            self.step_logs += row_logs
