"""A table as features read it: every cell has a value, and a hole has what the past expects.

Columns are numbered: the sites, and then the numeric inputs. Arrays have the rows last.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, wraps
from typing import Any, Protocol, TypeVar

import numpy as np

from plait.model.schema import Schema
from plait.ragged import places_within

Value = TypeVar("Value")

# Steps for which the last known cell informs a hole. A limit lets an online filter forget.
MEMORY = 64
_SHARED_ROWS = 4_000_000
# Levels are apart if the variance within them is under this share of evenly spread numbers'.
_NARROW = 0.4
_SUDDEN = 0.7  # of the squared changes that whole jumps between those levels would give
_LASTING = 0.99  # the chance of staying, above which a level may as well be a trend's
_ABSENT: Any = object()
# The quantiles at which a column's ranks are kept: even steps of a logistic score.
_RANK_SCORES = np.linspace(-6, 6, 25)
_RANK_LEVELS = 1 / (1 + np.exp(-_RANK_SCORES))


class Rows(Protocol):
    """What features read of a coded table."""

    @property
    def codes(self) -> np.ndarray: ...
    @property
    def starts(self) -> np.ndarray: ...
    @property
    def numbers(self) -> Mapping[Hashable, np.ndarray]: ...
    @property
    def times(self) -> np.ndarray | None: ...
    @property
    def schema(self) -> Schema: ...


@dataclass(frozen=True, eq=False)
class Scale:
    """How a column's numbers were spread in the table that was learned from."""

    centre: float
    spread: float
    step: float  # the mean size of a change from one row to the next
    persistence: float  # the correlation of one row with the next
    quantiles: np.ndarray
    cuts: np.ndarray
    means: np.ndarray  # of the numbers in each status

    def ranks(self, numbers: np.ndarray) -> np.ndarray:
        """Scores of about unit variance that depend on the numbers' order alone."""
        knots, tied = np.unique(self.quantiles, return_inverse=True)
        levels = np.bincount(tied, _RANK_LEVELS) / np.bincount(tied)
        return np.interp(numbers, knots, np.log(levels / (1 - levels)) * (3**0.5 / np.pi))

    @cached_property
    def _bulk(self) -> tuple[float, float]:
        """The median, and the width of the middle two thirds, unless ties make that tiny."""
        low, median, high = self.quantiles[9:16:3]
        return median, max(high - low, self.spread / 4)

    def levels(self, numbers: np.ndarray) -> np.ndarray:
        """Scores that are linear in the bulk, with about unit variance, and logarithmic beyond."""
        return 2 * np.arcsinh((numbers - self._bulk[0]) / self._bulk[1])

    def numbers(self, levels: np.ndarray) -> np.ndarray:
        """The inverse of `levels`."""
        return self._bulk[0] + self._bulk[1] * np.sinh(levels / 2)


@dataclass(frozen=True, eq=False)
class Profile:
    """What features need to know of a column. A model keeps it, to read new tables alike."""

    name: Hashable
    shares: np.ndarray  # of each status; empty for a numeric input
    chain: np.ndarray  # the transition matrix of the column by itself
    scale: Scale | None  # None if it held no numbers

    @cached_property
    def gradual(self) -> bool:
        """Whether it has numbers that do more than jump among a few levels, like a pump's."""
        if (scale := self.scale) is None or len(scale.means) != len(self.shares):
            return scale is not None
        levels = (scale.means - scale.centre) / scale.spread
        within = (1 - self.shares @ np.square(levels)) * len(levels) ** 2
        jumps = self.shares @ (self.chain * np.square(levels - levels[:, None])).sum(1)
        sudden = 2 * (1 - scale.persistence) > _SUDDEN * min(jumps, 2)
        return not (within < _NARROW and sudden and self.chain.diagonal().max() < _LASTING)

    @property
    def coding(self) -> np.ndarray:
        """`(statuses, statuses - 1)`: each status as `History.statuses` gives it."""
        return (np.eye(len(self.shares)) - self.shares) @ contrasts(len(self.shares))


def _kept(method: Callable[..., Value]) -> Callable[..., Value]:
    @wraps(method)
    def kept(self: "History", *arguments: Hashable) -> Value:
        if (key := (method, arguments)) not in self.memo:
            self.memo[key] = method(self, *arguments)
        return self.memo[key]

    return kept


class History:
    """Wraps a coded table, and keeps what several features share. Make one, and pass it to all.

    Args:
        table: The coded table.
        profiles: Those of the table that a model learned from. By default, this table's own.
        sites: Where each site is in `table.codes`, by name, if not at its profile's position.
    """

    def __init__(
        self,
        table: Rows,
        profiles: Mapping[int, Profile] | None = None,
        sites: Mapping[Hashable, int] | None = None,
    ) -> None:
        self.table, self._profiles, self._sites = table, profiles, sites
        self.rows = len(table.codes)
        self.memo: dict[Any, Any] = {}
        self._shared: dict[Hashable, Any] = {}
        self._replaced: dict[int, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "memo": {}, "_shared": {}}

    def shared(self, key: Hashable, make: Callable[["History"], Value]) -> Value:
        """`make(self)`, kept while little else is."""
        if (values := self._shared.get(key, _ABSENT)) is _ABSENT:
            if len(self._shared) * self.rows > _SHARED_ROWS:
                self._shared.clear()
            values = self._shared[key] = make(self)
        return values

    def with_codes(self, site: int, codes: np.ndarray, unchanged: Iterable[Hashable]) -> "History":
        """The same table, but for one site's statuses. It keeps the `shared` under those keys."""
        other = History(self.table, self._profiles, self._sites)
        other._replaced = {site: codes}
        other._shared = {key: self._shared[key] for key in unchanged if key in self._shared}
        return other

    @cached_property
    def positions(self) -> np.ndarray:
        """Each row's step within its sequence."""
        return places_within(np.diff(self.table.starts))

    @cached_property
    def undated(self) -> np.ndarray:
        """A mask of the rows."""
        times = self.table.times
        return np.ones(self.rows, bool) if times is None else np.isnat(times)

    @_kept
    def profile(self, column: int) -> Profile:
        if self._profiles is not None:
            return self._profiles[column]
        schema, follows = self.table.schema, self.positions[1:] > 0
        beyond = column - len(schema.sites)
        name = schema.sites[column] if beyond < 0 else schema.numeric_inputs[beyond]
        size = len(schema.statuses[column]) if beyond < 0 else 0
        codes = self.codes(column) if size else np.full(self.rows, -1)
        shares = frequencies(codes, size)
        pairs = (codes[:-1] * size + codes[1:])[follows & (codes[:-1] >= 0) & (codes[1:] >= 0)]
        chain = np.bincount(pairs, minlength=size * size).reshape(size, size) + shares
        numbers, scale = self.table.numbers.get(name), None
        if numbers is not None and np.isfinite(numbers).any():
            scale = _scale_of(numbers, codes, schema.cuts.get(column, np.zeros(0)), follows)
        return Profile(name, shares, chain / chain.sum(1, keepdims=True), scale)

    def scale(self, column: int) -> Scale:
        scale = self.profile(column).scale
        assert scale is not None
        return scale

    def has_numbers(self, column: int) -> bool:
        return self.profile(column).scale is not None

    def size(self, column: int) -> int:
        """The number of statuses: 0 for a numeric input."""
        return len(self.profile(column).shares)

    @_kept
    def codes(self, site: int) -> np.ndarray:
        if site in self._replaced:
            return self._replaced[site]
        at = site if self._sites is None else self._sites[self.profile(site).name]
        return np.ascontiguousarray(self.table.codes[:, at])

    @_kept
    def measured(self, column: int) -> np.ndarray:
        """The column's numbers, with NaN where it has none."""
        numbers = self.table.numbers.get(self.profile(column).name)
        if numbers is None:
            return np.full(self.rows, np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @_kept
    def given(self, column: int) -> np.ndarray:
        """The same, with its mean standing for a status that came without its number."""
        numbers = self.measured(column)
        if not self.size(column) or not (absent := np.isnan(numbers)).any():
            return numbers
        means = np.append(self.scale(column).means, np.nan)
        return np.where(absent, means[self.codes(column)], numbers)

    def gaps(self, known: np.ndarray) -> np.ndarray:
        """Steps since the last `known` row of the sequence; `MEMORY` if that many, or if none."""
        rows = np.arange(self.rows)
        gaps = rows - np.maximum.accumulate(np.where(known, rows, -1))
        return np.where(gaps > self.positions, MEMORY, np.minimum(gaps, MEMORY))

    @_kept
    def probabilities(self, site: int) -> np.ndarray:
        """`(statuses, rows)`: indicators, and in a hole what the site's own chain expects."""
        codes, profile = self.codes(site), self.profile(site)
        values = (codes == np.arange(len(profile.shares))[:, None]).astype(np.float32)
        if len(holes := np.flatnonzero(codes < 0)):
            values[:, holes] = profile.shares[:, None]
            gaps = self.gaps(codes >= 0)[holes]
            holes, gaps = holes[gaps < MEMORY], gaps[gaps < MEMORY]
            for gap in range(1, gaps.max(initial=0) + 1):
                rows = holes[gaps == gap]
                values[:, rows] = profile.chain.T @ values[:, rows - 1]
        return values

    @_kept
    def statuses(self, site: int) -> np.ndarray:
        """`(statuses - 1, rows)`: centred contrasts of the probabilities."""
        shares = self.profile(site).shares.astype(np.float32)
        return contrasts(len(shares)).T @ (self.probabilities(site) - shares[:, None])

    @_kept
    def numbers(self, column: int) -> np.ndarray:
        """The numbers, and in a hole the last one, drawn towards the mean as time passes."""
        numbers, scale = self.given(column), self.scale(column)
        if not len(holes := np.flatnonzero(np.isnan(numbers))):
            return numbers
        gaps = self.gaps(~np.isnan(numbers))[holes]
        last = np.where(gaps < MEMORY, numbers[np.maximum(holes - gaps, 0)], scale.centre)
        numbers = numbers.copy()
        numbers[holes] = scale.centre + scale.persistence**gaps * (last - scale.centre)
        return numbers

    @_kept
    def scores(self, column: int, ranked: bool) -> np.ndarray:
        """`(1, rows)`: standard scores of the numbers, or scores of their ranks."""
        numbers, scale = self.numbers(column), self.scale(column)
        scores = scale.ranks(numbers) if ranked else (numbers - scale.centre) / scale.spread
        return scores.astype(np.float32)[None]

    @_kept
    def levels(self, column: int) -> np.ndarray:
        """`(1, rows)`: the numbers on the scale of `Scale.levels`."""
        return self.scale(column).levels(self.numbers(column)).astype(np.float32)[None]

    @_kept
    def unknown(self, column: int, of_status: bool) -> np.ndarray | None:
        """The share of each cell's variance that the past leaves open. None if there is no hole."""
        known = self.codes(column) >= 0 if of_status else ~np.isnan(self.measured(column))
        if known.all():
            return None
        if of_status:
            impurity = 1 - np.square(self.probabilities(column)).sum(0)
            return impurity / max(1 - np.square(self.profile(column).shares).sum(), 1e-9)
        gaps = self.gaps(known)
        shares = np.where(gaps < MEMORY, 1 - self.scale(column).persistence ** (2 * gaps), 1)
        # A status tells most of what its number would: a median cut, about two thirds.
        return np.minimum(shares, np.where(np.isnan(self.given(column)), 1, 1 / 3))

    def lagged(self, values: np.ndarray, lag: int) -> np.ndarray:
        """Each row's `values` from `lag` steps before.

        A lag that passes the start of a sequence reads its first row, as a rule's parent does.
        That row itself has no past, and gets zeros.
        """
        if lag == 0:
            return values
        shifted = np.empty_like(values)
        shifted[..., lag:] = values[..., :-lag]
        early, firsts = self._early(lag)
        shifted[..., early] = values[..., firsts]
        shifted[..., firsts] = 0
        return shifted

    @_kept
    def _early(self, lag: int) -> tuple[np.ndarray | slice, np.ndarray | slice]:
        if len(self.table.starts) == 2:  # slices are far quicker, which counts online
            return slice(lag), slice(1)
        early = np.flatnonzero(self.positions < lag)
        return early, early - self.positions[early]


def history_of(table: Rows | History) -> History:
    return table if isinstance(table, History) else History(table)


def frequencies(codes: np.ndarray, size: int) -> np.ndarray:
    """The share of each status among the known cells, never zero."""
    counts = np.bincount(codes + 1, minlength=size + 1)[1:] + 0.5
    return counts / counts.sum()


@cache
def contrasts(size: int) -> np.ndarray:
    """`(size, size - 1)` orthonormal cosines over the statuses, slowest first, each summing to 0.

    A ridge on them is a ridge on the statuses' indicators, whatever the order of the statuses.
    """
    angles = np.pi * np.outer(np.arange(size) + 0.5, np.arange(1, size)) / size
    return (np.sqrt(2 / size) * np.cos(angles)).astype(np.float32)


def _scale_of(
    numbers: np.ndarray, codes: np.ndarray, cuts: np.ndarray, follows: np.ndarray
) -> Scale:
    known = np.isfinite(numbers)
    values = np.sort(numbers[known])
    centre = float(values.mean())
    unit = float(np.abs(values - centre).max()) or 1.0  # so that no square overflows
    spread = unit * float(((values - centre) / unit).std()) or 1.0
    pairs = np.flatnonzero(follows & known[:-1] & known[1:])
    changes = (numbers[pairs + 1] - numbers[pairs]) / spread
    step = float(np.abs(changes).mean()) if changes.any() else 1.0
    persistence = 1 - float(np.square(changes).mean()) / 2 if len(pairs) else 0.0
    size, known = len(cuts) + 1, known & (codes >= 0)
    counts = np.bincount(codes[known], minlength=size)
    means = np.bincount(codes[known], numbers[known], size) / np.maximum(counts, 1)
    if len(cuts):  # a status that never occurred sits between its cuts
        edges = np.r_[cuts[0] - step * spread, cuts, cuts[-1] + step * spread]
        means = np.where(counts > 0, means, (edges[:-1] + edges[1:]) / 2)
    quantiles = values[(_RANK_LEVELS * len(values)).astype(int)]
    return Scale(centre, spread, step * spread, max(persistence, 0.0), quantiles, cuts, means)
