"""What tolerances are relative to: typical points, and the spread of things over those."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from ..._common import EPS, Array
from ..autodiff import unflatten
from ..boundary import Node
from ._arguments import Resolution, typical
from ._gauge import Gauge, Sample
from ._sizes import Sizes


class Scales:
    """For W and then the other variables, with their `Sizes` taken at 0 or at a ``centre``."""

    def __init__(
        self,
        variables: Sequence[Node],
        uniform: Callable[[], Array],
        objective: Node,
        constraints: Sequence[Node],
        centre: Sample | None = None,
    ) -> None:
        self.variables, self.uniform, self.objective = variables, uniform, objective
        self.sizes = Sizes(variables, uniform, objective, constraints, centre)
        self._constraints, self._centre = constraints, centre
        self._gauges: dict[int, Gauge] = {}

    def around(self, centre: Sample) -> Scales:
        return Scales(self.variables, self.uniform, self.objective, self._constraints, centre)

    @cached_property
    def resolution(self) -> Resolution:
        return Resolution(self.objective, self.variables, self.uniform(), self.of_theta)

    @cached_property
    def variation(self) -> float:
        """How much the objective differs between typical points; infinite if that is unknown."""
        values = [self.sizes.tape.value(sample).item() for sample in self.samples]
        return typical(np.diff(list(filter(math.isfinite, values)))) or math.inf

    def of_theta(self) -> Array:
        """The size of each unknown after W."""
        return self.sizes.frame.typical.extents

    def differences(self) -> tuple[Array, float]:
        """For finite differences: a move of order 1 in each direction, and the fraction to take.

        That fraction lies midway, in digits, between 1 and the rounding error of such a move.
        """
        sizes = self.sizes.frame.sizes
        rounding = EPS * (1 + float(np.max(np.abs(self.sizes.theta) / sizes)))
        return sizes * self.sizes.frame.stretched(np.eye(len(sizes))), math.sqrt(rounding)

    @cached_property
    def samples(self) -> list[Sample]:
        """Typical points. They need not be feasible."""
        return self.sizes.samples(self.sizes.frame.typical, self.sizes.theta)

    def gauge(self, constraint: Node) -> Gauge:
        if id(constraint) not in self._gauges:
            W = self.uniform() if self._centre is None else self._centre[0]
            centre = [W, *unflatten(self.sizes.theta, self.variables[1:])]
            gauge = Gauge.over(constraint, self.variables, self.samples, centre)
            self._gauges[id(constraint)] = gauge
        return self._gauges[id(constraint)]

    def excess(self, constraints: Iterable[Node], values: Sample) -> float:
        """The largest violation of some constraints. Values that they do not use may be None."""
        return max((self.gauge(each).excess(values) for each in constraints), default=-np.inf)
