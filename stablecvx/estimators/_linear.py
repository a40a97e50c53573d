"""Fitting and predicting, for the constrained and the penalised linear models alike."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ..alternation import Start, solve
from ..common import Array
from ..programs import CRLRProgram, DWRProgram
from . import _warnings
from ._core import Arguments, ProgramEstimator, Scaled, feature_names
from ._summary import Summary

#: Attributes that hold one value for each binary problem, and their source in a Solution.
PER_PROBLEM = {
    "bounds_": "bounds",
    "duals_": "duals",
    "objective_": "objective",
    "certificate_": "certificate",
    "history_": "history",
    "restarts_": "restarts",
}


class LinearModel(ProgramEstimator):
    warm_start: bool
    coef_: Array
    intercept_: Array | float
    bounds_: Any
    duals_: Any
    certificate_: Any

    def _form(self, arguments: Arguments) -> tuple[dict[str, float], frozenset[str], Any]:
        """The bounds, the names of the automatic ones, and the penalties if there are any."""
        return *arguments.bounds(), None

    def _fit(
        self, X: Array, targets: list[Array], classes: dict[str, Array]
    ) -> tuple[Array, Array]:
        """Solve one program for each target. Returns coefficients and intercepts in X's units.

        ``classes`` marks the rows of each class by its name, and is empty for a regression.
        """
        arguments, names = Arguments.of(self), feature_names(self)
        settings, (bounds, automatic, penalties) = arguments.settings(), self._form(arguments)
        data, standardized = arguments.scaled(X), arguments.given["standardize"]
        solutions, notes = [], []
        for y, start in zip(targets, self._starts(len(targets), data)):
            program, rule = (
                arguments.program(data, y, bounds),
                arguments.rule(list(classes.values())),
            )
            solutions.append(
                solution := solve(program, settings, automatic, rule, penalties, start)
            )
            imbalance, found = _warnings.about_balancing(program, solution, names, standardized)
            notes += found
            if classes:
                notes += _warnings.about_classes(solution.W, y, classes)
            else:
                notes += _warnings.about_outcome(solution.W, y)
        if not solutions[0].determined:
            notes += _warnings.about_columns(X, program.fit_intercept, names)
        single = len(solutions) == 1
        for attribute, source in PER_PROBLEM.items():
            values = [getattr(solution, source) for solution in solutions]
            setattr(self, attribute, values[0] if single else values)
        self.weights_ = solutions[0].W if single else np.array([each.W for each in solutions])
        self.n_iter_ = max(len(solution.history) for solution in solutions)
        self.solver_, self.uniform_imbalance_ = solutions[0].solver, imbalance
        self._claimed = all(solution.claimed for solution in solutions)
        if isinstance(program, CRLRProgram):
            self.thresholds_ = program.thresholds * data.scale + data.location
        _warnings.announce(self, solutions, notes)
        coef = np.array([solution.beta for solution in solutions]) / data.scale
        return coef, np.array([solution.intercept for solution in solutions]) - coef @ data.location

    def _starts(self, count: int, data: Scaled) -> list[Start | None]:
        # A conversion between the constrained and the penalised form leaves a first start.
        last = self.__dict__.pop("_initial", None)
        if last is None and hasattr(self, "coef_"):
            last = self.weights_, self.coef_, self.intercept_
        if not self.warm_start or last is None or np.size(last[1]) != count * len(data.scale):
            return [None] * count
        weights, coef = np.atleast_2d(last[0]), np.reshape(last[1], (count, -1))
        intercepts = last[2] + coef @ data.location
        return [Start(*start) for start in zip(weights, coef * data.scale, intercepts)]

    def _linear(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "coef_")
        checked = validate_data(self, X, dtype=np.float64, reset=False)
        return checked @ self.coef_.T + self.intercept_

    def summary(self) -> Summary:
        """Coefficients, bounds with duals, effective sample size and imbalance, as text or HTML."""
        check_is_fitted(self, "coef_")
        return Summary.of(self)


class Regressor(RegressorMixin, LinearModel):
    paper_program = DWRProgram

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the weights and the coefficients from X of shape (n, p) and y of shape (n,)."""
        rows, target = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2
        )
        coef, intercept = self._fit(rows, [target.astype(float, copy=False)], {})
        self.coef_, self.intercept_ = coef[0], float(intercept[0])
        return self

    def predict(self, X: ArrayLike) -> Array:
        return self._linear(X)


class Classifier(ClassifierMixin, LinearModel):
    paper_program = CRLRProgram

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the weights and the coefficients from X of shape (n, p) and n labels."""
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        self.classes_, targets = one_against_rest(labels)
        classes = {repr(label): labels == label for label in self.classes_.tolist()}
        self.coef_, self.intercept_ = self._fit(rows, targets, classes)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Log-odds: shape (n,) for ``classes_[1]``, or (n, classes) with more than two."""
        scores = self._linear(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: ArrayLike) -> Array:
        return probabilities(self.decision_function(X))

    def predict(self, X: ArrayLike) -> Array:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


def claimed(model: LinearModel) -> bool:
    """Whether the solver itself reported success on a fit that was made in this process."""
    return model._claimed


def probabilities(scores: Array) -> Array:
    """From the log-odds of the second class, or of each class against the rest."""
    if scores.ndim == 1:
        return expit(np.column_stack([-scores, scores]))
    return softmax(log_expit(scores), axis=1)


def one_against_rest(labels: Array) -> tuple[Array, list[Array]]:
    """The classes, and a 0/1 target for the second of two or for each of more."""
    check_classification_targets(labels)
    classes = np.unique(labels)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least two are needed.")
    positives = classes[1:] if len(classes) == 2 else classes
    return classes, [(labels == label).astype(float) for label in positives]
