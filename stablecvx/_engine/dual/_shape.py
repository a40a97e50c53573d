"""The shape of a weight step that DUAL takes. DUAL is our own solver, which works on the dual.

::

    minimise    losses @ w + penalties of the two kinds below
    subject to  lower <= w <= upper
                each divergence of w <= its bound
                K @ w + k in a product of simple sets

A *divergence* is a sum of squares or of entropies, with one for each weight. The *rows*
``K @ w + k`` are the linearised balance terms, and then the affine norms and linear constraints.
K is never formed. It is a small Jacobian times the map from the weights to their moments.
"""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..autodiff import quote
from ..form import Form, Limit, LinearConstraint
from ..moments import FEW_MOMENTS, Stacked
from ..terms import Affine, AffineNorm, Balance, ConvexTerm, SquaredNorm

#: DUAL solves a dense system with an unknown for each row of K. So it leaves a step with more
#: linear rows than this to a sparse solver.
_MOST_ROWS = 1000
#: It gains nothing either if there are as many rows as weights, unless both are fewer than this.
_FEW_ROWS = 50


class Unrecognised(Exception):
    """Says which expression DUAL cannot take, and why."""


class Shape:
    """A form's limits and linear constraints, sorted by the part that each plays in the step.

    If an ``earlier`` shape has the same ``moments``, this one takes over that very object. The
    Hessian that DUAL has built up for those moments then stays in use.
    """

    def __init__(self, form: Form, earlier: Shape | None = None) -> None:
        self.form, loss = form, form.coefficients.loss
        if not loss.linear:
            raise Unrecognised(f"{quote(loss.expression)} is not linear in the weights")
        if form.space.extras:
            raise Unrecognised("other variables move with the weights")
        if form.others:
            first = next(iter(form.others.values()))
            raise Unrecognised(f"{quote(first)} is neither linear nor a bound on one number")

        self.costs: list[Limit] = []  # penalties that are linear in w
        self.divergences: list[Limit] = []
        self.balances: list[Limit] = []
        self.affine: list[Limit | LinearConstraint] = []
        for limit in form.limits:
            self._part_for(limit).append(limit)
        self.affine += [each for each in form.linear if not each.affine.entrywise]
        self._check_rows()

        parts = [term.moment_map for _, term in form.balances]
        parts += [affine_of(each).moment_map for each in self.affine if self._has_moments(each)]
        is_same = earlier is not None and earlier.moments.parts == parts
        self.moments: Stacked = earlier.moments if earlier and is_same else Stacked(parts)

        self._totals = [each for each in self.affine if affine_of(each).is_total]
        #: Whether a constraint keeps the weights' total from growing.
        self.holds_total = any(x.equality or isinstance(x, Limit) for x in self._totals)
        #: What the rows of each affine constraint are divided by, so that they are of order 1.
        self.units = [self._unit_of(each) for each in self.affine]
        self._state_affine_rows()

    def _check_rows(self) -> None:
        if not (self.balances or self.affine):
            raise Unrecognised("no constraint is on the weights' total or on any other sum of them")
        count = 0
        for each in self.affine:
            count += len(affine_of(each).offset)
            if count > _MOST_ROWS or count >= max(self.form.n, _FEW_ROWS):
                raise Unrecognised(
                    f"{_quoted(self.form, each)} brings the linear rows to {count:,}"
                )

    def _has_moments(self, source: Limit | LinearConstraint) -> bool:
        """A total needs none of its own, since a balance term's last moment is the mean weight."""
        return not (self.balances and affine_of(source).is_total)

    def _part_for(self, limit: Limit) -> list:
        term = limit.term
        if isinstance(term, Balance):
            if term.outer or (term.order not in (2, math.inf) and not limit.equality):
                reason = "bounds something other than a Euclidean norm or a largest entry"
            elif any(isinstance(source, cp.Variable) for source in term.written.sources):
                reason = "is not a function of weighted sums over the rows"
            else:
                return self.balances
        elif isinstance(term, ConvexTerm) and term.expression.is_affine():
            return self.costs  # it is a penalty, since an affine bound is read as a linear one
        elif term.divergence is not None:
            if limit.bound > term.divergence.least:
                return self.divergences
            reason = "leaves the weights no room"
        elif isinstance(term, AffineNorm):
            return self.affine
        else:
            reason = "is not a sum of squares, an entropy or a Kullback-Leibler divergence"
        raise Unrecognised(f"{_quoted(self.form, limit)} {reason}")

    def _unit_of(self, source: Limit | LinearConstraint) -> Any:
        """A norm's rows must share one unit, or its ball would become an ellipsoid."""
        if isinstance(source, Limit) and not source.equality:
            return source.natural_size
        return affine_of(source).sizes * self.form.n

    def _state_affine_rows(self) -> None:
        """Write them as ``jacobian @ moments + offset``. Each row depends on one moment."""
        slopes, columns, offsets, raising = (list[Any]([np.empty(0)]) for _ in range(4))
        places = iter(self.moments.slices[len(self.balances) :])
        for source, unit in zip(self.affine, self.units):
            affine = affine_of(source)
            # A moment is a mean, of a row that has been divided by its size. This undoes both.
            slope = affine.sizes * self.form.n
            if self._has_moments(source):
                first = next(places).start
            else:  # the row is a multiple of the mean weight, and that multiple may be negative
                first = self.moments.slices[0].stop - 1
                slope = slope * np.sign(affine.matrix[0, 0])
            slopes.append(slope / unit)
            columns.append(first + np.arange(len(slope)))
            offsets.append(affine.offset / unit)
            raising.append(self._raising_multipliers(source))
        self.offset = np.concatenate(offsets)
        #: Multipliers for these rows that raise the gain of every weight by about 1. A cold start
        #: adds as much of them as makes the weights average 1.
        self.raising = np.concatenate(raising)
        count = len(self.offset)
        structure = np.concatenate(columns).astype(np.int32), np.arange(count + 1, dtype=np.int32)
        jacobian = sparse.csr_array(
            (np.concatenate(slopes), *structure), (count, self.moments.size)
        )
        self.jacobian = jacobian.toarray() if self.moments.size <= FEW_MOMENTS else jacobian

    def _raising_multipliers(self, source: Limit | LinearConstraint) -> Any:
        """They are on the weights' total. If nothing holds that, they are on the groups' totals."""
        affine = affine_of(source)
        is_used = source is self._totals[0] if self._totals else source.equality
        if not (is_used and affine.level):
            return np.zeros(len(affine.offset))
        return affine.offset / affine.level / affine.sizes / self.form.n


def affine_of(source: Limit | LinearConstraint) -> Affine:
    if isinstance(source, LinearConstraint):
        return source.affine
    assert isinstance(source.term, AffineNorm)
    return source.term.affine


def _quoted(form: Form, source: Limit | LinearConstraint) -> str:
    if isinstance(source, LinearConstraint) or source.name in form.constraints:
        return quote(form.constraints[source.name])
    assert isinstance(term := source.term, ConvexTerm | SquaredNorm)
    return quote(term.expression if isinstance(term, ConvexTerm) else cp.sum_squares(term.inner))
