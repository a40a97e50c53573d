"""The least dispersed weights that meet a balance bound, learned without Y."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from math import inf
from typing import Any, Self

from numpy.typing import ArrayLike

from .._engine import SolverLike
from ..errors import InfeasibleBoundsError
from ..estimators import (
    Arguments,
    Baseline,
    Posed,
    ProgramEstimator,
    ProgramMaker,
    ProgramSolver,
    Solution,
    announce,
    feature_names,
    keep_arguments,
    training_data,
)
from ..programs import CRLRProgram, DWRProgram, Program, UserConstraints


class _Balancer(ProgramEstimator):
    """The first stage of the ``two_stage`` scheme, on its own."""

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn ``weights_`` for the rows of X, which may be sparse. y is ignored.

        ``sample_weight`` says how many times each row counts, as in `stablecvx.DWR.fit`.
        """
        given, blank, self.sample_weight_ = training_data(
            self, X, sample_weight=sample_weight, ensure_min_samples=2
        )
        arguments = Arguments.of(self)
        bounds, automatic = arguments.bounds()
        posed = Posed(arguments, given, blank, self.sample_weight_)
        arguments, data = posed.arguments, posed.data
        program = arguments.program(data, posed.rows.y, bounds)
        added = program.extra_constraints.values()
        if any(x is not program.W for constraint in added for x in constraint.variables()):
            raise ValueError(f"{type(self).__name__} has no beta to constrain.")
        with posed.completing_refusals():
            solution = _first_stage(arguments, program, automatic)
        self.weights_ = posed.rows.spread(solution.W)
        self.solver_, self.n_iter_ = solution.solver, solution.rounds
        self.fallbacks_ = solution.fallbacks
        self.bounds_, self.duals_ = solution.bounds | posed.scaling, solution.duals
        self.certificate_, names = solution.certificate, feature_names(self)
        baseline = Baseline(program)
        self.uniform_imbalance_ = baseline.imbalance
        if isinstance(program, CRLRProgram):
            self.thresholds_ = program.thresholds * data.scale + data.location
        announce(self, [solution], baseline.notes(solution, names, arguments.given["standardize"]))
        return self


def _first_stage(arguments: Arguments, program: Program, automatic: Collection[str]) -> Solution:
    """Solve for the weights alone. Bounds that the estimator does not take are not reported."""
    unused = {name for name in program.bounds if name not in arguments.given}

    def offered(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in unused}

    settings = arguments.settings(scheme="two_stage")
    try:
        solution = ProgramSolver(program, settings, automatic, weights_only=True).solve(
            arguments.rule()
        )
    except InfeasibleBoundsError as error:
        error.suggested_bounds = offered(error.suggested_bounds)
        raise
    return replace(solution, bounds=offered(solution.bounds), duals=offered(solution.duals))


class Decorrelator(_Balancer):
    """Minimise mean(W²) under DWR's constraints on W, for continuous features.

    After ``fit`` it has ``weights_``, which average 1,
    ``bounds_``, ``certificate_``, and ``duals_``, which value the bounds in mean(W²).

    Parameters
    ----------
    lambda2, lambda3, lambda4, solver, solver_options, accuracy, standardize, balance_mask
        As in `stablecvx.DWR`.
    constraints, tol, max_iter, verbose, program, imbalance_fraction, dispersion_ratio
        As in `stablecvx.DWR`. With no target, there is no mean prediction to keep.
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
        standardize: bool | str = "auto",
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

    ``lambda1=0.0`` balances exactly where that is possible. The attributes are those of
    `Decorrelator`, with weights that sum to 1, and duals that value the bounds in ‖W‖².

    Parameters
    ----------
    lambda1, lambda2, lambda5, solver, solver_options, accuracy, standardize, balance_mask
        As in `stablecvx.CRLR`.
    constraints, binarize, tol, max_iter, verbose, program, imbalance_fraction, dispersion_ratio
        As in `stablecvx.CRLR`.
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
        standardize: bool | str = "auto",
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
