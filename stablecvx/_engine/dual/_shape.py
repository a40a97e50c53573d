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
from itertools import accumulate
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..autodiff import quote
from ..form import Form, Limit, LinearConstraint
from ..moments import FEW_MOMENTS, Stacked
from ..terms import Affine, AffineNorm, Balance, ConvexTerm, SquaredNorm

#: Each row of K is an unknown of a dense system. More linear rows than the first number are a job
#: for a sparse solver, and so are more than the second if they are as many as the weights.
_MOST_ROWS, _FEW_ROWS = 1000, 50


class Unrecognised(Exception):
    """Says which expression DUAL cannot take, and why."""


class Shape:
    """A form's limits and linear constraints, by the part that each plays.

    It keeps the ``moments`` of an ``earlier`` shape if they are the same, and with them whatever
    has been worked out for them.
    """

    def __init__(self, form: Form, earlier: Shape | None = None) -> None:
        self.form, block = form, form.coefficients
        self.costs: list[Limit] = []  # penalties that are linear in W
        self.divergences: list[Limit] = []
        self.balances: list[Limit] = []
        self.affine: list[Limit | LinearConstraint] = []
        if not block.loss.linear:
            raise Unrecognised(f"{quote(block.loss.expression)} is not linear in the weights")
        for constraint in form.others.values():
            raise Unrecognised(f"{quote(constraint)} is neither linear nor a bound on one number")
        for limit in form.limits:
            self._part_for(limit).append(limit)
        self.affine += [each for each in form.linear if not each.affine.entrywise]
        if not (self.balances or self.affine):
            raise Unrecognised("no constraint is on the weights' total or on any other sum of them")
        maps = [affine_of(each) for each in self.affine]
        for each, count in zip(self.affine, accumulate(len(x.offset) for x in maps)):
            if count > _MOST_ROWS or count >= max(form.n, _FEW_ROWS):
                raise Unrecognised(f"{_quoted(form, each)} brings the linear rows to {count:,}")
        # The moments of a balance term include the weights' total.
        parts = [term.moment_map for _, term in form.balances]
        parts += [x.moment_map for x in maps if not (self.balances and x.is_total)]
        same = earlier is not None and earlier.moments.parts == parts
        self.moments: Stacked = earlier.moments if earlier and same else Stacked(parts)
        self._scale_affine()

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
            return self.costs
        elif term.divergence is not None:
            if limit.bound > term.divergence.least:
                return self.divergences
            reason = "leaves the weights no room"
        elif isinstance(term, AffineNorm):
            return self.affine
        else:
            reason = "is not a sum of squares, an entropy or a Kullback-Leibler divergence"
        raise Unrecognised(f"{_quoted(self.form, limit)} {reason}")

    def _scale_affine(self) -> None:
        """Divide the affine rows by their ``units``, giving ``jacobian @ moments + offset``."""
        totals = [each for each in self.affine if affine_of(each).is_total]
        self.holds_total = any(x.equality or isinstance(x, Limit) for x in totals)
        self.units: list[Any] = []
        places, rows = iter(self.moments.slices[len(self.balances) :]), [np.empty((4, 0))]
        for source in self.affine:
            affine = affine_of(source)
            unit = sizes = affine.sizes * self.form.n
            if (
                isinstance(source, Limit) and not source.equality
            ):  # a norm has one unit for all rows
                unit = source.term.natural_size  # type: ignore[attr-defined]
            if affine.is_total and self.balances:
                first, sizes = self.moments.slices[0].stop - 1, sizes * np.sign(affine.matrix[0, 0])
            else:
                first = next(places).start
            # The multipliers that raise each row's gain by about 1 are those of the totals.
            sets_level = source is totals[0] if totals else source.equality
            level = affine.offset / affine.level / affine.sizes / self.form.n if affine.level else 0
            columns, level = first + np.arange(len(sizes)), np.full(len(sizes), level * sets_level)
            rows.append(np.array([sizes / unit, columns, affine.offset / unit, level]))
            self.units.append(unit)
        slopes, columns, self.offset, self.level = np.hstack(rows)
        structure = columns.astype(np.int32), np.arange(len(slopes) + 1, dtype=np.int32)
        jacobian = sparse.csr_array((slopes, *structure), (len(slopes), self.moments.size))
        self.jacobian = jacobian.toarray() if self.moments.size <= FEW_MOMENTS else jacobian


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
