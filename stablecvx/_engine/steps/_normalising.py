"""Expressions restated in new unknowns, so that each of their parts is of order 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp

from ..autodiff import Tape, substitute
from ..boundary import Equality, Inequality, Node, Power, nonneg_wrap, nonpos_wrap, variable_ids
from ..form import Scales, rms, structure_of

#: Multiplying these atoms' arguments by a positive number multiplies their values by the same.
_HOMOGENEOUS = cp.abs, cp.maximum, cp.minimum, cp.max, cp.min, cp.norm1, cp.norm_inf, cp.Pnorm


def stand_ins(scales: Scales) -> list[Node]:
    """For each variable, an affine function of new variables that are of order 1."""
    found = [cp.multiply(scales.uniform(), cp.Variable(scales.variables[0].shape, nonneg=True))]
    frame, start = scales.sizes.frame, 0
    if not len(frame.sizes):
        return found
    move = frame.stretched(cp.Variable(len(frame.sizes)))
    for variable in scales.variables[1:]:
        own = slice(start, start := start + variable.size)
        if structure := structure_of(variable):
            found.append(rms(frame.sizes[own]) * cp.Variable(variable.shape, **structure))
            continue
        entries = scales.sizes.theta[own] + cp.multiply(frame.sizes[own], move[own])
        new = cp.reshape(entries, variable.shape, order="F")
        # The DCP rules need to know the sign. The variable's domain is among the constraints.
        if variable.is_nonneg() or variable.is_nonpos():
            new = nonneg_wrap(new) if variable.is_nonneg() else nonpos_wrap(new)
        found.append(new)
    return found


def normalised(scales: Scales, root: Node, new: Sequence[Node]) -> Node:
    """The tree with ``new`` in place of the variables, and its atoms' arguments of order 1.

    A solver gives each atom variables of its own, and its tolerances on those are absolute.
    """
    ids, replacements = {x.id for x in scales.variables}, dict(zip(map(id, scales.variables), new))

    def replacement(node: Node) -> Node | None:
        degree = _degree(node)
        if degree is None or not set() < variable_ids(node) <= ids:
            return replacements.get(id(node))
        scaled = node.args if isinstance(node, _HOMOGENEOUS) else node.args[:1]
        size = max(rms(Tape(x, scales.variables).value(scales.samples[0])) for x in scaled) or 1.0
        args = [substitute(arg, replacement) / size for arg in scaled]
        if isinstance(node, cp.HuberAtom):
            return size**degree * cp.huber(args[0], node.M.value / size)
        return size**degree * node.copy(args + node.args[len(args) :])

    return substitute(root, replacement)


def normalised_constraint(
    scales: Scales, constraint: Node, new: Sequence[Node]
) -> tuple[Node, Any]:
    """The same in units of its gauge; and the factor that gives back its dual value."""
    if not variable_ids(constraint) <= {variable.id for variable in scales.variables}:
        return normalised(scales, constraint, new), 1.0
    size = scales.gauge(constraint).size
    if not isinstance(constraint, Inequality | Equality):
        return constraint.copy(
            [normalised(scales, x, new) / size for x in constraint.args]
        ), 1 / size
    rate = 1 / size.reshape(constraint.shape, order="F")
    values = cp.multiply(rate, normalised(scales, constraint.expr, new))
    return values == 0 if isinstance(constraint, Equality) else values <= 0, rate


def _degree(node: Node) -> float | None:
    """The power of a factor of the atom's argument that comes out of the atom, if one does."""
    if isinstance(node, Power):
        return float(node.p.value)
    divides_by_number = isinstance(node, cp.quad_over_lin) and not variable_ids(node.args[1])
    if divides_by_number or isinstance(node, cp.HuberAtom):
        return 2
    return 1 if isinstance(node, _HOMOGENEOUS) else None
