"""Default calls on random tables of up to 100,000 cells, in search of slow ones.

    python benchmarks/random_shapes.py questions FIRST END    # of a given model, by seed
    python benchmarks/random_shapes.py learning FIRST END

Run `plait compile` first. It lists the calls that take over two units of time.
"""

import sys
import time
import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
from timing import unit_seconds

import plait

CELLS = 100_000


def with_holes(frame, rng):
    """The frame or a panel of it, and a description."""
    (steps, sites), share = frame.shape, rng.choice([0.03, 0.1, 0.2, 0.3, 0.5, 0.8])
    grains = {"cells": (1, 1), "rows": (1, sites), "bursts": (20, 1), "sites": (steps, 1)}
    grains["outages"] = 10, sites
    long, wide = grains[kind := rng.choice(["cells", *grains])]
    holes = rng.random(frame.shape) < share
    holes[0, 0] = False  # something is seen
    frame = frame.mask(holes[np.ix_(np.arange(steps) // long, np.arange(sites) // wide)])
    length = min(rng.choice([steps, steps, steps, 10, 100]), steps)
    data = [frame[at : at + length] for at in range(0, steps, length)]
    return data if length < steps else frame, f"{share:.0%} of {kind}, sequences of {length}"


def questions(rng):
    sites, size = rng.choice([4, 8, 12, 20, 50, 100, 300]), int(rng.choice([2, 2, 3, 3, 5, 10, 30]))
    others, lags = min(rng.integers(1, 5), sites - 1), rng.choice([1, 1, 1, 3, 12])
    kind = rng.choice(
        ["influence", "faithful", "logistic", "table"][: 3 + (size ** (others + 2) < 3e4)]
    )
    sensors = rng.random() < 0.15

    def site(own):
        sources = rng.choice(np.delete(np.arange(sites), own), others, False).tolist()
        links = [(own, 1), *((j, int(rng.integers(lags)) + 1) for j in sources)]
        matrices = rng.dirichlet(np.ones(size), (len(links), size))
        if kind == "table":
            rule = plait.Table(links, rng.dirichlet(np.full(size, 0.5), (size,) * len(links)))
        elif kind == "logistic":
            rule = plait.Logistic(np.zeros(size), dict(zip(links, np.log(matrices), strict=True)))
        else:
            matrices = 0.97 * np.eye(size) + 0.03 * matrices if kind == "faithful" else matrices
            pairs = zip(links, matrices, strict=True)
            rule = plait.Influence({link: (1 / len(links), matrix) for link, matrix in pairs})
        seen = {f"y{own}": plait.Gaussian(np.arange(size), np.ones(size))} if sensors else None
        return plait.Site(size, rule, emission=seen)

    model = plait.Network({own: site(own) for own in range(sites)})
    data, holes = with_holes(model.simulate(CELLS // sites, rng), rng)
    names = "log_likelihood", "filter", "smooth", "predict", "decode"
    calls = {name: lambda name=name: getattr(model, name)(data) for name in names}
    calls |= {"sample": lambda: model.sample(data, 1), "forecast": lambda: model.forecast(data, 12)}
    rules = f"{kind} rules, {others + 1} parents to lag {lags}{', sensors' * sensors}"
    return f"{sites} sites, {size} statuses, {rules}, {holes}", calls


def learning(rng):
    sites, size = rng.choice([2, 5, 12, 30, 100, 300]), rng.choice([0, 0, 0, 2, 3, 5, 12])
    values, sources = rng.normal(size=(CELLS // sites, sites)), rng.integers(sites, size=sites)
    for before, now in pairwise(values):
        now += 0.5 * before + 0.3 * before[sources]
    frame = pd.DataFrame(values)
    if size:
        frame = frame.apply(pd.qcut, q=size, labels=[f"v{status}" for status in range(size)])
    data, holes = with_holes(frame, rng)
    calls = {
        "fit": lambda: plait.fit(data).model,
        "fit with links": lambda: plait.fit(data).links,
        "fill": lambda: plait.fill(data).to_table(),
    }
    return f"{sites} sites, {f'{size} statuses' if size else 'numbers'}, {holes}", calls


def main(job, first, end):
    unit, taken = unit_seconds(), []
    for seed in range(int(first), int(end)):
        name, calls = {"questions": questions, "learning": learning}[job](
            np.random.default_rng(seed)
        )
        slow = []
        for call, run in calls.items():
            began = time.perf_counter()
            run()
            taken.append((time.perf_counter() - began) / unit)
            slow += [f"{call} {taken[-1]:.1f}"] * (taken[-1] > 2)
        if slow:
            print(f"{seed}: {name}: {', '.join(slow)}", flush=True)
    over = np.count_nonzero(np.array(taken) > 2)
    print(f"{over} of {len(taken)} calls take over 2 units of {unit:.2f} s.")
    print(f"The median is {np.median(taken):.1f}, and the most {max(taken):.1f}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", plait.ApproximationWarning)
    main(*sys.argv[1:])
