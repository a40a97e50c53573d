"""Time every solver at the papers' size: ``python benchmarks/generic_solvers.py [FOLDER]``.

It takes about five minutes on an otherwise idle machine, and resumes if interrupted.
"""

import sys

import pandas as pd

from stablecvx.studies import compare

GENERIC = ["CLARABEL", "ECOS", "SCS", "OSQP", "PIQP", "HIGHS", "IPOPT"]
RUNS = [{"solvers": ["DUAL"], "repeats": 15}, {"solvers": GENERIC, "repeats": 1, "time_limit": 40}]


def main(folder="results/generic_solvers"):
    runs = [compare(folder, kinds=["fit"], sizes=[(2000, 10)], **run).summary for run in RUNS]
    table = pd.concat(runs).set_index(["problem", "solver"]).sort_index()
    ours = table.xs("DUAL", level="solver").reindex(table.index.droplevel("solver"))
    table["times_dual"] = table["seconds"] / ours["seconds"].to_numpy()
    table["objective_gap"] = table["objective"] / ours["objective"].to_numpy() - 1
    columns = ["status", "verified", "seconds", "times_dual", "objective_gap", "rounds"]
    print(table[columns].to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main(*sys.argv[1:])
