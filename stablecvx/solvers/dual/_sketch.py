"""The dual Hessian when it is too large to form: its diagonal, and its heaviest rows exactly.

Rows of rare groups add far more curvature than
a diagonal can describe. By Woodbury's identity they need only their matrix of inner products,
which follows from the products of the rows themselves, with no lifting.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from ...common import Array
from ._balance import Balance, Linearisation

Solve = Callable[[Array], Array]

_SOME_HEAVY = 1200  # rows that are taken exactly
#: A pair's weight this close to the product of its two factors, relatively, needs no correction.
_FACTORED = 1e-12
_PAIRS_AT_ONCE = 2000
#: Relative shifts of the diagonal, tried in turn until a matrix is positive definite.
_SHIFTS = 1e-13, 1e-9, 1e-6, 1e-3, 1.0, 1e3


def cholesky(matrix: Array, size: Array) -> Solve:
    """Factorise, adding just enough of ``diag(size)`` to make the matrix positive definite.

    Only the upper triangle is read.
    """
    size = np.maximum(size, 1e-300)
    for shift in _SHIFTS:
        shifted = matrix.copy()
        shifted.flat[:: len(size) + 1] += shift * size
        factor, info = lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)
        if info == 0:
            break
    else:
        return lambda vector: vector / size
    return lambda vector: lapack.dpotrs(factor, vector, lower=True)[0]


def hessian_diagonal(linearisation: Linearisation, active: Array) -> Array:
    """The diagonal of J K J' / n, from the moments of z and f up to their squares."""
    balance, coefficients = linearisation.balance, linearisation.coefficients
    design, q = balance.design, balance.design.p + 1

    def block(rows: slice) -> Array:
        f = design.F[:, rows][:, active[rows]]
        powers = np.concatenate([f, f * f])
        if balance.symmetric:
            return powers @ powers.T
        z = balance.Z[:, rows][:, active[rows]].astype(float)
        return np.tile(z @ powers.T, (2, 1))  # an indicator is its own square

    gram = design.total(block) / design.n
    one = np.full(len(coefficients), q - 1)
    j, k = one.copy(), one.copy()
    j[: balance.m], k[: balance.m], j[balance.drifts] = balance.j, balance.k, np.arange(q - 1)
    z_power, f_power = [one, j, q + j], [one, k, q + k]
    powers = ((1, 1), (1, 0), (0, 1), (0, 0))  # of z and f, in each of the four moments
    total = np.zeros(len(coefficients))
    for a, (za, fa) in enumerate(powers):
        for b, (zb, fb) in enumerate(powers):
            total += (
                coefficients[:, a] * coefficients[:, b] * gram[z_power[za + zb], f_power[fa + fb]]
            )
    return np.maximum(total, 0)


def heaviest_rows(linearisation: Linearisation) -> Array:
    balance, design = linearisation.balance, linearisation.balance.design
    squares = balance.square(linearisation.coefficients[: balance.m, 0] ** 2)
    leverage = np.empty(design.n)

    def fill(rows: slice) -> None:
        Z = np.square(balance.Z[:-1, rows], dtype=float)
        leverage[rows] = np.einsum("ij,ij->j", squares @ design.F[:-1, rows] ** 2, Z)

    design.each(fill)
    return np.sort(np.argpartition(leverage, -_SOME_HEAVY)[-_SOME_HEAVY:])


def inner_products(linearisation: Linearisation, weights: Array, u: Array, v: Array) -> Array:
    """The upper triangle of ``A' diag(weights) A``, where A's columns are the data rows' gradients.

    It is quick to the extent that each pair's weighted squared slope is ``u[j] * v[k]``.
    """
    balance, coefficients = linearisation.balance, linearisation.coefficients
    Z, F, m = balance.Z[:-1].astype(float), balance.design.F[:-1], balance.m
    weighted = weights[:m] * coefficients[:m, 0]

    # The products z_j f_k over every j and k, less whatever that counts too much.
    actual, product = balance.square(weighted * coefficients[:m, 0]), np.outer(u, v)
    if balance.symmetric:
        actual, product, u = (actual + actual.T) / 2, product / 2, u / 2
    kernel = (Z.T * u) @ Z
    kernel *= (F.T * v) @ F
    surplus = product - actual
    j, k = np.nonzero(np.abs(surplus) > _FACTORED * product)

    def add(first: Array, second: Array) -> None:
        blas.dsyr2k(1.0, first.T, second.T, 1.0, kernel.T, lower=True, overwrite_c=True)

    for at in range(0, len(j), _PAIRS_AT_ONCE):
        some_j, some_k = j[at : at + _PAIRS_AT_ONCE], k[at : at + _PAIRS_AT_ONCE]
        lifted = Z[some_j] * F[some_k]
        add(lifted, lifted * (-surplus[some_j, some_k, None] / 2))

    # Their cross terms with the first moments, and those moments' own.
    first = balance.first_moments(slice(None))
    on_z, on_f, on_total = (balance.square(weighted * coefficients[:m, c]) for c in (1, 2, 3))
    cross = np.zeros(first.shape)
    cross[: len(Z)] = Z * (on_z @ F)
    cross[balance.f_at - m :][: len(F)] += F * (on_f.T @ Z)
    cross[balance.total_at - m] = np.einsum("ij,ij->j", on_total @ F, Z)
    tail = linearisation.jacobian[:, m:]
    add(first, cross + (tail.T * weights @ tail).toarray() @ first / 2)
    return kernel


class HeavyRows:
    """Solves with ``D + A A' / (n mu)``, where A's columns are the gradients of some data rows.

    D is the nearest diagonal to the one asked for that lets the inner products factor.
    """

    def __init__(self, linearisation: Linearisation, rows: Array, inverse: Array) -> None:
        balance, coefficients = linearisation.balance, linearisation.coefficients
        self.rows, self.n = rows, balance.design.n
        self.part = Linearisation(balance.of_rows(rows), coefficients, 0 * linearisation.offset)
        squares = coefficients[: balance.m, 0] ** 2
        u, v = _rank_one(balance, squares * inverse[: balance.m])
        self.inverse = np.concatenate([u[balance.j] * v[balance.k] / squares, inverse[balance.m :]])
        self.kernel = inner_products(self.part, self.inverse, u, v)

    def solver(self, active: Array, mu: float) -> Solve:
        at, part, inverse = np.flatnonzero(active[self.rows]), self.part, self.inverse
        small = self.kernel.take(at, axis=0).take(at, axis=1)
        small.flat[:: len(at) + 1] += self.n * mu
        inner = cholesky(small, small.diagonal()) if at.size else None

        def solve(vector: Array) -> Array:
            if inner is None:
                return vector * inverse
            mixture = np.zeros(len(self.rows))
            mixture[at] = inner(part.pull_back(vector * inverse)[at]) * len(self.rows)
            return (vector - part.at(part.balance.moments(mixture))) * inverse

        return solve


def _rank_one(balance: Balance, values: Array) -> tuple[Array, Array]:
    """Vectors with ``u[j] * v[k]`` near each pair's value, on the log scale."""
    logs, present = balance.square(np.log(values)), balance.square(np.ones(balance.m))
    if balance.symmetric:
        logs, present = logs + logs.T, present + present.T
    half = logs.sum() / present.sum() / 2
    u, v = (
        np.exp(logs.sum(axis) / np.maximum(present.sum(axis), 1) - half) * present.any(axis)
        for axis in (1, 0)
    )
    return u, v
