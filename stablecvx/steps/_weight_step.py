"""The weight step: the convex problem in W that stands for a task near a point.

Each non-convex bound ``‖R(W)‖² <= λ`` becomes ``‖R̃(W)‖ + κ ‖drift(W)‖² <= √λ``. R̃ is R linearised,
the drift is linear and 0 at the centre, and κ is the *proximal weight*.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..common import Array
from ._problem import Cone, Scaling, StepProblem, read_dual
from ._residual import DerivedNorm
from ._task import Limit, Multipliers, Point, Task
from ._terms import ConvexTerm, Dispersion, LinearTerm, SquaredNorm, Term, highest_minima
from ._trees import Node

#: The least damping, relative to the objective, and the least ‖R‖ that it is reckoned for.
_LEAST_DAMPING = 1e-3
#: The most, likewise. A residual of tiny scale has a huge multiplier, which would freeze the rest.
_MOST_DAMPING = 3.0
#: A step's objective is taken to be at least this fraction of a typical row's loss.
_LEAST_SCALE = 1e-3
_SAMPLED_ROWS = 200


@dataclass(frozen=True, eq=False)
class WeightStep:
    """The numbers that define one step. ``moments`` are where each non-convex term is linearised.

    Under a penalty or a bound of 0 there is no cone to hold the drift. Its squared norm then
    joins the objective, times the limit's ``damping``. The rows ``kept`` stay above ``minima``.
    """

    task: Task
    centre: Array
    loss: Term | None
    moments: dict[str, Array]
    own_moments: dict[str, Array]  # of the centre
    scale: float
    proximal: float
    damping: dict[str, float]
    directions: dict[str, Array]
    kept: Array
    minima: Array

    @classmethod
    def around(
        cls,
        task: Task,
        point: Point,
        moments: dict[str, Array] | None = None,
        proximal: float = 1.0,
        least_damping: float = _LEAST_DAMPING,
    ) -> WeightStep:
        loss, scale = point.loss, task.scale(point)
        if isinstance(loss, LinearTerm):  # the weights may have found rows with next to no loss
            typical = np.sort(np.abs(loss.losses[:: task.n // _SAMPLED_ROWS + 1]))
            scale = max(scale, _LEAST_SCALE * task.total * float(typical[len(typical) // 2]))
        own = {limit.name: point.moments(term) for limit, term in task.non_convex}
        moments = moments or own
        damping, directions = {}, {}
        for limit, term in task.non_convex:
            name, usual = limit.name, scale / term.natural_size
            if limit.exact:
                damping[name] = least_damping * usual
                if isinstance(multipliers := point.multipliers.get(name), np.ndarray):
                    directions[name], size = multipliers, float(np.linalg.norm(multipliers))
                    damping[name] = max(damping[name], min(size, _MOST_DAMPING * usual))
            elif limit.penalty:
                size = max(math.sqrt(term.value(moments[name])), _LEAST_DAMPING * term.natural_size)
                damping[name] = 2 * limit.penalty * size
        held = [term.kept_rows(point.W) for _, term in task.non_convex]
        kept, minima = held.pop() if held else (np.empty(0, dtype=int), np.empty(0))
        for rows, least in held:
            kept, minima = highest_minima(np.r_[kept, rows], np.r_[minima, least])
        numbers = scale, proximal, damping, directions
        return cls(task, point.W, loss, moments, own, *numbers, kept, minima)

    @property
    def lower(self) -> Any:
        """The least value of each weight."""
        lower = self.task.box[0]
        if self.kept.size:
            lower = np.full(self.task.n, lower)
            lower[self.kept] = np.maximum(lower[self.kept], self.minima)
        return lower


@dataclass(frozen=True)
class StepSolution:
    """A step's minimiser. An exact limit has a vector of multipliers, one for each residual."""

    x: Array
    multipliers: Multipliers = field(default_factory=dict)
    moments: dict[Term, Array] = field(default_factory=dict)  # of x, if the solver has them anyway
    lower_bound: float = -math.inf  # on the optimum, by weak duality
    equalities: float = 0.0  # their errors times their multipliers


class Moments(cp.Variable):
    """A variable that stands for ``basis @ W``, and whose value is always exactly that.

    It keeps the one large matrix constant: as a parameter, that matrix would compile slowly.
    """

    def __init__(self, basis: Any, W: cp.Variable, name: str) -> None:
        self._basis, self._weights = basis, W
        super().__init__(basis.shape[0], name=name)

    @property
    def value(self) -> Array | None:
        return None if self._weights.value is None else self._basis @ self._weights.value

    @value.setter
    def value(self, value: Array | None) -> None:
        self.save_value(value)


class _AffineParameter:
    """``matrix @ moments + offset``, with parameters for the offset and the entries in use."""

    def __init__(
        self, pattern: Any, moments: cp.Variable, matrix_name: str, offset_name: str
    ) -> None:
        self._rows, self._columns = np.r_[pattern.row, 0], np.r_[pattern.col, 0]
        count = len(self._rows)  # one spare entry, as CVXPY has no empty parameters
        self.entries = cp.Parameter(count, name=matrix_name)
        self.offset = cp.Parameter(pattern.shape[0], name=offset_name)
        shape, ones = (pattern.shape[0], count), np.r_[np.ones(count - 1), 0.0]
        add = sparse.csr_array((ones, (self._rows, np.arange(count))), shape)
        product = add @ cp.multiply(self.entries, moments[self._columns])
        self.expression = product + self.offset
        self.names = {id(product): f"{matrix_name} @ {moments.name()}"}

    def load(self, matrix: Any, offset: Array, factor: float) -> None:
        matrix = matrix.tocsr() if sparse.issparse(matrix) else matrix
        self.entries.value = factor * matrix[self._rows, self._columns]
        self.offset.value = factor * offset

    def scaled(self, power: float) -> list[tuple[cp.Parameter, float]]:
        return [(self.entries, power), (self.offset, power)]


class WeightProblem(StepProblem):
    """A weight step in CVXPY. `load` sets its parameters for another step of the same form."""

    kind = "weight step"
    #: On the optimum, from the last solver that proved one.
    lower_bound = -math.inf
    #: The weights' total as one of the moments, if there are any.
    total: Node | None = None

    def __init__(self, step: WeightStep) -> None:
        self.task = task = step.task
        self.form, self.magnitude = self.form_of(step), math.sqrt(task.n)
        self._pieces: list[Node] = []
        self._held: dict[str, cp.Constraint] = {}
        #: The constraints that are the step's own, and not the program's.
        self.links: dict[str, cp.Constraint] = {}
        self._cones: dict[str, Cone] = {}
        self._scales: dict[str | None, Scaling] = {None: Scaling()}
        self._labels: dict[int, str] = {}
        self._bounds_at: dict[str, cp.Parameter] = {}
        self._penalties: dict[str, cp.Parameter] = {}
        self._maps: dict[str, tuple[_AffineParameter, _AffineParameter]] = {}
        self._state_loss(step.loss)
        for limit in task.limits:
            self._state_limit(limit)
        constraints = {**self._held, **{r.name: r.constraint for r in task.rows}, **task.others}
        self._minima = cp.Parameter(task.n, name="least_weights") if step.kept.size else None
        if self._minima is not None:
            self.links["groups"] = task.W >= self._minima
        objective = sum(self._pieces[1:], self._pieces[0]) if self._pieces else 0 * cp.sum(task.W)
        super().__init__(
            objective, constraints | self.links, self._cones, self._scales, self._labels
        )
        self.load(step)

    @property
    def bounds(self) -> dict[str, cp.Constraint]:
        return {name: each for name, each in self.named.items() if name not in self.links}

    @property
    def counted(self) -> Dispersion | None:
        """The dispersion, if the rows have counts. It is then a norm of ``W / sqrt(mass)``."""
        limit = self.task.dispersion
        return limit.term if limit and self.task.counts.values is not None else None  # type: ignore[return-value]

    @staticmethod
    def form_of(step: WeightStep) -> tuple[Any, ...]:
        """Steps of one form differ only in their parameters' values."""
        limits = [(x.name, x.term, x.bounded, x.exact, x.penalty > 0) for x in step.task.limits]
        return type(step.loss), bool(step.kept.size), *limits

    def _state_loss(self, loss: Term | None) -> None:
        if isinstance(loss, LinearTerm):
            self._losses = cp.Parameter(self.task.n, name="losses")
            self._pieces.append(self._losses @ self.task.W)
            self._scales[None].parameters.append((self._losses, 1.0))
        elif loss is not None and self.task.coefficients is not None:
            expression, self._fixed = self.task.coefficients.loss.stated.with_theta_fixed()
            self._pieces.append(expression)

    def _state_limit(self, limit: Limit) -> None:
        name, term, drift = limit.name, limit.term, None
        if isinstance(term, ConvexTerm):
            if limit.bounded:
                self._bounds_at[name] = cp.Parameter(name=name)
                self._held[name] = term.expression <= self._bounds_at[name]
            self._penalise(limit, term.expression)
            return
        assert isinstance(term, SquaredNorm)
        if isinstance(term, DerivedNorm):
            vector, drift = self._linearise(limit, term)
        else:
            vector = term.inner
            self._penalise(limit, cp.sum_squares(vector))
        if limit.exact:
            self._held[name] = vector == 0
        elif limit.bounded:
            radius = self._bounds_at[name] = cp.Parameter(nonneg=True, name=f"sqrt_{name}")
            left = cp.abs(vector) if vector.size == 1 else cp.pnorm(_flat(vector), term.order)
            if drift is not None:
                left = left + cp.sum_squares(drift)
                self._scales[name].parameters.append((radius, 1.0))
            self._held[name] = left <= radius
            if term.order == 2 and (drift is not None or vector.size > 1):
                self._cones[name] = Cone(_flat(vector), radius, drift)

    def _penalise(self, limit: Limit, expression: Node) -> None:
        if limit.penalty:
            weight = self._penalties[limit.name] = cp.Parameter(
                nonneg=True, name=f"mu_{limit.name}"
            )
            self._pieces.append(weight * expression)
            self._scales[None].parameters.append((weight, 1.0))

    def _linearise(self, limit: Limit, term: DerivedNorm) -> tuple[Node, Node]:
        tag = f"_{limit.name}" if len(self.task.non_convex) > 1 else ""
        W = self.task.W
        if on_weights(limit):
            sizes = W.size + 1, min(term.drift_size, W.size + 1)
            variable, patterns = W, [sparse.coo_array(np.triu(np.ones((x, W.size)))) for x in sizes]
        else:
            variable, patterns = Moments(term.basis, W, f"moments{tag}"), list(term.patterns)
            self.total = variable[-1] / term.basis[-1, 0]
            basis = cp.Constant(term.basis, name=f"moment_matrix{tag}")
            self.links[f"moments{tag}"] = variable == basis @ W
        name = "factor" if variable is W else "jacobian"
        residual = _AffineParameter(patterns[0], variable, f"{name}{tag}", f"offset{tag}")
        drift = _AffineParameter(patterns[1], variable, f"drift{tag}", f"drift_offset{tag}")
        self._maps[limit.name] = residual, drift
        self._labels |= residual.names | drift.names
        objective = self._scales[None].parameters
        if limit.penalty:
            self._pieces.append(cp.sum_squares(residual.expression))
            objective += residual.scaled(0.5)
        else:
            self._scales[limit.name] = Scaling(residual.scaled(1.0), 1 / term.natural_size)
        if limit.penalty or limit.exact:
            self._pieces.append(cp.sum_squares(drift.expression))
            objective += drift.scaled(0.5)
        else:
            self._scales[limit.name].parameters += drift.scaled(0.5)
        return residual.expression, drift.expression

    def load(self, step: WeightStep) -> None:
        self.step, self.task = step, step.task
        self.scalings[None].factor = self.magnitude / step.scale
        if isinstance(step.loss, LinearTerm):
            self._losses.value = step.loss.losses
        elif isinstance(step.loss, ConvexTerm):
            self.scalings[None].factor = 1.0
            for parameter, tape in self._fixed:
                parameter.value = parameter.project(tape.value(step.loss.fixed))
        for limit in step.task.limits:
            name, term = limit.name, limit.term
            if name in self._bounds_at:
                is_norm = isinstance(term, SquaredNorm)
                self._bounds_at[name].value = math.sqrt(limit.bound) if is_norm else limit.bound
            if name in self._penalties:
                self._penalties[name].value = limit.penalty
            if isinstance(term, DerivedNorm):
                weights = limit.penalty or 1.0, step.proximal * step.damping.get(name, 1.0)
                for each, numbers, weight in zip(
                    self._maps[name], _maps(step, limit, term), weights
                ):
                    each.load(*numbers, math.sqrt(weight))
        if self._minima is not None:
            least = np.full(step.task.n, -step.task.unit)  # no bound, since W is not negative
            least[step.kept] = step.minima
            self._minima.value = least
        self.loaded = [(parameter, parameter.value) for parameter in self.parameters()]

    def answer(self) -> StepSolution:
        """The solved problem's values, with multipliers for the bounds as the task has them."""
        step = self.step
        multipliers = {name: read_dual(constraint) for name, constraint in self.bounds.items()}
        for limit in step.task.limits:
            if limit.exact:
                multipliers[limit.name] = np.ravel(multipliers[limit.name], order="F")
            elif limit.bounded and isinstance(limit.term, SquaredNorm):
                multipliers[limit.name] /= 2 * math.sqrt(limit.bound)
        return StepSolution(np.clip(step.task.W.value, step.lower, step.task.box[1]), multipliers)


def on_weights(limit: Limit) -> bool:
    """Whether a step states this limit by n x n factors. A bound of 0 needs all pairs."""
    term = limit.term.stated
    return isinstance(term, DerivedNorm) and not limit.exact and term.wide


def _maps(step: WeightStep, limit: Limit, term: DerivedNorm) -> list[tuple[Any, Array]]:
    """The matrix and the offset of the linearised residual, and of the drift."""
    at = step.moments[limit.name], step.centre
    if on_weights(limit):
        return [(factor[:, :-1], factor[:, -1]) for factor in term.factors(*at)]
    local = term.linearise(*at, step.directions.get(limit.name))
    return [(local.jacobian, local.offset), (local.drift, local.drift_offset)]


def _flat(vector: Node) -> Node:
    return vector if vector.ndim == 1 else cp.vec(vector, order="F")
