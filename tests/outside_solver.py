"""A solver's author's own program: ``python outside_solver.py STEPS ANSWERS``.

It follows the manual, and shares no code with the package. SCS takes npz, and HiGHS takes MPS.
"""

import csv
import json
import sys
import time
from pathlib import Path

import highspy
import numpy as np
import scs
from scipy import sparse


def by_scs(path):
    step = np.load(path)

    def matrix(name):
        parts = (step[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
        return sparse.csc_matrix(tuple(parts), step[f"{name}_shape"])

    data = {"P": matrix("P"), "c": step["q"], "A": matrix("A"), "b": step["b"]}
    cones = {"z": int(step["zero"]), "l": int(step["nonneg"]), "ep": int(step["exp"])}
    options = {"eps_abs": 1e-9, "eps_rel": 1e-9, "verbose": False}
    found = scs.solve(data, cones | {"q": step["soc"].tolist()}, **options)
    return {"x": found["x"].tolist(), "y": found["y"].tolist(), "iterations": found["info"]["iter"]}


def by_highs(path):
    solver = highspy.Highs()
    solver.silent()
    solver.readModel(str(path))
    solver.run()
    return {"x": list(solver.getSolution().col_value)}


steps, answers = map(Path, sys.argv[1:])
answers.mkdir()
with open(steps / "index.csv", newline="", encoding="utf-8-sig") as index:
    for row in csv.DictReader(index):
        path, started = steps / row["file"], time.perf_counter()
        answer = {".npz": by_scs, ".mps": by_highs}[path.suffix](path)
        answer["seconds"] = time.perf_counter() - started
        (answers / f"{path.stem}.json").write_text(json.dumps(answer))
assert "stablecvx" not in sys.modules
