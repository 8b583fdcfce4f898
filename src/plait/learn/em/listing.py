"""A fit's free parameters as a user reads them: their labels, their values and their ranges."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from plait.kernels.layout import COVARIATE, END_READ, FIRST_READ, TABLE, WEIGHT
from plait.learn.em.durations import Lasting
from plait.learn.em.effects import Logits
from plait.learn.em.emissions import Measured
from plait.learn.em.logits import ChainLogits
from plait.learn.em.unknowns import Unknowns, Values
from plait.model import durations
from plait.model.emissions.coordinates import (
    POSITIVE,
    PROBABILITY,
    REAL,
    UP_TO_INFINITY,
    Estimate,
    Range,
)
from plait.model.rules import NEVER
from plait.model.spec import HAZARDS, INITIAL, LOGITS, MATRIX, WEIGHTS, Spec
from plait.model.stationary import survival
from plait.ragged import owners

Axis = Sequence[Any] | None
# An array of estimates, the labels of its first axis, and its site.
Listed = tuple[Estimate, Axis, int]


class Listing:
    def __init__(self, unknowns: Unknowns, values: Values) -> None:
        self._blocks = _BlockLabels(unknowns.spec)
        self.labels: list[str] = []
        self._ranges: list[Range] = []
        self.sites: list[int] = []
        for estimate, first, site in self._estimates(unknowns, values):
            axes = (first, *estimate.axes, *[None] * estimate.values.ndim)
            for at in np.argwhere(np.broadcast_to(estimate.listed, estimate.values.shape)):
                keys = [
                    _text(i if axis is None else axis[i]) for i, axis in zip(at, axes, strict=False)
                ]
                inside = ", ".join(filter(None, keys))
                self.labels.append(f"{estimate.name}[{inside}]" if inside else estimate.name)
                self._ranges.append(estimate.range)
                self.sites.append(site)
        seen: Counter[str] = Counter()
        for row, label in enumerate(self.labels):
            seen[label] += 1
            self.labels[row] += f" ({seen[label]})" * (seen[label] > 1)
        self.circular = np.array([kind.circular for kind in self._ranges], bool)

    def by_range(self) -> list[tuple[Range, np.ndarray]]:
        kinds = dict.fromkeys(self._ranges)
        return [(kind, np.array([other is kind for other in self._ranges])) for kind in kinds]

    def values(self, unknowns: Unknowns, values: Values) -> np.ndarray:
        return np.concatenate([[], *(part for _, part in self._parts(unknowns, values))])

    def coordinates(self, unknowns: Unknowns, values: Values) -> np.ndarray:
        return np.concatenate(
            [kind.coordinate(part) for kind, part in self._parts(unknowns, values)]
        )

    def _parts(self, unknowns: Unknowns, values: Values) -> Iterator[tuple[Range, np.ndarray]]:
        for estimate, *_ in self._estimates(unknowns, values):
            listed = np.broadcast_to(estimate.listed, estimate.values.shape)
            yield estimate.range, estimate.values[listed]

    def _estimates(self, unknowns: Unknowns, values: Values) -> Iterator[Listed]:
        spec, labels = unknowns.filled(values), self._blocks
        for piece, value in zip(unknowns.pieces, values, strict=True):
            if piece is unknowns.probabilities:
                yield from labels.probabilities(spec, unknowns.probabilities.listed)
            elif isinstance(piece, ChainLogits):
                yield from labels.chain_logits(piece, value)
            elif isinstance(piece, Logits):
                yield from labels.logits(spec, piece.entries.firsts)
            elif isinstance(piece, Lasting):
                yield from labels.durations(piece, value)
            elif isinstance(piece, Measured):
                channel = next(iter(piece.channels.values()))
                name = "" if len(spec.channels) == 1 else f"{_text(channel.name)}: "
                for estimate in piece.estimator.estimates(value):
                    states = spec.statuses[channel.site]
                    first = states if estimate.values.shape[:1] == (len(states),) else None
                    yield estimate._replace(name=name + estimate.name), first, channel.site


def _text(label: Any) -> str:
    return "/".join(map(_text, label)) if isinstance(label, tuple) else str(label)


class _BlockLabels:
    """Names the arrays of the rules, by what the terms that use them read."""

    def __init__(self, spec: Spec) -> None:
        self._spec, rules = spec, spec.rules
        self._rule_of = owners(rules.term_starts)
        self._term_of = {offset: term for term, offset in enumerate(rules.terms[:, TABLE].tolist())}

    def _name(self, block: int, name: str) -> str:
        spec, site = self._spec, self._spec.blocks.site[block]
        name = f"initial {name}" if block in spec.opening and name != "initial" else name
        return name if len(spec.sites) == 1 or site < 0 else f"{_text(spec.sites[site])}: {name}"

    def _parent(self, variable: int, lag: int) -> str:
        return _text(self._spec.sites[variable]) + ("" if lag == 1 else f" at lag {lag}")

    def _reads(self, term: int) -> tuple[list[tuple[int, int]], str]:
        """The sites that index the term's table, and the statuses under which it applies."""
        spec, parents, guards = self._spec, [], []
        first, end = spec.rules.terms[term, [FIRST_READ, END_READ]]
        for slot, _, guard in spec.rules.reads[first:end].tolist():
            variable, lag = spec.parents_of(self._rule_of[term])[slot].tolist()
            if guard < 0:
                parents.append((variable, lag))
            elif variable < len(spec.sites):
                allowed = np.flatnonzero(spec.rules.guards[guard:][: spec.rules.sizes[variable]])
                statuses = "|".join(_text(spec.statuses[variable][at]) for at in allowed)
                guards.append(f" if {_text(spec.sites[variable])}={statuses}")
        return parents, "".join(guards)

    def probabilities(self, spec: Spec, listed: np.ndarray) -> Iterator[Listed]:
        blocks = spec.blocks
        for block, array in enumerate(spec.arrays()):
            offset, site, kind = blocks.offset[block], blocks.site[block], blocks.kind[block]
            mask: Any = listed[offset : offset + array.size].reshape(array.shape)
            if not mask.any():
                continue
            statuses, rows = spec.statuses[site], None
            if kind == HAZARDS:
                pairs = array.reshape(-1, spec.rules.sizes[self._age(site)], 2)
                array = survival(pairs) * pairs[..., durations.ENDS]
                mask = mask.reshape(pairs.shape).any(2)
                mask[:, 1:] |= mask[:, :-1]
                name, rows = "duration", statuses if len(array) > 1 else [""]
                columns: Sequence[Any] = range(1, array.shape[1] + 1)
            elif kind == INITIAL:
                name, rows, columns = "initial", [""], statuses
            elif kind == WEIGHTS:
                name, columns = self._weights(offset, array.size)
                rows = [""]
            elif site < 0:
                name, rows, columns = "A", statuses, statuses
            else:
                parents, guards = self._reads(self._term_of[offset])
                names = ", ".join(self._parent(*parent) for parent in parents)
                name = f"{'matrix' if kind == MATRIX else 'table'}({names})"
                name = (
                    "transition" if parents == [(site, 1)] and kind != MATRIX else name
                ) + guards
                keys = product(*(spec.statuses[variable] for variable, _ in parents))
                rows, columns = [", ".join(map(_text, key)) for key in keys], statuses
            yield (
                Estimate(self._name(block, name), array, PROBABILITY, mask, (columns,)),
                rows,
                site,
            )

    def _age(self, site: int) -> int:
        return next(timer.age for timer in self._spec.timers if timer.site == site)

    def _weights(self, offset: int, size: int) -> tuple[str, list[str]]:
        parents, guards = [""] * size, ""
        places = self._spec.rules.terms[:, WEIGHT] - offset
        for term in np.flatnonzero((places >= 0) & (places < size)).tolist():
            read, guards = self._reads(term)
            parents[places[term]] = " and ".join(self._parent(*p) for p in read) or "no parent"
        return "weights" + guards, parents

    def _input(self, block: int) -> Hashable | None:
        spec = self._spec
        covariate = spec.rules.terms[self._term_of[spec.blocks.offset[block]], COVARIATE]
        return None if covariate < 0 else _text(spec.covariates[covariate][0])

    def chain_logits(self, piece: ChainLogits, value: np.ndarray) -> Iterator[Listed]:
        """Probabilities at the inputs' centres, and slopes against staying or the first state."""
        statuses, opening = self._spec.statuses[piece.site], piece.blocks[0] in self._spec.opening
        rows = [""] if opening else statuses
        shares = np.exp(piece.log_probabilities(value, np.eye(value.shape[2], 1))[..., 0])
        free = piece.possible & (piece.possible.sum(1, keepdims=True) > 1)
        name = self._name(piece.blocks[0], "initial" if opening else "transition")
        yield Estimate(name, shares, PROBABILITY, free, (statuses,)), rows, piece.site
        sources = np.arange(len(value))
        base = np.where(piece.possible[sources, sources], sources, piece.possible.argmax(1))
        free = free & (np.arange(len(statuses)) != base[:, None])
        for at, block in enumerate(piece.blocks[1:], 1):
            slopes = value[..., at] - value[sources, base, at, None]
            name = self._name(block, f"slopes({self._input(block)})")
            yield Estimate(name, slopes, REAL, free, (statuses,)), rows, piece.site

    def logits(self, spec: Spec, positions: np.ndarray) -> Iterator[Listed]:
        """Against the site's first status, and for an effect also against its parent's first."""
        blocks, arrays = spec.blocks, [array - array[:, :1] for array in spec.arrays()]
        # A row that allows one status only, as after death, is no estimate.
        varies = [(array > NEVER / 2).sum(1) > 1 for array in spec.arrays()]
        effects = {
            block
            for block in np.flatnonzero((blocks.kind == LOGITS) & (blocks.source >= 0)).tolist()
            if self._input(block) is None
        }
        for block in np.flatnonzero(np.isin(blocks.offset, positions)).tolist():
            array, source, column = arrays[block], blocks.source[block], self._input(block)
            listed = np.ones(array.shape, bool)
            listed[:, 0] = False
            parent = self._parent(source, blocks.lag[block]) if source >= 0 else None
            if block in effects:
                base = varies[block].argmax()
                name, array = f"effect({parent})", array - array[base]
                listed[base] = listed[~varies[block]] = False
            elif column is not None:
                name = f"slopes({column}{f' by {parent}' * bool(parent)})"
            else:
                name, following = "bias", block + 1
                while following in effects:
                    array = array + arrays[following][varies[following].argmax()]
                    following += 1
            site, rows = blocks.site[block], spec.statuses[source] if parent else [""]
            statuses = spec.statuses[site]
            yield Estimate(self._name(block, name), array, REAL, listed, (statuses,)), rows, site

    def durations(self, piece: Lasting, family: Any) -> Iterator[Listed]:
        block = int(np.flatnonzero(self._spec.blocks.offset == piece.offsets[0])[0])
        site = self._spec.blocks.site[block]
        rows = self._spec.statuses[site] if family.means.ndim else [""]
        numbers, name = family._numbers.T, self._name(block, "duration means")
        yield Estimate(name, numbers[0] + 1, POSITIVE, piece.learned), rows, site
        for shapes in numbers[1:]:
            name = self._name(block, "duration shapes")
            yield Estimate(name, shapes, UP_TO_INFINITY, piece.learned), rows, site
