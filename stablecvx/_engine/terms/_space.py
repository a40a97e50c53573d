"""The weights in standard form: their unit, and how many rows each stands for.

The user's weights W may average 1, as DWR's do, or 1 / n, as CRLR's do. The engine works with
``w = W / unit``, which always averages 1. A capital W is always the user's.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array


@dataclass(frozen=True, eq=False)
class Counts:
    """Weight i is shared equally by ``values[i]`` copies of its row, or by one if that is None.

    Uniform weights are then in proportion to the counts, and so are all measures of distance.
    """

    n: int
    values: Array | None = None

    @cached_property
    def total(self) -> float:
        return self.n if self.values is None else float(self.values.sum())

    @cached_property
    def mass(self) -> Any:
        """Each weight's count, scaled to average 1. These are also the uniform weights."""
        return 1.0 if self.values is None else self.values * (self.n / self.total)

    @cached_property
    def most_dispersion(self) -> float:
        """The dispersion with all the weight on one row, relative to that of uniform weights."""
        return self.n / float(np.min(self.mass))

    def uniform(self) -> Array:
        return np.full(self.n, self.mass)

    def times(self, vector: Any) -> Any:
        """``vector * mass``, without a copy where each mass is 1."""
        return vector if self.values is None else vector * self.mass

    def over(self, vector: Any) -> Any:
        """``vector / mass``, likewise."""
        return vector if self.values is None else vector / self.mass

    def at(self, rows: Array) -> Array:
        """The masses of some rows."""
        return np.ones(len(rows)) if self.values is None else self.mass[rows]


@dataclass(frozen=True, eq=False)
class Extras:
    """The last ``count`` entries of W stand for other variables, which move with the weights.

    Each entry in ``signed`` may have either sign, so one of the very last is taken away from it.
    """

    count: int
    signed: Array

    def netted(self, w: Array) -> Array:
        """With one of each such pair at 0. Two large parts would inflate the objective's scale."""
        w, negatives = w.copy(), slice(len(w) - len(self.signed), None)
        common = np.minimum(w[self.signed], w[negatives])
        w[self.signed] -= common
        w[negatives] -= common
        return w


@dataclass(frozen=True, eq=False)
class WeightSpace:
    """``unit`` is the mean of the user's variable W when the weights are uniform."""

    W: cp.Variable
    unit: float
    counts: Counts
    extras: Extras | None = None

    def to_user(self, w: Array) -> Array:
        return w if self.unit == 1 else self.unit * w

    def from_user(self, W: Array) -> Array:
        w = W if self.unit == 1 else W / self.unit
        return self.extras.netted(w) if self.extras else w

    def slopes_from_user(self, slopes: Array) -> Array:
        """Derivatives in w, which by the chain rule are ``unit`` times those in W."""
        return self.to_user(slopes)

    def uniform_for_user(self) -> Array:
        return self.to_user(self.counts.uniform())

    @property
    def total(self) -> float:
        """The sum of uniform weights, in the user's units."""
        return self.unit * self.counts.n
