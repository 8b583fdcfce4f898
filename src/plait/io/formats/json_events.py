"""The model of a log as a record of the model file."""

from typing import Annotated, Any, Self

import msgspec
import numpy as np

from plait.errors import InputError
from plait.io.formats.json_labels import labels_from_json, labels_to_json
from plait.io.formats.json_records import Label, Record
from plait.model import checks, hawkes

Position = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Amount = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]


class Excitation(Record):
    source: Position | None  # None for every site alike
    target: Position
    rate: Positive | None  # None for the same tick
    weight: Amount
    neighbour: bool = False
    coincides: bool = False

    @classmethod
    def of(cls, term: hawkes.Excitation) -> Self:
        source = None if term.source == hawkes.ANY else int(term.source)
        rate = None if term.rate == np.inf else float(term.rate)
        flags = bool(term.neighbour), bool(term.coincides)
        return cls(source, int(term.target), rate, float(term.weight), *flags)

    def build(self) -> hawkes.Excitation:
        source = hawkes.ANY if self.source is None else self.source
        return hawkes.Excitation(
            source, self.target, self.neighbour, self.rate or np.inf, self.weight, self.coincides
        )


class EventModel(Record, tag=True):
    columns: tuple[list[Label], Label, Label, Label, bool | None]
    dated: bool
    tick: Amount
    day: Amount
    sites: list[Label]
    entities: list[Label]
    edges: list[tuple[Position, Position]]
    excitations: list[Excitation]
    levels: list[list[Amount]]
    profiles: list[list[Amount]]
    horizons: tuple[Positive, ...]
    corrections: list[list[list[float]]]
    record_rate: Amount
    prior_events: Positive

    @classmethod
    def of(cls, model: Any) -> Self:
        process: hawkes.Hawkes = model._hawkes
        time, site, entity, end, day_first = labels_to_json(model._columns)
        return cls(
            (time, site, entity, end, day_first),
            model._dated,
            process.tick,
            process.day,
            labels_to_json(process.sites),
            labels_to_json(process.entities),
            process.edges.tolist(),
            list(map(Excitation.of, process.excitations)),
            process.levels.tolist(),
            process.profiles.tolist(),
            process.horizons,
            process.corrections.tolist(),
            process.record_rate,
            process.prior_events,
        )

    def arguments(self) -> dict[str, Any]:
        process = hawkes.Hawkes(
            checks.labels(labels_from_json(self.sites), "sites"),
            checks.labels(labels_from_json(self.entities), "entities"),
            np.array(self.edges, np.int64).reshape(-1, 2),
            checks.numbers(self.levels, "levels"),
            checks.numbers(self.profiles, "profiles"),
            tuple(term.build() for term in self.excitations),
            self.day,
            self.tick,
            self.horizons,
            checks.numbers(self.corrections, "corrections"),
            self.record_rate,
            self.prior_events,
        )
        _check(process)
        return {"hawkes": process, "columns": labels_from_json(self.columns), "dated": self.dated}

    def implied(self) -> int:
        return 0


def _check(process: hawkes.Hawkes) -> None:
    """The kernels trust these positions."""
    sites, entities = len(process.sites), len(process.entities)
    if (process.levels.shape, process.profiles.shape) != ((sites, entities), (sites, hawkes.HOURS)):
        raise InputError("each site needs a level for each entity, and a factor for each hour")
    bands = len(process.horizons)
    if bands and process.corrections.shape != (sites, bands, sum(hawkes.curve_knots(bands))):
        raise InputError("each site needs a correction for each horizon and knot")
    if (np.diff(process.horizons) <= 0).any():
        raise InputError("the horizons must rise")
    if process.edges.max(initial=0) >= entities:
        raise InputError(f"the edges must be positions below {entities}")
    if any(max(term.source, term.target) >= sites for term in process.excitations):
        raise InputError(f"the excitations' sources and targets must be positions below {sites}")
    instant = [term[:2] for term in process.excitations if term.rate == np.inf]
    if instant and (not process.tick or hawkes.acyclic(instant) != instant):
        raise InputError("excitations within a tick need a tick, and must not form a cycle")
