"""Choose the bounds and the scheme by validation, or choose not to reweight at all."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from tqdm import tqdm

from ..common import Array, check_count
from ..errors import StableCVXError
from ..estimators import Summary, one_against_rest
from ..evaluation import row_errors
from . import _splits
from ._resampling import noisy_features, resampled

_SCORES = {
    "average": lambda errors: errors.mean(axis=-1),
    "worst": lambda errors: errors.max(axis=-1),
    "average+stability": lambda errors: errors.mean(axis=-1) + errors.std(axis=-1, ddof=1),
    "average+5*stability": lambda errors: errors.mean(axis=-1) + 5 * errors.std(axis=-1, ddof=1),
}
#: Under resampled validation, each row is predicted by a fit to the other folds.
_FOLDS = 3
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


class Search(BaseEstimator):
    _model: ClassVar[Any]
    _balancer: ClassVar[Any]
    imbalance_fractions: Sequence[float]
    dispersion_rooms: Sequence[float]
    schemes: Sequence[str]
    validation: str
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
        if self.validation == "resampled":
            if groups is not None:
                raise ValueError("validation='resampled' makes its own sets, and takes no groups.")
            splits, sets = self._resample(rows, target)
        else:
            splits = self._hold_out(rows, target, groups)
            sets = [test for _, test in splits]
        errors, failures = self._validate(candidates, rows, target, splits, sets)
        relative = groups is None and self.validation == "held_out"
        self.best_index_ = self._choose(candidates, errors, failures, relative)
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
        if self.validation not in ("held_out", "resampled"):
            raise ValueError(
                f"validation must be 'held_out' or 'resampled'; got {self.validation!r}."
            )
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

    def _hold_out(self, X: Array, y: Array, groups: ArrayLike | None) -> list[_splits.Split]:
        if groups is None:
            splits = _splits.shifted(X, self.n_splits, check_random_state(self.random_state))
        else:
            check_consistent_length(X, groups)
            splits = _splits.by_group(groups)
        if is_classifier(self):  # a model cannot be scored on a class that it never saw
            return [split for split in splits if len(np.unique(y[split[0]])) == len(self.classes_)]
        return splits

    def _resample(self, X: Array, y: Array) -> tuple[list[_splits.Split], list[Array]]:
        """Folds, which give each row an error, and the validation sets."""
        given, random, target = self.get_params(), check_random_state(self.random_state), y
        if is_classifier(self):
            if len(self.classes_) > 2 or min(np.sum(y == c) for c in self.classes_) < _FOLDS:
                raise ValueError(
                    f"validation='resampled' needs two classes, each with at least {_FOLDS} rows."
                )
            target = (y == self.classes_[1]).astype(float)
        balancer = self._balancer()
        shared = set(_PASSED_ON) & set(balancer.get_params())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # only the final fit's warnings concern the user
            balancer.set_params(**{name: given[name] for name in shared}).fit(X)
        self.noisy_features_ = noisy_features(X, target, balancer.weights_)
        folds = StratifiedKFold if is_classifier(self) else KFold
        splits = list(folds(_FOLDS, shuffle=True, random_state=random).split(X, y))
        return splits, resampled(X, target, self.noisy_features_, self.n_splits, random)

    def _validate(
        self,
        candidates: list[_Candidate],
        X: Array,
        y: Array,
        splits: list[_splits.Split],
        sets: list[Array],
    ) -> tuple[Array, list[str]]:
        """Each candidate's RMSE on each set of rows, and why any of its fits failed."""
        pairs = list(product(range(len(candidates)), range(len(splits))))
        jobs = [
            delayed(_squared_errors)(self._build(candidates[i]), X, y, splits[k]) for i, k in pairs
        ]
        results = Parallel(self.n_jobs, return_as="generator")(jobs)
        errors, failures = np.empty((len(candidates), len(sets))), [""] * len(candidates)
        by_row = np.empty(len(X))
        done = tqdm(results, "validating", len(jobs), disable=not self.verbose)
        for (squared, why), (i, k) in zip(done, pairs):
            by_row[splits[k][1]], failures[i] = squared, failures[i] or why
            if self.validation == "held_out":
                errors[i, k] = np.sqrt(np.mean(squared))
            elif k == len(splits) - 1:
                errors[i] = [np.sqrt(by_row[rows].mean()) for rows in sets]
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


def _squared_errors(model: Any, X: Array, y: Array, split: _splits.Split) -> tuple[Array, str]:
    train, test = split
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # only the final fit's warnings concern the user
        try:
            model.fit(X[train], y[train])
        except StableCVXError as error:
            return np.full(len(test), np.nan), str(error)
    return row_errors(model, X[test], y[test])["squared"], ""
