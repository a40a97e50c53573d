"""Scalar functions of the weights: what a program bounds, or adds to its objective."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..common import Array
from ._counts import Counts
from ._tape import Tape, affine_matrix
from ._trees import Node, flatten, variable_ids, walk

#: The least weight, as a fraction of a uniform one, of the heaviest row in a denominator.
_GROUP_FLOOR = 0.01
#: A row with more than this fraction of a denominator may at most halve in one step.
_DOMINANT = 0.1
#: Gradients are taken this far inside W > 0, relatively, since an entropy has none at 0.
_INTERIOR = 1e-14


class Term(ABC):
    """A term is evaluated from its *moments*: the linear functions of W that it depends on."""

    convex = True
    smooth = True

    def moments(self, W: Array) -> Array:
        return W

    @abstractmethod
    def value(self, moments: Array) -> float: ...

    @abstractmethod
    def gradient(self, moments: Array) -> Array:
        """In W, of shape (n,)."""

    @property
    def stated(self) -> Term:
        """The term that is computed from the program's expression; itself, unless it is a twin."""
        return self


class LinearTerm(Term):
    """``losses @ W + constant``: a weighted loss, with the other variables fixed."""

    def __init__(self, losses: Array, constant: float = 0.0) -> None:
        self.losses, self.constant = losses, constant

    def value(self, moments: Array) -> float:
        return float(self.losses @ moments) + self.constant

    def gradient(self, moments: Array) -> Array:
        return self.losses


class ConvexTerm(Term):
    """Any convex expression. ``tape`` takes W, then the values in ``fixed``."""

    def __init__(
        self, expression: Node, tape: Tape, fixed: Sequence[Array] = (), *, smooth: bool
    ) -> None:
        self.expression, self._tape, self.fixed, self.smooth = expression, tape, fixed, smooth

    def value(self, moments: Array) -> float:
        return self._tape.value([moments, *self.fixed]).item()

    def gradient(self, moments: Array) -> Array:
        inside = np.maximum(moments, _INTERIOR * moments.mean())
        return self._tape.gradient(self._tape.forward([inside, *self.fixed]))[0]


class SquaredNorm(Term):
    """``‖R(W)‖²``. The vector R is the *residual*, and ``inner`` is its CVXPY expression."""

    inner: Node
    order: float = 2

    @abstractmethod
    def residual(self, moments: Array) -> Array: ...

    @abstractmethod
    def jacobian(self, moments: Array) -> Array:
        """The residual's, as a dense matrix with n columns."""

    @abstractmethod
    def curvature(self, moments: Array) -> Array | float:
        """The Gauss-Newton estimate of the second derivative in each weight alone."""

    def curvatures(self, moments: Array) -> Iterator[Array | float]:
        """Lower estimates that rise to `curvature`, for a caller that may not need all of it."""
        yield self.curvature(moments)

    @property
    @abstractmethod
    def natural_size(self) -> float:
        """A typical ‖R‖, against which a bound of 0 is judged."""

    def value(self, moments: Array) -> float:
        residual = self.residual(moments)
        return float(residual @ residual)


class Dispersion(SquaredNorm):
    """``factor * Σ W² / mass``, which is a multiple of the sum of squares over all copies."""

    def __init__(self, W: cp.Variable, factor: float, unit: float, counts: Counts) -> None:
        self.W, self.factor, self.counts = W, factor, counts
        #: The value for uniform weights of the usual total.
        self.uniform = factor * W.size * unit**2

    @cached_property
    def _slopes(self) -> Any:
        return np.sqrt(self.counts.over(self.factor))

    @cached_property
    def inner(self) -> Node:
        if self.counts.values is not None:
            return cp.multiply(self._slopes, self.W)
        return self.W if self.factor == 1 else math.sqrt(self.factor) * self.W

    def value(self, moments: Array) -> float:
        return self.factor * float(moments @ self.counts.over(moments))

    def gradient(self, moments: Array) -> Array:
        return self.counts.over(2 * self.factor) * moments

    def residual(self, moments: Array) -> Array:
        return self._slopes * moments

    def jacobian(self, moments: Array) -> Array:
        return self._slopes * np.eye(len(moments))

    def curvature(self, moments: Array) -> Array | float:
        return self.counts.over(2 * self.factor)

    @property
    def natural_size(self) -> float:
        return math.sqrt(self.uniform)


class AffineNorm(SquaredNorm):
    """``‖matrix @ W + offset‖²``, such as the printed bound on the weights' total."""

    def __init__(self, inner: Node, W: cp.Variable, unit: float) -> None:
        self.inner, self._unit = inner, unit
        self.matrix, self.offset = affine_map(inner, W)

    def moments(self, W: Array) -> Array:
        return self.matrix @ W

    def residual(self, moments: Array) -> Array:
        return moments + self.offset

    def gradient(self, moments: Array) -> Array:
        return np.ravel(2 * self.residual(moments) @ self.matrix)

    def jacobian(self, moments: Array) -> Array:
        return dense(self.matrix)

    def curvature(self, moments: Array) -> Array | float:
        # One row spreads its curvature over all the weights, which leaves none to speak of.
        return 0.0 if len(self.offset) == 1 else 2 * (self.matrix**2).sum(axis=0)

    @cached_property
    def natural_size(self) -> float:
        return self._unit * float(np.linalg.norm(abs(self.matrix).sum(axis=1))) or 1.0


class NonConvexNorm(SquaredNorm):
    """The squared norm of a smooth residual that is not affine. A step linearises it."""

    convex = False
    unit: float  # the mean of uniform weights
    counts: Counts

    @abstractmethod
    def pull_back(self, moments: Array, multipliers: Array) -> Array:
        """The gradient in W of ``multipliers @ residual``."""

    @abstractmethod
    def nonlinear(self, moments: Array) -> Array:
        """The moments on which a linearisation depends, in units that make them of order 1."""

    @abstractmethod
    def denominators(self, moments: Array) -> Array:
        """The values that the residual divides by."""

    @abstractmethod
    def groups(self, W: Array) -> tuple[Array, Array]:
        """For each group of rows that makes up a denominator: its heaviest row, and its weight."""

    @property
    def squared(self) -> NonConvexNorm:
        """The sum of the same residual's squares, whichever norm this term takes."""
        return self

    @property
    def least_weight(self) -> float:
        """Of a row of mass 1."""
        return _GROUP_FLOOR * self.unit

    def kept_rows(self, W: Array) -> tuple[Array, Array]:
        """Rows that a step from W must keep, so that no group is emptied, and their minima.

        The heaviest row of each group keeps ``least_weight``, and a dominant row at most halves.
        """
        rows, totals = self.groups(W)
        halves = np.where(W[rows] > _DOMINANT * totals, W[rows] / 2, 0.0)
        return highest_minima(rows, np.maximum(halves, self.least_weight * self.counts.at(rows)))


def highest_minima(rows: Array, minima: Array) -> tuple[Array, Array]:
    """Each of the rows once, in order, with the highest of its minima."""
    if not rows.size:
        return rows, minima
    order = np.lexsort((minima, rows))
    order = order[np.append(rows[order[1:]] != rows[order[:-1]], True)]
    return rows[order], minima[order]


def affine_map(expression: Node, W: cp.Variable) -> tuple[Any, Array]:
    """A and b of ``A @ W + b``. A is dense if it has one row, and else sparse."""
    tape = Tape(expression, [W])
    values = tape.forward([np.zeros(W.shape)])
    offset = flatten([values[tape.root]])
    if expression.size == 1:
        return np.array(tape.gradient(values)[0], ndmin=2), offset
    return affine_matrix(expression, W), offset


def dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def is_smooth(expression: Node, variables: Sequence[cp.Variable]) -> bool:
    return first_kink(expression, variables) is None


#: ``cp.huber`` is a class in CVXPY 1.9, and a function from 1.10.
_HUBER = type(cp.huber(cp.Variable()))


def first_kink(expression: Node, variables: Sequence[cp.Variable]) -> Node | None:
    """An atom on the given variables that has no continuous derivative, if there is one."""
    ids = {variable.id for variable in variables}
    kinks = (
        node
        for node in walk(expression)
        if node.args and not (node.is_atom_smooth() or isinstance(node, _HUBER))
    )
    return next((node for node in kinks if ids & variable_ids(node)), None)
