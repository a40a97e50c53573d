"""Error by environment, and intervals for the coefficients."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length

from .common import Array, check_count
from .errors import StableCVXError, WeightWarning
from .metrics import average_error, stability_error


@dataclass(frozen=True)
class Evaluation:
    """RMSE across environments. For a classifier it is between probability and label.

    Attributes
    ----------
    by_environment : DataFrame
        ``n`` and ``rmse``; for a classifier also ``error_rate`` and, with two classes, ``auc``.
    average, stability, worst : float
        The RMSEs' mean, sample standard deviation (NaN for one environment) and maximum.
    """

    by_environment: pd.DataFrame
    average: float
    stability: float
    worst: float

    def __str__(self) -> str:
        return (
            f"{self.by_environment.to_string(float_format='{:.5g}'.format)}\n"
            f"average {self.average:.5g}, stability {self.stability:.5g}, worst {self.worst:.5g}"
        )


def take_rows(data: Any, rows: Array) -> Any:
    if sparse.issparse(data):
        return data.tocsr()[rows]
    return data.iloc[rows] if hasattr(data, "iloc") else np.asarray(data)[rows]


def row_errors(model: Any, X: Any, y: ArrayLike) -> dict[str, Array]:
    """Each row's ``squared`` error; for a classifier also whether it is ``wrong``."""
    truth = np.asarray(y)
    if truth.ndim != 1 or pd.isna(truth).any():
        raise ValueError("y must be a vector with no missing values.")
    if not hasattr(model, "predict_proba"):
        return {"squared": (np.asarray(model.predict(X), dtype=float) - truth.astype(float)) ** 2}
    actual = truth.astype(object)[:, None] == np.asarray(model.classes_, dtype=object)
    if not actual.any(axis=1).all():
        label = truth[~actual.any(axis=1)].tolist()[0]
        raise ValueError(f"y has the label {label!r}, which the model was not trained on.")
    probability = model.predict_proba(X)
    errors = {
        # Halving makes this (p - y)^2 for two classes.
        "squared": np.square(probability - actual).sum(axis=1) / 2,
        "wrong": ~actual[np.arange(len(truth)), probability.argmax(axis=1)],
    }
    if actual.shape[1] == 2:
        errors |= {"score": probability[:, 1], "positive": actual[:, 1]}
    return errors


def _auc(score: Array, positive: Array) -> float:
    ones, zeros = positive.sum(), (~positive).sum()
    return (rankdata(score)[positive].mean() - (ones + 1) / 2) / zeros if ones and zeros else np.nan


def evaluate(model: Any, X: ArrayLike, y: ArrayLike, environments: ArrayLike) -> Evaluation:
    """Score a fitted regressor or classifier in each environment, given one label for each row."""
    check_consistent_length(X, y, environments)
    codes, labels = pd.factorize(pd.Series(environments), sort=True)
    if (codes < 0).any():
        raise ValueError(f"environments has {(codes < 0).sum()} missing label(s).")
    errors, records = row_errors(model, X, y), []
    for code in range(len(labels)):
        part = {name: values[codes == code] for name, values in errors.items()}
        record = {"n": len(part["squared"]), "rmse": np.sqrt(part["squared"].mean())}
        if "wrong" in part:
            record["error_rate"] = part["wrong"].mean()
        if "score" in part:
            record["auc"] = _auc(part["score"], part["positive"])
        records.append(record)
    table = pd.DataFrame(records, pd.Index(list(labels), name="environment"))
    rmse = table["rmse"]
    stability = stability_error(rmse) if len(rmse) > 1 else np.nan
    return Evaluation(table, average_error(rmse), stability, float(rmse.max()))


def bootstrap(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_resamples: int = 200,
    level: float = 0.95,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> pd.DataFrame:
    """Percentile intervals from refitting a clone, weights and automatic bounds included.

    Returns ``estimate, lower, upper, std_error`` for each coefficient and the intercept. Resamples
    that cannot be fitted are counted in a warning; more than a tenth of them is an error.
    """
    check_count("n_resamples", n_resamples, 2)
    if not 0 < level < 1:
        raise ValueError(f"level must be in the range (0, 1); got {level!r}.")
    model = clone(estimator).fit(X, y)
    if np.size(model.intercept_) > 1:
        raise ValueError("bootstrap takes a regressor or a classifier of two classes.")
    n = len(np.asarray(y))
    seeds = check_random_state(random_state).randint(2**31 - 1, size=n_resamples)
    results = Parallel(n_jobs)(delayed(_resampled)(estimator, X, y, n, seed) for seed in seeds)
    if failures := [result for result in results if isinstance(result, str)]:
        message = f"{len(failures)} of {n_resamples} resamples could not be fitted: {failures[0]}"
        if len(failures) > n_resamples / 10:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)
    draws = np.array([result for result in results if not isinstance(result, str)])
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    names = getattr(X, "columns", [f"x{j}" for j in range(draws.shape[1] - 1)])
    columns = {"lower": lower, "upper": upper, "std_error": draws.std(axis=0, ddof=1)}
    estimate = np.append(model.coef_, model.intercept_)
    return pd.DataFrame({"estimate": estimate, **columns}, [*names, "(intercept)"])


def _resampled(estimator: Any, X: Any, y: Any, n: int, seed: int) -> Array | str:
    rows = np.random.default_rng(seed).integers(0, n, n)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", WeightWarning)  # the fit to all rows has given them
        try:
            model = clone(estimator).fit(take_rows(X, rows), take_rows(y, rows))
        except (StableCVXError, ValueError) as error:
            return str(error)
    return np.append(model.coef_, model.intercept_)
