"""All that an online filter remembers, and its form as plain data."""

import hashlib
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from plait.data.rows import EarlierRows
from plait.errors import InputError
from plait.files import write_atomically
from plait.infer.approximate.clusters import Cluster, are_sound
from plait.infer.approximate.fans import as_saved, from_saved
from plait.infer.approximate.job import beside_logistic
from plait.infer.approximate.net import tables_of
from plait.infer.online import crowd, recent, stream
from plait.infer.online.barren import Barren
from plait.infer.online.lagged import Lagged
from plait.infer.online.messages import NO_FRONTIER, Frontier, state_count
from plait.infer.online.stream import Rings
from plait.model.spec import Spec
from plait.plan import structure
from plait.plan.structure import reach


class FilterState(NamedTuple):
    steps: int
    log_likelihood: float
    codes: np.ndarray  # the last rows, as many as the longest lag, and more with rings
    frontier: Frontier  # about as many of those rows as the longest lag
    rings: Rings | None = None  # for the variables that are approximated
    exact: bool = True  # every step so far was
    context: EarlierRows = EarlierRows()
    last_rows: recent.Recent | None = None  # that features read
    lagged: Lagged = ()
    barren: Barren | None = None

    @property
    def outside(self) -> np.ndarray:
        """A mask of the variables that the frontier leaves out."""
        mask = np.zeros(self.codes.shape[1], bool)
        for part in (self.rings, self.barren):
            mask |= part.variables if part else False
        return mask

    def after(self, log: float, codes: np.ndarray, frontier: Frontier) -> "FilterState":
        steps, total = self.steps + 1, self.log_likelihood + log
        return self._replace(steps=steps, log_likelihood=total, codes=codes, frontier=frontier)


Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _PlainRings(msgspec.Struct):
    frozen: Annotated[int, msgspec.Meta(ge=0)]
    arrays: list[list[float | None]]  # flattened
    variables: list[Index] | None = None  # version 1 approximated them all
    clusters: list[tuple[list[Index], list[Index]]] = []
    crowd: str | None = None


class _PlainBarren(msgspec.Struct):
    variables: list[Index]
    given: list[Index]
    expected: list[Annotated[float, msgspec.Meta(ge=0, le=1.001)]]  # flattened


class _Plain(msgspec.Struct):
    version: Literal[1, 2]
    model: str
    steps: Annotated[int, msgspec.Meta(ge=0)]
    log_likelihood: float
    codes: list[list[Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]]]
    cells: list[list[int]]
    logs: list[float | None]  # None is the log of zero
    rings: _PlainRings | None
    exact: bool
    context: EarlierRows = EarlierRows()
    barren: _PlainBarren | None = None
    last_rows: recent.PlainRecent | None = None
    lagged: Lagged = ()


def start(spec: Spec) -> FilterState:
    return FilterState(0, 0.0, np.empty((0, spec.variables), np.int32), NO_FRONTIER)


def _fingerprint(spec: Spec) -> str:
    """Of the structure alone, so a state carries over to a refitted model."""
    arrays = (spec.rules.sizes, spec.rules.parent_starts, spec.rules.parents)
    parts = [repr((spec.sites, spec.statuses)).encode(), *(array.tobytes() for array in arrays)]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def to_plain(spec: Spec, state: FilterState) -> dict[str, Any]:
    cells = [list(tied) for tied in state.frontier.cells]
    plain = _Plain(
        2, _fingerprint(spec), state.steps, state.log_likelihood, state.codes.tolist(), cells,
        _listed(state.frontier.logs), None, state.exact, state.context,
    )  # fmt: skip
    plain.last_rows = state.last_rows and recent.to_plain(state.last_rows)
    if rings := state.rings:
        clusters = [(list(c.members), list(c.depths)) for c in rings.compound.clusters]
        arrays, variables = list(map(_listed, _arrays(rings))), np.flatnonzero(rings.variables)
        plain.rings = _PlainRings(rings.frozen, arrays, variables.tolist(), clusters)
        plain.rings.crowd = None if rings.crowd is None else crowd.to_text(rings.crowd)
    if barren := state.barren:
        variables, expected = np.flatnonzero(barren.variables), barren.expected.ravel()
        plain.barren = _PlainBarren(variables.tolist(), list(barren.given), expected.tolist())
    plain.lagged = state.lagged
    return msgspec.to_builtins(plain)


def _listed(array: np.ndarray) -> list[float | None]:
    return [number if number > -np.inf else None for number in array.ravel().tolist()]


def _unlisted(numbers: list[float | None]) -> np.ndarray:
    return np.array([-np.inf if number is None else number for number in numbers])


def _arrays(rings: Rings) -> list[np.ndarray]:
    arrays = [rings.covariates, rings.soft, *rings.beliefs, *rings.swarms]
    if rings.swarms:
        arrays[-1] = as_saved(tables_of(rings.compound.spec).fans, arrays[-1])
    return arrays


def write(spec: Spec, state: FilterState, path: str | os.PathLike[str]) -> None:
    write_atomically(path, msgspec.json.encode(to_plain(spec, state)))


def read(spec: Spec, source: Any) -> FilterState:
    """From plain data or the file that holds it, checked so that no kernel is misled."""
    try:
        if isinstance(source, Mapping):
            plain = msgspec.convert(source, _Plain)
        else:
            plain = msgspec.json.decode(Path(source).read_bytes(), type=_Plain)
    except (OSError, TypeError, msgspec.MsgspecError) as error:
        raise InputError(f"state is not a saved online filter: {error}") from error
    if plain.model != _fingerprint(spec):
        raise InputError("state was saved from a model with other sites, statuses or links")
    rows = min(plain.steps, max(spec.longest_lag, 1))
    if plain.rings is not None:
        rows = max(rows, min(len(plain.codes), plain.steps, stream.rows_kept(spec)))
    if [len(row) for row in plain.codes] != [spec.variables] * rows:
        raise InputError("state is damaged: its rows do not fit the model")
    codes = np.array(plain.codes, np.int32).reshape(rows, spec.variables)
    frontier = Frontier(tuple(map(tuple, plain.cells)), _unlisted(plain.logs))
    rings = _read_rings(spec, rows, plain.rings) if plain.rings else None
    last_rows = recent.from_plain(spec, plain.last_rows) if plain.last_rows else None
    read_rows = codes[-max(spec.longest_lag, 1) :]
    barren = _read_barren(spec, len(read_rows), frontier, plain.barren) if plain.barren else None
    totals = plain.steps, plain.log_likelihood
    state = FilterState(
        *totals, codes, frontier, rings, plain.exact, plain.context, last_rows, plain.lagged, barren
    )
    if not (
        (codes < spec.rules.sizes).all()
        and (codes[:, len(spec.sites) :] < 0).all()
        and (bool(rings), bool(barren)) == (bool(plain.rings), bool(plain.barren))
        and _is_sound(spec, (read_rows < 0) & ~state.outside, frontier)
        and math.isfinite(plain.log_likelihood)
    ):
        raise InputError("state is damaged: its messages do not fit its rows")
    return state


def _read_barren(spec: Spec, rows: int, frontier: Frontier, plain: _PlainBarren) -> Barren | None:
    """None if it does not fit the model."""
    linear, (source, target, _) = (
        structure.linear(spec, structure.site_mask(spec)),
        structure.links(spec),
    )
    variables, listed = np.isin(np.arange(spec.variables), plain.variables), sum(frontier.cells, ())
    shape = state_count(spec, plain.given), rows, int(spec.columns[-1])
    if (
        linear[variables].all()
        and variables[target[variables[source]]].all()
        and plain.given == sorted(set(plain.given).intersection(listed))
        and len(plain.expected) == math.prod(shape)
    ):
        return Barren(variables, tuple(plain.given), np.reshape(plain.expected, shape))
    return None


def _read_rings(spec: Spec, rows: int, plain: _PlainRings) -> Rings | None:
    """None if they do not fit the model."""
    clusters = tuple(Cluster(tuple(members), tuple(depths)) for members, depths in plain.clusters)
    if not are_sound(spec, clusters, stream.CLUSTER_ENTRIES):
        return None
    every = np.arange(spec.variables)
    variables = np.isin(every, every if plain.variables is None else plain.variables)
    rings = stream.blank_rings(spec, clusters, rows)._replace(
        frozen=plain.frozen, variables=variables
    )
    if plain.crowd is not None:
        remembered = min(rows, max(spec.longest_lag, 1))
        rings = rings._replace(crowd=crowd.from_text(spec, remembered, plain.crowd))
        if rings.crowd is None:
            return None
    spec = rings.compound.spec
    if rings.swarms and plain.arrays[1:]:  # it keeps its own number of particles, and a spare
        places = max(len(plain.arrays[-2]) // rings.swarms[-2][:, 0].size, 2)
        swarms = (np.zeros((len(a), places, *a.shape[2:]), a.dtype) for a in rings.swarms)
        rings = rings._replace(swarms=tuple(swarms))
    arrays, given = _arrays(rings), list(map(_unlisted, plain.arrays))
    if plain.frozen > rows or [array.size for array in arrays] != list(map(len, given)):
        return None
    for array, numbers in zip(arrays, given, strict=True):
        numbers = numbers.reshape(array.shape)
        sound = numbers < np.inf if array is rings.soft else np.isfinite(numbers)
        if array.dtype.kind == "i":  # the particles' statuses, and the spare's
            sound = (numbers >= -1) & (numbers < spec.rules.sizes)
            sound[:, :-1] &= (numbers[:, :-1] >= 0) | ~(beside_logistic(spec) & variables)
        if not sound.all():
            return None
        array[:] = numbers
    if rings.swarms:
        rings.swarms[-1][:] = from_saved(tables_of(spec).fans, arrays[-1])
    return rings


def _is_sound(spec: Spec, hidden: np.ndarray, frontier: Frontier) -> bool:
    listed = [cell for cells in frontier.cells for cell in cells]
    needed = hidden & (np.arange(len(hidden))[:, None] + reach(spec) >= len(hidden))
    sizes = spec.rules.sizes.tolist()
    return (
        len(set(listed)) == len(listed)
        and {*np.flatnonzero(needed)} <= set(listed) <= {*np.flatnonzero(hidden)}
        and all(cells and list(cells) == sorted(cells) for cells in frontier.cells)
        and len(frontier.logs)
        == sum(math.prod(sizes[cell % len(sizes)] for cell in cells) for cells in frontier.cells)
        and bool((frontier.logs <= 1e-9).all())
    )
