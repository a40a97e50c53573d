"""A problem of the family, sorted into its two blocks, and the points that a method visits."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import EPS, SUM_ERROR, Array
from ..autodiff import flatten, unflatten
from ..boundary import Node
from ..losses import Ball, Expansion, Loss, Metric
from ..terms import (
    Affine,
    Balance,
    ConvexTerm,
    Counts,
    Dispersion,
    LinearTerm,
    NonConvexNorm,
    SquaredNorm,
    Term,
)
from ._arguments import SOLVER_ERROR
from ._gauge import Gauge
from ._scales import Scales

#: By name, the rate at which loosening a constraint lowers the objective.
Multipliers = dict[str, Any]

#: A prediction's rounding error is taken to be at most this many times its resolution.
_ROUNDINGS = 8
#: A residual of this fraction of the data's spread is within a solver's error: first for a weighted
#: sum of smooth losses, which gets Newton's method, and then for a loss that needs a conic solver.
_RESOLUTION = {True: 1e-12, False: SOLVER_ERROR}
#: A weight or a loss below this fraction of the usual one may be a solver's 0.
_TINY = 1e-8
#: A convex objective counts as no smaller than the effect of this fraction of the data's spread.
_NOTICEABLE = 1e-2
#: A loss that keeps falling as θ grows has vanished at this fraction of its value at rest.
_VANISHED = 100 * EPS
#: The objective's scale is at least this fraction of its value, or rounding error would set it.
_LEAST_VARIATION = 1e-7
#: The rows that have weight are level if they differ by less than this fraction of their loss.
_LEVEL = 1e-3
#: With more unknowns than this, or than rows, the stated step is quicker than its models.
_MOST_CONSTRAINED = 300


@dataclass(frozen=True, eq=False)
class Limit:
    """How a term of W is held: by ``term <= bound``, and by ``penalty * term`` in the objective.

    ``rooted`` says that the program bounds a norm, whose square is the term. ``expression``
    is the part of the program that has the term's value, if there is one. If the term is not the
    constraint's left side, the matrix ``to_dual`` takes its multipliers to the constraint's.
    """

    name: str
    term: Term
    bound: float = math.inf
    penalty: float = 0.0
    rooted: bool = False
    expression: Node | None = None
    to_dual: Any = None

    @cached_property
    def bounded(self) -> bool:
        return self.bound < math.inf

    @cached_property
    def equality(self) -> bool:
        """Whether this is a norm bounded by 0, which makes its residual an equality."""
        return self.bound == 0 and isinstance(self.term, SquaredNorm)

    @cached_property
    def has_normals(self) -> bool:
        """Whether the bound is one or more smooth constraints."""
        term = self.term
        each_entry = isinstance(term, NonConvexNorm) and term.order == math.inf and not term.outer
        return term.smooth or self.equality or each_entry

    @property
    def natural_size(self) -> float:
        """Of a norm, against which a bound of 0 is judged."""
        assert isinstance(self.term, SquaredNorm)
        return self.term.natural_size

    def size(self, point: Point) -> float:
        """What the term's distance from its bound is relative to."""
        if isinstance(self.term, SquaredNorm):
            return self.bound
        return max(abs(self.bound), self.slope(point)) or 1.0

    def slope(self, point: Point) -> float:
        """A convex term's first-order change if each weight doubled or vanished."""
        return float(np.nan_to_num(np.abs(self.term.gradient(point.W)), posinf=0.0) @ point.W)


@dataclass(frozen=True, eq=False)
class LinearConstraint:
    """``affine(W) <= 0``, or ``== 0``. The ``constraint`` has an entry for each row."""

    name: str
    constraint: cp.Constraint
    affine: Affine
    equality: bool

    def shaped(self, values: Array) -> Any:
        """One value for each row, as CVXPY gives the constraint's dual value."""
        shape = self.constraint.shape
        return values.reshape(shape, order="F") if len(values) > 1 else values.item()


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The block of all variables but W. As one vector θ, it is any intercept and then β.

    ``constraints`` has all of the block's, and ``others`` those that are not one of the two balls.
    """

    variables: tuple[cp.Variable, ...]
    n_intercepts: int
    loss: Loss
    nonnegative: bool
    scales: Scales
    l1: Ball = Ball()
    l2: Ball = Ball()
    constraints: Mapping[str, cp.Constraint] = field(default_factory=dict)
    others: Mapping[str, cp.Constraint] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(variable.size for variable in self.variables)

    @property
    def has_small_models(self) -> bool:
        """Whether Newton's method suits it. Under general constraints, its models are dense."""
        most = min(self.scales.variables[0].size, _MOST_CONSTRAINED)
        curved = self.loss.smooth and self.loss.flat is None
        return curved and not (self.others and self.size > most)

    @property
    def needs_scales(self) -> bool:
        """Whether the β-step depends on the sizes of the unknowns."""
        return bool(self.others) or not self.has_small_models or self.loss.hessian is None

    @property
    def held_at_zero(self) -> bool:
        return self.l1.bound == 0 or self.l2.bound == 0

    def expand(self, W: Array, theta: Array, damping: float = 0.0) -> Expansion:
        return self.loss.expand(W, theta, self.scales.differences, damping)

    def excess(self, theta: Any) -> float:
        """The largest violation of the constraints other than the balls."""
        values: Any = [None, *unflatten(theta, self.variables)] if self.others else []
        return self.scales.excess(self.others.values(), values)

    def beyond_balls(self, beta: Array) -> float:
        """How far β is outside the two balls, relatively. It is negative inside them."""
        if self.held_at_zero:
            return math.inf if beta.any() else 0.0
        return max(np.abs(beta).sum() / self.l1.bound, math.sqrt(beta @ beta / self.l2.bound)) - 1

    def floor(self, point: Point, objective: float) -> float:
        """A loss below this is 0, beside the spread of the data and their rounding error.

        So is one that keeps falling as θ grows, once it is only rounding error beside its value
        at rest. This takes a few evaluations, so it is 0 unless the objective is tiny.
        """
        if not self.nonnegative or objective > _TINY * (self._null_loss or math.inf):
            return 0.0
        assert point.theta is not None and point.loss is not None
        values, resolution = (
            [point.W, *unflatten(point.theta, self.variables)],
            self.scales.resolution,
        )
        is_exact = self.loss.smooth and self.loss.linear
        floor = resolution.of_spread(values, _RESOLUTION[is_exact], penalties=True)
        if not is_exact:
            floor += _TINY * resolution.across_flats(values)
        if isinstance(point.loss, LinearTerm):  # a solver's zeros are only tiny
            zeros = point.W < _TINY * self.scales.uniform()
            on_zeros = 2 * float(point.loss.losses[zeros] @ point.W[zeros])
            floor += on_zeros and min(on_zeros, _TINY * resolution.of_spread(values, 1.0))
        if self.loss.at(2 * point.theta).value(point.W) <= point.loss.value(point.W):
            return max(floor, _VANISHED * resolution.at_rest(values))
        return floor

    @cached_property
    def _null_loss(self) -> float:
        return float(np.nan_to_num(self.loss_at_zero.value(self.scales.uniform()), posinf=0.0))

    @cached_property
    def variation(self) -> float:
        """How much the loss varies with θ. That is its scale where all rows have the same loss."""
        W = self.scales.uniform()
        values = [self.loss.at(flatten(sample[1:])).value(W) for sample in self.scales.samples]
        changes = np.abs(np.diff([value for value in values if math.isfinite(value)]))
        return float(np.median(changes)) if changes.size else math.inf

    @property
    def loss_at_zero(self) -> Term:
        return self.loss.at(np.zeros(self.size))

    def stored(self) -> Array | None:
        """The variables' values, if they have them and are known to meet their constraints."""
        if self.others or any(variable.value is None for variable in self.variables):
            return None
        theta = flatten(variable.value for variable in self.variables).astype(float)
        beta = theta[self.n_intercepts :]
        # Coefficients that were on a ball may be just outside it after a change of units.
        sizes = (np.abs(beta).sum(), self.l1.bound), (beta @ beta, self.l2.bound)
        return theta if all(size <= bound * (1 + SUM_ERROR) for size, bound in sizes) else None

    def penalty(self, theta: Array) -> float:
        if not (self.l1.penalty or self.l2.penalty):
            return 0.0
        beta = theta[self.n_intercepts :]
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
    #: Each form's objective, scale and magnitude here. A changed copy starts without them.
    sizes: dict[Form, tuple[float, ...]] = field(default_factory=dict, init=False)

    def moments(self, term: Term) -> Array:
        if term not in self.known:
            self.known[term] = term.moments(self.W)
        return self.known[term]

    def value(self, term: Term) -> float:
        if term not in self.values:
            self.values[term] = term.value(self.moments(term))
        return self.values[term]

    def at(
        self, W: Array, known: dict[Term, Array] | None = None, found: Multipliers | None = None
    ) -> Point:
        """The same point with other weights, and with any multipliers that were ``found``."""
        return Point(W, self.theta, self.loss, found or self.multipliers, self.model, known or {})


@dataclass(frozen=True, eq=False)
class Form:
    """Minimise the loss, if there is one, plus the penalties, within the constraints.

    The program itself is one form. The searches for a feasible start are others, with the same
    terms held by other ``limits``, and without ``coefficients``.

    ``unit`` is the mean of uniform weights. ``others`` has the convex constraints on W that are
    neither a limit nor linear. Only a problem that is ``convex`` as a whole may have constraints
    that are ``coupled``. A method for the whole ``problem`` is told its ``program``.
    """

    W: cp.Variable
    unit: float
    counts: Counts
    scales: Scales
    limits: tuple[Limit, ...]
    linear: tuple[LinearConstraint, ...] = ()
    others: Mapping[str, cp.Constraint] = field(default_factory=dict)
    coefficients: Coefficients | None = None
    constraints: Mapping[str, cp.Constraint] = field(default_factory=dict)
    constant: float = 0.0
    fixed_total: bool = False
    coupled: Mapping[str, cp.Constraint] = field(default_factory=dict)
    convex: bool = False
    #: The terms that have a number in place of the total: the name, as written, and as read. A
    #: penalty has no name.
    rewritten_terms: tuple[tuple[str | None, Node, Node], ...] = ()
    #: The constraints as they were written, if weighted sums have been centred anywhere.
    uncentred: Mapping[str, cp.Constraint] | None = None
    problem: cp.Problem | None = None
    program: Any = None

    @cached_property
    def n(self) -> int:
        return self.W.size

    @cached_property
    def total(self) -> float:
        return self.n * self.unit

    def uniform(self) -> Point:
        return Point(self.counts.uniform(self.unit))

    def limit(self, name: str | None) -> Limit | None:
        return next((limit for limit in self.limits if limit.name == name), None)

    def weights_only(self, limits: list[Limit]) -> Form:
        held = tuple(limit for limit in limits if limit.bounded or limit.penalty)
        return replace(self, limits=held, coefficients=None, constant=0.0, convex=False)

    def as_written(self) -> Form:
        """The same form, with each term computed from the program's expression alone."""
        return replace(self, limits=tuple(replace(x, term=x.term.written) for x in self.limits))

    def on_total(self, point: Point) -> Point:
        """Where sums were centred, the written ones magnify the least error in the total."""
        if self.uncentred is None:
            return point
        return point.at(point.W * (self.total / point.W.sum()))

    def around(self, point: Point) -> Form:
        """The same form, with its scales taken at a point."""
        if self.coefficients is None:
            return self
        scales = self.scales.around(self.inputs(point)[1])
        return replace(self, scales=scales, coefficients=replace(self.coefficients, scales=scales))

    def around_data(self, W: Array) -> Form:
        """The same form, with its scales taken near the data if those are far from the origin."""
        if self.coefficients is None:
            return self
        near = self.around(Point(W, self.scales.sizes.rough_fit()))
        return near if near.scales.sizes.is_far else self

    def reset(self) -> None:
        """Make the terms forget earlier steps, so that the next does not depend on those."""
        for _, term in self.balances:
            term.reset()

    def with_theta(self, point: Point, theta: Array) -> Point:
        assert self.coefficients is not None
        return replace(point, theta=theta, loss=self.coefficients.loss.at(theta))

    @cached_property
    def non_convex(self) -> list[tuple[Limit, NonConvexNorm]]:
        return [(each, each.term) for each in self.limits if isinstance(each.term, NonConvexNorm)]

    @cached_property
    def balances(self) -> list[tuple[Limit, Balance]]:
        """The non-convex limits, unless this is the `stated` form."""
        return [(each, each.term) for each in self.limits if isinstance(each.term, Balance)]

    @cached_property
    def dispersion(self) -> Limit | None:
        """The bound on the sum of the squared weights, or failing that the penalty on it."""
        limits = [limit for limit in self.limits if isinstance(limit.term, Dispersion)]
        return min(limits, key=lambda limit: not limit.bounded, default=None)

    @property
    def on_weights(self) -> list[str]:
        """The names of the program's constraints on W that this form holds."""
        held = {*(x.name for x in self.limits), *(x.name for x in self.linear), *self.others}
        return [name for name in self.constraints if name in held]

    @cached_property
    def entropic(self) -> bool:
        return any(isinstance(x.term, ConvexTerm) and x.term.entropic for x in self.limits)

    @cached_property
    def on_single_weights(self) -> list[LinearConstraint]:
        return [each for each in self.linear if each.affine.entrywise]

    @cached_property
    def box(self) -> tuple[Any, Any]:
        return box_of(self.linear, self.n)

    def room_above(self, W: Array) -> Array | None:
        """How far each weight may rise, in mean weights; None if nothing caps them."""
        upper = self.box[1]
        return np.maximum(upper - W, 0) / self.unit if isinstance(upper, np.ndarray) else None

    def objective(self, point: Point) -> float:
        """Without the ``constant``."""
        return (point.sizes.get(self) or self._measure(point))[0]

    def scale(self, point: Point) -> float:
        """How much the objective can vary. It is positive, and ignores a constant in every row."""
        return (point.sizes.get(self) or self._measure(point))[1]

    def magnitude(self, point: Point) -> float:
        """The size of the numbers that the objective adds up."""
        return (point.sizes.get(self) or self._measure(point))[2]

    def convex_scale(self, point: Point) -> float:
        """What a convex problem's gap is relative to. An optimum of 0 does not make it vanish."""
        resolution, values = self.scales.resolution, self.inputs(point)[1]
        least = resolution.of_spread(values, _NOTICEABLE) + resolution.across_flats(values)
        return min(self.scale(point), self.scales.variation) + least

    def _measure(self, point: Point) -> tuple[float, ...]:
        block, W, loss = self.coefficients, point.W, point.loss
        # Each part has its value, its scale and its magnitude.
        parts: list[tuple[float, ...]] = [(0.0, 0.0, 0.0)]
        for limit in filter(lambda limit: limit.penalty, self.limits):
            term, value = limit.term, limit.penalty * point.value(limit.term)
            if isinstance(term, ConvexTerm) and term.expression.is_affine():
                parts.append((value, *self._sizes_of(limit.penalty * term.gradient(W), W)))
            else:
                size = limit.penalty * limit.slope(point) if isinstance(term, ConvexTerm) else 0.0
                parts.append((value, *[max(abs(value), size)] * 2))
        if isinstance(loss, LinearTerm):
            sizes = [abs(loss.constant) + each for each in self._sizes_of(loss.losses, W)]
            parts.append((loss.value(W), *sizes))
        elif loss is not None:
            parts.append((value := loss.value(W), abs(value), abs(value)))
        if block is not None and point.theta is not None:
            parts.append((block.penalty(point.theta),) * 3)
        objective, scale, magnitude = (float(sum(each)) for each in zip(*parts))
        has_loss = magnitude and loss is not None and point.theta is not None
        floor = block.floor(point, magnitude) if block and has_loss else 0.0
        if block is not None and scale < _LEVEL * magnitude:
            scale = max(scale, _LEVEL * min(magnitude, block.variation))
        sizes = [max(scale, floor, _LEAST_VARIATION * magnitude), max(magnitude, floor)]
        if not 0 < sizes[0] <= sizes[1] < math.inf:  # as at a cold start from residuals of 0
            usual = block.variation if block and 0 < block.variation < math.inf else 1.0
            sizes = [size if 0 < size < math.inf else usual for size in sizes]
        point.sizes[self] = objective, *sizes
        return point.sizes[self]

    @np.errstate(invalid="ignore")
    def _sizes_of(self, costs: Array, W: Array) -> tuple[float, float]:
        """The scale and the magnitude of ``costs @ W``."""
        least, value = float(costs.min()), float(costs @ W)
        magnitude = value if least >= 0 else float(np.abs(costs) @ W)
        scale = min(value - least * self.total, magnitude) if self.fixed_total else magnitude
        if not scale > _LEVEL * magnitude:
            scale = max(scale, _LEVEL * self.total * float(np.median(costs) - least))
        return scale, magnitude

    def gradient(self, point: Point) -> Array:
        """Of the objective, in W."""
        gradient = np.zeros(self.n) if point.loss is None else point.loss.gradient(point.W)
        for limit in filter(lambda limit: limit.penalty, self.limits):
            gradient = gradient + limit.penalty * limit.term.gradient(point.moments(limit.term))
        return gradient

    def is_perfect(self, point: Point) -> bool:
        """A loss that cannot go below 0 is optimal once it cannot be told from 0."""
        block, objective = self.coefficients, self.objective(point)
        if block is None or not block.nonnegative or point.loss is None:
            return False
        penalised = (x.term for x in self.limits if x.penalty)
        nonnegative = all(x.expression.is_nonneg() for x in penalised if isinstance(x, ConvexTerm))
        return nonnegative and 0 <= objective <= block.floor(point, objective)

    def noise(self, point: Point) -> float:
        """The rounding error in the objective. Large coefficients that cancel increase it."""
        cancelled = 0.0 if point.model is None else _ROUNDINGS * point.model.resolution
        return SUM_ERROR * self.magnitude(point) + cancelled * math.sqrt(self.scale(point) / self.n)

    def gauge(self, name: str, point: Point) -> Gauge:
        """For one of the program's constraints. The usual kinds have a size of their own."""
        constraint, limit, block = self.constraints[name], self.limit(name), self.coefficients
        balls = [ball for ball in (block.l1, block.l2) if ball.name == name] if block else []
        rows = [each.affine for each in self.linear if each.name == name]
        size: Any
        if limit is not None and limit.to_dual is None:
            size = (math.sqrt(limit.bound) if limit.rooted else limit.size(point)) or 1.0
        elif balls:
            size = balls[0].bound / balls[0].rate if balls[0].bound else 1.0
        elif rows:
            size = self.unit * rows[0].lengths.reshape(-1, constraint.size).min(axis=0)
        else:
            return self.scales.gauge(constraint)
        return Gauge(constraint, self.scales.variables, size)

    def inputs(self, point: Point) -> tuple[list[Node], list[Array]]:
        """The variables that the point has values for, and those values."""
        if self.coefficients is None or point.theta is None:
            return [self.W], [point.W]
        variables = self.coefficients.variables
        return [self.W, *variables], [point.W, *unflatten(point.theta, variables)]


def box_of(linear: Iterable[LinearConstraint], n: int, least: float = 0.0) -> tuple[Any, Any]:
    """The least and the greatest value of each weight, as numbers or vectors."""
    lower: Any = least
    upper: Any = math.inf
    for each in filter(lambda each: each.affine.entrywise, linear):
        lower, upper = np.full(n, lower), np.full(n, upper)
        entries = each.affine.matrix.tocoo()
        limits = -each.affine.offset[entries.row] / entries.data
        below, above = (entries.data < 0) | each.equality, (entries.data > 0) | each.equality
        np.maximum.at(lower, entries.col[below], limits[below])
        np.minimum.at(upper, entries.col[above], limits[above])
    return lower, upper


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, with as many primes as it needs to differ from the others."""
    return unused_name(name + "'", taken) if name in taken else name
