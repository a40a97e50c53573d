"""CRLR's balance measure: differences in weighted means between treated and control rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...common import Array
from ...steps import Counts
from ._balance import Balance, Equalities
from ._jacobian import Jacobian
from ._products import Products

#: The drift's scale is kept until its direction or a group's weight changes by this fraction.
_SIMILAR = 0.05
#: The search for each group's heaviest row starts among this many of the heaviest.
_FIRST_ROWS = 32


class MeanDifference(Balance):
    """One residual for each treatment j and other feature k. z marks each treatment's group."""

    def __init__(
        self, products: Products, mask: Array, equalities: Equalities, counts: Counts
    ) -> None:
        self._used = mask.any(axis=1)
        self.treatments = np.flatnonzero(self._used)
        self.reset()
        design = products.f
        super().__init__(products, mask * (design.scale * design.varies), equalities, counts)

    def reset(self) -> None:
        self._last_drift: tuple[Any, Any, Any] = None, None, None

    def _weights(self, moments: Array) -> tuple[Array, Array, float]:
        """The mean weight inside each group, outside it, and in all."""
        total = moments[self.total_at]
        inside = np.where(self._used, moments[self.z_at : self.f_at], total / 2)
        return inside, total - inside, total

    def residual(self, moments: Array) -> Array:
        # The difference of the two means is the covariance of z and f, over the variance of z.
        inside, outside, total = self._weights(moments)
        residual = self.square(moments[: self.m])
        residual -= (inside / total)[:, None] * moments[self.f_at : self.total_at]
        residual *= (total / (inside * outside))[:, None]
        residual *= self.factor
        return residual

    def derivative(self, moments: Array, residual: Array) -> Jacobian:
        inside, outside, total = self._weights(moments)
        means, h0 = moments[self.f_at : self.total_at] / total, inside / (outside * total)
        differences = np.divide(residual, self.factor, np.zeros(residual.shape), where=self.pairs)
        slope, h1 = total / (inside * outside), outside / (inside * total) - h0
        return Jacobian(self.factor, slope, inside / total, means, h0, h1, differences)

    def factors(self) -> tuple[Array, Array]:
        return self._used.astype(float), self.factor.max(axis=0) ** 2

    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        # The remainder of a group's mean is (its linear change) x (the group's relative change in
        # weight). Along `direction` the first factor is of the order of the group's own spread,
        # so a group that cannot move its mean, such as a single row, is not slowed down.
        length = np.linalg.norm(direction)
        along = direction / length if length > 0 else self.pairs * self.m**-0.5
        weight, total = moments[self.z_at : self.f_at], moments[self.total_at]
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
        matrix, used = along * self.factor, self.treatments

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
            variance = two[used] / size[used] - (one[used] / size[used]) ** 2
            curvature[used] += np.sqrt(np.maximum(variance, 0)) / part[used] ** 2
        return curvature

    def nonlinear(self, moments: Array) -> Array:
        return moments

    def denominators(self, moments: Array) -> Array:
        inside = moments[self.z_at + self.treatments]
        return np.concatenate([inside, moments[self.total_at] - inside])

    def groups(self, w: Array) -> tuple[Array, Array]:
        design, used = self.products.z, self.treatments
        heaviest, count = np.full(2 * len(used), -1), _FIRST_ROWS
        while (heaviest < 0).any():
            least = np.partition(w, -count)[-count] if count < len(w) else -np.inf
            rows = np.flatnonzero(w >= least)
            rows = rows[np.argsort(-w[rows], kind="stable")]
            for start in range(0, len(rows), design.block_rows):
                part = rows[start : start + design.block_rows]
                inside = design.block(part)[used] > 0.5
                members = np.concatenate([inside, ~inside])
                found = (heaviest < 0) & members.any(axis=1)
                heaviest[found] = part[members[found].argmax(axis=1)]
                if (heaviest >= 0).all():
                    break
            count *= _FIRST_ROWS
        sums = design.sums(w)
        return heaviest, np.concatenate([sums[used], sums[-1] - sums[used]])
