"""Intervals for the coefficients, from fits to resampled rows."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import check_consistent_length, has_fit_parameter

from .._common import (
    Array,
    Progress,
    as_vector,
    check_count,
    for_any_model,
    group_codes,
    quietly,
)
from ..errors import StableCVXError, WeightWarning
from ._pipelines import last_step, linear_part


def bootstrap(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    n_resamples: int = 200,
    level: float = 0.95,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> pd.DataFrame:
    """Percentile intervals from refitting a clone, weights and automatic bounds included.

    Resamples that cannot be fitted are counted in a warning; more than a tenth of them is an error.

    Parameters
    ----------
    estimator : linear regressor or two-class classifier, a pipeline that ends in one, or TableModel
        A pipeline is refitted whole. The coefficients are its last step's, in that step's units.
    X, y
        The rows to resample. For a `stablecvx.TableModel`, X is a frame that has the target unless
        y is given. It is prepared as that model's frame was, so ``train_env`` still chooses rows.
    groups : array of shape (n,), optional
        Marks rows that belong together, such as one patient's. Whole groups are then drawn. If the
        estimator's ``fit`` takes ``groups``, as a search's does, they are its environments: rows
        are drawn within each, and the groups are passed on.
    n_resamples : int
        The number of refits. With fewer than about 100, the intervals are too narrow.
    level : float
        The intervals' coverage.
    n_jobs, random_state
        As in scikit-learn.

    Returns
    -------
    DataFrame
        ``estimate, lower, upper, std_error`` for each coefficient and the intercept.
    """
    check_count("n_resamples", n_resamples, 2)
    if not 0 < level < 1:
        raise ValueError(f"level must be in the range (0, 1); got {level!r}.")
    if hasattr(estimator, "for_refits"):
        estimator, X, y, groups = estimator.for_refits(X, y, groups)
    if y is None:
        raise ValueError("bootstrap needs y, unless it is given a TableModel.")
    X, y = for_any_model(X), as_vector(y)
    codes = None if groups is None else group_codes(groups)[0]
    check_consistent_length(X, y, codes)
    if codes is not None and (codes.min() < 0 or codes.max() < 1):
        raise ValueError("groups must name at least two groups, and one for every row.")
    estimate = _coefficients(estimator, X, y, codes)
    seeds = check_random_state(random_state).randint(2**31 - 1, size=n_resamples)
    jobs = (delayed(_resampled)(estimator, X, y, codes, seed) for seed in seeds)
    results = []
    for result in Parallel(n_jobs, return_as="generator")(jobs):
        results.append(result)
        Progress.begin(f"{len(results)} of {n_resamples} resamples done")
    if failures := [result for result in results if isinstance(result, str)]:
        message = f"{len(failures)} of {n_resamples} resamples could not be fitted: {failures[0]}"
        if len(failures) > n_resamples / 10:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)
    # An encoder drops a category that a resample lacks, so coefficients are matched by name.
    draws = pd.DataFrame([x.reindex(estimate.index) for x in results if not isinstance(x, str)])
    lower, upper = (draws.quantile((1 + side * level) / 2).to_numpy() for side in (-1, 1))
    spread = draws.std().to_numpy()
    return pd.DataFrame({"estimate": estimate, "lower": lower, "upper": upper, "std_error": spread})


def _takes_groups(estimator: Any) -> bool:
    return has_fit_parameter(last_step(estimator), "groups")


def _coefficients(estimator: Any, X: Any, y: Any, codes: Array | None) -> pd.Series:
    given, step, prefix = {}, estimator, ""
    if codes is not None and _takes_groups(estimator):
        while isinstance(step, Pipeline) and not get_config()["enable_metadata_routing"]:
            prefix, step = f"{prefix}{step.steps[-1][0]}__", step[-1]
        given = {f"{prefix}groups": codes}
    model, names = linear_part(clone(estimator).fit(X, y, **given), X)
    if model is None:
        raise ValueError(
            "bootstrap gives intervals for coefficients, and "
            f"{type(last_step(estimator)).__name__} has none. "
            "For a treatment's effect, use ConfounderBalancer.effect_interval."
        )
    if np.size(model.intercept_) > 1:
        raise ValueError("bootstrap takes a regressor or a classifier of two classes.")
    return pd.Series(np.append(model.coef_, model.intercept_), [*names, "(intercept)"])


def _take(data: Any, rows: Array) -> Any:
    if sparse.issparse(data):
        return data.tocsr()[rows]
    return _safe_indexing(data, rows)


def _resampled(estimator: Any, X: Any, y: Any, codes: Array | None, seed: int) -> pd.Series | str:
    random, n = np.random.default_rng(seed), len(np.asarray(y))
    if codes is None:
        rows = random.integers(0, n, n)
    else:
        members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        if _takes_groups(estimator):
            rows = np.concatenate([random.choice(each, len(each)) for each in members])
        else:
            rows = np.concatenate([members[k] for k in random.choice(len(members), len(members))])
    try:
        with quietly(WeightWarning):  # the fit to all rows has given them
            return _coefficients(
                estimator, _take(X, rows), _take(y, rows), None if codes is None else codes[rows]
            )
    except (StableCVXError, ValueError) as error:
        return str(error)
