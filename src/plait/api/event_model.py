"""The model of a log, and the questions that it answers."""

import os
from collections.abc import Hashable, Iterable
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from plait.data.dates.lengths import Duration, duration, round_duration
from plait.data.events import Events, LogColumns, entity_count
from plait.data.frames import label_index
from plait.errors import InputError
from plait.infer.events.history import EventHistory
from plait.infer.events.triggers import likeliest_triggers, roots_of
from plait.io.reader.logs import positions_among, read_events
from plait.model import checks
from plait.model.hawkes import Hawkes, mean_delay
from plait.plan.memory import require_room
from plait.text import counted, listing

Moment = float | str | datetime | np.datetime64


class EventModel(checks.Immutable):
    """Which events trigger which, where and how soon: a Hawkes process. `plait.fit` makes one.

    Its questions take `Events`, or a DataFrame with the columns of the log that was fitted. An
    entity that it has not seen gets the mean rates and no neighbours. A site that it has not seen
    is spontaneous and triggers nothing.
    """

    def __init__(self, hawkes: Hawkes, columns: LogColumns, dated: bool) -> None:
        self._hawkes, self._columns, self._dated = hawkes, LogColumns(*columns), dated

    @property
    def sites(self) -> tuple[Hashable, ...]:
        """The kinds of event."""
        return self._hawkes.sites

    @property
    def entities(self) -> tuple[Hashable, ...]:
        """Those of the log and of the topology."""
        return self._hawkes.entities

    def why(self, events: Events | pd.DataFrame) -> pd.DataFrame:
        """Give each event its most probable trigger, and so group a flood into incidents.

        Args:
            events: The log that was fitted, or another one of the same system.

        Returns:
            The log's rows, in its order. `cause` is the position of the row that most probably
            triggered a row, and is missing if it was most probably spontaneous. `probability` is
            that of this answer. `root` is the position of the spontaneous row at the head of the
            chain, so the rows with one root are an incident.

        Example:
            >>> import plait
            >>> events = plait.example("plant-alarms")
            >>> why = plait.fit(events).model.why(events)
            >>> why.alarm[why.root].value_counts().idxmax()  # the root of the most events
            'power dip'
        """
        events = self._events(events)
        causes, probabilities = likeliest_triggers(*self._coded(events))
        added = {
            "cause": pd.arrays.IntegerArray(causes, causes < 0),
            "probability": probabilities,
            "root": roots_of(causes),
        }
        frame = events.to_frame().rename(columns={name: f"log_{name}" for name in added})
        return frame.assign(**added)

    def chance_by(
        self,
        events: Events | pd.DataFrame,
        site: Hashable,
        within: Duration,
        at: Moment | Iterable[Moment] | None = None,
    ) -> pd.Series | pd.DataFrame:
        """The probability that a site occurs soon on each entity, by any chain of links.

        Args:
            events: The log so far.
            site: The kind of event to warn of.
            within: The horizon, in the log's units or such as `"10min"`.
            at: The present, by default the log's last time. Later events are not used. Give a
                list of times to replay a log.

        Returns:
            A Series by entity or, for a list of times, a DataFrame of times by entities.

        Example:
            >>> import plait
            >>> events = plait.example("plant-alarms")
            >>> chances = plait.fit(events).model.chance_by(events, "trip", within="10min")
            >>> len(chances), bool(chances.between(0, 1).all())
            (12, True)
        """
        from plait.infer.events.risk import GOALS_AT_ONCE, risks_within

        events = self._events(events)
        goal, horizon = self._position(site), duration(within, self._dated, "within")
        if at is None and not len(events):
            raise InputError("the log has no events, so say with `at=` what time it is")
        times = events.times.max(keepdims=True) if at is None else events.time_of(at)
        hawkes, history = self._coded(events)
        index = label_index(hawkes.entities).rename(events.columns.entity)
        cells = (len(index) + 4 * min(len(index), GOALS_AT_ONCE)) * len(times)
        require_room((160.0 + 4 * len(self.sites)) * cells, f"the chances at {len(times):,} times")
        entities = np.arange(len(index))
        probabilities = risks_within(
            hawkes, history, np.full_like(entities, goal), entities, horizon, times
        )
        if np.asarray(at).ndim == 0:
            return pd.Series(probabilities[0], index, name=site)
        return pd.DataFrame(probabilities, events.shown(times), index)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `plait.load` reads back bit for bit.

        Args:
            path: The file, which is replaced atomically.

        >>> plait.fit(plait.example("plant-alarms")).model.save("alarms.json")
        """
        from plait.api.saving import save

        save(self, path)

    def __repr__(self) -> str:
        pairs = {term[:2] for term in self._hawkes.excitations if term.is_link}
        return (
            f"EventModel of {counted(len(self.sites), 'site')} on "
            f"{entity_count(len(self.entities))}, with {counted(len(pairs), 'link')}"
        )

    def _horizon(self) -> float:
        """Twice the slowest delay among the main links, rounded: time for most of them to act."""
        hawkes = self._hawkes
        links = [term for term in hawkes.excitations if term.is_link]
        strongest = max((term.weight for term in links), default=0)
        delays = [mean_delay(t.rate, hawkes.tick) for t in links if t.weight >= strongest / 4]
        return round_duration(2 * max([*delays, hawkes.tick]) or 1, self._dated)

    def _position(self, site: Any) -> int:
        if (
            not isinstance(site, Hashable)
            or (position := positions_among([site], self.sites)[0]) < 0
        ):
            raise InputError(
                f"there is no site {site!r}; the sites are {listing(self.sites, near=site)}"
            )
        return int(position)

    def _events(self, events: Any) -> Events:
        if not isinstance(events, Events):
            events = read_events(events, *self._columns[:3], day_first=self._columns.day_first)
        if events.dated != self._dated:
            kinds = ["plain numbers", "dates"]
            raise InputError(
                f"the log's times are {kinds[events.dated]}, but the model was fitted to "
                f"{kinds[self._dated]}"
            )
        if events.columns.entity is None and self._columns.entity is not None:
            raise InputError(
                f"the model has entities, from the column {self._columns.entity!r}; name this "
                "log's with `entity=`"
            )
        return events

    def _coded(self, events: Events) -> tuple[Hawkes, EventHistory]:
        """The process with any new entities, and the log in its terms."""
        hawkes = self._hawkes
        sites = positions_among(events.sites, hawkes.sites)
        if sites.max() < 0:
            raise InputError(
                f"the log's sites are {listing(events.sites, 6)}, and the model knows none of "
                f"them, only {listing(hawkes.sites, 6)}"
            )
        sites[sites < 0] = len(hawkes.sites)
        entities = positions_among(events.entities, hawkes.entities)
        if len(new := np.flatnonzero(entities < 0)):
            entities[new] = len(hawkes.entities) + np.arange(len(new))
            hawkes = hawkes.with_entities([events.entities[i] for i in new])
        history = EventHistory(
            events.times, sites[events.site_codes], entities[events.entity_codes],
            len(hawkes.sites), hawkes.reaches, hawkes.tick,
        )  # fmt: skip
        return hawkes, history
