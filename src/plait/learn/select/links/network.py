"""The influence model that the tested links describe."""

from collections.abc import Hashable, Mapping

import numpy as np

from plait.data.coded import Coded
from plait.learn.select.forecast.network import make_sites
from plait.learn.select.links.search import Link, TestedLinks
from plait.learn.select.links.strength import Effect
from plait.model.history import History, frequencies
from plait.model.rules import Influence, Input, Rule, Switch, Table
from plait.model.site import Site

_LEAST_WEIGHT = 1e-9  # of a site's own past, so that no status is impossible


def input_statuses(size: int) -> tuple[str, ...]:
    """What the ranges of a numeric input are called."""
    return ("low", "middle", "high") if size == 3 else ("low", "high")[:size]


def link_sites(table: Coded, found: TestedLinks, names: list[Hashable]) -> dict[Hashable, Site]:
    """Each site listens to its links with their strengths, and otherwise to its own last status.

    Args:
        table: With a column drawn for each hidden site.
        names: Those of the sources.
    """
    history, places = History(table), {name: at for at, name in enumerate(table.schema.sites)}
    inputs, beliefs = {}, {}
    for source in sorted({link.source for link in found.effects}):
        if names[source] in places:
            beliefs[source] = history.probabilities(places[names[source]])
            continue
        coding = found.codings[source]
        size = len(coding.shares)
        beliefs[source] = coding.indicators
        inputs[names[source]] = Site(input_statuses(size), Input(coding.shares), cuts=coding.cuts)
    links: dict[Hashable, dict[Link, Effect]] = {name: {} for name in table.schema.sites}
    for link, effect in found.effects.items():
        shown = effect.on_statuses or effect
        share = min(shown.strength.strength / (effect.strength.strength or 1), 1)
        links[names[link.target]][link._replace(strength=share * link.strength)] = shown
    rules = {
        site: _rule(history, site, links[name], beliefs, names)
        for name, site in places.items()
        if not table.schema.is_input[site]
    }
    return make_sites(table, rules) | inputs


def _rule(
    history: History,
    site: int,
    links: Mapping[Link, Effect],
    beliefs: Mapping[int, np.ndarray],
    names: list[Hashable],
) -> Rule:
    schema, codes = history.table.schema, history.codes(site)
    name, size = schema.sites[site], history.size(site)
    rows = np.flatnonzero((codes >= 0) & (np.roll(codes, 1) >= 0) & (history.positions > 0))
    outcomes = np.eye(size)[codes[rows]]
    usual = frequencies(codes, size)
    unexplained, parents = outcomes.copy(), {}
    for link, effect in links.items():
        decided = (effect.cells - effect.cells.min(1, keepdims=True)).T + 1e-12
        matrix = decided / decided.sum(1, keepdims=True)
        earlier = rows - np.minimum(history.positions[rows], link.lag)
        heard = beliefs[link.source][:, earlier]
        # The test reads no shutdown, so what follows one is counted.
        unread = np.flatnonzero(effect.shares == 0)
        after = heard[unread] @ outcomes + usual
        matrix[unread] = after / after.sum(1, keepdims=True)
        unexplained -= link.strength * heard.T @ matrix
        parent = names[link.source] if link.lag == 1 else (names[link.source], link.lag)
        parents[parent] = link.strength, matrix
    counts = np.maximum(np.eye(size)[codes[rows - 1]].T @ unexplained, 0) + usual
    weight = max(1 - sum(link.strength for link in links), _LEAST_WEIGHT)
    rule = Influence({name: (weight, counts / counts.sum(1, keepdims=True)), **parents})
    final = {
        status: Table((), np.eye(size)[schema.statuses[site].index(status)])
        for status in schema.absorbing.get(name, ())
    }
    return Switch(name, final, rule) if final else rule
