"""How many rows each weight stands for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
        """The counts, scaled to average 1."""
        return 1.0 if self.values is None else self.values * (self.n / self.total)

    @cached_property
    def most_dispersion(self) -> float:
        """That of all the weight on one row, relative to uniform weights."""
        return self.n / float(np.min(self.mass))

    def uniform(self, mean: float = 1.0) -> Array:
        return np.full(self.n, mean * self.mass)

    def times(self, vector: Any) -> Any:
        return vector if self.values is None else vector * self.mass

    def over(self, vector: Any) -> Any:
        return vector if self.values is None else vector / self.mass

    def at(self, rows: Array) -> Array:
        """The masses of some rows."""
        return np.ones(len(rows)) if self.values is None else self.mass[rows]
