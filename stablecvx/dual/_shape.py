"""The shape of a weight step that DUAL takes.

::

    minimise    losses @ W + penalties of the two kinds below
    subject to  lower <= W <= upper
                each divergence of W <= its bound
                K @ W + k in a product of simple sets

K stacks the linearised balance terms, the affine norms and the linear constraints.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import cvxpy as cp

from ..autodiff import quote
from ..steps import Limit, LinearConstraint, Split
from ..terms import Affine, AffineNorm, Balance, ConvexTerm, SquaredNorm

#: Each row of K is an unknown of a dense system. More linear rows than the first number are a job
#: for a sparse solver, and so are more than the second if they are as many as the weights.
_MOST_ROWS, _FEW_ROWS = 1000, 50


class Unrecognised(Exception):
    """Says which expression DUAL cannot take, and why."""


@dataclass(frozen=True)
class Shape:
    """A split's limits and linear constraints, by the part that each plays."""

    costs: list[Limit] = field(default_factory=list)  # penalties that are linear in W
    divergences: list[Limit] = field(default_factory=list)
    balances: list[Limit] = field(default_factory=list)
    affine: list[Limit | LinearConstraint] = field(default_factory=list)


def shape_of(split: Split) -> Shape:
    block, shape = split.coefficients, Shape()
    if block is not None and not block.loss.linear:
        raise Unrecognised(f"{quote(block.loss.expression)} is not linear in the weights")
    for constraint in split.others.values():
        raise Unrecognised(f"{quote(constraint)} is not linear, and is not one bound on a number")
    for limit in split.limits:
        _part_for(shape, split, limit).append(limit)
    shape.affine.extend(each for each in split.linear if not each.affine.entrywise)
    if not (shape.balances or shape.affine):
        raise Unrecognised("no constraint is on the weights' total or on any other sum of them")
    count = 0
    for each in shape.affine:
        count += len(affine_of(each).offset)
        if count > _MOST_ROWS or count >= max(split.n, _FEW_ROWS):
            raise Unrecognised(f"{_quoted(split, each)} brings the linear rows to {count:,}")
    return shape


def affine_of(source: Limit | LinearConstraint) -> Affine:
    if isinstance(source, LinearConstraint):
        return source.affine
    assert isinstance(source.term, AffineNorm)
    return source.term.affine


def _part_for(shape: Shape, split: Split, limit: Limit) -> list:
    term = limit.term
    if isinstance(term, Balance):
        if term.order not in (2, math.inf) and not limit.equality:
            reason = "takes a norm other than the Euclidean one and the largest entry"
        elif any(isinstance(source, cp.Variable) for source in term.stated.sources):
            reason = "is not a function of weighted sums over the rows"
        else:
            return shape.balances
    elif isinstance(term, ConvexTerm) and term.expression.is_affine():
        return shape.costs
    elif term.divergence is not None:
        if limit.bound > term.divergence.least:
            return shape.divergences
        reason = "leaves the weights no room"
    elif isinstance(term, AffineNorm):
        return shape.affine
    else:
        reason = "is not a sum of squares, an entropy or a Kullback-Leibler divergence"
    raise Unrecognised(f"{_quoted(split, limit)} {reason}")


def _quoted(split: Split, source: Limit | LinearConstraint) -> str:
    if isinstance(source, LinearConstraint) or source.name in split.constraints:
        return quote(split.constraints[source.name])
    assert isinstance(term := source.term, ConvexTerm | SquaredNorm)
    return quote(term.expression if isinstance(term, ConvexTerm) else cp.sum_squares(term.inner))
