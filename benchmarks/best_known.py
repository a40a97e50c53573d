"""Write the test set's best known values: ``python benchmarks/best_known.py [PROBLEM ...]``.

Each instance is fitted from its usual start and from many random ones, under the bounds that a
comparison gives it. The value is the best objective among those whose point is feasible. A value
in the file is replaced only by a better one, so delete its rows if an instance's bounds change.
All the problems take about six minutes on two cores.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone

import stablecvx
from stablecvx.studies import solver_problems

TABLE = Path(stablecvx.studies.__file__).parent / "comparison" / "best_known.csv"
#: For most instances, and for those that were made to have several local solutions.
RESTARTS, MORE_RESTARTS = 20, 200
INSTANCE = ["problem", "n", "p", "seed"]


def search(instance):
    warnings.simplefilter("ignore")
    restarts = MORE_RESTARTS if instance.problem.startswith("local") else RESTARTS
    data, options = instance.data(), {"n_restarts": restarts, "random_state": 0}
    if hasattr(instance.estimator, "paper_program"):
        bounds = clone(instance.estimator).fit(*data).bounds_
        model = clone(instance.estimator).set_params(**bounds, **options).fit(*data)
        objective, certificate, starts = model.objective_, model.certificate_, model.restarts_
    else:
        result = stablecvx.alternate(*data, **options)
        objective, certificate, starts = result.objective, result.certificate, result.restarts
    assert certificate.max_violation <= 1e-6, instance
    # A fit of these programs is proved global only if its loss cannot be told from 0.
    if certificate.scope == "global":
        objective = 0.0
    found = np.sort(starts["objective"][starts["kkt_residual"] <= 1e-5])
    return {
        **{name: getattr(instance, name) for name in INSTANCE},
        "objective": min(objective, np.inf if instance.best_known is None else instance.best_known),
        "usual_start": starts["objective"][0],
        "restarts": restarts,
        "local_solutions": 1 + int(np.sum(np.diff(found) > 1e-4 * np.abs(found[1:]))),
    }


def main(*problems):
    instances = [x for x in solver_problems(name="stable72") if x.digest is None]
    chosen = [x for x in instances if x.problem in problems or not problems]
    found = pd.DataFrame(Parallel(-1)(map(delayed(search), chosen)))
    table = pd.concat([pd.read_csv(TABLE), found]).groupby(INSTANCE, sort=False).last()
    table.to_csv(TABLE, float_format="%.9g")
    print(found.to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
