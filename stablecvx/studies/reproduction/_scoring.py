"""A cell of a study: fit each method to one training set, and measure it."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import f1_score, roc_auc_score
from threadpoolctl import threadpool_limits

from ...evaluation import evaluate
from ...metrics import effective_sample_size
from ...selection import Selected
from ..running import Row, failure
from ._study import Split


def score(
    draw: Callable[[int], Split], seed: int, methods: Mapping[str, Any], size: Row, tabled: Any
) -> list[Row]:
    """``size`` goes on every row, and ``tabled`` is as in `Case`."""
    split, rows = draw(seed), []
    # One thread makes the numbers the same however many workers share the machine.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # convergence and the sample size are recorded instead
        for name, method in methods.items():
            started = time.perf_counter()
            try:
                model = _fit(method, split, seed)
                found = _measure(model, split, time.perf_counter() - started)
                figures = {} if tabled is None else tabled(model)
                found += [{"metric": f"table_{k}", "value": v} for k, v in figures.items()]
            except Exception as error:
                found = [failure(error)]
            rows += [{**size, "method": name, **row} for row in found]
    return rows


def _fit(method: Any, split: Split, seed: int) -> Any:
    """A method is an estimator or, in the built-in studies, a function of the split."""
    if not hasattr(method, "fit"):
        return method(split)
    model = clone(method, safe=False)
    if hasattr(model, "get_params"):
        unset = [name for name, value in model.get_params().items() if value is None]
        given = {name: seed for name in unset if name.rpartition("__")[2] == "random_state"}
        masks = {"balance_mask", "selector__balance_mask"}.intersection(unset)
        model.set_params(**given, **dict.fromkeys(masks, split.balance_mask))
    model.fit(split.X.copy(), split.y.copy())  # the next method needs the rows as they were
    return model


def _measure(model: Any, split: Split, seconds: float) -> list[Row]:
    result = evaluate(model, split.X_test, split.y_test, split.environment)
    if not np.isfinite(result.by_environment["rmse"]).all():
        raise ValueError("Some predictions are not finite.")
    values = {"average": result.average, "stability": result.stability, "worst": result.worst}
    values |= result.by_environment.drop(columns=["n", "rmse"]).mean().to_dict()
    chosen = getattr(model, "best_estimator_", model)
    values |= _beta_errors(chosen, split)
    if np.shape(getattr(chosen, "weights_", ())) == (len(split.y),):
        values["ess_fraction"] = effective_sample_size(chosen.weights_) / len(split.y)
    if hasattr(chosen, "certificate_"):
        values["converged"] = all(each.converged for each in np.ravel([chosen.certificate_]))
    if isinstance(model, Selected):
        values["features_kept"] = model[0].get_support().mean()
    if hasattr(model, "reweighted_"):
        values["reweighted"] = model.reweighted_
    values["seconds"] = seconds
    rows = [{"metric": name, "value": float(value)} for name, value in values.items()]
    each = result.by_environment["rmse"].items()
    rows += [{"environment": str(name), "metric": "rmse", "value": v} for name, v in each]
    return rows + _against_the_rest(model, split) + split.further_rows(model)


def _against_the_rest(model: Any, split: Split) -> list[Row]:
    """With more than two classes: the means over them of scores for telling each from the rest."""
    if len(getattr(model, "classes_", ())) <= 2 or not hasattr(model, "decision_function"):
        return []
    scores, environments = model.decision_function(split.X_test), np.asarray(split.environment)
    actual, found = np.asarray(split.y_test)[:, None] == model.classes_, {}
    for name in pd.unique(environments):
        truth, values = actual[environments == name], scores[environments == name]
        found[str(name)] = {
            "rest_accuracy": np.mean(truth == (values > 0)),
            "rest_auc": roc_auc_score(truth, values) if truth.any(axis=0).all() else np.nan,
            "rest_f1": f1_score(truth, values > 0, average="macro", zero_division=0.0),
        }
    table = pd.DataFrame(found).assign(**{"": lambda table: table.mean(axis=1)})
    return [
        {"environment": name, "metric": metric, "value": float(value)}
        for name, column in table.items()
        for metric, value in column.items()
    ]


def _beta_errors(model: Any, split: Split) -> dict[str, float]:
    beta = np.ravel(getattr(model, "coef_", ()))
    if split.beta is None or len(beta) != len(truth := np.asarray(split.beta)):
        return {}
    if hasattr(model, "classes_"):  # a label fixes beta's direction, not its length
        beta = beta * np.abs(truth).sum() / max(np.abs(beta).sum(), 1e-300)
    error = np.abs(beta - truth)
    if split.stable is None or (stable := np.asarray(split.stable, dtype=bool)).all():
        return {"beta_error": error.sum()}
    biased = ~stable if split.biased is None else np.asarray(split.biased, dtype=bool)
    parts = {"beta_s_error": error[stable].sum(), "beta_v_error": error[biased].sum()}
    return {"beta_error": error.sum(), **parts}
