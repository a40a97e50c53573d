"""The dual Hessian when it is too large to form: its diagonal, and its heaviest rows exactly.

Rows of rare groups add far more curvature than a diagonal can describe. By Woodbury's identity
they need only their matrix of inner products, which follows from the products of the rows
themselves, with no lifting.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import blas

from ...common import Array
from ...steps import Counts
from ._balance import Balance, Linearisation
from ._cholesky import Solve, cholesky

_SOME_HEAVY = 1200  # rows that are taken exactly


def hessian_diagonal(linearisation: Linearisation, masses: Array) -> Array:
    """The diagonal of J K J' / n, from the moments of z and f up to their squares."""
    balance, coefficients = linearisation.balance, linearisation.coefficients
    gram, p, q = balance.products.squares(masses), len(balance.pairs), balance.design.p
    j, k = np.full(len(coefficients), p), np.full(len(coefficients), q)
    (j[: balance.m], k[: balance.m]), j[balance.drifts] = balance.indices, np.arange(p)
    z_power, f_power = [p, j, p + 1 + j], [q, k, q + 1 + k]
    powers = ((1, 1), (1, 0), (0, 1), (0, 0))  # of z and f, in each of the four moments
    total = np.zeros(len(coefficients))
    for a, (za, fa) in enumerate(powers):
        for b, (zb, fb) in enumerate(powers):
            total += (
                coefficients[:, a] * coefficients[:, b] * gram[z_power[za + zb], f_power[fa + fb]]
            )
    return np.maximum(total, 0)


def heaviest_rows(linearisation: Linearisation, counts: Counts) -> Array:
    balance, count = linearisation.balance, min(_SOME_HEAVY, linearisation.balance.n)
    leverage = counts.times(balance.lengths(linearisation.derivative))
    return np.sort(np.argpartition(leverage, -count)[-count:])


class HeavyRows:
    """Solves with ``D + A M A' / (n mu)``, where A's columns are the gradients of some data rows.

    M has their masses. D is the nearest diagonal to the one asked for that lets the inner products
    factor.
    """

    def __init__(self, linearisation: Linearisation, rows: Array, inverse: Array) -> None:
        balance, derivative = linearisation.balance, linearisation.derivative
        self.rows, self.n, m, part = rows, balance.n, balance.m, balance.of_rows(rows)
        self.part = replace(linearisation, balance=part, offset=0 * linearisation.offset)
        (j, k), squares = balance.indices, balance.factor[balance.pairs] ** 2
        u, v = _rank_one(balance, squares * inverse[:m])
        self.inverse = np.concatenate([u[j] * v[k] / squares, inverse[m:]])
        u, v = (u / np.sqrt(2),) * 2 if balance.symmetric else (u, v)
        kernel = derivative.kernel(part.products, balance.square(squares * self.inverse[:m]), u, v)
        rest = linearisation.jacobian[m:, m:] @ part.first_moments() * np.sqrt(inverse[m:, None])
        self.kernel = blas.dsyrk(1.0, rest.T, 1.0, kernel, lower=True, overwrite_c=True).T

    def solver(self, masses: Array, mu: float) -> Solve:
        """``masses`` is 0 for a row that has no weight."""
        at, part, inverse = np.flatnonzero(masses[self.rows]), self.part, self.inverse
        added = self.n * mu / masses[self.rows[at]]

        def build() -> Array:
            small = self.kernel.take(at, axis=0).take(at, axis=1)
            small.flat[:: len(at) + 1] += added
            return small

        inner = cholesky(build, self.kernel.diagonal()[at] + added) if at.size else None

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
