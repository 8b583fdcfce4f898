"""Steps at which the sites are shut together: all "off", or all 0.

They would make every pair move as one, and so hide the links at the other steps. Sites that
influence each other agree for long stretches too, but they get there one at a time.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from plait.data.coded import Coded
from plait.learn import settings
from plait.learn.regression.repeats import row_patterns
from plait.ragged import places_within


class _Rest(NamedTuple):
    """A value for each of some sites, which they may all take when they are shut."""

    name: str  # as it reads after "the sites are"
    sites: np.ndarray
    shown: np.ndarray  # (sites, rows)


def shutdowns(table: Coded) -> tuple[np.ndarray, list[str]]:
    """A `(sites, rows)` mask of the cells in a shutdown, and a name for each kind."""
    schema, codes = table.schema, np.ascontiguousarray(table.codes.T)
    sites = np.flatnonzero(~schema.is_input & ~schema.is_trait)
    known, follows = codes >= 0, places_within(np.diff(table.starts)) > 0
    cells, names = np.zeros_like(known), []
    for candidate in _rests(table, sites) if len(sites) > 1 else ():
        if (rest := _of_members(candidate, known[candidate.sites])) is None:
            continue
        rows = _shut_rows(rest.shown, known[rest.sites], follows)
        fresh = rest.shown & rows & ~cells[rest.sites]
        if 2 * fresh.sum() <= (rest.shown & rows).sum():  # none, or found under another name
            continue
        if not _is_foretold(codes[sites], rows, follows):
            cells[rest.sites] |= rest.shown & rows
            names.append(f"steps at which {_who(rest, rows, known, len(sites))} are {rest.name}")
    # Sites that nearly always agree share all their statuses so.
    shut = cells.any(1)
    if cells.sum() > settings.SHUTDOWN_SHARE * known[shut].sum():
        return np.zeros_like(known), []
    return cells, names


def _who(rest: _Rest, rows: np.ndarray, known: np.ndarray, sites: int) -> str:
    late = (known[rest.sites] & ~rest.shown)[:, rows].any()
    if len(rest.sites) == sites:
        return "nearly all sites" if late else "all sites"
    return f"{'up to ' * bool(late)}{len(rest.sites)} sites"


def _rests(table: Coded, sites: np.ndarray) -> Iterator[_Rest]:
    """Each status that sites share, the number 0, a row that dominates, and a low idle level."""
    schema, codes = table.schema, np.ascontiguousarray(table.codes.T[sites])
    values, is_cut = codes.astype(np.float64), np.isin(sites, list(schema.cuts))
    holders: dict[Hashable, dict[int, int]] = {0: {}}
    for at, site in enumerate(sites.tolist()):
        if is_cut[at] and schema.sites[site] in table.numbers:
            values[at], holders[0][at] = table.numbers[schema.sites[site]], 0
            continue
        for code, status in enumerate(schema.statuses[site]):
            holders.setdefault(status, {})[at] = code
    for status, held in holders.items():
        if len(held) > 1:
            shown = values[list(held)] == np.array(list(held.values()))[:, None]
            yield _Rest(repr(status), sites[list(held)], shown)
    examples, kinds = row_patterns(np.nan_to_num(values))
    counts = np.bincount(kinds, (codes >= 0).all(0))
    second, first = np.sort(np.r_[0, counts])[-2:]
    if first >= max(settings.FEWEST_ROWS, settings.SHUTDOWN_EXCESS * second):
        yield _Rest(
            "in their commonest pattern", sites, values == values[:, examples[[counts.argmax()]]]
        )
    idle = {at: low for at in np.flatnonzero(is_cut) if (low := _idling(values[at])) is not None}
    if len(idle) > 1:
        yield _Rest("near their lowest", sites[list(idle)], np.array(list(idle.values())))


def _idling(numbers: np.ndarray) -> np.ndarray | None:
    """A mask of a narrow band in the lowest quarter of the range, far below the other numbers."""
    bound = 0.75 * np.fmin.reduce(numbers) + 0.25 * np.fmax.reduce(numbers)
    low, high = numbers[numbers <= bound], numbers[numbers > bound]
    if min(len(low), len(high)) < settings.FEWEST_ROWS:
        return None
    spread, ratio = high.std(), settings.IDLE_RATIO
    apart = ratio * low.std() < spread < (high.mean() - low.mean()) / ratio
    return numbers <= bound if apart else None


def _of_members(rest: _Rest, known: np.ndarray) -> _Rest | None:
    """Without the sites that take no part. None unless half of them do."""
    has = np.count_nonzero(rest.shown, 1) >= settings.FEWEST_ROWS
    shown, running = rest.shown[has], known[has] & ~rest.shown[has]
    count = running.sum(0, np.int32)
    if np.count_nonzero(count <= 1) < settings.FEWEST_ROWS:
        return None
    odds = [
        (np.count_nonzero(shown & others, 1) + 0.5) / (np.count_nonzero(running & others, 1) + 0.5)
        for others in (count == running, count > running)  # all the others at rest, or not
    ]
    members = odds[0] > settings.SHUTDOWN_ODDS * odds[1]
    if members.sum() < max(2, len(shown) / 2):
        return None
    return _Rest(rest.name, rest.sites[has][members], shown[members])


def _shut_rows(shown: np.ndarray, known: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """A mask of the runs at rest that the sites' own chains cannot have made, if abrupt."""
    running = (known & ~shown).sum(0)
    read = known.sum(0) >= max(2, np.median(known.sum(0)) / 2)
    counts = np.bincount(running[read], minlength=len(shown) + 3)
    shares = running / np.maximum(known.sum(0), 1)
    for late in sorted({len(shown) // settings.SITES_PER_LATE, 0}, reverse=True):
        rows = (running <= late) & (shown.sum(0) > 1 + 2 * late)
        ordinary, exclusive = read & ~rows, _is_exclusive(shown, known, rows)
        near = counts[: late + 1].sum(), counts[late + 1], counts[late + 2]
        if not ordinary.any() or not (exclusive or _stands_out(*near, len(shown))):
            continue
        rows = _unlikely_runs(shown, known, rows, follows)
        runs, before = _runs(rows, follows), shares[_before(rows, follows) & ordinary]
        # Sequences that begin at rest, and are slow to leave it, were never shut.
        entered = 2 * np.isin(runs, runs[rows & ~follows]).sum() < rows.sum()
        abrupt = before.sum() >= settings.ABRUPT * shares[ordinary].mean() * len(before)
        if abrupt and (entered or exclusive):
            return rows
    return np.zeros_like(follows)


def _stands_out(resting: int, one_more: int, two_more: int, sites: int) -> bool:
    """Whether rows at rest are a mode of their own, beside those in which one or two more run.

    A common cause, such as the weather, makes the nearly resting rows common too.
    """
    # What independent sites would give, by Chao's estimate.
    usual = (1 - 1 / sites) * one_more**2 / (2 * two_more + 1)
    excess = resting > settings.SHUTDOWN_EXCESS * usual + settings.FEWEST_ROWS
    return sites > 2 and two_more > one_more and excess


def _is_exclusive(shown: np.ndarray, known: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the sites are hardly ever at rest outside those rows."""
    outside = np.count_nonzero(shown & ~rows)
    whole = min(np.count_nonzero(shown), np.count_nonzero(known & ~rows))
    return bool(outside < (1 - settings.SHUTDOWN_SHARE) * whole)


def _unlikely_runs(
    shown: np.ndarray, known: np.ndarray, rows: np.ndarray, follows: np.ndarray
) -> np.ndarray:
    """To drop a run that came by itself would select on the outcome, which makes links."""
    last = np.where(np.roll(known, 1, 1) & follows, np.roll(shown, 1, 1), 2)
    logs = np.zeros(len(rows))
    for at_rest, seen, state in zip(shown, known & ~rows, last, strict=True):
        seen &= ~np.roll(rows, 1)
        hits, total = (np.bincount(state[kept], minlength=3) for kept in (seen & at_rest, seen))
        share = (hits.sum() + 0.5) / (total.sum() + 1)
        logs += at_rest * np.log((hits + share) / (total + 1))[state]
    runs = _runs(rows, follows)
    chances = np.exp(np.bincount(runs, logs))
    return rows & (chances[runs] < settings.SHUTDOWN_CHANCE / np.sqrt(len(rows)))


def _runs(rows: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """A number for each row, which those of one run share."""
    return np.cumsum(~(rows & np.roll(rows, 1) & follows))


def _before(rows: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """A mask of the last row before each run."""
    return np.roll(rows & follows, -1) & ~rows


def _is_foretold(codes: np.ndarray, rows: np.ndarray, follows: np.ndarray) -> bool:
    """Whether one site's status announces the runs, as the mains would. That is influence."""
    for before, usual in zip(codes[:, _before(rows, follows)], codes[:, ~rows], strict=True):
        if len(before := before[before >= 0]) >= settings.FEWEST_ROWS:
            shares = np.bincount(before) / len(before)
            share = np.mean(usual[usual >= 0] == shares.argmax())
            if shares.max() > max(0.5, settings.HERALD * share):
                return True
    return False
