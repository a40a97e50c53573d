"""What the two balance measures share: both are functions of a few weighted moments.

With f a row's standardised features, and z those again for DWR or the groups that it is in for
CRLR, the moment vector is

    mean(w z_j f_k) for each balanced pair,  mean(w z),  mean(w f),  mean(w),  mean(w e)

where e holds the rows of any linear equalities. It is linear in w, and one pass over the data
computes it, so no pairs-by-rows matrix is needed.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ...common import Array
from ._design import Design

#: Rows e, and the values that ``mean(w * e)`` must take.
Equalities = tuple[Array, Array]


@dataclass(frozen=True)
class Linearisation:
    """``jacobian @ moments(w) + offset``, stacking four blocks.

    They are the linearised *residual*; the *drift* of the non-linear directions, scaled so that
    its squared norm covers the linearisation's error; mean(w) - 1; and the equalities.
    """

    balance: Balance
    coefficients: Array  # four for each row, on the moments named in balance.columns
    offset: Array

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        return self.balance.sparse(self.coefficients)

    @cached_property
    def dense_jacobian(self) -> Array:
        """For a few rows, this is quicker to build and to use."""
        count, size = len(self.coefficients), self.balance.size
        cells = self.balance.columns + size * np.arange(count)[:, None]
        return np.bincount(cells.ravel(), self.coefficients.ravel(), count * size).reshape(-1, size)

    def at(self, moments: Array) -> Array:
        return _rowwise(self.coefficients, moments[self.balance.columns]) + self.offset

    def pull_back(self, multipliers: Array) -> Array:
        """n times the gradient in w of ``multipliers @ rows``."""
        return self.balance.pull_back(self.coefficients, multipliers)


def _rowwise(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


class Balance(ABC):
    """A residual vector whose squared norm, times ``unit**2``, is a printed balance term."""

    #: Whether z is f, so that the moments of the pairs form a symmetric matrix.
    symmetric: bool
    #: Whether the rows' moments are stored, and are not a product of z and f.
    stored = False

    def __init__(
        self, design: Design, Z: Array, pairs: tuple[Array, ...], equalities: Equalities
    ) -> None:
        self.design, self.Z = design, Z
        self.equalities, self.targets = equalities
        self.unit = 1.0
        self._index(*pairs)
        printed = float(np.sum(self.residual(self.moments(np.ones(design.n))) ** 2))
        # Sampling noise sets the unit for data that happen to be balanced already.
        noise = float(np.sum(self.pair_scale**2)) / design.n
        self.unit = float(np.sqrt(max(printed, noise))) or 1.0

    def _index(self, j: Array, k: Array) -> None:
        p, extra = len(self.Z) - 1, len(self.equalities)
        self.j, self.k, self.m = j, k, len(j)
        m = self.m
        self.z_at, self.f_at = m, m if self.symmetric else m + p
        self.total_at = self.f_at + self.design.p
        self.size = self.total_at + 1 + extra
        self.residuals, self.drifts, self.mean_row = slice(0, m), slice(m, m + p), m + p
        self.columns = np.full((m + p + 1 + extra, 4), self.total_at)
        self.columns[:m, :3] = np.column_stack([np.arange(m), self.z_at + j, self.f_at + k])
        self.columns[m : m + p, 1] = self.z_at + np.arange(p)
        self.columns[m + p :, 3] += np.arange(1 + extra)
        self._flat = j * (p + 1) + k

    @property
    @abstractmethod
    def pair_scale(self) -> Array:
        """The size of each residual in printed units, were it 1 on standardised data."""

    @abstractmethod
    def residual(self, moments: Any) -> Array: ...

    @abstractmethod
    def slopes(self, moments: Array) -> Array:
        """The residual's derivatives in the four moments that it depends on, shape (m, 4)."""

    @abstractmethod
    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        """The drift's coefficients on mean(w z) and on mean(w), each of shape (p,)."""

    @abstractmethod
    def nonlinear(self, moments: Array) -> Array:
        """The moments on which a linearisation depends."""

    def reset(self) -> None:  # noqa: B027
        """Forget whatever is kept from one linearisation to the next."""

    def denominators(self, moments: Array) -> Array:
        return np.empty(0)

    def groups(self, w: Array) -> Iterator[Array]:
        """In blocks, the weights of the rows that make up each denominator, and 0 elsewhere."""
        return iter(())

    def moments(self, w: Array) -> Array:
        gram = self.design.gram(w, self.Z)
        first = [gram[-1]] if self.symmetric else [gram[:-1, -1], gram[-1]]
        return np.concatenate([gram.ravel()[self._flat], *first, self.equalities @ w / len(w)])

    def lift(self, rows: slice | Array) -> Array:
        """The given rows' contributions to the moments, shape (size, number of rows)."""
        products = self.Z[:, rows][self.j] * self.design.F[:, rows][self.k]
        return np.concatenate([products, self.first_moments(rows)])

    def first_moments(self, rows: slice | Array) -> Array:
        """The part of ``lift`` that follows the pairs."""
        of_z = [] if self.symmetric else [self.Z[:-1, rows]]
        return np.concatenate([*of_z, self.design.F[:, rows], self.equalities[:, rows]])

    def linear_rows(self) -> Array:
        """The last part of ``lift``, for the total and the equalities."""
        return np.vstack([np.ones(self.design.n), self.equalities])

    def of_rows(self, rows: Array) -> Self:
        """The same moments, averaged over only some of the rows."""
        part = copy.copy(self)
        part.design = copy.copy(self.design)
        part.design.F, part.design.n = self.design.F.take(rows, axis=1), len(rows)
        part.Z = part.design.F if self.symmetric else self.Z.take(rows, axis=1)
        part.equalities = self.equalities[:, rows]
        return part

    def _on_moments(self, coefficients: Array, multipliers: Array) -> Array:
        weighted = coefficients * multipliers[:, None]
        return np.bincount(self.columns[: len(coefficients)].ravel(), weighted.ravel(), self.size)

    def pull_back(self, coefficients: Array, multipliers: Array) -> Array:
        p, theta = self.design.p, self._on_moments(coefficients, multipliers)
        matrix = np.zeros((p + 1, p + 1))
        matrix.ravel()[self._flat] = theta[: self.m]
        matrix[-1] = theta[self.f_at : self.total_at + 1]
        if not self.symmetric:
            matrix[:-1, -1] = theta[self.z_at : self.f_at]
        values = self.design.forms(matrix, self.Z)
        if len(self.equalities):
            values += theta[self.total_at + 1 :] @ self.equalities
        return values

    def curvature(self, slopes: Array) -> Array:
        """n times the Gauss-Newton second derivative of the term in each weight alone."""
        design, p = self.design, self.design.p
        both, on_z, on_f, constant = (self.square(column) for column in slopes.T)
        # The squared slope is (z (both f + on_z) + on_f f + constant)^2, a polynomial in z and f.
        polynomials = [
            np.column_stack([a * c, a * d + b * c, (b * d).sum(axis=1)])
            for a, b, c, d in (
                (both, on_z, both, on_z),
                (2 * both, 2 * on_z, on_f, constant),
                (on_f, constant, on_f, constant),
            )
        ]
        out = np.empty(design.n)

        def fill(rows: slice) -> None:
            z, f = self.Z[:p, rows], design.F[:, rows]
            powers = np.concatenate([f[:p] ** 2, f])
            inner = z * (polynomials[0] @ powers) + polynomials[1] @ powers
            out[rows] = (z * inner).sum(axis=0) + polynomials[2].sum(axis=0) @ powers

        design.each(fill)
        return 2 * np.maximum(out, 0) / design.n

    def square(self, values: Array) -> Array:
        """One value for each pair, as a p x p matrix."""
        matrix = np.zeros((self.design.p, self.design.p))
        matrix[self.j, self.k] = values
        return matrix

    def sparse(self, coefficients: Array) -> sparse.csr_array:
        count = len(coefficients)
        structure = self.columns[:count].flatten(), np.arange(0, 4 * count + 1, 4)
        return sparse.csr_array((coefficients.flatten(), *structure), shape=(count, self.size))

    def linearise(
        self, moments: Array, w: Array, proximal: float = 1.0, direction: Array | None = None
    ) -> Linearisation:
        """Linearise at ``moments``. ``proximal`` multiplies the squared drift."""
        residual = self.residual(moments)
        coefficients = np.zeros(self.columns.shape)
        coefficients[self.residuals] = self.slopes(moments)
        coefficients[self.mean_row :, 3] = 1.0
        if self.m:
            slopes = self.drift_slopes(moments, w, residual if direction is None else direction)
            coefficients[self.drifts, 1], coefficients[self.drifts, 3] = slopes
            coefficients[self.drifts] *= np.sqrt(proximal)
        offset = -_rowwise(coefficients, moments[self.columns])
        offset[self.residuals] += residual
        offset[self.mean_row], offset[self.mean_row + 1 :] = -1.0, -self.targets
        return Linearisation(self, coefficients, offset)
