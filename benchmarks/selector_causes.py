"""StableSelector on tables whose causes are known: ``python benchmarks/selector_causes.py``.

This prints the figures in docs/selection.md. In the first tables nothing is spurious, so any drop
is a mistake. The second add spurious features to the same causes, and are tested on rows in which
those features point the other way. The rule was settled on other seeds than these.
"""

import argparse
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, LogisticRegression

from stablecvx import StableSelector, evaluate

CAUSES, SPURIOUS = 10, 4
FEATURES = ("normal", "binary", "chained")
TARGETS = ("two classes", "three classes", "numeric")
#: The term that a linear model lacks.
TERMS = ("none", "product", "square")
CORRELATIONS = (0.3, 0.5, 0.8)
COEFFICIENTS = {
    "two sizes": np.repeat([1.0, 0.6], 5),
    "falling": np.geomspace(1.5, 0.2, CAUSES),
    "both signs": np.array([1.0, 0.8, -0.6, 0.6, 1.0, -0.4, 0.4, 0.8, -0.8, 0.5]),
}
SIZES = (500, 2000)
#: How often a spurious feature agrees with the target in training.
AGREEMENTS = (0.75, 0.85)


def causes(random, n, features, correlation):
    """Columns of variance 1 that share one factor, or each of which leads to the next."""
    X, own = random.normal(size=(n, CAUSES)), np.sqrt(1 - correlation**2)
    if features == "chained":
        for j in range(1, CAUSES):
            X[:, j] = correlation * X[:, j - 1] + own * X[:, j]
        return X
    X = np.sqrt(correlation) * random.normal(size=(n, 1)) + np.sqrt(1 - correlation) * X
    return np.sign(X) if features == "binary" else X


def outcome(random, X, target, term, beta):
    """Every column of X is a cause. The square is of a sum, since that of a sign is constant."""
    lacking = {"none": 0.0, "product": X[:, 0] * X[:, 1], "square": (X[:, 2] + X[:, 7]) ** 2 / 4}
    signal = X @ beta + lacking[term]
    if target == "numeric":
        return signal + random.normal(size=len(X))
    scores = [np.zeros(len(X)), signal]
    if target == "three classes":
        scores.append(X @ (beta[::-1] * np.resize([1, 1, -1], CAUSES)))
    chances = softmax(np.column_stack(scores), axis=1)
    return (random.random((len(X), 1)) > chances.cumsum(axis=1)).sum(axis=1)


def table(seed, n, features, correlation, target, term, coefficients, agreement=None):
    """With an ``agreement``, the last columns are signs that follow y at that rate."""
    random = np.random.default_rng(seed)
    X = causes(random, n, features, correlation)
    y = outcome(random, X, target, term, COEFFICIENTS[coefficients])
    if agreement is None:
        return X, y
    is_high = y > np.median(y) if target == "numeric" else y == 1
    agrees = random.random((n, SPURIOUS)) < agreement
    return np.column_stack([X, np.where(agrees == is_high[:, None], 1.0, -1.0)]), y


def settings(**grid):
    return [dict(zip(grid, values)) for values in product(*grid.values())]


SHARED = {"target": TARGETS, "features": FEATURES, "term": TERMS, "correlation": CORRELATIONS}
CLEAN = settings(**SHARED, coefficients=COEFFICIENTS, n=SIZES)
MIXED = settings(**SHARED, coefficients=COEFFICIENTS, n=[2000], agreement=AGREEMENTS)


def clean_run(seed, setting):
    selector = StableSelector().fit(*table(seed, **setting))
    return {
        "runs": 1,
        "with a suspect": selector.evidence_["suspect"].any(),
        "with a drop": not selector.get_support().all(),
        "causes dropped": np.sum(~selector.get_support()),
    }


def mixed_run(seed, setting):
    X, y = table(seed, **setting)
    kept = StableSelector().fit(X, y).get_support()
    test, truth = table([*seed, 1], **setting | {"agreement": 1 - setting["agreement"]})
    found = {
        "causes kept": kept[:CAUSES].mean(),
        "runs that keep every cause": kept[:CAUSES].all(),
        "spurious kept": kept[CAUSES:].mean(),
    }
    choices = {"all": np.ones(len(kept), bool), "selected": kept, "causes": np.arange(CAUSES)}
    for name, columns in choices.items():
        model = LinearRegression() if setting["target"] == "numeric" else LogisticRegression()
        model.fit(X[:, columns], y)
        scores = evaluate(model, test[:, columns], truth, np.zeros(len(truth)))
        found[f"RMSE, {name}"] = scores.average
    return found


def results(run, grid, repeats):
    """Each setting is run with seeds of its own."""
    records = [
        setting | run([repeat, index], setting)
        for repeat in range(repeats)
        for index, setting in enumerate(grid)
    ]
    return pd.DataFrame(records).set_index(list(grid[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs of each setting")
    repeats = parser.parse_args().repeats
    warnings.simplefilter("ignore")
    clean = results(clean_run, CLEAN, repeats)
    print("Nothing is spurious")
    for level in (["target", "features"], "term", "correlation"):
        print(clean.groupby(level, sort=False).sum().to_string(), "\n")
    print(f"A cause was dropped in {clean['with a drop'].mean():.1%} of {len(clean):,} runs.\n")
    mixed = results(mixed_run, MIXED, repeats).groupby("target", sort=False).mean()
    print("Causes and spurious features", mixed.to_string(float_format="{:.3f}".format), sep="\n")


if __name__ == "__main__":
    main()
