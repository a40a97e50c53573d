"""Balance terms whose derivative has a closed form, with one residual for each pair of columns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..._common import Array
from ..moments import FEW_MOMENTS, GramMoments, Products
from ._balance import Balance, Linearisation
from ._base import PROBES, probes, squared_norm
from ._jacobian import Jacobian, KernelPlan
from ._written import WrittenNorm

#: The rows' exact lengths take about this many dense passes over the data.
_DENSE_PASSES = 5


class ClosedForm(Balance):
    """The residuals are held as a matrix, with a row for each z and a column for each f.

    ``scales`` has the size of each in the program's units, were it 1 on standardised data. It is 0
    for a pair that is not balanced.
    """

    moment_map: GramMoments

    def __init__(self, written: WrittenNorm, products: Products, scales: Array) -> None:
        pairs = scales > 0
        pairs[0, 0] |= not pairs.any()  # a step needs one residual, even if that is always 0
        super().__init__(written, GramMoments(products, pairs))
        self.products, self.design, self.pairs = products, products.f, pairs
        self.residuals, self.drifts, self.factor = self.moment_map.m, len(pairs), scales
        uniform = self.as_matrix(self.at_uniform)
        # Sampling noise sets the size for data that happen to be balanced already.
        noise = float(np.vdot(scales, scales)) / max(self.counts.total, self.counts.n)
        self.natural_size = max(float(np.vdot(uniform, uniform)), noise) ** 0.5 or 1.0
        self.factor = scales / self.natural_size
        self._last: tuple[Array | None, Array, Jacobian | None] = None, uniform, None

    @abstractmethod
    def as_matrix(self, moments: Array) -> Array:
        """The residuals on standardised data, times ``factor``."""

    @abstractmethod
    def derivative(self, moments: Array, residual: Array) -> Jacobian: ...

    @abstractmethod
    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        """The drift's coefficients on mean(w z) and on mean(w), with one entry for each z."""

    @abstractmethod
    def factors(self) -> tuple[Array, Array]:
        """Vectors whose outer product is ``factor²`` for most pairs, made symmetric if z is f."""

    def matrix_at(self, moments: Array) -> Array:
        """`as_matrix`, which is kept for the last moments that were asked about."""
        if moments is not self._last[0]:
            self._last = moments, self.as_matrix(moments), None
        return self._last[1]

    def derivative_at(self, moments: Array) -> Jacobian:
        residual = self.matrix_at(moments)
        derivative = self._last[2] or self.derivative(moments, residual)
        self._last = moments, residual, derivative
        return derivative

    def residual(self, moments: Array) -> Array:
        return self.natural_size * self.matrix_at(moments)[self.pairs]

    def value(self, moments: Array) -> float:
        return self.natural_size**2 * squared_norm(self.matrix_at(moments).ravel(), self.order)

    def gradient(self, moments: Array) -> Array:
        matrix = self.derivative_at(moments).adjoint(self.matrix_at(moments))
        matrix *= 2 * self.natural_size * self.per_weight
        return self.products.forms(matrix)

    def curvatures(self, moments: Array) -> Iterator[Array]:
        yield 2 * self.per_weight**2 * self.lengths(self.derivative_at(moments))

    def lengths(self, derivative: Jacobian) -> Array:
        """For each row, n² times the sum of the residuals' squared derivatives in its weight."""
        if PROBES * self.products.cost > self.pairs.size * _DENSE_PASSES:
            return derivative.lengths(self.products)
        total = np.zeros(self.design.n)
        for probe in probes(self.pairs.size):  # on very sparse data, this is far quicker
            total += self.products.forms(derivative.adjoint(probe.reshape(self.pairs.shape))) ** 2
        return total

    @cached_property
    def plan(self) -> KernelPlan:
        return KernelPlan.of(self.factor**2, *self.factors(), self.moment_map.symmetric)

    @cached_property
    def _columns(self) -> Array:
        """The four moments that each row of a linearisation depends on."""
        at, m, count = self.moment_map, self.residuals, len(self.pairs)
        j, k = at.indices
        columns = np.full((m + count, 4), at.total_at, dtype=np.int32)
        columns[:m, :3] = np.column_stack([np.arange(m), at.z_at + j, at.f_at + k])
        columns[m:, 1] = at.z_at + np.arange(count)
        return columns

    def _jacobian(self, coefficients: Array) -> Any:
        """From four coefficients for each of the first rows of a linearisation."""
        count, size = len(coefficients), self.moment_map.size
        columns = self._columns[:count]
        if size <= FEW_MOMENTS:
            cells = (columns + size * np.arange(count)[:, None]).ravel()
            return np.bincount(cells, coefficients.ravel(), count * size).reshape(count, size)
        structure = columns.flatten(), np.arange(0, 4 * count + 1, 4, dtype=np.int32)
        return sparse.csr_array((coefficients.ravel(), *structure), shape=(count, size))

    @property
    def pattern(self) -> Any:
        pattern = sparse.csr_array(self._jacobian(np.ones(self._columns.shape)))
        pattern.sum_duplicates()
        return pattern

    def in_moments(self, moments: Array) -> Any:
        return self._jacobian(self.derivative_at(moments).slopes(*self.moment_map.indices))

    def linearise(
        self, moments: Array, w: Array, proximal: float = 1.0, direction: Array | None = None
    ) -> Linearisation:
        residual, m = self.matrix_at(moments), self.residuals
        coefficients = np.zeros(self._columns.shape)
        coefficients[:m] = self.derivative_at(moments).slopes(*self.moment_map.indices)
        along = residual if direction is None else self.moment_map.as_square(direction)
        coefficients[m:, 1], coefficients[m:, 3] = self.drift_slopes(moments, w, along)
        coefficients[m:] *= np.sqrt(proximal)
        offset = -np.einsum("ij,ij->i", coefficients, moments[self._columns])
        offset[:m] += residual[self.pairs]
        return Linearisation(self._jacobian(coefficients), offset, coefficients)
