"""A problem of the family, sorted into its two blocks, and the points that a method visits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar

from ..common import Array
from ._counts import Counts
from ._loss import Loss
from ._model import Metric
from ._terms import Dispersion, LinearTerm, NonConvexNorm, SquaredNorm, Term
from ._trees import Node, unflatten

#: By name, the rate at which loosening a constraint lowers the objective.
Multipliers = dict[str, Any]

#: The relative rounding error of a sum of many losses.
_NOISE = 1e-12
#: A prediction's rounding error is taken to be at most this many times its resolution.
_ROUNDINGS = 8
#: For a quadratic loss and for any other: the fraction that counts as 0 of the loss of a model with
#: only an intercept, and the fraction of the loss at θ = 0 that rounding the data would cause.
_NEGLIGIBLE, _ROUNDING = {True: 1e-11, False: 1e-8}, {True: 1e-28, False: 1e-14}


@dataclass(frozen=True, eq=False)
class Limit:
    """How a term of W is held: by ``term <= bound``, and by ``penalty * term`` in the objective.

    ``rooted`` says that the program bounds a norm, whose square is the term.
    """

    name: str
    term: Term
    bound: float = math.inf
    penalty: float = 0.0
    rooted: bool = False

    @cached_property
    def bounded(self) -> bool:
        return self.bound < math.inf

    @cached_property
    def exact(self) -> bool:
        """Whether this is a norm bounded by 0, which makes its residual an equality."""
        return self.bound == 0 and isinstance(self.term, SquaredNorm)


@dataclass(frozen=True, eq=False)
class Rows:
    """A linear constraint, ``matrix @ W + offset <= 0`` or ``== 0``."""

    name: str
    constraint: cp.Constraint
    matrix: Any
    offset: Array
    equality: bool

    @cached_property
    def box(self) -> bool:
        """Whether each row involves one weight only."""
        return sparse.issparse(self.matrix) and bool(np.all(np.diff(self.matrix.indptr) == 1))

    @cached_property
    def lengths(self) -> Array:
        """How much each row changes when every weight moves by 1."""
        sums = abs(self.matrix).sum(axis=1)
        return np.where(sums > 0, sums, 1.0)


@dataclass(frozen=True)
class Ball:
    """``‖β‖₁`` or ``‖β‖₂²``, held like a `Limit`. A multiplier times ``rate`` is the program's."""

    name: str = ""
    bound: float = math.inf
    penalty: float = 0.0
    rate: float = 1.0

    @property
    def bounded(self) -> bool:
        return self.bound < math.inf

    @property
    def present(self) -> bool:
        return self.bounded or self.penalty > 0


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The block of all variables but W. As one vector θ, it is ``free`` intercepts and then β.

    ``constraints`` has all of the block's, and ``others`` those that are not one of the two balls.
    ``unit`` is the mean of uniform weights.
    """

    variables: tuple[cp.Variable, ...]
    free: int
    loss: Loss
    nonnegative: bool
    unit: float
    counts: Counts
    l1: Ball = Ball()
    l2: Ball = Ball()
    constraints: Mapping[str, cp.Constraint] = field(default_factory=dict)
    others: Mapping[str, cp.Constraint] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(variable.size for variable in self.variables)

    @property
    def pinned(self) -> bool:
        return self.l1.bound == 0 or self.l2.bound == 0

    def floor(self, objective: float) -> float:
        """An objective that is 0 for all purposes. It is worked out only if this one is near it."""
        if not self.nonnegative or objective > _NEGLIGIBLE[False] * self._loss_at_zero:
            return 0.0
        return self._negligible

    def _unweighted(self, intercept: float) -> float:
        theta = np.r_[[intercept] * self.free, np.zeros(self.size - self.free)]
        return self.loss.at(theta).value(self.counts.uniform(self.unit))

    @cached_property
    def _loss_at_zero(self) -> float:
        return float(np.nan_to_num(self._unweighted(0.0), posinf=0.0))

    @cached_property
    def _negligible(self) -> float:
        null, quadratic = self._loss_at_zero, self.loss.quadratic
        if self.free:
            with np.errstate(all="ignore"):
                null = min(null, minimize_scalar(self._unweighted, tol=1e-14).fun)
        return _NEGLIGIBLE[quadratic] * null + _ROUNDING[quadratic] * self._loss_at_zero + 1e-300

    def penalty(self, theta: Array) -> float:
        if not (self.l1.penalty or self.l2.penalty):
            return 0.0
        beta = theta[self.free :]
        return float(self.l1.penalty * np.abs(beta).sum() + self.l2.penalty * (beta @ beta))


@dataclass(frozen=True, eq=False)
class Point:
    """Weights and, once they are known, θ and the loss as a function of W at that θ."""

    W: Array
    theta: Array | None = None
    loss: Term | None = None
    multipliers: Multipliers = field(default_factory=dict)  # of the steps that led here
    model: Metric | None = None  # the last that the β-step used
    known: dict[Term, Array] = field(default_factory=dict)  # the moments computed so far
    values: dict[Term, float] = field(default_factory=dict)
    #: Each task's objective and scale here. A changed copy of the point starts without them.
    sizes: dict[Task, tuple[float, float]] = field(default_factory=dict, init=False)

    def moments(self, term: Term) -> Array:
        if term not in self.known:
            self.known[term] = term.moments(self.W)
        return self.known[term]

    def value(self, term: Term) -> float:
        if term not in self.values:
            self.values[term] = term.value(self.moments(term))
        return self.values[term]

    def at(self, W: Array, known: dict[Term, Array] | None = None, **changes: Any) -> Point:
        """The same point with other weights."""
        return replace(self, W=W, known=known or {}, values={}, **changes)


class StepSource(Protocol):
    """A program that states its own two steps."""

    p: int

    def weight_step(self, beta: Any, W: Any, intercept: float) -> cp.Problem: ...

    def beta_step(self, W: Any) -> cp.Problem: ...


@dataclass(frozen=True, eq=False)
class Task:
    """Minimise the loss, if there is one, plus the penalties, within the constraints.

    The program itself is one task. The searches for a feasible start are others, with the same
    terms held by other ``limits``, and without ``coefficients``.

    ``unit`` is the mean of uniform weights. ``others`` has the convex constraints on W that are
    neither a limit nor linear. ``source`` is set while the task is that program's own.
    """

    W: cp.Variable
    unit: float
    counts: Counts
    limits: tuple[Limit, ...]
    rows: tuple[Rows, ...] = ()
    others: Mapping[str, cp.Constraint] = field(default_factory=dict)
    coefficients: Coefficients | None = None
    constraints: Mapping[str, cp.Constraint] = field(default_factory=dict)
    constant: float = 0.0
    source: StepSource | None = None

    @cached_property
    def n(self) -> int:
        return self.W.size

    @cached_property
    def total(self) -> float:
        return self.n * self.unit

    def uniform(self) -> Point:
        return Point(self.counts.uniform(self.unit))

    def limit(self, name: str) -> Limit | None:
        return next((limit for limit in self.limits if limit.name == name), None)

    def weights_only(self, limits: list[Limit]) -> Task:
        held = tuple(limit for limit in limits if limit.bounded or limit.penalty)
        return replace(self, limits=held, coefficients=None, constant=0.0, source=None)

    def stated(self) -> Task:
        """The same task without any fast twins."""
        limits = tuple(replace(limit, term=limit.term.stated) for limit in self.limits)
        block = self.coefficients and replace(self.coefficients, loss=self.coefficients.loss.stated)
        return replace(self, limits=limits, coefficients=block)

    @cached_property
    def non_convex(self) -> list[tuple[Limit, NonConvexNorm]]:
        return [(each, each.term) for each in self.limits if isinstance(each.term, NonConvexNorm)]

    @cached_property
    def dispersion(self) -> Limit | None:
        return next((limit for limit in self.limits if isinstance(limit.term, Dispersion)), None)

    @cached_property
    def box(self) -> tuple[Any, Any]:
        """The least and the greatest value of each weight, as numbers or vectors."""
        lower: Any = 0.0
        upper: Any = math.inf
        for rows in filter(lambda rows: rows.box, self.rows):
            lower, upper = np.full(self.n, lower), np.full(self.n, upper)
            columns, slopes = rows.matrix.indices, rows.matrix.data
            below, above = (slopes < 0) | rows.equality, (slopes > 0) | rows.equality
            np.maximum.at(lower, columns[below], (-rows.offset / slopes)[below])
            np.minimum.at(upper, columns[above], (-rows.offset / slopes)[above])
        return lower, upper

    def objective(self, point: Point) -> float:
        """Without the ``constant``."""
        return (point.sizes.get(self) or self._measure(point))[0]

    def scale(self, point: Point) -> float:
        """The objective's order of magnitude, which is positive even where the objective is not."""
        return (point.sizes.get(self) or self._measure(point))[1]

    def _measure(self, point: Point) -> tuple[float, float]:
        total = sum(each.penalty * point.value(each.term) for each in self.limits if each.penalty)
        if point.loss is not None:
            total += point.loss.value(point.W)
        if self.coefficients is not None and point.theta is not None:
            total += self.coefficients.penalty(point.theta)
        point.sizes[self] = float(total), self._scale(point, abs(float(total)))
        return point.sizes[self]

    def _scale(self, point: Point, size: float) -> float:
        block = self.coefficients
        for limit in self.limits:
            if limit.penalty and not isinstance(limit.term, SquaredNorm):
                slopes = np.abs(limit.term.gradient(point.W))
                size = max(size, limit.penalty * float(slopes @ point.W))
        if block is None:
            return size or 1.0
        if not block.nonnegative and isinstance(point.loss, LinearTerm):
            size = max(size, float(np.abs(point.loss.losses) @ point.W))
        return max(size, block.floor(size)) or 1.0

    def is_perfect(self, point: Point) -> bool:
        """A loss that cannot go below 0 is optimal once it is negligible."""
        block, objective = self.coefficients, self.objective(point)
        if block is None or not block.nonnegative:
            return False
        only_norms = all(isinstance(x.term, SquaredNorm) for x in self.limits if x.penalty)
        return only_norms and objective <= block.floor(objective)

    def noise(self, point: Point) -> float:
        """The rounding error in the objective. Large coefficients that cancel increase it."""
        scale = self.scale(point)
        cancelled = 0.0 if point.model is None else _ROUNDINGS * point.model.resolution
        return _NOISE * scale + cancelled * math.sqrt(scale / self.n)

    def inputs(self, point: Point) -> tuple[list[Node], list[Array]]:
        """The variables that the point has values for, and those values."""
        if self.coefficients is None or point.theta is None:
            return [self.W], [point.W]
        variables = self.coefficients.variables
        return [self.W, *variables], [point.W, *unflatten(point.theta, variables)]
