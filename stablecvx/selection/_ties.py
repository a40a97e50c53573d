"""How strongly each feature is tied to y under some weights, and how sure that figure is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._common import Array


@dataclass(frozen=True)
class Ties:
    """A figure for each feature, of shape (p,), and each row's influence on it, of shape (n, p).

    To first order, a figure's sampling error is the sum of the rows' influences. The weights are
    taken as fixed.
    """

    values: Array
    influence: Array

    def sizes(self) -> Ties:
        signs = np.where(self.values < 0, -1.0, 1.0)
        return Ties(signs * self.values, signs * self.influence)


Measure = Callable[[Array, Array, Array], Ties]


def coefficients(X: Array, y: Array, W: Array) -> Ties:
    """Those of weighted least squares. Collinear columns share theirs. W sums to 1."""
    X, y = X - W @ X, y - W @ y
    inverse = np.linalg.pinv(X.T @ (W[:, None] * X), rcond=1e-10, hermitian=True)
    beta = inverse @ (X.T @ (W * y))
    return Ties(beta, (W * (y - X @ beta))[:, None] * (X @ inverse))


def correlations(X: Array, y: Array, W: Array) -> Ties:
    """Each column's weighted correlation with y, or 0 for a constant one. W sums to 1."""
    X, target = z_scores(X, W), z_scores(y[:, None], W)
    values = W @ (X * target)
    return Ties(values, W[:, None] * (X * target - values * (X**2 + target**2) / 2))


def ties(measure: Measure, X: Array, targets: Array, weights: Sequence[Array]) -> Ties:
    """The measure for one target. For several, it is the root mean square of their measures.

    X and ``targets`` are standardised, and ``weights`` has a row for each target.
    """
    each = [measure(X, y, W / W.sum()) for y, W in zip(targets.T, weights)]
    if len(each) == 1:
        return each[0]
    size = np.sqrt(np.mean([one.values**2 for one in each], axis=0))
    influence = sum(one.values * one.influence for one in each) / len(each)
    return Ties(size, influence / np.where(size > 0, size, np.inf))


def coefficient_falls(X: Array, targets: Array, counts: Array, weights: Sequence[Array]) -> Ties:
    """How far the weights move each least-squares coefficient towards 0, or beyond it.

    With several targets a feature has a vector of coefficients, and the move is measured along it.
    """
    before = [coefficients(X, y, counts / counts.sum()) for y in targets.T]
    after = [coefficients(X, y, W / W.sum()) for y, W in zip(targets.T, weights)]
    vectors = np.array([one.values for one in before])
    lengths = np.linalg.norm(vectors, axis=0)
    directions = vectors / np.where(lengths > 0, lengths, np.inf)
    values, influence = np.zeros(X.shape[1]), np.zeros(X.shape)
    for direction, plain, weighted in zip(directions, before, after):
        values += direction * (plain.values - weighted.values)
        influence += direction * (plain.influence - weighted.influence)
    return Ties(values, influence)


def z_scores(X: Array, W: Array) -> Array:
    """The columns, standardised under the weights. One that they leave constant is exactly 0."""
    W, centred = W / W.sum(), X - X[W.argmax()]
    centred -= W @ centred
    spread = np.sqrt(W @ centred**2)
    return centred / np.where(spread > 0, spread, np.inf)
