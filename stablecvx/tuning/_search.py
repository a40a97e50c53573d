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
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from ..common import Array, Matrix, Progress, check_count, check_sample_weight, showing_progress
from ..errors import StableCVXError
from ..estimators import CarriesSolvers, SharedFits, Summary, checked, classes_of
from ..evaluation import row_errors
from ._resampling import noisy_features, resampled
from ._splits import Split, by_group, shifted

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
    *("history_", "solver_", "n_iter_", "warnings_", "uniform_imbalance_", "sample_weight_"),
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


class Search(CarriesSolvers):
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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Search, then fit the choice to all rows. ``groups`` names each row's environment.

        ``sample_weight`` says how many times each row counts, in splits, fits and errors.
        """
        numeric = not is_classifier(self)
        rows, target = checked(self, X, y, y_numeric=numeric, ensure_min_samples=4)
        given = check_sample_weight(sample_weight, len(target))
        counts = np.ones(len(target)) if given is None else given
        if not numeric:
            self.classes_ = classes_of(target, given)
        candidates = self._candidates()
        if self.validation == "resampled":
            if groups is not None:
                raise ValueError("validation='resampled' makes its own sets, and takes no groups.")
            splits, sets = self._resample(rows, target, counts)
        else:
            splits, sets = self._hold_out(rows, target, counts, groups), None
        with showing_progress(self.verbose):
            errors, failures = self._validate(candidates, rows, target, splits, sets)
        relative = groups is None and self.validation == "held_out"
        self.best_index_ = self._choose(candidates, errors, failures, relative)
        self.reweighted_ = self.best_index_ > 0
        best = self._build(candidates[self.best_index_])
        with showing_progress(self.verbose):
            self.best_estimator_ = best.fit(X, y, given)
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

    def _hold_out(
        self, X: Matrix, y: Array, counts: Array, groups: ArrayLike | None
    ) -> list[Split]:
        if groups is None:
            splits = shifted(X, counts, self.n_splits, check_random_state(self.random_state))
        else:
            check_consistent_length(X, groups)
            splits = by_group(groups, counts)
        if is_classifier(self):  # a model cannot be scored on a class that it never saw
            return [
                split for split in splits if len(np.unique(y[split.train])) == len(self.classes_)
            ]
        return [split for split in splits if len(split.train) > 1]

    def _resample(self, X: Matrix, y: Array, counts: Array) -> tuple[list[Split], list[Array]]:
        """Folds, which give each row an error, and the validation sets."""
        used = np.flatnonzero(counts)
        given, random, target = self.get_params(), check_random_state(self.random_state), y
        if is_classifier(self):
            if len(self.classes_) > 2 or min(np.sum(y[used] == c) for c in self.classes_) < _FOLDS:
                raise ValueError(
                    f"validation='resampled' needs two classes, each with at least {_FOLDS} rows."
                )
            target = (y == self.classes_[1]).astype(float)
        balancer = self._balancer()
        shared = set(_PASSED_ON) & set(balancer.get_params())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # only the final fit's warnings concern the user
            balancer.set_params(**{name: given[name] for name in shared}).fit(X, None, counts)
        self.noisy_features_ = noisy = noisy_features(X, target, counts, balancer.weights_)
        kind = StratifiedKFold if is_classifier(self) else KFold
        folds = kind(_FOLDS, shuffle=True, random_state=random).split(used, y[used])
        held = (np.bincount(used[test], counts[used[test]], len(y)) for _, test in folds)
        splits = [Split.holding_out(each, counts) for each in held]
        return splits, resampled(X, target, counts, noisy, self.n_splits, random)

    def _validate(
        self,
        candidates: list[_Candidate],
        X: Matrix,
        y: Array,
        splits: list[Split],
        sets: list[Array] | None,
    ) -> tuple[Array, list[str]]:
        """Each candidate's RMSE on each split or set of rows, and why any of its fits failed."""
        jobs = (
            delayed(_squared_errors)([*map(self._build, candidates)], X, y, split)
            for split in splits
        )
        errors, by_row = (
            np.empty((len(candidates), len(splits))),
            np.empty((len(candidates), len(y))),
        )
        failures, results = (
            [""] * len(candidates),
            Parallel(self.n_jobs, return_as="generator")(jobs),
        )
        for index, ((squared, reasons), split) in enumerate(zip(results, splits)):
            errors[:, index] = np.sqrt(np.average(squared, 1, split.test_counts))
            by_row[:, split.test], failures = squared, [a or b for a, b in zip(failures, reasons)]
            Progress.begin(f"{index + 1} of {len(splits)} splits done")
        if sets is not None:
            errors = np.sqrt(np.column_stack([by_row[:, rows].mean(axis=1) for rows in sets]))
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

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


def _squared_errors(
    models: list[Any], X: Matrix, y: Array, split: Split
) -> tuple[Array, list[str]]:
    """For each model, its error on each row that is held out, and why it failed if it did.

    The first is the unweighted one. The others share their first stages.
    """
    training, test = (X[split.train], y[split.train], split.train_counts), X[split.test]
    squared, reasons = np.full((len(models), len(split.test)), np.nan), [""] * len(models)
    shared = SharedFits(*training)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # only the final fit's warnings concern the user
        for index, model in enumerate(models):
            try:
                (shared if index else SharedFits(*training)).fit(model)
            except StableCVXError as error:
                reasons[index] = str(error)
            else:
                squared[index] = row_errors(model, test, y[split.test])["squared"]
    return squared, reasons
