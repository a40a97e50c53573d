"""The protocol of DWR's and SRDO's tables, whose RMSEs belong to the fit nearest the true β.

That fit is known only once every seed has run. So it is made again in a cell of its own, and scored
on all the test sets there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...common import Array
from ..running import Cell, Row
from ._scoring import fit, one_thread
from ._study import BestFit, Case, Split

#: This many of the nearest fits are scored. Their spread shows how much a best fit owes to chance.
NEAREST = 5


def best_fit_cells(case: Case, results: pd.DataFrame) -> list[Cell]:
    """``results`` has the case's rows. A method without coefficients has no best fit."""
    if case.best_fit is None:
        return []
    errors = results[results["metric"] == "beta_error"].sort_values("value", kind="stable")
    nearest = {name: rows["seed"][:NEAREST].tolist() for name, rows in errors.groupby("method")}
    cells = []
    for methods, key in case.groups:
        if seeds := {name: [*map(int, nearest[name])] for name in methods if name in nearest}:
            arguments = {"draw": case.draw, "methods": methods, "seeds": seeds}
            parts = [{"method": name, "seed": each[0]} for name, each in seeds.items()]
            arguments["protocol"] = case.best_fit
            cells.append(Cell(_retest, {**case.labels}, arguments, [key, seeds], parts))
    return cells


def _retest(
    draw: Callable[[int], Split],
    methods: Mapping[str, Any],
    seeds: Mapping[str, Sequence[int]],
    protocol: BestFit,
) -> list[Row]:
    with one_thread():
        splits = {seed: draw(seed) for seed in set().union(*seeds.values())}
        models = {
            name: [fit(methods[name], splits[seed], seed) for seed in each]
            for name, each in seeds.items()
        }
        curves: dict[str, Any] = dict.fromkeys(models, 0.0)
        for test in map(draw, range(protocol.test_sets)):
            for name, fits in models.items():
                curves[name] += np.array([_rmse(each, test) for each in fits]) / protocol.test_sets
    rows = []
    for name, curve in curves.items():
        figures = {
            "average": curve.mean(axis=1),
            "stability": curve.std(axis=1, ddof=protocol.ddof),
        }
        for metric, values in figures.items():
            found = {"best_fit": values[0], "best_fit_spread": pd.Series(values).std()}
            labels = {"method": name, "seed": seeds[name][0]}
            rows += [{**labels, "metric": f"{x}_{metric}", "value": v} for x, v in found.items()]
    return rows


def _rmse(model: Any, test: Split) -> Array:
    """In each environment."""
    environments = pd.factorize(np.asarray(test.environment))[0]
    squares = (np.ravel(model.predict(test.X_test)) - test.y_test) ** 2
    return np.sqrt(np.bincount(environments, squares) / np.bincount(environments))
