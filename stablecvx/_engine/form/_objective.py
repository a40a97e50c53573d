"""The objective at a point, and the sizes that tolerances on it are relative to."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from ..._common import EPS, Array
from ..autodiff import unflatten
from ..terms import ConvexTerm, LinearTerm, Term
from ._arguments import SOLVER_ERROR
from ._coefficients import Coefficients
from ._limits import Limit
from ._point import Point

#: The scale is at least this fraction of the magnitude, or rounding error would set it.
_LEAST_SCALE = 1e-7
#: Rows whose losses differ by less than this fraction say nothing about the scale.
_NEARLY_EQUAL = 1e-3
#: A weight or a loss below this fraction of the usual one may be a solver's 0.
_TINY = 1e-8
#: The relative error that Newton's method leaves in a prediction.
_NEWTON_ERROR = 1e-12
#: A loss that keeps falling as θ grows has vanished at this fraction of its value at rest.
_VANISHED = 100 * EPS


class Objective:
    """The loss plus the penalties, without any constant.

    ``magnitude`` is the size of the numbers that are added up, which sets the rounding error.
    ``scale`` is how much the objective can vary. Under a fixed total, a constant in every row's
    loss changes the magnitude but not the scale. Both are positive.
    """

    def __init__(
        self, block: Coefficients, penalised: Iterable[Limit], fixed_total: bool, point: Point
    ) -> None:
        self._block, self._fixed_total = block, fixed_total
        self.value = self._scale = self._magnitude = 0.0
        for limit in penalised:
            self._add_term(limit.term, limit.penalty, point)
        #: A loss below this cannot be told from 0.
        self.floor = 0.0
        if isinstance(point.loss, LinearTerm):
            self.value += self._measure_costs(point.loss.losses, point.w)
            self._add(point.loss.constant)
        elif point.loss is not None:
            self._add(point.loss.value(point.w))
        if point.theta.size and block.size:
            self._add(block.penalty(point.theta))
            if self._magnitude:
                self.floor = _least_loss(block, point, self._magnitude)

    def _add(self, value: float, size: float = 0.0) -> None:
        self.value += value
        self._scale += max(abs(value), size)
        self._magnitude += max(abs(value), size)

    def _add_term(self, term: Term, penalty: float, point: Point) -> None:
        value = penalty * point.value(term)
        if not isinstance(term, ConvexTerm):
            self._add(value)
        elif term.expression.is_affine():
            self.value += value
            self._measure_costs(penalty * term.gradient(point.w), point.w)
        else:
            self._add(value, penalty * term.slope(point.w))

    @np.errstate(invalid="ignore")
    def _measure_costs(self, costs: Array, w: Array) -> float:
        """Add the scale and the magnitude of ``costs @ w``, and return its value."""
        least, value = float(costs.min()), float(costs @ w)
        scale = magnitude = value if least >= 0 else float(np.abs(costs) @ w)
        if self._fixed_total:
            scale = min(value - least * len(w), magnitude)
        if not scale > _NEARLY_EQUAL * magnitude:  # all the weight is on the cheapest rows
            scale = max(scale, _NEARLY_EQUAL * len(w) * float(np.median(costs) - least))
        self._scale += scale
        self._magnitude += magnitude
        return value

    @property
    def magnitude(self) -> float:
        return self._positive(max(self._magnitude, self.floor))

    @property
    def scale(self) -> float:
        scale, magnitude = self._scale, self._magnitude
        if self._block.size and scale < _NEARLY_EQUAL * magnitude:
            scale = max(scale, _NEARLY_EQUAL * min(magnitude, self._block.variation))
        return self._positive(max(scale, self.floor, _LEAST_SCALE * magnitude))

    def _positive(self, size: float) -> float:
        """At a cold start every residual may be 0, and the loss's own variation must serve."""
        if 0 < size < math.inf:
            return size
        return self._block.variation if 0 < self._block.variation < math.inf else 1.0


def _least_loss(block: Coefficients, point: Point, magnitude: float) -> float:
    """What rounding and a solver's error can add to a loss that is really 0.

    This takes a few evaluations, so it is worked out only if the objective is tiny.
    """
    loss, w = point.loss, point.w
    usual = block.null_loss or (math.inf if block.nonnegative else 0.0)
    if loss is None or magnitude > _TINY * usual:
        return 0.0
    values = [block.loss.space.to_user(w), *unflatten(point.theta, block.variables)]
    resolution = block.scales.resolution
    if block.loss.smooth and block.loss.linear:
        floor = resolution.of_spread(values, _NEWTON_ERROR, penalties=True)
    else:
        floor = resolution.of_spread(values, SOLVER_ERROR, penalties=True)
        floor += _TINY * resolution.across_flats(values)
    if isinstance(loss, LinearTerm):  # an interior-point solver leaves tiny weights for zeros
        zeros = w < _TINY * block.loss.space.counts.mass
        if on_zeros := 2 * float(loss.losses[zeros] @ w[zeros]):
            floor += min(on_zeros, _TINY * resolution.of_spread(values, 1.0))
    if block.loss.at(2 * point.theta).value(w) <= loss.value(w):  # as for separable classes
        floor = max(floor, _VANISHED * resolution.at_rest(values))
    return floor
