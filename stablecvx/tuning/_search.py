"""Choose the bounds and the scheme by validation, or choose not to reweight at all."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from tqdm import tqdm

from ..common import Array, check_count
from ..errors import StableCVXError
from ..estimators import CRLR, DWR, ProgramMaker, Summary, keep_arguments, one_against_rest
from ..evaluation import row_errors
from . import _splits

_SCORES = {
    "average": lambda errors: errors.mean(axis=-1),
    "worst": lambda errors: errors.max(axis=-1),
    "average+stability": lambda errors: errors.mean(axis=-1) + errors.std(axis=-1, ddof=1),
}
_PASSED_ON = (
    "solver",
    "program",
    "fit_intercept",
    "standardize",
    "balance_mask",
    "binarize",
    "keep_class_share",
)
_ADOPTED = (
    *("coef_", "intercept_", "weights_", "bounds_", "duals_", "certificate_", "objective_"),
    *("history_", "solver_", "n_iter_", "warnings_", "uniform_imbalance_"),
)


@dataclass(frozen=True)
class _Candidate:
    scheme: str
    imbalance_fraction: float = math.nan
    dispersion_room: float = math.nan

    def __str__(self) -> str:
        if self.scheme == "unweighted":
            return self.scheme
        room = (
            f", dispersion {self.dispersion_room:g} x its least" if self.scheme == "joint" else ""
        )
        return f"{self.scheme}, imbalance {self.imbalance_fraction:.0%}{room}"


def unweighted(model: Any) -> Any:
    """Set a DWR or CRLR to uniform weights: least squares, or logistic regression with C = 1."""
    roles = model.paper_program.roles.items()
    dropped = {name: math.inf for name, role in roles if role in ("balance", "dispersion")}
    exact = {name: 0.0 for name, role in roles if role == "mean"}
    model.set_params(solver="auto", beta_solver=None, solver_options=None)
    return model.set_params(**dropped, **exact, scheme="two_stage", n_restarts=0)


class _Search(BaseEstimator):
    _model: ClassVar[Any]
    imbalance_fractions: Sequence[float]
    dispersion_rooms: Sequence[float]
    schemes: Sequence[str]
    scoring: str
    n_splits: int
    min_gain: float
    n_jobs: int | None
    random_state: Any
    verbose: bool

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Search, then fit the choice to all rows. ``groups`` names each row's environment."""
        numeric = not is_classifier(self)
        rows, target = validate_data(
            self, X, y, dtype=np.float64, y_numeric=numeric, ensure_min_samples=4
        )
        if not numeric:
            self.classes_ = one_against_rest(target)[0]
        candidates = self._candidates()
        if groups is None:
            splits = _splits.shifted(rows, self.n_splits, check_random_state(self.random_state))
        else:
            check_consistent_length(rows, groups)
            splits = _splits.by_group(groups)
        if not numeric:  # a model cannot be scored on a class that it never saw
            splits = [s for s in splits if len(np.unique(target[s[0]])) == len(self.classes_)]
        errors, failures = self._validate(candidates, rows, target, splits)
        self.best_index_ = self._choose(candidates, errors, failures, relative=groups is None)
        self.reweighted_ = self.best_index_ > 0
        best = self._build(candidates[self.best_index_])
        self.best_estimator_ = best.fit(X, y)
        if isinstance(best.bounds_, dict):
            best.set_params(**best.bounds_)
        self.best_params_ = {
            name: best.get_params()[name] for name in ("scheme", *best.paper_program.roles)
        }
        for name in _ADOPTED:
            setattr(self, name, getattr(best, name))
        return self

    def _candidates(self) -> list[_Candidate]:
        if self.scoring not in _SCORES:
            raise ValueError(f"scoring must be one of {', '.join(_SCORES)}; got {self.scoring!r}.")
        check_count("n_splits", self.n_splits, 2)
        if not 0 <= self.min_gain < 1:
            raise ValueError(f"min_gain must be in the range [0, 1); got {self.min_gain!r}.")
        if not all(0 < fraction <= 1 for fraction in self.imbalance_fractions):
            raise ValueError("imbalance_fractions must be in the range (0, 1].")
        if not all(room > 1 for room in self.dispersion_rooms):
            raise ValueError("dispersion_rooms must be above 1.")
        if not set(self.schemes) <= {"joint", "two_stage"}:
            raise ValueError(f"schemes must list 'joint' or 'two_stage'; got {self.schemes!r}.")
        weighted = [
            _Candidate(scheme, fraction, room)
            for scheme in self.schemes
            for fraction in self.imbalance_fractions
            for room in (self.dispersion_rooms if scheme == "joint" else [math.nan])
        ]
        if not weighted:
            raise ValueError("There is nothing to search: a list of settings is empty.")
        return [_Candidate("unweighted"), *weighted]

    def _build(self, candidate: _Candidate) -> Any:
        given = self.get_params()
        model = self._model(**{name: given[name] for name in _PASSED_ON if name in given})
        if candidate.scheme == "unweighted":
            return unweighted(model)
        if candidate.scheme == "joint":
            model.set_params(dispersion_ratio=candidate.dispersion_room)
        return model.set_params(
            scheme=candidate.scheme, imbalance_fraction=candidate.imbalance_fraction
        )

    def _validate(
        self, candidates: list[_Candidate], X: Array, y: Array, splits: list[_splits.Split]
    ) -> tuple[Array, list[str]]:
        jobs = [
            delayed(_held_out_error)(self._build(candidate), X, y, split)
            for candidate in candidates
            for split in splits
        ]
        results = Parallel(self.n_jobs, return_as="generator")(jobs)
        done = list(tqdm(results, "validating", len(jobs), disable=not self.verbose))
        errors = np.reshape([error for error, _ in done], (len(candidates), len(splits)))
        each = len(splits)
        failures = [
            next((why for _, why in done[row * each : (row + 1) * each] if why), "")
            for row in range(len(candidates))
        ]
        return errors, failures

    def _choose(
        self, candidates: list[_Candidate], errors: Array, failures: list[str], relative: bool
    ) -> int:
        self.cv_results_ = results = pd.DataFrame(candidates).assign(failure=failures)
        count = errors.shape[1]
        if count < 2:
            self.choice_ = "Kept the unweighted model: too few splits hold every class to validate."
            return 0
        results[[f"split{index}_rmse" for index in range(count)]] = errors
        with np.errstate(invalid="ignore", divide="ignore"):
            if relative:  # made-up shifts differ in difficulty for no reason that matters
                errors = errors / errors[0]
            results["score"] = scores = _SCORES[self.scoring](errors)
            results["gain"] = gain = 1 - scores / scores[0]
            spread = (errors - errors[0]).std(axis=1, ddof=1) / math.sqrt(count)
            results["gain_std_error"] = error = spread / scores[0]
        clear = gain > np.maximum(self.min_gain, error)
        if clear.any():
            best = int(np.argmax(np.where(clear, gain, 0)))
            self.choice_ = (
                f"Chose reweighting ({candidates[best]}): its validation error is {gain[best]:.1%} "
                f"below the unweighted model's (standard error {error[best]:.1%})."
            )
            return best
        self.choice_ = "Kept the unweighted model: no reweighting was clearly better in validation."
        if np.isfinite(gain[1:]).any():
            best = 1 + int(np.nanargmax(gain[1:]))
            self.choice_ += (
                f" The best ({candidates[best]}) changed the error by {-gain[best]:+.1%} "
                f"(standard error {error[best]:.1%})."
            )
        return 0

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def predict(self, X: ArrayLike) -> Array:
        return self._best().predict(X)

    def summary(self) -> Summary:
        """The chosen model's summary, with the choice in words."""
        summary = self._best().summary()
        summary.facts.insert(0, self.choice_)
        return summary


def _held_out_error(model: Any, X: Array, y: Array, split: _splits.Split) -> tuple[float, str]:
    train, test = split
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # only the final fit's warnings concern the user
        try:
            model.fit(X[train], y[train])
        except StableCVXError as error:
            return math.nan, str(error)
    return math.sqrt(row_errors(model, X[test], y[test])["squared"].mean()), ""


class DWRCV(RegressorMixin, _Search):
    """`DWR` with its bounds and scheme chosen by validation, or no reweighting if that is as good.

    With ``groups``, each environment is left out in turn. Without, the splits hold out the two ends
    of the features' leading principal components, and errors are relative to the unweighted
    model's on each split. Reweighting is chosen only if it lowers the
    score by more than ``min_gain``, and by more than the standard error of that gain.

    Parameters
    ----------
    imbalance_fractions : sequence of float
        Balance bounds, as shares of the imbalance at uniform weights; loosened as ``"auto"`` is.
    dispersion_rooms : sequence of float
        The joint scheme's dispersion bounds, as multiples of the least feasible one.
    schemes : sequence of str
    scoring : {"average", "worst", "average+stability"}
        How the splits' RMSEs are combined.
    n_splits : int
        The number of shifted splits, when there are no groups.
    min_gain : float

    The rest is as in `DWR` and scikit-learn.

    Attributes
    ----------
    choice_ : str
        What was chosen and why.
    reweighted_ : bool
    best_estimator_, best_params_, best_index_
        Index 0 is the unweighted model, which is a `DWR` with uniform weights.
    cv_results_ : DataFrame

    The chosen model's ``coef_``, ``weights_``, ``certificate_`` and so on are attributes too.
    """

    _model = DWR

    def __init__(
        self,
        *,
        imbalance_fractions: Sequence[float] = (0.8, 0.5, 0.2),
        dispersion_rooms: Sequence[float] = (1.05, 1.25),
        schemes: Sequence[str] = ("joint", "two_stage"),
        scoring: str = "average",
        n_splits: int = 8,
        min_gain: float = 0.02,
        solver: str = "auto",
        fit_intercept: bool = True,
        standardize: bool = False,
        balance_mask: ArrayLike | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
        program: ProgramMaker | None = None,
    ) -> None:
        keep_arguments(self, locals())


class CRLRCV(ClassifierMixin, _Search):
    """`CRLR` with its bounds and scheme chosen by validation; see `DWRCV`.

    The error is the RMSE between probability and label, and the unweighted model is ridge logistic
    regression with C = 1.
    """

    _model = CRLR

    def __init__(
        self,
        *,
        imbalance_fractions: Sequence[float] = (0.5, 0.05),
        dispersion_rooms: Sequence[float] = (1.0001,),
        schemes: Sequence[str] = ("joint", "two_stage"),
        scoring: str = "average",
        n_splits: int = 6,
        min_gain: float = 0.02,
        solver: str = "auto",
        fit_intercept: bool = True,
        standardize: bool = False,
        balance_mask: ArrayLike | None = None,
        binarize: str | ArrayLike = "auto",
        keep_class_share: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
        program: ProgramMaker | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def predict_proba(self, X: ArrayLike) -> Array:
        return self._best().predict_proba(X)

    def decision_function(self, X: ArrayLike) -> Array:
        return self._best().decision_function(X)
