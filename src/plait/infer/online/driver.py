"""A filter that takes one row at a time."""

import os
import warnings
from bisect import bisect_left
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from plait.data.coded import Coded
from plait.data.results import Accuracy, Present
from plait.data.rows import code_steps
from plait.errors import ApproximationWarning, InputError
from plait.infer.impossible import hide_sites, impossible_at, site_order
from plait.infer.lone import DurationFilter
from plait.infer.online import backlog, snapshot
from plait.infer.online.lagged import with_lagged
from plait.infer.online.messages import Frontier
from plait.infer.online.recent import with_recent
from plait.infer.online.snapshot import FilterState
from plait.infer.online.step import advanced
from plait.model import checks
from plait.model.spec import Spec
from plait.plan.effort import METHODS


class Online:
    """Beliefs about the present, updated as rows arrive, in constant memory.

    Any sites may be observed at any step. A row that is rejected leaves the filter as it was.
    Under method="auto" it approximates the blocks that are too dear to take exactly.
    """

    def __init__(self, spec: Spec, method: str, state: Any) -> None:
        self._spec, self._method = spec, checks.one_of(method, "method", METHODS)
        self._state = snapshot.start(spec) if state is None else snapshot.read(spec, state)
        self._duration_filter = DurationFilter.of(spec)
        if method == "exact" and (self._state.rings or self._state.barren):
            raise InputError(
                'state was saved from a filter that may approximate: use method="auto"'
            )

    @property
    def log_likelihood(self) -> float:
        """Of all the rows so far."""
        if not self._state.exact:
            message = "this log-likelihood rests on an approximation"
            warnings.warn(message, ApproximationWarning, stacklevel=2)
        return self._state.log_likelihood

    @property
    def steps(self) -> int:
        """How many have been taken."""
        return self._state.steps

    def update(self, row: "Mapping[Any, object] | pd.Series | None" = None) -> Present:
        """Take the next step's `{site: status}`, with any measurements and inputs by column.

        If the model knows its step, a date in the row, or a Series's name, makes the absent dates
        before it unobserved steps.

        Args:
            row: A mapping or a Series. None is a step at which nothing was observed.

        Returns a mapping from each site to a Series: the probability of each status now.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.online().update({"pump": 1})["pump"].tolist()
        [0.0, 1.0]
        """
        return self._update({} if row is None else row)

    def _update(self, row: Any, moment: Any = None) -> Present:
        """A `moment` is taken on trust as the time of the very next step."""
        ahead = copy(self)
        for coded, context in code_steps(self._spec, row, self._state.context, moment):
            coded, recent = with_recent(self._spec, ahead._state.last_rows, coded)
            coded, lagged = with_lagged(self._spec, ahead._state.lagged, coded)
            state, marginals, accuracy = ahead._advanced(coded)
            if state.log_likelihood == -np.inf:
                raise ahead._impossible(coded)
            ahead._state = state._replace(context=context, last_rows=recent, lagged=lagged)
        self._state = ahead._state
        return Present(self._spec, marginals, accuracy)

    @property
    def _can_batch(self) -> bool:
        """Whether the filter has been exact, and carries nothing but statuses from row to row."""
        spec, state = self._spec, self._state
        plain = not (spec.channels or spec.timers or state.rings or state.barren)
        return plain and state.exact and self._method != "approximate"

    def _update_all(self, rows: list[tuple[Any, Any]]) -> list[tuple[Present, float]] | None:
        """Take pairs of a row and its moment at once: the beliefs and log-likelihood after each.

        Only if it `_can_batch`. None, with no change, if they must be taken one at a time.
        """
        spec, state, steps = self._spec, self._state, []
        context = state.context
        for row, moment in rows:
            for coded, context in code_steps(spec, row, context, moment):  # noqa: B007, B020
                steps.append(coded)
        if len(steps) > len(rows) or len({coded.times is None for coded in steps}) > 1:
            return None
        if (found := backlog.advanced_by_all(spec, self._method, state, steps)) is None:
            return None
        self._state = found[0]._replace(context=context)
        pairs = zip(found[1], found[2].tolist(), strict=True)
        return [(Present(spec, marginals, Accuracy()), total) for marginals, total in pairs]

    def state(self) -> dict[str, object]:
        """Plain data, fit for JSON, from which `model.online(state=...)` resumes.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.online(state=model.online().state()).steps
        0
        """
        return snapshot.to_plain(self._spec, self._state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a file, from which `model.online(state=path)` resumes.

        >>> rule = plait.Table(["pump"], [[0.9, 0.1], [0.5, 0.5]])
        >>> model = plait.Network({"pump": plait.Site(2, rule)})
        >>> model.online().save("state.json")
        """
        snapshot.write(self._spec, self._state, path)

    def _advanced(self, row: Coded) -> tuple[FilterState, np.ndarray, Accuracy]:
        state = self._state
        if not self._duration_filter or state.rings or self._method == "approximate":
            return advanced(self._spec, self._method, state, row)
        cells, logs, marginals, log = self._duration_filter.step(
            state.codes, state.frontier.logs, row
        )
        return state.after(log, row.codes, Frontier((cells,), logs)), marginals, Accuracy()

    def _impossible(self, row: Coded) -> Exception:
        spec, sites = self._spec, site_order(self._spec)

        def fails(seen: int) -> bool:
            part = row.take(np.arange(1), row.starts)
            hide_sites(spec, part, sites[seen:])
            return self._advanced(part)[0].log_likelihood == -np.inf

        site = sites[bisect_left(range(1, len(sites)), True, key=fails)]
        return impossible_at(spec, f"step {self.steps}", site, row.codes[0, site])

    def __repr__(self) -> str:
        score = f"{'' if self._state.exact else 'about '}{self._state.log_likelihood:,.3f}"
        return f"Online filter. Steps: {self.steps:,}. Log-likelihood: {score}."
