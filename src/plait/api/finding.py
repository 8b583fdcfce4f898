"""A fit's links in plain sentences, in the table's own units."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from plait.data.dates.lengths import span_text
from plait.model.schema import Schema
from plait.text import counted, percent, some

CAUTION = "A link means that the source helps predict the target. It is not proof of cause."
_NAMED = 3  # links, or pairs that move together
_LEAST_LEAD = 0.005  # a smaller one would print as 0.00
_CALENDAR_UNITS = {
    "Y": "year",
    "BY": "year",
    "Q": "quarter",
    "BQ": "quarter",
    "M": "month",
    "BM": "month",
}


class Direction(NamedTuple):
    """A link's plainest effect: after this status of the source, that of the target changes."""

    source_status: int | None  # None if the effect is not between two of the table's statuses
    target_status: int
    when: str
    then: str
    change: float

    @property
    def size(self) -> str:
        points = f"{100 * abs(self.change):.{int(abs(self.change) < 0.02)}f} points"
        return f"{points} {'more' if self.change > 0 else 'less'} likely"

    def sentence(self, link: Any, trait: bool) -> str:
        opening = "At each step where" if trait else "After" if link.lag else "When"
        cause = f"{opening} {link.source} is {self.when}"
        return f"{cause}, {link.target} is {self.size} to be {self.then}."


def lag_text(steps: int, schema: Schema | None) -> str:
    """So many steps as a time, such as "2 hours"."""
    if schema is None or schema.step is None:
        return counted(steps, "step")
    offset = pd.tseries.frequencies.to_offset(schema.step)
    name, count = offset.rule_code.partition("-")[0], offset.n * steps
    if unit := (
        {"B": "working day", "W": "week", "D": "day"}.get(name) or _CALENDAR_UNITS.get(name[:-1])
    ):
        return counted(count, unit)
    if isinstance(offset, pd.offsets.Tick) and (text := span_text(pd.Timedelta(offset) * steps)):
        return text
    return counted(steps, "step")


def range_names(cuts: Sequence[float] | np.ndarray) -> list[str]:
    """The statuses of a cut column, by the numbers that they stand for."""
    at = [f"{cut:g}" for cut in cuts]
    return [
        f"{at[0]} or less",
        *(f"{low} to {high}" for low, high in pairwise(at)),
        f"above {at[-1]}",
    ]


def net_strengths(links: pd.DataFrame) -> pd.Series:
    """By site, the strength of its links out less that of its links in; leaders first."""
    net: dict[Hashable, float] = {}
    for source, target, strength in zip(links.source, links.target, links.strength, strict=True):
        net[source] = net.get(source, 0.0) + strength
        net[target] = net.get(target, 0.0) - strength
    index = pd.Index(list(net), dtype=object, tupleize_cols=False)
    return pd.Series(list(net.values()), index, float).sort_values(ascending=False, kind="stable")


def about_links(
    links: pd.DataFrame, sites: int, schema: Schema | None, directions: Sequence[Direction] = ()
) -> list[str]:
    if links.empty:
        return [f"The data supports no link among the {sites:,} sites."]
    sentences = [f"The data supports {counted(len(links), 'link')} among {sites:,} sites."]
    traits = schema.traits if schema else ()  # they never change, so they lead nothing
    for at, link in enumerate(links.head(_NAMED).itertuples()):
        leads = f"leads {link.target} by {lag_text(link.lag, schema)}"
        acts = leads if link.lag else f"acts on {link.target} within the step"
        acts = f"bears on {link.target}" if (trait := link.source in traits) else acts
        share, low, high = map(percent, (link.strength, link.low, link.high))
        interval = f" (95% interval {low} to {high})" if link.low >= 0 else ""
        way = f" {directions[at].sentence(link, trait)}" if directions else ""
        sentences.append(f"{link.source} {acts}, and decides {share} of its steps{interval}.{way}")
    net = net_strengths(links)
    noise = np.nanmax([0, *(links.high - links.low)[links.source == net.index[0]]]) / 2
    if len(links) > 1 and net.index[0] not in traits and net.iloc[0] > max(noise, _LEAST_LEAD):
        sentences.append(
            f"{net.index[0]} leads the most: the strengths of its links add up to "
            f"{net.iloc[0]:.2f} more than those of the links into it."
        )
    return sentences


def about_together(together: pd.DataFrame, opposite: Sequence[bool]) -> list[str]:
    if together.empty:
        return []
    pairs = [
        f"{pair.a} {'against' if opposed else 'with'} {pair.b}"
        for pair, opposed in zip(together.itertuples(), opposite, strict=True)
    ]
    subject = "1 pair only moves" if len(pairs) == 1 else f"{len(pairs):,} pairs only move"
    return [f"{subject} together, with no sign of who leads: {some(pairs, _NAMED)}."]


def about_inputs(idle: Sequence[Hashable]) -> list[str]:
    if not idle:
        return []
    subject = "This input was" if len(idle) == 1 else "These inputs were"
    return [f"{subject} tested, and no effect was found: {some(idle)}."]
