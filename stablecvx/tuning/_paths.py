"""Solutions along one bound of an estimator, or along a parameter of a CVXPY problem."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from .._common import quietly
from .._engine import AlternationResult, alternate, constant_side, keeping_values
from ..errors import InfeasibleBoundsError, WeightWarning
from ..estimators import CRLR, DWR, ess_fraction, feature_names, was_standardized
from ..metrics import effective_sample_size
from ._slope import has_parameter, slope_in


@dataclass(frozen=True)
class BoundPath:
    """Data frames indexed by the rising values of a bound; an infeasible value has a row of NaN.

    Attributes
    ----------
    coefficients
        A column for each feature, or for each entry of a problem's variables that are shorter than
        its weights.
    duals
        A column for each bound, or for each scalar constraint.
    fits
        ``objective``, ``slope``, ``ess_fraction``, ``n_iter`` and ``converged``. The slope is the
        objective's derivative in the value, as the duals give it. It is NaN for the bounds of
        a first stage, and for a parameter that is in a cone or inside a kink.
    held : dict
        The other bounds, which were the same all along the path.
    """

    coefficients: pd.DataFrame
    duals: pd.DataFrame
    fits: pd.DataFrame
    held: dict[str, float] = field(default_factory=dict)


class _Row(NamedTuple):
    """A solution's entries in the three frames of a `BoundPath`."""

    coefficients: dict[str, float]
    duals: dict[str, float]
    fits: dict[str, Any]


def bound_path(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    bound: str,
    values: Sequence[float],
    sample_weight: ArrayLike | None = None,
) -> BoundPath:
    """Solve at each value of one bound, each fit starting from the one before.

    The path of a fitted model holds that model's other bounds. It runs outwards from the model, and
    so passes through it. Otherwise it runs from the tightest value, and any other automatic bounds
    are chosen at the first that is feasible.

    Parameters
    ----------
    estimator
        A `stablecvx.DWR` or two-class `stablecvx.CRLR`, whose other arguments are used; or a fitted
        search for one.
    X
        The features, of shape (n, p).
    y
        The target, of shape (n,).
    bound
        The name of the bound to vary, such as ``"lambda2"``.
    values
        The values to give it.
    sample_weight
        How many times each row counts. The default is what a fitted model was given.
    """
    given = getattr(estimator, "best_estimator_", estimator)
    if not isinstance(given, DWR | CRLR):
        raise ValueError(
            "bound_path takes a DWR, a CRLR or a fitted search for one; got a "
            f"{type(estimator).__name__}. For a CVXPY problem, use parameter_path."
        )
    if bound not in given.paper_program.roles:
        raise ValueError(f"bound must name one of the estimator's lambdas; got {bound!r}.")
    index = _index_of(values, bound)
    runs = [(clone(given).set_params(warm_start=True), index)]
    if hasattr(given, "bounds_"):
        _check_single(given)
        is_looser = index >= given.bounds_[bound]
        runs = [(resumed(given), index[is_looser]), (resumed(given), index[~is_looser][::-1])]
        sample_weight = given.sample_weight_ if sample_weight is None else sample_weight
    held: dict[str, float] = {}

    def row_at(model: Any, value: float) -> _Row:
        with quietly(WeightWarning):  # a path goes to extremes on purpose
            model.set_params(**{bound: value}).fit(X, y, sample_weight)
        _check_single(model)
        model.set_params(**model.bounds_)
        held.update({x: model.bounds_[x] for x in model.paper_program.roles if x != bound})
        return _row_of_model(model, bound)

    rows = {x: row for model, run in runs for x, row in _attempts(row_at, model, run)}
    return BoundPath(*_frames(rows, index), held)


def resumed(model: Any) -> Any:
    """A copy of a fitted model, whose next fit has the same bounds and starts from this one."""
    same = {**model.bounds_, "standardize": was_standardized(model)}
    return copy.deepcopy(model).set_params(**same, warm_start=True, n_restarts=0)


def _check_single(model: Any) -> None:
    if model.weights_.ndim > 1:
        raise ValueError("bound_path takes a regressor or a classifier of two classes.")


def _row_of_model(model: Any, bound: str) -> _Row:
    # The duals of a first stage are in that stage's objective, which is the dispersion.
    is_staged = model.scheme == "two_stage" and model.paper_program.roles[bound] not in ("l1", "l2")
    fit = {
        "objective": model.objective_,
        "slope": math.nan if is_staged else 0.0 - model.duals_[bound],
        "ess_fraction": ess_fraction(model),
        "n_iter": model.n_iter_,
        "converged": model.certificate_.converged,
    }
    duals = {name: dual for name, dual in model.duals_.items() if isinstance(dual, float)}
    return _Row(dict(zip(feature_names(model), np.ravel(model.coef_))), duals, fit)


def parameter_path(
    problem: cp.Problem,
    weights: cp.Variable,
    parameter: cp.Parameter,
    values: Sequence[float],
    **options: Any,
) -> BoundPath:
    """Solve a problem at each value of a parameter, each solve starting from the one before.

    The values are taken in rising order. Afterwards the problem and the parameter are as they were.

    Parameters
    ----------
    problem, weights
        As in `stablecvx.alternate`.
    parameter : cvxpy.Parameter
        A scalar, which may be anywhere in the problem.
    values
        The values to give it.
    **options
        Further arguments of `stablecvx.alternate`, such as ``solver``.
    """
    if not isinstance(problem, cp.Problem):
        raise ValueError(
            f"parameter_path takes a cvxpy.Problem; got a {type(problem).__name__}. For a DWR or a "
            "CRLR, use bound_path."
        )
    if not (isinstance(parameter, cp.Parameter) and parameter.size == 1):
        raise ValueError(f"parameter must be a scalar cvxpy.Parameter; got {parameter!r}.")
    if not has_parameter(problem, parameter):
        raise ValueError(f"The parameter {parameter.name()} is not in the problem.")
    index, held = _index_of(values, parameter.name()), {}

    def row_at(own: cp.Problem, value: float) -> _Row:
        parameter.value = np.full(parameter.shape, value)
        result = alternate(own, weights, **{"warm_start": own.status is not None, **options})
        for name, constraint in zip(result.problem.named, own.constraints):
            is_fixed = not has_parameter(constraint, parameter)
            if is_fixed and (side := constant_side(constraint)) is not None and side.size == 1:
                held[name] = side.item()
        return _row_of_result(result, slope_in(parameter, own, result))

    # The user's own problem keeps its status, as another is solved in its place.
    with keeping_values(problem):
        rows = dict(_attempts(row_at, cp.Problem(problem.objective, problem.constraints), index))
    return BoundPath(*_frames(rows, index), held)


def _row_of_result(result: AlternationResult, slope: float) -> _Row:
    fit = {
        "objective": result.objective,
        "slope": slope,
        "ess_fraction": effective_sample_size(result.weights) / len(result.weights),
        "n_iter": result.rounds,
        "converged": result.certificate.converged,
    }
    duals = {name: result.duals[name] for name in result.problem.named}
    scalar = {name: dual for name, dual in duals.items() if isinstance(dual, float)}
    return _Row(result.coefficients.to_dict(), scalar, fit)


def _index_of(values: Sequence[float], name: str) -> pd.Index:
    index = pd.Index(sorted(set(values)), name=name)
    if index.empty or not pd.api.types.is_numeric_dtype(index) or index.hasnans:
        raise ValueError(f"values must be one or more numbers, and none NaN; got {values!r}.")
    return index


def _attempts(
    row_at: Callable[[Any, float], _Row], subject: Any, values: Iterable[float]
) -> Iterator[tuple[float, _Row | InfeasibleBoundsError]]:
    for value in values:
        try:
            yield value, row_at(subject, value)
        except InfeasibleBoundsError as error:
            yield value, error


def _frames(rows: dict[float, Any], index: pd.Index) -> tuple[Any, Any, Any]:
    """If no value is feasible, this raises the error for the greatest."""
    found = {value: row for value, row in rows.items() if isinstance(row, _Row)}
    if not found:
        raise rows[index[-1]]
    coefficients, duals, fits = (
        pd.DataFrame(list(part), list(found)).reindex(index) for part in zip(*found.values())
    )
    return coefficients, duals, fits
