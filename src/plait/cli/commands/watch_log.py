"""`plait watch`, with the model of a log."""

from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from plait.api.event_model import EventModel
from plait.cli import inputs, log_inputs, outputs, terminal
from plait.cli.thresholds import Alerting
from plait.data.dates.lengths import duration, duration_text
from plait.errors import InputError
from plait.files import write_atomically
from plait.infer.events.live import Alert, LiveLog, Recollection
from plait.io.reader.known import Spellings
from plait.io.reader.log_stream import LogRow, LogRowReader
from plait.io.reader.options import Options
from plait.text import some

_MAX_NEW_ENTITIES = 10_000


class _SavedLog(msgspec.Struct, forbid_unknown_fields=True):
    """A state file."""

    format: str
    version: int
    model: str  # what the memories are of
    rows: int
    last_time: float | None
    rows_at_last_time: int
    new_entities: list[str]
    past: list[list[float]]


class LogWatcher:
    """Answers each row with its likeliest trigger, and with any alerts."""

    def __init__(
        self,
        model: EventModel,
        options: Options,
        entity: str | None,
        alerting: Alerting,
        state: Path | None,
        as_json: bool,
    ) -> None:
        self.model, self.file, self.as_json, self.only_alerts = model, state, as_json, alerting.only
        roles, options = log_inputs.as_fitted(model, options, entity)
        self.reader = LogRowReader("<stdin>", roles, model._dated, options)
        within = (
            model._horizon()
            if alerting.horizon is None
            else duration(alerting.horizon, model._dated, "horizon")
        )
        self.live = LiveLog(model._hawkes, self._thresholds(alerting), within)
        self.horizon = duration_text(within, model._dated)
        self.site_of = lru_cache(2**16)(Spellings(model.sites).position)
        self.known_entity = lru_cache(2**16)(Spellings(model.entities).position)
        self.new_entities: dict[str, int] = {}
        self.rows = self.saved_rows = self.rows_at_last_time = 0
        self.last_time: float | None = None
        self.to_skip: int | None = None  # of the rows at the last time, while catching up
        self.remarked: set[str] = set()
        self.began = False
        if len(self.live.watched):
            names = some(model.sites[site] for site in self.live.watched)
            terminal.remark(f"Watching for {names}, within {self.horizon}.")
        if state and state.exists():
            self._resume(state)

    def _thresholds(self, alerting: Alerting) -> dict[int, float]:
        sites = self.model.sites
        if targets := alerting.targets():
            return {sites.index(inputs.find(name, sites, "site")): bar for name, bar in targets}
        terms = self.model._hawkes.excitations
        linked = sorted({term.target for term in terms if term.is_link})
        return dict.fromkeys(linked, alerting.usual)

    def take(self, line: str, number: int) -> None:
        if (row := self.reader.read(line, number)) is None or self._was_taken(row.time):
            return
        with terminal.writing:  # a save never sees half of a row
            position, entity, site = self.rows, self._entity(row.entity), self.site_of(row.site)
            if row.time < self.live.past.clocks[entity]:
                self._remark("Some rows are out of order, so their answers may be off.")
            facts: dict[str, Any] = {"cause": None, "probability": 1.0, "root": position}
            alerts: list[Alert] = []
            if site < 0:
                self._remark(f"The model has no site {row.site!r}, so it counts as spontaneous.")
            else:
                (cause, probability, root), alerts = self.live.take(
                    position, row.time, site, entity
                )
                facts = {
                    "cause": None if cause < 0 else cause,
                    "probability": probability,
                    "root": root,
                }
            self.rows_at_last_time = self.rows_at_last_time * (row.time == self.last_time) + 1
            self.rows, self.last_time = position + 1, row.time
        self._print(position, row, facts, [self._described(alert) for alert in alerts])

    def finish(self) -> None:
        self.reader.finish()

    def _was_taken(self, time: float) -> bool:
        """Whether an earlier run took a row, as when a file is read again from its start."""
        if self.to_skip is None or self.last_time is None:
            return False
        if time < self.last_time or (time == self.last_time and self.to_skip > 0):
            self.to_skip -= time == self.last_time
            return True
        self.to_skip = None
        return False

    def _entity(self, name: str) -> int:
        if self.model._columns.entity is None and self.reader.roles["entity"] is None:
            return 0
        if (position := self.known_entity(name)) >= 0:
            return position
        if name not in self.new_entities:
            if len(self.new_entities) >= _MAX_NEW_ENTITIES:
                raise self.reader.error(f"over {_MAX_NEW_ENTITIES:,} entities are new to the model")
            self.new_entities[name] = self.live.add_entity(name)
            self._remark("Entities that the model has not seen get the mean rates.")
        return self.new_entities[name]

    def _remark(self, text: str) -> None:
        if text not in self.remarked and len(self.remarked) < 100:
            self.remarked.add(text)
            terminal.remark(text)

    def _described(self, alert: Alert) -> dict[str, Any]:
        sites, entities = self.live.hawkes.sites, self.live.hawkes.entities
        placed = self.reader.roles["entity"] is not None

        def named(site: int, entity: int) -> tuple[dict[str, Hashable], str]:
            facts = {"site": sites[site]} | ({"entity": entities[entity]} if placed else {})
            return facts, " on ".join(map(str, facts.values()))

        (facts, name), cause = named(alert.site, alert.entity), None
        text = f"{name}: {alert.chance:.0%} within {self.horizon}"
        if alert.cause is not None:
            cause, source = named(*alert.cause[:2])
            cause["row"] = alert.cause[2]
            text += f", most likely from {source} (row {alert.cause[2]})"
        return facts | {
            "chance": alert.chance,
            "within": self.live.within,
            "cause": cause,
            "text": text,
        }

    def _print(self, position: int, row: LogRow, facts: dict[str, Any], alerts: list[dict]) -> None:
        if self.only_alerts and not alerts:
            return
        cells = {"row": position, "time": row.typed_time, "site": row.site}
        cells |= ({} if self.reader.roles["entity"] is None else {"entity": row.entity}) | facts
        if self.as_json:
            terminal.emit_json(cells | {"alerts": alerts})
        elif self.only_alerts:
            terminal.say(*(f"{row.typed_time}  {alert['text']}" for alert in alerts))
        else:
            cells["probability"] = round(facts["probability"], 6)
            cells["alert"] = "; ".join(alert["text"] for alert in alerts)
            if not self.began:
                self.began = True
                outputs.print_row(list(cells))
            outputs.print_row(list(cells.values()))

    def save(self) -> None:
        with terminal.writing:
            if self.file and self.rows != self.saved_rows:
                saved = _SavedLog(
                    "plait log state", 1, self.model._hawkes.fingerprint(), self.rows,
                    self.last_time, self.rows_at_last_time, list(self.new_entities),
                    [array.ravel().tolist() for array in self.live.past],
                )  # fmt: skip
                outputs.make_folder(self.file.parent)
                write_atomically(self.file, msgspec.json.encode(saved))
            self.saved_rows = self.rows

    def _resume(self, file: Path) -> None:
        try:
            saved = msgspec.json.decode(file.read_bytes(), type=_SavedLog)
            if saved.version != 1 or saved.model != self.model._hawkes.fingerprint():
                raise InputError("it was saved from another model")
            self.new_entities = {name: self.live.add_entity(name) for name in saved.new_entities}
            pairs = zip(saved.past, self.live.past, strict=True)
            arrays = [np.array(values, like.dtype).reshape(like.shape) for values, like in pairs]
        except (OSError, ValueError, OverflowError, msgspec.MsgspecError) as error:
            raise InputError(f"cannot resume from {file}: {error}") from error
        self.live.past, self.last_time = Recollection(*arrays), saved.last_time
        self.rows = self.saved_rows = saved.rows
        self.rows_at_last_time = self.to_skip = saved.rows_at_last_time
        terminal.remark(f"Resuming from {file}, which will be updated; its rows are skipped.")
