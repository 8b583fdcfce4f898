"""HMMs and HSMMs beside hmmlearn, dynamax and mhsmm, through the public calls.

    python benchmarks/chains.py [WORD]    # only the inputs whose name holds WORD

Each answer is compared with hmmlearn's or mhsmm's. mhsmm runs when Rscript is on the PATH.
"""

import shutil
import sys
from functools import partial

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from peers_chains import EM_STEPS, dynamax_job, hmmlearn_job, mhsmm_seconds
from peers_jax import jax_timer
from timing import best_of_many, best_seconds, milliseconds, print_header, print_row

import plait

# States, sequences, steps, the dimensions of Gaussian data (0 for symbols), and any peculiarity.
INPUTS = {
    "2 states, 100,000 steps": (2, 1, 100_000, 0),
    "4 states, 100,000 steps": (4, 1, 100_000, 0),
    "7 states, 100,000 steps": (7, 1, 100_000, 0),
    "16 states, 50,000 steps": (16, 1, 50_000, 0),
    "37 states, 20,000 steps": (37, 1, 20_000, 0),
    "64 states, 10,000 steps": (64, 1, 10_000, 0),
    "256 states, 1,000 steps": (256, 1, 1_000, 0),
    "8 states, batch of 1,000 x 100": (8, 1000, 100, 0),
    "5 states, batch of 1,200 x 80": (5, 1200, 80, 0),
    "128 states, batch of 100 x 50": (128, 100, 50, 0),
    "3 states, 1-d Gaussian, batch of 1,200 x 30": (3, 1200, 30, 1),
    "The same as one array": (3, 1200, 30, 1, "stacked"),
    "8 states, 4-d Gaussian, 100,000 steps": (8, 1, 100_000, 4),
    "3 states, 1-d Gaussian, 100,000 steps": (3, 1, 100_000, 1),
    "5 states in a cycle, 1-d Gaussian, 100,000 steps": (5, 1, 100_000, 1, "cycle"),
    "4 states, a DataFrame of 100,000 steps": (4, 1, 100_000, 0, "frame"),
    "4 states, 3,000 steps": (4, 1, 3000, 0),
}
JOBS = {
    "likelihood": lambda model, data: model.log_likelihood(data),
    "smoothing": lambda model, data: model.smooth(data).to_numpy(),
    "Viterbi": lambda model, data: model.decode(data).to_numpy(),
    "EM": lambda model, data: model.fit(data, max_iter=EM_STEPS, tol=None).model,
}
GOAL = 2.5  # a speed-up below this is printed in bold


def make_hmm(states, sequences, steps, dimensions, peculiarity=None):
    """The model, its data, and the same as the peers take them."""
    rng = np.random.default_rng(states)
    start = rng.dirichlet(np.ones(states))
    transition = (np.eye(states) + rng.dirichlet(np.ones(states), states)) / 2
    if peculiarity == "cycle":
        transition = 0.9 * np.eye(states) + 0.1 * np.roll(np.eye(states), 1, 1)
    if dimensions:
        emit = rng.normal(0, 1.5, (states, dimensions)), rng.uniform(0.5, 1.5, (states, dimensions))
    else:
        emit = rng.dirichlet(np.ones(8), states)
    family = plait.Gaussian(*emit) if dimensions else plait.Categorical(emit)
    model = plait.HMM(start, transition, family)
    values = model.simulate(sequences * steps).to_numpy().reshape(sequences, steps, -1).copy()
    data = list(values) if sequences > 1 else values[0]
    data = pd.DataFrame(data, columns=["y"]) if peculiarity == "frame" else data
    data = values if peculiarity == "stacked" else data
    return model, data, (start, transition, emit, values)


def check(job, ours, theirs):
    if job == "likelihood":
        assert_allclose(ours, theirs, rtol=1e-10)
    elif job == "smoothing":
        assert_allclose(ours[:, 0], theirs, atol=1e-8)
    elif job == "Viterbi":  # equally probable paths may differ
        assert np.mean(ours[:, 0] == theirs) > 0.9
    else:
        assert_allclose(ours.transition, theirs, atol=1e-6)


def time_hmm(name, time_jax):
    model, data, arrays = make_hmm(*INPUTS[name])
    cells, ratios = [name], []
    for job, call in JOBS.items():
        hmmlearn, expected = best_of_many(hmmlearn_job(job, *arrays))
        check(job, call(model, data), expected)
        peer = min(hmmlearn, time_jax(dynamax_job, job, *arrays)[0])
        seconds = best_of_many(partial(call, model, data))[0]
        ratios.append(ratio := peer / seconds)
        bold = "**" if ratio < GOAL else ""
        cells.append(f"{milliseconds(seconds)} ({bold}{ratio:.1f}x{bold})")
    print("| " + " | ".join(cells) + " |", flush=True)
    return ratios


def time_hsmm(name, states=8, longest=50, steps=20_000):
    rng = np.random.default_rng(0)
    transition = rng.random((states, states)) * (1 - np.eye(states))
    lengths = np.arange(1, longest + 1)
    duration = lengths**3 * np.exp(-lengths / rng.uniform(2, 7, (states, 1)))
    arrays = {
        "start": np.full(states, 1 / states),
        "transition": transition / transition.sum(1, keepdims=True),
        "duration": duration / duration.sum(1, keepdims=True),
    }
    emit = rng.dirichlet(np.ones(8), states)
    model = plait.HSMM(*arrays.values(), plait.Categorical(emit))
    symbols = model.simulate(steps)["y"].to_numpy()
    decoding, smoothing, smoothed = mhsmm_seconds(**arrays, emit=emit, symbols=symbols)
    assert_allclose(model.smooth(symbols).to_numpy().ravel(), smoothed, atol=1e-6)
    for job, seconds in {"smoothing": smoothing, "Viterbi": decoding}.items():
        ours = best_seconds(partial(JOBS[job], model, symbols))
        print_row(f"{name}: {job}", ours, {"mhsmm": seconds})


def main(word=""):
    print("| Input | Likelihood | Smoothing | Viterbi | 10 EM steps |\n|---|---:|---:|---:|---:|")
    with jax_timer() as time_jax:
        ratios = [ratio for name in INPUTS if word in name for ratio in time_hmm(name, time_jax)]
    if ratios:
        print(f"\nThe geometric mean is {np.exp(np.log(ratios).mean()):.1f}x.\n")
    name = "HSMM, 8 states, durations to 50, 20,000 steps"
    if word in name and shutil.which("Rscript"):
        print_header()
        time_hsmm(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
