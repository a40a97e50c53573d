"""What the two programs share: variables, bounds, units and the two convex steps."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from ._balance import Balance, check_mask
from ._design import Array, Design
from ._limits import Limit, Limits, check_nonnegative
from ._losses import Loss
from ._regression import Regression
from ._steps import Extra, StepProblem, WeightStep, weight_constraints

UserConstraints = Callable[[Any, Any], Sequence[cp.Constraint]]


class Program(ABC):
    """A loss weighted by W, under named bounds on terms of W and beta.

    Attributes
    ----------
    W, beta, intercept : cvxpy.Variable
        Shapes (n,), (p,) and (). Without an intercept the last is the constant 0.
    objective : cvxpy.Minimize
        The printed objective.
    terms : dict of cvxpy.Expression
        The left-hand side of each printed constraint, keyed ``"lambda1"``, ...
    constraints : dict of cvxpy.Constraint
        ``term <= bound`` for each finite bound; ``W >= 0`` is an attribute of ``W``.
    bounds : dict of float
    """

    #: The role that each printed bound plays; see ``Limits``.
    _roles: ClassVar[dict[str, str]]
    #: An automatic balance bound is this share of the term at uniform weights.
    _share: ClassVar[float]
    #: An automatic dispersion bound is this multiple of the least feasible one.
    _room: ClassVar[float]

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        bounds: Sequence[float],
        fit_intercept: bool,
        balance_mask: ArrayLike | None,
        constraints: UserConstraints | None,
    ) -> None:
        self.X, self.y = _finite("X", X, 2), _finite("y", y, 1)
        self.n, self.p = self.X.shape
        if len(self.y) != self.n:
            raise ValueError(f"X has {self.n} rows but y has {len(self.y)} values.")
        self.bounds = {
            name: check_nonnegative(name, bound) for name, bound in zip(self._roles, bounds)
        }
        self.fit_intercept = fit_intercept
        self.balance_mask = check_mask(balance_mask, self.p)
        self.W = cp.Variable(self.n, nonneg=True, name="W")
        self.beta = cp.Variable(self.p, name="beta")
        self.intercept = cp.Variable(name="intercept") if fit_intercept else cp.Constant(0.0)
        self._user = constraints
        self._own = _split(constraints, self.W, self.beta)

    @abstractmethod
    def _row_losses(self, eta: cp.Expression) -> cp.Expression:
        """Each row's printed loss, given its linear predictor."""

    @abstractmethod
    def _terms(self, W: cp.Expression, beta: cp.Expression) -> dict[str, cp.Expression]: ...

    @abstractmethod
    def _make_loss(self) -> Loss: ...

    @abstractmethod
    def _make_balance(self) -> Balance: ...

    @property
    @abstractmethod
    def _weight_unit(self) -> float:
        """The printed value of a uniform weight."""

    @property
    @abstractmethod
    def _dispersion_unit(self) -> float:
        """The printed dispersion of uniform weights."""

    def _additions(self) -> dict[str, cp.Constraint]:
        """Optional linear equalities on W that the paper does not have."""
        return {}

    @property
    def _predictor(self) -> cp.Expression:
        return self.X @ self.beta + self.intercept

    @cached_property
    def objective(self) -> cp.Minimize:
        return cp.Minimize(self.W @ self._row_losses(self._predictor))

    @cached_property
    def terms(self) -> dict[str, cp.Expression]:
        return self._terms(self.W, self.beta)

    @cached_property
    def constraints(self) -> dict[str, cp.Constraint]:
        finite = {name: bound for name, bound in self.bounds.items() if bound < math.inf}
        return {name: self.terms[name] <= bound for name, bound in finite.items()}

    def problem(self) -> cp.Problem:
        """The whole program. It is not convex, so ``is_dcp()`` is false."""
        others = [*self._additions().values(), *self._own["W"], *self._own["beta"]]
        return cp.Problem(self.objective, [*self.constraints.values(), *others])

    def penalized(self, **mu: float) -> cp.Problem:
        """The same terms as penalties: ``penalized(mu2=10.0)`` adds 10 times lambda2's term.

        An infinite multiplier holds its term at 0. The program's bounds are left out.
        """
        names = {name.replace("lambda", "mu"): name for name in self._roles}
        if unknown := sorted(set(mu) - set(names)):
            raise ValueError(f"Unknown multiplier {unknown[0]}; choose from {', '.join(names)}.")
        total, held = self.objective.expr, [*self._additions().values()]
        for name, value in mu.items():
            if check_nonnegative(name, value) == math.inf:
                held.append(self.terms[names[name]] <= 0)
            else:
                total = total + value * self.terms[names[name]]
        return cp.Problem(cp.Minimize(total), held + self._own["W"] + self._own["beta"])

    def beta_step(self, W: ArrayLike) -> cp.Problem:
        """The convex problem in ``beta`` and ``intercept`` that is left when W is fixed."""
        weights = self._check_weights(W)
        bounds = {
            role: self.constraints[name]
            for name, role in self._roles.items()
            if role in ("l1", "l2") and name in self.constraints
        }
        kept = np.flatnonzero(weights)
        objective = cp.Minimize(weights[kept] @ self._row_losses(self._predictor)[kept])
        return StepProblem(objective, bounds, self._own["beta"], self, weights / self._weight_unit)

    def weight_step(
        self, beta: ArrayLike, W: ArrayLike, intercept: float | None = None
    ) -> cp.Problem:
        """The convex problem in ``W`` for fixed coefficients, built around the given weights.

        The balance constraint becomes ``||linearised residual|| + ||drift||^2 <= sqrt(bound)``.
        Without ``intercept``, the best one for ``beta`` and ``W`` is used.
        """
        centre = self._check_weights(W) / self._weight_unit
        losses = self._losses_at(_finite("beta", beta, 1), intercept, centre)
        limits = self._limits(self.bounds)
        balance = self._balance_under(limits)
        linearisation = balance.linearise(balance.moments(centre), centre)
        scale = max(float(centre @ losses) / self.n, self._regression.loss.negligible)
        damping = scale if limits.balance.bound == 0 else 0.0
        guarded, minima = balance.guards(centre)
        step = WeightStep(
            losses, limits, linearisation, centre, guarded, minima, scale, damping, self._extra_w
        )
        w = self.W / self._weight_unit
        matrix, offset = linearisation.matrix(), linearisation.offset
        objective, residual, drift = losses @ self.W, None, None
        if balance.m:
            residual = matrix[balance.residuals] @ w + offset[balance.residuals]
            drift = matrix[balance.drifts] @ w + offset[balance.drifts]
            if damping:
                objective += damping * self._objective_unit * cp.sum_squares(drift)
        others = [*self._additions().values(), *self._own["W"]]
        if guarded.size:
            others.append(w[guarded] >= minima)
        bounds = weight_constraints(limits, w, cp.mean(w), residual, drift)
        return StepProblem(cp.Minimize(objective), bounds, others, self, step)

    def _losses_at(self, beta: Array, intercept: float | None, w: Array) -> Array:
        if beta.shape != (self.p,):
            raise ValueError(f"beta must have shape ({self.p},); got {beta.shape}.")
        loss, eta = self._regression.loss, self.X @ beta
        if intercept is None and self.fit_intercept:
            intercept = minimize_scalar(lambda b: w @ loss.values(eta + b), tol=1e-12).x
        return loss.values(eta + (intercept or 0.0))

    def _check_weights(self, W: ArrayLike) -> Array:
        weights = _finite("W", W, 1)
        if weights.shape != (self.n,) or not weights.max() > 0:
            raise ValueError(f"W must hold {self.n} weights, not all zero.")
        if weights.min() < -1e-6 * weights.max():
            raise ValueError("W must not be negative.")
        return np.maximum(weights, 0)

    # The solvers' view: weights that average 1, a mean loss, and a balance term of order 1.

    @cached_property
    def _design(self) -> Design:
        return Design(self.X)

    @cached_property
    def _balance(self) -> Balance:
        return self._make_balance()

    def _balance_under(self, limits: Limits) -> Balance:
        return self._balance if limits.balance.present else self._balance.without_pairs()

    @cached_property
    def _regression(self) -> Regression:
        extra = None
        if self._own["beta"]:

            def extra(beta: cp.Expression) -> list[cp.Constraint]:
                return _split(self._user, self.W, beta)["beta"]

        return Regression(self._design, self._make_loss(), self.fit_intercept, extra)

    @property
    def _extra_w(self) -> Extra | None:
        if not self._own["W"]:
            return None
        return lambda w: _split(self._user, self._weight_unit * w, self.beta)["W"]

    @property
    def _objective_unit(self) -> float:
        return self.n * self._weight_unit

    def _unit(self, role: str) -> float:
        """The printed value of a term that is 1 for the solvers."""
        if role == "balance":
            return self._balance.unit**2
        return self._dispersion_unit if role == "dispersion" else 1.0

    @classmethod
    def _name(cls, role: str) -> str:
        return next(name for name, played in cls._roles.items() if played == role)

    def _limits(
        self, bounds: Mapping[str, float], penalties: Mapping[str, float] | None = None
    ) -> Limits:
        limits = {}
        for name, role in self._roles.items():
            unit, penalty = self._unit(role), (penalties or {}).get(name, 0.0)
            limits[role] = Limit(bounds[name] / unit, penalty * unit / self._objective_unit)
        return Limits(**limits)


def weighted_cross_product(A: Array, W: cp.Expression, B: Array) -> cp.Expression:
    """``A.T @ diag(W) @ B``.

    CVXPY copies every constant. So where W is one too, the product is evaluated in blocks of rows.
    """
    if not isinstance(W, cp.Constant):
        return A.T @ cp.multiply(W[:, None], B)
    size = max(1, 100_000 // max(A.shape[1], B.shape[1]))
    blocks = [slice(start, start + size) for start in range(0, len(B), size)]
    parts = (A[rows].T @ cp.multiply(W.value[rows, None], B[rows]) for rows in blocks)
    return cp.Constant(sum(part.value for part in parts))


def _finite(name: str, values: ArrayLike, ndim: int) -> Array:
    array = np.asarray(values, dtype=float)
    if array.ndim != ndim or not array.size:
        raise ValueError(f"{name} must be a non-empty {ndim}-D array; got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def _split(
    function: UserConstraints | None, W: cp.Expression, beta: cp.Expression
) -> dict[str, list[cp.Constraint]]:
    """The user's constraints, sorted by the block that each is on."""
    blocks: dict[str, list[cp.Constraint]] = {"W": [], "beta": []}
    if function is None:
        return blocks
    if not callable(function):
        raise ValueError("constraints must be a function of (W, beta) that returns constraints.")
    given = function(W, beta)
    weight_ids, beta_ids = ({v.id for v in block.variables()} for block in (W, beta))
    for constraint in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(constraint, cp.Constraint):
            raise ValueError(f"constraints returned {constraint!r}, not a CVXPY constraint.")
        ids = {variable.id for variable in constraint.variables()}
        if not (ids <= weight_ids or ids <= beta_ids):
            raise ValueError(f"The constraint {constraint} must be on W alone or on beta alone.")
        if not constraint.is_dcp():
            raise ValueError(f"The constraint {constraint} is not convex by the DCP rules.")
        blocks["W" if ids <= weight_ids else "beta"].append(constraint)
    return blocks
