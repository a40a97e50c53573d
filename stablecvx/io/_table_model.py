"""A linear model together with the preprocessing of the table that it was fitted to."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ..common import Array
from ..estimators import probabilities
from ._encoding import Column, Encoder, label_positions
from ._table import Format, Table


@dataclass(frozen=True)
class TableModel:
    """What ``stablecvx fit --out`` saves, and `stablecvx.load` returns for that file.

    Attributes
    ----------
    target : str
    coefficients : ndarray of shape (outputs, encoded columns), in the table's units
    intercepts : ndarray of shape (outputs,)
    classes : list of str
        Empty for a regression.
    details : dict
        What ``--json`` printed: the method, bounds, duals, certificate and warnings.
    """

    target: str
    coefficients: Array
    intercepts: Array
    classes: list[str]
    details: dict[str, Any]
    _encoder: Encoder = field(repr=False)
    _threshold: float | None = field(repr=False)  # the class is whether the target exceeds it
    _missing: str | None = field(repr=False)
    _na: list[str] = field(repr=False)
    _names: list[str] = field(repr=False)  # of all the table's columns, for files with no header

    def predict(self, frame: pd.DataFrame) -> Array:
        """Predictions for a table with the original columns, which are matched by name."""
        return self._predict(self._encode(frame))

    def predict_proba(self, frame: pd.DataFrame) -> Array:
        if not self.classes:
            raise ValueError("This model is a regression; it has no probabilities.")
        return probabilities(self._scores(self._encode(frame)))

    def _encode(self, frame: pd.DataFrame) -> Array:
        cells = frame.rename(columns=str).astype(object)
        cells.index = pd.MultiIndex.from_product([["the frame"], frame.index])
        features = self._features(Table(cells, Format(decimal="."), known_marks=self._na))
        if self._missing != "impute" and (gaps := list(features.columns[features.isna().any()])):
            raise ValueError(
                f"Column {gaps[0]!r} has missing values, and this model does not impute."
            )
        X, notes = self._encoder.transform(features)
        for note in notes:
            warnings.warn(note, stacklevel=3)
        return X.to_numpy()

    def _features(self, table: Table) -> pd.DataFrame:
        columns = {}
        for column in self._encoder.columns:
            read = table.text if column.categories else table.numbers
            columns[column.name] = read(table.find(column.name))
        return pd.DataFrame(columns)

    def _scores(self, X: Array) -> Array:
        scores = X @ self.coefficients.T + self.intercepts
        return scores[:, 0] if len(self.intercepts) == 1 else scores

    def _predict(self, X: Array) -> Array:
        if not self.classes:
            return self._scores(X)
        return np.array(self.classes, dtype=object)[probabilities(self._scores(X)).argmax(axis=1)]


def class_labels(table: Table, name: str, threshold: float | None) -> pd.Series:
    """A column as labels, with 1 and 1.0 spelled alike."""
    if threshold is None and not table.is_numeric(name):
        return table.text(name)
    values = table.numbers(name)
    if threshold is not None:
        values = (values > threshold).astype(float).where(values.notna())
    return values.map("{:.15g}".format, na_action="ignore").astype(object)


class Encoded:
    """A table model as a scikit-learn predictor of rows that are already encoded."""

    def __init__(self, model: TableModel) -> None:
        self.predict = lambda X: model._predict(np.asarray(X))
        if model.classes:
            self.classes_ = np.array(model.classes, dtype=object)
            self.predict_proba = lambda X: probabilities(model._scores(np.asarray(X)))


class TableReader:
    """Prepares a new table for a saved model, in the way that its training table was prepared."""

    def __init__(self, model: Any) -> None:
        self.model = model if isinstance(model, TableModel) else _of_estimator(model)
        self.encoder, self.missing = self.model._encoder, self.model._missing
        self.names, self.known_marks = self.model._names, self.model._na
        self.features = self.model._features

    def truth(self, table: Table, target: str) -> pd.Series:
        """The target as the model states it: numbers, or its own spelling of the classes."""
        name = table.find(target)
        if not self.model.classes:
            return table.numbers(name)
        labels = class_labels(table, name, self.model._threshold)
        positions = label_positions(labels, self.model.classes)
        return labels.where(positions < 0, np.array(self.model.classes, dtype=object)[positions])


def _of_estimator(model: Any) -> TableModel:
    """An estimator that was saved from Python, for the command to use."""
    if not hasattr(model, "coef_"):
        raise ValueError(
            f"The command takes linear models only. Load this {type(model).__name__} in Python."
        )
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "This model was fitted without column names, so it cannot match a table's."
        )
    names = list(model.feature_names_in_)
    return TableModel(
        "",
        np.atleast_2d(model.coef_),
        np.atleast_1d(model.intercept_),
        [f"{c:.15g}" if isinstance(c, float) else str(c) for c in getattr(model, "classes_", [])],
        {},
        Encoder([Column(name, np.nan) for name in names]),
        None,
        None,
        [],
        names,
    )
