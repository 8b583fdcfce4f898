"""Stochastic EM, for E-steps that sample: the Gibbs chains go on from one step to the next.

The steps come in rounds, each as long as all before it. A round's result is the mean of its later
steps (Polyak's averaging), and only that is scored.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from plait import progress
from plait.infer.answer import Carried
from plait.learn.em.ascent import Position
from plait.learn.em.effects import Logits
from plait.learn.em.expectation import Expectation, Expected
from plait.learn.em.pieces import Piece, Probabilities
from plait.learn.em.unknowns import Values
from plait.model.spec import Spec

_FIRST_ROUND, _FEWEST_STEPS = 16, 48
_DIRECT_ROUND = 8  # its first half outlasts the momentum of the steps before
_MOMENTUM = 0.8  # up to five times the pace of EM along a ridge; more would add mostly noise
# Each of a rule's terms takes only its share of a Newton step. With this momentum, steps of up to
# three times the length are stable.
_NEWTON_STRETCH, _NEWTON_MOMENTUM = 2, 0.5
# A round has gained nothing below these nats for each free parameter, which chance alone makes
# worth a half; or below this share of the log-likelihood, which its estimate cannot tell.
_LEVEL, _NOISE = 0.01, 1e-4


class Walk:
    """An `Expectation` that keeps any Gibbs chains, for one start."""

    def __init__(self, expectation: Expectation) -> None:
        self._expectation, self._seeds, self.scored = expectation, count(), True
        self._carried: list[Carried] = []

    @property
    def sampled(self) -> bool:
        return any(carried.paths for carried in self._carried)

    @property
    def steps(self) -> int:
        """How many the budget allows."""
        return int(max(min(carried.steps for carried in self._carried), _FEWEST_STEPS))

    def __call__(self, spec: Spec) -> Expected:
        # Until there are chains, the same draws keep the E-step a function of the parameters.
        seed = next(self._seeds) if self.sampled else 0
        expected, self._carried = self._expectation.resumed(spec, self._carried, seed, self.scored)
        return expected


def rounds(here: Position, walk: Walk, tol: float, direct: bool) -> Iterator[tuple[Position, bool]]:
    """The result of each round, and whether it gained nothing.

    A `direct` fit has no plateau to sit out, so its rounds stay short, and the first such ends it.
    """
    taken, steps, best = 0, walk.steps, here.objective
    while taken < steps:
        length = _DIRECT_ROUND if direct else max(taken, _FIRST_ROUND)
        length = length if taken + 1.5 * length <= steps else steps - taken
        walk.scored = False
        values = _averaged(here, length, taken, steps)
        walk.scored, taken = True, taken + length
        here = here.moved(values)
        least = max(tol, _LEVEL * np.nan_to_num(here.unknowns.count), -_NOISE * here.objective)
        gain, best = here.objective - best, max(best, here.objective)
        yield here, gain < least
        # So near the maximum, a loss is the noise of the score.
        if gain < least if direct else abs(gain) < least and taken >= _FEWEST_STEPS:
            return


def _pushed(piece: Piece, old: Any, value: Any, improved: Any) -> Any:
    """The M-step, with a share of the step before."""
    if isinstance(piece, Probabilities):
        return piece.at(np.sqrt(improved) + _MOMENTUM * (np.sqrt(value) - np.sqrt(old)), improved)
    if isinstance(piece, Logits) and piece.newton:
        return value + _NEWTON_STRETCH * (improved - value) + _NEWTON_MOMENTUM * (value - old)
    return improved + _MOMENTUM * (value - old) if isinstance(piece, Logits) else improved


def _averaged(here: Position, length: int, taken: int, steps: int) -> Values:
    """Arrays are averaged. A family's numbers may be angles, so it is fitted to the mean counts."""
    pieces, before, kept = here.unknowns.pieces, here.values, length - length // 2
    sums: Values = [0.0] * len(pieces)
    counts = np.zeros_like(here.expected.counts)
    weights = {site: np.zeros_like(old) for site, old in here.expected.weights.items()}
    for step in range(length):
        progress.report("fitting", taken + step + 1, steps)
        values = list(map(_pushed, pieces, before, here.values, here.improved))
        before, here = here.values, here.moved(values)
        if step >= length - kept:
            counts = counts + here.expected.counts / kept
            weights = {at: weights[at] + new / kept for at, new in here.expected.weights.items()}
            sums = [
                total + value / kept if isinstance(value, np.ndarray) else value
                for total, value in zip(sums, here.improved, strict=True)
            ]
    mean = here.expected._replace(counts=counts, weights=weights)
    return [
        value if isinstance(value, np.ndarray) else piece.improved(value, mean)
        for piece, value in zip(pieces, sums, strict=True)
    ]
