"""CRLR's balance measure: differences in weighted means between treated and control rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._common import Array
from ..moments import Products
from ._closed_form import ClosedForm
from ._jacobian import Jacobian
from ._written import WrittenNorm

#: The drift's scale is kept until its direction or a group's weight changes by this fraction.
_SIMILAR = 0.05
#: The search for each group's heaviest row starts among this many of the heaviest.
_FIRST_ROWS = 32


class MeanDifference(ClosedForm):
    """``multiples[j, k]`` times the mean of f_k in the group that z_j marks, less outside it."""

    def __init__(self, written: WrittenNorm, products: Products, multiples: Array) -> None:
        self._last_drift: tuple[Any, Any, Any] = None, None, None
        super().__init__(written, products, multiples * (products.f.scale * products.f.varies))

    def reset(self) -> None:
        self._last_drift = None, None, None

    def _weights(self, moments: Array) -> tuple[Array, Array, float]:
        """The mean weight inside each group, outside it, and in all."""
        inside, total = moments[self.residuals : self.moment_map.f_at], moments[-1]
        return inside, total - inside, total

    def as_matrix(self, moments: Array) -> Array:
        # The difference of the two means is the covariance of z and f, over the variance of z.
        inside, outside, total = self._weights(moments)
        residual = self.moment_map.as_square(moments[: self.residuals])
        residual -= (inside / total)[:, None] * moments[self.moment_map.f_at : -1]
        residual *= (total / (inside * outside))[:, None]
        residual *= self.factor
        return residual

    def derivative(self, moments: Array, residual: Array) -> Jacobian:
        inside, outside, total = self._weights(moments)
        means, h0 = moments[self.moment_map.f_at : -1] / total, inside / (outside * total)
        differences = np.divide(residual, self.factor, 0 * residual, where=self.factor > 0)
        slope, h1 = total / (inside * outside), outside / (inside * total) - h0
        return Jacobian(self.factor, slope, inside / total, means, h0, h1, differences)

    def factors(self) -> tuple[Array, Array]:
        return np.where(self.pairs.any(axis=1), 1.0, 0.0), self.factor.max(axis=0) ** 2

    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        # The remainder of a group's mean is (its linear change) x (the group's relative change in
        # weight). Along `direction` the first factor is of the order of the group's own spread,
        # so a group that cannot move its mean, such as a single row, is not slowed down.
        length = np.linalg.norm(direction)
        along = direction / length if length > 0 else self.pairs * self.residuals**-0.5
        weight, _, total = self._weights(moments)
        sizes, (last_along, last_sizes, slope) = self.denominators(moments), self._last_drift
        if (
            slope is None
            or np.vdot(along, last_along) < 1 - _SIMILAR
            or np.any(abs(sizes / last_sizes - 1) > _SIMILAR)
        ):
            slope = np.sqrt(self._group_curvatures(along, w, weight, total) / 2)
            self._last_drift = along, sizes, slope
        return slope, -slope * weight / total

    def _group_curvatures(self, along: Array, w: Array, weight: Array, total: float) -> Array:
        matrix = along * self.factor

        def sums(rows: slice) -> Array:
            z, f = (block[:-1] for block in self.products.rough_blocks(rows))
            projected, weights = matrix.astype(f.dtype) @ f, w[rows].astype(f.dtype)
            inside = projected * z
            powers = (z, inside, inside * projected, projected, projected**2)
            return np.array([power @ weights for power in powers], dtype=float)

        mass, first, second, all_first, all_second = self.design.total(sums)
        curvature = np.zeros(len(matrix))
        for size, one, two, part in (
            (mass, first, second, weight),
            (w.sum() - mass, all_first - first, all_second - second, total - weight),
        ):
            variance = two / size - (one / size) ** 2
            curvature += np.sqrt(np.maximum(variance, 0)) / part**2
        return curvature

    def nonlinear(self, moments: Array) -> Array:
        return moments

    def denominators(self, moments: Array) -> Array:
        return np.concatenate(self._weights(moments)[:2])

    def groups(self, w: Array) -> tuple[Array, Array]:
        design = self.products.z
        heaviest, count = np.full(2 * design.p, -1), _FIRST_ROWS
        while (heaviest < 0).any():
            least = np.partition(w, -count)[-count] if count < len(w) else -np.inf
            rows = np.flatnonzero(w >= least)
            rows = rows[np.argsort(-w[rows], kind="stable")]
            for start in range(0, len(rows), design.block_rows):
                part = rows[start : start + design.block_rows]
                inside = design.block(part)[:-1] > 0.5
                members = np.concatenate([inside, ~inside])
                found = (heaviest < 0) & members.any(axis=1)
                heaviest[found] = part[members[found].argmax(axis=1)]
                if (heaviest >= 0).all():
                    break
            count *= _FIRST_ROWS
        sums = design.sums(w)
        return heaviest, np.concatenate([sums[:-1], sums[-1] - sums[:-1]])
