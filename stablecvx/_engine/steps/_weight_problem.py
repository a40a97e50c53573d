"""The weight step as a CVXPY problem, which is what generic solvers are given."""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import Array, check_memory, dense
from ..boundary import Node, read_dual, set_value
from ..form import Form, Limit, Point, unused_name
from ..losses import streamed_qr
from ..terms import Balance, ConvexTerm, Dispersion, LinearTerm, SquaredNorm, Term
from ._problem import Cone, Equilibration, StepProblem
from ._weight_step import StepSolution, WeightStep

_BYTES_TO_STATE = 30  # for each entry of the matrix of moments
_BLOCK_ROWS = 2000


class _MomentsVariable(cp.Variable):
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
        set_value(self, value)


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
        self.form = form = step.form
        self.magnitude = math.sqrt(form.n)
        self._pieces: list[Node] = []
        self._held: dict[str, cp.Constraint] = {}
        #: The constraints that are the step's own, and not the program's.
        self.links: dict[str, cp.Constraint] = {}
        self._cones: dict[str, Cone] = {}
        self._scales: dict[str | None, Equilibration] = {None: Equilibration()}
        self._labels: dict[int, str] = {}
        self._bounds_at: dict[str, cp.Parameter] = {}
        self._penalties: dict[str, cp.Parameter] = {}
        self._maps: dict[str, tuple[_AffineParameter, _AffineParameter]] = {}
        self._bases: dict[str, tuple[Any, Any]] = {}
        self._damped = set(step.damping)
        self._state_loss(step.loss)
        for limit in form.limits:
            self._state_limit(limit)
        linear = {each.name: each.constraint for each in form.linear}
        constraints = {**self._held, **linear, **form.others}
        self._minima = cp.Parameter(form.n, name="least_weights") if step.kept.size else None
        if self._minima is not None:
            self.links[unused_name("groups", form.constraints)] = form.space.W >= self._minima
        objective = (
            sum(self._pieces[1:], self._pieces[0]) if self._pieces else 0 * cp.sum(form.space.W)
        )
        super().__init__(
            objective, constraints | self.links, self._cones, self._scales, self._labels
        )
        self.load(step)

    @classmethod
    def around(cls, form: Form, point: Point) -> WeightProblem:
        """The step from a point as a program states it, with a proximal weight of 1."""
        form.reset()
        return cls(WeightStep(form, point, least_damping=1.0))

    @property
    def bounds(self) -> dict[str, cp.Constraint]:
        return {name: each for name, each in self.named.items() if name not in self.links}

    @property
    def counted(self) -> Dispersion | None:
        """The dispersion, if the rows have counts. It is then a norm of ``W / sqrt(mass)``."""
        limit = self.form.dispersion
        return limit.term if limit and self.form.counts.values is not None else None  # type: ignore[return-value]

    @staticmethod
    def signature_of(step: WeightStep) -> tuple[Any, ...]:
        """Steps of one form differ only in their parameters' values."""
        limits = [(x.name, x.term, x.bounded, x.equality, x.penalty > 0) for x in step.form.limits]
        return type(step.loss), bool(step.kept.size), *limits, *step.damping

    def _state_loss(self, loss: Term | None) -> None:
        if isinstance(loss, LinearTerm):
            self._losses = cp.Parameter(self.form.n, name="losses")
            self._pieces.append(self._losses @ self.form.space.W)
            self._scales[None].parameters.append((self._losses, 1.0))
        elif loss is not None:
            expression, self._fixed = self.form.coefficients.loss.with_theta_fixed()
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
        if isinstance(term, Balance):
            vector, drift = self._linearise(limit, term)
        else:
            vector = term.inner
            self._penalise(limit, cp.sum_squares(vector))
        if limit.equality:
            self._held[name] = vector == 0
        elif limit.bounded:
            radius = self._bounds_at[name] = cp.Parameter(nonneg=True, name=f"sqrt_{name}")
            each_entry = vector.size == 1 or term.order == math.inf
            left = cp.abs(vector) if each_entry else cp.pnorm(_flat(vector), term.order)
            left = cp.pos(vector) if term.one_sided else left
            if isinstance(term, Balance) and term.outer is not None:
                left = term.outer.of(term.written.expansion @ vector)
            if drift is not None:
                left = left + cp.sum_squares(drift)
            if name in self._scales:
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

    def _linearise(self, limit: Limit, term: Balance) -> tuple[Node, Node | None]:
        """The residual, and the drift unless that has joined the objective."""
        tag = f"_{limit.name}" if len(self.form.non_convex) > 1 else ""
        W = self.form.space.W
        basis, change = self._bases[limit.name] = standard_basis(term)
        if states_factors(limit):
            sizes = W.size + 1, min(term.pattern.shape[0] - term.residuals, W.size + 1)
            variable, patterns = W, [sparse.coo_array(np.triu(np.ones((x, W.size)))) for x in sizes]
        else:
            matrix, pattern = cp.Constant(basis, name=f"moment_matrix{tag}"), term.pattern @ change
            variable = _MomentsVariable(matrix.value, W, f"moments{tag}")
            patterns = [pattern[: term.residuals].tocoo(), pattern[term.residuals :].tocoo()]
            self.total = variable[-1] / basis[-1, 0]
            self.links[unused_name(f"moments{tag}", self.form.constraints)] = variable == matrix @ W
        name = "factor" if variable is W else "jacobian"
        residual = _AffineParameter(patterns[0], variable, f"{name}{tag}", f"offset{tag}")
        drift = _AffineParameter(patterns[1], variable, f"drift{tag}", f"drift_offset{tag}")
        self._maps[limit.name] = residual, drift
        self._labels |= residual.names | drift.names
        objective = self._scales[None].parameters
        if term.outer is not None:
            largest = cp.max(term.outer.of(term.written.expansion @ residual.expression))
            self._penalise(limit, cp.square(largest))
        elif limit.penalty:
            self._pieces.append(cp.sum_squares(residual.expression))
            objective += residual.scaled(0.5)
        else:
            self._scales[limit.name] = Equilibration(residual.scaled(1.0), 1 / term.natural_size)
        if limit.name in self._damped:
            self._pieces.append(cp.sum_squares(drift.expression))
            objective += drift.scaled(0.5)
            return residual.expression, None
        if term.outer is None:
            self._scales[limit.name].parameters += drift.scaled(0.5)
        return residual.expression, drift.expression

    def load(self, step: WeightStep) -> None:
        self.step, self.form, self.scale = step, step.form, step.scale
        self.equilibrations[None].factor = self.magnitude / step.scale
        if isinstance(step.loss, LinearTerm):
            self._losses.value = step.loss.losses / step.form.space.unit
        elif isinstance(step.loss, ConvexTerm):
            self.equilibrations[None].factor = 1.0
            for parameter, tape in self._fixed:
                parameter.value = parameter.project(tape.value(step.loss.fixed))
        for limit in step.form.limits:
            name, term = limit.name, limit.term
            if name in self._bounds_at:
                is_norm = isinstance(term, SquaredNorm)
                self._bounds_at[name].value = math.sqrt(limit.bound) if is_norm else limit.bound
            if name in self._penalties:
                self._penalties[name].value = limit.penalty
            if isinstance(term, Balance):
                (residual, drift), numbers = self._maps[name], self._numbers(limit, term)
                residual.load(*numbers[0], 1.0 if term.outer else math.sqrt(limit.penalty or 1.0))
                drift.load(*numbers[1], math.sqrt(step.proximal * step.damping.get(name, 1.0)))
        if self._minima is not None:
            least = np.full(step.form.n, -1.0)  # no bound, since W is not negative
            least[step.kept] = step.minima
            self._minima.value = step.form.space.to_user(least)
        self.loaded = [(parameter, parameter.value) for parameter in self.parameters()]

    def _numbers(self, limit: Limit, term: Balance) -> list[tuple[Any, Array]]:
        """The matrix and the offset of the linearised residual, and of the drift."""
        (basis, change), line = self._bases[limit.name], self.step.linearise(limit)
        size, jacobian = term.natural_size, sparse.csr_array(line.jacobian) @ change
        parts = (slice(term.residuals), size), (slice(term.residuals, None), math.sqrt(size))
        maps = [(unit * jacobian[rows], unit * line.offset[rows]) for rows, unit in parts]
        return [_factor(x, basis, offset) for x, offset in maps] if states_factors(limit) else maps

    def answer(self) -> StepSolution:
        """The solved problem's values, with multipliers for the bounds as the form has them."""
        step = self.step
        multipliers = {name: read_dual(constraint) for name, constraint in self.bounds.items()}
        for limit in step.form.limits:
            if limit.equality:
                multipliers[limit.name] = np.ravel(multipliers[limit.name], order="F")
            elif limit.bounded and isinstance(limit.term, SquaredNorm):
                multipliers[limit.name] /= 2 * math.sqrt(limit.bound)
        space = step.form.space
        return StepSolution(
            np.clip(space.from_user(space.W.value), step.lower, step.form.box[1]), multipliers
        )


def states_factors(limit: Limit) -> bool:
    """Whether a step states a limit by n x n factors, since it has more residuals than weights.

    A bound of 0 has a multiplier for each residual, so it needs them all.
    """
    term = limit.term
    assert isinstance(term, Balance)
    return term.order == 2 and not limit.equality and term.counts.n + 1 < term.residuals


def standard_basis(term: Balance) -> tuple[Any, Any]:
    """Sparse matrices, where ``change @ basis @ W`` is the moments that the term uses.

    The rows of the basis are of like length, as solvers need, and its last row is the total's.
    """
    n, size = term.counts.n, term.moment_map.size
    subject = f"A stated step needs the matrix of {size:,} moments x {n:,} rows"
    check_memory(_BYTES_TO_STATE * n * size, subject, "DUAL solves a fit without it.")
    matrix = term.moment_map.matrix()
    lengths = np.sqrt((matrix**2).sum(axis=1))
    used = (term.pattern.sum(axis=0) > 0) & (lengths > 0)
    used[-1] = True
    basis = sparse.diags_array(1 / (lengths[used] * term.written.space.unit)) @ matrix[used]
    return basis, sparse.diags_array(lengths / n, format="csc")[:, used]


def _factor(rows: Any, basis: Any, offset: Array) -> tuple[Array, Array]:
    """The R of the QR decomposition of ``[rows @ basis, offset]``, which is never formed whole."""
    width = basis.shape[1] + 1
    size = max(8 * width, _BLOCK_ROWS)
    parts = (slice(start, start + size) for start in range(0, len(offset), size))
    blocks = (np.column_stack([dense(rows[x] @ basis), offset[x]]) for x in parts)
    factor = streamed_qr(blocks, width)[: len(offset)]  # any further rows are 0
    return factor[:, :-1], factor[:, -1]


def _flat(vector: Node) -> Node:
    return vector if vector.ndim == 1 else cp.vec(vector, order="F")
