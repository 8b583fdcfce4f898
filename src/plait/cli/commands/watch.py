"""`plait watch`"""

import io
import sys
from collections.abc import Iterator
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
            for number, line in enumerate(_lines(options.encoding), 1):
                try:
                    watcher.take(line, number)
                except (HeaderError, terminal.OutputError):
                    raise
                except InputError as error:
                    terminal.complain(f"Left out: {error}")
            watcher.finish()


def _lines(encoding: str) -> Iterator[str]:
    try:
        text = io.TextIOWrapper(sys.stdin.buffer, encoding, errors="replace")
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

    def take(self, line: str, number: int) -> None:
        row = self.reader.read(line, number)
        if row is not None and (beliefs := self.resumable.take(row)) is not None:
            self._answer(row, beliefs)

    def finish(self) -> None:
        """A table's header is checked as it comes, so nothing is left to say."""

    def _answer(self, row: Row, beliefs: Any) -> None:
        before, now = (point.online for point in self.resumable.points)
        answers = {alert.name: alert.answer(row, self.resumable) for alert in self.alerts}
        probabilities = {name: chance for name, (chance, _, _) in answers.items()}
        alerts = [alert for _, _, alert in answers.values() if alert]
        exact, step = beliefs.exact and all(sure for _, sure, _ in answers.values()), now.steps - 1
        if not exact and not self.warned:
            self.warned = True
            terminal.remark(f"From step {step} on, the answers are approximate.")
        if self.only_alerts and not alerts:
            return
        facts = {
            "time": step if row.time is None else row.time,
            "surprise": before.log_likelihood - now.log_likelihood,
            "log_likelihood": now.log_likelihood,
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
