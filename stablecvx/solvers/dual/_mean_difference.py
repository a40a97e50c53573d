"""CRLR's balance measure: differences in weighted means between treated and control rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ...common import Array
from ._balance import Balance, Equalities
from ._design import Design

_BLOCK_ENTRIES = 2**17  # a block and its temporaries stay in cache
#: The drift's scale is kept until its direction or a group's weight changes by this fraction.
_SIMILAR = 0.05
_FLOAT_ENTRIES = 2_000_000  # larger indicator matrices are kept as bytes


class MeanDifference(Balance):
    """One residual for each treatment j and other feature k."""

    symmetric = False

    def __init__(self, design: Design, groups: Array, mask: Array, equalities: Equalities) -> None:
        n, p = groups.shape
        Z = np.ones((p + 1, n), dtype=float if groups.size < _FLOAT_ENTRIES else bool)
        Z[:p] = groups.T
        pairs = mask & design.varies
        self.treatments = np.flatnonzero(mask.any(axis=1))
        self.reset()
        super().__init__(design, Z, np.nonzero(pairs), equalities)

    def reset(self) -> None:
        self._last_drift: tuple[Any, Any, Any] = None, None, None

    @cached_property
    def pair_scale(self) -> Array:
        return self.design.scale[self.k]

    def _groups(self, moments: Any) -> tuple[Any, ...]:
        """For each pair: both groups' mean weight, then both groups' mean of feature k."""
        weight = moments[self.z_at + self.j]
        rest = moments[self.total_at] - weight
        inside = moments[: self.m]
        return weight, rest, inside / weight, (moments[self.f_at + self.k] - inside) / rest

    def residual(self, moments: Array) -> Array:
        _, _, inside, outside = self._groups(moments)
        return self.pair_scale / self.unit * (inside - outside)

    def slopes(self, moments: Array) -> Array:
        weight, rest, inside, outside = self._groups(moments)
        slopes = np.empty((self.m, 4))
        slopes[:, 0] = 1 / weight + 1 / rest
        slopes[:, 3] = outside / rest
        slopes[:, 1] = -inside / weight - slopes[:, 3]
        slopes[:, 2] = -1 / rest
        return slopes * (self.pair_scale / self.unit)[:, None]

    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        # The remainder of a group's mean is (its linear change) x (the group's relative change in
        # weight). Along `direction` the first factor is of the order of the group's own spread,
        # so a group that cannot move its mean, such as a single row, is not slowed down.
        length = np.linalg.norm(direction)
        along = direction / length if length > 0 else np.full(self.m, self.m**-0.5)
        weight, total = moments[self.z_at : self.f_at], moments[self.total_at]
        sizes, (last_along, last_sizes, slope) = self.denominators(moments), self._last_drift
        if (
            slope is None
            or along @ last_along < 1 - _SIMILAR
            or np.any(abs(sizes / last_sizes - 1) > _SIMILAR)
        ):
            slope = np.sqrt(self._group_curvatures(along, w, weight, total) / 2)
            self._last_drift = along, sizes, slope
        return slope, -slope * weight / total

    def _group_curvatures(self, along: Array, w: Array, weight: Array, total: float) -> Array:
        design, p = self.design, len(self.Z) - 1
        matrix = np.zeros((p, design.p + 1))
        matrix[self.j, self.k] = along * self.pair_scale / self.unit

        def sums(rows: slice) -> Array:
            projected, weights = matrix @ design.F[:, rows], w[rows]
            inside = projected * self.Z[:p, rows]
            powers = (self.Z[:p, rows], inside, inside * projected, projected, projected**2)
            return np.array([power @ weights for power in powers])

        mass, first, second, all_first, all_second = design.total(sums)
        used = self.treatments
        curvature = np.zeros(p)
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

    def groups(self, w: Array) -> Iterator[Array]:
        count = max(1, _BLOCK_ENTRIES // len(w))
        for start in range(0, len(self.treatments), count):
            inside = self.Z[self.treatments[start : start + count]] * w
            yield inside
            yield w - inside
