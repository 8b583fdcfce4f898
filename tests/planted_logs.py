"""Logs with known links and causes, drawn an event at a time, and nuisances that hold no link."""

import numpy as np
import pandas as pd

import plait

DAY = 86_400
# (source, target, chance, mean delay, on a neighbour)
LINKS = [
    (0, 1, 0.5, 3, False),
    (0, 2, 0.3, 300, False),
    (1, 3, 0.4, 30, True),
    (2, 3, 0.3, 5, False),
    (3, 4, 0.4, 3600, False),
]


def ring(devices):
    return [(device, (device + 1) % devices) for device in range(devices)]


def quiet(rng, count=3000, kinds=6, devices=20, span=30 * DAY):
    sizes = {"time": span, "alarm": kinds, "device": devices}
    return pd.DataFrame({name: rng.integers(size, size=count) for name, size in sizes.items()})


def planted(seed, links=LINKS, count=6000, kinds=6, devices=20, delay=None):
    """The log in order of time, and the row that triggered each row or -1. Days are busier."""
    rng = np.random.default_rng(seed)
    delay = delay or (lambda rng, mean: rng.geometric(1 / mean))
    first = quiet(rng, 2 * count, kinds, devices)
    first = first[rng.random(len(first)) < 0.5 - 0.4 * np.cos(2 * np.pi * first.time / DAY)]
    rows = [(*row, -1) for row in first.to_numpy().tolist()]
    children = [[link for link in links if link[0] == kind] for kind in range(kinds)]
    for row, (time, alarm, device, _) in enumerate(rows):  # grows as it is read
        for _, target, chance, mean, neighbour in children[alarm]:
            if rng.random() < chance:
                place = (device + neighbour * (1 if rng.random() < 0.5 else -1)) % devices
                rows.append((time + delay(rng, mean), target, place, row))
    log = pd.DataFrame(rows, columns=[*first, "cause"]).sort_values("time", kind="stable")
    causes = np.append(np.argsort(log.index), -1)[log.pop("cause")]
    return log.reset_index(drop=True), causes


def fitted(log, devices=20, **options):
    events = plait.read_events(log, time="time", site="alarm", entity="device")
    return plait.fit(events, topology=ring(devices), **options)


def pairs(links):
    return set(zip(links.source, links.target, strict=True))


def _busy(rng, count, span):
    return quiet(rng, count, span=span).eval("time = time + 9 * 86400")


def scheduled(rng, alarm, start, spread, period=DAY, chance=0.8):
    """An alarm that comes soon after `start` in each period, on each device by some chance."""
    slots, devices = np.nonzero(rng.random((30 * DAY // period, 20)) < chance)
    times = slots * period + start + rng.integers(spread, size=len(slots))
    return pd.DataFrame({"time": times, "alarm": alarm, "device": devices})


def _two_kinds(rng, when):
    """Two of the six kinds come only `when(device, hour)`."""
    log = quiet(rng, 12_000)
    return log[(log.alarm > 1) | when(log.device, log.time // 3600)]


def _drifting_poll(rng):
    log, polls = quiet(rng, 9000), rng.integers(280, 320, size=9000).cumsum()
    return log.assign(time=polls[polls.searchsorted(log.time)] + 2 * log.alarm)


NUISANCES = {
    "drifting poll": _drifting_poll,
    "nightly jobs": lambda rng: pd.concat(
        [quiet(rng), scheduled(rng, 0, 7200, 30), scheduled(rng, 1, 7500, 30)]
    ),
    "hourly jobs": lambda rng: pd.concat(
        [quiet(rng), *(scheduled(rng, kind, 60 * kind, 10, 3600, 0.1) for kind in (0, 1))]
    ),
    "polled in turn": lambda rng: quiet(rng, 9000).eval(
        "time = time - time % 300 + 13 * device + alarm"
    ),
    "two kinds on weekdays": lambda rng: _two_kinds(rng, lambda _, hour: hour // 24 % 7 < 5),
    "two kinds by local time": lambda rng: _two_kinds(rng, lambda at, hour: (hour + at) % 24 < 8),
    "two kinds added late": lambda rng: _two_kinds(rng, lambda _, hour: hour > 480),
    "two kinds on bad days": lambda rng: _two_kinds(
        rng, lambda at, hour: (rng.random((20, 30)) < 0.2)[at, hour // 24]
    ),
    "noisy device": lambda rng: pd.concat([quiet(rng), quiet(rng).assign(device=3)]),
    "noisy week": lambda rng: pd.concat([quiet(rng), _busy(rng, 2000, 7 * DAY).assign(device=3)]),
    "storm everywhere": lambda rng: pd.concat([quiet(rng), _busy(rng, 1000, 3600)]),
    "two kinds keep office hours": lambda rng: quiet(rng, 9000).query(
        "alarm > 1 or 9 <= time // 3600 % 24 < 17"
    ),
    "trend": lambda rng: quiet(rng).eval("time = (time * 30 * 86400) ** 0.5"),
    "repeated rows": lambda rng: pd.concat(3 * [quiet(rng)]),
    "outage": lambda rng: quiet(rng).eval("time = time + 1e9 * (time > 1e6)"),
}


def calibration(model, log, sites, within, times):
    """For each time, site and device, the chance given and whether it came true."""
    parts = []
    for site in sites:
        chances = model.chance_by(log, site, within, at=times)
        came = np.zeros(chances.shape, bool)
        for device, moments in log[log.alarm == site].groupby("device").time:
            before, after = (
                np.sort(moments).searchsorted(t, "right") for t in (times, times + within)
            )
            came[:, chances.columns.get_loc(device)] = after > before
        parts.append(pd.DataFrame({"chance": chances.to_numpy().ravel(), "came": came.ravel()}))
    return pd.concat(parts, ignore_index=True)


def _bursts(rng):
    """Floods of two alarms on one device, which end at once."""
    starts = quiet(rng, 150, 1)
    floods = starts.loc[starts.index.repeat(rng.geometric(1 / 40, len(starts)))]
    gaps = pd.Series(rng.geometric(1 / 20, len(floods)), floods.index)
    times = floods.time + gaps.groupby(level=0).cumsum()
    return pd.concat(
        [quiet(rng), floods.assign(time=times, alarm=rng.integers(2, size=len(times)))]
    )


def _drift(rng):
    """A link's chance falls from 0.9 to 0.3 over the month."""
    log, causes = planted(rng, [(0, 1, 0.9, 60, False), (2, 3, 0.4, 200, False)], 12_000)
    fades = (causes >= 0) & (log.alarm == 1)
    return log[~fades | (rng.random(len(log)) > log.time / (45 * DAY))]


def _refractory(rng):
    """An alarm cannot sound within ten minutes of its last time, however often it is set off."""
    links = [(0, 0, 0.85, 100, False), (0, 1, 0.6, 30, False)]
    log, last, kept = planted(rng, links, 6000)[0], {}, []
    for time, alarm, device in log.to_numpy().tolist():
        kept.append(alarm != 1 or time - last.get(device, -DAY) > 600)
        if kept[-1] and alarm == 1:
            last[device] = time
    return log[kept]


def _timer(rng):
    """An alarm repeats every five minutes until it is cleared."""
    starts = quiet(rng, 600, 2)
    repeats = starts.loc[starts.index.repeat(rng.geometric(0.15, len(starts)))]
    times = repeats.time + 300 * repeats.groupby(level=0).cumcount()
    return pd.concat(
        [quiet(rng, 2000), repeats.assign(time=times + rng.integers(4, size=len(times)))]
    )


# Logs that are no Hawkes process, for the warnings.
DEPARTURES = {"bursts": _bursts, "drift": _drift, "refractory": _refractory, "timer": _timer}
