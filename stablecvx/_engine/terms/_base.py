"""What the loop, the solvers and the certificate ask of a term."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from ..._common import Array
from ..boundary import Node
from ._divergence import Divergence
from ._outer import Outer
from ._space import Counts

#: The least weight, as a fraction of a uniform one, of the heaviest row in a denominator.
GROUP_FLOOR = 0.01
#: A row with more than this fraction of a denominator may at most halve in one step.
_DOMINANT = 0.1
#: A sum over many residuals is estimated from this many random combinations of them.
PROBES = 16


class Term:
    """A scalar function of the weights w.

    It is evaluated from its *moments*, which are the linear functions of w that it depends on.
    """

    convex = True
    smooth = True

    def moments(self, w: Array) -> Array:
        return w

    @abstractmethod
    def value(self, moments: Array) -> float: ...

    @abstractmethod
    def gradient(self, moments: Array) -> Array:
        """In w, of shape (n,)."""

    @property
    def divergence(self) -> Divergence | None:
        """The term as a sum of squares or of entropies, one for each weight, if it is one."""
        return None

    @property
    def separable(self) -> bool:
        """Whether its tree shows it to be a sum of one function of each weight."""
        return False

    @property
    def curvature(self) -> Array | float:
        """The second derivative in each weight alone, as far as it is known and constant."""
        return self.divergence.weights if self.divergence and not self.divergence.entropic else 0.0

    @property
    def written(self) -> Term:
        """The same term, computed from the program's expression and from nothing else."""
        return self


class LinearTerm(Term):
    """``losses @ W + constant``: a weighted loss, with the other variables fixed."""

    def __init__(self, losses: Array, constant: float = 0.0) -> None:
        self.losses, self.constant = losses, constant

    def value(self, moments: Array) -> float:
        return float(self.losses @ moments) + self.constant

    def gradient(self, moments: Array) -> Array:
        return self.losses


class SquaredNorm(Term):
    """``‖R(W)‖²``. The vector R is the *residual*, and ``inner`` is its CVXPY expression."""

    inner: Node
    #: The number of entries in the residual.
    residuals: int
    order: float = 2
    #: Whether the norm is that of the residual's positive part.
    one_sided = False
    #: A typical ‖R‖, against which a bound of 0 is judged.
    natural_size: float

    @abstractmethod
    def residual(self, moments: Array) -> Array: ...

    @abstractmethod
    def jacobian(self, moments: Array, entries: Array) -> Array:
        """The gradients in w of the residual's entries that the mask selects, as dense rows."""

    def combination(self, moments: Array, multipliers: Array) -> Array:
        """The gradient in w of ``multipliers @ residual``."""
        return multipliers[multipliers != 0] @ self.jacobian(moments, multipliers != 0)

    def value(self, moments: Array) -> float:
        return squared_norm(self.residual(moments), self.order)


class NonConvexNorm(SquaredNorm):
    """The squared norm of a smooth residual that is not affine. A step linearises it."""

    convex = False
    counts: Counts
    #: Whether the residual has a denominator that depends on W.
    divides = False
    #: A convex function of the residual that takes the place of the norm.
    outer: Outer | None = None

    @property
    def smooth(self) -> bool:  # type: ignore[override]
        return self.order == 2

    @abstractmethod
    def curvatures(self, moments: Array) -> Iterator[Array | float]:
        """Rising estimates of the Gauss-Newton second derivative in each weight alone.

        The last is the whole of it. A caller that needs only so much can stop early.
        """

    def measure(self, entries: Array) -> float:
        """The term's value, from its expression's entries."""
        if self.outer is not None:
            return self.outer.value(entries) ** 2
        return squared_norm(np.maximum(entries, 0) if self.one_sided else entries, self.order)

    def slopes(self, entries: Array) -> Array:
        """The gradient of `measure`, if it is a sum of squares or has an ``outer`` function."""
        if self.outer is not None:
            return 2 * self.outer.value(entries) * self.outer.slopes(entries)
        return 2 * (np.maximum(entries, 0) if self.one_sided else entries)

    def groups(self, w: Array) -> tuple[Array, Array]:
        """For each group of rows that makes up a denominator: its heaviest row, and its weight."""
        raise NotImplementedError

    @cached_property
    def squared(self) -> Self:
        """The sum of the same residual's squares, whichever norm this term takes."""
        if self.order == 2 or self.outer is not None:
            return self
        other = copy.copy(self)
        other.order = 2
        return other

    def kept_rows(self, w: Array) -> tuple[Array, Array]:
        """Rows that a step from W must keep, so that no group is emptied, and their minima.

        The heaviest row of each group keeps `GROUP_FLOOR`, and a dominant row at most halves.
        """
        if not self.divides:
            return np.empty(0, dtype=int), np.empty(0)
        rows, totals = self.groups(w)
        halves = np.where(w[rows] > _DOMINANT * totals, w[rows] / 2, 0.0)
        return highest_minima(rows, np.maximum(halves, GROUP_FLOOR * self.counts.at(rows)))


def squared_norm(vector: Array, order: float) -> float:
    return float(vector @ vector if order == 2 else np.linalg.norm(vector, order) ** 2)


def highest_minima(rows: Array, minima: Array) -> tuple[Array, Array]:
    """Each of the rows once, in order, with the highest of its minima."""
    if not rows.size:
        return rows, minima
    order = np.lexsort((minima, rows))
    order = order[np.append(rows[order[1:]] != rows[order[:-1]], True)]
    return rows[order], minima[order]


def probes(size: int) -> Iterator[Array]:
    """Vectors v for which the sum of ``outer(v, v)`` is the identity, exactly or on average."""
    if size <= PROBES:
        yield from np.eye(size)
        return
    random = np.random.default_rng(0)
    for _ in range(PROBES):
        yield (2.0 * random.integers(2, size=size, dtype=bool) - 1) / PROBES**0.5
