"""Fitting and predicting, for the constrained and the penalised linear models alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from .._common import NEEDS_LINK, Array, Matrix, Progress, Summary, showing_progress
from .._engine import row_threads
from ..programs import CRLRProgram, DWRProgram, Program
from . import _warnings
from ._core import Arguments, ProgramEstimator, feature_names
from ._inputs import checked, training_data
from ._link import Link, linked, probabilities
from ._mixins import ClassifierMixin, RegressorMixin
from ._posed import Posed
from ._search import RuleSearch, keep_class_means
from ._solve import Fit, ProgramSolver, Solution
from ._summary import summary_of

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
    #: For each target, a variant's own link.
    _links: Sequence[Link] = (None,)

    def _bounds_and_penalties(
        self, arguments: Arguments
    ) -> tuple[dict[str, float], frozenset[str], Any]:
        """The bounds, the names of the automatic ones, and the penalties if there are any."""
        return *arguments.bounds(), None

    def _targets(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array | None]:
        """The checked data, with a number for each label."""
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, sample_weight: Any, posed: Posed | None = None) -> Posed:
        """Solve one program for each target.

        A `Posed` is the data as the programs see them, with the work that their fits share. It is
        returned, so that a later fit to the same data can take it up.
        """
        X, y, self.sample_weight_ = self._targets(X, y, sample_weight)
        arguments = Arguments.of(self)
        settings = arguments.settings()
        bounds, automatic, penalties = self._bounds_and_penalties(arguments)
        posed = posed or Posed(arguments, X, y, self.sample_weight_)

        # A regression has one target, and so do two classes. More are each fitted against the rest.
        rows = posed.rows
        labels = getattr(self, "classes_", np.empty(0)).tolist()
        classes = {repr(label): rows.y == code for code, label in enumerate(labels)}
        targets = classes or {"": rows.y}
        if len(classes) == 2:
            targets = {"": rows.y == 1}
        rule = arguments.rule(list(classes.values()), rows.counts)
        searches = {}
        with row_threads(), showing_progress(settings.verbose), posed.completing_refusals():
            for (label, target), start in zip(targets.items(), self._starts(len(targets), posed)):
                if len(targets) > 1:
                    Progress.begin(f"class {label}")
                program, engine, baseline = posed.program(target.astype(float, copy=False), bounds)
                solver = ProgramSolver(
                    program,
                    settings,
                    automatic,
                    penalties=penalties,
                    start=start,
                    engine=engine,
                    l1_fraction=arguments.l1_fraction,
                )
                searches[label] = RuleSearch(solver, baseline, rule, arguments.adjustable)
            if len(targets) > 1 and arguments.adjustable:
                keep_class_means(list(searches.values()))
            notes = _notes(list(searches.values()), posed, feature_names(self), classes)

        solutions = [_as_reported(search.chosen.solution, posed) for search in searches.values()]
        self._keep(solutions, posed, bool(classes))
        self._keep_links([search.program for search in searches.values()])
        self.uniform_imbalance_ = baseline.imbalance
        if isinstance(program, CRLRProgram):
            self.thresholds_ = program.thresholds * posed.data.scale + posed.data.location
        accounts = {label: search.account() for label, search in searches.items()}
        self.adjustments_ = [
            f"Class {label}: {account}" if len(targets) > 1 else account
            for label, account in accounts.items()
            if account
        ]
        _warnings.announce(self, solutions, notes)
        return posed

    def _keep(self, solutions: list[Solution], posed: Posed, is_classifier: bool) -> None:
        """Set the fitted attributes, for the user's own rows and in the user's own units."""
        is_single = len(solutions) == 1
        for attribute, source in PER_PROBLEM.items():
            values = [getattr(solution, source) for solution in solutions]
            setattr(self, attribute, values[0] if is_single else values)
        weights = [posed.rows.spread(solution.W) for solution in solutions]
        self.weights_ = weights[0] if is_single else np.array(weights)
        self.n_iter_ = max(len(solution.history) for solution in solutions)
        self.solver_, self.fallbacks_ = solutions[0].solver, solutions[0].fallbacks
        self._claimed = all(solution.claimed for solution in solutions)
        coef = np.array([solution.beta for solution in solutions]) / posed.data.scale
        intercept = np.array([x.intercept for x in solutions]) - coef @ posed.data.location
        self.coef_ = coef if is_classifier else coef[0]
        self.intercept_ = intercept if is_classifier else float(intercept[0])

    def _keep_links(self, programs: list[Program]) -> None:
        self._links = [program.own_link() for program in programs]
        self.__dict__.pop("unlinked_program_", None)
        if any(program.lacks_link() for program in programs):
            self.unlinked_program_ = type(programs[0]).__name__

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the weights and the coefficients.

        Parameters
        ----------
        X : array or sparse matrix of shape (n, p)
            The features.
        y : array of shape (n,)
            The target.
        sample_weight : array of shape (n,), optional
            How many times each row counts. The fit is the one for rows repeated that often, and
            ``weights_`` has the weight of all of a row's copies together.
        """
        self._fit(X, y, sample_weight)
        return self

    def _starts(self, count: int, posed: Posed) -> list[Fit | None]:
        data = posed.data
        # A model that was converted from the other form (see `_penalized`) starts from that fit.
        last = self.__dict__.pop("_initial", None)
        if last is None and hasattr(self, "coef_"):
            last = self.weights_, self.coef_, self.intercept_
        if not self.warm_start or last is None or np.size(last[1]) != count * len(data.scale):
            return [None] * count
        weights = map(posed.rows.gather, np.atleast_2d(last[0]))
        coef = np.reshape(last[1], (count, -1))
        intercepts = last[2] + coef @ data.location
        return [Fit(*start) for start in zip(weights, coef * data.scale, intercepts)]

    def _linear(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "coef_")
        return checked(self, X) @ self.coef_.T + self.intercept_

    def summary(self) -> Summary:
        """Coefficients, bounds with duals, effective sample size and imbalance, as text or HTML."""
        check_is_fitted(self, "coef_")
        return summary_of(self)


def _as_reported(solution: Solution, posed: Posed) -> Solution:
    """Put the restarts' coefficients in the user's units, and add any scaling to the bounds.

    With that key, ``DWR(**model.bounds_)`` poses the same program again.
    """
    if (restarts := solution.restarts) is not None:
        coef = np.stack(restarts.pop("beta").tolist()) / posed.data.scale
        intercept = restarts.get("intercept", 0.0) - coef @ posed.data.location
        restarts = restarts.assign(intercept=intercept, coef=list(coef))
    return replace(solution, bounds=solution.bounds | posed.scaling, restarts=restarts)


def _notes(
    searches: list[RuleSearch], posed: Posed, names: list[str], classes: dict[str, Array]
) -> list[str]:
    """What the user should hear about the weights, and about the columns."""
    notes, X, counts = [], posed.rows.X, posed.rows.counts
    for search in searches:
        solution, y, guards = search.chosen.solution, search.program.y, search.safeguards
        notes += guards.baseline.notes(solution, names, posed.arguments.given["standardize"])
        if classes:
            is_unbiased = partial(guards.keeps_mean, solution)
            notes += _warnings.about_classes(solution.W, y, classes, counts, is_unbiased)
        else:
            notes += _warnings.about_outcome(solution.W, y, counts)
        if posed.arguments.adjustable and not guards.knows_mean:
            advice = NEEDS_LINK.format(type(search.program).__name__)
            notes.append(f"The weights may have shifted the mean prediction. {advice}")
    if not searches[0].chosen.solution.determined or X.shape[0] <= X.shape[1]:
        notes += _warnings.about_columns(X, searches[0].program, names)
    return notes


class Regressor(RegressorMixin, LinearModel):
    paper_program = DWRProgram

    def _targets(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array | None]:
        rows, target, counts = training_data(
            self, X, y, sample_weight, y_numeric=True, ensure_min_samples=2
        )
        return rows, target.astype(float, copy=False), counts

    def predict(self, X: ArrayLike) -> Array:
        """The prediction for each row of X."""
        return linked(self._links[0], self._linear(X))


class Classifier(ClassifierMixin, LinearModel):
    paper_program = CRLRProgram

    def _targets(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Array, Array | None]:
        rows, labels, counts = training_data(self, X, y, sample_weight)
        self.classes_ = classes_of(labels)
        return rows, np.searchsorted(self.classes_, labels).astype(np.int32), counts

    def decision_function(self, X: ArrayLike) -> Array:
        """Log odds for the rows of X: of ``classes_[1]``, or of each class if there are more."""
        scores = self._linear(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each row of X's probability of each class."""
        return probabilities(self.decision_function(X), self._links)

    def predict(self, X: ArrayLike) -> Array:
        """The most probable class for each row of X."""
        scores = self.predict_proba(X) if any(self._links) else self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


def links_of(model: Any) -> Sequence[Link]:
    """Those of a fitted model or search, for each target. Any other model has none of its own."""
    model = getattr(model, "best_estimator_", model)
    return model._links if isinstance(model, LinearModel) else (None,)


def claimed(model: LinearModel) -> bool:
    """Whether the solver itself reported success. A model that was loaded does not know."""
    return model._claimed


def classes_of(labels: Array) -> Array:
    """The distinct labels, of which there must be two or more."""
    check_classification_targets(labels)
    classes = np.unique(labels)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least two are needed.")
    return classes


class SharedFits:
    """Fits models to one set of data, with one search for their first stages.

    The models may differ only in their bounds, ``scheme`` and the rules behind ``"auto"``.
    """

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        self._data = X, y, sample_weight
        self._posed: dict[Any, Posed] = {}

    def fit(self, model: LinearModel) -> None:
        bounds = tuple(getattr(model, name) for name in model.paper_program.roles)
        self._posed[bounds] = model._fit(*self._data, self._posed.get(bounds))
