"""Time every solver at the papers' size: ``python benchmarks/generic_solvers.py [FOLDER]``.

It takes about four minutes on an otherwise idle machine, and resumes if interrupted.
"""

import sys
import time

import cvxpy as cp
import numpy as np
import pandas as pd

from stablecvx import DWR
from stablecvx.datasets import make_selection_bias
from stablecvx.programs import DWRProgram
from stablecvx.solvers import solve_step
from stablecvx.studies import compare

GENERIC = ["CLARABEL", "ECOS", "SCS", "OSQP", "PIQP", "HIGHS", "IPOPT"]
RUNS = [{"solvers": ["DUAL"], "repeats": 15}, {"solvers": GENERIC, "repeats": 1, "time_limit": 30}]


def whole_fits(folder):
    runs = [compare(folder, kinds=["fit"], sizes=[(2000, 10)], **run).summary for run in RUNS]
    table = pd.concat(runs).set_index(["problem", "solver"]).sort_index()
    ours = table.xs("DUAL", level="solver").reindex(table.index.droplevel("solver"))
    table["times_dual"] = table["seconds"] / ours["seconds"].to_numpy()
    table["objective_gap"] = table["objective"] / ours["objective"].to_numpy() - 1
    return table[["outcome", "seconds", "times_dual", "objective_gap", "rounds"]]


def one_step():
    """Median seconds for a DWR step: as a user would write it, as stated, and as we run it."""
    data = make_selection_bias(2000, 10, random_state=0)
    start = DWR(scheme="two_stage").fit(data.X, data.y)
    n, bounds = len(data.y), start.bounds_

    def plain():
        W, Z = cp.Variable(n, nonneg=True), data.X - start.weights_ @ data.X / n
        j, k = np.triu_indices(10, 1)
        balance = cp.norm(2**0.5 / n * (Z[:, j] * Z[:, k]).T @ W) + cp.sum_squares(Z.T @ W / n)
        held = [balance <= bounds["lambda2"] ** 0.5, cp.norm(W) <= (n * bounds["lambda3"]) ** 0.5]
        losses = (data.y - start.predict(data.X)) ** 2
        return cp.Problem(cp.Minimize(losses @ W), [*held, cp.sum(W) == n])

    def stated():
        return DWRProgram(data.X, data.y, **bounds).weight_step(start.coef_, start.weights_)

    ways = {
        "plain": (plain, lambda step, name: step.solve(solver=name)),
        "step.solve": (stated, lambda step, name: step.solve(solver=name)),
        "solve_step": (stated, lambda step, name: solve_step(step, name, accuracy=1e-7)),
    }
    times = []
    for name in ["CLARABEL", "SCS"] * 7:
        for way, (make, solve) in ways.items():
            step, started = make(), time.perf_counter()
            solve(step, name)
            times.append((name, way, time.perf_counter() - started))
    return pd.DataFrame(times, columns=["solver", "way", "s"]).pivot_table(
        "s", "solver", "way", "median"
    )


if __name__ == "__main__":
    for table in whole_fits(*sys.argv[1:] or ["results/generic_solvers"]), one_step():
        print(table.to_string(float_format="{:.4g}".format), end="\n\n")
