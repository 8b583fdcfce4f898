"""`plait.fit(sequences, groups=...)`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd

from plait.api.fit_options import checked_groups
from plait.api.fit_result import link_table
from plait.api.likelihood_fit import LikelihoodFit
from plait.api.link_tables import effect_table, pair_table
from plait.api.network import Network
from plait.data.coded import Coded
from plait.learn.em.mixture import GroupLinks, SequenceMixture, linked_sites
from plait.learn.select.knowledge import Knowledge


class GroupFit(LikelihoodFit[Network]):
    """A mixture over sequences. `links`, `effects()` and `together` have a column `group`."""

    def __init__(self, table: Coded, mixture: SequenceMixture) -> None:
        problem, outcome, self._tested = mixture.fit()
        self._names, self._statuses = table.schema.sites, table.schema.statuses
        links = self._by_group(lambda group: link_table(group.effects, self._names))
        super().__init__(
            Network(problem.fitted(outcome), schema=table.schema),
            problem.unknowns,
            problem.coded,
            outcome,
            "auto",
            [*table.notes, *mixture.notes],
            (len(self._names), mixture.groups),
            links.sort_values("strength", ascending=False, kind="stable", ignore_index=True),
        )

    def _by_group(self, table_of: Callable[[GroupLinks], pd.DataFrame]) -> pd.DataFrame:
        parts = [table_of(group).assign(group=at) for at, group in enumerate(self._tested)]
        return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

    @cached_property
    def together(self) -> pd.DataFrame:
        """The pairs that move together within a group, with no evidence of who leads."""
        names, statuses = self._names, self._statuses.__getitem__
        return self._by_group(lambda group: pair_table(group.together, names, statuses))

    @cached_property
    def link_model(self) -> Network:
        """The mixture in which each group has exactly its own links, with their strengths."""
        sites = {name: self.model[name] for name in self.model.sites}
        return Network(linked_sites(sites, self._tested), schema=self.model._spec.schema)

    def effects(self) -> pd.DataFrame:
        """Which way each link acts within its group, as for any table.

        >>> table = plait.example("nyc-delays")[["rain", "LGA"]]
        >>> weeks = [table[first : first + 168] for first in range(0, 1680, 168)]
        >>> "group" in plait.fit(weeks, groups=2).effects()
        True
        """
        names, statuses = self._names, self._statuses.__getitem__
        return self._by_group(lambda group: effect_table(group.effects, names, statuses))


def fit_groups(
    table: Coded,
    groups: int,
    knowledge: Knowledge,
    lags: int | None,
    alpha: float,
    seed: int,
    executor: Any,
) -> GroupFit:
    groups = checked_groups(groups, table.sequences)
    return GroupFit(table, SequenceMixture(table, groups, knowledge, lags, alpha, seed, executor))
