"""The least dispersed weights that meet a balance bound, learned without Y."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from math import inf
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from ..alternation import solve
from ..common import Array, Matrix, check_sample_weight, dense_columns
from ..errors import InfeasibleBoundsError
from ..estimators import (
    Arguments,
    Baseline,
    Posed,
    ProgramEstimator,
    ProgramMaker,
    Rows,
    Scaled,
    announce,
    checked,
    feature_names,
    keep_arguments,
)
from ..programs import CRLRProgram, DWRProgram, Program, UserConstraints
from ..solvers import SolverLike


class _Balancer(ProgramEstimator):
    """The first stage of the ``two_stage`` scheme, on its own."""

    standardize: bool

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn ``weights_`` for the rows of X, which may be sparse. y is ignored.

        ``sample_weight`` says how many times each row counts, as in `stablecvx.DWR.fit`.
        """
        given = checked(self, X, ensure_min_samples=2)
        self.sample_weight_ = check_sample_weight(sample_weight, given.shape[0])
        arguments = Arguments.of(self)
        settings, (bounds, automatic) = arguments.settings(scheme="two_stage"), arguments.bounds()
        posed = Posed(arguments, given, np.zeros(given.shape[0]), self.sample_weight_)
        data, program = posed.data, self._pose(arguments, posed.data, bounds)
        added = program.extra_constraints.values()
        if any(x is not program.W for constraint in added for x in constraint.variables()):
            raise ValueError(f"{type(self).__name__} has no beta to constrain.")
        unused = {name for name in program.bounds if name not in arguments.given}

        def offered(values: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in values.items() if name not in unused}

        try:
            solution = solve(program, settings, automatic, arguments.rule(), weights_only=True)
        except InfeasibleBoundsError as error:
            error.suggested_bounds = offered(error.suggested_bounds)
            raise
        self.weights_ = posed.rows.spread(solution.W)
        self.solver_, self.n_iter_ = solution.solver, solution.rounds
        self.bounds_, self.duals_ = offered(solution.bounds), offered(solution.duals)
        self.certificate_, names = solution.certificate, feature_names(self)
        baseline = Baseline(program)
        self.uniform_imbalance_ = baseline.imbalance
        if isinstance(program, CRLRProgram):
            self.thresholds_ = program.thresholds * data.scale + data.location
        self._describe(given, posed.rows, program)
        announce(self, [solution], baseline.notes(solution, names, self.standardize))
        return self

    def _describe(self, X: Matrix, rows: Rows, program: Program) -> None:
        """Set any further attributes."""

    def _pose(self, arguments: Arguments, data: Scaled, bounds: dict[str, float]) -> Program:
        return arguments.program(data, np.zeros(data.X.shape[0]), bounds)


class Decorrelator(_Balancer):
    """Minimise mean(W²) under DWR's constraints on W, for continuous features.

    The parameters are those of `stablecvx.DWR`. After ``fit``: ``weights_``, which average 1,
    ``bounds_``, ``certificate_``, and ``duals_``, which value the bounds in mean(W²).
    """

    paper_program = DWRProgram

    def __init__(
        self,
        lambda2: float | str = "auto",
        lambda3: float | str = inf,
        lambda4: float = 0.0,
        *,
        solver: SolverLike = "auto",
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = 1e-9,
        standardize: bool = False,
        balance_mask: ArrayLike | None = None,
        constraints: UserConstraints | None = None,
        tol: float = 1e-5,
        max_iter: int = 500,
        verbose: bool = False,
        program: ProgramMaker | None = None,
        imbalance_fraction: float = 0.2,
        dispersion_ratio: float = 1.25,
    ) -> None:
        keep_arguments(self, locals())


class GlobalBalancer(_Balancer):
    """Minimise ‖W‖² under CRLR's constraints on W: one set of weights for every treatment.

    ``lambda1=0.0`` balances exactly where that is possible. The parameters are those of
    `stablecvx.CRLR`, and the attributes those of `Decorrelator`, with weights that sum to 1.
    """

    paper_program = CRLRProgram

    def __init__(
        self,
        lambda1: float | str = "auto",
        lambda2: float | str = inf,
        lambda5: float = 0.0,
        *,
        solver: SolverLike = "auto",
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = 1e-9,
        standardize: bool = False,
        balance_mask: ArrayLike | None = None,
        constraints: UserConstraints | None = None,
        binarize: str | ArrayLike = "auto",
        tol: float = 1e-5,
        max_iter: int = 500,
        verbose: bool = False,
        program: ProgramMaker | None = None,
        imbalance_fraction: float = 0.05,
        dispersion_ratio: float = 1.0001,
    ) -> None:
        keep_arguments(self, locals())


class ConfounderBalancer(_Balancer):
    """Direct confounder balancing for one treatment T::

        minimise    ‖W‖²
        subject to  ‖treated minus control weighted means of the other features‖² ≤ λ1,
                    ‖W‖² ≤ λ2,   W ≥ 0,   each group keeps its share of the total weight 1

    The groups' totals are part of the program, so it is convex and its solution is global.

    Parameters
    ----------
    treatment : int or str
        The column, by position or by name.

    The rest is as in `GlobalBalancer`; ``treated_`` marks the treated rows.
    """

    paper_program = CRLRProgram
    treatment: int | str

    def __init__(
        self,
        treatment: int | str = 0,
        lambda1: float | str = 0.0,
        lambda2: float | str = inf,
        *,
        solver: SolverLike = "auto",
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = 1e-9,
        standardize: bool = False,
        binarize: str | ArrayLike = "auto",
        tol: float = 1e-5,
        max_iter: int = 500,
        imbalance_fraction: float = 0.05,
        dispersion_ratio: float = 1.0001,
    ) -> None:
        keep_arguments(self, locals())

    def _pose(self, arguments: Arguments, data: Scaled, bounds: dict[str, float]) -> Program:
        (j,) = column_positions(self, [self.treatment], "treatment")
        bounds = {**bounds, "lambda5": 0.0}
        plain = super()._pose(arguments, data, bounds)
        assert isinstance(plain, CRLRProgram)
        treated = next(dense_columns(plain.X, [j])) > plain.thresholds[j]
        if not treated.any():
            raise ValueError(f"The treatment {self.treatment!r} is constant: it has one group.")
        mask = np.zeros_like(plain.balance_mask)
        mask[j] = True
        return CRLRProgram(
            data.X,
            treated,
            bounds["lambda1"],
            bounds["lambda2"],
            balance_mask=mask,
            binarize=plain.thresholds,
            keep_class_share=True,
            sample_weight=data.counts,
        )

    def _describe(self, X: Matrix, rows: Rows, program: Program) -> None:
        (j,) = column_positions(self, [self.treatment], "treatment")
        self.treated_ = rows.spread(program.y) > 0
        if self.sample_weight_ is not None:  # the program never saw a row that does not count
            unseen = self.sample_weight_ == 0
            self.treated_[unseen] = next(dense_columns(X, [j]))[unseen] > self.thresholds_[j]

    def effect(self, y: ArrayLike) -> float:
        """The treated rows' weighted mean of y, minus the control rows'."""
        check_is_fitted(self, "weights_")
        return weighted_difference(np.asarray(y, dtype=float), self.weights_, self.treated_)


def weighted_difference(y: Array, weights: Array, treated: Array) -> float:
    check_consistent_length(y, weights)
    if not (weights[treated].sum() > 0 and weights[~treated].sum() > 0):
        return np.nan
    inside, outside = (np.average(y[g], weights=weights[g]) for g in (treated, ~treated))
    return float(inside - outside)


def column_positions(fitted: Any, columns: Any, argument: str) -> list[int]:
    """Positions in the X that ``fitted`` has just validated, from positions or names."""
    names, p = list(getattr(fitted, "feature_names_in_", [])), fitted.n_features_in_
    positions = []
    for column in columns:
        if isinstance(column, str) and column in names:
            positions.append(names.index(column))
        elif (
            isinstance(column, numbers.Integral)
            and not isinstance(column, bool)
            and -p <= int(column) < p
        ):
            positions.append(int(column) % p)
        else:
            raise ValueError(f"{argument} names {column!r}, which is not one of X's {p} columns.")
    return positions
