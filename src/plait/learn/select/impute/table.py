"""Filling a table: deal practice holes, draft every hole, and refine each column."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.data.coded import Coded
from plait.data.totals import never_falls
from plait.learn import settings
from plait.learn.executors import spread
from plait.learn.regression.cycles import calendar_features, find_period
from plait.learn.select.impute.column import Task, fill_column
from plait.learn.select.impute.context import Context, find_knots, ramps, shifted, stacked
from plait.learn.select.impute.draft import make_draft, relevance
from plait.learn.select.impute.holes import Holes, column_holes, deal_folds, missing_waves
from plait.learn.select.impute.partners import Partner, Partners
from plait.learn.select.impute.scores import column_scores
from plait.learn.select.impute.scoring import FillScore, pooled_score
from plait.learn.select.impute.visits import between_visits
from plait.model.features import Calendar
from plait.model.history import History
from plait.ragged import places_within, starts_of
from plait.threads import serial_blas

_BATCH_CELLS = 1 << 25  # of the draft, that the tasks in hand may copy
_MOST_DELAYED = 2  # series of partners, which are read before the most relevant
_CYCLE_DAYS = {"hour": 1, "weekday": 7, "season": 365.25}


@dataclass(frozen=True, eq=False)
class Filling:
    marginals: np.ndarray  # (rows, the statuses of all sites)
    quantiles: dict[int, np.ndarray]  # (levels, rows) for each cut site; a known number is itself
    filled: tuple[int, ...]  # the sites that had holes
    score: FillScore | None


@serial_blas()
def fill_table(table: Coded, lags: int | None, rng: np.random.Generator, executor: Any) -> Filling:
    schema, known = table.schema, table.codes.T >= 0
    wanted = ~known
    if table.given is not None:  # an absent date is a hole that nobody asks about
        wanted[:, np.setdiff1d(np.arange(table.rows), table.given)] = False
    columns = starts_of(schema.sizes)
    marginals = np.zeros((table.rows, columns[-1]))
    rows, sites = np.nonzero(known.T)
    marginals[rows, columns[sites] + table.codes[rows, sites]] = 1
    quantiles = {site: np.tile(table.numbers[schema.sites[site]], (3, 1)) for site in schema.cuts}
    filled = np.flatnonzero(wanted.any(1))
    # A table with no hole still gets a score, of scattered ones.
    targets = filled if len(filled) else np.arange(len(known))
    tasks, scores = _Tasks(table, wanted, targets, lags, rng, executor), {}
    size = max(_BATCH_CELLS // (settings.FILL_OTHERS * (tasks.count + 1) * table.rows), 2)
    for batch in np.split(targets, range(size, len(targets), size)):
        outcomes = spread(fill_column, list(map(tasks.make, batch)), executor, "Filling columns")
        for site, outcome in zip(batch.tolist(), outcomes, strict=True):
            marginals[wanted[site], columns[site] : columns[site + 1]] = outcome.probabilities.T
            if outcome.quantiles is not None:
                quantiles[site][:, wanted[site]] = outcome.quantiles
            if outcome.score is not None and not schema.is_input[site]:
                scores[schema.sites[site]] = outcome.score
    for site, (gaps, probabilities, score) in between_visits(table, rng, executor).items():
        # The chain knows no cycle, age or lasting difference between people, so it must earn this.
        rival = scores.get(schema.sites[site])
        if score is not None and (rival is None or score.means[0] < rival.means[0]):
            marginals[gaps, columns[site] : columns[site + 1]] = probabilities
            scores[schema.sites[site]] = score
    return Filling(marginals, quantiles, tuple(filled.tolist()), pooled_score(scores))


class _Tasks:
    """What the columns' tasks share."""

    def __init__(
        self,
        table: Coded,
        wanted: np.ndarray,
        targets: np.ndarray,
        lags: int | None,
        rng: np.random.Generator,
        executor: Any,
    ) -> None:
        self.table, self.wanted, self.history = table, wanted, History(table)
        history, width = self.history, len(wanted) + len(table.schema.numeric_inputs)
        self.count = int(
            np.clip(
                -(-settings.FILL_FOLDS * settings.FILL_PRACTICE_ROWS // table.rows),
                2,
                settings.FILL_FOLDS,
            )
        )
        self.folds = np.full((width, table.rows), -1, np.int8)
        known = table.codes.T[targets] >= 0
        self.folds[targets] = deal_folds(known, wanted[targets], table.starts, rng)
        parts = [column_scores(history, column) for column in range(width)]
        self.transforms = [transform for _, transform in parts]
        self.owners = np.repeat(np.arange(width), [len(block) for block, _ in parts])
        self.knots = [
            find_knots(series) if transform else np.zeros(0, np.float32)
            for block, transform in parts
            for series in block
        ]
        self.cuts = [
            transform.scores(table.schema.cuts.get(column, np.zeros(0))) + 1e-6
            if (transform := self.transforms[column]) and not transform.circular
            else np.zeros(0)
            for column in self.owners.tolist()
        ]
        steps_left = places_within(np.diff(table.starts)[::-1])[::-1]
        self.positions = np.array([history.positions, steps_left])
        scores, folds = np.vstack([block for block, _ in parts]), self.folds[self.owners]
        pairs = zip(known, wanted[targets], strict=True)
        waves = any(missing_waves(*pair, table.starts) is not None for pair in pairs)
        self.calendar = _calendar(history, waves)
        layout = self.calendar[0], history.positions, lags, table.codes.size
        self.draft = make_draft(scores, folds, self.count, *layout, executor)
        self.partners = Partners(history)
        self.relevance = relevance(self.draft.means[:, -1])

    def make(self, site: int) -> Task:
        table, schema, draft = self.table, self.table.schema, self.draft
        codes, name = self.history.codes(site), schema.sites[site]
        holes = column_holes(
            codes >= 0, self.wanted[site], self.folds[site], self.count, table.starts
        )
        series = np.flatnonzero(self.owners == site)
        order = np.argsort(-self.relevance[series].sum(0), kind="stable")
        others = order[self.owners[order] != site][: settings.FILL_OTHERS]
        partners = self.partners.of(site, self.owners[others], settings.FILL_READ[1])
        statuses_read = [
            self._statuses_of(p, site, holes) for p in partners if not self.transforms[p.site]
        ]
        delayed = [
            (at, partner.steps)
            for partner in partners
            if self.transforms[partner.site]
            for at in np.flatnonzero(self.owners == partner.site)
        ][:_MOST_DELAYED]
        others = np.array([*(at for at, _ in delayed), *others], np.int64)
        means, deviations = draft.means[others], draft.deviations[others]
        for at, (_, steps) in enumerate(delayed):
            rows = shifted(self.positions, np.arange(table.rows), steps)
            means[at], deviations[at] = means[at].take(rows, 1), deviations[at].take(rows, 1)
        cells = series[:, None], holes.folds, holes.rows
        apart = (self.folds[self.owners[others]] != self.folds[site]).any(1)
        intact = (deviations[:, -1] == 0) & apart[:, None]
        context = Context(
            holes,
            draft.means[cells],
            draft.deviations[cells],
            means,
            intact,
            deviations[:, holes.folds, holes.rows] * ~intact[:, holes.rows],
            [self.knots[other] for other in others],
            [self.cuts[other] for other in others],
            np.array(statuses_read, np.int64).reshape(-1, len(holes.rows)),
            *self.calendar,
            self.positions,
        )
        statuses, numbers = schema.statuses[site], table.numbers.get(name)
        # A number that has only risen so far may yet pass another cut.
        absorbing = schema.absorbing.get(name, ()) if numbers is None else ()
        return Task(
            context,
            codes,
            len(statuses),
            name in schema.traits,
            sum(
                way
                for way in (1, -1)
                if numbers is not None and never_falls(way * numbers, table.starts)
            ),
            tuple(map(statuses.index, absorbing)),
            numbers,
            schema.cuts.get(site),
            self.transforms[site],
        )

    def _statuses_of(self, partner: Partner, site: int, holes: Holes) -> np.ndarray:
        """For each cell, as its hole could see them, or -1.

        A label that the site has too gets the site's code, and any other a higher one.
        """
        rows, folds = shifted(self.positions, holes.rows, partner.steps), self.folds[partner.site]
        codes, statuses = self.history.codes(partner.site)[rows], self.table.schema.statuses
        if np.array_equal(folds, self.folds[site]):  # the two columns fail together
            codes[holes.practice][(folds[rows] == holes.folds)[holes.practice]] = -1
        labels = list(dict.fromkeys([*statuses[site], *statuses[partner.site]]))
        return np.array([*map(labels.index, statuses[partner.site]), -1])[codes]


def _calendar(history: History, waves: bool) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """The calendar's features, the cycle of each, and the two shortest cycles in steps.

    If whole `waves` of a panel are missing, a curve of the step could be learned only in practice.
    """
    table, features, periods = history.table, calendar_features(history), []
    if features and table.times is not None:
        days = (np.diff(table.times) / np.timedelta64(1, "D"))[history.positions[1:] > 0]
        if len(days := days[days > 0]):
            step = days[days <= 4 * np.median(days)].mean()
            periods = [round(_CYCLE_DAYS[name] / step) for name in _CYCLE_DAYS if name in features]
    elif period := find_period(history):
        features, periods = {"cycle": Calendar("cycle", min(period // 2, 8), period)}, [period]
    groups = [feature.values(history) for feature in features.values()]
    if len(table.starts) > 10:  # in a panel, the step since the start is an age
        knots = np.unique(
            np.quantile(history.positions, np.linspace(0, 1, 2 if waves else 7)).round()
        )
        groups.append(ramps(history.positions, knots))
    calendar, cycles = stacked([np.zeros((0, history.rows)), *groups])
    longest = history.positions.max() / 2
    return calendar, cycles, tuple(period for period in periods[:2] if 2 < period < longest)
