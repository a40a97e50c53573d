"""The CRLR estimator."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any

from numpy.typing import ArrayLike

from .._engine import SolverLike
from ..programs import UserConstraints
from ._core import ProgramMaker, keep_arguments
from ._linear import Classifier


class CRLR(Classifier):
    """Causally Regularized Logistic Regression, solved as printed. The weights sum to 1::

        minimise    Σᵢ Wᵢ log(1 + exp((1 − 2Yᵢ) xᵢβ))
        subject to  Σⱼ ‖treated minus control weighted means of X₋ⱼ‖² ≤ λ1,
                    ‖W‖² ≤ λ2,   ‖β‖² ≤ λ3,   ‖β‖₁ ≤ λ4,   (Σₖ Wₖ − 1)² ≤ λ5,   W ≥ 0

    Parameters
    ----------
    lambda1, lambda2, lambda3, lambda4, lambda5 : float
        Bounds, not penalties. ``lambda1="auto"`` is DWR's rule for balance, also loosened as
        needed to leave each class a quarter of its share of the weight. ``lambda2="auto"`` is by
        default only 1.0001 times the least feasible value, as any more slack goes to dropping hard
        rows. ``lambda3="auto"`` is ‖β‖² of a ridge logistic fit with C = 1. ``lambda4="auto"`` is
        ``l1_fraction`` of ‖β‖₁ in that fit. With ``imbalance_fraction=1e-4`` it gives the published
        figures, but it costs accuracy where nothing shifts.
    l1_fraction : float in (0, 1]
        The rule behind ``lambda4="auto"``. The default was chosen on the KDD paper's generator.
    binarize : "auto", float or array of shape (p,)
        A row is treated for feature j when it exceeds the threshold. ``"auto"`` splits a
        two-valued column between its values, and any other at 0, or at its median if 0 leaves a
        group under 5% of the rows. Numbers are in the original units.
    keep_class_share : bool
        Hold each class's weighted share at its share in the data. This is not in the paper.
    scheme, solver, beta_solver, solver_options, accuracy, fit_intercept, standardize
        As in `stablecvx.DWR`.
    balance_mask, constraints, tol, max_iter, n_restarts, random_state, warm_start, verbose
        As in `stablecvx.DWR`.
    program
        As in `stablecvx.DWR`.
    imbalance_fraction, dispersion_ratio : float or "auto"
        As in `stablecvx.DWR`, except that ``"auto"`` starts from 0.05 and 1.0001. It keeps the mean
        probability.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in order.
    coef_ : ndarray of shape (1, p)
        The coefficients of the log odds, in the units of X.
    intercept_ : ndarray of shape (1,)
        The constant in the log odds.
    thresholds_ : ndarray of shape (p,)
        Where each feature was cut into treated and control rows.

    The other attributes are those of `DWR`. More than two classes are fitted one against the
    rest: ``coef_`` and ``weights_`` then have a row for each class, and ``bounds_``, ``duals_``,
    ``objective_``, ``certificate_``, ``history_`` and ``restarts_`` are lists.
    """

    def __init__(
        self,
        lambda1: float | str = "auto",
        lambda2: float | str = "auto",
        lambda3: float | str = "auto",
        lambda4: float | str = inf,
        lambda5: float = 0.0,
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
        binarize: str | ArrayLike = "auto",
        keep_class_share: bool = False,
        program: ProgramMaker | None = None,
        imbalance_fraction: float | str = "auto",
        dispersion_ratio: float | str = "auto",
        l1_fraction: float = 0.4,
    ) -> None:
        keep_arguments(self, locals())
