"""How many steps lie between the rows of a stream, whose times may be wrong."""

from dataclasses import dataclass, replace
from statistics import median_high
from typing import Any

import numpy as np

from plait.data.dates.parsing import MOMENT
from plait.data.dates.scale import TimeScale, round_span, streaming_scale
from plait.errors import InputError

MAX_ABSENT = 100_000  # steps between two rows
_GAPS = 50  # that are remembered
_ALIKE = 0.12  # gaps that differ by this share are the same, as February and March are
_DRIFT = 0.03  # a guess stands while the usual gap is within this share of it
_JITTER = 0.3  # of a step
_RESENT = 20  # rows up to so many steps old are taken for repeats, however well they agree


@dataclass(frozen=True)
class Clock:
    """The times so far, in the ticks of `scale`."""

    scale: TimeScale
    given: bool  # the step is the user's, and no guess
    last: int  # of the last row that was taken
    stray: int | None = None  # of the row after it, or the latest of several, if left out
    gaps: tuple[int, ...] = ()

    @classmethod
    def starting(cls, moment: np.ndarray, step: Any) -> "Clock":
        scale = streaming_scale(moment, step)
        return cls(scale, step is not None, int(scale.ticks(moment)[0]))

    @property
    def moment(self) -> np.ndarray:
        return self.scale.index(np.array([self.last]), None).to_numpy()

    @property
    def guess(self) -> TimeScale | None:
        return self.scale if self.gaps else None

    def tick(self, moment: np.ndarray) -> int:
        if (moment.dtype == MOMENT) == (self.scale.kind == "number"):
            raise InputError("is not written like the times before it")
        return int(self.scale.ticks(moment)[0])

    def seeing(self, tick: int) -> "Clock":
        """With the step that is likeliest after this row. Rows that are left out count too."""
        gap = tick - (self.last if self.stray is None else self.stray)
        if self.given or gap <= 0:
            return self
        gaps = (*self.gaps[1 - _GAPS :], self.scale.first_step(gap))
        if self.gaps.count(self.scale.step) == _GAPS and gaps == self.gaps:  # a steady stream
            return self
        ours, theirs = _near(self.scale.step, gaps), _near(gaps[-1], gaps)
        # Between two gaps that were each seen once, the longer may well hide absent steps.
        shorter = len(ours) == len(theirs) == 1 and theirs < ours
        usual = median_high(theirs if shorter or len(theirs) > len(ours) else ours)
        if self.gaps and abs(usual - self.scale.step) <= _DRIFT * usual:
            return replace(self, gaps=gaps)
        step = round_span(usual, self.scale)
        return replace(self, gaps=gaps, scale=replace(self.scale, step=step))

    def moves(self, tick: int) -> tuple[int, bool]:
        """The steps up to a row, and whether it is believed only because the row before agrees."""
        step = self.scale.step
        steps = (tick - self.last) / step
        moves = round(steps)
        if 1 <= moves <= MAX_ABSENT and abs(steps - moves) <= _JITTER:
            return moves, False
        agrees = self.stray is not None and abs((tick - self.stray) / step - 1) <= _JITTER
        if agrees and not -_RESENT <= moves < 1:
            return min(max(moves, 1), MAX_ABSENT), True
        if moves > MAX_ABSENT:
            raise InputError(
                f"is {moves:,} steps after the last row; if the next row agrees, it will be taken"
            )
        how = "a step" if moves < 1 else "a whole number of steps"
        known = f" (a step is {self.scale}; see `step=`)" if self.given or self.gaps else ""
        raise InputError(f"is not {how} after the last row{known}")


def _near(gap: int, gaps: tuple[int, ...]) -> tuple[int, ...]:
    low, high = gap * (1 - _ALIKE), gap * (1 + _ALIKE)
    return tuple(other for other in gaps if low <= other <= high)
