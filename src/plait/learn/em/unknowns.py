"""Which of a model's numbers a fit may change, and which of those are tied together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.data.coded import Coded
from plait.data.readings import readings
from plait.errors import InputError
from plait.graph.reads import later_terms
from plait.kernels.layout import COVARIATE, TABLE, WEIGHT
from plait.learn.em.durations import Lasting
from plait.learn.em.effects import EFFECT_PRECISION, Logits, effect_places
from plait.learn.em.emissions import Measured
from plait.learn.em.expectation import EStep, Expected
from plait.learn.em.logits import chain_logits
from plait.learn.em.parts import EMISSION, Parts
from plait.learn.em.pieces import Entries, Piece, Probabilities
from plait.learn.em.stationary import StationaryStart
from plait.model.durations import CONTINUES, ENDS, DurationFamily
from plait.model.rules import NEVER
from plait.model.spec import (
    FREQUENCIES,
    HAZARDS,
    LOGITS,
    MATRIX,
    PROBABILITIES,
    WEIGHTS,
    Blocks,
    Spec,
)
from plait.ragged import places_within, runs, starts_of

Values = list[Any]  # one for each piece


class Unknowns:
    """The free numbers of `spec`, as pieces.

    `durations` holds the sites' durations by position. `prior` is the number of imagined cases in
    each row of probabilities.
    """

    def __init__(
        self,
        spec: Spec,
        coded: Coded,
        durations: Mapping[int, Any] | None = None,
        fixed: Any = None,
        tie: Any = None,
        prior: float = 0,
    ) -> None:
        self.spec, self.prior, self._given = spec, prior, (durations, fixed, tie)
        parts, blocks = Parts(spec), len(spec.blocks.kind)
        families: dict[int, Any] = {
            block: family
            for block in np.flatnonzero(parts.kind == HAZARDS).tolist()
            if isinstance(family := (durations or {}).get(parts.site[block]), DurationFamily)
        }
        families |= {blocks + at: channel.family for at, channel in enumerate(spec.channels)}
        whole, held = parts.fixed(fixed)
        free = ~whole & (parts.kind != FREQUENCIES)
        self.stationary = [StationaryStart(spec, site) for site in spec.stationary]
        free[[start.block for start in self.stationary]] = False
        owners = _owners(spec, parts, tie, free, families)

        plain = free[:blocks].copy()
        plain[[block for block in families if block < blocks]] = False
        logits = spec.blocks.kind == LOGITS
        alone = plain & (np.bincount(owners, minlength=len(owners))[:blocks] == 1)
        self.lone_links = _lone_links(spec, alone & ~logits)
        self.probabilities = _probabilities(spec, plain & ~logits, owners[:blocks], prior)
        self.probabilities.count -= _redundant(spec, *self.lone_links[1:])
        self.pieces: list[Piece] = [self.probabilities]
        if (plain & logits).any():
            for piece in chain_logits(spec, coded, alone, prior):
                self.pieces.append(piece)
                # Beside a level for each status, a bias adds nothing.
                plain[[piece.blocks[0] - (piece.blocks[0] not in spec.opening), *piece.blocks]] = 0
        if (plain & logits).any():
            self.pieces.append(_logits(spec, coded, plain & logits, owners[:blocks], prior))
        groups: dict[int, list[int]] = {}
        for array in families:
            if free[array]:
                groups.setdefault(owners[array], []).append(array)
        measurements = readings(spec, coded)
        for owner, group in groups.items():
            if parts.kind[owner] == EMISSION:
                channels = {array - blocks: spec.channels[array - blocks] for array in group}
                still = frozenset().union(*(held[at] for at in channels))
                self.pieces.append(Measured(channels, measurements, prior, still))
            else:
                endless = np.all([_endless(spec, array) for array in group], 0)
                self.pieces.append(Lasting(families[owner], spec.blocks.offset[group], endless))

    def with_prior(self, prior: float, coded: Coded) -> "Unknowns":
        return Unknowns(self.spec, coded, *self._given, prior)

    @property
    def count(self) -> float:
        """The number of free parameters: NaN if a user's family has no end of them."""
        return sum(piece.count for piece in self.pieces)

    @property
    def start(self) -> Values:
        return [piece.start for piece in self.pieces]

    def log_prior(self, values: Values, expected: Expected) -> float:
        pairs = zip(self.pieces, values, strict=True)
        return sum(piece.log_prior(value, expected) for piece, value in pairs) if self.prior else 0

    def filled(self, values: Values) -> Spec:
        parameters, channels = self.spec.parameters.copy(), list(self.spec.channels)
        for piece, value in zip(self.pieces, values, strict=True):
            piece.write(value, parameters, channels)
        for start in self.stationary:
            start.write(parameters)
        return self.spec.with_numbers(parameters, tuple(channels))

    def expected(self, values: Values, expectation: EStep) -> Expected:
        """The E-step, with counts that allow for what depends on the values indirectly."""
        expected = expectation(spec := self.filled(values))
        for start in self.stationary if expected.log_likelihood > -np.inf else ():
            start.pass_on(spec.parameters, expected.counts)
        return expected


def _endless(spec: Spec, hazards: int) -> np.ndarray:
    """The statuses that a site with these hazards never leaves, where its rule is one matrix."""
    blocks, table = spec.blocks, hazards - 1
    site = blocks.site[hazards]
    size, offset = spec.rules.sizes[site], blocks.offset[table]
    parents = spec.parents_of(2 * site + 1)
    if blocks.kind[table] != PROBABILITIES or blocks.rows[table] != size or len(parents) != 2:
        return np.zeros(size, bool)
    return spec.parameters[offset : offset + size * size : size + 1] == 1


def _owners(
    spec: Spec, parts: Parts, tie: Any, free: np.ndarray, families: dict[int, Any]
) -> np.ndarray:
    """For each array, the first of those that it is tied to."""
    owners, taken = np.arange(len(free)), np.zeros(len(free), bool)
    for group in parts.listed(tie):
        arrays = np.flatnonzero(parts.chosen(group, "tie"))
        arrays = np.array(
            [at for at in arrays.tolist() if not _is_certain(spec, parts, at)], np.int64
        )
        if len(arrays) < 2 and not (len(arrays) and isinstance(group, str)):
            raise InputError(
                f"tie: {group!r} is not several arrays; put the parts that share their numbers "
                "in one list, as in tie=[[part, part]]"
            )
        if taken[arrays].any() or not free[arrays].all():
            raise InputError(f"tie: part of {group!r} is also fixed, or in another group")
        if not _alike(
            spec, parts.kind[arrays], arrays, [families.get(at) for at in arrays.tolist()]
        ):
            raise InputError(f"tie: the arrays of {group!r} differ in kind or shape")
        owners[arrays], taken[arrays] = arrays[0], True
    return owners


def _is_certain(spec: Spec, parts: Parts, array: int) -> bool:
    """A table with one outcome, such as the branch that keeps a last status, has nothing to tie."""
    blocks = spec.blocks
    if parts.kind[array] != PROBABILITIES or blocks.rows[array] > 1:
        return False
    return np.count_nonzero(spec.parameters[blocks.offset[array] :][: blocks.width[array]]) == 1


def _alike(spec: Spec, kinds: np.ndarray, arrays: np.ndarray, families: Sequence[Any]) -> bool:
    def form(family: Any) -> tuple[Any, ...]:
        numbers = getattr(family, "ranges", ("means",))
        shapes = (np.shape(getattr(family, name, 0)) for name in numbers)
        labels = ("states", "width", "symbols", "constraint", "inputs")
        return type(family), *(getattr(family, name, None) for name in labels), *shapes

    if np.ptp(kinds) or len({form(family) for family in families if family is not None}) > 1:
        return False
    if kinds[0] == EMISSION:
        return True
    same_shape = not np.ptp(spec.blocks.rows[arrays]) and not np.ptp(spec.blocks.width[arrays])
    return same_shape and len({family is None for family in families}) == 1


def _entries(spec: Spec, chosen: np.ndarray, owners: np.ndarray) -> tuple[Entries, np.ndarray]:
    """All entries of the chosen blocks, and the block that owns each slot."""
    sizes = spec.blocks.rows * spec.blocks.width
    owned = np.where(chosen & (owners == np.arange(len(owners))), sizes, 0)
    first_slots = (owned.cumsum() - owned)[owners]
    positions = runs(spec.blocks.offset[chosen], sizes[chosen])
    slots = runs(first_slots[chosen], sizes[chosen])
    return Entries(positions, slots), np.arange(len(owners)).repeat(owned)


def _probabilities(
    spec: Spec, chosen: np.ndarray, owners: np.ndarray, prior: float
) -> Probabilities:
    """Tied arrays start from their mean, and share their zeros."""
    entries, block = _entries(spec, chosen, owners)
    within = np.arange(len(block)) - np.searchsorted(block, block)
    column = within % spec.blocks.width[block]
    rows = (column == 0).cumsum() - 1
    copies = np.bincount(entries.slots)
    possible = entries.pooled(spec.parameters > 0) == copies
    start = entries.pooled(spec.parameters) / copies * possible
    totals = np.bincount(rows, start)
    if not totals.all():
        raise InputError("tie: zeros stay zero, and those of the tied arrays leave a row empty")
    start = np.where(copies > 1, start / totals[rows], start)

    used = _used(spec, owners)[block]
    count = int((possible & used).sum() - ((column == 0) & used).sum())
    # Zeros keep no slot, but a zero that tying spreads must still be written.
    kept = possible[entries.slots] | (spec.parameters[entries.positions] > 0)
    live = np.zeros(len(block), bool)
    live[entries.slots[kept]] = True
    slots = (live.cumsum() - 1)[entries.slots[kept]]
    imagined = prior * _prior_shares(spec, block, rows, possible)
    entries = Entries(entries.positions[kept], slots)
    piece = Probabilities(entries, start[live], count, rows[live], imagined[live])
    varies = (possible & used & (np.bincount(rows, possible)[rows] > 1))[live]
    piece.listed = np.zeros(len(spec.parameters), bool)
    piece.listed[entries.firsts[varies]] = True
    return piece


def _prior_shares(
    spec: Spec, block: np.ndarray, rows: np.ndarray, possible: np.ndarray
) -> np.ndarray:
    """One case for each row, spread evenly. For hazards, one visit spread over its lengths."""
    shares = possible / np.bincount(rows, possible)[rows]
    for timer in spec.timers:
        slots = np.flatnonzero(spec.blocks.offset[block] == timer.hazards)
        if len(slots):
            pairs = possible[slots].reshape(-1, spec.rules.sizes[timer.age], 2) * 1.0
            pairs[:, 1:] *= pairs[:, :-1, CONTINUES, None].cumprod(1)
            ends = pairs[..., ENDS] / pairs[..., ENDS].sum(1, keepdims=True)
            pairs[..., CONTINUES] *= ends[:, ::-1].cumsum(1)[:, ::-1] - ends
            pairs[..., ENDS] = ends
            shares[slots] = pairs.ravel()
    return shares


def block_of(spec: Spec, positions: np.ndarray) -> np.ndarray:
    """The block that holds each position in the parameters, or -1 for a constant."""
    blocks = spec.blocks
    order = np.argsort(blocks.offset, kind="stable")
    block = order[np.searchsorted(blocks.offset[order], positions, side="right") - 1]
    within = positions - blocks.offset[block]
    return np.where((within >= 0) & (within < (blocks.rows * blocks.width)[block]), block, -1)


def _used(spec: Spec, owners: np.ndarray) -> np.ndarray:
    """The owners that some rule reads: not a weightless link's matrix, or an unused `initial`."""
    terms = spec.rules.terms[spec.parameters[spec.rules.terms[:, WEIGHT]] > 0]
    read = block_of(spec, terms[:, [WEIGHT, TABLE]].ravel())
    used = np.zeros(len(owners), bool)
    used[owners[read[read >= 0]]] = True
    return used


def _lone_links(spec: Spec, alone: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each free, untied link: its weight's position, and its blocks of weights and matrix."""
    if WEIGHTS not in spec.blocks.kind:
        return (np.zeros(0, np.int64),) * 3
    terms = spec.rules.terms[later_terms(spec)[0]]
    weights, matrix = block_of(spec, terms[:, WEIGHT]), block_of(spec, terms[:, TABLE])
    apart = (weights >= 0) & alone[weights] & alone[matrix] & (spec.blocks.site[matrix] >= 0)
    apart &= (spec.blocks.kind[weights] == WEIGHTS) & (spec.blocks.kind[matrix] == MATRIX)
    return terms[apart, WEIGHT], weights[apart], matrix[apart]


def link_columns(blocks: Blocks, rules: np.ndarray, matrices: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of each entry of these links' matrices: its position, its link and its column. And of each
    column: a number for its rule and status."""
    width, sizes = blocks.width[matrices], blocks.rows[matrices] * blocks.width[matrices]
    link = np.arange(len(matrices)).repeat(sizes)
    column = starts_of(width)[link] + places_within(sizes) % width[link]
    status = np.unique(runs(rules * width.max(initial=0), width), return_inverse=True)[1]
    return runs(blocks.offset[matrices], sizes), link, column, status


def _redundant(spec: Spec, rules: np.ndarray, matrices: np.ndarray) -> int:
    """How many directions in these links change no probability; see `ridges`."""
    if not len(matrices):
        return 0
    positions, _, column, status = link_columns(spec.blocks, rules, matrices)
    full = status[np.bincount(column, spec.parameters[positions] == 0) == 0]
    return len(full) - len(np.unique(full))


def _logits(
    spec: Spec, coded: Coded, chosen: np.ndarray, owners: np.ndarray, prior: float
) -> Logits:
    entries, block = _entries(spec, chosen, owners)
    blocks, free = spec.blocks, np.unique(block)
    # Adding to a whole row changes nothing, nor does moving an effect's common row to the bias.
    sloped = spec.rules.terms[spec.rules.terms[:, COVARIATE] >= 0, TABLE]
    effect = (blocks.source[free] >= 0) & ~np.isin(blocks.offset[free], sloped)
    count = ((blocks.rows[free] - effect) * (blocks.width[free] - 1)).sum()
    start = entries.pooled(spec.parameters) / np.bincount(entries.slots)
    count -= np.count_nonzero(start <= NEVER / 2)
    curvature = entries.pooled(_curvatures(spec, coded))
    places = effect_places(spec, coded, block, np.isin(block, free[effect]), start)
    return Logits(entries, start, int(count), curvature, places, EFFECT_PRECISION * prior)


def _curvatures(spec: Spec, coded: Coded) -> np.ndarray:
    """Like the parameters: a diagonal bound on the curvature of the expected log-likelihood.

    A softmax curves by at most 1/2, and a sum of n terms squares to at most n times their squares.
    """
    blocks, terms = spec.blocks, spec.rules.terms
    logits = np.flatnonzero(blocks.kind == LOGITS)
    summands = np.bincount(blocks.site[logits])
    sloped = terms[terms[:, COVARIATE] >= 0]
    squares = np.square(coded.covariates).sum(0)[sloped[:, COVARIATE]]
    slopes = dict(zip(sloped[:, TABLE].tolist(), squares, strict=True))
    squares = np.square(coded.covariates[coded.starts[:-1]]).sum(0)[sloped[:, COVARIATE]]
    first_slopes = dict(zip(sloped[:, TABLE].tolist(), squares, strict=True))
    seen = {
        site: np.bincount(coded.codes[:, site] + 1, minlength=spec.rules.sizes[site] + 1)
        for site in np.unique(blocks.source[logits]).tolist()
        if site >= 0
    }
    bounds = np.zeros(len(spec.parameters))
    for block in logits:
        offset, source = blocks.offset[block], blocks.source[block]
        if source < 0 or offset in slopes:
            uses = np.full(blocks.rows[block], slopes.get(offset, coded.rows))
        else:  # a hole may be any status, and a lag may read step 0 again
            uses = seen[source][1:] + seen[source][0] + blocks.lag[block] * coded.sequences
        if block in spec.opening:
            uses = np.full(len(uses), first_slopes.get(offset, coded.sequences))
        bound = uses.repeat(blocks.width[block]) * summands[blocks.site[block]] / 2
        bounds[offset : offset + len(bound)] = bound
    return bounds
