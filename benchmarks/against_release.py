"""Time default fits here and in another checkout: ``python benchmarks/against_release.py FOLDER``.

FOLDER holds an earlier release, such as a ``git worktree``. Each version runs in a process of its
own, and the two take turns, so that both see the same machine. It takes about six minutes.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

#: Solver, rows, features, and the number of turns. The turns cycle through ten data sets.
CASES = [
    ("DUAL", 500, 10, 60),
    ("DUAL", 2000, 10, 60),
    ("DUAL", 2000, 20, 30),
    ("DUAL", 100_000, 10, 5),
    ("CLARABEL", 300, 6, 5),
    ("CLARABEL", 500, 10, 3),
    ("CLARABEL", 2000, 10, 1),
    ("OSQP", 300, 6, 5),
    ("OSQP", 500, 10, 3),
]

WORKER = """
import json, sys, time, warnings
from stablecvx import CRLR, DWR, datasets
warnings.simplefilter("ignore")
kinds = {"DWR": (DWR, datasets.make_selection_bias)}
kinds["CRLR"] = CRLR, datasets.make_binary_selection_bias
for line in sys.stdin:
    name, solver, n, p, seed = json.loads(line)
    kind, make = kinds[name]
    data = make(n, p, random_state=seed)
    started = time.perf_counter()
    model = kind(solver=solver).fit(data.X, data.y)
    print(json.dumps([time.perf_counter() - started, model.certificate_.converged]), flush=True)
"""


def worker(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    return subprocess.Popen([sys.executable, "-c", WORKER], cwd=folder, env=environment, **pipes)


def fit(process, *case):
    print(json.dumps(case), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def timed(folder, cases):
    rows = []
    with worker(Path(folder).resolve()) as before, worker(Path(__file__).parents[1]) as now:
        for solver, n, p, turns in cases:
            for name in ("DWR", "CRLR"):
                for turn in range(turns):
                    for version, process in ("before", before), ("now", now):
                        outcome = fit(process, name, solver, n, p, turn % 10)
                        rows.append((solver, n, p, name, version, *outcome))
    keys = ["solver", "n", "p", "program"]
    times = pd.DataFrame(rows, columns=[*keys, "version", "seconds", "certified"])
    table = times.pivot_table("seconds", keys, "version", "median", sort=False)
    table["ratio"] = table["now"] / table["before"]
    table["certified"] = times[times["version"] == "now"].groupby(keys)["certified"].all()
    return table.to_string(float_format="{:.3f}".format)


def main(folder, *solvers):
    print(timed(folder, [case for case in CASES if not solvers or case[0] in solvers]))


if __name__ == "__main__":
    main(*sys.argv[1:])
