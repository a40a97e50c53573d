"""DWR's balance measure: the weighted covariances between different features."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...common import Array
from ...steps import Counts
from ._balance import Balance, Equalities
from ._jacobian import Jacobian
from ._products import Products


class Covariance(Balance):
    """One residual for each unordered pair, weighted by how often the printed sum counts it."""

    def __init__(
        self,
        products: Products,
        mask: Array,
        fixed_mean: bool,
        equalities: Equalities,
        counts: Counts,
    ) -> None:
        design = products.f
        # The printed term depends on where X is centred, unless the weights average exactly 1.
        self.shift = np.zeros(design.p) if fixed_mean else design.mean / design.scale
        self._shifted = bool(self.shift.any())
        sizes = design.scale * (design.varies | (self.shift != 0))
        scales = np.sqrt(np.triu(mask.astype(float) + mask.T)) * np.outer(sizes, sizes)
        super().__init__(products, scales, equalities, counts)

    def residual(self, moments: Array) -> Array:
        first, total = moments[self.f_at : self.total_at], moments[self.total_at]
        centred = self.square(moments[: self.m])
        centred -= first[:, None] * first
        if self._shifted:
            mixed = np.outer(first + total / 2 * self.shift, self.shift)
            centred += (1 - total) * (mixed + mixed.T)
        centred *= self.factor
        return centred

    def derivative(self, moments: Array, residual: Array) -> Jacobian:
        first, total = moments[self.f_at : self.total_at], moments[self.total_at]
        centre, means = first - (1 - total) * self.shift, first + total * self.shift
        ones = np.ones(len(first))
        return Jacobian(self.factor, ones, centre, centre, ones, 0 * ones, means[:, None] * means)

    def factors(self) -> tuple[Array, Array]:
        used = self.pairs.any(axis=0) | self.pairs.any(axis=1)
        return (sizes := used * self.design.scale**2 / self.unit), sizes

    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        return self._drift_scale, self._drift_scale * self.shift

    @cached_property
    def _drift_scale(self) -> Array:
        # The error is offdiag(Δm Δmᵀ). Each mean is charged for its largest partner.
        scale = self.design.scale
        return np.sqrt(scale * ((self.pairs | self.pairs.T) * scale).max(axis=1) / self.unit)

    def nonlinear(self, moments: Array) -> Array:
        return moments[self.f_at : self.total_at + 1]
