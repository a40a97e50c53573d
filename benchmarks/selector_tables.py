"""StableSelector on public tables: ``python benchmarks/selector_tables.py``.

This prints the figures in docs/selection.md, in about a minute. Each is the test RMSE of least
squares or logistic regression after the selector, over that with every feature. A table is split
at random, and along its most varied feature, which shifts the test rows. The selector's rule was
settled on the tables of ordinary_tables.py, and the fresh ones here played no part in that.
"""

import warnings

import numpy as np
import pandas as pd
from ordinary_tables import CLASSIFICATIONS, REGRESSIONS, load, predicted
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression

from stablecvx import StableSelector

FRESH_REGRESSIONS = [
    ("card", "lwage", "educ exper expersq black south smsa nearc4 age"),
    ("beauty", "lwage", "looks exper union goodhlth black female married south bigcity educ"),
    ("hprice3", "lprice", "age cbd inst rooms area land baths dist y81"),
    ("mlb1", "lsalary", "years gamesyr bavg hrunsyr rbisyr runsyr fldperc allstar"),
    ("htv", "lwage", "abil educ exper motheduc fatheduc sibs urban south"),
    ("attend", "stndfnl", "atndrte termGPA priGPA ACT hwrte frosh soph"),
    ("econmath", "score", "age work study colgpa hsgpa acteng actmth act mathscr male calculus"),
    ("fertil1", "kids", "educ meduc feduc age black farm town year"),
    ("airfare", "lfare", "ldist lpassen concen year"),
    ("nbasal", "lwage", "exper age coll games minutes points rebounds assists"),
    ("elem94_95", "math4", "lunch lenrol lstaff exppp lavgsal bs"),
    ("charity", "gift", "resplast weekslast propresp mailsyear giftlast avggift"),
]
FRESH_CLASSIFICATIONS = [
    ("401ksubs", "pira", "inc marr male age fsize e401k nettfa"),
    ("alcohol", "employ", "abuse age educ married famsize white exhealth unemrate"),
    ("apple", "ecolbs", "ecoprc regprc faminc hhsize educ age"),
    ("catholic", "hsgrad", "read12 math12 female motheduc fatheduc lfaminc cathhs"),
    ("recid", "cens", "black alcohol drugs married felon priors educ rules age tserved"),
    ("anes96", "vote", "TVnews selfLR ClinLR DoleLR PID age educ income"),
]


def ratios(model, X, y):
    """For the random split and the shifted one, each the mean of three seeds."""
    X, found = ((X - X.mean()) / X.std()).to_numpy(float), {"random": 0.0, "shifted": 0.0}
    most_varied = X[:, np.argmax([len(set(column)) for column in X.T])]
    for seed in range(3):
        noise = np.random.default_rng(seed).normal(size=len(y))
        for split, key in (("random", noise), ("shifted", most_varied + noise)):
            train, test = np.split(np.argsort(key), [int(0.6 * len(y))])
            kept = StableSelector().fit(X[train], y[train]).get_support()
            errors = [
                np.linalg.norm(predicted(clone(model).fit(Z[train], y[train]), Z[test]) - y[test])
                for Z in (X[:, kept], X)
            ]
            found[split] += errors[0] / errors[1] / 3
    return found


def main():
    warnings.simplefilter("ignore")
    groups = {
        "settled on": (REGRESSIONS, CLASSIFICATIONS),
        "fresh": (FRESH_REGRESSIONS, FRESH_CLASSIFICATIONS),
    }
    for title, (regressions, classifications) in groups.items():
        rows = {}
        for name, target, features in regressions:
            rows[f"{name}, {target}"] = ratios(LinearRegression(), *load(name, target, features))
        for name, target, features in classifications:
            X, y = load(name, target, features)
            rows[f"{name}, {target}"] = ratios(LogisticRegression(), X, 1.0 * (y > 0))
        table = pd.DataFrame.from_dict(rows, "index")
        print(f"{title}\n{table.to_string(float_format='{:.3f}'.format)}")
        print(table.agg(["min", "median", "max"]).to_string(float_format="{:.3f}".format), "\n")


if __name__ == "__main__":
    main()
