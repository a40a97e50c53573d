"""DGBR's balance measure: CRLR's, but each treatment has features of its own."""

from __future__ import annotations

import copy
from typing import Self

import numpy as np

from ...common import Array
from ._balance import Equalities
from ._design import Design
from ._mean_difference import MeanDifference


class CodeDifference(MeanDifference):
    """``codes`` has shape (treatments, h, n). The pairs are few, so their moments are stored."""

    stored = True

    def __init__(self, codes: Array, treated: Array, equalities: Equalities) -> None:
        count, h, n = codes.shape
        self._lifted: Array | None = None
        own = np.repeat(np.eye(count, dtype=bool), h, axis=1)
        super().__init__(Design(codes.reshape(count * h, n).T), treated.T, own, equalities)

    @property
    def lifted(self) -> Array:
        if self._lifted is None:
            self._lifted = super().lift(slice(None))
        return self._lifted

    def stretched(self, factors: Array) -> Self:
        """The same moments, as a function of ``factors * w``."""
        other = copy.copy(self)
        other._lifted = self.lifted / factors
        return other

    def moments(self, w: Array) -> Array:
        return self.lifted @ w / len(w)

    def lift(self, rows: slice | Array) -> Array:
        return self.lifted[:, rows]

    def linear_rows(self) -> Array:
        return self.lifted[self.total_at :]

    def pull_back(self, coefficients: Array, multipliers: Array) -> Array:
        return self._on_moments(coefficients, multipliers) @ self.lifted

    def curvature(self, slopes: Array) -> Array:
        return 2 * np.square(self.sparse(slopes) @ self.lifted).sum(axis=0) / self.design.n
