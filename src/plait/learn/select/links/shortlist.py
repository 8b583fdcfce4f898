"""What may explain each site, and stepwise regression among a few such candidates.

An influence rule is linear in its parents' indicators, so least squares is nearly as sharp as the
likelihood.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from plait.learn import settings
from plait.learn.regression.screening import Stepwise
from plait.learn.select.knowledge import Knowledge
from plait.learn.select.links.oscillation import Oscillation
from plait.learn.select.links.series import Series
from plait.model.features import Age, FadingMemory
from plait.model.history import contrasts
from plait.ragged import pieces, starts_of

# What is tested: a source's first column on the target's first, if they are amounts; a slow
# number's last change likewise; all columns on all; or a number and its distance from its mean.
View = Literal["amount", "change", "whole", "bend"]
VIEWS: tuple[View, ...] = ("amount", "change", "whole", "bend")
_MOST_PARENTS = 24
SCAN_OPERATIONS = 3e10  # for all the lags that plait tries unasked
_SEVERAL = 3  # columns; with fewer, a handful of rare events may still have several causes
_MANY = 7  # columns, from which a memory's fit to its own noise passes its statistic's spread
_WIDE = 16  # columns; a narrower site's weakest links can pass the test, and blends would miss some
_SPARSE = 2  # rows for each pair of statuses, below which only a gross link passes the test
_BLEND_LEVEL = 0.1  # which blends reach for half the memories that barely enter, and all the strong
_FEWEST_BLENDS = 4  # of a source's columns: with fewer, a link could be orthogonal to them by luck


class Parent(NamedTuple):
    source: int
    lag: int
    view: View = "whole"


# A memory and an age are of the target's own past.
Regressor = Parent | FadingMemory | Age | Literal["oscillation"]


class Sketch(NamedTuple):
    """The sources' columns, with a few blends in place of those of a `wide` one."""

    values: np.ndarray
    starts: np.ndarray
    wide: np.ndarray


@dataclass(frozen=True, eq=False)
class Candidates:
    """What may explain each site. Sources are the sites, numeric inputs and hidden sites."""

    series: Series
    knowledge: Knowledge
    horizon: int
    chooses_lags: bool
    # Of each hidden site at the step before, as each target sees it: (targets, statuses, rows).
    latent: Mapping[int, np.ndarray] = field(default_factory=dict)
    oscillation: Oscillation | None = None

    @cached_property
    def given(self) -> list[Parent]:
        """Inputs, traits and hidden sites: every link must add something to these."""
        schema, codings = self.series.table.table.schema, self.series.codings
        inputs = [
            *np.flatnonzero(schema.is_input).tolist(),
            *range(len(schema.sites), len(codings)),
        ]
        traits = [source for source in self.traits if source not in inputs]
        parents = [*(Parent(j, 0) for j in inputs), *(Parent(j, 1) for j in traits)]
        return [p for p in parents if codings[p.source].width] + [Parent(j, 1) for j in self.latent]

    @property
    def inputs(self) -> list[int]:
        """The given sources that were measured."""
        return [parent.source for parent in self.given if parent.source not in self.latent]

    @cached_property
    def targets(self) -> list[int]:
        """The sites that have something to explain."""
        schema = self.series.table.table.schema
        modelled = np.flatnonzero(~schema.is_input & ~schema.is_trait).tolist()
        return [site for site in modelled if self._varies(site)]

    @cached_property
    def lagged(self) -> np.ndarray:
        """A mask of the sources that are tried at every lag."""
        mask = np.array([coding.width > 0 for coding in self.series.codings])
        mask[self.traits] = False
        return mask

    @cached_property
    def traits(self) -> list[int]:
        """The sources that never change within a sequence."""
        schema = self.series.table.table.schema
        names = [*schema.sites, *schema.numeric_inputs]
        return [source for source, name in enumerate(names) if name in schema.traits]

    def rows(self, target: int) -> np.ndarray:
        """Those in which the target's rule shows."""
        schema, codes = self.series.table.table.schema, self.series.codings[target].codes
        shows = (codes >= 0) & (self.series.table.positions > 0)
        for status in schema.absorbing.get(schema.sites[target], ()):
            shows[1:] &= codes[:-1] != schema.statuses[target].index(status)
        return np.flatnonzero(shows)

    def _varies(self, target: int) -> bool:
        rows = self.rows(target)
        if len(rows) < settings.FEWEST_ROWS or not self.series.codings[target].width:
            return False
        codings = self.series.codings[target]
        return codings.numeric or bool(np.ptp(codings.codes[rows]))

    @cached_property
    def _sources(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Whether each source is an amount, an amount with more columns, and a slow number."""
        codings = self.series.codings
        ordered, numeric, wide = np.array([(c.ordered, c.numeric, c.width > 1) for c in codings]).T
        return ordered, ordered & wide, numeric & (self.series.persistence > settings.SLOW)

    @cached_property
    def bendable(self) -> np.ndarray:
        """A mask of the numbers whose columns cannot already follow a U, as an input's can."""
        series, mask = self.series, self.lagged & self.series.bends.any(1)
        for source in np.flatnonzero(mask).tolist():
            columns, bend = series.columns(source), series.bends[source]
            followed = (np.square(columns @ bend) / (np.vecdot(columns, columns) + 1e-30)).sum()
            mask[source] = followed < settings.BEND_FOLLOWED * (bend @ bend)
        return mask

    @cached_property
    def fewest_columns(self) -> int:
        """That any link reads."""
        return min((c.leading for c in self.series.codings if c.width), default=0)

    @cached_property
    def sketch(self) -> Sketch | None:
        """None if all the columns can be afforded, or nearly."""
        series, leading = self.series, np.array([c.leading for c in self.series.codings])
        operations = 2 * int(leading.sum()) * len(leading) * series.table.rows * self.horizon
        width = max(int(SCAN_OPERATIONS / 2 / max(operations, 1)), _FEWEST_BLENDS)
        sparse = _SPARSE * leading**2 > series.table.rows
        if not (wide := sparse & (leading > max(2 * width, _WIDE))).any():
            return None
        blocks = [
            _blended(block, width) if is_wide else block
            for block, is_wide in zip(pieces(series.values, series.starts), wide, strict=True)
        ]
        return Sketch(np.vstack(blocks), starts_of(list(map(len, blocks))), wide)

    def view_weights(self, target: int) -> np.ndarray:
        """`(views, sources)`: each view's share of a link's test."""
        _, wide, slow = self._sources
        linear = wide | wide[target]
        whole = np.where(linear, settings.NONLINEAR_WEIGHT, 1)
        weights = np.array([linear, slow, whole, settings.BEND_WEIGHT * self.bendable], float)
        return weights / weights.sum(0)

    def weight(self, parent: Parent, target: int) -> float:
        if parent in self.given:
            return 1.0
        return float(self.view_weights(target)[VIEWS.index(parent.view), parent.source])

    def lag_weights(self, lags: np.ndarray) -> np.ndarray:
        """How much less likely a link is at each lag than at the first, before the data."""
        return 1 / np.maximum(lags, 1) ** 2 if self.chooses_lags else np.ones(len(lags))

    def outcomes(self, regressor: Regressor, target: int) -> int:
        """How many of the target's columns a test of this regressor reads."""
        coding = self.series.codings[target]
        whole = isinstance(regressor, Parent) and regressor.view == "whole"
        return coding.width if whole else coding.leading

    def unlagged(self, parent: Parent) -> np.ndarray:
        series, source = self.series, parent.source
        if parent.view == "change":
            return series.prewhitened(series.columns(source)[:1], series.persistence[source])
        if parent.view == "bend":
            return np.vstack([series.columns(source)[0], series.bends[source]])
        linear = parent.view == "amount" and series.codings[source].ordered
        return series.columns(source)[: 1 if linear else None]

    def values(self, regressor: Regressor, target: int, rows: np.ndarray) -> np.ndarray:
        series = self.series
        if isinstance(regressor, str):
            assert self.oscillation is not None
            return self.oscillation.past.take(rows, 1)
        if not isinstance(regressor, Parent):
            values = (
                regressor.values(series.table)
                if isinstance(regressor, Age)
                else series.fading_means(target, regressor.half_life)
            )
            return values.take(rows, 1).astype(series.values.dtype, copy=False)
        if regressor.source in self.latent:
            shares = series.baseline.removed(self.latent[regressor.source][target, 1:])
            return shares.take(rows, 1).astype(series.values.dtype, copy=False)
        is_held = regressor == (target, 1, "bend")  # its line, as the target's last step
        return self.unlagged(regressor)[int(is_held) :].take(self.earlier(rows, regressor.lag), 1)

    def holes(self, regressor: Regressor, rows: np.ndarray) -> np.ndarray:
        """A mask of the rows in which it is to be imputed. One that is never seen cannot be."""
        missing = np.zeros(len(rows), bool)
        if isinstance(regressor, Parent) and regressor.source not in self.latent:
            for lag in range(regressor.lag, regressor.lag + 1 + (regressor.view == "change")):
                missing |= ~self.series.known[regressor.source, self.earlier(rows, lag)]
        return missing & ~missing.all()

    def earlier(self, rows: np.ndarray, lag: int) -> np.ndarray:
        """The rows that a parent reads. As in the model, one before step 0 reads step 0."""
        if len(self.series.table.table.starts) == 2:
            return np.maximum(rows - lag, 0)
        return rows - np.minimum(self.series.table.positions[rows], lag)

    def forced(self, target: int) -> list[Regressor]:
        given = [parent for parent in self.given if self.knowledge.allowed[target, parent.source]]
        shared: list[Regressor] = [] if self.oscillation is None else ["oscillation"]
        return [Parent(target, 1), *given, *shared]

    def memories(self, target: int) -> list[Regressor]:
        """The target's own older steps, its fading means, and the age of its visit."""
        coding, table = self.series.codings[target], self.series.table
        steps = table.rows / (len(table.table.starts) - 1)
        view: View = "amount" if coding.ordered and coding.width > 1 else "whole"
        lags = range(2, min(settings.OWN_LAGS, int(steps) - 1) + 1)
        half_lives = [half for half in settings.HALF_LIVES if half <= steps / 4]
        memories: list[Regressor] = [Parent(target, lag, view) for lag in lags]
        memories += [FadingMemory(target, half) for half in half_lives]
        return [*memories, Age(target)] if half_lives and not coding.ordered else memories


class Shortlist:
    """A target's regressors so far, with their values and what they leave unexplained."""

    def __init__(self, candidates: Candidates, target: int) -> None:
        self.candidates, self.target, self.rows = candidates, target, candidates.rows(target)
        self.outcomes = candidates.series.columns(target).take(self.rows, 1)
        self.weights = candidates.view_weights(target)
        self.values: dict[Regressor, np.ndarray] = {
            parent: candidates.values(parent, target, self.rows)
            for parent in candidates.forced(target)
        }
        self.tried: Sequence[Regressor] = ()
        self.residuals: np.ndarray = self.outcomes  # whitened, once it is first extended
        fits = candidates.series.codings[target].leading < self.room
        memories = candidates.memories(target) if fits else []
        if memories and candidates.sketch and candidates.sketch.wide[target]:
            memories = self._promising(memories)
        self.extend(memories, np.array(list(map(self._memory_level, memories))))

    @property
    def room(self) -> float:
        """A further regressor must have fewer columns, to leave two rows for each; and a second
        link must leave two changes of status for each of the links' columns."""
        room = len(self.rows) / 2 - sum(map(len, self.values.values()))
        links = [p for p in self.parents() if p.source != self.target]
        taken = sum(len(self.values[p]) for p in links if p not in self.candidates.given)
        return min(room, self._changes / 2 - taken) if taken else room

    @cached_property
    def _changes(self) -> float:
        """Links of more columns could fit every change by chance, and then all seem certain."""
        coding = self.candidates.series.codings[self.target]
        if coding.leading < _SEVERAL:
            return np.inf
        return int(np.count_nonzero(coding.codes[self.rows] != coding.codes[self.rows - 1]))

    def parents(self) -> list[Parent]:
        return [regressor for regressor in self.values if isinstance(regressor, Parent)]

    def priors(self, pool: Sequence[Parent]) -> np.ndarray:
        views = [self.weights[VIEWS.index(parent.view), parent.source] for parent in pool]
        return np.array(views) * self.candidates.lag_weights(np.array([p.lag for p in pool]))

    def extend(self, pool: Sequence[Regressor], levels: np.ndarray, most: int = 99) -> bool:
        """Take in those whose p-values are under their `levels`, best first. True if any were."""
        candidates, held, self.tried = self.candidates, len(self.values), pool
        groups = [candidates.values(regressor, self.target, self.rows) for regressor in pool]
        fit = self._fit(groups)
        outcomes = np.array([candidates.outcomes(r, self.target) for r in pool], np.int64)
        waiting, slots = np.ones(len(pool), bool), np.arange(held, held + len(pool))
        while waiting.any() and len(self.values) < min(held + most, _MOST_PARENTS):
            waiting &= fit.widths[held:] < self.room
            margins = np.log(levels) - log_p_values(fit, slots, outcomes)
            if not waiting.any() or margins[waiting].max() < 0:
                break
            best = int(np.where(waiting, margins, -np.inf).argmax())
            fit.toggle(held + best)
            self.values[pool[best]] = groups[best]
            waiting &= [_link(other) != _link(pool[best]) for other in pool]
        self.residuals = fit.whitener().astype(self.outcomes.dtype) @ fit.residuals()
        return len(self.values) > held

    def _memory_level(self, memory: Regressor) -> float:
        """A slow mean of many columns has few free values, and so in part fits the noise that made
        it, as a unit root does. Its statistic tends to twice what it should be."""
        columns = self.candidates.series.codings[self.target].leading
        if not isinstance(memory, FadingMemory) or columns < _MANY:
            return settings.MEMORY_LEVEL
        needed, dof = columns * memory.half_life, columns**2
        inflation = 1 + needed / (needed + len(self.rows))
        return max(chdtrc(dof, inflation * chdtri(dof, settings.MEMORY_LEVEL)), 1e-290)

    def _promising(self, pool: list[Regressor]) -> list[Regressor]:
        """Those of which a few blends show anything. All the columns would cost far more."""
        blends = [
            _blended(self.candidates.values(regressor, self.target, self.rows), 2 * _FEWEST_BLENDS)
            for regressor in pool
        ]
        slots, outcomes = np.arange(len(pool)) + len(self.values), len(self.outcomes)
        found = log_p_values(self._fit(blends), slots, np.full(len(pool), outcomes))
        return list(compress(pool, found < np.log(_BLEND_LEVEL)))

    def _fit(self, groups: list[np.ndarray]) -> Stepwise:
        """With the regressors so far in, and these waiting."""
        fit = Stepwise([*self.values.values(), *groups], self.outcomes)
        for slot in range(len(self.values)):
            fit.toggle(slot)
        return fit

    def is_curve(self, parent: Parent) -> bool:
        """Whether the link could also be tested as a line."""
        given = parent in self.candidates.given
        return not given and parent.view == "whole" and self.weights[0, parent.source] > 0

    def straighten(self, curve: Parent) -> None:
        del self.values[curve]
        line = curve._replace(view="amount")
        self.values[line] = self.candidates.values(line, self.target, self.rows)


def _blended(columns: np.ndarray, count: int) -> np.ndarray:
    return contrasts(len(columns)).T[:count] @ columns


def _link(regressor: Regressor) -> object:
    return regressor[:2] if isinstance(regressor, Parent) else regressor


def log_p_values(fit: Stepwise, slots: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """By least squares, on each group's first `outcomes`."""
    statistics = fit.statistics().cumsum(1)[slots, outcomes - 1]
    dof = np.maximum(fit.widths[slots] * outcomes, 1)
    p_values, ratios = chdtrc(dof, statistics), np.maximum(statistics / dof, 1)
    bounds = -dof * (ratios - 1 - np.log(ratios)) / 2  # Chernoff's, past the range of a float
    return np.where(
        p_values > 1e-300, np.log(np.maximum(p_values, 1e-300)), np.minimum(bounds, -691)
    )
