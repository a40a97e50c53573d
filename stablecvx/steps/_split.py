"""A problem of the family, sorted into its two blocks, and the points that a method visits."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize_scalar

from ..autodiff import Node, flatten, unflatten
from ..common import SUM_ERROR, Array
from ..losses import Ball, Loss, Metric
from ..terms import (
    Affine,
    Balance,
    Counts,
    Dispersion,
    LinearTerm,
    NonConvexNorm,
    SquaredNorm,
    Term,
)

#: By name, the rate at which loosening a constraint lowers the objective.
Multipliers = dict[str, Any]

#: A prediction's rounding error is taken to be at most this many times its resolution.
_ROUNDINGS = 8
#: For a quadratic loss and for any other: the fraction that counts as 0 of the loss of a model with
#: only an intercept, and the fraction of the loss at θ = 0 that rounding the data would cause.
_NEGLIGIBLE, _DATA_ERROR = {True: 1e-11, False: 1e-8}, {True: 1e-28, False: 1e-14}


@dataclass(frozen=True, eq=False)
class Limit:
    """How a term of W is held: by ``term <= bound``, and by ``penalty * term`` in the objective.

    ``rooted`` says that the program bounds a norm, whose square is the term. ``expression``
    is the part of the program that has the term's value, if there is one.
    """

    name: str
    term: Term
    bound: float = math.inf
    penalty: float = 0.0
    rooted: bool = False
    expression: Node | None = None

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
        each_entry = isinstance(self.term, NonConvexNorm) and self.term.order == math.inf
        return self.term.smooth or self.equality or each_entry

    def size(self, point: Point) -> float:
        """What the term's distance from its bound is relative to."""
        if isinstance(self.term, SquaredNorm):
            return self.bound
        return max(abs(self.bound), float(np.abs(self.term.gradient(point.W)) @ point.W)) or 1.0


@dataclass(frozen=True, eq=False)
class LinearConstraint:
    """``affine(W) <= 0``, or ``== 0``."""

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
        if not self.nonnegative or objective > _NEGLIGIBLE[False] * self._null_loss:
            return 0.0
        return self._negligible

    def _unweighted(self, intercept: float) -> float:
        theta = np.r_[[intercept] * self.free, np.zeros(self.size - self.free)]
        return self.loss.at(theta).value(self.counts.uniform(self.unit))

    @property
    def loss_at_zero(self) -> Term:
        return self.loss.at(np.zeros(self.size))

    @cached_property
    def _null_loss(self) -> float:
        return float(np.nan_to_num(self._unweighted(0.0), posinf=0.0))

    @cached_property
    def _negligible(self) -> float:
        null, quadratic = self._null_loss, self.loss.quadratic
        if self.free:
            with np.errstate(all="ignore"):
                null = min(null, minimize_scalar(self._unweighted, tol=1e-14).fun)
        return _NEGLIGIBLE[quadratic] * null + _DATA_ERROR[quadratic] * self._null_loss + 1e-300

    def stored(self) -> Array | None:
        """The variables' values, if they have them and are known to meet their constraints."""
        if self.others or any(variable.value is None for variable in self.variables):
            return None
        theta = flatten(variable.value for variable in self.variables).astype(float)
        beta = theta[self.free :]
        # Coefficients that were on a ball may be just outside it after a change of units.
        sizes = (np.abs(beta).sum(), self.l1.bound), (beta @ beta, self.l2.bound)
        return theta if all(size <= bound * (1 + SUM_ERROR) for size, bound in sizes) else None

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
    #: Each split's objective and scale here. A changed copy of the point starts without them.
    sizes: dict[Split, tuple[float, float]] = field(default_factory=dict, init=False)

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
class Split:
    """Minimise the loss, if there is one, plus the penalties, within the constraints.

    The program itself is one split. The searches for a feasible start are others, with the same
    terms held by other ``limits``, and without ``coefficients``.

    ``unit`` is the mean of uniform weights. ``others`` has the convex constraints on W that are
    neither a limit nor linear. A method for the whole ``problem`` is told its ``program``.
    """

    W: cp.Variable
    unit: float
    counts: Counts
    limits: tuple[Limit, ...]
    linear: tuple[LinearConstraint, ...] = ()
    others: Mapping[str, cp.Constraint] = field(default_factory=dict)
    coefficients: Coefficients | None = None
    constraints: Mapping[str, cp.Constraint] = field(default_factory=dict)
    constant: float = 0.0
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

    def weights_only(self, limits: list[Limit]) -> Split:
        held = tuple(limit for limit in limits if limit.bounded or limit.penalty)
        return replace(self, limits=held, coefficients=None, constant=0.0)

    def stated(self) -> Split:
        """The same split, with each term computed from the program's expression alone."""
        return replace(self, limits=tuple(replace(x, term=x.term.stated) for x in self.limits))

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
        """The non-convex limits, unless this is the `stated` split."""
        return [(each, each.term) for each in self.limits if isinstance(each.term, Balance)]

    @cached_property
    def dispersion(self) -> Limit | None:
        """The bound on the sum of the squared weights, or failing that the penalty on it."""
        limits = [limit for limit in self.limits if isinstance(limit.term, Dispersion)]
        return min(limits, key=lambda limit: not limit.bounded, default=None)

    @cached_property
    def on_single_weights(self) -> list[LinearConstraint]:
        return [each for each in self.linear if each.affine.entrywise]

    @cached_property
    def box(self) -> tuple[Any, Any]:
        """The least and the greatest value of each weight, as numbers or vectors."""
        lower: Any = 0.0
        upper: Any = math.inf
        for each in self.on_single_weights:
            lower, upper = np.full(self.n, lower), np.full(self.n, upper)
            entries = each.affine.matrix.tocoo()
            limits = -each.affine.offset[entries.row] / entries.data
            below, above = (entries.data < 0) | each.equality, (entries.data > 0) | each.equality
            np.maximum.at(lower, entries.col[below], limits[below])
            np.minimum.at(upper, entries.col[above], limits[above])
        return lower, upper

    def room_above(self, W: Array) -> Array | None:
        """How far each weight may rise, in mean weights; None if nothing caps them."""
        upper = self.box[1]
        return np.maximum(upper - W, 0) / self.unit if isinstance(upper, np.ndarray) else None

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
        return SUM_ERROR * scale + cancelled * math.sqrt(scale / self.n)

    def inputs(self, point: Point) -> tuple[list[Node], list[Array]]:
        """The variables that the point has values for, and those values."""
        if self.coefficients is None or point.theta is None:
            return [self.W], [point.W]
        variables = self.coefficients.variables
        return [self.W, *variables], [point.W, *unflatten(point.theta, variables)]


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, with as many primes as it needs to differ from the others."""
    return unused_name(name + "'", taken) if name in taken else name
