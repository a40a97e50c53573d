"""The DWR estimator."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any

from numpy.typing import ArrayLike

from .._engine import SolverLike
from ..programs import UserConstraints
from ._core import ProgramMaker, keep_arguments
from ._linear import Regressor


class DWR(Regressor):
    """Decorrelated Weighting Regression, solved as printed. The weights average 1::

        minimise    Σᵢ Wᵢ (Yᵢ − Xᵢβ)²
        subject to  ‖β‖₁ ≤ λ1,   Σⱼ ‖weighted covariances of Xⱼ with X₋ⱼ‖² ≤ λ2,
                    (1/n) Σᵢ Wᵢ² ≤ λ3,   ((1/n) Σᵢ Wᵢ − 1)² ≤ λ4,   W ≥ 0

    Parameters
    ----------
    lambda1, lambda2, lambda3, lambda4 : float
        Bounds, not penalties: ``inf`` drops a constraint and 0 makes it an equality.
        ``lambda2="auto"`` is ``imbalance_fraction`` of the term at uniform weights, loosened as
        needed to keep the effective sample size at n / 4 or to meet ``lambda3``.
        ``lambda3="auto"`` is ``dispersion_ratio`` times the least feasible value.
    imbalance_fraction, dispersion_ratio : float or "auto"
        The rule behind an automatic bound. ``"auto"`` starts from 0.2 and 1.25. It lowers the
        ratio, and then raises the fraction, until the mean prediction on the training rows is
        within 0.1 standard deviations of y of the unweighted fit's. A number is used as it is.
    program : subclass of `stablecvx.programs.DWRProgram`, optional
        A variant with another loss, other terms or other constraints.
    scheme : {"joint", "two_stage"}
        ``"two_stage"`` takes the least dispersed weights within the bounds, then one beta-step.
    solver : str, CVXPY solver object or Method
        A name from `stablecvx.solvers.available_solvers`, or a solver of your own.
        ``"auto"`` gives each step to DUAL if DUAL takes its shape, and else to Clarabel.
    beta_solver : str, optional
        Another solver for the beta-step.
    solver_options : dict, optional
        Merged over the options that ``accuracy`` implies. Key them by solver, as in
        ``{"CLARABEL": {...}}``, to have them apply only if that solver is used.
    accuracy : float
        The tolerance asked of the solver in each step.
    fit_intercept : bool
        The intercept is free of every bound.
    standardize : bool or "auto"
        Apply the bounds to z-scores. Coefficients are reported in the original units. Without an
        intercept the columns are scaled but not centred. ``"auto"`` does so if a few large columns
        would make up the balance term, unless a bound or a constraint is in the data's units.
    balance_mask : boolean array of shape (p, p), optional
        The pairs to balance.
    constraints : callable, optional
        Maps the CVXPY variables ``(W, beta)`` to a list or a dict of more constraints, each on one
        of the two. They are named by their keys, their labels, or else ``"constraint0"``, ...
        Under ``sample_weight``, its W is the weight of one copy of each row that counts.
    tol : float
        The KKT residual at which the alternation stops.
    max_iter : int
        The most rounds. Stopping there gives a feasible point and a ``ConvergenceWarning``.
    n_restarts : int
        More fits from random feasible weights. The best is kept.
    random_state : int, RandomState or None
        The seed of the restarts.
    warm_start : bool
        Start from the last fit, if it can be brought within the bounds.
    verbose : bool
        Show progress: a bar on a terminal, and otherwise a line now and then.

    Attributes
    ----------
    coef_ : ndarray of shape (p,)
        The coefficients, in the units of X.
    intercept_ : float
        The constant in the prediction.
    weights_ : ndarray of shape (n,)
        The weight of each training row.
    sample_weight_ : ndarray of shape (n,) or None
        What ``fit`` was given, unless every row counted once.
    bounds_ : dict
        The bounds as used, keyed ``"lambda1"``, ... If ``standardize="auto"`` scaled the columns,
        it also has ``"standardize": True``, so that ``DWR(**bounds_)`` poses the same program.
    adjustments_ : list of str
        How the automatic bounds were changed to keep the mean prediction, if they were.
    objective_ : float
        The printed objective at the answer.
    duals_ : dict
        −∂objective/∂λ: 0 where a bound is slack, ``inf`` where a bound of 0 binds. Under
        ``"two_stage"`` the bounds on W are valued in that stage's objective, the dispersion.
        Any other constraint has its CVXPY dual value, which is an array for a vector constraint.
    certificate_ : Certificate
        The checks of the answer against the program's own expressions.
    history_ : DataFrame
        For each round: the objective, the terms, the KKT residual, compile and solve time.
    restarts_ : DataFrame or None
        For each start: the objective, its gap and distance from the best, and its ``coef`` and
        ``intercept``, which are in the units of ``coef_``.
    uniform_imbalance_ : float
        The balance term at uniform weights.
    warnings_ : list of str
        What the fit warned about.
    unlinked_program_ : str
        The program's name. It is set only if the loss implies another link than the paper's, and
        the program has no ``inverse_link``. Whatever compares predictions with y then refuses.
    solver_ : str
        The solver that was used.
    fallbacks_ : dict
        For each step that ``"auto"`` gave to Clarabel, the expression that DUAL could not take.
    n_iter_ : int
        The number of rounds.
    """

    def __init__(
        self,
        lambda1: float = inf,
        lambda2: float | str = "auto",
        lambda3: float | str = "auto",
        lambda4: float = 0.0,
        *,
        scheme: str = "joint",
        solver: SolverLike = "auto",
        beta_solver: SolverLike | None = None,
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = 1e-9,
        fit_intercept: bool = True,
        standardize: bool | str = "auto",
        balance_mask: ArrayLike | None = None,
        constraints: UserConstraints | None = None,
        tol: float = 1e-5,
        max_iter: int = 500,
        n_restarts: int = 0,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool = False,
        program: ProgramMaker | None = None,
        imbalance_fraction: float | str = "auto",
        dispersion_ratio: float | str = "auto",
    ) -> None:
        keep_arguments(self, locals())
