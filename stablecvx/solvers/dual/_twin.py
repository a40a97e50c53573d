"""A fast twin of a balance term, in the program's units."""

from __future__ import annotations

import numpy as np

from ...common import Array
from ...steps import DerivedNorm, NonConvexNorm, Term
from ._balance import Balance
from ._jacobian import Jacobian


class BalanceTwin(NonConvexNorm):
    """The term's residual is ``factor`` times the one that ``balance`` measures."""

    def __init__(self, term: DerivedNorm, balance: Balance, factor: float) -> None:
        self._term, self.balance, self.inner = term, balance, term.inner
        self.unit, self.counts = term.unit, term.counts
        self._size, self._total = factor * balance.unit, term.unit * balance.n

    @property
    def stated(self) -> Term:
        return self._term

    @property
    def natural_size(self) -> float:
        return self._size

    def moments(self, W: Array) -> Array:
        return self.balance.moments(W if self.unit == 1 else W / self.unit)

    def value(self, moments: Array) -> float:
        residual = self.balance.residual_at(moments)
        return self._size**2 * float(np.vdot(residual, residual))

    def residual(self, moments: Array) -> Array:
        return self._size * self.balance.residual_at(moments)[self.balance.pairs]

    def _pull_back(self, derivative: Jacobian, multipliers: Array, factor: float) -> Array:
        matrix = derivative.adjoint(multipliers)
        matrix *= factor * self._size / self._total
        return self.balance.forms(matrix)

    def pull_back(self, moments: Array, multipliers: Array) -> Array:
        derivative = self.balance.derivative_at(moments)
        return self._pull_back(derivative, self.balance.square(multipliers), 1.0)

    def gradient(self, moments: Array) -> Array:
        derivative = self.balance.derivative_at(moments)
        return self._pull_back(derivative, self.balance.residual_at(moments), 2 * self._size)

    def jacobian(self, moments: Array) -> Array:
        slopes = self.balance.derivative_at(moments).slopes(*self.balance.indices)
        slopes *= self._size / self._total
        return self.balance.matrix(slopes) @ self.balance.lift(slice(None))

    def curvature(self, moments: Array) -> Array:
        lengths = self.balance.lengths(self.balance.derivative_at(moments))
        return 2 * (self._size / self._total) ** 2 * lengths

    def nonlinear(self, moments: Array) -> Array:
        return self.balance.nonlinear(moments)

    def denominators(self, moments: Array) -> Array:
        return self.balance.denominators(moments)

    def groups(self, W: Array) -> tuple[Array, Array]:
        return self.balance.groups(W)
