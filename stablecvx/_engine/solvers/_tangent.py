"""A cone as a QP can take it: a quadratic in the objective, and a tangent plane."""

from __future__ import annotations

import math

import cvxpy as cp
import numpy as np

from ..boundary import read_dual, set_value
from ..steps import Cone

#: A slack cone's multiplier falls by this factor from one QP to the next, down to the least one.
#: Meanwhile it keeps the QP strictly convex.
_FADE, _LEAST_MULTIPLIER = 10, 1e-6
#: Near the axis of a cone, its curvature is taken as that at this fraction of the radius.
_NEAR_AXIS = 0.1
#: Without its plane, a cone's multiplier changes by at most this factor from one QP to the next,
#: and by the second before a slope is known.
_MOST_CHANGE, _FIRST_CHANGE = 3.0, 1.05


class Tangent:
    """The second-order model of ``‖factor * x‖ + ‖drift‖² <= radius`` at the present values.

    The whole constraint is divided by ``size``.
    """

    def __init__(
        self, cone: Cone, variables: list[cp.Variable], factor: float, size: float
    ) -> None:
        self.cone, self.variables, self.factor, self.size = cone, variables, factor / size, size
        self.multiplier = self.found = 0.0
        self.secant: Secant | None = None  # set while the plane is left out
        self.normals = [cp.Parameter(variable.size) for variable in variables]
        self.slopes = [cp.Parameter(variable.size) for variable in variables]
        self.curvatures = [cp.Parameter(nonneg=True) for _ in variables]
        self.plane_offset = cp.Parameter()
        self.plane = sum(a @ x for a, x in zip(self.normals, variables)) <= self.plane_offset
        self.objective = sum(
            curvature * cp.sum_squares(x) + slope @ x
            for curvature, slope, x in zip(self.curvatures, self.slopes, variables)
        )

    @property
    def radius(self) -> float:
        return float(self.cone.radius.value) / self.size

    def centre(self) -> None:
        self.points = [np.array(variable.value) for variable in self.variables]
        length = self.factor * float(np.linalg.norm(self.points[0]))
        normals = [self.factor**2 * self.points[0] / max(length, 1e-300)]
        curvatures = [self.factor**2 / (2 * max(length, _NEAR_AXIS * self.radius)), 1.0]
        self.plane_offset.value = self.radius + sum(drift @ drift for drift in self.points[1:])
        normals += [2 * drift for drift in self.points[1:]]
        for index, point in enumerate(self.points):
            set_value(self.normals[index], normals[index])
            set_value(self.curvatures[index], np.array(self.multiplier * curvatures[index]))
            set_value(self.slopes[index], -2 * self.multiplier * curvatures[index] * point)
        if self.secant is not None:
            self.normals[0].value = self.slopes[0].value = np.zeros(len(self.points[0]))
            self.curvatures[0].value = self.multiplier * self.factor**2 / (2 * self.radius)

    @property
    def at_centre(self) -> float:
        """The value of ``objective`` at the points that it is centred on."""
        terms = zip(self.curvatures, self.slopes, self.points)
        return float(sum(c.value * (x @ x) + slope.value @ x for c, slope, x in terms))

    def violation(self) -> float:
        x, *drifts = (variable.value for variable in self.variables)
        value = self.factor * np.linalg.norm(x) + sum(drift @ drift for drift in drifts)
        return float(value / self.radius - 1)

    def update(self) -> tuple[float, float]:
        """Take the new multiplier. Returns the cone's violation and the Lagrangian's error."""
        (x, *drifts), radius = (variable.value for variable in self.variables), self.radius
        used, self.found = self.multiplier, max(read_dual(self.plane), 0.0)
        moved = self.factor * np.linalg.norm(x - self.points[0]) / radius
        for drift, before in zip(drifts, self.points[1:]):
            moved += np.linalg.norm(drift - before) / math.sqrt(radius)
        self.multiplier = max(self.found, used / _FADE, _LEAST_MULTIPLIER)
        return self.violation(), float(abs(self.found - used) * moved * radius)


class Secant:
    """Finds the multiplier μ of a cone whose plane is left out.

    Where the feasible set is narrow, the planes of the dispersion and the balance are nearly
    parallel, and a first-order solver takes very long over them. Without the first, the QP is
    easy, and that cone's violation is almost linear in 1 / μ².
    """

    def __init__(self) -> None:
        self._slope: float | None = None  # kept from one step to the next
        self.last: tuple[float, float] | None = None

    def next(self, multiplier: float, violation: float) -> float:
        t = multiplier**-2
        if self.last is not None and t != self.last[0]:
            slope = (violation - self.last[1]) / (t - self.last[0])
            self._slope = slope if slope > 0 else self._slope
        self.last = t, violation
        if self._slope is None:
            return multiplier * _FIRST_CHANGE ** math.copysign(1, violation)
        limit = _MOST_CHANGE**2
        return float(np.clip(t - violation / self._slope, t / limit, t * limit)) ** -0.5
