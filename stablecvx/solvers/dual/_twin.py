"""A fast twin of a balance term, in the program's units."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...common import Array
from ...steps import DerivedNorm, NonConvexNorm, Term
from ._balance import Balance


class BalanceTwin(NonConvexNorm):
    """The term's residual is ``factor`` times the one that ``balance`` measures."""

    def __init__(self, term: DerivedNorm, balance: Balance, factor: float) -> None:
        self._term, self.balance, self.inner, self.unit = term, balance, term.inner, term.unit
        self._size, self._total = factor * balance.unit, term.unit * balance.design.n
        self._last: tuple[Array | None, Array] = None, np.empty(0)

    @property
    def stated(self) -> Term:
        return self._term

    @property
    def natural_size(self) -> float:
        return self._size

    def moments(self, W: Array) -> Array:
        return self.balance.moments(W) / self.unit

    def residual(self, moments: Array) -> Array:
        if moments is not self._last[0]:
            self._last = moments, self._size * self.balance.residual(moments)
        return self._last[1]

    def pull_back(self, moments: Array, multipliers: Array) -> Array:
        slopes = self.balance.slopes(moments)
        return self.balance.pull_back(slopes, multipliers * (self._size / self._total))

    def gradient(self, moments: Array) -> Array:
        return self.pull_back(moments, 2 * self.residual(moments))

    def jacobian(self, moments: Array) -> Array:
        slopes = self.balance.slopes(moments) * (self._size / self._total)
        return self.balance.sparse(slopes) @ self.balance.lift(slice(None))

    def curvature(self, moments: Array) -> Array:
        slopes = self.balance.slopes(moments)
        return self.balance.curvature(slopes) * (self._size**2 / (self._total * self.unit))

    def nonlinear(self, moments: Array) -> Array:
        return self.balance.nonlinear(moments)

    def denominators(self, moments: Array) -> Array:
        return self.balance.denominators(moments)

    def groups(self, W: Array) -> Iterator[Array]:
        return self.balance.groups(W)
