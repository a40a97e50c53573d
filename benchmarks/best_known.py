"""Write the test set's best known values: ``python benchmarks/best_known.py [RESTARTS]``.

Each instance is fitted from its usual start and from many random ones, under the bounds that a
comparison gives it. The value is the best objective among those whose point is feasible. A value
in the file is replaced only by a better one, so delete its rows if an instance's bounds change.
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
#: The instances with several local solutions get this many times the restarts.
MORE = 10


def search(instance, restarts):
    warnings.simplefilter("ignore")
    restarts *= MORE if instance.problem.startswith("local") else 1
    data, options = instance.data(), {"n_restarts": restarts, "random_state": 0}
    if hasattr(instance.estimator, "paper_program"):
        bounds = clone(instance.estimator).fit(*data).bounds_
        model = clone(instance.estimator).set_params(**bounds, **options).fit(*data)
        objective, certificate, starts = model.objective_, model.certificate_, model.restarts_
    else:
        result = stablecvx.alternate(*data, **options)
        objective, certificate, starts = result.objective, result.certificate, result.restarts
    assert certificate.max_violation <= 1e-6, instance
    found = np.sort(starts["objective"][starts["kkt_residual"] <= 1e-5])
    return {
        **{name: getattr(instance, name) for name in ("problem", "n", "p", "seed")},
        "objective": min(objective, instance.best_known or np.inf),
        "usual_start": starts["objective"][0],
        "restarts": restarts,
        "local_solutions": 1 + int(np.sum(np.diff(found) > 1e-4 * np.abs(found[1:]))),
    }


def main(restarts="20"):
    instances = [x for x in solver_problems(name="stable72") if x.digest is None]
    table = pd.DataFrame(Parallel(-1)(delayed(search)(x, int(restarts)) for x in instances[::-1]))
    table[::-1].to_csv(TABLE, index=False, float_format="%.9g")
    table["gap"] = table["usual_start"] / table["objective"] - 1
    print(table[table["local_solutions"] > 1].to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
