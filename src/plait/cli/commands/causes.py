"""`plait why` and `plait chance`, of a table or a log."""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from plait.api.causes import SPONTANEOUS
from plait.api.event_model import EventModel
from plait.api.storage import model_file
from plait.cli import bars, inputs, log_inputs, outputs, terminal
from plait.cli.thresholds import horizon_steps
from plait.data.dates.lengths import duration, duration_text
from plait.data.events import Events
from plait.errors import ApproximationWarning, InputError
from plait.infer.events.triggers import ranked_incidents
from plait.io.reader.options import Options
from plait.text import counted

_SHOWN_EVENTS, _DEEPEST_INDENT = 60, 12
_LONGEST_CHAIN = 24


def _open(file: Path, data: str, output: Path | None) -> tuple[Any, Path | None]:
    target = outputs.table_target(output)
    outputs.check_targets([target], [model_file(file), data])
    return inputs.load_over_time(file), target


@contextmanager
def _answering() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught, bars.working():
        warnings.simplefilter("always", ApproximationWarning)
        yield
    if any(issubclass(warning.category, ApproximationWarning) for warning in caught):
        terminal.remark("The answer is approximate: it is estimated from random draws.")


def _table(model: Any, data: str, options: Options, entity: str | None) -> Any:
    if entity is not None:
        raise InputError("--entity is for the model of a log, and this one is of a table")
    reading = inputs.read(data, options, model)
    terminal.remark(*reading.notes)
    return reading


def why(
    file: Path,
    data: str,
    options: Options,
    entity: str | None,
    of: str | None,
    at: str | None,
    row: int | None,
    within: str | None,
    method: str,
    output: Path | None,
    as_json: bool,
) -> None:
    model, target = _open(file, data, output)
    if isinstance(model, EventModel):
        if within is not None:
            raise InputError("--in is for a panel; choose a log's event with --of, --at or --row")
        events = log_inputs.read_for(model, data, options, entity)
        _why_of_log(model, events, _chosen_row(events, of, at, row), target, as_json)
        return
    if of is None:
        raise InputError("say with --of SITE whose status to explain, and with --at when")
    reading, site = _table(model, data, options, entity), inputs.find(of, model.sites, "site")
    table = _chosen_sequence(reading, within)
    with _answering():
        chain = pd.DataFrame(_chain(model, table, site, _chosen_step(table, at, row), method))
    if target or as_json:
        outputs.deliver(chain, target, as_json)
        return
    rows = [
        (_short(link.time), f"{link.site} = {link.status}", "<-", _shares(causes))
        for _, causes in chain.groupby("depth")
        for link in causes.head(1).itertuples()
    ]
    terminal.say(*terminal.aligned(rows))


def _short(time: Any) -> Any:
    """A step such as 1/12 has no short decimal."""
    return f"{time:.10g}" if isinstance(time, float) else time


def _shares(causes: pd.DataFrame) -> str:
    shown = causes[causes.probability >= 0.005].head(5)
    return ", ".join(map("{} {:.0%}".format, shown.cause, shown.probability))


def _chosen_sequence(reading: Any, name: str | None) -> pd.DataFrame:
    if reading.sequences is None:
        if name is not None:
            raise InputError("--in names a sequence of a panel, and the table is only one")
        return reading.data
    names = list(reading.sequences)
    if name is None and len(names) > 1:
        raise InputError(f"the table is a panel: name a sequence, as in --in {names[0]}")
    return reading.data[0 if name is None else names.index(inputs.find(name, names, "sequence"))]


def _chosen_step(table: pd.DataFrame, at: str | None, row: int | None) -> int:
    if at is None:
        if row is not None and row >= len(table):
            raise InputError(f"--row is {row:,}, but the table has {counted(len(table), 'step')}")
        return len(table) - 1 if row is None else row
    with suppress(KeyError, TypeError, ValueError):
        label = at if table.index.dtype.kind == "M" else float(at)
        if len(found := np.atleast_1d(np.arange(len(table))[table.index.get_loc(label)])) == 1:
            return int(found[0])
    raise InputError(
        f"--at {at} is no one step of the table, which runs from {table.index[0]} to "
        f"{table.index[-1]}"
    )


def _chain(
    model: Any, table: pd.DataFrame, site: Hashable, step: int, method: str
) -> Iterator[dict]:
    """Each cell's causes, going back by the likeliest until that is no site."""
    codes = model._code(table).codes
    for depth in range(_LONGEST_CHAIN):
        causes = model.why(table, site, table.index[step], method).sort_values(ascending=False)
        code = codes[step, model.sites.index(site)]
        status = inputs.status_names(model, site)[code] if code >= 0 else "?"
        cell = {"depth": depth, "time": table.index[step], "site": site, "status": status}
        for cause, probability in causes.items():
            name, lag = _parent(model, cause)
            text = name if lag == 1 else f"{name} ({f'{lag} steps back' if lag else 'same step'})"
            yield cell | {"cause": text, "probability": probability}
        site, lag = _parent(model, causes.index[0])
        if site not in model.statuses or site == SPONTANEOUS or not model[site].rule.parents:
            return
        step = max(step - lag, 0)


def _parent(model: Any, cause: Any) -> tuple[Hashable, int]:
    return cause if isinstance(cause, tuple) and cause not in model.statuses else (cause, 1)


def _chosen_row(events: Events, of: str | None, at: str | None, row: int | None) -> int | None:
    """The last event that fits, or None if nothing was asked."""
    if row is not None:
        if row >= len(events):
            raise InputError(f"--row is {row:,}, but the rows run from 0 to {len(events) - 1:,}")
        return row
    if of is None and at is None:
        return None
    fits = np.ones(len(events), bool) if at is None else events.times <= events.time_of(at)
    if of is not None:
        fits &= events.site_codes == events.sites.index(inputs.find(of, events.sites, "site"))
    if not fits.any():
        raise InputError(f"the log has no such event up to {at}")
    return int(np.flatnonzero(fits & (events.times == events.times[fits].max()))[-1])


def _why_of_log(
    model: EventModel, events: Events, row: int | None, target: Path | None, as_json: bool
) -> None:
    with bars.working():
        table = model.why(events)
    roots, causes = table["root"].to_numpy(), table["cause"].to_numpy(np.int64, na_value=-1)
    if row is None:
        heads, _ = ranked_incidents(roots, events.site_codes, events.entity_codes)
        root = int(heads[0])
    else:
        root = int(roots[row])
    members = np.flatnonzero(roots == root)
    table = outputs.beside({"row": np.arange(len(table))}, dict(table.items()))
    if target or as_json:
        whole = target is not None and row is None
        outputs.deliver(table if whole else table.iloc[members], target, as_json)
        return
    path = [root if row is None else row]
    while causes[path[-1]] >= 0:
        path.append(int(causes[path[-1]]))
    lines = [("row", "time", "event", "delay", "probability")]
    for member, depth in _tree(members, causes, events.times, root, path):
        delay = events.times[member] - events.times[causes[member]]
        lines.append(
            (
                f"{member}{' *' * (member == row)}",
                events.shown(events.times[[member]])[0],
                "  " * min(depth - 1, _DEEPEST_INDENT)
                + "-> " * bool(depth)
                + events.described(member),
                duration_text(delay, events.dated) if depth else "root",
                f"{table['probability'].iloc[member]:.0%}",
            )
        )
    which = "The largest incident" if row is None else f"The incident of row {row}"
    terminal.say(
        f"{which} has {counted(len(members), 'event')}, and began with {events.described(root)}.",
        "",
        *terminal.aligned(lines),
    )
    if rest := len(members) - len(lines) + 1:
        terminal.say(f"and {rest:,} more, which --json or -o FILE lists")


def _tree(
    members: np.ndarray, causes: np.ndarray, times: np.ndarray, root: int, path: list[int]
) -> Iterator[tuple[int, int]]:
    """An incident's first events and the end of `path`, each below its trigger, with its depth."""
    members = members[np.argsort(times[members], stable=True)].tolist()
    shown = {*members[: _SHOWN_EVENTS // (1 + (len(path) > 1))], *path[: _SHOWN_EVENTS // 2], root}
    children: dict[int, list[int]] = {}
    for member in reversed(members):
        children.setdefault(causes[member], []).append(member)
    stack = [(root, 0)]
    while stack:
        member, depth = stack.pop()
        if member in shown:
            yield member, depth
        stack += [(child, depth + 1) for child in children.get(member, ())]


def chance(
    file: Path,
    data: str,
    options: Options,
    entity: str | None,
    of: str,
    horizon: str | None,
    at: str | None,
    force: list[str] | None,
    method: str,
    output: Path | None,
    as_json: bool,
) -> None:
    model, target = _open(file, data, output)
    if isinstance(model, EventModel):
        if force:
            raise InputError("--force is for the model of a table")
        events = log_inputs.read_for(model, data, options, entity)
        within = model._horizon() if horizon is None else duration(horizon, events.dated, "horizon")
        terminal.remark(f"The chance of {of} within {duration_text(within, events.dated)}:")
        with bars.working():
            probabilities = model.chance_by(
                events, inputs.find(of, model.sites, "site"), within, at
            )
        probabilities = probabilities.sort_values(ascending=False, kind="stable")
        table = pd.DataFrame(
            {"entity": probabilities.index, "probability": probabilities.to_numpy()}
        )
        outputs.deliver(table, target, as_json, within=within)
        return
    if at is not None:
        raise InputError("--at is for the model of a log; give a table that ends at that time")
    ((site, status),) = inputs.assignments([of], model, "--of").items()
    reading, steps = _table(model, data, options, entity), horizon_steps(horizon)
    forced = inputs.assignments(force, model, "--force")
    with _answering():
        result = model.chance_by(reading.data, site, status, steps, method, force=forced)
    labels, parts = {}, [result] if reading.sequences is None else result
    if reading.sequences is not None:
        labels[str(reading.roles.sequence)] = np.repeat(reading.sequences, steps)
    labels[reading.time_name] = reading.grid.after(steps)
    table = outputs.beside(labels, {"probability": np.concatenate(parts)})
    outputs.deliver(table, target, as_json, exact=parts[0].attrs["exact"])
