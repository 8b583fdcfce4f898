"""The one array-backed form of a model, which planning, inference and learning all read."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from plait.errors import InputError
from plait.kernels.layout import COVARIATE, LAG, OPENS_LOGITS, SOFTMAX, TABLE, Rules
from plait.model.emissions import Emission
from plait.model.offsets import Offsets
from plait.model.schema import Schema
from plait.ragged import starts_of
from plait.text import listing

Value = TypeVar("Value")
_MEMO_ENTRIES = 32

# Kinds of parameter block. All but LOGITS are rows that sum to 1.
INITIAL, WEIGHTS, MATRIX, PROBABILITIES, HAZARDS, LOGITS, FREQUENCIES = range(7)


class Blocks(NamedTuple):
    """The model's own arrays inside the parameter vector, an entry for each, in order."""

    kind: np.ndarray
    site: np.ndarray  # -1 for the matrix that all links share
    source: np.ndarray  # the parent of a link's matrix, else -1
    lag: np.ndarray  # that parent's lag, else -1
    offset: np.ndarray
    rows: np.ndarray
    width: np.ndarray


class Channel(NamedTuple):
    site: int
    name: Hashable  # its key in the site's `emission`
    columns: tuple[Hashable, ...]  # one for each dimension
    family: Emission


class Timer(NamedTuple):
    """The two variables that give a site its duration, and where its hazards are."""

    site: int
    ended: int  # 1 when the visit ended with the previous step
    age: int  # steps since the visit began
    hazards: int  # offset of a (statuses or 1, ages, 2) block
    shared: bool  # all statuses have the same duration
    first_ages: int = -1  # offset of the (statuses, ages) table of a stationary start


@dataclass(frozen=True, eq=False)
class Spec:
    """Variables are the sites, in order, and then the timers' variables."""

    sites: tuple[Hashable, ...]
    statuses: tuple[tuple[Hashable, ...], ...]
    rules: Rules
    parameters: np.ndarray
    blocks: Blocks
    cuts: dict[int, np.ndarray] = field(default_factory=dict)
    channels: tuple[Channel, ...] = ()
    timers: tuple[Timer, ...] = ()
    covariates: tuple[tuple[Hashable, float], ...] = ()  # (column, centre)
    # After the covariates, a row has the logits that each of these adds to a rule.
    offsets: tuple[Offsets, ...] = ()
    # By site, those that can forecast its numbers.
    autoregressions: dict[int, Offsets] = field(default_factory=dict)
    schema: Schema | None = None  # of the table that the model was learned from
    stationary: tuple[int, ...] = ()  # the sites that start from their long run
    opening: tuple[int, ...] = ()  # the blocks of the rules that are given as `initial`
    # What follows from the structure alone. Copies with other numbers share it.
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def variables(self) -> int:
        return len(self.rules.sizes)

    @cached_property
    def covariate_count(self) -> int:
        return len(self.covariates) + sum(part.size for part in self.offsets)

    @cached_property
    def reach(self) -> int:
        """How many rows before a row its features can depend on."""
        return max((part.reach for part in self.offsets), default=0)

    @cached_property
    def longest_lag(self) -> int:
        return int(self.rules.parents[:, LAG].max(initial=0))

    @cached_property
    def columns(self) -> np.ndarray:
        """Site `i` has columns `columns[i] : columns[i + 1]` in a row of marginals."""
        return starts_of(self.rules.sizes[: len(self.sites)])

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        return {site: position for position, site in enumerate(self.sites)}

    @cached_property
    def labelled_by_position(self) -> bool:
        """Every site's statuses are the integers 0, 1, ..., and none has cuts."""
        distinct = {id(statuses): statuses for statuses in self.statuses}.values()
        return not self.cuts and all(
            type(status) is int and status == position
            for statuses in distinct
            for position, status in enumerate(statuses)
        )

    def with_numbers(self, parameters: np.ndarray, channels: tuple[Channel, ...]) -> "Spec":
        """A copy that keeps what is cached, all of which follows from the structure."""
        copy = object.__new__(Spec)
        copy.__dict__.update(self.__dict__, parameters=parameters, channels=channels)
        return copy

    def remembered(self, key: Any, make: Callable[[], Value]) -> Value:
        """`make()`, which depends on the structure alone, kept while few other things are."""
        if (value := self.memo.get(key)) is None:
            if len(self.memo) >= _MEMO_ENTRIES:
                self.memo.clear()
            value = self.memo[key] = make()
        return value

    @property
    def shares_matrix(self) -> bool:
        """It is an influence model with one matrix for all links."""
        return bool(self.blocks.site[-1] < 0)

    def parents_of(self, rule: int) -> np.ndarray:
        """A (variable, lag) row for each slot of the rule."""
        return self.rules.parents[slice(*self.rules.parent_starts[rule : rule + 2])]

    def terms_of(self, rule: int) -> np.ndarray:
        return self.rules.terms[slice(*self.rules.term_starts[rule : rule + 2])]

    def has_logits(self, rule: int) -> bool:
        """A logistic site's first step follows `initial`, which may be a logistic rule too."""
        first, later = (self.terms_of(which)[0] for which in (rule, rule | 1))
        follows = self.rules.kinds[rule // 2] == SOFTMAX and first[TABLE] == later[TABLE]
        return bool(follows or first[COVARIATE] == OPENS_LOGITS)

    def by_site(self, marginals: np.ndarray) -> list[np.ndarray]:
        """Each site's columns of `(rows, ·)` marginals."""
        return np.split(marginals, self.columns[1:-1], axis=1)

    def position(self, site: Any) -> int:
        if not isinstance(site, Hashable) or site not in self.positions:
            raise InputError(
                f"there is no site {site!r}; the sites are {listing(self.sites, near=site)}"
            )
        return self.positions[site]

    def find_status(self, site: int, status: Any) -> int | None:
        positions = {label: position for position, label in enumerate(self.statuses[site])}
        return positions.get(status) if isinstance(status, Hashable) else None

    def status_position(self, site: int, status: Any) -> int:
        if (position := self.find_status(site, status)) is None:
            cuts = self.cuts[site].tolist() if site in self.cuts else None
            raise InputError(
                f"site {self.sites[site]!r} has no status {status!r}; "
                f"its statuses are {listing(self.statuses[site])}"
                + (f": a value above k of the cuts {cuts} has status k" if cuts else "")
            )
        return position

    def arrays(self) -> Iterator[np.ndarray]:
        """Each block of the parameters, as a matrix."""
        blocks = self.blocks
        for offset, rows, width in zip(blocks.offset, blocks.rows, blocks.width, strict=True):
            yield self.parameters[offset : offset + rows * width].reshape(rows, width)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "memo": {}}


def structural(derive: Callable[[Spec], Value]) -> Callable[[Spec], Value]:
    """Keep what depends on the structure alone with the Spec, so that EM derives it once."""

    @wraps(derive)
    def kept(spec: Spec) -> Value:
        value = spec.memo.get(derive)
        return spec.remembered(derive, lambda: derive(spec)) if value is None else value

    return kept
