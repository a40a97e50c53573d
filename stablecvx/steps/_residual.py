"""A non-convex norm, with its values and linearisation derived from its expression alone."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.sum import Sum
from scipy import sparse

from ..common import Array
from ._counts import Counts
from ._drift import Drift, distinct, row_spread
from ._rules import is_matrix_product
from ._tape import Tape, Values, affine_matrix
from ._terms import NonConvexNorm
from ._trees import Node, flatten, largest, swap, unflatten, variable_ids

#: Random combinations of the residual's entries, from which its curvature is estimated.
_CURVATURE_PROBES = 16
#: A moment that involves this fraction of the rows or more loses no sparsity by being centred.
_DENSE = 0.9
#: A moment that varies this little over the rows, relatively, is a multiple of the total.
_FLAT = 1e-13
_BLOCK_ROWS = 2000


@dataclass(frozen=True)
class Linearisation:
    """The residual is near ``jacobian @ z + offset``, with ``z = basis @ W``.

    The squared norm of ``drift @ z + drift_offset`` estimates the error.
    """

    jacobian: Any
    offset: Array
    drift: Any
    drift_offset: Array


class DerivedNorm(NonConvexNorm):
    """The expression is cut in two: moments that are linear in W, and a small function of them.

    The last moment is the weights' total.
    """

    def __init__(
        self,
        inner: Node,
        W: cp.Variable,
        unit: float,
        counts: Counts | None = None,
        order: float = 2,
    ) -> None:
        self.counts = counts or Counts(W.size)
        self.inner, self.W, self.unit, self.order, self.smooth = inner, W, unit, order, order == 2
        self.sources = [*largest(inner, _is_moment), cp.sum(W)]
        self._source_tapes = [Tape(source, [W]) for source in self.sources]
        self._outer = Tape(inner, self.sources)
        self._last: tuple[Array | None, Values] = None, []

    @cached_property
    def squared(self) -> DerivedNorm:
        return self if self.order == 2 else DerivedNorm(self.inner, self.W, self.unit, self.counts)

    def moments(self, W: Array) -> Array:
        return flatten(tape.value([W]) for tape in self._source_tapes)

    def _forward(self, moments: Array) -> Values:
        if moments is not self._last[0]:
            self._last = moments, self._outer.forward(unflatten(moments, self.sources))
        return self._last[1]

    def _entries(self, moments: Array) -> Array:
        return flatten([self._forward(moments)[self._outer.root]])

    def value(self, moments: Array) -> float:
        return float(np.linalg.norm(self._entries(moments), self.order)) ** 2

    def gradient(self, moments: Array) -> Array:
        values = self._forward(moments)
        return self._to_weights(values, 2 * values[self._outer.root])

    def _to_weights(self, values: Values, cotangent: Array, start: int | None = None) -> Array:
        gradient = np.zeros(self.W.size)
        for tape, part in zip(self._source_tapes, self._outer.backward(values, cotangent, start)):
            if part is not None:
                gradient += tape.gradient(tape.constants(), part)[0]
        return gradient

    def curvature(self, moments: Array) -> Array:
        return deque(self.curvatures(moments), maxlen=1)[0]

    def curvatures(self, moments: Array) -> Iterator[Array]:
        values, size, total = self._forward(moments), self.inner.size, np.zeros(self.W.size)
        random, few = np.random.default_rng(0), size <= _CURVATURE_PROBES
        for index in range(min(size, _CURVATURE_PROBES)):
            probe = (
                1.0 * (np.arange(size) == index)
                if few
                else 2.0 * random.integers(2, size=size, dtype=bool) - 1
            )
            total = total + self._to_weights(values, probe) ** 2 * (
                2 if few else 2 / _CURVATURE_PROBES
            )
            yield total

    # What is special about the expression shows at weights that are in no way special.

    @cached_property
    def _probe(self) -> Array:
        draws = np.random.default_rng(0).exponential(size=self.W.size)
        return self.moments(self.unit * self.counts.times(draws))

    @cached_property
    def natural_size(self) -> float:
        uniform = self._entries(self.moments(self.counts.uniform(self.unit)))
        # Sampling noise sets the size for data that happen to be balanced already.
        noise = self._entries(self._probe) - uniform
        noise *= min(math.sqrt(self.counts.n / self.counts.total), 1.0)
        return float(max(np.linalg.norm(uniform), np.linalg.norm(noise))) or 1.0

    @cached_property
    def reduction(self) -> Any:
        """The sparse matrix that takes the expression's entries to the residual.

        It drops the entries that are always 0, and merges those that are always equal.
        """
        entries = self._entries(self._probe)
        used = np.flatnonzero(entries) if entries.any() else np.zeros(1, dtype=int)
        first, groups = distinct(entries[used])
        weights = np.bincount(groups) ** (1 / self.order)
        shape = len(first), len(entries)
        return sparse.csr_array((weights, (np.arange(len(first)), used[first])), shape)

    def residual(self, moments: Array) -> Array:
        return self.reduction @ self._entries(moments)

    def pull_back(self, moments: Array, multipliers: Array) -> Array:
        return self._to_weights(self._forward(moments), multipliers @ self.reduction)

    @cached_property
    def matrix(self) -> Any:
        """The sparse matrix of the map from W to the moments."""
        return sparse.vstack([affine_matrix(source, self.W) for source in self.sources], "csr")

    @cached_property
    def _seeds(self) -> list[Any]:
        identity = sparse.eye_array(len(self._probe), format="csr")
        ends = np.cumsum([source.size for source in self.sources])
        return [identity[end - source.size : end] for source, end in zip(self.sources, ends)]

    def _derivatives(self, moments: Array) -> tuple[Values, Any, Values]:
        values = self._forward(moments)
        local = self._outer.local_jacobians(values)
        return values, local, self._outer.jacobians(local, self._seeds, self._at_probe)

    @cached_property
    def _at_probe(self) -> Values:
        local = self._outer.local_jacobians(self._forward(self._probe))
        return self._outer.jacobians(local, self._seeds)

    def jacobian(self, moments: Array) -> Array:
        in_moments = self.reduction @ self._derivatives(moments)[2][self._outer.root]
        return (in_moments @ self.matrix).toarray()

    @cached_property
    def _drift(self) -> Drift:
        # A moment that is written twice is one moment. Two entries of one subtree are two, even
        # if their columns happen to be equal.
        labels = distinct(self._probe)[1]
        ranks = flatten(_occurrences(part) for part in unflatten(labels, self.sources))
        labels = np.unique(labels * len(labels) + ranks, return_inverse=True)[1]
        codes = np.random.default_rng(0).standard_normal(len(labels))[labels]
        entries, doubled = self._entries(self._probe), self._entries(2 * self._probe)
        scale_free = np.allclose(doubled, entries, rtol=1e-9, atol=0)
        return Drift(self._outer, self._at_probe, codes, self.matrix, scale_free)

    def _rows(self, moments: Array, W: Array, direction: Array | None) -> tuple[Array, Any, Any]:
        values, local, jacobians = self._derivatives(moments)
        entries = flatten([values[self._outer.root]])
        along = entries if direction is None else direction @ self.reduction
        drift = self._drift.rows(values, local, jacobians, along, moments, W)
        return self.reduction @ entries, self.reduction @ jacobians[self._outer.root], drift

    @cached_property
    def _in_moments(self) -> Any:
        """Where the residual's Jacobian in the moments can be other than 0."""
        return abs(self.reduction @ self._at_probe[self._outer.root])

    @cached_property
    def _coordinates(self) -> tuple[Any, Any]:
        """``basis`` and ``change``, with ``matrix = change @ basis`` for the moments in use.

        Solvers need rows of like length, and not all nearly parallel to the row of the total.
        """
        matrix, n = self.matrix, self.W.size
        used = (self._in_moments.sum(axis=0) + self._drift.moments_used()) > 0
        means = np.where(np.diff(matrix.indptr) >= _DENSE * n, matrix.sum(axis=1) / n, 0.0)
        used[-1], means[-1] = True, 0.0
        rows = np.flatnonzero(used)
        ones = sparse.csr_array(np.ones((1, n)))
        centred = matrix[rows] - sparse.csr_array(means[rows, None]) @ ones
        lengths = np.sqrt((centred**2).sum(axis=1))
        varies = lengths > _FLAT * np.abs(means[rows]) * np.sqrt(n)
        rows, lengths = rows[varies], lengths[varies] * self.unit
        change = sparse.lil_array((matrix.shape[0], len(rows)))
        change[:, [-1]] = (means * used * lengths[-1])[:, None]
        change[rows, np.arange(len(rows))] = lengths
        return sparse.diags_array(1 / lengths) @ centred[varies], change.tocsr()

    @property
    def basis(self) -> Any:
        return self._coordinates[0]

    @cached_property
    def patterns(self) -> tuple[Any, Any]:
        """Where a linearisation's Jacobian and its drift can be other than 0."""
        change = abs(self._coordinates[1])
        return (self._in_moments @ change).tocoo(), (self._drift.pattern @ change).tocoo()

    def linearise(self, moments: Array, W: Array, direction: Array | None = None) -> Linearisation:
        """At ``moments``. The error is estimated along ``direction``, by default the residual."""
        residual, jacobian, drift = self._rows(moments, W, direction)
        change, shift = self._coordinates[1], self._at_zero - moments
        return Linearisation(
            jacobian @ change, residual + jacobian @ shift, drift @ change, drift @ shift
        )

    @cached_property
    def wide(self) -> bool:
        """Whether the weights are fewer than the residuals, which makes `factors` smaller."""
        return self.order == 2 and self.W.size + 1 < self.reduction.shape[0]

    @property
    def drift_size(self) -> int:
        return self._drift.pattern.shape[0]

    def factors(self, moments: Array, W: Array) -> tuple[Array, Array]:
        """Triangular T, where ``‖T @ (*W, 1)‖`` is the linearised residual's or drift's norm."""
        residual, jacobian, drift = self._rows(moments, W, None)
        shift = self._at_zero - moments
        maps = (jacobian, residual + jacobian @ shift), (drift, drift @ shift)
        first, second = (_factor(rows.tocsr(), self.matrix, offset) for rows, offset in maps)
        return first, second

    def residual_in(self, z: cp.Variable, W: Array) -> Node:
        """The residual as an expression in ``z = basis @ W``. Unused moments are those of W."""
        change = self._coordinates[1]
        fixed = np.where(np.diff(change.indptr) > 0, self._at_zero, self.moments(W))
        ends = np.cumsum([source.size for source in self.sources])
        parts = [
            cp.reshape(change[part] @ z + fixed[part], source.shape, order="F")
            for source, part in (
                (x, slice(end - x.size, end)) for x, end in zip(self.sources, ends)
            )
        ]
        return self.reduction @ cp.vec(swap(self.inner, self.sources, parts), order="F")

    @cached_property
    def _at_zero(self) -> Array:
        return self.moments(np.zeros(self.W.size))

    def nonlinear(self, moments: Array) -> Array:
        used, spread = self._spreads
        return moments[used] / spread

    @cached_property
    def _spreads(self) -> tuple[Array | slice, Array]:
        used = self._drift.moments_used() > 0 if not self._quotients else slice(None)
        spread = row_spread(self.matrix[used]) * self.unit * self.W.size
        return used, np.where(spread > 0, spread, np.inf)

    @cached_property
    def _quotients(self) -> list[int]:
        """The positions of the denominators on the outer tape."""
        tape = self._outer
        return [
            tape.arguments[at][1]
            for at in tape.operations
            if isinstance(tape.nodes[at], DivExpression) and not tape.is_linear(at)
        ]

    def denominators(self, moments: Array) -> Array:
        values = self._forward(moments)
        return flatten(values[at] for at in self._quotients)

    @cached_property
    def _members(self) -> list[Array]:
        """For each denominator that is a sum of weights, the rows that it sums, as packed bits."""
        members, values = [], self._forward(self._probe) if self._quotients else []
        for at in self._quotients:
            if self._outer.nodes[at].is_affine():
                entries = flatten([values[at]])
                for entry in distinct(entries)[0]:
                    row = self._to_weights(values, 1.0 * (np.arange(len(entries)) == entry), at)
                    if row.min() >= 0 < row.max():
                        members.append(np.packbits(row > 0))
        return members

    def groups(self, W: Array) -> tuple[Array, Array]:
        weights = (np.unpackbits(bits, count=len(W)) * W for bits in self._members)
        found = np.reshape([(inside.argmax(), inside.sum()) for inside in weights], (-1, 2))
        return found[:, 0].astype(int), found[:, 1]


def _factor(rows: Any, matrix: Any, offset: Array) -> Array:
    """The R of the QR decomposition of ``[rows @ matrix, offset]``, which is never formed whole."""
    factor, size = np.empty((0, matrix.shape[1] + 1)), max(8 * matrix.shape[1], _BLOCK_ROWS)
    for start in range(0, len(offset), size):
        part = slice(start, start + size)
        block = np.column_stack([(rows[part] @ matrix).toarray(), offset[part]])
        factor = np.asarray(np.linalg.qr(np.vstack([factor, block]), mode="r"))
    return factor


def _is_moment(node: Node) -> bool:
    """Whether a subtree is the variable, or is affine and ends by summing over entries."""
    if not (variable_ids(node) and node.is_affine()):
        return False
    if is_matrix_product(node):
        return node.args[1].shape[:1] not in ((), (1,))
    return isinstance(node, cp.Variable | Sum)


def _occurrences(labels: Array) -> Array:
    """How often each entry's label has occurred before it."""
    labels = np.ravel(labels, order="F")
    order = np.argsort(labels, kind="stable")
    counts = np.empty(len(labels), dtype=int)
    counts[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return counts
