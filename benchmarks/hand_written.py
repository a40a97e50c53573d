"""Time users' own programs against ``DWR()``: ``python benchmarks/hand_written.py [WORD ...]``.

The programs are in ``tests/by_hand.py``. This prints the table in docs/solvers.md, in about four
minutes, and exits with 1 if a fit is not certified or misses its limit. Each row runs in a process
of its own, where the two fits take turns. ``STABLECVX_DATA`` names the public files, and any WORDs
choose the rows whose names contain one of them.
"""

import sys
import time
import warnings
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.preprocessing import scale
from targets import DATA, apart, peak_bytes

from stablecvx import DWR, ConfounderBalancer, alternate, datasets

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import by_hand

HOUSES = "King County"
#: The program, the data, and the most time that it may take as a multiple of the yardstick's.
ROWS = [
    *(("readme", size, 3) for size in [(2000, 10), (2000, 20), (100_000, 20), (300, 30)]),
    *((name, (2000, 10), 10) for name in by_hand.NAMES[1:]),
    *((name, (2000, 20), 10) for name in ("loop", "diag", "crlr loop")),
    *((name, (100_000, 10), 10) for name in ("cap", "entropy", "huber")),
    *([("cap and entropy", HOUSES, 10)] if DATA else []),
    *((name, (100_000, 10), 2) for name in ("ATT", "ATE")),
    *((name, (2000, 10), 4) for name in by_hand.RELATIVE),
    *(("many pairs", (2000, p), 10) for p in (50, 100)),
]
MOST_GIGABYTES = 1.0


def data_for(size):
    if size != HOUSES:
        data = datasets.make_selection_bias(*size, r=1.5, random_state=0)
        return data.X, data.y
    table = pd.read_csv(Path(DATA) / "kc_house/kc_house_data.csv")
    X = table.drop(columns=["price", "id", "date", "zipcode"])
    return scale(X), scale(np.log(table["price"]))


def contest(name, X, y):
    """The yardstick's fit and the program's. Each returns the certificate and the solver."""

    def fitted(model, *data):
        return lambda: (model.fit(*data).certificate_, model.solver_)

    def solved(problem, W):
        def fit():
            result = alternate(problem, W)
            return result.certificate, result.solver

        return fit

    if name in ("ATT", "ATE"):  # their yardstick is the overlap estimand
        X = np.column_stack([X[:, -1] > 0, X[:, :-1]])
        return [fitted(ConfounderBalancer(0, estimand=x), X) for x in ("overlap", name)]
    if name in by_hand.RELATIVE:  # their yardstick is the plain program
        return solved(*by_hand.build("readme", X, y)), solved(*by_hand.build(name, X, y))
    if name == "many pairs":  # theirs bounds the sum of squares by what each pair's bound leaves
        problem, W = by_hand.build("each pair", X, y)
        alternate(problem, W)
        together = by_hand.usual_balance(X, W)
        rules = [together <= together.value, *problem.constraints[1:]]
        return solved(cp.Problem(problem.objective, rules), W), solved(problem, W)
    bounds = {"lambda3": by_hand.DISPERSION, "imbalance_fraction": by_hand.share_for(X)}
    return fitted(DWR(**bounds, fit_intercept=False), X, y), solved(*by_hand.build(name, X, y))


def measure(name, size):
    warnings.simplefilter("ignore")
    (X, y), seconds = data_for(size), []
    for _ in range(5 if len(y) <= 2000 else 3):
        for fit in contest(name, X, y):
            started = time.perf_counter()
            certificate, solver = fit()
            seconds.append(time.perf_counter() - started)
    yardstick, own = np.median(np.reshape(seconds, (-1, 2)), axis=0)
    return {
        "n": X.shape[0],
        "p": X.shape[1],
        "solver": solver,
        "certified": certificate.converged,
        "seconds": own,
        "multiple": own / yardstick,
        "gigabytes": peak_bytes() / 1e9,
    }


def main(*words):
    chosen = [row for row in ROWS if not words or any(word in row[0] for word in words)]
    rows = [{"program": x, **apart(measure, x, size), "limit": limit} for x, size, limit in chosen]
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.3g}".format))
    holds = table.eval("certified and multiple <= limit and gigabytes < @MOST_GIGABYTES")
    return int(not holds.all())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
