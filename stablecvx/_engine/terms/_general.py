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

from ..._common import Array, Matrix, dense
from ..autodiff import DIFFERENCE, Tape, affine_matrix, flatten, largest, swap, unflatten
from ..boundary import AddExpression, DivExpression, Hstack, Node, Vstack, variable_ids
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
from ._sources import Pairs, WeightedSum, as_weighted_sum
from ._written import WrittenNorm

#: The curvature along a direction is estimated from this many random changes of the moments.
_CHANGES = 4


class GeneralBalance(Balance):
    """The sources are ``change @ moments + at_zero``.

    Those that multiply two columns come from a Gram product, which is never formed as a matrix. The
    others come from an explicit matrix.
    """

    def __init__(self, written: WrittenNorm, passes: Passes) -> None:
        moment_map, self._seeds = _standardise(written, passes)
        super().__init__(written, moment_map)
        self._change = sparse.vstack(self._seeds, "csr")
        self._at_zero = written.moments(np.zeros(self.counts.n))
        self.natural_size, self.residuals = written.natural_size, written.residuals
        self._reduction = written.reduction / self.natural_size
        self._last: tuple[Array | None, Array] = None, self._at_zero
        self._curved = self._find_curved() if written.analytic else np.arange(moment_map.size)
        self.drifts = len(self._curved)

    def _find_curved(self) -> Array:
        """The moments in which an analytic residual is not linear, which show at random weights."""
        along = np.random.default_rng(0).standard_normal(self.residuals)
        curvatures = self._curvatures(self.moments(self.written.random_weights()), along)
        return np.flatnonzero(curvatures >= math.sqrt(DIFFERENCE) * curvatures.max())

    def _sources(self, moments: Array) -> Array:
        if moments is not self._last[0]:
            self._last = moments, self._change @ moments + self._at_zero
        return self._last[1]

    def residual(self, moments: Array) -> Array:
        return self.written.residual(self._sources(moments))

    def _slopes(self, moments: Array, along: Array) -> Array:
        """The gradient of ``along @ residual`` in the moments."""
        written, values = self.written, self.written.forward(self._sources(moments))
        return flatten(written.tape.gradient(values, along @ written.reduction)) @ self._change

    def value(self, moments: Array) -> float:
        residual = self.residual(moments)
        return self.measure(residual if self.outer is None else self.written.expansion @ residual)

    def _in_residual(self, moments: Array) -> Array:
        """The value's gradient in the residual."""
        residual, expansion = self.residual(moments), self.written.expansion
        return (
            self.slopes(expansion @ residual) @ expansion if self.outer else self.slopes(residual)
        )

    def gradient(self, moments: Array) -> Array:
        slopes = self._slopes(moments, self._in_residual(moments))
        return self.moment_map.pull_back(slopes / self.counts.n)

    def in_moments(self, moments: Array) -> Any:
        jacobian, curved = self._linear_parts
        sources = unflatten(self._sources(moments), self.written.sources)
        for matrix, tape in curved:
            jacobian = jacobian + matrix @ tape.jacobian(tape.forward(sources), self._seeds)
        return jacobian

    @cached_property
    def _linear_parts(self) -> tuple[Any, list[tuple[Any, Tape]]]:
        """The residual is affine in the moments and in its outermost nonlinear atoms.

        This gives the constant matrix for the moments, and one for each atom with that atom's tape.
        """
        sources, expression = self.written.sources, self.written.expression
        atoms = largest(expression, _is_nonlinear)
        matrix = self._reduction @ affine_matrix(expression, *sources, *atoms)
        ends = accumulate((atom.size for atom in atoms), initial=len(self._at_zero))
        blocks = [matrix[:, start:end] for start, end in pairwise(ends)]
        tapes = [Tape(atom, sources) for atom in atoms]
        return matrix[:, : len(self._at_zero)] @ self._change, list(zip(blocks, tapes))

    def _curvatures(self, moments: Array, along: Array) -> Array:
        """For each moment, about the length of its row in the Hessian of ``along @ residual``.

        The moments are of order 1, so a sum of their squared changes with these factors is about
        twice the error of a linearisation.
        """
        changes = np.random.default_rng(0).choice([-1.0, 1.0], (_CHANGES, len(moments)))
        slopes = self._slopes(moments, along)
        rows = [self._slopes(moments + DIFFERENCE * change, along) - slopes for change in changes]
        return np.nan_to_num(np.sqrt(np.mean(np.square(rows), axis=0)) / DIFFERENCE, posinf=0.0)

    def _drift(self, slopes: Array) -> Any:
        """The sparse matrix that multiplies each curved moment by its slope."""
        structure = self._curved, np.arange(len(slopes) + 1)
        return sparse.csr_array((slopes, *structure), (len(slopes), self.moment_map.size))

    def linearise(
        self, moments: Array, w: Array, proximal: float = 1.0, direction: Array | None = None
    ) -> Linearisation:
        residual, jacobian = self.residual(moments) / self.natural_size, self.in_moments(moments)
        along = self._in_residual(moments) if direction is None else direction
        along = along if along.any() else np.ones(len(along))
        length = np.linalg.norm(along) if self.outer is None else 2 * self.value(moments) ** 0.5
        curvatures = self._curvatures(moments, along / (length or 1.0))[self._curved]
        if self.one_sided and self.order == 2:  # a sum of squares leaves out the negative entries
            jacobian = sparse.diags_array(1.0 * (residual > 0)) @ jacobian
            residual = np.maximum(residual, 0)
        blocks = jacobian, self._drift(np.sqrt(proximal * curvatures / (2 * self.natural_size)))
        few = self.moment_map.size <= FEW_MOMENTS
        jacobian = np.vstack([dense(x) for x in blocks]) if few else sparse.vstack(blocks, "csr")
        offset = -(jacobian @ moments)
        offset[: self.residuals] += residual
        return Linearisation(jacobian, offset)

    @cached_property
    def pattern(self) -> Any:
        residual = self._reduction @ self.written.tape.pattern(self._seeds)
        return abs(sparse.vstack([residual, self._drift(np.ones(self.drifts))], "csr"))

    def nonlinear(self, moments: Array) -> Array:
        return moments[self._curved]

    def denominators(self, moments: Array) -> Array:
        values = self.written.forward(self._sources(moments))
        return flatten(values[at] for at in self.written.quotients)

    def groups(self, w: Array) -> tuple[Array, Array]:
        return self.written.groups(w)

    def residual_in(self, moments: Node) -> Node:
        """The residual, as a CVXPY expression in the moments."""
        written = self.written
        ends = [0, *accumulate(source.size for source in written.sources)]
        parts = [
            cp.reshape(seed @ moments + self._at_zero[start:end], source.shape, order="F")
            for source, seed, (start, end) in zip(written.sources, self._seeds, pairwise(ends))
        ]
        return written.reduction @ cp.vec(
            swap(written.expression, written.sources, parts), order="F"
        )


def _is_nonlinear(node: Node) -> bool:
    varying = [bool(variable_ids(arg)) for arg in node.args]
    if isinstance(node, DivExpression):
        return varying[1]
    if isinstance(node, AddExpression | Hstack | Vstack):
        return False
    # CVXPY counts products among the affine atoms, so two varying arguments are taken for one.
    return sum(varying) > 1 or (any(varying) and not node.is_atom_affine())


def _standardise(written: WrittenNorm, passes: Passes) -> tuple[Moments, list[Any]]:
    """The moments, and each source's sparse Jacobian in them."""
    sums = [as_weighted_sum(source, written.space.W) for source in written.sources]
    products = {at: each for at, each in enumerate(sums) if each and each.has_pairs}
    explicit = {
        at: _explicit(source, sums[at], written.space.W)
        for at, source in enumerate(written.sources)
        if at not in products
    }
    parts: list[tuple[Sequence[int], Moments, list[Any]]] = []
    if products:
        parts.append((list(products), *_gram_moments(list(products.values()), passes)))
    if explicit:
        parts.append((list(explicit), *_matrix_moments(list(explicit.values()))))
    stacked = Stacked([moments for _, moments, _ in parts])
    seeds: dict[int, Any] = {}
    identity = written.space.total * sparse.eye_array(stacked.size, format="csr")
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
        pairs[np.ix_(left.place, right.place)] = True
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
    count, index = len(columns.place), columns.place
    slopes = columns.scale * (design.scale * design.varies)[index]
    offsets = columns.scale * design.mean[index] + columns.shift
    where = np.tile(np.arange(count), 2), np.r_[index, np.full(count, design.p)]
    return sparse.csr_array((np.r_[slopes, offsets], where), (count, design.p + 1))
