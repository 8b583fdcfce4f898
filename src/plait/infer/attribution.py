"""Which parent decided the status of one cell.

The part of a status's probability that would be there whatever the parents' statuses is
spontaneous, and the parents share the rest. docs/methods/causes.md has the formulas.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from math import comb, prod

import numpy as np
from scipy.special import logsumexp

from plait.data.coded import Coded
from plait.errors import ImpossibleError, TooLargeError
from plait.infer.probes import Source, posterior_draws, probe_marginals
from plait.kernels import layout
from plait.model.history import Profile
from plait.model.offsets import Offsets, offsets_at
from plait.model.spec import Spec
from plait.plan.verbs import Verb

_MAX_ENTRIES = 2**22  # of the table over the hidden cells that a rule reads
_MAX_TABLE_PARENTS = 14  # the Shapley value looks at every subset of them
_DRAWS = 2000

CALENDAR = "calendar"


@dataclass(frozen=True)
class WholeColumn:
    """A cause that is a whole column of the table, and not one cell of it."""

    name: Hashable


Cause = Source | WholeColumn
# For each cause, `(cases, alternatives, statuses)`: how each alternative would change the logits.
Effects = dict[Cause, np.ndarray]


def attribution(
    spec: Spec, coded: Coded, site: int, row: int, method: str
) -> tuple[dict[Cause, float], float, bool]:
    """Each cause's probability given one sequence, that of none, and whether they are exact."""
    rule = 2 * site + (row > 0)
    parents = [(variable, lag) for variable, lag in spec.parents_of(rule).tolist()]
    # A lag past the first step reads that step.
    cells = [(variable, min(lag, row)) for variable, lag in [*parents, (site, 0)]]
    known = np.array([coded.codes[row - lag, variable] for variable, lag in cells])
    hidden = list(dict.fromkeys(cell for cell, code in zip(cells, known, strict=True) if code < 0))
    sizes = [int(spec.rules.sizes[variable]) for variable, _ in hidden]

    def shares(statuses: np.ndarray) -> tuple[list[Cause], np.ndarray]:
        """For rows of the hidden cells' statuses."""
        cases = np.tile(known, (len(statuses), 1))
        cases[:, known < 0] = statuses[:, [hidden.index(cell) for cell in cells if cell in hidden]]
        if spec.has_logits(rule):
            logits, effects = _logits(spec, rule, parents, cases, coded.covariates[row])
            if row and (features := _features_of(spec, site)):
                effects = _column_effects(spec, coded, row, features, effects, len(cases))
            return list(effects), _odds_shares(logits, list(effects.values()), cases[:, -1])
        return [*parents], _mixture_shares(spec, rule, cases)

    result = None
    if not hidden:
        causes, (result,) = shares(np.zeros((1, 0), np.int64))
        if not result.any():
            name, status = spec.sites[site], spec.statuses[site][known[-1]]
            raise ImpossibleError(f"the model gives {status!r} no chance at step {row} of {name!r}")
    elif prod(sizes) * len(cells) <= _MAX_ENTRIES:
        causes, table = shares(np.indices(sizes).reshape(len(sizes), -1).T)
        table[~table.any(1), -1] = 1  # cases that cannot occur
        table = table.reshape(*sizes, -1)
        found = probe_marginals(spec, coded, hidden, table, np.array([row]), Verb.SMOOTH, method)
        result = None if found is None else found[0]
    elif method == "exact":
        raise TooLargeError(
            f"the rule of {spec.sites[site]!r} reads {len(hidden)} hidden cells at this step, "
            'too many for an exact answer; method="auto" samples them'
        )
    exact = result is not None
    if result is None:
        back = max(lag for _, lag in hidden)
        run = np.array([row - back]), np.array([row + 1])
        paths = posterior_draws(spec, coded, *run, _DRAWS, method)
        causes, table = shares(np.stack([paths[:, back - lag, v] for v, lag in hidden], 1))
        result = table.sum(0) / table.sum()
    return dict(zip(causes, result[:-1].tolist(), strict=True)), float(result[-1]), exact


def _mixture_shares(spec: Spec, rule: int, cases: np.ndarray) -> np.ndarray:
    """`cases` has the status of each parent and then the site's. The last share is spontaneous."""
    rules, theta = spec.rules, spec.parameters
    sizes, shares = rules.sizes[spec.parents_of(rule)[:, layout.VARIABLE]], np.zeros(cases.shape)
    for weight, table, first, end, _ in spec.terms_of(rule).tolist():
        weights, strides = np.full(len(cases), theta[weight]), dict[int, int]()
        for slot, stride, guard in rules.reads[first:end].tolist():
            if guard >= 0:
                weights *= rules.guards[guard + cases[:, slot]]
            if stride:
                strides[slot] = strides.get(slot, 0) + stride
        slots = list(strides)
        if len(slots) > _MAX_TABLE_PARENTS:
            raise TooLargeError(f"`why` takes a table of at most {_MAX_TABLE_PARENTS} parents")
        grid = np.indices([*sizes[slots], rules.sizes[rule // 2]], sparse=True)
        places = table + sum(axis * s for axis, s in zip(grid, [*strides.values(), 1], strict=True))
        columns = [*slots, -1]
        shares[:, columns] += weights[:, None] * _shapley(theta[places], cases[:, columns])
    totals = shares.sum(1, keepdims=True)
    return np.divide(shares, totals, out=np.zeros(shares.shape), where=totals > 0)


def _shapley(table: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """Shapley values of the probability that parents guarantee, and then what needs none."""
    count, values = table.ndim - 1, np.zeros(cases.shape)

    def visit(least: np.ndarray, free: list[int]) -> None:
        """`least` is the table's minimum over the `free` parents."""
        guaranteed, held = np.broadcast_to(least, table.shape)[tuple(cases.T)], count - len(free)
        for parent in range(count):
            if parent in free:
                values[:, parent] -= guaranteed / (count * comb(count - 1, held))
            else:
                values[:, parent] += guaranteed / (count * comb(count - 1, held - 1))
        if not held:
            values[:, -1] = guaranteed
        for parent in range(free[-1] + 1 if free else 0, count):
            visit(least.min(parent, keepdims=True), [*free, parent])

    visit(table, [])
    return values.clip(0)


def _logits(
    spec: Spec, rule: int, parents: list[Source], cases: np.ndarray, covariates: np.ndarray
) -> tuple[np.ndarray, Effects]:
    """Each case's logits. A parent's alternatives are its statuses; a number's, its centre."""
    rules, theta, size = spec.rules, spec.parameters, spec.rules.sizes[rule // 2]
    logits, effects = np.zeros((len(cases), size)), Effects()
    for weight, table, first, end, covariate in spec.terms_of(rule).tolist():
        reads = rules.reads[first:end].tolist()
        places = table + np.arange(size) + sum(cases[:, [slot]] * by for slot, by, _ in reads)
        scale = theta[weight] * (covariates[covariate] if covariate >= 0 else 1)
        logits += (term := np.broadcast_to(scale * theta[places], logits.shape))
        for slot, stride, _ in reads:
            others = np.arange(rules.sizes[parents[slot][0]]) - cases[:, [slot]]
            change = scale * theta[places[:, None] + (others * stride)[..., None]] - term[:, None]
            effects[parents[slot]] = effects.get(parents[slot], 0) + change
        if 0 <= covariate < len(spec.covariates):
            column = WholeColumn(spec.covariates[covariate][0])
            effects[column] = effects.get(column, 0) - term[:, None]
    return logits, effects


def _features_of(spec: Spec, site: int) -> Offsets | None:
    return next((f for f in spec.offsets if f.profiles[f.site].name == spec.sites[site]), None)


def _column_effects(
    spec: Spec, coded: Coded, row: int, features: Offsets, effects: Effects, cases: int
) -> Effects:
    """For a rule with features: what if a column's last cells had each status, or no date?

    A column's status, its numbers and its memories partly cancel, so they count only together.
    """
    first = max(row - features.reach, 0)
    seen = coded.take(slice(first, row + 1), np.array([0, row + 1 - first]))
    lags = max([spec.longest_lag, 1, *(getattr(f, "lag", 0) for f in features.features)])
    worlds = {
        WholeColumn(p.name): list(_held(spec, seen, p, lags)) for p in features.profiles.values()
    }
    if seen.times is not None and any(feature.dated for feature in features.features):
        worlds[WholeColumn(CALENDAR)] = [replace(seen, times=None)]

    def logits(table: Coded) -> np.ndarray:
        return offsets_at([features], spec.positions, table)[-1]

    actual = logits(seen)
    merged: Effects = {
        column: np.tile([logits(table) - actual for table in tables], (cases, 1, 1))
        for column, tables in worlds.items()
    }
    for cause, changes in effects.items():
        column = cause if isinstance(cause, WholeColumn) else WholeColumn(spec.sites[cause[0]])
        merged[column] = merged.get(column, 0) + changes
    return merged


def _held(spec: Spec, table: Coded, profile: Profile, lags: int) -> Iterator[Coded]:
    """The table with a column's last known cells at each status's mean, or an input's mean."""
    name, scale, site = profile.name, profile.scale, spec.positions.get(profile.name)
    recent = np.arange(table.rows) >= table.rows - 1 - lags
    for status in range(max(len(profile.shares), 1)):
        codes, numbers = table.codes.copy(), dict(table.numbers)
        if site is not None:
            codes[recent & (codes[:, site] >= 0), site] = status
        if scale is not None and name in numbers:
            usual = scale.centre if site is None else scale.means[status]
            numbers[name] = np.where(recent & ~np.isnan(numbers[name]), usual, numbers[name])
        yield replace(table, codes=codes, numbers=numbers)


def _odds_shares(logits: np.ndarray, effects: list[np.ndarray], statuses: np.ndarray) -> np.ndarray:
    """Each cause is put at its least favourable alternative, and credited by the odds lost."""
    cases, is_status = np.arange(len(logits)), statuses[:, None] == np.arange(logits.shape[1])

    def log_odds(changes: np.ndarray) -> np.ndarray:
        changed = logits[:, None] + changes
        rivals = np.where(is_status[:, None], -1e300, changed)
        return changed[cases, :, statuses] - logsumexp(rivals, 2)

    worst = np.zeros((len(logits), 1, logits.shape[1]))
    actual, gains = log_odds(worst), np.zeros((len(logits), len(effects)))
    for column, changes in enumerate(effects):
        losses = actual - log_odds(changes)
        gains[:, column] = losses.max(1).clip(0)
        worst[:, 0] += changes[cases, losses.argmax(1)] * (gains[:, [column]] > 0)
    spontaneous = np.exp((np.logaddexp(0, -actual) - np.logaddexp(0, -log_odds(worst))).clip(max=0))
    totals = gains.sum(1, keepdims=True)
    credits = np.divide(gains, totals, out=np.zeros(gains.shape), where=totals > 0)
    return np.hstack([credits * (1 - spontaneous), spontaneous])
