"""Timing and tables for every benchmark."""

import subprocess
import sys
import time


def best_seconds(run, repeats=5, budget=10.0):
    """The best of several warm runs, or fewer once `budget` seconds are spent."""
    run()
    times = []
    while len(times) < repeats and sum(times) < budget:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times)


def best_of_many(run, budget=0.4):
    """The least time and the result, for jobs of any length. A slow one runs once, so warm it."""
    times = []
    while len(times) < 40 and sum(times) < budget:
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return min(times), result


def unit_seconds():
    """The unit of time, which makes machines comparable."""
    command = [sys.executable, "-c", "import pandas, numba, matplotlib.pyplot"]
    return best_seconds(lambda: subprocess.run(command, check=True), 3)


def print_header():
    print("| Job | plait, ms | Best peer | Peer, ms | Speed-up |\n|---|---:|---|---:|---:|")


def print_row(job, seconds, peers):
    """One line of the table; `peers` is `{name: seconds}`. Returns the speed-up."""
    name = min(peers, key=peers.get)
    ratio = peers[name] / seconds
    cells = [job, milliseconds(seconds), name, milliseconds(peers[name]), f"{ratio:,.1f}x"]
    print("| " + " | ".join(cells) + " |", flush=True)
    return ratio


def milliseconds(seconds):
    return f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"
