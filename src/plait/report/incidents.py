"""What the page of a log shows: its links, its roots, its largest incidents and its risks."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from plait.api.event_fit import CAUTION, EventFit
from plait.api.event_model import EventModel
from plait.data.dates.lengths import duration_text
from plait.data.events import Events
from plait.infer.events.risk import risks_within
from plait.infer.events.triggers import ranked_incidents
from plait.report.drawing import NetworkPicture
from plait.report.places import places

_LINKS, _ROOTS, _INCIDENTS, _RISKS = 600, 10, 5, 8
_LANES, _DOTS = 20, 400  # of one cascade
_LANE_HEIGHT = 26
_RECENT_ENTITIES, _WATCHED_SITES = 8, 30


class Dot(NamedTuple):
    x: float  # in percent of the incident's length
    y: float  # in pixels
    cause: tuple[float, float] | None
    probability: float
    label: str


class Cascade(NamedTuple):
    root: str
    time: Any
    row: int
    size: int
    entities: int
    length: str
    lanes: list[str]
    dots: list[Dot]
    ticks: list[str]


def log_facts(fit: EventFit, data: Any, coordinates: Any, notes: Iterable[str]) -> dict[str, Any]:
    """The variables of log.html."""
    events = fit.model._events(data)
    why = fit.why(events)
    causes, roots = why["cause"].to_numpy(np.int64, na_value=-1), why["root"].to_numpy()
    heads, sizes = ranked_incidents(roots, events.site_codes, events.entity_codes)
    incidents = heads[np.bincount(roots)[heads] > 1]
    links = fit.links.head(_LINKS)
    return {
        "finding": [sentence for sentence in fit.finding() if sentence != CAUTION],
        "caution": CAUTION,
        "events": events,
        "period": events.shown(np.array([events.times.min(), events.times.max()])),
        "picture": NetworkPicture(fit.model.sites, fit.links, places(coordinates, fit.model.sites)),
        "link_count": len(fit.links),
        "links": _with_delays(links, events.dated),
        "strongest": max([0.05, *links.high]),
        "spontaneous": int((causes < 0).sum()),
        "incidents": len(incidents),
        "root_sites": _roots(events.sites, events.site_codes[heads], sizes),
        "root_entities": _roots(events.entities, events.entity_codes[heads], sizes),
        "cascades": [
            _cascade(events, np.flatnonzero(roots == root), causes, why["probability"].to_numpy())
            for root in incidents[:_INCIDENTS]
        ],
        "lane_height": _LANE_HEIGHT,
        "horizon": duration_text(fit.model._horizon(), events.dated),
        "risks": _risks(fit.model, events, list(dict.fromkeys(fit.links.target))),
        "notes": list(dict.fromkeys([*notes, *fit.notes])),
    }


def _with_delays(links: pd.DataFrame, dated: bool) -> list[tuple[Any, str, float]]:
    """Each link, its delay as text, and that delay's place on a logarithmic axis, in percent."""
    delays = links.delay.to_numpy()
    logs = np.log(delays.clip(delays[delays > 0].min(initial=np.inf) if delays.any() else 1))
    spots = 5 + 90 * (logs - logs.min(initial=np.inf)) / (np.ptp(logs) or 1) if len(logs) else []
    texts = [duration_text(delay, dated) for delay in delays]
    return list(zip(links.itertuples(), texts, spots, strict=True))


def _roots(labels: tuple[Hashable, ...], codes: np.ndarray, sizes: np.ndarray) -> list[tuple]:
    """Labels by how much further their incidents spread."""
    totals = np.bincount(codes, sizes - 1, len(labels)).astype(int)
    return [(labels[i], totals[i]) for i in np.argsort(-totals, stable=True)[:_ROOTS] if totals[i]]


def _cascade(
    events: Events, rows: np.ndarray, causes: np.ndarray, probabilities: np.ndarray
) -> Cascade:
    root = int(rows[causes[rows] < 0][0])
    rows = rows[np.lexsort((rows != root, events.times[rows]))]
    shown = rows[:_DOTS]
    names = [events.described(row) for row in shown]
    lanes = names
    if len(set(lanes)) > _LANES:
        lanes = [str(events.sites[code]) for code in events.site_codes[shown]]
    order = list(dict.fromkeys(lanes))
    if len(order) > _LANES:
        order[_LANES - 1 :] = ["the rest"]
    delays = events.times[shown] - events.times[root]
    points = {
        row: (100 * delay / (delays[-1] or 1), (at + 0.5) * _LANE_HEIGHT)
        for row, delay, lane in zip(shown.tolist(), delays, lanes, strict=True)
        for at in [order.index(lane) if lane in order else _LANES - 1]
    }
    labels = map("{}, {}".format, names, events.shown(events.times[shown]))
    return Cascade(
        names[0],
        events.shown(events.times[[root]])[0],
        root,
        len(rows),
        len(set(events.entity_codes[rows])),
        duration_text(np.ptp(events.times[rows]), events.dated),
        order,
        [
            Dot(*points[row], points.get(causes[row]), probabilities[row], label)
            for row, label in zip(points, labels, strict=True)
        ],
        [duration_text(delays[-1] * share, events.dated) for share in (0, 0.5, 1)],
    )


def _risks(model: EventModel, events: Events, targets: list[Hashable]) -> list[tuple]:
    """The likeliest of the links' targets, on the entities that had the log's last events."""
    hawkes, history = model._coded(events)
    recent = pd.unique(history[-1].entities[::-1])[:_RECENT_ENTITIES]
    watched = np.array([model._position(site) for site in targets[:_WATCHED_SITES]], np.int64)
    sites, entities = watched.repeat(len(recent)), np.tile(recent, len(watched))
    now = events.times.max(keepdims=True)
    (risks,) = risks_within(hawkes, history, sites, entities, model._horizon(), now)
    return [
        (hawkes.sites[sites[goal]], hawkes.entities[entities[goal]], risks[goal])
        for goal in np.argsort(-risks, stable=True)[:_RISKS]
    ]
