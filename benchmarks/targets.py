"""Measure the table in docs/solvers.md: ``python benchmarks/targets.py [FOLDER]``.

It takes about fifteen minutes on an otherwise idle machine, and resumes if interrupted.
"""

import sys

import pandas as pd

from stablecvx.studies import compare

GENERIC = ["CLARABEL", "ECOS", "SCS", "OSQP", "PIQP", "HIGHS", "IPOPT"]
LARGE = [(10_000, 50), (100_000, 50), (100_000, 10), (1_000_000, 10)]
RUNS = [
    {"solvers": ["DUAL"], "sizes": LARGE, "repeats": 3},
    {"solvers": ["DUAL"], "sizes": [(2000, 10)], "repeats": 15},
    {"solvers": GENERIC, "sizes": [(2000, 10)], "time_limit": 40},
    {"solvers": ["DUAL"], "sizes": [(2000, 500)], "time_limit": 900},
]


def main(folder="results/targets"):
    runs = [compare(folder, kinds=["fit"], **{"repeats": 1, **run}).summary for run in RUNS]
    table = pd.concat(runs).set_index(["problem", "n", "p", "solver"]).sort_index()
    ours = table.xs("DUAL", level="solver").reindex(table.index.droplevel("solver"))
    table["times_dual"] = table["seconds"] / ours["seconds"].to_numpy()
    table["objective_gap"] = table["objective"] / ours["objective"].to_numpy() - 1
    n, p = (table.index.get_level_values(name) for name in "np")
    table["gigabytes"] = table["memory_over_X"] * n * p * 8e-9
    columns = ["status", "verified", "seconds", "times_dual", "objective_gap", "rounds"]
    columns += ["gram_passes", "memory_over_X", "gigabytes"]
    print(table[columns].to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
