"""Error by environment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score
from sklearn.utils.validation import check_consistent_length

from .._common import Array, as_vector, collected, group_codes, number, require_link
from ..metrics import average_error, stability_error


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

    def to_dict(self) -> dict[str, Any]:
        """Its fields, as plain data."""
        return {"by_environment": self.by_environment.to_dict("index"), **self._overall}

    @property
    def _overall(self) -> dict[str, float]:
        return {"average": self.average, "stability": self.stability, "worst": self.worst}

    def __str__(self) -> str:
        overall = ", ".join(f"{name} {number(value)}" for name, value in self._overall.items())
        table = self.by_environment.to_string(float_format=number, formatters={"n": number})
        return f"{table}\n{overall}"


def row_errors(model: Any, X: Any, y: ArrayLike) -> dict[str, Array]:
    """Each row's ``squared`` error; for a classifier also whether it is ``wrong``."""
    require_link(model)
    truth = np.asarray(getattr(model, "target_values", np.asarray)(y))
    if truth.ndim != 1 or pd.isna(truth).any():
        raise ValueError("y must be a vector with no missing values.")
    if not hasattr(model, "classes_"):
        predicted = np.asarray(model.predict(X), dtype=float).reshape(len(truth))
        return {"squared": (predicted - truth.astype(float)) ** 2}
    classes = np.asarray(model.classes_, dtype=object)
    actual = truth.astype(object)[:, None] == classes
    if not actual.any(axis=1).all():
        label = truth[~actual.any(axis=1)].tolist()[0]
        raise ValueError(f"y has the label {label!r}, which the model was not trained on.")
    if hasattr(model, "predict_proba"):
        probability = np.asarray(model.predict_proba(X))
    else:  # such a model is sure of each prediction
        probability = 1.0 * (np.asarray(model.predict(X), dtype=object)[:, None] == classes)
    errors = {
        # Halving makes this (p - y)^2 for two classes.
        "squared": np.square(probability - actual).sum(axis=1) / 2,
        "wrong": ~actual[np.arange(len(truth)), probability.argmax(axis=1)],
    }
    if actual.shape[1] == 2:
        errors |= {"score": probability[:, 1], "positive": actual[:, 1]}
    return errors


def evaluate(model: Any, X: ArrayLike, y: ArrayLike, environments: ArrayLike) -> Evaluation:
    """Score a fitted model in each environment.

    Parameters
    ----------
    model : regressor, classifier, pipeline or TableModel
        It must be fitted.
    X, y
        The rows to score it on.
    environments : array of shape (n,)
        Names each row's environment.
    """
    X, y, (codes, labels) = collected(X), as_vector(y), group_codes(environments)
    check_consistent_length(X, y, codes)
    if (codes < 0).any():
        raise ValueError(f"environments has {(codes < 0).sum()} missing label(s).")
    errors, records = row_errors(model, X, y), []
    for code in range(len(labels)):
        part = {name: values[codes == code] for name, values in errors.items()}
        record = {"n": len(part["squared"]), "rmse": np.sqrt(part["squared"].mean())}
        if "wrong" in part:
            record["error_rate"] = part["wrong"].mean()
        if "score" in part:
            both = 0 < part["positive"].mean() < 1
            record["auc"] = roc_auc_score(part["positive"], part["score"]) if both else np.nan
        records.append(record)
    table = pd.DataFrame(records, pd.Index(labels, name="environment"))
    rmse = table["rmse"]
    stability = stability_error(rmse) if len(rmse) > 1 else np.nan
    return Evaluation(table, average_error(rmse), stability, float(rmse.max()))
