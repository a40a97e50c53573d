"""What tolerances are relative to: typical points, and the spread of things over those."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ..._common import EPS, Array
from ..boundary import Node
from ._arguments import Resolution, typical
from ._gauge import Gauge, Sample
from ._sizes import Sizes


class Scales:
    """What follows from the `Sizes` of the variables, of which W is the first."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.variables, self.uniform = sizes.variables, sizes.uniform
        self.objective = sizes.objective
        self._gauges: dict[int, Gauge] = {}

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
            gauge = Gauge.over(constraint, self.variables, self.samples, self.sizes.centre())
            self._gauges[id(constraint)] = gauge
        return self._gauges[id(constraint)]

    def excess(self, constraints: Iterable[Node], values: Sample) -> float:
        """The largest violation of some constraints. Values that they do not use may be None."""
        return max((self.gauge(each).excess(values) for each in constraints), default=-np.inf)
