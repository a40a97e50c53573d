"""Recognise the many ways of writing a norm, a sum of squares, and a bound on one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp

from ..autodiff import scalar_value, summands
from ..boundary import Inequality, Node, Pnorm, Power, Sum, variable_ids

Pieces = list[tuple[float, Node]]


@dataclass(frozen=True, eq=False)
class Norm:
    """``factor * ‖vector‖²`` in the given order of norm, or if ``rooted`` its square root."""

    vector: Node
    factor: float
    order: float
    rooted: bool

    @cached_property
    def inner(self) -> Node:
        """The vector with the factor inside it."""
        return self.vector if self.factor == 1 else math.sqrt(self.factor) * self.vector


def as_norm(pieces: Sequence[tuple[float, Node]]) -> Norm | None:
    """The norm that the pieces add up to, if they do. Sums of squares add up to one."""
    if not pieces or any(factor <= 0 for factor, _ in pieces):
        return None
    if len(pieces) == 1 and (found := _norm_of(pieces[0][1])):
        return _plain(found[0], pieces[0][0] ** 2, found[1], rooted=True)
    parts = []
    for factor, node in pieces:
        if (found := _squares_of(node)) is None:
            return None
        parts.append(_plain(found[0], factor * found[1], 2, rooted=False))
    if len(parts) == 1:
        return parts[0]
    return Norm(cp.hstack([cp.vec(part.inner, order="F") for part in parts]), 1.0, 2, False)


def _plain(vector: Node, factor: float, order: float, rooted: bool) -> Norm:
    """Take any reshaping and scalar factor off the vector."""
    while isinstance(vector, cp.reshape):
        vector = vector.args[0]
    if len(pieces := summands(vector)) == 1 and pieces[0][0]:
        factor, vector = factor * pieces[0][0] ** 2, pieces[0][1]
    return Norm(vector, factor, order, rooted)


def _norm_of(node: Node) -> tuple[Node, float] | None:
    """The argument and the order of a norm."""
    if node.size != 1 or not node.args:
        return None
    inner = node.args[0]
    if isinstance(node, Pnorm) and node.p >= 1:
        return inner, float(node.p)
    if isinstance(node, cp.abs):
        return inner, 2
    if isinstance(node, cp.norm1 | cp.norm_inf):
        return inner, 1 if isinstance(node, cp.norm1) else math.inf
    if isinstance(node, Sum | cp.max) and isinstance(inner, cp.abs):
        return inner.args[0], 1 if isinstance(node, Sum) else math.inf
    return None


def _squares_of(node: Node) -> tuple[Node, float] | None:
    """x and c, if the node is ``c * sum(x²)``."""
    if node.size != 1:
        return None
    if isinstance(node, cp.quad_over_lin) and (divisor := scalar_value(node.args[1])):
        return node.args[0], 1 / divisor
    if isinstance(node, Sum):
        node = node.args[0]
    if not (isinstance(node, Power) and node.p.value == 2):
        return None
    found = _norm_of(node.args[0])
    return (found[0] if found and found[1] == 2 else node.args[0]), 1.0


def is_scalar_bound(constraint: Node) -> bool:
    return isinstance(constraint, Inequality) and constraint.size == 1


def left_side(constraint: Node) -> tuple[Pieces, float]:
    """A scalar inequality, with its variables on the left and one number on the right."""
    pieces = [*summands(constraint.args[0]), *summands(constraint.args[1], -1.0)]
    numbers = [(factor, scalar_value(node)) for factor, node in pieces]
    bound = -sum(factor * number for factor, number in numbers if number is not None)
    return [piece for piece in pieces if variable_ids(piece[1])], bound + 0.0
