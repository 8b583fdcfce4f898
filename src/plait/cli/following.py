"""An online filter kept in step with the times of its rows, and with a file."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from plait.cli import outputs, terminal
from plait.cli.clock import Clock
from plait.errors import ImpossibleError, InputError
from plait.files import write_atomically
from plait.io.reader.stream import Row, RowReader

_SAVE_SECONDS = 2


class Point(NamedTuple):
    online: Any  # never updated, only copied
    clock: Clock | None


class _Saved(msgspec.Struct):
    """What a state file holds beside the filter's own fields."""

    clocks: tuple[Clock | None, Clock | None] = (None, None)
    before: dict[str, Any] | None = None


class ResumableFilter:
    def __init__(self, model: Any, method: str, reader: RowReader, file: Path | None) -> None:
        self.reader, self.file = reader, file
        # Before and after the last row; assigned as one, since Ctrl-C may save at any moment.
        self.points = (Point(model.online(method=method), None),) * 2
        self._catching_up = False
        self._guess: Any = None
        if file and file.exists():
            self._resume(model, method, file)
        self._saved = self.points

    def take(self, row: Row) -> Any:
        """The beliefs after a row, or None if an earlier run took it."""
        base, clock, moves, remark = self.points[1], self.points[1].clock, 1, None
        if row.moment is not None and clock is None:
            clock = Clock.starting(row.moment, self.reader.step(row.moment))
        elif row.moment is not None and clock is not None:
            try:
                if (placed := self._placed(clock, clock.tick(row.moment))) is None:
                    return None
            except InputError as error:
                raise self.reader.error(f"the time {row.time!r} {error}") from None
            base, clock, moves, remark = placed
        online = copy.copy(base.online)
        try:
            for _ in range(moves - 1):
                online.update({})
            self.just_before = copy.copy(online)  # the last row, after any absent steps
            beliefs = online._update(row.observed, row.clock_time)
        except (InputError, ImpossibleError) as error:
            raise self.reader.error(str(error)) from error
        self.points, self._catching_up = (base, Point(online, clock)), False
        if remark:
            terminal.remark(f"Going on from {row.time}, {remark}.")
        self._note(clock)
        return beliefs

    def take_steady(self, rows: list[Row], answer: Callable[[Row, Any, float], None]) -> bool:
        """Take rows together, and `answer` each with its beliefs and the log-likelihood so far.

        Nothing happens unless all are possible and a step apart. The last goes alone, since a
        later row may undo it.
        """
        online, clock, clocks = copy.copy(self.points[1].online), self.points[1].clock, []
        try:
            for row in rows:
                if row.moment is not None:
                    if clock is None:
                        return False
                    clock = clock.seeing(tick := clock.tick(row.moment))
                    if clock.moves(tick) != (1, False):
                        return False
                    clock = replace(clock, last=tick, stray=None)
                clocks.append(clock)
            answers = online._update_all([(row.observed, row.clock_time) for row in rows[:-1]])
            before = Point(copy.copy(online), clocks[-2])
            if answers is None:
                return False
            last = online._update(rows[-1].observed, rows[-1].clock_time)
        except (InputError, ImpossibleError):
            return False
        if not last.exact:
            return False
        answers, answered = [*answers, (last, online.log_likelihood)], 0
        try:
            for row, clock, (beliefs, total) in zip(rows, clocks, answers, strict=True):
                self._note(clock)
                answered += 1
                answer(row, beliefs, total)
        except BaseException:  # the state that is saved must end where the answers do
            for row in rows[:answered]:
                self.take(row)
            raise
        self.points, self._catching_up = (before, Point(online, clock)), False
        return True

    def _placed(self, clock: Clock, tick: int) -> tuple[Point, Clock, int, str | None] | None:
        """The point that a row follows, the clock after it, its steps, and why if that is odd."""
        before, now = self.points
        if before.clock and 0 < tick - before.clock.last < clock.last - tick:
            with suppress(InputError):
                earlier = replace(before.clock, stray=None).seeing(tick)
                why = "as if the last row answered had not come: its time seems mistyped"
                return before, replace(earlier, last=tick), earlier.moves(tick)[0], why
        if self._catching_up and tick <= clock.last:
            return None
        clock = clock.seeing(tick)
        try:
            moves, recovered = clock.moves(tick)
        except InputError:
            self.points = before, Point(now.online, replace(clock, stray=tick))
            self._note(clock)
            raise
        remark = "since two rows in a row agree on the time" if recovered else None
        return now, replace(clock, last=tick, stray=None), moves, remark

    def _note(self, clock: Clock | None) -> None:
        if clock is None:
            return
        self.reader.counting = clock.scale.kind == "number"
        if clock.guess not in (None, self._guess):
            self._guess = clock.guess
            terminal.remark(f"Taking a step to be {clock.guess}; if it is not, give --step.")

    def save(self) -> None:
        with terminal.writing:
            before, now = points = self.points
            if self.file and points is not self._saved:
                extras = {"clocks": (before.clock, now.clock), "before": before.online.state()}
                outputs.make_folder(self.file.parent)
                write_atomically(self.file, msgspec.json.encode(now.online.state() | extras))
            self._saved = points

    def _resume(self, model: Any, method: str, file: Path) -> None:
        try:
            now = model.online(method=method, state=file)
            saved = msgspec.json.decode(file.read_bytes(), type=_Saved)
            before = model.online(method=method, state=saved.before or file)
            earlier, clock = map(self._restored, saved.clocks)
        except (InputError, OSError, OverflowError, msgspec.MsgspecError) as error:
            raise InputError(f"cannot resume from {file}: {error}") from error
        self.points, self._catching_up = (Point(before, earlier), Point(now, clock)), True
        skipping = ""
        if clock:
            last = clock.scale.index(clock.scale.ticks(clock.moment), None)[0]
            skipping = f"; rows up to {last} are skipped"
        terminal.remark(f"Resuming from {file}, which will be updated{skipping}.")
        self._note(clock)

    def _restored(self, clock: Clock | None) -> Clock | None:
        """A step that is given now overrules the saved one."""
        if clock is None:
            return None
        scale, step = clock.scale, self.reader.options.step
        kinds = ("number", "moment", "month", "weekday")
        if scale.kind not in kinds or min(scale.step, scale.parts, *clock.gaps) < 1:
            raise InputError("its step is damaged")
        moment = clock.moment
        return clock if step is None else Clock.starting(moment, step)


@contextmanager
def saving(save: Callable[[], None]) -> Iterator[None]:
    """Save however the block ends, and every few seconds, even while it waits for a row."""
    ended = threading.Event()

    def keep_saving() -> None:
        while not ended.wait(_SAVE_SECONDS):
            try:
                save()
            except InputError as error:  # a full disk may have room by the next try
                terminal.complain(f"Not saved: {error}")

    threading.Thread(target=keep_saving, daemon=True).start()
    try:
        with terminal.finishing(save):
            yield
    finally:
        ended.set()
