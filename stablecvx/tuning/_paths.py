"""The feasibility frontier, and solutions along one bound."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from .._common import quietly
from ..errors import InfeasibleBoundsError, WeightWarning
from ..estimators import Arguments, ess_fraction, feature_names, uniform_imbalance
from ._frontier import least_imbalances
from ._units import program_of, uniform_dispersion

_FRACTIONS = (1.0, 0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)


def frontier(
    estimator: Any, X: ArrayLike, ess_fractions: Sequence[float] = _FRACTIONS
) -> pd.DataFrame:
    """The least imbalance found at each effective sample size, by a local method.

    The weights keep their nominal total, and no constraint that needs y applies. Returns, by
    falling ``ess_fraction``: ``imbalance_fraction``, and the two as the estimator's bounds. Where
    ``standardize="auto"`` would scale X, a column ``standardize`` says that they are for z-scores.

    Parameters
    ----------
    estimator
        A `stablecvx.DWR` or `stablecvx.CRLR`, whose other arguments are used.
    X
        The features, of shape (n, p).
    ess_fractions
        The effective sample sizes to try, as shares of the rows.
    """
    fractions = sorted(map(float, ess_fractions), reverse=True)
    if not fractions or not all(0 < fraction <= 1 for fraction in fractions):
        raise ValueError("ess_fractions must be numbers in the range (0, 1].")
    program, scaling = program_of(estimator, X, nominal_total=True)
    balance, dispersion = map(program.bound_for, ("balance", "dispersion"))
    program.extra_constraints.pop("class_share", None)
    unit, start = uniform_dispersion(program), uniform_imbalance(program)
    caps = 1 / np.array(fractions)
    values = np.array(list(least_imbalances(program, Arguments.of(estimator).settings(), caps)))
    columns = {"ess_fraction": fractions, "imbalance_fraction": values / (start or np.inf)}
    return pd.DataFrame({**columns, balance: values, dispersion: unit * caps, **scaling})


@dataclass(frozen=True)
class BoundPath:
    """Data frames indexed by the bound's values; an infeasible value has a row of NaN.

    Attributes
    ----------
    coefficients
        A column for each feature.
    duals
        A column for each bound.
    fits
        ``objective``, ``ess_fraction``, ``n_iter`` and ``converged``.
    """

    coefficients: pd.DataFrame
    duals: pd.DataFrame
    fits: pd.DataFrame


def bound_path(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    bound: str,
    values: Sequence[float],
    sample_weight: ArrayLike | None = None,
) -> BoundPath:
    """Solve at each value of one bound, tightest first, each fit starting from the one before.

    The other automatic bounds are chosen at the tightest feasible value, and then held fixed.

    Parameters
    ----------
    estimator
        A `stablecvx.DWR` or `stablecvx.CRLR`, whose other arguments are used.
    X
        The features, of shape (n, p).
    y
        The target, of shape (n,).
    bound
        The name of the bound to vary, such as ``"lambda2"``.
    values
        The values to give it.
    sample_weight
        How many times each row counts.
    """
    if not bound.startswith("lambda") or bound not in estimator.get_params():
        raise ValueError(f"bound must name one of the estimator's lambdas; got {bound!r}.")
    model = clone(estimator).set_params(warm_start=True)
    index = pd.Index(sorted(set(values)), name=bound)
    coefficients, duals, fits = {}, {}, {}
    problem: Exception = ValueError("values is empty.")
    for value in index:
        with quietly(WeightWarning):  # a path goes to extremes on purpose
            try:
                model.set_params(**{bound: value}).fit(X, y, sample_weight)
            except InfeasibleBoundsError as error:
                problem = error
                continue
        if model.weights_.ndim > 1:
            raise ValueError("bound_path takes a regressor or a classifier of two classes.")
        model.set_params(**model.bounds_)
        coefficients[value] = dict(zip(feature_names(model), np.ravel(model.coef_)))
        duals[value] = {name: d for name, d in model.duals_.items() if isinstance(d, float)}
        fits[value] = {
            "objective": model.objective_,
            "ess_fraction": ess_fraction(model),
            "n_iter": model.n_iter_,
            "converged": model.certificate_.converged,
        }
    if not fits:
        raise problem
    tables = (coefficients, duals, fits)
    return BoundPath(*(pd.DataFrame.from_dict(rows, "index").reindex(index) for rows in tables))
