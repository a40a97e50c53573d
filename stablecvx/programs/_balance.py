"""What the two balance measures share: both are functions of a few weighted moments.

With z a row's "left" factors and f its standardised features, the moment vector is

    mean(w z_j f_k) for each balanced pair,  mean(w z),  mean(w f),  mean(w),  mean(w e)

where e holds the rows of any linear equalities. It is linear in w, and one pass over the data
computes it, so no pairs-by-rows matrix is needed.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ._design import Array, Design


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

    def at(self, moments: Array) -> Array:
        return _rowwise(self.coefficients, moments[self.balance.columns]) + self.offset

    def pull_back(self, multipliers: Array) -> Array:
        """n times the gradient in w of ``multipliers @ rows``."""
        return self.balance.pull_back(self.coefficients, multipliers)

    def matrix(self) -> Array:
        """The dense matrix of the map from w, which generic solvers need."""
        return self.jacobian @ self.balance.lift(slice(None)) / self.balance.design.n


def _rowwise(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


class Balance(ABC):
    """A residual vector whose squared norm, times ``unit**2``, is a printed balance term."""

    #: The least weight of a guarded row; see ``guards``.
    FLOOR = 0.0

    def __init__(
        self, design: Design, left: Array, pairs: tuple[Array, ...], equalities: Array | None
    ) -> None:
        self.design, self.left = design, left
        self.equalities = np.empty((0, design.n)) if equalities is None else equalities
        self.unit = 1.0
        self._index(*pairs)
        self.uniform_moments = self.moments(np.ones(design.n))
        printed = float(np.sum(self.residual(self.uniform_moments) ** 2))
        # Sampling noise sets the unit for data that happen to be balanced already.
        noise = float(np.sum(self.pair_scale**2)) / design.n
        self.unit = float(np.sqrt(max(printed, noise))) or 1.0
        self.uniform_value = printed / self.unit**2 if printed > 1e-22 * noise else 0.0

    def _index(self, j: Array, k: Array) -> None:
        p, extra = self.design.p, len(self.equalities)
        self.j, self.k, self.m = j, k, len(j)
        m = self.m
        self.z_at, self.f_at = m, m if self.left is self.design.F else m + p
        self.total_at = self.f_at + p
        self.size = self.total_at + 1 + extra
        self.residuals, self.drifts, self.mean_row = slice(0, m), slice(m, m + p), m + p
        self.columns = np.full((m + p + 1 + extra, 4), self.total_at)
        self.columns[:m, :3] = np.column_stack([np.arange(m), self.z_at + j, self.f_at + k])
        self.columns[m : m + p, 1] = self.z_at + np.arange(p)
        self.columns[m + p :, 3] += np.arange(1 + extra)
        self._flat = j * (p + 1) + k

    def without_pairs(self) -> Self:
        """The same measure with nothing to balance, for a program that drops the term."""
        empty = copy.copy(self)
        empty.__dict__.pop("pair_scale", None)
        empty._index(self.j[:0], self.k[:0])
        empty.uniform_moments, empty.uniform_value = self.uniform_moments[self.m :], 0.0
        return empty

    @property
    @abstractmethod
    def pair_scale(self) -> Array:
        """The size of each residual in printed units, were it 1 on standardised data."""

    @abstractmethod
    def residual(self, moments: Any) -> Array: ...

    @abstractmethod
    def residual_expression(self, moments: Any) -> Any:
        """``residual`` of a CVXPY vector, for non-linear solvers."""

    @abstractmethod
    def slopes(self, moments: Array) -> Array:
        """The residual's derivatives in the four moments that it depends on, shape (m, 4)."""

    @abstractmethod
    def drift_slopes(self, moments: Array, w: Array, direction: Array) -> tuple[Array, Array]:
        """The drift's coefficients on mean(w z) and on mean(w), each of shape (p,)."""

    @abstractmethod
    def nonlinear(self, moments: Array) -> Array:
        """The moments on which a linearisation depends."""

    def near(self, moments: Array, other: Array) -> bool:
        """Whether it is safe to linearise at ``other`` in place of ``moments``."""
        return True

    def guards(self, w: Array) -> tuple[Array, Array]:
        """Rows that a step from w must keep, so that the term stays defined, and their minima."""
        return np.empty(0, dtype=int), np.empty(0)

    def value(self, moments: Array) -> float:
        residual = self.residual(moments)
        return float(residual @ residual)

    def by_feature(self, squares: Array) -> Array:
        """Sum squared residuals over the pairs whose size each feature's scale multiplies."""
        sides = (self.j, self.k) if self.left is self.design.F else (self.k,)
        return np.sum([np.bincount(side, squares, self.design.p) for side in sides], axis=0)

    def moments(self, w: Array) -> Array:
        gram = self.design.gram(w, self.left)
        first = [gram[-1]] if self.left is self.design.F else [gram[:-1, -1], gram[-1]]
        return np.concatenate([gram.ravel()[self._flat], *first, self.equalities @ w / len(w)])

    def lift(self, rows: slice | Array) -> Array:
        """The given rows' contributions to the moments, shape (size, number of rows)."""
        products = self.left[:, rows][self.j] * self.design.F[:, rows][self.k]
        return np.concatenate([products, self.first_moments(rows)])

    def first_moments(self, rows: slice | Array) -> Array:
        """The part of ``lift`` that follows the pairs."""
        own = [] if self.left is self.design.F else [self.left[:-1, rows]]
        return np.concatenate([*own, self.design.F[:, rows], self.equalities[:, rows]])

    def of_rows(self, rows: Array) -> Self:
        """The same moments, averaged over only some of the rows."""
        part = copy.copy(self)
        part.design = copy.copy(self.design)
        part.design.F, part.design.n = self.design.F.take(rows, axis=1), len(rows)
        part.left = part.design.F if self.left is self.design.F else self.left.take(rows, axis=1)
        part.equalities = self.equalities[:, rows]
        return part

    def pull_back(self, coefficients: Array, multipliers: Array) -> Array:
        p, columns = self.design.p, self.columns[: len(coefficients)]
        weighted = coefficients * multipliers[:, None]
        theta = np.bincount(columns.ravel(), weighted.ravel(), self.size)
        matrix = np.zeros((p + 1, p + 1))
        matrix.ravel()[self._flat] = theta[: self.m]
        matrix[-1] = theta[self.f_at : self.total_at + 1]
        if self.left is not self.design.F:
            matrix[:-1, -1] = theta[self.z_at : self.f_at]
        values = self.design.forms(matrix, self.left)
        if len(self.equalities):
            values += theta[self.total_at + 1 :] @ self.equalities
        return values

    def gradient(self, moments: Array) -> Array:
        """n times the gradient of ``value`` in w."""
        return self.pull_back(self.slopes(moments), 2 * self.residual(moments))

    def stiffness(self, slopes: Array) -> Array:
        """n times the Gauss-Newton second derivative of ``value`` in each weight alone."""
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
            z, f = self.left[:p, rows], design.F[:, rows]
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
        self, moments: Array, w: Array, caution: float = 1.0, direction: Array | None = None
    ) -> Linearisation:
        """Linearise at ``moments``. ``caution`` multiplies the squared drift."""
        residual = self.residual(moments)
        coefficients = np.zeros(self.columns.shape)
        coefficients[self.residuals] = self.slopes(moments)
        coefficients[self.mean_row :, 3] = 1.0
        if self.m:
            slopes = self.drift_slopes(moments, w, residual if direction is None else direction)
            coefficients[self.drifts, 1], coefficients[self.drifts, 3] = slopes
            coefficients[self.drifts] *= np.sqrt(caution)
        offset = -_rowwise(coefficients, moments[self.columns])
        offset[self.residuals] += residual
        offset[self.mean_row], offset[self.mean_row + 1 :] = -1.0, 0.0
        return Linearisation(self, coefficients, offset)


def check_mask(mask: Any, p: int) -> Array:
    """The pairs to balance as a p x p boolean matrix with a false diagonal."""
    off_diagonal = ~np.eye(p, dtype=bool)
    if mask is None:
        return off_diagonal
    given = np.asarray(mask)
    if given.shape != (p, p):
        raise ValueError(f"balance_mask must have shape ({p}, {p}); got {given.shape}.")
    if not np.isin(given, (0, 1)).all():
        raise ValueError("balance_mask must be boolean: True for each pair to balance.")
    return given.astype(bool) & off_diagonal
