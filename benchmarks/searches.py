"""How the searches fare on environments that they never see: ``python benchmarks/searches.py``.

Each task trains on one environment and is tested on the others. The public files are read from
``STABLECVX_DATA``. It takes a few minutes.
"""

import os
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone

from stablecvx import CRLRCV, DWRCV, datasets, evaluate
from stablecvx.tuning import without_weights

ROWS = 1500


def public(folder):
    houses, bikes = datasets.load_king_county(folder), datasets.load_bike_sharing(folder)
    wine, adult = datasets.load_wine_quality(folder), datasets.load_adult(folder)
    sets = {
        "price": houses,
        "log price": replace(houses, y=np.log(houses.y)),
        "living area": replace(
            houses, X=houses.X.filter(regex="^(?!sqft_[la][ib])"), y=houses.X["sqft_living"]
        ),
        "rentals": bikes,
        "wine": wine,
        "sugar": replace(wine, X=wine.X.drop(columns="residual sugar"), y=wine.X["residual sugar"]),
        "grades": datasets.load_student(folder),
        "heart": datasets.load_heart_disease(folder),
        "income": adult,
        "hours": replace(
            adult, X=adult.X.drop(columns="hours-per-week"), y=adult.X["hours-per-week"]
        ),
    }
    for name, data in sets.items():
        X, y = data.X.select_dtypes("number").to_numpy(float), data.y.to_numpy(float)
        where = data.environment.to_numpy(str)
        for home in data.environment.value_counts().index[: 6 if "price" in name else 4]:
            rows = np.random.default_rng(0).permutation(np.flatnonzero(where == home))[:ROWS]
            away = where != home
            yield f"{name}, from {home}", (X[rows], y[rows]), (X[away], y[away], where[away])


def selection(seed):
    """The papers' own shifts, where reweighting should help."""
    for name, make, bias, rates in [
        ("DWR's bias", datasets.make_selection_bias, 1.7, (-3, -2, -1.5, 1.5, 2, 3)),
        ("CRLR's bias", datasets.make_binary_selection_bias, 0.85, (0.1, 0.3, 0.5, 0.7, 0.9)),
    ]:
        train = make(1000, r=bias, random_state=seed)
        tests = [make(1000, r=r, random_state=100 + seed) for r in rates]
        X, y = np.vstack([each.X for each in tests]), np.concatenate([each.y for each in tests])
        yield f"{name}, seed {seed}", (train.X, train.y), (X, y, np.repeat(rates, 1000))


def generated(seed):
    """Correlated features whose correlation and mean shift, under outcomes of several kinds."""
    rng = np.random.default_rng(seed)
    n, p = int(rng.choice([100, 300, 1000])), int(rng.integers(4, 9))
    beta, rho = rng.normal(size=p), rng.uniform(0.3, 0.9)
    outcomes = {
        "linear": lambda X: X @ beta + rng.normal(size=len(X)),
        "heavy tails": lambda X: X @ beta + rng.standard_t(2.5, len(X)),
        "skewed noise": lambda X: X @ beta + rng.lognormal(size=len(X)),
        "uneven noise": lambda X: X @ beta + np.exp(X[:, 0] / 2) * rng.normal(size=len(X)),
        "product": lambda X: X @ beta + X[:, 0] * X[:, 1] + 0.5 * rng.normal(size=len(X)),
        "cubic": lambda X: X @ beta + 0.3 * X[:, 0] ** 3 + 0.5 * rng.normal(size=len(X)),
        "exponential": lambda X: np.exp(X @ beta / np.abs(beta).sum() + rng.normal(0, 0.3, len(X))),
    }

    def features(n, rho, shift):
        return (
            rho**0.5 * rng.normal(size=(n, 1)) + (1 - rho) ** 0.5 * rng.normal(size=(n, p)) + shift
        )

    for name, outcome in outcomes.items():
        X = features(n, rho, 0)
        away = np.vstack([features(2000, r, rng.normal(0, 0.4, p)) for r in (0, 0.3, 0.6, 0.9)])
        yield (
            f"{name}, seed {seed}",
            (X, outcome(X)),
            (away, outcome(away), np.arange(8000) // 2000),
        )


def tasks(seeds):
    if folder := os.environ.get("STABLECVX_DATA"):
        yield from (("public", *task) for task in public(folder))
    for seed in seeds:
        yield from (("generated", *task) for task in (*selection(seed), *generated(seed)))


def trial(source, name, train, test):
    warnings.simplefilter("ignore")
    search = (CRLRCV if len(set(train[1])) == 2 else DWRCV)(standardize=True)
    model = clone(search).fit(*train)
    ours, plain = (evaluate(x, *test).average for x in (model, without_weights(model, *train)))
    return {
        "source": source,
        "task": name,
        "reweighted": model.reweighted_,
        "change": ours / plain - 1,
    }


if __name__ == "__main__":
    # The rule was chosen on the public tasks and on seeds 0 to 5, so these seeds are new to it.
    table = pd.DataFrame(Parallel(-1)(delayed(trial)(*task) for task in tasks(range(100, 106))))
    print(table[table["reweighted"]].to_string(index=False, float_format="{:+.1%}".format))
    summary = table.groupby("source").agg(
        tasks=("task", "size"),
        reweighted=("reweighted", "sum"),
        gained_2=("change", lambda change: (change < -0.02).sum()),
        lost_2=("change", lambda change: (change > 0.02).sum()),
        best=("change", "min"),
        worst=("change", "max"),
    )
    print(summary.to_string(float_format="{:+.1%}".format))
