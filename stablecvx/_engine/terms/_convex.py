"""Convex terms: the usual measure of dispersion, and any other expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array
from ..autodiff import Tape, is_analytic, walk
from ..boundary import AddExpression, DivExpression, Elementwise, NegExpression, Node, variable_ids
from ._base import SquaredNorm, Term
from ._counts import Counts
from ._divergence import Divergence

#: Gradients are taken this far inside W > 0, relatively, since an entropy has none at 0.
_INTERIOR = 1e-14


class ConvexTerm(Term):
    """Any convex expression. ``tape`` takes W, then the values in ``fixed``.

    ``uniform`` weights are needed only to tell whether the term is a divergence.
    """

    def __init__(
        self,
        expression: Node,
        tape: Tape,
        fixed: Sequence[Array] = (),
        *,
        smooth: bool,
        uniform: Array | None = None,
    ) -> None:
        self.expression, self._tape, self.fixed = expression, tape, fixed
        self.smooth, self._uniform = smooth, uniform

    def value(self, moments: Array) -> float:
        return self._tape.value([moments, *self.fixed]).item()

    def gradient(self, moments: Array) -> Array:
        return self._tape.gradient(self._tape.forward([self.inside(moments), *self.fixed]))[0]

    @staticmethod
    def inside(W: Array) -> Array:
        return np.maximum(W, _INTERIOR * (W.mean() or 1.0))

    @cached_property
    def entropic(self) -> bool:
        """Whether it has an entropy, whose curvature in a weight is one over that weight."""
        return any(isinstance(x, cp.entr | cp.kl_div | cp.rel_entr) for x in walk(self.expression))

    @cached_property
    def separable(self) -> bool:
        return _is_separable(self.expression, self._tape.inputs[0])

    @cached_property
    def divergence(self) -> Divergence | None:
        if self._uniform is None or not is_analytic(self.expression):
            return None
        return Divergence.matching(self.value, self.gradient, self._uniform)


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
    """``factor * Σ W² / mass``, which is a multiple of the sum of squares over all copies."""

    separable = True

    def __init__(self, W: cp.Variable, factor: float, unit: float, counts: Counts) -> None:
        self.W, self.factor, self.counts = W, factor, counts
        #: The value for uniform weights of the usual total.
        self.uniform = factor * W.size * unit**2
        self.natural_size = math.sqrt(self.uniform)

    @cached_property
    def _slopes(self) -> Any:
        return np.sqrt(self.counts.over(self.factor))

    @cached_property
    def inner(self) -> Node:
        if self.counts.values is not None:
            return cp.multiply(self._slopes, self.W)
        return self.W if self.factor == 1 else math.sqrt(self.factor) * self.W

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
