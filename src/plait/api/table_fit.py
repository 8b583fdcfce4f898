"""What `plait.fit` returns for a table."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from plait.api import finding
from plait.api.fit_result import Fit, link_table
from plait.api.likelihood_fit import score_of
from plait.api.link_tables import effect_table, pair_table
from plait.api.moves import Moves
from plait.api.network import Network
from plait.data.coded import coded_for
from plait.learn.em.panel import lone_regression, lone_site
from plait.learn.from_table import TableLearner
from plait.learn.select.links.confounding import CorrelatedPair
from plait.learn.select.links.network import input_statuses, link_sites
from plait.learn.select.links.search import Link
from plait.text import some


class TableFit(Fit[Network]):
    """A `Fit` that also says which way each link acts, and who only moves together."""

    def __init__(self, learner: TableLearner) -> None:
        self._learner, self._names = learner, learner.sources.names
        table = learner.sources.table
        super().__init__(
            partial(_model, learner),
            score=self._score,
            history=partial(_of_forecaster, learner, "history"),
            converged=partial(_of_forecaster, learner, "converged"),
            links=self._links,
            free_parameters=partial(_of_forecaster, learner, "free_parameters"),
            observations=table.rows if table.given is None else len(table.given),
            held_out=self._held_out,
            notes=self._notes,
        )

    @cached_property
    def together(self) -> pd.DataFrame:
        """The pairs that move together within a step, with no evidence of who leads.

        `correlation` is that of what the past leaves unexplained, `a_status` and `b_status` are
        the statuses that most go together, and `p_value` tests that no other site accounts for it.
        """
        return pair_table(self._pairs, self._names, self._statuses)

    @cached_property
    def link_model(self) -> Network:
        """The influence model whose links are `links`, with exactly their strengths.

        A link that is measured on ranges of its own has only the part that the statuses show.
        """
        table = self._learner.completed
        sites = link_sites(table, self._learner.found, self._names)
        schema = self._learner.sources.table.schema
        unread = [name for name in schema.numeric_inputs if name not in sites]
        schema = replace(schema, numeric_inputs=(), left_out=(*schema.left_out, *unread))
        return Network(sites, schema=schema)

    @cached_property
    def moves(self) -> Moves | None:
        """How the one site that changes moves; None if several do."""
        table = self._learner.sources.table
        if self._learner.sources.latent or (site := lone_site(table)) is None:
            return None
        links = self._ordered if len(self._names) > 1 else []
        return Moves(*lone_regression(table, site, [link.source for link in links]))

    def effects(self) -> pd.DataFrame:
        """Which way each link acts.

        Returns:
            A row for each link, status of its source and status of its target. `change` is the
            chance of the target's status after that status of the source, less its chance after
            the source's other statuses, with the rest held as in the data. `low` and `high` bound
            its 95% interval.

        >>> import plait
        >>> effects = plait.fit(plait.example("nyc-delays")).effects()
        >>> late = effects.query("source_status == 'yes' and target_status == 'late'")
        >>> bool((late.low > 0).all())
        True
        """
        return effect_table(self._learner.found.effects, self._names, self._statuses)

    @cached_property
    def _directions(self) -> list[finding.Direction]:
        directions = []
        for link in self._ordered:
            (a, b, change), effect = self._plainest(link), self._learner.found.effects[link]
            when, then = map(self._status_name, link[:2], (a, b), effect.cuts)
            direction = finding.Direction(None if effect.on_statuses else a, b, when, then, change)
            if effect.of_change:
                direction = direction._replace(
                    source_status=None, when="rising" if a else "falling"
                )
            directions.append(direction)
        return directions

    def _plainest(self, link: Link) -> tuple[int, int, float]:
        """The statuses whose effect is the most news: the rare one, not its absence."""
        found = self._learner.found
        effect, target = found.effects[link], found.codings[link.target]
        news = np.abs(effect.change) * np.sqrt(effect.shares) * (1 - effect.shares)
        news *= np.where(effect.change > 0, 1.05, 1)
        if effect.cuts[1] is None:
            news *= 1 - target.shares[:, None]
        # Of numbers, people speak of the high ones.
        news[-1] *= 1 + 3 * target.numeric
        news[:, -1] *= 1 + 3 * (
            link.source < len(found.codings) and found.codings[link.source].numeric
        )
        b, a = np.unravel_index(news.argmax(), news.shape)
        return int(a), int(b), float(effect.change[b, a])

    @cached_property
    def _ordered(self) -> list[Link]:
        return sorted(self._learner.found.effects, key=lambda link: -link.strength)

    @cached_property
    def _pairs(self) -> list[CorrelatedPair]:
        return sorted(self._learner.found.together, key=lambda pair: -abs(pair.correlation))

    def _opposite(self, pair: CorrelatedPair) -> bool:
        """Only sites with like statuses, or numbers, can be said to move against each other."""
        codings = self._learner.found.codings
        alike = self._statuses(pair.a) == self._statuses(pair.b)
        return pair.correlation < 0 and (alike or codings[pair.a].ordered & codings[pair.b].ordered)

    def _statuses(self, source: int) -> tuple[Hashable, ...]:
        sources = self._learner.sources
        if source in sources.numbers:
            return input_statuses(len(self._learner.found.codings[source].shares))
        if source in sources.hidden:
            return sources.latent[self._names[source]]
        return sources.table.schema.statuses[source]

    def _status_name(self, source: int, status: int, cuts: np.ndarray | None) -> str:
        sources = self._learner.sources
        if cuts is None and source in sources.numbers:
            cuts = self._learner.found.codings[source].cuts
        elif cuts is None:
            cuts = sources.table.schema.cuts.get(source)
        return (
            f"“{self._statuses(source)[status]}”"
            if cuts is None
            else finding.range_names(cuts)[status]
        )

    def _about_links(self) -> list[str]:
        schema, links = self._learner.sources.table.schema, self.links
        sites = len(schema.sites) + len(self._learner.sources.latent)
        acting = {self._names[link.source] for link in self._ordered}
        allowed = self._learner.knowledge.allowed[self._learner.sources.explained].any(0)
        inputs = {*schema.inputs, *schema.numeric_inputs} - acting
        idle = [
            name
            for name, tried in zip(self._names, allowed, strict=True)
            if tried and name in inputs
        ]
        return [
            *(
                finding.about_links(links, sites, schema, self._directions)
                if sites > 1 or len(links)
                else []
            ),
            *finding.about_together(self.together, list(map(self._opposite, self._pairs))),
            *finding.about_inputs(idle),
            *([self._allowed_for()] if sites > 1 else []),
        ]

    def _allowed_for(self) -> str:
        found = self._learner.found
        terms = ["each site's own past", *found.adjustments, "hidden common causes"]
        return f"The test allowed for {', '.join(terms[:-1])} and {terms[-1]}."

    def _notes(self) -> list[str]:
        learner, notes = self._learner, list(self._learner.sources.table.notes)
        if len(self._names) < 2:
            return notes
        found, schema = learner.found, learner.sources.table.schema
        if found.adjustments:
            notes.append(f"Allowed for, and so not counted as links: {some(found.adjustments)}.")
        if learner.lags is None:
            notes.append(
                f"Links were searched at lags up to {finding.lag_text(found.horizon, schema)}, and "
                f"kept up to {finding.lag_text(found.lags, schema)}, the longest with a clear link."
                if found.effects
                else f"Links were searched at lags up to {finding.lag_text(found.horizon, schema)}."
            )
        return notes

    def _links(self) -> pd.DataFrame:
        return link_table(self._ordered, self._names)

    def _held_out(self) -> Any:
        return self._learner.forecaster.held_out()

    def _score(self) -> tuple[float, bool]:
        return score_of(self.model._spec, coded_for(self.model._spec, self._learner.sources.table))


def _model(learner: TableLearner) -> Network:
    return Network(learner.forecaster.sites, schema=learner.forecaster.schema)


def _of_forecaster(learner: TableLearner, name: str) -> Any:
    return getattr(learner.forecaster, name)
