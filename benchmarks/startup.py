"""How long the command takes to start, in units of importing pandas, Numba and pyplot."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import best_seconds, unit_seconds

import plait


def main():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "cache"))}
        plait.example("nyc-delays").head(500).to_csv(Path(folder, "small.csv"))

        def python(*arguments):
            command = [sys.executable, *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

        def command(line):
            return lambda: python("-m", "plait", *line.split())

        unit = unit_seconds()
        example = command("fit --example nyc-delays -o out")
        began = time.perf_counter()
        example()
        rows = [
            ("The first run of the example, compiling", time.perf_counter() - began, 25),
            ("The example again", best_seconds(example, 3), 4),
            (
                "A fit of 500 rows, with its report",
                best_seconds(command("fit small.csv -o out"), 3),
                4,
            ),
            ("`plait --help`", best_seconds(command("--help")), 0.5),
        ]
    print(f"The unit is {unit:.2f} s.\n\n| Job | Seconds | Units | Goal |\n|---|---:|---:|---:|")
    for job, seconds, goal in rows:
        print(f"| {job} | {seconds:.2f} | {seconds / unit:.2f} | {goal} |")


if __name__ == "__main__":
    main()
