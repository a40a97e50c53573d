"""The penalised forms that the papers' authors minimise in practice."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from math import inf
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._common import check_nonnegative
from .._engine import SolverLike, takes_bounds
from ..programs import UserConstraints
from ._core import Arguments, ProgramMaker, keep_arguments, was_standardized
from ._crlr import CRLR
from ._dwr import DWR
from ._linear import Classifier, LinearModel, Regressor


class _Penalized(LinearModel):
    _constrained: ClassVar[type[LinearModel]]

    def _multipliers(self) -> dict[str, float]:
        """Keyed by the bound that each stands in for."""
        names = {name: name.replace("lambda", "mu") for name in self.paper_program.roles}
        return {name: check_nonnegative(mu, getattr(self, mu)) for name, mu in names.items()}

    def _bounds_and_penalties(
        self, arguments: Arguments
    ) -> tuple[dict[str, float], frozenset[str], Any]:
        multipliers = self._multipliers()
        for name, role in self.paper_program.roles.items():
            mu = name.replace("lambda", "mu")
            if role == "mean" and multipliers[name] == 0:
                raise ValueError(f"{mu}=0 lets every weight be 0. The valid range is (0, inf].")
            if role == "dispersion" and multipliers[name] == inf:
                raise ValueError(f"{mu}=inf forces every weight to 0. The valid range is [0, inf).")
        bounds = {name: 0.0 if mu == inf else inf for name, mu in multipliers.items()}
        penalties = {name.replace("lambda", "mu"): mu for name, mu in multipliers.items()}
        return bounds, frozenset(), penalties

    @classmethod
    def from_constrained(cls, model: LinearModel) -> Self:
        """The form whose multipliers are a fitted model's duals, set to start at its solution."""
        if not isinstance(model, cls._constrained) or model.get_params()["scheme"] != "joint":
            raise ValueError(f"Expected a {cls._constrained.__name__} with scheme='joint'.")
        _check_single(model)
        names = model.paper_program.roles
        duals = {name.replace("lambda", "mu"): model.duals_[name] for name in names}
        return _continuing(cls, model, duals)

    def to_constrained(self) -> Any:
        """The form whose bounds are this fit's terms, set to start at its solution."""
        _check_single(self)
        bounds = {
            name: 0.0 if mu == inf else self.certificate_[name].value if mu else inf
            for name, mu in self._multipliers().items()
        }
        if not takes_bounds(self.get_params()["solver"]):
            return _continuing(self._constrained, self, {**bounds, "solver": "auto"})
        return _continuing(self._constrained, self, bounds)


def _check_single(model: LinearModel) -> None:
    check_is_fitted(model, "coef_")
    if model.weights_.ndim > 1:
        raise ValueError(
            "A one-against-rest model has bounds for each class; convert a binary one."
        )


def _continuing(kind: Any, source: LinearModel, changes: Mapping[str, Any]) -> Any:
    target = kind()
    shared = {name: v for name, v in source.get_params().items() if name in target.get_params()}
    shared["standardize"] = was_standardized(source)
    target.set_params(**{**shared, "warm_start": True, "n_restarts": 0, **changes})
    target._initial = copy.deepcopy((source.weights_, source.coef_, source.intercept_))
    return target


class PenalizedDWR(_Penalized, Regressor):
    """DWR with its four terms as penalties, in the printed scaling::

        minimise  Σᵢ Wᵢ (Yᵢ − Xᵢβ)² + μ1 ‖β‖₁ + μ2 balance + μ3 mean(W²) + μ4 (mean(W) − 1)²

    A multiplier of 0 drops its term, and ``inf`` holds it at 0. The loss is a sum, so useful
    multipliers grow with n: `from_constrained` finds them. ``solver="GRADIENT"`` is the papers'
    method, proximal gradient with W = ω², ten steps to a round. The other parameters and the
    attributes are those of `DWR`; ``objective_`` includes the penalties.

    Parameters
    ----------
    mu1, mu2, mu3, mu4
        The multipliers of the four terms.
    solver, beta_solver, solver_options, accuracy, fit_intercept, standardize, balance_mask
        As in `stablecvx.DWR`.
    constraints, tol, max_iter, n_restarts, random_state, warm_start, verbose, program
        As in `stablecvx.DWR`.
    """

    _constrained = DWR

    def __init__(
        self,
        mu1: float = 0.0,
        mu2: float = 1000.0,
        mu3: float = 100.0,
        mu4: float = inf,
        *,
        solver: SolverLike = "auto",
        beta_solver: SolverLike | None = None,
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = 1e-9,
        fit_intercept: bool = True,
        standardize: bool = False,
        balance_mask: ArrayLike | None = None,
        constraints: UserConstraints | None = None,
        tol: float = 1e-5,
        max_iter: int = 500,
        n_restarts: int = 0,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool = False,
        program: ProgramMaker | None = None,
    ) -> None:
        keep_arguments(self, locals())


class PenalizedCRLR(_Penalized, Classifier):
    """CRLR with its five terms as penalties, in the printed scaling::

        minimise  Σᵢ Wᵢ lossᵢ + μ1 balance + μ2 ‖W‖² + μ3 ‖β‖² + μ4 ‖β‖₁ + μ5 (Σ W − 1)²

    See `PenalizedDWR` for the multipliers, and `CRLR` for the rest.

    Parameters
    ----------
    mu1, mu2, mu3, mu4, mu5
        The multipliers of the five terms.
    solver, beta_solver, solver_options, accuracy, fit_intercept, standardize, balance_mask
        As in `stablecvx.CRLR`.
    constraints, tol, max_iter, n_restarts, random_state, warm_start, verbose, program
        As in `stablecvx.CRLR`.
    binarize, keep_class_share
        As in `stablecvx.CRLR`.
    """

    _constrained = CRLR

    def __init__(
        self,
        mu1: float = 1.0,
        mu2: float = 2000.0,
        mu3: float = 0.001,
        mu4: float = 0.0,
        mu5: float = inf,
        *,
        solver: SolverLike = "auto",
        beta_solver: SolverLike | None = None,
        solver_options: Mapping[str, Any] | None = None,
        accuracy: float = 1e-9,
        fit_intercept: bool = True,
        standardize: bool = False,
        balance_mask: ArrayLike | None = None,
        constraints: UserConstraints | None = None,
        tol: float = 1e-5,
        max_iter: int = 500,
        n_restarts: int = 0,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool = False,
        program: ProgramMaker | None = None,
        binarize: str | ArrayLike = "auto",
        keep_class_share: bool = False,
    ) -> None:
        keep_arguments(self, locals())
