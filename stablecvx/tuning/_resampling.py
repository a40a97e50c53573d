"""The KDD paper's validation: sets resampled from the training rows, to shift noisy features."""

from __future__ import annotations

import numpy as np

from .._common import Array, Matrix, dense_columns
from ._splits import ranks

#: A feature looks noisy if it loses at least this share of the largest loss of correlation.
_NOISY = 0.5
#: Rows are drawn in proportion to exp(tilt × rank), with ranks in (0, 1]. The tilts run between
#: these two, and the first leaves an effective sample of about a quarter of the rows.
_TILTS = (-8.0, 2.0)


def noisy_features(X: Matrix, y: Array, counts: Array, weights: Array) -> Array:
    """Those whose correlation with y shrinks most under weights that balance the features."""
    columns = dense_columns(X, range(X.shape[1]))
    sizes = np.abs([[_correlation(x, y, w) for w in (counts, weights)] for x in columns])
    lost = sizes[:, 0] - sizes[:, 1]
    return (lost >= _NOISY * lost.max()) & (lost > 0)


def _correlation(x: Array, y: Array, weights: Array) -> float:
    """0 if the weights leave either one constant."""
    row = weights.argmax()
    (of_x, both), (_, of_y) = np.cov(x - x[row], y - y[row], aweights=weights, ddof=0)
    return float(both / np.sqrt(of_x * of_y)) if of_x * of_y > 0 else 0.0


def resampled(
    X: Matrix, y: Array, counts: Array, noisy: Array, count: int, random: np.random.RandomState
) -> list[Array]:
    """Sets of n rows. The noisy features contradict y in the first, and agree in the last."""
    target, agreement = y - np.average(y, weights=counts), np.zeros(len(y))
    for column in dense_columns(X, np.flatnonzero(noisy)):
        feature = column - np.average(column, weights=counts)
        agreement += np.sign(feature) * np.sign((counts * target) @ feature)
    places = ranks(agreement * np.sign(target), counts)
    chances = [counts * np.exp(tilt * places) for tilt in np.linspace(*_TILTS, count)]
    return [random.choice(len(y), len(y), p=each / each.sum()) for each in chances]
