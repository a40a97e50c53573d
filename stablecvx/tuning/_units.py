"""Familiar quantities as the papers' bounds, and back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_array

from .._common import check_matrix, check_sample_weight, numeric_table
from .._engine import Dispersion
from ..estimators import Arguments, Posed, ProgramEstimator, uniform_imbalance
from ..programs import Program


def program_of(
    estimator: Any,
    X: ArrayLike,
    nominal_total: bool = False,
    given: Mapping[str, Any] | None = None,
) -> tuple[Program, dict[str, Any]]:
    """The program that an estimator would pose for X, with a blank target; and its `Posed.scaling`.

    If it was fitted with ``sample_weight``, X must be those rows, and they count as they did.
    ``given`` are arguments in place of its own.
    """
    if not isinstance(estimator, ProgramEstimator) or "mu1" in estimator.get_params():
        raise ValueError("Expected a DWR, CRLR, Decorrelator or GlobalBalancer.")
    arguments = Arguments.of(clone(estimator).set_params(**given) if given else estimator)
    rows = check_matrix(check_array(numeric_table(X), accept_sparse="csr", dtype=np.float64))
    counts = check_sample_weight(getattr(estimator, "sample_weight_", None), rows.shape[0])
    posed = Posed(arguments, rows, np.zeros(rows.shape[0]), counts)
    bounds = arguments.bounds()[0]
    if nominal_total:
        bounds[estimator.paper_program.bound_for("mean")] = 0.0
    return posed.arguments.program(posed.data, posed.rows.y, bounds), posed.scaling


def uniform_dispersion(program: Program) -> float:
    """The dispersion at uniform weights. It must be a term that sets the effective sample size."""
    name = program.bound_for("dispersion")
    if not isinstance(term := program.term(name), Dispersion):
        raise ValueError(f"This program's {name} does not bound the effective sample size.")
    return term.uniform


def to_bounds(
    estimator: Any,
    X: ArrayLike,
    *,
    ess_fraction: float | None = None,
    imbalance_fraction: float | None = None,
) -> dict[str, Any]:
    """Bounds for ``estimator.set_params``, honouring its standardisation, mask and thresholds.

    Where ``standardize="auto"`` would scale X, a balance bound comes with ``standardize=True``.

    Parameters
    ----------
    estimator
        A `stablecvx.DWR` or `stablecvx.CRLR`, whose other arguments are used.
    X
        The features, of shape (n, p).
    ess_fraction : float in (0, 1]
        The least effective sample size, as a share of the rows. Sets the dispersion bound.
    imbalance_fraction : float, 0 or more
        The share of the imbalance at uniform weights that may remain. Sets the balance bound.
    """
    (program, scaling), bounds = program_of(estimator, X), {}
    if imbalance_fraction is not None:
        if not 0 <= imbalance_fraction < math.inf:
            raise ValueError(f"imbalance_fraction must be 0 or more; got {imbalance_fraction!r}.")
        bounds[program.bound_for("balance")] = imbalance_fraction * uniform_imbalance(program)
        bounds |= scaling
    if ess_fraction is not None:
        if not 0 < ess_fraction <= 1:
            raise ValueError(f"ess_fraction must be in the range (0, 1]; got {ess_fraction!r}.")
        bounds[program.bound_for("dispersion")] = _least_dispersion(program) / ess_fraction
    return bounds


def to_fractions(
    estimator: Any, X: ArrayLike, bounds: Mapping[str, float] | None = None
) -> dict[str, float]:
    """The inverse of `to_bounds`, for the given bounds or a fitted estimator's own.

    Parameters
    ----------
    estimator
        A `stablecvx.DWR` or `stablecvx.CRLR`, whose other arguments are used.
    X
        The features, of shape (n, p).
    bounds
        The bounds to convert, by name. The default is the fitted estimator's.
    """
    if bounds is None:
        if not isinstance(getattr(estimator, "bounds_", None), dict):
            raise ValueError("Give bounds, or an estimator that is fitted and has one set of them.")
        bounds = estimator.bounds_
    program, fractions = program_of(estimator, X, given=bounds)[0], {}
    if (name := program.bound_for("dispersion")) in bounds:
        fractions["ess_fraction"] = _least_dispersion(program) / bounds[name]
    if (name := program.bound_for("balance")) in bounds:
        start = uniform_imbalance(program)
        fractions["imbalance_fraction"] = bounds[name] / start if start else math.nan
    return fractions


def _least_dispersion(program: Program) -> float:
    lowest = max(1 - math.sqrt(program.bounds[program.bound_for("mean")]), 0.0)
    return lowest**2 * uniform_dispersion(program)
