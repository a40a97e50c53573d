"""The standard form, which is all that the loop, the projection and DUAL know of a problem.

::

    minimise    loss(w, θ) + penalties on terms of w + penalties on β
    subject to  each term of w <= its bound,   linear constraints on w,   constraints on θ

The weights w average 1, whatever the user's do. `Form.values` and `Form.point_at` convert.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from ..._common import SUM_ERROR, Array, dense
from ..autodiff import flatten, unflatten
from ..boundary import Node
from ..losses import Loss
from ..moments import Passes
from ..terms import Balance, ConvexTerm, Counts, Dispersion, NonConvexNorm, WeightSpace
from ._coefficients import Coefficients
from ._conditions import Conditions
from ._gauge import Gauge
from ._limits import Limit, LinearConstraint, box_of
from ._objective import Objective
from ._point import Point
from ._scales import Scales

#: A prediction's rounding error is taken to be at most this many times that of θ.
_ROUNDINGS = 8
#: A convex objective counts as no smaller than the effect of this fraction of the data's spread.
_NOTICEABLE = 1e-2


class RewrittenTerm(NamedTuple):
    """A constraint or a penalty in which the weights' fixed total has been replaced by a number."""

    name: str | None  # a penalty has none
    written: Node
    read: Node


@dataclass(frozen=True, eq=False)
class Form:
    """The `Reader` builds one for a problem. The search for a start derives others from that."""

    space: WeightSpace
    #: Typical sizes of the variables, to which the tolerances are relative.
    scales: Scales
    #: The constraints on the weights, sorted by kind. The ``others`` are convex, but have no more
    #: structure that we use. A `Limit` is a term that has a bound, a penalty or both.
    limits: tuple[Limit, ...]
    linear: tuple[LinearConstraint, ...]
    others: Mapping[str, cp.Constraint]
    coefficients: Coefficients
    #: All of the user's constraints, by name.
    constraints: Mapping[str, cp.Constraint]
    #: The constant in the user's objective.
    constant: float
    #: Whether a constraint makes the weights average exactly 1.
    fixed_total: bool
    #: Whether the problem is convex in both blocks together. Only then may constraints couple them.
    convex: bool
    coupled: Mapping[str, cp.Constraint]
    rewritten_terms: tuple[RewrittenTerm, ...]
    #: The constraints as they were written, if weighted sums have been centred anywhere.
    uncentred: Mapping[str, cp.Constraint] | None

    # The way to and from the user's variables.

    @property
    def variables(self) -> list[cp.Variable]:
        return [self.space.W, *self.coefficients.variables]

    def values(self, point: Point) -> list[Array]:
        """The value of each of the `variables`, or only of W if the point has no θ."""
        others = self.coefficients.variables if point.theta.size else ()
        return [self.space.to_user(point.w), *unflatten(point.theta, others)]

    def values_by_id(self, point: Point) -> dict[int, Array]:
        return {variable.id: value for variable, value in zip(self.variables, self.values(point))}

    def point_at(self, values: Sequence[Any]) -> Point:
        """The inverse of `values`."""
        point = Point(self.space.from_user(values[0]))
        return self.with_theta(point, flatten(map(dense, values[1:])).astype(float))

    def cleaned(self, point: Point) -> Point:
        """A solver's answer, without its tiny violations of the box and of the two balls."""
        point = point.moved_to(np.clip(point.w, *self.box))
        return self.with_theta(point, self.coefficients.cleaned(point.theta))

    def with_theta(self, point: Point, theta: Array) -> Point:
        if not self.coefficients.size:
            return point
        return replace(point, theta=theta, loss=self.coefficients.loss.at(theta))

    def gauge(self, name: str, point: Point) -> Gauge:
        """What measures one of the user's constraints. The usual kinds have a size of their own."""
        constraint, limit, block = self.constraints[name], self.limit(name), self.coefficients
        balls = [ball for ball in (block.l1, block.l2) if ball.name == name]
        rows = [each.affine for each in self.linear if each.name == name]
        size: Any
        # Each size is the bound in the units in which the user wrote it. For linear rows, it is
        # how much they change when each weight moves by 1.
        if limit is not None and limit.to_dual is None:
            size = (math.sqrt(limit.bound) if limit.rooted else limit.size(point)) or 1.0
        elif balls:
            size = balls[0].bound / balls[0].rate if balls[0].bound else 1.0
        elif rows:
            size = rows[0].lengths.reshape(-1, constraint.size).min(axis=0)
        else:
            return self.scales.gauge(constraint)
        return Gauge(constraint, self.scales.variables, size)

    # The weights and their constraints.

    @property
    def counts(self) -> Counts:
        return self.space.counts

    @property
    def n(self) -> int:
        return self.space.counts.n

    def uniform(self) -> Point:
        return Point(self.counts.uniform())

    def limit(self, name: str | None) -> Limit | None:
        return next((limit for limit in self.limits if limit.name == name), None)

    @cached_property
    def penalised(self) -> list[Limit]:
        return [limit for limit in self.limits if limit.penalty]

    @cached_property
    def non_convex(self) -> list[tuple[Limit, NonConvexNorm]]:
        return [(each, each.term) for each in self.limits if isinstance(each.term, NonConvexNorm)]

    @cached_property
    def balances(self) -> list[tuple[Limit, Balance]]:
        """The non-convex limits that a step can linearise. Only a reader's shortcuts give those."""
        return [(each, each.term) for each in self.limits if isinstance(each.term, Balance)]

    @cached_property
    def dispersion(self) -> Limit | None:
        """The bound on the sum of the squared weights, or failing that the penalty on it."""
        limits = [limit for limit in self.limits if isinstance(limit.term, Dispersion)]
        return min(limits, key=lambda limit: not limit.bounded, default=None)

    @cached_property
    def entropic(self) -> bool:
        return any(isinstance(x.term, ConvexTerm) and x.term.entropic for x in self.limits)

    @cached_property
    def conditions(self) -> Conditions:
        return Conditions(self.limits, self.linear, self.n)

    @cached_property
    def kinked(self) -> list[Limit]:
        """The limits that are not smooth, and so are not among the `conditions`."""
        return [limit for limit in self.limits if not limit.has_normals]

    def excess_of_others(self, w: Array) -> float:
        """The largest violation of the ``others``."""
        if not self.others:
            return -math.inf
        return self.scales.excess(self.others.values(), [self.space.to_user(w)])

    @cached_property
    def on_single_weights(self) -> list[LinearConstraint]:
        """The linear constraints that make up the `box`."""
        return [each for each in self.linear if each.affine.entrywise]

    @cached_property
    def box(self) -> tuple[Any, Any]:
        return box_of(self.linear, self.n)

    def room_above(self, w: Array) -> Array | None:
        """How far each weight may rise; None if nothing caps them."""
        upper = self.box[1]
        return np.maximum(upper - w, 0) if isinstance(upper, np.ndarray) else None

    def on_total(self, point: Point) -> Point:
        """Make the total exact if sums were centred, since the written sums magnify its error."""
        return point if self.uncentred is None else point.moved_to(point.w / point.w.mean())

    def reset(self) -> None:
        """Make the terms forget earlier steps, so that the next does not depend on those."""
        for _, term in self.balances:
            term.reset()

    # The objective.

    def objective(self, point: Point) -> Objective:
        if self not in point.objectives:
            point.objectives[self] = Objective(
                self.coefficients, self.penalised, self.fixed_total, point
            )
        return point.objectives[self]

    def gradient(self, point: Point) -> Array:
        """Of the objective, in w."""
        gradient = np.zeros(self.n) if point.loss is None else point.loss.gradient(point.w)
        for limit in self.penalised:
            gradient = gradient + limit.penalty * limit.term.gradient(point.moments(limit.term))
        return gradient

    def rounding_error(self, point: Point) -> float:
        """Of the objective. Large coefficients that cancel one another increase it."""
        objective = self.objective(point)
        error = SUM_ERROR * objective.magnitude
        if point.metric is not None and point.metric.resolution:
            error += _ROUNDINGS * point.metric.resolution * math.sqrt(objective.scale / self.n)
        return error

    def convex_scale(self, point: Point) -> float:
        """What a convex problem's gap is relative to. An optimum of 0 does not make it vanish."""
        resolution, values = self.scales.resolution, self.values(point)
        # A small error in the data has no effect where a hinge is flat, hence the second term.
        least = resolution.of_spread(values, _NOTICEABLE) + resolution.across_flats(values)
        return min(self.objective(point).scale, self.scales.variation) + least

    def is_perfect(self, point: Point) -> bool:
        """An objective that cannot go below 0 is optimal once it cannot be told from 0."""
        objective = self.objective(point)
        if not (self.coefficients.nonnegative and 0 <= objective.value <= objective.floor):
            return False
        convex = [x.term for x in self.penalised if isinstance(x.term, ConvexTerm)]
        return point.loss is not None and all(term.expression.is_nonneg() for term in convex)

    # Forms that are derived from this one.

    def weights_only(self, limits: Iterable[Limit]) -> Form:
        """A problem in the weights alone, with other limits and the same linear constraints."""
        held = tuple(limit for limit in limits if limit.bounded or limit.penalty)
        return replace(
            self, limits=held, coefficients=self._no_coefficients, constant=0.0, convex=False
        )

    @cached_property
    def _no_coefficients(self) -> Coefficients:
        nothing = Loss(cp.Constant(0.0), self.space, (), 0, Passes(), self.box)
        return Coefficients((), 0, nothing, False, self.scales)

    def as_written(self) -> Form:
        """With each term computed from the user's expression, and not from a closed form."""
        return replace(self, limits=tuple(replace(x, term=x.term.written) for x in self.limits))

    def around(self, point: Point) -> Form:
        """With the typical sizes taken at a point, and not at uniform weights and θ = 0."""
        scales = Scales(self.scales.sizes.around(self.values(point)))
        return replace(self, scales=scales, coefficients=replace(self.coefficients, scales=scales))

    def around_data(self, w: Array) -> Form:
        """With the typical sizes taken near the data, if those are far from the origin."""
        if not self.coefficients.size:
            return self
        near = self.around(Point(w, self.scales.sizes.rough_fit()))
        return near if near.scales.sizes.is_far else self
