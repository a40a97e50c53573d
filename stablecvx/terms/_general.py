"""Any smooth balance term, linearised by the derivatives of its own expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..autodiff import Node, Values, affine_matrix, flatten, swap
from ..common import Array, Matrix, dense
from ..moments import (
    FEW_MOMENTS,
    Columns,
    Design,
    GramMoments,
    MatrixMoments,
    Moments,
    Passes,
    Stacked,
    distinct,
)
from ._balance import Balance, Linearisation
from ._drift import Drift
from ._sources import Pairs, WeightedSum, as_weighted_sum
from ._stated import StatedNorm

#: The expression ignores the weights' scale if doubling them changes it by less than this fraction.
_SCALE_FREE = 1e-9


class GeneralBalance(Balance):
    """The sources are ``change @ moments + at_zero``.

    Those that multiply two columns come from a Gram product, which is never formed as a matrix. The
    others come from an explicit matrix.
    """

    def __init__(self, stated: StatedNorm, passes: Passes) -> None:
        moment_map, self._seeds = _standardise(stated, passes)
        super().__init__(stated, moment_map)
        self._change = sparse.vstack(self._seeds, "csr")
        self._at_zero = stated.moments(np.zeros(stated.W.size))
        self.natural_size, self.residuals = stated.natural_size, stated.reduction.shape[0]
        self._reduction = stated.reduction / self.natural_size
        self._last: tuple[Array | None, Array, Any] = None, self._at_zero, None

    def _sources(self, moments: Array) -> Array:
        if moments is not self._last[0]:
            self._last = moments, self._change @ moments + self._at_zero, None
        return self._last[1]

    def residual(self, moments: Array) -> Array:
        return self.stated.residual(self._sources(moments))

    def gradient(self, moments: Array) -> Array:
        stated, sources = self.stated, self._sources(moments)
        cotangent = 2 * self.residual(moments) @ stated.reduction
        in_sources = flatten(stated.outer.gradient(stated.forward(sources), cotangent))
        return self.moment_map.pull_back(in_sources @ self._change / (self.unit * self.counts.n))

    def _derivatives(self, moments: Array) -> tuple[Values, Any, Values]:
        """On the outer tape: each node's value, and its Jacobians in its arguments and moments."""
        sources, outer = self._sources(moments), self.stated.outer
        if self._last[2] is None:
            values = self.stated.forward(sources)
            local = outer.local_jacobians(values)
            found = values, local, outer.jacobians(local, self._seeds, self._at_random)
            self._last = moments, sources, found
        return self._last[2]

    @cached_property
    def _at_random(self) -> Values:
        local = self.stated.outer.local_jacobians(self.stated.forward(self.stated.at_random))
        return self.stated.outer.jacobians(local, self._seeds)

    def in_moments(self, moments: Array) -> Any:
        return self._reduction @ self._derivatives(moments)[2][self.stated.outer.root]

    @cached_property
    def _drift(self) -> Drift:
        stated = self.stated
        doubled = stated.entries(2 * stated.at_random - self._at_zero)
        scale_free = np.allclose(doubled, stated.entries(stated.at_random), _SCALE_FREE, atol=0)
        return Drift(stated.outer, self._at_random, self.moment_map, scale_free)

    def linearise(
        self, moments: Array, w: Array, proximal: float = 1.0, direction: Array | None = None
    ) -> Linearisation:
        values, local, jacobians = self._derivatives(moments)
        entries = flatten([values[self.stated.outer.root]])
        along = entries if direction is None else direction @ self._reduction
        drift = self._drift.rows(values, local, jacobians, along, moments)
        drift *= math.sqrt(proximal / self.natural_size)
        blocks = self.in_moments(moments), drift
        few = self.moment_map.size <= FEW_MOMENTS
        jacobian = np.vstack([dense(x) for x in blocks]) if few else sparse.vstack(blocks, "csr")
        offset = -(jacobian @ moments)
        offset[: self.residuals] += self._reduction @ entries
        return Linearisation(jacobian, offset)

    @cached_property
    def pattern(self) -> Any:
        residual = self._reduction @ self._at_random[self.stated.outer.root]
        return abs(sparse.vstack([residual, self._drift.pattern], "csr"))

    def nonlinear(self, moments: Array) -> Array:
        return moments if self.stated.quotients else moments[self._drift.moments_used]

    def denominators(self, moments: Array) -> Array:
        values = self.stated.forward(self._sources(moments))
        return flatten(values[at] for at in self.stated.quotients)

    def groups(self, W: Array) -> tuple[Array, Array]:
        return self.stated.groups(W)

    def residual_in(self, moments: Node) -> Node:
        """The residual, as a CVXPY expression in the moments."""
        stated = self.stated
        ends = [0, *accumulate(source.size for source in stated.sources)]
        parts = [
            cp.reshape(seed @ moments + self._at_zero[start:end], source.shape, order="F")
            for source, seed, (start, end) in zip(stated.sources, self._seeds, pairwise(ends))
        ]
        return stated.reduction @ cp.vec(swap(stated.expression, stated.sources, parts), order="F")


def _standardise(stated: StatedNorm, passes: Passes) -> tuple[Moments, list[Any]]:
    """The moments, and each source's sparse Jacobian in them."""
    sums = [as_weighted_sum(source, stated.W) for source in stated.sources]
    products = {at: each for at, each in enumerate(sums) if each and each.has_pairs}
    explicit = {
        at: _explicit(source, sums[at], stated.W)
        for at, source in enumerate(stated.sources)
        if at not in products
    }
    parts: list[tuple[Sequence[int], Moments, list[Any]]] = []
    if products:
        parts.append((list(products), *_gram_moments(list(products.values()), passes)))
    if explicit:
        parts.append((list(explicit), *_matrix_moments(list(explicit.values()))))
    stacked, seeds = Stacked([moments for _, moments, _ in parts]), {}
    identity = stated.unit * stated.counts.n * sparse.eye_array(stacked.size, format="csr")
    for (positions, _, jacobians), place in zip(parts, stacked.slices):
        seeds |= {at: jacobian @ identity[place] for at, jacobian in zip(positions, jacobians)}
    return stacked, [seeds[at] for at in range(len(sums))]


def _explicit(source: Node, found: WeightedSum | None, W: cp.Variable) -> Matrix:
    """The matrix that takes W to a source."""
    if found is None:
        return affine_matrix(source, W)
    sides = [side for side in (found.left, found.right) if side is not None]
    return found.factor * (sides[0].T if sides else np.ones((1, W.size)))


def _matrix_moments(matrices: list[Matrix]) -> tuple[Moments, list[Any]]:
    """Each distinct row once, scaled, and centred unless it is sparse; then a row of ones."""
    n, any_sparse = matrices[0].shape[1], any(map(sparse.issparse, matrices))
    rows = (
        sparse.vstack(list(map(sparse.csr_array, matrices))) if any_sparse else np.vstack(matrices)
    )
    first, labels = distinct(rows @ np.random.default_rng(0).standard_normal(n))
    means = np.zeros(len(first)) if any_sparse else rows[first].mean(axis=1)
    rows = rows[first] if any_sparse else rows[first] - means[:, None]
    sizes = np.sqrt((rows**2).sum(axis=1) / n)
    rows = sparse.diags_array(1 / np.where(sizes > 0, sizes, 1.0)) @ rows
    stack = sparse.vstack if any_sparse else np.vstack
    jacobian = sparse.hstack([sparse.diags_array(sizes), sparse.csr_array(means[:, None])], "csr")
    owners = np.split(labels, np.cumsum([matrix.shape[0] for matrix in matrices])[:-1])
    return MatrixMoments(stack([rows, np.ones((1, n))])), [jacobian[own] for own in owners]


def _gram_moments(sums: list[WeightedSum], passes: Passes) -> tuple[Moments, list[Any]]:
    merged = Pairs.together(sums)
    products = passes.over(merged.F)
    pairs = np.zeros((products.f.p, products.f.p), dtype=bool)
    for left, right in merged.sides:
        pairs[np.ix_(left.index, right.index)] = True
    moments = GramMoments(products, np.triu(pairs | pairs.T))
    # The position among the moments of each entry of the Gram matrix, which is symmetric.
    places = moments.as_gram(np.arange(moments.size)).astype(int)
    places = np.maximum(places, places.T).ravel()
    select = sparse.eye_array(moments.size, format="csr")[places]
    jacobians = []
    for each, sides in zip(sums, merged.sides):
        left, right = (_in_design(columns, products.f) for columns in sides)
        jacobians.append(each.factor * sparse.kron(right, left, "csr") @ select)
    return moments, jacobians


def _in_design(columns: Columns, design: Design) -> Any:
    """The sparse matrix that takes a design's standardised columns, and ones, to the columns."""
    count, index = len(columns.index), columns.index
    slopes = columns.scale * (design.scale * design.varies)[index]
    offsets = columns.scale * design.mean[index] + columns.shift
    where = np.tile(np.arange(count), 2), np.r_[index, np.full(count, design.p)]
    return sparse.csr_array((np.r_[slopes, offsets], where), (count, design.p + 1))
