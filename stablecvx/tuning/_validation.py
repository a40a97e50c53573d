"""Fit every candidate on every split, and score it on the rows that are held out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from .._common import Array, Matrix, Progress, quietly
from ..errors import StableCVXError
from ..estimators import SharedFits
from ..evaluation import row_errors
from ._splits import Fold

#: A candidate must keep this share of the unweighted model's gain over a constant prediction.
_LEAST_SKILL = 0.1
_CONSTANT = "Its predictions are little better than a constant."


@dataclass(frozen=True)
class Validation:
    """Each has a row for each candidate. A loss is an RMSE, or minus a scorer's score."""

    losses: Array  # with a column for each split, or for each set of rows
    failures: list[str]
    #: Under resampled validation, the squared error on each row of the fit that did not see it.
    by_row: Array | None = None

    def without(self, is_constant: Array) -> Validation:
        """Rule out the marked candidates, whose predictions are nearly constant."""
        failures = [_CONSTANT if out else old for out, old in zip(is_constant, self.failures)]
        return Validation(np.where(is_constant[:, None], np.nan, self.losses), failures)


@dataclass(frozen=True)
class _Fits:
    squared: Array  # each held-out row's error
    scores: Array  # the scorer's, on each part of those rows
    failures: list[str]


def validate(
    build: Callable[[Fold], list[Any]],
    X: Matrix,
    y: Array,
    splits: Sequence[Fold],
    sets: Sequence[Array] | None,
    scorer: Any,
    n_jobs: int | None,
) -> Validation:
    """``build`` gives a split's models. With ``sets``, the splits are folds that predict those."""
    jobs = (delayed(_fit_all)(build(split), X, y, split, sets, scorer) for split in splits)
    found: list[_Fits] = []
    for fits in Parallel(n_jobs, return_as="generator")(jobs):
        found.append(fits)
        Progress.begin(f"{len(found)} of {len(splits)} splits done")
    by_row = None
    if sets is not None:
        by_row = np.empty((len(found[0].squared), len(y)))
        for fits, split in zip(found, splits):
            by_row[:, split.test] = fits.squared
    if scorer is not None:
        scores = [fits.scores for fits in found]
        losses = -(np.hstack(scores) if sets is None else np.mean(scores, axis=0))
    elif sets is not None and by_row is not None:
        losses = np.sqrt(np.column_stack([by_row[:, rows].mean(axis=1) for rows in sets]))
    else:
        means = [np.average(fits.squared, 1, s.test_counts) for fits, s in zip(found, splits)]
        losses = np.sqrt(np.column_stack(means))
    failures = [next(filter(None, each), "") for each in zip(*(fits.failures for fits in found))]
    return Validation(losses, failures, by_row)


def without_constants(found: Validation, y: Array, counts: Array) -> Validation:
    """Rule out the candidates that do little better than a constant. Classes are 0 and 1 in y.

    A constant has the same error on every resampled set, so a score of stability rewards it.
    """
    assert found.by_row is not None
    of_constant = np.average((y - np.average(y, weights=counts)) ** 2, weights=counts)
    gains = of_constant - np.average(found.by_row, 1, counts)
    is_constant = gains <= _LEAST_SKILL * max(gains[0], 0.0)
    is_constant[0] = False  # the unweighted model is what the search falls back on
    return found.without(is_constant)


def _fit_all(
    models: list[Any], X: Matrix, y: Array, split: Fold, sets: Sequence[Array] | None, scorer: Any
) -> _Fits:
    """Models with the same bounds share their first stages."""
    training = X[split.train], y[split.train], split.train_counts
    parts = [split.test] if sets is None else [rows[np.isin(rows, split.test)] for rows in sets]
    counted = sets is None and np.any(split.test_counts != 1)
    counts = {"sample_weight": split.test_counts} if counted else {}
    squared, scores = (np.full((len(models), len(each)), np.nan) for each in (split.test, parts))
    shared, failures = SharedFits(*training), [""] * len(models)
    for index, model in enumerate(models):
        try:
            with quietly():  # only the final fit's warnings concern the user
                shared.fit(model)
        except StableCVXError as error:
            failures[index] = str(error)
            continue
        squared[index] = row_errors(model, X[split.test], y[split.test])["squared"]
        if scorer is not None:
            scores[index] = [scorer(model, X[rows], y[rows], **counts) for rows in parts]
    return _Fits(squared, scores, failures)
