"""A linear model together with the preprocessing of the table that it was fitted to."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils.validation import check_consistent_length

from .._common import Array, Summary, as_plain, as_vector, option, to_plain, unlinked_program
from ..estimators import linked, links_of, probabilities
from ._encoding import Column, Encoder
from ._fitting import Fitted
from ._frames import table_of
from ._numbers import FLAGS
from ._summary import table_summary
from ._table import Format, Table
from ._totals import without_totals
from ._training import Recipe, prepare

Names = str | Sequence[str]
#: The methods that end in logistic regression.
_MULTINOMIAL = ("srdo", "select", "Reweighted")


@dataclass(frozen=True)
class TableModel:
    """A linear model of a table that has text, categories and gaps, with all its preprocessing.

    `TableModel.fit` makes one from a data frame, and ``stablecvx fit --out`` from a file.

    Attributes
    ----------
    target : str
        The name of the column that is predicted.
    coefficients : ndarray of shape (outputs, encoded columns)
        In the table's units.
    intercepts : ndarray of shape (outputs,)
        The constant of each output.
    classes : list of str
        The classes' labels as text; empty for a regression. ``classes_`` has their own values.
    details : dict
        What ``--json`` prints: the method, named coefficients, bounds, duals, certificate, notes,
        warnings, and the error by environment.
    estimator : fitted estimator or None
        The model of the encoded columns, with its ``summary()``. It is not saved.
    weights : DataFrame or None
        Each row's weight, or NaN if the row was not trained on. It is not saved.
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
    _keep_na: list[str] = field(repr=False, default_factory=list)
    #: The target's own value for each class, if the target came from a data frame.
    _values: list[Any] = field(repr=False, default_factory=list)
    estimator: Any = field(repr=False, default=None, metadata={"saved": False})
    weights: pd.DataFrame | None = field(repr=False, default=None, metadata={"saved": False})
    #: The `Recipe` and the `Format` by which the training frame was read.
    _preparation: Any = field(repr=False, default=None, metadata={"saved": False})

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        target: str,
        *,
        features: Names = (),
        exclude: Names = (),
        categorical: Names = (),
        method: str | None = None,
        tune: bool = False,
        threshold: float | None = None,
        missing: str | None = None,
        na: Names = (),
        keep_na: Names = (),
        keep_spellings: bool = False,
        keep_totals: bool = False,
        env: Names = (),
        env_width: float | None = None,
        train_env: Names = (),
        exempt: Sequence[Any] = (),
        restarts: int = 0,
        bootstrap: int | None = None,
        **parameters: Any,
    ) -> TableModel:
        """Prepare a data frame as the command prepares a file, and return the fitted model.

        Whatever is left out, merged or filled in is said in a warning, and in ``details["notes"]``.
        Messages number the rows from 0, as ``iloc`` does.

        Parameters
        ----------
        frame : DataFrame
            From pandas, polars or the like. Its text and ``category`` columns are one-hot encoded.
        target : str
            The column to predict.
        features, exclude : str or list of str
            The columns to use, and those not to. The default is all but identifiers and dates.
        categorical : str or list of str
            Numeric columns to encode as categories.
        method : {"dwr", "crlr", "srdo", "select"}, optional
            The default is CRLR for a target of text, categories or two values, and else DWR.
            ``"select"`` is `StableSelector`, and then least squares or logistic regression.
        tune : bool
            Choose the bounds, or no weights, by validation.
        threshold : float, optional
            Classify whether a numeric target exceeds this.
        missing : {"drop", "impute"}, optional
            What to do with rows that have gaps. Without it, a gap is an error.
        na : str or list of str
            More marks for a missing value, each ``"MARK"`` or ``"COLUMN=MARK"``.
        keep_na : str or list of str
            Columns in which the text ``NA`` is a category.
        keep_spellings, keep_totals : bool
            Keep ``AA`` and ``aa`` apart; treat rows of totals as data.
        env : str or list of str
            The columns that name each row's environment.
        env_width : float, optional
            Cut a numeric ``env`` column into bins of this width.
        train_env : str or list of str
            Fit to these environments, and test on the others.
        exempt : pair of str, or list of pairs
            Columns that are not to be balanced against each other, such as one and its square.
        restarts : int
            More fits from random weights, of which the best is kept.
        bootstrap : int, optional
            Give each coefficient a 95% interval, from this many resamples. They are in `summary`,
            and in ``details["intervals"]``.
        **parameters
            Arguments of the estimator, such as ``lambda2`` or ``solver``. Here ``standardize`` is
            True unless it is given.
        """
        given = Format(decimal=".", na=_texts(na), keep_na=_texts(keep_na), keep_totals=keep_totals)
        whole = table_of(frame := as_plain(frame), given)
        whole.check_marks()
        recipe = Recipe(
            str(target),
            _texts(features),
            _texts(exclude),
            _texts(categorical),
            threshold,
            method,
            missing,
            keep_spellings,
            _texts(env),
            env_width,
            _texts(train_env),
            _pairs(exempt),
            restarts,
            bootstrap,
        )
        data = prepare(without_totals(whole), recipe, whole.notes)
        fitted = Fitted.of(data, tune, parameters, [*whole.notes])
        for note in whole.notes:
            warnings.warn(note, stacklevel=2)
        weights = fitted.weights.reindex(whole.cells.index).set_axis(frame.index)
        model = replace(table_model(fitted), weights=weights)
        if not model.classes or threshold is not None:
            return model
        # Each class is predicted as the value that it has in the first row that was trained on.
        column = frame.iloc[:, list(whole.cells.columns).index(data.target)]
        firsts = data.positions[np.unique(data.rows[1], return_index=True)[1]]
        return replace(model, _values=[_plain(value) for value in column.iloc[firsts]])

    def predict(self, frame: pd.DataFrame) -> Array:
        """Predictions for a frame with the original columns, which are matched by name.

        A class is one of the target's own values. Under a ``threshold`` it is 1 or 0.
        """
        X = self._encode(frame)
        return self.classes_[self._probabilities(X).argmax(1)] if self.classes else self._predict(X)

    def predict_proba(self, frame: pd.DataFrame) -> Array:
        """Each row's probability of each of the ``classes``, for a frame as in `predict`."""
        if not self.classes:
            raise ValueError("This model is a regression; it has no probabilities.")
        return self._probabilities(self._encode(frame))

    def summary(self) -> Summary:
        """The coefficients with any intervals, and the estimator's bounds and certificate.

        A model that was loaded has no estimator, so it has those only in its ``details``.
        """
        return table_summary(self, self._encoder.names)

    def for_refits(self, frame: Any, y: Any, groups: Any) -> tuple[Any, Any, Any, Any]:
        """The estimator and its rows, for `stablecvx.bootstrap`. This may change."""
        if self.estimator is None:
            raise ValueError(
                "A TableModel that was loaded has no estimator to refit. Fit it again, and give "
                f"{option('bootstrap')} to keep the intervals in its file."
            )
        recipe, given = self._preparation
        frame = as_plain(frame)
        check_consistent_length(frame, y, groups)
        if y is not None:
            frame = frame.rename(columns=str).assign(**{self.target: np.asarray(as_vector(y))})
        data = prepare(without_totals(table_of(frame, given)), recipe, [])
        if (data.encoder.names, data.classes) != (self._encoder.names, self.classes):
            raise ValueError("This frame has other features, categories or classes than the model.")
        own_groups = None if groups is None else np.asarray(as_vector(groups))[data.positions]
        return self.estimator, *data.rows, own_groups

    @property
    def classes_(self) -> Array:
        """The ``classes`` as the target's own values. A regression has no such attribute."""
        if not self.classes:
            raise AttributeError("A regression has no classes_.")
        values = pd.Series(self._values or _typed(self.classes), dtype=object)
        return values.infer_objects().to_numpy()

    @property
    def unlinked_program_(self) -> str | None:
        """As in `stablecvx.DWR`, but None where an estimator would not have it."""
        return self.details.get("unlinked_program")

    @property
    def _labels(self) -> Array:
        return np.array(self.classes, dtype=object)

    def target_values(self, y: ArrayLike) -> Array:
        """The target column y as the model states it: numbers, or its ``classes_``."""
        table = table_of(
            pd.DataFrame({self.target: np.asarray(as_vector(y), dtype=object)}), self._format
        )
        truth = self._truth(table, self.target, [])
        own = dict(zip(self.classes, self.classes_)) if self.classes else {}
        return (truth.map(lambda label: own.get(label, label)) if own else truth).to_numpy()

    @property
    def _format(self) -> Format:
        return Format(decimal=".", na=self._na, keep_na=self._keep_na)

    def _truth(self, table: Table, target: str, notes: list[str]) -> pd.Series:
        name = table.find(target)
        if not self.classes:
            return table.numbers(name)
        labels = table.labels(name, self._threshold)
        positions = self._encoder.spelling.positions(labels, self.classes, notes)
        return labels.where(positions < 0, self._labels[positions])

    def _encode(self, frame: pd.DataFrame) -> Array:
        table = table_of(frame, self._format)
        features = self._features(table)
        if self._missing != "impute" and (gaps := list(features.columns[features.isna().any()])):
            raise ValueError(
                f"Column {gaps[0]!r} has missing values, and this model does not impute."
            )
        X, notes = self._encoder.transform(features)
        for note in (*table.notes, *notes):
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

    def _probabilities(self, X: Array) -> Array:
        """CRLR fits each class against the rest, but logistic regression fits all at once."""
        scores = self._scores(X)
        multinomial = scores.ndim > 1 and self.details.get("method") in _MULTINOMIAL
        if multinomial:
            return softmax(scores, axis=1)
        return probabilities(scores, links_of(self.estimator))

    def _predict(self, X: Array) -> Array:
        if not self.classes:
            return linked(links_of(self.estimator)[0], self._scores(X))
        return self._labels[self._probabilities(X).argmax(axis=1)]


def _plain(value: Any) -> Any:
    """A value that a model file can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)


def _typed(labels: list[str]) -> list[Any]:
    """Labels from a file, as the numbers or the truth values that they spell."""
    if all(label.casefold() in FLAGS for label in labels):
        return [bool(FLAGS[label.casefold()]) for label in labels]
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    return labels if numbers.isna().any() else numbers.tolist()


def _texts(names: Any) -> list[str]:
    return [str(name) for name in ([names] if np.ndim(names) == 0 else names)]


def _pairs(given: Any) -> list[list[str]]:
    """Two names are one pair."""
    entries = [given] if isinstance(given, str) else list(given)
    is_one = entries and not any(np.ndim(entry) for entry in entries)
    return [_texts(pair) for pair in ([entries] if is_one else entries)]


def table_model(fitted: Fitted) -> TableModel:
    data, given = fitted.data, fitted.data.table.format
    return TableModel(
        data.target,
        np.atleast_2d(fitted.model.coef_),
        np.atleast_1d(fitted.model.intercept_),
        data.classes,
        to_plain(fitted.details),
        data.encoder,
        data.recipe.threshold,
        data.recipe.missing,
        list(given.na),
        [name for name in data.table.cells.columns if name != "file"],
        list(given.keep_na),
        estimator=fitted.model,
        _preparation=(data.recipe, given),
    )


class Encoded:
    """A table model as a predictor of rows that are already encoded. Its classes are text."""

    def __init__(self, model: TableModel) -> None:
        self.predict = lambda X: model._predict(np.asarray(X))
        self.unlinked_program_ = model.unlinked_program_
        if model.classes:
            self.classes_ = model._labels
            self.predict_proba = lambda X: model._probabilities(np.asarray(X))


class TableReader:
    """Prepares a new table for a saved model, in the way that its training table was prepared."""

    def __init__(self, model: Any) -> None:
        self.model = model if isinstance(model, TableModel) else _of_estimator(model)
        self.encoder, self.missing = self.model._encoder, self.model._missing
        self.names, self.format = self.model._names, self.model._format
        self.features, self.truth = self.model._features, self.model._truth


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
        {"method": type(model).__name__, "unlinked_program": unlinked_program(model)},
        Encoder([Column(name, np.nan) for name in names]),
        None,
        None,
        [],
        names,
    )
