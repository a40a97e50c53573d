"""The drift: a linear function of the step whose squared norm covers a linearisation's error.

The error comes from the nodes that are not linear, so the drift is the change in their arguments:
both factors of a product, a denominator, and the arguments of any other atom. Each entry is scaled
by the square root of a curvature.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from scipy import sparse

from ..autodiff import DIFFERENCE, Tape, Values, flatten, is_matrix_product, pull_back
from ..common import SUM_ERROR, Array
from ..moments import Moments, distinct
from ._base import probes


class Drift:
    """``jacobians`` are those of the tape's nodes in the moments, at a random point.

    ``scale_free`` says that the residual stays the same when all the weights are multiplied by one
    number.
    """

    def __init__(self, tape: Tape, jacobians: Values, moments: Moments, scale_free: bool) -> None:
        self._tape, self._scale_free = tape, scale_free
        # How much a function of the moments varies over the rows is estimated from random sums.
        sums = np.column_stack([moments.of(probe) for probe in probes(moments.n)])
        self._random_sums, self._means = sums * moments.n**0.5, moments.of(np.ones(moments.n))
        codes = np.random.default_rng(0).standard_normal(moments.size)
        self._nodes = [at for at in tape.operations if not tape.is_linear(at)]
        self._arguments = [
            (at, which, position)
            for at in self._nodes
            for which, position in tape.varying(at)
            if which or not isinstance(tape.nodes[at], DivExpression)
        ]
        stacked = self._stack(jacobians)
        # Broadcasting repeats an entry many times, and it needs only one row.
        self._first, labels = distinct(stacked @ codes)
        ends = np.cumsum([tape.nodes[position].size for _, _, position in self._arguments])
        keys = [(at, which) for at, which, _ in self._arguments]
        self._labels = dict(zip(keys, np.split(labels, ends[:-1])))
        self.pattern = abs(self._unscaled(stacked[self._first], codes))
        self.moments_used = np.flatnonzero(self.pattern.sum(axis=0))

    def _stack(self, jacobians: Values) -> Any:
        return sparse.vstack([jacobians[position] for _, _, position in self._arguments], "csr")

    def _unscaled(self, rows: Any, moments: Array) -> Any:
        """Leave out the part of a change that only rescales the weights, if that has no effect."""
        if not self._scale_free:
            return rows
        count, last = rows.shape[0], rows.shape[1] - 1
        where = np.arange(count), np.full(count, last)
        return rows - sparse.csr_array((rows @ moments / moments[-1], where), rows.shape)

    def _spread(self, rows: Any) -> tuple[Array, Array]:
        """Over the rows of the data: each function's root mean square, and its deviation.

        The deviation of a function that is constant is taken to be its size.
        """
        sums = rows @ self._random_sums
        centred = sums - np.outer(rows @ self._means, self._random_sums[-1])
        size, deviation = np.linalg.norm(sums, axis=1), np.linalg.norm(centred, axis=1)
        return size, np.where(deviation > SUM_ERROR * size, deviation, size)

    def rows(
        self, values: Values, local: Any, jacobians: Values, along: Array, moments: Array
    ) -> Any:
        """The drift's sparse Jacobian in the moments."""
        rows = self._stack(jacobians)[self._first]
        sizes, spread = self._spread(rows)
        sensitivities = self._tape.sensitivities(local)
        length = np.linalg.norm(along)
        along = along / length if length > 0 else np.full(len(along), len(along) ** -0.5)
        curvature = np.zeros(len(self._first))
        for at in self._nodes:
            node, sensitivity = self._tape.nodes[at], sensitivities[at]
            if isinstance(node, DivExpression):
                slopes = (along @ sensitivity)[:, None] * (jacobians[at] @ self._random_sums)
                found = self._of_quotient(at, values, slopes, sizes)
            else:
                gain = np.sqrt((sensitivity**2).sum(axis=0))
                rule = self._of_product if isinstance(node, MulExpression) else self._of_atom
                found = rule(at, values, gain, spread)
            curvature = np.maximum(curvature, np.nan_to_num(found, posinf=0.0))
        return sparse.diags_array(np.sqrt(curvature)) @ self._unscaled(rows, moments)

    def _largest(self, at: int, which: int, numbers: Array) -> Array:
        found = np.zeros(len(self._first))
        np.maximum.at(found, self._labels[at, which], np.ravel(numbers, order="F"))
        return found

    def _of_product(self, at: int, values: Values, gain: Array, spread: Array) -> Array:
        """The error of ``a * b`` is ``Δa * Δb``, and the result makes the drift a bound on it.

        With ``gain`` the effect of a product on the residual, that needs ``c_a c_b >= gain²``.
        The ratio of the factors' spreads shares the cost fairly between large and small ones.
        """
        node = self._tape.nodes[at]
        left, right = (spread[self._labels[at, which]] for which in (0, 1))
        if is_matrix_product(node):
            inner = node.args[1].shape[0]
            left, right = left.reshape(-1, inner, order="F"), right.reshape(inner, -1, order="F")
            gain = gain.reshape(len(left), 1, -1, order="F")
            partners = (gain * right).max(axis=2), (gain * left[:, :, None]).max(axis=0)
        else:
            partners = gain * right, gain * left
        largest = np.maximum(*(self._largest(at, k, partner) for k, partner in enumerate(partners)))
        return np.divide(largest, spread, out=np.zeros(len(spread)), where=spread > 0)

    def _of_quotient(self, at: int, values: Values, slopes: Array, sizes: Array) -> Array:
        """The error of a ratio is its linear change times its denominator's relative change.

        The first factor is estimated from the two gradients' lengths, so a group that cannot move
        its mean, such as a single row, is not slowed down.
        """
        changes = np.zeros((len(self._first), slopes.shape[1]))
        np.add.at(changes, self._labels[at, 1], slopes)
        denominators = self._largest(at, 1, np.abs(values[self._tape.arguments[at][1]]))
        with np.errstate(all="ignore"):
            return np.linalg.norm(changes, axis=1) / (2 * sizes * denominators)

    def _of_atom(self, at: int, values: Values, gain: Array, spread: Array) -> Array:
        """Half the second derivative, from a finite difference of the atom's own gradient."""
        node, found = self._tape.nodes[at], np.zeros(len(spread))
        args = [values[position] for position in self._tape.arguments[at]]
        gain = gain.reshape(node.shape, order="F")
        for which, _ in self._tape.varying(at):
            step = DIFFERENCE * spread[self._labels[at, which]]
            moved = list(args)
            moved[which] = args[which] + step.reshape(args[which].shape, order="F")
            with np.errstate(all="ignore"):
                after, before = (pull_back(node, x, which, gain) for x in (moved, args))
                second = np.nan_to_num(np.abs(flatten([after - before])) / step, posinf=0.0)
            found = np.maximum(found, self._largest(at, which, second / 2))
        return found
