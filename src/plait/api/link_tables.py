"""The tables of effects and of pairs that every fit of a table has."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from plait.api.finding import range_names
from plait.learn.select.links.confounding import CorrelatedPair
from plait.learn.select.links.search import Link
from plait.learn.select.links.strength import Effect
from plait.learn.settings import NORMAL_95

EFFECT_COLUMNS = [
    "source",
    "source_status",
    "target",
    "target_status",
    "lag",
    "change",
    "low",
    "high",
]
_PAIR_COLUMNS = ["a", "b", "correlation", "a_status", "b_status", "p_value"]

StatusesOf = Callable[[int], Sequence[Hashable]]


def effect_table(
    effects: Mapping[Link, Effect], names: Sequence[Hashable], statuses: StatusesOf
) -> pd.DataFrame:
    """The strongest link first."""
    rows = []
    for link in sorted(effects, key=lambda link: -link.strength):
        effect = effects[link]
        sources, targets = (
            statuses(end) if cuts is None else range_names(cuts)
            for end, cuts in zip(link[:2], effect.cuts, strict=True)
        )
        margins = NORMAL_95 * effect.error * np.array([[[0]], [[-1]], [[1]]])
        values = np.clip(effect.change + margins, -1, 1)
        source, target = names[link.source], names[link.target]
        rows += [
            (source, sources[a], target, targets[b], link.lag, *values[:, b, a].tolist())
            for a in np.flatnonzero(effect.shares).tolist()
            for b in range(len(targets))
        ]
    kinds = {"lag": np.int64, "change": float, "low": float, "high": float}
    return pd.DataFrame(rows, columns=EFFECT_COLUMNS).astype(kinds)


def pair_table(
    pairs: Iterable[CorrelatedPair], names: Sequence[Hashable], statuses: StatusesOf
) -> pd.DataFrame:
    rows = [
        (names[a], names[b], r, statuses(a)[x], statuses(b)[y], p) for a, b, r, x, y, p in pairs
    ]
    kinds = {"correlation": float, "p_value": float}
    return pd.DataFrame(rows, columns=_PAIR_COLUMNS).astype(kinds)
