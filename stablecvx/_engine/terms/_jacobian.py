"""The derivative of a balance measure, in the one form that both programs share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from ..._common import Array
from ..moments import Products, blas_threads

#: A pair's weight this close to the product of its two factors, relatively, needs no correction.
_FACTORED = 1e-12
#: Corrections may remove all but one part in this many, before rounding error takes over.
_MOST_CANCELLED = 1e7
_PAIRS_AT_ONCE = 2000


class KernelPlan(NamedTuple):
    """How to sum over the pairs with the weights ``squares``.

    If ``factored``, the sum starts as if the weights were ``outer(u, v)``, which makes it the
    entrywise product of two Gram matrices. Then each pair (j, k) is added with the weight ``left``.
    """

    squares: Array
    u: Array
    v: Array
    factored: bool
    j: Array
    k: Array
    left: Array

    @classmethod
    def of(cls, squares: Array, u: Array, v: Array, symmetric: bool) -> KernelPlan:
        product = np.multiply.outer(u, v)
        if symmetric:
            product = np.triu(product) + np.triu(product, 1)
        j, k = np.nonzero(np.abs(product - squares) > _FACTORED * product)
        if len(j) < np.count_nonzero(squares) and product.sum() < _MOST_CANCELLED * squares.sum():
            return cls(squares, u, v, True, j, k, squares[j, k] - product[j, k])
        j, k = np.nonzero(squares)
        return cls(squares, u, v, False, j, k, squares[j, k])


@dataclass(frozen=True)
class Jacobian:
    """n times the derivative of residual (j, k) in the weight of a row with values z and f::

        factor[j, k] * (slope[j] * (z[j] - z0[j]) * (f[k] - f0[k]) - (h0[j] + h1[j] z[j]) * C[j, k])

    ``factor`` is 0 for a pair that is not balanced. No pairs-by-rows matrix is ever formed.
    """

    factor: Array
    slope: Array
    z0: Array
    f0: Array
    h0: Array
    h1: Array
    C: Array

    def times(self, gram: Array) -> Array:
        """The change in the residuals, from that in `Products.gram`."""
        centred = gram[:-1] - np.multiply.outer(self.z0, gram[-1])
        change = centred[:, :-1] - centred[:, -1:] * self.f0
        change *= self.slope[:, None]
        change -= (self.h0 * gram[-1, -1] + self.h1 * gram[:-1, -1])[:, None] * self.C
        change *= self.factor
        return change

    def adjoint(self, multipliers: Array) -> Array:
        """The adjoint of `times`, for `Products.forms`."""
        matrix = np.empty((len(self.z0) + 1, len(self.f0) + 1))
        core = np.multiply(multipliers, self.factor, out=matrix[:-1, :-1])
        along = np.einsum("ij,ij->i", core, self.C)
        core *= self.slope[:, None]
        matrix[:-1, -1] = -(core @ self.f0)
        matrix[-1] = -(self.z0 @ matrix[:-1])
        matrix[:-1, -1] -= along * self.h1
        matrix[-1, -1] -= along @ self.h0
        return matrix

    def slopes(self, j: Array, k: Array) -> Array:
        """For some pairs, the derivatives in mean(w z f), mean(w z), mean(w f) and mean(w)."""
        factor = self.factor[j, k]
        both, C, z0, f0 = factor * self.slope[j], factor * self.C[j, k], self.z0[j], self.f0[k]
        slopes = np.empty((len(j), 4))
        slopes[:, 0], slopes[:, 2] = both, -both * z0
        slopes[:, 1] = -both * f0 - C * self.h1[j]
        slopes[:, 3] = both * z0 * f0 - C * self.h0[j]
        return slopes

    @cached_property
    def squares(self) -> Array:
        return self.factor**2

    def _parts(self, z: Array, f: Array) -> tuple[Array, Array, Array]:
        """From blocks of Z and F: the two centred factors, and the multiple of C."""
        z, f = z[:-1], f[:-1]
        g = (z - self.z0[:, None]) * self.slope[:, None]
        return g, f - self.f0[:, None], self.h0[:, None] + self.h1[:, None] * z

    def lengths(self, products: Products) -> Array:
        """Each row's sum of squared derivatives."""
        weighted, out = self.squares * self.C, np.empty(products.f.n)
        sizes = np.einsum("ij,ij->i", weighted, self.C)

        def fill(rows: slice) -> None:
            g, f, h = self._parts(*products.rough_blocks(rows))
            inner = g * (self.squares @ (f * f)) - 2 * h * (weighted @ f)
            out[rows] = np.einsum("ij,ij->j", g, inner) + sizes @ (h * h)

        products.f.each(fill)
        return np.maximum(out, 0)

    def kernel(self, products: Products, plan: KernelPlan) -> Array:
        """The rows' inner products, with the plan's weights for ``factor²``; the lower triangle."""
        symmetric = products.z is products.f
        blocks = (x.block(slice(None)) for x in (products.z, products.f))
        g, f, h = self._parts(*blocks)
        squares, u, v, factored, j, k, left = plan
        weighted = squares * self.C
        cross = np.einsum("ij,ij->i", weighted, self.C)[:, None] / 2 * h - g * (weighted @ f)
        if not self.h1.any():
            h, cross = np.ones((1, products.f.n)), self.h0[None] @ cross
        with blas_threads(products.f.n):
            if factored:
                kernel = _gram(g * np.sqrt(u)[:, None])
                kernel *= kernel if symmetric else _gram(f * np.sqrt(v)[:, None])
            else:
                kernel = np.zeros((products.f.n,) * 2, order="F")
            for sign in (1.0, -1.0):
                pairs = np.flatnonzero(sign * left > 0)
                for start in range(0, len(pairs), _PAIRS_AT_ONCE):
                    at = pairs[start : start + _PAIRS_AT_ONCE]
                    lifted = g[j[at]] * f[k[at]] * np.sqrt(sign * left[at])[:, None]
                    blas.dsyrk(sign, lifted.T, 1.0, kernel, lower=True, overwrite_c=True)
            return blas.dsyr2k(1.0, h.T, cross.T, 1.0, kernel, lower=True, overwrite_c=True)


def _gram(matrix: Array) -> Array:
    return blas.dsyrk(1.0, matrix.T, lower=True)
