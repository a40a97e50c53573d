"""Take apart a constraint that is written with maxima, or on functions that are not convex."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from ..autodiff import add_up, first_kink, largest, summands, swap
from ..boundary import PSD, SOC, Equality, Inequality, Node, NonNeg, ZeroCone, variable_ids


def with_two_sides(constraint: Node) -> Node:
    """The same constraint as ``left <= right`` or ``left == right``, unless it is a convex cone."""
    if isinstance(constraint, SOC) and not constraint.is_dcp():
        return cp.norm(constraint.args[1], axis=constraint.axis) <= constraint.args[0]
    if isinstance(constraint, PSD) and not constraint.is_dcp():
        return cp.lambda_max(-(constraint.expr + constraint.expr.T) / 2) <= 0
    if isinstance(constraint, NonNeg):
        return constraint.args[0] >= 0
    return constraint.args[0] == 0 if isinstance(constraint, ZeroCone) else constraint


def entries_of(constraint: Node, wanted: Callable[[Node], bool]) -> Node | None:
    """A vector that ``wanted`` accepts, which is 0, or at most 0, just where the constraint holds.

    It has one or more entries for each of the constraint's: ``abs(x) <= c`` gives ``x - c`` and
    ``-x - c``. `fold` adds their multipliers up.
    """
    if not isinstance(constraint, Inequality | Equality):
        return None
    parts = [constraint.expr]
    if isinstance(constraint, Inequality):
        parts = _unfolded(constraint.expr, wanted)
    fits = constraint.size == 1 or all(part.shape == constraint.shape for part in parts)
    if not (fits and all(map(wanted, parts))):
        return None
    return parts[0] if len(parts) == 1 else cp.hstack([cp.vec(x, order="F") for x in parts])


def fold(multipliers: Any, constraint: Node) -> Any:
    """The constraint's dual value, from a multiplier for each of `entries_of`."""
    total = np.ravel(multipliers, order="F").reshape(-1, constraint.size).sum(axis=0)
    return total.reshape(constraint.shape, order="F") if constraint.size > 1 else total.item()


def _unfolded(expression: Node, wanted: Callable[[Node], bool]) -> list[Node]:
    """Expressions whose largest entry is this one's, with as few maxima in them as can be."""
    pieces = [] if wanted(expression) else summands(expression)
    others = [at for at, (_, node) in enumerate(pieces) if not wanted(node)]
    if len(others) != 1:
        return [expression]
    factor, atom = pieces.pop(others[0])
    if isinstance(atom, cp.max | cp.min | cp.norm_inf) and expression.size > 1:
        return [expression]
    if isinstance(atom, cp.abs | cp.norm_inf) and factor > 0:
        branches = [atom.args[0], -atom.args[0]]
    elif isinstance(atom, cp.max | cp.maximum if factor > 0 else cp.min | cp.minimum):
        branches = atom.args
    else:
        return [expression]
    return [
        x for branch in branches for x in _unfolded(add_up([(factor, branch), *pieces]), wanted)
    ]


def is_smooth(node: Node) -> bool:
    return first_kink(node, node.variables()) is None


def outer_and_inner(expression: Node) -> tuple[Node, list[cp.Variable], list[Node]]:
    """The expression with a variable for each of its largest smooth parts; those; and the parts."""
    inner = largest(expression, lambda node: bool(variable_ids(node)) and is_smooth(node))
    variables = [cp.Variable(part.shape) for part in inner]
    # Some atoms check that their argument is symmetric.
    marked = [
        cp.symmetric_wrap(x) if x.ndim == 2 and part.is_symmetric() else x
        for x, part in zip(variables, inner)
    ]
    return swap(expression, inner, marked), variables, inner
