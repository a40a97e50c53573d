"""What the two programs share: variables, bounds, the whole problem and its two convex steps."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from .._common import (
    Array,
    check_finite,
    check_mask,
    check_matrix,
    check_nonnegative,
    check_sample_weight,
)
from .._engine import BetaProblem, Form, Point, Reader, Term, WeightProblem, flatten, variable_ids
from ._data import check_size, constant, near_origin
from ._formulas import as_latex, stated
from ._link import implies_identity

UserConstraints = Callable[[Any, Any], Sequence[cp.Constraint] | Mapping[str, cp.Constraint]]

#: Weights from a solver may be this far below 0, relative to the largest.
_NEGATIVE = 1e-6
#: What holds X, or CVXPY's objects.
_NOT_FOR_PREDICTION = (
    *("X", "_near", "treated", "W", "beta", "intercept", "reader", "_open"),
    *("objective", "terms", "constraints", "extra_constraints"),
)


class OpenBound(float):
    """A bound that an estimator has yet to choose.

    As a number it is infinite. Its constraint is there all the same, for a variant to edit, with a
    parameter that has no value.
    """

    parameter: cp.Parameter

    def __new__(cls) -> OpenBound:
        bound = super().__new__(cls, math.inf)
        bound.parameter = cp.Parameter(nonneg=True, name="auto")
        return bound


class Program(ABC):
    """A loss weighted by W, under named bounds on terms of W and beta.

    A variant overrides `row_losses`, `build_terms` or `inverse_link`, or edits ``constraints``.
    Fits, steps and certificates are all derived from ``objective`` and ``constraints``. A program
    prints as its formula.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    y
        The target, of shape (n,).
    bounds
        A number for each name in ``roles``.
    sample_weight
        How many times each row counts.
    fit_intercept, balance_mask, constraints
        As in `stablecvx.DWR`.

    Attributes
    ----------
    X, y : ndarray
        X may be a sparse ``csr_array``.
    sample_weight : ndarray or None
        How many times each row counts. Wᵢ is then the weight of all of row i's copies together.
    count : float
        The number of rows, counting the copies.
    W, beta, intercept : cvxpy.Variable
        Shapes (n,), (p,) and (). Without an intercept the last is the constant 0.
    objective : cvxpy.Minimize
        The printed objective.
    terms : dict of cvxpy.Expression
        The left-hand side of each printed constraint, keyed ``"lambda1"``, ...
    bounds : dict of float
        The right-hand sides, under the same keys.
    constraints : dict of cvxpy.Constraint
        ``term <= bound`` for each finite bound; ``W >= 0`` is an attribute of ``W``.
    extra_constraints : dict of cvxpy.Constraint
        Those from the ``constraints`` argument and from options, which the paper does not have.
    roles : dict of str
        What each bound limits: ``"balance"``, ``"dispersion"``, ``"mean"``, ``"l1"`` or ``"l2"``.
    """

    roles: ClassVar[dict[str, str]]
    #: The LaTeX of the objective and of each term, as the class that sets this has them. ETA stands
    #: for a row's linear predictor, and SQUARE for its squared weight.
    _formulas: ClassVar[dict[str, str]] = {}
    _row: ClassVar[str] = "x_i"

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        bounds: Sequence[float],
        fit_intercept: bool,
        balance_mask: ArrayLike | None,
        constraints: UserConstraints | None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        self.X, self.y = check_matrix(X), check_finite("y", y, 1)
        self.n, self.p = self.X.shape
        if len(self.y) != self.n:
            raise ValueError(f"X has {self.n} rows but y has {len(self.y)} values.")
        check_size(self.n, self.p)
        self.sample_weight = counts = check_sample_weight(sample_weight, self.n)
        if counts is not None and not counts.all():
            raise ValueError(
                "A program's sample_weight must be positive; leave the other rows out."
            )
        self.count = self.n if counts is None else float(counts.sum())
        given = dict(zip(self.roles, bounds))
        self._open = {name: x for name, x in given.items() if isinstance(x, OpenBound)}
        self.bounds = {name: check_nonnegative(name, bound) for name, bound in given.items()}
        self.fit_intercept = fit_intercept
        self.balance_mask = check_mask(balance_mask, self.p)
        self.W = cp.Variable(self.n, nonneg=True, name="W")
        self.beta = cp.Variable(self.p, name="beta")
        self.intercept = cp.Variable(name="intercept") if fit_intercept else cp.Constant(0.0)
        self._near, self._origin = near_origin(self.X)
        self.extra_constraints = self._named(constraints)
        if self.extra_constraints:  # these are checked now, under a stand-in for the objective
            biconvex = cp.Minimize(cp.sum(self.W) * cp.sum_squares(self.beta))
            Reader(self.W, self._unit, counts).read(biconvex, self.extra_constraints)

    @abstractmethod
    def row_losses(self, eta: cp.Expression) -> cp.Expression:
        """Each row's loss, of shape (n,): a convex function of its linear predictor ``eta``."""

    @abstractmethod
    def build_terms(self, W: cp.Expression, beta: cp.Expression) -> dict[str, cp.Expression]:
        """The scalar expression in W or beta that each bound limits, keyed ``"lambda1"``, ..."""

    def inverse_link(self, eta: Array) -> Array:
        """The prediction of y from the linear predictor ``eta``; for CRLR, the probability of a 1.

        Both are NumPy arrays of one shape. A fitted estimator calls this for new rows, on a copy of
        the program that has neither X nor any CVXPY expression.
        """
        return eta

    @property
    def _paper(self) -> type[Program]:
        """The built-in program that this one is, or varies."""
        return next(kind for kind in type(self).__mro__ if "_formulas" in vars(kind))

    def _keeps(self, hook: str) -> bool:
        """Whether a hook is the paper's own."""
        return getattr(getattr(self, hook), "__func__", None) is getattr(self._paper, hook)

    def own_link(self) -> Callable[[Array], Array] | None:
        """A variant's `inverse_link`. This is for the package's own use, and may change."""
        if self._keeps("inverse_link"):
            return None
        light = copy.copy(self)
        for name in _NOT_FOR_PREDICTION:
            vars(light).pop(name, None)
        return light.inverse_link

    def lacks_link(self) -> bool:
        """Whether its loss calls for an `inverse_link`. This is for the package's own use."""
        is_known = self._keeps("row_losses") or not self._keeps("inverse_link")
        return not (is_known or self._loss_suits_link())

    def _loss_suits_link(self) -> bool:
        return implies_identity(self.row_losses, self.y)

    @property
    @abstractmethod
    def uniform_weight(self) -> float:
        """The weight of each row, or of each copy of one, when all are equal."""

    def _squares(self, W: cp.Expression) -> cp.Expression:
        """Σᵢ Wᵢ², over all copies of the rows."""
        if self.sample_weight is None:
            return cp.sum_squares(W)
        return cp.sum_squares(cp.multiply(constant(self.sample_weight**-0.5, "per_copy"), W))

    def with_target(self, y: Array) -> Self:
        """A program with the very same terms. This is for the package's own use, and may change."""
        _ = self.terms, self.reader
        other = copy.copy(self)
        other.y, other.bounds, other._open = y, dict(self.bounds), dict(self._open)
        for name in ("objective", "constraints"):
            vars(other).pop(name, None)
        return other

    @classmethod
    def bound_for(cls, role: str) -> str:
        """The name of the bound that plays a role."""
        return next(name for name, played in cls.roles.items() if played == role)

    @cached_property
    def objective(self) -> cp.Minimize:
        eta = constant(self._near, "X") @ self.beta
        # Columns far from 0 contribute one large constant, which is added once and last.
        level = self._origin @ self.beta + self.intercept if self._origin.any() else self.intercept
        losses = self.row_losses(eta + level)
        if not isinstance(losses, cp.Expression) or losses.shape != (self.n,):
            found = f"shape {losses.shape}" if hasattr(losses, "shape") else repr(losses)
            raise ValueError(
                f"row_losses must return a CVXPY expression of shape ({self.n},); got {found}."
            )
        return cp.Minimize(self.W @ losses)

    @cached_property
    def terms(self) -> dict[str, cp.Expression]:
        terms = self.build_terms(self.W, self.beta)
        for name, term in terms.items():
            if not (isinstance(term, cp.Expression) and term.is_scalar()):
                raise ValueError(f"build_terms must give a scalar CVXPY expression for {name}.")
        return terms

    @cached_property
    def constraints(self) -> dict[str, cp.Constraint]:
        if unbounded := [name for name in self.terms if name not in self.bounds]:
            raise ValueError(f"build_terms gives the term {unbounded[0]!r}, which has no bound.")
        return self._bounded(self.bounds | {k: bound.parameter for k, bound in self._open.items()})

    def _bounded(self, bounds: Mapping[str, Any]) -> dict[str, cp.Constraint]:
        finite = {k: x for k, x in bounds.items() if isinstance(x, cp.Parameter) or x < math.inf}
        if missing := [name for name in finite if name not in self.terms]:
            raise ValueError(f"build_terms gives no term for {missing[0]}; set that bound to inf.")
        return {name: self.terms[name] <= bound for name, bound in finite.items()}

    def set_bounds(self, **bounds: float) -> None:
        """Change some bounds and their constraints. Other edits to ``constraints`` stay."""
        if unknown := [name for name in bounds if name not in self.bounds]:
            raise ValueError(f"Unknown bound {unknown[0]}; choose from {', '.join(self.bounds)}.")
        checked = {name: check_nonnegative(name, bound) for name, bound in bounds.items()}
        self.bounds.update(checked)
        self._open = {name: bound for name, bound in self._open.items() if name not in checked}
        if (constraints := vars(self).get("constraints")) is not None:
            for name in checked:
                constraints.pop(name, None)
            constraints.update(self._bounded(checked))

    def problem(self) -> cp.Problem:
        """The whole program, each constraint labelled with its name. It is not DCP."""
        return stated(self.objective, self._all_constraints(), self._known_formulas())

    def __repr__(self) -> str:
        sizes = f"{type(self).__name__} with n = {self.count:g} and p = {self.p}"
        exempt = int(np.sum(~self.balance_mask)) - self.p
        note = f". The balance term leaves out {exempt} ordered pairs" * (exempt > 0)
        return f"{sizes}{note}\n{self.problem()}"

    def _repr_latex_(self) -> str | None:
        return as_latex(self.problem(), self._known_formulas())

    def _known_formulas(self) -> dict[str, tuple[cp.Expression, str]]:
        """The expressions that are still the paper's, with their LaTeX."""
        own = {"objective": self.objective.expr} if self._keeps("row_losses") else {}
        own |= self.terms if self._keeps("build_terms") else {}
        eta = rf"{self._row}^\top \beta"
        eta = f"({eta} + b)" if self.fit_intercept else eta
        square = "W_i^2" if self.sample_weight is None else "W_i^2 / s_i"
        return {
            name: (own[name], latex.replace("ETA", eta).replace("SQUARE", square))
            for name, latex in self._formulas.items()
            if name in own
        }

    def first_stage(self) -> cp.Problem:
        """The least dispersion within the constraints on W."""
        named, dispersion = self._all_constraints(), self.terms.get(self.bound_for("dispersion"))
        on_weights = {k: each for k, each in named.items() if variable_ids(each) <= {self.W.id}}
        objective = self._squares(self.W) if dispersion is None else dispersion
        return stated(cp.Minimize(objective), on_weights, self._known_formulas())

    def penalized(self, **mu: float) -> cp.Problem:
        """The same terms as penalties, with the multipliers ``mu``.

        ``penalized(mu2=10.0)`` adds 10 times lambda2's term. An infinite multiplier holds its term
        at 0. The program's bounds are left out.
        """
        names = {name.replace("lambda", "mu"): name for name in self.roles}
        if unknown := sorted(set(mu) - set(names)):
            raise ValueError(f"Unknown multiplier {unknown[0]}; choose from {', '.join(names)}.")
        penalties = {names[name]: check_nonnegative(name, value) for name, value in mu.items()}
        held = self._bounded({name: 0.0 for name, size in penalties.items() if size == math.inf})
        total = self.objective.expr
        for name, size in penalties.items():
            if 0 < size < math.inf:
                total = total + size * self.terms[name]
        own = {
            name: constraint
            for name, constraint in self._all_constraints().items()
            if constraint.args[0] is not self.terms.get(name)
        }
        return stated(cp.Minimize(total), held | own, self._known_formulas())

    def beta_step(self, W: ArrayLike) -> cp.Problem:
        """The convex problem in ``beta`` and ``intercept`` that is left when W is fixed."""
        return BetaProblem(self.form(), self._check_weights(W))

    def weight_step(
        self, beta: ArrayLike, W: ArrayLike, intercept: float | None = None
    ) -> cp.Problem:
        """The convex problem in ``W`` for fixed coefficients, built around the given weights.

        The balance constraint becomes ``||linearised residual|| + ||drift||^2 <= sqrt(bound)``.
        Without ``intercept``, the best one for ``beta`` and ``W`` is used.
        """
        form, weights, slopes = self.form(), self._check_weights(W), check_finite("beta", beta, 1)
        if slopes.shape != (self.p,):
            raise ValueError(f"beta must have shape ({self.p},); got {slopes.shape}.")

        def point(level: float) -> Point:
            theta = flatten(
                slopes if x is self.beta else level for x in form.coefficients.variables
            )
            return form.with_theta(Point(weights), theta)

        if intercept is None and self.fit_intercept:
            start = -float(np.mean(self.X @ slopes))
            found = minimize_scalar(lambda b: form.objective(point(start + b)).value, tol=1e-12)
            intercept = start + found.x
        return WeightProblem.around(form, point(intercept or 0.0))

    @property
    def columns_far_from_zero(self) -> int:
        """How many have a mean that is large beside their spread."""
        return int(np.count_nonzero(self._origin))

    def is_open(self, name: str) -> bool:
        """Whether a constraint is still the printed one, with an `OpenBound` for its bound."""
        constraint, bound = self.constraints.get(name), self._open.get(name)
        if not isinstance(constraint, cp.Constraint) or bound is None:
            return False
        return constraint.args[0] is self.terms[name] and constraint.args[-1] is bound.parameter

    def term(self, name: str) -> Term | None:
        """The named term as the loop reads it, if it is on W."""
        if name not in self.terms or variable_ids(self.terms[name]) != {self.W.id}:
            return None
        if self.reader.terms is None:  # how a term is read depends on the constraint on the total
            self.form()
        assert self.reader.terms is not None
        return self.reader.terms.term(self.terms[name])

    def form(self) -> Form:
        """The program as the loop reads it. This is for the package's own use, and may change."""
        named = {k: each for k, each in self._all_constraints().items() if not self.is_open(k)}
        form = self.reader.read(self.objective, named)
        self.check_variables(form)
        return form

    def check_variables(self, form: Form) -> None:
        """This is for the package's own use, and may change."""
        own = variable_ids(self.beta) | variable_ids(self.intercept)
        if not set() < {variable.id for variable in form.coefficients.variables} <= own:
            raise ValueError(
                "A program's variables must be W, beta and intercept. For other variables, write "
                "a cvxpy.Problem and give it to stablecvx.alternate."
            )

    @cached_property
    def reader(self) -> Reader:
        """It keeps what has been derived. This is for the package's own use, and may change."""
        return Reader(self.W, self._unit, self.sample_weight)

    @property
    def _unit(self) -> float:
        """The mean of W at uniform weights."""
        return self.uniform_weight * (self.count / self.n)

    def _all_constraints(self) -> dict[str, cp.Constraint]:
        order = {name: index for index, name in enumerate(self.bounds)}
        own = sorted(self.constraints.items(), key=lambda item: order.get(item[0], len(order)))
        if repeated := [name for name in self.extra_constraints if name in self.constraints]:
            raise ValueError(f"Two constraints are named {repeated[0]!r}.")
        for name, constraint in own:
            if not isinstance(constraint, cp.Constraint):
                raise ValueError(
                    f"constraints[{name!r}] is {constraint!r}, not a CVXPY constraint."
                )
        return {**dict(own), **self.extra_constraints}

    def _named(self, function: UserConstraints | None) -> dict[str, cp.Constraint]:
        """The user's constraints, under their keys, their labels or else their positions."""
        if function is None:
            return {}
        if not callable(function):
            raise ValueError(
                "constraints must be a function of (W, beta) that returns constraints."
            )
        each_copy = self.W if self.sample_weight is None else self.W / self.sample_weight
        given, named = function(each_copy, self.beta), {}
        listed = given if isinstance(given, list | tuple) else [given]
        for key, each in given.items() if isinstance(given, Mapping) else enumerate(listed):
            if not isinstance(each, cp.Constraint):
                raise ValueError(f"constraints returned {each!r}, not a CVXPY constraint.")
            name = key if isinstance(key, str) else each.label or f"constraint{key}"
            if name in named or name in self.bounds:
                raise ValueError(f"Two constraints are named {name!r}.")
            named[name] = each
        return named

    def _check_weights(self, W: ArrayLike) -> Array:
        """The weights in standard form."""
        weights = check_finite("W", W, 1)
        if weights.shape != (self.n,) or not weights.max() > 0:
            raise ValueError(f"W must hold {self.n} weights, not all zero.")
        if weights.min() < -_NEGATIVE * weights.max():
            raise ValueError("W must not be negative.")
        return np.maximum(weights, 0) / self._unit
