"""Convex terms: the usual measure of dispersion, and any other expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import SUM_ERROR, Array
from ..autodiff import Tape, is_analytic, walk
from ..boundary import AddExpression, DivExpression, Elementwise, NegExpression, Node, variable_ids
from ._base import SquaredNorm, Term
from ._divergence import Divergence
from ._space import WeightSpace

_LEAST_WEIGHT = 1e-14


def positive(weights: Array) -> Array:
    """The weights with their zeros raised a little, because an entropy has no gradient at 0."""
    return np.maximum(weights, _LEAST_WEIGHT * (weights.mean() or 1.0))


class ConvexTerm(Term):
    """Any convex expression. ``tape`` takes W, and then the values in ``fixed``.

    With ``shortcuts``, its values at random weights may show that it is a divergence.
    """

    def __init__(
        self,
        expression: Node,
        tape: Tape,
        space: WeightSpace,
        fixed: Sequence[Array] = (),
        *,
        smooth: bool,
        shortcuts: bool = False,
    ) -> None:
        self.expression, self._tape, self._space, self.fixed = expression, tape, space, fixed
        self.smooth, self._shortcuts = smooth, shortcuts

    def value(self, moments: Array) -> float:
        return self._tape.value([self._space.to_user(moments), *self.fixed]).item()

    def gradient(self, moments: Array) -> Array:
        values = self._tape.forward([self._space.to_user(positive(moments)), *self.fixed])
        return self._space.slopes_from_user(self._tape.gradient(values)[0])

    def slope(self, w: Array) -> float:
        """The first-order change if each weight doubled or vanished."""
        return float(np.nan_to_num(np.abs(self.gradient(w)), posinf=0.0) @ w)

    @cached_property
    def entropic(self) -> bool:
        """Whether it has an entropy, whose curvature in a weight is one over that weight."""
        return any(isinstance(x, cp.entr | cp.kl_div | cp.rel_entr) for x in walk(self.expression))

    @cached_property
    def separable(self) -> bool:
        return _is_separable(self.expression, self._space.W)

    @cached_property
    def divergence(self) -> Divergence | None:
        if not (self._shortcuts and is_analytic(self.expression)):
            return None
        return Divergence.matching(self.value, self.gradient, self._space.counts.uniform())


def _is_separable(node: Node, W: Node) -> bool:
    if node.is_affine() or _is_entrywise(node, W):
        return True
    if isinstance(node, cp.quad_over_lin):
        return _is_entrywise(node.args[0], W) and not variable_ids(node.args[1])
    return node.is_atom_affine() and all(_is_separable(arg, W) for arg in node.args)


def _is_entrywise(node: Node, W: Node) -> bool:
    """Whether entry i depends on no weight but the i-th."""
    if node is W or not variable_ids(node):
        return True
    kinds = Elementwise | AddExpression | NegExpression | cp.multiply | DivExpression
    fits = isinstance(node, kinds) and node.shape == W.shape
    return fits and all(_is_entrywise(arg, W) for arg in node.args)


class Dispersion(SquaredNorm):
    """``factor * Σ w² / mass``, which is a multiple of the sum of squares over all copies."""

    separable = True

    def __init__(self, space: WeightSpace, factor: float) -> None:
        self._space, self.factor, self.counts = space, factor, space.counts
        self.residuals = space.counts.n
        #: The value at uniform weights.
        self.uniform = factor * space.counts.n
        self.natural_size = math.sqrt(self.uniform)

    @cached_property
    def _slopes(self) -> Any:
        return np.sqrt(self.counts.over(self.factor))

    @cached_property
    def inner(self) -> Node:
        slopes, W = self._slopes / self._space.unit, self._space.W
        if self.counts.values is not None:
            return cp.multiply(slopes, W)
        return W if math.isclose(slopes, 1, rel_tol=SUM_ERROR) else float(slopes) * W

    @cached_property
    def divergence(self) -> Divergence:
        return Divergence(self.counts.over(2 * self.factor))

    def value(self, moments: Array) -> float:
        return self.factor * float(moments @ self.counts.over(moments))

    def gradient(self, moments: Array) -> Array:
        return self.divergence.weights * moments

    def residual(self, moments: Array) -> Array:
        return self._slopes * moments

    def jacobian(self, moments: Array, entries: Array) -> Array:
        return self._slopes * (np.flatnonzero(entries)[:, None] == np.arange(len(moments)))
