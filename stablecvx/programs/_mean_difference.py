"""CRLR's balance measure: differences in weighted means between treated and control rows."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ._balance import Balance
from ._design import Array, Design

_FLOAT_ENTRIES = 2_000_000  # larger indicator matrices are kept as bytes


class MeanDifference(Balance):
    """One residual for each treatment j and other feature k."""

    FLOOR = 0.01

    def __init__(
        self, design: Design, treated: Array, mask: Array, equalities: Array | None = None
    ) -> None:
        n, p = treated.shape
        counts = treated.sum(axis=0)
        # Swapping the groups only flips a sign. Summing over the smaller one avoids cancellation.
        left = np.ones((p + 1, n), dtype=float if treated.size < _FLOAT_ENTRIES else bool)
        left[:p] = (treated ^ (counts > n / 2)).T
        pairs = mask & np.outer((counts > 0) & (counts < n), design.varies)
        self.treatments = np.flatnonzero(pairs.any(axis=1))
        super().__init__(design, left, np.nonzero(pairs), equalities)

    @cached_property
    def pair_scale(self) -> Array:
        return self.design.scale[self.k]

    def _groups(self, moments: Any) -> tuple[Any, ...]:
        """For each pair: both groups' mean weight, then both groups' mean of feature k."""
        share = moments[self.z_at + self.j]
        rest = moments[self.total_at] - share
        inside = moments[: self.m]
        return share, rest, inside / share, (moments[self.f_at + self.k] - inside) / rest

    def residual(self, moments: Array) -> Array:
        _, _, inside, outside = self._groups(moments)
        return self.pair_scale / self.unit * (inside - outside)

    def residual_expression(self, moments: Any) -> Any:
        _, _, inside, outside = self._groups(moments)
        return cp.multiply(self.pair_scale / self.unit, inside - outside)

    def slopes(self, moments: Array) -> Array:
        share, rest, inside, outside = self._groups(moments)
        slopes = np.empty((self.m, 4))
        slopes[:, 0] = 1 / share + 1 / rest
        slopes[:, 3] = outside / rest
        slopes[:, 1] = -inside / share - slopes[:, 3]
        slopes[:, 2] = -1 / rest
        return slopes * (self.pair_scale / self.unit)[:, None]

    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        # The remainder of a group's mean is (its linear change) x (the group's relative change in
        # weight). Along `direction` the first factor is of the order of the group's own spread,
        # so a group that cannot move its mean, such as a single row, is not slowed down.
        design, p = self.design, self.design.p
        length = np.linalg.norm(direction)
        along = direction / length if length > 0 else np.full(self.m, self.m**-0.5)
        matrix = np.zeros((p, p + 1))
        matrix[self.j, self.k] = along * self.pair_scale / self.unit

        def sums(rows: slice) -> Array:
            projected, weights = matrix @ design.F[:, rows], w[rows]
            inside = projected * self.left[:p, rows]
            powers = (self.left[:p, rows], inside, inside * projected, projected, projected**2)
            return np.array([power @ weights for power in powers])

        mass, first, second, all_first, all_second = design.total(sums)
        share, total = moments[self.z_at : self.f_at], moments[self.total_at]
        used = self.treatments
        curvature = np.zeros(p)
        for size, one, two, part in (
            (mass, first, second, share),
            (w.sum() - mass, all_first - first, all_second - second, total - share),
        ):
            variance = two[used] / size[used] - (one[used] / size[used]) ** 2
            curvature[used] += np.sqrt(np.maximum(variance, 0)) / part[used] ** 2
        slope = np.sqrt(curvature / 2)
        return slope, -slope * share / total

    def nonlinear(self, moments: Array) -> Array:
        return moments

    def near(self, moments: Array, other: Array) -> bool:
        ratio = np.concatenate(self._groups(other)[:2]) / np.concatenate(self._groups(moments)[:2])
        return bool(np.all((ratio > 0.5) & (ratio < 2)))

    def guards(self, w: Array) -> tuple[Array, Array]:
        """The heaviest row of each group keeps ``FLOOR``: an empty group has no mean.

        A row that carries over a tenth of its group may also at most halve in one step.
        """
        if not self.m:
            return super().guards(w)
        chunk = max(1, 2**17 // len(w))
        heaviest, mass = [], []
        for start in range(0, len(self.treatments), chunk):
            inside = self.left[self.treatments[start : start + chunk]] * w
            for group in (inside, w - inside):
                heaviest.append(group.argmax(axis=1))
                mass.append(group.sum(axis=1))
        rows = np.concatenate(heaviest)
        dominant = rows[w[rows] > 0.1 * np.concatenate(mass)]
        minima = np.full(len(w), self.FLOOR)
        minima[dominant] = np.maximum(w[dominant] / 2, self.FLOOR)
        rows = np.unique(rows)
        return rows, minima[rows]
