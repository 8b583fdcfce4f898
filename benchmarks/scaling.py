"""How time grows with the input.

`python benchmarks/scaling.py [WORD...]` asks every question on many shapes. Each row gives the time
through an array, how many times longer ten times the steps take, and how many times longer a
DataFrame of text labels takes. Words choose among the shapes.

`python benchmarks/scaling.py calls [WORD...]` gives the seconds of every call and
command, at a usual size and with ten times the steps, sites, statuses or sequences. Words choose
among the calls and the sizes.
"""

import contextlib
import io
import re
import signal
import sys
import tempfile
import time
import warnings
from functools import cached_property
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pandas as pd
from matplotlib import pyplot
from timing import best_seconds

import plait
from plait import Influence, Network, Site, cli

RNG = np.random.default_rng(0)


def rows(*shape):
    return RNG.dirichlet(np.ones(shape[-1]), shape[:-1])


def network(sites, statuses, parents, lags=1):
    labels = [f"status_{status}" for status in range(statuses)]

    def site(own):
        others = RNG.choice(np.delete(np.arange(sites), own), min(parents, sites - 1), False)
        links = [(f"s{own}", 1), *((f"s{j}", int(RNG.integers(lags)) + 1) for j in others)]
        return Site(
            labels, Influence({p: (1 / len(links), rows(statuses, statuses)) for p in links})
        )

    return Network({f"s{own}": site(own) for own in range(sites)})


def table(model, hide, sequences=1):
    """A function from the number of steps to the same data as arrays and as DataFrames."""

    def make(steps):
        frame = model.simulate(steps)
        frame = frame.mask(hide(frame.shape))
        codes = model._code(frame).codes[:, : len(model.sites)].astype(np.int64)
        if sequences == 1:
            return codes, frame
        firsts = range(0, steps, sequences)
        return [codes[at : at + sequences] for at in firsts], [
            frame[at : at + sequences] for at in firsts
        ]

    return model, make


def chain(states, emission, duration=None):
    if duration is None:
        model = plait.HMM(rows(states), rows(states, states), emission)
    else:
        model = plait.HSMM(rows(states), (1 - np.eye(states)) / (states - 1), duration, emission)

    def make(steps):
        frame = model.simulate(steps)
        return frame.to_numpy(), frame

    return model, make


def scattered(share):
    return lambda shape: RNG.random(shape) < share


def bursts(shape):
    return (RNG.random((shape[0] // 50, shape[1])) < 0.05).repeat(50, 0)


def first_sites(count):
    return lambda shape: np.broadcast_to(np.arange(shape[1]) < count, shape)


def spread(states, dimensions):
    roots = RNG.normal(size=(states, dimensions, dimensions))
    return roots @ roots.mT / dimensions + np.eye(dimensions)


SHAPES = {
    "complete, 50 sites": lambda: (*table(network(50, 3, 3), scattered(0)), 2000),
    "5% holes, 50 sites": lambda: (*table(network(50, 3, 3), scattered(0.05)), 2000),
    "holes in bursts, 30 sites": lambda: (*table(network(30, 3, 2), bursts), 2000),
    "3 of 8 sites hidden": lambda: (*table(network(8, 2, 2), first_sites(3)), 10_000),
    "30 statuses, 2% holes": lambda: (*table(network(8, 30, 1), scattered(0.02)), 2000),
    "lags to 12, 3% holes": lambda: (*table(network(12, 2, 3, 12), scattered(0.03)), 2000),
    "sequences of 16, 10% holes": lambda: (*table(network(4, 3, 2), scattered(0.1), 16), 3200),
    "Gaussian in 30 dimensions": lambda: (
        *chain(10, plait.Gaussian(RNG.normal(size=(10, 30)), spread(10, 30))),
        5000,
    ),
    "durations to 200": lambda: (*chain(5, plait.Poisson([1, 2, 4, 8, 16]), rows(5, 200)), 5000),
}
VERBS = {
    "log_likelihood": lambda model, data: model.log_likelihood(data),
    "filter": lambda model, data: model.filter(data),
    "smooth": lambda model, data: model.smooth(data),
    "predict": lambda model, data: model.predict(data),
    "forecast": lambda model, data: model.forecast(data, 10),
    "decode": lambda model, data: model.decode(data),
    "sample": lambda model, data: model.sample(data, 5),
    "fit, 3 steps": lambda model, data: model.fit(data, max_iter=3, tol=None),
}


def timed(ask, *arguments):
    return best_seconds(lambda: ask(*arguments), repeats=3, budget=0.5)


def one_at_a_time(model, records):
    online = model.online()
    for record in records:
        online.update(record)


# Steps in each sequence, sites, statuses and sequences. None has over 100,000 cells.
SIZES = {
    "Small": (100, 3, 2, 1),
    "Usual": (1000, 10, 3, 1),
    "Steps": (10_000, 10, 3, 1),
    "Sites": (1000, 100, 3, 1),
    "Statuses": (1000, 10, 30, 1),
    "Sequences": (10, 10, 3, 1000),
}
PATIENCE = 10  # processor seconds


class Case:
    """Data of one size in each form, and what is learned from it."""

    def __init__(self, folder, steps, sites, statuses, sequences):
        self.folder, self.statuses, self.rows = folder, statuses, steps * sequences
        self.truth, self.sequences = network(sites, statuses, 2), sequences
        self.complete = self.truth.simulate(self.rows)
        self.holed = self.complete.mask(scattered(0.1)(self.complete.shape))
        self.whole, self.table = self.split(self.complete), self.split(self.holed, "table.csv")
        self.one = self.holed[:steps]
        self.truth.save(folder / "truth.json")

    def split(self, frame, file="other.csv"):
        steps = range(self.rows // self.sequences)
        index = pd.MultiIndex.from_product([range(self.sequences), steps], names=["id", "step"])
        frame = frame.set_axis(index if self.sequences > 1 else index.droplevel())
        frame.to_csv(self.folder / file)
        return [frame.xs(at) for at in range(self.sequences)] if self.sequences > 1 else frame

    @cached_property
    def numbers(self):
        """Series that each follow their own past and a neighbour's."""
        values = RNG.normal(size=self.holed.shape)
        for step in range(1, self.rows):
            values[step] += 0.5 * values[step - 1] + 0.3 * np.roll(values[step - 1], 1)
        return self.split(
            pd.DataFrame(values, columns=self.holed.columns).mask(self.holed.isna().to_numpy())
        )

    @cached_property
    def readings(self):
        """Of one hidden chain, with a column for every five sites."""
        count, columns = self.statuses, max(1, self.holed.shape[1] // 5)
        means = 3 * RNG.normal(size=(count, columns)) + 3 * np.arange(count)[:, None]
        emission = plait.Gaussian(means, np.tile(np.eye(columns), (count, 1, 1)))
        model = plait.HMM(rows(count), 0.9 * np.eye(count) + 0.1 * rows(count, count), emission)
        return self.split(model.simulate(self.rows), "readings.csv")

    @cached_property
    def log(self):
        """An event for each cell in the first status that a site has just entered."""
        first = (self.complete == "status_0").to_numpy()
        steps, sites = np.nonzero(first[1:] & ~first[:-1])
        times = pd.Timestamp("2020") + pd.to_timedelta(steps + RNG.random(len(steps)), "min")
        frame = pd.DataFrame({"time": times.round("ms"), "event": self.complete.columns[sites]})
        frame.sort_values("time").to_csv(self.folder / "log.csv", index=False)
        return plait.read_events(self.folder / "log.csv")

    @cached_property
    def cases(self):
        """Independent rows, in which each column follows the one before."""
        codes = RNG.integers(self.statuses, size=self.holed.shape)
        for column in range(1, codes.shape[1]):
            codes[:, column] = np.where(RNG.random(self.rows) < 0.6, *codes[:, column - 1 :].T[:2])
        frame = pd.DataFrame(np.char.add("v", codes.astype(str)), columns=self.holed.columns)
        frame = frame.mask(self.holed.isna().to_numpy())
        frame.to_csv(self.folder / "cases.csv", index=False)
        return frame

    fit = cached_property(lambda self: plait.fit(self.table))
    model = cached_property(lambda self: self.fit.model)
    links = cached_property(lambda self: self.fit.links)
    beliefs = cached_property(lambda self: self.truth.smooth(self.one))
    numeric = cached_property(lambda self: plait.fit(self.numbers).model)
    hmm = cached_property(
        lambda self: plait.fit_hmm(self.readings, self.statuses, restarts=1, max_iter=10)
    )
    events = cached_property(lambda self: plait.fit(self.log))
    net = cached_property(lambda self: plait.fit_bayesnet(self.cases).model)

    def run(self, line):
        said, rows = io.StringIO(), (self.folder / "table.csv").open()
        streams = mock.patch.multiple(sys, stdin=rows, stdout=said, stderr=said)
        with rows, streams, contextlib.chdir(self.folder):
            if cli.run(line.split()):
                raise plait.InputError(said.getvalue())


# Each is run in the names of a Case. What it reads from the Case is made first, and is not timed.
CALLS = """
plait.read_table(folder / "table.csv")
plait.fit(table).model
plait.fit(table).links
plait.fit(numbers).model
plait.fit(numbers).links
plait.fit(table, hidden={"cause": 2}).model
plait.fit(table, groups=2).model
plait.fit(readings, states=2).model
plait.fill(table).to_table()
plait.fill(numbers).to_table()
links, plait.write_report(fit, table, folder / "report.html")
plait.plot_network(model).figure.savefig(folder / "plot.png")
plait.plot_beliefs(beliefs)
model.save(folder / "model.json"), plait.load(folder / "model.json")
model.smooth(table)
model.predict(table)
model.decode(table)
model.forecast(table, 12)
model.forecast(table, 12, force={"s0": "status_0"})
model.chance_by(table, "s1", "status_0", 12)
model.why(one, "s1")
model.simulate(rows)
numeric.forecast(numbers[-1] if sequences > 1 else numbers, 12).numbers()
numeric.predict(numbers)
truth.log_likelihood(table)
truth.filter(table)
truth.smooth(table)
truth.predict(table)
truth.decode(table)
truth.sample(table, 10)
truth.forecast(table, 12)
truth.chance_by(table, "s1", "status_0", 12)
truth.why(one, "s1")
truth.explain(table)
truth.step_log_likelihoods(table)
truth.fit(table)
truth.fit(whole).parameters
truth.expected(rows // sequences)
truth.long_run()
truth.influence_matrix(), truth.to_networkx(), truth.partition(["s0"]).minimal
truth.unroll(3).marginals()
one_at_a_time(truth, one[:1000].to_dict("records"))
plait.fit_hmm(readings, statuses)
plait.fit_hmm(readings, statuses, duration="poisson")
hmm.model.fit(readings, max_iter=1).parameters
hmm.model.smooth(readings), hmm.model.decode(readings), hmm.model.forecast(readings, 12)
hmm.model.residuals(readings)
log, plait.read_events(folder / "log.csv").to_table("1min")
plait.fit(log).links
events.why(log)
events.model.chance_by(log, "s1", "10min")
plait.fit_bayesnet(cases).model
net.marginals({"s0": "v0"}), net.most_probable({"s0": "v0"}), net.sample(rows, {"s0": "v0"})
net.predict(cases), net.log_probabilities(cases)
net.fit(cases)
plait.plot_bayesnet(net)
run("fit table.csv -o out")
run("fill table.csv -o filled")
run("forecast truth.json table.csv --steps 12")
run("score truth.json table.csv")
run("decode truth.json table.csv")
run("explain truth.json table.csv")
run(f"simulate truth.json --steps {rows}")
run("chance truth.json table.csv --of s1=status_0 --horizon 12")
run("watch truth.json")
readings, run(f"hmm readings.csv --states {statuses} -o hmm")
readings, run("hmm readings.csv -o hmm")
log, run("fit log.csv -o events")
cases, run("bayesnet cases.csv -o net")
net.save(folder / "net.bif"), run("query net.bif s1 --rows cases.csv")
""".strip().splitlines()


class Overdue(BaseException):
    pass


def overdue(*_):
    raise Overdue


def seconds_of(call, case):
    """A call that compiled a kernel is run again."""
    code = compile(call, "call", "eval")
    signal.signal(signal.SIGPROF, overdue)
    try:
        signal.setitimer(signal.ITIMER_PROF, 4 * PATIENCE)
        names = {
            name: getattr(case, name)
            for name in code.co_names
            if name in dir(case) and re.search(rf"(?<![.\w]){name}\b", call)
        }
        for _ in range(2):
            began = time.perf_counter()
            signal.setitimer(signal.ITIMER_PROF, PATIENCE)
            with numba.core.event.install_recorder("numba:compile") as compiles:
                eval(code, globals() | names)
            if not compiles.buffer:
                break
        return f"{time.perf_counter() - began:.2f}"
    except Overdue:
        return f"over {PATIENCE}"
    except (plait.InputError, plait.TooLargeError) as refusal:
        print(call, refusal, file=sys.stderr)
        return "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        pyplot.close("all")


def time_calls(words):
    sizes = {name: size for name, size in SIZES.items() if name in words} or SIZES
    words = [word for word in words if word not in SIZES]
    print(f"| Call | {' | '.join(sizes)} |\n|---|{'---:|' * len(sizes)}")
    with contextlib.ExitStack() as folders:
        cases = [
            Case(Path(folders.enter_context(tempfile.TemporaryDirectory())), *size)
            for size in sizes.values()
        ]
        for call in CALLS:
            if not words or any(word in call for word in words):
                times = " | ".join(seconds_of(call, case) for case in cases)
                print(f"| `{call}` | {times} |", flush=True)


def time_shapes(words):
    print("| Shape | Steps | Call | Array, ms | 10x the steps | DataFrame |")
    print("|---|---:|---|---:|---:|---:|")
    for name, build in SHAPES.items():
        if words and not any(word in name for word in words):
            continue
        model, make, steps = build()
        (short, frame), (long, _) = make(steps), make(10 * steps)
        for verb, ask in VERBS.items():
            base, longer, labelled = (timed(ask, model, data) for data in (short, long, frame))
            ratios = f"{longer / base:.1f}x | {labelled / base:.1f}x"
            print(f"| {name} | {steps:,} | {verb} | {1000 * base:.3g} | {ratios} |", flush=True)
        if isinstance(frame, pd.DataFrame):
            records = frame[:1000].to_dict("records")
            base, longer = (timed(one_at_a_time, model, part) for part in (records[:100], records))
            print(f"| {name} | 100 | online | {1000 * base:.3g} | {longer / base:.1f}x | |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", plait.ApproximationWarning)
    if sys.argv[1:2] == ["calls"]:
        time_calls(sys.argv[2:])
    else:
        time_shapes(sys.argv[1:])
