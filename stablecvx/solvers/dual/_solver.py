"""DUAL as a step solver: it puts a recognised step in its own units, and the answer back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from cvxpy.problems.problem import SolverStats
from scipy import sparse

from ...common import Array, Matrix, check_count
from ...programs import CodeDifferences, Covariances
from ...steps import (
    BetaProblem,
    Coefficients,
    DerivedNorm,
    Limit,
    LinearTerm,
    Model,
    Multipliers,
    Point,
    Rows,
    StepProblem,
    StepSolution,
    Task,
    Term,
    WeightProblem,
    WeightStep,
    dense,
)
from ..core import StepSolver, newton, record_newton, record_weights, solve_within_balls
from ._balance import Balance, Equalities
from ._code_difference import CodeDifference
from ._covariance import Covariance
from ._design import Design
from ._ellipsoid import solve_within_ellipsoid
from ._losses import loss_twin
from ._mean_difference import MeanDifference
from ._passes import products_of
from ._products import Products
from ._recognition import Roles, Unrecognised, balance_structure, loss_atom, roles_of
from ._ridge import ridge_newton
from ._sides import Sides
from ._twin import BalanceTwin
from ._units import Held, Limits, ScaledSolution, ScaledStep

_MAX_ITER = 3000
#: The loop asks for this precision only if it is stuck, or for a step on its own.
_DOUBLE = 1e-15
#: The means of a group with less of the weight than this need double precision too.
_SMALL_GROUP = 0.02


class DualSolver(StepSolver):
    """The weight step through its dual, and the β-step by Newton's method with exact models."""

    _OPTIONS = ("max_iter", "warm_start")
    cheap = True

    def __init__(self, name: str, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(name, accuracy, options)
        if unknown := sorted(set(options) - set(self._OPTIONS)):
            raise ValueError(
                f"DUAL has no option {unknown[0]!r}; it takes max_iter and warm_start."
            )
        check_count("max_iter", options.get("max_iter", _MAX_ITER), 0)
        self._sides = Sides(options.get("max_iter", _MAX_ITER))
        self._designs: dict[int, tuple[Matrix, Products]] = {}
        self._twins: dict[object, Any] = {}
        self._roles: tuple[Task | None, Any] = None, None

    @staticmethod
    def objection(task: Task, weights: bool) -> str | None:
        """Why DUAL cannot take the task's weight step, or else its β-step; None if it can."""
        try:
            if weights:
                roles_of(task)
            elif task.coefficients is not None:
                loss_atom(task.coefficients)
        except Unrecognised as reason:
            return str(reason)
        return None

    def reset(self) -> None:
        self._sides = Sides(self._sides.max_iter)
        for twin in self._twins.values():
            if isinstance(twin, BalanceTwin):
                twin.balance.reset()

    def _products(self, X: Matrix) -> Products:
        """Of X's columns with one another."""
        if id(X) not in self._designs:
            self._designs[id(X)] = X, products_of(design := Design(X), design)
        return self._designs[id(X)][1]

    def for_weights(self, task: Task) -> Task:
        roles = roles_of(task)
        if roles.balance is None:
            return task
        term = roles.balance.term.stated
        if term not in self._twins:
            assert isinstance(term, DerivedNorm)
            found = balance_structure(task, term)
            assert found is not None
            factor, marked = found
            rest = _equalities(task, roles), task.counts
            balance: Balance
            if isinstance(marked, CodeDifferences):
                balance = CodeDifference(marked.codes, marked.treated, *rest)
            elif isinstance(marked, Covariances):
                fixed = isinstance(roles.total, Rows) or roles.total.exact
                balance = Covariance(self._products(marked.X), marked.mask, fixed, *rest)
            else:
                design = self._products(marked.X).f
                groups = (
                    sparse.csr_array(marked.groups, dtype=float) if design.sparse else marked.groups
                )
                products = products_of(Design(groups, standardise=False), design)
                balance = MeanDifference(products, marked.mask, *rest)
            self._twins[term] = BalanceTwin(term, balance, factor)
        twin = replace(roles.balance, term=self._twins[term])
        return replace(task, limits=tuple(twin if x is roles.balance else x for x in task.limits))

    def for_coefficients(self, task: Task) -> Task:
        if (block := task.coefficients) is None:
            return task
        if (loss := block.loss.stated) not in self._twins:
            self._twins[loss] = loss_twin(loss, loss_atom(block), self._products)
        return replace(task, coefficients=replace(block, loss=self._twins[loss]))

    def coefficients(self, task: Task, point: Point, precision: float = 0.0) -> Point:
        def minimise(block: Coefficients, model: Model, scale: float) -> StepSolution:
            self.work.iterations += 1
            return solve_within_balls(block, model)

        self.work.steps += 1
        found = ridge_newton(task, point, precision, self.work)
        return found or newton(task, point, minimise, precision)

    def weights(self, step: WeightStep, precision: float = 0.0) -> StepSolution:
        if not self.options.get("warm_start", True):
            self._sides = Sides(self._sides.max_iter)
        task = step.task
        if task is not self._roles[0]:
            self._roles = task, roles_of(task)
        roles, name = self._roles[1], self._roles[1].balance and self._roles[1].balance.name
        centre = step.centre if task.unit == 1 else step.centre / task.unit
        twin = roles.balance and roles.balance.term
        balance = twin.balance if twin else self._no_balance(task, roles)
        own = step.own_moments[name] if twin else balance.moments(centre)
        if precision < _DOUBLE or balance.denominators(own).min(initial=1.0) < _SMALL_GROUP:
            balance.products.insist()
        units = _units(roles)
        scaled = ScaledStep(
            step.loss.losses if isinstance(step.loss, LinearTerm) else None,
            _limits(task, roles, units),
            task.counts,
            balance,
            centre,
            own,
            step.moments[name] if twin else own,
            step.proximal,
            step.directions.get(name),
            step.kept,
            step.minima / task.unit,
            step.scale / task.total,
            step.damping[name] * twin.natural_size / task.total if name in step.damping else 0.0,
        )
        tolerance = max(self.accuracy / 10, precision)
        self.work.steps += 1
        self.work.settings = {"tolerance": tolerance, "max_iter": self._sides.max_iter}
        self.work.settings |= self.options

        def solve(step: ScaledStep) -> ScaledSolution:
            try:
                return self._sides.solve(step, tolerance, exact=precision == 0)
            finally:
                self.work.iterations += self._sides.iterations

        if (second := roles.ellipsoid) is None:
            found = solve(scaled)
        else:
            e = (second.term.matrix**2).sum(axis=0) * task.unit * task.total / second.bound
            found = solve_within_ellipsoid(solve, scaled, e, max(tolerance**2, self.accuracy))
        self.succeeded = True
        self.work.report(found.error, math.nan)
        known: dict[Term, Array] = {twin: found.moments} if twin else {}
        W = found.w if task.unit == 1 else found.w * task.unit
        multipliers = _multipliers(task, units, balance, found)
        if second is not None:
            multiplier = found.multipliers.get("ellipsoid", 0.0)
            multipliers[second.name] = multiplier * task.total / second.bound
        errors = found.moments[balance.total_at :] - np.append(1.0, balance.targets)
        errors[0] *= scaled.limits.mean.bound == 0
        worth = float(found.y[balance.mean_row :] @ errors) if found.y.size else 0.0
        return StepSolution(
            W, multipliers, known, found.lower_bound * task.total, worth * task.total
        )

    def _no_balance(self, task: Task, roles: Roles) -> Balance:
        """A measure with no pairs, which leaves the moments of the total and the equalities."""
        if None not in self._twins:
            design, mask = Design(np.empty((task.n, 0))), np.empty((0, 0), dtype=bool)
            rest = _equalities(task, roles), task.counts
            self._twins[None] = Covariance(products_of(design, design), mask, True, *rest)
        return self._twins[None]

    def solve(self, problem: StepProblem) -> None:
        if isinstance(problem, BetaProblem):
            record_newton(problem, self, self.for_coefficients(problem.task), self.coefficients)
            return
        assert isinstance(problem, WeightProblem)
        step, task = problem.step, self.for_weights(problem.step.task)
        moments = {limit.name: term.moments(step.centre) for limit, term in task.non_convex}
        found = self.weights(replace(step, task=task, moments=moments, own_moments=moments))
        problem.lower_bound = found.lower_bound
        record_weights(problem, found.x, SolverStats(self.name, num_iters=self.work.iterations))


def _equalities(task: Task, roles: Roles) -> Equalities:
    """Each row is scaled to a root mean square of 1."""
    rows = np.vstack([np.empty((0, task.n)), *(dense(each.matrix) for each in roles.equalities)])
    offsets = np.concatenate([[], *(each.offset for each in roles.equalities)])
    sizes = _root_mean_squares(rows)
    return rows / sizes[:, None], -offsets / sizes / task.total


def _root_mean_squares(matrix: Any) -> Array:
    sizes = np.sqrt((matrix**2).sum(axis=1) / matrix.shape[1])
    return np.where(sizes > 0, sizes, 1.0)


def _units(roles: Roles) -> list[tuple[str, Limit, float]]:
    """Each limit with its role, and the value of its term when DUAL's is 1."""
    limits = [("balance", roles.balance), ("mean", roles.total)]
    limits += [("dispersion", limit) for limit in roles.dispersion]
    return [
        (role, limit, limit.term.natural_size**2)  # type: ignore[attr-defined]
        for role, limit in limits
        if isinstance(limit, Limit)
    ]


def _limits(task: Task, roles: Roles, units: list[tuple[str, Limit, float]]) -> Limits:
    held = {"balance": Held(), "dispersion": Held()}
    held["mean"] = Held(0.0 if isinstance(roles.total, Rows) else math.inf)
    for role, limit, unit in units:
        penalty = held[role].penalty + limit.penalty * unit / task.total
        held[role] = Held(min(held[role].bound, limit.bound / unit), penalty)
    return Limits(**held)


def _multipliers(
    task: Task,
    units: list[tuple[str, Limit, float]],
    balance: Balance,
    found: ScaledSolution,
) -> Multipliers:
    """Those that the loop uses. It has no need of an affine equality's."""
    multipliers: Multipliers = {}
    for role, limit, unit in units:
        if limit.exact and role == "balance":
            multipliers[limit.name] = found.y[balance.residuals] * task.total / math.sqrt(unit)
        elif limit.bounded and not limit.exact:
            multipliers[limit.name] = found.multipliers.get(role, 0.0) * task.total / unit
    return multipliers
