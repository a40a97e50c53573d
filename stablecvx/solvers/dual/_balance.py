"""What the balance measures share: all are functions of a few weighted moments.

With f a row's standardised features, and z those again for DWR or the groups that it is in for
CRLR, the moment vector is

    mean(w z_j f_k) for each balanced pair,  mean(w z),  mean(w f),  mean(w),  mean(w e)

where e holds the rows of any linear equalities. It is linear in w, and one pass over the data
computes it, so no pairs-by-rows matrix is needed.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ...common import Array
from ...steps import Counts
from ._jacobian import Jacobian, KernelPlan
from ._passes import products_of
from ._products import Products

#: Rows e, and the values that ``mean(w * e)`` must take.
Equalities = tuple[Array, Array]

#: Up to this many moments, a dense matrix is the quicker way to apply a linearisation.
FEW_MOMENTS = 130
#: The rows' lengths take about the first number of dense passes, or are estimated from the second.
_DENSE_PASSES, _PROBES = 5, 16


@dataclass(frozen=True)
class Linearisation:
    """``jacobian @ moments(w) + offset``, stacking four blocks.

    They are the linearised *residual*; the *drift* of the non-linear directions, scaled so that
    its squared norm covers the linearisation's error; mean(w) - 1; and the equalities.
    """

    balance: Balance
    derivative: Jacobian
    coefficients: Array  # four for each row, on the moments named in balance.columns
    offset: Array

    @cached_property
    def jacobian(self) -> Array | sparse.csr_array:
        return self.balance.matrix(self.coefficients)

    @cached_property
    def _transposed(self) -> Array | sparse.csc_array:
        return self.jacobian.T

    def at(self, moments: Array) -> Array:
        return self.jacobian @ moments + self.offset

    def pull_back(self, multipliers: Array) -> Array:
        """n times the gradient in w of ``multipliers @ rows``."""
        return self.balance.pull_back(self._transposed @ multipliers)


class Balance(ABC):
    """Residuals whose sum of squares, times ``unit**2``, is a printed balance term.

    They are held as a matrix, with a row for each z and a column for each f. ``scales`` has the
    size of each in printed units, were it 1 on standardised data, and 0 if it is not balanced.
    """

    #: Whether the rows' moments are stored, and are not a product of z and f.
    stored = False

    def __init__(
        self, products: Products, scales: Array, equalities: Equalities, counts: Counts
    ) -> None:
        self.products, self.design, self.n = products, products.f, products.f.n
        #: Whether z is f, so that the moments of the pairs form a symmetric matrix.
        self.symmetric = products.z is products.f
        self.equalities, self.targets = equalities
        self.pairs, self.factor = scales > 0, scales
        self.m, p = int(np.count_nonzero(self.pairs)), len(scales)
        self.z_at, self.f_at = self.m, self.m if self.symmetric else self.m + p
        self.total_at = self.f_at + self.design.p
        self.size = self.total_at + 1 + len(self.equalities)
        self.residuals, self.drifts = slice(0, self.m), slice(self.m, self.m + p)
        self.mean_row = self.m + p
        printed = self.residual(self.moments(counts.uniform()))
        # Sampling noise sets the unit for data that happen to be balanced already.
        noise = np.vdot(scales, scales) / max(counts.total, self.n)
        self.unit = float(np.sqrt(max(np.vdot(printed, printed), noise))) or 1.0
        self.factor = scales / self.unit
        self._last: tuple[Array | None, Array, Jacobian | None] = None, printed, None

    @cached_property
    def indices(self) -> tuple[Array, ...]:
        """j and k of each balanced pair."""
        return np.nonzero(self.pairs)

    @cached_property
    def columns(self) -> Array:
        """The four moments that each row of a linearisation depends on."""
        (j, k), m, p, extra = self.indices, self.m, len(self.pairs), len(self.equalities)
        columns = np.full((m + p + 1 + extra, 4), self.total_at, dtype=np.int32)
        columns[:m, :3] = np.column_stack([np.arange(m), self.z_at + j, self.f_at + k])
        columns[m : m + p, 1] = self.z_at + np.arange(p)
        columns[m + p :, 3] += np.arange(1 + extra)
        return columns

    @cached_property
    def plan(self) -> KernelPlan:
        return KernelPlan.of(self.factor**2, *self.factors(), self.symmetric)

    @abstractmethod
    def residual(self, moments: Array) -> Array: ...

    @abstractmethod
    def derivative(self, moments: Array, residual: Array) -> Jacobian: ...

    @abstractmethod
    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        """The drift's coefficients on mean(w z) and on mean(w), each of shape (p,)."""

    @abstractmethod
    def nonlinear(self, moments: Array) -> Array:
        """The moments on which a linearisation depends."""

    @abstractmethod
    def factors(self) -> tuple[Array, Array]:
        """Vectors whose outer product is ``factor²``, made symmetric if z is f, for most pairs."""

    def residual_at(self, moments: Array) -> Array:
        """`residual`, which is kept for the last moments that were asked about."""
        if moments is not self._last[0]:
            self._last = moments, self.residual(moments), None
        return self._last[1]

    def derivative_at(self, moments: Array) -> Jacobian:
        residual = self.residual_at(moments)
        derivative = self._last[2] or self.derivative(moments, residual)
        self._last = moments, residual, derivative
        return derivative

    def reset(self) -> None:  # noqa: B027
        """Forget whatever is kept from one linearisation to the next."""

    def denominators(self, moments: Array) -> Array:
        return np.empty(0)

    def groups(self, w: Array) -> tuple[Array, Array]:
        """For the group of each denominator: its heaviest row, and its weight."""
        return np.empty(0, dtype=int), np.empty(0)

    def moments(self, w: Array) -> Array:
        gram = self.products.gram(w)
        first = [gram[-1]] if self.symmetric else [gram[:-1, -1], gram[-1]]
        return np.concatenate([gram[:-1, :-1][self.pairs], *first, self.equalities @ w / len(w)])

    def gram(self, moments: Array) -> Array:
        """The moments laid out as `Products.gram` is, with 0 for pairs that are not balanced."""
        gram = np.zeros((len(self.pairs) + 1, self.design.p + 1))
        gram[:-1, :-1][self.pairs] = moments[: self.m]
        gram[:-1, -1] = moments[self.z_at : self.z_at + len(self.pairs)]
        gram[-1] = moments[self.f_at : self.total_at + 1]
        return gram

    def pull_back(self, multipliers: Array) -> Array:
        """n times the gradient in w of ``multipliers @ moments``."""
        matrix = self.gram(multipliers)
        if self.symmetric:
            matrix[:-1, -1] = 0.0
        values = self.forms(matrix)
        if len(self.equalities):
            values += multipliers[self.total_at + 1 :] @ self.equalities
        return values

    def forms(self, matrix: Array) -> Array:
        return self.products.forms(matrix)

    def lengths(self, derivative: Jacobian) -> Array:
        """For each row, n² times the sum of the residuals' squared derivatives in its weight."""
        if _PROBES * self.products.cost > self.pairs.size * _DENSE_PASSES:
            return derivative.lengths(self.products)
        random = np.random.default_rng(0)  # on very sparse data, random sums are far quicker
        signs = (
            2.0 * random.integers(2, size=self.pairs.shape, dtype=bool) - 1 for _ in range(_PROBES)
        )
        return (
            sum((self.forms(derivative.adjoint(x)) ** 2 for x in signs), np.zeros(self.n)) / _PROBES
        )

    def lift(self, rows: slice | Array) -> Array:
        """The given rows' contributions to the moments, shape (size, number of rows)."""
        (j, k), first = self.indices, self.first_moments(rows)
        return np.concatenate([first[j] * first[self.f_at - self.m + k], first])

    def first_moments(self, rows: slice | Array = slice(None)) -> Array:
        """The part of ``lift`` that follows the pairs."""
        of_z = [] if self.symmetric else [self.products.z.block(rows)[:-1]]
        return np.concatenate([*of_z, self.design.block(rows), self.equalities[:, rows]])

    def linear_rows(self) -> Array:
        """The last part of ``lift``, for the total and the equalities."""
        return np.vstack([np.ones(self.n), self.equalities])

    def of_rows(self, rows: Array) -> Self:
        """The same moments, averaged over only some of the rows."""
        part = copy.copy(self)
        part.design, part.n = self.design.take(rows), len(rows)
        z = part.design if self.symmetric else self.products.z.take(rows)
        part.products, part.equalities = products_of(z, part.design), self.equalities[:, rows]
        return part

    def square(self, values: Array) -> Array:
        """One value for each pair, as a matrix."""
        matrix = np.zeros(self.pairs.shape)
        matrix[self.pairs] = values
        return matrix

    def matrix(self, coefficients: Array) -> Array | sparse.csr_array:
        """The map from the moments to the first rows of a linearisation."""
        count, columns = len(coefficients), self.columns[: len(coefficients)]
        if self.size <= FEW_MOMENTS:
            cells = (columns + self.size * np.arange(count)[:, None]).ravel()
            dense = np.bincount(cells, coefficients.ravel(), count * self.size)
            return dense.reshape(count, self.size)
        structure = columns.flatten(), np.arange(0, 4 * count + 1, 4, dtype=np.int32)
        return sparse.csr_array((coefficients.flatten(), *structure), shape=(count, self.size))

    def linearise(
        self, moments: Array, w: Array, proximal: float = 1.0, direction: Array | None = None
    ) -> Linearisation:
        """Linearise at ``moments``. ``proximal`` multiplies the squared drift."""
        residual, derivative = self.residual_at(moments), self.derivative_at(moments)
        coefficients = np.zeros(self.columns.shape)
        coefficients[self.residuals] = derivative.slopes(*self.indices)
        coefficients[self.mean_row :, 3] = 1.0
        if self.m:
            along = residual if direction is None else self.square(direction)
            slopes = self.drift_slopes(moments, w, along)
            coefficients[self.drifts, 1], coefficients[self.drifts, 3] = slopes
            coefficients[self.drifts] *= np.sqrt(proximal)
        offset = -np.einsum("ij,ij->i", coefficients, moments[self.columns])
        offset[self.residuals] += residual[self.pairs]
        offset[self.mean_row], offset[self.mean_row + 1 :] = -1.0, -self.targets
        return Linearisation(self, derivative, coefficients, offset)
