"""Accelerated EM: L-BFGS whose first guess at each step is the EM step itself.

The E-step yields the gradient for nothing, and the M-step its natural scale. A step is kept only
if the objective rises, and otherwise the plain EM step is taken.
"""

from functools import cached_property

import numpy as np

from plait.data.coded import Coded
from plait.learn.em.durations import Lasting
from plait.learn.em.expectation import EStep
from plait.learn.em.ridges import Ridges
from plait.learn.em.separation import separation
from plait.learn.em.unknowns import Unknowns, Values
from plait.learn.optimize import InverseHessian, dot
from plait.model.emissions.coordinates import Slope, joined_slopes, split

_MEMORY = 30  # pairs of steps and changes in gradient
_MEMORY_NUMBERS = 1 << 24
# EM's first steps settle which local maximum is reached, so they are left alone while they gain.
_LARGE_GAIN = 0.002
_REACH = 0.15  # the most that one step moves the root of a probability
_LONGEST = 1e4  # the most that a step is stretched
# A ridge can pass for a maximum for a while, so the gains must stay far below `tol` for some steps.
# One that gains a hundred times less still counts as three.
_SMALL_GAIN_STEPS, _SMALL_GAIN_SHARE = 5, 1e-4
_LIFTS = 10.0 ** np.arange(2, -5, -1)
_ROUNDING, _APPROXIMATION = 1e-13, 1e-5  # shares of a log-likelihood that mean nothing


class Position:
    """Values, and what one E-step says about them. The objective includes the prior."""

    def __init__(self, unknowns: Unknowns, expectation: EStep, values: Values) -> None:
        self.unknowns, self._expectation, self.values = unknowns, expectation, values
        self.expected = unknowns.expected(values, expectation)
        self.objective = self.expected.log_likelihood
        if self.objective > -np.inf:
            self.objective += unknowns.log_prior(values, self.expected)

    def moved(self, values: Values) -> "Position":
        return Position(self.unknowns, self._expectation, values)

    @cached_property
    def _guides(self) -> Values:
        """The M-step, as far as the gradient needs it: that of durations is a fit of its own."""
        pairs = zip(self.unknowns.pieces, self.values, strict=True)
        return [
            value if isinstance(piece, Lasting) else piece.improved(value, self.expected)
            for piece, value in pairs
        ]

    @cached_property
    def improved(self) -> Values:
        """The M-step."""
        pairs = zip(self.unknowns.pieces, self._guides, strict=True)
        return [
            piece.improved(value, self.expected) if isinstance(piece, Lasting) else value
            for piece, value in pairs
        ]

    @cached_property
    def slopes(self) -> list[Slope]:
        parts = zip(self.unknowns.pieces, self.values, self._guides, strict=True)
        return [piece.slope(value, better, self.expected) for piece, value, better in parts]

    @cached_property
    def slope(self) -> Slope:
        return joined_slopes(self.slopes)

    def values_at(self, step: np.ndarray) -> Values:
        points = split(self.slope.point + step, self.slopes)
        parts = zip(self.unknowns.pieces, points, self._guides, strict=True)
        return [piece.at(point, better) for piece, point, better in parts]

    def shifted(self, step: np.ndarray) -> "Position":
        return self.moved(self.values_at(step))


class Ascent:
    """`step()` rises, until it finds that less than `tol` is left to gain.

    If given data in which the sites hardly bear on one another's numbers, it learns each one's
    curvature `apart`, so that many sites take hardly more steps than one.
    """

    def __init__(
        self,
        here: Position,
        tol: float,
        plain_steps: int,
        rough: bool = False,
        apart: Coded | None = None,
    ) -> None:
        self.here = here
        self.history: list[float] = []
        self.stopped = self.converged = False
        self._tol, self._plain_steps, self._rough = tol, plain_steps, rough
        self._small_gains, self._early, self._apart = 0, True, apart
        self._ridges = Ridges(here.unknowns, here.expected)

    @cached_property
    def _inverse_hessian(self) -> InverseHessian:
        here = self.here
        memory = int(np.clip(_MEMORY_NUMBERS // len(here.expected.counts), 4, _MEMORY))
        if self._apart is None:
            return InverseHessian(memory)
        found = separation(here.unknowns, self._apart)
        return InverseHessian(memory, found.tied[found.coordinate_sites(here.slopes)])

    @property
    def _negligible(self) -> float:
        return max(_SMALL_GAIN_SHARE * self._tol, self._noise, 1e-300)

    @property
    def _noise(self) -> float:
        share = _ROUNDING if self.here.expected.exact else _APPROXIMATION
        return abs(self.here.objective) * share

    def step(self) -> None:
        here, there, expected_gain = self.here, None, 0.0
        if not self._early and len(self._inverse_hessian):
            slope = here.slope
            direction = self._inverse_hessian.times(slope.gradient, slope.scaled, _LONGEST)
            there, expected_gain = self._searched(direction)
            if there is None:
                self._inverse_hessian.clear()
        plain = there is None
        if there is None:
            there = self._em_step()
        gain = there.objective - here.objective
        self._early &= gain > _LARGE_GAIN and len(self.history) < self._plain_steps
        if gain > 0:
            self.here = there
        left = max(gain, expected_gain) / self._negligible
        self._small_gains = (
            self._small_gains + (1 if left > _SMALL_GAIN_SHARE**0.5 else 3) if left <= 1 else 0
        )
        if gain < -max(self._tol, self._noise):  # a sampled E-step is too noisy to go on
            self.stopped = True
        elif self._rough and max(gain, expected_gain / 2) < self._tol:
            self.stopped = self.converged = True
        elif self._small_gains >= _SMALL_GAIN_STEPS or (plain and gain <= self._noise):
            self.stopped = not self._revive()
            self.converged = self.stopped and self.here.expected.settled
        if gain > 0 and not self.stopped:
            self._remember(here, there)
        self.history.append(self.here.objective)

    def _moved(self, values: Values) -> Position:
        return self.here.moved(self._ridges.climbed(values))

    def _em_step(self) -> Position:
        """An M-step that is only a Newton step can overshoot, and is then shortened."""
        here = self.here
        there = self._moved(here.improved)
        if there.objective < here.objective - self._noise and here.expected.exact:
            return self._searched(here.slope.scaled(here.slope.gradient))[0] or there
        return there

    def _remember(self, here: Position, there: Position) -> None:
        if not self._early:  # gradients cost as much as a small E-step
            change = here.slope.gradient - there.slope.gradient
            self._inverse_hessian.update(there.slope.point - here.slope.point, change)

    def _searched(self, direction: np.ndarray) -> tuple[Position | None, float]:
        """A higher position, if one is found; and the gain that the gradient promised."""
        here, rooted = self.here, self.here.slope.rooted
        # A row that the data hardly uses would otherwise leap, and spoil the step for the rest.
        direction = np.where(rooted, direction.clip(-_REACH, _REACH), direction)
        expected_gain, length = float(dot(direction, here.slope.gradient)), 1.0
        if not 0 < expected_gain < np.inf:
            return None, expected_gain
        longest = _REACH / np.abs(direction[rooted]).max(initial=_REACH / _LONGEST)
        for _ in range(3):
            there = self._moved(here.values_at(length * direction))
            gain = there.objective - here.objective
            if gain > 0:
                break
            # The top of the parabola through both values, but no less than a tenth of the way.
            length *= max(0.1, expected_gain * length / (expected_gain * length - gain) / 2)
        else:
            return None, expected_gain
        # Nearly all of the promised gain means a straight slope, as beside a saddle: go further.
        while (
            1 <= length < longest
            and there.objective - here.objective > 0.9 * expected_gain * length
        ):
            length = min(4 * length, longest)
            further = self._moved(here.values_at(length * direction))
            if further.objective <= there.objective:
                break
            there = further
        return there, expected_gain

    def _revive(self) -> bool:
        """Lift probabilities near zero that want to grow: at such a saddle no gradient shows."""
        here = self.here
        point, gradient, scaled, rooted = here.slope
        roots = np.where(rooted & (point > 0), point, np.inf)
        growth = np.clip(2 * scaled(gradient) / roots, 0, 1)  # by one EM step
        by_probability = gradient / (2 * roots)
        for lift in _LIFTS:
            lifts = np.minimum(lift * growth, 0.5)
            lifts *= lifts > point**2
            if dot(lifts, by_probability) <= self._negligible:
                continue
            there = here.shifted(np.sqrt(lifts))
            if there.objective - here.objective > self._negligible:
                self.here, self._small_gains = there, 0
                return True
        return False
