"""Choose the bounds and the scheme by validation, or choose not to reweight at all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from .._common import (
    Array,
    Matrix,
    Summary,
    as_plain,
    as_vector,
    check_count,
    group_codes,
    quietly,
    showing_progress,
)
from ..estimators import (
    Arguments,
    CarriesSolvers,
    Posed,
    classes_of,
    is_auto,
    training_data,
)
from ..programs import CRLRProgram, check_size
from ._choice import COMBINATIONS, Gains
from ._resampling import noisy_features, resampled
from ._splits import Fold, by_group, shifted
from ._unweighted import unweighted
from ._validation import Validation, validate, without_constants

#: Under resampled validation, each row is predicted by a fit to the other folds.
_FOLDS = 3
#: A bound on ‖β‖₁ removes the noisy features only once they are balanced this closely.
_TIGHT_BALANCE = 1e-4
_TOO_FEW = "Kept the unweighted model: too few splits hold every class to validate."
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
    *("fallbacks_", "adjustments_"),
)


@dataclass(frozen=True)
class _Candidate:
    scheme: str
    imbalance_fraction: float = math.nan
    dispersion_room: float = math.nan
    l1_fraction: float = math.nan

    def __str__(self) -> str:
        parts = [self.scheme]
        if not math.isnan(self.imbalance_fraction):
            parts.append(f"imbalance {100 * self.imbalance_fraction:.3g}%")
        if not math.isnan(self.dispersion_room):
            parts.append(f"dispersion {self.dispersion_room:g} x its least")
        if not math.isnan(self.l1_fraction):
            parts.append(f"L1 norm {self.l1_fraction:g} x the ridge fit's")
        return ", ".join(parts)


def _table_of(candidates: list[_Candidate]) -> pd.DataFrame:
    table = pd.DataFrame(candidates)
    return table if table["l1_fraction"].notna().any() else table.drop(columns="l1_fraction")


class Search(CarriesSolvers):
    _model: ClassVar[Any]
    _balancer: ClassVar[Any]
    imbalance_fractions: Sequence[float]
    dispersion_rooms: Sequence[float]
    schemes: Sequence[str]
    validation: str
    scoring: Any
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
        """Search, and then fit the choice to all the rows.

        Parameters
        ----------
        X
            The features, of shape (n, p).
        y
            The target, of shape (n,).
        groups
            Names each row's environment.
        sample_weight
            How many times each row counts, in splits, fits and errors.
        """
        numeric = not is_classifier(self)
        X, y = as_plain(X), as_vector(y)
        rows, target, given = training_data(
            self, X, y, sample_weight, y_numeric=numeric, ensure_min_samples=4
        )
        check_size(*rows.shape)
        counts = np.ones(len(target)) if given is None else given
        environments = None if groups is None else group_codes(groups)[0]
        check_consistent_length(target, environments)
        if not (present := counts > 0).all():  # absent rows take no part in the search
            rows, target, counts = rows[present], target[present], counts[present]
            environments = None if environments is None else environments[present]
        if not numeric:
            self.classes_ = classes_of(target)
        candidates, scorer = self._candidates(), self._scorer()
        # The columns are scaled alike in every split, and for the unweighted model too.
        codes = target.astype(float) if numeric else np.zeros(len(target))
        posed = Posed(Arguments.of(self._base()), rows, codes, None if given is None else counts)
        scaling, standardize = posed.scaling, posed.arguments.given["standardize"]
        del posed
        if self.validation == "resampled":
            if groups is not None:
                raise ValueError("validation='resampled' makes its own sets, and takes no groups.")
            splits, sets = self._resample(rows, target, counts)
        else:
            splits, sets = self._hold_out(rows, target, counts, environments), None

        def build(split: Fold) -> list[Any]:
            share = split.train_counts.sum() / counts.sum()
            return [self._build(each, standardize, share) for each in candidates]

        def refit(index: int) -> Any:
            with showing_progress(self.verbose):
                return self._build(candidates[index], standardize).fit(X, y, given)

        if len(splits) < 2:
            self.cv_results_ = _table_of(candidates).assign(failure="")
            self.best_index_, self.choice_ = 0, _TOO_FEW
        else:
            with showing_progress(self.verbose):
                found = validate(build, rows, target, splits, sets, scorer, self.n_jobs)
            if sets is not None:
                outcome = target if numeric else target == self.classes_[1]
                found = without_constants(found, outcome, counts)
            made_up = groups is None and self.validation == "held_out"
            self.best_index_ = self._choose(candidates, found, scorer, made_up)
        best = refit(self.best_index_)
        # Only the fit to all the rows shows whether a choice gives every row the same class.
        while sets is not None and self.best_index_ and len(np.unique(best.predict(X))) == 1:
            found = found.without(np.arange(len(candidates)) == self.best_index_)
            self.best_index_ = self._choose(candidates, found, scorer, made_up=False)
            best = refit(self.best_index_)
        self.best_estimator_, self.reweighted_ = best, self.best_index_ > 0
        if isinstance(best.bounds_, dict):
            best.set_params(**best.bounds_)
        self.best_params_ = {
            name: best.get_params()[name]
            for name in ("scheme", *best.paper_program.roles, *scaling)
        }
        for name in _ADOPTED:
            setattr(self, name, getattr(best, name))
        for bounds in best.bounds_ if isinstance(best.bounds_, list) else [best.bounds_]:
            bounds |= scaling
        return self

    def _candidates(self) -> list[_Candidate]:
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
        balance, dispersion = (self._is_searched(role) for role in ("balance", "dispersion"))
        weighted = [
            _Candidate(scheme, fraction, room)
            for scheme in self.schemes
            for fraction in (self.imbalance_fractions if balance else [math.nan])
            for room in (self.dispersion_rooms if dispersion and scheme == "joint" else [math.nan])
        ]
        if not weighted:
            raise ValueError("There is nothing to search: a list of settings is empty.")
        return [_Candidate("unweighted"), *weighted, *self._sparse_candidates(weighted[0])]

    def _sparse_candidates(self, first: _Candidate) -> list[_Candidate]:
        """CRLR as the KDD paper has it, with almost exact balance and a bound on ‖β‖₁."""
        given = self.get_params()
        fractions = given.get("l1_fractions", ())
        if not all(0 < fraction <= 1 for fraction in fractions):
            raise ValueError("l1_fractions must be in the range (0, 1].")
        is_open = self._is_searched("balance") and given["lambda4"] in (math.inf, "auto")
        if self.validation != "resampled" or not is_open:
            return []
        return [replace(first, imbalance_fraction=_TIGHT_BALANCE, l1_fraction=x) for x in fractions]

    def _is_searched(self, role: str) -> bool:
        return is_auto(getattr(self, self._model.paper_program.bound_for(role)))

    def _scorer(self) -> Any:
        """None for one of our own combinations of RMSEs."""
        if isinstance(self.scoring, str) and self.scoring in COMBINATIONS:
            return None
        if not (callable(self.scoring) or self.scoring in get_scorer_names()):
            raise ValueError(
                f"scoring must be one of {', '.join(COMBINATIONS)}, or a scikit-learn scorer or "
                f"its name; got {self.scoring!r}."
            )
        return get_scorer(self.scoring)

    def _base(self) -> Any:
        given, roles = self.get_params(deep=False), self._model.paper_program.roles
        model = self._model(**{x: given[x] for x in (*_PASSED_ON, *roles) if x in given})
        Arguments.of(model).bounds()  # refuses a bad one
        return model

    def _build(self, candidate: _Candidate, standardize: bool, share: float = 1.0) -> Any:
        """The candidate's model, for a fit to that share of the rows."""
        model, paper = self._base().set_params(standardize=standardize), self._model.paper_program
        if candidate.scheme == "unweighted":
            return unweighted(model)
        if paper is CRLRProgram and not self._is_searched("dispersion"):
            model.set_params(lambda2=model.lambda2 / share)  # ‖W‖² is 1 / ESS
        if not math.isnan(candidate.l1_fraction):
            model.set_params(lambda4="auto", l1_fraction=candidate.l1_fraction)
        searched = {
            "imbalance_fraction": candidate.imbalance_fraction,
            "dispersion_ratio": candidate.dispersion_room,
        }
        searched = {name: value for name, value in searched.items() if not math.isnan(value)}
        return model.set_params(scheme=candidate.scheme, **searched)

    def _hold_out(self, X: Matrix, y: Array, counts: Array, groups: Array | None) -> list[Fold]:
        if groups is None:
            splits = shifted(X, counts, self.n_splits, check_random_state(self.random_state))
        else:
            splits = by_group(groups, counts)
        if is_classifier(self):  # a model cannot be scored on a class that it never saw
            return [
                split for split in splits if len(np.unique(y[split.train])) == len(self.classes_)
            ]
        return [split for split in splits if len(split.train) > 1]

    def _resample(self, X: Matrix, y: Array, counts: Array) -> tuple[list[Fold], list[Array]]:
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
        with quietly():  # only the final fit's warnings concern the user
            balancer.set_params(**{name: given[name] for name in shared}).fit(X, None, counts)
        self.noisy_features_ = noisy = noisy_features(X, target, counts, balancer.weights_)
        kind = StratifiedKFold if is_classifier(self) else KFold
        folds = kind(_FOLDS, shuffle=True, random_state=random).split(X, y)
        held = (np.bincount(test, counts[test], len(y)) for _, test in folds)
        splits = [Fold.holding_out(each, counts) for each in held]
        return splits, resampled(X, target, counts, noisy, self.n_splits, random)

    def _choose(
        self, candidates: list[_Candidate], found: Validation, scorer: Any, made_up: bool
    ) -> int:
        self.cv_results_ = results = _table_of(candidates).assign(failure=found.failures)
        losses, sign, measure = found.losses, *((1, "rmse") if scorer is None else (-1, "score"))
        results[[f"split{index}_{measure}" for index in range(losses.shape[1])]] = sign * losses
        losses = losses[:, np.isfinite(losses[0])]  # a score such as AUC may not exist on a split
        if losses.shape[1] < 2:
            self.choice_ = _TOO_FEW
            return 0
        with np.errstate(invalid="ignore", divide="ignore"):
            if made_up and scorer is None:  # such splits differ in difficulty for no good reason
                losses = losses / losses[0]
            gains = Gains.of(losses, self.scoring if scorer is None else "average")
        results["score"], results["gain"] = sign * gains.loss, gains.gain
        results["gain_std_error"], results["median_gain"] = gains.error, gains.median
        two_stage = (results["scheme"] == "two_stage").to_numpy()
        chosen = gains.choose(self.min_gain, two_stage if made_up else None)
        self.choice_ = gains.explain(chosen, candidates, "error" if scorer is None else "score")
        return chosen

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def predict(self, X: ArrayLike) -> Array:
        """The prediction for each row of X."""
        return self._best().predict(X)

    def summary(self) -> Summary:
        """The chosen model's summary, with the choice in words."""
        summary = self._best().summary()
        summary.facts.insert(0, self.choice_)
        return summary
