"""`plait watch`"""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from plait import progress
from plait.cli import bars, inputs, outputs, terminal
from plait.cli.following import ResumableFilter, saving
from plait.cli.table_alerts import table_alerts
from plait.cli.thresholds import Alerting
from plait.errors import InputError
from plait.io.reader.options import Options
from plait.io.reader.stream import HeaderError, Row, RowReader
from plait.io.reading import known_to

_LONGEST_LINE = 2**24
_FEWEST_TOGETHER = 8  # fewer rows are quicker one at a time, by plans that are remembered


def run(
    file: Path,
    options: Options,
    entity: str | None,
    alerting: Alerting,
    method: str,
    state: Path | None,
    as_json: bool,
) -> None:
    outputs.check_targets([state], [file, file / "model.json", "-"])
    model = inputs.load_over_time(file)
    with bars.working(), progress.listening(None):
        watcher: Any
        if hasattr(model, "online"):
            if entity is not None or options.site is not None:
                raise InputError("--site and --entity are for the model of a log")
            watcher = TableWatcher(model, options, alerting, method, state, as_json)
        else:
            from plait.cli.commands.watch_log import LogWatcher

            watcher = LogWatcher(model, options, entity, alerting, state, as_json)
        if sys.stdin.isatty():
            terminal.remark("Type a row of column names, and then the rows.")
        with saving(watcher.save):
            catch_up = watcher.catch_up if isinstance(watcher, TableWatcher) else lambda: None
            for number, line in enumerate(_lines(options.encoding, catch_up), 1):
                with _leaving_out():
                    watcher.take(line, number)
            watcher.finish()


@contextmanager
def _leaving_out() -> Iterator[None]:
    try:
        yield
    except (HeaderError, terminal.OutputError):
        raise
    except InputError as error:
        terminal.complain(f"Left out: {error}")


class _Input(io.BufferedIOBase):
    """Standard input, which calls `before_waiting` whenever what has arrived is used up."""

    def __init__(self, before_waiting: Callable[[], None]) -> None:
        self._before_waiting = before_waiting

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        self._before_waiting()
        stream: Any = sys.stdin.buffer
        return bytes(stream.read1(size))


def _lines(encoding: str, before_waiting: Callable[[], None]) -> Iterator[str]:
    source: Any = _Input(before_waiting)
    try:
        text = io.TextIOWrapper(source, encoding, errors="replace")
    except LookupError as error:
        raise InputError(f"--encoding names {encoding!r}, which is not known") from error
    yield from iter(lambda: text.readline(_LONGEST_LINE), "")


class TableWatcher:
    """Answers each row with the beliefs after it, and with any alerts."""

    def __init__(
        self,
        model: Any,
        options: Options,
        alerting: Alerting,
        method: str,
        state: Path | None,
        as_json: bool,
    ) -> None:
        self.alerts, self.only_alerts = table_alerts(model, method, alerting), alerting.only
        self.reader = RowReader("<stdin>", known_to(model), options)
        self.resumable = ResumableFilter(model, method, self.reader, state)
        self.statuses = {site: inputs.status_names(model, site) for site in model.sites}
        sizes = np.array([len(names) for names in self.statuses.values()])
        self.unpadded = np.arange(sizes.max()) < sizes[:, None]
        self.save, self.as_json = self.resumable.save, as_json
        self.began = self.warned = False
        self.waiting: list[tuple[Row, int]] = []  # with its line's number

    def take(self, line: str, number: int) -> None:
        try:
            row = self.reader.read(line, number)
        except InputError:
            self.catch_up()
            raise
        if row is not None:
            self.waiting.append((row, number))
            # An alert asks about each row's filter. The first time decides how later ones are read.
            if self.alerts or (row.moment is not None and not self.resumable.points[1].clock):
                self.catch_up()

    def catch_up(self) -> None:
        """Answer the rows that have been read."""
        waiting, self.waiting = self.waiting, []
        self._answer(waiting)

    def _answer(self, waiting: list[tuple[Row, int]]) -> None:
        if len(waiting) >= _FEWEST_TOGETHER and self.resumable.points[1].online._can_batch:
            if not self._took_together([row for row, _ in waiting]):  # for one odd row, perhaps
                self._answer(waiting[: len(waiting) // 2])
                self._answer(waiting[len(waiting) // 2 :])
            return
        for row, self.reader.line in waiting:  # which errors name
            with _leaving_out():
                if (beliefs := self.resumable.take(row)) is not None:
                    before, after = (point.online for point in self.resumable.points)
                    answers = {
                        alert.name: alert.answer(row, self.resumable) for alert in self.alerts
                    }
                    totals = before.log_likelihood, after.log_likelihood
                    self._say(row, beliefs, after.steps - 1, totals, answers)

    def _took_together(self, rows: list[Row]) -> bool:
        online = self.resumable.points[1].online
        totals = [online.log_likelihood]

        def answer(row: Row, beliefs: Any, total: float) -> None:
            self._say(row, beliefs, online.steps + len(totals) - 1, (totals[-1], total), {})
            totals.append(total)

        return self.resumable.take_steady(rows, answer)

    def finish(self) -> None:
        self.catch_up()

    def _say(
        self,
        row: Row,
        beliefs: Any,
        step: int,
        totals: tuple[float, float],
        answers: dict[str, Any],
    ) -> None:
        """`totals` are the log-likelihoods before and after the row, and `answers` the alerts'."""
        probabilities = {name: chance for name, (chance, _, _) in answers.items()}
        alerts = [alert for _, _, alert in answers.values() if alert]
        exact = beliefs.exact and all(sure for _, sure, _ in answers.values())
        if not exact and not self.warned:
            self.warned = True
            terminal.remark(f"From step {step} on, the answers are approximate.")
        if self.only_alerts and not alerts:
            return
        facts = {
            "time": step if row.time is None else row.time,
            "surprise": totals[0] - totals[1],
            "log_likelihood": totals[1],
        }
        if self.as_json:
            rows = zip(self.statuses.items(), beliefs.to_numpy().tolist(), strict=True)
            named = {site: dict(zip(names, row, strict=False)) for (site, names), row in rows}
            ahead = {"chances": probabilities, "alerts": alerts} if self.alerts else {}
            terminal.emit_json(facts | {"exact": exact, "beliefs": named} | ahead)
            return
        if self.only_alerts:
            terminal.say(*(f"{facts['time']}  {alert['text']}" for alert in alerts))
            return
        if not self.began:
            self.began = True
            names = [f"{site}: {name}" for site, names in self.statuses.items() for name in names]
            names += [f"chance of {name}" for name in probabilities]
            outputs.print_row([*facts, *names, *["alert"] * bool(self.alerts)])
        shares = np.append(beliefs.to_numpy()[self.unpadded], [*probabilities.values()]).round(6)
        said = ["; ".join(alert["text"] for alert in alerts)] * bool(self.alerts)
        outputs.print_row([*facts.values(), *shares.tolist(), *said])
