"""A first run with an empty cache, in units of importing pandas, Numba and pyplot.

python benchmarks/first_use.py [readme | tour | compile]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import unit_seconds

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
TOUR = """
import numpy as np, plait
table = plait.example("nyc-delays")
fit = plait.fit(table)
fit.links, plait.fill(table), fit.model.smooth(table)
fit.model.forecast(table, 6, force={"rain": "yes"})
ring = plait.InfluenceModel.ring(40, [[0.9, 0.1], [0.2, 0.8]])
data = ring.simulate(200)
ring.smooth(data.iloc[:, ::4]), ring.decode(data.mask(data.cumsum() % 7 == 0))
ring.online().update(data.iloc[0, 2:])
emission = plait.Gaussian([0, 3], [1, 1])
hsmm = plait.HSMM([1, 0], [[0, 1], [1, 0]], plait.PoissonDuration([5, 9]), emission)
readings = hsmm.simulate(500)
plait.fit_hmm(readings, 2).model.decode(readings), hsmm.smooth(readings)
ring.unroll(2).marginals()
"""
JOBS = {
    "readme": ("-c", re.findall(r"```python\n(.*?)```", README, re.DOTALL)[0]),
    "tour": ("-c", TOUR),
    "compile": ("-m", "plait", "compile"),
}


def main(job="readme"):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": folder}

        def python(*arguments):
            began = time.perf_counter()
            command = [sys.executable, *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE)
            return time.perf_counter() - began

        unit = unit_seconds()
        for run in "first", "again":
            seconds = python(*JOBS[job])
            print(f"{job}, {run}: {seconds:.1f} s, {seconds / unit:.1f} units of {unit:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
