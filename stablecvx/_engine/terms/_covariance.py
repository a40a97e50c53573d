"""DWR's balance measure: the weighted covariances between features."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ..._common import Array
from ..moments import Products
from ._closed_form import ClosedForm
from ._jacobian import Jacobian
from ._written import WrittenNorm


class Covariance(ClosedForm):
    """``mean(w x_j x_k) − mean(w x_j) mean(w x_k)`` times ``multiples[j, k]``, for j <= k."""

    def __init__(
        self, written: WrittenNorm, products: Products, multiples: Array, fixed_total: bool
    ) -> None:
        design = products.f
        # The formula depends on where X is centred, unless the weights average exactly 1.
        self._shift = np.zeros(design.p) if fixed_total else design.mean / design.scale
        self._shifted = bool(self._shift.any())
        sizes = design.scale * (design.varies | (self._shift != 0))
        super().__init__(written, products, multiples * np.outer(sizes, sizes))
        self.divides = False  # under a fixed total, the expression may divide by that

    def as_matrix(self, moments: Array) -> Array:
        means, total = moments[self.residuals : -1], moments[-1]
        centred = self.moment_map.as_square(moments[: self.residuals])
        centred -= means[:, None] * means
        if self._shifted:
            mixed = np.outer(means + total / 2 * self._shift, self._shift)
            centred += (1 - total) * (mixed + mixed.T)
        centred *= self.factor
        return centred

    def derivative(self, moments: Array, residual: Array) -> Jacobian:
        first, total = moments[self.residuals : -1], moments[-1]
        centre, means = first - (1 - total) * self._shift, first + total * self._shift
        ones = np.ones(len(first))
        return Jacobian(self.factor, ones, centre, centre, ones, 0 * ones, means[:, None] * means)

    def factors(self) -> tuple[Array, Array]:
        (j, k), variances = self.moment_map.indices, self.design.scale**2
        usual = np.median(self.factor[j, k] ** 2 / (2 * variances[j] * variances[k]))
        sizes = np.sqrt(usual) * variances * (self.pairs.any(axis=0) | self.pairs.any(axis=1))
        return sizes, sizes

    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        return self._drift_scale, self._drift_scale * self._shift

    @cached_property
    def _drift_scale(self) -> Array:
        # The error of pair (j, k) is factor[j, k] times the product of the two means' changes. If
        # each mean is charged for its largest factor, the squared drift is a bound on the errors.
        return np.sqrt((self.factor + self.factor.T).max(axis=1) / np.sqrt(2))

    def nonlinear(self, moments: Array) -> Array:
        return moments[self.residuals :]
