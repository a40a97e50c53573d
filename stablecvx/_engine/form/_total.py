"""Where a constraint fixes the weights' total, that total is a constant in every other term.

``W - mean(W)`` has a dense matrix, and ``W - 1`` a diagonal one. So a variance, or a cap that is
relative to the mean weight, costs no more than a sum of squares or a plain cap. And a weighted sum
of numbers that are far from the origin, such as times, is one of their deviations plus a constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import Array
from ..autodiff import Tape, constant_value, is_matrix_product, substitute
from ..boundary import Equality, Inequality, Node, variable_ids
from ..terms import Affine, WeightSpace, positive
from ._gauge import Gauge
from ._norms import as_norm, is_scalar_bound, left_side
from ._spellings import entries_of, is_smooth

#: Numbers are far from the origin if their mean is more than this many times their deviation.
_FAR = 1e4
_LEVELS = [2.0**power for power in range(-40, 41)]


def centred(root: Node, W: cp.Variable, total: float) -> Node:
    """A convex term with the same value, in which no weighted sum cancels against a constant."""

    def replacement(node: Node) -> Node | None:
        if not (is_matrix_product(node) and any(arg is W for arg in node.args)):
            return None
        other = node.args[node.args[0] is W]
        if (
            variable_ids(other)
            or other.ndim > 2
            or sparse.issparse(values := constant_value(other))
        ):
            return None
        rows = np.asarray(values.T if node.args[0] is W else values)
        means, deviations = rows.mean(axis=-1), rows.std(axis=-1)
        means = means * ((np.abs(means) > _FAR * deviations) & (deviations > 0))
        return (rows - means[..., None]) @ W + means * total if means.any() else None

    return substitute(root, replacement) if root.is_dcp() else root


def with_constant_total(root: Node, W: cp.Variable, total: float) -> Node:
    """A constraint or a penalty with a number for the total, if that makes it plain and convex."""

    def replacement(node: Node) -> Node | None:
        is_sum = node is not root and node.size == 1 and variable_ids(node) and node.is_affine()
        if not is_sum:
            return None
        if not (affine := Affine(node, W)).is_total:
            return node
        return cp.Constant(np.full(node.shape, affine.matrix[0, 0] * total + affine.offset[0]))

    found = substitute(root, replacement)
    return found if found is not root and variable_ids(found) and _is_plain(found) else root


def _is_plain(node: Node) -> bool:
    """A term with any other kink stays as it is. Its slope in the total would be ambiguous."""
    if isinstance(node, cp.Expression):
        return node.is_dcp() and is_smooth(node)
    if not node.is_dcp():
        return False
    if entries_of(node, lambda part: part.is_affine()) is not None:
        return node.size > 1 or not all(side.is_affine() for side in node.args)
    if not is_scalar_bound(node):
        return False
    norm = as_norm(left_side(node)[0])
    return is_smooth(node.expr) or (norm is not None and norm.order == 2)


def slope_in_total(
    written: Node, plain: Node, multipliers: Any, W: cp.Variable, at: Array
) -> float:
    """The part of a term's gradient, times its multipliers, that `with_constant_total` removed.

    It is the same in each weight, so the multiplier of the total makes up for it.
    """
    slopes = []
    for node in (written, plain):
        if isinstance(node, cp.Constraint):
            entries = entries_of(node, is_smooth) if np.size(multipliers) > 1 else None
            node = node.expr if entries is None else entries
        tape = Tape(node, [W])
        slopes.append(tape.gradient(tape.forward([positive(at)]), multipliers)[0].mean())
    return float(slopes[0] - slopes[1])


def read_total(
    constraints: Iterable[Node], affine_of: Callable[[Node], Affine]
) -> tuple[float, bool]:
    """The level at which equal weights meet the constraint on their total; and whether it is exact.

    Failing such a constraint, the level is that of one on a group's total. Failing both, it is 0.
    """
    sums: list[tuple[Affine, bool]] = []
    for each in constraints:
        if each.size == 1 and isinstance(each, Equality | Inequality) and each.expr.is_affine():
            sums.append((affine_of(each.expr), isinstance(each, Equality)))
        elif is_scalar_bound(each):
            pieces, bound = left_side(each)
            norm = as_norm(pieces)
            if norm is not None and norm.vector.size == 1 and norm.vector.is_affine():
                sums.insert(0, (affine_of(norm.vector), bound == 0))
    sums = [
        (affine, exact) for affine, exact in sums if affine.level and (exact or affine.is_total)
    ]
    if not sums:
        return 0.0, False
    affine, exact = max(sums, key=lambda pair: (pair[0].is_total, pair[1]))
    return affine.level or 0.0, exact and affine.is_total


def highest_level(constraints: Iterable[Node], space: WeightSpace) -> float:
    """The greatest power of 2 at which equal weights meet the convex constraints."""
    gauges = [Gauge(each, [space.W]) for each in constraints if each.is_dcp()]

    def is_feasible(level: float) -> bool:
        return all(gauge.excess([level * space.counts.uniform()]) <= 0 for gauge in gauges)

    feasible = list(filter(is_feasible, _LEVELS)) or [1.0]
    is_unbounded = feasible[-1] == _LEVELS[-1]
    return max(feasible[0], 1.0) if is_unbounded else feasible[-1]
