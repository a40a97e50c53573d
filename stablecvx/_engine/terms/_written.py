"""A non-convex norm, evaluated from the program's expression alone. The certificate uses this."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import Array
from ..autodiff import (
    Tape,
    Values,
    flatten,
    generic_entries,
    is_analytic,
    is_matrix_product,
    largest,
    substitute,
    unflatten,
)
from ..boundary import DivExpression, MulExpression, Node, Promote, Sum, variable_ids
from ..moments import distinct
from ._base import NonConvexNorm, probes
from ._outer import Outer
from ._space import WeightSpace

#: Unless the total is fixed, an expression is probed at this multiple of the usual total. At the
#: usual one, a covariance with a constant column would vanish.
OTHER_TOTAL = 0.875


class WrittenNorm(NonConvexNorm):
    """The expression is cut in two: its ``sources``, and a small function of them on a ``tape``.

    A source is an affine function of W that sums over the rows, such as ``X.T @ W``. The moments of
    this term are the sources' entries. Unless it is ``reduced``, its residual has every entry of
    the expression.
    """

    def __init__(
        self,
        inner: Node,
        space: WeightSpace,
        order: float = 2,
        one_sided: bool = False,
        outer: Outer | None = None,
        *,
        reduced: bool,
    ) -> None:
        self.one_sided, self.outer, self._reduced = one_sided, outer, reduced
        self.inner, self.space, self.counts, self.order = inner, space, space.counts, order
        self.expression = _divide_last(inner)
        self.sources = largest(self.expression, _is_source)
        self.tape = Tape(self.expression, self.sources)
        self._source_tapes = [Tape(source, [space.W]) for source in self.sources]
        self._last: tuple[Array | None, Values] = None, []
        self.divides, self.analytic = bool(self.quotients), is_analytic(self.expression)

    @property
    def residuals(self) -> int:  # type: ignore[override]
        return self.reduction.shape[0]

    def moments(self, w: Array) -> Array:
        return flatten(self.source(index, w) for index in range(len(self.sources)))

    def source(self, index: int, w: Array) -> Array:
        return self._source_tapes[index].value([self.space.to_user(w)])

    def forward(self, moments: Array) -> Values:
        """The tape's values, which are kept for the last moments that were asked about."""
        if moments is not self._last[0]:
            self._last = moments, self.tape.forward(unflatten(moments, self.sources))
        return self._last[1]

    def entries(self, moments: Array) -> Array:
        """The expression's value, as a vector."""
        return flatten([self.forward(moments)[self.tape.root]])

    def value(self, moments: Array) -> float:
        return self.measure(self.entries(moments))

    def gradient(self, moments: Array) -> Array:
        return self._pull_back(moments, self.slopes(self.entries(moments)))

    def _pull_back(self, moments: Array, cotangent: Array, start: int | None = None) -> Array:
        gradient = np.zeros(self.counts.n)
        parts = self.tape.backward(self.forward(moments), cotangent, start)
        for tape, part in zip(self._source_tapes, parts):
            if part is not None and part.any():
                gradient += tape.gradient(tape.constants, part)[0]
        return self.space.slopes_from_user(gradient)

    def curvatures(self, moments: Array) -> Iterator[Array]:
        total = np.zeros(self.counts.n)
        for probe in probes(self.inner.size):
            total = total + 2 * self._pull_back(moments, probe) ** 2
            yield total

    def residual(self, moments: Array) -> Array:
        return self.reduction @ self.entries(moments)

    def jacobian(self, moments: Array, entries: Array) -> Array:
        rows = np.empty((np.count_nonzero(entries), self.counts.n))
        for row, entry in zip(rows, np.flatnonzero(entries)):
            cotangent = np.zeros(self.inner.size)
            cotangent[self.reduction.indices[entry]] = self.reduction.data[entry]
            row[:] = self._pull_back(moments, cotangent)
        return rows

    def combination(self, moments: Array, multipliers: Array) -> Array:
        return self._pull_back(moments, multipliers @ self.reduction)

    def random_weights(self) -> Array:
        """They have the usual total, and are the same at each call."""
        draws = self.counts.times(np.random.default_rng(0).exponential(size=self.counts.n))
        return draws / draws.mean()

    @cached_property
    def at_random(self) -> Array:
        """The moments of `random_weights`."""
        return self.moments(self.random_weights())

    @cached_property
    def natural_size(self) -> float:  # type: ignore[override]
        uniform = self.entries(self.moments(self.counts.uniform()))
        # Sampling noise sets the size for data that happen to be balanced already.
        noise = self.entries(self.at_random) - uniform
        noise *= min(math.sqrt(self.counts.n / self.counts.total), 1.0)
        return float(max(np.linalg.norm(uniform), np.linalg.norm(noise))) or 1.0

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array, Array]:
        """The entries that are not always 0; `distinct` of those; and a weight for each kind."""
        if not self._reduced:
            every = np.arange(self.inner.size)
            return every, every, every, np.ones(len(every))
        sources = unflatten(self.moments(OTHER_TOTAL * self.random_weights()), self.sources)
        entries = generic_entries(self.expression, self.sources, sources)
        undefined = ~np.isfinite(entries)  # nothing is known of these, so each stays on its own
        entries[undefined] = np.random.default_rng(0).uniform(1, 2, np.count_nonzero(undefined))
        used = np.flatnonzero(entries) if entries.any() else np.zeros(1, dtype=int)
        first, labels = distinct(entries[used])
        return used, first, labels, np.bincount(labels) ** (1 / self.order)

    @cached_property
    def reduction(self) -> Any:
        """The sparse matrix that takes the expression's entries to the residual.

        It drops the entries that are always 0, and merges those that are always equal.
        """
        used, first, _, weights = self._distinct
        shape = len(first), self.inner.size
        return sparse.csr_array((weights, (np.arange(len(first)), used[first])), shape)

    @cached_property
    def expansion(self) -> Any:
        """The one that takes the residual back to the entries."""
        used, first, labels, weights = self._distinct
        return sparse.csr_array(
            (1 / weights[labels], (used, labels)), (self.inner.size, len(first))
        )

    @cached_property
    def quotients(self) -> list[int]:
        """The positions of the denominators on the tape."""
        tape = self.tape
        ratios = [x for at, x in tape.arguments.items() if type(tape.nodes[at]) is DivExpression]
        return [below for _, below in ratios if tape.constants[below] is None]

    @cached_property
    def _members(self) -> list[Array]:
        """For each denominator that is a sum of weights, the rows that it sums, as packed bits."""
        members = []
        for at in self.quotients:
            if self.tape.nodes[at].is_affine():
                values = flatten([self.forward(self.at_random)[at]])
                for entry in distinct(values)[0]:
                    one_entry = 1.0 * (np.arange(len(values)) == entry)
                    row = self._pull_back(self.at_random, one_entry, at)
                    if row.min() >= 0 < row.max():
                        members.append(np.packbits(row > 0))
        return members

    def groups(self, w: Array) -> tuple[Array, Array]:
        weights = (np.unpackbits(bits, count=len(w)) * w for bits in self._members)
        found = np.reshape([(inside.argmax(), inside.sum()) for inside in weights], (-1, 2))
        return found[:, 0].astype(int), found[:, 1]


def _sums_rows(node: Node) -> bool:
    if is_matrix_product(node):
        return node.args[1].shape[:1] not in ((), (1,))
    return isinstance(node, Sum)


def _is_source(node: Node) -> bool:
    is_candidate = isinstance(node, cp.Variable) or _sums_rows(node)
    return is_candidate and bool(variable_ids(node)) and node.is_affine()


def _divide_last(root: Node) -> Node:
    """Rewrite ``A @ (W / sum(W))`` as ``(A @ W) / sum(W)``, so that ``A @ W`` is a source."""

    def as_quotient(node: Node) -> tuple[Node, Node] | None:
        """An affine numerator and a scalar denominator, if the node is their ratio."""
        varying = [arg for arg in node.args if variable_ids(arg)]
        if isinstance(node, DivExpression) and len(varying) == 2:
            above, below = node.args
            below = below.args[0] if isinstance(below, Promote) else below
            return (above, below) if below.size == 1 and above.is_affine() else None
        # A sum with a constant is affine too, but a factor cannot be taken out of it.
        scales = len(node.args) == 1 or isinstance(node, MulExpression)
        if len(varying) != 1 or not (scales and node.is_atom_affine()):
            return None
        if (inner := as_quotient(varying[0])) is None:
            return None
        return node.copy([inner[0] if arg is varying[0] else arg for arg in node.args]), inner[1]

    def replacement(node: Node) -> Node | None:
        found = as_quotient(node) if _sums_rows(node) else None
        return None if found is None else found[0] / found[1]

    return substitute(root, replacement)
