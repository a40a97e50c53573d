"""DGBR's balance measure: CRLR's, but each treatment has features of its own."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...common import Array
from ...steps import Counts
from ._balance import Equalities
from ._design import Design
from ._jacobian import Jacobian
from ._mean_difference import MeanDifference
from ._passes import products_of


class CodeDifference(MeanDifference):
    """``codes`` has shape (treatments, h, n). The pairs are few, so their moments are stored."""

    stored = True

    def __init__(
        self, codes: Array, treated: Array, equalities: Equalities, counts: Counts
    ) -> None:
        count, h, n = codes.shape
        own = np.repeat(np.eye(count, dtype=bool), h, axis=1)
        designs = Design(treated.T, standardise=False), Design(codes.reshape(count * h, n).T)
        super().__init__(products_of(*designs), own, equalities, counts)

    @cached_property
    def _lifted(self) -> Array:
        return super().lift(slice(None))

    def moments(self, w: Array) -> Array:
        return self._lifted @ w / len(w)

    def lift(self, rows: slice | Array) -> Array:
        return self._lifted[:, rows]

    def pull_back(self, multipliers: Array) -> Array:
        return multipliers @ self._lifted

    def forms(self, matrix: Array) -> Array:
        on_moments = np.concatenate([matrix[:-1, :-1][self.pairs], matrix[:-1, -1], matrix[-1]])
        return on_moments @ self._lifted[: self.total_at + 1]

    def lengths(self, derivative: Jacobian) -> Array:
        return np.square(self.matrix(derivative.slopes(*self.indices)) @ self._lifted).sum(axis=0)
