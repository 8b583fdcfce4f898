"""Learning from a log, and what that returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from plait.api.event_model import EventModel
from plait.data.dates.lengths import duration_text
from plait.data.events import Events, Pairs, entity_count
from plait.data.frames import label_index
from plait.errors import InputError
from plait.infer.events.history import EventHistory
from plait.io.reader.logs import Topology, positions_among, read_topology
from plait.learn import settings
from plait.learn.events.background import LogCalendar, find_clock
from plait.learn.events.calibration import calibrated
from plait.learn.events.delays import usual_delay
from plait.learn.events.fitting import Evidence, HawkesFit, learn_log
from plait.learn.select.knowledge import knowledge_of
from plait.model import checks
from plait.model.hawkes import ANY, Hawkes, mean_delay, reaches
from plait.text import counted, listing, notebook_block, percent, some

MAX_SITES = 1_000
MAX_LEVELS = 20_000_000  # sites times entities
CAUTION = "A link means that the target follows too often for chance. It is not proof of cause."
_SHOWN_LINKS, _NAMED_LINKS, _WIDTH = 30, 3, 100
_PLACES = {(False,): "same", (True,): "neighbour", (False, True): "both"}


@dataclass(frozen=True, eq=False, repr=False)
class EventFit:
    """What `plait.fit` learned from a log.

    Attributes:
        model: The model to ask questions of, and to save.
        links: The links between different sites, strongest first. `delay` is the mean delay, in
            the log's units or, for dates, in seconds. `strength` is the share of the target's
            events that the source triggers, and `low` and `high` bound its 95% interval.
            `triggers` is how many of the target's events one event of the source triggers, on
            average. `where` says whether that is on the "same" entity, a "neighbour" or "both".
        echoes: The same for faint reverses of strong links, which the model keeps.
        repeats: The same for sites that trigger themselves, such as an alarm that flaps.
        log_likelihood: Of the log, at the fitted parameters.
        converged: Whether every site's fit stopped rising before its iterations ran out.
        notes: What was done to the log and found about it, in plain sentences.

    Example:
        >>> import plait
        >>> plait.fit(plait.example("plant-alarms")).links.loc[0, ["source", "target"]].tolist()
        ['high temperature', 'trip']
    """

    model: EventModel
    links: pd.DataFrame
    echoes: pd.DataFrame
    repeats: pd.DataFrame
    log_likelihood: float
    converged: bool
    notes: tuple[str, ...]
    _events: int

    def why(self, events: Events | pd.DataFrame) -> pd.DataFrame:
        """Each event's probable trigger and its root: see `EventModel.why`.

        Args:
            events: The log that was fitted, or another one of the same system.

        >>> events = plait.example("plant-alarms")
        >>> "root" in plait.fit(events).why(events)
        True
        """
        return self.model.why(events)

    def finding(self) -> list[str]:
        """What the fit found, in plain sentences.

        >>> sentences = plait.fit(plait.example("plant-alarms")).finding()
        """
        among = f"among the {counted(len(self.model.sites), 'site')}"
        sentences = [f"The log supports {counted(len(self.links), 'link')} {among}."]
        if self.links.empty:
            sentences = [f"The log supports no link {among}."]
        for link in self.links.head(_NAMED_LINKS).itertuples():
            place = " on a neighbour" * (link.where == "neighbour")
            unit = "" if self.model._dated else " time units"
            soon = f"after about {duration_text(link.delay, self.model._dated)}{unit}"
            soon = "at once" if link.delay < self.model._hawkes.tick / 10 else soon
            sentences.append(
                f"{self._named(link.source)} sets off {self._named(link.target)}{place} {soon}, "
                f"and accounts for {percent(link.strength)} of its events "
                f"(95% interval {percent(link.low)} to {percent(link.high)})."
            )
        if not self.converged:
            sentences.append("The fit stopped before it had converged.")
        return [*sentences, CAUTION] if len(self.links) else sentences

    def _named(self, site: Hashable) -> str:
        """A bare number would read as a count, so its column's name comes first."""
        return f"{self.model._columns.site} {site}" if str(site).isdecimal() else str(site)

    def _heading(self) -> str:
        return (
            f"Fit of {counted(self._events, 'event')} on {entity_count(len(self.model.entities))}"
        )

    def _footnotes(self) -> list[str]:
        rest = len(self.links) - _SHOWN_LINKS
        return [*([f"... and {rest:,} more in .links"] if rest > 0 else []), *self.notes]

    def __repr__(self) -> str:
        shown = self.links.head(_SHOWN_LINKS)
        table = shown.to_string(index=False, float_format=_number) if len(shown) else ""
        finding, notes = (
            "\n".join(fill(sentence, _WIDTH, subsequent_indent="  ") for sentence in sentences)
            for sentences in (self.finding(), self._footnotes())
        )
        return "\n\n".join(filter(None, [self._heading(), finding, table, notes]))

    def _repr_html_(self) -> str:
        shown = self.links.head(_SHOWN_LINKS)
        table = shown.to_html(index=False, float_format=_number) if len(shown) else ""
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in self._footnotes())
        return notebook_block(
            self._heading(), f"<p>{escape(' '.join(self.finding()))}</p>{table}{notes}"
        )


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def fit_events(
    events: Events,
    topology: Topology | None,
    alpha: float,
    allowed: Any = None,
    forbidden: Any = None,
    executor: Any = None,
    **for_tables: Any,
) -> EventFit:
    """`plait.fit` of a log, which refuses any of the options that are `for_tables`."""
    if given := [name for name, value in for_tables.items() if value is not None]:
        raise InputError(f"`{given[0]}=` is for tables; `events.to_table()` makes one of a log")
    alpha = checks.rate(alpha, "alpha")
    if len(events) < 2:
        raise InputError(f"learning needs at least 2 events, and the log has {len(events)}")
    if events.times.min() == events.times.max():
        raise InputError("all the log's events have the same time")
    present, site_codes = np.unique(events.site_codes, return_inverse=True)
    sites = tuple(events.sites[code] for code in present)
    entities, edges = _graph(
        events, events.topology if topology is None else read_topology(topology)
    )
    if len(sites) > MAX_SITES or len(sites) * len(entities) > MAX_LEVELS:
        raise InputError(
            f"{counted(len(sites), 'site')} on {entity_count(len(entities))} are too many: the "
            f"limits are {MAX_SITES:,} sites, and {MAX_LEVELS:,} for the product. Column "
            f"{events.columns.site!r} should hold the kind of each event, not an ID or a message"
        )
    knowledge = knowledge_of(sites, np.ones(len(sites), bool), allowed, None, forbidden)
    clock = find_clock(np.sort(events.times), events.dated)
    history = EventHistory(
        events.times, site_codes, events.entity_codes, len(sites), reaches(len(entities), edges),
        clock.tick,
    )  # fmt: skip
    learned = learn_log(history, clock, knowledge.allowed, alpha, executor)
    hawkes = Hawkes(
        sites,
        entities,
        edges,
        learned.levels,
        np.array([site.profile for site in learned.sites]),
        tuple(term for site in learned.sites for term in site.excitations),
        clock.day,
        clock.tick,
        record_rate=1 / (settings.LOG_RECORD_DELAYS * learned.delays[-1]),
    )
    hawkes = calibrated(hawkes, history, learned.delays)
    between = [link for link in learned.links if link.source != link.target]
    within = [link for link in learned.links if link.source == link.target]
    links, echoes, repeats = (
        _link_table(found, learned, hawkes, history) for found in (between, learned.echoes, within)
    )
    return EventFit(
        EventModel(hawkes, events.columns, events.dated),
        links,
        echoes,
        repeats,
        sum(site.log_likelihood for site in learned.sites),
        all(site.converged for site in learned.sites),
        (*events.notes, *_notes(events, clock, hawkes, echoes, repeats)),
        len(events),
    )


def _graph(events: Events, pairs: Pairs) -> tuple[tuple[Hashable, ...], np.ndarray]:
    """The log's entities and then the topology's others, and each pair of neighbours once."""
    if pairs and events.columns.entity is None:
        raise InputError("a topology needs the log's entities: name their column with `entity=`")
    labels = list(dict.fromkeys(label for pair in pairs for label in pair))
    found = positions_among(labels, events.entities)
    if pairs and found.max() < 0:
        raise InputError(
            f"the topology has {listing(labels, 4)}, and none is among the log's entities, "
            f"{listing(events.entities, 4)}"
        )
    silent = [label for label, position in zip(labels, found, strict=True) if position < 0]
    found[found < 0] = len(events.entities) + np.arange(len(silent))
    position = dict(zip(labels, found.tolist(), strict=True))
    edges = np.array([(position[a], position[b]) for a, b in pairs], np.int64).reshape(-1, 2)
    edges = np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]], 1), axis=0)
    return (*events.entities, *silent), edges


def _link_table(
    found: list[Evidence], learned: HawkesFit, hawkes: Hawkes, history: EventHistory
) -> pd.DataFrame:
    rows = []
    for link in found:
        terms = [term for term in hawkes.by_target[link.target] if term.source == link.source]
        counts = [t.weight * history.heard_count(t.source, t.neighbour) + 1e-12 for t in terms]
        delays = np.array([mean_delay(term.rate, hawkes.tick) for term in terms])
        delay = usual_delay(delays, np.array(counts), hawkes.tick)
        shares = learned.sites[link.target].shares[link.source]
        where = _PLACES[tuple(sorted({term.neighbour for term in terms}))]
        rows.append((delay, *shares, link.p_value, sum(term.weight for term in terms), where))
    numbers = ["delay", "strength", "low", "high", "p_value", "triggers"]
    table = pd.DataFrame(rows, columns=[*numbers, "where"]).astype(dict.fromkeys(numbers, float))
    labels = label_index(hawkes.sites)
    table.insert(0, "target", labels[[link.target for link in found]])
    table.insert(0, "source", labels[[link.source for link in found]])
    return table.sort_values("strength", ascending=False, kind="stable", ignore_index=True)


def _notes(
    events: Events, clock: LogCalendar, hawkes: Hawkes, echoes: pd.DataFrame, repeats: pd.DataFrame
) -> list[str]:
    notes = [
        "Delays are in seconds." if events.dated else "Delays are in the unit of the log's times."
    ]
    if clock.day:
        day = "" if events.dated else f", taking a day to be {clock.day:,.0f} of its units"
        notes.append(f"Allowed for the log's daily cycle{day}.")
    if events.columns.entity is not None:
        notes.append("Each entity has its own spontaneous rates, and all share the links.")
        if not len(hawkes.edges):
            notes.append("With no topology, links were sought only within each entity.")
        elif alone := np.count_nonzero(hawkes.reaches[True].shares == 0):
            notes.append(f"The topology gives no neighbour to {entity_count(int(alone))}.")
    if any(term.source == ANY for term in hawkes.excitations):
        notes.append("Allowed for busy spells, in which all of an entity's sites are commoner.")
    if outages := len(clock.windows) - 1:
        notes.append(
            f"Took {counted(outages, 'very long silence')} as time in which no log was kept."
        )
    if len(repeats):
        notes.append(
            f"These sites set themselves off, which is not a link: {some(repeats.source)}."
        )
    if len(echoes):
        notes.append(
            f"Set aside {counted(len(echoes), 'faint reverse')} of stronger links, such as late "
            f"time stamps make: {some(map('{} -> {}'.format, echoes.source, echoes.target), 4)}."
        )
    pairs = dict.fromkeys(term[:2] for term in hawkes.excitations if term.coincides)
    if named := [f"{hawkes.sites[a]} -> {hawkes.sites[b]}" for a, b in pairs if a != b]:
        notes.append(
            f"Set aside {counted(len(named), 'link')} that a timetable, a poll or a shared spell "
            f"explains as well: {some(named, 4)}."
        )
    return notes
