"""DWR's balance measure: the weighted covariances between different features."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...common import Array
from ._balance import Balance, Equalities
from ._design import Design


class Covariance(Balance):
    """One residual for each unordered pair, weighted by how often the printed sum counts it."""

    symmetric = True

    def __init__(
        self, design: Design, mask: Array, fixed_mean: bool, equalities: Equalities
    ) -> None:
        self.count = (mask.astype(float) + mask.T) * np.outer(design.varies, design.varies)
        # The printed term depends on where X is centred, unless the weights average exactly 1.
        self.shift = np.zeros(design.p) if fixed_mean else design.mean / design.scale
        if not fixed_mean:
            matters = design.varies | (design.mean != 0)
            self.count = (mask.astype(float) + mask.T) * np.outer(matters, matters)
        self._shifted = bool(self.shift.any())
        super().__init__(design, design.F, np.nonzero(np.triu(self.count)), equalities)

    @cached_property
    def pair_scale(self) -> Array:
        scale = self.design.scale
        return np.sqrt(self.count[self.j, self.k]) * scale[self.j] * scale[self.k]

    @cached_property
    def _factors(self) -> Array:
        return self.pair_scale / self.unit

    def _means(self, moments: Array) -> tuple[Array, Array]:
        first = moments[self.f_at : self.total_at]
        return first[self.j], first[self.k]

    def residual(self, moments: Array) -> Array:
        a, b = self._means(moments)
        centred = moments[: self.m] - a * b
        if self._shifted:
            c, d, total = self.shift[self.j], self.shift[self.k], moments[self.total_at]
            centred += (1 - total) * (d * a + c * b + total * (c * d))
        return self.pair_scale / self.unit * centred

    def slopes(self, moments: Array) -> Array:
        a, b = self._means(moments)
        slopes = np.zeros((4, self.m))
        slopes[0], slopes[1], slopes[2] = 1.0, -b, -a
        if self._shifted:
            c, d, total = self.shift[self.j], self.shift[self.k], moments[self.total_at]
            slopes[1:3] += (1 - total) * np.array([d, c])
            slopes[3] = (1 - 2 * total) * c * d - a * d - b * c
        return (slopes * self._factors).T

    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        return self._drift_scale, self._drift_scale * self.shift

    @cached_property
    def _drift_scale(self) -> Array:
        # The error is offdiag(Δm Δmᵀ). Each mean is charged for its largest partner.
        scale = self.design.scale
        return np.sqrt(scale * ((self.count > 0) * scale).max(axis=1) / self.unit)

    def nonlinear(self, moments: Array) -> Array:
        return moments[self.f_at : self.total_at + 1]
